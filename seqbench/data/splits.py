"""Training, validation and test splits without data leakage."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
lazy import regex
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from seqbench.errors import InputError
from seqbench.task import Example, Source, Target


class Splits(NamedTuple):
    train: list[Example]
    validation: list[Example]
    test: list[Example]


def split(
    examples: Sequence[Example],
    *,
    validation: float = 0.1,
    test: float = 0.1,
    groups: Sequence[Hashable] | None = None,
    stratify: bool = False,
    seed: int = 0,
    ignore_punctuation: bool = False,
) -> Splits:
    """Split at random. Examples whose sources are equal, ignoring case and whitespace, stay in one split.

    Args:
        examples: The examples. Each split preserves their order.
        validation: The approximate fraction for validation. May be 0.
        test: The approximate fraction for testing. May be 0.
        groups: One key per example. Examples with equal keys stay in one split; the empty string is no group.
            The default is each example's `group`.
        stratify: Preserve the distribution of targets in each split, with at least one of each target in training.
        seed: The random seed.
        ignore_punctuation: Also keep together the texts that differ in punctuation, as for a user's own file.
    """
    fractions = (1 - validation - test, validation, test)
    split_indices = [index for index, fraction in enumerate(fractions) if fraction > 0]
    groups = groups or ["" if example.group is None else example.group for example in examples]
    get_key = get_near_duplicate_key if ignore_punctuation else _normalize_source
    components = _find_connected_components((get_key(example.source) for example in examples), groups, len(examples))
    if len(components) < len(split_indices):
        raise InputError(
            f"{len(examples):,} examples have only {len(components)} distinct inputs or groups, too few for "
            f"{len(split_indices)} splits. Add data, choose another `group`, or pass `validation` and `test` files."
        )
    random.Random(seed).shuffle(components)
    strata: dict[Target | None, list[list[int]]] = defaultdict(list)
    for component in components:
        target = examples[component[0]].target
        is_stratified = stratify and all(examples[index].target == target for index in component)
        strata[target if is_stratified else None].append(component)

    # A stratum's first component goes to training, and each other one to the split with the largest deficit.
    # Deficits carry over between strata, so that rounding in small strata favours no split.
    assignments: list[list[list[int]]] = [[], [], []]
    deficits = [0.0, 0.0, 0.0]
    for stratum in strata.values():
        for position, component in enumerate(stratum):
            size = len(component)
            deficits = [deficit + fraction * size for deficit, fraction in zip(deficits, fractions, strict=True)]
            split_index = max(split_indices, key=deficits.__getitem__) if position else 0
            deficits[split_index] -= size
            assignments[split_index].append(component)
    for split_index in split_indices:
        if not assignments[split_index]:
            assignments[split_index].append(max(assignments, key=len).pop())
    example_indices = (sorted(index for component in assigned for index in component) for assigned in assignments)
    return Splits(*([examples[index] for index in indices] for indices in example_indices))


def split_in_order(examples: Sequence[Example], *, validation: float = 0.05, test: float = 0.05) -> Splits:
    """Split into contiguous ranges: training, validation, test. For running text, where adjacent examples leak.

    Args:
        examples: The examples, in the order of the text.
        validation: The fraction for validation. May be 0.
        test: The fraction for testing. May be 0.
    """
    validation_count, test_count = (
        max(1, round(fraction * len(examples))) if fraction else 0 for fraction in (validation, test)
    )
    test_start = len(examples) - test_count
    validation_start = test_start - validation_count
    if validation_start < 1:
        raise InputError(f"{len(examples)} text chunks are too few to split. Add text, or decrease `window`.")
    return Splits(
        list(examples[:validation_start]), list(examples[validation_start:test_start]), list(examples[test_start:])
    )


def merge_references(examples: Sequence[Example]) -> list[Example]:
    """Return one example per distinct source, with all of that source's targets as references.

    Args:
        examples: A validation or test split. Sources are compared ignoring case and whitespace.
    """
    examples_by_source: dict[Hashable, list[Example]] = defaultdict(list)
    for example in examples:
        examples_by_source[_normalize_source(example.source)].append(example)
    merged_examples = []
    for duplicates in examples_by_source.values():
        target, *alternatives = dict.fromkeys(reference for example in duplicates for reference in example.references)
        merged_examples.append(Example(duplicates[0].source, target, tuple(alternatives), duplicates[0].group))
    return merged_examples


def count_duplicates(train: Iterable[Source], held_out: Iterable[Source], get_key: Callable[[Source], Hashable]) -> int:
    """Count the `held_out` inputs whose key equals that of an input in `train`."""
    train_keys = set(map(get_key, train))
    return sum(get_key(source) in train_keys for source in held_out)


def get_near_duplicate_key(source: Source) -> Hashable:
    """Return a key that is equal for texts that differ only in case, spacing or punctuation.

    Punctuation counts where it is the data: between digits, and in a text that consists mostly of it.
    """
    key = _normalize_source(source)
    if not isinstance(key, str):
        return key
    letters = _compile_separator_pattern().sub("", key)
    return letters if 3 * len(letters) > len(key) else key


@cache
def _compile_separator_pattern() -> regex.Pattern[str]:
    return regex.compile(r"[\p{P} ](?!(?<=\d.)[\p{P} ]{0,2}\d)")


def _normalize_source(source: Source) -> Hashable:
    if isinstance(source, np.ndarray):
        return source.tobytes()
    return " ".join(source.split() if isinstance(source, str) else source).casefold()


def _find_connected_components(
    source_keys: Iterable[Hashable], groups: Sequence[Hashable] | None, example_count: int
) -> list[list[int]]:
    """Return the sets of example indices that equal sources or equal groups connect. An empty key connects nothing.

    Components are ordered by their lowest index, so a seeded shuffle does not depend on scipy's numbering.
    """
    edges = []
    for keys in (source_keys, groups or ()):
        first_indices: dict[Hashable, int] = {}
        for index, key in enumerate(keys):
            if key != "" and (first_index := first_indices.setdefault(key, index)) != index:
                edges.append((first_index, index))
    if not edges:  # avoids importing scipy
        return [[index] for index in range(example_count)]
    graph = coo_array((np.ones(len(edges)), np.array(edges).T), shape=(example_count, example_count))
    _, labels = connected_components(graph, directed=False)
    components = defaultdict(list)
    for index, label in enumerate(labels.tolist()):
        components[label].append(index)
    return list(components.values())
