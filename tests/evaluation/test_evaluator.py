"""Per-example scores and length bins."""

import numpy as np
from seqbench.plugins.metrics import seqbench_metrics

from seqbench.evaluation.evaluator import compute_pseudo_values, compute_statistics, score_by_length
from seqbench.task import Example

METRICS = {metric.name: metric() for metric in seqbench_metrics()}
PAIRS = [Example(" ".join("abcdefghijkl"[:n]), " ".join("xyz"[i % 3] for i in range(n))) for n in range(1, 12)] * 9


def test_pseudo_values_of_a_mean_are_the_examples_own_scores():
    metric = METRICS["exact_match"]
    counts = compute_statistics(metric, ["x", "no", "x y z"], PAIRS[:3])
    assert compute_pseudo_values(metric, counts) == [100, 0, 100]
    bins = score_by_length(metric, counts, np.array([1, 2, 9]), max_train_length=5)
    assert [(b.shortest, b.value) for b in bins] == [(1, 100), (2, 0), (9, 100)]


def test_pseudo_values_scale_with_regression_targets():
    metric, targets = METRICS["rmse"], np.random.default_rng(0).normal(size=20)

    def compute_values(scale):
        examples = [Example("x", target * scale) for target in targets]
        return np.array(compute_pseudo_values(metric, compute_statistics(metric, [0.0] * 20, examples)))

    np.testing.assert_allclose(compute_values(1e-9), 1e-9 * compute_values(1), rtol=1e-4)
