"""The colors, fonts and marker shapes of charts. An engine keeps its style from one report to the next."""

import zlib
from collections.abc import Iterable, Mapping
from typing import NamedTuple

# page.css replaces these colors in dark mode, by value.
TEXT_COLOR = "#1c2330"
LABEL_COLOR = "#5a6475"
GRID_COLOR = "#e6e9ee"
POSITIVE_COLOR = "#0b5cad"
NEUTRAL_COLOR = "#aab1bd"
NEGATIVE_COLOR = "#D55E00"
FONT = "Helvetica, Arial, 'Liberation Sans', 'Apple SD Gothic Neo', 'Malgun Gothic', 'Noto Sans CJK KR', sans-serif"

COLORS_BY_LABEL = {
    "rnn": "#E69F00",
    "lstm": "#56B4E9",
    "rnn_attention": "#009E73",
    "transformer": "#0072B2",
    "decoder_only": "#D55E00",
    "gru": "#CC79A7",
    "conv": "#999933",
    "encoder_only": "#AA4499",
    "linear_attention": "#8E6BD9",
    "mamba": "#D81B60",
    "mlp": "#8C6D46",
}
"""The first six are the colorblind-safe Okabe–Ito palette. All are visible on a light and on a dark background."""
MARKER_SHAPES = ("circle", "square", "triangle-up", "diamond", "cross", "triangle-down")

type Styles = Mapping[str, SeriesStyle]
"""Series label -> style."""


class SeriesStyle(NamedTuple):
    color: str
    shape: str = "circle"


def assign_styles(labels: Iterable[str]) -> Styles:
    """Return a style for each of `labels`. The first 66 differ in color or shape, and the first 11 in color.

    A label in `COLORS_BY_LABEL` always has that color. Any other has the color that its hash selects, unless that is
    in use: then it takes the next free one.
    """
    colors, labels = list(COLORS_BY_LABEL.values()), list(labels)
    slots = {label: index for index, label in enumerate(COLORS_BY_LABEL) if label in labels}
    for label in sorted(set(labels) - set(slots)):
        first_slot, start = len(slots) // len(colors) * len(colors), _hash_label(label)
        candidates = (first_slot + (start + offset) % len(colors) for offset in range(len(colors)))
        slots[label] = next(slot for slot in candidates if slot not in slots.values())
    return {
        label: SeriesStyle(colors[slots[label] % len(colors)], MARKER_SHAPES[slots[label] % len(MARKER_SHAPES)])
        for label in labels
    }


def get_series_key(label: str) -> str:
    """Return the `data-series` attribute by which page.js finds the marks and table rows of `label`."""
    return f"{_hash_label(label):08x}"


def _hash_label(label: str) -> int:
    return zlib.crc32(label.encode(errors="backslashreplace"))
