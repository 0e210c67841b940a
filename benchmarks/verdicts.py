"""Error rates of verdicts and coverage of intervals, by simulation: `python -m benchmarks.verdicts [--trials N]`.

A run is right on an example if the example's difficulty, a standard normal variable, is below the run's ability. Of the
difficulty's variance, 60% is common to both engines, 20% is the engine's and 20% is the seed's.
"""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from seqbench.analysis.statistics import ALPHA, ScoreSample, compute_interval, compute_paired_difference
from seqbench.analysis.success import SuccessCount, compare_success_counts
from seqbench.formatting import format_text_table
from seqbench.recipe.schema import AUTO_LOOKS

FIXED_LOOKS = {3: 1.0}
VALUES_PER_BATCH = 2_000_000

type AccuracySampler = Callable[[np.random.Generator, tuple[int, int]], np.ndarray]
"""Returns the true accuracy in percent of each run, [trials, seeds]."""


class Engine(NamedTuple):
    mean: float
    sample_accuracies: AccuracySampler


def create_steady_engine(mean: float, spread: float) -> Engine:
    return Engine(mean, lambda rng, shape: rng.normal(mean, spread, shape).clip(0, 100))


@dataclass(frozen=True)
class Scenario:
    first: Engine
    second: Engine
    group_sizes: tuple[int, ...] = (1,) * 1000
    """Half of the common and of the engine's difficulty is equal within a group."""
    success_threshold: float | None = None


class Rates(NamedTuple):
    """Fractions of the trials."""

    fixed: float
    """Called different, with 3 seeds."""
    auto: float
    """Called different at any look of `seeds: auto`."""
    coverage: float
    """The first engine's interval from 3 seeds contains its true mean."""


STEADY = create_steady_engine(50, 1)
BIMODAL = Engine(50, lambda rng, shape: rng.choice([10.0, 90.0], shape))
SCENARIOS = {
    "Equal, spread 1": Scenario(STEADY, STEADY),
    "Equal, spread 5": Scenario(*[create_steady_engine(50, 5)] * 2),
    "Equal, and each seed scores 10% or 90%": Scenario(BIMODAL, BIMODAL),
    "The same, with a success threshold": Scenario(BIMODAL, BIMODAL, success_threshold=50),
    "Equal, spreads 0.5 and 10": Scenario(create_steady_engine(50, 0.5), create_steady_engine(50, 10)),
    "Equal, 5 groups": Scenario(STEADY, STEADY, (200,) * 5),
    "Equal, 5 groups of 25 to 600": Scenario(STEADY, STEADY, (25, 50, 100, 225, 600)),
    "Equal, 20 groups": Scenario(STEADY, STEADY, (50,) * 20),
    "Equal, 30 examples": Scenario(STEADY, STEADY, (1,) * 30),
    "Equal at 95%, 30 examples": Scenario(*[create_steady_engine(95, 1)] * 2, (1,) * 30),
    "Equal at 99.5%, spread 0.2": Scenario(*[create_steady_engine(99.5, 0.2)] * 2),
    "4 points apart, spread 2, 5,000 examples": Scenario(
        create_steady_engine(52, 2), create_steady_engine(48, 2), (1,) * 5000
    ),
}


def simulate_scenario(scenario: Scenario, trial_count: int) -> Rates:
    """Return the rates over `trial_count` trials, each with a new test set and new seeds."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(len(scenario.group_sizes)), scenario.group_sizes)
    batch_size, events = max(1, VALUES_PER_BATCH // (max(AUTO_LOOKS) * len(groups))), []
    for start in range(0, trial_count, batch_size):
        first, second = _simulate_runs(rng, scenario, groups, min(batch_size, trial_count - start))
        samples = {
            seed_count: [
                ScoreSample.from_scores(scores.mean(axis=-1, dtype=float), scores, groups.tolist(), (0, 100))
                for scores in (first[:, :seed_count], second[:, :seed_count])
            ]
            for seed_count in AUTO_LOOKS
        }
        interval = compute_interval(samples[min(AUTO_LOOKS)][0])
        is_covered = (interval.low <= scenario.first.mean) & (scenario.first.mean <= interval.high)
        rejections = [_test_at_looks(samples, looks, scenario.success_threshold) for looks in (FIXED_LOOKS, AUTO_LOOKS)]
        events.append([*rejections, is_covered])
    return Rates(*np.concatenate(events, axis=1).mean(axis=1))


def _simulate_runs(rng: np.random.Generator, scenario: Scenario, groups: np.ndarray, count: int) -> list[np.ndarray]:
    """Return each engine's example scores [count, seeds, examples], which are 0 or 100."""

    def sample_difficulty(variance: float) -> np.ndarray:
        by_example, by_group = rng.standard_normal((2, count, 1, len(groups)), np.float32)
        return (variance / 2) ** 0.5 * (by_example + by_group[..., groups])

    common, shape, scores = sample_difficulty(0.6), (count, max(AUTO_LOOKS)), []
    for engine in (scenario.first, scenario.second):
        noise = 0.2**0.5 * rng.standard_normal((*shape, len(groups)), np.float32)
        ability = ndtri(engine.sample_accuracies(rng, shape) / 100).astype(np.float32)[..., None]
        scores.append(np.float32(100) * (common + sample_difficulty(0.2) + noise < ability))
    return scores


def _test_at_looks(
    samples: Mapping[int, list[ScoreSample]], looks: Mapping[int, float], threshold: float | None
) -> np.ndarray:
    """Return whether each trial's engines are called different at one of `looks`."""
    rejections = []
    for seed_count, share in looks.items():
        if threshold is None:
            interval = compute_paired_difference(*samples[seed_count], alpha=ALPHA * share)
            rejections.append((interval.low > 0) | (interval.high < 0))
        else:
            solved = np.transpose([(sample.seed_scores >= threshold).sum(axis=-1) for sample in samples[seed_count]])
            tests = (compare_success_counts(*(SuccessCount(n, seed_count) for n in pair)) for pair in solved.tolist())
            rejections.append([p_value <= ALPHA * share for _, p_value in tests])
    return np.any(rejections, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=10_000)
    trial_count = parser.parse_args().trials
    rows = [
        [name, *(f"{rate:.1%}" for rate in simulate_scenario(scenario, trial_count))]
        for name, scenario in SCENARIOS.items()
    ]
    print(format_text_table(["The two engines", "Different, 3 seeds", "Different, auto", "Coverage"], rows, "lrrr"))


if __name__ == "__main__":
    main()
