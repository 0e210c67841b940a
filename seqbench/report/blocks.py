"""The document model of a report. Strings are plain text: each output format's template escapes them.

The templates dispatch on a block's class name, so a new `Block` type needs a branch in page.html and in report.md.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from seqbench.store.records import InfluenceMap

type Block = Section | Paragraph | BulletList | CodeBlock | Table | FigureGrid | Timeline | ExampleGrid | InfluenceGrid


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block] = ()
    is_collapsed: bool = False


@dataclass(frozen=True)
class Paragraph:
    text: str
    prefix: str = ""
    """Shown in bold before `text`."""


@dataclass(frozen=True)
class BulletList:
    items: list[Paragraph]
    is_muted: bool = False
    """Set the list apart as background information."""


@dataclass(frozen=True)
class CodeBlock:
    text: str


@dataclass(frozen=True)
class Row:
    cells: list[str]
    is_highlighted: bool = False
    """Show the first two cells, a label and a score, in bold."""
    color: str = ""
    """That of the engine whose label is the first cell."""
    bold_columns: Collection[str] = ()
    """The headers of further cells to show in bold."""


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    alignment: str
    """One character per column: "l" or "r"."""
    rows: list[Row]
    file_stem: str = ""
    """If set, the table is exported as tables/<file_stem>.tex and .csv."""

    def is_bold(self, row: Row, index: int) -> bool:
        """Return whether the cell at `index` in `row` is shown in bold."""
        return (row.is_highlighted and index < 2) or self.columns[index] in row.bold_columns

    def drop_empty_columns(self) -> Self:
        """Return a copy without the columns in which every cell is empty or a dash."""
        indices = [i for i in range(len(self.columns)) if any(row.cells[i] not in ("", "–") for row in self.rows)]
        return replace(
            self,
            columns=[self.columns[i] for i in indices],
            alignment="".join(self.alignment[i] for i in indices),
            rows=[replace(row, cells=[row.cells[i] for i in indices]) for row in self.rows],
        )


@dataclass(frozen=True)
class Figure:
    file_stem: str
    """The figure is saved as figures/<file_stem>.svg."""
    title: str
    svg: str
    caption: str = ""
    """What the figure shows in this run."""


@dataclass(frozen=True)
class FigureGrid:
    figures: list[Figure]
    use_intrinsic_size: bool = False
    """Show each figure unscaled, with a scroll bar if needed. By default figures are scaled to the page width."""


@dataclass(frozen=True)
class Change:
    """The difference in one measurement between an engine and its predecessor."""

    measurement: str
    text: str
    sign: int
    """1 for an improvement, -1 for a regression, 0 for neither or unknown."""


@dataclass(frozen=True)
class TimelineEntry:
    year: int
    label: str
    color: str
    idea: str
    notes: list[str]
    predecessor_label: str
    changes: list[Change]


@dataclass(frozen=True)
class Timeline:
    entries: list[TimelineEntry]


class Span(NamedTuple):
    """A substring of a prediction."""

    text: str
    is_error: bool


@dataclass(frozen=True)
class AnnotatedOutput:
    """An engine's prediction, or the reference, with its errors marked."""

    label: str
    spans: list[Span]
    color: str = ""


@dataclass(frozen=True)
class AnnotatedExample:
    source: str
    outputs: list[AnnotatedOutput]


@dataclass(frozen=True)
class ExampleGrid:
    title: str
    examples: list[AnnotatedExample]


@dataclass(frozen=True)
class InfluenceGrid:
    """For each engine, its input shaded by the influence on the output token that the reader selects."""

    maps: Mapping[str, InfluenceMap]
    """By engine label."""
    colors: Mapping[str, str]
