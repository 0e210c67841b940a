"""The preprocessor: fitted on the training split, it encodes examples as arrays and decodes model outputs."""

import unicodedata
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from seqbench.data.ragged import Ragged
from seqbench.data.tokenizers import (
    EOS_ID,
    UNKNOWN_ID,
    PretrainedTokenizer,
    Text,
    Tokenizer,
    fit_tokenizer,
    split_text,
)
from seqbench.errors import InputError
from seqbench.task import Dataset, Future, Shape, Target, Tokens

IGNORE_INDEX = -100
"""The label that the loss ignores and no prediction matches, such as a class or tag that is absent from training."""


class Standardizer(BaseModel):
    """Scales each channel of a vector, or a regression target, to zero mean and unit variance."""

    kind: Literal["scale"] = "scale"
    mean: list[float]
    spread: list[float]
    """The standard deviation of each channel; 1 for a constant channel."""

    @classmethod
    def fit(cls, values: np.ndarray) -> Self:
        std = values.std(0, dtype=np.float64)
        std[std == 0] = 1
        return cls(mean=values.mean(0, dtype=np.float64).tolist(), spread=std.tolist())

    def __len__(self) -> int:
        return len(self.mean)

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.mean) / self.spread).astype(np.float32)


class WindowScaler(BaseModel):
    """Scales a forecast's channel 0 and its future by the window itself, so that a model is blind to level and unit.

    The offset is the window's last value, and the scale is its standard deviation.
    """

    kind: Literal["forecast"] = "forecast"
    context: int
    horizon: int
    min_scale: float
    """The 5th percentile of the training windows' scales. It keeps a nearly constant window from being amplified."""

    @classmethod
    def fit(cls, sources: Sequence[np.ndarray], futures: Sequence[Future]) -> Self:
        if len({source.shape for source in sources}) > 1 or len({len(future.values) for future in futures}) > 1:
            raise InputError("in forecasting, all sources must have one shape, and all targets one length.")
        histories = np.array([source[:, 0] for source in sources], np.float64)
        scales = histories.std(1)[np.ptp(histories, axis=1) > 0]
        min_scale = np.quantile(scales, 0.05) if scales.size else 1
        return cls(context=len(sources[0]), horizon=len(futures[0].values), min_scale=min_scale)

    def __len__(self) -> int:
        return self.horizon

    def scale_windows(self, sources: Sequence[np.ndarray]) -> ScaledWindows:
        """Scale the last `context` steps of each of `sources`."""
        if (length := min(map(len, sources))) < self.context:
            raise InputError(f"the model needs the last {self.context:,} steps of a series, got {length:,}.")
        windows = np.array([source[-self.context :] for source in sources], np.float64)  # [N, S, C]
        offsets, scales = windows[:, -1:, 0].copy(), windows[:, :, 0].std(1, keepdims=True).clip(self.min_scale)
        windows[:, :, 0] = (windows[:, :, 0] - offsets) / scales
        return ScaledWindows(windows, offsets, scales)


class ScaledWindows(Ragged):
    """The sources of forecasts, with the `offsets` and `scales` [N, 1] of their channel 0."""

    def __init__(self, windows: np.ndarray, offsets: np.ndarray, scales: np.ndarray) -> None:
        super().__init__(windows.reshape(-1, windows.shape[2]), np.full(len(windows), windows.shape[1]))
        self.offsets, self.scales = offsets, scales

    def scale_futures(self, futures: Sequence[Any]) -> Ragged:
        """Encode each window's `Future` as one position with `horizon` values."""
        values = (np.array([future.values for future in futures]) - self.offsets) / self.scales
        return Ragged(values.astype(np.float32), np.ones(len(futures), np.int64))

    def restore_forecasts(self, outputs: np.ndarray, indices: np.ndarray) -> list[tuple[Any, ...]]:
        """Convert the model's `outputs` [B, horizon] for the windows at `indices` to the series' unit."""
        return list(map(tuple, (outputs * self.scales[indices] + self.offsets[indices]).tolist()))


class LabelEncoder(BaseModel):
    """Maps class or tag names to ids."""

    kind: Literal["labels"] = "labels"
    names: list[str]

    def __len__(self) -> int:
        return len(self.names)

    def encode_labels(self, rows: Iterable[Sequence[str]]) -> Ragged:
        ids_by_name = {name: label_id for label_id, name in enumerate(self.names)}
        return Ragged.from_ids([ids_by_name.get(name, IGNORE_INDEX) for name in row] for row in rows)


