"""The parsers of general tabular formats: CSV, Parquet, xlsx, DataFrames, and line-based text.

Every cell is converted to a string, and a list to its JSON.
"""

import csv
import io
import json
import math
import re
import zipfile
from collections import Counter
from collections.abc import Iterable
from importlib import import_module
from itertools import islice, pairwise
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import numpy as np
lazy import pandas as pd

from seqbench.data.readers.context import ReadContext
from seqbench.data.readers.table import Table, extract_table
from seqbench.data.readers.text import create_size_error, read_bytes, read_text, split_lines
from seqbench.errors import InputError, format_unknown_name, format_value

AUDIO_SUFFIXES = (".wav",)
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp")

_DELIMITERS = "\t;,|"
"""In tie-breaking order. Semicolon-delimited files contain decimal commas, and the reverse does not occur."""
_MAX_TITLE_LINES = 5
_QUOTED_TSV_CELL_PATTERN = re.compile(r'(?<![^\t\n])"(?:[^"]|"")*"(?![^\t\n])')

csv.field_size_limit(2**31 - 1)  # `max_megabytes` and `max_length` limit the size, with clearer error messages


def parse_delimited_rows(
    text: str, context: ReadContext, default_delimiter: str = ","
) -> tuple[list[list[str]], list[int]]:
    """Parse CSV or TSV into rows and their first line numbers. A single-column file gets `default_delimiter`."""
    detected_delimiter, consistency = detect_delimiter(text)
    if excel_hint := re.match(r"sep=(.)\n", text):
        detected_delimiter, consistency = excel_hint[1], 1
    delimiter = context.resolve_option("delimiter", detected_delimiter if consistency >= 0.4 else default_delimiter)
    is_quoted = context.options.quotes
    if is_quoted is None:
        is_quoted = delimiter != "\t" or ('"' in text and context.resolve_option("quotes", _is_quoted_tsv(text)))
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE
    # Leading spaces belong to a cell, which `predict` writes back, unless they pad a delimiter or an opening quote.
    is_padded = delimiter == " " or bool(is_quoted and re.search(f'(?m)(^|{re.escape(delimiter)}) +"', text))
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=delimiter, quoting=quoting, skipinitialspace=is_padded, strict=True
    )
    rows, line_numbers, line_number = [], [], 1
    try:
        for row in reader:
            rows.append(row)
            line_numbers.append(line_number)
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise context.create_question(
            f"a quoted cell is not terminated ({error}). The quotes may be ordinary text.",
            [{"quotes": False}],
            line_number,
        ) from None
    if context.options.quotes is None and len(rows) < reader.line_num:
        _reject_stray_quotes(text, rows, line_numbers, context)
    return rows, line_numbers


def _reject_stray_quotes(text: str, rows: list[list[str]], line_numbers: list[int], context: ReadContext) -> None:
    """Raise if a quoted cell spans lines, although every line of the table has the delimiters of a whole row."""
    lines = io.StringIO(text, newline="").readlines()
    bounds = pairwise([*line_numbers, len(lines) + 1])
    row, start, end = next((row, start, end) for row, (start, end) in zip(rows, bounds, strict=True) if end > start + 1)
    table_lines = filter(str.strip, lines[min(start - 1, _MAX_TITLE_LINES) :])
    if len(row) > 1 and all(line.count(context.options.delimiter or ",") == len(row) - 1 for line in table_lines):
        raise context.create_question(
            f"a quote here makes one cell of {end - start} lines, each of which may be a row instead.",
            [{"quotes": False}, {"quotes": True}],
            start,
        )


def detect_delimiter(text: str) -> tuple[str, float]:
    """Return the delimiter that gives the most rows an equal cell count above 1, and the fraction of such rows."""
    fractions = {}
    for delimiter in _DELIMITERS:
        quoting: Literal[0, 3] = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        rows = csv.reader(
            io.StringIO(text[:500_000], newline=""), delimiter=delimiter, quoting=quoting, skipinitialspace=True
        )
        widths = [len(row) for row in islice(rows, 300) if "".join(row).strip()]
        width_counts = Counter(width for width in widths if width > 1)
        fractions[delimiter] = max(width_counts.values(), default=0) / max(len(widths), 1)
    best_delimiter = max(fractions, key=fractions.__getitem__)
    return best_delimiter, fractions[best_delimiter]


def _is_quoted_tsv(text: str) -> bool:
    """Whether the quotes are consistent with a spreadsheet export. Spreadsheets quote TSV cells; corpora do not."""
    if '"' in _QUOTED_TSV_CELL_PATTERN.sub("", text):
        return False
    quoted_cells = [match[1:-1] for match in _QUOTED_TSV_CELL_PATTERN.findall(text)]
    if any("\t" in cell and "\n" in cell for cell in quoted_cells):
        return False  # two unpaired quotes in different rows
    return len(quoted_cells) >= text.count("\n") - 1 or all(re.search(r'[",;\t\n]', cell) for cell in quoted_cells)


