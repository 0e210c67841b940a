"""Results directories that 0.1.0 wrote open, report, merge, predict and explain."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import seqbench
from seqbench.store.reading import read_results

RESULTS_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1" / "results"
EXPECTED = json.loads((RESULTS_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
TUNED_LEARNING_RATES = {"lstm": 0.016, "transformer": 0.016}
ROW_KEY = ["task", "engine", "seed", "split", "metric"]


@pytest.fixture(autouse=True)
def _copy_results(tmp_path):
    for name in EXPECTED:
        shutil.copytree(RESULTS_DIRECTORY / name, tmp_path / name)


def get_expected_frame(*names):
    return pd.concat(pd.DataFrame(**EXPECTED[name]["frame"]) for name in names).set_index(ROW_KEY).sort_index()


def assert_measurements_match(frame, *names):
    """Assert that `frame` has every row and column that 0.1.0 reported for the directories `names`."""
    expected = get_expected_frame(*names)
    actual = frame.set_index(ROW_KEY).loc[expected.index, expected.columns]
    for column in expected:
        assert list(actual[column]) == pytest.approx(list(expected[column])), column


def read_stored_runs(directory):
    """The content of each file of the runs and trials in `directory`, by relative path."""
    paths = [path for name in ("runs", "trials") for path in Path(directory, name).rglob("*") if path.is_file()]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def test_read_results_returns_scores_curves_and_predictions():
    runs, expected = read_results(Path("tuned")).runs, get_expected_frame("tuned")
    assert set(runs) == {("reverse", engine, seed) for engine in ("lstm", "transformer") for seed in (1, 2)}
    for (*run_key, split, metric), value in expected["value"].items():
        assert runs[tuple(run_key)].record.outcome.scores[split][metric] == pytest.approx(value)

    for (task, engine, seed), run in runs.items():
        (directory,) = Path("tuned", "runs", task, engine).glob(f"{seed}-*")
        curve = pd.read_csv(directory / "curve.csv")
        assert len(run.curve()) == len(curve)
        for column, value in curve.iloc[-1].items():
            assert getattr(run.curve()[-1], column) == pytest.approx(value)
        lines = (directory / "predictions.jsonl").read_text(encoding="utf-8").splitlines()
        for actual, line in zip(run.predictions(), lines, strict=True):
            assert json.loads(line).items() <= actual.items()


def test_make_report_rebuilds_report_from_every_stored_file():
    shutil.rmtree("tuned/figures")
    results = seqbench.make_report("tuned", rebuild=True)

    assert_measurements_match(results.frame, "tuned")
    assert_measurements_match(pd.read_csv("tuned/results.csv", dtype={"run": str}), "tuned")
    assert all(text in results.table() for text in ("reverse", "lstm", "transformer", "copy-source"))
    assert "Attention reverses better" in Path("tuned/report.html").read_text(encoding="utf-8")
    assert "Attention reverses better" in Path("tuned/report.md").read_text(encoding="utf-8")
    assert "Attention reverses better" in results._repr_html_()
    assert Path("tuned/figures/progression.svg").is_file()
    assert list(Path("tuned/figures").glob("*attention*.svg")), "no figure of the attention maps in probes.json"
    assert list(Path("tuned/tables").glob("*.tex"))
    assert read_stored_runs("tuned") == read_stored_runs(RESULTS_DIRECTORY / "tuned")


def test_report_command_writes_missing_report(run_command):
    assert "gru" in run_command("report", "second")
    assert_measurements_match(pd.read_csv("second/results.csv", dtype={"run": str}), "second")
    assert Path("second/report.html").is_file()


def test_make_report_merges_directories():
    results = seqbench.make_report("tuned", Path("second"), out="merged")
    assert_measurements_match(results.frame, "tuned", "second")
    assert Path("merged/report.html").is_file()


def test_report_command_merges_directories(run_command):
    output = run_command("report", "tuned", "second", "--out", "merged")
    assert all(text in output for text in ("reverse", "recall", "lstm", "transformer", "gru"))
    assert_measurements_match(pd.read_csv("merged/results.csv", dtype={"run": str}), "tuned", "second")


@pytest.mark.parametrize(("name", "key"), [(name, key) for name in EXPECTED for key in EXPECTED[name]["models"]])
def test_predict_uses_first_seed_of_each_engine(name, key, run_command):
    case, (task, engine) = EXPECTED[name]["models"][key], key.split("/")
    (run_directory,) = Path(name, "runs", key).glob("1-*")
    assert seqbench.load(run_directory).predict(case["inputs"]) == case["predictions"]

    pd.DataFrame({"text": case["inputs"]}).to_csv("inputs.csv", index=False)
    frame = seqbench.score_file(folder=name, path="inputs.csv", task=task, source="text", out="python.csv").frame
    run_command("predict", name, "inputs.csv", "--task", task, "--out", "command.csv")
    for actual in (frame, pd.read_csv("python.csv", dtype=str), pd.read_csv("command.csv", dtype=str)):
        assert list(actual[f"{engine} prediction"]) == case["predictions"]
        assert list(actual[f"{engine} confidence"].astype(float)) == pytest.approx(case["confidences"], abs=3e-4)


def test_explain_shows_prediction_of_each_engine():
    case = EXPECTED["tuned"]["models"]["reverse/lstm"]
    text, prediction = next(
        pair for pair in zip(case["inputs"], case["predictions"], strict=True) if len(set(pair)) > 1
    )
    explanation = str(seqbench.explain("tuned", text=text, task="reverse"))
    assert all(expected in " ".join(explanation.split()) for expected in ("lstm", "transformer", prediction))


def test_explain_command_writes_page(run_command):
    assert "transformer" in run_command("explain", "tuned", "--text", "1 4 2")
    assert "<svg" in Path("tuned/explain.html").read_text(encoding="utf-8")
    run_command("explain", "second", "--task", "reverse", "--text", "1 4 2", "--target", "2 4 1", "--out", "page.html")
    assert "gru" in Path("page.html").read_text(encoding="utf-8")


def test_stored_recipe_runs_in_its_directory_with_its_tuned_learning_rates():
    frame = seqbench.run("tuned/recipe.yaml", out="tuned", seeds=1, steps=2, debug=True).frame
    assert set(frame["status"]) == {"done"}
    assert set(zip(frame["engine"], frame["lr"], strict=True)) == set(TUNED_LEARNING_RATES.items())
    assert read_stored_runs(RESULTS_DIRECTORY / "tuned").items() <= read_stored_runs("tuned").items()


def test_stored_recipe_plans_its_tuned_learning_rates_without_overrides(run_command):
    lines = run_command("run", "tuned/recipe.yaml", "--dry-run").splitlines()
    for engine, learning_rate in TUNED_LEARNING_RATES.items():
        assert any(engine in line and str(learning_rate) in line for line in lines)
