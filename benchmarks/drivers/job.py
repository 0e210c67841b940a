"""The driver protocol. A driver runs in its peer's environment, reads a JSON job from argv[1] and prints JSON."""

import json
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

job = SimpleNamespace(**json.loads(sys.argv[1]))


def read_corpus_lines(filename: str) -> list[str]:
    return Path(job.corpus, filename).read_text(encoding="utf-8").rstrip("\n").split("\n")


class StepTimer:
    """Records each training step's end time and its count of non-padding target tokens, EOS included."""

    def __init__(self) -> None:
        self.curve: list[tuple[int, float]] = []
        self.token_count = 0

    def record_step(self, token_count: int) -> None:
        self.curve.append((len(self.curve) + 1, time.perf_counter()))
        self.token_count += token_count

    def print_result(self, parameter_count: int) -> None:
        result = {"curve": self.curve, "token_count": self.token_count, "parameter_count": parameter_count}
        print("\n" + json.dumps(result))


def measure_decoding(translate: Callable[[list[str]], Sequence[str]]) -> None:
    """Time `translate` from text to text on the whole test split, after one warm-up pass, and print the result."""
    sources = read_corpus_lines("test.source")
    translate(sources)
    read_clock = time.process_time if job.core_count == 1 else time.perf_counter  # CPU time excludes other processes
    start_time = read_clock()
    outputs = translate(sources)
    print("\n" + json.dumps({"seconds": read_clock() - start_time, "outputs": outputs}))
