"""Kill `seqbench run` at random times, and check that the resumed runs equal uninterrupted ones, bit for bit.

python benchmarks/kills.py [--kills 30] [--seed 0]
"""

import argparse
import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from seqbench.store import files
from seqbench.store.reading import read_results

RECIPE = """
name: kills
tasks: [{name: sort, max_length: 6, train_size: 2000, validation_size: 100, test_size: 100}]
engines: [rnn_attention, transformer]
budget: {parameters: 20_000, steps: 400, batch_size: 16}
training: {dropout: 0.1}
seeds: 2
"""
RUN_COUNT = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng, kills_by_phase = random.Random(arguments.seed), Counter()
    with TemporaryDirectory() as root:
        recipe_path, baseline_directory = Path(root, "kills.yaml"), Path(root, "baseline")
        recipe_path.write_text(RECIPE, encoding="utf-8")
        if start_seqbench(recipe_path, baseline_directory).wait():
            sys.exit("The uninterrupted command failed.")
        expected = get_deterministic_outputs(baseline_directory)
        # When a command completes before the last kill, verify its directory and continue in a new one.
        while kills_by_phase.total() < arguments.kills:
            directory = Path(root, f"after-{kills_by_phase.total()}")
            while (process := start_seqbench(recipe_path, directory)) and kills_by_phase.total() < arguments.kills:
                wait_for_random_progress(process, directory, rng)
                if process.poll() is not None:
                    break
                description = send_random_signal(process, rng)
                kills_by_phase[phase := get_phase(directory)] += 1
                print(f"{kills_by_phase.total():3}  {description}, {phase}", flush=True)
            if process.wait() or get_deterministic_outputs(directory) != expected:
                sys.exit("The resumed runs differ from the uninterrupted runs.")
            print("     completed: scores, weights and predictions equal the uninterrupted runs'", flush=True)
    print(", ".join(f"{count} {phase}" for phase, count in kills_by_phase.most_common()))


def start_seqbench(recipe_path: Path, directory: Path) -> psutil.Popen:
    command = [sys.executable, "-m", "seqbench", "run", str(recipe_path), "--out", str(directory), "--jobs", "1"]
    environment = os.environ | {"SEQBENCH_CHECKPOINT_SECONDS": "0.1"}
    return psutil.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, start_new_session=True
    )


def get_deterministic_outputs(directory: Path) -> dict:
    """Return each run's scores, weights and predictions."""
    return {
        key: (run.record.outcome.scores, run.read_file(files.WEIGHTS), run.read_file(files.PREDICTIONS))
        for key, run in read_results(directory).runs.items()
    }


def wait_for_random_progress(process: psutil.Popen, directory: Path, rng: random.Random) -> None:
    """Wait for a random number of changes to `directory`.

    Start-up takes longer than these runs do, so a random delay in seconds would rarely end during training.
    """
    remaining_changes, snapshot = rng.randrange(-2, 18), get_modification_times(directory)
    delay_seconds = rng.uniform(0, 0.1 if remaining_changes > 0 else 3)
    while remaining_changes > 0 and process.poll() is None:
        time.sleep(0.03)
        previous_snapshot, snapshot = snapshot, get_modification_times(directory)
        if snapshot != previous_snapshot:
            remaining_changes -= 1
    time.sleep(delay_seconds)


def get_modification_times(directory: Path) -> dict[Path, int]:
    times = {}
    for path in directory.rglob("*"):
        with suppress(FileNotFoundError):
            times[path] = path.stat().st_mtime_ns
    return times


def send_random_signal(process: psutil.Popen, rng: random.Random) -> str:
    """Signal `process` or its process group, wait until its descendants have exited, and describe what was sent."""
    descendants = process.children(recursive=True)
    signal_number = rng.choice([signal.SIGINT, signal.SIGTERM, signal.SIGKILL, signal.SIGKILL])
    send_signal, recipient = rng.choice([(os.kill, "the parent process"), (os.killpg, "the process group")])
    send_signal(process.pid, signal_number)
    process.wait()
    for _ in range(100):
        time.sleep(0.1)
        with suppress(psutil.NoSuchProcess):
            if not any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in descendants):
                return f"{signal_number.name} to {recipient}"
    sys.exit(f"{signal_number.name} to {recipient} left an orphan process.")


def get_phase(directory: Path) -> str:
    if any(directory.rglob(files.CHECKPOINT)):
        return "during a run"
    completed_count = len(read_results(directory).runs) if (directory / files.MANIFEST).exists() else 0
    return "after the last run" if completed_count == RUN_COUNT else "with no checkpoint"


if __name__ == "__main__":
    main()
