"""evaluate, and train from a stored model."""

import random
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from click.testing import CliRunner
from scipy.stats import binomtest

import seqbench
from seqbench.cli import main
from seqbench.errors import InputError

MODELS = Path(__file__).parents[1] / "fixtures" / "format-1" / "models"
OPTIONS = {"debug": True, "steps": 2, "set": {"training.validations": 1}}
NEW_MODEL_OPTIONS = OPTIONS | {"engine": "lstm", "set": OPTIONS["set"] | {"lstm.width": 8}}


def create_tickets(row_count, seed):
    rng, words = random.Random(seed), ["please", "now", "my", "the", "today", "again", "help", "with"]
    topics = rng.choices(["card", "card", "loan"], k=row_count)
    return pd.DataFrame({"text": [" ".join([*rng.sample(words, 4), topic]) for topic in topics], "label": topics})


def create_series(start, stop):
    days = pd.date_range("2020-01-01", periods=stop).strftime("%Y-%m-%d")
    return pd.DataFrame({"date": days, "sales": np.sin(np.arange(stop)) + np.arange(stop) / 50})[start:]


def run_command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Two data files, and a barely trained classifier."""
    directory = tmp_path_factory.mktemp("kept")
    create_tickets(60, seed=0).to_csv(directory / "train.csv", index=False)
    create_tickets(40, seed=1).to_csv(directory / "test.csv", index=False)
    seqbench.train(directory / "train.csv", test=directory / "test.csv", out=directory / "model", **NEW_MODEL_OPTIONS)
    return directory


@pytest.mark.parametrize("shape", ["n-to-1", "n-to-n", "n-to-m", "language-model"])
def test_evaluate_reproduces_the_test_scores_of_training(shape, tmp_path):
    train, test = create_tickets(40, seed=0), create_tickets(30, seed=1)
    if shape != "n-to-1":
        train, test = (frame.assign(label="O O O O B-" + frame.label) for frame in (train, test))
    predictor = seqbench.train(train, validation=test, test=test, shape=shape, out=tmp_path, **NEW_MODEL_OPTIONS)
    expected = {"lstm": predictor.record.outcome.scores["test"]}
    expected |= {f"{name} baseline": splits["test"] for name, splits in predictor.record.task.baselines.items()}

    scores = seqbench.evaluate(tmp_path, test, train=train).scores
    assert {(score.model, score.metric): score.value for score in scores} == pytest.approx(
        {(model, metric): value for model, values in expected.items() for metric, value in values.items()}
    )
    assert all(score.low <= score.value <= score.high for score in scores)


def test_interval_of_accuracy_contains_wilsons_and_widens_with_groups(directory):
    frame = pd.read_csv(directory / "test.csv")
    scores = seqbench.evaluate(directory / "model", frame).frame.query("metric == 'accuracy'").set_index("model")
    commonest, card_count = scores.loc["commonest-class baseline"], sum(frame.label == "card")
    wilson = binomtest(card_count, len(frame)).proportion_ci(method="wilson")
    assert commonest.value == pytest.approx(100 * card_count / len(frame))
    assert (commonest.low, commonest.high) == pytest.approx((100 * wilson.low, 100 * wilson.high), abs=4)
    assert commonest.low <= 100 * wilson.low + 0.5 and commonest.high >= 100 * wilson.high - 0.5

    copies = pd.concat([frame.assign(customer=frame.index)] * 5)
    independent, grouped = (
        seqbench.evaluate(directory / "model", copies, **options).scores[0] for options in ({}, {"group": "customer"})
    )
    assert grouped.high - grouped.low > 1.8 * (independent.high - independent.low)


def test_cross_validated_baseline_cannot_memorize_its_labels(directory):
    rng = random.Random(0)
    frame = pd.DataFrame({"text": [f"w{index}" for index in range(200)], "label": rng.choices(["card", "loan"], k=200)})
    scores = seqbench.evaluate(directory / "model", frame).frame.set_index(["model", "metric"])
    assert scores.value["bag-of-words baseline", "accuracy"] < 65


def test_evaluate_command_prints_intervals_and_baselines(directory):
    output = run_command("evaluate", directory / "model", directory / "test.csv").stdout
    assert all(text in output for text in ("lstm", " to ", "bag-of-words baseline", "40 examples", "`--train`"))


def test_forecasting_model_is_evaluated_and_continued(tmp_path):
    options = {"time": "date", "target": "sales", "horizon": 2, "context": 8}
    seqbench.train(create_series(0, 100), out=tmp_path, **options, **NEW_MODEL_OPTIONS)
    scores = seqbench.evaluate(tmp_path, create_series(100, 200)).frame.set_index(["model", "metric"])
    assert scores.value["linear baseline", "mae"] < 0.01 < scores.value["lstm", "mae"]
    seqbench.train(create_series(100, 200), from_model=tmp_path, out=tmp_path, **OPTIONS)
    with pytest.raises(InputError, match="another kind of target"):
        seqbench.train(create_series(100, 200), from_model=tmp_path, out=tmp_path, horizon=3, **OPTIONS)


def test_training_starts_from_the_stored_weights_and_vocabulary(directory, tmp_path, capsys):
    initial, options = seqbench.load(directory / "model"), OPTIONS | {"set": OPTIONS["set"] | {"lstm.lr": 1e-6}}
    frame = create_tickets(50, seed=2).replace("please", "kindly", regex=True)
    continued = seqbench.train(frame, from_model=initial.directory, out=tmp_path, **options)
    assert continued.preprocessor == initial.preprocessor and continued.record.parameters == initial.record.parameters
    torch.testing.assert_close(continued.model.state_dict(), initial.model.state_dict(), atol=1e-4, rtol=0)
    assert continued.record.files["model.safetensors"] != initial.record.files["model.safetensors"]
    assert "This is not the split" in capsys.readouterr().err


def test_train_command_reports_a_lost_baseline_and_continues_in_place(directory, tmp_path):
    model = shutil.copytree(directory / "model", tmp_path / "model")
    arguments = ["train", directory / "train.csv", "--test", directory / "test.csv", "--from", model, "--out", model]
    result = run_command(*arguments, "--debug", "--steps", 1, "--set", "lstm.lr=1e-6")
    assert "does not beat" in result.stdout and "Use it with" not in result.stdout
    assert "bag-of-words baseline on validation data" in result.stderr and "not the split" not in result.stderr
    run_command(*arguments, "--debug", "--steps", 40, "--set", "training.validations=2", "--set", "lstm.lr=0.05")
    assert seqbench.evaluate(model, directory / "test.csv").scores[0].value == 100


def test_format_1_model_is_continued_in_its_own_directory(tmp_path):
    model = shutil.copytree(MODELS / "lstm-n-to-m", tmp_path / "model")
    frame = create_tickets(40, seed=0)
    before = seqbench.load(model).preprocessor
    after = seqbench.train(frame, source="text", target="label", from_model=model, out=model, **OPTIONS).preprocessor
    assert after.target == before.target
    assert all(new >= old for new, old in zip(after.longest_targets, before.longest_targets, strict=False))


@pytest.mark.parametrize(
    ("label", "options", "message"),
    [
        ("bank", {}, "cannot predict, such as 'bank'"),
        ("loan", {"engine": "gru"}, "cannot be combined"),
        ("loan", {"set": {"lstm.layers": 2}}, "do not fit"),
        ("loan", {"shape": "n-to-m", "regression": None}, "another kind of target"),
    ],
)
def test_data_or_options_that_do_not_fit_the_model_are_rejected(directory, tmp_path, label, options, message):
    frame = create_tickets(40, seed=0).replace({"label": {"loan": label}})
    with pytest.raises(InputError, match=message):
        seqbench.train(frame, from_model=directory / "model", out=tmp_path, **OPTIONS | options)
