"""An RNN with attention: at every step, the decoder looks back at the whole source.

Bahdanau, Cho and Bengio 2014, "Neural machine translation by jointly learning to align and translate"; Luong, Pham and
Manning 2015, "Effective approaches to attention-based neural machine translation", §3.

The earlier encoder-decoders compress a source of any length into one vector. Here the encoder keeps a vector for each
position. The decoder scores each of them against its own hidden state h, and reads their weighted mean:

    score(h, s) = h · W s                 multiplicative (Luong)
                  v · tanh(U h + W s)     additive (Bahdanau)
    context     = Σ softmax(score) s
    output      = tanh(W [context; h])

Any source position is now one step from any output, however long the sentence. The recurrence remains, so positions are
still processed one after another.

Departures: both scores are used in Luong's architecture, which attends after the recurrent step and not before it.
Multiplicative scores are divided by √D. To classify a sequence, its summary attends to it once.
"""

from collections.abc import Callable
from typing import Literal, NamedTuple

import torch
from pydantic import PositiveInt
from seqbench.plugins.engines.gru import GRUCell
from seqbench.plugins.engines.lstm import LSTMCell
from seqbench.plugins.engines.rnn import TanhCell
from torch import Tensor, nn

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.hooks import hookimpl
from seqbench.layers import CellState, DeferredGradientMatmul, Dropout, Linear, RecurrentStack, record, tanh
from seqbench.options import Options
from seqbench.task import Shape

CELL_CLASSES = {"rnn": TanhCell, "lstm": LSTMCell, "gru": GRUCell}


class AttentionOptions(Options):
    cell: Literal["rnn", "lstm", "gru"] = "lstm"
    score: Literal["multiplicative", "additive"] = "multiplicative"
    input_feeding: bool = False
    """Feed each step the previous attention output, so that it depends on earlier alignments (Luong, §3.3)."""
    layers: PositiveInt = 1
    bidirectional: bool = True


class Memory(NamedTuple):
    keys: Tensor  # [B, S, D]: W s
    values: Tensor  # [B, S, D]: s
    bias: Tensor  # [B, 1, S]: 0 at real positions and -inf at padding


class DecoderState(NamedTuple):
    cell_states: list[CellState]
    memory: Memory
    output: Tensor | None  # [B, D]: the previous step's, for input feeding


