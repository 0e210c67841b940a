"""The built-in metrics. Percentages range from 0 to 100. Text is compared word by word, ignoring whitespace.

Scoring libraries are imported inside methods, because registering a plugin reads every module attribute, which
would resolve a `lazy import`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from importlib.metadata import version
from itertools import zip_longest
from operator import itemgetter
from typing import Any, ClassVar

import numpy as np

from seqbench.data.metric_selection import SPAN_PREFIXES, detect_unspaced_script
from seqbench.data.tokenizers import split_text
from seqbench.hooks import hookimpl
from seqbench.task import Dataset, Metric, Tokens

Predictions = Sequence[Any]
References = Sequence[Sequence[Any]]

SACREBLEU_VERSION = version("sacrebleu")


class RatioMetric(Metric):
    """A micro-averaged metric: the sum of per-example numerators divided by the sum of their denominators."""

    scale: ClassVar[float] = 100.0

    def compute_counts(self, prediction: Any, references: Sequence[Any]) -> tuple[float, float]:
        """Return one example's numerator and denominator."""
        raise NotImplementedError

    def statistics(self, predictions: Predictions, references: References) -> np.ndarray:
        rows = [self.compute_counts(*example) for example in zip(predictions, references, strict=True)]
        return np.array(rows, dtype=float).reshape(-1, 2)

    def score(self, totals: np.ndarray) -> float:
        return float(self.scale * totals[0] / max(totals[1], 1))


class Accuracy(RatioMetric):
    name = "accuracy"
    title = "Accuracy (%)"

    def compute_counts(self, prediction: str, references: Sequence[str]) -> tuple[float, float]:
        return prediction in references, 1


class MacroF1(Metric):
    """The unweighted mean F1 of the classes in the references, so rare and frequent classes count equally."""

    name = "macro_f1"
    title = "Macro-F1 (%)"

    def statistics(self, predictions: Predictions, references: References) -> np.ndarray:
        # The columns depend only on the references, so that the statistics of different engines are aligned.
        columns = {label: column for column, label in enumerate(sorted({labels[0] for labels in references}))}
        counts = np.zeros((len(references), 3, len(columns)), dtype=np.float32)  # true positives, predicted, support
        for row, (prediction, labels) in enumerate(zip(predictions, references, strict=True)):
            counts[row, :, columns[labels[0]]] = (1, 1, 1) if prediction in labels else (0, 0, 1)
            if prediction not in labels and prediction in columns:
                counts[row, 1, columns[prediction]] = 1
        return counts.reshape(len(references), 3 * len(columns))

    def score(self, totals: np.ndarray) -> float:
        class_counts = totals.reshape(3, -1).astype(float)
        true_positives, predicted, support = class_counts[:, class_counts[2] > 0]
        return float(np.mean(200 * true_positives / (predicted + support))) if len(support) else 0.0


class ExactMatch(RatioMetric):
    name = "exact_match"
    title = "Exact match (%)"

    def compute_counts(self, prediction: str, references: Sequence[str]) -> tuple[float, float]:
        return prediction.split() in map(str.split, references), 1


class WordAccuracy(ExactMatch):
    """Exact match under its G2P name: the percentage of words whose prediction equals any reference pronunciation."""

    name = "word_accuracy"
    title = "Word accuracy (%)"


class WordError(WordAccuracy):
    name = "word_error"
    title = "Word error (%)"
    higher_is_better = False
    bounds = (0, 100)

    def score(self, totals: np.ndarray) -> float:
        return 100 - super().score(totals)


class TokenError(RatioMetric):
    """Edit distance to the closest reference, divided by that reference's length. In G2P, the phoneme error rate."""

    name = "token_error"
    title = "Token error (%)"
    higher_is_better = False

    def __init__(self, unit: Any = "word") -> None:
        self.tokens = Tokens(unit=unit)
        if unit != "word":
            self.version = f"{self.version}|unit:{unit}"

    @classmethod
    def infer_options(cls, dataset: Dataset) -> dict[str, Any]:
        """Count the task's own tokens. For BPE, count words or, in a script without spaces, characters."""
        unit = dataset.target_tokens.unit
        if unit == "bpe":
            unit = "character" if _detect_target_script(dataset) else "word"
        return {} if unit == "word" else {"unit": unit}

    def compute_counts(self, prediction: str, references: Sequence[str]) -> tuple[float, float]:
        from rapidfuzz.distance import Levenshtein

        tokens, *candidates = (split_text(" ".join(text.split()), self.tokens) for text in (prediction, *references))
        counts = ((Levenshtein.distance(tokens, expected), len(expected)) for expected in candidates)
        return min(counts, key=itemgetter(0))


class SacreBleuMetric(Metric):
    """Wraps the sufficient statistics and the score function that sacreBLEU's own significance tests use.

    `version` is the sacreBLEU signature without `nrefs`, which is a property of the data.
    """

    @cached_property
    def scorer(self) -> Any:
        raise NotImplementedError

    def statistics(self, predictions: Predictions, references: References) -> np.ndarray:
        if len(predictions) != len(references):  # sacreBLEU would silently truncate to the shorter list
            raise ValueError(f"got {len(predictions)} predictions for {len(references)} examples")
        streams = list(zip_longest(*references))  # stream k has each example's reference k, or None
        return np.array(self.scorer._extract_corpus_statistics(predictions, streams), dtype=float)

    def score(self, totals: np.ndarray) -> float:
        return float(self.scorer._compute_score_from_stats(totals.tolist()).score)


