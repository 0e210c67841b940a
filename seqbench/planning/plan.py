"""Turns a recipe into jobs. Everything is validated, and every model sized, before the first job starts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from seqbench.errors import InputError, format_unknown_name
from seqbench.options import Options
from seqbench.planning.components import Component, plan_components
from seqbench.planning.entries import (
    ConfiguredTask,
    PlannedEngine,
    PlannedTask,
    configure_tasks,
    load_datasets,
    plan_engines,
    plan_tasks,
    resolve_paths,
)
from seqbench.planning.experiments import PRETRAINING_SEED, Experiment, plan_experiments
from seqbench.planning.job import ExecutionOptions, Job, get_run_path
from seqbench.planning.pretraining import PretrainingPlan
from seqbench.recipe import Recipe, RecipeDocument
from seqbench.recipe.loader import dump_yaml
from seqbench.recipe.overrides import MAX_RUNS, get_entry_label
from seqbench.recipe.schema import AUTO_LOOKS, RecipeEntry
from seqbench.registry.loader import Plugin, Registry
from seqbench.registry.sources import has_source
from seqbench.stages import log_stage
from seqbench.store.records import ExperimentRecord, Manifest
from seqbench.task import Dataset

MIN_LR_TRIALS = 3
"""Of an engine's tuning trials, at least this many try other learning rates for its best candidate."""


