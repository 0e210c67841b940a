"""The Transformer: keep the attention, and drop the recurrence.

Vaswani et al. 2017, "Attention is all you need", §3.

    Attention(Q, K, V) = softmax(Q Kᵀ / √d) V        in several heads, each with projections of its own

An RNN passes information along one step at a time. Here every position attends to every other directly, and all
are computed in parallel. Attention by itself is blind to order, so a positional encoding is added to the input.

An encoder layer is self-attention, then a feed-forward network. A decoder layer is masked self-attention (a position
may not attend to later ones), cross-attention to the encoder's output, then a feed-forward network. Each sublayer has a
residual connection and layer normalisation. In generation, the keys and values of earlier steps are kept in a KV cache,
so the decoder's state grows with every token, where an RNN's stays the same size.

Departures: normalisation comes before each sublayer by default (pre-norm, Xiong et al. 2020), which trains more stably;
`norm: post` is the paper's. There is no dropout on attention weights.
The sinusoids have twice the paper's amplitude.
"""

from typing import NamedTuple

from pydantic import PositiveInt
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.layers import (
    AnyKVCache,
    Block,
    BlockOptions,
    CrossAttention,
    FeedForward,
    ModuleList,
    PositionKind,
    Positions,
    Residual,
    SelfAttention,
    create_final_norm,
    pack_cache,
)
from seqbench.task import Shape

POSITION_SCALE = 2.0
"""Sinusoids are twice the paper's amplitude: small models then learn to attend by position sooner."""


class EncoderOptions(BlockOptions):
    heads: PositiveInt = 4
    positions: PositionKind = "sinusoidal"
    scale_scores: bool = True
    """Divide scores by the square root of the head size."""


class TransformerOptions(EncoderOptions):
    causal_mask: bool = True
    """False leaks future targets to the decoder in training. A recipe must then set `allow_leak: true`."""


class DecoderState(NamedTuple):
    cross_caches: list[AnyKVCache]  # for each layer: the source's keys and values
    self_caches: list[AnyKVCache | None]  # for each layer: the target's so far
    length: int


class Transformer(Seq2Seq):
    name = "transformer"
    year = 2017
    place = 1
    idea = "Attention alone: every position reads every other directly, and all are computed at once."
    paper = "Vaswani et al. 2017"
    lr = 8e-3
    shapes = frozenset({Shape.N_TO_M})  # its halves, encoder_only and decoder_only, do the others
    Config = TransformerOptions

    def __init__(self, config: TransformerOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        self.encoder = Encoder(config, setup)
        self.encoder_norm = create_final_norm(config, setup)
        self.positions = Positions(config.positions, setup.width, setup.max_length, POSITION_SCALE)
        self.decoder = ModuleList(DecoderLayer(config, setup) for _ in range(config.layers))

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        features = self.encoder_norm(self.encoder(source, mask))
        cross_caches = [pack_cache(layer.cross_attention.memorise(features, mask)) for layer in self.decoder]
        return Encoded(features, features[:, 0], DecoderState(cross_caches, [None] * len(cross_caches), 0))

    def decode(self, target: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
        x = self.positions(target, start=state.length)
        caches: list[AnyKVCache | None] = []
        for layer, cross_cache, self_cache in zip(self.decoder, state.cross_caches, state.self_caches, strict=True):
            x, cache = layer(x, cross_cache, self_cache)
            caches.append(pack_cache(cache))
        return x, state._replace(self_caches=caches, length=state.length + target.shape[1])


class Encoder(nn.Module):
    def __init__(self, config: EncoderOptions, setup: Setup) -> None:
        super().__init__()
        self.positions = Positions(config.positions, setup.width, setup.max_length, POSITION_SCALE)
        self.layers = ModuleList(
            Block(create_self_attention(config, setup, causal=False), config, setup) for _ in range(config.layers)
        )

    def forward(self, source: Tensor, mask: Tensor) -> Tensor:
        x = self.positions(source)
        for layer in self.layers:
            x, _ = layer(x, mask)
        return x


class DecoderLayer(nn.Module):
    def __init__(self, config: TransformerOptions, setup: Setup) -> None:
        super().__init__()
        self.self_residual = Residual(config, setup)
        self.self_attention = create_self_attention(config, setup, causal=config.causal_mask)
        self.cross_residual = Residual(config, setup)
        self.cross_attention = CrossAttention(setup.width, config.heads, scaled=config.scale_scores)
        self.feed_forward = FeedForward(config, setup)

    def forward(self, x: Tensor, cross_cache: AnyKVCache, self_cache: AnyKVCache | None) -> tuple[Tensor, AnyKVCache]:
        # The target needs no padding mask: its padding is on the right, where the causal mask already excludes it.
        update, cache = self.self_attention(self.self_residual.apply_pre_norm(x), None, self_cache)
        x = self.self_residual.add_residual(x, update)
        update = self.cross_attention(self.cross_residual.apply_pre_norm(x), cross_cache)
        x = self.cross_residual.add_residual(x, update)
        return self.feed_forward(x), cache


def create_self_attention(config: EncoderOptions, setup: Setup, causal: bool) -> SelfAttention:
    rotary = config.positions == "rotary"
    return SelfAttention(setup.width, config.heads, causal=causal, rotary=rotary, scaled=config.scale_scores)


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [Transformer]
