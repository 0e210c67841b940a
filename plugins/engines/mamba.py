"""Mamba: a linear recurrence that chooses, token by token, what to write and what to forget.

Gu and Dao 2023, "Mamba: linear-time sequence modeling with selective state spaces"; in the form of Dao and Gu 2024,
"Transformers are SSMs", §6 and §7 (Mamba-2).

    h' = exp(Δ A) h + Δ B xᵀ          A < 0 is one number for each head; Δ > 0, B and C are computed from the token
    y  = Cᵀ h' + D x

This is linear attention, with C for the query and B for the key, and with the LSTM's forget gate back: a large Δ resets
the state and writes the token, and a small one skips it. Unlike an LSTM's, the gates do not depend on h, so training
needs no loop over positions. A short convolution comes before the recurrence, and a gate after it.

Departures: the layer sits in the Transformer's block, beside a feed-forward network, so that only the mixer differs
from `decoder_only`. The paper's own architecture is `ffn_ratio: 0` and `expand: 2`, with twice the layers.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from seqbench.engine import Setup
from seqbench.hooks import hookimpl
from seqbench.layers import Linear, PositionKind
from seqbench.mixer import Mixer
from seqbench.options import Options

MAX_CHUNK_LENGTH = 32


class MambaOptions(Options):
    heads: PositiveInt = 4
    state_size: PositiveInt = 16
    """N: the state dimension of each channel."""
    expand: PositiveFloat = 1
    """The layer's channels, as a multiple of the width."""
    kernel: PositiveInt = 4
    positions: PositionKind = "none"


class MambaState(NamedTuple):
    conv_state: Tensor  # [B, kernel - 1, channels]: the convolution's last inputs
    ssm_state: Tensor | None  # [B, N, H · d]: h


class Mamba(Mixer):
    name = "mamba"
    year = 2023
    idea = "A linear recurrence whose gates choose what to write and forget: parallel to train, fixed-size to run."
    paper = "Gu and Dao 2023; Dao and Gu 2024"
    Config = MambaOptions

    def __init__(self, config: MambaOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        heads = config.heads
        inner_width = heads * max(1, round(config.expand * setup.width / heads))
        self.split_sizes = [inner_width, config.state_size, config.state_size]  # x, B and C
        channels = sum(self.split_sizes)
        # No bias, so that padding reaches the convolution as zeros.
        self.project = Linear(setup.width, channels, bias=False)
        self.convolution = nn.Conv2d(channels, channels, (1, config.kernel), groups=channels)
        self.gate, self.step = Linear(setup.width, inner_width, bias=False), nn.Linear(setup.width, heads)
        with torch.no_grad():  # Δ starts between 0.001 and 0.1, so that the heads have different time scales
            self.step.bias.copy_(torch.logspace(-3, -1, heads).expm1().log())
        self.log_rate = nn.Parameter(torch.linspace(0, math.log(16), heads))  # log(-A)
        self.skip = nn.Parameter(torch.ones(heads, 1))  # D
        self.scale = nn.Parameter(torch.ones(inner_width))
        self.output = Linear(inner_width, setup.width, bias=False)

    def forward(self, u: Tensor, mask: Tensor, state: MambaState | None) -> tuple[Tensor, MambaState]:
        projected = self.project(u)
        if state is None:
            state = MambaState(projected.new_zeros(len(u), self.config.kernel - 1, projected.shape[2]), None)
        conv_state, ssm_state = state
        window = torch.cat([conv_state, projected], 1)
        # As an image of height 1, the sequence is already in the channels-last layout, which is fastest.
        convolved = self.convolution(window[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
        x, b, c = F.silu(convolved).split(self.split_sizes, -1)
        x = x.unflatten(2, (self.config.heads, -1))  # [B, T, H, d]

        delta = F.softplus(self.step(u).float()) * mask[:, :, None]  # [B, T, H]; Δ = 0 at padding leaves h unchanged
        scaled_x, log_decay = x * delta.to(x.dtype)[..., None], -self.log_rate.float().exp() * delta
        y, ssm_state = run_chunked_scan(scaled_x, log_decay, b, c, ssm_state)
        y = torch.addcmul(y, self.skip, x).flatten(2) * F.silu(self.gate(u))
        y = F.rms_norm(y, self.scale.shape, self.scale, eps=1e-5)
        return self.output(y), MambaState(window[:, u.shape[1] :], ssm_state)


def run_chunked_scan(
    x: Tensor, log_decay: Tensor, b: Tensor, c: Tensor, ssm_state: Tensor | None
) -> tuple[Tensor, Tensor]:
    """h' = exp(log_decay) h + b xᵀ and y = cᵀ h', for `x` [B, T, H, d], `log_decay` [B, T, H], `b` and `c` [B, T, N].

    Within a chunk of L positions this is masked attention, with decay by distance. Only h passes between chunks.
    """
    batch_size, length, heads, head_size = x.shape
    chunk_count = -(-length // MAX_CHUNK_LENGTH)
    x, log_decay, b, c = (  # [B, chunks, L, ...]
        F.pad(tensor.flatten(2), (0, 0, 0, -length % chunk_count)).unflatten(1, (chunk_count, -1))
        for tensor in (x, log_decay, b, c)
    )
    x = x.unflatten(3, (heads, head_size))
    log_decay_sum = log_decay.cumsum(2)  # [B, chunks, L, H], in fp32: differences of long sums need the precision

    def compute_decay(exponent: Tensor) -> Tensor:
        return F.hardtanh(exponent, -60, 1).exp().to(x.dtype)  # clamped: masked future positions would overflow

    per_head = log_decay_sum.mT.contiguous()
    scores = (c @ b.mT).tril()[:, :, None]
    weights = scores * compute_decay(per_head[..., :, None] - per_head[..., None, :])  # [B, chunks, H, L, L]
    intra_chunk = (weights @ x.transpose(2, 3)).transpose(2, 3)

    decayed_x = x * compute_decay(log_decay_sum[:, :, -1:] - log_decay_sum)[..., None]
    updates = b.mT @ decayed_x.flatten(3)  # [B, chunks, N, H · d]
    chunk_decays = compute_decay(log_decay_sum[:, :, -1:]).repeat_interleave(head_size, -1)
    states = [x.new_zeros(batch_size, b.shape[-1], heads * head_size) if ssm_state is None else ssm_state]
    for update, decay in zip(updates.unbind(1), chunk_decays.unbind(1), strict=True):
        states.append(torch.addcmul(update, decay, states[-1]))
    inter_chunk = (c @ torch.stack(states[:-1], 1)).view(x.shape)
    y = torch.addcmul(intra_chunk, inter_chunk, compute_decay(log_decay_sum)[..., None])
    return y.flatten(1, 2)[:, :length], states[-1]


@hookimpl
def seqbench_engines() -> list[type[Mixer]]:
    return [Mamba]
