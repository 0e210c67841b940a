"""Input influence, LSTM gates and stage names in `explain`."""

from pathlib import Path

import numpy as np
import pytest
import torch

from seqbench.errors import InputError
from seqbench.evaluation.attribution import measure_gates, measure_influence
from seqbench.evaluation.tracing import trace_model
from seqbench.model.model import collate_batch, evaluation_mode
from seqbench.task import Shape
from seqbench.workflows.explanation import explain
from tests.evaluation.test_probes import CPU, build_model_and_split


def build_model_and_batch(name, shape=Shape.N_TO_M, **options):
    model, split = build_model_and_split(name, shape, **options)
    batch = collate_batch(split, np.array([0]), CPU)
    return model.eval(), batch if shape.generates else batch._replace(target=None)


def test_influence_matches_gradient_of_log_probability():
    model, batch = build_model_and_batch("rnn_attention")
    influence = measure_influence(model, batch)
    assert (influence.inputs, influence.outputs) == ([*"abcde⏎"], [*"xyz⏎"])
    # The gradients of the log-probability and of the log-odds differ by a factor, which the shares do not depend on.
    inputs = model.ends.embed_source(batch.source).detach().requires_grad_()
    output = model.engine(inputs, batch.mask, model.ends.embed_target(model.create_decoder_inputs(batch.target)))
    model.compute_logits(output)[0, 1].log_softmax(0)[batch.target[0, 1]].backward()
    norms = inputs.grad[0].norm(dim=1)
    assert influence.percent[1] == pytest.approx((100 * norms / norms.sum()).tolist(), abs=0.51)


@pytest.mark.parametrize("shape", Shape)
def test_influence_supports_every_shape_and_respects_causality(shape):
    influence = measure_influence(*build_model_and_batch("decoder_only", shape))
    assert np.shape(influence.percent) == (len(influence.outputs), len(influence.inputs))
    assert np.allclose(np.sum(influence.percent, 1), 100, atol=3)
    if shape == Shape.LANGUAGE_MODEL:
        assert not np.triu(influence.percent, 1).any()


@pytest.mark.parametrize("input_feeding", [False, True])
def test_gates_follow_their_biases(input_feeding):
    model, batch = build_model_and_batch("rnn_attention", input_feeding=input_feeding)
    with evaluation_mode(model):
        cell = model.engine.decoder.cells[0]
        cell.input.bias.copy_(torch.tensor([-50.0, 50, 0, -50]).repeat_interleave(cell.width))
        forward, backward, decoder = measure_gates(model, batch)
    assert (forward.tokens, backward.tokens, decoder.tokens) == ([*"abcde⏎"], [*"⏎edcba"], [*"⏎xyz"])
    assert {name: rows[0] for name, rows in decoder.percent.items()} == {
        "input": [0] * 4,
        "forget": [100] * 4,
        "output": [0] * 4,
    }
    assert "compute_next_state" not in vars(cell)


def test_explain_shows_gates_only_for_lstm():
    explanation = explain("lstm", "a b")
    assert "Forget gate" in str(explanation) and "forget gate</text>" in explanation.render_html()
    assert not explain("gru", "a b").traces[0].gates


def test_stages_are_named_for_their_modules():
    steps = {step.title: step for step in explain("transformer", "a b").traces[0].steps}
    for title in ("Encoder", "Decoder"):
        assert {name.split(".")[0].split("_")[0] for name, _ in steps[title].rows} == {title.lower()}
    assert "Encoder" not in [step.title for step in explain("decoder_only", "a b").traces[0].steps]
    classifier, batch = build_model_and_batch("decoder_only", Shape.N_TO_1)
    assert "Encoder" not in [step.title for step in trace_model(classifier, batch)]


def test_engines_selects_from_results_directory():
    directory = Path(__file__).parents[1] / "fixtures/format-1/results/tuned"
    (trace,) = explain(directory, "1 4 2", task="reverse", engines="transformer").traces
    assert trace.label == "transformer" and trace.answer.text.split() == trace.influence.outputs[:-1]
    with pytest.raises(InputError, match="Did you mean 'transformer'"):
        explain(directory, "1 4 2", engines=["transfomer"])
    with pytest.raises(InputError, match="selects from a results directory"):
        explain("lstm", "1 4 2", engines="lstm")
