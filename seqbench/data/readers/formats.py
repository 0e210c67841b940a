"""Opens a data source, and dispatches to the parser of its format."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

lazy import pandas as pd

from seqbench.data.readers import archives, containers, tagged
from seqbench.data.readers.context import FileFormat, ReadContext, ReadOptions, ReadResult
from seqbench.data.readers.detection import detect_format
from seqbench.data.readers.directories import read_media_directory
from seqbench.data.readers.numbers import is_mostly_numeric
from seqbench.data.readers.records import parse_json
from seqbench.data.readers.table import Table, extract_table
from seqbench.data.readers.text import parse_plain_text, read_text, split_lines
from seqbench.errors import InputError

type DataSource = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | pd.DataFrame
"""A file, a directory of audio or image files, two line-aligned files, or a DataFrame."""

FORMATS_BY_SUFFIX: dict[str, FileFormat] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".conll": "conll",
    ".conllu": "conllu",
    **dict.fromkeys((".iob", ".iob2", ".bio"), "conll"),
    ".dict": "lexicon",
    **dict.fromkeys((".fasta", ".fa", ".fna", ".faa"), "fasta"),
    ".arff": "arff",
    ".ts": "ts",
}
"""The suffixes that determine a format. For any other, the format is detected from the content."""
_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz", ".bz2", ".xz", ".zst", ".7z")
_UNSUPPORTED_SUFFIXES = (
    ".xls",
    ".ods",
    ".docx",
    ".pdf",
    *containers.AUDIO_SUFFIXES,
    *containers.IMAGE_SUFFIXES,
)


def get_paths(origin: DataSource) -> list[Path]:
    """Return the one or two paths in `origin`, or an empty list for a DataFrame."""
    if hasattr(origin, "columns"):
        return []
    paths = [Path(origin)] if isinstance(origin, str | os.PathLike) else [Path(path) for path in origin]
    if not 1 <= len(paths) <= 2:
        raise InputError(f"expected one file or two line-aligned files, got {len(paths)}.")
    return paths


def get_suffix(path: Path) -> str:
    """Return the lowercase suffix of `path`, ignoring a final .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_data_source(origin: DataSource, options: ReadOptions, keep_blank: bool = False) -> Table | ReadResult:
    """Return a `Table` for a tabular format, or a `ReadResult` for a format that defines its own source and target.

    `keep_blank` retains blank rows, because prediction writes one output per input row.
    """
    paths = get_paths(origin)
    if not paths:
        return containers.read_dataframe(origin, ReadContext("DataFrame", Path(), options))
    context = ReadContext(" and ".join(path.name or str(path) for path in paths), paths[0].parent, options)
    if len(paths) == 2:
        return containers.read_aligned_files(paths[0], paths[1], context)
    (path,) = paths
    if path.is_dir():
        return read_media_directory(path, context, keep_blank)
    suffix = get_suffix(path)
    if suffix in _ARCHIVE_SUFFIXES:
        raise context.create_error(f"this is a {suffix} archive. Extract it, and pass the data file or directory.")
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise context.create_error(
            f"unsupported file type {suffix}. "
            "Pass a table (CSV or xlsx), a text file, or a directory of audio or image files."
        )
    declared_format = options.format or FORMATS_BY_SUFFIX.get(suffix)
    if declared_format in ("parquet", "xlsx"):
        if context.resolve_option("format", declared_format) == "xlsx":
            return containers.read_xlsx(path, context, keep_blank)
        return containers.read_parquet(path, context, keep_index=keep_blank)
    return parse_text(read_text(path, context), suffix, context, keep_blank)


def parse_text(text: str, suffix: str, context: ReadContext, keep_blank: bool) -> Table | ReadResult:
    """Like `open_data_source`, for the decoded `text` of a file whose name ends in `suffix`."""
    if not text.strip():
        raise context.create_error("the file is empty.")
    declared_format = context.options.format or FORMATS_BY_SUFFIX.get(suffix)
    file_format = context.resolve_option("format", declared_format or detect_format(text, suffix, context))
    has_ucr_name = re.search(r"_(TRAIN|TEST)\b", context.name)
    if file_format in ("csv", "ucr") and has_ucr_name and is_mostly_numeric(text[:500].split()[:-1]):
        context.resolve_option("target", "1")  # the UCR archive puts the label first
    match file_format:
        case "csv":
            rows, line_numbers = containers.parse_delimited_rows(text, context, "," if declared_format else "\t")
            return extract_table(rows, line_numbers, context, keep_blank)
        case "jsonl":
            return parse_json(text, context, keep_blank)
        case "pattern":
            if context.options.pattern is None:
                raise context.create_error("`format=pattern` requires `pattern`.")
            return containers.parse_with_pattern(split_lines(text), context.options.pattern, context, keep_blank)
        case "ucr":
            return archives.parse_ucr(text, context)
        case "ts":
            return archives.parse_ts(text, context)
        case "arff":
            return archives.parse_arff(text, context)
        case "fasta":
            return archives.parse_fasta(text, context)
        case "lexicon":
            return archives.parse_lexicon(text, context)
        case "conll":
            return tagged.parse_conll(text, context)
        case "conllu":
            return tagged.parse_conllu(text, context, keep_blank)
        case "text":
            return parse_plain_text(text, context)
        case "parquet" | "xlsx":
            raise context.create_error(f"{file_format} is a binary format, and must be read from a file.")
