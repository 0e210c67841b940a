"""Positional encodings, and functions that move or select the real positions of padded rows."""

from functools import lru_cache
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

PositionKind = Literal["sinusoidal", "learned", "rotary", "none"]


class Positions(nn.Module):
    """Adds a positional encoding.

    Args:
        kind: "sinusoidal" or "learned". "none" adds nothing, and neither does "rotary", which attention applies.
        width: The feature size D.
        max_length: The number of learned positions.
        scale: Multiplies sinusoids. It is stored with the weights; weights without it were trained with 1.
    """

    def __init__(self, kind: PositionKind, width: int, max_length: int, scale: float = 1.0) -> None:
        super().__init__()
        self.kind = kind
        self.scale: Tensor | None
        self.register_buffer("scale", torch.tensor(scale) if kind == "sinusoidal" and scale != 1 else None)
        if self.scale is not None:
            self.register_load_state_dict_pre_hook(_add_missing_scale)
        if kind == "learned":
            self.table = nn.Parameter(torch.randn(max_length, width))

    def forward(self, x: Tensor, start: int = 0, padding: Tensor | None = None) -> Tensor:
        """Return `x` plus the encoding of its positions.

        Args:
            x: [B, T, D].
            start: The sequence index of `x[:, 0]`.
            padding: [B], the length of each row's left padding, which is subtracted from the indices.
        """
        if self.kind in ("rotary", "none"):
            return x
        end = start + x.shape[1]
        if self.kind == "learned":
            table: Tensor = self.table
        else:
            table = _get_sinusoid_table(_round_table_length(end), x.shape[2], x.dtype, x.device)
        if padding is None:
            encoding = table[start:end]
        else:
            encoding = F.embedding((torch.arange(start, end, device=x.device) - padding[:, None]).clamp(min=0), table)
        return x + (encoding if self.scale is None else encoding * self.scale)


def _add_missing_scale(_module: nn.Module, state_dict: dict[str, Tensor], prefix: str, *_: object) -> None:
    state_dict.setdefault(f"{prefix}scale", torch.tensor(1.0))


def create_sinusoid_table(length: int, width: int) -> Tensor:
    """Return sine and cosine pairs with wavelengths from 2π to 10,000 · 2π (Vaswani et al. 2017, §3.5).

    Args:
        length: The number of rows, one for each position.
        width: The number of columns.
    """
    angles = torch.arange(length)[:, None] * 10_000 ** (-torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(1)[:, :width]


def apply_rotary_embedding(x: Tensor, head_size: int, start: int = 0) -> Tensor:
    """Rotate each feature pair by an angle proportional to its position (RoPE, Su et al. 2021).

    The dot product of a rotated query and key depends only on their relative position, so left padding has no effect.

    Args:
        x: [B, T, heads · head_size].
        head_size: The number of features in each head, which must be even.
        start: The sequence index of `x[:, 0]`.
    """
    end = start + x.shape[1]
    rotations = _get_rotation_table(_round_table_length(end), head_size, x.shape[2] // head_size, x.device)[start:end]
    pairs = torch.view_as_complex(x.float().unflatten(2, (-1, 2)))  # a 2D rotation is a complex multiplication
    return torch.view_as_real(pairs * rotations).flatten(2).to(x.dtype)


def last_real(x: Tensor, mask: Tensor) -> Tensor:
    """Return each row's last real vector, [B, D].

    Args:
        x: Right-padded rows [B, S, D].
        mask: [B, S].
    """
    return _gather_positions(x, mask.sum(1, keepdim=True) - 1).squeeze(1)


def reverse_sequences(x: Tensor, mask: Tensor) -> Tensor:
    """Reverse each row within its length. The padding stays on the right.

    Args:
        x: Right-padded rows [B, S, D].
        mask: [B, S].
    """
    return _gather_positions(x, mask.sum(1, keepdim=True) - 1 - _create_position_indices(mask))


def align_right(x: Tensor, mask: Tensor) -> Tensor:
    """Convert right padding to left padding. The result's mask is `mask.flip(1)`.

    Args:
        x: Right-padded rows [B, S, D].
        mask: [B, S].
    """
    return _gather_positions(x, _create_position_indices(mask) + mask.sum(1, keepdim=True))


def align_left(x: Tensor, mask: Tensor) -> Tensor:
    """Convert left padding to right padding: the inverse of `align_right`.

    Args:
        x: Left-padded rows [B, S, D].
        mask: [B, S], in either alignment.
    """
    return _gather_positions(x, _create_position_indices(mask) - mask.sum(1, keepdim=True))


def _round_table_length(length: int) -> int:
    """Round up to a power of two, so that few tables are cached."""
    return 1 << max(8, length.bit_length())


@lru_cache(maxsize=16)
def _get_sinusoid_table(length: int, width: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # a table that is cached during decoding must be usable in training
        return create_sinusoid_table(length, width).to(device, dtype)


@lru_cache(maxsize=16)
def _get_rotation_table(length: int, head_size: int, head_count: int, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        sin, cos = create_sinusoid_table(length, head_size).repeat(1, head_count).unflatten(1, (-1, 2)).unbind(2)
        return torch.complex(cos, sin).to(device)


def _create_position_indices(mask: Tensor) -> Tensor:
    return torch.arange(mask.shape[1], device=mask.device)


def _gather_positions(x: Tensor, indices: Tensor) -> Tensor:
    """Return `x[b, indices[b] % S]` for each row b. `index_select` of whole vectors is much faster than `gather`."""
    batch_size, length, width = x.shape
    flat_indices = indices % length + length * torch.arange(batch_size, device=x.device)[:, None]
    return x.reshape(-1, width).index_select(0, flat_indices.flatten()).view(batch_size, -1, width)
