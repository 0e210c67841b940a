"""The files for papers and spreadsheets, the engines' colors, and the page's size limit."""

import re
import shutil
import subprocess

import pytest

from seqbench.report import Results, rendering
from seqbench.report.blocks import Figure, FigureGrid, Row, Section, Table
from seqbench.report.scores import build_overview_table
from seqbench.report.styles import assign_styles
from seqbench.report.tables import render_csv_table, render_latex_table
from tests.fixtures.synthetic_results import (
    ERROR_RATE,
    SCORES,
    create_engine,
    create_task,
    read_comparison,
    write_results,
)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_every_latex_table_and_pdf_figure_compiles(results, tmp_path):
    tables = [path.read_text(encoding="utf-8") for path in results.directory.glob("tables/*.tex")]
    tables.append(render_latex_table(Table("", ["a_b: [c] ↓", "↑"], "lr", [Row(["[1] ≤ 2 → 3×", "−1 ± 2 …"])])))
    figures = [shutil.copy(path, tmp_path) for path in results.directory.glob("figures/*.pdf")]
    assert len(tables) > 5 and len(figures) > 5
    body = "\n\n".join([*tables, *(rf"\includegraphics{{{path.rpartition('/')[2]}}}" for path in map(str, figures))])
    body = re.sub("[가-힣]", "", body)  # Korean needs a package
    source = rf"\documentclass{{article}}\usepackage{{booktabs,graphicx}}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert process.returncode == 0, process.stdout.decode(errors="replace")[-2000:]


def test_overview_has_best_score_of_each_task_in_bold(tmp_path):
    tasks = [create_task("right"), create_task("wrong", metrics=[ERROR_RATE.model_copy(update={"name": "accuracy"})])]
    table = build_overview_table(read_comparison(write_results(tmp_path, SCORES, tasks)), assign_styles(SCORES))
    latex = render_latex_table(table)
    assert r"\textbf{62.0 $\pm$ 4.0} & 62.0" in latex and r"4.0 \\" in latex
    assert r"& 21.0 $\pm$ 1.0 & \textbf{21.0 $\pm$ 1.0}" in latex


def test_csv_table_has_plain_numbers_and_no_formula():
    table = Table("", ["=a", "b"], "lr", [Row(["-1+2", "-1,200.5"]), Row(["x", "+3"]), Row(["y", "-2+cmd()"])])
    assert render_csv_table(table) == "'=a,b\n'-1+2,-1200.5\nx,3\ny,'-2+cmd()\n"


def test_frame_has_column_for_each_swept_option(tmp_path):
    engines = [create_engine(f"e{heads}", family="e", swept={"heads": heads, "lr": 0.1}) for heads in (1, 4)]
    tasks = [create_task(swept={"budget.steps": 100})]
    directory = write_results(tmp_path, {"e1": [10], "e4": [40], "plain": [5]}, tasks, engines)
    frame = Results(directory, read_comparison(directory)).frame.query("split == 'test' and metric == 'accuracy'")
    assert frame.groupby(["engine_family", "engine.heads"]).value.mean().to_dict() == {("e", 1): 10, ("e", 4): 40}
    assert set(frame["task.budget.steps"]) == {100} and set(frame.lr) == {0.003}


def test_engine_keeps_its_style_between_reports():
    first, second = assign_styles(["rnn", "lstm", "mine"]), assign_styles(["mine", "lstm"])
    assert (first["lstm"], first["mine"]) == (second["lstm"], second["mine"])
    assert len(set(assign_styles(["lstm", *map(str, range(65))]).values())) == 66


def test_oversized_page_omits_its_largest_figures():
    figures = [
        Figure(f"f{size}", "Title", f"<svg>{'x' * size}</svg>", "Caption.") for size in (10, 1_400_000, 1_700_000)
    ]
    page = rendering.render_html(Section("", [Section("Charts", [FigureGrid(figures)])]), "")
    assert len(page.encode()) < 3_000_000 and page.count("<svg>") == 2 and "figures/f1700000.svg" in page
