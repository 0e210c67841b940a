"""Exports a table as CSV or LaTeX, for the files in tables/ and for the page's download buttons."""

import csv
import io
import re

from seqbench.formatting import escape_latex, escape_spreadsheet_formula
from seqbench.report.blocks import Row, Table

_NUMERIC_TEXT = re.compile(r"[-+]?\d[\d,.]*(e[-+]\d+)?( (to|±) [-+]?\d[\d,.]*(e[-+]\d+)?)?")
"""A number, an interval or a mean with its deviation. None is a formula, although it may start with a sign."""


def render_csv_table(table: Table) -> str:
    """Return `table` as CSV. Numbers lose their thousands separators, and no cell is a spreadsheet formula."""

    def format_cell(cell: str, side: str) -> str:
        is_numeric = side == "r" and _NUMERIC_TEXT.fullmatch(cell)
        return cell.replace(",", "").removeprefix("+") if is_numeric else escape_spreadsheet_formula(cell)

    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(escape_spreadsheet_formula, table.columns))
    writer.writerows(map(format_cell, row.cells, table.alignment, strict=True) for row in table.rows)
    return text.getvalue()


def render_latex_table(table: Table) -> str:
    """Return `table` as a `tabular` environment, for the booktabs package."""

    def render_row(row: Row) -> str:
        cells = enumerate(map(escape_latex, row.cells))
        return " & ".join(rf"\textbf{{{cell}}}" if table.is_bold(row, i) else cell for i, cell in cells) + r" \\"

    def render_header(column: str, side: str) -> str:
        """Stack "task: metric" in two lines, so that a table of engines by tasks fits a page."""
        parts = list(map(escape_latex, column.split(": ", 1)))
        return parts[0] if len(parts) == 1 else rf"\shortstack[{side}]{{{parts[0]}\\{parts[1]}}}"

    lines = [
        f"% {escape_latex(table.title)}. Requires the booktabs package.",
        rf"\begin{{tabular}}{{{table.alignment}}}",
        r"\toprule",
        " & ".join(map(render_header, table.columns, table.alignment, strict=True)) + r" \\",
        r"\midrule",
        *map(render_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
    ]
    return "\n".join(lines) + "\n"
