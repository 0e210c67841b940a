"""`make_report` and the plain-text score table."""

import subprocess
import sys

import pytest

from seqbench.errors import InputError
from seqbench.report import format_partial_results, make_report
from tests.fixtures.synthetic_results import SCORES, create_engine, create_task, write_results


def test_table_lists_mean_and_std_in_chronological_order(tmp_path):
    engines = [create_engine("old", 1990), create_engine("mid", 2020), create_engine("new", 2010)]
    lines = format_partial_results(write_results(tmp_path, SCORES, engines=engines)).splitlines()
    assert [line.split()[:5] for line in lines[3:6]] == [
        ["old", "1990", "21.0", "±", "1.0"],
        ["new", "2010", "62.0", "±", "4.0"],
        ["mid", "2020", "61.0", "±", "1.0"],
    ]


def test_report_is_rebuilt_only_when_stale_and_preserves_user_files(tmp_path):
    write_results(tmp_path, {"only": [None]})
    (tmp_path / "report.md").write_text("user content", encoding="utf-8")
    with pytest.raises(InputError, match="did not create it"):
        make_report(tmp_path)
    assert (tmp_path / "report.md").read_text(encoding="utf-8") == "user content"
    (tmp_path / "report.md").unlink()
    assert make_report(tmp_path).frame.empty

    (tmp_path / "figures/user.svg").write_text("user content", encoding="utf-8")
    write_results(tmp_path, {"only": [50]}, [create_task("other")])
    assert "only reaches accuracy 50.0%" in make_report(tmp_path).page.read_text(encoding="utf-8")
    assert (tmp_path / "figures/user.svg").exists() and not (tmp_path / "figures/score-spell.svg").exists()

    script = "import sys, seqbench.report as r; r.make_report(sys.argv[1]).table(); print(*sys.modules)"
    process = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, check=True)
    assert not {"torch", "altair", "pandas", "scipy"} & set(process.stdout.split())
