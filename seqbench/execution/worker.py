"""A worker process, and its parent's handle on it. A job that hangs or crashes costs only that process."""

import ctypes
import faulthandler
import gc
import os
import pickle
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib import import_module
from multiprocessing import Pipe
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from threading import Thread

import psutil
from loky.backend.process import LokyProcess

from seqbench.errors import InputError
from seqbench.planning.job import AnyJob, Failed, Job, JobEvent, Progress
lazy from seqbench.execution.pipeline import redirect_to_log, run_job

STALL_TIMEOUT_SECONDS = 3600
"""Without a time limit, a job fails when it reports no progress for this long."""

WORKER_ENVIRONMENT = {
    # glibc would return each large tensor to the system, and page-fault it in again at the next step.
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    # A thread that spins while another is descheduled makes a run ten times slower on a busy machine.
    "GOMP_SPINCOUNT": "10000",
    "KMP_BLOCKTIME": "1",
    "OPENBLAS_NUM_THREADS": "1",
}

_MAX_POLL_GAP_SECONDS = 2
"""A longer gap between two polls is a suspended machine or process, and does not count towards a timeout."""


@dataclass(frozen=True)
class _Aborted:
    """The job raised an error that stops the whole command."""

    error: InputError


type _Message = JobEvent | _Aborted
"""What a worker sends: `Progress` as a job starts and trains, and then one other message."""


class Worker:
    """A process that runs one job at a time. `index` selects its GPU."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.job: AnyJob | None = None
        """None while the worker is idle."""
        self._cached_data: object = None
        self._spawn_process()

    def submit_job(self, job: AnyJob) -> None:
        if not self._process.is_alive():
            self._spawn_process()
        self.job, self._last_poll_time = job, time.monotonic()
        self._has_started, self.elapsed_seconds, self._silent_seconds = False, 0.0, 0.0
        if isinstance(job, Job):  # the process keeps the last dataset, so that it is not sent again
            is_cached, self._cached_data = job.data is self._cached_data, job.data
            job = job.without_data() if is_cached else job
        with suppress(OSError):  # if the process has just died, `poll_events` reports it
            self._connection.send(job)

    def poll_events(self) -> Iterator[JobEvent]:
        """Yield the current job's events since the last call."""
        while self.job and (self._connection.poll() or not self._process.is_alive()):
            message = self._receive_message()
            self._has_started, self._silent_seconds = True, 0.0
            if not isinstance(message, Progress):
                self.job = None
            if isinstance(message, _Aborted):
                raise message.error
            yield message
        if self.job and (error := self._check_timeout(self.job.options.time_limit)):
            self.job = None
            self.kill_process()
            yield Failed(error)

    def request_stop(self) -> None:
        """Ask the process to exit: after its next step and a checkpoint if it is training, and otherwise at once."""
        if self._process.is_alive():
            with suppress(OSError):
                os.kill(self._process.pid, signal.SIGTERM)

    def wait_for_exit(self, deadline: float) -> None:
        """Wait until the process has exited, or `time.monotonic()` has reached `deadline`."""
        wait([self._process.sentinel], max(0, deadline - time.monotonic()))

    def kill_process(self) -> None:
        """Kill the process and its children. Every write is atomic, so this is safe at any moment."""
        if self._process.is_alive():
            with suppress(psutil.Error):
                process = psutil.Process(self._process.pid)
                for member in (process, *process.children(recursive=True)):
                    member.kill()
            self._process.join()

    def _spawn_process(self) -> None:
        # Unlike multiprocessing's, loky's processes take an environment and do not import the caller's script.
        self._connection, child_connection = Pipe()
        environment = {name: os.environ.get(name, value) for name, value in WORKER_ENVIRONMENT.items()}
        self._process = LokyProcess(target=serve_jobs, args=(child_connection, self.index), env=environment)
        self._process.start()
        child_connection.close()
        self._cached_data = None

    def _receive_message(self) -> _Message:
        with suppress(EOFError, OSError):
            if self._connection.poll():
                return self._connection.recv()
        self._process.join(1)
        failure = Failed(_format_exit_code(self._process.exitcode))
        self.kill_process()
        return failure

    def _check_timeout(self, time_limit: float | None) -> str | None:
        previous_time, self._last_poll_time = self._last_poll_time, time.monotonic()
        seconds = min(self._last_poll_time - previous_time, _MAX_POLL_GAP_SECONDS)
        self._silent_seconds += seconds
        if self._has_started:
            self.elapsed_seconds += seconds
        if time_limit and self._has_started:
            return f"run exceeded time_limit={time_limit:g} s" if self.elapsed_seconds > time_limit else None
        is_stalled = self._silent_seconds > STALL_TIMEOUT_SECONDS
        return f"run took no step for {STALL_TIMEOUT_SECONDS:,} s" if is_stalled else None


