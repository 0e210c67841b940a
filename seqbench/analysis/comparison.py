"""Stored runs grouped by task and engine, merged from one or more results directories."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count
from statistics import fmean
from typing import Any

from seqbench.analysis.settings import can_pool_runs, describe_training_differences
from seqbench.errors import InputError
from seqbench.formatting import escape_control_characters
from seqbench.options import Claim
from seqbench.store.reading import StoredResults, StoredRun, read_probes, read_scaling
from seqbench.store.records import EngineInfo, MetricInfo, Outcome, Probes, RunRecord, ScalingPoint, TaskInfo

type ExperimentTable = dict[tuple[str, str], ExperimentResults]
"""(task label, engine label) -> results."""


@dataclass(eq=False)
class ExperimentResults:
    """The runs of one engine on one task."""

    task: TaskInfo
    engine: EngineInfo
    planned_seeds: set[int] = field(default_factory=set)
    """Empty if the engine does not support the task's shape."""
    runs: dict[int, StoredRun] = field(default_factory=dict)
    """Seed -> completed or failed run."""
    lr_search: dict[float, float | None] = field(default_factory=dict)
    """Learning rate -> validation score, or None if the trial diverged. Empty if untuned."""
    chosen_options: dict[str, Any] = field(default_factory=dict)
    """The values that tuning chose from the engine's `search`, by dotted key."""
    scaling: list[ScalingPoint] = field(default_factory=list)
    truncated_input_count: int = 0
    looks: dict[int, float] = field(default_factory=dict)
    """See `Manifest.looks`."""

    @property
    def label(self) -> str:
        return self.engine.label

    @property
    def metric(self) -> MetricInfo:
        """The task's primary metric."""
        return self.task.metrics[0]

    @cached_property
    def outcomes(self) -> dict[int, Outcome]:
        """Seed -> outcome of each completed run, sorted by seed."""
        return {seed: run.record.outcome for seed, run in sorted(self.runs.items()) if run.record.outcome}

    @property
    def completed_runs(self) -> list[StoredRun]:
        """The completed runs, sorted by seed."""
        return [self.runs[seed] for seed in self.outcomes]

    @property
    def failed_runs(self) -> dict[int, StoredRun]:
        """Seed -> failed run."""
        return {seed: run for seed, run in sorted(self.runs.items()) if run.record.status == "failed"}

    @property
    def unfinished_count(self) -> int:
        """Number of planned runs that have neither completed nor failed."""
        return len(self.planned_seeds) - len(self.outcomes) - len(self.failed_runs)

    @property
    def record(self) -> RunRecord:
        """The first completed run's record, for the fields that all seeds share."""
        return self.completed_runs[0].record

    @cached_property
    def probes(self) -> list[Probes]:
        return [read_probes(run) for run in self.completed_runs]

    @property
    def training_throughputs(self) -> list[float]:
        """Training tokens per second of each completed run."""
        return [outcome.train_tokens_per_second for outcome in self.outcomes.values()]

    @cached_property
    def mean_score(self) -> float:
        """The primary metric on the test split, averaged over seeds."""
        return fmean(self.get_scores())

    def has_finished_look(self, seed_count: int) -> bool:
        """Return whether each of the first `seed_count` seeds has completed or failed."""
        return len(self.runs.keys() & sorted(self.planned_seeds)[:seed_count]) == seed_count

    def limit_to_look(self, seed_count: int | None) -> ExperimentResults:
        """Return the results of the first `seed_count` seeds. An experiment without looks keeps all of its seeds."""
        seeds = set(sorted(self.planned_seeds)[:seed_count])
        if not self.looks or seeds == self.planned_seeds:
            return self
        return replace(self, planned_seeds=seeds, runs={seed: run for seed, run in self.runs.items() if seed in seeds})

    def get_scores(self, metric: MetricInfo | None = None, split: str = "test") -> list[float]:
        """Return each completed run's score on `split`, in `metric` or by default the primary metric."""
        name = (metric or self.metric).name
        return [outcome.scores.get(split, {}).get(name, math.nan) for outcome in self.outcomes.values()]

    def average_outcomes(self, get_value: Callable[[Outcome], float]) -> float:
        """Return the mean of `get_value` over the completed runs."""
        return fmean(map(get_value, self.outcomes.values()))

    def average_probes(self, get_value: Callable[[Probes], float | None]) -> float | None:
        """Return the mean of `get_value` over the runs for which it is not None, or None if there are none."""
        values = [value for value in map(get_value, self.probes) if value is not None]
        return fmean(values) if values else None


