"""Statistics and verdicts over stored results. Renders nothing and imports no torch."""
