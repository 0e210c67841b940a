"""An experiment is one engine on one task: its data, model size, training options and pretraining run."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, cast

import torch
from torch import nn

from seqbench.data.batching import iterate_training_batches
from seqbench.data.encoding import encode_dataset
from seqbench.data.tokenizers import PretrainedTokenizer
from seqbench.engine import Setup
from seqbench.errors import InputError
from seqbench.evaluation.profiling import count_flops
from seqbench.model.builder import BUDGET_TOLERANCE, build_meta_model, solve_width
from seqbench.model.model import Model, count_parameters
from seqbench.model.pretrained import PretrainedEngine
from seqbench.optimizer import Optimizer
from seqbench.options import DEFAULTS_VERSION, OptimizerEntry, TrainingOptions, validate_options
from seqbench.planning.components import Component
from seqbench.planning.entries import PlannedEngine, PlannedTask
from seqbench.planning.fingerprint import dump_tuned_options, hash_framework_code, hash_plugin_code, hash_values
from seqbench.planning.pretraining import PretrainingPlan
from seqbench.pretraining.transfer import transfer_weights
from seqbench.recipe import RecipeDocument, TuningResult
from seqbench.recipe.overrides import merge_options
from seqbench.registry.loader import Registry, format_plugin_error
from seqbench.registry.sources import has_source
from seqbench.store.records import RunSpec
from seqbench.training.hardware import BYTES_PER_PARAMETER, get_total_memory, resolve_hardware_options
from seqbench.training.step import create_micro_batches

PRETRAINING_SEED = 1
_FLOP_SAMPLES = 16
"""Batches from which the mean cost of a step is estimated."""


class ModelSize(NamedTuple):
    width: int
    parameters: int
    engine_parameters: int
    """Without the embeddings and the output head."""


@dataclass(frozen=True)
class Experiment:
    """Everything that determines a run, except its seed."""

    task: PlannedTask
    engine: PlannedEngine
    size: ModelSize
    training: TrainingOptions
    device: str
    optimizer_class: type[Optimizer]
    given_lr: float | None
    """The learning rate that the recipe states."""
    tuned: TuningResult | None = None
    pretraining: Experiment | None = None
    """The experiment that provides the initial weights."""
    steps: int | None = None
    """The number of steps under a budget of `flops` or `seconds`. The latter is known only after calibration."""
    callbacks: tuple[Component, ...] = ()
    candidates: tuple[Experiment, ...] = ()
    """One for each combination of the values in the engine's `search`."""
    search_digest: str = ""
    """Of the whole search that this experiment is a candidate of."""

    @property
    def default_lr(self) -> float:
        return self.engine.default_lr * self.optimizer_class.lr_scale

    @property
    def needs_calibration(self) -> bool:
        return self.task.info.protocol.budget.seconds is not None and self.steps is None

    def apply_tuning(self, tuned: TuningResult | None) -> Experiment:
        """Return the candidate that `tuned` chose, or else this experiment, with the learning rate of `tuned`."""
        chosen = next((item for item in self.candidates if tuned and item.engine.choice == tuned.options), self)
        return replace(chosen, tuned=tuned, candidates=self.candidates)

    @property
    def lr(self) -> float:
        return self.given_lr or (self.tuned.lr if self.tuned else self.default_lr)

    @property
    def is_tuned(self) -> bool:
        return self.tuned is not None and self.tuned.setting == self.tuning_digest and self.tuned.lr == self.lr

    @cached_property
    def tuning_digest(self) -> str:
        """Identifies what a learning rate was tuned for. It covers the engine's code, and no hardware."""
        protocol, engine = self.task.info.protocol, self.engine
        budget, training = dump_tuned_options(protocol.budget), dump_tuned_options(self.training)
        model = engine.info.name, engine.config.model_dump(mode="json", exclude_defaults=True), self.size.width
        extras = [callback.description for callback in self.callbacks], self.search_digest
        digest = hash_values(protocol.data, budget, training, model, engine.syntax_digest, extras, DEFAULTS_VERSION)
        if self.pretraining is None:
            return digest
        return hash_values(digest, engine.objective, self.pretraining.tuning_digest, self.pretraining.lr)

    @cached_property
    def fingerprint(self) -> dict[str, str]:
        """The digests that make up a run id, by name, apart from the learning rate's."""
        task, engine, protocol = self.task, self.engine, self.task.info.protocol
        digests = {
            "data": hash_values(protocol.data, protocol.tokenizer),
            "budget": hash_values(protocol.budget, self.size.width, self.max_length, self.steps),
            "settings": hash_values(self.training, protocol.decoding, list(protocol.metrics.items())),
            "engine's options": hash_values(engine.info.name, engine.config, engine.entry.allow_leak),
            "engine's code": engine.code_digest,
            "optimizer's code": hash_plugin_code(self.optimizer_class),
            "task's code": task.code_digest,
            "framework's code": hash_framework_code(),
            "device or torch version": hash_values(self.device, torch.__version__),
        }
        if self.callbacks:
            digests["callbacks"] = hash_values([callback.digest for callback in self.callbacks])
        if engine.pretrained_info:
            digests["engine's libraries"] = engine.pretrained_info.libraries
        if self.pretraining:
            digests["pretraining"] = self.pretraining.create_spec(PRETRAINING_SEED).id
        return digests

    @cached_property
    def is_importable(self) -> bool:
        """Whether a worker process can import every class that a run needs."""
        return self.task.is_importable and has_source(self.optimizer_class, *self.engine.source_classes)

    @cached_property
    def max_length(self) -> int:
        return self.task.data.max_length

    def create_spec(self, seed: int, trial_lr: float | None = None) -> RunSpec:
        """Return the specification of the run with `seed` or, given `trial_lr`, of a trial of that learning rate."""
        is_trial, lr = trial_lr is not None, trial_lr or self.lr
        fingerprint = self.fingerprint | {"learning rate": hash_values(lr)}
        return RunSpec(
            id=hash_values(fingerprint, seed, is_trial),
            fingerprint=fingerprint,
            task=self.task.info,
            engine=self.engine.info,
            seed=seed,
            lr=lr,
            training=self.training,
            **self.size._asdict(),
            max_length=self.max_length,
            device=self.device,
            trial=is_trial,
            steps=self.steps,
            callbacks=[callback.description for callback in self.callbacks],
            defaults_version=DEFAULTS_VERSION,
        )

    def count_truncated_inputs(self) -> int:
        """Count the inputs that reach the maximum length of the engine's own tokenizer."""
        data = self.task.data
        tokenizer = data.preprocessor.source
        if not (isinstance(tokenizer, PretrainedTokenizer) and tokenizer.cut_at):
            return 0
        splits = (data.train, data.validation, data.test)
        return sum(int((split.lengths >= tokenizer.cut_at).sum()) for split in splits)


