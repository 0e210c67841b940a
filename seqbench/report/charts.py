"""Bar charts and line charts. One Altair spec produces the SVG for report.html, report.md and the PDF.

User-supplied text enters a spec only as a data value or a title, never as a field name or an expression.
"""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

import altair as alt
import vl_convert
from altair.utils.schemapi import debug_mode

from seqbench.formatting import escape_control_characters, format_number, truncate_middle
from seqbench.report.blocks import Figure
from seqbench.report.captions import format_x_value
from seqbench.report.styles import FONT, GRID_COLOR, LABEL_COLOR, NEUTRAL_COLOR, TEXT_COLOR, Styles, get_series_key

CHART_WIDTH = 360
CHART_HEIGHT = 190
MAX_SEED_MARKERS = 30
"""Per point of a line chart. A bar chart shows every seed."""
MAX_TOOLTIP_SEEDS = 8
MAX_SPARSE_POINTS = 14
"""With more points per series, a band from the lowest to the highest seed replaces the seeds' markers."""
THEME = {
    "font": FONT,
    "background": "white",  # opaque, so that a chart is legible on a dark page
    "padding": 12,
    "view": {"stroke": None},
    "title": {
        "anchor": "start",
        "color": TEXT_COLOR,
        "fontSize": 15,
        "subtitleColor": LABEL_COLOR,
        "subtitleFontSize": 12,
    },
    "axis": {
        "labelColor": LABEL_COLOR,
        "labelFontSize": 12,
        "labelPadding": 6,
        "titleColor": LABEL_COLOR,
        "titleFontSize": 12,
        "titleFontWeight": 400,
        "gridColor": GRID_COLOR,
        "domain": False,
        "ticks": False,
        "tickCount": 5,
        "aria": False,
    },
    "legend": {
        "orient": "bottom",
        "labelFontSize": 12,
        "labelColor": TEXT_COLOR,
        "offset": 10,
        "columnPadding": 16,
        "rowPadding": 7,
        "symbolLimit": 40,
        "symbolOpacity": 1,
        "symbolSize": 70,
    },
}

_OBJECT_PROTOTYPE_KEY = re.compile(
    r"constructor|to(Locale)?String|valueOf|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|__\w+__"
)
"""Keys that every JavaScript object inherits. Vega renders an empty chart if a category has one as its name."""
_SVG_TAG = re.compile(r"<[^>]+>")
_UNUSED_ATTRIBUTE = re.compile(r' (?:role|aria-roledescription|class|pointer-events|font-family|aria-hidden)="[^"]*"')
_NO_OP_ATTRIBUTE = re.compile(r' opacity="1"| stroke-width="1"| stroke-miterlimit="10"')
_GEOMETRY_ATTRIBUTE = re.compile(r' (?:d|transform)="[^"]*"')
_KEYED_TOOLTIP = re.compile(r' aria-label="(\w*)\|([^"]*)"')
_LEGEND_LABEL_TAG = re.compile(r'<g class="mark-text role-legend-label"')

type Chart = alt.LayerChart | alt.FacetChart
type Series = Mapping[Any, Sequence[float]]
"""x -> the y value of each seed."""
type AxisScale = Literal["linear", "log", "point"]
type _DataRows = list[dict[str, Any]]


@dataclass(frozen=True)
class Bar:
    label: str
    color: str
    value: float = math.nan
    text: str = ""
    """Shown after the bar."""
    seed_markers: Sequence[tuple[float, str]] = ()
    """The score and tooltip of each seed."""
    interval: tuple[float, float] | None = None
    tooltip: str = ""
    series: str = ""
    """The label by which a legend isolates the bar."""


@dataclass(frozen=True)
class Axis:
    title: str
    scale: AxisScale = "linear"
    """Use "point" for categorical values."""
    included_value: float | None = None
    """Extend the domain to contain this value."""
    use_data_ticks: bool = False
    """Put ticks at the data values instead of at round numbers."""