def poll_workers(workers: Sequence[Worker]) -> Iterator[tuple[AnyJob, JobEvent]]:
    """Wait briefly for a message from any busy worker, and yield the events of all."""
    wait([worker._connection for worker in workers if worker.job], timeout=0.25)
    for worker in workers:
        if job := worker.job:
            yield from ((job, event) for event in worker.poll_events())


def serve_jobs(connection: Connection, worker_index: int) -> None:
    """The main loop of a worker process. It runs many jobs, so that torch and Lightning are imported once."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    signal.signal(signal.SIGTERM, lambda *_: os._exit(143))  # training defers it until after a checkpoint
    queue: SimpleQueue[bytes] = SimpleQueue()
    Thread(target=_receive_jobs, args=(connection, queue), daemon=True).start()
    _import_training_modules()
    faulthandler.enable(2)
    data = None
    while True:
        job = pickle.loads(queue.get())
        if isinstance(job, Job):
            job = replace(job, data=data) if data and not job.data else job
            data = job.data
        _limit_kernel_cache(job.spec.parameters)
        message: _Message
        try:
            with redirect_to_log(job.directory) as log:
                for descriptor in (1, 2):  # for the output of C code, and the stack trace of a crash
                    os.dup2(log.fileno(), descriptor)
                if time_limit := job.options.time_limit:
                    faulthandler.dump_traceback_later(0.95 * time_limit, file=2)
                connection.send(Progress())
                message = run_job(job, worker_index, lambda step: connection.send(Progress(step)))
        except InputError as error:
            message = _Aborted(error)
        connection.send(message)
        faulthandler.cancel_dump_traceback_later()
        _release_memory()


def _receive_jobs(connection: Connection, queue: SimpleQueue[bytes]) -> None:
    """The pipe closes when the parent exits, however it exits, and this process exits with it."""
    with suppress(EOFError, OSError):
        while True:
            queue.put(connection.recv_bytes())
    os._exit(1)


def _import_training_modules() -> None:
    """Lightning imports torchmetrics, which would import matplotlib and transformers: defer those."""
    gc.disable()  # the imports create a million objects that never become garbage
    import_module("torch")
    sys.set_lazy_imports_filter(
        lambda importer, name, _: (
            str(importer).startswith("torchmetrics") and name.partition(".")[0] in ("matplotlib", "transformers")
        )
    )
    sys.set_lazy_imports("all")
    import_module("torchmetrics")
    sys.set_lazy_imports("normal")
    sys.set_lazy_imports_filter(None)
    import_module("seqbench.execution.pipeline")
    gc.freeze()
    gc.enable()


def _limit_kernel_cache(parameter_count: int) -> None:
    """oneDNN caches 1,024 compiled kernels of 0.7 MB each. A large model needs that memory, and loses little by
    recompiling some. The variables are read once, so a worker's first job sets them."""
    capacity = 1024 if parameter_count < 1_000_000 else 768 if parameter_count < 3_000_000 else 256
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(capacity))


def _release_memory() -> None:
    """Keep one run's memory out of the next run's peak."""
    gc.collect()
    if sys.platform == "linux":
        with suppress(AttributeError):  # only glibc has malloc_trim
            ctypes.CDLL(None).malloc_trim(0)


def _format_exit_code(code: int | None) -> str:
    if code is None or code >= 0:
        return f"its process exited with code {code}"
    hint = ", perhaps for lack of memory" if code == -9 else ""
    return f"its process was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
