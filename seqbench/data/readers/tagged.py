"""Parses CoNLL and CoNLL-U: one word per line, with a blank line between sentences."""

import re
from collections.abc import Collection, Iterator
from itertools import chain

from seqbench.data.readers.context import ReadContext, ReadResult
from seqbench.data.readers.kinds import Kind
from seqbench.data.readers.questions import create_column_question
from seqbench.data.readers.table import Table
from seqbench.data.readers.text import normalize_cell, split_lines
from seqbench.errors import format_unknown_name, format_value
from seqbench.task import Example, Shape

CONLLU_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_OPTIONAL_COLUMNS = ("feats", "deps", "misc")
"""In these, _ is the empty set. In any other column it is a missing value."""
_WORD_ID_PATTERN = re.compile(r"0|[1-9][0-9]*")
_MULTIWORD_ID_PATTERN = re.compile(r"([1-9][0-9]*)-([1-9][0-9]*)")
_EMPTY_NODE_ID_PATTERN = re.compile(r"[0-9]+\.[1-9][0-9]*")


def is_conll(text: str) -> bool:
    """Whether `text` starts with several sentences whose lines have equal field counts and repeating tags."""
    sentences = [[row for _, row in sentence] for sentence in _split_sentences(text[:20_000], [])]
    rows = [row for sentence in sentences for row in sentence]
    regular_rows = [row for row in rows if len(row) == len(rows[0]) > 1 and " " not in "".join(row)]
    tags = {row[-1] for row in regular_rows}
    word_count = sum(len({row[0] for row in sentence}) for sentence in sentences)  # a paradigm repeats its lemma
    has_sentences = len(sentences) > max(1, len(rows) / 200) and word_count > 1.5 * len(sentences)
    return has_sentences and len(regular_rows) >= 0.9 * len(rows) and len(tags) <= 0.75 * len(rows)


def parse_conll(text: str, context: ReadContext) -> ReadResult:
    """Parse CoNLL. `source` and `target` give the positions of the word and the tag."""
    sentences = _split_sentences(text, context.ignored["comment"])
    if not sentences:
        return ReadResult(Shape.N_TO_N, [], [], context)
    column_count = max(2, len(sentences[0][0][1]))
    for line_number, row in chain.from_iterable(sentences):
        if len(row) != column_count:
            raise context.create_error(
                f"{format_value(' '.join(row))} has {len(row)} columns, expected {column_count}. "
                "Every word needs a tag.",
                line_number,
            )
    sentence_rows = [[row for _, row in sentence] for sentence in sentences]
    word_column, tag_column = _select_conll_columns(sentence_rows, context)
    examples = [_create_example(rows, word_column, tag_column) for rows in sentence_rows]
    return ReadResult(Shape.N_TO_N, examples, [sentence[0][0] for sentence in sentences], context)


def _select_conll_columns(sentences: list[list[list[str]]], context: ReadContext) -> tuple[int, int]:
    """The word follows its number, if there is one. The tag is last, unless only another column has span tags."""
    options, rows = context.options, list(chain.from_iterable(sentences))
    if not all(selector.isdecimal() for selector in (*(options.source or ()), options.target or "1")):
        raise context.create_error("CoNLL columns have no names. Pass `source` and `target` as 1-based positions.")
    if len(options.source or ()) > 1:
        raise context.create_error("a tagger reads one column of words. Pass one `source`.")
    table = Table([str(index + 1) for index in range(len(rows[0]))], rows, [], context, has_header=False)
    is_numbered = len(rows[0]) > 2 and all(
        sentence[0][0] in ("0", "1") and row[0] == str(int(sentence[0][0]) + index)
        for sentence in sentences
        for index, row in enumerate(sentence)
    )
    word_column = table.find_column(options.source[0], "source") if options.source else int(is_numbered)
    if options.target:
        tag_column = table.find_column(options.target, "target")
    else:
        candidates = [column for column in range(is_numbered, len(rows[0])) if column != word_column]
        span_columns = [column for column in candidates if _has_span_tags(table.cell_counts[column])]
        tag_column = span_columns[0] if is_numbered and len(span_columns) == 1 else candidates[-1]
        if len(candidates) > 1 and (
            len(span_columns) != 1 if is_numbered else span_columns and tag_column not in span_columns
        ):
            kinds = dict.fromkeys(span_columns or candidates, Kind.CATEGORY)
            raise create_column_question(table, kinds, [word_column], None, reason="the tag column is ambiguous")
    if word_column == tag_column:
        raise context.create_error(f"column {tag_column + 1} is both `source` and `target`.")
    table.note_unused_columns([word_column, tag_column])
    return word_column, tag_column


