"""A table of string cells, and the detection of its title rows, header and totals row."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from seqbench.data.readers.context import ReadContext
from seqbench.data.readers.numbers import MISSING_VALUES, SPREADSHEET_ERRORS, is_mostly_numeric, is_number
from seqbench.data.readers.text import normalize_cell
from seqbench.errors import format_unknown_name, format_value
from seqbench.formatting import format_list

FILE_ORDER = "none"
"""The value of the `time` option that keeps time steps in file order."""

# Column names that indicate a role. Each tuple is in descending order of confidence.
CLASS_NAMES = {"label", "class", "category", "intent", "sentiment", "topic", "레이블", "라벨", "분류"}
TARGET_NAMES = (
    {"target", "tgt", "label", "labels"},
    CLASS_NAMES | {"output", "y", "tags", "ner_tags", "translation", "pronunciation", "answer", "summary"},
)
SOURCE_NAMES = (
    {"src", "text", "input"},
    {"sentence", "utterance", "review", "message", "question", "tokens", "word", "words", "sequence", "문장", "텍스트"},
    {"source", "path", "file", "filename", "audio", "image"},
)
_KNOWN_NAMES = set().union(*TARGET_NAMES, *SOURCE_NAMES) - {"y"} | {"id"}
_LANGUAGE_NAME_PATTERN = re.compile(
    "en|de|fr|es|ko|ja|zh|eng|deu|fra|kor|english|german|french|spanish|korean|japanese|chinese|italian|영어|한국어"
)
_MAX_TITLE_ROWS = 200
_MAX_HEADER_COLUMNS = 10
"""This many columns at each end of a wide table decide whether it has a header."""


@dataclass
class Table:
    names: list[str]
    """The column names; 1-based positions if there is no header."""
    rows: list[list[str]]
    """The unnormalized cells. Each row has the length of `names`."""
    line_numbers: list[int]
    """The line number of each row."""
    context: ReadContext
    has_header: bool = True
    """Whether the table has a header."""
    typed_rows: Sequence[Sequence[Any]] | None = None
    """The rows with their original types, if the format is typed, for a caller that writes them back."""
    header_cells: list[str] | None = None
    """The header as it was written, likewise."""

    @cached_property
    def cell_counts(self) -> list[Counter[str]]:
        """How often each normalized, non-empty cell occurs in each column, over all rows."""
        return [_count_cells(row[index] for row in self.rows) for index in range(len(self.names))]

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.names):
            indices.setdefault(normalize_column_name(name), []).append(index)
        return indices

    def get_column(self, index: int) -> list[str]:
        """Return the normalized cells of the column at `index`."""
        return [_normalize_value(row[index]) for row in self.rows]

    def has_unique_name(self, index: int) -> bool:
        """Whether the name of the column at `index` selects it, and can be printed in a command."""
        name = self.names[index]
        return name.isprintable() and self._indices_by_name[normalize_column_name(name)] == [index]

    def find_role_columns(self) -> list[int]:
        """Return the columns that the options `group`, `sequence_id` and `time` select."""
        selectors = self.context.options.model_dump(include={"group", "sequence_id", "time"}, exclude_none=True)
        return [
            self.find_column(name, option)
            for option, name in selectors.items()
            if (option, name) != ("time", FILE_ORDER)
        ]

    def note_unused_columns(self, used_columns: Iterable[int]) -> None:
        """Add a note that names each non-empty column that has no role and is not one of `used_columns`."""
        unused_columns = sorted(set(range(len(self.names))) - {*used_columns, *self.find_role_columns()})
        names = [
            format_value(self.names[column]) if self.has_header else self.names[column]
            for column in unused_columns
            if any(row[column].strip() for row in self.rows)
        ]
        if names:
            self.context.remarks.append(f"{self.context.name}: unused columns: {format_list(names, 20)}.")

    def find_column(self, selector: str, option: str) -> int:
        """Return the index for `selector`, a column name or a 1-based position. An error names `option`."""
        matches = self._indices_by_name.get(normalize_column_name(selector), [])
        if len(matches) > 1:
            alternatives = " or ".join(f"`{option}={index + 1}`" for index in matches)
            raise self.context.create_error(
                f"multiple columns are named {format_value(selector)}. Pass {alternatives}."
            )
        if matches:
            return matches[0]
        if selector.isdecimal() and 1 <= float(selector) <= len(self.names):
            return int(selector) - 1
        hint = "" if self.has_header else " If the first row is a header, pass `header=True`."
        raise self.context.create_error(f"`{option}`: {format_unknown_name('column', selector, self.names[:30])}{hint}")

    def find_columns(self, selectors: Iterable[str], option: str) -> list[int]:
        """Apply `find_column` to each of `selectors`, expanding inclusive ranges such as 2-97."""
        indices: list[int] = []
        for selector in selectors:
            if (bounds := re.fullmatch(r"(\d+)-(\d+)", selector)) and selector not in self.names:
                first_index, last_index = sorted(self.find_column(bound, option) for bound in bounds.groups())
                indices += range(first_index, last_index + 1)
            else:
                indices.append(self.find_column(selector, option))
        return indices


def normalize_column_name(name: str) -> str:
    """Case-fold `name`, and replace each run of whitespace, hyphens and underscores with one underscore."""
    return re.sub(r"[\s_-]+", "_", normalize_cell(name).casefold())


def is_categorical(counts: Counter[str]) -> bool:
    """Whether the values of a column occur at least twice on average."""
    return len(counts) <= counts.total() / 2


def _normalize_value(cell: str) -> str:
    return "" if (value := normalize_cell(cell)) in SPREADSHEET_ERRORS else value


def _count_cells(cells: Iterable[str]) -> Counter[str]:
    counts = Counter(cells)
    for cell in [cell for cell in counts if _normalize_value(cell) != cell]:
        counts[_normalize_value(cell)] += counts.pop(cell)
    del counts[""]
    return counts


def extract_table(
    rows: list[list[str]], line_numbers: list[int], context: ReadContext, keep_blank: bool = False
) -> Table:
    """Build a `Table` from raw `rows`, dropping title rows and detecting the header.

    Blank rows, repeated headers and a totals row are dropped too, unless `keep_blank` is set for prediction.
    """
    start_index = _find_table_start(rows, line_numbers, context)
    context.ignored["above the table"] += line_numbers[:start_index]
    if start_index == len(rows):
        raise context.create_error("the table has no rows.")
    first_row = rows[start_index]
    body = [row for row in rows[start_index + 1 :] if any(map(str.strip, row))]
    has_header = context.options.header
    if has_header is None:
        evidence = _count_header_evidence(first_row, body, context)
        if evidence == 1:
            raise context.create_question(
                f"the first row may be a header or data: {', '.join(map(format_value, first_row[:8]))}.",
                [{"header": True}, {"header": False}],
                line_numbers[start_index],
            )
        has_header = context.resolve_option("header", evidence > 1)
    has_unnamed_index = body and all(
        len(row) == len(first_row) + 1 and row[0] == str(row_number) for row_number, row in enumerate(body[:20], 1)
    )
    if has_header and has_unnamed_index:
        first_row = ["", *first_row]  # R writes no header cell for its row numbers
    column_count = len(first_row) if has_header else _get_most_common_width(map(len, [first_row, *body]))
    names = list(map(normalize_cell, first_row)) if has_header else [""] * column_count
    # Beside numeric names, an unnamed column cannot be called by its position.
    prefix = "Unnamed: " if any(map(str.isdecimal, names)) else ""
    names = [name or f"{prefix}{position}" for position, name in enumerate(names, 1)]
    table = Table(names, [], [], context, has_header, header_cells=first_row if has_header else None)
    data_index = start_index + 1 if has_header else start_index
    for row, line_number in zip(rows[data_index:], line_numbers[data_index:], strict=True):
        if not keep_blank and not "".join(row).strip():
            context.ignored["blank"].append(line_number)
            continue
        if not keep_blank and has_header and row == first_row:
            context.ignored["repeated header"].append(line_number)
            continue
        if len(row) != column_count:
            if _count_nonempty_cells(row[column_count:]):
                raise context.create_error(
                    f"{len(row)} cells, but the table has {column_count} columns; the first extra cell is "
                    f"{format_value(row[column_count])}. Quote cells that contain the delimiter, or pass `delimiter`.",
                    line_number,
                )
            row = row[:column_count] + [""] * (column_count - len(row))
        table.rows.append(row)
        table.line_numbers.append(line_number)
    if not keep_blank and table.rows and _is_totals_row(table.rows[-1]):
        table.rows.pop()
        context.ignored["totals"].append(table.line_numbers.pop())
    return table


def _find_table_start(rows: list[list[str]], line_numbers: list[int], context: ReadContext) -> int:
    """Return the index of the table's first row, or `len(rows)` if there is none."""
    options = context.options
    nonempty_indices = (index for index, row in enumerate(rows) if _count_nonempty_cells(row))
    if options.skip_lines is not None:
        return next((index for index in nonempty_indices if line_numbers[index] > options.skip_lines), len(rows))
    source_names = [normalize_column_name(name) for name in options.source or ()]
    if rows and len(rows[0]) == 1 and source_names == [normalize_column_name(rows[0][0])]:
        return 0  # the header of a single column, not a title
    widths = [_count_nonempty_cells(row) for row in rows[:_MAX_TITLE_ROWS]]
    table_width = _get_most_common_width(filter(None, widths))
    min_width = max(min(table_width, 2), table_width / 2, 1)
    candidates = [index for index, width in enumerate(widths) if width >= min_width and not _is_comment(rows[index])]
    if not candidates:
        return next(nonempty_indices, len(rows))
    if options.header is False:
        return candidates[0]
    # A title can be as wide as the table ("Exported:,3 May"), so search the next few rows for a header.
    for index in candidates[:5]:
        follows_blank_row = index > candidates[0] and not widths[index - 1]
        name_count = _count_column_names(rows[index], context)
        if (name_count > 1 or follows_blank_row or (name_count and index == candidates[0])) and (
            _count_header_evidence(rows[index], rows[index + 1 : _MAX_TITLE_ROWS], context) > 1
        ):
            return index
    return candidates[0]


