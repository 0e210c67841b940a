"""Baselines that use no sequence model and are fitted on the training split. An engine's score should beat them."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import batched
from math import log2
from statistics import fmean
from typing import Any

import numpy as np
lazy import regex
lazy from scipy import sparse
lazy from sklearn.feature_extraction.text import TfidfVectorizer
lazy from sklearn.svm import LinearSVC

from seqbench.data.corrections import BITS_PER_CODE_POINT
from seqbench.evaluation.forecast_baselines import select_forecast_baselines
from seqbench.stages import call_interruptibly, log_stage
from seqbench.task import Dataset, Example, Future, Shape

type BaselineFunction = Callable[[Sequence[Example]], list[Any]]
"""A fitted baseline, which returns one prediction for each example."""

BAG_OF_WORDS = "bag-of-words"
MAX_WEIGHTS = 20_000_000
"""The limit on features times classes in the linear model. The rarest features are dropped to meet it."""
_MAX_VOCABULARY_TEXTS = 50_000
"""The features and their document frequencies come from at most this many texts."""
_SOLVER_ROW_VISITS = 1_000_000
"""For each class, the solver stops after about this many row updates, but takes at least `_MIN_SOLVER_EPOCHS`."""
_MIN_SOLVER_EPOCHS = 2
_TEXTS_PER_CHUNK = 20_000


def predict_baselines(dataset: Dataset) -> dict[str, dict[str, list[Any]]]:
    """Return `{baseline name: {"validation": predictions, "test": predictions}}`, in the form that metrics take."""
    baselines = {name: fit_baseline(dataset) for name, fit_baseline in _select_baselines(dataset).items()}
    return {
        name: {"validation": baseline(dataset.validation), "test": baseline(dataset.test)}
        for name, baseline in baselines.items()
        if baseline is not None
    }


def _select_baselines(dataset: Dataset) -> dict[str, Callable[[Dataset], BaselineFunction | None]]:
    first_example = dataset.train[0]
    if dataset.shape is Shape.LANGUAGE_MODEL:
        return {"unigram": _fit_unigram}
    if isinstance(first_example.target, Future):
        return {**select_forecast_baselines(dataset)}
    if dataset.shape is Shape.N_TO_N:
        return {"commonest-tag": _fit_majority_tag}
    if not isinstance(first_example.target, str):
        return {"mean": _fit_mean}
    has_text_source = isinstance(first_example.source, str)
    if dataset.shape is Shape.N_TO_1:
        return {"commonest-class": _fit_majority_target} | (
            {BAG_OF_WORDS: _fit_bag_of_words} if has_text_source else {}
        )
    return {"commonest-output": _fit_majority_target} | ({"copy-source": _fit_copy_source} if has_text_source else {})


def _fit_majority_target(dataset: Dataset) -> BaselineFunction:
    return _create_constant_baseline(_find_most_common(example.target for example in dataset.train))


def _fit_mean(dataset: Dataset) -> BaselineFunction:
    return _create_constant_baseline(fmean(_get_targets(dataset.train)))


def _fit_copy_source(dataset: Dataset) -> BaselineFunction:
    return _get_sources


def _fit_majority_tag(dataset: Dataset) -> BaselineFunction:
    """Predict each word's most frequent tag, and the most frequent tag overall for an unseen word."""
    if isinstance(dataset.train[0].source, np.ndarray):
        tag = _find_most_common(tag for tags in _get_targets(dataset.train) for tag in tags)
        return lambda examples: [(tag,) * len(example.source) for example in examples]
    tags_by_word = defaultdict(list)
    for words, tags in zip(_get_sources(dataset.train), _get_targets(dataset.train), strict=True):
        for word, tag in zip(words, tags, strict=True):
            tags_by_word[word].append(tag)
    majority_tags = {word: _find_most_common(tags) for word, tags in tags_by_word.items()}
    default_tag = _find_most_common(tag for tags in tags_by_word.values() for tag in tags)
    return lambda examples: [
        tuple(majority_tags.get(word, default_tag) for word in words) for words in _get_sources(examples)
    ]


