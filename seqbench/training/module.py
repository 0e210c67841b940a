"""The LightningModule that trains every engine."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

import lightning.pytorch as pl
import torch
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from seqbench.model.model import Model
from seqbench.optimizer import Optimizer
from seqbench.store.records import RunSpec
from seqbench.task import Shape
from seqbench.training.parameters import DTYPES, FlatParameters
from seqbench.training.step import MicroBatch, compute_loss, compute_lr_scale, seed_generators


class ModelEvaluator(Protocol):
    def validate(self) -> tuple[float, float]:
        """Return the validation loss and headline score."""

    def evaluate(self, include_test: bool) -> tuple[dict[str, Any], dict[str, bytes]]:
        """Return the fields of an `Outcome`, and the files behind them."""


class Seq2SeqModule(pl.LightningModule):
    """Trains `model` as `spec` says, on the batches of a `TaskDataModule`. It stops after the budget's steps.

    It logs `train_loss`, `validation_loss` and `validation_score` (the headline metric) and, in `Trainer.test`,
    `test_<metric>` for each of the task's metrics.

    Args:
        model: The engine with its embeddings and output head.
        spec: The run, for its seed, steps, learning rate and training options.
        optimizer: The plugin that `spec.training.optimizer` names.
        evaluator: Scores `model`.
    """

    def __init__(self, model: Model, spec: RunSpec, optimizer: Optimizer, evaluator: ModelEvaluator) -> None:
        super().__init__()
        self.model, self.spec, self.optimizer_plugin, self.evaluator = model, spec, optimizer, evaluator
        self.flat_parameters: FlatParameters | None = None
        # A language model is scored by its probabilities, which label smoothing would distort.
        self.label_smoothing = 0.0 if model.shape == Shape.LANGUAGE_MODEL else spec.training.label_smoothing

    @property
    def score_mode(self) -> str:
        """The `mode` with which a callback monitors `validation_score`: "max" or "min"."""
        return "max" if self.spec.task.metrics[0].higher_is_better else "min"

    def training_step(self, micro_batch: MicroBatch) -> dict[str, Tensor]:
        seed_generators(self.spec.seed, micro_batch.step, self.device, micro_batch.position)
        loss, train_loss = compute_loss(self.model, micro_batch, self.label_smoothing)
        self.log("train_loss", train_loss, prog_bar=True, batch_size=1)
        return {"loss": loss, "train_loss": train_loss}

    def validation_step(self, _split_name: str) -> dict[str, float]:
        with self._use_master_weights():
            loss, score = self.evaluator.validate()
        values = {"validation_loss": loss, "validation_score": score}
        self.log_dict(values, prog_bar=True, batch_size=1, sync_dist=True)
        return values

    def test_step(self, _split_name: str) -> None:
        scores = self.evaluator.evaluate(include_test=True)[0]["scores"]["test"]
        self.log_dict({f"test_{name}": score for name, score in scores.items()}, batch_size=1, sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        spec, plugin = self.spec, self.optimizer_plugin
        self.flat_parameters = FlatParameters(self.model, DTYPES[spec.training.precision or "fp32"])
        parameters = self.flat_parameters.list_optimizer_parameters(spec.training.weight_decay, plugin.elementwise)
        optimizer = plugin.create(plugin.Config.model_validate(spec.training.optimizer.options), parameters, spec.lr)
        scheduler = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: compute_lr_scale(step, spec.step_count, spec.training)
        )
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    # The optimizer holds views of the flat buffers, so these hooks move gradients and weights to and from the model.

    def optimizer_zero_grad(self, *_: Any, **__: Any) -> None:
        self._flat.clear_gradients()

    def on_after_backward(self) -> None:
        self._flat.gather_gradients()

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        """Clip by the Trainer's `gradient_clip_val` if it has one, and otherwise by `training.clip`."""
        if gradient_clip_val and gradient_clip_algorithm == "value":
            self._flat.gradient.clamp_(-gradient_clip_val, gradient_clip_val)
        elif max_norm := self.spec.training.clip if gradient_clip_val is None else gradient_clip_val:
            self._flat.clip_gradient(max_norm)

    def optimizer_step(
        self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Callable[[], Any] | None = None
    ) -> None:
        optimizer.step(closure=optimizer_closure)
        self._flat.refresh_working_copy()

    def on_train_batch_end(self, *_: Any, **__: Any) -> None:
        if self.global_step >= self.spec.step_count:
            self.trainer.should_stop = True

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        with self._use_master_weights():
            checkpoint["state_dict"] = self.state_dict()

    def on_train_end(self) -> None:
        self._flat.clear_gradients()
        self._flat.restore_master_weights()
        self.flat_parameters = None

    def copy_weights(self) -> dict[str, Tensor]:
        """Return a copy of the model's state dict on the CPU, in fp32 also during bf16 training."""
        with self._use_master_weights():
            return {name: tensor.to("cpu", copy=True) for name, tensor in self.model.state_dict().items()}

    @property
    def _flat(self) -> FlatParameters:
        assert self.flat_parameters is not None, "the module is not being trained"
        return self.flat_parameters

    def _use_master_weights(self) -> AbstractContextManager[None]:
        return self.flat_parameters.use_master_weights() if self.flat_parameters else nullcontext()