@dataclass(eq=False)
class Comparison:
    """The experiments and claims that one report covers."""

    sources: list[StoredResults]
    tasks: list[TaskInfo]
    engines: list[EngineInfo]
    """In chronological order."""
    experiments: ExperimentTable
    claims: list[Claim]

    @property
    def name(self) -> str:
        return " + ".join(deduplicate_texts(source.manifest.name for source in self.sources))

    def list_experiments(self, task: TaskInfo) -> list[ExperimentResults]:
        """Return the experiments on `task`, in chronological order of their engines."""
        return [
            experiment for engine in self.engines if (experiment := self.experiments.get((task.label, engine.label)))
        ]

    def list_scored_experiments(self, task: TaskInfo) -> list[ExperimentResults]:
        """Return the experiments on `task` that have at least one completed run."""
        return [experiment for experiment in self.list_experiments(task) if experiment.outcomes]

    def rank_experiments(self, task: TaskInfo) -> list[ExperimentResults]:
        """Return the experiments on `task` that have a finite mean score, best first. The older engine wins a tie."""
        finite = [
            experiment for experiment in self.list_scored_experiments(task) if math.isfinite(experiment.mean_score)
        ]
        return sorted(finite, key=lambda experiment: -get_metric_sign(experiment.metric) * experiment.mean_score)

    def compute_mean_ranks(self) -> tuple[dict[str, float], list[TaskInfo]]:
        """Return each engine's mean rank by label, and the tasks that it covers: those that every engine has run.

        Tied engines share the mean of their ranks, and an engine whose runs all failed is last.
        """
        ranks: dict[str, list[float]] = {}
        tasks = [
            task
            for task in self.tasks
            if sum(bool(each.runs) for each in self.list_experiments(task)) == len(self.engines)
        ]
        for task in tasks:
            keys = {engine.label: -math.inf for engine in self.engines}
            keys |= {each.label: get_metric_sign(each.metric) * each.mean_score for each in self.rank_experiments(task)}
            descending = sorted(keys.values(), reverse=True)
            for label, key in keys.items():
                ranks.setdefault(label, []).append(descending.index(key) + (descending.count(key) + 1) / 2)
        return {label: fmean(values) for label, values in ranks.items()}, tasks

    def describe_training_differences(self, task: TaskInfo) -> str:
        """Describe the training settings in which the scored engines on `task` differ. Return "" if there are none."""
        return describe_training_differences({each.label: each.record for each in self.list_scored_experiments(task)})


def select_look(*experiments: ExperimentResults) -> tuple[int | None, float]:
    """Return the seed count and the share of alpha of the last look that all `experiments` have finished.

    Testing only at the planned seed counts keeps the error rate under alpha, whatever decided on adding seeds. If none
    of `experiments` has looks, return (None, 1).
    """
    if not (sequential := [each for each in experiments if each.looks]):
        return None, 1.0
    looks = sequential[0].looks
    finished = (look for look in looks if all(each.has_finished_look(look) for each in sequential))
    seed_count = max(finished, default=min(looks))
    return seed_count, looks[seed_count]


def get_metric_sign(metric: MetricInfo) -> int:
    """Return 1 if higher values of `metric` are better, otherwise -1."""
    return 1 if metric.higher_is_better else -1


def get_baseline_scores(task: TaskInfo) -> dict[str, float]:
    """Return baseline label -> primary metric on the test split of `task`."""
    name = task.metrics[0].name
    return {label: splits["test"][name] for label, splits in task.baselines.items() if name in splits.get("test", {})}


def find_best_baseline(task: TaskInfo) -> tuple[str, float] | None:
    """Return the label and test score of the best baseline of `task`, or None if it has no baseline."""
    sign = get_metric_sign(task.metrics[0])
    return max(get_baseline_scores(task).items(), key=lambda item: sign * item[1], default=None)


def deduplicate_texts(texts: Iterable[str]) -> list[str]:
    """Return the unique non-empty `texts`, in order of first occurrence."""
    return [text for text in dict.fromkeys(texts) if text]


