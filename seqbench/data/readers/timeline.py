"""The time column of a time series: its timestamps, and the frequency of its steps."""

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
lazy import pandas as pd

from seqbench.data.readers.context import ReadContext
from seqbench.data.readers.numbers import is_number, parse_numbers
from seqbench.errors import InputError, format_value

_SECONDS_BY_UNIT = {"week": 604_800, "day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_FREQUENCY_PATTERN = re.compile(
    rf"(\d+(?:\.\d+)?(?:e-?\d+)?)(?: ?({'|'.join(_SECONDS_BY_UNIT)}|month|business day)s?)?", re.ASCII
)
_SHORT_FORMATS = ("%b-%y", "%b %Y", "%d/%m/%y", "%m/%d/%y", "%d/%m/%y %H:%M", "%m/%d/%y %H:%M", "%H:%M:%S", "%H:%M")
"""Formats that spreadsheets write and `guess_datetime_format` does not recognize."""
_STEP_TOLERANCE = 0.05
"""The relative deviation of a regular step. It admits rounded times, jitter, and a day of 23 or 25 hours."""


@dataclass(frozen=True)
class Times:
    """A parsed time column."""

    values: np.ndarray
    """[rows]: seconds since 1970 in UTC for dates, or else the cells' numbers."""
    date_format: str | None
    """The `strftime` format of the cells. None if they are plain numbers."""


