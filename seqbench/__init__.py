"""Compare sequence engines fairly.

Imports are lazy, so that `--help` and reading a report never load torch.
"""

import logging
import sys
from contextlib import suppress

lazy from seqbench.errors import InputError
lazy from seqbench.execution.runner import dry_run, run
lazy from seqbench.registry.listing import list_engines, list_recipes, list_tasks
lazy from seqbench.registry.scaffold import new
lazy from seqbench.report import Results, make_report
lazy from seqbench.testing import check
lazy from seqbench.training.datamodule import TaskDataModule
lazy from seqbench.training.module import Seq2SeqModule
lazy from seqbench.workflows.evaluation import evaluate
lazy from seqbench.workflows.explanation import explain
lazy from seqbench.workflows.inspection import inspect
lazy from seqbench.workflows.lightning import create_modules
lazy from seqbench.workflows.predictor import load
lazy from seqbench.workflows.scoring import score_file
lazy from seqbench.workflows.selection import compare, train

__all__ = [
    "InputError",
    "Results",
    "Seq2SeqModule",
    "TaskDataModule",
    "check",
    "compare",
    "create_modules",
    "dry_run",
    "evaluate",
    "explain",
    "inspect",
    "list_engines",
    "list_recipes",
    "list_tasks",
    "load",
    "make_report",
    "new",
    "run",
    "score_file",
    "train",
]


class _ProgressHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a progress bar or a run's log may have replaced."""

    def emit(self, record: logging.LogRecord) -> None:
        text = "".join(char if char.isprintable() or char == "\n" else " " for char in self.format(record))
        with suppress(BrokenPipeError):  # Ctrl-C also ends the `tee` of a pipeline, and the runs must still checkpoint
            print(text, file=sys.stderr, flush=True)


_logger = logging.getLogger(__name__)
_logger.addHandler(_ProgressHandler())
_logger.setLevel(logging.INFO)
_logger.propagate = False
