"""Measure a mixer's training step time relative to decoder_only's, at width 128 with the same block options.

    python benchmarks/mixers.py [ENGINE ...]

A step is the engine's forward and backward pass over 4,096 positions, on one thread. The embeddings, head and
optimizer cost the same for every engine, and are excluded. Engines are interleaved; each result is the median CPU time.
"""

import statistics
import sys
import time

import torch

from seqbench.engine import Seq2Seq, Setup
from seqbench.registry.loader import Registry
from seqbench.task import Shape
from seqbench.training.parameters import DTYPES

WIDTH, BATCH_POSITIONS, REPEAT_COUNT = 128, 4096, 5
BASELINE = "decoder_only"


def measure_step_seconds(engine: Seq2Seq, x: torch.Tensor) -> float:
    start_time = time.process_time()
    y, _ = engine.decode(x, None)
    torch.autograd.grad(y, [x, *engine.parameters()], x.detach())
    return time.process_time() - start_time


def main(names: list[str]) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    registry = Registry()
    engine_classes = {name: registry.engines[name] for name in (BASELINE, *names)}
    for precision, dtype in DTYPES.items():
        for length in (64, 2048):
            setup = Setup(WIDTH, Shape.LANGUAGE_MODEL, length)
            engines = {
                name: engine_class(engine_class.Config(), setup).to(dtype)
                for name, engine_class in engine_classes.items()
            }
            x = torch.randn(BATCH_POSITIONS // length, length, WIDTH, dtype=dtype, requires_grad=True)
            # The first repeat is the warm-up.
            repeats = [
                {name: measure_step_seconds(engine, x) for name, engine in engines.items()}
                for _ in range(1 + REPEAT_COUNT)
            ]
            seconds = {name: statistics.median(times[name] for times in repeats[1:]) for name in engines}
            ratios = "".join(f"   {name} {seconds[name] / seconds[BASELINE]:.2f}x" for name in names)
            print(f"{precision}, length {length:4}: {BASELINE} {1000 * seconds[BASELINE]:4.0f} ms{ratios}")


if __name__ == "__main__":
    main(sys.argv[1:] or ["linear_attention", "mamba"])
