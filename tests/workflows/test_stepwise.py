"""train, compare and predict on tables with one row per time step."""

import io

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import seqbench
from seqbench.cli import main
from seqbench.errors import InputError

RUN_OPTIONS = {"debug": True, "set": {"budget.parameters": 3000, "training.validations": 1, "training.dropout": 0}}


def create_sales(day_count):
    """Two shops with one weekly cycle, at different levels and amplitudes."""
    days = pd.date_range("2024-01-01", periods=day_count).strftime("%Y-%m-%d")
    cycle = np.sin(np.arange(day_count) * 2 * np.pi / 7)
    sales = {"north": 10 + cycle, "south": 5000 - 100 * cycle}
    return pd.concat(pd.DataFrame({"shop": shop, "day": days, "sales": values}) for shop, values in sales.items())


def test_compare_plots_forecasts_and_predicts_next_steps(tmp_path):
    extended = create_sales(103).assign(price=lambda frame: np.cos(frame.index * 2 * np.pi / 7))
    history = extended.query("index < 100")
    options = {"sequence_id": "shop", "target": "sales", "horizon": 3, "context": 7, "metric": "mae"}
    results = seqbench.compare(
        history, engines="lstm", steps=80, seeds=1, out=tmp_path / "results", **options, **RUN_OPTIONS
    )
    assert "A hard forecast of south from 2024-0" in (results.directory / "report.md").read_text()

    output = CliRunner().invoke(main, ["predict", str(results.directory)], input=history.to_csv(index=False))
    forecast, expected = pd.read_csv(io.StringIO(output.stdout)), extended.groupby("shop").tail(3)
    assert forecast[["shop", "day"]].to_numpy().tolist() == expected[["shop", "day"]].to_numpy().tolist()
    errors = abs(forecast["lstm prediction"].to_numpy() - expected.sales.to_numpy())
    assert (errors < np.repeat([0.3, 30], 3)).all()

    predictor = seqbench.load(next(results.directory.glob("runs/*/lstm/*")))
    assert np.ravel(predictor.predict(history)) == pytest.approx(forecast["lstm prediction"].tolist())
    assert predictor.predict([history[["sales", "price"]][:100].to_numpy()])[0] == pytest.approx(
        forecast["lstm prediction"][:3].tolist(), rel=1e-5
    )
    scores = seqbench.evaluate(predictor.directory, extended).frame.query("metric == 'mae'").set_index("model").value
    assert scores["seasonal-naive baseline"] < scores["lstm"] < scores["last-value baseline"]
    with pytest.raises(InputError, match=r"last 7 steps of the series 'north' .* '2024-04-08' follows '2024-04-06'"):
        predictor.predict(history.drop(97))
    with pytest.raises(InputError, match="has only 4"):
        predictor.predict(history[:4])


def test_predict_labels_each_row(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"clip": np.arange(400) // 10, "frame": np.arange(400) % 10, "x": rng.choice([-1.5, 1.5], 400)}
    )
    frame["label"] = np.where(frame.x > 0, "up", "down")
    seqbench.train(frame, sequence_id="clip", source="x", engine="mlp", steps=30, out=tmp_path / "model", **RUN_OPTIONS)
    new_rows = frame[:30].sample(frac=1, random_state=0).reset_index(drop=True)
    new_rows.loc[4, ["x", "label"]] = np.nan, ""
    new_rows.drop(columns="label").to_csv(tmp_path / "new.csv", index=False)
    scored = seqbench.score_file(tmp_path / "model", tmp_path / "new.csv").frame
    assert scored.prediction.fillna("").tolist() == new_rows.label.tolist()
    assert scored.confidence.min() > 0.5
