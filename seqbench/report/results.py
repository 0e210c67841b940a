"""The public API of reports: `make_report`, `Results` and results.csv.

Slow imports are lazy, so that opening an up-to-date report loads no altair, pandas or scipy.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

lazy import pandas as pd

from seqbench.analysis.comparison import Comparison, ExperimentResults, merge_results
from seqbench.errors import InputError
from seqbench.formatting import escape_spreadsheet_formula, wrap_in_iframe
from seqbench.registry.sources import hash_package_files
from seqbench.report.scores import format_score_tables
from seqbench.store import files
from seqbench.store.reading import StoredRun, read_results
from seqbench.store.writing import is_report_current, write_report
lazy from seqbench.report import rendering

DEFAULT_MERGE_DIRECTORY = "results/merged"
RECORD_COLUMNS = ["parameters", "engine_parameters", "width", "lr", "device"]
OUTCOME_COLUMNS = [
    "steps",
    "best_step",
    "truncated",
    "train_seconds",
    "train_tokens_per_second",
    "decode_examples_per_second",
    "peak_memory_mb",
]
MEASUREMENT_COLUMNS = ["task", "engine", "seed", "split", "metric", "value"]
CSV_COLUMNS = [*MEASUREMENT_COLUMNS, *RECORD_COLUMNS, *OUTCOME_COLUMNS, "year", "tuned", "status", "run"]


@dataclass(repr=False)
class Results:
    """The measurements of a comparison, and the directory that contains its report."""

    directory: Path
    comparison: Comparison

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The content of results.csv: one row per measurement. A failed run has one row, without a value."""
        experiments = [each for task in self.comparison.tasks for each in self.comparison.list_experiments(task)]
        rows = [row for experiment in experiments for row in _generate_measurement_rows(experiment)]
        swept_columns = {name: None for experiment in experiments for name in _get_swept_values(experiment)}
        return pd.DataFrame(rows, columns=[*CSV_COLUMNS, *swept_columns])

    @property
    def failed(self) -> list[StoredRun]:
        """The failed runs."""
        return [run for experiment in self.comparison.experiments.values() for run in experiment.failed_runs.values()]

    @property
    def page(self) -> Path:
        """The path of report.html."""
        return self.directory / "report.html"

    def table(self) -> str:
        """Return the test scores as plain text, with one table per task."""
        return format_score_tables(self.comparison)

    def __repr__(self) -> str:
        return self.table()

    def _repr_html_(self) -> str:
        return wrap_in_iframe(self.page.read_text(encoding="utf-8"))


def make_report(*directories: str | Path, out: str | Path | None = None, rebuild: bool = False) -> Results:
    """Write the report on one or more results directories, unless it is up to date.

    Args:
        *directories: The results directories. Several are merged into one comparison.
        out: The output directory. Defaults to the results directory or, for several, to results/merged.
        rebuild: Write the report even if it is up to date.

    Raises:
        InputError: The results cannot be read or merged, or the report would overwrite a file that it does not own.
    """
    if not directories:
        raise InputError("pass at least one results directory, such as results/history.")
    comparison = merge_results([read_results(Path(directory)) for directory in directories])
    output_directory = Path(out or (directories[0] if len(directories) == 1 else DEFAULT_MERGE_DIRECTORY))
    results = Results(output_directory, comparison)
    digest = _compute_report_digest(comparison)
    if rebuild or not is_report_current(output_directory, digest):
        contents = {"results.csv": _format_csv(results.frame)} | rendering.render_report(comparison)
        write_report(output_directory, contents, digest)
    return results


def format_partial_results(directory: str | Path) -> str:
    """Return the scores of the runs in `directory` that have finished so far, as plain text. Writes no file."""
    return format_score_tables(merge_results([read_results(Path(directory))]))


def _compute_report_digest(comparison: Comparison) -> str:
    """Return the report's cache key, which covers the results and the source code that renders them."""
    digest = hashlib.sha256(hash_package_files("**/*.py", "report/templates/*").encode())
    for source in comparison.sources:
        digest.update(source.manifest.model_dump_json().encode())
        for run in source.runs.values():
            digest.update((run.directory / files.RUN).read_bytes())
    for experiment in comparison.experiments.values():
        digest.update(repr(experiment.scaling).encode())
    return digest.hexdigest()


def _generate_measurement_rows(experiment: ExperimentResults) -> Iterator[dict[str, Any]]:
    for seed, run in sorted(experiment.runs.items()):
        record, outcome = run.record, run.record.outcome
        row = {"task": experiment.task.label, "engine": experiment.label, "seed": seed, "year": experiment.engine.year}
        row |= {"tuned": bool(experiment.lr_search), "status": record.status, "run": record.id}
        row |= {name: getattr(record, name) for name in RECORD_COLUMNS} | _get_swept_values(experiment)
        if outcome is None:
            yield row | {"split": "test", "metric": experiment.metric.name}
            continue
        row |= {name: getattr(outcome, name) for name in OUTCOME_COLUMNS}
        for split, scores in outcome.scores.items():
            for metric, value in scores.items():
                yield row | {"split": split, "metric": metric, "value": value}


def _get_swept_values(experiment: ExperimentResults) -> dict[str, Any]:
    """Return column name -> value of the swept options of `experiment`, and the label that its sweep shares."""
    values: dict[str, Any] = {}
    for kind, entry in (("task", experiment.task), ("engine", experiment.engine)):
        if entry.swept:
            values[f"{kind}_family"] = entry.family
        for key, value in entry.swept.items():
            values[f"{kind}.{key}"] = value if isinstance(value, str | int | float | None) else json.dumps(value)
    return values


def _format_csv(frame: pd.DataFrame) -> str:
    escaped = frame.map(lambda cell: escape_spreadsheet_formula(cell) if isinstance(cell, str) else cell)
    header = list(map(escape_spreadsheet_formula, frame.columns))
    return escaped.to_csv(index=False, header=header, lineterminator="\n")
