"""Finds the stored runs and tuned learning rates that can be reused, and says why a run must be trained again."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqbench.planning.experiments import Experiment
from seqbench.planning.job import Job
from seqbench.planning.plan import Plan
from seqbench.recipe import TuningResult
from seqbench.recipe.loader import parse_yaml
from seqbench.store import files
from seqbench.store.reading import CorruptFileError, StoredRun, read_run
from seqbench.store.records import RunRecord
from seqbench.store.writing import list_stored_recipes, write_run


class RunCache:
    """An index of the runs that are stored in `output_directory` when it is created."""

    def __init__(self, output_directory: Path) -> None:
        self._directories_by_name: dict[str, list[Path]] = defaultdict(list)
        self._directories_by_seed: dict[tuple[Path, str], list[Path]] = defaultdict(list)
        for kind in ("runs", "trials"):
            for directory in (path.parent for path in output_directory.glob(f"{kind}/*/*/*/{files.RUN}")):
                self._directories_by_name[directory.name].append(directory)
                self._directories_by_seed[directory.parent, directory.name.partition("-")[0]].append(directory)

    def find_run(self, job: Job) -> StoredRun | None:
        """Return the intact result of `job`, under its own labels or any others. Divergence is a trial's result."""
        candidates = self._directories_by_name[job.directory.name]
        for directory in sorted(candidates, key=lambda directory: directory != job.directory):
            with suppress(CorruptFileError):
                run = read_run(directory)
                record = run.record
                if record.id == job.spec.id and (record.status == "done" or (record.trial and record.diverged)):
                    run.read_files()
                    return run
        return None

    def find_records(self, jobs: Sequence[Job]) -> list[RunRecord | None]:
        return [run.record if (run := self.find_run(job)) else None for job in jobs]

    def reuse_run(self, job: Job) -> RunRecord | None:
        """Return the record that `find_run` finds. A run under other labels is copied to the job's directory."""
        if (run := self.find_run(job)) is None:
            return None
        record = run.record.model_copy(update={"task": job.spec.task, "engine": job.spec.engine})
        return record if run.directory == job.directory else write_run(job.directory, record, run.read_files())

    def get_rerun_reason(self, job: Job) -> str | None:
        """Return why the last attempt at `job` cannot be reused, or None if there was no attempt."""
        attempts = self._directories_by_seed[job.directory.parent, str(job.spec.seed)]
        if job.directory in attempts:
            with suppress(CorruptFileError):
                if read_run(job.directory).record.status == "failed":
                    return "it failed last time"
            return "its files are corrupt or missing"
        if (job.directory / files.CHECKPOINT).exists():
            return "it was interrupted, and resumes from its checkpoint"
        if not attempts or job.spec.trial:
            return None
        with suppress(CorruptFileError):
            latest = read_run(max(attempts, key=lambda directory: (directory / files.RUN).stat().st_mtime)).record
            changed = [name for name, digest in job.spec.fingerprint.items() if latest.fingerprint.get(name) != digest]
            return f"the {' and the '.join(changed)} changed"
        return None


def apply_stored_tuning(plan: Plan, directory: Path) -> Plan:
    """Give each untuned experiment of `plan` the result of an earlier search in `directory`, if one is valid for it.

    Returns `plan` itself if there is none.
    """
    texts = [(path.read_text(encoding="utf-8"), path.name) for path in list_stored_recipes(directory)]
    results = [
        TuningResult.model_validate(fields)
        for text, name in texts
        if "\ntuned:" in text
        for fields in parse_yaml(text, name, round_trip=False).get("tuned", ())
    ]

    def find_tuning(experiment: Experiment) -> Experiment | None:
        if not results or experiment.given_lr or experiment.is_tuned:
            return None
        labels = {"task": experiment.task.info.label, "engine": experiment.engine.info.label}
        digests = {item.tuning_digest for item in (experiment, *experiment.candidates)}
        matches = (result.model_copy(update=labels) for result in results if result.setting in digests)
        return next((tuned for tuned in map(experiment.apply_tuning, matches) if tuned.is_tuned), None)

    tuned = list(map(find_tuning, plan.experiments))
    if not any(tuned):
        return plan
    return replace(plan, experiments=[new or old for new, old in zip(tuned, plan.experiments, strict=True)])