def _count_header_evidence(row: list[str], body: list[list[str]], context: ReadContext) -> int:
    """Return 0 if `row` is data, 1 if that is uncertain, and more if it is a header."""
    cells = list(map(normalize_cell, row))
    numbered_cells = [cell for cell in cells[:-1] if cell]
    if len(numbered_cells) > 1 and numbered_cells == list(map(str, range(len(numbered_cells)))):
        return 2  # the default column names of pandas
    evidence = _count_column_names(row, context)
    if evidence > 1:
        return evidence
    resembles_data, body = False, [other for other in body if other != row]
    for index, cell in enumerate(cells):
        if not cell or _MAX_HEADER_COLUMNS <= index < len(cells) - _MAX_HEADER_COLUMNS:
            continue
        counts = _count_cells(other[index] for other in body if index < len(other))
        is_sentence = len(cell.split()) > 4 or cell.endswith((".", "?", "!"))
        if is_sentence or cell in counts or cell.lower() in MISSING_VALUES or is_number(cell):
            resembles_data = True
        elif is_mostly_numeric(counts):
            evidence += 2
        elif not counts:
            continue
        elif is_categorical(counts):
            evidence += 2 if min(counts.values()) > 1 else 1  # a class of one row is plausible only among others
        elif re.fullmatch("[A-Za-z_]+", cell) and sum(not value.isalpha() for value in counts) >= 0.9 * len(counts):
            # One word above phrases, paths or dates is a name, unless it is one of their words.
            evidence += not any(cell in value.split() for value in counts) or cell.casefold() in _KNOWN_NAMES
    return int(evidence > 1) if resembles_data else evidence


