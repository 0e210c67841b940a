"""`seqbench.run` and `seqbench.dry_run`: from a recipe and its options to a plan, stored runs and a report."""

import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

# These load torch or pandas. A mistake in a recipe is reported, and a worker started, before that.
lazy import pandas as pd

from seqbench.errors import InputError, format_unknown_name
from seqbench.execution.local import Executor, LocalExecutor
from seqbench.options import convert_to_list, format_flag
from seqbench.planning.job import ExecutionOptions
from seqbench.recipe import Overrides, Recipe, RecipeDocument
from seqbench.recipe.overrides import get_entry_label
from seqbench.store import files
from seqbench.store.reading import StoredRun
from seqbench.store.writing import archive_comparison, check_results_directory, lock_directory, write_plan
lazy from seqbench.execution.cache import RunCache, apply_stored_tuning
lazy from seqbench.execution.cluster import DaskExecutor
lazy from seqbench.execution.scaling import measure_scaling
lazy from seqbench.execution.scheduling import Scheduler
lazy from seqbench.execution.seeds import plan_next_look, restore_seed_counts
lazy from seqbench.execution.tuning import calibrate_steps, tune_experiments
lazy from seqbench.planning.continuation import continue_from_model
lazy from seqbench.planning.plan import Plan, create_plan
lazy from seqbench.report.results import Results, format_partial_results, make_report
lazy from seqbench.task import Dataset
lazy from seqbench.training.hardware import resolve_device

logger = logging.getLogger(__name__)

CHECKPOINT_SECONDS_VARIABLE = "SEQBENCH_CHECKPOINT_SECONDS"
MAX_TIME_LIMIT_SECONDS = 4_000_000

type RecipeSource = str | Path | Mapping[str, Any]


class RunOptions(TypedDict, total=False):
    """The keywords of `run`, which documents them."""

    engines: Sequence[str | type]
    tasks: Sequence[str | type]
    seeds: int | Literal["auto"] | None
    steps: int | None
    set: Mapping[str, Any]
    plugins: Sequence[str | Path | type]
    out: str | Path | None
    jobs: int | None
    device: str
    tune: bool
    time_limit: float | None
    scheduler: str | None
    logger: str | None
    callbacks: Sequence[Any]
    loggers: Sequence[Any]
    debug: bool


def run(recipe: RecipeSource, **options: Unpack[RunOptions]) -> Results:
    """Train the recipe's runs that are not yet stored, and write the report.

    Args:
        recipe: The name of a shipped recipe, the path of a YAML file, or a mapping of recipe keys.
        engines: Only these engines, as labels, names or classes. They need not be in the recipe.
        tasks: Only these tasks, likewise.
        seeds: The number of seeds, or "auto" for 3, then 6 and 12 for the engines whose verdict is not settled.
        steps: The number of training steps, for every task.
        set: Overrides by dotted key, such as `{"transformer.heads": 8}`. A tuple of values is a sweep.
        plugins: Plugin files, or plugin classes.
        out: The results directory. The default is `results/<recipe name>`.
        jobs: The number of concurrent runs. The default follows the cores or GPUs. It never changes a score.
        device: "auto", "cpu", "cuda" or "mps".
        tune: First search for the learning rate, and over the engine's `search`, for each experiment that is untuned.
        time_limit: Seconds after which a run fails. Without it, a run fails after an hour without a step.
        scheduler: The address of a Dask scheduler, whose workers then train the runs.
        logger: "tensorboard" also writes each learning curve for TensorBoard.
        callbacks: Lightning callbacks, as instances or as mappings with `class_path` and `init_args`. Each run gets
            its own copy, and they enter the run id.
        loggers: Lightning loggers, likewise. They do not enter the run id.
        debug: Train in this process, and let exceptions propagate.
    """
    return run_recipe(recipe, options)


def run_recipe(recipe: RecipeSource, options: RunOptions, datasets: Mapping[str, Dataset] = {}) -> Results:
    """Implement `run`. `datasets` maps the label of a task to its dataset, if the caller has already loaded it."""
    request = _RunRequest(recipe, options)
    directory = request.execution.output_directory
    check_results_directory(directory)
    with closing(request.create_executor()) as executor:
        plan = request.create_plan(datasets)
        with lock_directory(directory), closing(executor):  # workers write their checkpoints under the lock
            if (tuned_plan := apply_stored_tuning(plan, directory)) is not plan:
                logger.info("Using the learning rates that were tuned earlier in %s.", directory)
                request.command = f"seqbench run {files.RECIPE}"
            return _execute_plan(tuned_plan, request, executor)


