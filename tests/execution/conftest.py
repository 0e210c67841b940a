import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

import seqbench
from seqbench.store import files
from seqbench.store.reading import read_results

PLUGIN = Path(__file__).parent / "plugin" / "faulty.py"
RECIPE = {
    "name": "tiny",
    "plugins": [str(PLUGIN)],
    "tasks": [
        {"name": "sort", "max_length": 4, "symbols": 6, "train_size": 200, "validation_size": 20, "test_size": 20}
    ],
    "engines": [{"name": "faulty", "width": 8}],
    "budget": {"steps": 12, "batch_size": 32},
    "training": {"dropout": 0.1, "validations": 3},
    "seeds": 2,
}


class Workspace:
    """A tiny recipe, its results directory, and fault injection for its engine."""

    def __init__(self, root):
        self.root, self.out, self.fault_directory = root, root / "out", root / "faults"
        self.recipe = dict(RECIPE)
        self.fault_directory.mkdir()
        self.processes = []

    def run(self, **options):
        return seqbench.run(self.recipe, **{"out": self.out, "debug": True} | options)

    def create_arguments(self, *options):
        (self.root / "tiny.yaml").write_text(json.dumps(self.recipe), encoding="utf-8")
        return ["run", str(self.root / "tiny.yaml"), "--out", str(self.out), *options]

    def start_process(self, *arguments, module="seqbench", directory=None):
        """A real process, in a group of its own, as a shell would start it."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        command = [sys.executable, "-m", module, *arguments]
        # A background job ignores Ctrl-C, and would pass that on.
        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            self.processes.append(psutil.Popen(command, cwd=directory or self.root, start_new_session=True, **pipes))
        finally:
            signal.signal(signal.SIGINT, before)
        return self.processes[-1]

    def inject_fault(self, *names):
        for name in names:
            (self.fault_directory / name).touch()

    def wait_until_blocked(self, unless):
        """Return the process that an injected fault has blocked."""
        self.wait_until(lambda: (self.fault_directory / "stalled").exists() or unless())
        pid = int((self.fault_directory / "stalled").read_text(encoding="utf-8"))
        (self.fault_directory / "stalled").unlink()
        return psutil.Process(pid)

    def wait_until(self, condition):
        for _ in range(6000):
            if condition():
                return
            time.sleep(0.05)
        pytest.fail("timed out after 300 s")

    def wait_until_exited(self, processes):
        def has_exited(process):
            with suppress(psutil.NoSuchProcess):
                return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
            return True

        self.wait_until(lambda: all(map(has_exited, processes)))

    def read_run(self, engine="faulty", seed=1):
        return read_results(self.out).runs["sort", engine, seed]

    def read_log(self, engine="faulty", seed=1):
        return (self.read_run(engine, seed).directory / files.LOG).read_text(encoding="utf-8")

    def get_deterministic_outputs(self, engine="faulty"):
        """For each seed, everything but timings: weights, predictions, scores and losses."""
        return {
            seed: (
                run.read_file(files.WEIGHTS),
                run.predictions(),
                run.record.outcome.model_dump(include={"scores", "best_step", "steps"}),
                [point.model_dump(exclude={"seconds"}) for point in run.curve()],
            )
            for (_, label, seed), run in read_results(self.out).runs.items()
            if label == engine
        }


def skip_rendering(patch):
    pages = dict.fromkeys(["report.html", "report.md", "results.csv"], "a page")
    patch.setattr("seqbench.report.rendering.render_report", lambda comparison: pages)
    patch.setattr("seqbench.execution.runner.measure_scaling", lambda *_: None)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    workspace = Workspace(tmp_path)
    monkeypatch.setenv("FAULT_DIRECTORY", str(workspace.fault_directory))
    skip_rendering(monkeypatch)
    yield workspace
    for process in workspace.processes:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, 9)
        process.communicate()


@pytest.fixture(scope="session")
def reference(tmp_path_factory):
    """The recipe, run once in this process without faults."""
    workspace = Workspace(tmp_path_factory.mktemp("reference"))
    with pytest.MonkeyPatch.context() as patch:
        skip_rendering(patch)
        workspace.run()
    return workspace
