"""File names in a results directory, and atomic file writes."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from seqbench.errors import InputError

# In every output directory.
LEDGER = ".seqbench.sha256"

# In a model directory, until the model is stored: the results directory of its run.
TRAINING_DIRECTORY = ".seqbench-training"

# In the results directory.
MANIFEST = "plan.json"
RECIPE = "recipe.yaml"
SCALING = "scaling.json"
REPORT_MANIFEST = "report.json"
RECIPE_HEADER = "# Written by seqbench, which replaces it on each run. To change it, edit a copy."

# In each run directory.
RUN = "run.json"
CURVE = "curve.csv"
PREDICTIONS = "predictions.jsonl"
EXAMPLE_SCORES = "example_scores.json"
EXAMPLE_GROUPS = "example_groups.json"
PROBES = "probes.json"
WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
LOG = "log.txt"
CHECKPOINT = "checkpoint.pt"
TENSORBOARD = "tensorboard"

_TEMPORARY_SUFFIX = "seqbench-partial"
_WINDOWS_RESERVED_NAME = re.compile(r"con|prn|aux|nul|com\d|lpt\d")


class WriteError(InputError):
    """A write failed, as on a full disk or in a read-only directory. It is not recorded as the failure of a run."""


def write_atomically(path: Path, content: str | bytes) -> None:
    """Replace `path` with `content`. A concurrent reader, or one after a crash, sees the old file or the new file.

    This is for the files of a run directory. Any other goes through `seqbench.store.ownership.write_files`.
    """
    replace_files({path: content.encode() if isinstance(content, str) else content})


def replace_files(contents: Mapping[Path, bytes | None]) -> None:
    """Replace each path with its content, or delete it for None. If an exception is raised, no path has changed.

    All of the new files are on disk before the first is renamed, and a failed rename reverts those before it.
    """
    temporary_paths = {path: path.with_name(f".{path.name}.{os.getpid()}.{_TEMPORARY_SUFFIX}") for path in contents}
    backup_paths: dict[Path, Path] = {}
    replaced_paths: list[Path] = []
    try:
        for path, content in contents.items():
            with translate_write_errors(path):
                if content is not None:
                    _write_synced(temporary_paths[path], content)
                if len(contents) > 1 and path.exists():
                    backup_paths[path] = path.with_name(f".{path.name}.seqbench-previous")
                    _link_or_copy(path, backup_paths[path])
        for path, content in contents.items():
            replaced_paths.append(path)
            with translate_write_errors(path):
                if content is None:
                    path.unlink(missing_ok=True)
                else:
                    temporary_paths[path].replace(path)
    except BaseException:
        for path in replaced_paths if len(contents) > 1 else ():
            with suppress(OSError):
                _restore_backup(path, backup_paths.pop(path, None))
        raise
    finally:
        for path in (*temporary_paths.values(), *backup_paths.values()):
            with suppress(OSError):
                path.unlink()


def _write_synced(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def _link_or_copy(path: Path, backup_path: Path) -> None:
    backup_path.unlink(missing_ok=True)
    try:
        backup_path.hardlink_to(path)
    except OSError:  # FAT and some network file systems have no hard links
        shutil.copyfile(path, backup_path)


def _restore_backup(path: Path, backup_path: Path | None) -> None:
    if backup_path is None:
        path.unlink()
    else:
        backup_path.replace(path)
        backup_path.unlink(missing_ok=True)  # renaming one hard link onto another of the same file keeps both


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Re-raise an `OSError` as a `WriteError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"cannot write {path}: {error.strerror or error}. The earlier files are kept. "
            "Free disk space or make the directory writable and retry, or set `out` to another directory."
        ) from error


def remove_temporary_files(directory: Path) -> None:
    """Delete the files that `replace_files` left in `directory` because its process was killed."""
    for path in directory.glob(f".*.{_TEMPORARY_SUFFIX}"):
        path.unlink(missing_ok=True)


def hash_bytes(content: bytes) -> str:
    """Return the hexadecimal SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()


def slugify_label(label: str) -> str:
    """Return a file name for `label` that is valid on every platform. A hash suffix keeps different labels distinct."""
    slug = re.sub(r"[^a-z0-9_]+", "-", label.lower()).strip("-")[:40]
    if slug and slug == label and not _WINDOWS_RESERVED_NAME.fullmatch(slug):
        return slug
    return f"{slug}-{hash_bytes(label.encode())[:8]}".lstrip("-")
