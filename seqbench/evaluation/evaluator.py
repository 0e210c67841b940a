"""Applies metrics to a model's predictions: on a validation sample during training, and on whole splits at the end."""

import json
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from seqbench.data.encoding import EncodedDataset, EncodedSplit, index_groups
from seqbench.data.preprocessor import LabelEncoder
from seqbench.model.inference import compute_mean_loss, predict_split
from seqbench.model.model import Model
from seqbench.options import DecodingOptions
from seqbench.store import files
from seqbench.store.records import LengthScore
from seqbench.task import Example, Metric, Shape

_GENERATED_SAMPLE_SIZE = 500
"""Validation examples that select the best checkpoint, where outputs are generated."""
_SAMPLE_SIZE = 5000
"""The same, where they are not."""
_PRETRAINING_SAMPLE_SIZE = 1000
_LENGTH_BIN_COUNT = 10
_MAX_CONFUSIONS = 10
_CANCELLATION_ERROR = 1e-13
"""A pseudo-value is a difference of two products. Below this fraction of them, it is floating-point error."""

type Evaluation = tuple[dict[str, Any], dict[str, bytes]]
"""The measured fields of an `Outcome`, and the contents of the files behind them."""


@dataclass(frozen=True)
class Evaluator:
    """Scores `model` on `data`. The first of `metrics` is the headline metric."""

    model: Model
    data: EncodedDataset
    metrics: Sequence[Metric]
    decoding: DecodingOptions
    max_train_length: int

    def validate(self) -> tuple[float, float]:
        """Return the loss and the headline score on a fixed validation sample, with greedy decoding."""
        split, headline = self.data.validation, self.metrics[0]
        rows = self._sample_validation_rows()
        predictions = predict_split(self.model, split, DecodingOptions(), rows, with_confidence=False)
        values = [prediction.value for prediction in predictions]
        score = compute_scores([headline], values, [split.examples[row] for row in rows.tolist()])[headline.name]
        return compute_mean_loss(self.model, split, rows), score

    def evaluate(self, include_test: bool) -> Evaluation:
        """Score the whole validation split and, if `include_test`, the test split. A tuning trial never does."""
        data, headline = self.data, self.metrics[0]
        predictions = predict_split(self.model, data.validation, self.decoding, with_confidence=False)
        values = [prediction.value for prediction in predictions]
        scores = {"validation": compute_scores(self.metrics, values, data.validation.examples)}
        if not include_test:
            return {"scores": scores, "decode_examples_per_second": 0}, {}

        start_time = time.perf_counter()
        predictions = predict_split(self.model, data.test, self.decoding, with_confidence=False)
        seconds = time.perf_counter() - start_time
        values, examples = [prediction.value for prediction in predictions], data.test.examples
        statistics = compute_statistics(headline, values, examples)
        lengths = data.preprocessor.get_input_lengths((data.test.task_split or data.test).lengths)
        is_classifier = data.preprocessor.shape == Shape.N_TO_1 and isinstance(data.preprocessor.target, LabelEncoder)
        fields = {
            "scores": scores | {"test": compute_scores(self.metrics, values, examples)},
            "validation_sample_size": len(self._sample_validation_rows()),
            "decode_examples_per_second": len(predictions) / seconds,
            "truncated": sum(prediction.truncated for prediction in predictions),
            "by_length": score_by_length(headline, statistics, lengths, self.max_train_length),
            "confusions": count_confusions(values, examples) if is_classifier else [],
        }
        contents = {
            files.EXAMPLE_SCORES: json.dumps(compute_pseudo_values(headline, statistics), separators=(",", ":")),
            files.PREDICTIONS: _format_predictions(examples, values),
        }
        if group_indices := index_groups(examples):
            contents[files.EXAMPLE_GROUPS] = json.dumps(group_indices, separators=(",", ":"))
        return fields, {name: text.encode() for name, text in contents.items()}

    def _sample_validation_rows(self) -> np.ndarray:
        count = _GENERATED_SAMPLE_SIZE if self.data.preprocessor.longest_targets else _SAMPLE_SIZE
        return _sample_rows(self.data.validation, count)


