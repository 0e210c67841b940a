"""Tests each metric against a reference scorer or a worked example."""

from random import Random

import numpy as np
import pytest
import sacrebleu
from seqbench.plugins.metrics import extract_spans, seqbench_metrics
from sklearn import metrics as sklearn

METRICS = {metric.name: metric() for metric in seqbench_metrics()}


def compute_score(name, predictions, references):
    return METRICS[name].score(METRICS[name].statistics(predictions, references).sum(0))


def wrap_references(targets):
    return [(target,) for target in targets]


def generate_sentences(seed, count=60):
    rng = Random(seed)
    return [" ".join(rng.choices(["The", "the", "dog", "runs,", "개"], k=rng.randint(1, 12))) for _ in range(count)]


def test_classification_metrics_match_scikit_learn():
    rng = Random(0)
    expected, predicted = rng.choices("abcd", [8, 4, 2, 1], k=200), rng.choices("abcz", k=200)
    assert compute_score("accuracy", predicted, wrap_references(expected)) == pytest.approx(
        100 * sklearn.accuracy_score(expected, predicted)
    )
    rows = METRICS["macro_f1"].statistics(predicted, wrap_references(expected))
    for size in (200, 5):  # the smaller slice lacks some classes
        labels = sorted(set(expected[:size]))
        expected_f1 = sklearn.f1_score(expected[:size], predicted[:size], labels=labels, average="macro")
        assert METRICS["macro_f1"].score(rows[:size].sum(0)) == pytest.approx(100 * expected_f1)


def test_pronunciation_metrics_accept_any_reference():
    references = [("T AH M EY T OW", "T AH M AA T OW"), ("K AE T",), ("AH", "EY B IY"), ("D AO G",)]
    predictions = ["T AH  M AA T OW ", "K AE", "EY B", ""]
    assert (
        compute_score("word_accuracy", predictions, references)
        == compute_score("exact_match", predictions, references)
        == 25
    )
    assert compute_score("word_error", predictions, references) == 75
    assert compute_score("token_error", predictions, references) == pytest.approx(
        100 * (0 + 1 + 1 + 3) / (6 + 3 + 3 + 3)
    )


def test_token_error_matches_jiwer():
    import jiwer

    predicted, expected = generate_sentences(0), generate_sentences(1)
    assert compute_score("token_error", predicted, wrap_references(expected)) == pytest.approx(
        100 * jiwer.wer(expected, predicted)
    )


@pytest.mark.parametrize(
    ("name", "scorer"),
    [("bleu", sacrebleu.BLEU()), ("bleu_lower", sacrebleu.BLEU(lowercase=True)), ("chrf", sacrebleu.CHRF())],
)
def test_translation_scores_and_signatures_match_sacrebleu(name, scorer):
    predicted, first_references = ["", *generate_sentences(0, 59)], generate_sentences(1)
    second_references = [text if row % 3 else None for row, text in enumerate(generate_sentences(2))]
    references = [tuple(filter(None, pair)) for pair in zip(first_references, second_references, strict=True)]
    assert compute_score(name, predicted, references) == pytest.approx(
        scorer.corpus_score(predicted, [first_references, second_references]).score
    )
    assert compute_score(name, predicted, wrap_references(first_references)) == pytest.approx(
        scorer.corpus_score(predicted, [first_references]).score
    )
    assert f"nrefs:1|{METRICS[name].version}" == str(scorer.get_signature())


@pytest.mark.parametrize("prefixes", ["BI", "BIES"])
def test_tagging_metrics_match_seqeval(prefixes):
    from seqeval import metrics as seqeval

    rng = Random(0)
    tags = ["O", *(f"{prefix}-{entity_type}" for prefix in prefixes for entity_type in ("place", "creative-work"))]
    expected = [rng.choices(tags, k=rng.randint(1, 9)) for _ in range(200)]
    predicted = [[tag if rng.random() < 0.7 else rng.choice(tags) for tag in row] for row in expected]
    assert compute_score("span_f1", predicted, wrap_references(expected)) == pytest.approx(
        100 * seqeval.f1_score(expected, predicted)
    )
    assert compute_score("tag_accuracy", predicted, wrap_references(expected)) == pytest.approx(
        100 * seqeval.accuracy_score(expected, predicted)
    )


def test_begin_tag_ends_previous_span():
    assert list(extract_spans(["B-x", "I-x", "B-x", "O", "I-y"])) == [("x", 0, 2), ("x", 2, 3), ("y", 4, 5)]
    assert compute_score("span_f1", [("O",)], [(("O",),)]) == 0


def test_rmse_matches_scikit_learn():
    predicted, expected = np.random.default_rng(0).normal(size=(2, 50))
    assert compute_score("rmse", predicted, wrap_references(expected)) == pytest.approx(
        sklearn.root_mean_squared_error(expected, predicted)
    )


def test_bits_per_character_is_micro_averaged():
    assert compute_score("bits_per_character", [6.0, 10.0], [("ab",), ("한국어 말.",)]) == 2


@pytest.mark.parametrize("name", ["accuracy", "macro_f1", "bleu"])
def test_prediction_count_mismatch_raises(name):
    with pytest.raises(ValueError):
        METRICS[name].statistics(["a"], [("a",), ("b",)])
