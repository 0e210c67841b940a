"""Detects examples that are overlapping windows of a longer series, and splits them in time order.

A random split would put near-copies of each test window, and often its target, in the training split.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from seqbench.data.splits import Splits, split_in_order
from seqbench.task import Example

_MIN_OVERLAP = 2
"""The fewest steps that two windows must share."""
_PROBE_COUNT = 64
"""The number of windows from which the stride is estimated."""


def split_windows(examples: Sequence[Example], validation: float, test: float) -> Splits | None:
    """Split overlapping windows in time order, whatever their row order. Return None if `examples` are not windows."""
    series: list[Any] = [example.source for example in examples]
    if not isinstance(series[0], np.ndarray) or not (stride := _estimate_stride(series)):
        return None
    successors = _link_windows(series, stride)
    if _is_newest_first(examples, series, successors):
        successors = {later: earlier for earlier, later in successors.items()}
    if all(earlier < later for earlier, later in successors.items()):
        order = list(range(len(examples)))
    else:
        order = _follow_links(successors, len(examples))
    # If each recording has one class, the end of the file would hold only the last class.
    is_stratified = isinstance(examples[0].target, str) and all(
        examples[earlier].target == examples[later].target for earlier, later in successors.items()
    )
    strata = defaultdict(list)
    for index in order:
        strata[examples[index].target if is_stratified else None].append(examples[index])
    splits = Splits([], [], [])
    for stratum in strata.values():
        parts = split_in_order(stratum, validation=validation, test=test) if len(stratum) > 3 else (stratum, [], [])
        for subset, part in zip(splits, parts, strict=True):
            subset.extend(part)
    return splits


def _estimate_stride(series: list[np.ndarray]) -> int | None:
    """Return the shift at which most windows continue in another one, or None if there is none."""
    indices_by_start = defaultdict(list)
    for index, values in enumerate(series):
        indices_by_start[values[:_MIN_OVERLAP].tobytes()].append(index)

    def find_shift(values: np.ndarray) -> int | None:
        for shift in range(1, len(values) - _MIN_OVERLAP + 1):
            tail = values[shift:]
            # A start that many windows have, such as zeros, identifies none of them.
            indices = indices_by_start.get(tail[:_MIN_OVERLAP].tobytes(), [])[:1000]
            if indices and (tail != tail[0]).any():
                tail_bytes = tail.tobytes()
                if any(series[index][: len(tail)].tobytes() == tail_bytes for index in indices):
                    return shift
        return None

    probes = series[:: 1 + len(series) // _PROBE_COUNT]
    shift_counts = Counter(filter(None, map(find_shift, probes)))
    stride, count = max(shift_counts.items(), key=lambda item: item[1], default=(0, 0))
    if count < max(3, len(probes) / 3):
        return None
    # Short series of few distinct values overlap by chance, and then so do their reversals.
    chance_count = sum(find_shift(values[::-1]) == stride for values in probes)
    return stride if count > 3 * chance_count else None


def _link_windows(series: list[np.ndarray], stride: int) -> dict[int, int]:
    """Map the index of each window to that of the window that starts `stride` steps later. The map is one-to-one."""
    unlinked_indices = defaultdict(list)
    for index in reversed(range(len(series))):
        unlinked_indices[series[index][:-stride].tobytes()].append(index)
    successors = {}
    for index, values in enumerate(series):
        candidates = unlinked_indices.get(values[stride:].tobytes(), [])
        while candidates and candidates[-1] <= index and len(candidates) > 1:
            candidates.pop()  # among equal windows, prefer the next row
        if candidates and candidates[-1] != index:
            successors[index] = candidates.pop()
    return successors


def _is_newest_first(examples: Sequence[Example], series: list[np.ndarray], successors: dict[int, int]) -> bool:
    """Whether steps run backwards in time, as in lag1, lag2, ... A target becomes the next window's newest step."""
    if isinstance(examples[0].target, float):
        targets = np.array([example.target for example in examples], np.float32)
        forward_count = sum(targets[first] in series[second][-1] for first, second in successors.items())
        backward_count = sum(targets[second] in series[first][0] for first, second in successors.items())
        if max(forward_count, backward_count) > 0.9 * len(successors):
            return backward_count > forward_count
    return sum(second < first for first, second in successors.items()) > 0.9 * len(successors)


def _follow_links(successors: dict[int, int], count: int) -> list[int]:
    """Return `range(count)`, reordered so that each index is followed by its successor."""
    linked_indices = set(successors.values())
    order: dict[int, None] = {}
    for start in sorted(range(count), key=linked_indices.__contains__):
        index: int | None = start
        while index is not None and index not in order:
            order[index] = None
            index = successors.get(index)
    return list(order)
