"""Measure CPU time and peak memory on CSV files of 100,000 and 1,000,000 texts in 77 random classes. Linux only.

The time is that of `compare` in this process, from the call to the first training step. Arguments give other sizes.
"""

import random
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import lightning.pytorch as pl

import seqbench
from seqbench.evaluation import baselines
from seqbench.planning import entries


class FirstStepReached(BaseException):
    pass


class StopAtFirstStep(pl.Callback):
    def on_train_batch_start(self, *_: object) -> None:
        raise FirstStepReached


def write_table(path: Path, row_count: int) -> None:
    rng = random.Random(0)
    with path.open("w", encoding="utf-8") as file:
        file.write("id,text,label\n")
        for row_index in range(row_count):
            words = (f"w{int(50_000 ** rng.random())}" for _ in range(rng.randint(5, 25)))  # Zipf's law
            file.write(f'{row_index},"{" ".join(words)}, please",class_{rng.randrange(77)}\n')


def measure_first_step(row_count: int) -> str:
    baseline_seconds = []

    def time_baselines(dataset: object) -> object:
        start_time = time.process_time()
        predictions = baselines.predict_baselines(dataset)
        baseline_seconds.append(time.process_time() - start_time)
        return predictions

    entries.predict_baselines = time_baselines
    with TemporaryDirectory() as directory:
        write_table(path := Path(directory, "texts.csv"), row_count)
        start_time = time.process_time()
        with suppress(FirstStepReached):
            seqbench.compare(path, out=Path(directory, "out"), debug=True, callbacks=[StopAtFirstStep()])
        seconds, peak_kib = time.process_time() - start_time, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return (
            f"{row_count:,} rows, {path.stat().st_size / 1e6:.0f} MB: {seconds:.0f} s of CPU time "
            f"({seconds / row_count * 1e6:.0f} µs a row), of which the baselines take {sum(baseline_seconds):.0f} s; "
            f"peak RSS {peak_kib * 1024 / 1e9:.2f} GB"
        )


def main() -> None:
    measure_first_step(400)  # resolves the lazy imports
    for row_count in sorted(map(int, sys.argv[1:])) or [100_000, 1_000_000]:  # ascending, since the peak RSS only grows
        print(measure_first_step(row_count), flush=True)


if __name__ == "__main__":
    main()
