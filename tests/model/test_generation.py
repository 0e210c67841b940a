"""Greedy search, beam search and sampling, against exhaustive search and formulas."""

from itertools import product

import numpy as np
import pytest
import torch

from seqbench.data.encoding import EncodedSplit, encode_dataset
from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.layers import disable_fast_paths
from seqbench.model import inference
from seqbench.model.generation import SamplingOptions, compute_topk_log_probs, run_beam_search, sample_next_token
from seqbench.model.inference import predict_split
from seqbench.model.model import Model, collate_batch
from seqbench.options import DecodingOptions
from seqbench.registry.loader import Registry
from seqbench.task import Dataset, Example, Shape

CPU = torch.device("cpu")
EXAMPLES = [Example(text, text) for text in ("a", "b a b", "a a", "b b a a b", "b")]
DATA = encode_dataset(Dataset(Shape.N_TO_M, EXAMPLES, EXAMPLES, EXAMPLES, ("exact_match",)))
ENGINES = {
    name: engine
    for name, engine in Registry().engines.classes.items()
    if Shape.N_TO_M in engine.shapes and not any(field.is_required() for field in engine.Config.model_fields.values())
}
ENGINES.pop("huggingface", None)


@pytest.fixture(params=ENGINES)
def model(request):
    torch.manual_seed(1)
    engine = ENGINES[request.param]
    model = Model(engine, engine.Config(), Setup(16, Shape.N_TO_M, DATA.max_length), DATA.preprocessor).eval()
    torch.nn.init.normal_(model.ends.norm.weight)  # otherwise an untrained model only repeats its input
    with torch.no_grad():
        yield model


def compute_log_probs(model, row, outputs):
    """Return [outputs, length, V], from the teacher-forced pass on one unpadded example."""
    batch = collate_batch(DATA.test, np.array([row] * len(outputs)), CPU)._replace(target=torch.tensor(outputs))
    return model.compute_logits(model(batch)).log_softmax(-1)


def search_examples(model, max_lengths, **decoding):
    state = model.encode_batch(collate_batch(DATA.test, np.arange(len(max_lengths)), CPU)).state
    return run_beam_search(model, state, torch.tensor(max_lengths), DecodingOptions(**decoding))


def test_beam_size_one_matches_greedy_search(model):
    max_lengths, stop_id = [6, 3, 5, 6, 1], model.ends.stop_token_id
    for row, hypothesis in enumerate(search_examples(model, max_lengths, beam=1)):
        output = []
        while len(output) < max_lengths[row] and stop_id not in output:
            output.append(int(compute_log_probs(model, row, [[*output, 0]])[0, -1].argmax()))
        assert (hypothesis.tokens, hypothesis.truncated) == ([t for t in output if t != stop_id], stop_id not in output)


@pytest.mark.parametrize("length_penalty", [0, 1])
def test_large_beam_matches_exhaustive_search(model, length_penalty):
    max_lengths, stop_id = [4, 3, 4], model.ends.stop_token_id
    for row, hypothesis in enumerate(search_examples(model, max_lengths, beam=256, length_penalty=length_penalty)):
        outputs = list(product(range(len(DATA.preprocessor.target)), repeat=max_lengths[row]))
        token_log_probs = compute_log_probs(model, row, outputs).gather(2, torch.tensor(outputs)[:, :, None])[:, :, 0]
        scores = {}
        for output, log_probs in zip(outputs, token_log_probs.tolist(), strict=True):
            length = output.index(stop_id) + 1 if stop_id in output else len(output)
            scores[tuple(t for t in output[:length] if t != stop_id)] = sum(log_probs[:length]) / length**length_penalty
        assert tuple(hypothesis.tokens) == max(scores, key=scores.get)


@pytest.mark.parametrize("beam", [1, 3])
def test_prediction_is_batch_invariant(model, beam):
    batched = predict_split(model, DATA.test, DecodingOptions(beam=beam))
    for row in (0, 3):
        (unbatched,) = predict_split(model, DATA.test, DecodingOptions(beam=beam), np.array([row]))
        assert (unbatched.value, unbatched.confidence) == (
            batched[row].value,
            pytest.approx(batched[row].confidence, 1e-3),
        )


