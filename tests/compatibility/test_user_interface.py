"""0.1.0's functions, keywords, commands, flags, recipe keys, registered names and environment variables still work."""

import json
import socket
import subprocess
import sys
import wave
from itertools import product
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import seqbench
from seqbench.cli import main
from seqbench.data import DataOptions, assemble, log_mel, merge_references, patches, read, split, split_in_order
from seqbench.task import Example, Shape

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"
INTERFACE = json.loads((FIXTURE_DIRECTORY / "interface.json").read_text(encoding="utf-8"))
TICKETS = pd.DataFrame(
    [
        (f"my {item} is {state} {time}", item, f"customer{index // 2}")
        for index, (item, state, time) in enumerate(
            product(["card", "loan"], ["late", "lost", "wrong", "new", "old"], ["now", "again", "today", "still"])
        )
    ],
    columns=["text", "team", "customer"],
)
TINY_SETTINGS = {"mlp.width": 8, "training.validations": 1}
RUN_KEYWORDS = {"steps": 2, "set": TINY_SETTINGS, "plugins": [], "jobs": 1, "device": "cpu", "tune": False}
RUN_KEYWORDS |= {"time_limit": None, "scheduler": None, "logger": None, "debug": True}
RUN_FLAGS = ["--steps", 2, "--set", "mlp.width=8", "--set", "training.validations=1", "--device", "cpu", "--debug"]
DATA_KEYWORDS = {
    **{"source": "text", "target": "team", "shape": "n-to-1", "regression": False, "input": "text"},
    **{"format": "csv", "encoding": "utf-8", "delimiter": ",", "quotes": True, "header": True, "skip_lines": 0},
    **{"decimal": ".", "max_megabytes": 1, "max_classes": 5, "source_tokens": "word", "max_length": 10},
    **{"too_long": "cut", "split_seed": 1, "metric": "macro_f1", "channels": 1, "window": 256},
    **dict.fromkeys(["sequence_id", "time", "sheet", "pattern", "image_size", "patch", "colour", "sample_rate"]),
    **dict.fromkeys(["group", "target_tokens", "validation_share", "test_share"]),
}
"""Every data keyword. Those that do not apply to tickets.csv have their default, and READ_CASES gives them values."""

READ_CASES = {
    "delimited": (
        "title\n'é';1,5\nb c;2,5\n".encode("cp1252"),
        {"format": "csv", "encoding": "cp1252", "delimiter": ";", "quotes": False, "header": False, "skip_lines": 1}
        | {"decimal": ",", "source": 1, "target": 2, "regression": True, "input": "text", "max_megabytes": 1},
        ("n-to-1", "'é'", 1.5),
    ),
    "jsonl": (b'{"q": "a b", "a": "b a"}\n', {"format": "jsonl", "shape": "n-to-m"}, ("n-to-m", "a b", "b a")),
    "pattern": (
        b"x|a b\ny|c d\n",
        {"format": "pattern", "pattern": r"(?P<target>.)\|(?P<source>.+)", "shape": "n-to-1", "max_classes": 2},
        ("n-to-1", "a b", "x"),
    ),
    "conll": (b"a X P\nb Y Q\n\nc X P\n", {"format": "conll", "target": 2}, ("n-to-n", ["a", "b"], ["X", "Y"])),
    "conllu": (
        b"1\ta\ta\tNOUN\tNN\t_\t0\troot\t_\t_\n\n",
        {"format": "conllu", "target": "xpos"},
        ("n-to-n", ["a"], ["NN"]),
    ),
    "ucr": (
        b"1 1 2 3 4\n2 5 6 7 8\n",
        {"format": "ucr", "channels": 2, "regression": False},
        ("n-to-1", [[1, 2], [3, 4]], "1"),
    ),
    "ts": (b"@classLabel true x y\n@data\n1,2:3,4:x\n5,6:7,8:y\n", {"format": "ts"}, ("n-to-1", [[1, 3], [2, 4]], "x")),
    "time-steps": (
        b"trip,t,x,label\na,2,5.5,up\na,1,4.5,up\nb,1,3.5,down\nb,2,2.5,down\n",
        {"sequence_id": "trip", "time": "t", "source": "x", "target": "label", "shape": "n-to-1"},
        ("n-to-1", [[4.5], [5.5]], "up"),
    ),
    "text": (b"abcdefghijkl", {"format": "text", "window": 4}, ("language-model", "", "abcd")),
}
"""Name -> a file's content, the keywords to read it with, and the expected shape, first source and first target."""

