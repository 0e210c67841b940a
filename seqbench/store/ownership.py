"""The one rule for writing: seqbench replaces a file only if its directory's ledger lists that name with that content.

The ledger is in the format of `sha256sum`. It is only appended to, and before the files are written, so neither a crash
nor a concurrent command can leave a file of seqbench's unlisted. Run directories need none: their names are run ids.
"""

import json
import os
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from seqbench.errors import InputError
from seqbench.store import files
from seqbench.store.reading import CorruptFileError, read_manifest, read_run


class OverwriteError(InputError):
    """A write would replace a file that seqbench cannot prove to have written."""


def write_files(directory: Path, contents: Mapping[str, str | bytes | None], force: bool = False) -> None:
    """Write all of `contents`, or none.

    Args:
        directory: The output directory. It is created if it does not exist.
        contents: Relative path -> content, or None to delete the file.
        force: Also replace files that seqbench did not write.
    """
    check_destination(directory, contents, force)
    encoded = {name: content.encode() if isinstance(content, str) else content for name, content in contents.items()}
    entries = {_format_entry(name, content) for name, content in encoded.items() if content is not None}
    with files.translate_write_errors(ledger_path := directory / files.LEDGER):
        entries = entries - _read_ledger(directory) if ledger_path.exists() else entries | _read_ledger(directory)
        if entries:
            directory.mkdir(parents=True, exist_ok=True)
            _append_entries(ledger_path, entries)
    files.replace_files({directory / name: content for name, content in encoded.items()})


def check_destination(directory: Path, names: Iterable[str], force: bool = False) -> None:
    """Raise `InputError` if `write_files` could not write the files `names`. Call it before the work starts."""
    with files.translate_write_errors(directory):
        parent = next(path for path in (directory, *directory.absolute().parents) if os.path.lexists(path))
        tempfile.TemporaryFile(dir=parent).close()
        existing_names = []
        for name in (files.LEDGER, *names):
            check_path_is_inside(directory / name, directory)
            if name != files.LEDGER and (directory / name).exists():
                existing_names.append(name)
        owned_names = list_owned_files(directory, existing_names)
    for name in existing_names:
        if name not in owned_names and not force:
            raise OverwriteError(
                f"cannot overwrite {directory / name}: seqbench did not create it, or it has been changed since. "
                "Move it, or set `out` to another path."
            )


def check_path_is_inside(path: Path, directory: Path) -> None:
    """Raise `InputError` if a symbolic link, as in untrusted results, redirects `path` out of `directory`."""
    if not path.resolve().is_relative_to(directory.resolve()):
        raise InputError(f"cannot write {path}: the path resolves outside {directory}. Remove the symbolic link.")


def list_owned_files(directory: Path, names: Iterable[str]) -> list[str]:
    """Return those of `names` that are files in `directory`, with content that seqbench wrote."""
    entries = _compute_entries(directory, names)
    ledger = _read_ledger(directory) if entries else set()  # last, so that it lists what a concurrent command wrote
    return [name for name, entry in entries.items() if entry in ledger]


def _compute_entries(directory: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Return the ledger entry for each of `names` that is a file inside `directory`."""
    paths = {name: directory / name for name in names}
    return {
        name: _format_entry(name, path.read_bytes())
        for name, path in paths.items()
        if path.is_file() and path.resolve().is_relative_to(directory.resolve())
    }


def _format_entry(name: str, content: bytes) -> bytes:
    return f"{files.hash_bytes(content)}  ".encode() + os.fsencode(name).replace(b"\n", b"\\n")


def _append_entries(path: Path, entries: set[bytes]) -> None:
    text = b"\n" + b"\n".join(sorted(entries))  # the first line break ends a line that a full disk cut short
    if not path.exists() and len(entries) > 1:  # a partial ledger would disown the files of `_list_recorded_files`
        files.write_atomically(path, text)
        return
    with path.open("ab") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())


def _read_ledger(directory: Path) -> set[bytes]:
    if (directory / files.LEDGER).exists():
        return set((directory / files.LEDGER).read_bytes().split(b"\n"))
    return set(_compute_entries(directory, _list_recorded_files(directory)).values())


def _list_recorded_files(directory: Path) -> list[str]:
    """List the files that start the ledger of a directory that has none, as in format 1, from its stored records."""
    names: list[str] = []
    if (directory / files.MANIFEST).is_file():
        with suppress(CorruptFileError, FileNotFoundError):
            read_manifest(directory)
            names += [files.MANIFEST, files.SCALING]
            if (directory / files.RECIPE).read_bytes().startswith(files.RECIPE_HEADER.encode()):
                names.append(files.RECIPE)
    with suppress(CorruptFileError):
        run = read_run(directory)
        names.append(files.RUN)
        names += filter(run.read_file, run.record.files)
    with suppress(OSError, ValueError, KeyError, TypeError):
        if (report := json.loads((directory / files.REPORT_MANIFEST).read_bytes()))["written_by"] == "seqbench":
            names += [files.REPORT_MANIFEST, *map(str, report["files"])]
    with suppress(OSError):
        if (directory / "explain.html").read_bytes().endswith(b"<!-- Written by seqbench explain -->\n"):
            names.append("explain.html")
    return names
