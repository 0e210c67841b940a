"""Report sections that show single examples: task introductions, attention, positions and errors."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from rapidfuzz.distance import Levenshtein

from seqbench.analysis.comparison import Comparison, ExperimentResults
from seqbench.formatting import format_number, truncate_middle
from seqbench.report.blocks import (
    AnnotatedExample,
    AnnotatedOutput,
    Block,
    ExampleGrid,
    Figure,
    FigureGrid,
    Paragraph,
    Row,
    Section,
    Span,
    Table,
)
from seqbench.report.heatmaps import render_attention_heatmap, render_position_heatmap
from seqbench.report.styles import Styles
from seqbench.store.files import slugify_label
from seqbench.store.records import AttentionMap, TaskInfo

MAX_EXAMPLES = 4
MAX_ENGINES = 20
MAX_TEXT_LENGTH = 240
MAX_INTRODUCTION_LENGTH = 80
MAX_ATTENTION_CELLS = 24_000
"""Per report. Each visible cell adds about 70 bytes to the page."""
MAX_POSITION_HEATMAPS = 3
DELETION_MARKER = "∅"
ATTENTION_KINDS = {
    "cross": "Cross-attention attends from the output to the input.",
    "self": "Self-attention attends from each input position to all of them.",
    "masked": "Masked (causal) attention attends only to earlier positions, so its upper right is empty.",
}


def introduce_tasks(comparison: Comparison) -> list[Paragraph]:
    """Return each task's description with one example. The values of a sweep share one."""
    items: dict[str, Paragraph] = {}
    for task in comparison.tasks:
        if task.family not in items:
            texts = [truncate_middle(text, MAX_INTRODUCTION_LENGTH) for text in _find_example(comparison, task) if text]
            example = f" Example: {' → '.join(f'“{text}”' for text in texts)}" if texts else ""
            items[task.family] = Paragraph(task.description + example, f"{task.family}:")
    return list(items.values())


def build_attention_section(comparison: Comparison) -> list[Section]:
    """Show each engine's attention heatmaps, up to `MAX_ATTENTION_CELLS`. The list is empty if there are none."""
    task_sections: list[Section] = []
    layers: list[AttentionMap] = []
    cell_count, is_truncated = 0, False
    for task in comparison.tasks:
        figures: list[Figure] = []
        example = ""
        for experiment in comparison.list_scored_experiments(task):
            probes = next((probes for probes in experiment.probes if probes.attention), None)
            if probes is None:
                continue
            cell_count += sum(len(layer.percent) * len(layer.queries) * len(layer.keys) for layer in probes.attention)
            if cell_count > MAX_ATTENTION_CELLS and (figures or task_sections):
                is_truncated = True
                continue
            example, label = example or probes.example, experiment.label
            file_prefix = f"attention-{slugify_label(task.label)}-{slugify_label(label)}"
            figures += render_attention_figures(file_prefix, label, probes.attention)
            layers += probes.attention
        if figures:
            title = f"{task.label}: {example}" if example else task.label
            grid = FigureGrid(figures, use_intrinsic_size=True)
            task_sections.append(Section(title, [grid], is_collapsed=bool(task_sections)))
    text = "The same validation example in every engine that has attention, for the first seed. "
    text += describe_attention_kinds(layers)
    if is_truncated:
        text += " Some heatmaps are omitted to limit the page size; seqbench explain shows those of any model."
    return [Section("Attention", [Paragraph(text), *task_sections])] if task_sections else []


def render_attention_figures(file_prefix: str, label: str, layers: list[AttentionMap]) -> list[Figure]:
    """Render one figure for each of the attention `layers` of the engine `label`, with cross-attention first."""
    numbered = sorted(enumerate(layers, 1), key=lambda item: not item[1].name.startswith("cross"))
    return [render_attention_heatmap(f"{file_prefix}-{number}", label, layer) for number, layer in numbered]


def describe_attention_kinds(layers: Sequence[AttentionMap]) -> str:
    """Explain how to read the heatmaps of `layers`, naming only the kinds of attention that occur in them."""
    kinds = [text for kind, text in ATTENTION_KINDS.items() if any(layer.name.startswith(kind) for layer in layers)]
    return " ".join(["Each row divides a weight of 100% among the columns. ⏎ starts or ends a sequence.", *kinds])


def build_positions_section(comparison: Comparison) -> list[Section]:
    """Show the engines' additive positional encodings. The list is empty if there are none."""
    vectors_by_label = {
        experiment.label: probes.positions
        for task in reversed(comparison.tasks)  # reversed, so that the first task's vectors take precedence
        for experiment in comparison.list_scored_experiments(task)
        for probes in experiment.probes
        if probes.positions
    }
    figures = [
        render_position_heatmap(f"positions-{slugify_label(label)}", label, vectors)
        for label, vectors in list(vectors_by_label.items())[:MAX_POSITION_HEATMAPS]
    ]
    text = "These engines tell positions apart by adding a different vector, one row of the heatmap, to each."
    grid = FigureGrid(figures, use_intrinsic_size=True)
    return [Section("Positional encoding", [Paragraph(text), grid])] if figures else []


