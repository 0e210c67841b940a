"""Heatmaps of attention weights, gates and positional encodings.

They are half of a report's figures and only a grid of squares, so a template draws them: Vega takes 100 ms for each.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rich.cells import cell_len

from seqbench.formatting import truncate_middle
from seqbench.report import styles
from seqbench.report.blocks import Figure
from seqbench.report.captions import describe_attention, describe_positions
from seqbench.report.templating import render_template
from seqbench.store.records import AttentionMap, GateMap

_PREFERRED_WIDTH = 356
"""In pixels. It fits a phone."""
_MIN_CELL_SIZE = 12
_MAX_CELL_SIZE = 26
_MAX_STACKED_CELL_SIZE = 15
"""With more than two rows of panels."""
_CHARACTER_WIDTH = 7
"""An estimate for the 11-pixel labels, since SVG text cannot be measured without its font."""
_MAX_TOKEN_LENGTH = 10
_MIN_OPACITY = 0.02
"""Fainter cells are invisible, and would make up most of the file."""


@dataclass(frozen=True)
class Heatmap:
    """Matrices that share their axes and their color scale."""

    title: str
    panels: Mapping[str, Sequence[Sequence[float]]]
    """Panel title -> values [rows, columns]."""
    row_title: str
    row_labels: Sequence[str]
    column_title: str
    column_labels: Sequence[str]
    scale_title: str
    limit: float = 100
    """The absolute value that has the full color."""
    unit: str = "%"
    label_stride: int = 1
    """Label every nth row and column, which allows smaller cells."""


def render_attention_heatmap(file_stem: str, label: str, layer: AttentionMap) -> Figure:
    """Render each head of `layer`, of the engine `label`. A decoder's rows carry the token that they produce."""
    queries, keys = _format_tokens(layer.queries), _format_tokens(layer.keys)
    is_cross, outputs = layer.name.startswith("cross"), _format_tokens(layer.outputs)
    if is_cross and not outputs:  # in format 1, a row's output is known only as the next row's input
        outputs = [*queries[1:], "…"]
    row_title, input_count = "Token that attends", len(queries) - len(outputs)
    if is_cross:
        row_title, queries = "Token produced", queries[:input_count] + outputs
    elif outputs:
        row_title = "Token read → token produced"
        queries[input_count:] = (f"{a} → {b}" for a, b in zip(queries[input_count:], outputs, strict=True))
    panels = {f"head {number}": matrix for number, matrix in enumerate(layer.percent, 1)}
    heatmap = Heatmap(f"{label}: {layer.name}", panels, row_title, queries, "Token attended to", keys, "Weight")
    return _render_heatmap(file_stem, heatmap, describe_attention(layer))


def render_gate_heatmap(file_stem: str, label: str, gates: GateMap) -> Figure:
    """Render the `gates` of one cell of the engine `label`, with a column for each time step."""
    rows, tokens = ["mean", *map(str, gates.units)], _format_tokens(gates.tokens)
    panels = {f"{name} gate": matrix for name, matrix in gates.percent.items()}
    heatmap = Heatmap(f"{label}: {gates.name}", panels, "Unit", rows, "Token read, in time order", tokens, "Open")
    ranges = (f"{name} {min(matrix[0])}% to {max(matrix[0])}%" for name, matrix in gates.percent.items())
    return _render_heatmap(file_stem, heatmap, f"The mean over all units, across steps: {', '.join(ranges)}.")


def render_position_heatmap(file_stem: str, label: str, vectors: Sequence[Sequence[float]]) -> Figure:
    """Render the positional encoding `vectors` [positions, width] of the engine `label`."""
    positions, dimensions = ([str(index) for index in range(len(axis))] for axis in (vectors, vectors[0]))
    limit = max(abs(value) for vector in vectors for value in vector) or 1
    title = f"{label}: positional encoding"
    heatmap = Heatmap(title, {"": vectors}, "Position", positions, "Dimension", dimensions, "Value", limit, "", 4)
    return _render_heatmap(file_stem, heatmap, describe_positions(vectors))


def _render_heatmap(file_stem: str, heatmap: Heatmap, caption: str) -> Figure:
    row_count, column_count = len(heatmap.row_labels), len(heatmap.column_labels)
    left = 34 + _estimate_width(heatmap.row_labels)
    min_cell_size = _MIN_CELL_SIZE // min(2, heatmap.label_stride)
    two_column_size, one_column_size = (((_PREFERRED_WIDTH - left) // n - 10) // column_count for n in (2, 1))
    grid_columns = 2 if len(heatmap.panels) > 1 and two_column_size >= min_cell_size else 1
    max_cell_size = _MAX_STACKED_CELL_SIZE if len(heatmap.panels) > 2 * grid_columns else _MAX_CELL_SIZE
    cell_size = min(max_cell_size, max(min_cell_size, two_column_size if grid_columns == 2 else one_column_size))
    label_width = _estimate_width(heatmap.column_labels)
    is_rotated = label_width > cell_size * heatmap.label_stride
    panel_width = column_count * cell_size + 10
    panel_height = row_count * cell_size + 26 + (label_width if is_rotated else 12)
    width = max(_PREFERRED_WIDTH, left + grid_columns * panel_width)
    is_signed = any(value < 0 for matrix in heatmap.panels.values() for row in matrix for value in row)
    svg = render_template(
        "heatmap.svg",
        heatmap=heatmap,
        title=truncate_middle(heatmap.title, width // 8),
        styles=styles,
        left=left,
        cell_size=cell_size,
        is_rotated=is_rotated,
        grid_columns=grid_columns,
        panel_width=panel_width,
        panel_height=panel_height,
        width=width,
        bottom=34 + math.ceil(len(heatmap.panels) / grid_columns) * panel_height,
        scale_values=[heatmap.limit * step / 10 for step in (range(-10, 11, 2) if is_signed else range(11))],
        min_value=_MIN_OPACITY * heatmap.limit,
    )
    return Figure(file_stem, heatmap.title, svg, caption)


def _format_tokens(tokens: Sequence[str]) -> list[str]:
    return [truncate_middle(token.strip() or "␣", _MAX_TOKEN_LENGTH) for token in tokens]


def _estimate_width(labels: Sequence[str]) -> int:
    return _CHARACTER_WIDTH * max(map(cell_len, labels))
