"""Probes, costs and `explain`, against formulas and autograd."""

import numpy as np
import pytest
import torch
from click.testing import CliRunner

import seqbench
from seqbench.cli import main
from seqbench.data.encoding import encode_dataset
from seqbench.engine import Setup
from seqbench.errors import InputError
from seqbench.evaluation.probes import run_probes
from seqbench.evaluation.profiling import count_flops, profile_lengths
from seqbench.layers import create_sinusoid_table
from seqbench.mixer import Mixer, create_mixer_engine
from seqbench.model.model import Model, collate_batch
from seqbench.registry.loader import Registry
from seqbench.store.reading import read_scaling
from seqbench.task import Dataset, Example, Shape
from seqbench.workflows.explanation import explain

D, S, T, V = 16, 6, 4, 10  # five source words and three target words, each with an EOS token; two special tokens
TARGETS = {Shape.N_TO_M: "x y z", Shape.N_TO_N: tuple("pqpqp"), Shape.N_TO_1: "p", Shape.LANGUAGE_MODEL: "a b c d e"}
CPU = torch.device("cpu")


def build_model_and_split(name, shape=Shape.N_TO_M, **options):
    examples = [Example("a b c d e", TARGETS[shape])]
    if shape == Shape.N_TO_1:
        examples.append(Example("e d c b a", "q"))
    data = encode_dataset(Dataset(shape, examples, examples, examples, ("accuracy",)))
    engine = Registry().engines[name]
    torch.manual_seed(0)
    return Model(engine, engine.Config(**options), Setup(D, shape, 32), data.preprocessor), data.validation


def test_transformer_flops_and_state_bytes_match_formulas():
    model, split = build_model_and_split("transformer", layers=2, ffn_ratio=4)
    encoder_macs = S * 12 * D * D + 2 * S * S * D
    decoder_macs = T * 14 * D * D + S * 2 * D * D + 2 * T * T * D + 2 * T * S * D
    probes = run_probes(model, split, is_first_seed=True)
    assert probes.flops == 2 * (2 * (encoder_macs + decoder_macs) + T * D * V)
    # Each layer's keys, values and source mask.
    assert probes.state_bytes == 2 * (2 * (S + T) * D * 4 + S)


def test_fused_lstm_flops_are_counted():
    model, split = build_model_and_split("lstm", Shape.LANGUAGE_MODEL, layers=1)
    assert count_flops(model, collate_batch(split, np.array([0]), CPU)) == 2 * 5 * (8 * D * D + D * 7)


def test_gradient_reach_matches_embedding_gradients():
    model, split = build_model_and_split("rnn", Shape.N_TO_1)
    norms = []
    for row in range(2):
        model.zero_grad()
        batch = collate_batch(split, np.array([row]), CPU)
        model.compute_loss(batch).backward()
        # No token occurs twice, so each position's gradient is in its own row of the embedding table.
        row_norms = model.ends.source.weight.grad[batch.source[0]].norm(dim=1).flip(0)
        norms.append(row_norms / row_norms.max())
    expected = torch.stack(norms).mean(0)
    assert run_probes(model, split, False).gradient == pytest.approx((expected / expected.max()).tolist(), rel=0.01)


@pytest.mark.parametrize("shape", Shape)
def test_probes_support_every_shape(shape):
    probes = run_probes(*build_model_and_split("decoder_only", shape, positions="sinusoidal"), is_first_seed=True)
    assert max(probes.gradient) == 1 and len(probes.gradient) in (5, 6)
    assert probes.attention and all({"a", "d"} <= set(layer.keys) for layer in probes.attention)
    assert np.allclose(probes.positions, create_sinusoid_table(24, D), atol=0.006)


def test_attention_maps_are_labelled_and_masked():
    maps = {
        layer.name: layer
        for layer in run_probes(*build_model_and_split("transformer", heads=2), is_first_seed=True).attention
    }
    source, target = [*"abcde⏎"], [*"⏎xyz"]
    labels_by_kind = {"self": (source, source), "masked": (target, target), "cross": (target, source)}
    for kind, labels in labels_by_kind.items():
        layer = maps[f"{kind}, layer 1"]
        assert (layer.queries, layer.keys) == labels and len(layer.percent) == 2
        assert np.allclose(np.sum(layer.percent, -1), 100, atol=3)
        assert layer.outputs == ([] if kind == "self" else [*"xyz⏎"])
    assert not np.triu(maps["masked, layer 1"].percent, 1).any()
    (stepwise,) = run_probes(*build_model_and_split("rnn_attention", input_feeding=True), is_first_seed=True).attention
    assert (stepwise.queries, stepwise.keys) == labels_by_kind["cross"]


