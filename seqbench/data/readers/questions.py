"""Builds the error for a table whose columns are ambiguous. Its suggestions are guesses: only the user applies one."""

from itertools import groupby
from typing import Any

from seqbench.data.readers.kinds import Kind, get_name_stem, get_selectors
from seqbench.data.readers.table import TARGET_NAMES, Table, normalize_column_name
from seqbench.errors import InputError, format_value

_MAX_LISTED_COLUMNS = 12
_MAX_NAMED_COLUMNS = 4
"""A longer run of adjacent columns is suggested as a range."""


def create_column_question(
    table: Table,
    kinds: dict[int, Kind],
    sources: list[int] | None,
    target: int | None,
    suggestion: tuple[list[int], int] | None = None,
    reason: str = "the columns are ambiguous",
) -> InputError:
    """Return an error that lists the columns with samples, and the options of up to two readings.

    Args:
        table: The table.
        kinds: The columns that no option has assigned.
        sources: The source columns, if they are known.
        target: The target column, if it is known.
        suggestion: The sources and the target to suggest first.
        reason: Why the table cannot be read without options.
    """
    roles = [suggestion] if suggestion else []
    for candidate in [target] if target is not None else _rank_targets(table, kinds, sources or []):
        other_kinds = {column: kind for column, kind in kinds.items() if column != candidate}
        choices = [sources] if sources else _rank_sources(other_kinds)
        roles += [(choice, candidate) for choice in choices[: 1 if target is None else 2]]
    alternatives = [options for role in roles for options in _list_options(table, kinds, *role)]
    texts = [*(sources or ()), *_select(kinds, Kind.TEXT)]
    if target is None and len(set(texts)) == 1 and not _select(kinds, Kind.CATEGORY, Kind.NUMBER, Kind.MEDIA):
        alternatives.insert(0, {"shape": "language-model", "source": get_selectors(table, texts[:1])})
    hint = "" if len(table.names) > 1 else " If the file has more columns, pass its `delimiter`."
    lines = [f"{reason}. Select the input with `source`, and the column to predict with `target`.{hint}"]
    column_count = len(table.names)
    for column in range(column_count):
        if column < _MAX_LISTED_COLUMNS - 2 or column >= column_count - 2:
            name = f" {format_value(table.names[column])}" if table.has_header else ""
            cells = [format_value(cell) for cell, _ in zip(table.cell_counts[column], range(3), strict=False)]
            lines.append(f"  column {column + 1}{name}: {', '.join(cells) or 'empty'}")
        elif column == _MAX_LISTED_COLUMNS - 2:
            lines.append("  ...")
    return table.context.create_question("\n".join(lines), alternatives[:2])


def _select(kinds: dict[int, Kind], *expected_kinds: Kind) -> list[int]:
    return [column for column, kind in kinds.items() if kind in expected_kinds]


def _rank_targets(table: Table, kinds: dict[int, Kind], sources: list[int]) -> list[int]:
    """Return the two most probable targets: by name, then by kind, then from the last column."""
    target_names = set().union(*TARGET_NAMES) - {"y"}
    kind_order = [Kind.CATEGORY, Kind.NUMBER, Kind.TEXT, Kind.ID, Kind.TIME]
    if not sources and len(_select(kinds, Kind.TEXT, Kind.MEDIA)) == 1 and not _select(kinds, Kind.NUMBER)[2:]:
        sources = _select(kinds, Kind.TEXT)

    def get_sort_key(column: int) -> tuple[bool, bool, int, int]:
        name = table.names[column]
        is_step = table.has_header and "#" in get_name_stem(name)
        distance = min(column + 0.5, len(table.names) - 1 - column) if kinds[column] == Kind.NUMBER else -column
        return (
            normalize_column_name(name) not in target_names,
            is_step,
            kind_order.index(kinds[column]),
            int(2 * distance),
        )

    return sorted((column for column in _select(kinds, *kind_order) if column not in sources), key=get_sort_key)[:2]


def _rank_sources(kinds: dict[int, Kind]) -> list[list[int]]:
    texts, numbers = _select(kinds, Kind.TEXT), _select(kinds, Kind.NUMBER)
    choices = [_select(kinds, Kind.MEDIA)[:1], texts, numbers if len(numbers) > 1 or not texts else []]
    choices.append(texts[:1] if len(texts) > 1 else [])
    return [choice for choice in choices if choice] or [[column] for column in kinds]


def _list_options(table: Table, kinds: dict[int, Kind], sources: list[int], target: int) -> list[dict[str, Any]]:
    """Return the options that read each row as a time step, if it may be one, then those that read it as an example."""
    options: dict[str, Any] = {"source": _abbreviate(table, sources), "target": get_selectors(table, [target])[0]}
    if all(kinds.get(column) == Kind.NUMBER for column in sources) and not table.context.options.sequence_id:
        for column in list(kinds)[:_MAX_LISTED_COLUMNS]:
            channels = [source for source in sources if source != column]
            if channels and column != target and _has_sequences(table, column, target):
                sequence_id = get_selectors(table, [column])[0]
                return [options | {"source": _abbreviate(table, channels), "sequence_id": sequence_id}, options]
    return [options]


def _has_sequences(table: Table, column: int, target: int) -> bool:
    """Whether each value of `column` fills one run of adjacent rows, with one target."""
    run_count = sum(1 for _ in groupby((row[column], row[target]) for row in table.rows))
    return 1 < run_count == len(table.cell_counts[column]) <= len(table.rows) / 2


def _abbreviate(table: Table, columns: list[int]) -> tuple[str, ...]:
    selectors: list[str] = []
    for _, items in groupby(enumerate(columns), lambda item: item[1] - item[0]):
        run = [column for _, column in items]
        is_range = len(run) > _MAX_NAMED_COLUMNS
        selectors += [f"{run[0] + 1}-{run[-1] + 1}"] if is_range else get_selectors(table, run)
    return tuple(selectors)