class Preprocessor(BaseModel):
    """The source and target encoders of one task. Stored with each model as tokenizer.json."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")
    shape: Shape
    source: Annotated[Tokenizer | Standardizer, Field(discriminator="kind")] | None
    """None for a language model."""
    target: Annotated[Tokenizer | LabelEncoder | Standardizer | WindowScaler, Field(discriminator="kind")]
    longest_targets: list[int] = []
    """For N-to-M: element s is the maximum target length among training examples with source length at most s."""
    words: Tokens | None = None
    """The task's own word splitting. Set only when the tokenizer was fitted on other text."""

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        """Fit both encoders on `dataset.train`."""
        sources: list[Any] = [example.source for example in dataset.train]
        targets: list[Any] = [example.target for example in dataset.train]
        shape, has_vector_sources = dataset.shape, isinstance(sources[0], np.ndarray)
        if shape == Shape.LANGUAGE_MODEL:
            return cls(shape=shape, source=None, target=fit_tokenizer(targets, dataset.target_tokens, keep_spaces=True))
        if isinstance(targets[0], Future):
            scaler = WindowScaler.fit(sources, targets)
            return cls(shape=shape, source=Standardizer.fit(scaler.scale_windows(sources).values), target=scaler)
        if shape == Shape.N_TO_M and not has_vector_sources and dataset.source_tokens == dataset.target_tokens:
            joint_tokenizer = fit_tokenizer(_normalize_unicode(sources) + targets, dataset.source_tokens)
            return cls(shape=shape, source=joint_tokenizer, target=joint_tokenizer)

        target_encoder = (
            fit_tokenizer(targets, dataset.target_tokens) if shape == Shape.N_TO_M else _fit_target_encoder(dataset)
        )
        if shape == Shape.N_TO_N and dataset.source_tokens.unit == "bpe":
            raise InputError("tagging requires one token per tag, so `source_tokens` must be word, not bpe.")
        if has_vector_sources:
            return cls(shape=shape, source=Standardizer.fit(np.concatenate(sources)), target=target_encoder)
        source_tokenizer = fit_tokenizer(_normalize_unicode(sources), dataset.source_tokens)
        return cls(shape=shape, source=source_tokenizer, target=target_encoder)

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer, dataset: Dataset) -> Self:
        """Use a pretrained model's `tokenizer` for all text, and fit only the encoder of labels or numbers."""
        shape = dataset.shape
        return cls(
            shape=shape,
            source=None if shape == Shape.LANGUAGE_MODEL else tokenizer,
            target=tokenizer if shape.generates else _fit_target_encoder(dataset),
            words=dataset.source_tokens.model_copy(update={"lowercase": False}),
        )

    @property
    def has_joint_vocabulary(self) -> bool:
        """Whether source and target share one vocabulary."""
        return isinstance(self.target, Tokenizer) and self.source == self.target

    def encode_sources(self, sources: Sequence[Any]) -> Ragged:
        """Encode `sources`. Every row has at least one position, even for an empty source."""
        if isinstance(self.source, Standardizer):
            channel_count = len(self.source)
            for source in sources:
                if not isinstance(source, np.ndarray) or source.shape[1:] != (channel_count,) or not len(source):
                    actual = f"shape {source.shape}" if isinstance(source, np.ndarray) else type(source).__name__
                    raise InputError(f"each input must be an array of shape [steps, {channel_count}], got {actual}.")
            if isinstance(self.target, WindowScaler):
                windows = self.target.scale_windows(sources)
                windows.values = self.source.standardize_values(windows.values)
                return windows
            lengths = np.array([len(source) for source in sources])
            return Ragged(self.source.standardize_values(np.concatenate(sources)), lengths)
        assert self.source is not None, "a language model has no source"
        texts = _normalize_unicode(sources)
        if self.words and self.shape == Shape.N_TO_N:
            return AlignedSubwords(self.source, (split_text(text, self.words) for text in texts))
        if self.words:
            texts = [text if isinstance(text, str) else " ".join(text) for text in texts]
        if isinstance(self.source, PretrainedTokenizer):
            return Ragged.from_ids(self.source.encode_sources(texts))
        rows = self.source.encode(texts)
        if self.shape == Shape.N_TO_N:
            return Ragged.from_ids(row or [UNKNOWN_ID] for row in rows)
        return Ragged.from_ids(rows, suffix=[EOS_ID])

    def encode_targets(self, targets: Sequence[Any]) -> Ragged:
        """Encode `targets`. An N-to-M target ends with the EOS token."""
        assert not isinstance(self.target, WindowScaler), "a future is encoded by its ScaledWindows"
        if isinstance(self.target, Standardizer):
            values = self.target.standardize_values(np.array(targets, np.float64))
            return Ragged(values, np.ones(len(targets), np.int64))
        if isinstance(self.target, LabelEncoder):
            return self.target.encode_labels(targets if self.shape == Shape.N_TO_N else ([name] for name in targets))
        eos_id = self.target.stop if isinstance(self.target, PretrainedTokenizer) else EOS_ID
        return Ragged.from_ids(self.target.encode(targets), suffix=[eos_id] if self.shape == Shape.N_TO_M else [])

    def decode(self, output: Any) -> Target:
        """Convert one example's model `output`, a list of ids or of one standardized number, to a prediction."""
        assert not isinstance(self.target, WindowScaler), "a forecast is decoded by its ScaledWindows"
        if isinstance(self.target, Standardizer):
            return output[0] * self.target.spread[0] + self.target.mean[0]
        if isinstance(self.target, LabelEncoder):
            names = tuple(self.target.names[label_id] for label_id in output)
            return names if self.shape == Shape.N_TO_N else names[0]
        return self.target.decode(output)

    def get_input_lengths(self, encoded_lengths: np.ndarray) -> np.ndarray:
        """Return `encoded_lengths` without the EOS token that ends a text source, as reports show them."""
        has_eos = isinstance(self.source, Tokenizer) and self.shape != Shape.N_TO_N
        return encoded_lengths - int(has_eos)

    def fit_output_limits(self, source_lengths: np.ndarray, target_lengths: np.ndarray) -> Self:
        """Return a copy whose `longest_targets` is fitted to the lengths of the training examples."""
        max_target_lengths = np.zeros(source_lengths.max() + 1, np.int64)
        np.maximum.at(max_target_lengths, source_lengths, target_lengths)
        max_target_lengths[0] = max_target_lengths[source_lengths.min()]
        return self.model_copy(update={"longest_targets": np.maximum.accumulate(max_target_lengths).tolist()})

    def compute_output_limits(self, source_lengths: np.ndarray) -> np.ndarray:
        """Return the maximum number of tokens to generate per source: 2 * `longest_targets[length]` + 8.

        The first term grows in proportion for a source that is longer than any in training.
        """
        max_source_length = len(self.longest_targets) - 1
        target_lengths = np.array(self.longest_targets)[np.minimum(source_lengths, max_source_length)]
        return np.ceil(2 * target_lengths * np.maximum(1, source_lengths / max_source_length)).astype(np.int64) + 8


