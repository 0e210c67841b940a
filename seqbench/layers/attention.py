"""Multi-head scaled dot-product attention (Vaswani et al. 2017, §3.2), with H heads of d features each."""

from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqbench.layers.cache import (
    MASK_VALUE,
    AnyKVCache,
    KVCache,
    PackedKVCache,
    create_mask_bias,
    extend_cache,
    get_cache_length,
    unpack_cache,
)
from seqbench.layers.linear import Linear
from seqbench.layers.modes import are_fast_paths_disabled, record
from seqbench.layers.positions import apply_rotary_embedding

_MIN_FUSED_KEY_LENGTH = {torch.float32: 64, torch.bfloat16: 384}
"""On a CPU, two matmuls beat the fused kernel below these lengths, especially in the backward pass. From these lengths
on, the kernel is faster and its memory is not quadratic in the length."""
_MAX_FOLDED_LENGTH = 48
"""The largest H · length for which the heads are folded into the sequence dimension."""
_MIN_ROW_SOFTMAX_LENGTH = 32
"""A shorter row does not fill a CPU's SIMD registers, so its softmax is vectorized across rows instead."""


class _MultiHeadAttention(nn.Module):
    """The head layout and output projection that self-attention and cross-attention share."""

    def __init__(self, width: int, heads: int, scaled: bool, head_size_multiple: int = 1) -> None:
        super().__init__()
        self.heads, self.scaled = heads, scaled
        # Rounded, so that `width` need not be divisible by `heads`.
        self.head_size = head_size_multiple * max(1, round(width / heads / head_size_multiple))
        self.inner_width = heads * self.head_size
        self.output = Linear(self.inner_width, width, bias=False)

    def _split_heads(self, x: Tensor) -> list[Tensor]:
        """[B, T, n · H · d] -> n tensors [B, H, T, d]."""
        projections = x.view(*x.shape[:2], -1, self.heads, self.head_size).unbind(2)
        return [projection.transpose(1, 2) for projection in projections]

    def _project_output(self, x: Tensor) -> Tensor:
        """[B, H, T, d] -> [B, T, D]."""
        return self.output(x.transpose(1, 2).flatten(2))


class SelfAttention(_MultiHeadAttention):
    """Multi-head self-attention with a KV cache.

    Args:
        width: The feature size D.
        heads: The number of heads H.
        causal: Whether each position attends only to itself and to earlier positions.
        rotary: Whether to apply rotary embeddings to the queries and keys.
        scaled: Whether to divide the scores by √d.
    """

    def __init__(self, width: int, heads: int, *, causal: bool, rotary: bool = False, scaled: bool = True) -> None:
        super().__init__(width, heads, scaled, head_size_multiple=2 if rotary else 1)
        self.causal, self.rotary = causal, rotary
        self.project = Linear(width, 3 * self.inner_width, bias=False)

    def forward(self, x: Tensor, mask: Tensor | None, cache: AnyKVCache | None = None) -> tuple[Tensor, AnyKVCache]:
        """Return the output [B, T, D], and `cache` extended by the keys and values of `x`.

        Args:
            x: [B, T, D].
            mask: [B, T], for `x` only. Pass a mask in every call for a sequence, or in none.
            cache: The keys and values of the previous positions, or None at the start.
        """
        projected = self.project(x)
        if self.rotary:
            query_key, value = projected.split([2 * self.inner_width, self.inner_width], 2)
            start = 0 if cache is None else get_cache_length(cache)
            query_key = apply_rotary_embedding(query_key, self.head_size, start)
            queries, keys, values = *self._split_heads(query_key), *self._split_heads(value)
        else:
            queries, keys, values = self._split_heads(projected)
        new_positions = KVCache(keys, values, mask)
        cache = new_positions if cache is None else extend_cache(cache, new_positions)
        name = "masked" if self.causal else "self"
        context = compute_attention(queries, cache, causal=self.causal, scaled=self.scaled, name=name)
        return self._project_output(context), cache


class CrossAttention(_MultiHeadAttention):
    """Multi-head attention from the target positions to the source.

    Args:
        width: The feature size D.
        heads: The number of heads H.
        scaled: Whether to divide the scores by √d.
    """

    def __init__(self, width: int, heads: int, *, scaled: bool = True) -> None:
        super().__init__(width, heads, scaled)
        self.query = Linear(width, self.inner_width, bias=False)
        self.key_value = Linear(width, 2 * self.inner_width, bias=False)

    def memorise(self, source: Tensor, mask: Tensor) -> KVCache:
        """Project the source to keys and values, once for all decoding steps.

        Args:
            source: The encoder output [B, S, D].
            mask: [B, S].
        """
        keys, values = self._split_heads(self.key_value(source))
        if not self.training:  # otherwise every decoding step would copy them into this layout
            keys, values = keys.contiguous(), values.contiguous()
        return KVCache(keys, values, mask)

    def forward(self, x: Tensor, source: AnyKVCache) -> Tensor:
        """Attend from `x` [B, T, D] to `source`, the result of `memorise`."""
        queries = self.query(x).unflatten(2, (self.heads, -1)).transpose(1, 2)
        return self._project_output(compute_attention(queries, source, scaled=self.scaled, name="cross"))


