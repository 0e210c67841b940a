"""`compare` and `train`: infer a recipe from the user's data, then run it to select an engine or to save one model."""

import logging
import math
import re
import shutil
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from seqbench.analysis.comparison import get_metric_sign, select_look
from seqbench.data.assembly import DataOptions, assemble, count_positions
from seqbench.data.encoding import hash_dataset
from seqbench.data.preprocessor import Preprocessor, Standardizer
from seqbench.data.readers.context import SEMANTIC_OPTIONS
from seqbench.data.readers.formats import DataSource, get_paths
from seqbench.errors import InputError, format_unknown_name
from seqbench.execution.runner import RunOptions, run_recipe, train_single_run
from seqbench.options import BudgetOptions, validate_options
from seqbench.recipe.loader import parse_yaml
from seqbench.recipe.overrides import get_entry_label
from seqbench.report import Results
from seqbench.stages import log_stage
from seqbench.store import files
from seqbench.store.reading import StoredRun
from seqbench.store.records import RunRecord, TaskInfo
from seqbench.store.writing import check_model_directory, lock_directory, write_model
from seqbench.task import Dataset, Shape, Task
from seqbench.workflows.inspection import Decision, format_decisions, format_grid, format_summary, list_decisions
lazy from seqbench.analysis.statistics import ALPHA, compute_difference_of_means
lazy from seqbench.model.pretrained import PretrainedEngine
lazy from seqbench.workflows.predictor import Predictor, load

logger = logging.getLogger(__name__)

_EPOCHS_BY_SHAPE = {Shape.N_TO_1: 7, Shape.N_TO_N: 10, Shape.N_TO_M: 14, Shape.LANGUAGE_MODEL: 5}
_VECTOR_EPOCHS = 25
"""More than for text, because datasets of vector sequences tend to be small."""
_POSITIONS_PER_BATCH = 2048
_MAX_POSITIONS_PER_RUN = 2_000_000
"""Keeps a comparison to minutes on a laptop."""
_MIN_STEPS = 300
_PINNED_OPTIONS = SEMANTIC_OPTIONS | {"source_tokens", "target_tokens", "validation_share", "test_share", "metric"}
"""The inferred options that are written into the recipe. File format options are inferred again for each file."""

_TRAIN_STEP_MULTIPLIER = 4
"""`train` allows this many times the steps of `compare`."""
_EARLY_STOPPING_OPTIONS = {"validations": 20, "patience": 8}


class TrainingError(RuntimeError):
    """The run failed, so `train` has no model to save."""


@dataclass(repr=False)
class SelectionResults(Results):
    """The results of `compare`. The winner is selected on the validation split, never on test scores."""

    @property
    def validation(self) -> dict[str, float]:
        """Each engine's mean validation score on the primary metric, best first. Omits engines with a failed seed."""
        sign = get_metric_sign(self.comparison.tasks[0].metrics[0])
        means = {label: fmean(scores) for label, scores in self._get_validation_scores().items()}
        return dict(sorted(means.items(), key=lambda item: -sign * item[1]))

    @property
    def winner(self) -> str | None:
        """The label of the best engine on the validation split, or None if every engine had a failed seed."""
        return next(iter(self.validation), None)

    def format_verdict(self) -> str:
        """Format the winner, whether its lead is statistically significant, and any baseline that it does not beat."""
        if self.winner is None:
            return "No engine finished all of its runs, so there is no winner."
        task = self.comparison.tasks[0]
        metric, sign = task.metrics[0], get_metric_sign(task.metrics[0])
        (winner, best_score), *others = self.validation.items()
        other_scores = "".join(f"; {label} {score:.4g}" for label, score in others)
        lines = [f"Winner on validation data: {winner}. {metric.title}: {best_score:.4g}{other_scores}."]
        _, alpha_share = select_look(*self.comparison.list_scored_experiments(task))
        if caveat := format_significance_caveat(self._get_validation_scores(), winner, sign, alpha_share):
            lines.append(caveat)
        for label, score in _find_unbeaten_baselines(task, best_score).items():
            lines.append(f"No engine beats the {label} baseline on validation data ({score:.4g}).")
        return "\n".join(lines)

    def _get_validation_scores(self) -> dict[str, list[float]]:
        experiments = self.comparison.list_scored_experiments(self.comparison.tasks[0])
        return {
            experiment.label: experiment.get_scores(split="validation")
            for experiment in experiments
            if not experiment.failed_runs
        }

    def __repr__(self) -> str:
        return f"{self.table()}\n\n{self.format_verdict()}"


