"""Long short-term memory: give the RNN a memory that changes only when a gate lets it.

Hochreiter and Schmidhuber 1997, "Long short-term memory", with the forget gate of Gers, Schmidhuber and Cummins 2000.

    i, f, o = sigmoid(W x + U h + b)     the input, forget and output gates, each with weights of its own
    g       = tanh(W x + U h + b)        the candidate values to write
    c'      = f * c + i * g
    h'      = o * tanh(c')

The plain RNN rewrites its whole state at every step. Here the cell state c is only scaled and added to, so while f is
near 1, a value and its gradient cross many steps unchanged.

The encoder-decoder around the cell is the plain RNN's, so the whole source must still fit in one summary vector.

Departures: no peephole connections. The forget gate's bias starts at 1 (Jozefowicz, Zaremba and Sutskever 2015).
"""

from seqbench.plugins.engines.rnn import RNN
from torch import Tensor

from seqbench.engine import Seq2Seq
from seqbench.hooks import hookimpl
from seqbench.layers import CellState, RecurrentCell, run_fused_lstm, tanh


class LSTMCell(RecurrentCell):
    gate_count = 4
    state_tensor_count = 2  # h and c

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__(input_size, width)
        self.input.bias.detach()[width : 2 * width] = 1

    def compute_next_state(self, input_projection: Tensor, hidden_projection: Tensor, state: CellState) -> CellState:
        _, c = state
        i, f, g, o = (input_projection + hidden_projection).chunk(4, -1)
        c = f.sigmoid() * c + i.sigmoid() * tanh(g)
        return o.sigmoid() * tanh(c), c

    def run_sequence(self, x: Tensor, state: CellState) -> tuple[Tensor, CellState]:
        return run_fused_lstm(self, x, state)  # the loop over `compute_next_state`, as one kernel


class LSTM(RNN):
    name = "lstm"
    year = 1997
    idea = "Gates decide what to write, keep and read, so a memory can last for many steps."
    paper = "Hochreiter and Schmidhuber 1997"
    lr = 8e-3
    cell_class = LSTMCell


@hookimpl
def seqbench_engines() -> list[type[Seq2Seq]]:
    return [LSTM]
