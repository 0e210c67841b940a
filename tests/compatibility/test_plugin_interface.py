"""Plugins that were written for 0.1.0 load, pass the checks and train."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import seqbench
import seqbench.hooks
import seqbench.task
from seqbench.engine import Encoded, Seq2Seq, Setup, State
from seqbench.layers import CrossAttention, Linear, Positions, last_real, record
from seqbench.mixer import Mixer
from seqbench.options import Options
from seqbench.task import Dataset, Example, Metric, Shape, Task, Tokens
from seqbench.testing import parametrize_with_checks

INTERFACE = json.loads((Path(__file__).parents[1] / "fixtures/format-1/interface.json").read_text(encoding="utf-8"))
SCAFFOLDS = ("my_engine", "my_mixer", "my_task")
METRIC_PLUGIN = """
import numpy as np

from seqbench.hooks import hookimpl
from seqbench.task import Metric


class ExampleCount(Metric):
    name, title, higher_is_better, version = "example_count", "Examples", False, "2"

    def statistics(self, predictions, references):
        return np.ones((len(predictions), 1))

    def score(self, totals):
        return float(totals[0])


@hookimpl
def seqbench_metrics():
    return [ExampleCount]
"""


class AveragingEngine(Seq2Seq):
    """Uses every declaration and overridable method of an engine. Its state is not batch-first."""

    name, year, idea = "averaging", 2016, "Add the source's mean to each target position."
    paper, place, lr = "Nobody 2016", 1, 0.0123
    shapes = frozenset({Shape.N_TO_M})
    called_methods = set()

    class Config(Options):
        scale: float = 1.0

    def __init__(self, config, setup: Setup):
        super().__init__(config, setup)
        self.linear = Linear(setup.width, setup.width, bias=False)

    def encode(self, source, mask):
        features = self.linear(source) * self.config.scale
        weights = mask.to(source.dtype) / mask.sum(1, keepdim=True)
        record("self", weights[:, None, None, :].expand(-1, 1, mask.shape[1], -1))
        summary = (weights[:, :, None] * features).sum(1)
        return Encoded(features=features, summary=summary, state=summary[None])

    def decode(self, target, state: State):
        return self.linear(target) + state[0][:, None], state

    def forward(self, source, mask, target):
        self.called_methods.add("forward")
        return self.decode(target, self.encode(source, mask).state)[0]

    def reorder(self, state, rows):
        self.called_methods.add("reorder")
        return state[:, rows]

    def state_bytes(self, state):
        self.called_methods.add("state_bytes")
        return state.numel() * state.element_size()

    def auxiliary_loss(self):
        self.called_methods.add("auxiliary_loss")
        return 1e-4 * self.linear.weight.square().sum()


class CumulativeSumMixer(Mixer):
    """Uses every declaration of a mixer, and gives the stack's option `layers` a new default."""

    name, year, idea = "cumulative_sum", 2016, "Sum the earlier positions."
    paper, place, lr = "Nobody 2016", 2, 0.0045
    shapes = frozenset({Shape.N_TO_M})

    class Config(Options):
        layers: int = 1

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.linear = nn.Linear(self.setup.width, self.setup.width)

    def forward(self, x):
        return self.linear(x).cumsum(1)


class DigitTask(Task):
    """Uses every declaration of a task, and every field of Dataset, Example and Tokens."""

    name, description, credit, generated = "digits", "Reverse a number's digits.", "Synthetic", True

    class Config(Options):
        second_metric: str = "token_error"

    def load(self, config):
        examples = [Example(source=str(n), target=str(n)[::-1], alternatives=(str(n),)) for n in range(100, 140)]
        tokens = Tokens(unit="character", lowercase=True, split_punctuation=False, size=50, min_count=1)
        return Dataset(
            shape=Shape.N_TO_M,
            train=examples[:30],
            validation=examples[30:34],
            test=examples[34:],
            metrics=("exact_match", config.second_metric),
            source_tokens=tokens,
            target_tokens=tokens,
            notes=("A note.",),
            reading={"source": ["number"]},
        )


@pytest.fixture
def scaffold_environment(plugin_directory, tmp_path):
    """The environment variables of a process in which the scaffolds are installed, as by `pip install -e`."""
    site_directory = tmp_path / "site"
    for name in SCAFFOLDS:
        project = tomllib.loads((plugin_directory / name / "pyproject.toml").read_text(encoding="utf-8"))["project"]
        metadata_directory = site_directory / f"seqbench_{name}-0.1.0.dist-info"
        metadata_directory.mkdir(parents=True)
        (metadata_directory / "METADATA").write_text(
            f"Metadata-Version: 2.1\nName: {project['name']}\nVersion: 0.1.0\n"
        )
        ((group, entry_points),) = project["entry-points"].items()
        (metadata_directory / "entry_points.txt").write_text(f"[{group}]\n{name} = {entry_points[name]}\n")
    paths = [site_directory, *(plugin_directory / name for name in SCAFFOLDS), os.environ.get("PYTHONPATH")]
    return os.environ | {"PYTHONPATH": os.pathsep.join(str(path) for path in paths if path)}