RECIPE_WITH_EVERY_KEY = """
name: every-key
description: Uses every key of docs/recipes.md and docs/pretraining.md.
plugins: [PLUGIN_PATH]
pretraining:
  {name: file, label: corpus, path: corpus.txt, shape: language-model, window: 20, task_inputs: true, lr: 1e-3,
   budget: {steps: 2, batch_tokens: 100}, training: {dropout: 0.1}}
tasks:
  - {name: file, label: tickets, path: tickets.csv, validation: held_out.csv, test: held_out.csv, source: text,
     target: team, source_tokens: {unit: word, lowercase: true, split_punctuation: true, size: 50, min_count: 1}}
  - {name: sort, min_length: 2, max_length: 3, test_length: 4, symbols: 9, train_size: 40, validation_size: 4,
     test_size: 4, seed: 1, budget: {batch_tokens: 50, examples: 30}, decoding: {beam: 2}, training: {clip: null},
     sweep: {budget.steps: [2, 3]}}
engines:
  - {name: lstm, width: 8, lr: {tickets: 0.0125}, training: {dropout: 0.2}}
  - {name: transformer, label: leaky, width: 8, causal_mask: false, allow_leak: true, sweep: {heads: [1, 2]}}
  - {name: gated, label: hybrid, width: 8, lr: 3e-3, mixers: [gated, {name: attention, heads: 2}], tasks: [tickets],
     layers: 2, norm: post, residual: true, ffn_ratio: 1, activation: gelu, positions: learned}
  - {name: decoder_only, width: 8, pretrained: next-token, tasks: [tickets]}
  - {name: encoder_only, width: 8, pretrained: masked-tokens, tasks: [tickets]}
  - {name: gru, width: 8, pretrained: span-corruption, tasks: [tickets]}
  - {name: mamba, width: 8, pretrained: true, tasks: [tickets]}
budget: {parameters: 10_000, steps: 2, batch_size: 4}
training: {warmup: 0.1, weight_decay: 0.01, clip: 1, label_smoothing: 0.1, dropout: 0, validations: 2, patience: 1,
           precision: fp32, threads: 1}
decoding: {beam: 1, length_penalty: 0.5}
sweep: {training.warmup: [0.2]}
seeds: 2
claims:
  - {text: A claim, task: tickets warmup=0.2, better: hybrid, than: lstm, margin: 2, than_task: tickets warmup=0.2}
  - {text: Another, task: tickets warmup=0.2, better: hybrid, than: lstm, measure: training_speed}
tuned:
  - {task: tickets warmup=0.2, engine: gru, lr: 0.032, setting: 0123456789ab, scores: {0.032: 50, 0.064: null}}
"""


@pytest.fixture(autouse=True)
def _write_tickets(tmp_path):
    TICKETS.to_csv(tmp_path / "tickets.csv", index=False)
    TICKETS.assign(text=TICKETS["text"] + " please")[::5].to_csv(tmp_path / "held_out.csv", index=False)


def get_interface_items(kind):
    """The entries of interface.json for `kind`, which is "command", "engine" or "task", by name."""
    items = {key.removeprefix(f"{kind} "): value for key, value in INTERFACE.items() if key.startswith(f"{kind} ")}
    items.pop("checks", None)
    return items


def convert_to_flags(keywords):
    flags = []
    for keyword, value in keywords.items():
        flag = keyword.replace("_", "-")
        if isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        elif value is not None:
            flags += [f"--{flag}", value]
    return flags


def list_key_paths(value, prefix=()):
    """The path of every key in nested dictionaries. The items of a list share its path."""
    if isinstance(value, list):
        return {path for item in value for path in list_key_paths(item, prefix)}
    if isinstance(value, dict):
        return {path for key in value for path in ((*prefix, key), *list_key_paths(value[key], (*prefix, key)))}
    return set()