def _fit_unigram(dataset: Dataset) -> BaselineFunction:
    """Fit a character unigram model with add-one smoothing, in which all code points share one unseen count."""
    counts = Counter("".join(_get_targets(dataset.train)))
    unseen_bits = log2(counts.total() + len(counts) + 1)
    bits = {character: unseen_bits - log2(count + 1) for character, count in counts.items()}
    return lambda examples: [
        sum(bits.get(character, unseen_bits + BITS_PER_CODE_POINT) for character in text)
        for text in _get_targets(examples)
    ]


def _fit_bag_of_words(dataset: Dataset) -> BaselineFunction | None:
    """Fit a linear SVM (C = 1) on TF-IDF of word 1-2-grams, or of character 1-4-grams for a character-level task.

    Dual coordinate descent with a bounded number of epochs takes time linear in the number of rows.
    """
    labels, texts = _get_targets(dataset.train), _get_sources(dataset.train)
    if len(classes := sorted(set(labels))) < 2 or not any(text.strip() for text in texts):
        return None
    if dataset.source_tokens.unit in ("character", "jamo"):
        ngram_options: dict[str, Any] = {"analyzer": "char", "ngram_range": (1, 4)}
    else:
        # Unlike `re`, `regex` keeps combining marks, such as Hindi vowels, inside a word.
        split_words = regex.compile(r"\w+|[^\w\s]").findall
        ngram_options = {"tokenizer": split_words, "token_pattern": None, "ngram_range": (1, 2)}
    vectorizer = TfidfVectorizer(sublinear_tf=True, max_features=MAX_WEIGHTS // len(classes), **ngram_options)
    epoch_count = max(_MIN_SOLVER_EPOCHS, min(1000, _SOLVER_ROW_VISITS // len(texts)))
    title = f"Fitting the {BAG_OF_WORDS} baseline"
    # Warnings on convergence are not actionable.
    with log_stage(f"{title}: counting n-grams") as stage, warnings.catch_warnings(action="ignore"):
        nonempty_texts = [text for text in texts if text.strip()]
        vectorizer.fit(nonempty_texts[:: -(-len(nonempty_texts) // _MAX_VOCABULARY_TEXTS)])
        features = sparse.vstack(list(_vectorize_chunks(vectorizer, texts)), format="csr")
        class_ids = {label: index for index, label in enumerate(classes)}
        label_ids = np.array([class_ids[label] for label in labels])
        weights, biases = np.zeros((features.shape[1], len(classes))), np.zeros(len(classes))
        for index in range(len(classes) == 2, len(classes)):  # of two classes, the first keeps a score of 0
            stage.description = f"{title}: class {index + 1:,} of {len(classes):,}"
            svm = LinearSVC(dual=True, max_iter=epoch_count, random_state=0)
            call_interruptibly(partial(svm.fit, features, label_ids == index))
            weights[:, index], biases[index] = svm.coef_[0], svm.intercept_[0]

    def predict_labels(examples: Sequence[Example]) -> list[Any]:
        chunks = _vectorize_chunks(vectorizer, _get_sources(examples))
        return [classes[index] for chunk in chunks for index in (chunk @ weights + biases).argmax(1)]

    return predict_labels


def _vectorize_chunks(vectorizer: Any, texts: Sequence[str]) -> Iterable[Any]:
    return map(vectorizer.transform, batched(texts, _TEXTS_PER_CHUNK, strict=False))


def _create_constant_baseline(prediction: object) -> BaselineFunction:
    return lambda examples: [prediction] * len(examples)


def _find_most_common[Item](items: Iterable[Item]) -> Item:
    return Counter(items).most_common(1)[0][0]


def _get_sources(examples: Sequence[Example]) -> list[Any]:
    return [example.source for example in examples]


def _get_targets(examples: Sequence[Example]) -> list[Any]:
    return [example.target for example in examples]
