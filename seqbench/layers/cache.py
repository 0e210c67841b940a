"""The keys and values that attention reads: a plain KV cache, and its fast path for incremental decoding."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, Self

import torch
from torch import Tensor

from seqbench.engine import StateObject
from seqbench.layers.modes import are_fast_paths_disabled

MASK_VALUE = -1e9
"""Added to the score of a masked key. It is finite, so that a fully masked row gives no NaN."""

_MIN_RESERVED_STEPS = 8
_MAX_APPEND_GROUP_SIZE = 16
"""Each row scores the slots of its whole group. In a larger group, that costs more than copying the cache."""


class KVCache(NamedTuple):
    """The keys and values to attend to: a decoder's previous positions, or the projected encoder output."""

    keys: Tensor  # [B, H, S, d]
    values: Tensor  # [B, H, S, d]
    mask: Tensor | None  # [B, S]; None when there is no padding


@dataclass(frozen=True)
class PackedKVCache(StateObject):
    """A preallocated `KVCache` in which the beams of one source share their storage. `pack_cache` creates it.

    The B rows form G groups of K consecutive rows, and each group has one buffer of slots. A step writes K new slots,
    and `bias` selects the slots of each row's own history. Reordering a group's beams thus copies no key or value.
    """

    keys: Tensor  # [G, H, capacity, d]
    values: Tensor  # [G, H, capacity, d]
    bias: Tensor  # [B, filled slots]: 0 at a row's real positions, MASK_VALUE at its padding, and -inf elsewhere
    length: int  # positions in each row
    has_mask: bool

    @classmethod
    def from_cache(cls, cache: KVCache) -> Self:
        keys, values, mask = cache
        batch_size, _, length, _ = keys.shape
        bias = keys.new_zeros(batch_size, length) if mask is None else create_mask_bias(mask, keys.dtype)
        return cls(keys, values, bias, length, mask is not None)

    @property
    def group_size(self) -> int:
        return self.bias.shape[0] // self.keys.shape[0]

    @property
    def nbytes(self) -> int:
        """The size of the equivalent `KVCache`: reserved slots do not count."""
        position_bytes = self.keys[0, :, 0].nbytes + self.values[0, :, 0].nbytes + self.has_mask
        return len(self.bias) * self.length * position_bytes

    def select_rows(self, rows: Tensor) -> Self:
        groups, sizes = (rows // self.group_size).unique_consecutive(return_counts=True)
        if len(set(sizes.tolist())) != 1:
            keys, values, mask = unpack_cache(self)
            return self.from_cache(KVCache(keys[rows], values[rows], None if mask is None else mask[rows]))
        keys, values = self.keys, self.values
        if groups.tolist() != list(range(len(keys))):
            keys, values = keys.index_select(0, groups), values.index_select(0, groups)
        return replace(self, keys=keys, values=values, bias=self.bias.index_select(0, rows))

    def append_step(self, step: KVCache) -> Self:
        """Write the one position of `step` to the buffers, in place, and return the extended cache."""
        group_size, start = self.group_size, self.bias.shape[1]
        keys, values = (
            _write_slots(buffer, start, new.reshape(-1, group_size, new.shape[1], new.shape[3]).transpose(1, 2))
            for buffer, new in ((self.keys, step.keys), (self.values, step.values))
        )
        bias = _get_step_bias(keys.shape[0], group_size, keys.dtype, keys.device)
        if step.mask is not None:
            bias = bias + create_mask_bias(step.mask, bias.dtype)
        return type(self)(keys, values, torch.cat([self.bias, bias], 1), self.length + 1, self.has_mask)


type AnyKVCache = KVCache | PackedKVCache


def pack_cache(cache: AnyKVCache) -> AnyKVCache:
    """Return `cache` in the form that is fastest to decode with. With gradients enabled, return it unchanged.

    Args:
        cache: A cache to put in a decoder state. Pass the result only to attention layers, or to `unpack_cache`.
    """
    if isinstance(cache, PackedKVCache) or torch.is_grad_enabled() or are_fast_paths_disabled():
        return cache
    return PackedKVCache.from_cache(cache)


def unpack_cache(cache: AnyKVCache) -> KVCache:
    """Return `cache` as plain tensors, with one row for each sequence.

    Args:
        cache: A `KVCache`, or the result of `pack_cache`.
    """
    if not isinstance(cache, PackedKVCache):
        return cache
    keys, values, bias = cache.keys[:, :, : cache.length], cache.values[:, :, : cache.length], cache.bias
    if cache.group_size > 1 or bias.shape[1] > cache.length:
        rows, slots = (bias > -torch.inf).nonzero().view(len(bias), cache.length, 2).unbind(2)  # each [B, S]
        keys, values = (x[rows // cache.group_size, :, slots].transpose(1, 2) for x in (cache.keys, cache.values))
        bias = bias[rows, slots]
    return KVCache(keys, values, bias == 0 if cache.has_mask else None)


def extend_cache(cache: AnyKVCache, new: KVCache) -> AnyKVCache:
    """Return `cache` followed by the positions of `new`."""
    if isinstance(cache, PackedKVCache) and new.keys.shape[2] == 1 and cache.group_size <= _MAX_APPEND_GROUP_SIZE:
        return cache.append_step(new)
    keys, values, mask = unpack_cache(cache)
    mask = None if mask is None or new.mask is None else torch.cat([mask, new.mask], 1)
    return KVCache(torch.cat([keys, new.keys], 2), torch.cat([values, new.values], 2), mask)


def get_cache_length(cache: AnyKVCache) -> int:
    return cache.length if isinstance(cache, PackedKVCache) else cache.keys.shape[2]


def create_mask_bias(mask: Tensor, dtype: torch.dtype) -> Tensor:
    return (~mask).to(dtype).mul_(MASK_VALUE)


@lru_cache(maxsize=4)
def _get_step_bias(group_count: int, group_size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """Return the bias [B, K] of one step's slots: 0 at each row's own, and -inf at the others."""
    return torch.eye(group_size, dtype=dtype, device=device).log_().repeat(group_count, 1)


def _write_slots(buffer: Tensor, start: int, new: Tensor) -> Tensor:
    """Write `new` [G, H, K, d] at slot `start` of `buffer`, or of a copy with 50% more capacity if it is full."""
    group_count, head_count, slot_count, head_size = new.shape
    if start + slot_count > buffer.shape[2]:
        capacity = start + max(start // 2, _MIN_RESERVED_STEPS * slot_count)
        filled, buffer = buffer[:, :, :start], buffer.new_empty(group_count, head_count, capacity, head_size)
        buffer[:, :, :start] = filled
    buffer[:, :, start : start + slot_count] = new
    return buffer