def create_bar_chart(title: str, subtitle: str, bars: Sequence[Bar]) -> Chart:
    """Create a horizontal bar chart of means, with a marker per seed and an error bar for the confidence interval."""
    names = _format_category_names([bar.label for bar in bars], max_length=26)
    bar_rows: _DataRows = []
    seed_rows: _DataRows = []
    interval_rows: _DataRows = []
    for name, bar in zip(names, bars, strict=True):
        fields = {"name": name, "color": bar.color, "tooltip": _format_tooltip(bar.series, bar.tooltip)}
        value = bar.value if math.isfinite(bar.value) else 0
        markers = [(score, tooltip) for score, tooltip in bar.seed_markers if math.isfinite(score)]
        end = max(0, value, *(score for score, _ in markers), *(bar.interval or ()))
        bar_rows.append(fields | {"x": value, "end": end, "text": bar.text})
        seed_rows += [fields | {"x": score, "tooltip": _format_tooltip(bar.series, text)} for score, text in markers]
        if bar.interval:
            interval_rows.append(fields | {"x": bar.interval[0], "end": bar.interval[1]})
    # Vega reserves space only for text that starts at the maximum x, so a value with a note is moved there.
    max_end = max((row["end"] for row in bar_rows), default=0)
    bar_rows = [row | {"end": max_end} if " " in row["text"] else row for row in bar_rows]

    x = alt.X("x:Q", stack=None, axis={"title": None}, scale={"nice": False})
    y = alt.Y("name:N", scale={"domain": names}, axis={"title": None, "labelColor": TEXT_COLOR, "labelLimit": 0})
    return alt.layer(
        _create_tooltip_layer(bar_rows).mark_bar(size=18).encode(x, y, alt.Color("color:N", scale=None)),
        _create_tooltip_layer(interval_rows).mark_rule(color=TEXT_COLOR, strokeWidth=1.2).encode(x, y, x2="end:Q"),
        _create_tooltip_layer(seed_rows)
        .mark_point(fill="white", stroke=TEXT_COLOR, strokeWidth=1, size=26, opacity=0.9)
        .encode(x, y),
        _create_tooltip_layer(bar_rows)
        .mark_text(align="left", dx=7, color=TEXT_COLOR, fontSize=12, fontWeight=700)
        .encode(y, x="end:Q", text="text:N"),
    ).properties(title=_create_title(title, subtitle), width=CHART_WIDTH, height=28 * len(bars))


