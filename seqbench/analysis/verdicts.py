"""Significance tests: the confidence interval of a score, and verdicts on pairs of engines and on a recipe's claims."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cache
from statistics import fmean

import numpy as np

from seqbench.analysis.comparison import Comparison, ExperimentResults, get_metric_sign, select_look
from seqbench.analysis.settings import describe_pair_differences
from seqbench.analysis.statistics import (
    ALPHA,
    UNBOUNDED,
    Interval,
    ScoreSample,
    compute_difference_of_means,
    compute_interval,
    compute_paired_difference,
    estimate_required_seeds,
)
from seqbench.analysis.success import SuccessCount, compare_success_counts, count_solved_seeds
from seqbench.formatting import format_list, is_percentage
from seqbench.options import Claim
from seqbench.store import files
from seqbench.store.records import MetricInfo

TRAINING_SPEED = MetricInfo(name="training_speed", title="Tokens per second", higher_is_better=True, version="1")
_FORMAT_1_BOUNDS = dict.fromkeys(("bleu", "bleu_lower", "chrf", "word_error"), (0.0, 100.0)) | dict.fromkeys(
    ("rmse", "bits_per_character"), (0.0, math.inf)
)
"""Format 1 stores no bounds. These are the bounds of its built-in metrics, where they do not follow from the title."""
_FORMAT_1_MIN_SCORE = 1e-6
"""Below this, the stored per-example scores of format 1 have no significant digit left."""
_ROUNDING_ERROR = 1e-9
"""A perfect BLEU score is 100.00000000000004."""


class Verdict(StrEnum):
    SUPPORTED = "supported"
    CONTRADICTED = "contradicted"
    NOT_SETTLED = "not settled"


@dataclass(frozen=True)
class VerdictResult:
    """The result of testing the hypothesis that the first of two engines is better than the second."""

    verdict: Verdict = Verdict.NOT_SETTLED
    difference: float = math.nan
    """The first engine's mean minus the second engine's."""
    interval: Interval | None = None
    skip_reason: str = ""
    """Why the test could not be run. Empty if it was."""
    metric: MetricInfo | None = None
    """The metric of `difference`."""
    look: int | None = None
    """Under `seeds: auto`, the number of seeds of each engine that the test used."""
    notes: tuple[str, ...] = ()
    """Sentences on the evidence that `interval` does not show."""


class SignificanceTester:
    """Tests hypotheses on a comparison. Per-example scores are read on demand, and only their summary is kept."""

    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.pair_counts = {
            task.label: math.comb(len(comparison.list_scored_experiments(task)), 2) for task in comparison.tasks
        }
        self._get_sample = cache(_read_sample)

    def compute_interval(self, experiment: ExperimentResults) -> Interval | None:
        """Return the 95% confidence interval of the mean score of `experiment`, or None if it has no valid sample."""
        sample = self._get_sample(experiment)
        return None if isinstance(sample, str) else compute_interval(sample)

    def compare_experiments(self, first: ExperimentResults, second: ExperimentResults) -> VerdictResult:
        """Test whether `first` scores better than `second`.

        The Bonferroni correction covers all pairs on the task, because pairs are selected after seeing the scores. A
        pair that a claim names in advance gets the claim's correction, so that it has one verdict.
        """
        claims = [
            claim
            for claim in self.comparison.claims
            if claim.measure == "score" and set(self.find_experiments(claim)) == {first, second}
        ]
        if not claims:
            return self._compare(first, second, ALPHA / self.pair_counts[first.task.label])
        result = self._compare(first, second, ALPHA / len(self.comparison.claims))
        note = "Tested at its claim's significance level"
        if all(claim.margin for claim in claims):
            note += ", but without the claim's margin"
        return replace(result, notes=(*result.notes, f"{note}."))

    def find_experiments(self, claim: Claim) -> tuple[ExperimentResults | None, ExperimentResults | None]:
        """Return the experiments of `claim.better` and `claim.than`, or None for one that is not in the comparison."""
        experiments = self.comparison.experiments
        return experiments.get((claim.task, claim.better)), experiments.get((claim.than_task or claim.task, claim.than))

    def evaluate_claim(self, claim: Claim) -> tuple[VerdictResult, list[str]]:
        """Test `claim`, with a Bonferroni correction for the number of claims. Return the result and notes on it."""
        first, second = self.find_experiments(claim)
        if not first or not second:
            return VerdictResult(), ["It refers to a task or an engine that was not run."]

        margin, alpha = claim.margin or 0, ALPHA / len(self.comparison.claims)
        result = self._compare(first, second, alpha, margin, claim.measure)
        notes = list(result.notes)
        if result.skip_reason:
            notes.append(f"No verdict: {result.skip_reason}.")
        elif result.verdict is Verdict.NOT_SETTLED and result.interval and claim.measure == "score":
            first_sample, second_sample = self._get_sample(first), self._get_sample(second)
            if isinstance(first_sample, ScoreSample) and isinstance(second_sample, ScoreSample):
                effect_size = get_metric_sign(first.metric) * (first.mean_score - second.mean_score) + margin
                seed_count = estimate_required_seeds(first_sample, second_sample, effect_size, alpha=alpha)
                notes.append(_describe_required_seeds(seed_count, effect_size))
        notes += [f"{caveat}." for caveat in list_caveats(first, second)]
        return result, list(filter(None, [*notes, describe_differences(first, second)]))

    def _compare(
        self,
        first: ExperimentResults,
        second: ExperimentResults,
        alpha: float,
        margin: float = 0,
        measure: str = "score",
    ) -> VerdictResult:
        look, alpha_share = select_look(first, second)
        pair = first.limit_to_look(look), second.limit_to_look(look)
        compare = self._compare_scores if measure == "score" else _compare_training_speeds
        result = replace(compare(*pair, alpha * alpha_share, margin), look=look)
        if pair != (first, second):
            return replace(result, notes=(f"From the first {look} seeds, which both engines have.", *result.notes))
        return result

    def _compare_scores(
        self, first: ExperimentResults, second: ExperimentResults, alpha: float, margin: float
    ) -> VerdictResult:
        metric = first.metric
        if _get_score_key(first) != _get_score_key(second):
            return VerdictResult(skip_reason="the two tasks differ in their primary metric or their test set size")
        difference = first.mean_score - second.mean_score if first.outcomes and second.outcomes else math.nan
        first_count, second_count = count_solved_seeds(first), count_solved_seeds(second)
        if first_count and second_count and not margin:
            return replace(
                _compare_solved_seeds(first_count, second_count, alpha), difference=difference, metric=metric
            )

        first_sample, second_sample = self._get_sample(first), self._get_sample(second)
        if isinstance(first_sample, str):
            skip_reason = first_sample
        elif isinstance(second_sample, str):
            skip_reason = second_sample
        elif not np.array_equal(first_sample.groups, second_sample.groups):
            skip_reason = "the two tasks group their test examples differently"
        elif np.array_equal(first_sample.example_means, second_sample.example_means):
            skip_reason = "the two engines score the same on every test example"
        else:
            return _decide_verdict(compute_paired_difference(first_sample, second_sample, alpha=alpha), metric, margin)
        return VerdictResult(difference=difference, skip_reason=skip_reason, metric=metric)


def list_caveats(*experiments: ExperimentResults) -> list[str]:
    """Return the conditions that weaken a verdict on `experiments`, each with the engines that it applies to."""
    labels_by_caveat = {
        "Untuned": [each.label for each in experiments if each.planned_seeds and not each.lr_search],
        "Failed seeds excluded": [each.label for each in experiments if each.failed_runs],
        "Pretrained, outside the budget": [each.label for each in experiments if each.engine.pretraining],
        "All seeds share one pretraining run": [each.label for each in experiments if each.engine.pretraining],
        "Format 1 has no groups, so rows count as independent": [
            each.label
            for each in experiments
            if each.outcomes and each.record.format == 1 and each.task.options.get("group")
        ],
        "May see future tokens": [each.label for each in experiments if each.engine.allow_leak],
    }
    return [f"{caveat}: {format_list(labels)}" for caveat, labels in labels_by_caveat.items() if labels]


def describe_differences(first: ExperimentResults, second: ExperimentResults) -> str:
    """List every option in which two experiments differ. Return "" if there is none, or if one has no completed run."""
    if not (first.outcomes and second.outcomes):
        return ""
    return describe_pair_differences((first.record, second.record), (first.label, second.label))


def _compare_training_speeds(
    first: ExperimentResults, second: ExperimentResults, alpha: float, margin: float
) -> VerdictResult:
    first_speeds, second_speeds = first.training_throughputs, second.training_throughputs
    if skip_reason := _check_seed_count(first) or _check_seed_count(second):
        difference = fmean(first_speeds) - fmean(second_speeds) if first_speeds and second_speeds else math.nan
        return VerdictResult(difference=difference, skip_reason=skip_reason, metric=TRAINING_SPEED)
    interval = compute_difference_of_means(first_speeds, second_speeds, alpha=alpha)
    return _decide_verdict(interval, TRAINING_SPEED, margin)


def _compare_solved_seeds(first: SuccessCount, second: SuccessCount, alpha: float) -> VerdictResult:
    sign, p_value = compare_success_counts(first, second)
    verdict = Verdict.NOT_SETTLED if p_value > alpha else Verdict.SUPPORTED if sign > 0 else Verdict.CONTRADICTED
    note = f"The verdict is on solved seeds, {first} against {second}: p = {p_value:.2g}, and alpha is {alpha:.2g}."
    return VerdictResult(verdict, notes=(note,))


def _decide_verdict(interval: Interval, metric: MetricInfo, margin: float) -> VerdictResult:
    """Classify the confidence interval of a difference. `margin` is the non-inferiority margin."""
    worst, best = sorted(get_metric_sign(metric) * bound + margin for bound in (interval.low, interval.high))
    verdict = Verdict.SUPPORTED if worst > 0 else Verdict.CONTRADICTED if best < 0 else Verdict.NOT_SETTLED
    return VerdictResult(verdict, interval.value, interval, metric=metric)


def _describe_required_seeds(seed_count: int | None, effect_size: float) -> str:
    if seed_count is None:
        return "More seeds are unlikely to settle it: the difference is too small to detect on this test set."
    direction = ", against the claim" if effect_size < 0 else ""
    return f"If the observed difference is real, about {seed_count} seeds would settle it{direction}."


def _check_seed_count(experiment: ExperimentResults) -> str:
    """Return why `experiment` has too few completed runs for a test, or "" if it has enough."""
    if not experiment.outcomes:
        return f"{experiment.label} has no completed run"
    if len(experiment.outcomes) == 1:
        return "one seed gives no estimate of the variance; run 3 or more"
    return ""


def _get_score_key(experiment: ExperimentResults) -> tuple[str, str, int]:
    """Return a key that is equal for experiments whose scores can be subtracted, example by example."""
    return experiment.metric.name, experiment.metric.version, experiment.task.sizes["test"]


def get_metric_bounds(metric: MetricInfo, scores: list[float]) -> tuple[float, float]:
    """Return the range of `metric`. An inferred range that one of `scores` contradicts is discarded."""
    percentage_bounds = (0, 100 if metric.higher_is_better else math.inf)  # an error rate can exceed 100%
    default = percentage_bounds if is_percentage(metric) else UNBOUNDED
    low, high = metric.bounds or _FORMAT_1_BOUNDS.get(metric.name, default)
    if not all(low - _ROUNDING_ERROR <= score <= high + _ROUNDING_ERROR for score in scores):
        return UNBOUNDED
    return low, high


def _read_sample(experiment: ExperimentResults) -> ScoreSample | str:
    """Return the score sample of `experiment`, or the reason why it has none."""
    if skip_reason := _check_seed_count(experiment):
        return skip_reason
    runs, scores, example_count = experiment.completed_runs, experiment.get_scores(), experiment.task.sizes["test"]
    example_scores = [np.array(run.read_example_scores(), dtype=float) for run in runs]
    groups = runs[0].read_example_groups()
    if any(len(values) != example_count for values in example_scores):
        return f"the per-example scores of {experiment.label} are missing"
    if files.EXAMPLE_GROUPS in runs[0].record.files and len(groups) != example_count:
        return f"the test groups of {experiment.label} are missing"
    if example_count < 2 or len(set(groups)) == 1:
        return f"there is only one test {'group' if groups else 'example'}"
    if not (np.isfinite(np.array(example_scores)).all() and np.isfinite(scores).all()):
        return f"{experiment.label} has a non-finite score"
    if experiment.record.format == 1 and 0 < max(map(abs, scores)) < _FORMAT_1_MIN_SCORE:
        return f"format 1 rounded the per-example scores of {experiment.label} to 7 decimals; run it again"
    low, high = get_metric_bounds(experiment.metric, scores)
    return ScoreSample.from_scores(np.clip(scores, low, high), example_scores, groups, (low, high))
