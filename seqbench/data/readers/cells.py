"""Converts table cells to sources and targets, and infers their types. None marks a missing value."""

import ast
import json
import math
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from seqbench.data.readers import media
from seqbench.data.readers.containers import AUDIO_SUFFIXES, IMAGE_SUFFIXES, format_cell
from seqbench.data.readers.context import InputType, ReadContext
from seqbench.data.readers.kinds import is_image_size
from seqbench.data.readers.numbers import is_mostly_numeric, is_number, normalize_class_id, parse_numbers
from seqbench.data.readers.table import CLASS_NAMES, Table, normalize_column_name
from seqbench.data.readers.text import create_size_error, normalize_cell
from seqbench.errors import format_value
from seqbench.task import Shape, Source, Target


def resolve_shape(table: Table, source_columns: list[int], target_column: int) -> Shape:
    """Resolve the `shape` option and, for N-to-1, the `regression` option."""
    context = table.context
    counts = table.cell_counts[target_column]
    has_class_name = normalize_column_name(table.names[target_column]) in CLASS_NAMES
    is_numeric = is_mostly_numeric(counts.elements())
    if context.options.regression is not None or is_numeric:
        inferred_shape = Shape.N_TO_1
    elif len(source_columns) == 1 and _is_tag_column(table, source_columns[0], target_column):
        inferred_shape = Shape.N_TO_N
    else:
        is_short = sum(len(cell.split()) for cell in counts) <= 3 * len(counts)
        is_categorical = len(counts) <= counts.total() / (2 if is_short else 10)
        inferred_shape = Shape.N_TO_1 if has_class_name or is_categorical else Shape.N_TO_M
    if inferred_shape == Shape.N_TO_1 and not is_numeric and context.options.shape is None:
        _reject_joined_labels(table, target_column)
    shape = context.resolve_option("shape", inferred_shape)
    if shape == Shape.N_TO_1:
        context.resolve_option("regression", is_numeric and _is_continuous(counts, has_class_name))
    return shape


def _reject_joined_labels(table: Table, column: int) -> None:
    """Raise for a class such as crime|drama, each of whose parts also occurs in another class."""
    parts_by_cell = {cell: set(re.split(r"\s*[|;,]\s*", cell)) for cell in table.cell_counts[column]}
    part_counts = Counter(part for parts in parts_by_cell.values() for part in parts)
    for cell, parts in parts_by_cell.items():
        if len(parts) > 1 and all(part_counts[part] > 1 for part in parts):
            raise table.context.create_question(
                f"{format_value(cell)} has multiple labels. Use one label per row, or predict the labels as text "
                "(n-to-m), or make each combination a class (n-to-1).",
                [{"shape": "n-to-m"}, {"shape": "n-to-1"}],
                table.line_numbers[table.get_column(column).index(cell)],
            )


def _is_continuous(distinct_cells: Iterable[str], has_class_name: bool) -> bool:
    """Whether numeric targets are quantities. Integers that are few, or consecutive from 0 or 1, are class ids."""
    values = {normalize_class_id(cell) for cell in distinct_cells if is_number(cell)}
    if not all(re.fullmatch(r"-?\d+", value) for value in values):
        return True
    is_consecutive = any(values == set(map(str, range(start, start + len(values)))) for start in (0, 1))
    return not (has_class_name or is_consecutive or len(values) <= 10)


def _is_tag_column(table: Table, source_column: int, target_column: int) -> bool:
    """Whether the target has one token per source word, from a smaller and mostly separate vocabulary."""
    if not any(" " in cell or cell.startswith("[") for cell in table.cell_counts[target_column]):
        return False
    pairs = [
        (_split_words(row[source_column].strip()), _split_words(row[target_column].strip()))
        for row in table.rows
        if row[target_column].strip()
    ]
    tag_set = {tag for _, tags in pairs for tag in tags}
    vocabulary = {word for words, _ in pairs for word in words}
    return (
        sum(len(words) == len(tags) for words, tags in pairs) >= 0.9 * len(pairs)
        and sum(len(tags) for _, tags in pairs) > 1.5 * len(pairs)
        and len(tag_set) < 0.75 * len(vocabulary)
        and len(tag_set & vocabulary) <= len(tag_set) / 2
    )


def infer_input_type(table: Table, columns: list[int]) -> InputType:
    cells = {cell for column in columns for cell in table.cell_counts[column]}
    if len(columns) > 1 or table.context.options.sequence_id:
        if not is_mostly_numeric(cells):
            return "text"
        has_pixels = is_image_size(len(columns)) and all(cell.isdecimal() and float(cell) <= 255 for cell in cells)
        return "image" if has_pixels or table.context.options.patch else "series"
    if cells and all(cell.lower().endswith(AUDIO_SUFFIXES) for cell in cells):
        return "audio"
    if cells and all(cell.lower().endswith(IMAGE_SUFFIXES) for cell in cells):
        return "image"
    has_integer_tokens = all(re.fullmatch(r"[\d\s]*", cell) for cell in cells)  # such as digits to sort
    return "series" if _has_number_lists(cells) and not has_integer_tokens else "text"


def _has_number_lists(cells: Collection[str]) -> bool:
    """Whether most `cells` are lists of numbers, with more than two values on average."""
    if 2 * sum(bool(re.match(r"[\[\s]*[-+−.\d]", cell)) for cell in cells) <= len(cells):
        return False
    values = [value for cell in cells for step in _split_steps(cell) for value in step]
    return len(values) > 2 * len(cells) and is_mostly_numeric(values)


