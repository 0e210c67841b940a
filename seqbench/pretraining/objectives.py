"""Self-supervised objectives. Each turns raw text into an ordinary task, so training needs no special case.

text              the cat sat on the mat
next-token        predict each token from the preceding tokens             (Radford et al. 2018)
masked-tokens     the <0> sat on the <0>  ->  cat and mat, in place        (Devlin et al. 2018, §3.1)
span-corruption   the <0> on the <1>      ->  <0> cat sat <1> mat          (Raffel et al. 2020, §3.1.4)
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqbench.data.encoding import EncodedSplit
from seqbench.data.preprocessor import IGNORE_INDEX
from seqbench.data.ragged import Ragged
from seqbench.data.tokenizers import EOS_ID, FIRST_RESERVED_ID
from seqbench.engine import ObjectiveName, Seq2Seq
from seqbench.task import Shape

SENTINELS = tuple(f"<gap {number}>" for number in range(16))
"""Tokens that replace corrupted spans. The first is also the mask token. A row with more spans reuses them in order."""
_CORRUPTION_RATE = 0.15
_SPAN_LENGTH = 3


class Objective(NamedTuple):
    shape: Shape
    create_split: Callable[[Ragged, int, np.random.Generator], EncodedSplit]
    """Creates the examples from rows of token ids, the vocabulary size and a random generator."""
    title: str


def create_next_token_split(ids: Ragged, vocabulary_size: int, rng: np.random.Generator) -> EncodedSplit:
    return EncodedSplit(None, ids)


def create_masked_token_split(ids: Ragged, vocabulary_size: int, rng: np.random.Generator) -> EncodedSplit:
    """Of the tokens to predict, 80% become the mask token, 10% become a random token and 10% are unchanged."""
    is_selected = _select_tokens(ids, _CORRUPTION_RATE, rng)
    draws = rng.random(len(is_selected))
    inputs = np.where(is_selected & (draws < 0.8), FIRST_RESERVED_ID, ids.values)
    is_randomized = is_selected & (draws > 0.9)
    inputs[is_randomized] = rng.integers(FIRST_RESERVED_ID + len(SENTINELS), vocabulary_size, is_randomized.sum())
    labels = np.where(is_selected, ids.values, IGNORE_INDEX)
    return EncodedSplit(_append_token(inputs, ids.lengths, EOS_ID), _append_token(labels, ids.lengths, IGNORE_INDEX))


def create_span_corruption_split(ids: Ragged, vocabulary_size: int, rng: np.random.Generator) -> EncodedSplit:
    """Replace spans of `_SPAN_LENGTH` tokens with sentinels. Adjacent or overlapping spans are merged."""
    is_corrupted = _select_tokens(ids, _CORRUPTION_RATE / _SPAN_LENGTH, rng)
    for _ in range(_SPAN_LENGTH - 1):
        is_corrupted |= _shift_flags_right(is_corrupted, ids)
    is_span_start = is_corrupted & ~_shift_flags_right(is_corrupted, ids)
    span_counts = _count_flags_per_row(is_span_start, ids)
    span_indices = np.cumsum(is_span_start) - 1 - np.repeat(np.cumsum(span_counts) - span_counts, ids.lengths)
    sentinel_ids = FIRST_RESERVED_ID + span_indices % len(SENTINELS)
    inputs = np.where(is_span_start, sentinel_ids, ids.values)[is_span_start | ~is_corrupted]
    targets = np.insert(
        ids.values[is_corrupted], np.flatnonzero(is_span_start[is_corrupted]), sentinel_ids[is_span_start]
    )
    corrupted_counts = _count_flags_per_row(is_corrupted, ids)
    return EncodedSplit(
        _append_token(inputs, ids.lengths - corrupted_counts + span_counts, EOS_ID),
        _append_token(targets, corrupted_counts + span_counts, EOS_ID),
    )


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "next-token": Objective(Shape.LANGUAGE_MODEL, create_next_token_split, "next-token prediction"),
    "masked-tokens": Objective(Shape.N_TO_N, create_masked_token_split, "masked-token prediction"),
    "span-corruption": Objective(Shape.N_TO_M, create_span_corruption_split, "span corruption"),
}


def get_default_objective(engine_class: type[Seq2Seq]) -> ObjectiveName:
    """Return the engine's declared `objective`, or else the objective that trains all of its parameters."""
    candidates: list[ObjectiveName] = ["span-corruption", "next-token"]
    supported = (name for name in candidates if OBJECTIVES[name].shape in engine_class.shapes)
    return engine_class.objective or next(supported, "masked-tokens")


def _select_tokens(ids: Ragged, probability: float, rng: np.random.Generator) -> np.ndarray:
    """Flag each token with `probability`, and at least one token in each row."""
    is_selected = rng.random(len(ids.values)) < probability
    is_empty_row = _count_flags_per_row(is_selected, ids) == 0
    is_selected[ids.starts[is_empty_row] + rng.integers(ids.lengths[is_empty_row])] = True
    return is_selected


def _shift_flags_right(flags: np.ndarray, ids: Ragged) -> np.ndarray:
    """Return, for each token, whether the previous token of the same row is flagged."""
    shifted_flags = np.roll(flags, 1)
    shifted_flags[ids.starts] = False
    return shifted_flags


def _count_flags_per_row(flags: np.ndarray, ids: Ragged) -> np.ndarray:
    return np.add.reduceat(flags, ids.starts, dtype=np.int64)


def _append_token(values: np.ndarray, lengths: np.ndarray, token_id: int) -> Ragged:
    """Split `values` into rows of `lengths`, and append `token_id` to each."""
    return Ragged(np.insert(values, np.cumsum(lengths), token_id).astype(np.int32), lengths + 1)
