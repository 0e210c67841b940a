"""The Trainer of seqbench's own runs, and its callbacks: the learning curve, checkpoints and progress."""

import io
import logging
import math
import multiprocessing
import signal
import threading
import time
import warnings
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import psutil
import torch
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.plugins.io import TorchCheckpointIO
from pydantic import TypeAdapter
from torch import Tensor

from seqbench.store import files
from seqbench.store.records import CurvePoint, RunSpec
from seqbench.training.curve import CURVE_POINT_COUNT, CurveSample
from seqbench.training.datamodule import TaskDataModule
from seqbench.training.module import Seq2SeqModule
from seqbench.training.step import MicroBatch, get_evenly_spaced_steps, seed_generators

logger = logging.getLogger(__name__)

_PROGRESS_INTERVAL_SECONDS = 0.25
_CHEAP_CHECKPOINT_SECONDS = 1.5
"""A checkpoint that takes longer stretches the interval in proportion: to 5% of the time, at the default interval."""
_MAX_UNSAVED_SECONDS = 5
"""A run with more unsaved training than this saves after its last step, because its evaluation may be interrupted."""


class DivergedError(RuntimeError):
    """The loss or the weights are no longer finite."""


class TrainingPaused(Exception):
    """The run stopped at the checkpoint of `step`, as requested."""

    def __init__(self, step: int) -> None:
        self.step = step


@dataclass
class TrainingState:
    """How far a run has come."""

    step: int = 0
    seconds: float = 0.0
    """In training steps, without validation."""
    token_count: int = 0
    curve: list[CurvePoint] = field(default_factory=list)
    best_step: int = 0
    is_finished: bool = False


class HistoryCallback(pl.Callback):
    """Records the learning curve, keeps the weights that validate best, and applies early stopping.

    `curve_logger` receives each point of the curve once, also across a resume.
    """

    def __init__(self, spec: RunSpec, curve_logger: Logger | None = None, sample: CurveSample | None = None) -> None:
        self.spec, self.curve_logger, self.sample = spec, curve_logger, sample
        self.state = TrainingState()
        self.best_weights: dict[str, Tensor] = {}
        self._losses: list[Tensor] = []  # since the last point; they stay on the device, so that no step waits for it
        self._curve_steps = set(get_evenly_spaced_steps(CURVE_POINT_COUNT, spec.step_count))
        self._last_time = 0.0

    def state_dict(self) -> dict[str, Any]:
        state = TypeAdapter(TrainingState).dump_python(self.state)
        return {"state": state, "best_weights": self.best_weights, "losses": self._losses}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.state = TypeAdapter(TrainingState).validate_python(state_dict["state"])
        self.best_weights, self._losses = state_dict["best_weights"], state_dict["losses"]

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        self._losses = [loss.to(module.device) for loss in self._losses]
        self._last_time = time.perf_counter()

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: MicroBatch, *_: Any) -> None:
        self._losses.append(outputs["train_loss"])
        self.state.token_count += batch.token_count
        self._count_time()
        if trainer.global_step > self.state.step:
            self.state.step = trainer.global_step
            if self.state.step in self._curve_steps:
                self._append_point()
            if self.sample and self.state.step in self.sample.steps:
                update = {"sample_loss": self.sample.measure_loss(module.model)}
                self.state.curve[-1] = self.state.curve[-1].model_copy(update=update)
                self._last_time = time.perf_counter()

    def on_validation_start(self, trainer: pl.Trainer, module: Any) -> None:
        if self._losses:
            self._append_point()
        self._check_finite(float(module.flat_parameters.master.sum()))

    def on_validation_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, *_: Any) -> None:
        state, metric = self.state, self.spec.task.metrics[0]
        self._check_finite(outputs["validation_loss"])
        state.curve[-1] = point = state.curve[-1].model_copy(update=outputs)
        validated = [point for point in state.curve if point.validation_score is not None]
        best = max(validated, key=lambda p: metric.get_sort_key(p.validation_score or 0, p.validation_loss or 0))
        if best is point:
            state.best_step, self.best_weights = point.step, module.copy_weights()
        elif (patience := self.spec.training.patience) and sum(p.step > best.step for p in validated) >= patience:
            trainer.should_stop = True
        self._log_point(point, {"validation_loss", "validation_score"})

    def on_validation_end(self, trainer: pl.Trainer, module: Any) -> None:
        self._last_time = time.perf_counter()

    def log_restored_curve(self) -> None:
        for point in self.state.curve:
            self._log_point(point, {"train_loss", "validation_loss", "validation_score"})

    def _append_point(self) -> None:
        train_loss = self._check_finite(float(torch.stack(self._losses).mean()))
        self._losses = []
        self._count_time()  # again, now that the device has caught up
        self.state.curve.append(CurvePoint(step=self.state.step, seconds=self.state.seconds, train_loss=train_loss))
        self._log_point(self.state.curve[-1], {"train_loss"})

    def _count_time(self) -> None:
        previous_time, self._last_time = self._last_time, time.perf_counter()
        self.state.seconds += self._last_time - previous_time

    def _log_point(self, point: CurvePoint, names: set[str]) -> None:
        if self.curve_logger:
            self.curve_logger.log_metrics(point.model_dump(include=names, exclude_none=True), point.step)

    def _check_finite(self, value: float) -> float:
        if not math.isfinite(value):
            raise DivergedError(f"diverged to {value} by step {self.state.step}, at learning rate {self.spec.lr:g}")
        return value