@dataclass(frozen=True)
class Plan:
    """A validated recipe's experiments."""

    recipe: Recipe
    registry: Registry
    plugins: tuple[Plugin, ...]
    """The plugin files and classes that a worker must load."""
    tasks: list[PlannedTask]
    engines: list[PlannedEngine]
    experiments: list[Experiment]
    """An engine that cannot run a task has none for it."""
    pretraining: PretrainingPlan | None
    loggers: tuple[Component, ...]
    trial_count: int | None
    """The number of tuning trials of each engine. None searches the learning rate until its best is not on an edge."""
    initial_weights: bytes | None = field(default=None, repr=False, kw_only=True)
    """See `Job.initial_weights`."""
    seed_counts: Mapping[tuple[str, str], int] = field(default_factory=dict)
    """(task label, engine label) -> number of seeds, where `seeds: auto` has set one."""

    def get_seeds(self, experiment: Experiment) -> range:
        key = experiment.task.info.label, experiment.engine.info.label
        return range(1, self.seed_counts.get(key, self.recipe.seed_counts[0]) + 1)

    def create_job(
        self, experiment: Experiment, seed: int, options: ExecutionOptions, trial_lr: float | None = None
    ) -> Job:
        """Return the job of `experiment` with `seed` or, given `trial_lr`, a trial of that learning rate."""
        pretraining = self._pretrainings.get(experiment.fingerprint.get("pretraining", ""))
        components = (*experiment.callbacks, *self.loggers)
        return Job(
            spec=experiment.create_spec(seed, trial_lr),
            data=experiment.task.data,
            options=options,
            plugins=self.plugins,
            is_importable=experiment.is_importable and all(item.is_importable for item in components),
            callbacks=experiment.callbacks,
            loggers=self.loggers,
            initial_weights=self.initial_weights,
            pretraining_path=get_run_path(pretraining.create_spec(PRETRAINING_SEED)) if pretraining else None,
        )

    def create_jobs(self, options: ExecutionOptions) -> list[Job]:
        """Return the reported runs' jobs. All first seeds come first, so that a first table is available early."""
        jobs = [self.create_job(each, seed, options) for each in self.experiments for seed in self.get_seeds(each)]
        return sorted(jobs, key=lambda job: job.spec.seed)

    def create_pretraining_jobs(self, options: ExecutionOptions) -> list[Job]:
        """Return one job for each distinct pretraining run. All seeds and tasks that start from it share it."""
        jobs = [self.create_job(experiment, PRETRAINING_SEED, options) for experiment in self._pretrainings.values()]
        return [replace(job, is_pretraining=True) for job in jobs]

    def create_manifest(self, command: str) -> Manifest:
        """Return the contents of plan.json. `command` is the command line that reproduces the results."""
        records = {
            (task.info.label, engine.info.label): ExperimentRecord(task=task.info.label, engine=engine.info.label)
            for task in self.tasks
            for engine in self.engines
            if engine.is_selected_for(task)
        }
        for experiment in self.experiments:
            task_label, engine_label = experiment.task.info.label, experiment.engine.info.label
            records[task_label, engine_label] = ExperimentRecord(
                task=task_label,
                engine=engine_label,
                runs={seed: str(get_run_path(experiment.create_spec(seed))) for seed in self.get_seeds(experiment)},
                search=experiment.tuned.scores if experiment.tuned and experiment.is_tuned else {},
                chosen=experiment.engine.choice,
                cut=experiment.count_truncated_inputs(),
            )
        return Manifest(
            name=self.recipe.name,
            description=self.recipe.description,
            command=command,
            tasks=[task.info for task in self.tasks],
            engines=[engine.info for engine in self.engines],
            cells=list(records.values()),
            claims=self.recipe.claims,
            looks=AUTO_LOOKS if self.recipe.seeds == "auto" else {},
        )

    def dump_resolved_recipe(self, output_directory: Path) -> str:
        """Return the recipe as YAML with overrides, defaults and tuned rates, and paths from `output_directory`."""
        recipe = self.recipe
        values = recipe.model_dump(mode="json", exclude={"tasks", "engines"})
        values["plugins"] = _relativize_paths([p for p in self.plugins if isinstance(p, Path)], output_directory)
        values["budget"] = recipe.budget.model_dump(exclude_none=True)
        if recipe.budget.flops or recipe.budget.seconds:
            del values["budget"]["steps"]
        values["claims"] = [claim.model_dump(exclude_defaults=True) for claim in recipe.claims]
        values["tuned"] = [
            experiment.tuned.model_dump(exclude_defaults=True) for experiment in self.experiments if experiment.tuned
        ]
        if self.pretraining:
            keys = self.pretraining.entry.model_dump(exclude_unset=True)
            values["pretraining"] = _dump_keys(keys, self.pretraining.config, output_directory)
        values["tasks"] = [self._dump_entry(entry, self.tasks, output_directory) for entry in recipe.tasks]
        values["engines"] = [self._dump_entry(entry, self.engines, output_directory) for entry in recipe.engines]
        return dump_yaml({key: values[key] for key in Recipe.model_fields if values[key]})

    @cached_property
    def _pretrainings(self) -> dict[str, Experiment]:
        """The first pretraining experiment with each run id. Entries that differ only in their labels share it."""
        first: dict[str, Experiment] = {}
        for experiment in self.experiments:
            if experiment.pretraining:
                first.setdefault(experiment.fingerprint["pretraining"], experiment.pretraining)
        return first

    def _dump_entry(self, entry: RecipeEntry, planned: Sequence[Any], output_directory: Path) -> dict[str, Any]:
        keys = entry.model_dump(exclude_unset=True)
        variants = [item for item in planned if item.info.family == get_entry_label(keys)]
        if getattr(variants[0], "pretrained_info", None):  # pin the resolved options, except those that are swept
            first, *others = (variant.config.model_dump(exclude_defaults=True) for variant in variants)
            keys |= {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
            keys |= {"name": variants[0].info.name, "label": variants[0].info.family}
        task_labels = {label for task in self.tasks for label in (task.info.label, task.info.family)}
        if isinstance(keys.get("lr"), dict):
            keys["lr"] = {label: lr for label, lr in keys["lr"].items() if label in task_labels}
        if keys.get("tasks"):
            keys["tasks"] = [label for label in keys["tasks"] if label in task_labels]
        return _dump_keys(keys, variants[0].config, output_directory)


@log_stage("Planning")
def create_plan(
    document: RecipeDocument,
    recipe: Recipe,
    device: str,
    *,
    plugins: Sequence[Path | type] = (),
    original_task_labels: Sequence[str] = (),
    preloaded_datasets: Mapping[str, Dataset] = {},
    callbacks: Sequence[Any] = (),
    loggers: Sequence[Any] = (),
    fit_baselines: bool = True,
) -> Plan:
    """Load the recipe's plugins and data, and size every model.

    Args:
        document: The recipe as written, which locates errors.
        recipe: The validated `document`.
        device: "cpu", "cuda" or "mps".
        plugins: Plugin files and classes beyond the recipe's own.
        original_task_labels: The recipe's task labels before overrides, which `lr` and `tasks` keys may still name.
        preloaded_datasets: Datasets that are already loaded, by task label.
        callbacks: Lightning callbacks beyond the recipe's own.
        loggers: Lightning loggers beyond the recipe's own.
        fit_baselines: False omits the baselines' scores, which no run id depends on.
    """
    plugins = [*resolve_paths(recipe.plugins, document.directory), *plugins]
    with document.locate_errors(document.root, "plugins"):
        registry = Registry.load_or_raise(plugins)
    engines, configured_tasks = plan_engines(document, registry), configure_tasks(document, registry)
    if (run_count := len(engines) * len(configured_tasks) * recipe.seed_counts[-1]) > MAX_RUNS:
        raise InputError(f"{document.source} asks for {run_count:,} runs, and the limit is {MAX_RUNS:,}. Split it.")
    _check_references(document, recipe, engines, configured_tasks, original_task_labels)
    callback_components = plan_components(document, "callbacks", [*recipe.callbacks, *callbacks])
    logger_components = plan_components(document, "loggers", [*recipe.loggers, *loggers])
    largest_search = max(len(engine.candidates) for engine in engines)
    trial_count = recipe.trials or (largest_search + MIN_LR_TRIALS if largest_search else None)

    datasets = load_datasets(document, configured_tasks, preloaded_datasets)
    pretraining = PretrainingPlan(document, recipe, registry, list(datasets.values())) if recipe.pretraining else None
    tokenizer = pretraining.tokenizer if pretraining else None
    tasks = plan_tasks(document, recipe, registry, configured_tasks, datasets, tokenizer, fit_baselines)
    if pretraining:
        tasks, engines = pretraining.equalize_max_length(tasks), list(map(pretraining.describe_engine, engines))

    tuned = {(result.task, result.engine): result for result in recipe.tuned}
    experiments = [
        experiment.apply_tuning(tuned.get((experiment.task.info.label, experiment.engine.info.label)))
        for experiment in plan_experiments(
            document, tasks, engines, registry, pretraining, device, callback_components, trial_count
        )
    ]
    if not experiments:
        shapes = ", ".join(sorted({task.info.shape for task in tasks}))
        raise InputError(f"none of these engines can do a task of shape {shapes}. See `seqbench list engines`.")
    worker_plugins = tuple(plugin for plugin in plugins if isinstance(plugin, Path) or has_source(plugin))
    return Plan(
        recipe, registry, worker_plugins, tasks, engines, experiments, pretraining, logger_components, trial_count
    )


def _check_references(
    document: RecipeDocument,
    recipe: Recipe,
    engines: Sequence[PlannedEngine],
    tasks: Sequence[ConfiguredTask],
    original_task_labels: Sequence[str],
) -> None:
    """Raise if a claim, or an engine's `lr` or `tasks` key, names a task or an engine that does not exist."""
    labels = {"task": [task.variant.label for task in tasks], "engine": [engine.info.label for engine in engines]}
    for claim, section in zip(recipe.claims, document.root.get("claims", []), strict=True):
        for key, kind in (("task", "task"), ("than_task", "task"), ("better", "engine"), ("than", "engine")):
            if (label := getattr(claim, key)) not in (None, *labels[kind]):
                raise InputError(
                    f"{document.get_location(section, (key,))}: {format_unknown_name(kind, label, labels[kind])}"
                )
    task_labels = {*labels["task"], *(task.variant.family for task in tasks), *original_task_labels}
    for engine in engines:
        entry, section = engine.entry, engine.variant.section
        key_paths = {label: ("lr", label) for label in (entry.lr if isinstance(entry.lr, dict) else ())}
        for label, key_path in (key_paths | dict.fromkeys(entry.tasks or (), ("tasks",))).items():
            if label not in task_labels:
                message = format_unknown_name("task", label, task_labels)
                raise InputError(f"{document.get_location(section, key_path)}: {message}")


def _dump_keys(keys: dict[str, Any], config: Options, output_directory: Path) -> dict[str, Any]:
    """Return an entry's `keys` as JSON values, with the paths of `config` relative to `output_directory`."""
    paths = {key: value for key, value in config if key in keys and _contains_path(value)}
    return to_jsonable_python(keys | {key: _relativize_paths(value, output_directory) for key, value in paths.items()})


def _contains_path(value: Any) -> bool:
    return any(map(_contains_path, value)) if isinstance(value, list | tuple) else isinstance(value, Path)


def _relativize_paths(value: Any, directory: Path) -> Any:
    if isinstance(value, list | tuple):
        return [_relativize_paths(item, directory) for item in value]
    if value.resolve().drive != directory.resolve().drive:
        return str(value)
    return Path(os.path.relpath(value.resolve(), directory.resolve())).as_posix()
