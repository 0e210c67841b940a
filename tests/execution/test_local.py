import sys

import psutil
import pytest
from click.testing import CliRunner

from seqbench.cli import main
from seqbench.execution.local import ResourceLimits
from seqbench.training.hardware import get_total_memory

ERRORS = {
    "raises": "ZeroDivisionError",
    "nan": "diverged to nan by step 4",
    "memory": "out of memory",
    "exits": "SystemExit",
    "killed": "signal 9",
    "hangs": "time_limit=12 s",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_failures_are_isolated_and_retried(workspace, reference):
    entries = [{"name": "faulty", "label": fault, "fault": fault, "width": 8} for fault in ERRORS]
    workspace.recipe["engines"] = [{"name": "faulty", "fault": "killed", "width": 9}, *entries]
    workspace.inject_fault("killed-at-once")  # so the first engine does not survive its checks
    workspace.inject_fault(*(f"{fault}-{2 if fault in ('killed', 'hangs') else 1}-3" for fault in ERRORS))
    result = CliRunner().invoke(main, workspace.create_arguments("--jobs", "2", "--time-limit", "12"))
    assert result.exit_code == 1 and result.stdout.count("FAILED") == len(ERRORS) + 1, result.output
    assert all("checks before training: its process" in workspace.read_log(seed=seed) for seed in (1, 2))
    for fault, error in ERRORS.items():
        failed, unaffected = (2, 1) if fault in ("killed", "hangs") else (1, 2)
        assert error in workspace.read_run(fault, failed).record.error
        assert "fault injected" in workspace.read_log(fault, failed) and error in workspace.read_log(fault, failed)
        assert workspace.read_run(fault, failed).record.diverged == (fault == "nan")
        assert workspace.read_run(fault, unaffected).record.status == "done"
    assert "in block_process" in workspace.read_log("hangs", 2)  # where it hung
    assert not [child for child in psutil.Process().children() if "popen_loky" in " ".join(child.cmdline())]

    result = CliRunner().invoke(main, workspace.create_arguments("--debug"))
    assert result.exit_code == 0 and "8 to do again: it failed last time" in result.stderr
    # Half of these came from two workers side by side, each after other runs.
    assert all(workspace.get_deterministic_outputs(fault) == reference.get_deterministic_outputs() for fault in ERRORS)


def test_cores_and_memory_limit_concurrency(reference):
    run = reference.read_run().record

    def get_max_concurrency(limits, run):
        return max(count for count in range(1, 20) if limits.can_run_together([run] * count))

    limits = ResourceLimits(max_jobs=None)
    limits.cpu_count, limits.memory_bytes = 8, 64e9
    assert get_max_concurrency(limits, run) == 8
    assert (
        get_max_concurrency(limits, run.model_copy(update={"training": run.training.model_copy(update={"threads": 3})}))
        == 2
    )
    assert get_max_concurrency(limits, run.model_copy(update={"parameters": 10**9})) == 2
    assert get_max_concurrency(limits, run.model_copy(update={"parameters": 10**12})) == 1
    limits.max_jobs = 12
    assert get_max_concurrency(limits, run) == 12
    limits.record_peak_memory(
        run.model_copy(update={"outcome": run.outcome.model_copy(update={"peak_memory_mb": 20_000})})
    )
    assert get_max_concurrency(limits, run) == 3


@pytest.mark.parametrize(
    ("line", "limit"),
    [("0::/job/step", "job/memory.max"), ("0::/", "memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")],
)
def test_cgroup_memory_limit_is_detected(tmp_path, line, limit):
    for name, content in {"cgroup": line, "job/step/memory.max": "max", limit: "123456"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content + "\n", encoding="utf-8")
    assert get_total_memory(tmp_path, tmp_path / "cgroup") == 123456
    assert get_total_memory(tmp_path / "none", tmp_path / "none") == psutil.virtual_memory().total