def test_example_is_stored_for_engine_without_attention():
    probes = run_probes(*build_model_and_split("lstm", Shape.N_TO_N), is_first_seed=True)
    assert (probes.example, probes.example_target) == ("a b c d e", "p q p q p")


def test_failing_probe_does_not_affect_other_probes(monkeypatch, capsys):
    model, split = build_model_and_split("lstm")
    monkeypatch.setattr(model.engine, "state_bytes", lambda state: 1 / 0)
    probes = run_probes(model, split, is_first_seed=True)
    assert probes.gradient and probes.state_bytes is None and "ZeroDivisionError" in capsys.readouterr().err


@pytest.mark.parametrize("name", sorted(Registry().engines.classes.keys() - {"huggingface"}))
def test_explain_accounts_for_every_parameter(name):
    (trace,) = explain(name, "나는 학교에 간다", target="I go to school").traces
    assert sum(step.parameters for step in trace.steps) == trace.parameters
    assert [token for token, _ in trace.steps[0].rows] == ["나는", "학교에", "간다", "⏎"]
    assert trace.steps[1].shape == (1, 4, 64)


@pytest.mark.parametrize(
    ("subject", "text", "message"),
    [("transfomer", "a", "Did you mean 'transformer'"), ("rnn", " ", "empty"), ("rnn", "a " * 99, "up to 64")],
)
def test_explain_rejects_invalid_input(subject, text, message):
    with pytest.raises(InputError, match=message):
        explain(subject, text)


@pytest.mark.slow
def test_run_is_probed_profiled_reported_and_explained(tmp_path, monkeypatch):
    monkeypatch.setattr("seqbench.evaluation.profiling.LENGTHS", (4, 8))
    recipe = tmp_path / "tiny.yaml"
    recipe.write_text(
        "name: tiny\ntasks: [{name: copy, max_length: 4}]\nengines: [lstm, {name: transformer, layers: 1}]\n"
        "budget: {parameters: 8000, steps: 2}\ntraining: {validations: 1}\nseeds: 1\n",
        encoding="utf-8",
    )
    results = seqbench.run(recipe, out=tmp_path / "out", debug=True)
    page = results.page.read_text(encoding="utf-8")
    assert all(title in page for title in ("Gradient reach", "cross, layer 1", "Positional encoding", "Cost by length"))
    lstm_bytes, transformer_bytes = (
        [point.state_bytes for point in points] for points in read_scaling(results.directory).points.values()
    )
    assert lstm_bytes[0] == lstm_bytes[1] and transformer_bytes[1] == 2 * transformer_bytes[0]

    command = ["explain", str(results.directory), "--text", "<b> 1 2"]
    assert "Most probable next tokens" in CliRunner().invoke(main, command).output
    page_path = results.directory / "explain.html"
    assert "head 4" in page_path.read_text(encoding="utf-8") and "<b> 1" not in page_path.read_text(encoding="utf-8")
    page_path.write_text("mine", encoding="utf-8")
    assert CliRunner().invoke(main, command).exit_code == 2 and page_path.read_text(encoding="utf-8") == "mine"


def test_mixer_with_only_forward_has_no_decoding_state():
    class Identity(Mixer):
        name, year, idea = "identity", 2000, "A test fixture."

        def forward(self, x):
            return x

    lstm, split = build_model_and_split("lstm")
    engine = create_mixer_engine(Identity, {})
    model = Model(engine, engine.Config(), Setup(D, Shape.N_TO_M, 32), lstm.preprocessor)
    probes, lstm_probes = run_probes(model, split, True), run_probes(lstm, split, True)
    assert (probes.state_bytes, probes.recomputes_prefix) == (None, True)
    assert lstm_probes.state_bytes and not lstm_probes.recomputes_prefix
    assert next(profile_lengths(lambda _: model.engine, CPU)).state_bytes is None
