"""Writing an input table back with added prediction columns."""

import codecs
import csv
import io
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from seqbench.data.conll import CONLL_SUFFIXES
from seqbench.data.readers.containers import format_cell, import_optional
from seqbench.data.readers.numbers import is_number
from seqbench.data.readers.table import Table
from seqbench.data.readers.text import read_bytes
from seqbench.errors import InputError
from seqbench.formatting import escape_control_characters, escape_spreadsheet_formula
from seqbench.store.ownership import OverwriteError, check_destination, write_files

type AddedColumns = dict[str, list[Any]]
"""Columns by name: a prediction column, then a confidence column, for each model."""

_OUTPUT_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx", ".parquet", *CONLL_SUFFIXES)
_MAX_SPREADSHEET_INTEGER = 10**15
"""A spreadsheet rounds a larger integer, such as an id, so it is written as text."""


def check_output_path(output_path: Path, input_path: Path | None, force: bool = False) -> None:
    """Raise `InputError` if `write_table` could not write `output_path`. Even `force` never replaces `input_path`."""
    if output_path.suffix.lower() not in _OUTPUT_SUFFIXES or output_path.is_dir():
        raise InputError(f"`out={output_path}` must be a file with one of the suffixes {', '.join(_OUTPUT_SUFFIXES)}.")
    if input_path and input_path.exists() and output_path.exists() and output_path.samefile(input_path):
        raise InputError(f"`out={output_path}` is the input file. Choose another path.")
    try:
        check_destination(output_path.parent, [output_path.name], force)
    except OverwriteError as error:
        raise OverwriteError(f"{error} To replace it, pass `force`.") from None


def write_table(
    table: Table, added_columns: AddedColumns, output_path: Path, input_path: Path | None, force: bool = False
) -> None:
    """Write `table`, read from `input_path`, and `added_columns` in the format of the suffix of `output_path`."""
    suffix, options = output_path.suffix.lower(), table.context.options
    content: str | bytes
    if suffix == ".xlsx":
        content = _serialize_xlsx(table, added_columns)
    elif suffix == ".parquet":
        content = _serialize_parquet(table, added_columns, input_path)
    else:
        content = format_table(table, added_columns, suffix)
        # Another encoding suggests that the input came from Excel, which needs a BOM to detect UTF-8.
        is_for_excel = suffix == ".csv" and not content.isascii() and options.encoding != "utf-8"
        if is_for_excel or (suffix in (".csv", ".tsv") and _has_byte_order_mark(input_path)):
            content = "\ufeff" + content
    write_files(output_path.parent, {output_path.name: content}, force)


def format_table(table: Table, added_columns: AddedColumns, suffix: str = "") -> str:
    """Format `table` and `added_columns` in the text format for `suffix`, or by default in the input's format."""
    if suffix == ".txt":
        return format_prediction_lines(added_columns)
    if suffix == ".jsonl" or (not suffix and table.context.options.format == "jsonl"):
        return _format_jsonl([*table.names, *added_columns], _build_rows(table, added_columns))
    delimiter = table.context.options.delimiter or ","
    if suffix == ".tsv":
        delimiter = "\t"
    elif suffix and delimiter == "\t":
        delimiter = ","
    return _format_csv(table, added_columns, delimiter)


def format_prediction_lines(added_columns: AddedColumns) -> str:
    """Format one line per row of `added_columns`: the tab-separated predictions, each after its model's label."""
    columns = []
    for name, values in list(added_columns.items())[::2]:
        label = name.rpartition(" ")[0]
        prefix = f"{label}: " if label else ""
        texts = (_format_prediction(value).replace("\n", "\\n") for value in values)
        columns.append([prefix + escape_control_characters(text) for text in texts])
    return "".join("\t".join(row) + "\n" for row in zip(*columns, strict=True))


def _build_rows(table: Table, added_columns: AddedColumns) -> list[list[Any]]:
    """Append the added values to each row. Cells keep their original types if the input format has types."""
    rows = table.typed_rows or table.rows
    return [[*row, *values] for row, *values in zip(rows, *added_columns.values(), strict=True)]


def _has_byte_order_mark(path: Path | None) -> bool:
    if not (path and path.is_file()):
        return False
    with path.open("rb") as file:
        return file.read(3) == codecs.BOM_UTF8


