"""Numeric sequences with a label for each step, such as a sensor log or the features of video frames: N-to-N."""

import numpy as np

from seqbench.data.readers.context import ReadOptions, ReadResult
from seqbench.data.readers.series import read_series, select_step_columns
from seqbench.data.readers.table import Table
from seqbench.task import Example, Shape

_MAX_DEFAULT_CONTEXT = 128
_MIN_CHUNK_COUNT = 40
"""By default, one long sequence is divided into at least this many examples, so that each split gets several."""


def read_step_labels(table: Table) -> ReadResult:
    """Return one example per sequence, or per chunk of `context` steps. A step without a label is skipped."""
    context = table.context
    channels, label_column = select_step_columns(table, "step labels")
    context.resolve_option("shape", Shape.N_TO_N)
    if not context.options.sequence_id:
        context.resolve_option("context", max(2, min(_MAX_DEFAULT_CONTEXT, len(table.rows) // _MIN_CHUNK_COUNT)))
    labels = table.get_column(label_column)
    group_name = context.options.group or context.options.sequence_id
    group_values = table.get_column(table.find_column(group_name, "group")) if group_name else None

    examples, first_indices = [], []
    for values, row_indices in zip(*extract_step_sources(table, channels), strict=True):
        context.skipped["no target"] += [table.line_numbers[index] for index in row_indices if not labels[index]]
        if steps := [step for step, index in enumerate(row_indices) if labels[index]]:
            target = tuple(labels[row_indices[step]] for step in steps)
            group = group_values[row_indices[0]] if group_values else None
            examples.append(Example(values[steps], target, group=group or None))
            first_indices.append(row_indices[0])
    groups = group_values and [group_values[index] for index in first_indices]
    return ReadResult(Shape.N_TO_N, examples, [table.line_numbers[index] for index in first_indices], context, groups)


def extract_step_sources(table: Table, channels: list[int]) -> tuple[list[np.ndarray], list[list[int]]]:
    """Return the values [steps, channels] of each sequence or chunk, and the row index of each of its steps."""
    sources, row_indices = [], []
    for series in read_series(table, channels):
        chunk_length = table.context.options.context or len(series.values)
        for start in range(0, len(series.values), chunk_length):
            sources.append(series.values[start : start + chunk_length].astype(np.float32))
            row_indices.append(series.row_indices[start : start + chunk_length].tolist())
    return sources, row_indices


def has_step_labels(options: ReadOptions) -> bool:
    """Whether the resolved `options` are those of a table with a label for each row."""
    is_stepwise = bool(options.sequence_id or options.context)
    return is_stepwise and options.shape == Shape.N_TO_N and options.input == "series"
