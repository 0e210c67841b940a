"""Resolves a recipe's task and engine entries to plugins with validated options, and loads the tasks' data."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from seqbench.data.corrections import describe_correction_cost
from seqbench.data.encoding import (
    EncodedDataset,
    count_overlap,
    encode_dataset,
    has_text_sources,
    hash_dataset,
    limit_examples,
)
from seqbench.data.tokenizers import Tokenizer
from seqbench.engine import ObjectiveName, Seq2Seq
from seqbench.errors import InputError, format_unknown_name
from seqbench.evaluation.baselines import predict_baselines
from seqbench.evaluation.evaluator import compute_scores
from seqbench.mixer import get_source_classes
from seqbench.model.pretrained import PretrainedEngine, PretrainedInfo
from seqbench.options import Options, TrainingOptions
from seqbench.planning.fingerprint import hash_plugin_code, hash_plugin_syntax, hash_values
from seqbench.pretraining.objectives import OBJECTIVES, get_default_objective
from seqbench.recipe import EngineEntry, Recipe, RecipeDocument, TaskEntry
from seqbench.recipe.overrides import SweepVariant, expand_sweeps, merge_options, override_section
from seqbench.registry.loader import PluginTable, Registry
from seqbench.registry.sources import has_source
from seqbench.stages import log_stage
from seqbench.store.records import EngineInfo, MetricInfo, Protocol, TaskInfo
from seqbench.task import Dataset, Metric, Shape, Task

MAX_SEARCH_SIZE = 256


class ConfiguredTask(NamedTuple):
    """A task entry with validated options, before its data is loaded."""

    variant: SweepVariant[TaskEntry]
    task_class: type[Task]
    config: Options

    @property
    def data_key(self) -> str:
        """Equal for entries that load the same examples."""
        return hash_values(self.task_class.name, self.config)


@dataclass(frozen=True)
class PlannedTask:
    """A task entry with its data loaded and encoded."""

    config: Options
    info: TaskInfo
    dataset: Dataset
    data: EncodedDataset
    training: TrainingOptions
    code_digest: str
    is_importable: bool
    """Whether a worker process can import all of its metrics."""


@dataclass(frozen=True)
class PlannedEngine:
    """An engine entry with validated options."""

    variant: SweepVariant[EngineEntry]
    engine_class: type[Seq2Seq]
    config: Options
    info: EngineInfo
    pretrained_info: PretrainedInfo | None
    """Set for an engine that was pretrained elsewhere."""
    objective: ObjectiveName | None
    """Set for an engine that the recipe pretrains."""
    choice: dict[str, Any]
    """For a candidate of a search: its values, by dotted key."""
    candidates: tuple[PlannedEngine, ...] = ()
    """The engine with each combination of the values in its `search`."""

    @property
    def entry(self) -> EngineEntry:
        return self.variant.entry

    @property
    def default_lr(self) -> float:
        return (self.pretrained_info or self.engine_class).lr

    @cached_property
    def source_classes(self) -> list[type]:
        return get_source_classes(self.engine_class, self.config)

    @cached_property
    def code_digest(self) -> str:
        return hash_plugin_code(*self.source_classes)

    @cached_property
    def syntax_digest(self) -> str:
        return hash_plugin_syntax(*self.source_classes)

    def is_selected_for(self, task: PlannedTask) -> bool:
        """Return whether the entry's `tasks` key includes `task`."""
        selected = self.entry.tasks
        return selected is None or task.info.label in selected or task.info.family in selected

    def can_run(self, task: PlannedTask) -> bool:
        """Return whether the engine is selected for `task`, and supports its shape and input type."""
        accepts_input = has_text_sources(task.dataset) or not (self.pretrained_info or self.objective)
        shapes = (self.pretrained_info or self.engine_class).shapes
        return self.is_selected_for(task) and accepts_input and task.dataset.shape in shapes


def configure_plugin(
    document: RecipeDocument, variant: SweepVariant[Any], table: PluginTable[Any]
) -> tuple[Any, Options]:
    """Look up the plugin class that `variant` names in `table`, and validate the entry's options against its Config."""
    entry, section = variant.entry, variant.section
    name, colon, argument_value = (entry.name, "", "") if entry.name in table.classes else entry.name.partition(":")
    with document.locate_errors(section, "name"):
        plugin_class, options = table[name], entry.options
        if colon:
            if not (argument := getattr(plugin_class, "argument", None)):
                raise InputError(f"{name} takes no argument after a colon. Set an option with `set={name}.KEY=VALUE`.")
            options = {argument: argument_value} | options
    config = document.validate_section(plugin_class.Config, options, section, extra_keys=list(type(entry).model_fields))
    given = {key: resolve_paths(value, document.directory) for key, value in config if key in config.model_fields_set}
    return plugin_class, config.model_copy(update=given)


def resolve_paths(value: Any, directory: Path) -> Any:
    """Resolve each `Path` in `value` against `directory`, the recipe's own."""
    if isinstance(value, list | tuple):
        return type(value)(resolve_paths(item, directory) for item in value)
    return directory / value.expanduser() if isinstance(value, Path) else value