@pytest.mark.parametrize("beam", [1, 3, 20])
def test_fast_paths_and_restarts_change_no_prediction(model, beam, monkeypatch):
    with disable_fast_paths():
        expected = predict_split(model, DATA.test, DecodingOptions(beam=beam))
    monkeypatch.setattr(inference, "_SEARCH_BATCH_TOKENS", 16 * beam)
    monkeypatch.setattr(inference, "_STRAGGLER_FRACTION", 0.5)
    actual = predict_split(model, DATA.test, DecodingOptions(beam=beam))
    assert [(p.value, p.truncated) for p in actual] == [(p.value, p.truncated) for p in expected]
    assert np.log([p.confidence for p in actual]) == pytest.approx(np.log([p.confidence for p in expected]), abs=1e-3)


def test_greedy_search_without_confidence_gives_the_same_outputs(model):
    expected = [(p.value, p.truncated, None) for p in predict_split(model, DATA.test, DecodingOptions())]
    actual = predict_split(model, DATA.test, DecodingOptions(), with_confidence=False)
    assert [(p.value, p.truncated, p.confidence) for p in actual] == expected


class RepeatFirstToken(Seq2Seq):
    step_count = 0

    def encode(self, source, mask):
        return Encoded(source, source[:, 0], state=source[:, :1])

    def decode(self, target, state):
        self.step_count += 1
        return state, state


def test_long_outputs_of_all_batches_are_decoded_together(monkeypatch):
    """Of every 50 examples, which form one batch, "a" repeats up to the length limit and each "b" stops at once."""
    model = Model(RepeatFirstToken, None, Setup(4, Shape.N_TO_M, 100), DATA.preprocessor)
    ((a_id, b_id),) = DATA.preprocessor.target.encode(["a b"])
    embedding = model.ends.target.weight.detach().zero_()
    embedding[a_id, 0], embedding[b_id, 1], embedding[model.ends.stop_token_id, 1] = 1, 0.5, 1
    torch.nn.init.ones_(model.ends.norm.weight)
    split = EncodedSplit(DATA.preprocessor.encode_sources((["a"] + ["b"] * 49) * 10 + ["b"]), None)
    (limit,) = set(DATA.preprocessor.compute_output_limits(split.lengths).tolist())
    monkeypatch.setattr(inference, "_BATCH_TOKENS", 100)
    predictions = predict_split(model, split, DecodingOptions())
    assert [p.value for p in predictions] == ([" ".join("a" * limit)] + [""] * 49) * 10 + [""]
    assert model.engine.step_count == 10 + limit


@pytest.mark.parametrize(("vocabulary_size", "k"), [(8000, 5), (4099, 1), (3, 5)])
def test_topk_log_probs_match_torch(vocabulary_size, k):
    logits = torch.randn(50, vocabulary_size, generator=torch.Generator().manual_seed(0)) * 5
    logits[0, -1] = 200
    expected = logits.log_softmax(1).topk(min(k, vocabulary_size))
    torch.testing.assert_close(tuple(compute_topk_log_probs(logits.clone(), k)), tuple(expected))
    relative_values, ids = compute_topk_log_probs(logits, k, should_normalize=False)
    torch.testing.assert_close((relative_values + expected.values[:, :1], ids), tuple(expected))


def test_sampling_applies_temperature_and_top_k():
    generator, logits = torch.Generator().manual_seed(0), torch.tensor([1.0, 16.0, 4.0, 9.0]).log()
    token_ids = [sample_next_token(logits, SamplingOptions(temperature=2, top_k=3), generator) for _ in range(3000)]
    assert np.bincount(token_ids) / 3000 == pytest.approx([0, 4 / 9, 2 / 9, 3 / 9], abs=0.03)
