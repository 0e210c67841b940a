"""Measure the CPU time to read and split a CSV of 5,000 named columns, with inferred and with explicit columns."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from seqbench.data import DataOptions, assemble


def main() -> None:
    names = [f"t{step}" for step in range(5000)]
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, len(names))).round(2), columns=names)
    with TemporaryDirectory() as directory:
        path = Path(directory, "wide.csv")
        frame.assign(label=["a", "b"] * 50).to_csv(path, index=False)
        for label, source in {"inferred": None, "explicit": tuple(names)}.items():
            start_time = time.process_time()
            assemble(path, None, None, DataOptions(source=source, max_length=len(names)))
            print(f"{path.stat().st_size / 1e6:.1f} MB, {label}: {time.process_time() - start_time:.1f} s of CPU time")


if __name__ == "__main__":
    main()
