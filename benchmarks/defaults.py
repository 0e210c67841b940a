"""Measures how each shared default affects each engine, on validation data only.

`screen` trains every variant on one seed. `confirm` searches the learning rate of the named variants again, and then
trains three seeds. Scores are appended to a file, so an interrupted command resumes, and several can share it.
"""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import click
import lightning.pytorch as pl
import torch

from seqbench.data import batching
from seqbench.execution.pipeline import create_lightning_modules
from seqbench.formatting import format_text_table
from seqbench.layers import Positions, RecurrentCell
from seqbench.model.model import Model
from seqbench.planning.job import ExecutionOptions
from seqbench.planning.plan import Plan, create_plan
from seqbench.recipe import Recipe, RecipeDocument

TASKS: dict[str, dict[str, Any]] = {
    "reverse": {"min_length": 2, "max_length": 10, "budget": {"steps": 200}},
    "sort": {"min_length": 2, "max_length": 10, "budget": {"steps": 200}},
    "cmudict": {"budget": {"steps": 350}},
    "g2p_french": {"budget": {"steps": 250}},
}
SCREENING_LRS = {"rnn": 0.002, "lstm": 0.008, "rnn_attention": 0.008, "transformer": 0.004, "decoder_only": 0.004}
FIRST_SEARCH_LRS = SCREENING_LRS | {"transformer": 0.008, "decoder_only": 0.008}
RECURRENT, TRANSFORMERS = ("rnn", "lstm", "rnn_attention"), ("transformer", "decoder_only")
SEARCH_SEED, SEEDS = 0, (0, 1, 2)

BASE_TRAINING = {
    "warmup": 0.1,
    "label_smoothing": 0.1,
    "weight_decay": 0.01,
    "optimizer": {"betas": [0.9, 0.98]},
    "validations": 1,
    "precision": "fp32",
}
BASE_ENGINES: dict[str, dict[str, Any]] = {
    **{name: {"layers": 1} for name in RECURRENT},
    "transformer": {"layers": 2, "ffn_ratio": 4, "positions": "sinusoidal"},
    "decoder_only": {"layers": 2, "ffn_ratio": 4, "positions": "rotary"},
}


@dataclass(frozen=True)
class Variant:
    """A difference from the base: 0.1.0's options, with the head's alternating signs and batches of mixed lengths."""

    training: dict[str, Any] = field(default_factory=dict)
    engines: dict[str, dict[str, Any]] = field(default_factory=dict)
    lr_factor: float = 1
    edit_model: Callable[[Model], object] | None = None
    slices_per_batch: int = batching.SLICES_PER_BATCH


def remove_head_signs(model: Model) -> None:
    model.ends.norm.weight.detach().abs_()


def halve_embeddings(model: Model) -> None:
    for table in filter(None, (model.ends.source, model.ends.target)):
        table.register_forward_hook(lambda _module, _inputs, output: output / 2)


def scale_order_signal(model: Model, factor: float = 2) -> None:
    """Multiply the sinusoids of `transformer` by `factor`, and divide the input weights of recurrent cells by it."""
    for module in model.modules():
        if isinstance(module, Positions) and module.scale is not None:
            module.scale *= factor
        elif isinstance(module, RecurrentCell):
            module.input.weight.detach().div_(factor)


def set_options(recurrent: dict[str, Any], transformers: dict[str, Any], **others: dict[str, Any]) -> Variant:
    return Variant(engines=dict.fromkeys(RECURRENT, recurrent) | dict.fromkeys(TRANSFORMERS, transformers) | others)


VARIANTS = {
    "base": Variant(),
    "0.1.0": Variant(edit_model=remove_head_signs, slices_per_batch=1),
    "lr-x2": Variant(lr_factor=2),
    "warmup-0.3": Variant({"warmup": 0.3}),
    "embeddings-x0.5": Variant(edit_model=halve_embeddings),
    "order-x2": Variant(edit_model=scale_order_signal),
    "deeper": set_options({"layers": 2}, {"layers": 3}),
    "shape": set_options({"feed_summary": False}, {"ffn_ratio": 2}, rnn_attention={"cell": "gru"}),
    "encoding": set_options(
        {"bidirectional": True},
        {"positions": "rotary"},
        rnn_attention={"input_feeding": True},
        decoder_only={"positions": "sinusoidal"},
    ),
    "no-smoothing": Variant({"label_smoothing": 0}),
    "beta2-0.999": Variant({"optimizer": {"betas": [0.9, 0.999]}}),
    "decay-0.1": Variant({"weight_decay": 0.1}),
    "combined": Variant({"warmup": 0.3}, edit_model=scale_order_signal),  # today's defaults
}