@dataclass(frozen=True)
class RecipeProposal:
    """A single-task recipe inferred from the user's data."""

    recipe: dict[str, Any]
    dataset: Dataset
    task_classes: list[type[Task]]
    """The task class for in-memory data, if there is any, to load as a plugin."""
    summary: str
    decisions: list[Decision]


def compare(
    data: DataSource, *, validation: DataSource | None = None, test: DataSource | None = None, **options: Any
) -> SelectionResults:
    """Compare engines on `data`. The inferred recipe is saved in the results directory.

    Args:
        data: A file, two aligned files, a directory or a DataFrame.
        validation: The validation data. By default it is split from `data`.
        test: The test data. By default it is split from `data`.
        **options: Fields of `DataOptions`, and the keywords of `seqbench.run` except `tasks`.
    """
    data_options, run_options = _partition_options(options)
    proposal = propose_recipe(data, validation, test, data_options)
    _log_proposal(proposal, run_options)
    results = run_recipe(*_get_run_arguments(proposal, run_options))
    return SelectionResults(results.directory, results.comparison)


def train(
    data: DataSource,
    *,
    out: str | Path,
    engine: str | type | None = None,
    from_model: str | Path | None = None,
    validation: DataSource | None = None,
    test: DataSource | None = None,
    **options: Any,
) -> Predictor:
    """Train one model with early stopping, and save it. The saved files contain no rows of the data.

    After an interruption, the same call resumes.

    Args:
        data: A file, two aligned files, a directory or a DataFrame.
        out: The model directory. It must be new, be empty, or contain only an earlier model, which is replaced.
        engine: An engine's name or class. The default depends on the task shape.
        from_model: A model directory to continue training from, with its engine, vocabulary and weights.
        validation: The validation data. By default it is split from `data`.
        test: The test data. By default it is split from `data`.
        **options: Fields of `DataOptions`, and the keywords of `seqbench.run` except `tasks`, `engines` and `seeds`.

    Raises:
        TrainingError: The run failed.
    """
    output_directory = Path(out)
    check_model_directory(output_directory)
    if unsupported_names := options.keys() & {"engines", "seeds"}:
        raise InputError(f"train creates one model, so it does not accept `{min(unsupported_names)}`. Use compare.")
    data_options, run_options = _partition_options(options)
    if any(isinstance(value, tuple) for value in (run_options.get("set") or {}).values()):
        raise InputError("train creates one model, so `set` accepts one value per key. Use compare for a sweep.")
    if isinstance(engine, str) and "," in engine:
        raise InputError(f"`engine={engine}`: train accepts one engine. Use compare for several.")
    if engine and from_model:
        raise InputError("`from_model` determines the engine, so it cannot be combined with `engine`.")
    run_options["engines"] = [engine] if engine else []

    initial = load(from_model, run_options["plugins"]) if from_model else None
    if initial:
        data_options = initial.get_data_options(data_options.model_dump(exclude_unset=True))
    proposal = propose_recipe(data, validation, test, data_options)
    recipe, budget = proposal.recipe, proposal.recipe["budget"]
    steps_per_epoch = len(proposal.dataset.train) // budget["batch_size"]
    budget["steps"] = _TRAIN_STEP_MULTIPLIER * max(budget["steps"], steps_per_epoch)
    recipe["training"] |= _EARLY_STOPPING_OPTIONS
    recipe |= {"seeds": 1, "engines": recipe["engines"] if engine else recipe["engines"][:1]}
    if initial:
        recipe["engines"] = [_create_engine_entry(initial)]
        del budget["parameters"]
    _log_proposal(proposal, run_options, is_single_model=True)
    if initial:
        _warn_of_other_data(initial, proposal.dataset, has_test_file=test is not None)
    run_options["out"] = output_directory / files.TRAINING_DIRECTORY
    with lock_directory(output_directory):
        try:
            run = train_single_run(*_get_run_arguments(proposal, run_options), initial.run if initial else None)
        except KeyboardInterrupt:
            logger.info("Stopped. Run the same command to resume.")
            raise
        if run.record.status != "done":
            raise TrainingError(f"training failed: {run.record.error}")
        _store_model(run, output_directory)
    if baselines := list_unbeaten_baselines(run.record):
        logger.warning("The model does not beat the %s baseline on validation data.", " or the ".join(baselines))
    engine_classes = [engine] if isinstance(engine, type) else []
    return load(output_directory, [*run_options["plugins"], *proposal.task_classes, *engine_classes])