def create_line_chart(
    title: str,
    series_by_label: Mapping[str, Series],
    styles: Styles,
    x_axis: Axis,
    y_axis: Axis,
    *,
    max_training_length: float | None = None,
    x_ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Chart | None:
    """Create a line chart of each series' means, with a small marker per seed.

    Args:
        title: The chart's title.
        series_by_label: Legend label -> data.
        styles: Legend label -> style.
        x_axis: The horizontal axis.
        y_axis: The vertical axis.
        max_training_length: Shade the region where x exceeds this value.
        x_ranges: For a scatter plot with one point per series: legend label -> the range of its x values.

    Returns:
        None if no value can be plotted.
    """
    names = dict(zip(series_by_label, _format_category_names(list(series_by_label), max_length=20), strict=True))
    mean_rows: _DataRows = []
    seed_rows: _DataRows = []
    range_rows: _DataRows = []
    for label, series in series_by_label.items():
        for x, all_values in series.items():
            values = [value for value in all_values if math.isfinite(value) and (y_axis.scale != "log" or value > 0)]
            if not values:
                continue
            mean = sum(values) / len(values)
            fields = {"name": names[label], "x": escape_control_characters(x) if isinstance(x, str) else x}
            fields["tooltip"] = _format_tooltip(label)
            tooltip = f"{label} · {x_axis.title}: {format_x_value(x)} · {y_axis.title}: {format_number(mean)}"
            if len(values) > 1:
                tooltip += f" (seeds: {', '.join(map(format_number, values[:MAX_TOOLTIP_SEEDS]))})"
                seed_rows += [fields | {"y": value} for value in values[:MAX_SEED_MARKERS]]
            fields |= {"y": mean, "low": min(values), "high": max(values)}
            mean_rows.append(fields | {"tooltip": _format_tooltip(label, tooltip)})
            if x_ranges:
                range_rows += [fields | {"x": end} for end in x_ranges[label]]
    if not mean_rows:
        return None

    max_x = max(row["x"] for row in mean_rows)
    shaded_rows = []
    if max_training_length is not None and max_x > max_training_length:
        shaded_rows.append({"x": max_training_length, "end": max_x})
    domain = list(names.values())
    legend = {"title": None, "columns": 3 if max(map(len, domain)) < 14 else 2, "labelLimit": 0}
    colors, shapes = zip(*(styles[label] for label in names), strict=True)
    color = alt.Color("name:N", scale={"domain": domain, "range": list(colors)}, legend=legend)
    shape = alt.Shape("name:N", scale={"domain": domain, "range": list(shapes)}, legend=legend)
    x_channel = _create_channel(alt.X, "x", x_axis, mean_rows + shaded_rows + range_rows)
    channels = (x_channel, _create_channel(alt.Y, "y", y_axis, mean_rows + seed_rows), color)
    is_dense = len(mean_rows) > MAX_SPARSE_POINTS * len(series_by_label)
    marker_size = 16 if is_dense else 110 if x_ranges else 45

    layers = []
    if shaded_rows:
        region = _create_layer(shaded_rows).encode(x_channel)
        caption = region.mark_text(align="right", baseline="bottom", dy=-3, color=LABEL_COLOR, fontSize=11, aria=False)
        layers += [
            region.mark_rect(color=NEUTRAL_COLOR, opacity=0.22, aria=False).encode(x2="end:Q"),
            caption.encode(x="end:Q", y=alt.value(0), text=alt.value("longer than in training")),
        ]
    line_rows = range_rows or [row | {"tooltip": row["tooltip"].partition("|")[0] + "|"} for row in mean_rows]
    if seed_rows and is_dense:
        band = _create_tooltip_layer([row | {"y": row["low"]} for row in line_rows]).mark_area(opacity=0.15)
        layers.append(band.encode(x_channel, channels[1].stack(None), color, y2="high:Q"))
    elif seed_rows:
        layers.append(_create_tooltip_layer(seed_rows).mark_circle(size=12, opacity=0.45).encode(*channels))
    layers += [
        _create_tooltip_layer(line_rows).mark_line(strokeWidth=2).encode(*channels),
        _create_tooltip_layer(mean_rows).mark_point(filled=True, opacity=1, size=marker_size).encode(*channels, shape),
    ]
    metadata = {"legend_keys": list(map(get_series_key, names))}
    chart = alt.layer(*layers, usermeta=metadata)
    return chart.properties(title=_create_title(title), width=CHART_WIDTH, height=CHART_HEIGHT)


def concatenate_charts(charts: Sequence[Chart]) -> alt.ConcatChart:
    """Arrange `charts` as narrow panels of one grid."""
    panels = [chart.properties(width=170) for chart in charts]
    return alt.concat(*panels, columns=2 if len(panels) == 4 else 3, spacing=20)


def disable_schema_validation() -> AbstractContextManager[None]:
    """Stop Altair from validating each object on construction, which would dominate a report's run time."""
    return debug_mode(False)


def render_figure(file_stem: str, title: str, chart: Any, caption: str = "") -> Figure:
    """Render the Altair `chart` to a figure with minified SVG, without network access."""
    spec = chart.to_dict(validate=False) | {"config": THEME}
    if "width" in spec:  # single-panel charts all get the same outer width, including their labels
        spec["autosize"] = {"type": "fit-x", "contains": "padding"}
    svg = vl_convert.vegalite_to_svg(spec, allowed_base_urls=[])
    legend_keys = iter(spec.get("usermeta", {}).get("legend_keys", ()))
    svg = _LEGEND_LABEL_TAG.sub(lambda _: f'<g data-legend="{next(legend_keys, "")}"', svg)
    return Figure(file_stem, title, _minify_svg(svg), caption)


def convert_to_pdf(svg: str) -> bytes:
    """Return `svg` as a vector PDF of the same size, with its fonts embedded."""
    return vl_convert.svg_to_pdf(svg)


def strip_page_attributes(svg: str) -> str:
    """Remove the tooltips and series keys from `svg`, which have no use in a file that is shown as an image."""
    return _SVG_TAG.sub(lambda tag: re.sub(r' (aria-label|data-\w+)="[^"]*"', "", tag[0]), svg)


def _minify_svg(svg: str) -> str:
    """Remove the attributes that Vega repeats on every element, over half of the file. Text nodes are unchanged."""

    def minify_tag(match: re.Match[str]) -> str:
        tag = _NO_OP_ATTRIBUTE.sub("", _UNUSED_ATTRIBUTE.sub("", match[0]))
        tag = _KEYED_TOOLTIP.sub(r' data-series="\1" aria-label="\2"', tag)
        tag = tag.replace(' data-series=""', "").replace(' aria-label=""', "")
        if " stroke=" not in tag:
            tag = re.sub(r' stroke-width="[^"]*"', "", tag)
        return _GEOMETRY_ATTRIBUTE.sub(lambda attribute: re.sub(r"(\.\d)\d+", r"\1", attribute[0]), tag)

    svg = _SVG_TAG.sub(minify_tag, svg)
    svg = re.sub(r'<path d="[^"]*"(?: display="none")?/>', "", svg)  # the invisible bounding box of each group
    return svg.replace("<svg ", f'<svg font-family="{FONT}" ', 1)


def _create_layer(rows: _DataRows) -> alt.Chart:
    return alt.Chart({"values": rows})


def _create_tooltip_layer(rows: _DataRows) -> alt.Chart:
    """Each row's "tooltip" becomes its mark's aria-label, which screen readers announce and page.js shows on hover."""
    return _create_layer(rows).encode(description="tooltip:N")


def _format_tooltip(series: str, text: str = "") -> str:
    """Vega writes no custom attribute, so the key of `series` precedes `text` until `_minify_svg` separates them."""
    return f"{series and get_series_key(series)}|{escape_control_characters(text)}"


def _create_title(title: str, subtitle: str = "") -> dict[str, Any]:
    spec = {"text": truncate_middle(escape_control_characters(title), 42), "frame": "bounds", "offset": 10}
    if subtitle:
        spec["subtitle"] = truncate_middle(escape_control_characters(subtitle), 56)
    return spec


def _create_channel(channel_type: Any, field: str, axis: Axis, rows: _DataRows) -> Any:
    """Create the `alt.X` or `alt.Y` encoding of `field`, with a domain that covers `rows`."""
    axis_spec: dict[str, Any] = {"title": truncate_middle(escape_control_characters(axis.title), 48)}
    if axis.scale == "point":
        scale = {"type": "point", "domain": list(dict.fromkeys(row[field] for row in rows))}
        return channel_type(f"{field}:N", scale=scale, axis=axis_spec | {"labelAngle": 0})

    values = sorted({row[field] for row in rows})
    if axis.included_value is not None:
        values = sorted({*values, axis.included_value})
    axis_spec |= {"format": ",.6~g", "labelOverlap": "greedy", "labelSeparation": 6, "labelFlush": False}
    if axis.use_data_ticks:
        axis_spec["values"] = values
    elif axis.scale == "log":
        exponents = range(math.floor(math.log10(values[0])), math.ceil(math.log10(values[-1])) + 1)
        mantissas = (1,) if len(exponents) > 4 else (1, 2, 5) if values[-1] > 4 * values[0] else range(1, 10)
        axis_spec["values"] = [mantissa * 10.0**exponent for exponent in exponents for mantissa in mantissas]
    numeric_scale = {"type": axis.scale, "nice": False, "padding": 8, "domain": [values[0], values[-1]]}
    return channel_type(f"{field}:Q", scale=numeric_scale, axis=axis_spec)


def _format_category_names(labels: Sequence[str], max_length: int) -> list[str]:
    """Truncate `labels`, and append zero-width spaces to duplicates and to JavaScript's inherited keys."""
    suffix_lengths: dict[str, int] = {}
    names = []
    for label in labels:
        name = truncate_middle(escape_control_characters(label), max_length)
        if name in suffix_lengths:
            suffix_lengths[name] += 1
        else:
            suffix_lengths[name] = 1 if _OBJECT_PROTOTYPE_KEY.fullmatch(name) else 0
        names.append(name + "\u200b" * suffix_lengths[name])
    return names
