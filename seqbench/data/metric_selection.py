"""Chooses the metrics that fit a user's data."""

import re
from collections.abc import Iterable, Sequence
from statistics import median
from typing import Literal

from seqbench.task import Example, Shape, Tokens

SPAN_PREFIXES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S", "W": "S"}
"""The BIOES equivalent of each scheme's tag prefixes."""
_SPAN_SCHEMES = ("BIES", "BILU", "BMES", "BMEW")

_HAN_PATTERN = re.compile("[\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003134f]")
_OTHER_UNSPACED_PATTERN = re.compile("[\u3040-\u30ff\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff]")
"""Kana; Thai, Lao and Tibetan; Myanmar; Khmer."""
_MIN_UNSPACED_SENTENCE_LENGTH = 6
"""In characters. A shorter text without spaces is more likely a word."""


def infer_metrics(shape: Shape, sample: Sequence[Example], target_tokens: Tokens) -> tuple[str, ...]:
    """Return the default metric names, primary metric first."""
    if shape == Shape.LANGUAGE_MODEL:
        return ("bits_per_character",)
    if shape == Shape.N_TO_1:
        return ("accuracy", "macro_f1") if isinstance(sample[0].target, str) else ("rmse",)
    if shape == Shape.N_TO_N:
        tags = {tag for example in sample if isinstance(example.target, tuple) for tag in example.target} - {"O"}
        return ("span_f1", "tag_accuracy") if is_span_scheme(tags) else ("tag_accuracy",)
    targets = [str(example.target) for example in sample]
    sources = [example.source for example in sample if isinstance(example.source, str)]
    has_single_word_sources = len(sources) == len(sample) and not _are_sentences(sources)
    if target_tokens.unit != "word":
        # chrF is primary because BLEU is 0 on short or scarce text, and depends on how the text is split into words.
        if detect_unspaced_script(targets) and (_are_sentences(targets) or not has_single_word_sources):
            return ("chrf", "bleu", "token_error", "exact_match")
        if _are_sentences(targets):
            return ("chrf", "bleu", "exact_match")
    return ("word_accuracy" if has_single_word_sources else "exact_match", "token_error")


def is_span_scheme(tags: set[str]) -> bool:
    """Return whether `tags`, which exclude "O", mark spans: as in `B-LOC`, or without a type, as in `B`."""
    if not tags or not all(re.fullmatch(r"[A-Z](-.+)?", tag) for tag in tags):
        return False
    prefixes = {tag[0] for tag in tags}
    # Single letters are often classes, such as the sizes S, M and L.
    is_unambiguous = all("-" in tag for tag in tags) or "B" in prefixes
    return is_unambiguous and any(prefixes <= set(scheme) for scheme in _SPAN_SCHEMES)


def detect_unspaced_script(texts: Iterable[str]) -> Literal["chinese", "other"] | None:
    """Return the kind of script of `texts`, if at least 30% of their characters are of one that has no spaces."""
    text = "".join("".join(texts).split())
    han_count, other_count = len(_HAN_PATTERN.findall(text)), len(_OTHER_UNSPACED_PATTERN.findall(text))
    if not text or han_count + other_count < 0.3 * len(text):
        return None
    return "other" if other_count > 0.1 * han_count else "chinese"


def _are_sentences(texts: Sequence[str]) -> bool:
    if detect_unspaced_script(texts) and median(map(len, texts)) >= _MIN_UNSPACED_SENTENCE_LENGTH:
        return True
    return median(len(text.split()) for text in texts) >= 2
