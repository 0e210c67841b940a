"""Renders the Jinja templates. In HTML and SVG, every value is escaped unless it is marked as safe."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from seqbench.formatting import escape_control_characters, escape_markdown
from seqbench.report.styles import get_series_key
from seqbench.report.tables import render_csv_table, render_latex_table


def render_template(name: str, **variables: Any) -> str:
    """Render the file `name` in templates/ with `variables`."""
    return _create_environment(is_markup=not name.endswith(".md")).get_template(name).render(variables)


@cache
def _create_environment(is_markup: bool) -> Environment:
    environment = Environment(
        loader=PackageLoader("seqbench.report"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        autoescape=is_markup,
        finalize=_escape_value if is_markup else None,
    )
    environment.filters |= {
        "md": escape_markdown,
        "escape_control_characters": escape_control_characters,
        "type_name": lambda block: type(block).__name__,
        "identity": id,
        "series_key": get_series_key,
        "csv": render_csv_table,
        "latex": render_latex_table,
    }
    return environment


def _escape_value(value: Any) -> Any:
    return value if isinstance(value, Markup | int | float) else escape_control_characters(value)