def plan_experiments(
    document: RecipeDocument,
    tasks: Sequence[PlannedTask],
    engines: Sequence[PlannedEngine],
    registry: Registry,
    pretraining: PretrainingPlan | None,
    device: str,
    callbacks: tuple[Component, ...],
    trial_count: int | None,
) -> list[Experiment]:
    """Return an experiment for each of `engines` on each of `tasks` that it can run."""
    sizes: dict[str, ModelSize] = {}  # the variants of a sweep often share a model, which is then sized once
    first_widths: dict[str, int] = {}

    def size_model(task: PlannedTask, engine: PlannedEngine) -> ModelSize:
        protocol = task.info.protocol
        model_key = hash_values(protocol.budget.parameters, engine.info.name, engine.config, engine.entry.width)
        key = hash_values(protocol.data, protocol.tokenizer, model_key)
        if key not in sizes:
            # With one width on all tasks, an engine is pretrained only once.
            sizes[key] = solve_model_size(task, engine, first_widths.get(model_key) if pretraining else None)
            first_widths.setdefault(model_key, sizes[key].width)
        return sizes[key]

    def plan_experiment(task: PlannedTask, engine: PlannedEngine) -> Experiment:
        candidates = tuple(plan_experiment(task, candidate) for candidate in engine.candidates)
        with document.locate_errors(engine.variant.section, "name", f"{engine.info.label} on {task.info.label}"):
            task = _apply_engine_tokenizer(task, engine)
            size = size_model(task, engine)
            training, optimizer = _resolve_optimizer(merge_options(task.training, engine.entry.training), registry)
            experiment = Experiment(task, engine, size, training, device, optimizer, _get_given_lr(task, engine))
            flops = task.info.protocol.budget.flops
            steps = _count_affordable_steps(task, engine, size.width, flops) if flops else None
            search_digest = hash_values(engine.entry.search, trial_count) if trial_count else ""
            experiment = replace(experiment, steps=steps, callbacks=callbacks, search_digest=search_digest)
            experiment = _add_pretraining(experiment, pretraining, registry)
        return replace(experiment, candidates=candidates)

    experiments = []
    for task in tasks:
        task_experiments = [plan_experiment(task, engine) for engine in engines if engine.can_run(task)]
        experiments += _resolve_hardware(task_experiments, task.info.protocol.budget.parameters)
    return experiments


def solve_model_size(task: PlannedTask, engine: PlannedEngine, preferred_width: int | None = None) -> ModelSize:
    """Return the size of `engine` on `task`: at its fixed width, or at the width that meets the parameter budget.

    `preferred_width` is used if it is within the budget's tolerance.
    """
    build, budget = _create_model_factory(task, engine), task.info.protocol.budget.parameters
    width = engine.pretrained_info.width if engine.pretrained_info else engine.entry.width
    if width is None:
        _check_memory(budget)
        count = count_parameters(build_meta_model(build, preferred_width)) if preferred_width else 0
        is_within_budget = abs(count - budget) <= BUDGET_TOLERANCE * budget
        width = preferred_width if preferred_width and is_within_budget else solve_width(build, budget)
    return _measure_model(build_meta_model(build, width), width)


