"""Tables with one row per time step: which task such a table is, the roles of its columns, and its series."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqbench.data.readers.kinds import DATE_PATTERN, TIME_NAMES, Kind, get_selectors, infer_kind, is_copy
from seqbench.data.readers.numbers import MISSING_VALUES, is_mostly_numeric, parse_numbers
from seqbench.data.readers.table import FILE_ORDER, TARGET_NAMES, Table, normalize_column_name
from seqbench.data.readers.timeline import Times, infer_frequency, parse_times
from seqbench.errors import InputError, format_value
from seqbench.formatting import format_list
from seqbench.task import Shape

type StepTask = Literal["forecasting", "step labels"]

_TIME_NAMES = TIME_NAMES | {"ds", "year"}
_MAX_CLASS_IDS = 10
"""A column with at most this many distinct integers may hold classes."""


@dataclass(frozen=True)
class Series:
    """The complete rows of one sequence, in time order."""

    name: str
    """Its value in the `sequence_id` column, or "" without one."""
    row_indices: np.ndarray
    values: np.ndarray
    """[steps, channels]"""
    times: Times
    """The row indices, if the table has no time column."""
    time_cells: list[str]

    def select_steps(self, steps: slice) -> Series:
        times = Times(self.times.values[steps], self.times.date_format)
        return Series(self.name, self.row_indices[steps], self.values[steps], times, self.time_cells[steps])


def select_step_task(table: Table) -> StepTask | None:
    """Return the task of a table whose rows are time steps with a target each, or None for any other table.

    Raises:
        InputError: The rows look like time steps, and neither the options nor the columns determine the task.
    """
    options = table.context.options
    if options.horizon:
        return "forecasting"
    if (options.sequence_id or options.shape == Shape.N_TO_N) and _has_step_labels(table):
        return "step labels"
    if forecasting_options := [name for name in ("context", "season", "frequency") if getattr(options, name)]:
        if options.sequence_id:
            raise table.context.create_error(f"`{forecasting_options[0]}` with `sequence_id` requires `horizon`.")
        return "forecasting"
    if options.sequence_id or options.shape or options.input or (options.source and not options.time):
        return None
    return _detect_step_task(table)


def _detect_step_task(table: Table) -> StepTask | None:
    options = table.context.options
    if len(time_columns := _list_time_columns(table)) != 1:
        return None
    columns = _list_data_columns(table, time_columns[0])
    numeric_columns = [column for column in columns if is_mostly_numeric(table.cell_counts[column])]
    if len(columns) == len(numeric_columns) == 1 and not is_mostly_numeric(table.cell_counts[time_columns[0]]):
        return "forecasting"
    label_column = _find_label_column(table, columns)
    if options.time and numeric_columns:
        return "forecasting" if label_column is None or label_column in numeric_columns else "step labels"
    if not numeric_columns or set(columns) - {*numeric_columns, label_column}:
        return None
    if not _has_regular_steps(table, time_columns[0]):
        return None
    numbered_count = sum(bool(re.fullmatch(r"\D*\d+", table.names[column])) for column in columns)
    if numbered_count > 2 or (len(columns) > 1 and label_column is not None and _holds_classes(table, label_column)):
        target = numeric_columns[-1] if label_column is None else label_column
        keywords = {"target": get_selectors(table, [target])}
        sources = get_selectors(table, [column for column in numeric_columns if column != target])
        step_keywords = {"shape": "n-to-n"} if _holds_classes(table, target) else {"horizon": 1}
        raise table.context.create_question(
            f"{format_value(table.names[time_columns[0]])} has regular steps, so the rows may be one time series. "
            "Pass `horizon` and `target` to forecast a column, or `shape=n-to-n` to label each row. "
            "If each row is an independent example, select its columns with `source`.",
            [keywords | step_keywords, *([keywords | {"source": sources}] if sources else [])],
        )
    return "forecasting"


def _has_step_labels(table: Table) -> bool:
    """Whether numeric columns have a label that belongs to each row, and not to its whole sequence."""
    options = table.context.options
    if options.shape not in (None, Shape.N_TO_N) or options.regression or options.input not in (None, "series"):
        return False
    columns = _list_data_columns(table, next(iter(_list_time_columns(table)), None))
    label_column = _find_label_column(table, columns)
    sources = table.find_columns(options.source, "source") if options.source else set(columns) - {label_column}
    if not any(is_mostly_numeric(table.cell_counts[column]) for column in sources):
        return False
    if any(infer_kind(table, column) == Kind.TEXT for column in sources):  # words to tag, beside a numeric column
        return False
    if options.shape or label_column is None:
        return options.shape is not None
    labels = table.get_column(label_column)
    label_counts = [len({labels[index] for index in rows} - {""}) for rows in _group_rows(table).values()]
    if 2 * sum(count > 1 for count in label_counts) < max(3, len(label_counts)):
        return False
    if options.regression is None and not _holds_classes(table, label_column):
        raise table.context.create_question(
            f"{format_value(table.names[label_column])} changes within each sequence. Pass `horizon` to forecast it, "
            "or `shape=n-to-n` if its values are the classes of the steps.",
            [{"horizon": 1, "target": get_selectors(table, [label_column])}, {"shape": "n-to-n"}],
        )
    return True


def _has_regular_steps(table: Table, time_column: int) -> bool:
    """Whether the times are distinct, and most of their intervals are equal."""
    cells = [cell for cell in table.get_column(time_column) if cell]
    if 10 * len(set(cells)) < 9 * len(cells):
        return False
    try:
        times = parse_times(cells, table.line_numbers, table.context)
    except InputError:
        return False
    return infer_frequency([np.sort(times.values)], times.date_format is not None)[1] > 0.5


def _holds_classes(table: Table, column: int) -> bool:
    cells = set(table.get_column(column)) - {""}
    is_few_integers = len(cells) <= _MAX_CLASS_IDS and all(re.fullmatch(r"-?\d+(\.0)?", cell) for cell in cells)
    return is_few_integers or (not is_mostly_numeric(cells) and 2 * len(cells) <= len(table.rows))


def _list_time_columns(table: Table) -> list[int]:
    """Return the `time` option's column; or else the columns of dates; or else those that are named like a time."""
    if name := table.context.options.time:
        return [] if name == FILE_ORDER else [table.find_column(name, "time")]
    date_columns = [
        column
        for column, cells in enumerate(table.cell_counts)
        if cells and 10 * sum(bool(DATE_PATTERN.fullmatch(cell)) for cell in cells) >= 9 * len(cells)
    ]
    return date_columns or [
        column
        for column, name in enumerate(table.names)
        if normalize_column_name(name) in _TIME_NAMES and is_mostly_numeric(table.cell_counts[column])
    ]


