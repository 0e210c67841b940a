"""One job from start to end: build, train, evaluate and store. Only this module's importers load Lightning."""

import csv
import io
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import cache
from pathlib import Path
from typing import TextIO

import safetensors.torch
import torch
from lightning.pytorch.loggers import TensorBoardLogger

from seqbench.engine import Seq2Seq
from seqbench.evaluation.evaluator import Evaluator, LossEvaluator
from seqbench.evaluation.probes import run_probes
from seqbench.execution.preflight import PreflightError, check_trained_engine, run_preflight_checks
from seqbench.mixer import get_source_classes
from seqbench.model.builder import build_model
from seqbench.model.model import Model
from seqbench.model.pretrained import PretrainedEngine
from seqbench.model.verification import serialize_with_probes
from seqbench.options import Options
from seqbench.planning.fingerprint import hash_framework_code, hash_plugin_code, hash_values
from seqbench.planning.job import AnyJob, Failed, Finished, Job, JobResult, Passed, Paused, PreflightJob
from seqbench.pretraining.transfer import transfer_weights
from seqbench.registry.loader import Registry
from seqbench.store import files
from seqbench.store.reading import read_run
from seqbench.store.records import CurvePoint, Outcome, RunRecord, RunSpec
from seqbench.store.writing import write_run
from seqbench.task import Shape
from seqbench.training.callbacks import (
    CheckpointCallback,
    DivergedError,
    HistoryCallback,
    ProgressCallback,
    TrainingPaused,
    fit_module,
)
from seqbench.training.curve import CurveSample
from seqbench.training.datamodule import TaskDataModule
from seqbench.training.hardware import configure_torch, get_environment
from seqbench.training.module import Seq2SeqModule
from seqbench.training.step import seed_generators

# Code is hashed when it is first imported, because a later edit does not reach this process.
_FRAMEWORK_DIGEST = hash_framework_code()
_hash_imported_plugin = cache(hash_plugin_code)
_load_registry = cache(Registry)


def run_job(
    job: AnyJob, worker_index: int, on_step: Callable[[int], None], registry: Registry | None = None
) -> JobResult:
    """Run `job`, and convert an exception to `Failed` unless it must stop the whole command.

    Args:
        job: What to run.
        worker_index: Selects the GPU.
        on_step: Called with the number of completed steps, as training proceeds.
        registry: The plan's own, in the calling process. A worker loads one, and verifies its code.
    """
    spec, is_worker = job.spec, registry is None
    try:
        registry = registry or _load_registry(job.plugins)
        engine_class = registry.engines[spec.engine.name]
        config = engine_class.Config.model_validate(spec.engine.options)
        if is_worker:
            verify_code(spec, engine_class, config, registry.optimizers[spec.training.optimizer.name])
        if isinstance(job, PreflightJob):
            run_preflight_checks(job, engine_class, config)
            return Passed()
        gpu_index = worker_index % max(1, torch.cuda.device_count())
        device = torch.device("cuda", gpu_index) if spec.device == "cuda" else torch.device(spec.device)
        return Finished(train_run(job, config, registry, device, on_step))
    except TrainingPaused as pause:
        return Paused(pause.step)
    except files.WriteError, PreflightError:
        raise
    except (Exception, SystemExit) as error:
        diverged = isinstance(error, DivergedError)
        if job.options.debug and not (diverged and spec.trial):  # a search expects some learning rates to diverge
            raise
        traceback.print_exc()
        return Failed(_format_error(error), diverged)


def train_run(
    job: Job, config: Options, registry: Registry, device: torch.device, on_step: Callable[[int], None]
) -> RunRecord:
    """Train the model of `job`, from its checkpoint if there is one; evaluate it, and store the run."""
    spec, data, options = job.spec, job.data, job.options
    configure_torch(spec.training)
    module, datamodule = create_lightning_modules(job, config, registry, device)
    model, evaluator = module.model, module.evaluator
    sample = None if spec.trial or job.is_pretraining else CurveSample.from_spec(spec, data)
    history, progress = HistoryCallback(spec, _create_curve_logger(job), sample), ProgressCallback(on_step, device)
    checkpoint_path = job.directory / files.CHECKPOINT
    checkpointing = CheckpointCallback(
        history, checkpoint_path, options.checkpoint_seconds, options.pause_at_checkpoint
    )
    labels = {"task": files.slugify_label(spec.task.label), "engine": files.slugify_label(spec.engine.label)}
    placeholders = labels | {"seed": str(spec.seed), "run_id": spec.id, "run_directory": str(job.directory)}
    callbacks, loggers = (
        [item.create_instance(placeholders) for item in items] for items in (job.callbacks, job.loggers)
    )
    fit_module(module, datamodule, device, checkpointing, [progress, *callbacks], loggers)

    state = history.state
    outcome_fields, contents = evaluator.evaluate(include_test=not spec.trial)
    outcome = Outcome(
        **outcome_fields,
        validation_loss=next(point.validation_loss or 0 for point in state.curve if point.step == state.best_step),
        curve_sample_size=len(sample.rows) if sample else 0,
        best_step=state.best_step,
        steps=state.step,
        train_seconds=state.seconds,
        train_tokens_per_second=state.token_count / state.seconds,
        peak_memory_mb=progress.measure_peak_memory() / 1e6,
    )
    contents[files.CURVE] = _format_curve(state.curve).encode()
    if not (spec.trial or job.is_pretraining):
        contents[files.PROBES] = run_probes(model, data.validation, spec.seed == 1).model_dump_json().encode()
    check_trained_engine(spec, model.engine, device)
    if not spec.trial:
        contents[files.WEIGHTS] = serialize_with_probes(model)
        contents[files.TOKENIZER] = data.preprocessor.model_dump_json().encode()
    record = RunRecord.from_spec(spec, status="done", outcome=outcome, environment=get_environment(spec.device))
    return write_run(job.directory, record, contents)