class CheckpointCallback(pl.callbacks.Checkpoint):
    """Saves a Lightning checkpoint to `path` every `interval_seconds`, so that a short run never pays for one.

    With `pause`, it then raises `TrainingPaused`. A signal makes it save and pause after the current step. Lightning
    runs a `Checkpoint` after all other callbacks.
    """

    def __init__(self, history: HistoryCallback, path: Path, interval_seconds: float, pause: bool) -> None:
        self.history, self.path, self.interval_seconds, self.pause = history, path, interval_seconds, pause
        self._last_save_time = time.monotonic()
        self._cost_seconds = 0.0
        self._signal_number: int | None = None
        self._previous_handlers: dict[int, Any] = {}

    @contextmanager
    def defer_signals(self) -> Iterator[None]:
        """Hold back a SIGINT or SIGTERM that arrives during training, and raise it on exit, after the checkpoint."""
        if threading.current_thread() is threading.main_thread():
            handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
            self._previous_handlers = {
                key: value for key, value in handlers.items() if value not in (None, signal.SIG_IGN)
            }
        try:
            yield
        finally:
            self._release_signals()

    def on_train_start(self, trainer: pl.Trainer, module: Any) -> None:
        for number in self._previous_handlers:  # only now, to replace Lightning's handler, which saves nothing
            signal.signal(number, self._handle_signal)

    def _handle_signal(self, number: int, _frame: object) -> None:
        is_repeated, self._signal_number = self._signal_number is not None, number
        # A worker gets SIGTERM twice when its process group does, since its parent forwards it. The parent kills it.
        if is_repeated and multiprocessing.parent_process() is None:
            self._release_signals()

    def _release_signals(self) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, handler)
        pending_number, self._signal_number = self._signal_number, None
        if pending_number is not None:
            signal.raise_signal(pending_number)

    def restore_history(self) -> bool:
        """Load the history from the checkpoint. Return False if there is no intact checkpoint."""
        if not self.path.exists():
            return False
        try:
            with zipfile.ZipFile(self.path) as archive:  # torch stores a CRC for each entry, and verifies none
                if entry := archive.testzip():
                    raise ValueError(f"{entry} fails its CRC")
            checkpoint = torch.load(self.path, map_location="cpu", weights_only=True)
            self.history.load_state_dict(checkpoint["callbacks"][self.history.state_key])
        except Exception as error:
            logger.warning("The checkpoint is corrupt (%s), so the run restarts.", type(error).__name__)
            return False
        self._cost_seconds = time.monotonic() - self._last_save_time  # an estimate, until the first save
        logger.info("Resumed at step %d.", self.history.state.step)
        return True

    def on_train_batch_end(self, trainer: pl.Trainer, module: Any, outputs: Any, batch: MicroBatch, *_: Any) -> None:
        # The last step of an epoch is saved once it has been validated.
        if trainer.global_step > batch.step and not (trainer.is_last_batch or trainer.should_stop):
            self._save_if_due(trainer)

    def on_train_epoch_end(self, trainer: pl.Trainer, module: Any) -> None:
        self.history.state.is_finished = trainer.should_stop
        self._save_if_due(trainer)

    def _save_if_due(self, trainer: pl.Trainer) -> None:
        state = self.history.state
        start_time = time.monotonic()
        interval_seconds = self.interval_seconds * max(1, self._cost_seconds / _CHEAP_CHECKPOINT_SECONDS)
        if state.is_finished:
            interval_seconds = 0 if self.path.exists() else min(interval_seconds, _MAX_UNSAVED_SECONDS)
        if self._signal_number is None and start_time - self._last_save_time < interval_seconds:
            return
        trainer.save_checkpoint(self.path, weights_only=False)
        self._last_save_time = time.monotonic()
        self._cost_seconds = self._last_save_time - start_time
        if (self.pause or self._signal_number is not None) and not state.is_finished:
            raise TrainingPaused(state.step)


