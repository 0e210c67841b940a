"""Models that 0.1.0 stored give the outputs that 0.1.0 gave."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import seqbench

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"
MODEL_DIRECTORY = FIXTURE_DIRECTORY / "models"
CASES = json.loads((MODEL_DIRECTORY / "expected.json").read_text(encoding="utf-8"))
CONTINUATION_LENGTH = 8
TOLERANCE = {"rel": 1e-4, "abs": 3e-4}  # fp32 sums differ between CPUs, and score_file rounds confidences to 1e-4


def assert_predictions_match(actual, expected):
    if isinstance(expected[0], float):  # a regression's values, or a language model's bits
        assert list(actual) == pytest.approx(expected, **TOLERANCE)
    else:
        assert [value if isinstance(value, str) else list(value) for value in actual] == expected


def write_inputs(inputs):
    """Write `inputs` into the working directory, as a table if they are rows, and return the file's name."""
    if isinstance(inputs[0], dict):
        pd.DataFrame(inputs).to_csv("inputs.csv", index=False)
        return "inputs.csv"
    Path("inputs.txt").write_text("".join(f"{line}\n" for line in inputs), encoding="utf-8")
    return "inputs.txt"


@pytest.mark.parametrize("name", CASES)
def test_stored_model_reproduces_outputs(name, plugin_directory):
    case = CASES[name]
    if case["engine"] == "huggingface":
        pytest.importorskip("transformers")
    shutil.copytree(MODEL_DIRECTORY / "media", "media")  # the inputs of the audio and image models are paths
    directory = shutil.copytree(MODEL_DIRECTORY / name, "model")
    plugins = [plugin_directory / path for path in case["plugins"]]

    model = seqbench.load(directory, plugins=plugins)
    assert_predictions_match(model.predict(case["inputs"]), case["predictions"])
    if "continuations" in case:
        assert model.continuations(case["inputs"], temperature=0, length=CONTINUATION_LENGTH) == case["continuations"]
    if "confidences" in case:
        frame = seqbench.score_file(directory, write_inputs(case["inputs"]), plugins=plugins).frame
        rows_per_input = len(frame) // len(case["confidences"])  # above 1 where each row is a time step
        assert list(frame["confidence"])[::rows_per_input] == pytest.approx(case["confidences"], **TOLERANCE)


def test_fixtures_cover_every_released_engine_and_shape():
    interface = json.loads((FIXTURE_DIRECTORY / "interface.json").read_text(encoding="utf-8"))
    engines = {
        key.removeprefix("engine "): value
        for key, value in interface.items()
        if isinstance(value, dict) and "shapes" in value
    }
    expected = {(name, shape) for name, engine in engines.items() for shape in engine["shapes"]}
    assert len(engines) == 12
    assert expected <= {(case["engine"], case["shape"]) for case in CASES.values()}


def test_predict_command_prints_one_line_for_each_input(run_command):
    case = CASES["preprocessor-jamo"]
    output = run_command("predict", MODEL_DIRECTORY / "preprocessor-jamo", stdin="\n".join(case["inputs"]))
    assert output.splitlines() == case["predictions"]


def test_predict_command_adds_columns_to_table(run_command):
    case = CASES["lstm-n-to-1"]
    pd.DataFrame({"id": range(len(case["inputs"])), "body": case["inputs"]}).to_csv("new.csv", index=False)
    run_command("predict", MODEL_DIRECTORY / "lstm-n-to-1", "new.csv", "--source", "body", "--out", "scored.csv")
    frame = pd.read_csv("scored.csv")
    assert list(frame["body"]) == case["inputs"]
    assert list(frame["prediction"]) == case["predictions"]
    assert list(frame["confidence"]) == pytest.approx(case["confidences"], **TOLERANCE)


def test_predict_command_loads_plugin(run_command, plugin_directory):
    case, directory = CASES["plugin-stateless-mixer"], MODEL_DIRECTORY / "plugin-stateless-mixer"
    output = run_command("predict", directory, write_inputs(case["inputs"]), "--plugin", plugin_directory / "gated.py")
    assert output.splitlines() == case["predictions"]


def test_predict_command_continues_and_scores_with_language_model(run_command):
    case = CASES["gru-language-model"]
    command = ("predict", MODEL_DIRECTORY / "gru-language-model", write_inputs(case["inputs"]))
    bits = run_command(*command, "--bits").splitlines()
    assert list(map(float, bits)) == pytest.approx(case["predictions"], abs=0.01)
    expected = [text.replace("\n", r"\n") for text in case["continuations"]]
    sampling = ("--length", CONTINUATION_LENGTH, "--temperature", 0.8, "--top-k", 1, "--seed", 3)  # top 1 is greedy
    assert run_command(*command, *sampling).splitlines() == expected


def test_language_model_accepts_sampling_keywords():
    case, directory = CASES["gru-language-model"], MODEL_DIRECTORY / "gru-language-model"
    sampling = {"length": CONTINUATION_LENGTH, "temperature": 0.8, "top_k": 1, "seed": 3}
    path = write_inputs(case["inputs"])
    assert list(seqbench.score_file(directory, path, **sampling).frame["prediction"]) == case["continuations"]
    assert_predictions_match(seqbench.score_file(directory, path, bits=True).frame["prediction"], case["predictions"])

    model, sampling = seqbench.load(folder=directory), sampling | {"top_k": 20}
    assert model.continuations(prompts=case["inputs"], **sampling) == model.continuations(case["inputs"], **sampling)


def test_predict_accepts_data_frames_records_paths_and_arrays():
    case, model = CASES["lstm-n-to-1"], seqbench.load(MODEL_DIRECTORY / "lstm-n-to-1")
    frame = pd.DataFrame({"text": case["inputs"]})
    assert model.predict(sources=frame) == model.predict(frame.to_dict("records")) == case["predictions"]

    case, model = CASES["preprocessor-audio"], seqbench.load(MODEL_DIRECTORY / "preprocessor-audio")
    assert model.predict([MODEL_DIRECTORY / path for path in case["inputs"]]) == case["predictions"]

    case, model = CASES["preprocessor-vectors"], seqbench.load(MODEL_DIRECTORY / "preprocessor-vectors")
    arrays = [pd.Series(line.split()).to_numpy(float).reshape(-1, 2) for line in case["inputs"]]
    assert model.predict(arrays) == case["predictions"]
