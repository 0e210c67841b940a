"""Convolutional sequence to sequence: keep the attention, and replace the recurrence with convolutions.

Gehring, Auli, Grangier, Yarats and Dauphin 2017, "Convolutional sequence to sequence learning", §3.

    x = (x + GLU(W [x₋₁; x₀; x₊₁] + b)) · √½          GLU([a; g]) = a * sigmoid(g)

An RNN computes its positions one after another. A convolution computes them all at once, and each layer widens the
receptive field by the kernel size minus one. The decoder's convolutions are causal, so its state is the last few
inputs of each layer. Every decoder layer has its own attention to the source:

    query   = (W h + the target's embedding) · √½
    context = Σ softmax(query · z) (z + the source's embedding)          z is the encoder's output

Two distant positions are still many layers apart. Two months later, the Transformer joined them in one.

Departures: sinusoidal positions by default, as in the Transformers here; `positions: learned` is the paper's. Scores
are divided by √D and contexts are not multiplied by √S, since inputs here have unit RMS. One width throughout, no
weight normalisation, and no scaling of the encoder's gradients. A sequence's summary is the mean of its features.
"""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.layers import AnyKVCache, Dropout, KVCache, Linear, Positions, compute_attention, pack_cache
from seqbench.options import Options
from seqbench.task import Shape

SQRT_HALF = 0.5**0.5
"""Scales a sum of two terms to the variance of one (§3.4)."""


class ConvOptions(Options):
    layers: PositiveInt = 3
    kernel: PositiveInt = 3
    positions: Literal["sinusoidal", "learned", "none"] = "sinusoidal"


class DecoderState(NamedTuple):
    source: AnyKVCache | None
    previous_inputs: list[Tensor] | None = None  # for each layer: [B, kernel - 1, D]
    length: int = 0


class Conv(Seq2Seq):
    name = "conv"
    year = 2017
    idea = "Gated convolutions read all positions at once, and every decoder layer attends to the source."
    paper = "Gehring, Auli, Grangier, Yarats and Dauphin 2017"
    Config = ConvOptions

    def __init__(self, config: ConvOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        self.positions = Positions(config.positions, setup.width, setup.max_length)
        self.dropout = Dropout(setup.dropout)
        layer_indices = range(config.layers)
        if setup.shape != Shape.LANGUAGE_MODEL:
            self.encoder = nn.ModuleList(GatedConvolution(config.kernel, setup) for _ in layer_indices)
        if setup.shape.generates:
            self.decoder = nn.ModuleList(GatedConvolution(config.kernel, setup) for _ in layer_indices)
        if setup.shape == Shape.N_TO_M:
            self.attention = nn.ModuleList(Attention(setup.width) for _ in layer_indices)

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        is_real = mask[:, :, None]
        padding = (0, 0, (self.config.kernel - 1) // 2, self.config.kernel // 2)
        x = embedded = self.positions(source)
        for convolution in self.encoder:
            # Padding is zeroed, so that it cannot affect a row's last real positions.
            x = (x + convolution(F.pad(self.dropout(x) * is_real, padding))) * SQRT_HALF
        source_cache = pack_cache(KVCache(x[:, None], ((x + embedded) * SQRT_HALF)[:, None], mask))  # one head
        return Encoded(x, summary=(x * is_real).sum(1) / is_real.sum(1), state=DecoderState(source_cache))

    def decode(self, target: Tensor, state: DecoderState | None) -> tuple[Tensor, DecoderState]:
        source, previous_inputs, start = state or DecoderState(None)
        batch_size, length, width = target.shape
        if not previous_inputs:
            previous_inputs = [target.new_zeros(batch_size, self.config.kernel - 1, width)] * len(self.decoder)
        x = embedded = self.positions(target, start)
        for layer_index, convolution in enumerate(self.decoder):
            window = torch.cat([previous_inputs[layer_index], self.dropout(x)], 1)
            previous_inputs[layer_index], h = window[:, length:], convolution(window)
            if source is not None:
                h = (h + self.attention[layer_index](h, embedded, source)) * SQRT_HALF
            x = (x + h) * SQRT_HALF
        return x, DecoderState(source, previous_inputs, start + length)


class GatedConvolution(nn.Module):
    def __init__(self, kernel_size: int, setup: Setup) -> None:
        super().__init__()
        self.kernel_size = kernel_size
        self.linear = Linear(kernel_size * setup.width, 2 * setup.width)
        # A GLU passes a quarter of its input's variance (§3.5).
        nn.init.normal_(self.linear.weight, std=(4 * (1 - setup.dropout) / self.linear.in_features) ** 0.5)

    def forward(self, x: Tensor) -> Tensor:
        """[B, T + kernel_size - 1, D] -> [B, T, D]."""
        length = x.shape[1] - self.kernel_size + 1
        return F.glu(self.linear(torch.cat([x[:, i : i + length] for i in range(self.kernel_size)], -1)))


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.output = Linear(width, width), Linear(width, width)

    def forward(self, h: Tensor, embedded: Tensor, source: AnyKVCache) -> Tensor:
        queries = (self.query(h) + embedded) * SQRT_HALF
        return self.output(compute_attention(queries[:, None], source, name="cross").squeeze(1))


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [Conv]
