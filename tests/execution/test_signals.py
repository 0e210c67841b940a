"""Ctrl-C and SIGTERM during training, and the spacing of checkpoints."""

import signal
import sys
from itertools import pairwise
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from seqbench.store import files
from seqbench.training.callbacks import CheckpointCallback


@pytest.fixture(autouse=True)
def _handle_sigint():
    """A background job ignores SIGINT."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def set_fault(workspace, fault, step):
    workspace.recipe |= {"seeds": 1, "engines": [{"name": "faulty", "width": 8, "fault": fault}]}
    workspace.inject_fault(f"{fault}-1-{step}")


@pytest.mark.parametrize("step", [6, 8, 12], ids=["between validations", "before a validation", "last"])
def test_signal_saves_the_current_step_and_resumes_exactly(workspace, reference, step, capsys):
    set_fault(workspace, "sigint", step)
    with pytest.raises(KeyboardInterrupt):
        workspace.run()
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    workspace.run()
    assert f"Resumed at step {step}." in capsys.readouterr().err
    assert workspace.get_deterministic_outputs()[1] == reference.get_deterministic_outputs()[1]


def test_second_signal_stops_without_a_checkpoint(workspace):
    set_fault(workspace, "two-sigints", 6)
    with pytest.raises(KeyboardInterrupt):
        workspace.run()
    assert not list(workspace.out.rglob(files.CHECKPOINT))
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_worker_saves_a_checkpoint_when_its_process_group_is_terminated(workspace, capsys):
    set_fault(workspace, "group-sigterm", 6)
    command = workspace.start_process(*workspace.create_arguments())
    output = command.communicate()[1]
    assert command.returncode == 143 and "Run the same command to resume" in output and "Traceback" not in output
    workspace.run()
    assert "Resumed at step 6." in capsys.readouterr().err


def test_closed_standard_error_does_not_stop_a_run(workspace, monkeypatch):
    monkeypatch.setattr(sys.stderr, "write", Mock(side_effect=BrokenPipeError))
    assert not workspace.run(seeds=1, steps=1).failed


@pytest.mark.parametrize(("cost_seconds", "expected_gap"), [(0, 30), (1, 30), (6, 120)])
def test_checkpoints_take_at_most_a_twentieth_of_the_time(cost_seconds, expected_gap, tmp_path, monkeypatch):
    clock, save_times = SimpleNamespace(seconds=0), []
    monkeypatch.setattr("seqbench.training.callbacks.time", SimpleNamespace(monotonic=lambda: clock.seconds))

    def save_checkpoint(*_, **__):
        save_times.append(clock.seconds)
        clock.seconds += cost_seconds

    trainer = SimpleNamespace(global_step=1, is_last_batch=False, should_stop=False, save_checkpoint=save_checkpoint)
    history = SimpleNamespace(state=SimpleNamespace(is_finished=False))
    callback = CheckpointCallback(history, tmp_path / files.CHECKPOINT, 30, pause=False)
    while clock.seconds < 600:
        clock.seconds += 1
        callback.on_train_batch_end(trainer, None, None, SimpleNamespace(step=0))
    assert {end - start - cost_seconds for start, end in pairwise(save_times)} == {expected_gap}
