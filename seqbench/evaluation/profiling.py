"""Measures a model's cost: FLOPs, decoder state size, and step time by sequence length."""

import time
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from seqbench.engine import Seq2Seq
from seqbench.layers import disable_fast_paths
from seqbench.mixer import StatelessMixerAdapter
from seqbench.model.model import Batch, Model
from seqbench.store.records import ScalingPoint
from seqbench.task import Shape

BATCH_SIZE = 8
LENGTHS = (16, 32, 64, 128, 256)
MAX_STEP_SECONDS = 0.15
"""Profiling stops at the first length whose step takes longer than this."""


def count_flops(model: Model, batch: Batch) -> int:
    """Count the FLOPs of the forward pass's matmuls and convolutions, including the head. A multiply-add is 2 FLOPs."""
    # The counter does not cover fused kernels, so the fast paths are disabled.
    with torch.no_grad(), disable_fast_paths(), FlopCounterMode(display=False) as counter:
        model.compute_logits(model(batch))
    return counter.get_total_flops()


def has_recurrent_form(engine: Seq2Seq) -> bool:
    """Return False if a mixer has only `forward(x)`. The state then holds past inputs, which each step recomputes."""
    return not any(isinstance(module, StatelessMixerAdapter) for module in engine.modules())


def measure_state_bytes(model: Model, batch: Batch) -> int | None:
    """Return the size of the decoder state after the whole target of `batch`, or None if there is none."""
    if not model.shape.generates or batch.target is None or not has_recurrent_form(model.engine):
        return None
    state = None if batch.source is None else model.encode_batch(batch).state
    return model.engine.state_bytes(model.decode_step(model.create_decoder_inputs(batch.target), state)[1])


def profile_lengths(build_engine: Callable[[int], Seq2Seq], device: torch.device) -> Iterator[ScalingPoint]:
    """Time the forward and backward pass of `build_engine(max_length)` on random inputs, at each of `LENGTHS`."""
    for length in LENGTHS:
        engine = build_engine(2 * length).to(device)
        inputs = torch.randn(BATCH_SIZE, length, engine.setup.width, device=device, requires_grad=True)
        mask = torch.ones(BATCH_SIZE, length, dtype=torch.bool, device=device)
        _, *durations = (_measure_step_seconds(engine, inputs, mask) for _ in range(3))  # the first is a warm-up
        state_bytes = _measure_engine_state_bytes(engine, inputs[:1], mask[:1])
        yield ScalingPoint(length=length, step_seconds=min(durations), state_bytes=state_bytes)
        if min(durations) > MAX_STEP_SECONDS:
            return


def _measure_step_seconds(engine: Seq2Seq, inputs: Tensor, mask: Tensor) -> float:
    start_time = time.perf_counter()
    match engine.setup.shape:
        case Shape.N_TO_M:
            output = engine(inputs, mask, inputs)
        case Shape.LANGUAGE_MODEL:
            output = engine.decode(inputs, None)[0]
        case Shape.N_TO_N:
            output = engine.encode(inputs, mask).features
        case Shape.N_TO_1:
            output = engine.encode(inputs, mask).summary
    output.square().mean().backward()
    if inputs.device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - start_time


@torch.no_grad()
def _measure_engine_state_bytes(engine: Seq2Seq, inputs: Tensor, mask: Tensor) -> int | None:
    if not (engine.setup.shape.generates and has_recurrent_form(engine)):
        return None
    state = engine.encode(inputs, mask).state if engine.setup.shape == Shape.N_TO_M else None
    return engine.state_bytes(engine.decode(inputs, state)[1])
