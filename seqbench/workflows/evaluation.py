"""`evaluate`: the scores of stored models on labelled data, with confidence intervals, beside the baselines."""

import logging
import math
from collections.abc import Sequence
from dataclasses import astuple, dataclass, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import pandas as pd

from seqbench.analysis.statistics import ScoreSample, compute_interval
from seqbench.analysis.verdicts import get_metric_bounds
from seqbench.data.assembly import DataOptions, read_within_limits
from seqbench.data.encoding import count_overlap, index_groups
from seqbench.data.readers.context import ReadResult
from seqbench.data.readers.formats import DataSource
from seqbench.errors import InputError
from seqbench.evaluation.baselines import predict_baselines
from seqbench.evaluation.evaluator import compute_pseudo_values, compute_statistics
from seqbench.formatting import format_count, format_text_table
from seqbench.registry.loader import Plugin
from seqbench.store.records import MetricInfo
from seqbench.task import Dataset, Example, Metric, Tokens
from seqbench.workflows.predictor import load_stored_models

logger = logging.getLogger(__name__)

_FOLD_COUNT = 5


@dataclass(frozen=True)
class Score:
    """One metric of one model or baseline, with its 95% confidence interval over the sampling of examples."""

    model: str
    metric: str
    value: float
    low: float
    high: float


@dataclass(frozen=True, repr=False)
class Evaluation:
    """The result of `evaluate`."""

    scores: list[Score]
    metric_titles: dict[str, str]
    description: str
    """What was scored, and how the baselines were fitted."""

    @property
    def frame(self) -> pd.DataFrame:
        """One row for each `Score`."""
        return pd.DataFrame(map(astuple, self.scores), columns=[field.name for field in fields(Score)])

    def table(self) -> str:
        """Return the scores as plain text, with a column for each metric."""
        rows: dict[str, list[str]] = {}
        for score in self.scores:
            interval = "" if math.isnan(score.low) else f" ({score.low:.4g} to {score.high:.4g})"
            rows.setdefault(score.model, [score.model]).append(f"{score.value:.4g}{interval}")
        columns = ["Model", *self.metric_titles.values()]
        return f"{format_text_table(columns, rows.values(), 'l' * len(columns))}\n\n{self.description}"

    def __repr__(self) -> str:
        return self.table()


def evaluate(
    model: str | Path,
    data: DataSource,
    *,
    train: DataSource | None = None,
    task: str | None = None,
    plugins: Sequence[Plugin] = (),
    beam: int | None = None,
    **options: Any,
) -> Evaluation:
    """Score stored models on every example of `data`.

    Args:
        model: A model directory, or a results directory to score the first seed of each of its engines.
        data: Labelled data: a file, two aligned files, a directory or a DataFrame.
        train: The data to fit the baselines on. A model holds none, so by default they are cross-validated on `data`.
        task: The label of the task to use from a results directory.
        plugins: Plugin files or classes for engines and metrics that are not installed.
        beam: The beam size of an N-to-M model.
        **options: Fields of `DataOptions`. The defaults are those of the model's training data.
    """
    predictors = load_stored_models(Path(model), task, plugins)
    first = next(iter(predictors.values()))
    if len(task_labels := {predictor.record.task.label for predictor in predictors.values()}) > 1:
        raise InputError(f"{model} has several tasks. Select one with `task`: {', '.join(sorted(task_labels))}.")
    data_options = first.get_data_options(options)
    names = dict.fromkeys(filter(None, [data_options.metric, *(info.name for info in first.record.task.metrics)]))
    metric_classes = [first.registry.metrics[name] for name in names]
    result = _read_with_groups(data, data_options, first.record.task.options.get("group"))
    for note in result.notes:
        logger.info("%s", note)

    examples = result.examples
    predictions = {
        label or predictor.record.engine.label: [item.value for item in predictor.predict_examples(examples, beam)]
        for label, predictor in predictors.items()
    }
    tokens: dict[str, Any] = {
        name: getattr(result.context.options, name) or Tokens() for name in ("source_tokens", "target_tokens")
    }
    dataset = Dataset(result.shape, (), examples[:1], examples, tuple(names), **tokens)
    stored_options = {info.name: info.options for info in first.record.task.metrics}
    metrics: list[Metric] = [
        metric(**stored_options.get(metric.name) or metric.infer_options(replace(dataset, train=examples)))
        for metric in metric_classes
    ]
    if train is None:
        baselines = _cross_validate_baselines(dataset)
        method = "cross-validated on this data; pass `train` to fit them on the training data"
    else:
        dataset = replace(dataset, train=read_within_limits(train, data_options).examples)
        baselines, method = _predict_test_baselines(dataset), "fitted on the `train` data"
        if overlap_count := count_overlap(dataset):
            logger.warning("%d of the inputs also occur in the `train` data, which inflates scores.", overlap_count)
    predictions |= {f"{name} baseline": values for name, values in baselines.items()}

    scores = [
        _compute_score(label, metric, values, examples) for label, values in predictions.items() for metric in metrics
    ]
    description = f"{result.context.name}: {format_count(len(examples), 'example')}, with 95% confidence intervals."
    if baselines:
        description += f"\nThe baselines are {method}."
    return Evaluation(scores, {metric.name: metric.title for metric in metrics}, description)


def _read_with_groups(data: DataSource, options: DataOptions, training_group: str | None) -> ReadResult:
    """Read `data`, with the group column of the training data if it has that column."""
    result = read_within_limits(data, options)
    if training_group and not options.group:
        try:
            return read_within_limits(data, options.model_copy(update={"group": training_group}))
        except InputError:
            logger.info("The data has no column %r, so its rows count as independent.", training_group)
    return result


def _predict_test_baselines(dataset: Dataset) -> dict[str, list[Any]]:
    return {name: splits["test"] for name, splits in predict_baselines(dataset).items()}


def _cross_validate_baselines(dataset: Dataset) -> dict[str, list[Any]]:
    """Predict each fold of the test split with baselines that are fitted on the others. A group stays in one fold."""
    examples = dataset.test
    groups = np.array(index_groups(examples) or range(len(examples)))
    if not groups.any():
        return {}
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % _FOLD_COUNT
    predictions: dict[str, dict[int, Any]] = {}
    for fold in np.unique(folds):
        test_indices, train_indices = np.flatnonzero(folds == fold).tolist(), np.flatnonzero(folds != fold).tolist()
        train, test = ([examples[index] for index in indices] for indices in (train_indices, test_indices))
        for name, values in _predict_test_baselines(replace(dataset, train=train, test=test)).items():
            predictions.setdefault(name, {}).update(zip(test_indices, values, strict=True))
    return {
        name: [values[index] for index in range(len(examples))]
        for name, values in predictions.items()
        if len(values) == len(examples)
    }


def _compute_score(label: str, metric: Metric, predictions: Sequence[Any], examples: Sequence[Example]) -> Score:
    statistics, groups = compute_statistics(metric, predictions, examples), index_groups(examples)
    value = float(metric.score(statistics.sum(0)))
    if len(set(groups) or examples) < 2:
        return Score(label, metric.name, value, math.nan, math.nan)
    # One fixed model has no variance across seeds, and neither do two copies of it.
    example_scores = [compute_pseudo_values(metric, statistics)] * 2
    bounds = get_metric_bounds(MetricInfo.model_validate(metric, from_attributes=True), [value])
    interval = compute_interval(ScoreSample.from_scores([value] * 2, example_scores, groups, bounds))
    return Score(label, metric.name, value, float(interval.low), float(interval.high))