@pytest.mark.parametrize(("name", "expected"), get_interface_items("command").items())
def test_command_keeps_its_flags(name, expected):
    parameters = main.get_command(click.Context(main), name).params
    assert set(expected) <= {flag for parameter in parameters for flag in (*parameter.opts, *parameter.secondary_opts)}


@pytest.mark.parametrize("flag", ["-h", "--help", "--version"])
def test_top_level_flag_prints_text(flag):
    assert subprocess.run([sys.executable, "-m", "seqbench", flag], capture_output=True, check=True).stdout


@pytest.mark.parametrize("kind", ["engine", "task"])
def test_registered_names_keep_their_options_and_choices(kind, run_command):
    items = {item["name"]: item for item in json.loads(run_command("list", f"{kind}s", "--json"))}
    for name, expected in get_interface_items(kind).items():
        assert set(expected.get("shapes", ())) <= set(items[name].get("shapes", ())), name
        assert expected.get("mixer") in (None, items[name].get("mixer")), name
        for option, choices in expected["options"].items():
            assert set(choices) <= set(items[name]["options"][option]["choices"]), (name, option)


def test_list_functions_return_released_names(run_command, plugin_directory):
    assert set(get_interface_items("engine")) <= {engine.name for engine in seqbench.list_engines()}
    assert set(get_interface_items("task")) <= {task.name for task in seqbench.list_tasks()}
    assert set(INTERFACE["recipes"]) <= {recipe.name for recipe in seqbench.list_recipes()}
    assert "quick" in run_command("list", "recipes")
    assert "gated" in run_command("list", "engines", "--plugin", plugin_directory / "gated.py")


def test_new_creates_packages_and_recipes(run_command):
    assert seqbench.new(kind="recipe", name="mine", based_on="history", folder="here") == Path("here/mine.yaml")
    run_command("new", "recipe", "yours", "--from", "history")
    assert Path("here/mine.yaml").is_file() and Path("yours.yaml").is_file()
    for kind in ("engine", "mixer", "task"):
        run_command("new", kind, f"new_{kind}")
        assert Path(f"new_{kind}/seqbench_new_{kind}.py").is_file()


def test_explain_untrained_engine(run_command, plugin_directory):
    plugins = [plugin_directory / "gated.py"]
    explanation = seqbench.explain(subject="gated", text="나는 간다", target="I depart", task=None, plugins=plugins)
    assert "나는" in str(explanation) and "depart" in str(explanation)
    assert "depart" in run_command("explain", "gated", "--text", "나는", "--target", "depart", "--plugin", *plugins)


def test_recipe_accepts_every_key(run_command, plugin_directory):
    Path("corpus.txt").write_text("".join(f"line {number} of a text\n" for number in range(60)))
    plugin_path = json.dumps(str(plugin_directory / "gated.py"))
    Path("recipe.yaml").write_text(RECIPE_WITH_EVERY_KEY.replace("PLUGIN_PATH", plugin_path))
    output = run_command("run", "recipe.yaml", "--dry-run")
    assert all(text in output for text in ("leaky heads=2", "hybrid", "tickets", "0.0125", "0.032"))
    assert not Path("results").exists()


