"""Writes plans, runs, reports and models, and keeps the earlier comparisons of a results directory."""

import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Literal

import filelock
from pydantic import BaseModel, ValidationError

from seqbench.errors import InputError
from seqbench.store import files
from seqbench.store.ownership import check_destination, check_path_is_inside, list_owned_files, write_files
from seqbench.store.reading import CHECKSUM_KEY, CorruptFileError, StoredRun, compute_checksum, read_manifest
from seqbench.store.records import Manifest, RunRecord

logger = logging.getLogger(__name__)

_LOCK_FILE = ".seqbench.lock"
_REPORT_FILES = ("report.html", "report.md", "results.csv")
_MODEL_FILES = (files.WEIGHTS, files.TOKENIZER, files.CURVE)
"""The files that a model directory has beside run.json. A run's other files contain rows of the data."""


class ReportManifest(BaseModel):
    """report.json: the report's files, and a digest of its inputs."""

    written_by: Literal["seqbench"] = "seqbench"
    digest: str = ""
    files: list[str] = []


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create `directory`, and hold an exclusive lock on it. The operating system releases it if the process dies."""
    with files.translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(directory / _LOCK_FILE)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            logger.info("Waiting for the lock on %s.", directory)
            lock.acquire()
    try:
        with files.translate_write_errors(directory):
            for name in (".", "figures", "tables"):
                files.remove_temporary_files(directory / name)
        yield
    finally:
        lock.release()


def check_results_directory(directory: Path) -> None:
    """Raise `InputError` if a comparison could not be stored in `directory`."""
    if (directory / files.MANIFEST).is_file():
        with suppress(CorruptFileError):
            read_manifest(directory)  # raises on a newer format
    report_names = [files.REPORT_MANIFEST, *_REPORT_FILES, *_read_report_manifest(directory).files]
    check_destination(directory, [files.RECIPE, files.MANIFEST, files.SCALING, *report_names])
    _check_run_links(directory, directory)


def check_model_directory(directory: Path) -> None:
    """Raise `InputError` if a model could not be stored in `directory`, or if that contains other files."""
    check_destination(directory, [*_MODEL_FILES, files.RUN])
    names = [path.name for path in directory.glob("[!.]*")]
    if other_names := set(names) - set(list_owned_files(directory, names)):
        raise InputError(
            f"`out={directory}` contains other files, such as {min(other_names)}. Choose a new or empty directory."
        )
    _check_run_links(directory / files.TRAINING_DIRECTORY, directory)


def write_plan(directory: Path, recipe: str, manifest: Manifest) -> None:
    """Write the resolved recipe's YAML text `recipe` and `manifest` to the results directory `directory`."""
    write_files(directory, {files.RECIPE: _add_header(recipe), files.MANIFEST: _serialize_with_checksum(manifest)})


def archive_comparison(directory: Path, recipe: str, manifest: Manifest) -> None:
    """Move the stored report aside, with copies of its recipe and manifest, if `write_plan` would change those."""
    plan_names = list_owned_files(directory, [files.RECIPE, files.MANIFEST])
    if len(plan_names) == 2:
        has_same_runs = read_manifest(directory).cells == manifest.cells
        if has_same_runs and (directory / files.RECIPE).read_bytes() == _add_header(recipe).encode():
            return
    report_names = list_owned_files(directory, _read_report_manifest(directory).files)
    contents = {name: (directory / name).read_bytes() for name in (*plan_names, *report_names)}
    if not contents:
        return
    for number in count(1):  # the first number that is unused, or that has this comparison already
        paths = {name: directory / _get_archived_name(name, number) for name in contents}
        if all(not path.exists() or path.read_bytes() == contents[name] for name, path in paths.items()):
            break
    copies = {_get_archived_name(name, number): contents[name] for name, path in paths.items() if not path.exists()}
    write_files(directory, copies | dict.fromkeys(report_names))
    if kept_paths := [str(paths[name]) for name in ("report.html", files.RECIPE) if name in paths]:
        logger.info("This run differs from the earlier one, which is kept: %s.", " and ".join(kept_paths))