class RNNAttention(Seq2Seq):
    name = "rnn_attention"
    year = 2014
    place = 1
    idea = "The decoder looks back at every source position, instead of at one summary."
    paper = "Bahdanau, Cho and Bengio 2014; Luong, Pham and Manning 2015"
    lr = 8e-3
    shapes = frozenset({Shape.N_TO_M, Shape.N_TO_1})
    Config = AttentionOptions

    def __init__(self, config: AttentionOptions, setup: Setup) -> None:
        super().__init__(config, setup)
        cell_class, width = CELL_CLASSES[config.cell], setup.width
        self.encoder = RecurrentStack(cell_class, width, width, config.layers, setup.dropout, config.bidirectional)
        self.attention = Attention(width, additive=config.score == "additive")
        self.dropout = Dropout(setup.dropout)
        if setup.shape == Shape.N_TO_M:
            self.bridge = Linear(width, config.layers * width)
            self.decoder = RecurrentStack(cell_class, width, width, config.layers, setup.dropout)
            if config.input_feeding:
                self.feed = Linear(width, cell_class.gate_count * width, bias=False)

    def encode(self, source: Tensor, mask: Tensor) -> Encoded:
        features, summary = self.encoder.encode_sequence(source, mask)
        memory = self.attention.create_memory(features, mask)
        if self.setup.shape == Shape.N_TO_1:
            return Encoded(features, self.attention(summary[:, None], memory)[:, 0])
        cell_states = self.decoder.create_initial_states(tanh(self.bridge(summary)))
        output = torch.zeros_like(summary) if self.config.input_feeding else None
        return Encoded(features, summary, DecoderState(cell_states, memory, output))

    def decode(self, target: Tensor, state: DecoderState) -> tuple[Tensor, DecoderState]:
        if state.output is not None:
            return self.decode_with_input_feeding(target, state.cell_states, state.memory, state.output)
        hidden, cell_states = self.decoder(target, state.cell_states)
        return self.attention(hidden, state.memory), state._replace(cell_states=cell_states)

    def decode_with_input_feeding(
        self, target: Tensor, cell_states: list[CellState], memory: Memory, output: Tensor
    ) -> tuple[Tensor, DecoderState]:
        """Each step needs the previous step's attention output, so attention moves inside the loop."""
        batch_size, step_count, _ = target.shape
        cells = self.decoder.cells
        project_output = DeferredGradientMatmul(self.feed.weight.T, step_count, batch_size)
        project_hidden = [DeferredGradientMatmul(cell.hidden.weight.T, step_count, batch_size) for cell in cells]
        apply_attention = self.attention.create_step_function(memory, step_count, query_count=1)
        outputs = []
        for target_projection in cells[0].input(target.transpose(0, 1).contiguous()).unbind(0):
            for index, cell in enumerate(cells):
                if index == 0:
                    input_projection = target_projection + project_output(output)
                else:
                    input_projection = cell.input(self.dropout(cell_states[index - 1][0]))
                hidden_projection = project_hidden[index](cell_states[index][0])
                cell_states[index] = cell.compute_next_state(input_projection, hidden_projection, cell_states[index])
            output = apply_attention(cell_states[-1][0])
            outputs.append(output)
        return torch.stack(outputs, 1), DecoderState(cell_states, memory, output)


class Attention(nn.Module):
    def __init__(self, width: int, additive: bool) -> None:
        super().__init__()
        self.key = Linear(width, width, bias=additive)
        self.additive = AdditiveScore(width) if additive else None
        self.combine = Linear(2 * width, width, bias=False)

    def create_memory(self, features: Tensor, mask: Tensor) -> Memory:
        keys = self.key(features) if self.additive else self.key(features) * features.shape[-1] ** -0.5
        return Memory(keys, features, bias=mask[:, None].to(features.dtype).log())

    def forward(self, hidden: Tensor, memory: Memory) -> Tensor:
        """Attend from all positions of `hidden` [B, T, D] at once."""
        apply_attention = self.create_step_function(memory, step_count=1, query_count=hidden.shape[1])
        return apply_attention(hidden.flatten(0, 1)).view(hidden.shape)

    def create_step_function(self, memory: Memory, step_count: int, query_count: int) -> Callable[[Tensor], Tensor]:
        """Return a function from hidden states [B · query_count, D] to outputs, to be called `step_count` times."""
        batch_size = len(memory.keys)
        multiply_keys = None if self.additive else DeferredGradientMatmul(memory.keys.mT, step_count, query_count)
        multiply_values = DeferredGradientMatmul(memory.values, step_count, query_count)
        project_output = DeferredGradientMatmul(self.combine.weight.T, step_count, batch_size * query_count)

        def apply_attention(hidden: Tensor) -> Tensor:
            h = hidden.view(batch_size, query_count, -1)
            scores = multiply_keys(h) if multiply_keys else self.additive(h, memory.keys)  # type: ignore[misc]
            weights = (scores + memory.bias).softmax(-1)  # [B, query_count, S]
            record("cross", weights[:, None])
            context = multiply_values(weights).flatten(0, 1)
            return tanh(project_output(torch.cat([context, hidden], -1)))

        return apply_attention


class AdditiveScore(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query, self.v = Linear(width, width, bias=False), Linear(width, 1, bias=False)

    def forward(self, hidden: Tensor, keys: Tensor) -> Tensor:
        return self.v(tanh(self.query(hidden)[:, :, None] + keys[:, None])).squeeze(-1)  # [B, T, S, D] -> [B, T, S]


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [RNNAttention]
