"""The LightningDataModule that serves a task's batches."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import lightning.pytorch as pl
import numpy as np
import torch

from seqbench.data.batching import iterate_training_batches
from seqbench.data.encoding import EncodedDataset
from seqbench.store.records import RunSpec
from seqbench.training.step import MicroBatch, create_micro_batches, get_evenly_spaced_steps


class TaskDataModule(pl.LightningDataModule):
    """Serves the batches of one run, which depend only on the seed and the step.

    A Lightning epoch is the interval between two of the run's `training.validations`. The budget's batch is one
    optimizer step: DDP ranks and `accumulate_grad_batches` divide it, and so do not change the gradient.

    Args:
        data: The task's encoded splits.
        spec: The run, for its seed, budget and number of validations.
    """

    def __init__(self, data: EncodedDataset, spec: RunSpec) -> None:
        super().__init__()
        self.data, self.spec = data, spec
        self.validation_steps = get_evenly_spaced_steps(spec.training.validations, spec.step_count)
        self._next_step = 0
        self._row_batches = self.iterate_row_batches()

    def iterate_row_batches(self) -> Iterator[np.ndarray]:
        """Yield the indices of each step's training examples, from step 0 on."""
        return iterate_training_batches(self.data.train, self.spec.task.protocol.budget, self.spec.seed)

    def train_dataloader(self) -> Iterable[MicroBatch]:
        return _EpochLoader(self)

    def val_dataloader(self) -> list[str]:
        """One item: `Seq2SeqModule` batches the split itself, because decoding needs other batches than the loss."""
        return ["validation"]

    def test_dataloader(self) -> list[str]:
        return ["test"]

    def transfer_batch_to_device(self, batch: Any, device: torch.device, dataloader_idx: int) -> Any:
        """A micro-batch is created on its device."""
        return batch

    def iterate_epoch(self) -> Iterator[MicroBatch]:
        """Yield this rank's micro-batches from the trainer's current step up to the next validation."""
        trainer = self.trainer
        assert trainer is not None
        start = trainer.global_step
        if start != self._next_step:  # after a resume, or in a second `fit`
            self._row_batches = islice(self.iterate_row_batches(), start, None)
        count = trainer.world_size * trainer.accumulate_grad_batches
        for step in range(start, next((step for step in self.validation_steps if step > start), start)):
            rows, self._next_step = next(self._row_batches), step + 1
            micro_batches = create_micro_batches(self.data, rows, step, count, trainer.strategy.root_device)
            yield from micro_batches[trainer.global_rank :: trainer.world_size]

    def __getstate__(self) -> dict[str, Any]:
        """A generator cannot be pickled, which `ddp_spawn` needs."""
        return self.__dict__ | {"_row_batches": None, "_next_step": None}


class _EpochLoader:
    def __init__(self, datamodule: TaskDataModule) -> None:
        self.datamodule = datamodule

    def __iter__(self) -> Iterator[MicroBatch]:
        return self.datamodule.iterate_epoch()
