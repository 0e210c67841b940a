"""`predict` for a table with one row per time step: the next steps of each series, or a label for each row."""

from collections.abc import Callable, Sequence
from typing import Any

from seqbench.data.inputs import extract_new_sources, find_source_columns
from seqbench.data.readers.forecasts import get_frequency, read_latest_windows
from seqbench.data.readers.table import Table
from seqbench.model.inference import Prediction

type PredictFunction = Callable[[Sequence[Any]], list[Prediction]]


def predict_steps(
    table: Table, predict: PredictFunction, has_explicit_source: bool
) -> tuple[Table, list[Prediction | None]]:
    """Return the rows to write, and a prediction for each.

    Args:
        table: The input, whose context has the model's read options.
        predict: Returns one prediction for each source.
        has_explicit_source: Whether the `source` option comes from the caller and not from training.
    """
    if table.context.options.horizon:
        return _forecast_series(table, predict, find_source_columns(table, has_explicit_source))
    sources, rows_by_source = extract_new_sources(table, has_explicit_source)
    column: list[Prediction | None] = [None] * len(table.rows)
    for row_indices, prediction in zip(rows_by_source, predict(sources), strict=True):
        labels: Any = prediction.value
        for row_index, label, confidence in zip(row_indices, labels, prediction.step_confidences, strict=True):
            column[row_index] = Prediction(label, confidence)
    return table, column


def _forecast_series(table: Table, predict: PredictFunction, channels: list[int]) -> tuple[Table, list[Any]]:
    """Return a new table with the sequence id and the time of each series' next steps, and their forecasts."""
    context, options = table.context, table.context.options
    windows = read_latest_windows(table, channels)
    frequency = get_frequency(windows, context)
    rows = []
    column: list[Any] = []
    for window, prediction in zip(windows, predict([window.values for window in windows]), strict=True):
        values: Any = prediction.value
        id_cells = [window.name] if options.sequence_id else []
        rows += [[*id_cells, time] for time in frequency.format_next_times(window.times, len(values))]
        column += map(Prediction, values)
    names = [table.names[table.find_column(name, "time")] for name in (options.sequence_id, options.time) if name]
    return Table(names, rows, list(range(1, len(rows) + 1)), context), column
