"""Encodes a `Dataset` as arrays. A task is encoded once, and every engine gets the same arrays."""

import hashlib
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqbench.data.preprocessor import IGNORE_INDEX, AlignedSubwords, Preprocessor, ScaledWindows
from seqbench.data.ragged import Ragged
from seqbench.data.splits import count_duplicates, get_near_duplicate_key
from seqbench.data.tokenizers import Tokenizer
from seqbench.errors import InputError
from seqbench.task import Dataset, Example, Shape, Source

_HASH_CHUNK_SIZE = 10_000
"""Examples per hash update. Changing it changes the digest of every larger data set."""


@dataclass(frozen=True)
class EncodedSplit:
    sources: Ragged | None
    """None for a language model."""
    targets: Ragged | None
    """None for unlabelled data, as in prediction."""
    examples: Sequence[Example] = ()
    """The original examples, as references for scoring. Empty in the training split."""
    task_split: EncodedSplit | None = None
    """With a pretrained tokenizer: this split in the task's tokenization, which determines batches and length bins."""

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def lengths(self) -> np.ndarray:
        """The length of each model input: the source, or the target for a language model."""
        inputs = self.targets if self.sources is None else self.sources
        assert inputs is not None
        return inputs.lengths


@dataclass(frozen=True)
class EncodedDataset:
    preprocessor: Preprocessor
    train: EncodedSplit
    validation: EncodedSplit
    test: EncodedSplit
    max_length_override: int | None = None
    """Overrides `max_length`, which must be equal for a pretraining stage and all of its downstream tasks."""

    @property
    def max_length(self) -> int:
        """The number of positions that a model must support."""
        if self.max_length_override:
            return self.max_length_override
        max_input_length = max(int(split.lengths.max()) for split in (self.train, self.validation, self.test))
        if self.preprocessor.shape != Shape.N_TO_M:
            return max_input_length
        # Test targets are never teacher-forced, so their lengths do not count.
        max_target_length = max(
            int(split.targets.lengths.max()) for split in (self.train, self.validation) if split.targets
        )
        output_limit = int(self.preprocessor.compute_output_limits(np.array([max_input_length]))[0])
        return max_input_length + max(max_target_length, output_limit)

    def with_task_batching(self, task_data: EncodedDataset) -> EncodedDataset:
        """Return a copy that is batched exactly like `task_data`, the same examples in the task's tokenization."""
        return EncodedDataset(
            self.preprocessor,
            replace(self.train, task_split=task_data.train),
            replace(self.validation, task_split=task_data.validation),
            replace(self.test, task_split=task_data.test),
        )


def encode_dataset(dataset: Dataset, tokenizer: Tokenizer | None = None) -> EncodedDataset:
    """Fit a preprocessor on the training split, and encode every split. A given `tokenizer` replaces a fitted one."""
    _validate_dataset(dataset)
    preprocessor = Preprocessor.fit(dataset) if tokenizer is None else Preprocessor.from_tokenizer(tokenizer, dataset)
    train, validation, test = (
        encode_split(preprocessor, examples) for examples in (dataset.train, dataset.validation, dataset.test)
    )
    if dataset.shape == Shape.N_TO_M and train.targets:
        preprocessor = preprocessor.fit_output_limits(train.lengths, train.targets.lengths)
    return EncodedDataset(preprocessor, replace(train, examples=()), validation, test)


def _validate_dataset(dataset: Dataset) -> None:
    for split_name in ("train", "validation", "test"):
        if not len(getattr(dataset, split_name)):
            raise InputError(f"the {split_name} split is empty.")
    if not dataset.metrics:
        raise InputError("Dataset.metrics is empty: at least one metric name is required.")


def encode_split(preprocessor: Preprocessor, examples: Sequence[Example]) -> EncodedSplit:
    sources = None
    if preprocessor.source is not None:
        sources = preprocessor.encode_sources([example.source for example in examples])
    if isinstance(sources, ScaledWindows):
        return EncodedSplit(sources, sources.scale_futures([example.target for example in examples]), examples)
    targets = preprocessor.encode_targets([example.target for example in examples])
    words = sources.word_starts if isinstance(sources, AlignedSubwords) else sources
    if preprocessor.shape == Shape.N_TO_N and words:
        mismatch_indices = np.flatnonzero(words.lengths != targets.lengths)
        if mismatch_indices.size:
            example = examples[int(mismatch_indices[0])]
            raise InputError(
                f"tagging requires one tag per token, but source {example.source!r} has target {example.target!r}."
            )
    if (targets.lengths == 0).any():
        raise InputError("an example's target has no tokens.")
    if isinstance(sources, AlignedSubwords):
        targets = sources.align_labels(targets, IGNORE_INDEX)
    return EncodedSplit(sources, targets, examples)


def has_text_sources(dataset: Dataset) -> bool:
    return not any(isinstance(example.source, np.ndarray) for example in dataset.train[:1])


def limit_examples(dataset: Dataset, max_count: int | None) -> Dataset:
    """Subsample the training split to `max_count` examples, deterministically. Smaller samples nest in larger ones."""
    if max_count is None or max_count >= len(dataset.train):
        return dataset
    indices = np.sort(np.random.default_rng(0).permutation(len(dataset.train))[:max_count])
    return replace(dataset, train=[dataset.train[index] for index in indices.tolist()])


def index_groups(examples: Sequence[Example]) -> list[int]:
    """Return the index of each example's group, by first occurrence. Empty if no two examples share a group."""
    indices: dict[Hashable, int] = {}
    keys = ((position,) if example.group is None else example.group for position, example in enumerate(examples))
    group_indices = [indices.setdefault(key, len(indices)) for key in keys]
    return group_indices if len(indices) < len(examples) else []


def hash_dataset(dataset: Dataset) -> str:
    """Return a digest of the shape, of the content, order and split of every example, and of the test groups."""
    hasher = hashlib.sha256(dataset.shape.encode())
    for examples in (dataset.train, dataset.validation, dataset.test):
        hasher.update(b"split")
        for start in range(0, len(examples), _HASH_CHUNK_SIZE):
            chunk = examples[start : start + _HASH_CHUNK_SIZE]
            rows = [(_get_hashable_key(example.source), example.target, example.alternatives) for example in chunk]
            hasher.update(ascii(rows).encode())
    if group_indices := index_groups(dataset.test):
        hasher.update(ascii(group_indices).encode())
    return hasher.hexdigest()[:16]


def count_overlap(dataset: Dataset, exact: bool = True) -> int:
    """Count the test inputs that occur in the training split. Unless `exact`, count near-duplicates too."""
    input_field = "target" if dataset.shape == Shape.LANGUAGE_MODEL else "source"
    train, test = ([getattr(example, input_field) for example in split] for split in (dataset.train, dataset.test))
    return count_duplicates(train, test, _get_hashable_key if exact else get_near_duplicate_key)


def _get_hashable_key(source: Source) -> Hashable:
    if isinstance(source, np.ndarray):
        return source.shape, hashlib.sha256(source.tobytes()).hexdigest()
    return source