def configure_tasks(document: RecipeDocument, registry: Registry) -> list[ConfiguredTask]:
    """Validate the options of every task entry. No data is read."""
    variants = expand_sweeps(document, "tasks", TaskEntry)
    return [ConfiguredTask(variant, *configure_plugin(document, variant, registry.tasks)) for variant in variants]


def load_datasets(
    document: RecipeDocument, tasks: Sequence[ConfiguredTask], preloaded: Mapping[str, Dataset]
) -> dict[str, Dataset]:
    """Load each distinct task once, by `data_key`. `preloaded` maps a task label to a dataset to use instead."""
    datasets = {}
    for task in tasks:
        if task.data_key not in datasets:
            with (
                document.locate_errors(task.variant.section, "name", f"task {task.variant.label!r}"),
                log_stage(f"Loading {task.variant.label}"),
            ):
                datasets[task.data_key] = preloaded.get(task.variant.label) or task.task_class().load(task.config)
    return datasets


def plan_tasks(
    document: RecipeDocument,
    recipe: Recipe,
    registry: Registry,
    tasks: Sequence[ConfiguredTask],
    datasets: Mapping[str, Dataset],
    tokenizer: Tokenizer | None = None,
    fit_baselines: bool = True,
) -> list[PlannedTask]:
    """Encode and describe `tasks`. A pretraining stage's `tokenizer` replaces theirs, for all engines alike."""
    encoded_tasks: dict[str, _EncodedTask] = {}  # a sweep over the budget encodes its data once
    planned = []
    for task in tasks:
        variant, entry = task.variant, task.variant.entry
        budget = merge_options(recipe.budget, entry.budget)
        key = hash_values(task.data_key, budget.examples)
        if key not in encoded_tasks:
            with (
                document.locate_errors(variant.section, "name", f"task {variant.label!r}"),
                log_stage(f"Tokenizing {variant.label}"),
            ):
                dataset = limit_examples(datasets[task.data_key], budget.examples)
                shared_tokenizer = tokenizer if has_text_sources(dataset) else None
                encoded_tasks[key] = _encode_task(dataset, task.task_class, registry, shared_tokenizer, fit_baselines)
        encoded = encoded_tasks[key]
        protocol = Protocol(
            data=encoded.data_digest,
            tokenizer=encoded.tokenizer_settings,
            budget=budget,
            decoding=merge_options(recipe.decoding, entry.decoding),
            metrics={metric.name: metric.version for metric in encoded.info_fields["metrics"]},
        )
        entry_fields = _get_entry_fields(variant, task.task_class, task.config)
        planned.append(
            PlannedTask(
                config=task.config,
                info=TaskInfo(
                    **entry_fields, **encoded.info_fields, protocol=protocol, success_threshold=entry.success_threshold
                ),
                dataset=encoded.dataset,
                data=encoded.data,
                training=merge_options(recipe.training, entry.training),
                code_digest=encoded.code_digest,
                is_importable=encoded.is_importable,
            )
        )
    return planned


def plan_engines(document: RecipeDocument, registry: Registry) -> list[PlannedEngine]:
    """Validate and describe every engine entry."""
    return [
        replace(_plan_engine(document, registry, variant, {}), candidates=_plan_candidates(document, registry, variant))
        for variant in expand_sweeps(document, "engines", EngineEntry)
    ]


def _plan_candidates(
    document: RecipeDocument, registry: Registry, variant: SweepVariant[EngineEntry]
) -> tuple[PlannedEngine, ...]:
    if not (space := variant.entry.search):
        return ()
    origins = {key: document.get_location(variant.section, ("search", key)) for key in space}
    with document.locate_errors(variant.section, "search", variant.label):
        if (size := math.prod(map(len, space.values()))) > MAX_SEARCH_SIZE:
            raise InputError(f"its search has {size:,} combinations, and the limit is {MAX_SEARCH_SIZE}.")
        for key in space:
            head, _, leaf = key.partition(".")
            if head in EngineEntry.model_fields.keys() - {"training"}:
                raise InputError(f"{key!r} cannot be searched: only the engine's options and training keys can.")
            if head in variant.section and (not leaf or leaf in variant.section[head]):
                raise InputError(f"{key!r} is both set and searched. Remove one of the two.")
    candidates = []
    for values in product(*space.values()):
        choice = dict(zip(space, values, strict=True))
        section = override_section(variant.section, choice, origins)
        candidate = replace(variant, section=section, entry=document.validate_section(EngineEntry, section, section))
        candidates.append(_plan_engine(document, registry, candidate, choice))
    return tuple(candidates)