class Bleu(SacreBleuMetric):
    name = "bleu"
    title = "BLEU"
    bounds = (0, 100)
    version = f"case:mixed|eff:no|tok:13a|smooth:exp|version:{SACREBLEU_VERSION}"
    lowercase: ClassVar[bool] = False

    def __init__(self, tokenize: str = "13a") -> None:
        self.tokenize = tokenize
        self.version = self.version.replace("tok:13a", f"tok:{tokenize}")

    @classmethod
    def infer_options(cls, dataset: Dataset) -> dict[str, Any]:
        script = _detect_target_script(dataset)
        return {"tokenize": "zh" if script == "chinese" else "char"} if script else {}

    @cached_property
    def scorer(self) -> Any:
        from sacrebleu import BLEU

        # `force` only suppresses a warning about tokenized text.
        return BLEU(lowercase=self.lowercase, tokenize=self.tokenize, force=True)


class LowerCasedBleu(Bleu):
    name = "bleu_lower"
    title = "BLEU, lower-cased"
    version = Bleu.version.replace("case:mixed", "case:lc")
    lowercase = True


class Chrf(SacreBleuMetric):
    name = "chrf"
    title = "chrF"
    bounds = (0, 100)
    version = f"case:mixed|eff:yes|nc:6|nw:0|space:no|version:{SACREBLEU_VERSION}"

    @cached_property
    def scorer(self) -> Any:
        from sacrebleu import CHRF

        return CHRF()


class TagAccuracy(RatioMetric):
    name = "tag_accuracy"
    title = "Tag accuracy (%)"

    def compute_counts(self, prediction: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
        return sum(tag == expected for tag, expected in zip(prediction, references[0], strict=True)), len(prediction)


class SpanF1(RatioMetric):
    """CoNLL entity-level F1: a span is correct if its type and both boundaries match."""

    name = "span_f1"
    title = "Span F1 (%)"
    version = "2"

    def compute_counts(self, prediction: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[float, float]:
        predicted, expected = set(extract_spans(prediction)), set(extract_spans(references[0]))
        return 2 * len(predicted & expected), len(predicted) + len(expected)


def extract_spans(tags: Sequence[str]) -> Iterator[tuple[str, int, int]]:
    """Yield (type, start, end) for each span in `tags` of any scheme. As in conlleval, `I-` without `B-` starts one."""
    open_type, start = None, 0
    for position, tag in enumerate([*tags, "O"]):
        prefix, _, entity_type = tag.partition("-")
        prefix = SPAN_PREFIXES.get(prefix, prefix)
        if open_type is not None and (prefix not in ("I", "E") or entity_type != open_type):
            yield open_type, start, position
            open_type = None
        if open_type is None and prefix != "O":
            open_type, start = entity_type, position
        if prefix in ("E", "S"):
            yield entity_type, start, position + 1
            open_type = None


class RootMeanSquaredError(RatioMetric):
    name = "rmse"
    title = "RMSE"
    higher_is_better = False
    bounds = (0, np.inf)
    scale = 1.0

    def compute_counts(self, prediction: Any, references: Sequence[Any]) -> tuple[float, float]:
        return np.square(np.subtract(prediction, references[0])).mean(), 1

    def score(self, totals: np.ndarray) -> float:
        return float(np.sqrt(super().score(totals)))


class MeanAbsoluteError(RatioMetric):
    """Of a number, or of a forecast's steps."""

    name = "mae"
    title = "MAE"
    higher_is_better = False
    bounds = (0, np.inf)
    scale = 1.0

    def compute_counts(self, prediction: Any, references: Sequence[Any]) -> tuple[float, float]:
        return np.abs(np.subtract(prediction, references[0])).mean(), 1


class MeanAbsoluteScaledError(MeanAbsoluteError):
    """A forecast's MAE divided by `Future.naive_error`. It omits a series whose `naive_error` is 0."""

    name = "mase"
    title = "MASE"

    def compute_counts(self, prediction: Any, references: Sequence[Any]) -> tuple[float, float]:
        naive_error = references[0].naive_error
        return (super().compute_counts(prediction, references)[0] / naive_error, 1) if naive_error else (0, 0)

    def score(self, totals: np.ndarray) -> float:
        return super().score(totals) if totals[1] else np.nan


class BitsPerCharacter(RatioMetric):
    """Normalized by characters instead of tokens, so that scores are comparable across tokenizers."""

    name = "bits_per_character"
    title = "Bits per character"
    version = "2"
    higher_is_better = False
    bounds = (0, np.inf)
    scale = 1.0

    def compute_counts(self, prediction: float, references: Sequence[str]) -> tuple[float, float]:
        return prediction, len(references[0])


def _detect_target_script(dataset: Dataset) -> str | None:
    return detect_unspaced_script(str(example.target) for example in dataset.train[:: 1 + len(dataset.train) // 2000])


@hookimpl
def seqbench_metrics() -> list[type[Metric]]:
    return [
        Accuracy,
        MacroF1,
        ExactMatch,
        WordAccuracy,
        WordError,
        TokenError,
        Bleu,
        LowerCasedBleu,
        Chrf,
        TagAccuracy,
        SpanF1,
        RootMeanSquaredError,
        MeanAbsoluteError,
        MeanAbsoluteScaledError,
        BitsPerCharacter,
    ]
