"""The built-in tasks, with one module per task family."""
