"""Confidence intervals that cover both the variance across seeds and the sampling of test examples.

The method is Welch's t-test over seeds, plus a variance term for the test set. Two engines are scored on the same
examples, so that term is paired for a difference. The intervals accept leading batch dimensions, for simulations.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

ALPHA = 0.05
POWER = 0.8
MAX_SEEDS = 1000
UNBOUNDED = (-math.inf, math.inf)

type Batched = Any
"""A float, or an array with one for each index of the batch dimensions."""


class VarianceTerm(NamedTuple):
    """One independent component of an estimate's variance."""

    variance: Batched
    degrees_of_freedom: float


@dataclass(frozen=True)
class ScoreSample:
    """One engine's scores on one task, from two or more seeds."""

    seed_scores: np.ndarray  # [..., seeds]
    example_means: np.ndarray  # [..., examples], averaged over seeds
    residual_variance: Batched
    """Variance of an example's score across seeds: the part of `example_means` that more seeds would average out."""
    groups: np.ndarray  # [examples]
    """The index of each example's sampling unit. Every index up to the largest occurs."""
    bounds: tuple[float, float]
    """The range of the metric."""
    is_proportion: bool
    """Whether every example scores one of the two `bounds`."""

    @classmethod
    def from_scores(
        cls,
        seed_scores: ArrayLike,
        example_scores: ArrayLike,
        groups: Sequence[int] = (),
        bounds: tuple[float, float] = UNBOUNDED,
    ) -> Self:
        """Summarize `seed_scores` [..., seeds] and `example_scores` [..., seeds, examples].

        Without `groups`, each example is a sampling unit.
        """
        matrix = np.asarray(example_scores)
        return cls(
            seed_scores=np.asarray(seed_scores, dtype=float),
            example_means=matrix.mean(axis=-2, dtype=float),
            residual_variance=(matrix - matrix.mean(axis=-1, keepdims=True)).var(axis=-2, ddof=1).mean(axis=-1),
            groups=np.unique(groups, return_inverse=True)[1] if len(groups) else np.arange(matrix.shape[-1]),
            bounds=bounds,
            is_proportion=bool(((matrix == bounds[0]) | (matrix == bounds[1])).all()),
        )

    @property
    def seed_count(self) -> int:
        return self.seed_scores.shape[-1]

    @property
    def group_count(self) -> int:
        return int(self.groups.max()) + 1

    def compute_seed_variance(self, seed_count: int | None = None) -> VarianceTerm:
        """Return the seeds' share of the mean score's variance, extrapolated to `seed_count` seeds if given."""
        seed_count = seed_count or self.seed_count
        return VarianceTerm(self.seed_scores.var(axis=-1, ddof=1) / seed_count, seed_count - 1)


@dataclass(frozen=True)
class Interval:
    """A point estimate and its confidence interval."""

    value: Batched
    low: Batched
    high: Batched

    def clip(self, minimum: float, maximum: float) -> Interval:
        return Interval(self.value, np.maximum(self.low, minimum), np.minimum(self.high, maximum))


def compute_interval(sample: ScoreSample) -> Interval:
    """Return the 95% confidence interval of the mean score of `sample`, within its bounds.

    Near a bound the observed variance vanishes, so a metric with two bounds gets at least Wilson's interval.
    """
    example_term = _compute_example_variance(sample.example_means, sample.groups)
    mean = sample.seed_scores.mean(axis=-1)
    interval = _compute_t_interval(mean, [sample.compute_seed_variance(), example_term], ALPHA)
    minimum, maximum = sample.bounds
    if math.isfinite(scale := maximum - minimum):
        # The effective sample size is that of a binomial proportion with the observed variance (Korn and Graubard).
        proportion, variance = (mean - minimum) / scale, example_term.variance / scale**2
        size = proportion * (1 - proportion) / np.where(variance > np.finfo(float).eps ** 2, variance, np.inf)
        size = np.clip(size, sample.group_count, len(sample.groups) if sample.is_proportion else np.inf)
        low, high = (minimum + scale * bound for bound in _compute_wilson_bounds(proportion, size))
        interval = Interval(mean, np.minimum(interval.low, low), np.maximum(interval.high, high))
    return interval.clip(minimum, maximum)


def compute_paired_difference(first: ScoreSample, second: ScoreSample, *, alpha: float = ALPHA) -> Interval:
    """Return the confidence interval of the difference between two mean scores, within the possible differences.

    Args:
        first: The minuend.
        second: The subtrahend, scored on the same test examples.
        alpha: The probability that the interval misses the true difference.
    """
    terms = [first.compute_seed_variance(), second.compute_seed_variance(), _compute_paired_variance(first, second)]
    difference = first.seed_scores.mean(axis=-1) - second.seed_scores.mean(axis=-1)
    interval = _compute_t_interval(difference, terms, alpha)
    return interval.clip(first.bounds[0] - second.bounds[1], first.bounds[1] - second.bounds[0])


