"""inspect, compare, train and predict, on datasets that a tiny model learns in seconds."""

import csv
import io
import json
import random
import shutil
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import openpyxl
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy.io import wavfile
from scipy.stats import ttest_ind

import seqbench
from seqbench.cli import main
from seqbench.data import assembly
from seqbench.errors import InputError
from seqbench.store.reading import read_results
from seqbench.workflows.selection import format_significance_caveat

SMALL_RUN_OPTIONS = {
    "debug": True,
    "set": {"budget.parameters": 6000, "training.validations": 2, "training.dropout": 0},
}
FILLER_WORDS = ["please", "now", "my", "the", "today", "again", "help", "with"]


def create_tickets():
    rng = random.Random(0)
    topics = [("card", "=cards"), ("loan", "007")] * 40
    rows = [(" ".join([*rng.sample(FILLER_WORDS, 4), keyword]), label) for keyword, label in topics]
    return pd.DataFrame(rows, columns=["text", "label"])


def run_command(*arguments, stdin=None, exit_code=0):
    result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


@pytest.fixture(autouse=True, scope="module")
def _disable_report_rendering():
    """Rendering is tested separately, and takes longer than training these models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("seqbench.report.rendering.render_report", lambda comparison: {})
        yield


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    """A model whose training file was deleted, and whose directory was moved."""
    directory = tmp_path_factory.mktemp("model")
    create_tickets().to_csv(directory / "private.csv", index=False)
    options = ["--engine", "mlp", "--steps", 400, "--set", "budget.parameters=6000", "--set", "training.patience=1"]
    run_command(
        "train",
        directory / "private.csv",
        "--out",
        directory / "original",
        "--debug",
        "--set",
        "training.label_smoothing=0.3",
        *options,
    )
    (directory / "private.csv").unlink()
    return shutil.move(directory / "original", directory / "moved")


def test_inspect_prints_json_without_torch(tmp_path):
    (tmp_path / "a.csv").write_text("Label;Text\nyes;007\nno;\n")
    script = "import sys; from seqbench.cli import main; main(standalone_mode=False); assert 'torch' not in sys.modules"
    process = subprocess.run(
        [sys.executable, "-c", script, "inspect", tmp_path / "a.csv", "--json"], capture_output=True
    )
    rows = [{"source": "007", "target": "yes"}]
    assert (process.returncode, json.loads(process.stdout)) == (
        0,
        {"shape": "n-to-1", "examples": 1, "skipped": 1, "rows": rows},
    )


def test_long_sequence_is_rejected_skipped_or_truncated():
    frame = create_tickets()
    frame.loc[3, "text"] = "one two three four five six seven eight"
    with pytest.raises(InputError, match=r"row 4: .*8 positions.*limit of 6.*`max_length"):
        seqbench.inspect(frame, max_length=6, source_tokens="word")
    assert seqbench.inspect(frame, max_length=6, source_tokens="word", too_long="skip").data.skipped == 1
    truncated = seqbench.inspect(frame, max_length=6, source_tokens="word", too_long="cut").data
    assert (truncated.examples[3].source, truncated.notes) == (
        "one two three four five six",
        ("DataFrame: cut 1 (longer than 6): row 4",),
    )


def test_compare_selects_validation_winner_and_saves_reusable_recipe(tmp_path):
    create_tickets().to_csv(tmp_path / "tickets.csv", index=False)
    out = tmp_path / "out"
    options = ["--engines", "mlp,lstm", "--seeds", 1, "--steps", 4, "--set", "budget.parameters=6000", "--debug"]
    result = run_command("compare", tmp_path / "tickets.csv", "--out", out, *options)
    runs = read_results(out).runs
    scores = {engine: run.record.outcome.scores["validation"]["accuracy"] for (_, engine, _), run in runs.items()}
    winner = result.stdout.removeprefix("Winner on validation data: ").split(".")[0]
    assert scores[winner] == max(scores.values())
    assert "No engine beats the bag-of-words baseline" in result.stdout
    assert "One seed cannot show" in result.stdout and "`--seeds 3`" in result.stdout
    assert "  --source-tokens  " in result.stderr and "  --set budget.batch_size  " in result.stderr
    assert list(seqbench.dry_run(out / "recipe.yaml", out=out).done) == [1, 1]
    lines = run_command("predict", out, stdin="my card\n\nloan\n").stdout.splitlines()
    assert [[cell.split(":")[0] for cell in line.split("\t")] for line in lines] == [["mlp", "lstm"]] * 3


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("gap", [0, 2.5, 3, 4, 10])
def test_significance_caveat_matches_corrected_welch_test(gap, sign):
    base_scores = np.array([50.0, 51, 52])
    scores = {"best": sign * (base_scores + gap), "second": sign * base_scores, "worst": sign * (base_scores - 40)}
    is_significant = ttest_ind(scores["best"], scores["second"], equal_var=False).pvalue < 0.05 / 3
    caveat = format_significance_caveat(scores, "best", sign)
    assert ("second" in caveat, "worst" in caveat) == (not is_significant, False)


@pytest.mark.parametrize(
    ("settings", "expected_read_count", "expected_test_size"), [({}, 1, 12), ({"tickets.test_share": 0.25}, 2, 20)]
)
def test_file_is_parsed_again_only_if_set_changes_task(
    settings, expected_read_count, expected_test_size, tmp_path, monkeypatch
):
    create_tickets().to_csv(tmp_path / "tickets.csv", index=False)
    monkeypatch.setattr(assembly, "read_within_limits", read_spy := Mock(wraps=assembly.read_within_limits))
    options = SMALL_RUN_OPTIONS | {"set": SMALL_RUN_OPTIONS["set"] | settings}
    predictor = seqbench.train(tmp_path / "tickets.csv", out=tmp_path / "model", engine="mlp", steps=2, **options)
    assert (read_spy.call_count, predictor.record.task.sizes["test"]) == (expected_read_count, expected_test_size)


def test_train_stops_early_and_saves_no_data_rows(model_directory):
    assert seqbench.load(model_directory).record.outcome.steps < 400
    stored = b"".join(path.read_bytes() for path in model_directory.iterdir())
    assert not [text for text in [*create_tickets().text, "private.csv"] if text.encode() in stored]


def test_train_rejects_output_directory_with_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(InputError, match=r"thesis\.txt"):
        seqbench.train(create_tickets(), out=tmp_path)


def test_predict_accepts_texts_records_and_dataframes(model_directory):
    predictor, records = (
        seqbench.load(model_directory),
        [{"id": 1, "Text": "my card now"}, {"id": 2, "Text": "the loan today"}],
    )
    for rows in (["my card now", "the loan today"], records, pd.DataFrame(records)):
        assert predictor.predict(rows) == ["=cards", "007"]


def test_predict_prints_one_line_per_input_line(model_directory):
    lines = run_command(
        "predict", model_directory, stdin="my card now\n\n☃ 처음\u2028x\r\nthe loan today".encode()
    ).stdout.split("\n")
    assert (len(lines), lines[0], lines[1], lines[3]) == (5, "=cards", "", "007")


def test_predict_preserves_table_columns_and_rows(model_directory, tmp_path):
    rows = [
        ["id", "TEXT", "prediction"],
        ["007", " my card\nnow", "NA"],
        ["008", "", "-x"],
        ["9", "the loan today", ""],
    ]
    with (tmp_path / "new.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    run_command("predict", model_directory, tmp_path / "new.csv", "--out", tmp_path / "scored.csv")
    scored = list(csv.reader(io.StringIO((tmp_path / "scored.csv").read_text())))
    assert [row[:3] for row in scored] == rows
    assert [row[3] for row in scored] == ["new_prediction", "'=cards", "", "007"]
    assert 0.5 < float(scored[1][4]) <= 1
    assert (
        "is the input"
        in run_command(
            "predict", model_directory, tmp_path / "new.csv", "--out", tmp_path / "new.csv", exit_code=2
        ).stderr
    )


def test_typed_output_formats_preserve_cell_types(model_directory, tmp_path):
    (tmp_path / "new.jsonl").write_text('{"n": 7, "text": "my card now"}\n')
    for suffix in ("jsonl", "xlsx", "parquet"):
        seqbench.score_file(model_directory, tmp_path / "new.jsonl", out=tmp_path / f"scored.{suffix}")
    cells = openpyxl.load_workbook(tmp_path / "scored.xlsx").active[2]
    assert cells[2].data_type == "s"
    for row in (
        [cell.value for cell in cells],
        list(json.loads((tmp_path / "scored.jsonl").read_text()).values()),
        list(pd.read_parquet(tmp_path / "scored.parquet").iloc[0]),
    ):
        assert row[:3] == [7, "my card now", "=cards"]


def test_predict_resamples_audio_to_training_rate(tmp_path):
    def write_tone(name, frequency, rate):
        noise = np.random.default_rng(frequency).normal(0, 0.01, rate // 10)
        wavfile.write(tmp_path / name, rate, np.sin(2 * np.pi * frequency * np.arange(rate // 10) / rate) + noise)
        return tmp_path / name

    for index in range(12):
        write_tone(f"low_{index}.wav", 300 + index, 8000), write_tone(f"high_{index}.wav", 2000 + index, 8000)
    predictor = seqbench.train(tmp_path, out=tmp_path / "model", engine="mlp", steps=30, **SMALL_RUN_OPTIONS)
    paths = [write_tone("a.wav", 2005, 44_100), write_tone("b.wav", 305, 44_100)]
    assert predictor.predict(paths) == ["high", "low"]
    assert run_command("predict", tmp_path / "model", stdin=f"{paths[0]}\n\n{paths[1]}\n").stdout == "high\n\nlow\n"


def test_each_time_step_row_gets_its_sequence_prediction(tmp_path):
    steps = [(trip, t, trip % 2 * 5 + trip / 50, 10.5 * (trip % 2)) for trip in range(30) for t in range(3)]
    frame = pd.DataFrame(steps, columns=["trip", "t", "speed", "target"])
    seqbench.train(frame, sequence_id="trip", out=tmp_path / "model", engine="mlp", steps=60, **SMALL_RUN_OPTIONS)
    (tmp_path / "new.csv").write_text("speed,trip,t\n5.3,a,1\n0.3,b,1\n5.3,a,2\n")
    scored = seqbench.score_file(tmp_path / "model", tmp_path / "new.csv").frame
    assert list(scored.prediction) == pytest.approx([10.5, 0, 10.5], abs=2)


@pytest.mark.parametrize("shape", ["n-to-n", "n-to-m", "language-model"])
def test_predict_outputs_every_line_for_every_shape(shape, tmp_path):
    frame = create_tickets().assign(label="O O O O B-x")
    seqbench.train(frame, shape=shape, out=tmp_path, engine="lstm", steps=30, **SMALL_RUN_OPTIONS)
    flags = ["--bits"] if shape == "language-model" else []
    first, empty, unseen = run_command("predict", tmp_path, *flags, stdin="my help now the card\n\n☃\n").stdout.split(
        "\n"
    )[:-1]
    assert empty == ""
    if shape == "language-model":
        assert float(first) / 20 < float(unseen)  # bits per character
        output = run_command("predict", tmp_path, "--length", 80, stdin="my\n").stdout
        assert output == seqbench.load(tmp_path).continuations(["my"], length=80)[0].replace("\n", "\\n") + "\n"
    else:
        assert first == "O O O O B-x"


def test_score_file_excludes_labels_from_model_input(tmp_path):
    lines = [f"{i % 2} {text}\n" for i, text in enumerate(create_tickets().text)]
    (tmp_path / "old.txt").write_text("".join(lines))
    predictor = seqbench.train(tmp_path / "old.txt", out=tmp_path / "model", engine="mlp", steps=2, **SMALL_RUN_OPTIONS)
    scored = seqbench.score_file(tmp_path / "model", tmp_path / "old.txt").frame
    assert list(scored.confidence) == pytest.approx(
        [prediction.confidence for prediction in predictor.predict_with_confidence(create_tickets().text)], abs=1e-3
    )
