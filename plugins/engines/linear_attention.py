"""Linear attention: drop the softmax, and attention becomes an RNN.

Katharopoulos, Vyas, Pappas and Fleuret 2020, "Transformers are RNNs: fast autoregressive Transformers with linear
attention", §3.

Softmax attention compares every pair of positions, and its KV cache grows with every token. With φ(q) · φ(k) instead
of exp(q · k), the sum over the past no longer depends on the query, so it can be kept as a running sum:

    S' = S + φ(k) vᵀ          z' = z + φ(k)          φ(x) = elu(x) + 1
    y  = φ(q)ᵀ S' / φ(q)ᵀ z'

Training takes time linear in the length, and the state has a fixed size. The cost is recall: every key-value pair is
added into the same matrix S, and nothing is ever forgotten.

Departures: the paper scans with a CUDA kernel. This uses the chunked form of Hua et al. 2022, which gives the same
result with matmuls: attention within a chunk, and the recurrence between chunks.
"""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor

from seqbench.engine import Setup
from seqbench.hooks import hookimpl
from seqbench.layers import Linear
from seqbench.mixer import Mixer
from seqbench.options import Options

MAX_CHUNK_LENGTH = 64


class LinearAttentionOptions(Options):
    heads: PositiveInt = 4


class LinearAttention(Mixer):
    name = "linear_attention"
    year = 2020
    idea = "Attention without the softmax is an RNN: the past is summed into one matrix of fixed size."
    paper = "Katharopoulos, Vyas, Pappas and Fleuret 2020"
    Config = LinearAttentionOptions
    zeroed_padding = False  # `forward` zeroes the keys instead

    def __init__(self, config: LinearAttentionOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        inner_width = config.heads * max(1, round(setup.width / config.heads))
        self.query_key, self.value = Linear(setup.width, 2 * inner_width), Linear(setup.width, inner_width)
        self.output = Linear(inner_width, setup.width)

    def forward(self, x: Tensor, mask: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        queries, keys = (F.elu(self.query_key(x)) + 1).chunk(2, -1)
        projections = queries, keys * mask[:, :, None], self.value(x)
        queries, keys, values = (tensor.unflatten(2, (self.config.heads, -1)).transpose(1, 2) for tensor in projections)
        # An extra value feature, which is always 1, makes z the last column of S.
        y, state = run_chunked_scan(queries, keys, F.pad(values, (0, 1), value=1), state)
        y, normalizer = y.split([values.shape[-1], 1], -1)
        return self.output((y / (normalizer + 1e-6)).transpose(1, 2).flatten(2)), state


def run_chunked_scan(queries: Tensor, keys: Tensor, values: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """S' = S + k vᵀ and y = qᵀ S', along [B, H, T, d], from the initial `state` S [B, H, d, d]."""
    length = queries.shape[2]
    chunk_count = -(-length // MAX_CHUNK_LENGTH)
    q, k, v = (
        F.pad(tensor, (0, 0, 0, -length % chunk_count))
        .contiguous()
        .unflatten(2, (chunk_count, -1))  # [B, H, chunks, L, d]
        for tensor in (queries, keys, values)
    )
    y = (q @ k.mT).tril() @ v
    updates = k.mT @ v  # [B, H, chunks, d, d]
    if state is None and chunk_count == 1:
        return y.squeeze(2), updates.squeeze(2)

    states = [torch.zeros_like(updates[:, :, 0]) if state is None else state]
    for update in updates.unbind(2):
        states.append(states[-1] + update)
    y = y + q @ torch.stack(states[:-1], 2)
    return y.flatten(2, 3)[:, :, :length], states[-1]


@hookimpl
def seqbench_engines() -> list[type[Mixer]]:
    return [LinearAttention]
