"""Batched prediction and loss evaluation, for every task shape."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F

from seqbench.data.batching import create_evaluation_batches
from seqbench.data.corrections import compute_correction_bits
from seqbench.data.encoding import EncodedSplit
from seqbench.data.preprocessor import AlignedSubwords, ScaledWindows
from seqbench.model.generation import run_beam_search
from seqbench.model.model import Model, collate_batch, evaluation_mode
from seqbench.options import DecodingOptions
from seqbench.task import Shape, Target

_BATCH_TOKENS = 4096
"""Input positions in a batch."""
_SEARCH_BATCH_TOKENS = 8192
"""Input positions times beam size in a search batch."""
_STRAGGLER_FRACTION = 0.04
"""A search batch stops when at most this fraction of it is unfinished. Those examples restart in a later batch."""


@dataclass(frozen=True)
class Prediction:
    value: Target
    """For a language model, the negative log-likelihood of the text in bits."""
    confidence: float | None = None
    """The model's probability of the whole output. None for regression and for a language model."""
    truncated: bool = False
    step_confidences: Sequence[float] = ()
    """The probability of each predicted tag or class."""
    alternatives: tuple[Prediction, ...] = ()
    """A classifier's next most probable classes, if they were requested."""


def predict_split(
    model: Model,
    split: EncodedSplit,
    decoding: DecodingOptions,
    indices: np.ndarray | None = None,
    with_confidence: bool = True,
) -> list[Prediction]:
    """Predict the examples of `split` at `indices` (all by default). Only a language model reads the targets.

    Without `with_confidence`, greedy search is faster, and its predictions have no `confidence`.
    """
    indices = np.arange(len(split)) if indices is None else indices
    inputs = split if model.shape == Shape.LANGUAGE_MODEL else replace(split, targets=None)
    predictions: dict[int, Prediction] = {}
    with evaluation_mode(model):
        if model.shape == Shape.N_TO_M:
            predictions.update(_search_examples(model, inputs, indices, decoding, with_confidence))
        else:
            for batch_indices in create_evaluation_batches(inputs, indices, _BATCH_TOKENS):
                predictions.update(
                    zip(batch_indices.tolist(), _predict_batch(model, inputs, batch_indices), strict=True)
                )
    return [predictions[index] for index in indices.tolist()]


def predict_top_classes(model: Model, split: EncodedSplit, class_count: int) -> list[Prediction]:
    """Classify the examples of `split`, with the other classes of the `class_count` most probable as alternatives."""
    predictions: dict[int, Prediction] = {}
    with evaluation_mode(model):
        for indices in create_evaluation_batches(split, np.arange(len(split)), _BATCH_TOKENS):
            logits = model.compute_logits(model(collate_batch(split, indices, model.device)))[:, 0]  # [B, V]
            top = logits.softmax(-1).topk(min(class_count, logits.shape[1]))
            for index, labels, values in zip(indices.tolist(), top.indices.tolist(), top.values.tolist(), strict=True):
                names = [model.preprocessor.decode([label]) for label in labels]
                best, *others = map(Prediction, names, values, strict=True)
                predictions[index] = replace(best, alternatives=tuple(others))
    return [predictions[index] for index in range(len(split))]


def compute_mean_loss(model: Model, split: EncodedSplit, indices: np.ndarray) -> float:
    """Return the loss per target token of the examples at `indices`, without label smoothing."""
    total_loss, token_count = 0.0, 0
    with evaluation_mode(model):
        for batch_indices in create_evaluation_batches(split, indices, _BATCH_TOKENS // 4):
            batch = collate_batch(split, batch_indices, model.device)
            if batch.loss_indices is not None and len(batch.loss_indices):
                total_loss += float(model.compute_loss(batch)) * len(batch.loss_indices)
                token_count += len(batch.loss_indices)
    return total_loss / max(1, token_count)


def _search_examples(
    model: Model, split: EncodedSplit, indices: np.ndarray, decoding: DecodingOptions, with_confidence: bool
) -> Iterator[tuple[int, Prediction]]:
    """Yield each of `indices` with its prediction, in any order.

    A step has a fixed cost however few rows it has, so a few long outputs would dominate a batch's time. They are
    restarted together with the last batch instead, which needs no support from the engine.
    """
    batch_tokens = min(_BATCH_TOKENS, _SEARCH_BATCH_TOKENS // decoding.beam)
    while len(indices):
        batches = create_evaluation_batches(split, indices, batch_tokens)
        pending_indices = batches.pop().tolist() if len(batches) > 1 else []
        straggler_fraction = _STRAGGLER_FRACTION if pending_indices else 0
        for batch_indices in batches:
            state = model.encode_batch(collate_batch(split, batch_indices, model.device)).state
            limits = torch.from_numpy(model.preprocessor.compute_output_limits(split.lengths[batch_indices]))
            max_unfinished = round(straggler_fraction * len(batch_indices))
            hypotheses = run_beam_search(
                model, state, limits.to(model.device), decoding, max_unfinished, with_confidence
            )
            for index, hypothesis in zip(batch_indices.tolist(), hypotheses, strict=True):
                if hypothesis is None:
                    pending_indices.append(index)
                else:
                    tokens, log_probability, truncated = hypothesis
                    confidence = None if log_probability is None else math.exp(log_probability)
                    yield index, Prediction(model.preprocessor.decode(tokens), confidence, truncated)
        indices = np.array(pending_indices)


def _predict_batch(model: Model, split: EncodedSplit, indices: np.ndarray) -> list[Prediction]:
    decode_target, lengths = model.preprocessor.decode, split.lengths[indices]
    batch = collate_batch(split, indices, model.device)
    logits = model.compute_logits(model(batch)).float()  # [B, T, V]
    if isinstance(split.sources, ScaledWindows):
        return list(map(Prediction, split.sources.restore_forecasts(logits[:, 0].cpu().numpy(), indices)))
    if model.is_regression:
        return [Prediction(decode_target(value)) for value in logits[:, 0].tolist()]
    if batch.target is not None:
        bits = F.cross_entropy(logits.flatten(0, 1), batch.target.flatten(), reduction="none") / math.log(2)
        rows = bits.view(len(lengths), -1).tolist()
        corrections = [compute_correction_bits(split, model.preprocessor, i) if split.examples else 0 for i in indices]
        return [Prediction(sum(row[:n]) + extra) for row, n, extra in zip(rows, lengths, corrections, strict=True)]
    if isinstance(split.sources, AlignedSubwords):  # a word's tag is predicted at its first subword
        word_starts = split.sources.word_starts
        lengths = word_starts.lengths[indices]
        positions = torch.from_numpy(word_starts.pad_rows(indices)[0]).to(logits.device)
        logits = logits.take_along_dim(positions[:, :, None], 1)
    probabilities, labels = logits.softmax(-1).max(-1)
    return [
        Prediction(decode_target(row_labels[:length]), math.prod(row[:length]), step_confidences=row[:length])
        for row_labels, row, length in zip(labels.tolist(), probabilities.tolist(), lengths, strict=True)
    ]