def parse_with_pattern(lines: Iterable[str], pattern: str, context: ReadContext, keep_blank: bool) -> Table:
    """Match each line against the regular expression `pattern`, whose named groups are the columns."""
    regex = re.compile(pattern)
    table = Table(list(regex.groupindex), [], [], context)
    for line_number, line in enumerate(lines, 1):
        if re.match(r"\s*__label__\S+\s+__label__", line) and "pattern" in context.inferred_options:
            raise context.create_error(f"{format_value(line)} has multiple labels. Use one label per row.", line_number)
        match = regex.fullmatch(line.strip())
        if not match and line.strip():
            raise context.create_error(
                f"{format_value(line)} does not match {pattern}. Correct the line, or pass another `pattern`.",
                line_number,
            )
        if match or keep_blank:
            table.rows.append([(match and match[name]) or "" for name in table.names])
            table.line_numbers.append(line_number)
        else:
            context.ignored["blank"].append(line_number)
    return table


def read_dataframe(frame: pd.DataFrame, context: ReadContext) -> Table:
    context.unit = "row"
    typed_rows: list[Any] = list(frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None))
    rows = [[format_cell(value) for value in row] for row in typed_rows]
    has_header = list(frame.columns) != list(range(frame.shape[1]))
    names = [str(name) if has_header else str(name + 1) for name in frame.columns]
    return Table(names, rows, list(range(1, len(rows) + 1)), context, has_header, typed_rows)


def read_parquet(path: Path, context: ReadContext, keep_index: bool) -> Table:
    parquet = import_optional("pyarrow.parquet", "parquet")
    max_megabytes = context.options.max_megabytes
    content = read_bytes(path, max_megabytes)
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        byte_count = sum(file.metadata.row_group(index).total_byte_size for index in range(file.num_row_groups))
        if byte_count <= max_megabytes * 1_000_000:
            frame = file.read().to_pandas(integer_object_nulls=True)  # a float would round a long integer
            has_index = any(frame.index.names) or not frame.index.equals(pd.RangeIndex(len(frame)))
            return read_dataframe(
                frame.reset_index(allow_duplicates=True) if keep_index and has_index else frame, context
            )
    except (ValueError, OSError) as error:
        raise context.create_error(f"not a Parquet file ({error}). Pass its `format`.") from error
    raise create_size_error(path, max_megabytes)


def read_xlsx(path: Path, context: ReadContext, keep_blank: bool) -> Table:
    openpyxl = import_optional("openpyxl", "xlsx")
    context.unit = "row"
    max_megabytes = context.options.max_megabytes
    content = io.BytesIO(read_bytes(path, max_megabytes))
    try:
        if sum(member.file_size for member in zipfile.ZipFile(content).infolist()) > max_megabytes * 1_000_000:
            raise create_size_error(path, max_megabytes)
        workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError, OSError) as error:
        raise context.create_error("not an xlsx workbook. Save it as xlsx, or pass its `format`.") from error
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    for sheet in sheets.values():
        sheet.reset_dimensions()  # some programs write incorrect dimensions, which would truncate the table
    candidates = [name for name, sheet in sheets.items() if sheet.sheet_state == "visible" and _has_table(sheet.values)]
    if context.options.sheet is None and len(candidates) > 1:
        raise context.create_error(
            f"multiple sheets contain a table: {', '.join(map(format_value, candidates))}. Select one with `sheet`."
        )
    sheet_name = context.resolve_option("sheet", (candidates or list(sheets))[0])
    if sheet_name not in sheets:
        raise context.create_error(format_unknown_name("sheet", sheet_name, sheets))
    typed_rows = list(sheets[sheet_name].values)
    column_count = max(map(len, typed_rows), default=0)
    typed_rows = [(*row, *[None] * (column_count - len(row))) for row in typed_rows]
    rows = [[format_cell(value) for value in row] for row in typed_rows]
    table = extract_table(rows, list(range(1, len(rows) + 1)), context, keep_blank)
    table.typed_rows = [typed_rows[row_number - 1] for row_number in table.line_numbers]
    return table


def _has_table(rows: Iterable[tuple]) -> bool:
    return sum(len(row) - row.count(None) > 1 for row in islice(rows, 50)) > 2


def read_aligned_files(source_path: Path, target_path: Path, context: ReadContext) -> Table:
    sources, targets = (split_lines(read_text(path, context).rstrip("\n")) for path in (source_path, target_path))
    if len(sources) != len(targets):
        raise InputError(
            f"{source_path} has {len(sources):,} lines and {target_path} has {len(targets):,}. "
            "Aligned files must have equal line counts: line n of one is paired with line n of the other."
        )
    rows = [list(pair) for pair in zip(sources, targets, strict=True)]
    return Table(["source", "target"], rows, list(range(1, len(rows) + 1)), context)


def format_cell(value: Any) -> str:
    """Convert a typed `value` to cell text: a collection to JSON, 1.0 to "1", and None to ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, list | tuple | dict | np.ndarray):
        return json.dumps(
            value, ensure_ascii=False, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item)
        )
    if isinstance(value, float) and (value.is_integer() or math.isnan(value)):
        return str(int(value)) if value.is_integer() else ""
    return "" if value is None else str(value)


def import_optional(module_name: str, extra: str, package: str | None = None) -> ModuleType:
    """Import an optional dependency that seqbench's `extra` installs, or raise `InputError` with the pip command."""
    try:
        return import_module(module_name)
    except ImportError:
        package = package or module_name.split(".")[0]
        raise InputError(f"{extra} files require the seqbench[{extra}] extra. Run: pip install {package}") from None
