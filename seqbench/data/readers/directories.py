"""Lists a directory of audio or image files as a table."""

from pathlib import Path

from seqbench.data.readers.containers import AUDIO_SUFFIXES, IMAGE_SUFFIXES
from seqbench.data.readers.context import ReadContext
from seqbench.data.readers.table import Table
from seqbench.errors import format_value

_SPLITS_BY_DIRECTORY = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def read_media_directory(directory: Path, context: ReadContext, keep_held_out: bool) -> Table:
    """List audio or image files. The default label is the subdirectory, or else the prefix: 7 in 7_ann_0.wav.

    If the subdirectories are splits, list only the training split, unless `keep_held_out` is set for prediction.
    """
    paths = _list_media_files(directory)
    if not paths:
        raise context.create_error("the directory contains no WAV or image files. Pass the path of a data file.")
    top_names = {path.parts[0] for path in paths}
    splits = {_SPLITS_BY_DIRECTORY.get(name.lower(), ""): directory / name for name in top_names}
    if not keep_held_out and "train" in splits and len(splits.keys() - {""}) > 1:
        if "" in splits or len(splits) < len(top_names):
            raise context.create_error(
                f"the entries {', '.join(map(format_value, sorted(top_names)[:8]))} are not one directory per split. "
                "Pass the training directory, with `validation` and `test`."
            )
        directory = splits.pop("train")
        paths = [Path(*path.parts[1:]) for path in paths if path.parts[0] == directory.name]
        context.held_out_directories = splits
        context.remarks += [
            f"{context.name}: {path.name}/ is the {split} split." for split, path in sorted(splits.items())
        ]
    context.unit, context.directory = "file", directory
    name_fields = [path.stem.split("_") for path in paths]
    field_count = min(map(len, name_fields))
    names = ["path", "folder", *(f"name{position}" for position in range(1, field_count + 1))]
    rows = [
        [path.as_posix(), path.parent.name, *fields[:field_count]]
        for path, fields in zip(paths, name_fields, strict=True)
    ]
    context.resolve_option("source", ("path",))
    if len({row[1] for row in rows}) > 1:
        context.resolve_option("target", "folder")
    elif len(rows) < 3 or len({row[2] for row in rows}) < len(rows):
        context.resolve_option("target", "name1")
    return Table(names, rows, list(range(1, len(rows) + 1)), context)


def _list_media_files(directory: Path) -> list[Path]:
    """Return sorted relative paths, without hidden files. Follow each symbolic link that does not form a cycle."""
    paths = []
    for parent, subdirectory_names, file_names in directory.walk(follow_symlinks=True):
        relative_parent = parent.relative_to(directory)
        ancestors = {(directory / ancestor).resolve() for ancestor in (relative_parent, *relative_parent.parents)}
        subdirectory_names[:] = [
            name
            for name in subdirectory_names
            if not name.startswith(".")
            and not any(path.is_relative_to((parent / name).resolve()) for path in ancestors)
        ]
        paths += [
            relative_parent / name
            for name in file_names
            if not name.startswith(".") and name.lower().endswith(AUDIO_SUFFIXES + IMAGE_SUFFIXES)
        ]
    return sorted(paths)
