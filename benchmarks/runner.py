"""Run seqbench or a peer on a workload in a subprocess, and compute the throughput of both with the same formula."""

import csv
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.corpora import prepare_corpus
from benchmarks.environments import prepare_environment
from benchmarks.workloads import EOLE, Config, Peer, Workload
from seqbench.execution.worker import WORKER_ENVIRONMENT

BENCHMARKS_DIRECTORY = Path(__file__).parent
ENGINE_OPTIONS = ("width", "layers", "heads", "input_feeding", "score")
BUDGET_OPTIONS = ("parameters", "batch_size", "batch_tokens")


@dataclass(frozen=True)
class Measurement:
    throughput: float
    """Non-padding target tokens per second, trained on or generated."""
    mean_token_count: float
    """Target tokens per training step, or per generated sentence."""
    parameter_count: int | None = None
    outputs: Sequence[str] = ()
    """The generated sentences."""

    @property
    def step_ms(self) -> float:
        return 1000 * self.mean_token_count / self.throughput


@dataclass(frozen=True)
class BenchmarkRunner:
    directory: Path
    """Cache of the virtual environments, the corpora and the models for decoding."""
    core_count: int
    device: str

    def measure_seqbench(self, workload: Workload) -> Measurement:
        if workload.kind == "decode":
            return self._run_driver(workload, "seqbench_decode", None, {"model": str(self._prepare_model(workload))})
        with TemporaryDirectory() as temporary_directory:
            run_directories = self._train_seqbench(workload, Path(temporary_directory, "out"))
            return sum_throughputs([read_run(directory)[1] for directory in run_directories])

    def measure_peer(self, workload: Workload, peer: Peer, config: Config) -> Measurement:
        if workload.kind == "decode":
            model_directory = self._prepare_model(workload) if peer.same_weights else self._prepare_eole_model(workload)
            config = config | {"model": str(model_directory)}
        process_count = self.core_count // config.get("threads", self.core_count) if workload.kind == "train" else 1
        self._prepare_inputs(workload, peer.environment)  # before the threads start, so that they do not race
        with ThreadPoolExecutor(process_count) as pool:
            futures = [
                pool.submit(self._run_driver, workload, peer.driver, peer.environment, config)
                for _ in range(process_count)
            ]
            return sum_throughputs([future.result() for future in futures])

    def _prepare_model(self, workload: Workload) -> Path:
        """Return the run directory of seqbench's model for decoding, training it first if necessary."""
        output_directory = self.directory / "models" / f"seqbench-{workload.steps}"
        cached_runs = [path.parent for path in output_directory.glob("runs/*/*/*/model.safetensors")]
        return (cached_runs or self._train_seqbench(workload, output_directory))[0]

    def _prepare_eole_model(self, workload: Workload) -> Path:
        model_directory = self.directory / "models" / f"eole-{workload.steps}"
        if not (model_directory / "config.json").exists():
            training_config = EOLE.configs[0] | {"output_directory": str(model_directory)}
            self._run_driver(workload, EOLE.driver, EOLE.environment, training_config)
        return model_directory

    def _prepare_inputs(self, workload: Workload, environment: str | None) -> tuple[Path, Path]:
        """Return the Python executable of `environment` and the corpus directory, creating both if necessary."""
        python = prepare_environment(environment, self.directory) if environment else Path(sys.executable)
        return python, prepare_corpus(workload.job["corpus"], self.directory / "corpora")

    def _run_driver(self, workload: Workload, driver: str, environment: str | None, config: Config) -> Measurement:
        python, corpus_directory = self._prepare_inputs(workload, environment)
        with TemporaryDirectory() as temporary_directory:
            job = {
                **workload.job,
                "corpus": str(corpus_directory),
                "output_directory": temporary_directory,
                "core_count": self.core_count,
                "device": self.device,
                "steps": workload.steps,
                **config,
            }
            variables = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(job.get("threads", self.core_count)))
            if driver == "bare_step":  # seqbench's own code, so it gets a worker's environment variables
                variables |= WORKER_ENVIRONMENT
            script = BENCHMARKS_DIRECTORY / "drivers" / f"{driver}.py"
            stdout = run_command([python, script, json.dumps(job)], variables)
        result = json.loads(stdout.strip().rsplit("\n", 1)[-1])
        if "curve" in result:
            return compute_steady_state_throughput(**result)
        outputs = result["outputs"]
        token_count = sum(len(output.split()) + 1 for output in outputs)
        return Measurement(token_count / result["seconds"], token_count / len(outputs), outputs=outputs)

    def _build_recipe(self, workload: Workload) -> Config:
        job = workload.job
        _, corpus_directory = self._prepare_inputs(workload, None)
        one_run_per_core = workload.kind == "train" and workload.training.get("threads") == 1
        return {
            "tasks": [{"name": "pretokenised", "directory": str(corpus_directory)}],
            "engines": [{"name": job["engine"], "lr": 0.003} | {key: job[key] for key in ENGINE_OPTIONS if key in job}],
            "budget": {"steps": workload.steps} | {key: job[key] for key in BUDGET_OPTIONS if key in job},
            "training": {"dropout": job["dropout"], "validations": 1, "threads": self.core_count} | workload.training,
            "seeds": self.core_count if one_run_per_core else 1,
        }

    def _train_seqbench(self, workload: Workload, output_directory: Path) -> list[Path]:
        recipe = self._build_recipe(workload)
        flags = ["--plugin", BENCHMARKS_DIRECTORY / "corpora.py", "--jobs", recipe["seeds"], "--device", self.device]
        return run_recipe(recipe, output_directory, *flags)


