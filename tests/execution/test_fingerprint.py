"""What enters a run id and a `tuned:` digest."""

import shutil
import sys
from pathlib import Path

import pytest

import seqbench
from seqbench.options import BudgetOptions, TrainingOptions
from seqbench.planning.fingerprint import TRAINING_PATH, dump_tuned_options, hash_framework_code
from seqbench.registry.sources import PACKAGE_DIRECTORY, hash_package_files

# These run during `seqbench.run`, but only read the recipe, check an engine or render what is stored.
OFF_TRAINING_PATH = {"recipe", "report", "analysis", "testing"}
SPLITS = {"train_size": 40, "validation_size": 8, "test_size": 8}


def list_hashed_files():
    return {path for pattern in TRAINING_PATH for path in PACKAGE_DIRECTORY.glob(pattern)}


def test_every_file_that_a_run_executes_is_hashed(workspace):
    (workspace.root / "corpus.txt").write_text(
        "the cat sat on the mat and the dog sat on the log\n" * 60, encoding="utf-8"
    )
    workspace.recipe |= {
        "pretraining": {
            "name": "file",
            "path": str(workspace.root / "corpus.txt"),
            "window": 40,
            "budget": {"steps": 2},
        },
        "tasks": [{"name": "sort", "max_length": 4, **SPLITS}],
        "engines": [{"name": "decoder_only", "width": 8, "pretrained": True}, {"name": "lstm", "width": 8}],
        "budget": {"steps": 2},
        "seeds": 1,
    }
    filenames = set()
    sys.setprofile(lambda frame, *_: frame.f_code.co_name != "<module>" and filenames.add(frame.f_code.co_filename))
    try:
        assert not workspace.run().failed
    finally:
        sys.setprofile(None)

    executed = {Path(name) for name in filenames if Path(name).is_relative_to(PACKAGE_DIRECTORY)}
    unhashed = {path.parent.name for path in executed - list_hashed_files()}
    assert len(executed) > 30
    assert unhashed <= OFF_TRAINING_PATH | {"readers"}  # a reader's output is hashed instead


def test_editing_any_hashed_file_changes_the_digest(tmp_path, monkeypatch):
    shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))
    paths = [tmp_path / "copy" / path.relative_to(PACKAGE_DIRECTORY) for path in list_hashed_files()]
    monkeypatch.setattr("seqbench.registry.sources.PACKAGE_DIRECTORY", tmp_path / "copy")
    digests = [hash_framework_code.__wrapped__()]
    for path in paths:
        path.write_bytes(path.read_bytes() + b"\n")
        digests.append(hash_framework_code.__wrapped__())
    assert digests[0] == hash_framework_code()
    assert len(set(digests)) == len(digests) > 30


def test_pattern_without_matches_raises():
    with pytest.raises(FileNotFoundError, match="moved"):
        hash_package_files("*.py", "moved/*.py")


@pytest.mark.parametrize("options_class", [BudgetOptions, TrainingOptions])
def test_new_option_changes_tuning_digest_only_when_set(options_class):
    class Extended(options_class):
        new_option: int = 1

    assert dump_tuned_options(Extended()) == dump_tuned_options(options_class())
    assert dump_tuned_options(Extended(new_option=2)) != dump_tuned_options(options_class())


def test_shipped_tuned_lines_are_valid(tmp_path):
    assert seqbench.dry_run("history", tasks=["reverse"], out=tmp_path).tuned.tolist() == [True] * 5
