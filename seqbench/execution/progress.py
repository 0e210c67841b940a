"""Progress: live bars on a terminal, one updated display in a notebook, and log lines elsewhere."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn
lazy from IPython.display import DisplayHandle, display

from seqbench.formatting import escape_control_characters
from seqbench.planning.job import Job
from seqbench.store import files
from seqbench.store.records import RunRecord

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 30
"""Without a terminal, the longest time between two progress lines."""


class ProgressDisplay:
    """A context manager that shows the progress of `jobs`, with an estimate of the remaining time."""

    def __init__(self, jobs: Sequence[Job]) -> None:
        console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)
        # A notebook passes for a terminal, but stores every frame that is written to its standard error.
        self._is_notebook = Console().is_jupyter
        self._notebook_display: DisplayHandle | None = None
        self.is_live = console.is_terminal and not (self._is_notebook or any(job.options.debug for job in jobs))
        columns = TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[note]}")
        self._bars = Progress(*columns, console=console, transient=True, disable=not self.is_live)
        self.job_count, self.ended_count = len(jobs), 0
        self._total_work = sum(job.step_count * job.spec.parameters for job in jobs)
        self._ended_work = 0.0
        self._running_work: dict[PurePosixPath, float] = {}
        self._resumed_work: dict[PurePosixPath, float] = {}
        self._job_bars: dict[PurePosixPath, TaskID] = {}
        self._total_bar = self._bars.add_task("starting", total=self._total_work, note="")
        self._start_time: float | None = None
        self._last_log_time = time.monotonic()

    def __enter__(self) -> Self:
        if self.is_live:
            self._bars.start()
        elif self._is_notebook and self.job_count:
            self._notebook_display = display({"text/plain": "starting"}, raw=True, display_id=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_live:
            self._bars.stop()

    def show_step(self, job: Job, step: int) -> None:
        self._start_time = self._start_time or time.monotonic()
        if job.path not in self._job_bars:
            self._job_bars[job.path] = self._bars.add_task(escape_control_characters(job.title), note="")
        self._running_work[job.path] = step * job.spec.parameters
        if step:  # the work before a job's first report may come from a checkpoint, so it is left out of the rate
            self._resumed_work.setdefault(job.path, self._running_work[job.path])
        note = f"step {step:,} of {job.step_count:,}"
        self._bars.update(self._job_bars[job.path], total=job.step_count, completed=step, note=note)
        if not (self.is_live or self._is_notebook) and time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._log_line(f"{job.title}: {note}")
        self._update_total_bar()

    def show_result(self, job: Job, record: RunRecord) -> None:
        if job.path in self._job_bars:
            self._bars.remove_task(self._job_bars.pop(job.path))
        self._running_work.pop(job.path, None)
        self.ended_count += 1
        self._ended_work += job.step_count * job.spec.parameters
        self._log_line(f"[{self.ended_count}/{self.job_count}] {job.title}: {format_result(record, job.directory)}")
        self._update_total_bar()

    @property
    def _completed_work(self) -> float:
        return self._ended_work + sum(self._running_work.values())

    def _update_total_bar(self) -> None:
        description, note = f"{self.ended_count} of {self.job_count} runs", self._format_remaining_time()
        self._bars.update(self._total_bar, description=description, completed=self._completed_work, note=note)
        if self._notebook_display:
            lines = (f"{bar.description}  {bar.fields['note']}".strip() for bar in self._bars.tasks)
            self._notebook_display.update({"text/plain": "\n".join(lines)}, raw=True)

    def _format_remaining_time(self) -> str:
        seconds = time.monotonic() - (self._start_time or time.monotonic())
        new_work = self._completed_work - sum(self._resumed_work.values())
        if new_work <= 0 or seconds < 2 or self.ended_count == self.job_count:
            return ""
        minutes, seconds = divmod(round((self._total_work - self._completed_work) * seconds / new_work), 60)
        return f"about {minutes}:{seconds:02} left"

    def _log_line(self, text: str) -> None:
        self._last_log_time = time.monotonic()
        remaining = "" if self.is_live or self._is_notebook else self._format_remaining_time()
        logger.info("%s", f"{text} ({remaining})" if remaining else text)


def format_result(record: RunRecord, directory: Path) -> str:
    """Return the headline score of `record`, or its error with the path of the log in `directory`."""
    if record.outcome is None:
        is_expected = record.trial and record.diverged
        return f"{record.error}" if is_expected else f"FAILED: {record.error}. See {directory / files.LOG}"
    scores, metric = record.outcome.scores, record.task.metrics[0].name
    split = "test" if "test" in scores else "validation"
    return f"{split} {metric} {scores[split][metric]:.4g}, trained in {record.outcome.train_seconds:.1f} s"
