"""Classifies a table's columns, and converts their indices to option values. Every row counts, never a sample."""

import math
import re
from enum import StrEnum, auto

from seqbench.data.readers.containers import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from seqbench.data.readers.numbers import is_mostly_numeric
from seqbench.data.readers.table import SOURCE_NAMES, Table, is_categorical, normalize_column_name

TIME_NAMES = {"time", "timestamp", "datetime", "date", "t", "step", "time_step", "timestep", "frame"}
DATE_PATTERN = re.compile(
    r"\d{4}([-/Q]Q?|\.\d\d?\.)\d.*|\d\d?[-/. ]\w+[-/. ]\d\d.*|[A-Z][a-z]{2,8}[- ]\d\d?[\d, ]*|\d\d?:\d\d.*"
)
FEATURES_PATTERN = re.compile(r"[A-Z][A-Z.]*(;[^\s;]+)*")
"""A UniMorph feature bundle, such as V;PRS;3;SG."""
_ID_NAME_PATTERN = re.compile(
    r"(?i:(.*[ _.-])?(id|idx|index|uuid|guid|url)|unnamed: \d+|file[ _]?(name)?)|.*[a-z]I[Dd]"
)
_ID_PATTERN = re.compile(r"(?=.*\d)[\w.:/-]{1,40}|\S+\.[A-Za-z]\w{1,3}|https?://\S+|CC.BY .*", re.ASCII)
"""A code with a digit, a file name, a URL, or a licence notice as in Tatoeba's files."""


class Kind(StrEnum):
    EMPTY = auto()
    ID = auto()
    """Identifies a row, or the entity that it belongs to. Constant text is in this kind too."""
    TIME = auto()
    MEDIA = auto()
    NUMBER = auto()
    CATEGORY = auto()
    TEXT = auto()


def infer_kind(table: Table, column: int) -> Kind:
    name, counts = table.names[column], table.cell_counts[column]
    if not counts:
        return Kind.EMPTY
    is_path = table.context.options.input in ("audio", "image") and normalize_column_name(name) in SOURCE_NAMES[-1]
    if is_path or all(cell.lower().endswith(AUDIO_SUFFIXES + IMAGE_SUFFIXES) for cell in counts):
        return Kind.MEDIA
    if _ID_NAME_PATTERN.fullmatch(name):
        return Kind.ID
    if normalize_column_name(name) in TIME_NAMES:
        return Kind.TIME
    if is_mostly_numeric(counts):
        is_row_number = any(
            all(row[column].strip() == str(number) for number, row in enumerate(table.rows, start)) for start in (0, 1)
        )
        is_unnamed_index = table.has_header and column == 0 and name == "1"
        is_id = (is_unnamed_index or name.lower().endswith("id")) and has_unique_integers(table, column)
        return Kind.ID if is_id or (is_row_number and len(table.rows) > 2) else Kind.NUMBER
    if all(map(DATE_PATTERN.fullmatch, counts)) and max(map(len, counts)) < 40:
        return Kind.TIME
    if is_categorical(counts):
        return Kind.CATEGORY if len(counts) > 1 or len(table.names) == 2 else Kind.ID
    return Kind.ID if all(map(_ID_PATTERN.fullmatch, counts)) else Kind.TEXT


def has_unique_integers(table: Table, column: int) -> bool:
    """Whether at least 10 rows hold integers that hardly repeat, and so may be ids."""
    counts = table.cell_counts[column]
    return len(counts) >= max(10, 0.9 * counts.total()) and all(map(str.isdecimal, counts))


def is_copy(table: Table, column: int, target: int) -> bool:
    """Whether `column` equals `target`, or maps one-to-one to its repeating values."""
    targets_by_cell: dict[str, str] = {}
    cells_by_target: dict[str, str] = {}
    row_count = 0
    for row in table.rows:
        cell, label = (text.strip().removesuffix(".0") for text in (row[column], row[target]))
        if cell and label:
            if targets_by_cell.setdefault(cell, label) != label or cells_by_target.setdefault(label, cell) != cell:
                return False
            row_count += 1
    is_equal = all(cell.rstrip("0.,") == label.rstrip("0.,") for cell, label in targets_by_cell.items())
    return row_count >= 10 and len(targets_by_cell) > 1 and (is_equal or len(targets_by_cell) <= row_count / 4)


def is_image_size(column_count: int) -> bool:
    """Whether `column_count` columns may be the pixels of a square image."""
    return column_count >= 64 and math.isqrt(column_count) ** 2 == column_count


def get_name_stem(name: str) -> str:
    """Return `name` with each number replaced by #. The steps of a series, such as t1, t2, ..., share a stem."""
    return re.sub(r"\d+", "#", normalize_column_name(name))


def get_selectors(table: Table, columns: list[int]) -> tuple[str, ...]:
    """Return the value of a column option that selects `columns`: their names, or a range if they have none."""
    if not table.has_header and len(columns) > 2 and columns == list(range(columns[0], columns[-1] + 1)):
        return (f"{columns[0] + 1}-{columns[-1] + 1}",)
    return tuple(table.names[column] if table.has_unique_name(column) else str(column + 1) for column in columns)