def compute_difference_of_means(first: ArrayLike, second: ArrayLike, *, alpha: float = ALPHA) -> Interval:
    """Return Welch's t interval of `first` minus `second`, for a measurement that has no per-example values.

    Args:
        first: One value per seed.
        second: One value per seed.
        alpha: The probability that the interval misses the true difference.
    """
    samples = [np.asarray(values, dtype=float) for values in (first, second)]
    terms = [VarianceTerm(values.var(ddof=1) / len(values), len(values) - 1) for values in samples]
    return _compute_t_interval(samples[0].mean() - samples[1].mean(), terms, alpha)


def estimate_required_seeds(
    first: ScoreSample, second: ScoreSample, effect_size: float, *, alpha: float = ALPHA
) -> int | None:
    """Power analysis: return the number of seeds per engine that detects `effect_size` with probability `POWER`.

    Args:
        first: Pilot sample of one engine.
        second: Pilot sample of the other, on the same test examples.
        effect_size: The true difference between the mean scores, in the metric's unit.
        alpha: The significance level.

    Returns:
        None if `MAX_SEEDS` seeds are not enough.
    """
    example_count, observed = len(first.example_means), _compute_paired_variance(first, second)
    reducible = sum(sample.residual_variance / sample.seed_count for sample in (first, second)) / example_count
    irreducible = max(0.0, observed.variance - reducible)
    for seed_count in range(min(first.seed_count, second.seed_count) + 1, MAX_SEEDS + 1):
        residual = (first.residual_variance + second.residual_variance) / seed_count / example_count
        terms = [
            first.compute_seed_variance(seed_count),
            second.compute_seed_variance(seed_count),
            VarianceTerm(irreducible + residual, observed.degrees_of_freedom),
        ]
        standard_error, degrees_of_freedom = _combine_variances(terms)
        critical_value = stdtrit(degrees_of_freedom, 1 - alpha / 2)
        if standard_error * (critical_value + stdtrit(degrees_of_freedom, POWER)) < abs(effect_size):
            return seed_count
    return None


def _compute_example_variance(values: np.ndarray, groups: np.ndarray) -> VarianceTerm:
    """Return the variance of the mean of `values` [..., examples], by the jackknife that deletes one group at a time.

    With one example in each group, that is the sample variance divided by the number of examples.
    """
    sizes, residuals = np.bincount(groups), values - values.mean(axis=-1, keepdims=True)
    group_sums = np.add.reduceat(residuals[..., np.argsort(groups)], sizes.cumsum() - sizes, axis=-1)
    shifts = group_sums / (len(groups) - sizes)  # of the mean, when the group is deleted
    effective_count = len(groups) ** 2 / (sizes**2).sum()  # Kish's: groups of unequal sizes count as fewer
    return VarianceTerm((shifts**2).sum(axis=-1) * (len(sizes) - 1) / len(sizes), max(1, effective_count - 1))


def _compute_paired_variance(first: ScoreSample, second: ScoreSample) -> VarianceTerm:
    term = _compute_example_variance(first.example_means - second.example_means, first.groups)
    if not (first.is_proportion and second.is_proportion):
        return term
    # Two proportions near a bound may disagree on no example. Like Bonett and Price, add one disagreement each way.
    example_weight = (first.bounds[1] - first.bounds[0]) / len(first.groups)
    return term._replace(variance=term.variance + 2 * example_weight**2)


def _compute_wilson_bounds(proportion: Batched, sample_size: Batched) -> tuple[Batched, Batched]:
    weight = ndtri(1 - ALPHA / 2) ** 2 / sample_size
    center, half_width = proportion + weight / 2, np.sqrt(weight * proportion * (1 - proportion) + weight**2 / 4)
    return (center - half_width) / (1 + weight), (center + half_width) / (1 + weight)


def _combine_variances(terms: Sequence[VarianceTerm]) -> tuple[Batched, Batched]:
    """Return the standard error of a sum of independent `terms`, and its Welch–Satterthwaite degrees of freedom."""
    total = sum(term.variance for term in terms)
    divisor = np.where(total > 0, total, 1)
    reciprocal = sum((term.variance / divisor) ** 2 / term.degrees_of_freedom for term in terms)
    return total**0.5, 1 / np.where(total > 0, reciprocal, 1)


def _compute_t_interval(estimate: Batched, terms: Sequence[VarianceTerm], alpha: float) -> Interval:
    standard_error, degrees_of_freedom = _combine_variances(terms)
    half_width = stdtrit(degrees_of_freedom, 1 - alpha / 2) * standard_error
    return Interval(estimate, estimate - half_width, estimate + half_width)
