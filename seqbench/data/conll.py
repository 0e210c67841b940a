"""Writes a tagger's predictions as CoNLL or CoNLL-U. Input in the same format keeps all of its lines."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from seqbench.data.readers.table import Table
from seqbench.data.readers.tagged import CONLLU_COLUMNS
from seqbench.data.readers.text import read_text, split_lines

CONLL_SUFFIXES = (".conll", ".conllu")


def format_conll(
    table: Table, sentences: Sequence[Any], tag_columns: Sequence[Sequence[Any]], suffix: str, input_path: Path | None
) -> str:
    """Return one line per word. CoNLL gains a column for each model, and CoNLL-U has the predicted column filled in.

    Args:
        table: The input, with one row per sentence.
        sentences: The words of each row, or None for an empty row.
        tag_columns: For each model, the tags of each row.
        suffix: One of `CONLL_SUFFIXES`.
        input_path: The file that `table` was read from.
    """
    options, is_conllu = table.context.options, suffix == ".conllu"
    if input_path and suffix == f".{options.format}":
        lines = split_lines(read_text(input_path, table.context))
        word_indices = list(_find_word_lines(lines, table, is_conllu))
    else:
        lines = [line for words in sentences if words for line in (*_format_words(words, is_conllu), "")]
        word_indices = [index for index, line in enumerate(lines) if line]
    tags_by_model = ([tag for tags in column for tag in tags or ()] for column in tag_columns)
    target = (options.target or "").lower()
    tag_index = CONLLU_COLUMNS.index(target if target in CONLLU_COLUMNS[2:] else "xpos")
    for index, *tags in zip(word_indices, *tags_by_model, strict=True):
        line = lines[index].strip()
        if is_conllu:
            fields = line.split("\t")
            lines[index] = "\t".join([*fields[:tag_index], *tags, *fields[tag_index + 1 :]])
        else:
            is_space_delimited = options.format == "conll" and " " in line and "\t" not in line
            lines[index] = (" " if is_space_delimited else "\t").join([line, *tags])
    return "".join(f"{line}\n" for line in lines)


def _find_word_lines(lines: Sequence[str], table: Table, is_conllu: bool) -> Iterator[int]:
    """Return the index of each line that the reader took for a word: no comment, multiword range or empty node."""
    if is_conllu:
        return (index for index, line in enumerate(lines) if line.partition("\t")[0].strip().isdecimal())
    comment_numbers = set(table.context.ignored["comment"])
    return (index for index, line in enumerate(lines) if line.strip() and index + 1 not in comment_numbers)


def _format_words(sentence: str | Sequence[str], is_conllu: bool) -> Sequence[str]:
    words = sentence.split() if isinstance(sentence, str) else [" ".join(word.split()) or "_" for word in sentence]
    empty_fields = "\t_" * (len(CONLLU_COLUMNS) - 2)
    return [f"{number}\t{word}{empty_fields}" for number, word in enumerate(words, 1)] if is_conllu else words
