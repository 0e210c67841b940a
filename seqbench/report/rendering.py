"""Assembles a report's sections into a document, and renders it as HTML, Markdown, figures and tables.

To add a section, write a function that returns its blocks and call it in `_build_document`.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from seqbench.analysis.comparison import Comparison, deduplicate_texts
from seqbench.analysis.verdicts import SignificanceTester
from seqbench.formatting import format_count
from seqbench.report.blocks import Block, BulletList, Figure, FigureGrid, Paragraph, Section, Table
from seqbench.report.charts import convert_to_pdf, disable_schema_validation, strip_page_attributes
from seqbench.report.curves import CurveSectionBuilder
from seqbench.report.diagnostics import (
    build_attention_section,
    build_disagreements_section,
    build_positions_section,
    introduce_tasks,
)
from seqbench.report.forecasts import build_forecasts_section
from seqbench.report.method import build_method_section
from seqbench.report.scores import (
    build_failures_section,
    build_overview_table,
    build_scores_section,
    render_score_figures,
)
from seqbench.report.styles import assign_styles
from seqbench.report.summary import build_summary, describe_setup
from seqbench.report.tables import render_csv_table, render_latex_table
from seqbench.report.templating import render_template
from seqbench.report.timeline import build_timeline_section
from seqbench.report.verdicts import build_claims_section

MAX_CHARTED_TASKS = 9
MAX_CHARTED_ENGINES = 40
MAX_CHARTED_EXPERIMENTS = 200
MAX_PAGE_BYTES = 2_990_000
_OMISSION_NOTE_BYTES = 300
_RESERVED_IDS = ("tooltip", "show-all", "subsection-links")
"""The element ids in page.html."""


def render_report(comparison: Comparison) -> dict[str, str | bytes]:
    """Return relative path -> content of the pages, figures and tables of the report on `comparison`."""
    with disable_schema_validation():
        document, standalone_figures = _build_document(comparison)
    description = " ".join(deduplicate_texts(source.manifest.description for source in comparison.sources))
    contents: dict[str, str | bytes] = {
        "report.md": render_template("report.md", document=document, description=description),
        "report.html": render_html(document, description),
    }
    for block in (FigureGrid(standalone_figures), *_iterate_blocks(document)):
        if isinstance(block, FigureGrid):
            for figure in block.figures:
                contents[f"figures/{figure.file_stem}.svg"] = svg = strip_page_attributes(figure.svg)
                if not block.use_intrinsic_size:  # converting the heatmaps too would add 20% to the time
                    contents[f"figures/{figure.file_stem}.pdf"] = convert_to_pdf(svg)
        elif isinstance(block, Table) and block.file_stem and block.rows:
            contents[f"tables/{block.file_stem}.tex"] = render_latex_table(block)
            contents[f"tables/{block.file_stem}.csv"] = render_csv_table(block)
    return contents


def render_html(document: Section, description: str) -> str:
    """Render `document` as a self-contained HTML page, with `description` under its title.

    If the page would exceed `MAX_PAGE_BYTES`, it omits its largest figures and names their files instead.
    """
    blocks = list(_iterate_blocks(document))
    variables = {"document": document, "description": description, "anchors": _assign_anchors(blocks)}
    page = render_template("page.html", **variables, omitted_stems=set())
    excess_bytes, omitted_stems = len(page.encode()) - MAX_PAGE_BYTES, set()
    figures = [figure for block in blocks if isinstance(block, FigureGrid) for figure in block.figures]
    for figure in sorted(figures, key=lambda figure: -len(figure.svg)):
        if excess_bytes > 0:
            omitted_stems.add(figure.file_stem)
            excess_bytes -= len(figure.svg) - _OMISSION_NOTE_BYTES
    return render_template("page.html", **variables, omitted_stems=omitted_stems) if omitted_stems else page


def _build_document(comparison: Comparison) -> tuple[Section, list[Figure]]:
    """Return the document, and the figures that are exported without being part of it."""
    tester = SignificanceTester(comparison)
    styles = assign_styles(engine.label for engine in comparison.engines)
    charted = _select_charted_subset(comparison)
    curves = CurveSectionBuilder(comparison, charted, styles)
    score_figures, standalone_figures = render_score_figures(tester, charted, styles)

    summary_blocks: list[Block] = [
        Paragraph(describe_setup(comparison)),
        BulletList(introduce_tasks(charted), is_muted=True),
        BulletList(build_summary(tester)),
        *([build_overview_table(comparison, styles)] if len(comparison.tasks) > 1 else []),
        FigureGrid(score_figures),
        Paragraph(_describe_score_figures(comparison, charted)),
    ]
    evidence_blocks = [
        *build_claims_section(tester),
        *build_failures_section(comparison),
        *(build_scores_section(tester, task, styles) for task in comparison.tasks),
        *build_forecasts_section(charted, styles),
        *curves.build_sweeps_section(),
        *curves.build_learning_curves_section(),
        *curves.build_learning_rate_section(),
    ]
    diagnostic_blocks = [
        *curves.build_length_section(),
        *curves.build_gradient_section(),
        *build_attention_section(charted),
        *build_positions_section(charted),
        *curves.build_cost_section(),
        *curves.build_scaling_section(),
        *build_disagreements_section(charted, styles),
    ]
    sections = [
        Section("Summary", summary_blocks),
        build_timeline_section(tester, styles),
        Section("Evidence", evidence_blocks),
        Section("Why", diagnostic_blocks),
        build_method_section(comparison),
    ]
    return Section(comparison.name, [section for section in sections if section.blocks]), standalone_figures


def _select_charted_subset(comparison: Comparison) -> Comparison:
    engines = comparison.engines[:MAX_CHARTED_ENGINES]
    task_count = min(MAX_CHARTED_TASKS, MAX_CHARTED_EXPERIMENTS // max(1, len(engines)))
    return replace(comparison, tasks=comparison.tasks[:task_count], engines=engines)


def _describe_score_figures(comparison: Comparison, charted: Comparison) -> str:
    text = "Engines are in chronological order."
    if any(len(experiment.outcomes) > 1 for experiment in charted.experiments.values()):
        text += " Bars are means, dots are seeds and lines are 95% confidence intervals."
    if any(task.baselines for task in charted.tasks):
        text += " The grey bar is the best baseline, a method that uses no engine."
    if (charted.tasks, charted.engines) != (comparison.tasks, comparison.engines):
        tasks, engines = format_count(len(charted.tasks), "task"), format_count(len(charted.engines), "engine")
        text += f" Charts show the first {tasks} and {engines}; tables show all."
    return text


def _iterate_blocks(block: Block) -> Iterator[Block]:
    """Yield `block` and its descendants, depth first."""
    yield block
    if isinstance(block, Section):
        for child in block.blocks:
            yield from _iterate_blocks(child)


def _assign_anchors(blocks: list[Block]) -> dict[int, str]:
    """Return `id(section)` -> a unique URL fragment, for each section among `blocks`."""
    anchors, counts = {}, Counter(_RESERVED_IDS)
    for section in (block for block in blocks[1:] if isinstance(block, Section)):
        slug = re.sub(r"\W+", "-", section.title.lower()).strip("-")[:40] or "section"
        counts[slug] += 1
        anchors[id(section)] = slug if counts[slug] == 1 else f"{slug}.{counts[slug]}"
    return anchors
