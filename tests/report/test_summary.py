"""The text of a report's summary."""

from seqbench.analysis.verdicts import SignificanceTester
from seqbench.report.summary import build_summary
from tests.fixtures.synthetic_results import SCORES, create_engine, create_task, read_comparison, write_results


def format_summary(directory):
    items = build_summary(SignificanceTester(read_comparison(directory)))
    return " ".join(f"{item.prefix} {item.text}" for item in items)


def test_summary_separates_significant_from_inconclusive_differences(tmp_path):
    text = format_summary(write_results(tmp_path, SCORES, [create_task(generated=True)]))
    assert "new ranks first" in text
    assert "new is significantly better than old. The lead of new over mid is not settled" in text
    assert "illustrations" in text


def test_summary_reports_older_engine_winning(tmp_path):
    write_results(tmp_path, {"old": [80, 81, 82], "new": [20, 21, 22]})
    assert "An older engine beats new" in format_summary(tmp_path)


def test_summary_reports_baseline_winning(tmp_path):
    write_results(tmp_path, SCORES, [create_task(baselines={"bag of words": {"test": {"accuracy": 90.0}}})])
    assert "the baseline wins" in format_summary(tmp_path)


def test_summary_warns_of_single_seed_pretraining_and_leakage(tmp_path):
    engines = [create_engine("old", pretraining="The web"), create_engine("new", allow_leak=True)]
    text = format_summary(write_results(tmp_path, {"old": [10], "new": [90]}, engines=engines))
    assert "significantly" not in text
    assert all(expected in text for expected in ("One seed", "outside the budget", "future"))


def test_summary_lists_engines_by_score_with_or_without_verdicts(tmp_path):
    text = format_summary(write_results(tmp_path, {"old": [20, 21, 22], "single": [48], "new": [60, 61, 62]}))
    assert "Then come single (48.0) and old (21.0 ± 1.0)." in text and "no verdict on single" in text


def test_summary_counts_solved_seeds(tmp_path):
    write_results(tmp_path, {"old": [1, 1, 28], "new": [100] * 3}, [create_task(success_threshold=90)])
    text = format_summary(tmp_path)
    assert "100.0% (3 of 3 seeds solved)" in text and "0 of 3 solved" in text and "better than old" in text
