"""Reads and validates a results directory. No stored code is executed: every file is JSON, CSV or safetensors."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from seqbench.errors import InputError
from seqbench.store import files
from seqbench.store.records import FORMAT_VERSION, CurvePoint, Manifest, Probes, RunRecord, Scaling

CHECKSUM_KEY = "checksum"
_RERUN_HINT = "Run its recipe again to regenerate it."


class CorruptFileError(InputError):
    """A stored file is missing, unreadable, malformed, or does not match its checksum."""


@dataclass(frozen=True)
class StoredRun:
    """A run on disk. Its weights and predictions may be missing, as they are in the reference results."""

    directory: Path
    record: RunRecord

    def read_file(self, name: str) -> bytes:
        """Read the run's file `name` and verify its hash. Return b"" if the file is missing."""
        path = _join_inside(self.directory, name)
        if name not in self.record.files or not path.exists():
            return b""
        content = _read_bytes(path)
        if files.hash_bytes(content) != self.record.files[name]:
            raise _create_corruption_error(path)
        return content

    def read_files(self) -> dict[str, bytes]:
        """Read and verify every file that the record lists. Raise `CorruptFileError` if one is missing."""
        contents = {name: self.read_file(name) for name in self.record.files}
        if missing_names := [name for name, content in contents.items() if not content]:
            raise CorruptFileError(f"{self.directory / missing_names[0]} is missing. {_RERUN_HINT}")
        return contents

    def curve(self) -> list[CurvePoint]:
        """Read the learning curve."""
        with _translate_parse_errors(self.directory / files.CURVE):
            rows = csv.DictReader(self.read_file(files.CURVE).decode().splitlines())
            return [CurvePoint.model_validate({key: value for key, value in row.items() if value}) for row in rows]

    def read_example_scores(self) -> list[float]:
        """Read each test example's jackknife pseudo-value of the primary metric.

        For a metric that is a mean, this is the example's own score. For any metric, the variance of these values
        divided by their count estimates the sampling variance of the test score.
        """
        with _translate_parse_errors(self.directory / files.EXAMPLE_SCORES):
            return [float(value) for value in json.loads(self.read_file(files.EXAMPLE_SCORES) or "[]")]

    def read_example_groups(self) -> list[int]:
        """Read the index of each test example's group. Empty if the task has no groups, or the file is missing."""
        with _translate_parse_errors(self.directory / files.EXAMPLE_GROUPS):
            return [int(index) for index in json.loads(self.read_file(files.EXAMPLE_GROUPS) or "[]")]

    def predictions(self) -> list[dict[str, Any]]:
        """Read the `source`, `references` and `prediction` of each test example."""
        with _translate_parse_errors(self.directory / files.PREDICTIONS):
            return [json.loads(line) for line in self.read_file(files.PREDICTIONS).splitlines()]


@dataclass(frozen=True)
class StoredResults:
    """A results directory on disk."""

    directory: Path
    manifest: Manifest
    runs: dict[tuple[str, str, int], StoredRun]
    """(task label, engine label, seed) -> completed or failed run. The manifest may also list unfinished runs."""


def read_results(folder: Path) -> StoredResults:
    """Read a results directory's manifest and the records of its finished runs.

    A reused run can be older than the manifest, so the manifest's task and engine metadata override the run's.

    Args:
        folder: The results directory.

    Raises:
        InputError: `folder` is not a results directory, has a newer format, or contains a corrupt file.
    """
    manifest = read_manifest(folder)
    tasks = {task.label: task for task in manifest.tasks}
    engines = {engine.label: engine for engine in manifest.engines}
    runs = {}
    for experiment in manifest.cells:
        if experiment.task not in tasks or experiment.engine not in engines:
            raise _create_corruption_error(folder / files.MANIFEST)
        task, engine = tasks[experiment.task], engines[experiment.engine]
        for seed, relative_path in experiment.runs.items():
            run_directory = _join_inside(folder, relative_path)
            if not (run_directory / files.RUN).exists():
                continue
            record = read_run(run_directory).record
            if (record.seed, record.task.protocol) != (seed, task.protocol):
                raise _create_corruption_error(run_directory / files.RUN)
            labelled_engine = engine.model_copy(update={"options": record.engine.options})  # tuning may choose others
            record = record.model_copy(update={"task": task, "engine": labelled_engine})
            runs[task.label, engine.label, seed] = StoredRun(run_directory, record)
    return StoredResults(folder, manifest, runs)


def read_manifest(directory: Path) -> Manifest:
    """Read plan.json in the results directory `directory`."""
    if not (directory / files.MANIFEST).is_file():
        raise InputError(
            f"{directory} is not a results directory: it has no {files.MANIFEST}. Run a recipe to create one."
        )
    return _read_record(_join_inside(directory, files.MANIFEST), Manifest)


def read_run(directory: Path) -> StoredRun:
    """Read run.json in the run directory `directory`."""
    return StoredRun(directory, _read_record(_join_inside(directory, files.RUN), RunRecord))


def read_probes(run: StoredRun) -> Probes:
    """Read probes.json of `run`. The result is empty if the file is missing."""
    return Probes.model_validate_json(run.read_file(files.PROBES) or "{}")


def read_scaling(directory: Path) -> Scaling:
    """Read scaling.json in `directory`. The result is empty if it is missing or corrupt: the next run remeasures it."""
    try:
        return Scaling.model_validate_json((directory / files.SCALING).read_bytes())
    except OSError, ValidationError:
        return Scaling()


def compute_checksum(fields: dict[str, Any]) -> str:
    """Return the SHA-256 of the JSON of `fields`, with sorted keys."""
    return files.hash_bytes(json.dumps(fields, sort_keys=True).encode())


def _read_record[RecordT: (Manifest, RunRecord)](path: Path, record_type: type[RecordT]) -> RecordT:
    with _translate_parse_errors(path):
        fields = json.loads(_read_bytes(path))
        if (version := fields["format"]) <= FORMAT_VERSION:
            if fields.pop(CHECKSUM_KEY, None) not in (None, compute_checksum(fields)):
                raise _create_corruption_error(path)
            return record_type.model_validate(fields)
    raise InputError(f"{path} has format {version}, and this seqbench reads up to {FORMAT_VERSION}. Upgrade seqbench.")


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CorruptFileError(f"cannot read {path}: {error.strerror}.") from error


def _join_inside(directory: Path, relative_path: str) -> Path:
    """Join the paths and reject path traversal, so that untrusted results cannot copy local files into a report."""
    path = directory / relative_path
    if "\0" in relative_path or not path.resolve().is_relative_to(directory.resolve()):
        raise InputError(f"cannot read {relative_path!r}: the path resolves outside {directory}.")
    return path


@contextmanager
def _translate_parse_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, KeyError, TypeError, RecursionError, csv.Error) as error:
        raise _create_corruption_error(path) from error


def _create_corruption_error(path: Path) -> CorruptFileError:
    return CorruptFileError(f"{path} is corrupt. {_RERUN_HINT}")
