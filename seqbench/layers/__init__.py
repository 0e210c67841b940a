"""Layers that any engine may use. Each selects its fastest implementation from the hardware and the input sizes."""

from seqbench.layers.attention import CrossAttention, SelfAttention, compute_attention
from seqbench.layers.blocks import Block, BlockOptions, Dropout, FeedForward, ModuleList, Residual, create_final_norm
from seqbench.layers.cache import AnyKVCache, KVCache, pack_cache, unpack_cache
from seqbench.layers.linear import DeferredGradientMatmul, Linear, apply_linear
from seqbench.layers.modes import disable_fast_paths, record, record_attention
from seqbench.layers.positions import (
    PositionKind,
    Positions,
    align_left,
    align_right,
    apply_rotary_embedding,
    create_sinusoid_table,
    last_real,
    reverse_sequences,
)
from seqbench.layers.recurrent import CellState, RecurrentCell, RecurrentStack, run_fused_lstm, tanh

__all__ = [
    "AnyKVCache",
    "Block",
    "BlockOptions",
    "CellState",
    "CrossAttention",
    "DeferredGradientMatmul",
    "Dropout",
    "FeedForward",
    "KVCache",
    "Linear",
    "ModuleList",
    "PositionKind",
    "Positions",
    "RecurrentCell",
    "RecurrentStack",
    "Residual",
    "SelfAttention",
    "align_left",
    "align_right",
    "apply_linear",
    "apply_rotary_embedding",
    "compute_attention",
    "create_final_norm",
    "create_sinusoid_table",
    "disable_fast_paths",
    "last_real",
    "pack_cache",
    "record",
    "record_attention",
    "reverse_sequences",
    "run_fused_lstm",
    "tanh",
    "unpack_cache",
]
