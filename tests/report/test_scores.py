"""The engines-by-tasks table, and the table of solved seeds."""

from seqbench.analysis.verdicts import SignificanceTester
from seqbench.report.blocks import Table
from seqbench.report.scores import build_overview_table, build_scores_section, format_score_tables
from seqbench.report.styles import assign_styles
from tests.fixtures.synthetic_results import ERROR_RATE, create_task, read_comparison, write_results


def test_mean_rank_shares_ties_puts_failures_last_and_omits_incomplete_tasks(tmp_path):
    comparison = read_comparison(
        write_results(tmp_path / "a", {"old": [50], "mid": [50], "new": [90]}, [create_task("tied")]),
        write_results(
            tmp_path / "b", {"old": [80], "mid": [70], "new": ["failed"]}, [create_task("low", metrics=[ERROR_RATE])]
        ),
        write_results(tmp_path / "c", {"mid": [99, 97]}, [create_task("partial")]),
    )
    table = build_overview_table(comparison, assign_styles(engine.label for engine in comparison.engines))
    assert [row.cells for row in table.rows] == [
        ["old", "1.75", "50.0", "20.0", "–"],
        ["mid", "2.25", "50.0", "30.0", "98.0 ± 1.4"],
        ["new", "2.00", "90.0", "failed", "–"],
    ]
    assert table.title.endswith("tied and low")
    assert "Mean rank over 2 tasks: old 1.75, new 2.00, mid 2.25." in format_score_tables(comparison)


def test_solved_seeds_are_shown_with_interval_and_steps(tmp_path):
    task = create_task(success_threshold=50)
    comparison = read_comparison(write_results(tmp_path, {"old": [1, 2, 3], "new": [100, 60, 100]}, [task]))
    section = build_scores_section(SignificanceTester(comparison), task, assign_styles(["old", "new"]))
    (table,) = (block for block in section.blocks if isinstance(block, Table) and "Solved seeds" in block.columns)
    assert [row.cells for row in table.rows] == [
        ["old", "0 of 3", "0% to 71%", "–", "–"],
        ["new", "3 of 3", "29% to 100%", "50", "50 to 100"],
    ]
    assert "3 of 3 solved" in format_score_tables(comparison)
