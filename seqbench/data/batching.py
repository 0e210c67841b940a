"""Length-bucketed batch sampling. A batch is an array of example indices, and does not depend on the engine."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from seqbench.data.encoding import EncodedSplit
from seqbench.options import BudgetOptions

DEFAULT_BATCH_SIZE = 64
_MAX_POOL_SIZE = 30_000
"""An epoch is shuffled, divided into pools of at most this many examples, and sorted by length within each pool."""
SLICES_PER_BATCH = 4
"""A batch of one length gives a biased gradient, which slows engines with positional encodings most. Slices of a few
lengths train as well as fully random batches, and need less padding."""


def iterate_training_batches(split: EncodedSplit, budget: BudgetOptions, seed: int) -> Iterator[np.ndarray]:
    """Yield the example indices of each training step, without end. They depend on the arguments alone."""
    split = split.task_split or split  # an engine with a pretrained tokenizer gets the same batches as the others
    return (batch for epoch in count() for batch in _create_epoch_batches(split, budget, seed, epoch))


def split_by_length(split: EncodedSplit, indices: np.ndarray, min_saving: int) -> list[np.ndarray]:
    """Divide a batch into groups of similar lengths, wherever a division saves over `min_saving` padded positions."""
    assert split.targets is not None
    lengths = np.maximum(split.lengths[indices], split.targets.lengths[indices])
    order = np.argsort(lengths, kind="stable")
    indices, lengths = indices[order], lengths[order]
    groups, pending = [], [(0, len(indices))]
    while pending:
        start, end = pending.pop()
        savings = np.arange(1, end - start + 1) * (lengths[end - 1] - lengths[start:end])
        if savings.max() > min_saving:
            middle = start + int(savings.argmax()) + 1
            pending += [(middle, end), (start, middle)]
        else:
            groups.append(indices[start:end])
    return groups


def create_evaluation_batches(split: EncodedSplit, indices: np.ndarray, max_tokens: int) -> list[np.ndarray]:
    """Batch the examples at `indices`, shortest input first, with at most `max_tokens` padded positions per batch."""
    return _batch_by_tokens(indices[np.argsort(split.lengths[indices], kind="stable")], split.lengths, max_tokens)


def _create_epoch_batches(split: EncodedSplit, budget: BudgetOptions, seed: int, epoch: int) -> list[np.ndarray]:
    assert split.targets is not None
    rng = np.random.default_rng([seed, epoch])
    input_lengths, target_lengths = split.lengths, split.targets.lengths
    max_lengths = np.maximum(input_lengths, target_lengths)
    pool_count = -(-len(split) // _MAX_POOL_SIZE)
    batch_size, slices = budget.batch_size or DEFAULT_BATCH_SIZE, []
    for pool in np.array_split(rng.permutation(len(split)), pool_count):
        pool = pool[np.lexsort((input_lengths[pool] - target_lengths[pool], max_lengths[pool]))]
        if budget.batch_tokens:
            slices += _batch_by_tokens(pool, max_lengths, budget.batch_tokens // SLICES_PER_BATCH)
        else:
            slice_size = -(-batch_size // SLICES_PER_BATCH)
            slices += np.split(pool, range(slice_size, len(pool), slice_size))
    slices = [slices[index] for index in rng.permutation(len(slices))]
    if budget.batch_tokens:
        return _join_slices(slices, max_lengths, budget.batch_tokens)
    return np.split(np.concatenate(slices), range(batch_size, len(split), batch_size))


def _join_slices(slices: list[np.ndarray], lengths: np.ndarray, max_tokens: int) -> list[np.ndarray]:
    """Join consecutive slices, each padded by itself, into batches of at most `max_tokens` positions."""
    batches: list[list[np.ndarray]] = []
    token_count = max_tokens
    for indices in slices:
        slice_tokens = len(indices) * lengths[indices[-1]]
        if token_count + slice_tokens > max_tokens:
            batches.append([])
            token_count = 0
        batches[-1].append(indices)
        token_count += slice_tokens
    return [np.concatenate(batch) for batch in batches]


def _batch_by_tokens(indices: np.ndarray, lengths: np.ndarray, max_tokens: int) -> list[np.ndarray]:
    """Divide `indices`, sorted by ascending length, into batches of at most `max_tokens` padded positions.

    An example that is longer than `max_tokens` gets a batch of its own.
    """
    batches, start = [], 0
    while start < len(indices):
        candidate_lengths = lengths[indices[start : start + max_tokens // lengths[indices[start]] + 1]]
        padded_sizes = candidate_lengths * np.arange(1, len(candidate_lengths) + 1)
        batch_size = max(1, int((padded_sizes <= max_tokens).sum()))
        batches.append(indices[start : start + batch_size])
        start += batch_size
    return batches