def _count_column_names(row: Sequence[str], context: ReadContext) -> int:
    """Count the conventional column names in `row`. A name from the options, or a row of languages, gives 2."""
    options = context.options
    selectors = (*(options.source or ()), options.target, options.group, options.sequence_id, options.time)
    requested_names = {normalize_column_name(name) for name in selectors if name and not name.isdecimal()}
    cells = {normalize_column_name(cell) for cell in row} - {""}
    if cells & requested_names or (len(cells) > 1 and all(map(_LANGUAGE_NAME_PATTERN.fullmatch, cells))):
        return 2
    return 2 * len(cells) if cells <= _KNOWN_NAMES and len(row) == 1 else len(cells & _KNOWN_NAMES)


def _is_comment(row: list[str]) -> bool:
    return bool(re.match(r"#\s", row[0]))


def _is_totals_row(row: list[str]) -> bool:
    label, *totals = [normalize_cell(cell) for cell in row if cell.strip()]
    return (
        normalize_column_name(label).rstrip(":") in ("total", "grand_total", "합계")
        and any(totals)
        and all(map(is_number, totals))
    )


def _count_nonempty_cells(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _get_most_common_width(widths: Iterable[int]) -> int:
    """Return the mode of `widths`, preferring the larger on a tie, or 0 if there are none."""
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)
