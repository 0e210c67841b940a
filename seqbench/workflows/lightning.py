"""`seqbench.create_modules`: an engine and a task as Lightning modules, for the caller's own Trainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from seqbench.errors import InputError
from seqbench.execution.pipeline import create_lightning_modules
from seqbench.planning.job import ExecutionOptions
from seqbench.planning.plan import create_plan
from seqbench.recipe import Recipe, RecipeDocument
from seqbench.training.datamodule import TaskDataModule
from seqbench.training.module import Seq2SeqModule

type Entry = str | type | Mapping[str, Any]


def create_modules(
    task: Entry,
    engine: Entry,
    *,
    seed: int = 1,
    budget: Mapping[str, Any] = {},
    training: Mapping[str, Any] = {},
    decoding: Mapping[str, Any] = {},
    plugins: Sequence[str | Path | type] = (),
) -> tuple[Seq2SeqModule, TaskDataModule]:
    """Return the module and the data module with which `seqbench.run` would train `engine` on `task`.

    Args:
        task: A task's name, its class, or a recipe entry such as `{"name": "sort", "max_length": 20}`.
        engine: An engine's name, its class, or a recipe entry such as `{"name": "lstm", "layers": 2, "lr": 0.008}`.
        seed: Determines the initial weights, the batches and dropout.
        budget: A recipe's `budget` keys, except `seconds`.
        training: A recipe's `training` keys. The default `precision` is fp32, which leaves it to the Trainer.
        decoding: A recipe's `decoding` keys, for `Trainer.test`.
        plugins: Plugin files, or plugin classes.
    """
    entries = [getattr(entry, "name", entry) if isinstance(entry, type) else entry for entry in (task, engine)]
    settings = {"budget": budget, "training": {"precision": "fp32", **training}, "decoding": decoding}
    document = RecipeDocument.load({"tasks": entries[:1], "engines": entries[1:], **settings})
    recipe = document.validate_section(Recipe, document.root, document.root)
    classes = [item for item in (task, engine, *plugins) if isinstance(item, type)]
    paths = [Path(item) for item in plugins if not isinstance(item, type)]
    plan = create_plan(document, recipe, "cpu", plugins=[*paths, *classes])
    experiment, *others = plan.experiments
    if others or experiment.candidates or experiment.needs_calibration:
        raise InputError("create_modules builds one model, so it takes no 'sweep', 'search' or 'budget.seconds'.")
    job = plan.create_job(experiment, seed, ExecutionOptions(Path()))
    return create_lightning_modules(job, experiment.engine.config, plan.registry, torch.device("cpu"))
