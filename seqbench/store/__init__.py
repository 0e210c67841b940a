"""The results directory: its schema, atomic writes and validated reads. Imports no torch."""