def train_single_run(
    recipe: RecipeSource, options: RunOptions, datasets: Mapping[str, Dataset], initial_model: StoredRun | None
) -> StoredRun:
    """Reuse, resume or train the only run of `recipe`, with no manifest or report. The caller holds the lock."""
    request = _RunRequest(recipe, options)
    with closing(request.create_executor()) as executor:
        plan = request.create_plan(datasets)
        plan = continue_from_model(plan, initial_model) if initial_model else plan
        scheduler = Scheduler(executor, plan.registry, plan.recipe.name)
        (job,) = _prepare_plan(plan, request, scheduler).create_jobs(request.execution)
        return StoredRun(job.directory, scheduler.run_jobs([job])[0])


def dry_run(recipe: RecipeSource, **options: Unpack[RunOptions]) -> pd.DataFrame:
    """Return the plan, with one row for each engine on each task. Nothing is trained or written.

    Args:
        recipe: As for `run`.
        **options: The keywords of `run`.
    """
    request = _RunRequest(recipe, options)
    plan, cache = request.create_plan(fit_baselines=False), RunCache(request.execution.output_directory)
    plan = apply_stored_tuning(plan, request.execution.output_directory)
    plan = calibrate_steps(plan, cache.find_records, request.execution)
    plan = restore_seed_counts(plan, request.execution.output_directory)
    rows = []
    for experiment in plan.experiments:
        jobs = [plan.create_job(experiment, seed, request.execution) for seed in plan.get_seeds(experiment)]
        rows.append(
            {"task": experiment.task.info.label, "engine": experiment.engine.info.label}
            | jobs[0].spec.model_dump(include={"width", "parameters", "engine_parameters", "lr"})
            | {"tuned": experiment.is_tuned, "steps": None if experiment.needs_calibration else jobs[0].step_count}
            | experiment.training.model_dump(include={"precision", "threads"})
            | {"seeds": len(jobs), "done": sum(cache.find_run(job) is not None for job in jobs)}
        )
    return pd.DataFrame(rows)


def _prepare_plan(plan: Plan, request: _RunRequest, scheduler: Scheduler) -> Plan:
    """Pretrain, calibrate and tune, and return the plan of the reported runs."""
    options = request.execution
    scheduler.run_jobs(plan.create_pretraining_jobs(options))
    plan = calibrate_steps(plan, scheduler.run_jobs, options)
    return tune_experiments(plan, scheduler, options) if request.options.get("tune") else plan


def _execute_plan(plan: Plan, request: _RunRequest, executor: Executor) -> Results:
    """Pretrain, tune, train the runs that are missing, and write the report."""
    options, directory = request.execution, request.execution.output_directory
    scheduler = Scheduler(executor, plan.registry, plan.recipe.name)
    plan = restore_seed_counts(_prepare_plan(plan, request, scheduler), directory)
    jobs = plan.create_jobs(options)
    pending_jobs = scheduler.prepare_jobs(jobs)
    recipe_text, manifest = plan.dump_resolved_recipe(directory), plan.create_manifest(request.command)
    archive_comparison(directory, recipe_text, manifest)
    write_plan(directory, recipe_text, manifest)
    try:
        scheduler.execute_jobs(
            pending_jobs,
            on_first_seeds=lambda: logger.info("\nAfter one seed:\n%s\n", format_partial_results(directory)),
        )
        while next_plan := plan_next_look(plan, directory):
            plan, jobs = next_plan, next_plan.create_jobs(options)
            pending_jobs = scheduler.prepare_jobs([job for job in jobs if job.path not in scheduler.records])
            write_plan(directory, recipe_text, plan.create_manifest(request.command))
            scheduler.execute_jobs(pending_jobs)
        executor.close()
        measure_scaling(plan, [scheduler.records[job.path] for job in jobs], directory)
    except KeyboardInterrupt:
        executor.close()
        finished_count = sum(job.path in scheduler.records for job in jobs)
        logger.info("Stopped after %d of %d runs. Run the same command to resume.", finished_count, len(jobs))
        if finished_count:
            logger.info("Writing the report of the finished runs; Ctrl-C skips it.")
            logger.info("Report: %s", make_report(directory).page)
        raise
    return make_report(directory)


