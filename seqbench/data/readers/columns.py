"""Selects a table's source and target columns: by an option, then by name, then by a convention of docs/data.md.

A convention applies only if it accounts for every column but the ids and times. There is no fallback: any other table
raises a question.
"""

import re
from dataclasses import dataclass

from seqbench.data.readers.kinds import (
    FEATURES_PATTERN,
    Kind,
    get_name_stem,
    get_selectors,
    has_unique_integers,
    infer_kind,
    is_copy,
    is_image_size,
)
from seqbench.data.readers.questions import create_column_question
from seqbench.data.readers.table import SOURCE_NAMES, TARGET_NAMES, Table, is_categorical, normalize_column_name
from seqbench.errors import format_value

_MAX_CLASS_IDS = 30
_MAX_FLAG_VALUES = 5


def select_columns(table: Table) -> tuple[list[int], int]:
    """Return the source column indices and the target column index, and resolve the `source` and `target` options."""
    context, options = table.context, table.context.options
    sources = table.find_columns(options.source, "source") if options.source else None
    target = table.find_column(options.target, "target") if options.target else None
    if sources is None or target is None:
        assigned_columns = {*(sources or ()), target, *table.find_role_columns()}
        free_columns = (column for column in range(len(table.names)) if column not in assigned_columns)
        kinds = {column: infer_kind(table, column) for column in free_columns if table.cell_counts[column]}
        sources, target = _Conventions(table, kinds).assign_roles(sources, target)
    if target in sources:
        raise context.create_error(f"column {format_value(table.names[target])} is both `source` and `target`.")
    context.resolve_option("source", get_selectors(table, sources))
    context.resolve_option("target", get_selectors(table, [target])[0])
    return sources, target


def find_columns_by_name(table: Table, candidates: list[int], name_tiers: tuple[set[str], ...]) -> list[int]:
    """Return the `candidates` whose names are in the earliest of `name_tiers` that has any."""
    names = {column: normalize_column_name(table.names[column]) for column in candidates}
    return next(filter(None, ([column for column in names if names[column] in tier] for tier in name_tiers)), [])