class ProgressCallback(pl.Callback):
    """Reports the number of completed steps to `on_step`, and samples memory."""

    def __init__(self, on_step: Callable[[int], None], device: torch.device) -> None:
        self.on_step, self.device = on_step, device
        self._process, self._peak_bytes, self._last_report_time = psutil.Process(), 0, time.monotonic()
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        if time.monotonic() - self._last_report_time >= _PROGRESS_INTERVAL_SECONDS:
            self._last_report_time = time.monotonic()
            self.measure_peak_memory()
            self.on_step(trainer.global_step)

    def measure_peak_memory(self) -> int:
        """Return the peak in bytes: of the device on a GPU, and otherwise of the whole process."""
        self._peak_bytes = max(self._peak_bytes, self._process.memory_info().rss)
        return torch.cuda.max_memory_allocated(self.device) if self.device.type == "cuda" else self._peak_bytes


class _AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning saves through the system's temporary directory, which is not atomic across file systems."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        torch.save(checkpoint, content := io.BytesIO())
        files.write_atomically(Path(path), content.getvalue())


def fit_module(
    module: Seq2SeqModule,
    datamodule: TaskDataModule,
    device: torch.device,
    checkpointing: CheckpointCallback,
    callbacks: Sequence[pl.Callback] = (),
    loggers: Sequence[Logger] = (),
) -> None:
    """Take the run's remaining steps, and leave its model on `device` with the weights that validated best."""
    spec, history = module.spec, checkpointing.history
    is_resumed = checkpointing.restore_history()
    history.log_restored_curve()
    for name in ("lightning.pytorch", "lightning.fabric", "lightning.pytorch.utilities.rank_zero"):
        logging.getLogger(name).setLevel(logging.ERROR)
    with warnings.catch_warnings(), checkpointing.defer_signals():
        warnings.filterwarnings("ignore", module="lightning")
        trainer = pl.Trainer(
            accelerator=device.type,
            devices=[device.index or 0] if device.type == "cuda" else 1,
            plugins=[LightningEnvironment(), _AtomicCheckpointIO()],  # a run is one process, also under Slurm
            max_epochs=-1,
            accumulate_grad_batches=spec.training.accumulation,
            callbacks=[history, *callbacks, checkpointing],
            logger=list(loggers) or False,
            log_every_n_steps=max(1, spec.step_count // CURVE_POINT_COUNT),
            default_root_dir=checkpointing.path.parent,
            enable_progress_bar=any(isinstance(callback, pl.callbacks.ProgressBar) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            inference_mode=False,  # an engine may cache a tensor during validation, and use it in training
        )
        try:
            if not history.state.is_finished:
                checkpoint_path = checkpointing.path if is_resumed else None
                trainer.fit(module, datamodule=datamodule, ckpt_path=checkpoint_path, weights_only=True)
        except SystemExit as error:  # Lightning turns SIGTERM into sys.exit(0), and Ctrl-C into sys.exit(1)
            if trainer.received_sigterm:
                signal.raise_signal(signal.SIGTERM)
            raise error.__context__ if isinstance(error.__context__, KeyboardInterrupt) else error from None
    if history.curve_logger:
        history.curve_logger.finalize("success")
    module.model.to(device).load_state_dict(history.best_weights)
    seed_generators(spec.seed, spec.step_count, device)
