"""Runs recurrent cells over sequences. Each cell's equations are in its engine's file."""

import warnings
from typing import ClassVar

import torch
from torch import Tensor, nn

from seqbench.layers.blocks import Dropout, ModuleList
from seqbench.layers.linear import DeferredGradientMatmul, Linear
from seqbench.layers.modes import are_fast_paths_disabled
from seqbench.layers.positions import last_real, reverse_sequences

CellState = tuple[Tensor, ...]
"""Tensors [B, D]. The first is the hidden state h, which is also the cell's output."""

_MINUS_ONE = torch.tensor(-1.0)


class RecurrentCell(nn.Module):
    """Base class of cells. A subclass sets `gate_count` and `state_tensor_count`, and implements `compute_next_state`.

    Args:
        input_size: The number of input features.
        width: The hidden size D.
    """

    gate_count: ClassVar[int] = 1
    state_tensor_count: ClassVar[int] = 1

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        self.width = width
        self.input = Linear(input_size, self.gate_count * width)
        self.input.weight.detach().div_(2)  # at Glorot's scale, each input overwrites too much of the state
        self.hidden = Linear(width, self.gate_count * width, bias=False)
        for gate_weight in self.hidden.weight.detach().split(width):
            nn.init.orthogonal_(gate_weight)  # preserves the norm of h, and of its gradient, across steps

    def compute_next_state(self, input_projection: Tensor, hidden_projection: Tensor, state: CellState) -> CellState:
        """Compute one time step.

        Args:
            input_projection: W x + b, [B, gate_count · D].
            hidden_projection: U h, [B, gate_count · D].
            state: The previous state.
        """
        raise NotImplementedError

    @classmethod
    def create_initial_state(cls, hidden: Tensor) -> CellState:
        """Return the state whose tensors all equal `hidden` [B, D]."""
        return (hidden,) * cls.state_tensor_count

    def forward(self, x: Tensor, state: CellState | None = None) -> tuple[Tensor, CellState]:
        """Return h at every step of `x` [B, T, input_size], and the final state. `state` defaults to zeros."""
        state = state or self.create_initial_state(x.new_zeros(len(x), self.width))
        return self.run_sequence(x, state)

    def run_sequence(self, x: Tensor, state: CellState) -> tuple[Tensor, CellState]:
        """Loop over the time steps of `x`. Override this to use a fused kernel."""
        project_hidden = DeferredGradientMatmul(self.hidden.weight.T, step_count=x.shape[1], row_count=len(x))
        outputs = []
        # W x is computed for all steps at once; only U h is sequential.
        for input_projection in self.input(x.transpose(0, 1).contiguous()).unbind(0):
            state = self.compute_next_state(input_projection, project_hidden(state[0]), state)
            outputs.append(state[0])
        return torch.stack(outputs, 1), state


class RecurrentStack(nn.Module):
    """A multi-layer RNN.

    Args:
        cell_class: The cell of each layer.
        input_size: The number of input features.
        width: The hidden size D.
        layer_count: The number of layers.
        dropout: The dropout rate between layers.
        bidirectional: Whether half of each layer's width processes the sequence in reverse.
    """

    def __init__(
        self,
        cell_class: type[RecurrentCell],
        input_size: int,
        width: int,
        layer_count: int,
        dropout: float,
        bidirectional: bool = False,
    ) -> None:
        super().__init__()
        self.cell_class = cell_class
        input_sizes = [input_size] + [width] * (layer_count - 1)
        backward_width = width // 2 if bidirectional else 0
        self.cells = ModuleList(cell_class(size, width - backward_width) for size in input_sizes)
        self.backward_cells = ModuleList(cell_class(size, backward_width) for size in input_sizes if bidirectional)
        self.dropout = Dropout(dropout)

    def encode_sequence(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Return the features [B, S, D], and a summary [B, D] of each direction's final hidden state.

        Args:
            x: Right-padded rows [B, S, input_size].
            mask: [B, S].
        """
        for layer_index, cell in enumerate(self.cells):
            layer_input = self.dropout(x) if layer_index else x
            x = cell(layer_input)[0]
            summary = last_real(x, mask)
            if self.backward_cells:
                reversed_output = self.backward_cells[layer_index](reverse_sequences(layer_input, mask))[0]
                backward_output = reverse_sequences(reversed_output, mask)
                x, summary = torch.cat([x, backward_output], -1), torch.cat([summary, backward_output[:, 0]], -1)
        return x, summary

    def create_initial_states(self, hidden: Tensor) -> list[CellState]:
        """Split `hidden` [B, layer_count · D] into an initial state for each layer."""
        return [self.cell_class.create_initial_state(chunk.contiguous()) for chunk in hidden.chunk(len(self.cells), -1)]

    def forward(self, x: Tensor, states: list[CellState] | None) -> tuple[Tensor, list[CellState]]:
        """Run the forward direction over `x` [B, T, input_size], starting from each layer's entry in `states`."""
        next_states = []
        for layer_index, cell in enumerate(self.cells):
            x, state = cell(self.dropout(x) if layer_index else x, states[layer_index] if states else None)
            next_states.append(state)
        return x, next_states


def run_fused_lstm(cell: RecurrentCell, x: Tensor, state: CellState) -> tuple[Tensor, CellState]:
    """Compute `RecurrentCell.run_sequence` with one oneDNN or cuDNN kernel.

    Args:
        cell: A cell with the equations and gate order of `nn.LSTM`.
        x: [B, T, input_size].
        state: The initial (h, c).
    """
    if are_fast_paths_disabled() or x.shape[1] == 1:
        return RecurrentCell.run_sequence(cell, x, state)
    # cuDNN accepts only contiguous weights, and `Linear` stores these two in column-major order.
    matrices = [cell.input.weight.contiguous(), cell.hidden.weight.contiguous()]
    weights = [*matrices, cell.input.bias, torch.zeros_like(cell.input.bias)]
    initial_state = [tensor[None] for tensor in state]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
        y, h, c = torch.lstm(x, initial_state, weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
    return y, (h[0], c[0])


def tanh(x: Tensor) -> Tensor:
    """Compute `torch.tanh(x)`. In fp32 on a CPU, 2 · sigmoid(2x) - 1 is several times faster than torch's kernel."""
    if x.is_cpu and x.dtype is torch.float32 and not are_fast_paths_disabled():
        return torch.add(_MINUS_ONE, (x + x).sigmoid_(), alpha=2)
    return x.tanh()
