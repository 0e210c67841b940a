import os
import signal
import sys

import pytest
import torch

from seqbench.store import files
from seqbench.store.reading import read_results
from seqbench.training.step import SCHEDULES


@pytest.fixture(autouse=True)
def _checkpoint_every_step(monkeypatch):
    monkeypatch.setenv("SEQBENCH_CHECKPOINT_SECONDS", "0")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_killed_processes_resume_to_reference_outputs(workspace, reference, capsys):
    def interrupt_command(inject_fault, signal_number, whole_group):
        workspace.inject_fault(inject_fault)
        command = workspace.start_process(*workspace.create_arguments("--jobs", "1"))
        workspace.wait_until_blocked(unless=lambda: command.poll() is not None)
        descendants = command.children(recursive=True)
        (os.killpg if whole_group else os.kill)(command.pid, signal_number)
        if signal_number != signal.SIGKILL:  # the blocked worker reaches no next step, so it takes a second signal
            next(line for line in command.stderr if "Stopping after a checkpoint" in line)
            os.kill(command.pid, signal_number)
        output = command.communicate()[1]
        workspace.wait_until_exited(descendants)
        assert "Traceback" not in output
        return command.returncode

    interrupt_command("hangs-1-6", signal.SIGKILL, whole_group=False)  # mid-step, and the worker must notice by itself
    assert interrupt_command(files.CHECKPOINT, signal.SIGTERM, whole_group=True) == 143  # as Slurm does, mid-checkpoint
    assert list(workspace.out.rglob(".checkpoint.pt.*")) and not read_results(workspace.out).runs

    assert interrupt_command("hangs-2-9", signal.SIGINT, whole_group=True) == 130  # as a terminal does
    assert list(read_results(workspace.out).runs) == [("sort", "faulty", 1)]
    assert workspace.read_log().count("Resumed at step 5.") == 2

    workspace.run()
    assert "Resumed at step 8." in capsys.readouterr().err
    page = (workspace.out / "report.html").read_bytes()
    (workspace.out / "results.csv").unlink()  # so that the report is made again
    interrupt_command("report.html", signal.SIGKILL, whole_group=True)  # mid-report
    assert (workspace.out / "report.html").read_bytes() == page

    assert not workspace.run().failed
    assert workspace.get_deterministic_outputs() == reference.get_deterministic_outputs()
    assert workspace.get_deterministic_outputs()[1] != workspace.get_deterministic_outputs()[2]
    assert not [*workspace.out.rglob("*partial"), *workspace.out.rglob(files.CHECKPOINT)]


def interrupt_at(workspace, *steps):
    for step in steps:
        workspace.inject_fault(f"interrupt-1-{step}")
        with pytest.raises(KeyboardInterrupt):
            workspace.run()


@pytest.fixture
def run_uninterrupted(workspace):
    """Sets the training settings, and returns the outputs of an uninterrupted run."""

    def run(lr=0.01, **training):
        engines = [{"name": "faulty", "width": 8, "fault": "interrupt", "lr": lr}]
        workspace.recipe |= {"seeds": 1, "engines": engines, "training": workspace.recipe["training"] | training}
        workspace.run()
        expected, workspace.out = workspace.get_deterministic_outputs(), workspace.root / "again"
        return expected

    return run


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_resume_is_exact_across_validations_and_epochs(workspace, run_uninterrupted, precision, capsys):
    workspace.recipe["budget"] = {"steps": 75, "batch_size": 32}  # so that a curve's point spans several steps
    expected, handler = run_uninterrupted(precision=precision), signal.getsignal(signal.SIGINT)
    interrupt_at(workspace, 3, 26, 75)
    workspace.run()
    assert workspace.get_deterministic_outputs() == expected
    assert "Resumed at step 74." in capsys.readouterr().err
    assert signal.getsignal(signal.SIGINT) == handler


def test_run_interrupted_in_evaluation_takes_no_more_steps(workspace, run_uninterrupted, monkeypatch):
    workspace.recipe["budget"] = {"steps": 40, "batch_size": 1}
    expected = run_uninterrupted(lr=1, patience=1, validations=40)
    assert expected[1][2]["steps"] < 40
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("seqbench.evaluation.evaluator.Evaluator.evaluate", lambda self, include_test: 1 / 0)
        workspace.run()
    workspace.run()
    assert workspace.get_deterministic_outputs() == expected


class MaliciousPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("corruption", ["a flipped bit", "code"])
def test_corrupt_checkpoint_is_ignored(workspace, run_uninterrupted, corruption, capsys):
    expected = run_uninterrupted()
    interrupt_at(workspace, 6)
    (path,) = workspace.out.rglob(files.CHECKPOINT)
    if corruption == "code":
        torch.save({"model": MaliciousPickle(workspace.root / "ran")}, path)
    else:
        content = bytearray(path.read_bytes())
        bias = torch.load(path, weights_only=True)["state_dict"]["model.engine.mix.bias"]
        content[content.index(bias.numpy().tobytes()) + 2] ^= 1
        path.write_bytes(content)
    workspace.run()
    assert "The checkpoint is corrupt" in capsys.readouterr().err
    assert workspace.get_deterministic_outputs() == expected and not (workspace.root / "ran").exists()


def test_tensorboard_gets_each_point_once_after_a_resume(workspace, run_uninterrupted):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    run_uninterrupted()
    workspace.inject_fault("interrupt-1-7")
    with pytest.raises(KeyboardInterrupt):
        workspace.run(logger="tensorboard")
    workspace.run(logger="tensorboard")
    logged = (
        events.EventAccumulator(str(workspace.read_run().directory / files.TENSORBOARD)).Reload().Scalars("train_loss")
    )
    curve = workspace.read_run().curve()
    assert [event.step for event in logged] == [point.step for point in curve]
    assert [event.value for event in logged] == pytest.approx([point.train_loss for point in curve])


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
def test_resume_is_exact_for_every_optimizer_and_schedule(workspace, run_uninterrupted, optimizer, schedule, capsys):
    expected = run_uninterrupted(optimizer=optimizer, schedule=schedule)
    interrupt_at(workspace, 5, 7)  # from the checkpoint at a validation, and from one between two
    workspace.run()
    assert workspace.get_deterministic_outputs() == expected
    assert "Resumed at step 6." in capsys.readouterr().err


def test_resume_is_exact_with_accumulation_and_a_stateful_callback(workspace, run_uninterrupted):
    stopping = {"monitor": "validation_loss", "patience": 3, "min_delta": 100}
    workspace.recipe["callbacks"] = [{"class_path": "lightning.pytorch.callbacks.EarlyStopping", "init_args": stopping}]
    expected = run_uninterrupted(accumulation=2, validations=6)
    assert expected[1][2]["steps"] == 8  # the first validation, and three without improvement
    interrupt_at(workspace, 4, 5, 10, 13)  # the engine counts micro-batches
    workspace.run()
    assert workspace.get_deterministic_outputs() == expected