def merge_results(sources: Sequence[StoredResults]) -> Comparison:
    """Merge results directories into one comparison.

    Engines with the same label are merged, unless their runs differ: then the later one gets a suffix.

    Args:
        sources: The directories' contents. For a run that several have completed, the first takes precedence.

    Raises:
        InputError: Two tasks have the same label and different protocols.
    """
    tasks = _merge_tasks(sources)
    engines: dict[str, EngineInfo] = {}
    experiments: ExperimentTable = {}
    claims = []
    for source in sources:
        merged_labels = {}
        for engine in source.manifest.engines:
            label = next(
                candidate
                for candidate in _generate_labels(engine, source)
                if candidate not in engines or _can_merge_engines(engine, source, engines[candidate], experiments)
            )
            merged_labels[engine.label] = label
            family = engine.family + label.removeprefix(engine.label)
            engines.setdefault(label, engine.model_copy(update={"label": label, "family": family}))

        scaling_points = read_scaling(source.directory).points
        for planned in source.manifest.cells:
            label = merged_labels[planned.engine]
            experiment = experiments.setdefault(
                (planned.task, label), ExperimentResults(tasks[planned.task], engines[label])
            )
            experiment.planned_seeds |= set(planned.runs)
            experiment.looks = experiment.looks or source.manifest.looks
            experiment.lr_search = experiment.lr_search or planned.search
            experiment.chosen_options = experiment.chosen_options or planned.chosen
            experiment.truncated_input_count = experiment.truncated_input_count or planned.cut
            for seed in planned.runs:
                if run := source.runs.get((planned.task, planned.engine, seed)):
                    experiment.scaling = experiment.scaling or scaling_points.get(run.record.id, [])
                    if seed not in experiment.runs or not experiment.runs[seed].record.outcome:
                        experiment.runs[seed] = run

        for claim in source.manifest.claims:
            better, than = (merged_labels.get(label, label) for label in (claim.better, claim.than))
            claims.append(claim.model_copy(update={"better": better, "than": than}))

    sorted_engines = sorted(engines.values(), key=lambda engine: (engine.year, engine.place))
    return Comparison(list(sources), list(tasks.values()), sorted_engines, experiments, list(dict.fromkeys(claims)))


def _merge_tasks(sources: Sequence[StoredResults]) -> dict[str, TaskInfo]:
    first_occurrences: dict[str, tuple[TaskInfo, StoredResults]] = {}
    for source in sources:
        for task in source.manifest.tasks:
            first_task, first_source = first_occurrences.setdefault(task.label, (task, source))
            if first_task.protocol != task.protocol:
                lines = [
                    f"cannot merge {first_source.directory} and {source.directory}: "
                    f"the protocols of task {task.label!r} differ in:",
                    *_format_differences(first_task.protocol.model_dump(), task.protocol.model_dump()),
                    "Run both with the same settings, or change the label of one of the two tasks.",
                ]
                raise InputError("\n".join(map(escape_control_characters, lines)))
    return {label: task for label, (task, _) in first_occurrences.items()}


def _format_differences(first: Any, second: Any, key_path: str = "") -> Iterator[str]:
    """Yield one line for each leaf value that differs between two nested dictionaries."""
    if isinstance(first, dict) and isinstance(second, dict):
        for key in first | second:
            yield from _format_differences(first.get(key), second.get(key), f"{key_path}.{key}".lstrip("."))
    elif first != second:
        yield "  data: the examples or their splits" if key_path == "data" else f"  {key_path}: {first} vs. {second}"


def _generate_labels(engine: EngineInfo, source: StoredResults) -> Iterator[str]:
    """Yield the label of `engine`, then alternatives with the directory name of `source` as a suffix."""
    yield engine.label
    directory_name = source.directory.resolve().name
    yield f"{engine.label} ({directory_name})"
    for number in count(2):
        yield f"{engine.label} ({directory_name} {number})"


def _can_merge_engines(
    engine: EngineInfo, source: StoredResults, existing_engine: EngineInfo, experiments: ExperimentTable
) -> bool:
    """Return whether the runs of `engine` in `source` are consistent with those of `existing_engine`."""
    if (existing_engine.name, existing_engine.options) != (engine.name, engine.options):
        return False
    for (task_label, engine_label, seed), run in source.runs.items():
        experiment = experiments.get((task_label, existing_engine.label))
        if engine_label != engine.label or not experiment or not experiment.runs:
            continue
        if seed in experiment.runs:
            is_consistent = run.record.id == experiment.runs[seed].record.id
        else:
            is_consistent = can_pool_runs(run.record, next(iter(experiment.runs.values())).record)
        if not is_consistent:
            return False
    return True
