"""Decides which jobs run, and where; and stores the failure of a job that could not store its own result."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import PurePosixPath

from seqbench.execution.cache import RunCache
from seqbench.execution.local import Executor, InProcessExecutor
from seqbench.execution.preflight import get_preflight_key, run_preflight_job
from seqbench.execution.progress import ProgressDisplay, format_result
from seqbench.planning.job import AnyJob, Failed, Finished, Job, JobEvent, Progress
from seqbench.registry.loader import Registry
from seqbench.store import files
from seqbench.store.records import RunRecord
from seqbench.store.writing import write_run

logger = logging.getLogger(__name__)


class Scheduler:
    """Runs jobs on `executor`, reusing stored runs and checking each engine once. `name` labels the progress lines."""

    def __init__(self, executor: Executor, registry: Registry, name: str) -> None:
        self.executor, self.name = executor, name
        self.in_process_executor = InProcessExecutor(registry)
        self.records: dict[PurePosixPath, RunRecord] = {}
        """The record of each job that has finished or failed, by `Job.path`."""
        self._passed_preflight_keys: set[tuple] = set()

    def run_jobs(self, jobs: Sequence[Job]) -> list[RunRecord]:
        """Return the record of each job: the stored one if there is one, or else that of a new run."""
        if jobs:
            self.execute_jobs(self.prepare_jobs(jobs))
        return [self.records[job.path] for job in jobs]

    def prepare_jobs(self, jobs: Sequence[Job]) -> list[Job]:
        """Reuse the stored runs among `jobs`, check the engines of the others, and return those to execute."""
        cache = RunCache(jobs[0].options.output_directory)
        self.records |= {job.path: record for job in jobs if (record := cache.reuse_run(job))}
        pending = [job for job in jobs if job.path not in self.records]
        kind = "pretraining runs" if jobs[0].is_pretraining else "trials" if jobs[0].spec.trial else "runs"
        logger.info("%s: %d %s, %d already done.", self.name, len(jobs), kind, len(jobs) - len(pending))
        for reason, count in Counter(filter(None, map(cache.get_rerun_reason, pending))).items():
            logger.info("  %d to do again: %s.", count, reason)

        self.executor.prepare_workers([job for job in pending if not _requires_main_process(job)])
        for job in pending:
            with files.translate_write_errors(job.directory):
                (job.directory / files.RUN).unlink(missing_ok=True)  # a failed or corrupt run
        self._run_preflight_checks(pending)
        return [job for job in pending if job.path not in self.records]

    def execute_jobs(self, jobs: Sequence[Job], on_first_seeds: Callable[[], None] | None = None) -> None:
        """Train `jobs`. `on_first_seeds` is called when those with seed 1 have ended, if others remain."""
        first_seed_paths = {job.path for job in jobs if job.spec.seed == 1}
        with ProgressDisplay(jobs) as display:
            for job, event in self._dispatch(jobs):
                if isinstance(event, Progress):
                    display.show_step(job, event.step)
                    continue
                assert isinstance(event, Finished | Failed)
                self.records[job.path] = event.record if isinstance(event, Finished) else _store_failure(job, event)
                display.show_result(job, self.records[job.path])
                if job.path in first_seed_paths:
                    first_seed_paths.remove(job.path)
                    if on_first_seeds and not first_seed_paths and display.ended_count < len(jobs):
                        on_first_seeds()

    def _run_preflight_checks(self, jobs: Sequence[Job]) -> None:
        """A failed check raises `PreflightError`. An engine that crashes or hangs fails only its own jobs."""
        groups: dict[tuple, list[Job]] = {}
        for job in jobs:
            if (key := get_preflight_key(job.spec)) not in self._passed_preflight_keys:
                groups.setdefault(key, []).append(job)
        for key, group in groups.items():
            failure, log = run_preflight_job(group, self._dispatch)
            if failure is None:
                self._passed_preflight_keys.add(key)
                continue
            for job in group:
                files.write_atomically(job.directory / files.LOG, log)
                self.records[job.path] = _store_failure(job, Failed(f"in the checks before training: {failure.error}"))
                logger.info("%s: %s", job.title, format_result(self.records[job.path], job.directory))

    def _dispatch[J: AnyJob](self, jobs: Sequence[J]) -> Iterator[tuple[J, JobEvent]]:
        yield from self.executor.run_jobs([job for job in jobs if not _requires_main_process(job)])
        yield from self.in_process_executor.run_jobs([job for job in jobs if _requires_main_process(job)])


def _requires_main_process(job: AnyJob) -> bool:
    return job.options.debug or not job.is_importable


def _store_failure(job: Job, failure: Failed) -> RunRecord:
    record = RunRecord.from_spec(job.spec, status="failed", error=failure.error, diverged=failure.diverged)
    record = write_run(job.directory, record, {})
    with files.translate_write_errors(path := job.directory / files.LOG), path.open("a", encoding="utf-8") as log:
        log.write(f"Failed: {failure.error}\n")
    return record
