"""Traces one example through a model's forward pass, for `seqbench.explain`."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from seqbench.data.preprocessor import LabelEncoder
from seqbench.data.tokenizers import UNKNOWN_ID, Tokenizer
from seqbench.evaluation.probes import get_input_tokens, get_position_vectors
from seqbench.evaluation.profiling import has_recurrent_form
from seqbench.layers import disable_fast_paths
from seqbench.model.model import Batch, Model
from seqbench.store.records import TraceStep
from seqbench.task import Shape
from seqbench.torch_internals import get_tree_leaves

_RANK_HEADINGS = ("First", "Second", "Third")
"""One for each of the top-k predictions that are displayed."""
_DISPLAYED_FEATURE_COUNT = 4


def trace_model(model: Model, batch: Batch) -> Iterator[TraceStep]:
    """Yield the steps of the forward pass on a `batch` of one text example. A decoder uses teacher forcing."""
    source_tokens, target_tokens = get_input_tokens(model, batch)
    tracker, state, state_names = _ParameterTracker(model), None, list[str]()
    encoder_names, decoder_names = _find_used_parameters(model, batch)
    is_single_stack = bool(encoder_names and decoder_names) and decoder_names <= encoder_names
    if batch.source is not None and batch.mask is not None:
        description = "The tokenized text. ⏎ marks the start or the end of a sequence."
        yield _create_token_step("Tokens and ids", description, source_tokens, batch.source)
        with tracker:
            embeddings = model.ends.embed_source(batch.source)
        yield _create_embedding_step(model, "Embedding plus position", source_tokens, embeddings, tracker)
        with tracker:
            features, summary, state = model.engine.encode(embeddings, batch.mask)
        output = summary[:, None] if model.shape == Shape.N_TO_1 else features
        title = "Encoder" if target_tokens else "Layers"  # without a decoder, an engine has no such two halves
        description = "It encodes the source as one vector for each position."
        if model.shape == Shape.N_TO_1:
            description = "It encodes the source as one summary vector."
        elif is_single_stack:
            title, description = "Decoder, on the source", "There is no encoder: the decoder reads the source first."
        if target_tokens:
            # What `encode` computes only for the state, such as cross-attention keys, belongs to the decoder.
            state_names = [name for name in tracker.pending_names if name not in encoder_names]
            tracker.pending_names = {name: None for name in tracker.pending_names if name in encoder_names}
        if target_tokens and has_recurrent_form(model.engine):
            description += f" Decoding starts from a state of {model.engine.state_bytes(state):,} bytes."
        yield _create_engine_step(title, description, output, tracker)

    if batch.target is not None:
        input_ids = model.create_decoder_inputs(batch.target)
        description = "The target, shifted right after a start token: each position predicts the next token."
        yield _create_token_step("Shifted target", description, target_tokens, input_ids)
        with tracker:
            embeddings = model.ends.embed_target(input_ids)
        if source_tokens:
            yield _create_embedding_step(model, "Target embedding", [], embeddings, tracker)
        else:
            yield _create_embedding_step(model, "Embedding plus position", target_tokens, embeddings, tracker)
        tracker.pending_names |= dict.fromkeys(state_names)
        with tracker:
            output, state = model.engine.decode(embeddings, state)
        description = "It outputs a vector for each target position. "
        if has_recurrent_form(model.engine):
            description += f"Its final state has {model.engine.state_bytes(state):,} bytes."
        else:
            description += "It has no recurrent form: each generated token recomputes the whole sequence."
        title = "Decoder, on the target" if is_single_stack else "Decoder"
        yield _create_engine_step(title, description, output, tracker)

    with tracker:
        logits = model.compute_logits(output)
    row_labels = target_tokens or (source_tokens if model.shape == Shape.N_TO_N else ["the input"])
    yield _create_head_step(model, logits, row_labels, tracker)


def _find_used_parameters(model: Model, batch: Batch) -> tuple[set[str], set[str]]:
    """Return the names of the parameters on which the encoded features depend, and those that `decode` uses."""
    if batch.source is None or batch.target is None:
        return set(), set()
    parameters, tracker = dict(model.named_parameters()), _ParameterTracker(model)
    trainable = {name: parameter for name, parameter in parameters.items() if parameter.requires_grad}
    with torch.enable_grad(), disable_fast_paths():
        features, summary, state = model.encode_batch(batch)
        gradients = torch.autograd.grad(features.sum() + summary.sum(), list(trainable.values()), allow_unused=True)
    embeddings = model.ends.embed_target(model.create_decoder_inputs(batch.target))
    with tracker:
        model.engine.decode(embeddings, state)
    unused_names = {name for name, gradient in zip(trainable, gradients, strict=True) if gradient is None}
    return parameters.keys() - unused_names, set(tracker.pending_names)


def _create_token_step(title: str, description: str, tokens: list[str], ids: Tensor) -> TraceStep:
    if (ids == UNKNOWN_ID).any():
        description += " ⁇ is an out-of-vocabulary token."
    rows = [[token, str(token_id)] for token, token_id in zip(tokens, ids[0].tolist(), strict=True)]
    return TraceStep(title, description, tuple(ids.shape), 0, ["Token", "Id"], rows)


def _create_embedding_step(
    model: Model, title: str, tokens: list[str], embeddings: Tensor, tracker: _ParameterTracker
) -> TraceStep:
    """The step's table has the first few features of each of `tokens`. With no tokens, there is no table."""
    parameter_count, _ = tracker.flush_counts()
    table_name = "an embedding table" if parameter_count else "the same embedding table"
    description = f"Each id selects a vector of {embeddings.shape[2]} features from {table_name}."
    if not tokens:
        return TraceStep(title, description, tuple(embeddings.shape), parameter_count)
    columns = {"Embedding": embeddings[0]}
    if (positions := get_position_vectors(model, embeddings.shape[1])) is None:
        description += " This engine adds no positional encoding: any order information comes from its layers."
    else:
        description += " The engine adds a positional encoding, which depends only on the position."
        columns |= {"+ position": positions, "= sum": embeddings[0] + positions}
    cells = [
        [" ".join(f"{x:+.2f}" for x in vector) + " …" for vector in vectors[:, :_DISPLAYED_FEATURE_COUNT].tolist()]
        for vectors in columns.values()
    ]
    rows = [list(row) for row in zip(tokens, *cells, strict=True)]
    return TraceStep(title, description, tuple(embeddings.shape), parameter_count, ["Token", *columns], rows)


