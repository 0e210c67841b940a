"""Confidence intervals, checked against scipy and by Monte Carlo simulation."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from scipy import special, stats

from seqbench.analysis.statistics import (
    ScoreSample,
    compute_difference_of_means,
    compute_interval,
    compute_paired_difference,
    estimate_required_seeds,
)

EXAMPLE_COUNT = 1000
BENCHMARK = run_path(str(Path(__file__).parents[2] / "benchmarks/verdicts.py"))


def simulate_runs(rng, true_accuracies, shared_difficulty):
    """Simulate one run per value of `true_accuracies`, each scored on the same sample of examples.

    The variance of an example's difficulty is 60% shared by all engines, 20% per engine and 20% per seed.
    """
    example_count = len(shared_difficulty)
    engine_difficulty = 0.6**0.5 * shared_difficulty + 0.2**0.5 * rng.standard_normal(example_count)
    difficulty = engine_difficulty + 0.2**0.5 * rng.standard_normal((len(true_accuracies), example_count))
    example_scores = 100.0 * (difficulty < special.ndtri(np.asarray(true_accuracies) / 100)[:, None])
    return ScoreSample.from_scores(example_scores.mean(1), example_scores)


def create_normal_sampler(mean, std, seed_count=3):
    return lambda rng, difficulty: simulate_runs(rng, rng.normal(mean, std, seed_count).clip(1, 99), difficulty)


def estimate_rejection_rate(sample_first, sample_second, trial_count):
    rng, rejection_count = np.random.default_rng(0), 0
    for _ in range(trial_count):
        difficulty = rng.standard_normal(EXAMPLE_COUNT)
        interval = compute_paired_difference(sample_first(rng, difficulty), sample_second(rng, difficulty))
        rejection_count += interval.low > 0 or interval.high < 0
    return rejection_count / trial_count


@pytest.mark.parametrize("name", BENCHMARK["SCENARIOS"])
def test_sequential_error_rates(name):
    """The trials are few, so each target is tested against its binomial sampling error. The benchmark has more."""
    scenario = BENCHMARK["SCENARIOS"][name]
    trial_count = min(4000, 600_000 // sum(scenario.group_sizes))
    rate = BENCHMARK["simulate_scenario"](scenario, trial_count).auto
    if scenario.first.mean == scenario.second.mean:
        assert rate * trial_count <= stats.binom.ppf(0.95, trial_count, 0.06)
    else:
        assert rate >= 0.9


def create_proportion_sample(is_correct, groups=()):
    """Return three equal seeds that are right where `is_correct`."""
    scores = np.tile(100.0 * np.asarray(is_correct), (3, 1))
    return ScoreSample.from_scores(scores.mean(axis=1), scores, groups, bounds=(0, 100))


@pytest.mark.parametrize(("correct_count", "count"), [(9, 9), (0, 9), (29, 30), (15, 30), (1, 400)])
def test_proportion_interval_contains_wilson_interval(correct_count, count):
    actual = compute_interval(create_proportion_sample(np.arange(count) < correct_count))
    wilson = stats.binomtest(correct_count, count).proportion_ci(method="wilson")
    assert 0 <= actual.low <= 100 * wilson.low + 1e-9 and 100 * wilson.high - 1e-9 <= actual.high <= 100


def test_perfect_score_has_the_wilson_interval_of_its_group_count():
    actual = compute_interval(create_proportion_sample([True] * 100, np.arange(100) % 5))
    assert actual.low == pytest.approx(100 * stats.binomtest(5, 5).proportion_ci(method="wilson").low)


def test_exact_coverage_with_30_examples_at_95_percent():
    intervals = [compute_interval(create_proportion_sample(np.arange(30) < count)) for count in range(31)]
    counts = [count for count, interval in enumerate(intervals) if interval.low <= 95 <= interval.high]
    assert stats.binom.pmf(counts, 30, 0.95).sum() >= 0.95


def test_difference_of_proportions_allows_for_unobserved_disagreements():
    perfect = create_proportion_sample([True] * 9)
    assert compute_paired_difference(perfect, perfect).high > 25


def test_equal_groups_match_paired_test_of_group_means():
    rng = np.random.default_rng(0)
    groups, (first, second) = rng.permutation(60) % 6, rng.random((2, 60))
    samples = [ScoreSample.from_scores([scores.mean()] * 3, [scores] * 3, groups) for scores in (first, second)]
    actual = compute_paired_difference(*samples)
    expected = stats.ttest_rel(*(np.bincount(groups, scores) / 10 for scores in (first, second)))
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval())


def test_interval_matches_welch_test_without_example_variance():
    first, second = [41.0, 45.5, 43.0], [30.0, 38.0, 33.0, 36.5]
    samples = [ScoreSample.from_scores(scores, np.outer(scores, np.ones(50))) for scores in (first, second)]
    for comparison_count in (1, 10):
        expected = stats.ttest_ind(first, second, equal_var=False).confidence_interval(1 - 0.05 / comparison_count)
        actual = compute_paired_difference(*samples, alpha=0.05 / comparison_count)
        assert (actual.low, actual.high) == pytest.approx(expected)
    actual = compute_interval(samples[0])
    assert (actual.low, actual.high) == pytest.approx(stats.ttest_1samp(first, 0).confidence_interval())


def test_interval_matches_paired_test_without_seed_variance():
    first, second = np.random.default_rng(0).random((2, 200))
    samples = [ScoreSample.from_scores([scores.mean()] * 3, [scores] * 3) for scores in (first, second)]
    actual = compute_paired_difference(*samples)
    assert (actual.low, actual.high) == pytest.approx(stats.ttest_rel(first, second).confidence_interval())


def test_estimated_seed_count_reaches_target_power():
    rng = np.random.default_rng(0)
    difficulty = rng.standard_normal(EXAMPLE_COUNT)
    pilot_samples = [simulate_runs(rng, [mean - 5, mean, mean + 5], difficulty) for mean in (54, 46)]
    seed_count = estimate_required_seeds(*pilot_samples, effect_size=8)
    samplers = [create_normal_sampler(mean, 5, seed_count) for mean in (54, 46)]
    assert 0.65 < estimate_rejection_rate(*samplers, trial_count=300) < 0.95
    assert estimate_required_seeds(*pilot_samples, effect_size=0.5) is None  # undetectable on this test set


def test_difference_of_means_matches_welch_test():
    first, second = [10.0, 12.5, 11.0], [7.0, 9.0, 4.0, 8.5]
    actual, expected = compute_difference_of_means(first, second), stats.ttest_ind(first, second, equal_var=False)
    assert (actual.low, actual.high) == pytest.approx(tuple(expected.confidence_interval()))