@dataclass(frozen=True)
class Frequency:
    """The interval between consecutive steps."""

    size: float
    unit: str
    """A key of `_SECONDS_BY_UNIT`, "month", "business day", "" for plain numbers, or "row" to ignore intervals."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Invert `str`."""
        if text == "row":
            return cls(1, "row")
        match = _FREQUENCY_PATTERN.fullmatch(text)
        if not match or not 0 < float(match[1]) < 1e18:
            raise InputError(
                f"`frequency={text}` is invalid. Expected a number, row, or a number and a unit, as in '15 minutes'. "
                f"The units are month, business day, {', '.join(_SECONDS_BY_UNIT)}."
            )
        return cls(float(match[1]), match[2] or "")

    def __str__(self) -> str:
        plural = "s" if self.unit and self.size != 1 else ""
        return "row" if self.unit == "row" else f"{self.size:.12g} {self.unit}{plural}".strip()

    @property
    def season(self) -> int:
        """The number of steps in the shortest calendar cycle (a day, a week or a year), or 1 if there is none."""
        cycles = {"month": 12, "week": 52, "business day": 5, "day": 7}
        cycles |= {unit: _SECONDS_BY_UNIT["day"] // _SECONDS_BY_UNIT[unit] for unit in ("hour", "minute", "second")}
        step_count = cycles.get(self.unit, self.size) / self.size
        return int(step_count) if step_count.is_integer() else 1

    def count_steps(self, times: np.ndarray) -> np.ndarray:
        """Return the number of steps [N - 1] between consecutive `times`. It is exactly 1 for a regular step."""
        if self.unit == "row":
            return np.ones(len(times))[1:]
        if self.unit == "month":
            intervals = np.diff(times.astype("datetime64[s]").astype("datetime64[M]").astype(float))
        elif self.unit == "business day":
            days = times.astype("datetime64[s]").astype("datetime64[D]")
            intervals = np.busday_count(days[:-1], days[1:])
        else:
            intervals = np.diff(times) / _SECONDS_BY_UNIT.get(self.unit, 1)
        steps = intervals / self.size
        return np.where(abs(steps - steps.round()) < _STEP_TOLERANCE, steps.round(), steps)

    def format_next_times(self, times: Times, count: int) -> list[str]:
        """Format the `count` times after the last of `times`, which are ascending, in the format of their cells."""
        if self.unit == "row":
            return [f"+{step}" for step in range(1, count + 1)]
        offsets = [self.size * step for step in range(1, count + 1)]
        if times.date_format is None:
            return [f"{times.values[-1] + offset:.15g}" for offset in offsets]
        dates = pd.to_datetime(times.values[-12:], unit="s", utc=True).round("us")
        if self.unit == "month":
            create_offset = pd.offsets.MonthEnd if dates.is_month_end.all() else lambda n: pd.DateOffset(months=n)
            next_dates = [dates[-1] + create_offset(round(offset)) for offset in offsets]
        elif self.unit == "business day":
            next_dates = [dates[-1] + pd.offsets.BusinessDay(round(offset)) for offset in offsets]
        else:
            next_dates = [dates[-1] + pd.Timedelta(seconds=offset * _SECONDS_BY_UNIT[self.unit]) for offset in offsets]
        return [date.strftime(times.date_format) for date in next_dates]


def infer_frequency(series_times: Sequence[np.ndarray], has_dates: bool) -> tuple[Frequency, float]:
    """Return the frequency that makes the most steps of `series_times` regular, and the fraction of those steps."""

    def count_steps(frequency: Frequency) -> np.ndarray:
        return np.concatenate([frequency.count_steps(times) for times in series_times])

    intervals = np.concatenate([np.diff(times) for times in series_times])
    if not (intervals := intervals[intervals > 0]).size:
        return Frequency(1, "row"), 0.0
    interval = float(np.quantile(intervals, 0.5, method="lower"))
    interval = round(interval, 6) if has_dates else float(f"{interval:.6g}")
    candidates = [Frequency(interval, "")]
    if has_dates:
        unit = next((unit for unit, seconds in _SECONDS_BY_UNIT.items() if interval % seconds == 0), "second")
        candidates = [Frequency(interval / _SECONDS_BY_UNIT[unit], unit)]
        if interval >= 28 * _SECONDS_BY_UNIT["day"]:
            candidates.insert(0, Frequency(round(interval / _SECONDS_BY_UNIT["day"] / 30.44), "month"))
        elif candidates == [Frequency(1, "day")]:
            candidates.append(Frequency(1, "business day"))
    fractions = [float((count_steps(frequency) == 1).mean()) for frequency in candidates]
    return candidates[int(np.argmax(fractions))], max(fractions)


def parse_times(cells: Sequence[str], line_numbers: Sequence[int], context: ReadContext) -> Times:
    """Parse `cells` as dates in one format, or as numbers.

    Where day-first and month-first formats both fit, the one that gives more regular steps is used. A tie is an error.
    """
    is_compact_date = all(re.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?", cell) for cell in cells)
    if not is_compact_date and all(is_number(cell) or cell.isdecimal() for cell in cells):
        return Times(np.concatenate(parse_numbers([[cell] for cell in cells], line_numbers, context)), None)
    readings = _list_date_readings(cells)
    complete_readings = [times for times in readings if not np.isnan(times.values).any()]
    if not complete_readings:
        index = max(int(np.isnan(times.values).argmax()) for times in readings)
        raise context.create_error(
            f"the time {format_value(cells[index])} is invalid. Use numbers or ISO 8601 (2024-02-01 13:05:00), "
            "or select another column with `time`.",
            line_numbers[index],
        )
    fractions = [infer_frequency([np.unique(times.values)], has_dates=True)[1] for times in complete_readings]
    best_reading = complete_readings[int(np.argmax(fractions))]
    for times, fraction in zip(complete_readings, fractions, strict=True):
        if fraction == max(fractions) and (indices := np.flatnonzero(times.values != best_reading.values).tolist()):
            raise context.create_error(
                f"the date {format_value(cells[indices[0]])} may have its day or its month first. "
                "Write dates as 2024-02-01.",
                line_numbers[indices[0]],
            )
    return best_reading


def _list_date_readings(cells: Sequence[str]) -> list[Times]:
    """Parse `cells` in each format that the first cell may have. An invalid cell is NaN."""

    def parse(parser_format: str, date_format: str) -> Times:
        dates = pd.to_datetime(list(cells), format=parser_format, errors="coerce", utc=True).tz_localize(None)
        return Times((dates.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s"), date_format)

    with warnings.catch_warnings(action="ignore"):
        guess_format = pd.tseries.api.guess_datetime_format
        if re.fullmatch(r"\d{6}", cells[0]):
            return [parse("%Y%m", "%Y%m")]
        if all(re.fullmatch(r"\d{4}-?Q[1-4]", cell) for cell in cells):
            return [parse("mixed", "%Y-%m")]
        if re.match(r"\d{4}", cells[0]):  # a year is always followed by its month
            date_format = guess_format(max(cells, key=len)) or "%Y-%m-%d %H:%M:%S"
            return [parse("ISO8601", date_format), parse(date_format, date_format)]
        guesses = {guess_format(cells[0], dayfirst=is_day_first) for is_day_first in (True, False)} - {None}
        return [parse(date_format, date_format) for date_format in sorted(guesses) or _SHORT_FORMATS]