def _has_span_tags(tags: Collection[str]) -> bool:
    return len(tags) > 1 and all(re.fullmatch(r"O|[BIESLUM]([-_].+)?", tag) for tag in tags)


def parse_conllu(text: str, context: ReadContext, keep_untagged: bool) -> ReadResult:
    """Parse CoNLL-U. Like the Universal Dependencies scorer, omit multiword token ranges and empty nodes."""
    names = (context.resolve_option("source", ("form",))[0].lower(), context.resolve_option("target", "upos").lower())
    for name in names:
        if name not in CONLLU_COLUMNS:
            raise context.create_error(format_unknown_name("CoNLL-U column", name, CONLLU_COLUMNS))
    word_column, tag_column = map(CONLLU_COLUMNS.index, names)
    examples, line_numbers = [], []
    for sentence in _iterate_sentences(text):
        rows = []
        for line_number, line in sentence:
            if line.startswith("#"):
                continue
            row = line.split("\t")
            try:
                if len(row) != len(CONLLU_COLUMNS):
                    raise ValueError(f"expected {len(CONLLU_COLUMNS)} tab-separated columns, got {len(row)}")
                if _is_word_id(row[0]):
                    rows.append(row)
            except ValueError as error:
                raise context.create_error(
                    f"{format_value(line)} is not CoNLL-U: {error}. Try `format=conll`.", line_number
                ) from None
        is_untagged = names[1] not in _OPTIONAL_COLUMNS and any(row[tag_column] == "_" != row[1] for row in rows)
        if is_untagged and not keep_untagged:
            context.skipped["no target"].append(sentence[0][0])
        elif rows:
            examples.append(_create_example(rows, word_column, tag_column))
            line_numbers.append(sentence[0][0])
    return ReadResult(Shape.N_TO_N, examples, line_numbers, context)


def _is_word_id(token_id: str) -> bool:
    """Return True for a word (3), and False for a multiword range (3-4), an empty node (3.1) or an unset id (_).

    Raises:
        ValueError: `token_id` has none of these forms.
    """
    if _WORD_ID_PATTERN.fullmatch(token_id):
        return True
    bounds = _MULTIWORD_ID_PATTERN.fullmatch(token_id)
    if (bounds and int(bounds[1]) <= int(bounds[2])) or _EMPTY_NODE_ID_PATTERN.fullmatch(token_id) or token_id == "_":
        return False
    raise ValueError(f"invalid id {format_value(token_id)}")


def _iterate_sentences(text: str) -> Iterator[list[tuple[int, str]]]:
    """Yield each sentence as (line number, stripped line) pairs."""
    sentence: list[tuple[int, str]] = []
    for line_number, line in enumerate([*split_lines(text), ""], 1):
        if line.strip():
            sentence.append((line_number, line.strip()))
        elif sentence:
            yield sentence
            sentence = []


def _split_sentences(text: str, comment_line_numbers: list[int]) -> list[list[tuple[int, list[str]]]]:
    """Return each CoNLL sentence as (line number, fields) pairs, and append to `comment_line_numbers`.

    A # alone does not make a comment, because words start with it, unless the words are numbered.
    """
    sentences = []
    for lines in _iterate_sentences(text):
        first_word_line = next((line for _, line in lines if not line.startswith("#")), "")
        is_numbered = bool(re.match(r"[01]\s+\S+\s+\S", first_word_line))
        rows: list[tuple[int, list[str]]] = []
        for line_number, line in lines:
            if re.match(r"-DOCSTART-|# [^\t]*[=:] |# newdoc$", line) or (is_numbered and not rows and line[0] == "#"):
                comment_line_numbers.append(line_number)
            else:
                rows.append((line_number, re.split(r" *\t[\t ]*" if "\t" in line else " +", line)))
        if rows:
            sentences.append(rows)
    return sentences


def _create_example(rows: list[list[str]], word_column: int, tag_column: int) -> Example:
    words, tags = (tuple(normalize_cell(row[column]) for row in rows) for column in (word_column, tag_column))
    return Example(words, tags)