def propose_recipe(
    source: DataSource, validation: DataSource | None, test: DataSource | None, options: DataOptions
) -> RecipeProposal:
    """Read and split the data, and infer a recipe for it.

    Args:
        source: The training data.
        validation: The validation data, or None to split it from `source`.
        test: The test data, or None to split it from `source`.
        options: The user's data options.
    """
    defaults_text = (resources.files(__package__) / "templates/start.yaml").read_text("utf-8")
    defaults = parse_yaml(defaults_text, "start.yaml", round_trip=False)
    assembled = assemble(source, validation, test, options)
    dataset, context = assembled.dataset, assembled.data.context
    pinned_names = options.model_fields_set | (_PINNED_OPTIONS & set(context.inferred_options))
    task_options = context.options.model_dump(mode="json", include=pinned_names)

    paths = {
        key: [str(path.absolute()) for path in get_paths(split_source)]
        for key, split_source in {"path": source, "validation": validation, "test": test}.items()
        if split_source is not None
    }
    name, task_classes = _derive_recipe_name(source), []
    if all(paths.values()):
        task_entry = {"name": defaults["task"], "label": name, **paths, **task_options}
    else:
        task_classes.append(_create_dataframe_task(source, validation, test))
        task_entry = {"name": task_classes[0].name, **task_options}

    budget = choose_budget(dataset)
    epochs = budget.steps * (budget.batch_size or 0) / len(dataset.train)
    dropout = 0.1 if dataset.shape.generates else 0.2
    recipe = {
        "name": name,
        "description": f"Which engine suits {context.name}?",
        "tasks": [task_entry],
        "engines": defaults["engines"][dataset.shape],
        "budget": budget.model_dump(exclude_none=True),
        "training": {"dropout": 0.0 if epochs < 3 else dropout},
        "seeds": 3,
    }
    sizes = f"Split: {len(dataset.train):,} train, {len(dataset.validation):,} validation, {len(dataset.test):,} test."
    summary = "\n".join([format_summary(assembled.data), *dataset.notes, sizes])
    return RecipeProposal(recipe, dataset, task_classes, summary, list_decisions(assembled.data))