def test_run_writes_released_file_names_and_keys():
    pytest.importorskip("tensorboard")
    task = {"name": "reverse", "max_length": 4, "symbols": 5, "train_size": 40, "validation_size": 4, "test_size": 4}
    claim = {"text": "A claim", "task": "reverse", "better": "lstm", "than": "transformer"}
    engines = ["lstm", {"name": "transformer", "lr": 0.01}]
    recipe = {"name": "tiny", "tasks": [task], "engines": engines, "claims": [claim]}
    settings = {"lstm.width": 8, "transformer.width": 8, "training.validations": 1}
    settings |= {"transformer.layers": 1, "transformer.heads": 1}
    keywords = RUN_KEYWORDS | {"set": settings, "tune": True, "logger": "tensorboard", "out": None}
    results = seqbench.run(recipe=recipe, engines=["lstm", "transformer"], tasks=["reverse"], seeds=1, **keywords)

    actual, released = Path("results/tiny"), FIXTURE_DIRECTORY / "results" / "tuned"
    assert "lstm" in results.table()
    assert results.frame.query("engine == 'lstm'")["tuned"].all()
    assert (actual / "report.html").is_file() and (actual / "figures/progression.svg").is_file()
    assert list(actual.glob("runs/reverse/lstm/1-*/tensorboard"))
    for pattern in ("[!.]*", "runs/reverse/lstm/1-*/*", "trials/reverse/lstm/0-*/*"):
        expected_names = {path.name for path in released.glob(pattern)} - {"log.txt"}  # debug=True writes no log
        assert expected_names <= {path.name for path in actual.glob(pattern)}
    for pattern in ("results.csv", "runs/reverse/lstm/1-*/curve.csv"):
        assert set(pd.read_csv(next(released.glob(pattern)))) <= set(pd.read_csv(next(actual.glob(pattern))))
    for pattern in ("plan.json", *(f"runs/reverse/lstm/1-*/{name}.json" for name in ("run", "tokenizer", "probes"))):
        expected_paths, actual_paths = (
            list_key_paths(json.loads(next(root.glob(pattern)).read_bytes())) for root in (released, actual)
        )
        # The keys under these are data: digests' names, libraries, seeds and learning rates.
        data_keys = {"fingerprint", "environment", "runs", "search"}
        assert {path for path in expected_paths if data_keys.isdisjoint(path[:-1])} <= actual_paths, pattern


def test_compare_accepts_every_keyword():
    keywords = DATA_KEYWORDS | {"group": "customer", "validation_share": 0.2, "test_share": 0.2} | RUN_KEYWORDS
    choice = seqbench.compare(
        data="tickets.csv", validation=None, test=None, engines=["mlp"], seeds=1, out="out", **keywords
    )
    assert choice.winner == "mlp"
    assert "mlp" in choice.table()
    assert "macro_f1" in set(choice.frame["metric"])
    assert Path("out/recipe.yaml").is_file()


def test_train_accepts_every_keyword():
    held_out = pd.read_csv("held_out.csv")
    keywords = DATA_KEYWORDS | RUN_KEYWORDS
    model = seqbench.train(data=TICKETS, engine="mlp", out="model", validation=held_out, test=held_out, **keywords)
    assert model.predict(["my card is late"]) == seqbench.load("model").predict(["my card is late"])
    assert {"run.json", "model.safetensors", "tokenizer.json", "curve.csv"} <= {p.name for p in Path("model").iterdir()}


def test_compare_and_train_commands(run_command):
    flags = ["--validation", "held_out.csv", "--test", "held_out.csv", *RUN_FLAGS, *convert_to_flags(DATA_KEYWORDS)]
    assert "mlp" in run_command("compare", "tickets.csv", "--engines", "mlp", "--seeds", 1, "--out", "out", *flags)
    run_command("train", "tickets.csv", "--engine", "mlp", "--out", "model", *flags)
    assert run_command("predict", "model", stdin="my card is late\n").strip() in ("card", "loan")


def test_inspect_accepts_every_keyword():
    assert "my card is" in str(seqbench.inspect(data="tickets.csv", **DATA_KEYWORDS))


def test_score_file_accepts_reading_keywords():
    names = ["source", "sequence_id", "time", "format", "encoding", "delimiter", "quotes", "header", "skip_lines"]
    keywords = {name: DATA_KEYWORDS[name] for name in (*names, "decimal", "sheet", "pattern", "max_megabytes")}
    frame = seqbench.score_file(FIXTURE_DIRECTORY / "models/mlp-n-to-1", "tickets.csv", **keywords).frame
    assert {*TICKETS, "prediction", "confidence"} <= set(frame)


@pytest.mark.parametrize("name", READ_CASES)
def test_read_and_inspect_accept_format_options(name, run_command):
    content, keywords, (shape, source, target) = READ_CASES[name]
    Path("data.txt").write_bytes(content)
    data = read(origin="data.txt", **keywords)
    example = data.examples[0]
    assert (data.shape, np.array(example.source).tolist(), np.array(example.target).tolist()) == (shape, source, target)

    printed = json.loads(run_command("inspect", "data.txt", "--json", "--rows", 1, *convert_to_flags(keywords)))
    assert (printed["shape"], printed["examples"], printed["skipped"]) == (shape, len(data.examples), 0)
    assert [(row["source"], row["target"]) for row in printed["rows"]] == [(source, target)]


