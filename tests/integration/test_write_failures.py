"""Fails each file-system write of train, run and predict in turn: what was there before must stay intact and load."""

import errno
import io
import os
import shutil
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.execution.pipeline import train_run
from seqbench.planning.plan import create_plan
from seqbench.registry.loader import Registry
from seqbench.store import files
from seqbench.store.reading import StoredRun, read_results
from seqbench.store.writing import write_run
from tests.execution.conftest import PLUGIN, RECIPE, skip_rendering

DATA_OPTIONS = {"shape": "n-to-m", "source": 1, "target": 2}
TRAIN_OPTIONS = DATA_OPTIONS | {"engine": "faulty", "plugins": [PLUGIN], "debug": True}
TRAIN_OPTIONS |= {"set": {"faulty.width": 4, "training.validations": 1}}
TINY_RECIPE = RECIPE | {"seeds": 1, "tasks": [RECIPE["tasks"][0] | {"train_size": 32, "test_size": 4}]}
TINY_RECIPE |= {"training": {"validations": 1}}


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    skip_rendering(monkeypatch)
    monkeypatch.setattr("seqbench.execution.scheduling.Scheduler._run_preflight_checks", lambda *_: None)
    monkeypatch.setattr("seqbench.execution.pipeline.check_trained_engine", lambda *_: None)
    Path("pairs.tsv").write_text("".join(f"{number}\t{number}0\n" for number in range(100, 120)))


@pytest.fixture
def _compute_once(monkeypatch):
    """Plan and train each run once, and afterwards only repeat its writes. Nothing waits for the disk."""
    plans, runs, registry = {}, {}, Registry([PLUGIN])

    def plan_once(document, recipe, *args, **kwargs):
        if recipe.budget.steps not in plans:
            plans[recipe.budget.steps] = create_plan(document, recipe, *args, **kwargs)
        return plans[recipe.budget.steps]

    def train_once(job, *args):
        if job.spec.id not in runs:
            record = train_run(job, *args)
            runs[job.spec.id] = record, StoredRun(job.directory, record).read_files()
        files.write_atomically(job.directory / files.CHECKPOINT, b"")
        return write_run(job.directory, *runs[job.spec.id])

    monkeypatch.setattr("seqbench.execution.runner.create_plan", plan_once)
    monkeypatch.setattr("seqbench.execution.pipeline.train_run", train_once)
    monkeypatch.setattr("seqbench.workflows.predictor.Registry.load_or_raise", lambda _: registry)
    monkeypatch.setattr(os, "fsync", lambda _: None)


@contextmanager
def fail_write(failing_index):
    """Make the write with this index fail, of those that would change something under out/."""
    state, root = SimpleNamespace(write_count=0, has_failed=False), Path("out").absolute()

    def wrap(function, is_write):
        def call(path, *args, **kwargs):
            is_inside = isinstance(path, int) or "dir_fd" in kwargs or Path(path).absolute().is_relative_to(root)
            if is_inside and is_write(path, *args, **kwargs):
                state.write_count += 1
                if state.write_count == failing_index + 1:
                    state.has_failed = True
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(path, *args, **kwargs)

        return call

    write_tests = {
        (io, "open"): lambda path, mode="r", *_, **__: not isinstance(path, int) and mode[0] != "r",
        (os, "open"): lambda path, flags, *_, **__: flags & (os.O_WRONLY | os.O_RDWR),
        (os, "mkdir"): lambda path, *_, **__: not Path(path).exists(),
        (os, "unlink"): lambda path, dir_fd=None: dir_fd is not None or Path(path).exists(),
        **dict.fromkeys([(os, "fsync"), (os, "replace"), (os, "link"), (os, "rmdir")], lambda *_, **__: True),
    }
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), is_write in write_tests.items():
            patch.setattr(module, name, wrap(getattr(module, name), is_write))
        yield state


def iterate_failures(command):
    """Run `command` on a fresh copy of out/ for each of its writes, and yield after that write has failed."""
    shutil.copytree("out", "before")
    for index in count():
        with fail_write(index) as state, suppress(files.WriteError):
            command()
        if not state.has_failed:
            assert index > 5
            return
        yield
        shutil.rmtree("out")
        shutil.copytree("before", "out")


def read_visible_files(directory):
    paths = {path.relative_to(directory): path for path in Path(directory).rglob("*") if path.is_file()}
    return {name: path.read_bytes() for name, path in paths.items() if not any(part[0] == "." for part in name.parts)}


@pytest.mark.usefixtures("_compute_once")
def test_train_keeps_a_whole_model():
    seqbench.train("pairs.tsv", out="out", steps=1, **TRAIN_OPTIONS)
    before, step_counts = read_visible_files("out"), set()
    for _ in iterate_failures(lambda: seqbench.train("pairs.tsv", out="out", steps=2, **TRAIN_OPTIONS)):
        predictor = seqbench.load("out", [PLUGIN])
        predictor.run.read_files()
        step_counts.add(predictor.record.outcome.steps)
        assert read_visible_files("out") == before or predictor.record.outcome.steps == 2
    assert step_counts == {1, 2}  # some writes come after the swap


