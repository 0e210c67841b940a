"""Measure the CPU time of the checks in a recipe's runs, against that of their forward and backward passes.

Nothing is trained: the checks on trained weights cost the same on new ones. The optimizer, validation and evaluation
are left out of the training time, so the ratio is an upper bound.
"""

import sys
import time
from collections.abc import Callable
from itertools import islice
from pathlib import Path

import torch

from seqbench.data.batching import iterate_training_batches
from seqbench.execution.preflight import check_trained_engine, run_preflight_checks
from seqbench.model.builder import build_model
from seqbench.planning.experiments import Experiment
from seqbench.planning.job import ExecutionOptions, PreflightJob
from seqbench.planning.plan import create_plan
from seqbench.recipe import Recipe, RecipeDocument
from seqbench.training.parameters import DTYPES
from seqbench.training.step import compute_loss, create_micro_batches

CPU = torch.device("cpu")
STEP_COUNT = 8


def measure_seconds(function: Callable[[], object]) -> float:
    start_time = time.process_time()
    function()
    return time.process_time() - start_time


def measure_experiment(experiment: Experiment) -> tuple[float, float, float]:
    """Return the seconds of the preflight checks, of the checks after one run, and of that run's steps."""
    spec, engine, data = experiment.create_spec(seed=1), experiment.engine, experiment.task.data
    model = build_model(spec, data.preprocessor, engine.engine_class, engine.config)
    job = PreflightJob(spec, ExecutionOptions(Path()), (), True)
    preflight = measure_seconds(lambda: run_preflight_checks(job, engine.engine_class, engine.config))
    trained = measure_seconds(lambda: check_trained_engine(spec, model.engine, CPU))
    model.train().to(DTYPES[spec.training.precision or "fp32"])
    rows = islice(iterate_training_batches(data.train, spec.task.protocol.budget, 1), STEP_COUNT + 1)
    first, *batches = (create_micro_batches(data, indices, 0, 1, CPU)[0] for indices in rows)
    compute_loss(model, first, 0.1)[0].backward()
    steps = measure_seconds(lambda: [compute_loss(model, batch, 0.1)[0].backward() for batch in batches])
    return preflight, trained, steps / STEP_COUNT * spec.step_count


def main() -> None:
    torch.set_num_threads(1)
    document = RecipeDocument.load(sys.argv[1] if len(sys.argv) > 1 else "history")
    plan = create_plan(document, document.validate_section(Recipe, document.root, document.root), "cpu")
    check_total = training_total = 0.0
    for experiment in plan.experiments:
        preflight, trained, training = measure_experiment(experiment)
        check_total += preflight + len(plan.seeds) * trained
        training_total += len(plan.seeds) * training
        print(
            f"{experiment.engine.info.label} on {experiment.task.info.label}, {experiment.max_length} positions: "
            f"{preflight:.2f} s once, and {trained:.2f} s after each run of {training:.1f} s"
        )
    print(f"{check_total:.1f} s of checks for {training_total:.0f} s of training: {check_total / training_total:.1%}")


if __name__ == "__main__":
    main()
