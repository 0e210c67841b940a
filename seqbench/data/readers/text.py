"""Reads, decompresses and decodes files, and splits plain text into language model examples."""

import gzip
import re
import unicodedata
import zlib
from pathlib import Path

from seqbench.data.readers.context import ReadContext, ReadResult
from seqbench.errors import InputError
from seqbench.task import Example, Shape


def read_text(path: Path, context: ReadContext) -> str:
    return decode_text(read_bytes(path, context.options.max_megabytes), context.options.encoding, path)


def read_bytes(path: Path, max_megabytes: int) -> bytes:
    """Return the content of `path`, decompressed if its suffix is .gz. `max_megabytes` limits both sizes."""
    max_bytes = max_megabytes * 1_000_000
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if path.stat().st_size <= max_bytes and len(content := file.read(max_bytes + 1)) <= max_bytes:
                return content
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
    raise create_size_error(path, max_megabytes)


def create_size_error(file_name: object, max_megabytes: int) -> InputError:
    return InputError(f"{file_name} exceeds the limit of {max_megabytes} MB. Increase `max_megabytes`.")


def decode_text(content: bytes, encoding: str, file_name: object) -> str:
    """Decode `content`, remove a byte-order mark, and convert line endings to LF. An error names `file_name`."""
    hint = "Pass its `encoding`: cp949 (Korean Windows), cp1252 (Western Windows) or utf-16 (Excel's Unicode text)."
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line_number = content[: error.start].decode(encoding, "replace").count("\n") + 1
        raise InputError(
            f"{file_name}, line {line_number}: byte {content[error.start]:#x} is not valid {encoding}. {hint}"
        ) from None
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(f"{file_name}, line {line_number}: found a NUL byte, so this is not {encoding} text. {hint}")
    return text.removeprefix("\ufeff").replace("\r\n" if "\n" in text else "\r", "\n")


def split_lines(text: str) -> list[str]:
    """Split at LF only. `str.splitlines` also splits at U+2028 and form feeds, which misaligns parallel files."""
    return text.removesuffix("\n").split("\n") if text else []


def normalize_cell(cell: str) -> str:
    """Strip whitespace, replace no-break spaces, and apply Unicode NFC."""
    return unicodedata.normalize("NFC", cell.strip().replace("\u00a0", " "))


def parse_plain_text(text: str, context: ReadContext) -> ReadResult:
    """Split `text` losslessly into chunks of at most `window` characters, after whitespace where possible."""
    window = context.options.window
    chunk_pattern = rf"(?s).{{1,{window}}}\Z|.{{0,{window - 1}}}\s|.{{{window}}}"
    chunks = re.findall(chunk_pattern, unicodedata.normalize("NFC", text))
    line_numbers = [1]
    for chunk in chunks[:-1]:
        line_numbers.append(line_numbers[-1] + chunk.count("\n"))
    return ReadResult(Shape.LANGUAGE_MODEL, [Example("", chunk) for chunk in chunks], line_numbers, context)
