"""The steps of a learning curve, and the validation sample whose loss gives it a shape between validations."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from seqbench.data.batching import DEFAULT_BATCH_SIZE
from seqbench.data.encoding import EncodedDataset, EncodedSplit
from seqbench.model.inference import compute_mean_loss
from seqbench.model.model import Model
from seqbench.store.records import RunSpec
from seqbench.training.step import get_evenly_spaced_steps

CURVE_POINT_COUNT = 50
_STEPS_PER_SAMPLED_BATCH = 24
"""A forward pass costs 1/3 to 1/2 of a training step, so the sample adds about 2% to the training time."""
_MAX_SAMPLE_SIZE = 500


@dataclass(frozen=True)
class CurveSample:
    """Fixed `rows` of the validation `split`, whose loss is measured at `steps`. It selects no checkpoint."""

    split: EncodedSplit
    rows: np.ndarray
    steps: frozenset[int]

    @classmethod
    def from_spec(cls, spec: RunSpec, data: EncodedDataset) -> Self:
        """Select at most every second point of the curve, and as many rows as the cost limit allows."""
        curve_steps = get_evenly_spaced_steps(CURVE_POINT_COUNT, spec.step_count)
        stride = max(2, math.ceil(_STEPS_PER_SAMPLED_BATCH * len(curve_steps) / spec.step_count))
        steps = curve_steps[::-stride]
        train, validation = (split.task_split or split for split in (data.train, data.validation))
        budget = spec.task.protocol.budget
        batch_tokens = budget.batch_tokens or (budget.batch_size or DEFAULT_BATCH_SIZE) * train.lengths.mean()
        max_tokens = batch_tokens * spec.step_count / (_STEPS_PER_SAMPLED_BATCH * len(steps))
        rows = np.random.default_rng(0).permutation(len(validation))[:_MAX_SAMPLE_SIZE]
        rows = rows[validation.lengths[rows].cumsum() <= max_tokens]
        return cls(data.validation, rows, frozenset(steps if len(rows) else ()))

    def measure_loss(self, model: Model) -> float:
        return compute_mean_loss(model, self.split, self.rows)