def run_module(*arguments, environment):
    command = [sys.executable, "-m", *map(str, arguments)]
    result = subprocess.run(command, env=environment, capture_output=True, encoding="utf-8", timeout=600, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


def test_scaffolds_pass_their_conformance_tests(plugin_directory, scaffold_environment):
    test_files = [plugin_directory / name / f"test_{name}.py" for name in SCAFFOLDS]
    environment = scaffold_environment | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_ADDOPTS": ""}
    run_module("pytest", "-q", "-p", "no:cacheprovider", *test_files, environment=environment)


def test_installed_scaffolds_train_in_worker_process(scaffold_environment):
    run_module(
        *("seqbench", "run", "quick", "--engines", "my_engine,my_mixer", "--tasks", "my_task", "--out", "out"),
        *("--seeds", 1, "--steps", 2, "--jobs", 1, "--device", "cpu", "--time-limit", 500),
        *("--set", "my_engine.width=8", "--set", "my_engine.heads=4", "--set", "my_task.max_length=2"),
        *("--set", "my_mixer.width=8", "--set", "my_mixer.expand=1"),
        environment=scaffold_environment | {"SEQBENCH_CHECKPOINT_SECONDS": "0.5"},
    )
    frame = pd.read_csv("out/results.csv")
    assert set(frame["engine"]) == {"my_engine", "my_mixer"}
    assert (set(frame["task"]), set(frame["status"])) == ({"my_task"}, {"done"})
    assert list(Path("out/runs/my_task/my_engine").glob("1-*/log.txt"))


def test_check_command_loads_lone_file(run_command, plugin_directory):
    path = plugin_directory / "my_task" / "seqbench_my_task.py"
    output = run_command("check", "my_task", "--plugin", path, "--set", "max_length=3", "--device", "cpu", "--debug")
    assert all(name in output for name in INTERFACE["task checks"])
    assert seqbench.check(plugin="my_task", plugins=[path], set={"max_length": 3}, device="cpu").passed


def test_check_command_exits_with_1_for_non_causal_mixer(run_command, plugin_directory):
    source = (plugin_directory / "gated.py").read_text(encoding="utf-8")
    source = source.replace("(self.config.kernel - 1, 0)", "(self.config.kernel - 2, 1)")
    shapes = 'shapes = frozenset({Shape.LANGUAGE_MODEL})\n    name = "leaky"'
    Path("leaky.py").write_text("from seqbench.task import Shape\n" + source.replace('name = "gated"', shapes))
    assert "causality" in run_command("check", "leaky", "--plugin", "leaky.py", exit_code=1)


@pytest.mark.parametrize(("plugin", "key"), [(AveragingEngine, "engine checks"), (DigitTask, "task checks")])
def test_parametrize_with_checks_has_released_check_names(plugin, key):
    decorator = parametrize_with_checks(plugin=plugin, set={}, plugins=[], device="cpu")
    assert set(INTERFACE[key]) <= {parameter.id for parameter in decorator.args[1]}


def test_classes_train_with_their_declarations():
    Path("example_count.py").write_text(METRIC_PLUGIN)
    AveragingEngine.called_methods.clear()
    recipe = {
        "plugins": [str(Path("example_count.py").resolve())],
        "tasks": [{"name": "digits", "second_metric": "example_count"}],
        "engines": [{"name": "averaging", "width": 8, "scale": 0.5}, {"name": "cumulative_sum", "width": 8}],
        "budget": {"steps": 2, "batch_size": 4},
        "decoding": {"beam": 2},
        "training": {"validations": 1},
    }
    engines = [AveragingEngine, CumulativeSumMixer]
    frame = seqbench.run(recipe, engines=engines, tasks=[DigitTask], seeds=1, out="out", debug=True).frame

    rows = frame.query("split == 'test' and metric == 'example_count'").set_index("engine")
    assert rows[["value", "lr", "year"]].T.to_dict("list") == {
        "averaging": [6, 0.0123, 2016],
        "cumulative_sum": [6, 0.0045, 2016],
    }
    assert AveragingEngine.called_methods == {"forward", "reorder", "state_bytes", "auxiliary_loss"}
    (probes,) = Path("out/runs/digits/averaging").glob("1-*/probes.json")
    assert json.loads(probes.read_text(encoding="utf-8"))["attention"], "the weights passed to `record` were not stored"


def test_list_functions_show_plugin_declarations():
    engines = {engine.name: engine for engine in seqbench.list_engines(plugins=[AveragingEngine, CumulativeSumMixer])}
    assert (engines["averaging"].idea, engines["averaging"].paper) == (AveragingEngine.idea, "Nobody 2016")
    assert list(engines).index("averaging") < list(engines).index("cumulative_sum")
    assert engines["cumulative_sum"].options["layers"].default == 1
    (task,) = (task for task in seqbench.list_tasks(plugins=[DigitTask]) if task.name == "digits")
    assert (task.description, task.credit, task.generated) == (DigitTask.description, "Synthetic", True)


@pytest.mark.parametrize("metric", INTERFACE["metrics"])
def test_metric_name_is_registered(metric):
    shape, source, target = {
        "accuracy": (Shape.N_TO_1, str, str),
        "macro_f1": (Shape.N_TO_1, str, str),
        "rmse": (Shape.N_TO_1, str, float),
        "tag_accuracy": (Shape.N_TO_N, lambda n: (str(n),), lambda n: (f"B-{n}",)),
        "span_f1": (Shape.N_TO_N, lambda n: (str(n),), lambda n: (f"B-{n}",)),
        "bits_per_character": (Shape.LANGUAGE_MODEL, lambda n: "", str),
    }.get(metric, (Shape.N_TO_M, str, str))
    examples = [Example(source(n), target(n % 2)) for n in range(12)]

    class MetricTask(Task):
        name, description = "metric_task", "Scored by one metric."

        def load(self, config):
            return Dataset(shape, examples[:8], examples[8:10], examples[10:], (metric,))

    assert seqbench.check(MetricTask).passed


def test_task_module_keeps_public_names():
    names = {"Source", "Target", "Shape", "Example", "Tokens", "Dataset", "Task", "Metric"}
    assert names <= set(dir(seqbench.task))
    shapes = [Shape.N_TO_M, Shape.N_TO_N, Shape.N_TO_1, Shape.LANGUAGE_MODEL]
    assert shapes == ["n-to-m", "n-to-n", "n-to-1", "language-model"]
    assert [shape.generates for shape in shapes] == [True, False, False, True]
    example = Example("a", "b", ("c",))
    assert (example.source, example.target, example.alternatives, example.references) == ("a", "b", ("c",), ("b", "c"))
    assert [Tokens(unit=unit).unit for unit in ("character", "jamo", "bpe")] == ["character", "jamo", "bpe"]
    assert Tokens().unit == "word"
    assert (Task.credit, Task.generated, Metric.higher_is_better, Metric.version) == ("", False, True, "1")


def test_hook_specifications_keep_their_names():
    assert {"hookimpl", "seqbench_engines", "seqbench_tasks", "seqbench_metrics"} <= set(dir(seqbench.hooks))


def test_options_reject_unknown_keys():
    with pytest.raises(ValueError, match="scael"):
        AveragingEngine.Config(scael=2)


def test_engine_base_class_keeps_default_methods():
    setup = Setup(width=4, shape=Shape.N_TO_M, max_length=16, dropout=0.1)
    assert setup == Setup(4, Shape.N_TO_M, 16, 0.1)
    engine, state = Seq2Seq(config=Options(), setup=setup), {"hidden": torch.arange(3.0)}
    assert engine.reorder(state=state, rows=torch.tensor([2, 2, 0]))["hidden"].tolist() == [2, 2, 0]
    assert engine.state_bytes(state=state) == 12
    assert engine.auxiliary_loss() is None
    assert Mixer(config=Options(), setup=setup).auxiliary_loss() is None
    assert set(Seq2Seq.shapes) == set(Mixer.shapes) >= {"n-to-m", "n-to-n", "n-to-1", "language-model"}


def test_layers_keep_their_signatures():
    x, mask = torch.arange(24.0).view(2, 3, 4), torch.tensor([[True, True, True], [True, False, False]])
    assert last_real(x=x, mask=mask).tolist() == [x[0, 2].tolist(), x[1, 0].tolist()]
    assert Linear(inputs=4, outputs=6, bias=False)(x).shape == (2, 3, 6)

    encoding = Positions(kind="sinusoidal", width=4, max_length=8)(torch.zeros(1, 1, 4), start=1)
    assert encoding.flatten().tolist() == pytest.approx([np.sin(1), np.cos(1), np.sin(0.01), np.cos(0.01)])
    for kind in ("learned", "rotary", "none"):
        assert Positions(kind, 4, 8)(x, padding=torch.tensor([0, 1])).shape == x.shape

    attention = CrossAttention(width=4, heads=2, scaled=True)
    assert attention(x[:, :2], attention.memorise(source=x, mask=mask)).shape == (2, 2, 4)
    record(name="cross", weights=torch.ones(2, 1, 3, 3))
