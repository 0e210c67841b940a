"""Computes each figure's caption from its data: what the chart shows for these engines, or that it shows nothing.

A caption describes means. It is no significance test, so it calls an effect absent below a fixed threshold.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from statistics import correlation, fmean, median
from typing import Any

from seqbench.analysis.comparison import ExperimentResults, get_metric_sign
from seqbench.formatting import format_list, format_number, format_score, is_percentage
from seqbench.store.records import AttentionMap, MetricInfo

MIN_EFFECT_POINTS = 5
"""The smallest change in a percentage that a caption calls an effect."""
MIN_EFFECT_FRACTION = 0.1
"""The same for any other value, relative to its size."""
VANISHING_GRADIENT = 0.01
"""A gradient vanishes if its norm far from the input's end is below this fraction of the largest norm."""
MIN_FOCUS_PERCENT = 40
"""An attention head is focused if each row's largest weight is at least this, on average."""
MIN_ALIGNMENT_CORRELATION = 0.8
"""A head moves in one direction if the rank correlation of a row with its most attended position is at least this."""

type Curves = Mapping[str, Mapping[Any, Sequence[float]]]
"""Label -> x -> the y value of each seed."""


def describe_length_curves(curves: Curves, metric: MetricInfo, is_shaded: bool) -> str:
    """Say which engines score worse on the longest inputs than on the shortest."""
    ends = {label: (means[0], means[-1]) for label, means in _compute_means(curves).items()}
    losses = {label: get_metric_sign(metric) * (first - last) for label, (first, last) in ends.items()}
    worse = [label for label in _sort_labels(losses)[::-1] if losses[label] > 0 and _is_effect(*ends[label], metric)]

    def format_change(label: str) -> str:
        return f"{label} ({' → '.join(format_score(score, metric) for score in ends[label])})"

    if not worse:
        text = "No engine is clearly worse on the longest inputs than on the shortest: this task does not show a cost "
        text += "of length."
    elif len(worse) == len(ends) > 1:
        labels = _sort_labels({label: get_metric_sign(metric) * last for label, (_, last) in ends.items()})
        extremes = _format_extremes(labels, lambda label: format_score(ends[label][1], metric))
        text = (
            f"Every engine is worse on the longest inputs than on the shortest. On the longest, scores go {extremes}."
        )
    else:
        text = f"Worse on the longest inputs than on the shortest: {format_list(map(format_change, worse), 4)}."
        if others := [label for label in ends if label not in worse]:
            text += f" Not clearly worse: {format_list(others)}."
    return f"{text} Shaded lengths are longer than any training input." if is_shaded else text


def describe_gradients(experiments: Sequence[ExperimentResults]) -> str:
    """Say whose gradient vanishes. `experiments` are in chronological order."""
    gradients = {each: [probes.gradient for probes in each.probes if probes.gradient] for each in experiments}
    norms = {each.label: fmean(map(compute_long_range_gradient, seeds)) for each, seeds in gradients.items() if seeds}
    labels = _sort_labels(norms)
    extremes = _format_extremes(labels, lambda label: f"{norms[label]:.2g}")
    text = f"Over the farthest quarter of the input, the norm is {extremes}."
    if vanishing := [label for label in labels if norms[label] < VANISHING_GRADIENT]:
        text += f" It vanishes (below {VANISHING_GRADIENT}) for {format_list(vanishing)}."
    else:
        text += f" None is below {VANISHING_GRADIENT}: this task does not show a vanishing gradient."
    oldest = next(iter(norms))
    if weaker := [label for label in labels if norms[label] < (1 - MIN_EFFECT_FRACTION) * norms[oldest]]:
        text += f" The oldest engine, {oldest}, keeps more of it than {format_list(weaker)}."
    return text


def describe_validation_scores(curves: Curves, metric: MetricInfo) -> str:
    """Say which engine leads at its first and last validation, and which still improve."""
    sign, means = get_metric_sign(metric), _compute_means(curves)
    first_leader = _sort_labels({label: sign * scores[0] for label, scores in means.items()})[-1]
    leader = _sort_labels({label: sign * scores[-1] for label, scores in means.items()})[-1]
    text = f"{leader} ends {'best, ' if len(means) > 1 else ''}at {format_score(means[leader][-1], metric)}"
    text += "." if means[leader][0] == means[first_leader][0] else f"; {first_leader} led at the first validation."
    ends = {label: scores[-2:] for label, scores in means.items() if len(scores) > 1}
    if improving := [
        label
        for label, (before, last) in ends.items()
        if sign * (last - before) > 0 and _is_effect(before, last, metric)
    ]:
        return f"{text} Still improving in the last interval: {format_list(improving)}."
    return f"{text} No score improves clearly in the last interval." if ends else text