def run_recipe(recipe: Config, output_directory: Path, *flags: object) -> list[Path]:
    """Call `seqbench run` in a subprocess, and return the run directories."""
    output_directory.mkdir(parents=True, exist_ok=True)
    path = output_directory.with_name(f"{output_directory.name}.yaml")
    path.write_text(json.dumps({"name": "benchmark", "description": "A benchmark run."} | recipe), encoding="utf-8")
    run_command([sys.executable, "-m", "seqbench", "run", path, "--out", output_directory, *flags])
    manifest = json.loads((output_directory / "plan.json").read_text(encoding="utf-8"))
    return [output_directory / run for experiment in manifest["cells"] for run in experiment["runs"].values()]


def run_command(command: Sequence[object], variables: Mapping[str, str] | None = None) -> str:
    """Run `command` with the extra environment `variables`, and return its standard output. Exit if it fails."""
    # Without cached bytecode, a peer's imports take longer than its training.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    environment |= {"WANDB_MODE": "disabled", "HF_HUB_OFFLINE": "1", "PYTHONUTF8": "1", **(variables or {})}
    arguments = [str(argument) for argument in command]
    process = subprocess.run(arguments, env=environment, capture_output=True, encoding="utf-8", errors="replace")
    if process.returncode:
        output = process.stdout[-2000:] + process.stderr[-4000:]
        raise SystemExit(f"{' '.join(arguments)}\nfailed with exit code {process.returncode}:\n{output}")
    return process.stdout


def read_run(directory: Path) -> tuple[dict[str, Any], Measurement]:
    """Return a run's parsed run.json and its training throughput."""
    record = json.loads((directory / "run.json").read_text(encoding="utf-8"))
    with (directory / "curve.csv").open(encoding="utf-8", newline="") as file:
        curve = [(int(row["step"]), float(row["seconds"])) for row in csv.DictReader(file)]
    token_count = record["outcome"]["train_tokens_per_second"] * record["outcome"]["train_seconds"]
    return record, compute_steady_state_throughput(curve, token_count, record["parameters"])


def compute_steady_state_throughput(
    curve: Sequence[Sequence[float]], token_count: float, parameter_count: int
) -> Measurement:
    """Compute throughput from (step, seconds) points, excluding the first 25% of the steps as warm-up."""
    last_step, end_time = curve[-1]
    first_step, start_time = next(point for point in curve if point[0] >= last_step / 4)
    if first_step == last_step:
        raise SystemExit(f"a curve of {len(curve)} points has no interval after the warm-up. Increase --steps.")
    tokens_per_step = token_count / last_step
    throughput = tokens_per_step * (last_step - first_step) / (end_time - start_time)
    return Measurement(throughput, tokens_per_step, parameter_count)


def sum_throughputs(measurements: Sequence[Measurement]) -> Measurement:
    """Combine the measurements of concurrent processes that ran the same job."""
    return replace(measurements[0], throughput=sum(measurement.throughput for measurement in measurements))