def list_stored_recipes(directory: Path) -> list[Path]:
    """Return the resolved recipe in the results directory `directory`, then the archived ones, newest first."""
    names = sorted((path.name for path in directory.glob("recipe.*.yaml")), key=lambda name: (len(name), name))
    return [directory / name for name in list_owned_files(directory, [files.RECIPE, *reversed(names)])]


def write_run(directory: Path, record: RunRecord, contents: Mapping[str, bytes]) -> RunRecord:
    """Write a run. run.json is written last and contains the other files' hashes, which makes the run atomic.

    Args:
        directory: The run directory.
        record: The content of run.json, without the hashes.
        contents: File name -> content of the other files.

    Returns:
        `record` with the hashes.
    """
    record = _add_file_hashes(record, contents)
    for name, content in contents.items():
        files.write_atomically(directory / name, content)
    files.write_atomically(directory / files.RUN, _serialize_with_checksum(record))
    if record.status == "done" or record.diverged:  # after any other failure, a retry resumes from the checkpoint
        files.replace_files({directory / files.CHECKPOINT: None})
    return record


def write_model(directory: Path, run: StoredRun) -> None:
    """Write the model of the finished `run` to the model directory `directory`, in place of any earlier one."""
    contents = {name: run.read_file(name) for name in _MODEL_FILES}
    write_files(directory, {**contents, files.RUN: _serialize_with_checksum(_add_file_hashes(run.record, contents))})


def write_report(directory: Path, contents: Mapping[str, str | bytes], digest: str) -> None:
    """Write a report, and delete the previous report's stale figures and tables.

    Args:
        directory: The output directory.
        contents: Relative path -> content of each file.
        digest: Digest of the report's inputs, for `is_report_current`.
    """
    previous_names = set(_read_report_manifest(directory).files) - set(contents)
    stale_names = list_owned_files(
        directory, (name for name in previous_names if name.startswith(("figures/", "tables/")))
    )
    manifest = ReportManifest(digest=digest, files=sorted(contents)).model_dump_json(indent=1)
    write_files(directory, {**contents, **dict.fromkeys(stale_names), files.REPORT_MANIFEST: manifest})


def is_report_current(directory: Path, digest: str) -> bool:
    """Return whether `directory` contains a complete report that was built from inputs with this `digest`."""
    manifest = _read_report_manifest(directory)
    return manifest.digest == digest and all((directory / name).is_file() for name in manifest.files)


def _check_run_links(results_directory: Path, root: Path) -> None:
    """Logs are appended to in place, so no path among the runs may lead out of `root`."""
    for name in ("runs", "trials"):
        check_path_is_inside(results_directory / name, root)
        for path in filter(Path.is_symlink, (results_directory / name).rglob("*")):
            check_path_is_inside(path, root)


def _get_archived_name(name: str, number: int) -> str:
    """The recipe stays at the top, where its relative paths hold. Without a plan.json, `report` refuses the archive."""
    if name == files.RECIPE:
        return f"recipe.{number}.yaml"
    return f"earlier/{number}/{'manifest.json' if name == files.MANIFEST else name}"


def _add_header(recipe: str) -> str:
    return f"{files.RECIPE_HEADER}\n{recipe}"


def _add_file_hashes(record: RunRecord, contents: Mapping[str, bytes]) -> RunRecord:
    return record.model_copy(update={"files": {name: files.hash_bytes(content) for name, content in contents.items()}})


def _serialize_with_checksum(record: Manifest | RunRecord) -> str:
    fields = json.loads(record.model_dump_json())
    return json.dumps(fields | {CHECKSUM_KEY: compute_checksum(fields)}, separators=(",", ":"))


def _read_report_manifest(directory: Path) -> ReportManifest:
    try:
        return ReportManifest.model_validate_json((directory / files.REPORT_MANIFEST).read_bytes())
    except OSError, ValidationError:
        return ReportManifest()
