"""What a model attends to and remembers on one example, for `seqbench.explain`: input influence and LSTM gates."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from seqbench.data.preprocessor import LabelEncoder
from seqbench.evaluation.probes import get_input_tokens, get_output_tokens, run_from_embeddings
from seqbench.layers import CellState, RecurrentCell, disable_fast_paths
from seqbench.model.model import Batch, Model
from seqbench.store.records import GateMap, InfluenceMap

_GATE_NAMES = ("input", "forget", "output")
_DISPLAYED_UNIT_COUNT = 5
_MAX_CELLS = 6


def measure_influence(model: Model, batch: Batch) -> InfluenceMap:
    """Return the gradient norm at each input vector of each output's log-odds, for a `batch` of one example.

    The output is the target token under teacher forcing, or else the predicted label or value. Unlike a
    log-probability, log-odds keep their gradient when the model is certain.
    """
    with torch.enable_grad(), disable_fast_paths():
        inputs, output = run_from_embeddings(model, batch)
        logits = model.compute_logits(output)[0].double()  # [T, V]
        encoder = model.preprocessor.target
        if model.is_regression:
            scores, outputs = (
                logits[:, 0],
                [f"{model.preprocessor.decode(value):.4g}" for value in logits[:, 0].tolist()],
            )
        else:
            ids = (logits.argmax(-1) if batch.target is None else batch.target[0])[:, None]
            scores = logits.gather(1, ids)[:, 0] - logits.scatter(1, ids, -torch.inf).logsumexp(1)
            if isinstance(encoder, LabelEncoder):
                outputs = [encoder.names[i] for i in ids]
            else:
                outputs = get_output_tokens(model, batch)
        gradients = [torch.autograd.grad(score, inputs, retain_graph=True)[0][0] for score in scores]
    norms = torch.stack(gradients).double().norm(dim=-1)  # [T, S]
    source_tokens, target_tokens = get_input_tokens(model, batch)
    return InfluenceMap(source_tokens or target_tokens, outputs, _to_percent(norms / norms.sum(1, keepdim=True)))


def measure_gates(model: Model, batch: Batch) -> list[GateMap]:
    """Return the gates of each cell that follows the equations of `nn.LSTM`, for a `batch` of one example."""
    source_tokens, target_tokens = get_input_tokens(model, batch)
    maps, state = list[GateMap](), None
    if batch.source is not None:
        with _record_gates(model) as gates_by_cell:
            state = model.encode_batch(batch).state
        maps += _create_gate_maps(gates_by_cell, source_tokens)
    if batch.target is not None:
        with _record_gates(model) as gates_by_cell:
            model.decode_step(model.create_decoder_inputs(batch.target), state)
        maps += _create_gate_maps(gates_by_cell, target_tokens)
    return maps[:_MAX_CELLS]


@contextmanager
def _record_gates(model: Model) -> Iterator[dict[str, list[Tensor]]]:
    """Yield cell name -> the gates [3, D] of each step whose result the LSTM's equations reproduce."""
    gates_by_cell: dict[str, list[Tensor]] = defaultdict(list)

    def wrap_step(name: str, compute_next_state: Callable[..., CellState]) -> Callable[..., CellState]:
        def record_step(input_projection: Tensor, hidden_projection: Tensor, state: CellState) -> CellState:
            i, f, g, o = (input_projection + hidden_projection)[0].chunk(4)
            gates = torch.stack([i, f, o]).sigmoid()
            expected_hidden = gates[2] * (gates[1] * state[1][0] + gates[0] * g.tanh()).tanh()
            next_state = compute_next_state(input_projection, hidden_projection, state)
            if torch.allclose(next_state[0][0], expected_hidden, atol=1e-4):
                gates_by_cell[name].append(gates)
            return next_state

        return record_step

    cells = {
        name: module
        for name, module in model.engine.named_modules()
        if isinstance(module, RecurrentCell) and (module.gate_count, module.state_tensor_count) == (4, 2)
    }
    for name, cell in cells.items():  # an engine may call this method directly, which a forward hook would miss
        vars(cell)["compute_next_state"] = wrap_step(name, cell.compute_next_state)
    try:
        with disable_fast_paths():
            yield gates_by_cell
    finally:
        for cell in cells.values():
            del vars(cell)["compute_next_state"]


def _create_gate_maps(gates_by_cell: dict[str, list[Tensor]], tokens: list[str]) -> Iterator[GateMap]:
    for name, steps in gates_by_cell.items():
        if len(steps) == len(tokens):
            gates = torch.stack(steps, -1)  # [3, D, T]
            units = gates.var(-1, correction=0).sum(0).argsort(descending=True)[:_DISPLAYED_UNIT_COUNT]
            rows = torch.cat([gates.mean(1, keepdim=True), gates[:, units]], 1)
            percent = dict(zip(_GATE_NAMES, map(_to_percent, rows), strict=True))
            yield GateMap(name, tokens[::-1] if "backward_cells" in name else tokens, units.tolist(), percent)


def _to_percent(fractions: Tensor) -> list[list[int]]:
    return (100 * fractions.nan_to_num()).round().int().tolist()
