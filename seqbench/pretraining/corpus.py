"""Builds the pretraining corpus, and decontaminates it of the tasks' validation and test examples."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from seqbench.errors import InputError
from seqbench.task import Dataset, Example, Shape

_MIN_SUBSTRING_LENGTH = 16
"""In normalized characters. A shorter example occurs in any text by chance, so it matches only a whole line."""
_PASSAGE_LENGTH = 64
"""A longer example is matched in passages of this many characters, so that a partial overlap is detected too."""
_VALIDATION_STRIDE = 50


def build_corpus(corpus: Dataset, task_datasets: Sequence[Dataset], task_inputs: bool) -> Dataset:
    """Return the decontaminated pretraining corpus, with a new validation split.

    Args:
        corpus: A language-model dataset. Only its training split is used.
        task_datasets: The fine-tuning datasets. Text that overlaps their validation or test examples is removed.
        task_inputs: Whether to add the unlabelled training inputs of `task_datasets`.
    """
    if corpus.shape != Shape.LANGUAGE_MODEL:
        raise InputError(f"pretraining needs raw text from a language-model task, but this task is {corpus.shape}.")
    held_out_texts = [
        text
        for dataset in task_datasets
        for example in (*dataset.validation, *dataset.test)
        for text in _get_example_texts(example, dataset.shape)
    ]
    segments = [str(example.target) for example in corpus.train]
    if task_inputs:
        inputs = (_get_example_texts(e, dataset.shape)[0] for dataset in task_datasets for e in dataset.train)
        segments += dict.fromkeys(filter(None, inputs))
    examples = [Example("", text) for text in remove_contaminated_segments(segments, held_out_texts) if text.strip()]
    if len(examples) < 2:
        raise InputError(
            "fewer than 2 text segments remain after removing the tasks' validation and test examples. "
            "Use another corpus."
        )
    note = f"{len(segments) - len(examples):,} text segments were removed for overlapping a validation or test example."
    # The corpus's validation split may also be a task's, so hold out part of the training text instead.
    validation = examples[::_VALIDATION_STRIDE]
    del examples[::_VALIDATION_STRIDE]
    return replace(corpus, train=examples, validation=validation, test=(), notes=(*corpus.notes, note))


def remove_contaminated_segments(segments: Sequence[str], held_out_texts: Iterable[str]) -> list[str]:
    """Return the `segments` that overlap none of `held_out_texts`, even across segment boundaries.

    Matching ignores case, whitespace and punctuation.
    """
    passages_by_prefix, short_texts = defaultdict(set), set()
    for text in held_out_texts:
        normalized_text = _normalize_text(text)
        if len(normalized_text) < _MIN_SUBSTRING_LENGTH:
            short_texts.add(normalized_text or text.strip())
        else:
            for passage in _split_passages(normalized_text):
                passages_by_prefix[passage[:_MIN_SUBSTRING_LENGTH]].add(passage)
    short_texts.discard("")

    normalized_segments = [_normalize_text(segment) for segment in segments]
    corpus_text, segment_ends = "".join(normalized_segments), np.cumsum(list(map(len, normalized_segments)))
    is_contaminated = np.array(
        [
            any((_normalize_text(line) or line.strip()) in short_texts for line in segment.split("\n"))
            for segment in segments
        ]
    )
    for start in range(len(corpus_text)):
        for passage in passages_by_prefix.get(corpus_text[start : start + _MIN_SUBSTRING_LENGTH], ()):
            if corpus_text.startswith(passage, start):
                first, last = np.searchsorted(segment_ends, [start, start + len(passage) - 1], side="right")
                is_contaminated[first : last + 1] = True
    return [segment for segment, is_removed in zip(segments, is_contaminated, strict=True) if not is_removed]


def _get_example_texts(example: Example, shape: Shape) -> list[str]:
    """Return the input text (empty for vectors), followed by the references if they are text rather than labels."""
    if shape == Shape.LANGUAGE_MODEL:
        return [str(example.target)]
    source = example.source
    input_text = "" if isinstance(source, np.ndarray) else source if isinstance(source, str) else " ".join(source)
    return [input_text, *map(str, example.references)] if shape == Shape.N_TO_M else [input_text]


def _normalize_text(text: str) -> str:
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", text).casefold())


def _split_passages(text: str) -> Iterator[str]:
    yield text[-_PASSAGE_LENGTH:]
    for start in range(0, len(text) - _PASSAGE_LENGTH, _PASSAGE_LENGTH):
        yield text[start : start + _PASSAGE_LENGTH]
