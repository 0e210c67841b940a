"""Detects the format of a text file whose suffix does not determine it. Only prose is read as plain text unasked."""

import re
from collections import Counter

lazy import regex

from seqbench.data.readers.containers import detect_delimiter
from seqbench.data.readers.context import FileFormat, ReadContext
from seqbench.data.readers.numbers import is_mostly_numeric
from seqbench.data.readers.tagged import is_conll
from seqbench.errors import format_value
from seqbench.task import Shape

_SIGNATURES: dict[FileFormat, str] = {
    "jsonl": r'\s*(\[\s*)?\{\s*"',
    "arff": r"(?i)(%.*\n|\s)*+@relation\s",
    "ts": r"(?i)([#%].*\n|\s)*+@problemname\s",
    "fasta": r">\S.*\n[A-Za-z*-]+ *(\n|$)",
    "conllu": r"(#.*\n|\s)*+1(-\d+)?(?=.*\t_)(\t[^\t\n]+){9}(\n|$)",
}
"""How a file of each format starts."""
_KNOWN_LINE_PATTERNS = (
    r"IN: (?P<source>.*) OUT: (?P<target>.*)",  # SCAN
    r"__label__(?P<target>\S+)\s+(?P<source>.*)",  # fastText
    r"(?P<target>-?\d)[^\S\t](?P<source>[^\t]*)",  # a one-digit label, then text
)
_LABEL_PATTERNS = {0: r"(?P<target>\S+)\s+(?P<source>.+)", -1: r"(?P<source>.+)\s+(?P<target>\S+)"}
"""By the index of the word that may be a label."""
_MAX_DETECTION_CHARACTERS = 200_000
_MAX_PHONES = 300


def detect_format(text: str, suffix: str, context: ReadContext) -> FileFormat:
    """Return the format that the options imply or that `text` fits, or raise a question."""
    options = context.options
    if options.pattern and suffix != ".tsv":
        return "pattern"
    if options.delimiter or options.header is not None:
        return "csv"
    if options.shape == Shape.LANGUAGE_MODEL and not options.source and suffix != ".tsv":
        return "text"
    for file_format, signature in _SIGNATURES.items():
        if re.match(signature, text):
            return file_format
    if options.shape in (None, Shape.N_TO_N) and is_conll(text):
        return "conll"
    lines = [line for line in map(str.strip, text.split("\n")) if line]
    lines = lines[:: 1 + len(text) // _MAX_DETECTION_CHARACTERS]
    fields = lines[0].split()
    if len(fields) > 3 and not set(",;\t") & set(lines[0]) and is_mostly_numeric(fields):
        return "ucr"
    for pattern in _KNOWN_LINE_PATTERNS:
        if sum(bool(re.fullmatch(pattern, line)) for line in lines) >= 0.9 * len(lines):
            context.resolve_option("pattern", pattern)
            return "pattern"
    delimiter, consistency = detect_delimiter(text)
    is_punctuation = suffix == ".txt" and delimiter == "," and text.count(", ") > 0.9 * text.count(",")
    if suffix == ".tsv" or (not is_punctuation and consistency >= (0.7 if delimiter == "\t" else 0.9)):
        return "csv"
    rows = [line.split() for line in lines if not line.startswith(";;;")]
    if _is_lexicon(rows):
        return "lexicon"
    if options.source or options.target:
        return "csv"
    for index, pattern in _LABEL_PATTERNS.items():
        if _has_labels(rows, index):
            message = (
                f"each line may have a label, such as {format_value(rows[0][index])}, or the file may be plain text."
            )
            raise context.create_question(message, [{"pattern": pattern}, {"format": "text"}])
    if not _is_prose(lines):
        raise context.create_question(
            f"lines such as {format_value(lines[0])} are neither prose nor in a known `format`. Pass a `delimiter` "
            "or a `pattern` to divide them into columns, or model them as plain text.",
            [{"format": "text"}],
        )
    return "text"


def _is_lexicon(rows: list[list[str]]) -> bool:
    """Whether each line is a word that hardly repeats, followed by short symbols from a small inventory."""
    words, phones = {row[0] for row in rows}, Counter(phone for row in rows for phone in row[1:])
    return (
        len(words) >= 0.8 * len(rows) >= 8
        and 2 * len(rows) < phones.total() >= 5 * len(phones)
        and len(phones) <= _MAX_PHONES
        and sum(map(len, phones.elements())) <= 2.5 * phones.total()
        and len(words & phones.keys()) < len(words) / 2
        and not any(map(str.isdecimal, phones))
    )


def _has_labels(rows: list[list[str]], index: int) -> bool:
    """Whether the word at `index` of each line is one of a few that rarely occur elsewhere."""
    labels = {row[index].casefold() for row in rows}
    label_count = sum(word.casefold() in labels for row in rows for word in row)
    return (
        1 < len(labels) <= len(rows) / 4
        and label_count < 1.2 * len(rows)
        and all(len(row) > 1 and any(map(str.isalnum, row[index])) for row in rows)
    )


def _is_prose(lines: list[str]) -> bool:
    """Whether `lines` are mostly in a script without spaces, or have several words that are mostly letters."""
    text = "\n".join(lines)[:_MAX_DETECTION_CHARACTERS]
    if 2 * len(
        regex.findall(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]", text)
    ) > len(text):
        return True
    tokens = text.split()
    word_pattern = regex.compile(r"\p{P}*+[\p{L}\p{M}\p{Cf}'’-]++\p{P}*")
    word_count = sum(bool(word_pattern.fullmatch(token)) for token in tokens)
    return word_count >= 0.6 * len(tokens) and len(tokens) > 2 * (text.count("\n") + 1)
