"""Reads a table for forecasting: each example is a window of `context` steps and the `horizon` values after it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from seqbench.data.readers.context import ReadContext, ReadResult
from seqbench.data.readers.series import Series, read_series, select_step_columns
from seqbench.data.readers.table import Table
from seqbench.data.readers.timeline import Frequency, infer_frequency
from seqbench.errors import format_value
from seqbench.formatting import format_count, format_list
from seqbench.task import Example, Future, Shape

_DEFAULT_HORIZON = 10
"""For a series whose season is 1, or longer than `_MAX_DEFAULT_HORIZON`."""
_MAX_DEFAULT_HORIZON = 52
_MAX_DEFAULT_CONTEXT = 512
_MAX_WINDOWS = 100_000
_MAX_WINDOW_VALUES = 30_000_000
"""Windows overlap, so their copies would exhaust memory long before the table does. Any excess is subsampled."""
_HORIZONS_PER_BLOCK = 4
"""Only windows within one horizon of a block's edge share targets with the next block."""


@dataclass(frozen=True)
class ForecastingData(ReadResult):
    """A forecasting table. Its `examples` overlap, so splits must be built from `series`."""

    series: list[Series] = field(default_factory=list)


def read_forecasting_table(table: Table) -> ForecastingData:
    """Read the series of `table`, and resolve the options `frequency`, `season`, `horizon` and `context`."""
    context, options = table.context, table.context.options
    conflicts = {
        "group": options.group,
        "shape": options.shape not in (None, Shape.N_TO_1),
        "regression": options.regression is False,
        "input": options.input not in (None, "series"),
        "channels": options.channels > 1,
    }
    if names := [name for name, is_conflict in conflicts.items() if is_conflict]:
        raise context.create_error(f"this value of `{names[0]}` does not apply to forecasting. Remove the option.")
    channels, _ = select_step_columns(table, "forecasting")
    series = read_series(table, channels)
    check_distinct_times(series, table)
    has_dates = series[0].times.date_format is not None
    inferred_frequency, _ = infer_frequency([item.times.values for item in series], has_dates)
    context.resolve_option("frequency", str(inferred_frequency))
    frequency = get_frequency(series, context)
    season = context.resolve_option("season", frequency.season)

    length = max(len(item.values) for item in series)
    default_horizon = season if 1 < season <= _MAX_DEFAULT_HORIZON else _DEFAULT_HORIZON
    horizon = context.resolve_option("horizon", max(1, min(default_horizon, length // 10)))
    max_context = max(2, min(length // 5, _MAX_DEFAULT_CONTEXT))
    context.resolve_option("context", min(max(4 * horizon, season if season <= max_context else 0), max_context))
    context.resolve_option("shape", Shape.N_TO_1)
    context.remarks += format_break_notes(series, context, {})
    examples, row_indices = create_windows(series, context, "table")
    line_numbers = [table.line_numbers[index] for index in row_indices]
    return ForecastingData(Shape.N_TO_1, examples, line_numbers, context, series=series)


def read_latest_windows(table: Table, channels: list[int]) -> list[Series]:
    """Return the last `context` steps of each series in `table`, from which a trained model forecasts."""
    context, length = table.context, table.context.options.context or 0
    series = read_series(table, channels)
    check_distinct_times(series, table)
    frequency = get_frequency(series, context)
    windows = [item.select_steps(slice(-length, None)) for item in series]
    for window in windows:
        name = f"the series {format_value(window.name)}" if window.name else "the series"
        requirement = f"the model needs the last {length:,} steps of {name} at a frequency of {frequency}"
        if breaks := np.flatnonzero(frequency.count_steps(window.times.values) != 1).tolist():
            before, after = map(format_value, window.time_cells[breaks[-1] : breaks[-1] + 2])
            line_number = table.line_numbers[window.row_indices[breaks[-1] + 1]]
            raise context.create_error(f"{requirement}, but {after} follows {before}.", line_number)
        if len(window.values) < length:
            raise context.create_error(f"{requirement}, but it has only {len(window.values):,}.")
    return windows


def check_distinct_times(series: Sequence[Series], table: Table) -> None:
    """Raise an InputError if two steps of one of `series` have the same time."""
    for item in series:
        if (repeats := np.flatnonzero(np.diff(item.times.values) == 0)).size:
            first_line, second_line = (table.line_numbers[item.row_indices[repeats[0] + step]] for step in (0, 1))
            raise table.context.create_error(
                f"the time {format_value(item.time_cells[repeats[0]])} is also on {table.context.unit} {first_line}. "
                "Keep one row for each step, or pass `sequence_id` and `horizon` if the table has several series.",
                second_line,
            )


def get_frequency(series: Sequence[Series], context: ReadContext) -> Frequency:
    """Parse the resolved `frequency` option, which must have a unit exactly if the times of `series` are dates."""
    text, has_dates = context.options.frequency or "", series[0].times.date_format is not None
    frequency = Frequency.parse(text)
    if frequency.unit != "row" and bool(frequency.unit) != has_dates:
        raise context.create_error(
            f"the times are {'dates' if has_dates else 'numbers'}, so their `frequency` cannot be {format_value(text)}."
        )
    return frequency


def format_break_notes(series: Sequence[Series], context: ReadContext, first_steps: dict[str, int]) -> list[str]:
    """Name the gaps and the irregular steps of `series`, from the step that `first_steps` gives for a series' name."""
    frequency = get_frequency(series, context)
    locations: dict[str, list[str]] = {"gap": [], "irregular step": []}
    for item in series:
        step_counts = frequency.count_steps(item.times.values)
        step_counts[: max(0, first_steps.get(item.name, 0) - 1)] = 1
        for index in np.flatnonzero(step_counts != 1).tolist():
            kind = "gap" if step_counts[index] > 1 and step_counts[index].is_integer() else "irregular step"
            suffix = f" in {format_value(item.name)}" if item.name else ""
            locations[kind].append(f"from {item.time_cells[index]} to {item.time_cells[index + 1]}{suffix}")
    return [
        f"{context.name}: {format_count(len(texts), kind)} at a frequency of {frequency}, which no window spans: "
        f"{format_list(texts)}."
        for kind, texts in locations.items()
        if texts
    ]


def create_windows(
    series: Sequence[Series],
    context: ReadContext,
    period_name: str,
    period: tuple[float, float] = (-math.inf, math.inf),
    training_end: float = -math.inf,
) -> tuple[list[Example], list[int]]:
    """Return the windows of consecutive steps whose targets all lie in `period`, and each first target's row index.

    Each example's `group` is a block of adjacent forecast times, over all series, since series share their shocks.

    Args:
        series: The series, whose first channel is the target.
        context: Has the resolved options.
        period_name: The period's name in messages.
        period: The inclusive start and the exclusive end, in the unit of `Times.values`. A source may start earlier.
        training_end: MASE's scale uses the steps before this time, and at least a series' first `context` steps.
    """
    options = context.options
    assert options.horizon and options.context and options.season
    horizon, context_length, frequency = options.horizon, options.context, get_frequency(series, context)
    origins, naive_errors = [], []
    for series_index, item in enumerate(series):
        times = item.times.values
        break_counts = np.cumsum(np.r_[False, frequency.count_steps(times) != 1])
        steps = np.arange(context_length, len(times) - horizon + 1)
        is_valid = break_counts[steps - context_length] == break_counts[steps + horizon - 1]
        is_valid &= (times[steps] >= period[0]) & (times[steps + horizon - 1] < period[1])
        origins += [(series_index, step) for step in steps[is_valid].tolist()]
        past_length = max(context_length, int(np.searchsorted(times, training_end)))
        naive_errors.append(_compute_naive_error(item.values[:past_length, 0], break_counts, options.season))
    if not origins:
        message = (
            f"the {period_name} has no window of {context_length:,} + {horizon:,} consecutive steps. Decrease "
            "`context` or `horizon`, or add rows. To treat rows as consecutive despite gaps, pass `frequency=row`."
        )
        raise context.create_error(" ".join([message, *context.format_notes()]))
    window_size = context_length * series[0].values.shape[1] + horizon
    if len(origins) > (max_count := max(1, min(_MAX_WINDOWS, _MAX_WINDOW_VALUES // window_size))):
        context.remarks.append(f"The {period_name} has {len(origins):,} windows; a random {max_count:,} are used.")
        indices = np.sort(np.random.default_rng(0).choice(len(origins), max_count, replace=False))
        origins = [origins[index] for index in indices.tolist()]

    origin_times = np.array([series[series_index].times.values[step] for series_index, step in origins])
    blocks = assign_blocks(origin_times, horizon)
    targets = [item.values[:, 0].tolist() for item in series]
    examples = []
    for (series_index, step), block in zip(origins, blocks.tolist(), strict=True):
        item, values = series[series_index], tuple(targets[series_index][step : step + horizon])
        future = Future(values, options.season, naive_errors[series_index], item.name, step, item.time_cells[step])
        examples.append(Example(item.values[step - context_length : step], future, group=block))
    return examples, [series[series_index].row_indices[step] for series_index, step in origins]


def assign_blocks(times: np.ndarray, horizon: int) -> np.ndarray:
    """Divide the forecast `times` into contiguous blocks that are nearly independent, and return each one's block.

    A block has at least `_HORIZONS_PER_BLOCK` horizons of distinct times, and at least the square root of their count,
    because errors can stay correlated for longer than a short horizon.
    """
    distinct_times, ranks = np.unique(times, return_inverse=True)
    min_length = max(_HORIZONS_PER_BLOCK * horizon, math.isqrt(len(distinct_times)))
    return ranks * max(1, len(distinct_times) // min_length) // len(distinct_times)


def _compute_naive_error(values: np.ndarray, break_counts: np.ndarray, season: int) -> float:
    """Return the mean absolute change over one season, or over one step if no season is free of gaps; else 0."""
    for lag in (season, 1):
        steps = np.arange(lag, len(values))
        if (steps := steps[break_counts[steps] == break_counts[steps - lag]]).size:
            return float(np.abs(values[steps] - values[steps - lag]).mean())
    return 0.0
