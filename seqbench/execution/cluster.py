"""Runs jobs on a Dask cluster, whose machines share no file system with this one.

A Dask task is one segment of a job: it receives the run's files, trains to the next checkpoint in a worker process of
its own, and returns the files. A lost machine or an interrupted command therefore costs one segment. Dask schedules,
transfers and retries the segments.
"""

import logging
import multiprocessing
import os
import pickle
import socket
import threading
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import NamedTuple

import dask
from distributed import Client, Future, as_completed, get_worker
from filelock import BaseFileLock, FileLock, Timeout

from seqbench.data.downloads import get_cache_directory
from seqbench.data.encoding import EncodedDataset
from seqbench.errors import InputError
from seqbench.execution.preflight import PreflightError
from seqbench.execution.worker import WORKER_ENVIRONMENT, Worker, poll_workers
from seqbench.planning.job import AnyJob, Failed, Job, JobEvent, JobResult, Paused, Progress
from seqbench.registry.loader import Plugin
from seqbench.registry.sources import find_local_sources, import_file
from seqbench.store import files

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_SECONDS = 10

type FileBundle = dict[str, bytes]
"""File contents by relative path."""

_workers_by_thread: dict[int, tuple[str, Worker]] = {}
"""In a Dask worker: each thread's process, with the id of the executor that it serves."""
_workers_lock = threading.Lock()
_index_locks: list[BaseFileLock] = []


class SharedInputs(NamedTuple):
    """The inputs that many jobs have in common. They are sent once."""

    data: EncodedDataset | None
    plugin_files: FileBundle
    pretraining_files: FileBundle


class SegmentResult(NamedTuple):
    job_files: FileBundle
    removed_paths: set[str]
    seconds: float
    result: JobResult


class DaskExecutor:
    """Runs jobs on the workers of the Dask scheduler at `address`."""

    def __init__(self, address: str) -> None:
        self.address, self.executor_id = address, uuid.uuid4().hex
        self._segments: dict[Future, tuple[int, float]] = {}
        """The index of each pending segment's job, and the seconds that its earlier segments took."""
        self._shared_inputs: dict[object, Future] = {}
        try:
            self.client = Client(address, set_as_default=False, timeout=CONNECT_TIMEOUT_SECONDS)
        except (OSError, ValueError) as error:
            raise InputError(f"`scheduler={address}`: no Dask scheduler answers there ({error}).") from error

    def prepare_workers(self, jobs: Sequence[Job]) -> None:
        if jobs and not self.client.nthreads():
            logger.info("Waiting for workers to join %s.", self.address)

    def run_jobs[J: AnyJob](self, jobs: Sequence[J]) -> Iterator[tuple[J, JobEvent]]:
        futures = [self._submit_segment(job, index, 0) for index, job in enumerate(jobs)]
        for future in (pending := as_completed(futures, loop=self.client.loop)):
            index, seconds = self._segments.pop(future)
            job = jobs[index]
            try:
                segment = future.result()
            except PreflightError:
                raise
            except Exception as error:
                if future.cancelled():
                    raise InputError(f"the scheduler at {self.address} was lost. Run the command again.") from error
                yield job, Failed(f"on the cluster: {type(error).__name__}: {error}")
                continue
            _write_bundle(segment.job_files, job.options.output_directory)
            for path in segment.removed_paths:
                (job.options.output_directory / path).unlink(missing_ok=True)
            if isinstance(segment.result, Paused):
                pending.add(self._submit_segment(job, index, seconds + segment.seconds))
                yield job, Progress(segment.result.step)
            else:
                yield job, segment.result

    def close(self) -> None:
        if self.client.status == "running":
            with suppress(OSError):
                self.client.cancel(list(self._segments))
                self.client.run(_kill_workers, self.executor_id, on_error="ignore")
        self.client.close()

    def _submit_segment(self, job: AnyJob, index: int, elapsed_seconds: float) -> Future:
        directory = job.options.output_directory
        data, pretraining_path = (job.data, job.pretraining_path) if isinstance(job, Job) else (None, None)
        key = id(data), pretraining_path
        job = job.without_data() if isinstance(job, Job) else job
        # Dask warns of large tasks and recommends scattering, but scattered data is lost with its worker.
        with warnings.catch_warnings(action="ignore"):
            if key not in self._shared_inputs:
                pretraining_files = _read_bundle(directory, pretraining_path) if pretraining_path else {}
                inputs = pickle.dumps(SharedInputs(data, _bundle_plugin_files(job.plugins), pretraining_files))
                self._shared_inputs[key] = self.client.submit(pickle.loads, inputs, pure=False)
            arguments = job, self._shared_inputs[key], _read_bundle(directory, job.path), elapsed_seconds
            future = self.client.submit(_run_segment, self.executor_id, *arguments, pure=False, priority=-index)
        self._segments[future] = index, elapsed_seconds
        return future


