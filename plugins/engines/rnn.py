"""The recurrent neural network: read one token at a time, and carry a hidden state along.

Elman 1990, "Finding structure in time"; as an encoder-decoder, Cho et al. 2014, "Learning phrase representations
using RNN encoder-decoder for statistical machine translation", §2.2.

    h' = tanh(W x + U h + b)

Unlike an MLP, it sees order and takes any length. Its weakness is in the same line: a signal from k steps back has been
through U and tanh k times, so its gradient vanishes or explodes (Bengio, Simard and Frasconi 1994).

To turn one sequence into another, an encoder RNN reads the source into one summary vector, and a decoder RNN writes the
target from it. The LSTM and the GRU keep this architecture and change only the cell.

Departures: tanh for Elman's logistic function, and full backpropagation through time. The output layer reads the
decoder's hidden state alone, where Cho's also reads the summary and the previous token.
"""

from typing import ClassVar, NamedTuple

import torch
from pydantic import PositiveInt
from torch import Tensor

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.layers import CellState, Linear, RecurrentCell, RecurrentStack, tanh
from seqbench.options import Options
from seqbench.task import Shape


class RecurrentOptions(Options):
    layers: PositiveInt = 1
    bidirectional: bool = False
    """The encoder also reads the source backwards."""
    feed_summary: bool = True
    """Feed the summary to every decoder step (Cho), not only to the first (Sutskever, Vinyals and Le 2014)."""


class TanhCell(RecurrentCell):
    def __init__(self, input_size: int, width: int) -> None:
        super().__init__(input_size, width)
        self.input.weight.detach().mul_(0.3)  # large inputs would saturate tanh and overwrite h at every step

    def compute_next_state(self, input_projection: Tensor, hidden_projection: Tensor, state: CellState) -> CellState:
        return (tanh(input_projection + hidden_projection),)


class DecoderState(NamedTuple):
    cell_states: list[CellState] | None
    summary: Tensor | None  # [B, D]


class RNN(Seq2Seq):
    name = "rnn"
    year = 1990
    idea = "Read one token at a time, carrying a hidden state from each step to the next."
    paper = "Elman 1990"
    lr = 2e-3
    Config = RecurrentOptions
    cell_class: ClassVar[type[RecurrentCell]] = TanhCell

    def __init__(self, config: RecurrentOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        width, layer_count = setup.width, config.layers
        if setup.shape != Shape.LANGUAGE_MODEL:
            self.encoder = RecurrentStack(
                self.cell_class, width, width, layer_count, setup.dropout, config.bidirectional
            )
        if setup.shape == Shape.N_TO_M:
            self.bridge = Linear(width, layer_count * width)
            self.decoder = RecurrentStack(
                self.cell_class, 2 * width if config.feed_summary else width, width, layer_count, setup.dropout
            )
        if setup.shape == Shape.LANGUAGE_MODEL:
            self.decoder = RecurrentStack(self.cell_class, width, width, layer_count, setup.dropout)

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        features, summary = self.encoder.encode_sequence(source, mask)
        if self.setup.shape != Shape.N_TO_M:
            return Encoded(features, summary)
        # The bottleneck: this one vector is the decoder's only information about the source.
        cell_states = self.decoder.create_initial_states(tanh(self.bridge(summary)))
        return Encoded(features, summary, DecoderState(cell_states, summary if self.config.feed_summary else None))

    def decode(self, target: Tensor, state: DecoderState | None) -> tuple[Tensor, DecoderState]:
        cell_states, summary = state or (None, None)
        if summary is not None:
            target = torch.cat([target, summary[:, None].expand_as(target)], -1)  # [B, T, 2D]
        output, cell_states = self.decoder(target, cell_states)
        return output, DecoderState(cell_states, summary)


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [RNN]
