"""Builds a forecasting `Dataset`: splits in time order, which share no target."""

import math
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from seqbench.data.readers.context import SEMANTIC_OPTIONS, ReadContext, ReadOptions
from seqbench.data.readers.forecasts import ForecastingData, check_distinct_times, create_windows, format_break_notes
from seqbench.data.readers.formats import DataSource, open_data_source
from seqbench.data.readers.series import Series, read_series, select_step_columns
from seqbench.data.readers.table import Table
from seqbench.data.readers.timeline import Times
from seqbench.errors import InputError
from seqbench.formatting import format_count
from seqbench.task import Dataset, Example, Shape

_SPLIT_NAMES = ("training", "validation", "test")
_MAX_HELD_OUT_STEPS = 5000
_MIN_HELD_OUT_HORIZONS = 2
_MAX_DEFAULT_FRACTION = 0.25


def check_forecasting_options(context: ReadContext) -> None:
    """Reject the `DataOptions` in `context` that forecasting would ignore, and a `context` over `max_length`."""
    options: Any = context.options
    for name in ("source_tokens", "target_tokens", "too_long", "split_seed"):
        if getattr(options, name) != type(options).model_fields[name].default:
            raise context.create_error(f"`{name}` does not apply to forecasting. Remove the option.")
    if options.context > options.max_length:
        raise context.create_error(
            f"`context={options.context}` exceeds the limit of {options.max_length:,}. Increase `max_length`."
        )


def assemble_forecasts(data: ForecastingData, validation: DataSource | None, test: DataSource | None) -> Dataset:
    """Split `data` at times that all of its series share.

    Args:
        data: The training table. Its context has `DataOptions`.
        validation: Rows that continue the training table, or None to hold out its last rows.
        test: Rows that continue the validation rows, or None to hold out the last of those.
    """
    context, series = data.context, data.series
    if validation is not None and test is None:
        raise InputError("in forecasting, `validation` requires `test`, because the test period must be the latest.")
    times = np.sort(np.concatenate([item.times.values for item in series]))
    default_fraction = min(0.1 if len(times) >= 1000 else 0.15, _MAX_HELD_OUT_STEPS / len(times))
    min_fraction = _MIN_HELD_OUT_HORIZONS * (context.options.horizon or 0) * len(series) / len(times)
    default_fraction = round(min(max(default_fraction, min_fraction), _MAX_DEFAULT_FRACTION), 5)

    starts: list[float] = []
    remaining_fraction = 1.0
    for option, source in (("test_share", test), ("validation_share", validation)):
        if source is None:
            remaining_fraction -= context.resolve_option(option, default_fraction)
            starts.insert(0, times[min(round(remaining_fraction * len(times)), len(times) - 1)])
    for source in (validation, test):
        if source is not None:
            series, start = _append_series(series, source, context)
            starts.append(start)
    return create_forecasting_dataset(series, context, (starts[0], starts[1], math.inf))


def create_forecasting_dataset(series: Sequence[Series], context: ReadContext, ends: Sequence[float]) -> Dataset:
    """Return the dataset whose training, validation and test periods end before the three times in `ends`.

    A window belongs to the period that contains all of its targets. Its source may reach into an earlier period.
    """
    periods = zip(_SPLIT_NAMES, pairwise([-math.inf, *ends]), strict=True)
    splits = [create_windows(series, context, f"{name} period", period, ends[0])[0] for name, period in periods]
    starts = [_get_first_time(series, end) for end in ends[:2]]
    notes = [*context.format_notes(), f"Split in time order: validation from {starts[0]}, test from {starts[1]}."]
    if len(splits[2]) > 1 and len({example.group for example in splits[2]}) == 1:
        notes.append("The test period is too short for independent forecasts. Increase `test_share`, or add rows.")

    has_scale = _check_mase_scales(splits[1:], notes)
    metrics = ["mae", "rmse", "mase"] if has_scale else ["mae", "rmse"]
    if has_scale and len(series) > 1:
        metrics.insert(0, "mase")  # the others would rank engines by the series of the largest magnitude
    if hasattr(context.options, "metric"):
        metrics.insert(0, context.resolve_option("metric", metrics[0]))
    return Dataset(
        Shape.N_TO_1,
        train=splits[0],
        validation=splits[1],
        test=splits[2],
        metrics=tuple(dict.fromkeys(metrics)),
        notes=tuple(notes),
        reading=context.options.model_dump(mode="json", include=SEMANTIC_OPTIONS | {"pattern"}, exclude_none=True),
    )


def _get_first_time(series: Sequence[Series], start: float) -> str:
    """Return the cell of the earliest time that is not before `start`."""
    steps = ((item, int(np.searchsorted(item.times.values, start))) for item in series)
    return min((item.times.values[step], item.time_cells[step]) for item, step in steps if step < len(item.values))[1]


def _check_mase_scales(splits: Sequence[Sequence[Example]], notes: list[str]) -> bool:
    """Return whether each of `splits` has a MASE, and append a note on the series that have none."""
    futures: list[list[Any]] = [[example.target for example in split] for split in splits]
    if unscaled_names := {future.series for future in chain(*futures) if not future.naive_error}:
        notes.append(
            f"MASE omits {len(unscaled_names):,} series, whose past repeats exactly after "
            f"{format_count(futures[0][0].season, 'step')}."
        )
    return all(any(future.naive_error for future in split) for split in futures)


def _append_series(series: Sequence[Series], source: DataSource, context: ReadContext) -> tuple[list[Series], float]:
    """Continue `series` with the rows of `source`. Return the joined series, and the time at which `source` starts."""
    options = context.options
    included_names = (SEMANTIC_OPTIONS | set(ReadOptions.model_fields) - set(context.inferred_options)) - {"group"}
    table = open_data_source(source, ReadOptions(**options.model_dump(include=included_names)))
    if not isinstance(table, Table):
        raise table.context.create_error("expected a table with the columns of the training data.")
    new_series = read_series(table, select_step_columns(table, "forecasting")[0])
    check_distinct_times(new_series, table)
    first = min(new_series, key=lambda item: item.times.values[0])
    last = max(series, key=lambda item: item.times.values[-1])
    if first.times.values[0] <= last.times.values[-1]:
        raise table.context.create_error(
            f"it starts at {first.time_cells[0]}, but the data before it ends at {last.time_cells[-1]}. "
            "The training, validation and test data must follow each other in time."
        )
    joined_series = {item.name: item for item in series}
    for item in new_series:
        joined_series[item.name] = _join_series(joined_series.get(item.name), item)
    previous_lengths = {item.name: len(item.values) for item in series}
    context.remarks += table.context.format_notes()
    context.remarks += format_break_notes(list(joined_series.values()), table.context, previous_lengths)
    return list(joined_series.values()), first.times.values[0]


def _join_series(first: Series | None, second: Series) -> Series:
    if first is None:
        return second
    return Series(
        first.name,
        np.concatenate([first.row_indices, second.row_indices]),
        np.concatenate([first.values, second.values]),
        Times(np.concatenate([first.times.values, second.times.values]), first.times.date_format),
        first.time_cells + second.time_cells,
    )
