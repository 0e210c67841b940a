"""A stored model verifies its engine on loading."""

import json
from pathlib import Path

import pytest

import seqbench
from seqbench.errors import InputError
from seqbench.layers import disable_fast_paths
from seqbench.model.verification import serialize_with_probes, verify_outputs

MODELS = Path(__file__).parents[1] / "fixtures" / "format-1" / "models"
CASES = json.loads((MODELS / "expected.json").read_text(encoding="utf-8"))
CASES_BY_KIND = {(case["engine"], case["shape"]): name for name, case in CASES.items() if not case["plugins"]}
PLUGIN = Path(__file__).parents[1] / "execution" / "plugin" / "faulty.py"


@pytest.mark.parametrize("name", [*CASES_BY_KIND.values(), "preprocessor-images"])
def test_probes_accept_other_kernels_and_reject_other_weights(name, tmp_path):
    if CASES[name]["engine"] == "huggingface":
        pytest.importorskip("transformers")
    model, path = seqbench.load(MODELS / name).model, tmp_path / "model.safetensors"
    path.write_bytes(serialize_with_probes(model))
    with disable_fast_paths():
        verify_outputs(model, path)
    for parameter in model.engine.parameters():
        parameter.detach().mul_(1.5)
    with pytest.raises(InputError, match="differ by"):
        verify_outputs(model, path)


@pytest.fixture(scope="module")
def model_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("verification")
    (directory / "pairs.tsv").write_text("".join(f"{number}\t{number}0\n" for number in range(100, 140)))
    options = {"shape": "n-to-m", "engine": "faulty", "plugins": [PLUGIN], "set": {"faulty.width": 8}, "debug": True}
    return seqbench.train(
        directory / "pairs.tsv", out=directory / "model", steps=2, source=1, target=2, **options
    ).directory


def load_with_edit(model_directory, plugin_directory, old, new):
    source = PLUGIN.read_text(encoding="utf-8")
    assert old in source
    (plugin_directory / "edited.py").write_text(source.replace(old, new), encoding="utf-8")
    return seqbench.load(model_directory, [plugin_directory / "edited.py"])


def test_refactored_engine_loads(model_directory, tmp_path):
    old, new = "self.mix(target + state[:, None]).tanh()", "2 * (2 * self.mix(state[:, None] + target)).sigmoid() - 1"
    expected = seqbench.load(model_directory, [PLUGIN]).predict(["123"])
    assert load_with_edit(model_directory, tmp_path, old, new).predict(["123"]) == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (".tanh()", ".relu()", "differ by"),
        ("(source * mask[:, :, None]).sum(1)", "source.sum(1)", "differ by"),
        ("self.mix", "self.projection", r"engine\.projection\.weight"),
        ("    fault: str =", "    failure: str =", "fault"),
    ],
    ids=["activation", "padding", "renamed layer", "renamed option"],
)
def test_edited_engine_is_rejected(model_directory, tmp_path, old, new, message):
    with pytest.raises(InputError, match=f"'faulty' no longer computes .*{message}.*train again"):
        load_with_edit(model_directory, tmp_path, old, new)
