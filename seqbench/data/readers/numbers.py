"""Parses numbers with locale-dependent decimal and thousands separators."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from seqbench.data.readers.context import ReadContext
from seqbench.errors import format_value

SPREADSHEET_ERRORS = frozenset({"#N/A", "#VALUE!", "#REF!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!"})
"""Markers of a missing value in any column."""
MISSING_VALUES = frozenset({"", "?", "-", "na", "n/a", "nan", "null", "none", *map(str.lower, SPREADSHEET_ERRORS)})
"""Markers of a missing value in a numeric column. In a text column they are ordinary text."""

_MAX_MAGNITUDE = 1e30
_GROUP_SEPARATORS = "'’\u00a0\u202f"
"""Thousands separators that are valid with either decimal separator. A plain space also is, before a fraction."""
_NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[-+−]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{thousands}{_GROUP_SEPARATORS}]\d{{3}})+"
        rf"|[1-9]\d{{0,2}}(?: \d{{3}})+(?=[{decimal}]))"
        rf"(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][-+]?\d+)?",
        re.ASCII,
    )
    for decimal, thousands in (".,", ",.")
}
"""By decimal separator."""
_ANY_NUMBER_PATTERN = re.compile(
    rf"\0(?!0\d+\0)(?:{'|'.join(pattern.pattern for pattern in _NUMBER_PATTERNS.values())})(?=\0)", re.ASCII
)
"""Matches between NUL characters, so that one scan counts the numbers in a column."""
_FLOAT_TRANSLATIONS = {
    ".": str.maketrans({"−": "-"} | dict.fromkeys(", " + _GROUP_SEPARATORS)),
    ",": str.maketrans({"−": "-", ",": "."} | dict.fromkeys(". " + _GROUP_SEPARATORS)),
}
"""By decimal separator: the translation table to the syntax of `float`."""


def is_number(cell: str) -> bool:
    """Whether `cell` is a number with either decimal separator. A zero-padded identifier, such as 007, is not."""
    return bool(_ANY_NUMBER_PATTERN.match(f"\0{cell}\0"))


def is_mostly_numeric(cells: Iterable[str]) -> bool:
    """Whether at least 90% of the non-missing `cells` are numbers."""
    present_cells = [cell for cell in cells if cell.lower() not in MISSING_VALUES]
    number_count = len(_ANY_NUMBER_PATTERN.findall("\0".join(["", *present_cells, ""])))
    return bool(present_cells) and number_count >= 0.9 * len(present_cells)


def normalize_class_id(cell: str) -> str:
    """Convert an integer class id that was exported as a float, such as 1.0 or 1.0000000e+00, to "1"."""
    if (
        re.fullmatch(r"-?\d+[.,]0{1,2}|-?\d+\.0{4,}|-?\d\.\d+[eE][-+]\d\d", cell)
        and (value := float(cell.replace(",", "."))).is_integer()
    ):
        return str(int(value))
    return cell


def parse_numbers(rows: Sequence[Sequence[str]], line_numbers: Sequence[int], context: ReadContext) -> list[np.ndarray]:
    """Return each row as a float array, with NaN for a missing value."""
    decimal = context.options.decimal or _detect_decimal_separator(rows, line_numbers, context)
    return [_parse_row(row, decimal, line_number, context) for row, line_number in zip(rows, line_numbers, strict=True)]


def _detect_decimal_separator(rows: Sequence[Sequence[str]], line_numbers: Sequence[int], context: ReadContext) -> str:
    first_ambiguity = None
    for row, line_number in zip(rows, line_numbers, strict=True):
        row_text = "".join(row)
        if "," not in row_text and "." not in row_text:
            continue
        for cell in row:
            separators = [decimal for decimal, pattern in _NUMBER_PATTERNS.items() if pattern.fullmatch(cell.strip())]
            if len(separators) == 1:
                return context.resolve_option("decimal", separators[0])
            # 1.234 is a fraction, except in semicolon-delimited files, whose locales may mean 1234.
            if separators and ("," in cell or ("." in cell and context.options.delimiter == ";")):
                first_ambiguity = first_ambiguity or (cell, line_number)
    if first_ambiguity:
        cell, line_number = first_ambiguity
        raise context.create_error(
            f"{format_value(cell)} is ambiguous: its separator may mark decimals or thousands. "
            "Pass `decimal=,` or `decimal=.`",
            line_number,
        )
    return "."


def _parse_row(row: Sequence[str], decimal: str, line_number: int, context: ReadContext) -> np.ndarray:
    try:
        values = np.array(row, dtype=float) if decimal == "." else None  # the fast path
    except ValueError:
        values = None
    if values is None:
        values = np.array([_parse_cell(cell.strip(), decimal, line_number, context) for cell in row])
    if (is_too_large := np.abs(values) > _MAX_MAGNITUDE).any():
        raise context.create_error(
            f"{format_value(row[int(is_too_large.argmax())])} exceeds the maximum magnitude of {_MAX_MAGNITUDE:g}. "
            "Correct the cell, or leave it empty.",
            line_number,
        )
    return values


def _parse_cell(cell: str, decimal: str, line_number: int, context: ReadContext) -> float:
    if cell.lower() in MISSING_VALUES:
        return np.nan
    if not _NUMBER_PATTERNS[decimal].fullmatch(cell):
        raise context.create_error(
            f"{format_value(cell)} is not a number with the decimal separator {decimal!r}. "
            "Correct the cell, or pass `decimal`.",
            line_number,
        )
    return float(cell.translate(_FLOAT_TRANSLATIONS[decimal]))
