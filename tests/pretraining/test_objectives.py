"""The pretraining objectives, and their sentinel tokens."""

import numpy as np
import pytest

from seqbench.data.encoding import encode_dataset
from seqbench.data.preprocessor import IGNORE_INDEX
from seqbench.data.ragged import Ragged
from seqbench.data.tokenizers import EOS_ID, FIRST_RESERVED_ID, fit_tokenizer
from seqbench.pretraining.objectives import SENTINELS, create_masked_token_split, create_span_corruption_split
from seqbench.task import Dataset, Example, Shape, Tokens

FIRST_TEXT_ID = FIRST_RESERVED_ID + len(SENTINELS)


@pytest.fixture(scope="module")
def token_ids():
    rng = np.random.default_rng(0)
    return Ragged.from_ids(rng.integers(FIRST_TEXT_ID, 500, length).tolist() for length in [1, 2, 700, *[60] * 400])


def test_masking_follows_bert_proportions(token_ids):
    split = create_masked_token_split(token_ids, 500, np.random.default_rng(1))
    is_text = np.ones(len(split.sources.values), bool)
    is_text[split.sources.starts + token_ids.lengths] = False
    inputs, labels = split.sources.values[is_text], split.targets.values[is_text]
    is_selected = labels != IGNORE_INDEX
    assert np.array_equal(np.where(is_selected, labels, inputs), token_ids.values)
    assert all((split.targets[row] != IGNORE_INDEX).any() for row in range(len(token_ids)))
    assert is_selected.mean() == pytest.approx(0.15, abs=0.01)
    assert (inputs[is_selected] == FIRST_RESERVED_ID).mean() == pytest.approx(0.8, abs=0.03)
    assert (inputs[is_selected] == labels[is_selected]).mean() == pytest.approx(0.1, abs=0.02)


def test_span_corruption_is_invertible(token_ids):
    split = create_span_corruption_split(token_ids, 500, np.random.default_rng(1))
    for row in range(len(token_ids)):
        source, target = split.sources[row].tolist(), split.targets[row].tolist()
        assert source.pop() == target.pop() == EOS_ID and target[0] == FIRST_RESERVED_ID
        restored = []
        for token in source:
            if token >= FIRST_TEXT_ID:
                restored.append(token)
                continue
            assert target.pop(0) == token
            while target and target[0] >= FIRST_TEXT_ID:
                restored.append(target.pop(0))
        assert restored == token_ids[row].tolist() and not target
    assert (split.targets.values >= FIRST_TEXT_ID).sum() / len(token_ids.values) == pytest.approx(0.15, abs=0.015)


@pytest.mark.parametrize("unit", ["character", "word", "bpe"])
def test_text_never_encodes_to_sentinel_and_tags_stay_aligned(unit):
    tokenizer = fit_tokenizer(
        ["one two three four five six seven eight nine ten " * 3, "<gap 0>"], Tokens(unit=unit, size=310), SENTINELS
    )
    assert tokenizer.convert_ids_to_tokens(range(FIRST_RESERVED_ID, FIRST_TEXT_ID)) == list(SENTINELS)
    assert min(next(iter(tokenizer.encode(["one <gap 0>"])))) >= FIRST_TEXT_ID
    examples = [Example(("seven", "nine", "two"), ("a", "b", "c"))]
    data = encode_dataset(Dataset(Shape.N_TO_N, examples, examples, examples, ("any",)), tokenizer)
    word_starts = np.flatnonzero(data.test.targets[0] != IGNORE_INDEX)
    words = [tokenizer.decode(ids.tolist()).strip() for ids in np.split(data.test.sources[0], word_starts[1:])]
    assert (words, data.test.targets[0][word_starts].tolist()) == (["seven", "nine", "two"], [0, 1, 2])