def describe_losses(curves: Curves, is_fixed_sample: bool) -> str:
    """Say which loss is lowest halfway and at the end and, if batch noise cannot cause it, which rises again."""
    means = _compute_means(curves)
    leader = _sort_labels({label: losses[-1] for label, losses in means.items()})[0]
    halfway_leader = _sort_labels({label: losses[(len(losses) - 1) // 2] for label, losses in means.items()})[0]
    text = f"{leader} ends {'lowest, ' if len(means) > 1 else ''}at {format_number(means[leader][-1])}"
    text += "." if leader == halfway_leader else f"; {halfway_leader} was lowest halfway."
    rising = [label for label, losses in means.items() if losses[-1] > (1 + MIN_EFFECT_FRACTION) * min(losses)]
    if rising and is_fixed_sample:
        text += f" The loss rises again from its minimum for {format_list(rising)}."
    return text


def describe_learning_rates(curves: Curves, metric: MetricInfo) -> str:
    """Say how much is lost at the rates next to the best, and whose best rate is at the edge of its search."""
    sign, losses, at_edge = get_metric_sign(metric), {}, []
    for label, scores in _compute_means(curves).items():
        best = max(range(len(scores)), key=[sign * score for score in scores].__getitem__)
        if len(scores) > 1:
            losses[label] = max(abs(scores[best] - score) for score in scores[max(0, best - 1) : best + 2])
        if best in (0, len(scores) - 1):
            at_edge.append(label)
    if not losses:
        return "Each engine has a score at one rate only."
    extremes = _format_extremes(_sort_labels(losses), lambda label: format_score(losses[label], metric))
    text = f"The worse of the rates next to the best costs {extremes}."
    return f"{text} The best is the first or last rate shown for {format_list(at_edge)}." if at_edge else text


def describe_sweep(curves: Curves, metric: MetricInfo, x_title: str) -> str:
    """Say where each series is best and worst, unless its means differ no more than its seeds do."""
    effects, flat_labels = [], []
    for label, series in _drop_non_finite(curves).items():
        means = {x: get_metric_sign(metric) * fmean(scores) for x, scores in series.items()}
        worst, best = min(means, key=means.__getitem__), max(means, key=means.__getitem__)
        if means[best] - means[worst] > max(max(series[x]) - min(series[x]) for x in (worst, best)):
            points = (f"{format_score(fmean(series[x]), metric)} at {format_x_value(x)}" for x in (worst, best))
            effects.append(f"{label} from {' to '.join(points)}")
        else:
            flat_labels.append(label)
    sentences = [f"From the worst to the best {x_title}: {format_list(effects, 4)}."] if effects else []
    if flat_labels:
        sentences.append(f"For {format_list(flat_labels)}, this sweep shows no effect beyond the spread over seeds.")
    return " ".join(sentences)


def describe_training_times(experiments: Sequence[ExperimentResults]) -> str:
    """Say which engines train fastest and slowest, if all were timed in one environment."""
    if not share_environment(experiments):
        return "These runs come from different environments, so their times are not comparable."
    seconds = {each.label: [outcome.train_seconds for outcome in each.outcomes.values()] for each in experiments}
    labels = _sort_labels({label: median(values) for label, values in seconds.items()})
    extremes = _format_extremes(labels, lambda label: f"{format_median(seconds[label])} s")
    text = f"Training takes {extremes}."
    if len(labels) > 1 and max(seconds[labels[0]]) >= min(seconds[labels[-1]]):
        text += " Their ranges overlap: these timings do not show which is faster."
    return text


def describe_growth(curves: Curves) -> str:
    """Say by what factor each curve grows from its smallest to its largest x."""
    factors = {label: means[-1] / means[0] for label, means in _compute_means(curves).items() if means[0]}
    growing = [label for label in _sort_labels(factors)[::-1] if factors[label] > 1 + MIN_EFFECT_FRACTION]
    sentences = []
    if growing:
        items = (f"{factors[label]:.1f}× for {label}" for label in growing)
        sentences.append(f"From the shortest to the longest length, it grows {format_list(items, 6)}.")
    if constant := [label for label in factors if label not in growing]:
        sentences.append(f"It does not grow for {format_list(constant)}.")
    return " ".join(sentences)


def describe_attention(layer: AttentionMap) -> str:
    """Say how focused the most focused head is and, for cross-attention, in which direction it reads the input."""
    focus = [fmean(map(max, matrix)) for matrix in layer.percent]
    subject = f"Head {focus.index(max(focus)) + 1}, the most focused," if len(focus) > 1 else "It"
    text = f"{subject} puts {max(focus):.0f}% of a row's weight on one position, on average."
    if not layer.name.startswith("cross"):
        return text
    heads_by_direction = defaultdict(list)
    for head, matrix in enumerate(layer.percent):
        positions = [row.index(max(row)) for row in matrix[:-1]]  # the last row only ends the output
        if focus[head] >= MIN_FOCUS_PERCENT and len(set(positions)) > 2:
            rank_correlation = correlation(range(len(positions)), positions, method="ranked")
            if abs(rank_correlation) >= MIN_ALIGNMENT_CORRELATION:
                heads_by_direction["left to right" if rank_correlation > 0 else "right to left"].append(str(head + 1))
    for direction, heads in heads_by_direction.items():
        noun = "heads" if len(heads) > 1 else "head"
        text += f" The focus moves {direction} through the input"
        text += f" in {noun} {format_list(heads, 8)}." if len(focus) > 1 else "."
    return text if heads_by_direction else f"{text} This example shows no steady movement through the input."


def describe_positions(vectors: Sequence[Sequence[float]]) -> str:
    """Compare the distance between neighbouring position vectors with that between the first and the last."""
    if len(vectors) < 2:
        return ""
    neighbor_distance = fmean(math.dist(*pair) for pair in pairwise(vectors))
    return (
        f"In these dimensions, neighbouring positions are {neighbor_distance:.2g} apart, and positions 0 and "
        f"{len(vectors) - 1} are {math.dist(vectors[0], vectors[-1]):.2g} apart."
    )


def compute_long_range_gradient(norms: Sequence[float]) -> float:
    """Return the mean of the relative gradient `norms` over the quarter of the input that is farthest from its end."""
    return fmean(norms[-max(1, len(norms) // 4) :])


def share_environment(experiments: Iterable[ExperimentResults]) -> bool:
    """Return whether all completed runs of `experiments` had the same device, hardware and library versions."""
    records = (run.record for experiment in experiments for run in experiment.completed_runs)
    return len({(record.device, frozenset(record.environment.items())) for record in records}) <= 1


def format_median(values: Sequence[float]) -> str:
    """Format the median of `values`, with their range in brackets if they differ."""
    middle, low, high = (format_number(value) for value in (median(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low}–{high})"


def format_x_value(x: float | str) -> str:
    return x if isinstance(x, str) else f"{x:,}" if isinstance(x, int) else format_number(x)


def _drop_non_finite(curves: Curves) -> Curves:
    finite_curves = {
        label: {x: finite for x, values in series.items() if (finite := list(filter(math.isfinite, values)))}
        for label, series in curves.items()
    }
    return {label: series for label, series in finite_curves.items() if series}


def _compute_means(curves: Curves) -> dict[str, list[float]]:
    return {label: list(map(fmean, series.values())) for label, series in _drop_non_finite(curves).items()}


def _sort_labels(values: Mapping[str, float]) -> list[str]:
    return sorted(values, key=values.__getitem__)


def _format_extremes(labels: Sequence[str], format_value: Callable[[str], str]) -> str:
    """Format the values of the first and the last of `labels`: "from 1 for a to 2 for b"."""
    first, last = (f"{format_value(label)} for {label}" for label in (labels[0], labels[-1]))
    return first if len(labels) == 1 else f"from {first} to {last}"


def _is_effect(first: float, second: float, metric: MetricInfo) -> bool:
    threshold = MIN_EFFECT_POINTS if is_percentage(metric) else MIN_EFFECT_FRACTION * max(abs(first), abs(second))
    return abs(first - second) >= threshold
