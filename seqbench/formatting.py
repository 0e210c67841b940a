"""Formatting of numbers, lists and plain-text tables, and escaping of user-supplied text for each output format.

HTML is escaped by Jinja's autoescape, and SVG by Vega.
"""

import html
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev

lazy from rich.box import Box
lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from seqbench.store.records import MetricInfo

_SI_PREFIXES = ("", "k", "M", "G", "T")
_UNLIMITED_WIDTH = 1_000_000
_HEADER_RULE_BOX = "    \n    \n -  \n    \n    \n    \n    \n    \n"
"""A rich box whose only border is a row of hyphens under the header."""

_TABS_AND_LINE_BREAKS = re.compile(r"[\t\n\r\u2028\u2029]+")
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=[-+=\s]|$)")
_MARKDOWN_LIST_NUMBER = re.compile(r"^(\d+)([.)])(?=\s|$)")
_LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*"}  # after \\, LaTeX would parse these as its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
        "−": "$-$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or with all of its integer digits if it has more."""
    if not math.isfinite(value):
        return "–" if math.isnan(value) else str(value)
    if not 1e-4 <= abs(value) < 1e9:
        return f"{value:.3g}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def is_percentage(metric: MetricInfo) -> bool:
    return "%" in metric.title


def format_score(value: float, metric: MetricInfo) -> str:
    """Format `value` with one decimal if `metric` is a percentage, otherwise as `format_number` does."""
    return f"{value:z.1f}" if is_percentage(metric) and math.isfinite(value) else format_number(value)


def format_signed_score(value: float, metric: MetricInfo) -> str:
    return ("+" if value > 0 else "") + format_score(value, metric)


def format_named_score(value: float, metric: MetricInfo) -> str:
    """Format `value` after the title of `metric`, for use in a sentence: "word accuracy 45.2%", "BLEU 31.0"."""
    title = re.sub(r"^[A-Z](?=[a-z]{2})", lambda match: match[0].lower(), metric.title.removesuffix(" (%)"))
    unit = "%" if is_percentage(metric) else ""
    return f"{title} {format_score(value, metric)}{unit}"


def format_mean_std(values: Sequence[float], metric: MetricInfo) -> str:
    """Format the mean of `values` and, where it is defined, their standard deviation, to the same precision."""
    mean = fmean(values)
    mean_text = format_score(mean, metric)
    if len(values) == 1 or not all(map(math.isfinite, values)):
        return mean_text
    std = stdev(values)
    if is_percentage(metric) or "e" in mean_text or not std:
        return f"{mean_text} ± {format_score(std, metric)}"
    decimals = max(len(mean_text.partition(".")[2]), -math.floor(math.log10(std)))  # at least one digit of std
    return f"{mean:,.{decimals}f} ± {std:,.{decimals}f}"


def format_with_si_prefix(value: float | None, unit: str) -> str:
    """Format `value` with an SI prefix before `unit`: "1.20 MB"."""
    if value is None:
        return "–"
    exponent = min(len(_SI_PREFIXES) - 1, int(math.log10(max(value, 1)) // 3))
    return f"{format_number(value / 1000**exponent)} {_SI_PREFIXES[exponent]}{unit}".strip()


def format_count(count: int, noun: str) -> str:
    """Format `count` before `noun`, pluralized if needed: "1 seed", "1,200 seeds"."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def format_list(texts: Iterable[str], max_items: int = 5) -> str:
    """Join `texts` as "a, b and c". With more than `max_items`, the last item is a count: "a, b and 7 others"."""
    items = list(texts)
    if len(items) > max_items:
        items[max_items - 1 :] = [f"{len(items) - max_items + 1} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_settings(settings: Mapping[str, object]) -> str:
    """Format the `settings` that are not None as "key value, key value"."""
    return ", ".join(f"{key} {value}" for key, value in settings.items() if value is not None)


def format_text_table(columns: Sequence[str], rows: Iterable[Sequence[str]], alignment: str) -> str:
    """Format a plain-text table. Wide characters are aligned, control characters are escaped, and no cell wraps.

    Args:
        columns: The header of each column.
        rows: The cells of each row.
        alignment: "l" or "r" for each column.
    """

    def create_cell(text: str) -> Text:
        return Text(escape_control_characters(text))  # rich would parse a str as markup and emoji codes

    table = Table(box=Box(_HEADER_RULE_BOX), show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
    for column, side in zip(columns, alignment, strict=True):
        table.add_column(create_cell(column), justify="left" if side == "l" else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(create_cell, row))
    buffer = io.StringIO()
    console = Console(file=buffer, width=_UNLIMITED_WIDTH, color_system=None, force_terminal=False, force_jupyter=False)
    console.print(table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def truncate_middle(text: str, max_length: int) -> str:
    """Shorten `text` to `max_length` by eliding its middle, because labels often differ only in their suffix."""
    if len(text) <= max_length:
        return text
    return f"{text[: max_length // 2]}…{text[-((max_length - 1) // 2) :]}"


def escape_control_characters(text: object) -> str:
    """Join `text` into one line, and replace terminal and bidirectional control characters by escape sequences."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], _TABS_AND_LINE_BREAKS.sub(" ", str(text)))


def escape_for_terminal(text: str) -> str:
    """As `escape_control_characters`, but keep the tabs and line breaks of `text`."""
    return re.sub(r"[^\t\n]+", lambda match: escape_control_characters(match[0]), text)


def escape_markdown(text: object) -> str:
    escaped = _MARKDOWN_SYNTAX.sub(r"\\\g<0>", escape_control_characters(text).strip())
    return _MARKDOWN_LIST_NUMBER.sub(r"\1\\\2", escaped)


def escape_latex(text: object) -> str:
    return escape_control_characters(text).translate(_LATEX_ESCAPES)


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula (CSV injection)."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def wrap_in_iframe(page: str) -> str:
    """Embed the HTML document `page` in a sandboxed iframe, which isolates its styles and scripts from a notebook's."""
    style = "width:100%;height:720px;border:0"
    permissions = "allow-scripts allow-downloads allow-modals"  # the print dialog is a modal
    return f'<iframe sandbox="{permissions}" style="{style}" srcdoc="{html.escape(page)}"></iframe>'
