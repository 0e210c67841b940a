"""Renders stored results as HTML, Markdown, LaTeX, SVG, CSV and plain text. Imports no torch."""

from seqbench.report.results import Results, format_partial_results, make_report

__all__ = ["Results", "format_partial_results", "make_report"]
