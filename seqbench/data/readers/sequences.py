"""Long-format tables, such as a sensor or GPS log: one row per time step, and one target per sequence."""

import re
import warnings
from collections import defaultdict
from itertools import chain, pairwise

import numpy as np
lazy import pandas as pd

from seqbench.data.readers.context import InputType
from seqbench.data.readers.kinds import TIME_NAMES
from seqbench.data.readers.numbers import is_mostly_numeric, parse_numbers
from seqbench.data.readers.table import FILE_ORDER, Table, normalize_column_name
from seqbench.errors import format_value
from seqbench.task import Source

_HALF_DAY_SECONDS = 43_200


def group_rows_by_sequence(table: Table, id_column_name: str) -> list[list[int]]:
    """Return the row indices of each sequence: sorted by the time column if there is one, else in file order."""
    context = table.context
    sequences = defaultdict(list)
    for row_index, sequence_id in enumerate(table.get_column(table.find_column(id_column_name, "sequence_id"))):
        if sequence_id:
            sequences[sequence_id].append(row_index)
        else:
            context.skipped["no sequence id"].append(table.line_numbers[row_index])
    time_name = context.options.time or next(
        (name for name in table.names if normalize_column_name(name) in TIME_NAMES), None
    )
    if time_name is None or time_name == FILE_ORDER:
        return list(sequences.values())
    time_column = table.find_column(context.resolve_option("time", time_name), "time")
    times = _parse_times(table, time_column, sorted(chain(*sequences.values())))
    if all(re.match(r"\d\d?:\d\d", cell) for cell in table.cell_counts[time_column]):
        for earlier, later in chain.from_iterable(map(pairwise, sequences.values())):
            if times[earlier] - times[later] > _HALF_DAY_SECONDS:
                raise context.create_question(
                    f"{format_value(table.rows[later][time_column])} follows "
                    f"{format_value(table.rows[earlier][time_column])}, and may be on the next day. "
                    "Add dates to the times, or keep the steps in file order.",
                    [{"time": FILE_ORDER}],
                    table.line_numbers[later],
                )
    return [sorted(row_indices, key=times.__getitem__) for row_indices in sequences.values()]


def _parse_times(table: Table, column: int, row_indices: list[int]) -> dict[int, float]:
    """Return a numeric sort key for each of `row_indices`."""
    column_cells = table.get_column(column)
    cells = [column_cells[index] for index in row_indices]
    line_numbers = [table.line_numbers[index] for index in row_indices]
    if is_mostly_numeric(table.cell_counts[column]):
        times = np.concatenate(parse_numbers([[cell] for cell in cells], line_numbers, table.context))
    else:
        times = _parse_timestamps(cells)
    if np.isnan(times).any():
        invalid_index = int(np.isnan(times).argmax())
        raise table.context.create_error(
            f"the time {format_value(cells[invalid_index])} is invalid or ambiguous. Use numbers or ISO 8601 "
            "(2024-02-01 13:05:00), or select another column with `time`.",
            line_numbers[invalid_index],
        )
    return dict(zip(row_indices, times.tolist(), strict=True))


def _parse_timestamps(cells: list[str]) -> np.ndarray:
    """Return seconds since the earliest timestamp, with NaN for an invalid cell.

    Every value is NaN if day-first and month-first parsing give different orders.
    """
    timestamps = [f"2000-01-01 {cell}" if ":" in cell[:3] else cell for cell in cells]
    results = []
    for parser_options in ({"format": "ISO8601"}, {"dayfirst": True}, {"dayfirst": False}):
        with warnings.catch_warnings(action="ignore"):
            datetimes = pd.to_datetime(timestamps, errors="coerce", utc=True, **parser_options)
        results.append((datetimes - datetimes.min()).total_seconds().to_numpy())
        if not np.isnan(results[0]).any():
            return results[0]
    orders = {seconds.argsort(kind="stable").tobytes() for seconds in results if not np.isnan(seconds).any()}
    if len(orders) > 1:
        return np.full(len(cells), np.nan)
    return min(results, key=lambda seconds: np.isnan(seconds).sum())


def extract_sequence_sources(
    table: Table, columns: list[int], sequences: list[list[int]], input_type: InputType
) -> list[Source | None]:
    """Return one source per sequence: a vector per step for numbers, or a word per step for text such as events."""
    if input_type == "text":
        words = ["|".join(cells).replace(" ", "_") for cells in zip(*map(table.get_column, columns), strict=True)]
        return [" ".join(words[index] for index in indices).strip() or None for indices in sequences]
    rows = [[row[column] for column in columns] for row in table.rows]
    values = np.array(parse_numbers(rows, table.line_numbers, table.context), dtype=np.float32)
    is_complete = ~np.isnan(values).any(axis=1)
    table.context.skipped["step with a missing value"] += [
        table.line_numbers[index] for index in np.flatnonzero(~is_complete)
    ]
    return [values[indices][is_complete[indices]] if is_complete[indices].any() else None for indices in sequences]


def extract_sequence_values(table: Table, column: int, sequences: list[list[int]]) -> list[str]:
    """Return each sequence's value in `column`. Its non-empty cells must be equal; the others may be empty."""
    cells, values = table.get_column(column), []
    for indices in sequences:
        value = next((cells[index] for index in indices if cells[index]), "")
        conflict_index = next((index for index in indices if cells[index] not in ("", value)), None)
        if conflict_index is not None:
            raise table.context.create_error(
                f"{format_value(table.names[column])} changes from {format_value(value)} to "
                f"{format_value(cells[conflict_index])} within a sequence, but must be constant. Check `sequence_id`.",
                table.line_numbers[conflict_index],
            )
        values.append(value)
    return values
