"""Solved seeds, for a task with a success threshold: their count, its exact interval and test, and steps to solve."""

from functools import cache
from typing import NamedTuple

lazy from scipy.stats import binomtest, boschloo_exact

from seqbench.analysis.comparison import ExperimentResults, get_metric_sign


class SuccessCount(NamedTuple):
    solved: int
    total: int

    def __str__(self) -> str:
        return f"{self.solved} of {self.total}"

    def compute_interval(self) -> tuple[float, float]:
        """Return the Clopper–Pearson 95% interval of the probability that a seed solves the task."""
        return binomtest(self.solved, self.total).proportion_ci(method="exact")


def count_solved_seeds(experiment: ExperimentResults) -> SuccessCount | None:
    """Count the seeds whose test score reaches the threshold. A diverged seed is unsolved; other failures are excluded.

    Returns:
        None if the task has no threshold, or no seed counts.
    """
    total = len(experiment.outcomes) + sum(run.record.diverged for run in experiment.failed_runs.values())
    if experiment.task.success_threshold is None or not total:
        return None
    return SuccessCount(sum(_reaches_threshold(experiment, score) for score in experiment.get_scores()), total)


def list_steps_to_solve(experiment: ExperimentResults) -> list[int]:
    """Return the first step at which the validation score reached the threshold, for each solved seed that has one."""
    steps = []
    for run, score in zip(experiment.completed_runs, experiment.get_scores(), strict=True):
        if _reaches_threshold(experiment, score):
            steps += [point.step for point in run.curve() if _reaches_threshold(experiment, point.validation_score)][:1]
    return steps


@cache
def compare_success_counts(first: SuccessCount, second: SuccessCount) -> tuple[int, float]:
    """Return the sign of the difference in solved fractions, and the two-sided p-value of Boschloo's exact test."""
    difference = first.solved * second.total - second.solved * first.total
    if difference == 0:
        return 0, 1.0
    table = [[first.solved, second.solved], [first.total - first.solved, second.total - second.solved]]
    p_value = boschloo_exact(table, alternative="greater" if difference > 0 else "less").pvalue
    return (1 if difference > 0 else -1), min(1.0, 2 * float(p_value))


def _reaches_threshold(experiment: ExperimentResults, score: float | None) -> bool:
    threshold = experiment.task.success_threshold
    return score is not None and threshold is not None and get_metric_sign(experiment.metric) * (score - threshold) >= 0