def _run_segment(
    executor_id: str, job: AnyJob, inputs: SharedInputs, job_files: FileBundle, elapsed_seconds: float
) -> SegmentResult:
    """The Dask task."""
    worker = _get_thread_worker(executor_id)
    root = Path(get_worker().local_directory, f"seqbench-{executor_id}-{worker.index}")
    root.mkdir(exist_ok=True)
    _write_bundle(inputs.plugin_files, root)
    plugins = tuple(
        root / str(index) / plugin.name if isinstance(plugin, Path) else plugin
        for index, plugin in enumerate(job.plugins)
    )
    with TemporaryDirectory(dir=root) as name:
        directory = Path(name)
        options = replace(job.options, output_directory=directory, pause_at_checkpoint=True)
        job = replace(job, options=options, plugins=plugins)
        _write_bundle(inputs.pretraining_files | job_files, directory)
        worker.submit_job(replace(job, data=inputs.data) if isinstance(job, Job) and inputs.data else job)
        worker.elapsed_seconds = elapsed_seconds  # the time limit covers all segments
        results: list[JobResult] = []
        while not results:
            results = [event for _, event in poll_workers([worker]) if not isinstance(event, Progress)]
        new_files = _read_bundle(directory, job.path)
        seconds = worker.elapsed_seconds - elapsed_seconds
        return SegmentResult(new_files, job_files.keys() - new_files.keys(), seconds, results[0])


def _get_thread_worker(executor_id: str) -> Worker:
    multiprocessing.current_process().daemon = False  # a Dask worker is a daemon, which cannot have children
    thread_id = threading.get_ident()
    with _workers_lock:
        if thread_id not in _workers_by_thread:
            _remove_nanny_environment()
            _workers_by_thread[thread_id] = executor_id, Worker(_reserve_worker_index())
        previous_id, worker = _workers_by_thread[thread_id]
        if previous_id != executor_id:  # another command may have other plugins, so the process is restarted
            worker.kill_process()
            _workers_by_thread[thread_id] = executor_id, worker
    return worker


def _remove_nanny_environment() -> None:
    """Unset the allocator settings that Dask's nanny exported, which `Worker` would take for the user's choice."""
    for name, value in dask.config.get("distributed.nanny.pre-spawn-environ").items():
        if name in WORKER_ENVIRONMENT and os.environ.get(name) == str(value):
            del os.environ[name]


def _reserve_worker_index() -> int:
    """Lock the lowest worker index that no process on this machine holds, until exit. The index selects a GPU."""
    directory = get_cache_directory() / "workers" / socket.gethostname()
    directory.mkdir(parents=True, exist_ok=True)
    index = 0
    while True:
        with suppress(Timeout):
            lock = FileLock(directory / f"{index}.lock", thread_local=False)
            lock.acquire(blocking=False)
            _index_locks.append(lock)
            return index
        index += 1


def _kill_workers(executor_id: str) -> None:
    for owner_id, worker in list(_workers_by_thread.values()):
        if owner_id == executor_id:
            worker.kill_process()


def _bundle_plugin_files(plugins: Sequence[Plugin]) -> FileBundle:
    """Return each plugin file, with the sibling modules that it imports, in a directory named by its index."""
    bundle: FileBundle = {}
    for index, plugin in enumerate(plugins):
        if isinstance(plugin, Path):
            member, root = type("Member", (), {"__module__": import_file(plugin).__name__}), plugin.resolve().parent
            siblings = [path for path in find_local_sources(member) if path.is_relative_to(root)]
            bundle |= {f"{index}/{path.relative_to(root).as_posix()}": path.read_bytes() for path in siblings}
            bundle[f"{index}/{plugin.name}"] = plugin.read_bytes()
    return bundle


def _read_bundle(root: Path, directory: PurePosixPath) -> FileBundle:
    paths = [path for path in (root / directory).rglob("*") if path.is_file() and not path.name.startswith(".")]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _write_bundle(bundle: FileBundle, root: Path) -> None:
    for path in sorted(bundle, key=lambda path: path.endswith(files.RUN)):  # run.json marks a run as complete
        files.write_atomically(root / path, bundle[path])
