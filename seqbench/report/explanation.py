"""The result of `seqbench.explain`: traces of one example through models, rendered as plain text or HTML."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from seqbench.formatting import escape_control_characters, format_text_table, wrap_in_iframe
from seqbench.report.blocks import Block, Figure, FigureGrid, InfluenceGrid, Paragraph, Row, Section, Table
from seqbench.report.styles import assign_styles
from seqbench.store.files import slugify_label
from seqbench.store.ownership import write_files
from seqbench.store.records import AttentionMap, GateMap, InfluenceMap, TraceStep
lazy from seqbench.report.diagnostics import describe_attention_kinds, render_attention_figures
lazy from seqbench.report.heatmaps import render_gate_heatmap
lazy from seqbench.report.rendering import render_html

_NUMERIC_COLUMNS = ("Id", "Parameters")
_LINE_WIDTH = 100
_INFLUENCE_TEXT = (
    "Select an output token to shade the input by its influence on that token. A number is the input token's share, "
    "in percent, of the gradient of the output's log-odds: how much a small change to its vector would matter. "
    "⏎ starts or ends a sequence."
)
_GATES_TEXT = (
    "At each step, an LSTM's input gate scales what it writes to its memory, the forget gate what it keeps, and the "
    "output gate what it passes on. Under the mean are the units whose gates vary most on this example."
)


class Answer(NamedTuple):
    """A trained model's prediction, or a language model's continuation."""

    text: str
    probability: float | None = None


@dataclass(frozen=True)
class ModelTrace:
    """One model's forward pass on one example."""

    label: str
    engine_label: str
    """`label` without the task, which selects the color."""
    description: str
    parameters: int
    steps: list[TraceStep]
    gates: list[GateMap]
    answer: Answer | None
    influence: InfluenceMap | None
    attention: list[AttentionMap]


@dataclass(frozen=True, repr=False)
class Explanation:
    """Model traces of the input `text`. Printing shows their steps; a notebook or `save` adds the figures."""

    text: str
    traces: list[ModelTrace]
    target: str | None = None
    """The output that the trained decoders were forced to follow, instead of their own."""

    def render_html(self) -> str:
        """Render a self-contained HTML page."""
        traces, sections = self.traces, []
        if (answers := self._build_answer_table()).rows:
            sections.append(Section("Answers", [answers]))
        if maps := {trace.label: trace.influence for trace in traces if trace.influence}:
            text = _INFLUENCE_TEXT + (f" A decoder follows the target “{self.target}”." if self.target else "")
            sections.append(Section("Influence", [Paragraph(text), InfluenceGrid(maps, self._assign_colors())]))
        if layers := [layer for trace in traces for layer in trace.attention]:
            figures = {
                trace.label: render_attention_figures(
                    f"attention-{slugify_label(trace.label)}", trace.label, trace.attention
                )
                for trace in traces
            }
            sections.append(_build_heatmap_section("Attention", describe_attention_kinds(layers), figures))
        if any(trace.gates for trace in traces):
            figures = {trace.label: _render_gate_figures(trace) for trace in traces}
            sections.append(_build_heatmap_section("Gates", _GATES_TEXT, figures))
        sections.append(Section("Stages", [_build_trace_section(trace, len(traces) > 1) for trace in traces]))
        return render_html(Section(self.text, sections), "One example, traced step by step.")

    def save(self, path: str | Path) -> None:
        """Write the HTML page.

        Args:
            path: The output file. If it exists, seqbench must have written it.
        """
        path = Path(path)
        write_files(path.parent, {path.name: self.render_html()})

    def __repr__(self) -> str:
        paragraphs = list(map(_format_trace, self.traces))
        if len((table := self._build_answer_table()).rows) > 1:  # last, where a terminal shows it
            paragraphs.append(format_text_table(table.columns, (row.cells for row in table.rows), table.alignment))
        return "\n\n".join(paragraphs)

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.render_html())

    def _assign_colors(self) -> dict[str, str]:
        styles = assign_styles(trace.engine_label for trace in self.traces)
        return {trace.label: styles[trace.engine_label].color for trace in self.traces}

    def _build_answer_table(self) -> Table:
        colors, rows = self._assign_colors(), []
        for trace in self.traces:
            if answer := trace.answer:
                probability = "" if answer.probability is None else f"{answer.probability:.1%}"
                rows.append(Row([trace.label, answer.text or "(empty)", probability], color=colors[trace.label]))
        return Table("", ["Engine", "Answer", "Its probability"], "llr", rows, "answers").drop_empty_columns()


def _format_trace(trace: ModelTrace) -> str:
    heading = f"{escape_control_characters(trace.label)}: {trace.parameters:,} parameters"
    paragraphs = [f"{heading}\n{_wrap_text(trace.description)}"]
    for number, step in enumerate(trace.steps, 1):
        body = _wrap_text(step.text)
        if step.rows:
            table = _build_step_table(step)
            body += "\n\n" + format_text_table(table.columns, (row.cells for row in table.rows), table.alignment)
        paragraphs.append(f"{number}. {step.title}. {_format_step_size(step)}\n{textwrap.indent(body, '   ')}")
    return "\n\n".join([*paragraphs, *map(_format_gates, trace.gates)])


def _format_gates(gates: GateMap) -> str:
    columns = ["Token", *(f"{name.capitalize()} gate" for name in gates.percent)]
    means = zip(gates.tokens, *(matrix[0] for matrix in gates.percent.values()), strict=True)
    rows = ([token.strip() or "␣", *(f"{value}%" for value in values)] for token, *values in means)
    table = format_text_table(columns, rows, "l" + "r" * len(gates.percent))
    return (
        f"Gates of {escape_control_characters(gates.name)}, averaged over its units.\n{textwrap.indent(table, '   ')}"
    )


def _render_gate_figures(trace: ModelTrace) -> list[Figure]:
    prefix = f"gates-{slugify_label(trace.label)}"
    return [
        render_gate_heatmap(f"{prefix}-{number}", trace.label, gates) for number, gates in enumerate(trace.gates, 1)
    ]


def _build_heatmap_section(title: str, text: str, figures_by_label: dict[str, list[Figure]]) -> Section:
    grids = {label: FigureGrid(figures, use_intrinsic_size=True) for label, figures in figures_by_label.items()}
    return Section(title, [Paragraph(text), *(Section(label, [grid]) for label, grid in grids.items() if grid.figures)])


def _build_trace_section(trace: ModelTrace, is_collapsed: bool) -> Section:
    blocks: list[Block] = [Paragraph(trace.description, f"{trace.parameters:,} parameters.")]
    for number, step in enumerate(trace.steps, 1):
        paragraph = Paragraph(step.text, _format_step_size(step))
        blocks.append(Section(f"{number}. {step.title}", [paragraph, _build_step_table(step)]))
    return Section(trace.label, blocks, is_collapsed)


def _build_step_table(step: TraceStep) -> Table:
    alignment = "".join("r" if column in _NUMERIC_COLUMNS else "l" for column in step.columns)
    return Table("", list(step.columns), alignment, [Row([cell.strip() or "␣" for cell in row]) for row in step.rows])


def _format_step_size(step: TraceStep) -> str:
    parameters = f", {step.parameters:,} parameters" if step.parameters else ""
    return f"Shape {list(step.shape)}{parameters}."


def _wrap_text(text: str) -> str:
    return textwrap.fill(escape_control_characters(text), _LINE_WIDTH)
