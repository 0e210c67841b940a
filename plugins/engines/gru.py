"""The gated recurrent unit: the LSTM's idea with two gates and no separate cell state.

Cho et al. 2014, "Learning phrase representations using RNN encoder-decoder for statistical machine translation", §2.3.

    r, z = sigmoid(W x + U h + b)        the reset and update gates, each with weights of its own
    n    = tanh(W x + r * (U h) + b)     the candidate
    h'   = z * h + (1 - z) * n

While z is near 1, h is copied forward, and its gradient with it. A cell has three quarters of an LSTM's weights, so at
the same budget it is wider. The encoder-decoder around it is the plain RNN's.

Departures: r scales U h, not h, as in torch and cuDNN, so that one matmul serves all three parts. The update gate's
bias starts at 1, which favours keeping h, like the LSTM's forget gate.
"""

import torch
from seqbench.plugins.engines.rnn import RNN
from torch import Tensor

from seqbench.engine import Seq2Seq
from seqbench.hooks import hookimpl
from seqbench.layers import CellState, RecurrentCell, tanh


class GRUCell(RecurrentCell):
    gate_count = 3

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__(input_size, width)
        self.input.bias.detach()[width : 2 * width] = 1

    def compute_next_state(self, input_projection: Tensor, hidden_projection: Tensor, state: CellState) -> CellState:
        (h,) = state
        sizes = [2 * self.width, self.width]
        input_gates, input_candidate = input_projection.split(sizes, -1)
        hidden_gates, hidden_candidate = hidden_projection.split(sizes, -1)
        r, z = (input_gates + hidden_gates).sigmoid().chunk(2, -1)
        n = tanh(input_candidate + r * hidden_candidate)
        return (torch.lerp(n, h, z),)


class GRU(RNN):
    name = "gru"
    year = 2014
    idea = "Two gates and no separate memory: the LSTM's idea, made smaller."
    paper = "Cho et al. 2014"
    lr = 4e-3
    cell_class = GRUCell


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [GRU]