def create_lightning_modules(
    job: Job, config: Options, registry: Registry, device: torch.device
) -> tuple[Seq2SeqModule, TaskDataModule]:
    """Return the module of `job`, with its initial weights on `device`, and its data module."""
    spec = job.spec
    seed_generators(spec.seed, -1, device)
    torch.manual_seed(spec.seed)
    model = build_model(spec, job.data.preprocessor, registry.engines[spec.engine.name], config)
    _load_initial_weights(model, job)
    optimizer = registry.optimizers[spec.training.optimizer.name]()
    module = Seq2SeqModule(model.to(device), spec, optimizer, _create_evaluator(job, model, registry))
    return module, TaskDataModule(job.data, spec)


def verify_code(spec: RunSpec, engine_class: type[Seq2Seq], config: Options, optimizer_class: type) -> None:
    """Raise if this process would store a result under the run id of other code.

    That happens when a file is edited after planning, or a cluster has another version installed.
    """
    digests = {
        "engine's code": _hash_imported_plugin(*get_source_classes(engine_class, config)),
        "optimizer's code": _hash_imported_plugin(optimizer_class),
        "framework's code": _FRAMEWORK_DIGEST,
        "device or torch version": hash_values(spec.device, torch.__version__),
    }
    for name, digest in digests.items():
        if spec.fingerprint[name] != digest:
            raise RuntimeError(f"the {name} in this worker differs from the plan's: it was edited or upgraded")


@contextmanager
def redirect_to_log(directory: Path) -> Iterator[TextIO]:
    """Create a job's `directory`, and append standard output and standard error to its log."""
    with files.translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        files.remove_temporary_files(directory)
        log = (directory / files.LOG).open("a", encoding="utf-8", errors="backslashreplace", buffering=1)
    with files.translate_write_errors(directory / files.LOG), log, redirect_stdout(log), redirect_stderr(log):
        yield log


def _load_initial_weights(model: Model, job: Job) -> None:
    if job.initial_weights:
        model.load_state_dict(safetensors.torch.load(job.initial_weights))
    elif isinstance(model.engine, PretrainedEngine):
        model.engine.load_weights(model.ends, model.preprocessor)
    elif job.pretraining_path:
        pretraining = read_run(job.options.output_directory / job.pretraining_path)
        if pretraining.record.status != "done":
            raise RuntimeError(f"its pretraining failed: {pretraining.record.error}")
        weights = safetensors.torch.load(pretraining.read_file(files.WEIGHTS))
        model.load_state_dict(transfer_weights(weights, Shape(pretraining.record.task.shape), model))


def _create_evaluator(job: Job, model: Model, registry: Registry) -> Evaluator | LossEvaluator:
    task = job.spec.task
    if job.is_pretraining:
        return LossEvaluator(model, job.data, task.metrics[0].name)
    metrics = [registry.metrics[metric.name](**metric.options) for metric in task.metrics]
    return Evaluator(model, job.data, metrics, task.protocol.decoding, task.longest_trained)


def _create_curve_logger(job: Job) -> TensorBoardLogger | None:
    if not job.options.logger:
        return None
    for path in (job.directory / files.TENSORBOARD).glob("events.out.tfevents.*"):
        path.unlink()  # a resumed run logs its whole curve again
    return TensorBoardLogger(job.directory, name=files.TENSORBOARD, version="", default_hp_metric=False)


def _format_curve(points: Sequence[CurvePoint]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(CurvePoint.model_fields)
    writer.writerows([f"{value:.7g}" if isinstance(value, float) else value for _, value in point] for point in points)
    return text.getvalue()


def _format_error(error: BaseException) -> str:
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error):
        return "out of memory: lower the batch size, or the number of jobs"
    return str(error) if isinstance(error, DivergedError) else f"{type(error).__name__}: {error}"
