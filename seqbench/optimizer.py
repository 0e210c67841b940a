"""The contract for optimizers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from seqbench.options import Options


@dataclass(frozen=True)
class NamedParameter:
    """One trainable tensor of the model."""

    name: str
    """Its key in the model's state dict. The engine's start with "engine.", the embeddings' and head's with "ends."."""
    tensor: Tensor
    """The fp32 values to update in place. Before each step, `tensor.grad` holds the clipped gradient."""
    weight_decay: float
    """`training.weight_decay` for a matrix, and 0 for a vector."""


class Optimizer:
    """Subclass this, and return the class from the `seqbench_optimizers` hook. `training.optimizer` selects it."""

    name: ClassVar[str]
    lr_scale: ClassVar[float] = 1.0
    """Multiplies an engine's default learning rate, which suits AdamW. A given or tuned rate is used as it is."""
    elementwise: ClassVar[bool] = False
    """The update of a value depends on neither its neighbours nor its tensor's shape. The optimizer then receives the
    parameters concatenated into one flat tensor for each weight decay, which is faster."""
    Config: ClassVar[type[Options]] = Options

    def create(self, config: Any, parameters: Sequence[NamedParameter], lr: float) -> torch.optim.Optimizer:
        """Return a torch optimizer over the tensors of `parameters`, with the peak learning rate `lr`.

        The schedule scales the `lr` of every parameter group. For exact resume, keep all state in `state_dict()`.
        """
        raise NotImplementedError


def group_by_weight_decay(parameters: Sequence[NamedParameter]) -> list[dict[str, Any]]:
    """Return torch parameter groups for `parameters`, one for each weight decay."""
    groups: dict[float, list[Tensor]] = {}
    for parameter in parameters:
        groups.setdefault(parameter.weight_decay, []).append(parameter.tensor)
    return [{"params": tensors, "weight_decay": weight_decay} for weight_decay, tensors in groups.items()]
