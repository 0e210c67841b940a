"""Verdicts on a recipe's claims."""

import json

import numpy as np
import pytest

from seqbench.analysis.verdicts import SignificanceTester, Verdict
from seqbench.options import Claim
from seqbench.report import make_report
from seqbench.report.verdicts import build_differences_section
from seqbench.store import files
from tests.fixtures.synthetic_results import (
    ACCURACY,
    ERROR_RATE,
    SCORES,
    TEST_SIZE,
    create_engine,
    create_task,
    read_comparison,
    update_runs,
    write_results,
)


def create_claim(better, than, **fields):
    return Claim(text="A claim", task="spell", better=better, than=than, **fields)


def evaluate_claim(claim, *directories):
    return SignificanceTester(read_comparison(*directories)).evaluate_claim(claim)


@pytest.mark.parametrize(
    ("claim", "expected_verdict", "expected_note"),
    [
        (create_claim("mid", "old"), Verdict.SUPPORTED, ""),
        (create_claim("old", "mid"), Verdict.CONTRADICTED, ""),
        (create_claim("new", "mid"), Verdict.NOT_SETTLED, "seeds"),
        (create_claim("mid", "new", margin=15), Verdict.SUPPORTED, ""),
        (create_claim("old", "mid", margin=15), Verdict.CONTRADICTED, ""),
        (create_claim("single", "old"), Verdict.NOT_SETTLED, "one seed"),
        (create_claim("duplicate", "mid", margin=15), Verdict.NOT_SETTLED, "the same on every test example"),
        (create_claim("unstable", "old"), Verdict.SUPPORTED, "Failed seeds excluded: unstable"),
        (create_claim("missing", "old"), Verdict.NOT_SETTLED, "not run"),
    ],
)
@pytest.mark.parametrize("metric", [ACCURACY, ERROR_RATE], ids=["higher", "lower"])
def test_claim_verdict(tmp_path, claim, expected_verdict, expected_note, metric):
    all_scores = SCORES | {"single": [99], "duplicate": SCORES["mid"], "unstable": [80, "failed", 81]}
    scores = {label: all_scores[label] for label in (claim.better, claim.than) if label in all_scores}
    write_results(tmp_path, scores, [create_task(metrics=[metric])], claims=[claim])
    result, notes = evaluate_claim(claim, tmp_path)
    assert result.verdict is expected_verdict and expected_note in " ".join(notes)


def test_claim_compares_across_tasks_with_same_metric(tmp_path):
    claims = [create_claim("mid", "mid", than_task=label) for label in ("small", "other")]
    directories = [
        write_results(tmp_path / "large", {"mid": SCORES["mid"]}, claims=claims),
        write_results(tmp_path / "small", {"mid": SCORES["old"]}, [create_task("small")]),
        write_results(tmp_path / "other", {"mid": SCORES["old"]}, [create_task("other", metrics=[ERROR_RATE])]),
    ]
    result, _ = evaluate_claim(claims[0], *directories)
    assert (result.verdict, result.difference) == (Verdict.SUPPORTED, 40)
    result, notes = evaluate_claim(claims[1], *directories)
    assert result.verdict is Verdict.NOT_SETTLED and "primary metric" in notes[0]


def test_training_speed_claim_compares_throughput(tmp_path):
    claim = create_claim("old", "mid", measure="training_speed")
    results = make_report(write_results(tmp_path, SCORES | {"old": [20, "failed", 22]}, claims=[claim]))
    speeds = results.frame.groupby("engine").train_tokens_per_second.mean()
    result, notes = evaluate_claim(claim, tmp_path)
    assert notes == ["Failed seeds excluded: old."]
    assert result.verdict is Verdict.SUPPORTED and result.difference == pytest.approx(speeds["old"] - speeds["mid"])
    assert "training tokens per second" in (tmp_path / "report.md").read_text(encoding="utf-8")


def test_notes_list_untuned_engines(tmp_path):
    claim = create_claim("mid", "old")
    _, notes = evaluate_claim(claim, write_results(tmp_path, SCORES, claims=[claim], tuned=False))
    assert notes == ["Untuned: mid and old."]


def test_interval_widens_with_claim_count(tmp_path):
    claims = [create_claim("mid", "old"), create_claim("new", "old")]
    narrow, _ = evaluate_claim(claims[0], write_results(tmp_path / "a", SCORES, claims=claims[:1]))
    wide, _ = evaluate_claim(claims[0], write_results(tmp_path / "b", SCORES, claims=claims))
    assert wide.interval.low < narrow.interval.low < 40 < narrow.interval.high < wide.interval.high


def test_intervals_stay_within_the_range_when_seeds_disagree(tmp_path):
    claim = create_claim("new", "old")
    write_results(tmp_path, {"old": [2, 3, 4], "new": [100, 5, 100]}, claims=[claim])
    tester = SignificanceTester(read_comparison(tmp_path))
    difference, score = (
        tester.evaluate_claim(claim)[0].interval,
        tester.compute_interval(tester.find_experiments(claim)[0]),
    )
    assert difference.low > -100 and difference.high == 100
    assert (score.low, score.high) == (0, 100)