def _plan_engine(
    document: RecipeDocument, registry: Registry, variant: SweepVariant[EngineEntry], choice: dict[str, Any]
) -> PlannedEngine:
    engine_class, config = configure_plugin(document, variant, registry.engines)
    with document.locate_errors(variant.section, "name", variant.label):
        pretrained_info = _resolve_pretrained_info(engine_class, config, variant.entry, document.directory)
    with document.locate_errors(variant.section, "pretrained", variant.label):
        objective = _resolve_objective(engine_class, variant.entry, bool(document.root.get("pretraining")))
    config = pretrained_info.config if pretrained_info else config
    info = EngineInfo(
        **_get_entry_fields(variant, engine_class, config),
        year=engine_class.year,
        place=engine_class.place,
        idea=engine_class.idea,
        paper=engine_class.paper,
        origin=registry.engines.origins[engine_class.name],
        allow_leak=variant.entry.allow_leak,
        pretraining=pretrained_info.pretraining if pretrained_info else None,
    )
    return PlannedEngine(variant, engine_class, config, info, pretrained_info, objective, choice)


@dataclass(frozen=True)
class _EncodedTask:
    dataset: Dataset
    data: EncodedDataset
    data_digest: str
    tokenizer_settings: dict[str, Any]
    info_fields: dict[str, Any]
    """The fields of `TaskInfo` that depend only on the data."""
    code_digest: str
    is_importable: bool


def _encode_task(
    dataset: Dataset, task_class: type[Task], registry: Registry, tokenizer: Tokenizer | None, fit_baselines: bool
) -> _EncodedTask:
    metric_options = {name: registry.metrics[name].infer_options(dataset) for name in dataset.metrics}
    metrics: list[Metric] = [registry.metrics[name](**options) for name, options in metric_options.items()]
    data = encode_dataset(dataset, tokenizer)
    info_fields = {
        "description": task_class.description,
        "credit": task_class.credit,
        "generated": task_class.generated,
        "shape": dataset.shape.value,
        "metrics": list(map(_describe_metric, metrics, metric_options.values(), strict=True)),
        "sizes": {split: len(getattr(dataset, split)) for split in ("train", "validation", "test")},
        "overlap": count_overlap(dataset, exact=task_class.generated),
        "longest_trained": int(data.preprocessor.get_input_lengths(data.train.lengths).max()),
        "reading": dict(dataset.reading),
        "notes": [*dataset.notes, *describe_correction_cost(data.test, data.preprocessor)],
        "baselines": {
            name: {split: compute_scores(metrics, values, getattr(dataset, split)) for split, values in splits.items()}
            for name, splits in (predict_baselines(dataset) if fit_baselines else {}).items()
        },
    }
    # A task affects a run only through its examples, so the runs of a task without a source file are reusable.
    task_code = has_source(task_class) and hash_plugin_code(task_class)
    return _EncodedTask(
        dataset=dataset,
        data=data,
        data_digest=hash_dataset(dataset),
        tokenizer_settings=_get_tokenizer_settings(dataset, tokenizer),
        info_fields=info_fields,
        code_digest=hash_values([hash_plugin_code(type(metric)) for metric in metrics], task_code),
        is_importable=has_source(*map(type, metrics)),
    )


def _describe_metric(metric: Metric, options: dict[str, Any]) -> MetricInfo:
    fields = {name: getattr(metric, name) for name in MetricInfo.model_fields if name != "options"}
    return MetricInfo(**fields, options=options)


def _get_tokenizer_settings(dataset: Dataset, tokenizer: Tokenizer | None) -> dict[str, Any]:
    sides = {} if dataset.shape == Shape.LANGUAGE_MODEL else {"source": dataset.source_tokens}
    if dataset.shape.generates:
        sides["target"] = dataset.target_tokens
    if tokenizer is None:
        return {side: tokens.model_dump() for side, tokens in sides.items()}
    settings = tokenizer.model_dump()["settings"] | {"pretraining": hash_values(tokenizer.model_dump_json())}
    return dict.fromkeys(sides, settings)


def _get_entry_fields(variant: SweepVariant[Any], plugin_class: Any, config: Options) -> dict[str, Any]:
    """Return the fields that `TaskInfo` and `EngineInfo` share."""
    labels = {"label": variant.label, "family": variant.family, "swept": variant.swept}
    return {"name": plugin_class.name, **labels, "options": config.model_dump(mode="json")}


def _resolve_pretrained_info(
    engine_class: type[Seq2Seq], config: Options, entry: EngineEntry, directory: Path
) -> PretrainedInfo | None:
    if not issubclass(engine_class, PretrainedEngine):
        return None
    if entry.width or entry.pretrained:
        raise InputError("this engine has its own size and weights, so it takes neither 'width' nor 'pretrained'.")
    return engine_class.resolve_info(config, directory)


def _resolve_objective(engine_class: type[Seq2Seq], entry: EngineEntry, has_pretraining: bool) -> ObjectiveName | None:
    if entry.pretrained is False:
        return None
    if not has_pretraining:
        raise InputError("'pretrained' needs a 'pretraining' section in the recipe, which names the corpus.")
    name: Any = get_default_objective(engine_class) if entry.pretrained is True else entry.pretrained
    supported = [key for key, objective in OBJECTIVES.items() if objective.shape in engine_class.shapes]
    if name not in supported:
        raise InputError(f"for this engine, {format_unknown_name('objective', name, supported)}")
    return name
