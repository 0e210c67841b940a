"""The baselines' predictions on datasets whose answers can be computed by hand."""

from math import log2

import numpy as np
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC

import seqbench
from seqbench.evaluation.baselines import predict_baselines
from seqbench.task import Dataset, Example, Shape, Tokens


def predict_test_split(shape, train, test, **options):
    train, test = ([Example(*pair) for pair in pairs] for pairs in (train, test))
    predictions = predict_baselines(Dataset(shape, train, test[:1], test, (), **options))
    assert all(splits["validation"] == splits["test"][:1] for splits in predictions.values())
    return {name: splits["test"] for name, splits in predictions.items()}


def test_text_classification_baselines():
    train = [("a good film", "+"), ("good acting", "+"), ("so good", "+"), ("a bad film", "-"), ("bad acting", "-")]
    assert predict_test_split(Shape.N_TO_1, train, [("Bad!", "-"), ("very good", "-")]) == {
        "commonest-class": ["+", "+"],
        "bag-of-words": ["-", "+"],
    }


def test_bag_of_words_uses_character_ngrams_for_character_tokens():
    train, test = [("AAAT", "x"), ("TAAA", "x"), ("GGGC", "y"), ("CGGG", "y")], [("GGCG", "y"), ("AATA", "x")]
    assert predict_test_split(Shape.N_TO_1, train, test, source_tokens=Tokens(unit="character"))["bag-of-words"] == [
        "y",
        "x",
    ]


@pytest.mark.parametrize("train", [[("a", "x"), ("b", "x")], [("", "x"), (" ", "y")], [(np.zeros((2, 1)), "x")]])
def test_bag_of_words_is_omitted_when_it_cannot_be_fitted(train):
    assert predict_test_split(Shape.N_TO_1, train, train[:1]) == {"commonest-class": ["x"]}


def test_regression_baseline_predicts_mean():
    assert predict_test_split(Shape.N_TO_1, [("a", 1.0), ("b", 4.0)], [("c", 9.0)]) == {"mean": [2.5]}


def test_tagging_baseline_predicts_majority_tag():
    train = [(("can", "can", "can"), ("AUX", "VERB", "AUX")), (("a", "b", "c"), ("NOUN",) * 3)]
    assert predict_test_split(Shape.N_TO_N, train, [(("can", "new"), ("X", "X"))]) == {
        "commonest-tag": [("AUX", "NOUN")]
    }


def test_generation_baselines():
    assert predict_test_split(Shape.N_TO_M, [("a", "x"), ("b", "y"), ("c", "y")], [("d", "z")]) == {
        "commonest-output": ["y"],
        "copy-source": ["d"],
    }


def test_unigram_probabilities_sum_to_one():
    a, b, unseen, ab = predict_test_split(
        Shape.LANGUAGE_MODEL, [("", "aaab")], [("", t) for t in ("a", "b", "?", "ab")]
    )["unigram"]
    assert 2**-a + 2**-b + 0x110000 * 2**-unseen == pytest.approx(1)
    assert (a, ab) == pytest.approx((-log2(4 / 7), a + b))


@pytest.mark.parametrize("class_count", [2, 5])
def test_bag_of_words_matches_scikit_learn_pipeline(monkeypatch, class_count):
    monkeypatch.setattr("seqbench.evaluation.baselines._TEXTS_PER_CHUNK", 70)
    rng = np.random.default_rng(0)
    labels = rng.integers(class_count, size=300)
    pairs = [(" ".join(f"w{word}" for word in rng.integers(20, size=6) + 2 * label), f"c{label}") for label in labels]
    vectorizer = TfidfVectorizer(sublinear_tf=True, ngram_range=(1, 2))
    pipeline = make_pipeline(vectorizer, LinearSVC()).fit(*zip(*pairs[:200], strict=True))
    expected = pipeline.predict([text for text, _ in pairs[200:]]).tolist()
    assert predict_test_split(Shape.N_TO_1, pairs[:200], pairs[200:])["bag-of-words"] == expected


def test_dry_run_fits_no_baseline(monkeypatch, tmp_path):
    monkeypatch.setattr("seqbench.planning.entries.predict_baselines", lambda _: pytest.fail("fitted a baseline"))
    task = {"name": "parity", "train_size": 20, "validation_size": 5, "test_size": 5}
    assert len(seqbench.dry_run({"tasks": [task], "engines": ["lstm"]}, out=tmp_path)) == 1


def test_bag_of_words_keeps_combining_marks_in_words():
    # Split at their vowel signs, the two texts would have the same unigrams and bigrams.
    pairs = [("काकिक", "a"), ("किकाक", "b")] * 3
    assert predict_test_split(Shape.N_TO_1, pairs, pairs[:2])["bag-of-words"] == ["a", "b"]