@dataclass(frozen=True)
class Run:
    variant: str
    task: str
    engine: str
    lr: float
    seed: int


@click.command(help=__doc__)
@click.argument("stage", type=click.Choice(["screen", "confirm"]))
@click.argument("variants", nargs=-1, type=click.Choice(list(VARIANTS)))
@click.option("--scores", "path", type=Path, default="results/defaults.jsonl", show_default=True)
@click.option("--engines", default=",".join(SCREENING_LRS), show_default=True)
def main(stage: str, variants: tuple[str, ...], path: Path, engines: str) -> None:
    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", module="lightning")
    logging.disable(logging.INFO)
    path.parent.mkdir(parents=True, exist_ok=True)
    measure = screen_engine if stage == "screen" else confirm_engine
    names = engines.split(",")
    rows = [[variant, *(measure(variant, name, path) for name in names)] for variant in variants or VARIANTS]
    click.echo(f"Outputs that are exactly right on validation data (%), averaged over {', '.join(TASKS)}:")
    click.echo(format_text_table(["Variant", *names], rows, "l" + "r" * len(names)))


def screen_engine(variant: str, engine: str, path: Path) -> str:
    lr = SCREENING_LRS[engine] * VARIANTS[variant].lr_factor
    return f"{fmean(get_score(Run(variant, task, engine, lr, SEARCH_SEED), path) for task in TASKS):.1f}"


def confirm_engine(variant: str, engine: str, path: Path) -> str:
    runs = [search_lr(Run(variant, task, engine, FIRST_SEARCH_LRS[engine], SEARCH_SEED), path) for task in TASKS]
    means = [fmean(get_score(replace(run, seed=seed), path) for run in runs) for seed in SEEDS]
    return f"{fmean(means):.1f} ± {stdev(means):.1f}"


def search_lr(run: Run, path: Path) -> Run:
    """Double or halve the learning rate of `run` while that raises its score."""
    for factor in (2, 0.5):
        start = run
        while get_score(neighbour := replace(run, lr=run.lr * factor), path) > get_score(run, path):
            run = neighbour
        if run != start:
            break
    return run


def get_score(run: Run, path: Path) -> float:
    if VARIANTS[run.variant].lr_factor != 1:
        run = replace(run, variant="base")
    lines = map(json.loads, path.read_text(encoding="utf-8").splitlines()) if path.exists() else []
    if stored := [line["score"] for line in lines if Run(**line["run"]) == run]:
        return stored[0]
    score = train_run(run)
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps({"run": vars(run), "score": score}) + "\n")
    return score


def train_run(run: Run) -> float:
    variant, plan = VARIANTS[run.variant], plan_variant(run.variant, run.task)
    experiment = next(experiment for experiment in plan.experiments if experiment.engine.info.name == run.engine)
    job = plan.create_job(experiment, run.seed, ExecutionOptions(Path()), trial_lr=run.lr)
    module, data = create_lightning_modules(job, experiment.engine.config, plan.registry, torch.device("cpu"))
    scale_order_signal(module.model, 0.5)  # from today's initialization to the base
    if variant.edit_model:
        variant.edit_model(module.model)
    with set_slices_per_batch(variant.slices_per_batch):
        pl.Trainer(accelerator="cpu", max_epochs=1, barebones=True, limit_val_batches=0).fit(module, datamodule=data)
    metric = job.spec.task.metrics[0]
    score = module.evaluator.evaluate(include_test=False)[0]["scores"]["validation"][metric.name]
    return round(score if metric.higher_is_better else 100 - score, 2)


@lru_cache(maxsize=len(TASKS))
def plan_variant(name: str, task: str) -> Plan:
    variant = VARIANTS[name]
    document = RecipeDocument.load(
        {
            "tasks": [{"name": task, **TASKS[task]}],
            "engines": [{"name": key, **base, **variant.engines.get(key, {})} for key, base in BASE_ENGINES.items()],
            "budget": {"parameters": 100_000, "batch_size": 64},
            "training": BASE_TRAINING | variant.training,
        }
    )
    return create_plan(document, document.validate_section(Recipe, document.root, document.root), "cpu")


@contextmanager
def set_slices_per_batch(count: int) -> Iterator[None]:
    previous, batching.SLICES_PER_BATCH = batching.SLICES_PER_BATCH, count
    try:
        yield
    finally:
        batching.SLICES_PER_BATCH = previous


if __name__ == "__main__":
    main()