def test_read_accepts_workbooks_and_parquet():
    pytest.importorskip("openpyxl")
    pytest.importorskip("pyarrow")
    TICKETS.to_excel("tickets.xlsx", sheet_name="open", index=False)
    TICKETS.to_parquet("tickets.parquet")
    expected = read(TICKETS, source="text", target="team").examples
    assert read("tickets.xlsx", format="xlsx", sheet="open", source="text", target="team").examples == expected
    assert read("tickets.parquet", format="parquet", source="text", target="team").examples == expected


def test_read_accepts_media_options():
    Image.new("RGB", (10, 10), "red").save("a.png")
    with wave.open("a.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(bytes(3200))
    frame = pd.DataFrame({"image": ["a.png"], "audio": ["a.wav"], "label": ["x"]})
    keywords = {"target": "label", "shape": "n-to-1"}
    (image,) = read(frame, source="image", input="image", image_size=4, patch=2, colour=True, **keywords).examples
    (audio,) = read(frame, source="audio", input="audio", sample_rate=8000, **keywords).examples
    assert (image.source.shape, audio.source.shape) == ((4, 12), (8, 40))


def test_read_returns_shape_examples_groups_and_notes():
    with Path("tickets.csv").open("a") as file:
        file.write("no team,,customer0\n")
    data = read("tickets.csv", source="text", target="team", group="customer")
    assert data.shape == Shape.N_TO_1
    assert [example.source for example in data.examples] == list(TICKETS["text"])
    assert list(data.groups) == list(TICKETS["customer"])
    assert data.notes


def test_split_functions_accept_every_keyword():
    examples = [Example(str(number), "ab"[number % 2]) for number in range(20)]
    parts = split(examples=examples, validation=0.2, test=0.3, groups=range(20), stratify=True, seed=1)
    assert [len(part) for part in parts] == [10, 4, 6]
    expected = (examples[:10], examples[10:14], examples[14:])
    assert tuple(split_in_order(examples=examples, validation=0.2, test=0.3)) == expected
    assert merge_references(examples=[Example("a", "x"), Example("a", "y")]) == [Example("a", "x", ("y",))]


def test_assemble_returns_dataset():
    options = DataOptions(source="text", target="team", validation_share=0.25)
    dataset = assemble(origin="tickets.csv", validation=None, test="held_out.csv", options=options).dataset
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == (30, 10, 8)


def test_feature_functions_accept_every_keyword():
    tone = np.sin(np.arange(800) * 2 * np.pi * 1000 / 8000)
    assert log_mel(samples=tone, rate=8000).argmax(1).tolist() == [18] * 8
    assert patches(image=np.arange(8).reshape(2, 4), side=2).tolist() == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_bad_input_exits_with_2(run_command):
    run_command("run", "no-such-recipe", exit_code=2)


def test_checkpoint_seconds_variable_is_read(monkeypatch):
    monkeypatch.setenv("SEQBENCH_CHECKPOINT_SECONDS", "not-a-number")
    with pytest.raises(ValueError, match="SEQBENCH_CHECKPOINT_SECONDS"):
        seqbench.run("quick", engines=["lstm"], steps=1, debug=True)


def test_data_and_cache_variables_are_read(monkeypatch, tmp_path):
    """Both runs fail before any download, with an error that names the path from the variable."""
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args, **kwargs: pytest.fail("a download was attempted"))
    recipe = {"tasks": ["splice"], "engines": ["mlp"]}
    Path("cache-is-a-file").touch()
    monkeypatch.setenv("SEQBENCH_CACHE", str(tmp_path / "cache-is-a-file"))
    monkeypatch.delenv("SEQBENCH_DATA", raising=False)
    with pytest.raises(ValueError, match="cache-is-a-file"):
        seqbench.run(recipe, debug=True)

    Path("corrupt-mirror/splice").mkdir(parents=True)
    Path("corrupt-mirror/splice/splice.data").write_text("wrong checksum")
    monkeypatch.setenv("SEQBENCH_DATA", str(tmp_path / "corrupt-mirror"))
    with pytest.raises(ValueError, match="corrupt-mirror"):
        seqbench.run(recipe, debug=True)