def compute_attention(
    queries: Tensor, cache: AnyKVCache, *, causal: bool = False, scaled: bool = True, name: str = "self"
) -> Tensor:
    """Compute softmax(Q Kᵀ / √d) V, [B, H, T, d].

    Args:
        queries: [B, H, T, d].
        cache: The S keys and values, and their padding mask.
        causal: Whether to mask later keys. The queries are then the last T of the S positions.
        scaled: Whether to divide the scores by √d.
        name: The name under which the attention weights are passed to `record`.
    """
    _, head_count, query_length, head_size = queries.shape
    scale = head_size**-0.5 if scaled else 1.0
    if isinstance(cache, PackedKVCache) and query_length == 1:
        return _compute_packed_attention(queries, cache, scale)
    cache = unpack_cache(cache)
    keys, values, mask = cache
    key_length = keys.shape[2]
    causal = causal and query_length > 1
    use_fast_path = not are_fast_paths_disabled()
    use_fused = torch.compiler.is_compiling() or (  # a compiler does not derive this kernel from the reference code
        use_fast_path and (not queries.is_cpu or key_length >= _MIN_FUSED_KEY_LENGTH.get(queries.dtype, 0))
    )
    if use_fused and causal and query_length == key_length:
        return _compute_fused_causal_attention(queries, cache, scale)
    is_foldable = query_length > 1 and head_count * max(query_length, key_length) <= _MAX_FOLDED_LENGTH
    if use_fast_path and not use_fused and is_foldable:
        return _compute_folded_attention(queries, cache, causal, scale)

    bias = None if mask is None else create_mask_bias(mask, queries.dtype)[:, None, None]  # [B, 1, 1, S]
    if causal:
        causal_bias = queries.new_full((query_length, key_length), MASK_VALUE).triu_(key_length - query_length + 1)
        bias = causal_bias if bias is None else bias + causal_bias
    if use_fused:
        return F.scaled_dot_product_attention(queries, keys, values, bias, scale=scale)

    scores = torch.bmm(queries.flatten(0, 1), keys.flatten(0, 1).mT).unflatten(0, (-1, head_count))  # [B, H, T, S]
    scores = scores * scale if bias is None else torch.add(bias, scores, alpha=scale)
    if use_fast_path and key_length < _MIN_ROW_SOFTMAX_LENGTH:
        weights = scores.movedim(3, 0).softmax(0).movedim(0, 3).contiguous()
    else:
        weights = scores.softmax(3)
    record(name, weights)
    return torch.bmm(weights.flatten(0, 1), values.flatten(0, 1)).view(queries.shape)


def _compute_packed_attention(queries: Tensor, cache: PackedKVCache, scale: float) -> Tensor:
    """Attend from one position of each row. The K rows of a group are the K queries of one matmul."""
    batch_size, head_count, _, head_size = queries.shape
    group_size, slot_count = cache.group_size, cache.bias.shape[1]
    keys, values = cache.keys.flatten(0, 1)[:, :slot_count], cache.values.flatten(0, 1)[:, :slot_count]
    queries = queries.reshape(-1, group_size, head_count, head_size).transpose(1, 2).flatten(0, 1)  # [G · H, K, d]
    bias = cache.bias.view(-1, 1, group_size, slot_count).expand(-1, head_count, -1, -1).flatten(0, 1)
    context = torch.bmm(torch.baddbmm(bias, queries, keys.mT, alpha=scale).softmax(2), values)
    return context.view(-1, head_count, *context.shape[1:]).transpose(1, 2).reshape(batch_size, head_count, 1, -1)


def _compute_fused_causal_attention(queries: Tensor, cache: KVCache, scale: float) -> Tensor:
    """Use the fused kernel, with the padding mask encoded in an extra key feature.

    The kernel accepts either `is_causal` or a mask, and a combined causal and padding mask has size [T, T].
    """
    keys, values, mask = cache
    head_size = queries.shape[3]
    if mask is not None:
        padding = (0, 8 - head_size % 8)
        queries, keys, values = F.pad(queries, padding, value=1), F.pad(keys, padding), F.pad(values, padding)
        keys[..., head_size] = (~mask)[:, None] * (-1e4 / scale)
    return F.scaled_dot_product_attention(queries, keys, values, is_causal=True, scale=scale)[..., :head_size]


def _compute_folded_attention(queries: Tensor, cache: KVCache, causal: bool, scale: float) -> Tensor:
    """Fold the heads into the sequence dimension, and mask attention between different heads.

    Call overhead dominates a small matmul. This does H times the arithmetic, in one matmul for each example.
    """
    batch_size, head_count, query_length, head_size = queries.shape
    q, k, v = (x.transpose(1, 2).flatten(1, 2) for x in (queries, cache.keys, cache.values))  # [B, T · H, d]
    bias = _get_folded_bias(query_length, cache.keys.shape[2], head_count, causal, q.dtype)
    if cache.mask is not None:
        bias = bias + create_mask_bias(cache.mask, q.dtype).repeat_interleave(head_count, 1)[:, None]
    weights = torch.add(bias, torch.bmm(q, k.mT), alpha=scale).softmax(2)
    return torch.bmm(weights, v).view(batch_size, query_length, head_count, head_size).transpose(1, 2)


@lru_cache(maxsize=1024)
def _get_folded_bias(query_length: int, key_length: int, head_count: int, causal: bool, dtype: torch.dtype) -> Tensor:
    mask = torch.ones(query_length, key_length).tril(key_length - query_length if causal else key_length)
    # Doubled, so that a query whose keys are all padding still attends only within its own head.
    return 2 * create_mask_bias(torch.kron(mask, torch.eye(head_count)).bool(), dtype)