def _apply_engine_tokenizer(task: PlannedTask, engine: PlannedEngine) -> PlannedTask:
    """Encode `task` again for an engine that has its own tokenizer, keeping the task's batches."""
    if not issubclass(engine.engine_class, PretrainedEngine):
        return task
    tokenizer = engine.engine_class.load_tokenizer(engine.config, task.dataset.shape)
    return replace(task, data=encode_dataset(task.dataset, tokenizer).with_task_batching(task.data))


def _add_pretraining(experiment: Experiment, plan: PretrainingPlan | None, registry: Registry) -> Experiment:
    """Attach the pretraining experiment. Raises if its weights would not transfer to the task's model."""
    task, engine, width = experiment.task, experiment.engine, experiment.size.width
    if plan is None or engine.objective is None:
        return experiment
    corpus_task = plan.get_task(engine.objective, experiment.max_length)
    source_model = build_meta_model(_create_model_factory(corpus_task, engine), width)
    target_model = cast(Model, build_meta_model(_create_model_factory(task, engine), width))
    transfer_weights(source_model.state_dict(), corpus_task.data.preprocessor.shape, target_model)
    size = _measure_model(source_model, width)
    training, optimizer = _resolve_optimizer(corpus_task.training, registry)
    training = resolve_hardware_options(training, size.parameters, experiment.device)
    pretraining = Experiment(corpus_task, engine, size, training, experiment.device, optimizer, plan.entry.lr)
    return replace(experiment, pretraining=pretraining)


def _resolve_hardware(experiments: Sequence[Experiment], parameter_budget: int) -> list[Experiment]:
    """Give all of one task's engines the same threads and precision, except those that were pretrained elsewhere."""
    parameter_counts = [
        experiment.size.parameters if experiment.engine.entry.width else parameter_budget
        for experiment in experiments
        if not experiment.engine.pretrained_info
    ]

    def resolve_options(experiment: Experiment) -> Experiment:
        count = experiment.size.parameters if experiment.engine.pretrained_info else max(parameter_counts)
        training = resolve_hardware_options(experiment.training, count, experiment.device)
        return replace(experiment, training=training, candidates=tuple(map(resolve_options, experiment.candidates)))

    return list(map(resolve_options, experiments))


def _resolve_optimizer(training: TrainingOptions, registry: Registry) -> tuple[TrainingOptions, type[Optimizer]]:
    """Return `training` with all of its optimizer's options written out, and the optimizer's class."""
    name = training.optimizer.name
    optimizer_class = registry.optimizers[name]
    try:
        config = validate_options(optimizer_class.Config, training.optimizer.options)
    except InputError as error:
        raise InputError(f"optimizer {name!r}: {error}") from None
    entry = OptimizerEntry(name=name, **config.model_dump(mode="json"))
    return training.model_copy(update={"optimizer": entry}), optimizer_class


def _count_affordable_steps(task: PlannedTask, engine: PlannedEngine, width: int, flops: float) -> int:
    """Return the number of steps within `flops`. A backward pass counts as twice its forward pass, padding included."""
    device = torch.device("cpu")
    with torch.random.fork_rng(devices=[]):
        model = _create_model_factory(task, engine)(width).eval()
        row_batches = iterate_training_batches(task.data.train, task.info.protocol.budget, seed=0)
        steps = [create_micro_batches(task.data, rows, 0, 1, device)[0] for rows in islice(row_batches, _FLOP_SAMPLES)]
        step_flops = 3 * sum(count_flops(model, batch) for step in steps for batch in step.batches) / len(steps)
    if flops < step_flops:
        raise InputError(f"one step costs {step_flops:.3g} FLOPs, which exceeds budget.flops={flops:g}.")
    return int(flops / step_flops)


def _get_given_lr(task: PlannedTask, engine: PlannedEngine) -> float | None:
    lr = engine.entry.lr
    return lr.get(task.info.label, lr.get(task.info.family)) if isinstance(lr, dict) else lr


def _create_model_factory(task: PlannedTask, engine: PlannedEngine) -> Callable[[int], Model]:
    preprocessor, max_length = task.data.preprocessor, task.data.max_length

    def build_at_width(width: int) -> Model:
        try:
            return Model(engine.engine_class, engine.config, Setup(width, preprocessor.shape, max_length), preprocessor)
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"the engine cannot be built at width {width}: {format_plugin_error(error)}. "
                f"Run `seqbench check {engine.info.name}`, or give its entry a width."
            ) from error

    return build_at_width


def _measure_model(model: nn.Module, width: int) -> ModelSize:
    _check_memory(count_parameters(model))
    return ModelSize(width, count_parameters(model), count_parameters(model.get_submodule("engine")))


def _check_memory(parameter_count: int) -> None:
    limit = get_total_memory() // BYTES_PER_PARAMETER
    if parameter_count > limit:
        raise InputError(f"{parameter_count:,} parameters do not fit this machine's memory; the limit is {limit:,}.")
