"""The contracts for tasks and metrics. This module does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import PositiveInt

from seqbench.options import Options

Source = str | tuple[str, ...] | np.ndarray
"""Text, pre-tokenized words (one per tag), or a float array [S, C] of feature vectors."""


@dataclass(frozen=True, slots=True)
class Future:
    """The target of a forecast: the values that continue channel 0 of the source. `np.asarray` returns them."""

    values: tuple[float, ...]
    season: int = 1
    """The number of steps after which the series tends to repeat."""
    naive_error: float = 0.0
    """MASE's denominator: the series' mean absolute change over one season, in the training period."""
    series: str = ""
    """The series' name."""
    step: int = 0
    """The index of the first value in its series."""
    time: str = ""
    """The time of the first value."""

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)


Target = str | tuple[str, ...] | float | Future
"""Text, a class label, one tag per word or step, a regression target, or the next values of a series."""


class Shape(StrEnum):
    """The input and output structure of a task."""

    N_TO_M = "n-to-m"  # sequence-to-sequence: the target is text
    N_TO_N = "n-to-n"  # sequence tagging: one tag per word, or per step of a numeric sequence
    N_TO_1 = "n-to-1"  # classification (the target is a str), regression (a float) or forecasting (a Future)
    LANGUAGE_MODEL = "language-model"  # next-token prediction: the target is text, and there is no source

    @property
    def generates(self) -> bool:
        """Whether the target is text, which a decoder predicts autoregressively."""
        return self in (Shape.N_TO_M, Shape.LANGUAGE_MODEL)


@dataclass(frozen=True, slots=True)
class Example:
    """One input and its expected output."""

    source: Source
    target: Target
    alternatives: tuple[Target, ...] = ()
    """Additional references for scoring. Training uses only `target`."""
    group: str | int | None = None
    """Examples of one group are correlated, as a patient's records are. In the test split, a group is one sampling
    unit of the confidence intervals. None makes the example a unit of its own."""

    @property
    def references(self) -> tuple[Target, ...]:
        return (self.target, *self.alternatives)


class Tokens(Options):
    """Tokenizer options. The vocabulary is fitted on the training split only."""

    unit: Literal["character", "jamo", "word", "bpe", "inflection"] = "word"
    """`word` splits at whitespace; `jamo` is character-level, with Hangul syllables decomposed; `inflection` splits
    "walk | V;PST" into the lemma's characters and a token for each feature."""
    lowercase: bool = False
    split_punctuation: bool = False
    """Make each punctuation mark a separate token. For sources only, since detokenization cannot reverse it."""
    size: PositiveInt | None = None
    """The maximum vocabulary size. The default for BPE is 8,000."""
    min_count: PositiveInt = 1
    """Less frequent tokens map to the unknown token, so that its embedding is trained too."""


@dataclass(frozen=True)
class Dataset:
    """A task's splits, with their tokenizer options and metrics.

    An N-to-M task whose two `Tokens` are equal gets one joint vocabulary and one embedding table.
    """

    shape: Shape
    train: Sequence[Example]
    validation: Sequence[Example]
    test: Sequence[Example]
    metrics: tuple[str, ...]
    """Registered names. The first is the primary metric: it ranks checkpoints, learning rates and engines."""
    source_tokens: Tokens = Tokens()  # noqa: RUF009 - frozen. Unused when sources are vectors
    target_tokens: Tokens = Tokens()  # noqa: RUF009 - frozen. Unused for classes, tags and numbers
    notes: tuple[str, ...] = ()
    """Remarks to show in the report, such as the number of skipped rows."""
    reading: Mapping[str, Any] = field(default_factory=dict)
    """The `read` options that convert a new file's rows to sources at inference. They are stored with each model."""


class Task:
    """A named source of examples. Subclass it, and return the class from the `seqbench_tasks` hook."""

    name: ClassVar[str]
    description: ClassVar[str]
    credit: ClassVar[str] = ""
    """The data's authors and licence."""
    generated: ClassVar[bool] = False
    """Whether the data is synthetic."""
    Config: ClassVar[type[Options]] = Options

    def load(self, config: Any) -> Dataset:
        """Return the dataset. Equal configs must give the same examples in the same order.

        Args:
            config: An instance of the task's `Config`.
        """
        raise NotImplementedError


class Metric:
    """A metric in two stages: sufficient statistics per example, then a score from their sums.

    This lets seqbench score any subset of a test split, and compute a confidence interval for a corpus-level metric
    such as BLEU. A language model's "prediction" is the negative log-likelihood of the target, in bits.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    """The column heading, with the unit: "Word accuracy (%)"."""
    higher_is_better: ClassVar[bool] = True
    version: str = "1"
    """Change it whenever the scores change. Results of different versions are never ranked together."""
    bounds: ClassVar[tuple[float, float] | None] = None
    """The lowest and highest possible score, which no confidence interval exceeds. Either may be infinite. By default,
    a `title` with "%" is at least 0 and, if higher is better, at most 100; any other metric is unbounded."""

    @classmethod
    def infer_options(cls, dataset: Dataset) -> dict[str, Any]:
        """Return the keywords of `__init__` for a task, as JSON values. They are stored with each run.

        Args:
            dataset: The task's data.
        """
        return {}

    def statistics(self, predictions: Sequence[Any], references: Sequence[Sequence[Any]]) -> np.ndarray:
        """Return the sufficient statistics [N, K], one row per example.

        Args:
            predictions: The model's output for each of N examples.
            references: The accepted targets of each example.
        """
        raise NotImplementedError

    def score(self, totals: np.ndarray) -> float:
        """Return the score of a set of examples.

        Args:
            totals: The sum [K] of their rows from `statistics`.
        """
        raise NotImplementedError