class AlignedSubwords(Ragged):
    """Subword ids of pre-split sentences, for tagging. A word's tag is assigned to its first subword."""

    def __init__(self, tokenizer: Tokenizer, sentences: Iterable[Sequence[str]]) -> None:
        encodings = [_encode_words(tokenizer, words) for words in sentences]
        subword_ids = Ragged.from_ids(ids for ids, _ in encodings)
        super().__init__(subword_ids.values, subword_ids.lengths)
        self.word_starts = Ragged.from_ids(word_starts for _, word_starts in encodings)  # index of each first subword

    def align_labels(self, word_labels: Ragged, fill_value: int) -> Ragged:
        """Return one label per subword: the word's label on its first subword, and `fill_value` on the others."""
        labels = np.full_like(self.values, fill_value)
        labels[self.word_starts.values + np.repeat(self.starts, self.word_starts.lengths)] = word_labels.values
        return Ragged(labels, self.lengths)


def _encode_words(tokenizer: Tokenizer, words: Sequence[str]) -> tuple[list[int], list[int]]:
    """Return a sentence's subword ids, and the index of each word's first subword."""
    if isinstance(tokenizer, PretrainedTokenizer):
        return tokenizer.encode_words(words)
    word_ids = [ids or [UNKNOWN_ID] for ids in tokenizer.encode([f"{word} " for word in words])]
    return list(chain.from_iterable(word_ids)) or [UNKNOWN_ID], list(accumulate(map(len, word_ids), initial=0))[:-1]


def _fit_target_encoder(dataset: Dataset) -> LabelEncoder | Standardizer:
    """Fit the encoder for targets that are not text: tags, classes or numbers."""
    targets: list[Any] = [example.target for example in dataset.train]
    if dataset.shape == Shape.N_TO_N:
        return LabelEncoder(names=sorted({tag for tags in targets for tag in tags}))
    if isinstance(targets[0], str):
        return LabelEncoder(names=sorted(set(targets)))
    return Standardizer.fit(np.array(targets, np.float64)[:, None])


def _normalize_unicode(texts: Sequence[Text]) -> list[Text]:
    """Apply NFC, so that a letter with a combining accent gets the same token as its precomposed form."""
    return [
        unicodedata.normalize("NFC", text)
        if isinstance(text, str)
        else [unicodedata.normalize("NFC", word) for word in text]
        for text in texts
    ]
