"""The conformance checks that a score depends on: before an engine is trained, and again on its trained weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from seqbench.engine import Seq2Seq, Setup
from seqbench.errors import InputError
from seqbench.options import Options
from seqbench.planning.job import Failed, Job, JobEvent, PreflightJob
from seqbench.stages import log_stage
from seqbench.store import files
from seqbench.store.records import RunSpec
from seqbench.task import Shape
from seqbench.testing.engine_checks import ENGINE_CHECKS, TRAINED_ENGINE_CHECKS, run_engine_checks
from seqbench.testing.harness import EngineHarness
from seqbench.training.parameters import DTYPES

_WORKAROUNDS = {
    "leak": " To train it anyway, marked in the report, give its recipe entry `allow_leak: true`.",
    "bf16": " To train it anyway, give its recipe entry `training: {precision: fp32}`.",
}


class PreflightError(InputError):
    """An engine failed a check, so nothing was trained."""

    exit_code = 1


class LeakError(RuntimeError):
    """The trained weights failed a leak check, so the run has no score."""


def get_preflight_key(spec: RunSpec) -> tuple:
    """Return a key that is equal for the runs that one preflight job covers."""
    return (
        spec.fingerprint["engine's options"],
        spec.engine.label,
        spec.task.shape,
        spec.width,
        spec.max_length,
        spec.training.precision,
        spec.training.dropout > 0,
    )


def run_preflight_job(
    jobs: Sequence[Job], dispatch: Callable[[Sequence[PreflightJob]], Iterator[tuple[PreflightJob, JobEvent]]]
) -> tuple[Failed | None, bytes]:
    """Check the engine of `jobs`, which share a preflight key. Return the failure and its log if it crashed or hung.

    `dispatch` sends the check to a worker, which keeps a crash or a hang out of this process.
    """
    first = jobs[0]
    with TemporaryDirectory() as scratch_directory, log_stage(f"Checking {first.spec.engine.label} for leaks"):
        options = replace(first.options, output_directory=Path(scratch_directory))
        job = PreflightJob(first.spec, options, first.plugins, first.is_importable)
        files.write_atomically(job.directory / files.LOG, "")  # a worker may die before it opens the log
        *_, (_, result) = dispatch([job])
        return (result, (job.directory / files.LOG).read_bytes()) if isinstance(result, Failed) else (None, b"")


def run_preflight_checks(job: PreflightJob, engine_class: type[Seq2Seq], config: Options) -> None:
    """Check the engine with the options, width, shape, maximum length and precision of `job.spec`.

    Raises:
        PreflightError: The engine gave a wrong result. An exception that the engine itself raised propagates instead.
    """
    spec = job.spec
    harness = _create_harness(spec, engine_class, config, torch.device(spec.device))
    checks = [
        check
        for check in ENGINE_CHECKS
        if check.preflight_category in ("score", "leak", spec.training.precision or "fp32")
    ]
    for result in run_engine_checks(harness, checks):
        if result.status != "failed" or (result.check.preflight_category == "leak" and spec.engine.allow_leak):
            continue
        if result.error and not job.options.debug:
            raise result.error
        workaround = _WORKAROUNDS.get(result.check.preflight_category or "", "")
        raise PreflightError(
            f"the engine {spec.engine.label!r} failed a check, so nothing was trained.\n\n{result}\n\n"
            f"`seqbench check {spec.engine.name}` runs every check, and its `length` sets the sequence length: this "
            f"task's is {spec.max_length}.{workaround}"
        ) from result.error


def check_trained_engine(spec: RunSpec, engine: Seq2Seq, device: torch.device) -> None:
    """Repeat the leak checks on the trained `engine`, unless its entry sets `allow_leak`.

    They run it in training mode too, so call this only once the run's outputs are complete.

    Raises:
        LeakError: A check failed.
    """
    if spec.engine.allow_leak:
        return
    harness = replace(_create_harness(spec, type(engine), engine.config, device), trained_engine=engine)
    for result in run_engine_checks(harness, TRAINED_ENGINE_CHECKS):
        if result.status == "failed":
            raise result.error or LeakError(
                f"the trained weights fail the check {result.check.name!r}: {result.check.failure_message} "
                f"{result.evidence}{_WORKAROUNDS['leak']}"
            )


def _create_harness(spec: RunSpec, engine_class: type[Seq2Seq], config: Options, device: torch.device) -> EngineHarness:
    setup = Setup(spec.width, Shape(spec.task.shape), spec.max_length, spec.training.dropout)
    return EngineHarness(engine_class, config, setup, device, (DTYPES[spec.training.precision or "fp32"],))
