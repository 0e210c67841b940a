"""Diagnostics of a trained model on validation examples: gradient reach, cost, attention maps and position vectors."""

import traceback
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from seqbench.data.encoding import EncodedSplit
from seqbench.data.tokenizers import Tokenizer
from seqbench.evaluation.profiling import count_flops, has_recurrent_form, measure_state_bytes
from seqbench.formatting import truncate_middle
from seqbench.layers import Positions, disable_fast_paths, record_attention
from seqbench.model.model import Batch, Model, collate_batch, evaluation_mode
from seqbench.store.records import AttentionMap, Probes
from seqbench.task import Shape, Source, Target

_GRADIENT_BATCH_TOKENS = 512
"""Input positions in the gradient probe's batch."""
_MAX_GRADIENT_LENGTH = 1024
"""Without the fast paths, even one longer example is too slow."""
_PREFERRED_MAP_LENGTH = 8
"""The input length that gives the most readable attention map."""
_MAX_MAP_LENGTH = 32
_MAX_MAP_HEADS = 8
_MAX_MAP_LAYERS = 4
"""For each kind of attention."""
_MAX_EXAMPLE_CHARACTERS = 200


def run_probes(model: Model, split: EncodedSplit, is_first_seed: bool) -> Probes:
    """Run the probes. One that raises is omitted and its traceback is printed, so it never fails the run.

    Args:
        model: The trained model.
        split: The validation split.
        is_first_seed: Whether to include the probes that are the same for every seed, or too large to store for each.
    """
    probes: list[Callable[[Model, EncodedSplit], dict[str, Any]]] = [_probe_gradient]
    if is_first_seed:
        probes += [_probe_cost, _probe_example, _probe_attention, _probe_positions]
    fields: dict[str, Any] = {}
    with evaluation_mode(model), disable_fast_paths():
        for probe in probes:
            try:
                fields |= probe(model, split)
            except Exception:
                traceback.print_exc()
    return Probes(**fields)


