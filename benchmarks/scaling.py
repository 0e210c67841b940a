"""Measure time and peak memory against sequence length, vocabulary size and training set size.

Each point is one `seqbench run` on the `copy` task, in new processes, with about 4,096 positions per batch.
"""

import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks.runner import read_run, run_recipe
from benchmarks.tables import format_markdown_table

DEFAULT_TASK_OPTIONS = {"min_length": 16, "max_length": 16, "symbols": 30, "train_size": 30_000}
SWEEPS = {
    "length": {size: {"min_length": size, "max_length": size, "train_size": 1000} for size in (16, 128, 512, 2048)},
    "vocabulary": {size: {"symbols": size} for size in (30, 1000, 32_000)},
    "data": {size: {"train_size": size} for size in (30_000, 300_000)},
}
HEADERS = ("Engine", "Sweep", "Size", "Tokens/s", "Step (ms)", "Decoding (s/example)", "Command (s)", "Peak (MB)")


def measure_run(engine: str, task_options: dict[str, int], width: int, steps: int) -> list[str]:
    recipe = {
        "tasks": [{"name": "copy", "validation_size": 1, "test_size": 1} | DEFAULT_TASK_OPTIONS | task_options],
        "engines": [{"name": engine, "width": width}],
        "budget": {"steps": steps, "batch_tokens": 4100},
        "training": {"validations": 1},
        "seeds": 1,
    }
    with TemporaryDirectory() as temporary_directory:
        start_time = time.perf_counter()
        (run_directory,) = run_recipe(recipe, Path(temporary_directory, "out"), "--device", "cpu")
        seconds = time.perf_counter() - start_time
        record, measurement = read_run(run_directory)
    outcome = record["outcome"]
    return [
        f"{measurement.throughput:,.0f}",
        f"{measurement.step_ms:,.0f}",
        f"{1 / outcome['decode_examples_per_second']:.2f}",
        f"{seconds:.1f}",
        f"{outcome['peak_memory_mb']:,.0f}",
    ]


@click.command(help=__doc__)
@click.option("--engines", default="rnn_attention,transformer", show_default=True)
@click.option("--only", type=click.Choice(list(SWEEPS)), multiple=True)
@click.option("--width", default=64, show_default=True)
@click.option("--steps", default=8, type=click.IntRange(2), show_default=True)
def main(engines: str, only: tuple[str, ...], width: int, steps: int) -> None:
    rows = []
    for engine in engines.split(","):
        for sweep in only or SWEEPS:
            for size, task_options in SWEEPS[sweep].items():
                rows.append([engine, sweep, f"{size:,}", *measure_run(engine, task_options, width, steps)])
                print(*rows[-1], sep="  ", file=sys.stderr)
    print(format_markdown_table(HEADERS, rows))


if __name__ == "__main__":
    main()
