"""The options, state and result of reading one file. An unset option is inferred from the file and recorded."""

import codecs
import re
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt, field_validator

from seqbench.errors import AmbiguousInputError, InputError
from seqbench.options import Options
from seqbench.task import Example, Shape

FileFormat = Literal[
    "csv", "jsonl", "parquet", "xlsx", "pattern", "conll", "conllu", "lexicon", "fasta", "arff", "ucr", "ts", "text"
]
InputType = Literal["text", "series", "audio", "image"]
Column = Annotated[str, BeforeValidator(str)]
"""A column's name, or its 1-based position."""
Columns = Annotated[
    tuple[Column, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else (value,))
]

SEMANTIC_OPTIONS = {"source", "target", "sequence_id", "time", "shape", "regression", "input"}
SEMANTIC_OPTIONS |= {"horizon", "context", "frequency", "season"}
SEMANTIC_OPTIONS |= {"channels", "image_size", "patch", "colour", "sample_rate"}
"""The options that must be equal for every file of one task. The others describe one file's serialization."""

_MAX_LISTED_LINES = 5


class ReadOptions(Options):
    """Each field is a keyword of `read`, a key of the `file` task and a command-line option."""

    source: Columns | None = Field(
        default=None, description="The input column: a name, a 1-based position, or a range such as 2-97."
    )
    target: Column | None = Field(default=None, description="The column to predict.")
    group: Column | None = Field(default=None, description="Rows with equal values in this column stay in one split.")
    sequence_id: Column | None = Field(
        default=None, description="Rows with equal values in this column are the time steps of one sequence."
    )
    time: Column | None = Field(default=None, description="The column that orders a sequence's time steps.")
    shape: Shape | None = Field(default=None, description="The task shape.")
    regression: bool | None = Field(default=None, description="Whether an n-to-1 target is a number or a class.")
    input: InputType | None = Field(default=None, description="The source's type. Audio and image cells are paths.")

    horizon: PositiveInt | None = Field(default=None, description="The number of time steps to forecast.")
    context: PositiveInt | None = Field(default=None, description="The number of time steps that a model reads.")
    frequency: Annotated[str, BeforeValidator(str)] | None = Field(
        default=None, description="The interval between time steps, such as '15 minutes'; row ignores the intervals."
    )
    season: PositiveInt | None = Field(default=None, description="The seasonal period, in time steps.")

    format: FileFormat | None = Field(default=None, description="The file format. csv covers any delimiter.")
    encoding: str = Field(default="utf-8", description="The text encoding, such as cp949, cp1252 or utf-16.")
    delimiter: str | None = Field(default=None, description="The cell delimiter: one character, or tab.")
    quotes: bool | None = Field(default=None, description="Whether double quotes enclose cells or are ordinary text.")
    header: bool | None = Field(default=None, description="Whether the first row is a header.")
    skip_lines: NonNegativeInt | None = Field(default=None, description="The number of lines before the table.")
    decimal: Literal[".", ","] | None = Field(default=None, description="The decimal separator.")
    sheet: Column | None = Field(default=None, description="The worksheet's name.")
    pattern: str | None = Field(
        default=None, description="A regular expression whose named groups split a line into columns."
    )

    channels: PositiveInt = Field(default=1, description="The number of consecutive values per time step.")
    image_size: PositiveInt | None = Field(default=None, description="The side length that images are resized to.")
    patch: PositiveInt | None = Field(default=None, description="The side length of an image patch.")
    colour: bool | None = Field(default=None, description="Whether images are read as RGB or as greyscale.")
    sample_rate: PositiveInt | None = Field(default=None, description="The rate that audio is resampled to, in Hz.")
    window: PositiveInt = Field(default=256, description="Maximum number of characters per example of plain text.")

    max_megabytes: PositiveInt = Field(default=256, description="Maximum file size, after decompression.")
    max_classes: PositiveInt = Field(default=1000, description="Maximum number of classes or tags.")

    @field_validator("encoding")
    @classmethod
    def _validate_encoding(cls, encoding: str) -> str:
        try:
            "".encode(codecs.lookup(encoding).name)
        except LookupError:
            raise ValueError("unknown text encoding; try utf-8, cp949, cp1252 or utf-16") from None
        return encoding

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, delimiter: str | None) -> str | None:
        delimiter = "\t" if delimiter in ("tab", "\\t") else delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError("expected tab, or one character other than a double quote or a line break")
        return delimiter

    @field_validator("pattern")
    @classmethod
    def _validate_pattern(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and not re.compile(pattern).groupindex:
                raise ValueError(r"expected named groups, as in (?P<target>\S+) (?P<source>.+)")
        except re.error as error:
            raise ValueError(f"invalid regular expression: {error}") from None
        return pattern


@dataclass
class ReadContext:
    """Mutable state of one file read: resolved options, and the line numbers of excluded or truncated rows."""

    name: str
    """The file's name in messages."""
    directory: Path
    """The base directory of relative paths in cells."""
    options: ReadOptions
    """The caller's options, plus the values inferred so far."""
    inferred_options: list[str] = field(default_factory=list)
    """The names of the inferred options."""
    skipped: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Line numbers of data rows that produced no example, by reason."""
    ignored: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Line numbers of rows without data, such as titles and blank rows, by reason."""
    truncated: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Line numbers of truncated examples, by reason."""
    remarks: list[str] = field(default_factory=list)
    """Notes that refer to no single row."""
    unit: str = "line"
    """What a line number counts: "line", "row", "item" or "file"."""
    held_out_directories: dict[str, Path] = field(default_factory=dict)
    """The "validation" and "test" subdirectories of a media directory that has a train subdirectory."""

    def resolve_option[Value](self, option: str, inferred_value: Value) -> Value:
        """Return the value of `option` if it is set. Otherwise record `inferred_value` as its value, and return it."""
        current_value: Any = getattr(self.options, option)
        if current_value is not None:
            return current_value
        self.options = self.options.model_copy(update={option: inferred_value})
        self.inferred_options.append(option)
        return inferred_value

    def create_error(self, message: str, line_number: int | None = None) -> InputError:
        """Return an error that prefixes `message` with the file's name and `line_number`."""
        location = self.name if line_number is None else f"{self.name}, {self.unit} {line_number}"
        return InputError(f"{location}: {message}")

    def create_question(
        self, message: str, alternatives: list[dict[str, Any]], line_number: int | None = None
    ) -> InputError:
        """Like `create_error`, with `alternatives`: sets of options, each of which settles the question."""
        error = self.create_error(message, line_number)
        keywords = [{name: _simplify_selectors(value) for name, value in options.items()} for options in alternatives]
        return AmbiguousInputError(str(error), keywords) if keywords else error

    def format_notes(self) -> tuple[str, ...]:
        """Return one message per reason for skipping, truncating or ignoring rows, with a count and line numbers."""
        return tuple(self.remarks) + tuple(
            f"{self.name}: {action} {len(line_numbers):,} ({reason}): {self._format_line_numbers(line_numbers)}"
            for action, reasons in (("skipped", self.skipped), ("cut", self.truncated), ("ignored", self.ignored))
            for reason, line_numbers in reasons.items()
            if line_numbers
        )

    def _format_line_numbers(self, line_numbers: list[int]) -> str:
        unit = f"{self.unit}s" if len(line_numbers) > 1 else self.unit
        ellipsis = ", ..." if len(line_numbers) > _MAX_LISTED_LINES else ""
        return f"{unit} {', '.join(map(str, line_numbers[:_MAX_LISTED_LINES]))}{ellipsis}"


def _simplify_selectors(value: Any) -> Any:
    if not isinstance(value, tuple):
        return value
    return value[0] if len(value) == 1 else list(value)


@dataclass(frozen=True)
class ReadResult:
    """A file's examples, in file order."""

    shape: Shape
    examples: list[Example]
    line_numbers: list[int]
    """The first line number of each example."""
    context: ReadContext
    groups: list[str] | None = None
    """Each example's value in the `group` column."""

    @property
    def skipped(self) -> int:
        """The number of data rows that produced no example."""
        return sum(map(len, self.context.skipped.values()))

    @property
    def notes(self) -> tuple[str, ...]:
        """Messages that count the skipped, truncated and ignored rows."""
        return self.context.format_notes()
