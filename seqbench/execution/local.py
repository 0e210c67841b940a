"""The `Executor` interface, and the executors that use this machine."""

import logging
import random
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Protocol, cast

import psutil
lazy import numpy as np
lazy import torch

from seqbench.execution.worker import Worker, poll_workers
from seqbench.planning.job import AnyJob, Finished, Job, JobEvent, Progress
from seqbench.store.records import RunRecord, RunSpec
from seqbench.training.hardware import BYTES_PER_PARAMETER, get_cpu_count, get_total_memory
lazy from seqbench.execution.pipeline import redirect_to_log, run_job
lazy from seqbench.registry.loader import Registry

logger = logging.getLogger(__name__)

STOP_TIMEOUT_SECONDS = 120
"""A worker that is asked to stop is killed if it takes longer than this to save its checkpoint."""

_PROCESS_BYTES = 500_000_000
_BYTES_PER_ACTIVATION = 400
"""For each position in a batch and each unit of width: what a few layers keep for the backward pass."""
_MAX_RUNS_PER_GPU = 4


class Executor(Protocol):
    """Runs jobs somewhere, and leaves the files of each in its `directory`."""

    def prepare_workers(self, jobs: Sequence[Job]) -> None:
        """Get ready for `jobs`, without starting any."""

    def run_jobs[J: AnyJob](self, jobs: Sequence[J]) -> Iterator[tuple[J, JobEvent]]:
        """Start `jobs` in order. Each yields any number of `Progress` events, and then its result."""

    def close(self) -> None:
        """Stop the jobs that are still running. It may be called twice."""


class LocalExecutor:
    """Runs jobs in worker processes, at most `max_jobs` at a time."""

    def __init__(self, max_jobs: int | None) -> None:
        self.limits = ResourceLimits(max_jobs)
        self.workers: list[Worker] = []

    def start_workers(self, count: int) -> None:
        """Start workers until there are `count`. They import torch while this process does other work."""
        self.workers += [Worker(index) for index in range(len(self.workers), count)]

    def prepare_workers(self, jobs: Sequence[Job]) -> None:
        specs, count = [job.spec for job in jobs], 0
        while count < len(specs) and self.limits.can_run_together(specs[: count + 1]):
            count += 1
        self.start_workers(count)

    def run_jobs[J: AnyJob](self, jobs: Sequence[J]) -> Iterator[tuple[J, JobEvent]]:
        queue = deque(jobs)
        while queue or self._get_running_specs():
            while queue and self.limits.can_run_together([*self._get_running_specs(), queue[0].spec]):
                self.start_workers(len(self._get_running_specs()) + 1)
                next(worker for worker in self.workers if not worker.job).submit_job(queue.popleft())
            for job, event in poll_workers(self.workers):
                if isinstance(event, Finished):
                    self.limits.record_peak_memory(event.record)
                yield cast(J, job), event

    def close(self) -> None:
        """Let each run save a checkpoint at its next step. A `KeyboardInterrupt` meanwhile kills them at once."""
        try:
            if busy_workers := [worker for worker in self.workers if isinstance(worker.job, Job)]:
                for worker in busy_workers:
                    worker.request_stop()
                logger.info("Stopping after a checkpoint at the next step; Ctrl-C stops at once.")
                deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
                for worker in busy_workers:
                    worker.wait_for_exit(deadline)
        finally:
            while self.workers:
                self.workers.pop().kill_process()

    def _get_running_specs(self) -> list[RunSpec]:
        return [worker.job.spec for worker in self.workers if worker.job]


class InProcessExecutor:
    """Runs jobs in the calling process: for `debug`, and for classes that a worker cannot import."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    def run_jobs[J: AnyJob](self, jobs: Sequence[J]) -> Iterator[tuple[J, JobEvent]]:
        for job in jobs:
            yield job, Progress()
            with preserve_global_state(), nullcontext() if job.options.debug else redirect_to_log(job.directory):
                result = run_job(job, 0, lambda step: None, self.registry)
            yield job, result


class ResourceLimits:
    """Decides which runs fit this machine together. `max_jobs` replaces the limits of cores and GPUs, not of memory."""

    def __init__(self, max_jobs: int | None) -> None:
        self.max_jobs, self.cpu_count = max_jobs, get_cpu_count()
        self.memory_bytes = min(psutil.virtual_memory().available, get_total_memory() - _PROCESS_BYTES)
        self._peak_bytes_by_task: dict[str, float] = {}

    def can_run_together(self, specs: Sequence[RunSpec]) -> bool:
        """Return whether the runs `specs` fit. A single run always does."""
        if len(specs) == 1:
            return True
        if sum(map(self._estimate_memory, specs)) > self.memory_bytes:
            return False
        if self.max_jobs:
            return len(specs) <= self.max_jobs
        if specs[0].device == "cuda" and len(specs) > _MAX_RUNS_PER_GPU * torch.cuda.device_count():
            return False
        return sum(spec.training.threads or 1 for spec in specs) <= self.cpu_count

    def record_peak_memory(self, record: RunRecord) -> None:
        """Raise the memory estimate for the other runs of `record`'s task to its measured peak."""
        if record.outcome and record.device == "cpu":
            label, peak_bytes = record.task.label, record.outcome.peak_memory_mb * 1e6
            self._peak_bytes_by_task[label] = max(self._peak_bytes_by_task.get(label, 0), peak_bytes)

    def _estimate_memory(self, spec: RunSpec) -> float:
        budget = spec.task.protocol.budget
        position_count = budget.batch_tokens or (budget.batch_size or 64) * spec.task.longest_trained
        activation_bytes = _BYTES_PER_ACTIVATION * position_count * spec.width
        estimate = _PROCESS_BYTES + BYTES_PER_PARAMETER * spec.parameters + activation_bytes
        return max(estimate, self._peak_bytes_by_task.get(spec.task.label, 0))


@contextmanager
def preserve_global_state() -> Iterator[None]:
    """Restore the caller's thread count, TF32 settings and random generators on exit."""
    thread_count, python_state, numpy_state = torch.get_num_threads(), random.getstate(), np.random.get_state()
    tf32_settings = torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.set_num_threads(thread_count)
        torch.backends.cudnn.allow_tf32, torch.backends.cuda.matmul.allow_tf32 = tf32_settings
        random.setstate(python_state)
        np.random.set_state(numpy_state)