@pytest.mark.parametrize(
    ("name", "bounds", "expected"),
    [("accuracy", (1, 99.5), (1, 99.5)), ("bleu", None, (0, 100)), ("other", None, None)],
)
def test_bounds_are_declared_or_those_of_format_1(tmp_path, name, bounds, expected):
    metric = ACCURACY.model_copy(update={"name": name, "title": "Score", "bounds": bounds})
    write_results(tmp_path, {"old": [5, 99, 99]}, [create_task(metrics=[metric])])
    comparison = read_comparison(tmp_path)
    experiment = comparison.experiments["spell", "old"]
    for outcome in experiment.outcomes.values():
        outcome.scores["test"][name] = outcome.scores["test"]["accuracy"]
    interval = SignificanceTester(comparison).compute_interval(experiment)
    assert (interval.low, interval.high) == expected if expected else interval.low < 0 < 100 < interval.high


@pytest.mark.parametrize(
    ("group_count", "expected_verdict", "expected_reason"),
    [
        (TEST_SIZE, Verdict.SUPPORTED, ""),
        (5, Verdict.NOT_SETTLED, ""),
        (1, Verdict.NOT_SETTLED, "there is only one test group"),
    ],
)
def test_stored_groups_are_the_sampling_unit(tmp_path, group_count, expected_verdict, expected_reason):
    scores = {"old": [20, 21, 22], "mid": [38, 39, 40]}  # with 5 groups, the whole difference is in the second
    claim, groups = create_claim("mid", "old"), np.arange(TEST_SIZE) * group_count // TEST_SIZE
    write_results(tmp_path, scores, claims=[claim])
    for label in scores:
        update_runs(tmp_path, label, {files.EXAMPLE_GROUPS: json.dumps(groups.tolist()).encode()})
    result, _ = evaluate_claim(claim, tmp_path)
    assert (result.verdict, result.skip_reason) == (expected_verdict, expected_reason)
    next(tmp_path.glob(f"runs/spell/mid/0/{files.EXAMPLE_GROUPS}")).unlink()
    assert evaluate_claim(claim, tmp_path)[0].skip_reason == "the test groups of mid are missing"


@pytest.mark.parametrize("margin", [None, 1])
def test_claimed_pair_has_the_same_interval_in_the_table(tmp_path, margin):
    claim = create_claim("mid", "old", margin=margin)
    scores = {"old": [20, 21, 22], "mid": [28, 33, 36]} | {f"other {n}": [n, n + 1, n + 2] for n in range(4)}
    unclaimed, claimed = (
        SignificanceTester(read_comparison(write_results(tmp_path / str(len(claims)), scores, claims=claims)))
        for claims in ([], [claim])
    )
    assert unclaimed.compare_experiments(*unclaimed.find_experiments(claim)).verdict is Verdict.NOT_SETTLED
    assert (
        claimed.compare_experiments(*claimed.find_experiments(claim)).interval
        == claimed.evaluate_claim(claim)[0].interval
    )
    cells = build_differences_section(claimed, claimed.comparison.tasks[0]).blocks[0].rows[0].cells
    assert cells[4] == "better" and ("without the claim's margin" in cells[5]) == bool(margin)


def test_verdict_says_that_seeds_share_one_pretraining_run(tmp_path):
    claim = create_claim("mid", "old")
    write_results(tmp_path, SCORES, engines=[create_engine("mid", pretraining="The web")], claims=[claim])
    assert "All seeds share one pretraining run: mid." in evaluate_claim(claim, tmp_path)[1]


def test_verdict_says_that_format_1_has_no_groups(tmp_path):
    claim = create_claim("mid", "old")
    write_results(tmp_path, SCORES, [create_task(options={"group": "patient"})], claims=[claim])
    _, notes = evaluate_claim(claim, update_runs(tmp_path, "old", format=1))
    assert "Format 1 has no groups, so rows count as independent: old." in notes


@pytest.mark.parametrize(
    ("first_seeds", "second_seeds", "look"),
    [(3, 3, 3), (6, 6, 6), (12, 6, 6), (12, 12, 12), (3, 12, 3), (10, 12, 6)],
)
def test_planned_looks_use_their_seeds_and_share_of_alpha(tmp_path, first_seeds, second_seeds, look):
    """A share of 1/n equals a Bonferroni correction for n claims. 10 seeds are 12 of which 2 are unfinished."""
    first, second = np.random.default_rng(0).integers(40, 60, (2, 12)).tolist()
    claim = create_claim("mid", "old")
    scores = {"mid": first[:first_seeds] + [None] * (2 if first_seeds == 10 else 0), "old": second[:second_seeds]}
    looks = {3: 0.1, 6: 0.25, 12: 0.5}
    actual, notes = evaluate_claim(claim, write_results(tmp_path / "auto", scores, claims=[claim], looks=looks))
    claims = [claim.model_copy(update={"text": str(index)}) for index in range(round(1 / looks[look]))]
    write_results(tmp_path / "fixed", {"mid": first[:look], "old": second[:look]}, claims=claims)
    expected, _ = evaluate_claim(claim, tmp_path / "fixed")
    assert actual.look == look
    assert (actual.interval.low, actual.interval.high) == pytest.approx((expected.interval.low, expected.interval.high))
    assert (f"From the first {look} seeds" in notes[0]) == (first_seeds != second_seeds)