def _list_data_columns(table: Table, time_column: int | None) -> list[int]:
    """Return the columns that have no role yet, without ids, row numbers and constants unless they are the `target`."""
    options = table.context.options
    role_columns = {
        table.find_column(name, option) for option in ("sequence_id", "group") if (name := getattr(options, option))
    }
    target_column = table.find_column(options.target, "target") if options.target else None

    def is_data(column: int) -> bool:
        return len(table.cell_counts[column]) > 1 and infer_kind(table, column) != Kind.ID

    columns = (column for column in range(len(table.names)) if column not in role_columns and column != time_column)
    return [column for column in columns if column == target_column or is_data(column)]


def _find_label_column(table: Table, columns: list[int]) -> int | None:
    """Return the `target` option's column; or else the only one of `columns` with a target's name, or with text."""
    if name := table.context.options.target:
        return table.find_column(name, "target")
    target_names = set().union(*TARGET_NAMES) - {"y"}  # y is also a sensor's axis
    matches = [column for column in columns if normalize_column_name(table.names[column]) in target_names]
    matches = matches or [column for column in columns if not is_mostly_numeric(table.cell_counts[column])]
    return matches[0] if len(matches) == 1 else None


def select_step_columns(table: Table, task: StepTask) -> tuple[list[int], int]:
    """Resolve the options `time`, `target` and `source`.

    Returns:
        The channels' columns and the target's column. In forecasting, the target is also the first channel.
    """
    context, options = table.context, table.context.options
    time_columns = _list_time_columns(table)
    if len(time_columns) > 1 or (task == "forecasting" and not time_columns):
        raise _create_selection_error(table, time_columns or list(range(len(table.names))), "time")
    for column in time_columns:
        context.resolve_option("time", table.names[column])
    columns = _list_data_columns(table, next(iter(time_columns), None))
    numeric_columns = [column for column in columns if is_mostly_numeric(table.cell_counts[column])]
    if task == "forecasting" and not options.target:
        target_column = numeric_columns[0] if len(numeric_columns) == 1 else None
    else:
        target_column = _find_label_column(table, columns)
    if target_column is None:
        raise _create_selection_error(table, columns or list(range(len(table.names))), "target")
    context.resolve_option("target", table.names[target_column])

    channels = table.find_columns(options.source, "source") if options.source else numeric_columns
    channels = [column for column in channels if column != target_column]
    if task == "forecasting":
        channels.insert(0, target_column)
    elif not options.source and (copies := [column for column in channels if is_copy(table, column, target_column)]):
        other_channels = get_selectors(table, [column for column in channels if column not in copies])
        raise context.create_question(
            f"{format_value(table.names[copies[0]])} copies the target. Select the input columns with `source`.",
            [{"source": other_channels}] if other_channels else [],
        )
    if not channels:
        raise _create_selection_error(table, columns, "source")
    context.resolve_option("source", tuple(table.names[column] for column in channels))
    context.resolve_option("input", "series")
    table.note_unused_columns([*channels, target_column])
    return channels, target_column


