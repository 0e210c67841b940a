import errno
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.store import files
from seqbench.store.reading import CorruptFileError, read_results
from seqbench.store.writing import lock_directory

STORED = Path(__file__).parents[1] / "stored" / "format-1"


@pytest.fixture
def done(workspace, reference):
    shutil.copytree(reference.out, workspace.out)
    return workspace


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.suffix != ".lock"}


def edit_json(path, change):
    fields = json.loads(path.read_bytes())
    del fields["checksum"]
    change(fields)
    path.write_text(json.dumps(fields), encoding="utf-8")


CORRUPTIONS = {
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:-20]),
    "one digit": lambda path: path.write_bytes(path.read_bytes().replace(b'"best_step":', b'"best_step":7')),
    "deleted": Path.unlink,
}


@pytest.mark.parametrize(
    ("name", "corruption"),
    [(files.RUN, "cut short"), (files.RUN, "one digit"), (files.WEIGHTS, "cut short"), (files.CURVE, "deleted")],
)
def test_corrupt_run_is_retrained(done, reference, name, corruption, capsys):
    other = read_files(done.read_run(seed=2).directory)
    CORRUPTIONS[corruption](done.read_run().directory / name)
    with pytest.raises(CorruptFileError, match=name):
        done.read_run().read_files()
    done.run()
    assert "1 to do again: its files are corrupt" in capsys.readouterr().err
    assert (
        done.get_deterministic_outputs() == reference.get_deterministic_outputs()
        and read_files(done.read_run(seed=2).directory) == other
    )


def test_corrupt_manifest_is_rewritten_without_retraining_once_removed(done, reference, capsys):
    CORRUPTIONS["cut short"](done.out / files.MANIFEST)
    with pytest.raises(InputError, match=r"plan\.json: .* changed since"):
        done.run()
    (done.out / files.MANIFEST).unlink()
    done.run()
    assert (
        "2 already done" in capsys.readouterr().err
        and done.get_deterministic_outputs() == reference.get_deterministic_outputs()
    )


def test_run_of_another_seed_is_not_reused(done, reference):
    shutil.copytree(done.read_run(seed=2).directory, done.read_run(seed=1).directory, dirs_exist_ok=True)
    with pytest.raises(CorruptFileError):
        read_results(done.out)
    done.run()
    assert done.get_deterministic_outputs() == reference.get_deterministic_outputs()


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
@pytest.mark.parametrize("writes", [0, 3])
def test_full_or_read_only_disk_raises_and_preserves_results(done, monkeypatch, code, writes):
    before, allowed = read_files(done.out / "runs"), iter(range(writes))

    def fsync(_):
        if next(allowed, None) is None:
            raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch, pytest.raises(files.WriteError, match=f"cannot write .*{os.strerror(code)}"):
        patch.setattr(os, "fsync", fsync)
        done.run(seeds=3)
    assert before.items() <= read_files(done.out / "runs").items() and not list(done.out.rglob("*partial"))
    assert len(read_results(done.out).runs) == 2


def test_file_at_output_directory_raises(workspace):
    workspace.out.write_text("user data", encoding="utf-8")
    with pytest.raises(files.WriteError, match="cannot write"):
        workspace.run()


def test_second_command_waits_for_lock_and_reuses_runs(workspace, reference, monkeypatch, capsys):
    output = []
    monkeypatch.setattr("seqbench.store.writing.logger.info", lambda message, *_: output.append(message))
    with ThreadPoolExecutor(1) as thread, lock_directory(workspace.out):
        second = thread.submit(workspace.run)
        workspace.wait_until(lambda: output)
        assert "Waiting for the lock" in output[0] and not read_files(workspace.out)
        shutil.copytree(reference.out, workspace.out, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.lock"))
    assert not second.result().failed and "2 already done" in capsys.readouterr().err


@pytest.mark.parametrize("name", [files.RECIPE, files.MANIFEST, "scaling.json", "results.csv", "report.html"])
def test_user_file_conflict_raises_before_training(workspace, name):
    files.write_atomically(workspace.out / name, "{}")
    with pytest.raises(InputError, match=f"cannot overwrite .*{name}"):
        workspace.run()
    assert read_files(workspace.out) == {workspace.out / name: b"{}"}


def test_unrelated_user_files_are_preserved(done):
    user_paths = [done.out / "notes.txt", done.out / "figures" / "user.svg", done.read_run().directory / "notes.txt"]
    for path in user_paths:
        files.write_atomically(path, "user data")
    (done.read_run().directory / files.CURVE).unlink()
    done.run()
    assert all(path.read_bytes() == b"user data" for path in user_paths)


@pytest.mark.parametrize("name", [files.MANIFEST, files.RUN])
def test_newer_format_is_rejected_and_preserved(done, name):
    edit_json(next(done.out.rglob(name)), lambda fields: fields.update(format=99))
    before = read_files(done.out)
    for use in (done.run, lambda: seqbench.make_report(done.out)):
        with pytest.raises(InputError, match=f"{name} has format 99"):
            use()
    assert read_files(done.out) == before


@pytest.mark.parametrize("way", ["parent", "absolute", "linked directory", "linked file"])
def test_paths_outside_results_directory_are_rejected(done, way):
    run = done.read_run().directory
    outside = shutil.copytree(run, done.root / "outside")
    if way == "linked directory":
        shutil.rmtree(run)
        run.symlink_to(outside)
    elif way == "linked file":
        (run / files.PREDICTIONS).unlink()
        (run / files.PREDICTIONS).symlink_to(outside / files.PREDICTIONS)
    else:
        path = "../outside" if way == "parent" else str(outside)
        edit_json(done.out / files.MANIFEST, lambda fields: fields["cells"][0]["runs"].update({"1": path}))
    with pytest.raises(InputError, match="resolves outside"):
        done.read_run().predictions()


def test_reading_results_imports_no_plugin(done):
    assert "faulty.py" in (done.out / files.RECIPE).read_text(encoding="utf-8")
    for directory in (done.out, done.read_run().directory):
        files.write_atomically(directory / "faulty.py", f"open({str(done.root / 'ran')!r}, 'w')")
    assert "faulty" in seqbench.make_report(done.out, rebuild=True).table()
    with pytest.raises(InputError, match="unknown engine 'faulty'"):
        seqbench.load(done.read_run().directory)
    assert not (done.root / "ran").exists()


def test_corrupt_model_error_names_the_file(done):
    CORRUPTIONS["cut short"](done.read_run().directory / files.WEIGHTS)
    with pytest.raises(CorruptFileError, match=files.WEIGHTS):
        seqbench.load(done.read_run().directory, plugins=done.recipe["plugins"])


def test_pruned_format_1_results_open_and_merge(tmp_path):
    """It was pruned as reference results are: no weights, tokenizer or predictions."""
    runs = read_results(STORED).runs
    assert len(runs) == 2 and all(
        run.curve() and run.read_example_scores() and not run.predictions() for run in runs.values()
    )
    frame = seqbench.make_report(STORED, shutil.copytree(STORED, tmp_path / "copy"), out=tmp_path / "merged").frame
    for (_, engine, _), run in runs.items():
        (value,) = frame.query(f"engine == '{engine}' and split == 'test' and metric == 'exact_match'").value
        assert value == pytest.approx(sum(run.read_example_scores()) / len(run.read_example_scores()))
