"""Time the planning and the report of a recipe with 2,000 tiny runs, and track resident memory during execution.

python benchmarks/many_runs.py [--seeds 40]
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

RECIPE = """
name: many
tasks:
  - {name: sort, max_length: 3, train_size: 100, validation_size: 5, test_size: 5, sweep: {seed: [0,1,2,3,4,5,6,7,8,9]}}
engines: [rnn, lstm, gru, rnn_attention, decoder_only]
budget: {parameters: 5000, steps: 1, batch_size: 4}
"""


def time_command(label: str, command: list[str]) -> None:
    start_time, start_usage = time.perf_counter(), os.times()
    subprocess.run(command, check=True, capture_output=True)
    cpu_seconds = sum(os.times()[2:4]) - sum(start_usage[2:4])
    print(f"{label}: {time.perf_counter() - start_time:.1f} s, {cpu_seconds:.1f} s of CPU time", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=40, help="each seed adds 50 runs")
    seed_count = parser.parse_args().seeds
    with TemporaryDirectory() as root:
        recipe_path, output_directory = Path(root, "many.yaml"), str(Path(root, "out"))
        seqbench = [sys.executable, "-m", "seqbench"]
        recipe_path.write_text(RECIPE, encoding="utf-8")
        run_command = [
            *seqbench,
            "run",
            str(recipe_path),
            "--seeds",
            str(seed_count),
            "--out",
            output_directory,
            "--jobs",
            "1",
        ]
        time_command("plan", [*run_command, "--dry-run"])

        process = psutil.Popen(run_command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)
        for completed_count, _ in enumerate((line for line in process.stderr if line.startswith("[")), start=1):
            if completed_count % (5 * seed_count) == 0:
                with suppress(psutil.NoSuchProcess, ValueError):  # the worker exits after the last run
                    worker_mb = max(child.memory_info().rss for child in process.children()) / 1e6
                    parent_mb = process.memory_info().rss / 1e6
                    print(
                        f"{completed_count:5,} runs: parent {parent_mb:.0f} MB, worker {worker_mb:.0f} MB", flush=True
                    )
        if process.wait():
            sys.exit("A run failed.")
        time_command("report", [*seqbench, "report", output_directory])
        time_command("rerun", run_command)


if __name__ == "__main__":
    main()