@log_stage("Choosing the budget")
def choose_budget(dataset: Dataset) -> BudgetOptions:
    """Choose the parameter count (engine plus embeddings), the batch size and the step count for `dataset`."""
    example_count, sample = len(dataset.train), dataset.train[:: 1 + len(dataset.train) // 30_000]
    mean_length = fmean(
        count_positions(example.source, dataset.source_tokens)
        + (count_positions(example.target, dataset.target_tokens) if dataset.shape.generates else 0)
        for example in sample
    )
    preprocessor = Preprocessor.fit(
        Dataset(dataset.shape, sample, (), (), (), dataset.source_tokens, dataset.target_tokens)
    )
    embedding_rows = len(preprocessor.target)
    if preprocessor.source is not None and not preprocessor.has_joint_vocabulary:
        embedding_rows += len(preprocessor.source)
    has_vector_sources = isinstance(preprocessor.source, Standardizer)
    if example_count < 2000 or has_vector_sources:
        engine_parameters = 40_000
    else:
        engine_parameters = 140_000 if dataset.shape.generates else 80_000

    max_batch_size = max(1, min(_POSITIONS_PER_BATCH / mean_length, example_count / 16))
    batch_size = max(8, min(64, 2 ** int(math.log2(max_batch_size))))
    epochs = _VECTOR_EPOCHS if has_vector_sources else _EPOCHS_BY_SHAPE[dataset.shape]
    steps = min(epochs * example_count / batch_size, _MAX_POSITIONS_PER_RUN / (batch_size * mean_length))
    return BudgetOptions(
        parameters=round(engine_parameters + 64 * embedding_rows, -4),
        steps=max(_MIN_STEPS, int(round(steps, -2))),
        batch_size=batch_size,
    )


def format_significance_caveat(scores: dict[str, list[float]], winner: str, sign: int, alpha_share: float = 1) -> str:
    """Name the engines that `winner` does not significantly outperform, or return "" if there are none.

    Per-example scores are stored for the test split only, so this is Welch's t-test over seeds. As in the report, it
    is Bonferroni-corrected for all pairs of engines, because the winner is selected after seeing the scores.

    Args:
        scores: Each engine's validation scores, one per seed.
        winner: The label of the engine with the best mean.
        sign: 1 if higher scores are better, and -1 otherwise.
        alpha_share: The share of alpha of the current look, under `seeds: auto`.
    """
    if len(scores) < 2:
        return ""
    if min(map(len, scores.values())) < 2:
        return "One seed cannot show whether the lead is significant. Pass `seeds=3` or more."

    def has_significant_lead(label: str) -> bool:
        alpha = ALPHA * alpha_share / math.comb(len(scores), 2)
        difference = compute_difference_of_means(scores[winner], scores[label], alpha=alpha)
        return min(sign * difference.low, sign * difference.high) > 0

    if labels := [label for label in scores if label != winner and not has_significant_lead(label)]:
        return f"Its lead over {', '.join(labels)} is not statistically significant across seeds."
    return ""


def format_training_summary(record: RunRecord) -> str:
    """Format the scores of the finished run `record` beside the baselines', and the step of its saved weights."""
    outcome, metric = record.outcome, record.task.metrics[0]
    assert outcome is not None
    scores = {record.engine.label: outcome.scores}
    scores |= {f"{name} baseline": splits for name, splits in record.task.baselines.items()}
    rows = [
        [label, *(f"{splits[split][metric.name]:.4g}" for split in ("validation", "test"))]
        for label, splits in scores.items()
    ]
    text = format_grid(f"{metric.title}, on validation and test data:", rows, is_numeric=True)
    text += f"\nSaved the weights of step {outcome.best_step:,} of {outcome.steps:,}."
    if outcome.best_step == outcome.steps:
        text += " The last step had the best validation score, so increasing `steps` may help."
    return text


def list_unbeaten_baselines(record: RunRecord) -> list[str]:
    """List the baselines whose validation score is at least as good as that of the finished run `record`."""
    assert record.outcome is not None
    return list(_find_unbeaten_baselines(record.task, record.outcome.scores["validation"][record.task.metrics[0].name]))


def _find_unbeaten_baselines(task: TaskInfo, validation_score: float) -> dict[str, float]:
    metric, sign = task.metrics[0], get_metric_sign(task.metrics[0])
    scores = {name: splits["validation"][metric.name] for name, splits in task.baselines.items()}
    return {name: score for name, score in scores.items() if sign * score >= sign * validation_score}


def _partition_options(options: dict[str, Any]) -> tuple[DataOptions, dict[str, Any]]:
    """Split keywords into data options and run options. The run options always have a list under "plugins"."""
    valid_names = {*DataOptions.model_fields, *RunOptions.__annotations__} - {"tasks"}
    if unknown_names := options.keys() - valid_names:
        raise InputError(format_unknown_name("option", min(unknown_names), valid_names))
    data_options = {name: value for name, value in options.items() if name in DataOptions.model_fields}
    run_options = {name: value for name, value in options.items() if name not in data_options}
    plugins = run_options.get("plugins") or []
    run_options["plugins"] = list(plugins) if isinstance(plugins, list | tuple) else [plugins]
    return validate_options(DataOptions, data_options), run_options


def _get_run_arguments(
    proposal: RecipeProposal, run_options: dict[str, Any]
) -> tuple[dict[str, Any], RunOptions, dict[str, Dataset]]:
    """Return the recipe, its options, and the dataset that is already loaded unless `set` may change how it loads."""
    (task_entry,) = proposal.recipe["tasks"]
    label = get_entry_label(task_entry)
    prefixes = {key.partition(".")[0] for key in run_options.get("set") or {}}
    datasets = {} if prefixes & {label, task_entry["name"], "tasks", "sweep"} else {label: proposal.dataset}
    plugins = [*run_options["plugins"], *proposal.task_classes]
    return proposal.recipe, cast(RunOptions, run_options | {"plugins": plugins}), datasets


def _log_proposal(proposal: RecipeProposal, run_options: dict[str, Any], is_single_model: bool = False) -> None:
    """Log the data summary, and each inferred value that `run_options` does not override."""
    recipe, settings = proposal.recipe, run_options.get("set") or {}
    decisions = list(proposal.decisions)
    if not run_options.get("engines"):
        engine_names = ",".join(entry["name"] for entry in recipe["engines"])
        decisions.append(("engine" if is_single_model else "engines", engine_names))
    if not run_options.get("seeds") and not is_single_model:
        decisions.append(("seeds", str(recipe["seeds"])))
    if not run_options.get("steps") and "budget.steps" not in settings:
        steps = recipe["budget"]["steps"]
        epochs = steps * recipe["budget"]["batch_size"] / len(proposal.dataset.train)
        qualifier = "at most " if is_single_model else ""
        warning = ": increase it for a reliable result" if epochs < 3 else ""
        decisions.append(("steps", f"{qualifier}{steps:,} ({epochs:.3g} epochs{warning})"))
    for section in ("budget", "training"):
        for name, value in recipe[section].items():
            if name != "steps" and f"{section}.{name}" not in settings:
                decisions.append((f"set['{section}.{name}']", f"{value:,}"))
    logger.info("%s\n\n%s\n", proposal.summary, format_decisions(decisions))


def _derive_recipe_name(source: DataSource) -> str:
    if not (paths := get_paths(source)):
        return "dataframe"
    path = paths[0].resolve()
    stem = path.name.split(".")[0]
    name = f"{path.parent.name}-{stem}" if stem.lower() in ("train", "data", "input", "") else stem
    return re.sub(r"[^\w-]+", "-", name).strip("-").lower() or "data"


def _create_dataframe_task(source: DataSource, validation: DataSource | None, test: DataSource | None) -> type[Task]:
    class DataFrameTask(Task):
        name = "dataframe"
        description = "Your own data."
        Config = DataOptions

        def load(self, config: DataOptions) -> Dataset:
            return assemble(source, validation, test, config).dataset

    return DataFrameTask


def _create_engine_entry(predictor: Predictor) -> dict[str, Any]:
    engine = predictor.record.engine
    width = {} if isinstance(predictor.model.engine, PretrainedEngine) else {"width": predictor.record.width}
    return {"name": engine.name, **width, **engine.options}


def _warn_of_other_data(predictor: Predictor, dataset: Dataset, has_test_file: bool) -> None:
    """Log what makes the scores of continuing the training of `predictor` on `dataset` unreliable."""
    if hash_dataset(dataset) == predictor.record.task.protocol.data:
        return
    is_language_model = dataset.shape == Shape.LANGUAGE_MODEL
    predictor.warn_of_lost_text([item.target if is_language_model else item.source for item in dataset.train])
    if not has_test_file:
        logger.warning(
            "This is not the split that %s was trained on. If it has seen some of the held-out rows, the scores are "
            "inflated: pass `validation` and `test` files of new rows.",
            predictor.directory,
        )


def _store_model(run: StoredRun, directory: Path) -> None:
    """Copy the model of `run` to the model directory `directory`, and delete the run, which has rows of the data."""
    task = run.record.task
    options = {name: value for name, value in task.options.items() if name in DataOptions.model_fields}  # no paths
    record = run.record.model_copy(update={"task": task.model_copy(update={"options": options})})
    try:
        write_model(directory, StoredRun(run.directory, record))
    except files.WriteError as error:
        raise files.WriteError(
            f"{error} The new model is in {run.directory}, and the same command stores it without training again."
        ) from error
    with files.translate_write_errors(directory / files.TRAINING_DIRECTORY):
        shutil.rmtree(directory / files.TRAINING_DIRECTORY)
