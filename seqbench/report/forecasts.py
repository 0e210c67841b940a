"""Plots forecasts against the actual values, from each engine's stored test predictions."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any

from seqbench.analysis.comparison import Comparison
from seqbench.formatting import format_list, format_number
from seqbench.report.blocks import Block, Figure, FigureGrid, Paragraph, Section
from seqbench.report.charts import Axis, Series, create_line_chart, render_figure
from seqbench.report.styles import TEXT_COLOR, SeriesStyle, Styles
from seqbench.store.files import slugify_label
from seqbench.store.records import TaskInfo

type _Rows = Mapping[str, list[dict[str, Any]]]
"""Engine label -> the lines of its predictions.jsonl."""

MAX_ENGINES = 6
MIN_HISTORY_STEPS = 12
ERROR_QUANTILES = {"A typical forecast": 0.5, "A hard forecast": 0.9}
"""Figure title -> the quantile, among test windows, of the engines' mean absolute error."""
_ACTUAL_LABEL = "actual values"


def build_forecasts_section(comparison: Comparison, styles: Styles) -> list[Section]:
    """Return the section with the figures of every forecasting task, or nothing if no predictions are stored."""
    blocks: list[Block] = []
    for task in comparison.tasks:
        if task.shape == "n-to-1" and (rows := _read_forecasts(comparison, task)):
            blocks += _build_task_blocks(task, rows, styles)
    text = (
        "Each engine's first seed, on the test windows at the median and at the 90th percentile of the engines' mean "
        "error. Step 1 is the first forecast value."
    )
    return [Section("Forecasts", [Paragraph(text), *blocks])] if blocks else []


def _read_forecasts(comparison: Comparison, task: TaskInfo) -> _Rows:
    rows = {}
    for experiment in comparison.list_scored_experiments(task)[:MAX_ENGINES]:
        if lines := experiment.completed_runs[0].predictions():
            if not isinstance(lines[0]["references"][0], dict):
                return {}
            rows[experiment.label] = lines
    return rows


def _build_task_blocks(task: TaskInfo, rows: _Rows, styles: Styles) -> list[Block]:
    errors = {label: list(map(_compute_error, lines)) for label, lines in rows.items()}
    mean_errors = list(map(fmean, zip(*errors.values(), strict=True)))
    ranking = sorted(range(len(mean_errors)), key=mean_errors.__getitem__)
    futures = [line["references"][0] for line in next(iter(rows.values()))]
    figures: list[Figure] = []
    for title, quantile in ERROR_QUANTILES.items():
        index = ranking[int(quantile * len(ranking))]
        series: dict[str, Series] = {
            label: {step: [float(value)] for step, value in enumerate(lines[index]["prediction"], 1)}
            for label, lines in rows.items()
        }
        series[_ACTUAL_LABEL] = _collect_actual_values(futures, futures[index])
        chart = create_line_chart(
            f"{title}: {task.label}",
            series,
            {**styles, _ACTUAL_LABEL: SeriesStyle(TEXT_COLOR)},
            Axis("Step"),
            Axis(str(task.reading.get("target", "Value"))),
        )
        file_stem = f"forecast-{round(100 * quantile)}-{slugify_label(task.label)}"
        caption = _describe_forecast(title, futures[index], {label: errors[label][index] for label in errors})
        figures.append(render_figure(file_stem, f"{title} on {task.label}", chart, caption))
    return [FigureGrid(figures)]


def _compute_error(line: dict[str, Any]) -> float:
    pairs = zip(line["prediction"], line["references"][0]["values"], strict=True)
    return fmean(abs(float(predicted) - actual) for predicted, actual in pairs)


def _collect_actual_values(futures: list[dict[str, Any]], shown_future: dict[str, Any]) -> Series:
    """Return step -> [value] for `shown_future`, and for the steps before it that are targets in `futures`."""
    horizon = len(shown_future["values"])
    values = {
        step: [value]
        for future in futures
        if future["series"] == shown_future["series"]
        for step, value in enumerate(future["values"], future["step"] - shown_future["step"] + 1)
        if -max(horizon, MIN_HISTORY_STEPS) < step <= horizon
    }
    return dict(sorted(values.items())) | {step: [value] for step, value in enumerate(shown_future["values"], 1)}


def _describe_forecast(title: str, future: dict[str, Any], errors: Mapping[str, float]) -> str:
    location = (f" of {future['series']}" if future["series"] else "") + (future["time"] and f" from {future['time']}")
    items = (f"{format_number(errors[label])} for {label}" for label in sorted(errors, key=errors.__getitem__))
    value_range = " to ".join(format_number(bound(future["values"])) for bound in (min, max))
    return f"{title}{location}: the values range from {value_range}, and the MAE is {format_list(items, MAX_ENGINES)}."
