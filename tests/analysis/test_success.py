"""Solved seeds on a task with a success threshold."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

from seqbench.analysis.success import SuccessCount, compare_success_counts, count_solved_seeds, list_steps_to_solve
from seqbench.analysis.verdicts import SignificanceTester, Verdict
from seqbench.options import Claim
from tests.fixtures.synthetic_results import (
    ACCURACY,
    ERROR_RATE,
    create_task,
    read_comparison,
    update_runs,
    write_results,
)


@pytest.mark.parametrize(("metric", "threshold"), [(ACCURACY, 90), (ERROR_RATE, 10)])
@pytest.mark.parametrize(("diverged", "total"), [(True, 4), (False, 3)])
def test_diverged_seed_is_unsolved_and_crashed_seed_is_excluded(tmp_path, metric, threshold, diverged, total):
    task = create_task(metrics=[metric], success_threshold=threshold)
    update_runs(write_results(tmp_path, {"old": [90, 89, "failed", 100, None]}, [task]), "old", diverged=diverged)
    assert count_solved_seeds(read_comparison(tmp_path).experiments["spell", "old"]) == (2, total)


def test_steps_to_solve_are_those_of_the_first_validation_at_the_threshold(tmp_path):
    write_results(tmp_path, {"old": [100, 10, 60]}, [create_task(success_threshold=50)])  # curves rise linearly
    assert list_steps_to_solve(read_comparison(tmp_path).experiments["spell", "old"]) == [50, 100]


def test_interval_is_exact():
    assert SuccessCount(3, 3).compute_interval() == pytest.approx((0.025 ** (1 / 3), 1))


def test_exact_test_holds_its_level_at_every_success_probability():
    assert compare_success_counts(SuccessCount(0, 3), SuccessCount(3, 3)) == (-1, pytest.approx(2 / 2**6))
    probabilities, level = np.linspace(0, 1, 21), 0
    for first, second in product(range(6), range(4)):
        if compare_success_counts(SuccessCount(first, 5), SuccessCount(second, 3))[1] <= 0.05:
            level += stats.binom.pmf(first, 5, probabilities) * stats.binom.pmf(second, 3, probabilities)
    assert 0 < max(level) <= 0.05


@pytest.mark.parametrize(
    ("better", "than", "margin", "expected_verdict", "expected_note"),
    [
        ("new", "old", None, Verdict.SUPPORTED, "5 of 6 against 0 of 6"),
        ("old", "new", None, Verdict.CONTRADICTED, "0 of 6 against 5 of 6"),
        ("mid", "old", None, Verdict.NOT_SETTLED, "0 of 6 against 0 of 6"),
        ("mid", "old", 1, Verdict.SUPPORTED, ""),
    ],
)
def test_verdict_without_margin_compares_solved_seeds(tmp_path, better, than, margin, expected_verdict, expected_note):
    scores = {"old": [10, 11] * 3, "mid": [50, 51] * 3, "new": [100] * 5 + [10]}
    claim = Claim(text="A claim", task="spell", better=better, than=than, margin=margin)
    write_results(tmp_path, scores, [create_task(success_threshold=90)], claims=[claim])
    result, notes = SignificanceTester(read_comparison(tmp_path)).evaluate_claim(claim)
    assert result.verdict is expected_verdict and expected_note in " ".join(notes)