@dataclass(frozen=True)
class LossEvaluator:
    """The evaluator of a pretraining run, whose only score is its loss on held-out text."""

    model: Model
    data: EncodedDataset
    metric_name: str

    def validate(self) -> tuple[float, float]:
        split = self.data.validation
        loss = compute_mean_loss(self.model, split, _sample_rows(split, _PRETRAINING_SAMPLE_SIZE))
        return loss, loss

    def evaluate(self, include_test: bool) -> Evaluation:
        return {"scores": {"validation": {self.metric_name: self.validate()[0]}}, "decode_examples_per_second": 0}, {}


def compute_statistics(metric: Metric, predictions: Sequence[Any], examples: Sequence[Example]) -> np.ndarray:
    """Return the metric's sufficient statistics [N, K], against the original references of `examples`."""
    return np.asarray(metric.statistics(predictions, [example.references for example in examples]), np.float64)


def compute_scores(
    metrics: Sequence[Metric], predictions: Sequence[Any], examples: Sequence[Example]
) -> dict[str, float]:
    """Return each metric's score, by name."""
    totals = [compute_statistics(metric, predictions, examples).sum(0) for metric in metrics]
    return {metric.name: float(metric.score(total)) for metric, total in zip(metrics, totals, strict=True)}


def compute_pseudo_values(metric: Metric, statistics: np.ndarray) -> list[float]:
    """Return each example's jackknife pseudo-value. For a metric that is a mean, that is the example's own score."""
    count, totals = len(statistics), statistics.sum(0)
    score = metric.score(totals)
    if count == 1:
        return [score]
    unique_rows, inverse = np.unique(statistics, axis=0, return_inverse=True)
    values = np.array([count * score - (count - 1) * metric.score(totals - row) for row in unique_rows])
    values[np.abs(values) < _CANCELLATION_ERROR * count * abs(score)] = 0
    return [float(f"{value:.6g}") + 0.0 for value in values[inverse.ravel()]]


def score_by_length(
    metric: Metric, statistics: np.ndarray, lengths: np.ndarray, max_train_length: int
) -> list[LengthScore]:
    """Return the score in length bins of about equal size. No bin has lengths on both sides of `max_train_length`."""
    edges = np.quantile(lengths, np.linspace(0, 1, _LENGTH_BIN_COUNT + 1)[1:], method="inverted_cdf")
    bin_indices = np.searchsorted(np.union1d(edges, [max_train_length]), lengths)
    return [
        LengthScore(
            shortest=lengths[mask].min(),
            longest=lengths[mask].max(),
            examples=mask.sum(),
            value=metric.score(statistics[mask].sum(0)),
        )
        for mask in (bin_indices == index for index in np.unique(bin_indices))
    ]


def count_confusions(predictions: Sequence[Any], examples: Sequence[Example]) -> list[tuple[str, str, int]]:
    """Return the most frequent (class, predicted class, count) among the errors."""
    pairs = zip(predictions, examples, strict=True)
    errors = Counter((str(example.target), value) for value, example in pairs if value not in example.references)
    return [(*pair, count) for pair, count in errors.most_common(_MAX_CONFUSIONS)]


def _sample_rows(split: EncodedSplit, count: int) -> np.ndarray:
    return np.random.default_rng(0).permutation(len(split))[:count]


def _format_predictions(examples: Sequence[Example], values: Sequence[Any]) -> str:
    lines = []
    for number, (example, value) in enumerate(zip(examples, values, strict=True), 1):
        is_numeric = isinstance(example.source, np.ndarray)
        source = f"test example {number}: {len(example.source)} vectors" if is_numeric else example.source
        fields = {"source": source, "references": example.references, "prediction": value}
        lines.append(json.dumps(fields, ensure_ascii=False, default=asdict) + "\n")
    return "".join(lines)
