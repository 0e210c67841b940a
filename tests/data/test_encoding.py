"""Batches, and what is fitted on the training split."""

from itertools import islice

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqbench.data.batching import iterate_training_batches, split_by_length
from seqbench.data.encoding import count_overlap, encode_dataset, hash_dataset
from seqbench.data.preprocessor import Preprocessor
from seqbench.data.tokenizers import UNKNOWN_ID, fit_tokenizer
from seqbench.options import BudgetOptions
from seqbench.task import Dataset, Example, Shape, Tokens

PAIRS = [Example(" ".join("abcdefghijkl"[:n]), " ".join("xyz"[i % 3] for i in range(n))) for n in range(1, 12)] * 9


def create_dataset(train=PAIRS, test=PAIRS[:5], **options):
    return Dataset(Shape.N_TO_M, train, test, test, ("exact_match",), **options)


@pytest.mark.parametrize("budget", [BudgetOptions(batch_size=8, steps=60), BudgetOptions(batch_tokens=40, steps=60)])
def test_batches_cover_each_epoch_and_follow_the_seed(budget):
    split = encode_dataset(create_dataset()).train
    batches, again, other = (
        [rows.tolist() for rows in islice(iterate_training_batches(split, budget, seed), 60)] for seed in (1, 1, 2)
    )
    assert batches == again != other
    assert sorted(np.concatenate(batches)[: len(PAIRS)]) == list(range(len(PAIRS)))
    for rows in batches:
        assert len(rows) <= 8 if budget.batch_size else split.lengths[rows].sum() <= 40


@pytest.mark.parametrize("budget", [BudgetOptions(batch_size=64), BudgetOptions(batch_tokens=400)])
def test_batches_mix_lengths(budget):
    split = encode_dataset(create_dataset(train=PAIRS * 50)).train
    length_counts = [len(set(split.lengths[rows])) for rows in islice(iterate_training_batches(split, budget, 1), 50)]
    assert 3 < np.mean(length_counts) < 5


def test_one_long_example_does_not_pad_its_batch():
    split = encode_dataset(create_dataset(train=[*PAIRS, Example("a " * 1000, "x")])).train
    indices = np.arange(len(split))
    groups = split_by_length(split, indices, min_saving=128)
    assert sorted(np.concatenate(groups)) == indices.tolist()
    assert sum(len(group) * split.lengths[group].max() for group in groups) < 1.3 * split.lengths.sum()


def test_nothing_is_fitted_on_held_out_data():
    plain, odd = encode_dataset(create_dataset()), encode_dataset(create_dataset(test=[Example("a new", "q " * 500)]))
    assert plain.preprocessor == odd.preprocessor
    assert odd.test.sources[0][1] == UNKNOWN_ID
    assert odd.test.examples[0].target == "q " * 500


def test_output_limits_are_twice_the_input_length():
    limits = encode_dataset(create_dataset()).preprocessor.compute_output_limits(np.arange(1, 100))
    assert (limits >= 2 * np.arange(1, 100)).all()


def test_overlap_is_counted_and_any_change_alters_the_digest():
    assert count_overlap(create_dataset(test=[PAIRS[0], Example("new", "x")])) == 1
    assert (
        hash_dataset(create_dataset())
        == hash_dataset(create_dataset())
        != hash_dataset(create_dataset(train=[*PAIRS[:-1], Example("a", "y")]))
    )


@pytest.fixture(scope="module")
def subwords():
    tokens = Tokens(unit="bpe", size=300)
    preprocessor = Preprocessor.fit(create_dataset(source_tokens=tokens, target_tokens=tokens))
    return Preprocessor.model_validate_json(preprocessor.model_dump_json()).target


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.text(st.characters(categories=["L", "N", "P"]), min_size=1), max_size=4))
def test_stored_bpe_round_trips_any_words(subwords, words):
    (ids,) = subwords.encode([" ".join(words)])
    assert subwords.decode(ids) == " ".join(words)


def test_jamo_round_trip():
    tokenizer = fit_tokenizer(["한국"], Tokens(unit="jamo"))
    (ids,) = tokenizer.encode(["훈"])
    assert (len(ids), tokenizer.decode(ids)) == (3, "훈")