@dataclass
class _Conventions:
    table: Table
    kinds: dict[int, Kind]
    """The non-empty columns that have no role yet."""

    def assign_roles(self, sources: list[int] | None, target: int | None) -> tuple[list[int], int]:
        """Complete `sources` and `target`, or raise a question."""
        table, all_kinds, has_explicit_source = self.table, dict(self.kinds), sources is not None
        if not sources and target is None and (inflection_roles := self._match_inflection_table(list(self.kinds))):
            return inflection_roles
        if target is None and (target := self._find_named_target()) is not None:
            del self.kinds[target]
        if not sources and (source := self._find_named_source(target)) is not None:
            sources = [source]
            del self.kinds[source]
        if target is None and (target := self._find_target(has_source=bool(sources))) is not None:
            del self.kinds[target]
        if target is not None:
            sources = sources or self._find_sources()
        if not sources or target is None:
            suggestion = self._match_inflection_table(sorted({*all_kinds, *(sources or ())}))
            sources = sources if has_explicit_source or not self._select(Kind.MEDIA) else None
            raise create_column_question(table, all_kinds, sources, target, suggestion)
        if has_explicit_source:
            return sources, target
        if (len(sources) > 1 or table.context.options.sequence_id) and (
            copies := [column for column in sources if is_copy(table, column, target)]
        ):
            reason = f"{format_value(table.names[copies[0]])} copies the target {format_value(table.names[target])}"
            other_kinds = {column: kind for column, kind in all_kinds.items() if column not in copies}
            raise create_column_question(table, other_kinds, None, target, reason=reason)
        if self._omits_text(sources, target):
            raise create_column_question(table, all_kinds, None, target)
        return sources, target

    def _select(self, *kinds: Kind) -> list[int]:
        return [column for column, kind in self.kinds.items() if kind in kinds]

    def _list_data_columns(self) -> list[int]:
        return self._select(Kind.TEXT, Kind.CATEGORY, Kind.NUMBER, Kind.MEDIA)

    def _find_named_target(self) -> int | None:
        matches = find_columns_by_name(self.table, list(self.kinds), TARGET_NAMES)
        names = set(map(normalize_column_name, self.table.names))
        if "x" in names and len(self.kinds) > 2:  # among a sensor's x, y and z columns, y is an axis
            matches = [column for column in matches if normalize_column_name(self.table.names[column]) != "y"]
        return matches[0] if len(matches) == 1 else None

    def _find_named_source(self, target: int | None) -> int | None:
        if self.table.context.options.sequence_id:
            return None
        # A column named "source" may hold provenance, unless it is free text beside one named "target".
        is_paired = target is not None and normalize_column_name(self.table.names[target]) in ("target", "tgt")
        candidates = self._select(*set(Kind) - {Kind.CATEGORY}) if is_paired else []
        matches = find_columns_by_name(self.table, candidates, ({"source"},))
        matches = matches or find_columns_by_name(self.table, list(self.kinds), SOURCE_NAMES[:1])
        matches = matches or find_columns_by_name(self.table, self._select(Kind.TEXT, Kind.MEDIA), SOURCE_NAMES)
        return matches[0] if len(matches) == 1 else None

    def _match_inflection_table(self, columns: list[int]) -> tuple[list[int], int] | None:
        """Match UniMorph's layout: a lemma, then a form and its features in either order."""
        if len(self.table.names) == 3 and columns == [0, 1, 2]:
            for features, form in ((2, 1), (1, 2)):
                cells = self.table.cell_counts[features]
                if all(map(FEATURES_PATTERN.fullmatch, cells)) and 2 * sum(";" in cell for cell in cells) > len(cells):
                    return ([0, features], form) if self.kinds.get(form) == Kind.TEXT else None
        return None

    def _find_target(self, has_source: bool) -> int | None:
        table, columns = self.table, self._list_data_columns()
        if not table.context.options.sequence_id and any(
            len(table.cell_counts[column]) > 1 and is_categorical(table.cell_counts[column])
            for column in self._select(Kind.ID)
        ):
            return None  # a repeating id, such as topic_id, may be the target
        numbers, labels = self._select(Kind.NUMBER), self._select(Kind.CATEGORY, Kind.NUMBER)
        if has_source:
            matches = columns
        elif len(columns) == 2 and len(numbers) < 2:  # a pair
            matches = sorted(labels, key=lambda column: len(table.cell_counts[column]))[:1] or columns[1:]
            if len(labels) == 2 and len(table.cell_counts[labels[1]]) <= 2 * len(table.cell_counts[labels[0]]):
                matches = columns[1:] if len(self.kinds) == 2 else []
            if columns[0] in numbers and has_unique_integers(table, columns[0]):
                return None
        elif len(columns) < 3 or (self._select(Kind.TEXT) and len(table.rows) >= 10):
            return None
        else:  # a labelled series
            stems = {column: get_name_stem(table.names[column]) for column in columns}
            matches = [column for column in columns if column not in numbers or "#" not in stems[column]]
            if table.context.options.sequence_id:
                matches = [column for column in columns if column not in numbers]
            elif not matches and len(set(stems.values())) == 1:
                matches = [column for column in (columns[0], columns[-1]) if self._has_class_ids(column)]
        return matches[0] if len(matches) == 1 and self.kinds[matches[0]] != Kind.MEDIA else None

    def _has_class_ids(self, column: int) -> bool:
        counts = self.table.cell_counts[column]
        is_integer = all(re.fullmatch(r"[-+]?\d+([.,]0*)?([eE]\+?0+)?", cell) for cell in counts)
        return is_integer and 1 < len(counts) <= _MAX_CLASS_IDS and (is_categorical(counts) or counts.total() < 10)

    def _find_sources(self) -> list[int] | None:
        table, columns, numbers = self.table, self._list_data_columns(), self._select(Kind.NUMBER)
        if table.context.options.sequence_id:
            return columns if len(columns) == 1 or columns == numbers else None
        if len(columns) == 1 and not numbers:
            is_only_choice = len(self.kinds) == 1
            return columns if is_only_choice or self.kinds[columns[0]] != Kind.CATEGORY else None
        # Beside a time or a repeating id, the rows may be time steps.
        if self._select(Kind.TIME) or any(
            is_categorical(table.cell_counts[column]) for column in self._select(Kind.ID)
        ):
            return None
        if (
            len(columns) < 2
            or columns != numbers
            or len({get_name_stem(table.names[column]) for column in columns}) > 1
        ):
            return None
        if table.has_header:
            return self._sort_steps(columns)
        # Without names, only its values distinguish an id or a second label from a step.
        is_gapless = columns == list(range(columns[0], columns[-1] + 1))
        signatures = {
            (
                all(cell.lstrip("-").isdecimal() for cell in counts),
                has_unique_integers(table, column),
                len(counts) <= _MAX_FLAG_VALUES and not is_image_size(len(columns)),
            )
            for column in columns
            if len(counts := table.cell_counts[column]) > 1 and counts.total() >= max(20, len(table.rows) / 2)
        }
        return columns if is_gapless and len(signatures) <= 1 else None

    def _sort_steps(self, columns: list[int]) -> list[int]:
        """Keep file order if the numbers in the names rise or fall. Otherwise, as in t1, t10, t2, sort by them."""
        ordered = sorted(columns, key=lambda column: list(map(float, re.findall(r"\d+", self.table.names[column]))))
        return columns if ordered[::-1] == columns else ordered

    def _omits_text(self, sources: list[int], target: int) -> bool:
        """Whether an unused text column is longer than the source, or is named after it, as text_b is after text."""
        table, source_name = self.table, normalize_column_name(self.table.names[sources[0]])
        return any(
            source_name in normalize_column_name(table.names[column])
            or sum(map(len, table.cell_counts[column])) > sum(map(len, table.cell_counts[sources[0]]))
            for column in self._select(Kind.TEXT)
            if column not in (*sources, target)
        )