def _create_selection_error(table: Table, columns: list[int], option: str) -> InputError:
    candidates = (
        f"{format_value(table.names[column])} (such as {format_value(next(iter(table.cell_counts[column]), ''))})"
        for column in columns
    )
    return table.context.create_question(
        f"the rows are time steps. Select the {option} column with `{option}`: {format_list(candidates, 10)}.",
        [{option: get_selectors(table, [column])} for column in dict.fromkeys(columns[-1:] + columns[:1])],
    )


def read_series(table: Table, channels: list[int]) -> list[Series]:
    """Return the series of `table`, with the columns `channels`. A row that lacks a value or a time is skipped."""
    context = table.context
    rows = [[row[column] for column in channels] for row in table.rows]
    values = np.array(parse_numbers(rows, table.line_numbers, context))
    is_complete = ~np.isnan(values).any(1)
    times, time_cells = Times(np.arange(len(rows), dtype=float), None), list(map(str, table.line_numbers))
    if context.options.time and context.options.time != FILE_ORDER:
        time_cells = table.get_column(table.find_column(context.options.time, "time"))
        has_time = np.array([cell.lower() not in MISSING_VALUES for cell in time_cells])
        is_complete &= has_time
        if indices := np.flatnonzero(has_time).tolist():
            line_numbers = [table.line_numbers[index] for index in indices]
            parsed_times = parse_times([time_cells[index] for index in indices], line_numbers, context)
            times = Times(times.values, parsed_times.date_format)
            times.values[indices] = parsed_times.values

    series = []
    for name, row_indices in _group_rows(table).items():
        steps = np.array(row_indices)[is_complete[row_indices]]
        steps = steps[np.argsort(times.values[steps], kind="stable")]
        if len(steps):
            step_times = Times(times.values[steps], times.date_format)
            series.append(Series(name, steps, values[steps], step_times, [time_cells[index] for index in steps]))
    used_indices = {index for item in series for index in item.row_indices.tolist()}
    context.skipped["step with a missing value"] += [
        line_number for index, line_number in enumerate(table.line_numbers) if index not in used_indices
    ]
    if not series:
        raise context.create_error("every row has a missing value. Select complete columns with `source`.")
    return series


def _group_rows(table: Table) -> dict[str, list[int]]:
    """Return the row indices of each non-empty `sequence_id` value. Without that option, all rows have the name ""."""
    if not (name := table.context.options.sequence_id):
        return {"": list(range(len(table.rows)))}
    row_indices = defaultdict(list)
    for index, cell in enumerate(table.get_column(table.find_column(name, "sequence_id"))):
        if cell:
            row_indices[cell].append(index)
    return row_indices
