"""The conformance checks for tasks."""

import math
from dataclasses import dataclass
from functools import cached_property

from seqbench.data.encoding import count_overlap, encode_dataset, hash_dataset
from seqbench.evaluation.evaluator import compute_scores
from seqbench.options import Options
from seqbench.registry.loader import Registry
from seqbench.task import Dataset, Shape, Task
from seqbench.testing.results import Check, CheckFailure, CheckSkipped


@dataclass(frozen=True)
class TaskHarness:
    """One task class with one set of options."""

    task_class: type[Task]
    config: Options
    registry: Registry

    @cached_property
    def dataset(self) -> Dataset:
        return self.task_class().load(self.config)


def check_examples(harness: TaskHarness) -> None:
    if not isinstance(harness.dataset, Dataset):
        raise CheckFailure(f"load returned a {type(harness.dataset).__name__}, but must return a Dataset.")
    encode_dataset(harness.dataset)


def check_reproducibility(harness: TaskHarness) -> None:
    first_digest = hash_dataset(harness.dataset)
    second_digest = hash_dataset(harness.task_class().load(harness.config))
    if first_digest != second_digest:
        raise CheckFailure(f"two calls of load returned data with the digests {first_digest} and {second_digest}.")


def check_train_test_overlap(harness: TaskHarness) -> None:
    if overlap_count := count_overlap(harness.dataset):
        evidence = f"{overlap_count:,} of {len(harness.dataset.test):,} test inputs are also in the training split"
        if harness.task_class.generated:
            raise CheckFailure(f"{evidence}.")
        raise CheckSkipped(f"{evidence}; the data is not generated, so reports will count them")


def check_metrics(harness: TaskHarness) -> None:
    metric_classes = [harness.registry.metrics[name] for name in harness.dataset.metrics]
    metrics = [metric_class(**metric_class.infer_options(harness.dataset)) for metric_class in metric_classes]
    examples = harness.dataset.validation
    predictions = [1.0 if harness.dataset.shape == Shape.LANGUAGE_MODEL else example.target for example in examples]
    for name, score in compute_scores(metrics, predictions, examples).items():
        if not math.isfinite(score):
            raise CheckFailure(f"{name} is {score} when the predictions equal the targets.")


TASK_CHECKS = (
    Check(
        "examples",
        check_examples,
        "the examples cannot be loaded and tokenized.",
        "an empty split, or source and target types that do not match the shape.",
    ),
    Check(
        "repeatable",
        check_reproducibility,
        "load is not deterministic, so engines would be trained on different data.",
        "the global state of `random` or `numpy.random`. Use a local `Random(seed)`.",
        depends_on=("examples",),
    ),
    Check(
        "held-out test",
        check_train_test_overlap,
        "the test split overlaps the training split, so a model can score by memorization.",
        "splits that are sampled independently from a small input space. Sample distinct inputs, then split them.",
        depends_on=("examples",),
    ),
    Check(
        "metrics",
        check_metrics,
        "the metrics cannot score the task's own targets.",
        "a misspelled metric name, or a metric for another shape.",
        depends_on=("examples",),
    ),
)