def parse_sources(table: Table, columns: list[int]) -> Sequence[Source | None]:
    """Return one source per row, from the cells in `columns`."""
    context = table.context
    input_type = context.options.input or context.resolve_option("input", infer_input_type(table, columns))
    if input_type == "text":
        texts = table.get_column(columns[0])
        if len(columns) > 1:
            text_rows = zip(*map(table.get_column, columns), strict=True)
            texts = [" | ".join(cells) if any(cells) else "" for cells in text_rows]
        if context.options.shape == Shape.N_TO_N:
            return [_split_words(text) or None for text in texts]
        return [text or None for text in _join_word_lists(texts)]
    if len(columns) > 1:
        rows = parse_numbers([[row[column] for column in columns] for row in table.rows], table.line_numbers, context)
        return [
            _reshape_values(values, context.options.channels, line_number, context)
            for values, line_number in zip(rows, table.line_numbers, strict=True)
        ]
    cells = table.get_column(columns[0])
    if input_type == "audio" or (input_type == "image" and not _has_number_lists(table.cell_counts[columns[0]])):
        return [
            _load_media_file(row[columns[0]], line_number, context) if cell else None
            for cell, row, line_number in zip(cells, table.rows, table.line_numbers, strict=True)
        ]
    row_steps = [_split_steps(cell) for cell in cells]
    rows = parse_numbers(
        [[value for step in steps for value in step] for steps in row_steps], table.line_numbers, context
    )
    return [
        _reshape_values(values, max([context.options.channels, *map(len, steps)]), line_number, context)
        for values, steps, line_number in zip(rows, row_steps, table.line_numbers, strict=True)
    ]


def _reshape_values(
    values: np.ndarray, channel_count: int, line_number: int, context: ReadContext
) -> np.ndarray | None:
    """Return [steps, channels], or image patches. Trailing NaNs shorten the series; any other NaN gives None."""
    values = values[: len(values) - np.isnan(values).sum()]
    if not len(values) or np.isnan(values).any():
        return None
    if context.options.input == "image":
        side = math.isqrt(len(values) // channel_count)
        if side * side * channel_count != len(values):
            raise context.create_error(
                f"{len(values)} pixel values do not form a square image. Check `source` and `channels`.", line_number
            )
        return media.extract_patches(values.reshape(side, side, channel_count), context)
    if len(values) % channel_count:
        raise context.create_error(
            f"{len(values)} values are not a multiple of {channel_count} channels. Check `channels`.", line_number
        )
    return values.reshape(-1, channel_count).astype(np.float32)


def _load_media_file(cell: str, line_number: int, context: ReadContext) -> np.ndarray:
    # macOS decomposes the accents in file names, and other systems keep them as they are typed.
    names = (cell, *(unicodedata.normalize(form, cell.strip().replace("\\", "/")) for form in ("NFC", "NFD")))
    paths = [context.directory / name for name in names]
    if (path := next(filter(os.path.isfile, paths), None)) is None:
        raise context.create_error(
            f"file not found: {paths[1]}. Paths are relative to {context.directory.resolve()}.", line_number
        )
    if path.stat().st_size > context.options.max_megabytes * 1_000_000:
        raise create_size_error(path, context.options.max_megabytes)
    read_file = media.read_audio if context.options.input == "audio" else media.read_image
    try:
        return read_file(path, context)
    except Exception as error:  # decoders raise many exception types for a corrupt file
        raise context.create_error(f"cannot read {path} as {context.options.input}: {error}", line_number) from error


def parse_targets(cells: list[str], line_numbers: list[int], context: ReadContext) -> Sequence[Target | None]:
    """Return one target per cell, of the type that the resolved `shape` and `regression` options require."""
    if context.options.shape == Shape.N_TO_N:
        return [_split_words(cell) or None for cell in cells]
    if context.options.shape != Shape.N_TO_1:
        return [cell or None for cell in _join_word_lists(cells)]
    if context.options.regression:
        values = parse_numbers([[cell] for cell in cells], line_numbers, context)
        return [None if math.isnan(value) else float(value) for (value,) in values]
    if multilabel_cell := next((cell for cell in cells if len(_parse_list(cell) or ()) > 1), None):
        raise context.create_error(
            f"{format_value(multilabel_cell)} has multiple labels. "
            "Use one label per row, or pass `shape=n-to-m` to predict them as text.",
            line_numbers[cells.index(multilabel_cell)],
        )
    return [cell or None for cell in cells]


def _parse_list(cell: str) -> list | None:
    """Parse a list in JSON or in Python syntax, which pandas writes. Return None for any other cell."""
    if cell.startswith("[") and cell.endswith("]"):
        for parse in (json.loads, ast.literal_eval):
            try:
                return value if isinstance(value := parse(cell), list) else None
            except ValueError, SyntaxError, TypeError, RecursionError, MemoryError:
                continue
    return None


def _split_words(cell: str) -> tuple[str, ...]:
    items = _parse_list(cell)
    return tuple(cell.split() if items is None else (normalize_cell(format_cell(item)) for item in items))


def _split_steps(cell: str) -> list[list[str]]:
    """Split a cell that holds a series into time steps, each a list of channel values."""
    items = _parse_list(cell)
    if items is None:
        separator = r"\s*;\s*|,?\s+" if re.search(r"[\s;]", cell) else ","
        return [[value] for value in re.split(separator, cell.strip("[ ]"))]
    return [[format_cell(value) for value in (item if isinstance(item, list) else [item])] for item in items]


def _join_word_lists(cells: list[str]) -> list[str]:
    """If every non-empty cell is a list, join the items of each with spaces."""
    if all(_parse_list(cell) is not None for cell in cells if cell):
        return [" ".join(_split_words(cell)) for cell in cells]
    return cells