def build_disagreements_section(comparison: Comparison, styles: Styles) -> list[Section]:
    """Show test examples with differing predictions, and class confusions. The list is empty if there are none."""
    blocks: list[Block] = []
    for task in comparison.tasks:
        experiments = comparison.list_scored_experiments(task)[:MAX_ENGINES]
        if task.shape != "language-model" and (examples := _select_disagreements(experiments, styles)):
            blocks.append(ExampleGrid(task.label, examples))
        if (confusion_table := _build_confusion_table(task, experiments, styles)).rows:
            blocks.append(confusion_table)
    text = (
        "From each engine's first seed, sampled evenly from the test examples on which the predictions differ. "
        f"Errors against the nearest reference are highlighted, and {DELETION_MARKER} marks a deletion."
    )
    return [Section("Where the engines disagree", [Paragraph(text), *blocks])] if blocks else []


def annotate_errors(prediction: Any, references: list[Any]) -> list[Span]:
    """Align `prediction` with the nearest of `references` by edit distance, and split it into correct and error spans.

    The alignment is by word, or by character if every text is a single word.
    """
    texts = [_format_value(value) for value in (prediction, *references)]
    if isinstance(prediction, float):
        return [Span(texts[0], is_error=False)]
    separator = " " if any(" " in text for text in texts) else ""
    tokens, *tokenized_references = (text.split() if separator else list(text) for text in texts)
    nearest_reference = min(tokenized_references, key=lambda reference: Levenshtein.distance(tokens, reference))
    spans = []
    for opcode in Levenshtein.opcodes(tokens, nearest_reference):
        text = separator.join(tokens[opcode.src_start : opcode.src_end]) or DELETION_MARKER
        spans += [Span(text, is_error=opcode.tag != "equal"), Span(separator, is_error=False)]
    return [span for span in spans[:-1] if span.text]


def _find_example(comparison: Comparison, task: TaskInfo) -> tuple[str, str]:
    """Return the source and target of an example of `task`. Format 1 stored them only with its predictions."""
    experiments = comparison.list_scored_experiments(task)
    probes = [probes for experiment in experiments for probes in experiment.probes]
    if complete := next((each for each in probes if each.example_target), None):
        return complete.example, complete.example_target
    if experiments and (rows := experiments[0].completed_runs[0].predictions()):
        return _format_value(rows[0]["source"]), _format_value(rows[0]["references"][0])
    return next((each.example for each in probes if each.example), ""), ""


def _select_disagreements(experiments: list[ExperimentResults], styles: Styles) -> list[AnnotatedExample]:
    predictions = {
        experiment: rows for experiment in experiments if (rows := experiment.completed_runs[0].predictions())
    }
    candidates = [
        rows
        for rows in zip(*predictions.values(), strict=False)
        if len({_format_value(row["prediction"]) for row in rows}) > 1
        and len(_format_value(rows[0]["references"][0])) < MAX_TEXT_LENGTH
    ]
    if not candidates:
        return []
    examples = []
    for index in sorted({len(candidates) * (2 * i + 1) // (2 * MAX_EXAMPLES) for i in range(MAX_EXAMPLES)}):
        rows = candidates[index]
        references = rows[0]["references"]
        outputs = [AnnotatedOutput("reference", [Span(" | ".join(map(_format_value, references[:3])), is_error=False)])]
        for experiment, row in zip(predictions, rows, strict=True):
            prediction = row["prediction"]
            if experiment.task.shape == "n-to-1" and isinstance(prediction, str):  # a class label is not aligned
                spans = [Span(prediction, is_error=prediction not in references)]
            else:
                spans = [
                    Span(truncate_middle(text, MAX_TEXT_LENGTH), is_error)
                    for text, is_error in annotate_errors(prediction, references)
                ]
            outputs.append(AnnotatedOutput(experiment.label, spans, styles[experiment.label].color))
        source = truncate_middle(_format_value(rows[0]["source"]), MAX_TEXT_LENGTH)
        examples.append(AnnotatedExample(source or "(not text)", outputs))
    return examples


def _build_confusion_table(task: TaskInfo, experiments: list[ExperimentResults], styles: Styles) -> Table:
    rows = []
    for experiment in experiments:
        counts: Counter[str] = Counter()
        for outcome in experiment.outcomes.values():
            counts.update({f"{reference} → {predicted}": count for reference, predicted, count in outcome.confusions})
        if counts:
            text = "; ".join(f"{pair} ({count})" for pair, count in counts.most_common(4))
            rows.append(Row([experiment.label, text], color=styles[experiment.label].color))
    columns = ["Engine", "True class → predicted class (count over all seeds)"]
    return Table(f"Most frequent confusions on {task.label}", columns, "ll", rows)


def _format_value(value: Any) -> str:
    """Format a value of predictions.jsonl, where tags and pre-tokenized words are lists. Vectors become ""."""
    if isinstance(value, list):
        return " ".join(value) if all(isinstance(item, str) for item in value) else ""
    if isinstance(value, float):
        return format_number(value)
    return "" if value is None else str(value)