def _format_prediction(value: Any, decimal_mark: str = ".") -> str:
    if isinstance(value, float):
        return repr(value).replace(".", decimal_mark)
    return " ".join(map(_format_prediction, value)) if isinstance(value, tuple) else value or ""


def _format_csv(table: Table, added_columns: AddedColumns, delimiter: str) -> str:
    # Cells that came from a CSV file are written back unchanged. All other text is escaped against formula injection.
    options = table.context.options
    escape_input = str if options.format == "csv" else _escape_formula
    decimal_mark = "," if delimiter == ";" else "."
    header = [*map(escape_input, table.header_cells or table.names), *map(_escape_formula, added_columns)]
    rows = [header] if table.has_header else []
    for row, *values in zip(table.rows, *added_columns.values(), strict=True):
        added_cells = [_escape_formula(_format_prediction(value, decimal_mark)) for value in values]
        rows.append([*map(escape_input, row), *added_cells])
    has_bare_quotes = options.quotes is False and options.delimiter == delimiter
    if has_bare_quotes and not any(delimiter in cell or "\n" in cell for row in rows for cell in row):
        return "".join(delimiter.join(row) + "\n" for row in rows)
    csv.writer(text := io.StringIO(), delimiter=delimiter, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _escape_formula(cell: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `cell`. A number or a single sign is not a formula."""
    has_formula_prefix = escape_spreadsheet_formula(cell) != escape_control_characters(cell)
    return f"'{cell}" if has_formula_prefix and len(cell) > 1 and not is_number(cell) else cell


def _format_jsonl(names: list[str], rows: Sequence[list[Any]]) -> str:
    records = (dict(zip(names, row, strict=True)) for row in rows)
    return "".join(json.dumps(record, ensure_ascii=False, default=_convert_to_json) + "\n" for record in records)


def _convert_to_json(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _serialize_xlsx(table: Table, added_columns: AddedColumns) -> bytes:
    openpyxl = import_optional("openpyxl", "xlsx")
    workbook = openpyxl.Workbook(write_only=True)
    sheet = workbook.create_sheet()
    max_integer = math.inf if table.context.options.format == "xlsx" else _MAX_SPREADSHEET_INTEGER

    def create_cell(value: Any) -> Any:
        is_naive_date = hasattr(value, "year") and not getattr(value, "tzinfo", None)
        if value is None or isinstance(value, bool) or is_naive_date:
            return value
        is_numeric = abs(value) <= max_integer if isinstance(value, int) else isinstance(value, float)
        if is_numeric and math.isfinite(value):
            text, data_type = str(value), "n"  # as digits, because openpyxl would round it to 16
        else:
            text = _format_prediction(value) if isinstance(value, tuple) else format_cell(value)
            data_type = "s"  # a string, even if it starts with "="
        cell = openpyxl.cell.WriteOnlyCell(sheet, openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.sub("\ufffd", text))
        cell.data_type = data_type
        return cell

    for row in ([*(table.header_cells or table.names), *added_columns], *_build_rows(table, added_columns)):
        sheet.append([create_cell(value) for value in row])
    workbook.save(content := io.BytesIO())
    return content.getvalue()


def _serialize_parquet(table: Table, added_columns: AddedColumns, input_path: Path | None) -> bytes:
    pyarrow, parquet = import_optional("pyarrow", "parquet"), import_optional("pyarrow.parquet", "parquet")

    def create_array(values: list[Any]) -> Any:
        try:
            return pyarrow.array(values)
        except pyarrow.ArrowException, OverflowError:  # a column of mixed types is written as strings
            return pyarrow.array(map(format_cell, values))

    options = table.context.options
    if input_path and options.format == "parquet" and table.typed_rows:
        # The input itself keeps its column types, and the metadata of a pandas index.
        output = parquet.read_table(io.BytesIO(read_bytes(input_path, options.max_megabytes)))
    else:
        rows = table.typed_rows or table.rows
        columns = [create_array([row[index] for row in rows]) for index in range(len(table.names))]
        output = pyarrow.table(columns, names=table.names)
    for name, values in added_columns.items():
        output = output.append_column(name, create_array(values))
    parquet.write_table(output, content := io.BytesIO())
    return content.getvalue()
