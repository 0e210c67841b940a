"""Captions follow their data."""

import pytest

from seqbench.report import captions
from seqbench.report.heatmaps import render_attention_heatmap
from seqbench.store.records import AttentionMap
from tests.fixtures.synthetic_results import ACCURACY, ERROR_RATE, read_comparison, write_results


def test_gradient_caption_says_whose_gradient_vanishes(tmp_path):
    def describe(name, scores):  # a synthetic gradient is (score / 100) ** distance
        comparison = read_comparison(write_results(tmp_path / name, scores, with_probes=True))
        return captions.describe_gradients(list(comparison.experiments.values()))

    text = describe("textbook", {"old": [20], "new": [90]})
    assert "vanishes (below 0.01) for old." in text and "oldest" not in text
    text = describe("reversed", {"old": [90], "new": [70]})
    assert "does not show a vanishing gradient" in text and "old, keeps more of it than new" in text


def test_length_caption_follows_metric_direction_and_shading():
    curves = {"flat": {2: [90], 9: [88]}, "falling": {2: [90, 92], 9: [40, 42]}}
    text = captions.describe_length_curves(curves, ACCURACY, is_shaded=False)
    assert "falling (91.0 → 41.0). Not clearly worse: flat." in text and "Shaded" not in text
    text = captions.describe_length_curves(curves, ERROR_RATE, is_shaded=True)
    assert "does not show" in text and "Shaded" in text


def test_sweep_caption_needs_more_than_seed_spread():
    curves = {"noisy": {1: [40, 60], 2: [45, 65]}, "steady": {1: [40, 41], 2: [70, 71], 4: [float("nan")]}}
    text = captions.describe_sweep(curves, ACCURACY, "heads")
    assert "steady from 40.5 at 1 to 70.5 at 2" in text and "For noisy, this sweep shows no effect" in text


def test_learning_captions_name_leaders_and_trends():
    curves = {"early": {1: [50], 2: [60], 3: [61]}, "late": {1: [10], 2: [40], 3: [70]}}
    text = captions.describe_validation_scores(curves, ACCURACY)
    assert text.startswith("late ends best, at 70.0; early led") and text.endswith("last interval: late.")
    losses = {"overfit": {1: [2.0], 2: [0.5], 3: [0.9]}, "slow": {1: [2.0], 2: [1.0], 3: [0.7]}}
    assert "rises again from its minimum for overfit" in captions.describe_losses(losses, is_fixed_sample=True)
    text = captions.describe_learning_rates({"a": {1: [10], 2: [50], 4: [45]}, "b": {1: [30], 2: [31]}}, ACCURACY)
    assert "from 1.0 for b to 40.0 for a" in text and "last rate shown for b" in text


def test_report_states_validation_sample_and_introduces_task(results):
    page = results.page.read_text(encoding="utf-8")
    assert "Measured on all 200 validation examples" in page and "” → “K AE T”" in page


@pytest.mark.parametrize(
    ("positions", "expected"),
    [([0, 1, 1, 3, 0], "left to right"), ([3, 2, 1, 0, 3], "right to left"), ([2, 0, 3, 1, 0], "no steady movement")],
)
def test_attention_caption_names_direction(positions, expected):
    matrix = [[100 * (key == position) for key in range(4)] for position in positions]
    layer = AttentionMap(name="cross, layer 1", queries=[*"⏎abcd"], keys=[*"wxyz"], percent=[matrix])
    assert expected in captions.describe_attention(layer)


@pytest.mark.parametrize(("outputs", "last_row"), [(["K", "⏎"], "⏎"), ([], "…")], ids=["format 2", "format 1"])
def test_cross_attention_rows_carry_produced_token(outputs, last_row):
    percent = [[[100, 0], [0, 100]]]
    layer = AttentionMap(name="cross, layer 1", queries=["⏎", "K"], keys=["c", "⏎"], percent=percent, outputs=outputs)
    svg = render_attention_heatmap("map", "engine", layer).svg
    assert 'aria-label="K · c: 100%"' in svg and f'aria-label="{last_row} · ⏎: 100%"' in svg
    assert ">0%<" in svg and ">100%<" in svg  # the color scale
