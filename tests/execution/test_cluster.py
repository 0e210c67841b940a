import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from seqbench.errors import InputError
from seqbench.store import files

distributed = pytest.importorskip("distributed")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
def test_cluster_with_lost_worker_matches_local_scores(workspace, reference, monkeypatch):
    monkeypatch.setenv("SEQBENCH_CHECKPOINT_SECONDS", "0")
    private = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with distributed.LocalCluster(n_workers=0, **private) as cluster, ThreadPoolExecutor(1) as thread:
        address, workers = cluster.scheduler_address, []
        for directory in (workspace.root / "one", workspace.root / "two"):
            directory.mkdir()
            options = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0 --nthreads 1 --local-directory ."
            workers.append(
                workspace.start_process("worker", address, *options.split(), module="dask", directory=directory)
            )
        workspace.wait_until(lambda: len(cluster.scheduler.workers) == 2)

        workspace.inject_fault("hangs-1-7")
        results = thread.submit(workspace.run, debug=False, scheduler=address)
        training = workspace.wait_until_blocked(unless=results.done)
        copied_modules = list(workspace.root.glob("*/**/fault_injection.py"))  # the module that the plugin imports
        (lost_worker,) = (worker for worker in workers if training in worker.children(recursive=True))
        os.killpg(lost_worker.pid, signal.SIGKILL)
        assert not results.result().failed and copied_modules

    assert workspace.get_deterministic_outputs() == reference.get_deterministic_outputs()
    assert workspace.read_log().count("Resumed at step 6.") == 1  # the lost segment was redone from its checkpoint
    assert not list(workspace.out.rglob(files.CHECKPOINT))


def test_unreachable_scheduler_raises_input_error(workspace, monkeypatch):
    monkeypatch.setattr("seqbench.execution.cluster.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="no Dask scheduler answers"):
            workspace.run(debug=False, scheduler=f"127.0.0.1:{closed.getsockname()[1]}")


@pytest.mark.parametrize(("inherited", "expected"), [("65536", None), ("1000000", "1000000")])
def test_only_the_nannys_allocator_setting_is_removed(monkeypatch, inherited, expected):
    from seqbench.execution import cluster

    monkeypatch.setattr(os, "environ", {"MALLOC_TRIM_THRESHOLD_": inherited})
    cluster._remove_nanny_environment()
    assert os.environ.get("MALLOC_TRIM_THRESHOLD_") == expected


def test_worker_index_differs_from_those_of_other_processes(monkeypatch, tmp_path):
    from seqbench.execution import cluster

    monkeypatch.setenv("SEQBENCH_CACHE", str(tmp_path))
    monkeypatch.setattr(cluster, "_index_locks", [])
    assert [cluster._reserve_worker_index() for _ in range(2)] == [0, 1]
    cluster._index_locks[0].release()  # as when its process exits
    code = "import sys, filelock; lock = filelock.FileLock(sys.argv[1]); lock.acquire(); print(flush=True); input()"
    command = [sys.executable, "-c", code, cluster._index_locks[0].lock_file]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        assert cluster._reserve_worker_index() == 2
        process.communicate("\n")
    assert cluster._reserve_worker_index() == 0
