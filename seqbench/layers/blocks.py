"""The parts of a Transformer block: residual connections, normalization, dropout and the feed-forward network."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from seqbench.engine import Setup, State
from seqbench.layers.linear import Linear
from seqbench.layers.modes import are_fast_paths_disabled
from seqbench.options import Options

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "relu": lambda x: F.relu(x, inplace=not x.requires_grad),
    "gelu": F.gelu,
    "none": lambda x: x,
}

_MIN_MASK_POOL_SIZE = 1 << 22


class BlockOptions(Options):
    layers: PositiveInt = 2
    norm: Literal["pre", "post", "none"] = "pre"
    """Normalize each sublayer's input (pre-norm), or the residual sum as in the original Transformer (post-norm)."""
    residual: bool = True
    ffn_ratio: NonNegativeFloat = 4
    """The feed-forward network's inner width, as a multiple of the width. 0 omits the network."""
    activation: Literal["relu", "gelu", "none"] = "relu"


class Block(nn.Module):
    """A token mixer and then a position-wise feed-forward network, each with a residual connection.

    Args:
        mixer: Any module `(x, mask, state) -> (y, state)`, such as `SelfAttention`.
        options: The normalization, residual and feed-forward options.
        setup: Provides the width and the dropout rate.
    """

    def __init__(self, mixer: nn.Module, options: BlockOptions, setup: Setup) -> None:
        super().__init__()
        self.residual = Residual(options, setup)
        self.mixer = mixer
        self.feed_forward = FeedForward(options, setup)

    def forward(self, x: Tensor, mask: Tensor, state: State = None) -> tuple[Tensor, State]:
        update, state = self.mixer(self.residual.apply_pre_norm(x), mask, state)
        return self.feed_forward(self.residual.add_residual(x, update)), state


class FeedForward(nn.Module):
    """A position-wise two-layer network, with its residual connection.

    Args:
        options: The inner width, activation, normalization and residual options.
        setup: Provides the width and the dropout rate.
    """

    def __init__(self, options: BlockOptions, setup: Setup) -> None:
        super().__init__()
        inner_width = round(options.ffn_ratio * setup.width)
        self.activation = options.activation
        self.is_enabled = inner_width > 0
        if self.is_enabled:
            self.residual = Residual(options, setup)
            self.expand, self.contract = Linear(setup.width, inner_width), Linear(inner_width, setup.width)

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_enabled:
            return x
        hidden = ACTIVATIONS[self.activation](self.expand(self.residual.apply_pre_norm(x)))
        return self.residual.add_residual(x, self.contract(hidden))


class Residual(nn.Module):
    """Normalization, dropout and the residual connection around a sublayer f: `add_residual(x, f(apply_pre_norm(x)))`.

    Args:
        options: Provides `norm` and `residual`.
        setup: Provides the width and the dropout rate.
    """

    def __init__(self, options: BlockOptions, setup: Setup) -> None:
        super().__init__()
        self.before = nn.LayerNorm(setup.width) if options.norm == "pre" else None
        self.after = nn.LayerNorm(setup.width) if options.norm == "post" else None
        self.dropout = Dropout(setup.dropout)
        self.has_residual = options.residual

    def apply_pre_norm(self, x: Tensor) -> Tensor:
        return self.before(x) if self.before else x

    def add_residual(self, x: Tensor, update: Tensor) -> Tensor:
        """Apply dropout to the sublayer output `update`, add the sublayer input `x`, and apply any post-norm."""
        x = self.dropout(update, residual=x if self.has_residual else None)
        return self.after(x) if self.after else x


def create_final_norm(options: BlockOptions, setup: Setup) -> nn.Module:
    """Return the norm for the output of an encoder, since pre-norm blocks never normalize the residual stream.

    Args:
        options: Unless its `norm` is "pre", the result is the identity.
        setup: Provides the width.
    """
    return nn.LayerNorm(setup.width) if options.norm == "pre" else nn.Identity()


class Dropout(nn.Module):
    """`nn.Dropout` that can add its result to a `residual` tensor in the same kernel.

    On a CPU, sampling a mask costs 100 times more than applying it. Each mask is therefore a slice, at a random offset,
    of one long mask that is sampled once.

    Args:
        p: The probability of zeroing an element.
    """

    def __init__(self, p: float) -> None:
        super().__init__()
        self.p = p

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.training and self.p and x.is_cpu and not are_fast_paths_disabled():
            size = x.numel()
            mask_pool = _get_mask_pool(self.p, x.dtype, max(_MIN_MASK_POOL_SIZE, 2 << size.bit_length()))
            offset = int(torch.randint(len(mask_pool) - size, ()))
            mask = mask_pool[offset : offset + size].view(x.shape)
            return x * mask if residual is None else torch.addcmul(residual, x, mask)
        if self.training and self.p:
            x = F.dropout(x, self.p)
        return x if residual is None else residual + x


@lru_cache(maxsize=8)
def _get_mask_pool(p: float, dtype: torch.dtype, size: int) -> Tensor:
    return (torch.rand(size, generator=torch.Generator().manual_seed(0)) >= p).to(dtype).div_(1 - p)


class ModuleList[M: nn.Module](nn.ModuleList):
    """`nn.ModuleList`, generic in its item type."""

    if TYPE_CHECKING:

        def __init__(self, modules: Iterable[M]) -> None: ...
        def __iter__(self) -> Iterator[M]: ...
        def __getitem__(self, index: int) -> M: ...  # type: ignore[override]