def _probe_gradient(model: Model, split: EncodedSplit) -> dict[str, Any]:
    indices = np.argsort(-split.lengths, kind="stable")
    indices = indices[split.lengths[indices] <= _MAX_GRADIENT_LENGTH]
    if not len(indices):
        return {}
    indices = indices[: min(32, max(1, _GRADIENT_BATCH_TOKENS // split.lengths[indices[0]]))]
    batch = collate_batch(split, indices, model.device)
    norms = measure_gradient_reach(model, batch, torch.from_numpy(split.lengths[indices]).to(model.device))
    return {"gradient": [float(f"{norm:.3g}") for norm in norms.tolist()]} if norms.isfinite().all() else {}


def _probe_cost(model: Model, split: EncodedSplit) -> dict[str, Any]:
    median_index = np.argsort(split.lengths, kind="stable")[[len(split) // 2]]
    batch = collate_batch(split, median_index, model.device)
    return {
        "flops": count_flops(model, batch),
        "state_bytes": measure_state_bytes(model, batch),
        "recomputes_prefix": model.shape.generates and not has_recurrent_form(model.engine),
    }


def _probe_example(model: Model, split: EncodedSplit) -> dict[str, Any]:
    example = split.examples[_select_example_index(split)]
    return {"example": _format_example_value(example.source), "example_target": _format_example_value(example.target)}


def _probe_attention(model: Model, split: EncodedSplit) -> dict[str, Any]:
    index = _select_example_index(split)
    if model.shape != Shape.LANGUAGE_MODEL and split.lengths[index] > _MAX_MAP_LENGTH:
        return {}
    batch = collate_batch(split, np.array([index]), model.device)
    assert batch.target is not None
    return {"attention": compute_attention_maps(model, batch._replace(target=batch.target[:, :20]))}


def _probe_positions(model: Model, split: EncodedSplit) -> dict[str, Any]:
    vectors = get_position_vectors(model, min(24, model.engine.setup.max_length))
    return {} if vectors is None else {"positions": vectors[:, :48].cpu().double().round(decimals=2).tolist()}


def _select_example_index(split: EncodedSplit) -> int:
    return int(np.abs(split.lengths - _PREFERRED_MAP_LENGTH).argmin())


def _format_example_value(value: Source | Target) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {' × '.join(map(str, value.shape))} numbers"
    text = " ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
    return truncate_middle(text, _MAX_EXAMPLE_CHARACTERS)


def measure_gradient_reach(model: Model, batch: Batch, lengths: Tensor) -> Tensor:
    """Return the norm of the loss gradient at 1, 2, ... positions from the input's end, relative to the largest norm.

    For tagging and language modelling, the loss is that of the last position. `lengths` [B] are the input lengths.
    """
    assert batch.target is not None and batch.loss_indices is not None
    with torch.enable_grad():
        inputs, output = run_from_embeddings(model, batch)
        loss_indices = batch.loss_indices
        if model.shape in (Shape.N_TO_N, Shape.LANGUAGE_MODEL):
            last_indices = torch.arange(len(lengths), device=lengths.device) * batch.target.shape[1] + lengths - 1
            loss_indices = last_indices[torch.isin(last_indices, loss_indices)]
        logits = model.compute_logits(output.flatten(0, 1)[loss_indices]).float()
        labels = batch.target.flatten(0, 1)[loss_indices]
        loss = F.mse_loss(logits.view_as(labels), labels) if model.is_regression else F.cross_entropy(logits, labels)
        (gradient,) = torch.autograd.grad(loss, inputs)
    distances = torch.arange(1, int(lengths.min()) + 1, device=lengths.device)
    norms = gradient.cpu().double().norm(dim=-1).gather(1, (lengths[:, None] - distances).cpu())  # [B, distances]
    # Normalized per example, because otherwise mispredicted examples would dominate the mean.
    mean_norms = (norms / norms.amax(1, keepdim=True)).nanmean(0)
    return mean_norms / mean_norms.max()


def run_from_embeddings(model: Model, batch: Batch) -> tuple[Tensor, Tensor]:
    """Return the input embeddings, as a leaf of the autograd graph, and the engine's output."""
    if model.shape.generates:
        assert batch.target is not None
        decoder_inputs = model.ends.embed_target(model.create_decoder_inputs(batch.target)).detach()
    if batch.source is None or batch.mask is None:
        return decoder_inputs.requires_grad_(), model.engine.decode(decoder_inputs, None)[0]
    inputs = model.ends.embed_source(batch.source).detach().requires_grad_()
    if model.shape == Shape.N_TO_M:
        return inputs, model.engine(inputs, batch.mask, decoder_inputs)
    encoded = model.engine.encode(inputs, batch.mask)
    return inputs, encoded.features if model.shape == Shape.N_TO_N else encoded.summary[:, None]


def compute_attention_maps(model: Model, batch: Batch) -> list[AttentionMap]:
    """Return the labelled attention weights for a `batch` of one example. A decoder uses teacher forcing."""
    source, target = get_input_tokens(model, batch)
    with record_attention() as encoder_records:
        if batch.source is not None:
            model.encode_batch(batch)
    with record_attention() as records:
        model(batch)

    maps, layer_counts, outputs = [], Counter[str](), get_output_tokens(model, batch)
    for index, (kind, weights) in enumerate(_merge_step_records(records)):
        layer_counts[kind] += 1
        if layer_counts[kind] > _MAX_MAP_LAYERS:
            continue
        is_encoder = index < len(encoder_records)
        query_tokens, other_tokens = (source, target) if is_encoder else (target, source)
        key_tokens = source if kind == "cross" else query_tokens
        has_target_rows = weights.shape[2] == len(source + target) or (
            weights.shape[2] == len(target) and not is_encoder
        )
        maps.append(
            AttentionMap(
                name=f"{kind}, layer {layer_counts[kind]}",
                queries=_select_axis_labels(weights.shape[2], query_tokens, source + target, ["summary"]),
                keys=_select_axis_labels(weights.shape[3], key_tokens, other_tokens, source + target),
                percent=(100 * weights[0, :_MAX_MAP_HEADS].float().nan_to_num()).round().int().tolist(),
                outputs=outputs if has_target_rows else [],
            )
        )
    kinds = list(layer_counts)
    return sorted(maps, key=lambda attention_map: kinds.index(attention_map.name.rpartition(", ")[0]))


def get_input_tokens(model: Model, batch: Batch) -> tuple[list[str], list[str]]:
    """Return the encoder's and the decoder's input tokens for the first example. Vector inputs are numbered."""
    preprocessor, source, target = model.preprocessor, [], []
    if batch.source is not None and isinstance(preprocessor.source, Tokenizer):
        source = preprocessor.source.convert_ids_to_tokens(batch.source[0].tolist())
    elif batch.source is not None:
        source = _select_axis_labels(batch.source.shape[1])
    if batch.target is not None and isinstance(preprocessor.target, Tokenizer):
        target = preprocessor.target.convert_ids_to_tokens([model.ends.start_token_id, *batch.target[0, :-1].tolist()])
    return source, target


def get_output_tokens(model: Model, batch: Batch) -> list[str]:
    """Return the tokens that a decoder must produce for the first example. Empty for a model without a decoder."""
    tokenizer = model.preprocessor.target
    if batch.target is None or not isinstance(tokenizer, Tokenizer):
        return []
    return tokenizer.convert_ids_to_tokens(batch.target[0].tolist())


def get_position_vectors(model: Model, length: int) -> Tensor | None:
    """Return the positional encoding [length, D] that the engine adds to its inputs, or None if it adds none."""
    zeros = next(model.parameters()).new_zeros(1, length, model.engine.setup.width)
    encodings = (module(zeros)[0] for module in model.engine.modules() if isinstance(module, Positions))
    return next((encoding for encoding in encodings if encoding.any()), None)


def _merge_step_records(records: list[tuple[str, Tensor]]) -> list[tuple[str, Tensor]]:
    """Concatenate the single-query records of a decoder that attends one step at a time."""
    merged: list[tuple[str, Tensor]] = []
    for kind, weights in records:
        if merged and weights.shape[2] == 1 and (kind, weights.shape[3]) == (merged[-1][0], merged[-1][1].shape[3]):
            weights = torch.cat([merged.pop()[1], weights], 2)
        merged.append((kind, weights))
    return merged


def _select_axis_labels(length: int, *candidates: list[str]) -> list[str]:
    """Return the first of `candidates` that has `length` tokens, or else the numbers from 1 to `length`."""
    return next((tokens for tokens in candidates if len(tokens) == length), [str(i + 1) for i in range(length)])