class _RunRequest:
    """A validated recipe with the caller's options applied. Creating one imports no torch."""

    def __init__(self, source: RecipeSource, options: RunOptions) -> None:
        _validate_options(options)
        self.options = options
        self.document = document = RecipeDocument.load(source)
        engines, tasks, plugins = (convert_to_list(options.get(key)) for key in ("engines", "tasks", "plugins"))
        plugin_paths = [Path(item) for item in plugins if not isinstance(item, type)]
        plugin_classes = [item for item in (*engines, *tasks, *plugins) if isinstance(item, type)]
        self.plugins: list[Path | type] = [*map(Path.resolve, plugin_paths), *plugin_classes]

        entries = document.root["tasks"] if isinstance(document.root.get("tasks"), list) else []
        self.original_task_labels = [get_entry_label(entry) for entry in entries if isinstance(entry, dict)]
        overrides = Overrides(
            _get_names(engines), _get_names(tasks), options.get("seeds"), options.get("steps"), options.get("set") or {}
        )
        overrides.apply_to(document)
        self.recipe = document.validate_section(Recipe, document.root, document.root)
        self.execution = ExecutionOptions(
            output_directory=Path(options.get("out") or Path("results", files.slugify_label(self.recipe.name))),
            time_limit=options.get("time_limit"),
            logger=options.get("logger"),
            checkpoint_seconds=_get_checkpoint_seconds(),
            debug=options.get("debug", False),
        )

        arguments = [files.RECIPE]  # the resolved recipe, which needs no options
        if not isinstance(source, Mapping) and not options.get("tune"):
            plugin_arguments = [argument for path in plugin_paths for argument in (format_flag("plugin"), path.name)]
            arguments = [Path(source).name, *overrides.format_arguments(), *plugin_arguments]
        self.command = shlex.join(["seqbench", "run", *arguments])

    def create_executor(self) -> Executor:
        if address := self.options.get("scheduler"):
            return DaskExecutor(address)
        executor = LocalExecutor(self.options.get("jobs"))
        if not self.execution.debug:
            executor.start_workers(1)
        return executor

    def create_plan(self, datasets: Mapping[str, Dataset] = {}, fit_baselines: bool = True) -> Plan:
        return create_plan(
            self.document,
            self.recipe,
            resolve_device(self.options.get("device", "auto")),
            plugins=self.plugins,
            original_task_labels=self.original_task_labels,
            preloaded_datasets=datasets,
            callbacks=convert_to_list(self.options.get("callbacks")),
            loggers=convert_to_list(self.options.get("loggers")),
            fit_baselines=fit_baselines,
        )


def _validate_options(options: RunOptions) -> None:
    if unknown_keys := sorted(options.keys() - RunOptions.__optional_keys__):
        raise InputError(format_unknown_name("option", unknown_keys[0], RunOptions.__optional_keys__))
    jobs, time_limit, scheduler = options.get("jobs"), options.get("time_limit"), options.get("scheduler")
    if jobs is not None and jobs < 1:
        raise InputError(f"`jobs` must be at least 1, not {jobs}.")
    if time_limit is not None and not 0 < time_limit <= MAX_TIME_LIMIT_SECONDS:
        raise InputError(
            f"`time_limit` must be above 0 and at most {MAX_TIME_LIMIT_SECONDS:,} seconds, not {time_limit:g}."
        )
    if options.get("logger") not in (None, "tensorboard"):
        raise InputError(f"`logger`: {format_unknown_name('logger', options['logger'], ['tensorboard'])}")
    if options.get("debug") and (scheduler or time_limit):
        raise InputError("`debug` trains in this process, so it cannot be combined with `scheduler` or `time_limit`.")
    if scheduler and jobs:
        raise InputError("`jobs` cannot be combined with `scheduler`: each thread of a Dask worker trains one run.")
    for key, module, extra in (("scheduler", "distributed", "cluster"), ("logger", "tensorboard", "tensorboard")):
        if options.get(key) and not find_spec(module):
            raise InputError(f"`{key}` needs seqbench's extra {extra!r}: pip install {module}")


def _get_checkpoint_seconds() -> float:
    text = os.environ.get(CHECKPOINT_SECONDS_VARIABLE) or str(ExecutionOptions.checkpoint_seconds)
    if not text.replace(".", "", 1).isdecimal():
        raise InputError(f"{CHECKPOINT_SECONDS_VARIABLE} must be a number of seconds, not {text!r}.")
    return float(text)


def _get_names(items: list[Any]) -> list[str]:
    return [item if isinstance(item, str) else getattr(item, "name", item.__name__) for item in items]
