"""One training step: its batch, random numbers, loss and learning rate. All are functions of (seed, step)."""

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from seqbench.data.batching import split_by_length
from seqbench.data.encoding import EncodedDataset
from seqbench.model.model import Batch, Model, collate_batch
from seqbench.options import Schedule, TrainingOptions
from seqbench.task import Shape

SCHEDULES: dict[Schedule, Callable[[int, int, int], float]] = {
    "linear": lambda step, warmup, total: (total - step) / (total - warmup),
    "cosine": lambda step, warmup, total: (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2,
    "constant": lambda step, warmup, total: 1.0,
    "inverse_sqrt": lambda step, warmup, total: math.sqrt(warmup / (step + 1)),
}
"""The fraction of the peak learning rate at a `step` from `warmup` to `total` - 1."""

_PASS_OVERHEAD_POSITIONS = {"cpu": 128, "cuda": 16_384, "mps": 16_384}
"""The fixed cost of one more forward and backward pass, as the number of positions that take as long."""


class MicroBatch(NamedTuple):
    """The part of one step's examples that one process takes in one backward pass."""

    batches: Sequence[Batch]
    """Groups of examples with similar lengths, each padded by itself."""
    weights: Sequence[float]
    """Of each group's mean loss. The mean of the weighted losses of a step's micro-batches is the step's loss."""
    step: int
    position: int
    """Among the step's micro-batches."""
    token_count: int
    """Real target tokens or, where there is one target for each example, source positions."""


def create_micro_batches(
    data: EncodedDataset, rows: np.ndarray, step: int, count: int, device: torch.device
) -> list[MicroBatch]:
    """Divide `rows`, the examples of `step`, into `count` micro-batches on `device`."""
    split, shape = data.train, data.preprocessor.shape
    overhead = _PASS_OVERHEAD_POSITIONS.get(device.type, _PASS_OVERHEAD_POSITIONS["cuda"])
    parts = np.array_split(rows, count)
    # A micro-batch with no example repeats the first with weight 0, because each DDP rank must run a backward pass.
    groups = [split_by_length(split, part if len(part) else rows[:1], overhead) for part in parts]
    batches = [[collate_batch(split, group, device) for group in part_groups] for part_groups in groups]
    target_counts = [
        [len(batch.loss_indices) if len(part) and batch.loss_indices is not None else 0 for batch in part_batches]
        for part, part_batches in zip(parts, batches, strict=True)
    ]
    scale = count / sum(map(sum, target_counts))
    assert split.targets is not None
    lengths = split.lengths if shape == Shape.N_TO_1 else split.targets.lengths
    return [
        MicroBatch(batches[index], [scale * n for n in target_counts[index]], step, index, int(lengths[part].sum()))
        for index, part in enumerate(parts)
    ]


def compute_loss(model: Model, micro_batch: MicroBatch, label_smoothing: float) -> tuple[Tensor, Tensor]:
    """Return the loss to minimize, and the same without the engine's auxiliary loss, detached."""
    losses, auxiliary_losses = [], []
    for batch, weight in zip(micro_batch.batches, micro_batch.weights, strict=True):
        losses.append(weight * model.compute_loss(batch, label_smoothing))
        if (auxiliary_loss := model.engine.auxiliary_loss()) is not None:
            auxiliary_losses.append(weight * auxiliary_loss)
    loss = sum(losses[1:], losses[0])
    return sum(auxiliary_losses, loss), loss.detach()


def compute_lr_scale(step: int, step_count: int, training: TrainingOptions) -> float:
    """Return the fraction of the peak learning rate at `step`, from 0: linear warm-up, then `training.schedule`."""
    step, warmup_steps = min(step, step_count - 1), max(1, round(training.warmup * step_count))
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return SCHEDULES[training.schedule](step, warmup_steps, step_count)


def seed_generators(seed: int, step: int, device: torch.device, micro_batch_index: int = 0) -> None:
    """Seed every global random generator that an engine might use. Step -1 builds the model."""
    value = (seed * 0x9E3779B1 + micro_batch_index * 0x85EBCA77 + step + 1) % 2**32  # the CPU generator reads 32 bits
    random.seed(value)
    np.random.seed(value)
    torch.default_generator.manual_seed(value)
    if device.type != "cpu":
        getattr(torch, device.type).manual_seed(value)


def get_evenly_spaced_steps(count: int, step_count: int) -> list[int]:
    """Return up to `count` numbers of completed steps, ending with `step_count`."""
    count = min(count, step_count)
    return [-(-index * step_count // count) for index in range(1, count + 1)]
