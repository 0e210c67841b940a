"""Converts prediction inputs to sources, with the read options that the model was trained with."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from seqbench.data.preprocessor import Preprocessor, Standardizer
from seqbench.data.readers import extract_table_sources
from seqbench.data.readers.columns import find_columns_by_name
from seqbench.data.readers.containers import format_cell, read_dataframe
from seqbench.data.readers.context import ReadContext, ReadOptions
from seqbench.data.readers.forecasts import read_latest_windows
from seqbench.data.readers.table import SOURCE_NAMES, Table, normalize_column_name
from seqbench.errors import format_value
from seqbench.options import validate_options
from seqbench.task import Source


def convert_to_sources(rows: Any, preprocessor: Preprocessor, training_options: Mapping[str, Any]) -> list[Any]:
    """Return one source per input.

    Args:
        rows: A DataFrame, or an iterable of records, texts, word lists, paths, numbers or [steps, channels] arrays.
        preprocessor: The model's preprocessor.
        training_options: The read options stored with the model (`Dataset.reading`).
    """
    context = ReadContext("the input", Path(), get_read_options(preprocessor, training_options, {}), unit="row")
    if not hasattr(rows, "columns"):
        rows = list(rows)
        if not rows:
            return []
    if isinstance(rows, list) and isinstance(rows[0], Mapping):
        rows = pd.DataFrame(rows, dtype=object)
    if not isinstance(rows, list):
        table = read_dataframe(rows, context)
    elif preprocessor.source is None or all(_is_valid_series(row, len(preprocessor.source)) for row in rows):
        return rows  # a language model is scored on every character, so its text is not normalized
    else:
        table = create_table_from_lines([_format_input(row, context) for row in rows], context)
    sources, row_indices = extract_new_sources(table)
    if not isinstance(preprocessor.source, Standardizer):
        return [source or "" for source in sources]
    for source, indices in zip(sources, row_indices, strict=True):
        if source is None:
            raise context.create_error("the series has missing values. Fill them in, or remove it.", indices[0] + 1)
    return list(sources)


def get_read_options(
    preprocessor: Preprocessor, training_options: Mapping[str, Any], overrides: Mapping[str, Any]
) -> ReadOptions:
    """Merge defaults from `preprocessor`, then `training_options` (`Dataset.reading`), then `overrides`."""
    options = {
        "shape": preprocessor.shape,
        "input": "series" if isinstance(preprocessor.source, Standardizer) else "text",
        **training_options,
    }
    if isinstance(preprocessor.source, Standardizer) and options["input"] == "series" and "context" not in options:
        options["channels"] = len(preprocessor.source)
    return validate_options(ReadOptions, options | dict(overrides))


def create_table_from_lines(lines: Sequence[str], context: ReadContext) -> Table:
    """Return a one-column table. Each line is a complete input: text, a path or numbers."""
    step_options = dict.fromkeys(("sequence_id", "horizon", "context"))
    context.options = context.options.model_copy(update={"source": ("input",), **step_options})
    return Table(["input"], [[line] for line in lines], list(range(1, len(lines) + 1)), context)


def extract_new_sources(
    table: Table, has_explicit_source: bool = False
) -> tuple[Sequence[Source | None], list[list[int]]]:
    """Return the sources in `table`, with None for a missing one, and the row indices of each.

    `has_explicit_source` is True if the `source` option comes from the caller and not from training.
    """
    if not table.rows:
        return [], []
    columns = find_source_columns(table, has_explicit_source)
    if table.context.options.horizon:
        windows = read_latest_windows(table, columns)
        return [window.values for window in windows], [window.row_indices.tolist() for window in windows]
    sources, sequences = extract_table_sources(table, columns)
    return sources, sequences or [[row_index] for row_index in range(len(sources))]


def find_source_columns(table: Table, has_explicit_source: bool) -> list[int]:
    """Return the indices of the columns that hold the model's input."""
    expected_names = table.context.options.source or ()
    column_count = len(table.names)
    is_positional = all(re.fullmatch(r"\d+(-\d+)?", name) for name in expected_names)
    max_position = max((int(name.split("-")[-1]) for name in expected_names), default=0) if is_positional else 0
    has_names = set(map(normalize_column_name, table.names)).issuperset(map(normalize_column_name, expected_names))
    has_positions = not table.has_header and 0 < max_position <= column_count
    if has_explicit_source or (expected_names and (has_names or has_positions)):
        return table.find_columns(expected_names, "source")
    if column_count == 1 and len(expected_names) <= 1:
        return [0]
    all_columns = list(range(column_count))
    if not table.has_header and expected_names == (f"2-{column_count + 1}",):  # the training layout without its label
        return all_columns
    if len(expected_names) <= 1 and len(columns := find_columns_by_name(table, all_columns, SOURCE_NAMES)) == 1:
        return columns
    message = f"the input has columns {', '.join(map(format_value, table.names[:8]))}"
    if expected_names:
        message += f", but the model was trained on {', '.join(map(format_value, expected_names[:8]))}"
    raise table.context.create_error(f"{message}. Select the input column with `source`.")


def _is_valid_series(row: Any, channel_count: int) -> bool:
    return isinstance(row, np.ndarray) and row.shape[1:] == (channel_count,) and bool(np.isfinite(row).all())


def _format_input(row: Any, context: ReadContext) -> str:
    """Format one input as a table cell."""
    if isinstance(row, os.PathLike):
        return format_cell(os.fspath(row))
    if isinstance(row, float) and np.isnan(row):
        return ""
    if isinstance(row, np.ndarray) and context.options.input == "image":
        return format_cell(row.ravel())
    return format_cell(row)