def _create_engine_step(title: str, description: str, output: Tensor, tracker: _ParameterTracker) -> TraceStep:
    parameter_count, counts_by_module = tracker.flush_counts()
    if counts_by_module and not parameter_count:
        description += " These are the layers that read the source."
    rows = [[name, f"{count:,}"] for name, count in counts_by_module.items()]
    return TraceStep(title, description, tuple(output.shape), parameter_count, ["Module", "Parameters"], rows)


def _create_head_step(model: Model, logits: Tensor, row_labels: list[str], tracker: _ParameterTracker) -> TraceStep:
    parameter_count, _ = tracker.flush_counts()
    encoder, shape = model.preprocessor.target, tuple(logits.shape)
    if not isinstance(encoder, Tokenizer | LabelEncoder):
        value = model.preprocessor.decode(logits[0, 0].tolist())
        return TraceStep("Predicted value", f"The regression head outputs {value:.4g}.", shape, parameter_count)
    probabilities, ids = logits[0].float().softmax(-1).topk(min(len(_RANK_HEADINGS), len(encoder)))
    rows = []
    for label, row_probabilities, row_ids in zip(row_labels, probabilities.tolist(), ids.tolist(), strict=True):
        names = (
            [encoder.names[i] for i in row_ids]
            if isinstance(encoder, LabelEncoder)
            else encoder.convert_ids_to_tokens(row_ids)
        )
        cells = (f"{name.strip() or '␣'} ({p:.0%})" for name, p in zip(names, row_probabilities, strict=True))
        rows.append([label, *cells])
    description = f"The head computes {len(encoder):,} logits, and softmax converts them to probabilities."
    if isinstance(encoder, LabelEncoder):
        title, heading = "Most probable labels", "For"
    else:
        title, heading = "Most probable next tokens", "After"
    return TraceStep(title, description, shape, parameter_count, [heading, *_RANK_HEADINGS[: ids.shape[1]]], rows)


class _ParameterTracker(TorchFunctionMode):
    """Records which parameters torch functions receive. Module hooks would miss a weight that is used directly."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.names_by_id = {id(parameter): name for name, parameter in model.named_parameters()}
        self.sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
        self.pending_names: dict[str, None] = {}  # an ordered set
        self.counted_names: set[str] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for leaf in get_tree_leaves((args, kwargs)):
            if id(leaf) in self.names_by_id:
                self.pending_names[self.names_by_id[id(leaf)]] = None
        return func(*args, **(kwargs or {}))

    def flush_counts(self) -> tuple[int, Counter[str]]:
        """Count the parameters used since the last flush: those used for the first time, and all of them by module."""
        counts_by_module: Counter[str] = Counter()
        for name in self.pending_names:
            counts_by_module[_get_module_name(name)] += self.sizes[name]
        first_use_count = sum(self.sizes[name] for name in self.pending_names.keys() - self.counted_names)
        self.counted_names |= self.pending_names.keys()
        self.pending_names = {}
        return first_use_count, counts_by_module


def _get_module_name(parameter_name: str) -> str:
    """Return the parameter's top-level module, or within a layer list its sublayer, such as `decoder.0.mixer`."""
    path = parameter_name.split(".")[1:]
    depth = next((i + 2 for i, component in enumerate(path) if component.isdigit()), 1)
    return ".".join(path[: max(1, min(depth, len(path) - 1))])