@pytest.mark.usefixtures("_compute_once")
def test_run_keeps_the_earlier_runs_report_and_recipe():
    seqbench.run(TINY_RECIPE, out="out", steps=1, debug=True)
    before = read_visible_files("out")
    del before[Path(files.REPORT_MANIFEST)]
    for _ in iterate_failures(lambda: seqbench.run(TINY_RECIPE, out="out", steps=2, debug=True)):
        after = read_visible_files("out")
        for name, content in before.items():
            archived_names = [Path("earlier/1", name), Path("earlier/1/manifest.json"), Path("recipe.1.yaml")]
            assert content in map(after.get, [name, *archived_names]), name
        for run in read_results(Path("out")).runs.values():
            run.read_files()
        seqbench.make_report("out")  # no file has been disowned


@pytest.mark.usefixtures("_compute_once")
def test_predict_keeps_its_earlier_output():
    model = Path(__file__).parents[1] / "fixtures" / "format-1" / "models" / "lstm-n-to-1"
    Path("one.txt").write_text("a\n")
    Path("two.txt").write_text("a\nb\n")
    seqbench.score_file(model, "one.txt", out="out/scored.csv")
    before = read_visible_files("out")
    for _ in iterate_failures(lambda: seqbench.score_file(model, "two.txt", out="out/scored.csv")):
        assert read_visible_files("out") == before or Path("out/scored.csv").read_text().count("\n") == 3
        seqbench.score_file(model, "two.txt", out="out/scored.csv")


def test_model_that_could_not_be_stored_is_recovered_without_training(monkeypatch, capsys):
    write_synced = files._write_synced

    def fail_in_model_directory(path, content):
        if path.parent == Path("out") and files.TOKENIZER in path.name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write_synced(path, content)

    with monkeypatch.context() as patch, pytest.raises(files.WriteError, match="The new model is in"):
        patch.setattr(files, "_write_synced", fail_in_model_directory)
        seqbench.train("pairs.tsv", out="out", steps=2, **TRAIN_OPTIONS)
    seqbench.train("pairs.tsv", out="out", steps=2, **TRAIN_OPTIONS)
    assert "1 already done" in capsys.readouterr().err and not Path("out", files.TRAINING_DIRECTORY).exists()


def test_interrupted_train_resumes(monkeypatch, capsys):
    monkeypatch.setenv("SEQBENCH_CHECKPOINT_SECONDS", "0")
    monkeypatch.setenv("FAULT_DIRECTORY", ".")
    Path("interrupt-1-3").touch()
    options = TRAIN_OPTIONS | {"set": TRAIN_OPTIONS["set"] | {"faulty.fault": "interrupt"}, "steps": 4}
    with pytest.raises(KeyboardInterrupt):
        seqbench.train("pairs.tsv", out="out", **options)
    resumed = seqbench.train("pairs.tsv", out="out", **options)
    assert "Resumed at step 2." in capsys.readouterr().err
    uninterrupted = seqbench.train("pairs.tsv", out="other", **options)
    assert resumed.record.files[files.WEIGHTS] == uninterrupted.record.files[files.WEIGHTS]


@pytest.mark.parametrize("name", [files.WEIGHTS, files.TOKENIZER, files.CURVE, files.RUN])
def test_train_refuses_to_overwrite_a_file_of_the_user(name):
    Path("out").mkdir()
    shutil.copy("pairs.tsv", path := Path("out", name))
    with pytest.raises(InputError, match=f"cannot overwrite .*{name}"):
        seqbench.train(path, out="out", **TRAIN_OPTIONS)
    assert list(Path("out").iterdir()) == [path] and path.read_bytes() == Path("pairs.tsv").read_bytes()


@pytest.mark.parametrize("command", [seqbench.train, seqbench.compare])
def test_read_only_directory_is_refused_before_training(command, monkeypatch):
    def refuse(*_, **__):  # permission bits do not bind root
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    Path("out").mkdir()
    monkeypatch.setattr("seqbench.execution.runner.create_plan", pytest.fail)
    with monkeypatch.context() as patch, pytest.raises(files.WriteError, match="Read-only"):
        patch.setattr(os, "open", refuse)
        command("pairs.tsv", out="out", debug=True, **DATA_OPTIONS)


def test_comparisons_of_two_files_with_one_name_keep_both_reports():
    options = {key: value for key, value in TRAIN_OPTIONS.items() if key != "engine"}
    for name in ("a", "b"):
        Path(name).mkdir()
        Path(name, "pairs.tsv").write_text(Path("pairs.tsv").read_text().replace("0\n", f"{name}\n"))
        seqbench.compare(Path(name, "pairs.tsv"), engines=["faulty"], seeds=1, steps=1, **options)
    assert "a/pairs.tsv" in Path("results/pairs/recipe.1.yaml").read_text()
    assert "b/pairs.tsv" in Path("results/pairs/recipe.yaml").read_text()
    assert Path("results/pairs/earlier/1/report.html").is_file() and Path("results/pairs/report.html").is_file()
