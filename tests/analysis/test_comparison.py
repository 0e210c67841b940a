"""Merging results directories."""

from click.testing import CliRunner

from seqbench.cli import main
from tests.fixtures.synthetic_results import SCORES, create_task, read_comparison, write_results


def test_merge_deduplicates_equal_runs_and_relabels_different_runs(tmp_path):
    original = write_results(tmp_path / "original", SCORES)
    extended = write_results(tmp_path / "extended", {"old": [20, 21, 22, 23], "custom": [70, 71, 72]})
    changed = write_results(tmp_path / "changed", {"old": [30, 31, 32]}, id_suffix="edited")
    experiments = read_comparison(original, extended, changed).experiments
    expected = SCORES | {"old": [20, 21, 22, 23], "custom": [70, 71, 72], "old (changed)": [30, 31, 32]}
    assert {label: experiment.get_scores() for (_, label), experiment in experiments.items()} == expected


def test_merge_rejects_different_protocols_and_lists_differences(tmp_path):
    first = write_results(tmp_path / "a", SCORES)
    second = write_results(tmp_path / "b", {"custom": [1]}, [create_task(steps=200)])
    result = CliRunner().invoke(main, ["report", str(first), str(second), "--out", str(tmp_path / "out")])
    assert result.exit_code == 2 and "budget.steps: 100 vs. 200" in result.stderr
    assert not (tmp_path / "out").exists()
