"""Runs with different settings are never pooled, and their differences are stated."""

import pytest

from seqbench.analysis.verdicts import SignificanceTester
from seqbench.options import BudgetOptions, Claim, TrainingOptions
from seqbench.report.method import build_method_section
from seqbench.report.scores import format_score_tables
from seqbench.report.summary import build_summary
from tests.fixtures.synthetic_results import (
    SCORES,
    create_engine,
    create_task,
    read_comparison,
    update_runs,
    write_results,
)

DIFFERENCES = [
    ({"training": TrainingOptions(optimizer="muon")}, "optimizer adamw (old and mid) vs. muon (new)"),
    ({"training": TrainingOptions(optimizer={"eps": 0.1})}, "optimizer.eps 1e-08 (old and mid) vs. 0.1 (new)"),
    ({"training": TrainingOptions(schedule="cosine")}, "schedule linear (old and mid) vs. cosine (new)"),
    ({"training": TrainingOptions(clip=None)}, "clip 1.0 (old and mid) vs. none (new)"),
    ({"callbacks": ["Pruning"]}, "callbacks none (old and mid) vs. Pruning (new)"),
    ({"defaults_version": 2}, "defaults_version 1 of seqbench 0.1.0 (old and mid) vs. 2 (new)"),
    ({"steps": 70}, "steps 100 (old and mid) vs. 70 (new)"),
]


@pytest.mark.parametrize(("fields", "expected"), DIFFERENCES)
def test_terminal_and_summary_state_training_differences(tmp_path, fields, expected):
    comparison = read_comparison(update_runs(write_results(tmp_path, SCORES), "new", **fields))
    assert f"Training differs: {expected}." in format_score_tables(comparison)
    assert f"{expected}." in [item.text for item in build_summary(SignificanceTester(comparison))]


def test_threads_and_precision_are_not_training_differences(tmp_path):
    update_runs(write_results(tmp_path, SCORES), "new", training=TrainingOptions(threads=4, precision="bf16"))
    assert "differs" not in format_score_tables(read_comparison(tmp_path))


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"width": 32},
        {"engine": create_engine("old", options={"layers": 3})},
        *(fields for fields, _ in DIFFERENCES),
    ],
)
def test_merge_pools_seeds_only_with_equal_settings(tmp_path, fields):
    first = write_results(tmp_path / "a", {"old": [20, 21]})
    second = update_runs(write_results(tmp_path / "b", {"old": [None, None, 22]}), "old", **fields)
    scores = [experiment.get_scores() for experiment in read_comparison(first, second).experiments.values()]
    assert scores == ([[20, 21], [22]] if fields else [[20, 21, 22]])


def test_verdict_lists_every_differing_option(tmp_path):
    engines = [
        create_engine("old", name="lstm", options={"layers": 1, "bidirectional": False}),
        create_engine("mid", name="attender", options={"layers": 1, "bidirectional": True, "heads": 4}),
    ]
    claim = Claim(text="Attention helps", task="spell", better="mid", than="old")
    write_results(tmp_path, SCORES, engines=engines, claims=[claim])
    update_runs(tmp_path, "mid", lr=0.01, training=TrainingOptions(threads=2))
    _, notes = SignificanceTester(read_comparison(tmp_path)).evaluate_claim(claim)
    assert notes[-1] == (
        "They differ in: engine attender vs. lstm; bidirectional true vs. false; lr 0.01 vs. 0.003; "
        "threads 2 vs. none. Only mid has: heads 4."
    )


@pytest.mark.parametrize(("budget", "expected"), [({"flops": 2e12}, "2.00 TFLOP"), ({"seconds": 30}, "30 s")])
def test_method_shows_budget_steps_optimizer_and_chosen_options(tmp_path, budget, expected):
    write_results(tmp_path, {"old": [20]}, [create_task(budget=BudgetOptions(**budget))])
    update_runs(tmp_path, "old", steps=1234, training=TrainingOptions(optimizer="muon", schedule="cosine"))
    comparison = read_comparison(tmp_path)
    comparison.experiments["spell", "old"].chosen_options = {"layers": 3}
    text = repr(build_method_section(comparison))
    assert f"'{expected}'" in text and "'1,234', 'muon', 'cosine'" in text and "'layers 3'" in text
    assert "1,000" not in text
