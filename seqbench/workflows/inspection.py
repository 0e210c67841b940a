"""`inspect`: how a data file is parsed, as text or as JSON. This module does not import torch."""

import io
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any

import numpy as np
from pydantic import BaseModel
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from seqbench.data.assembly import DataOptions, read_within_limits
from seqbench.data.readers.applicability import reject_ineffective_options
from seqbench.data.readers.context import ReadResult
from seqbench.data.readers.forecasts import ForecastingData
from seqbench.data.readers.formats import DataSource
from seqbench.errors import format_value
from seqbench.formatting import escape_for_terminal
from seqbench.options import validate_options
from seqbench.task import Future, Shape

type Decision = tuple[str, str]
"""The keyword that overrides an inferred option, and the inferred value as text."""


@dataclass(frozen=True)
class Inspection:
    """A parsed data file, with the options that were inferred for it."""

    data: ReadResult

    def to_dict(self, row_count: int | None = None) -> dict[str, Any]:
        """Return the shape, the counts and the first `row_count` examples (by default all) as JSON-compatible data."""
        data = self.data
        rows = [
            {"source": _convert_to_json(example.source), "target": _convert_to_json(example.target)}
            for example in data.examples[:row_count]
        ]
        return {"shape": data.shape.value, "examples": len(data.examples), "skipped": data.skipped, "rows": rows}

    def format_overview(self) -> str:
        """Format the summary, the notes on skipped rows, and the inferred options."""
        return "\n".join([format_summary(self.data), *self.data.notes, "", format_decisions(list_decisions(self.data))])

    def format_examples(self, row_count: int = 5) -> str:
        """Format `row_count` evenly spaced examples, one per line."""
        examples = self.data.examples
        sample = examples[:: max(1, len(examples) // row_count)][:row_count] if row_count else []
        return "\n".join(
            f"  {_format_preview(example.source)} -> {_format_preview(example.target)}" for example in sample
        )

    def __repr__(self) -> str:
        return escape_for_terminal(f"{self.format_overview()}\n\n{self.format_examples()}")


def inspect(data: DataSource, **options: Any) -> Inspection:
    """Parse data as `compare` and `train` do, without training.

    Args:
        data: A file, two aligned files, a directory or a DataFrame.
        **options: Fields of `DataOptions`. Those that are omitted are inferred from the data.
    """
    data_options = validate_options(DataOptions, options)
    result = read_within_limits(data, data_options)
    reject_ineffective_options(data_options, [result])
    return Inspection(result)


def format_summary(data: ReadResult) -> str:
    """Format the example count, the task type and the input lengths of `data`."""
    is_language_model = data.shape == Shape.LANGUAGE_MODEL
    inputs: list[Any] = [example.target if is_language_model else example.source for example in data.examples]
    lengths = list(map(len, inputs))
    units: dict[type, str] = {str: "characters", tuple: "words"}
    unit = units.get(type(inputs[0])) or f"steps of {inputs[0].shape[1]} features"
    return (
        f"{data.context.name}: {len(inputs):,} examples, {data.skipped:,} skipped; "
        f"{data.shape} ({_format_task_type(data)}).\n"
        f"Inputs have {min(lengths):,} to {max(lengths):,} {unit}, with a median of {median(lengths):,.0f}."
    )


def list_decisions(data: ReadResult) -> list[Decision]:
    """List the options that were inferred while reading `data`."""
    return [
        (name, _format_option_value(value))
        for name, value in data.context.options
        if name in data.context.inferred_options
    ]


def format_decisions(decisions: Sequence[Decision]) -> str:
    """Format `decisions` as a table. The keywords are back-quoted, so that the command line prints them as flags."""
    rows = [(f"`{keyword}`", value) for keyword, value in decisions]
    return format_grid("Inferred (pass the option to override):", rows)


def format_grid(title: str, rows: Sequence[Sequence[str]], *, is_numeric: bool = False) -> str:
    """Format `rows` as an indented table under `title`. `is_numeric` right-aligns all columns but the first."""
    table = Table.grid(Column(), padding=(0, 2))
    for row in rows:
        table.add_row(*map(Text, row))
    for column in table.columns[1:]:
        column.justify = "right" if is_numeric else "left"
    Console(file=(text := io.StringIO()), width=10_000, color_system=None, force_jupyter=False).print(table)
    return "\n".join([title, *(f"  {line}".rstrip() for line in text.getvalue().splitlines())])


def _format_task_type(data: ReadResult) -> str:
    targets = [example.target for example in data.examples]
    if data.shape == Shape.N_TO_1 and isinstance(targets[0], str):
        class_sizes = Counter(targets).values()
        return f"classification: {len(class_sizes):,} classes of {min(class_sizes):,} to {max(class_sizes):,} examples"
    if isinstance(data, ForecastingData):
        return f"forecasting: the next {data.context.options.horizon:,} steps of {len(data.series):,} series"
    if data.shape == Shape.N_TO_1:
        values = np.array(targets)
        return f"regression: from {values.min():g} to {values.max():g}"
    if data.shape == Shape.N_TO_N:
        return f"tagging: {len({tag for tags in targets if isinstance(tags, tuple) for tag in tags}):,} tags"
    return "sequence-to-sequence" if data.shape == Shape.N_TO_M else "plain text"


def _format_option_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, tuple):
        return ", ".join(map(_format_option_value, value if len(value) <= 8 else (*value[:3], "...", value[-1])))
    if isinstance(value, BaseModel):  # Tokens
        fields = value.model_dump(exclude_defaults=True, exclude={"unit"})
        details = ", ".join(name if item is True else f"{name} {item}" for name, item in fields.items())
        return dict(value)["unit"] + (f" ({details.replace('_', ' ')})" if details else "")
    text = str(value)
    if text == "\t":
        return "tab"
    return text if text.isprintable() else format_value(text)


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Future):
        return value.values
    # Convert through str, so that the float32 value 0.1 is not printed as 0.10000000149.
    return value.astype(str).astype(float).tolist() if isinstance(value, np.ndarray) else value


def _format_preview(value: Any) -> str:
    if isinstance(value, Future):
        return f"{_format_preview(np.asarray(value)[:, None])} from {value.time}"
    if isinstance(value, np.ndarray):
        return f"[{len(value)} x {value.shape[1]}: {' '.join(f'{number:.3g}' for number in value.flat[:4])} ...]"
    text = " ".join(value) if isinstance(value, tuple) else value
    return repr(text if not isinstance(text, str) or len(text) <= 60 else text[:57] + "...")
