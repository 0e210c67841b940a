"""Reads files into examples. Named tasks and users' own files use the same readers.

`formats` detects the format and calls its parser. Most parsers return a `Table`, from which `columns` selects the
source and target columns, and `cells` converts their text to sources and targets.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from seqbench.data.readers.applicability import reject_ineffective_options
from seqbench.data.readers.cells import infer_input_type, parse_sources, parse_targets, resolve_shape
from seqbench.data.readers.columns import find_columns_by_name, select_columns
from seqbench.data.readers.context import ReadOptions, ReadResult
from seqbench.data.readers.forecasts import read_forecasting_table
from seqbench.data.readers.formats import DataSource, open_data_source
from seqbench.data.readers.kinds import Kind, get_selectors, infer_kind
from seqbench.data.readers.sequences import extract_sequence_sources, extract_sequence_values, group_rows_by_sequence
from seqbench.data.readers.series import select_step_task
from seqbench.data.readers.step_labels import extract_step_sources, has_step_labels, read_step_labels
from seqbench.data.readers.table import SOURCE_NAMES, Table
from seqbench.data.readers.text import parse_plain_text
from seqbench.options import validate_options
from seqbench.task import Example, Shape, Source


def read(origin: DataSource, **options: Any) -> ReadResult:
    """Read examples, in file order.

    Args:
        origin: A file, two line-aligned files, a directory of audio or image files, or a DataFrame.
        **options: Fields of `ReadOptions`. Those that are not given are inferred from the data.
    """
    read_options = validate_options(ReadOptions, options)
    data = read_examples(origin, read_options)
    reject_ineffective_options(read_options, [data])
    return data


def read_examples(origin: DataSource, options: ReadOptions) -> ReadResult:
    """Like `read`, but accept options that have no effect on `origin`, since they may describe another split's file."""
    content = open_data_source(origin, options)
    data = content if isinstance(content, ReadResult) else _extract_examples(content)
    _validate_result(data)
    return data


def extract_table_sources(table: Table, columns: list[int]) -> tuple[Sequence[Source | None], list[list[int]] | None]:
    """Return one source per row, and None. With `sequence_id`, return one per sequence, and each one's row indices."""
    context = table.context
    if has_step_labels(context.options):
        return extract_step_sources(table, columns)
    if not context.options.sequence_id:
        return parse_sources(table, columns), None
    sequences = group_rows_by_sequence(table, context.options.sequence_id)
    input_type = context.resolve_option("input", infer_input_type(table, columns))
    return extract_sequence_sources(table, columns, sequences, input_type), sequences


def _extract_examples(table: Table) -> ReadResult:
    context = table.context
    if not table.rows or not table.names:
        raise context.create_error("the table has no rows.")
    if context.options.shape == Shape.LANGUAGE_MODEL:
        text_column = _select_text_column(table)
        table.note_unused_columns([text_column])
        return parse_plain_text("".join(cell + "\n" for cell in table.get_column(text_column)), context)
    if step_task := select_step_task(table):
        return read_forecasting_table(table) if step_task == "forecasting" else read_step_labels(table)
    source_columns, target_column = select_columns(table)
    shape = resolve_shape(table, source_columns, target_column)
    sources, sequences = extract_table_sources(table, source_columns)

    def get_example_values(column: int) -> list[str]:
        return table.get_column(column) if sequences is None else extract_sequence_values(table, column, sequences)

    if context.unit != "file":  # a directory's columns are derived from its paths
        table.note_unused_columns([*source_columns, target_column])
    line_numbers = (
        table.line_numbers if sequences is None else [table.line_numbers[min(indices)] for indices in sequences]
    )
    targets = parse_targets(get_example_values(target_column), line_numbers, context)
    examples, kept_indices = [], []
    for index, (source, target) in enumerate(zip(sources, targets, strict=True)):
        if source is None:
            reason = "no source" if context.options.input == "text" else "missing values"
            context.skipped[reason].append(line_numbers[index])
        elif target is None:
            context.skipped["no target"].append(line_numbers[index])
        else:
            examples.append(Example(source, target))
            kept_indices.append(index)
    groups = None
    if context.options.group:
        group_values = get_example_values(table.find_column(context.options.group, "group"))
        groups = [group_values[index] for index in kept_indices]
        examples = [Example(e.source, e.target, group=group or None) for e, group in zip(examples, groups, strict=True)]
    return ReadResult(shape, examples, [line_numbers[index] for index in kept_indices], context, groups)


def _select_text_column(table: Table) -> int:
    """Return the column for a language model: the `source` option's, or the only one with a text's name or content."""
    context, columns = table.context, list(range(len(table.names)))
    if context.options.source:
        matches = table.find_columns(context.options.source, "source")
    else:
        matches = [column for column in columns if infer_kind(table, column) == Kind.TEXT] or columns
        matches = find_columns_by_name(table, columns, SOURCE_NAMES[:2]) or matches
    if len(matches) > 1:
        alternatives = [{"source": get_selectors(table, [column])} for column in matches[:2]]
        raise context.create_question("a language model reads one column. Select it with `source`.", alternatives)
    context.resolve_option("source", get_selectors(table, matches))
    return matches[0]


def _validate_result(data: ReadResult) -> None:
    context, options = data.context, data.context.options
    if not data.examples:
        raise context.create_error(" ".join(["no row has both a source and a target.", *data.notes]))
    if context.resolve_option("shape", data.shape) != data.shape:
        raise context.create_error(
            f"the {options.format} format has shape {data.shape}, not {options.shape}. Pass another `format`."
        )
    if options.group and data.groups is None:
        raise context.create_error("`group` requires a table with a source column and a target column.")
    first_source = data.examples[0].source
    for example, line_number in zip(data.examples, data.line_numbers, strict=True):
        source, target = example.source, example.target
        if isinstance(target, tuple) and len(source) != len(target):
            raise context.create_error(
                f"{len(source)} words have {len(target)} tags. Correct the row, or pass `shape=n-to-m`.", line_number
            )
        if isinstance(source, np.ndarray) and source.shape[1] != np.shape(first_source)[1]:
            raise context.create_error(
                f"this series has {source.shape[1]} channels, but the first has {np.shape(first_source)[1]}.",
                line_number,
            )
    if data.shape in (Shape.N_TO_1, Shape.N_TO_N) and not (options.regression or options.horizon):
        targets = (example.target for example in data.examples)
        classes = {name for target in targets for name in (target if isinstance(target, tuple) else (target,))}
        if len(classes) > options.max_classes:
            raise context.create_error(
                f"{len(classes):,} classes exceed the limit of {options.max_classes:,}. Increase `max_classes`, "
                "or pass `regression=True` for numeric targets or `shape=n-to-m` for text."
            )
