"""Tokenizers: text to token ids and back. Each is a pydantic model, serialized as JSON."""

import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from itertools import accumulate, batched, chain
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict
lazy import sentencepiece

from seqbench.errors import InputError
from seqbench.stages import call_interruptibly
from seqbench.task import Tokens

UNKNOWN_ID = 0
EOS_ID = 1
"""Ends every source and target, and is also the decoder's start token."""
FIRST_RESERVED_ID = 2
"""The id of the first reserved token, if there are any. Encoding text never produces a reserved token."""

Text = str | Sequence[str]
"""A string, or pre-split words."""

_SPECIAL_TOKENS = ["⁇", "⏎"]
"""How `UNKNOWN_ID` and `EOS_ID` are displayed."""
_WORD_OR_PUNCTUATION_PATTERN = re.compile(r"[^\s!-/:-@\[-`{-~¡-¿\u2010-\u205e\u3001-\u3003]+|\S")
_DEFAULT_BPE_SIZE = 8000
_MAX_BPE_TRAINING_TEXTS = 200_000
"""More text than this barely changes the merges."""
_TEXTS_PER_CALL = 10_000
"""Ctrl-C is handled only between two native calls."""


class VocabularyTokenizer(BaseModel):
    """Looks up characters, jamo or words in a fixed vocabulary."""

    model_config = ConfigDict(frozen=True)
    kind: Literal["vocabulary"] = "vocabulary"
    settings: Tokens
    tokens: list[str]
    """The reserved tokens, then the ordinary ones. Their ids follow those of the special tokens."""

    def __len__(self) -> int:
        return len(_SPECIAL_TOKENS) + len(self.tokens)

    def encode(self, texts: Iterable[Text]) -> Iterable[list[int]]:
        get_id = self._token_to_id.get
        return ([get_id(token, UNKNOWN_ID) for token in split_text(text, self.settings)] for text in texts)

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        id_to_token = self._id_to_token
        return [id_to_token[token_id] for token_id in ids]

    def decode(self, ids: Sequence[int]) -> str:
        text = (" " if self.settings.unit == "word" else "").join(self.convert_ids_to_tokens(ids))
        return unicodedata.normalize("NFC", text) if self.settings.unit == "jamo" else text

    @cached_property
    def _id_to_token(self) -> list[str]:
        return _SPECIAL_TOKENS + self.tokens

    @cached_property
    def _token_to_id(self) -> dict[str, int]:
        return {token: token_id for token_id, token in enumerate(self.tokens, len(_SPECIAL_TOKENS))}


class BpeTokenizer(BaseModel):
    """SentencePiece byte-pair encoding with byte fallback. Only a language model's keeps repeated spaces."""

    model_config = ConfigDict(frozen=True, ser_json_bytes="base64", val_json_bytes="base64")
    kind: Literal["subwords"] = "subwords"
    settings: Tokens
    model: bytes
    """The serialized SentencePiece model."""

    def __len__(self) -> int:
        return len(self._processor)

    def encode(self, texts: Iterable[Text]) -> Iterable[list[int]]:
        for batch in batched(texts, _TEXTS_PER_CALL, strict=False):
            yield from self._processor.encode([_prepare_bpe_input(text, self.settings) for text in batch])

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return self._processor.id_to_piece(list(ids))

    def decode(self, ids: Sequence[int]) -> str:
        return self._processor.decode(list(ids))

    @cached_property
    def _processor(self) -> Any:
        return sentencepiece.SentencePieceProcessor(model_proto=self.model)


class PretrainedTokenizer(BaseModel):
    """A Hugging Face model's tokenizer. It is stored with each trained model, which then loads without the Hub."""

    model_config = ConfigDict(frozen=True)
    kind: Literal["borrowed"] = "borrowed"
    definition: str
    """The tokenizer in the JSON format of the `tokenizers` library."""
    architecture: dict[str, Any]
    """The model configuration, from which the engine rebuilds its layers."""
    size: int
    """The row count of the model's embedding table, which may exceed the vocabulary size."""
    start: int
    """The id of the decoder's start token."""
    stop: int
    """The id of the EOS token."""
    prefix: str = ""
    """Text that is prepended to each source."""
    cut_at: int | None = None
    """The maximum token count. Longer text is truncated."""
    target_definition: str | None = None
    """The tokenizer of targets, if it segments text differently from `definition`. The two share their ids."""
    target_prefix: list[int] = []
    """The ids that start each target, after the decoder's start token: BART's <s>."""

    def __len__(self) -> int:
        return self.size

    def __getstate__(self) -> dict[Any, Any]:
        """Exclude the cached tokenizers, because pickling one loses `encode_special_tokens`."""
        return super().__getstate__() | {"__dict__": self.model_dump()}

    def encode(self, texts: Iterable[Any]) -> Iterable[list[int]]:
        encode_text = self._target_tokenizer.encode
        return (self.target_prefix + encode_text(text, add_special_tokens=False).ids for text in texts)

    def encode_sources(self, texts: Iterable[Any]) -> Iterable[list[int]]:
        """Encode `texts` with `prefix` and the special tokens that the model expects, such as [CLS] and [SEP]."""
        return (self._tokenizer.encode(self.prefix + text).ids or [self.stop] for text in texts)

    def encode_with_offsets(self, text: str) -> Any:
        """Return the `tokenizers.Encoding` of `text`, whose `offsets` give the characters that each token covers."""
        return self._tokenizer.encode(text)

    @cached_property
    def unknown_id(self) -> int | None:
        """The id of the unknown token, if there is one."""
        model = json.loads(self.definition)["model"]
        return self._tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")

    def encode_words(self, words: Sequence[str]) -> tuple[list[int], list[int]]:
        """Return a sentence's ids, and the index of each word's first token (a neighbour's, if the word has none)."""
        encoding = self._tokenizer.encode(self.prefix + " ".join(words))
        ids = encoding.ids or [self.stop]
        # Special tokens have the end offset 0, so a running maximum is needed to keep the offsets sorted.
        token_ends = np.maximum.accumulate([0, *(end for _, end in encoding.offsets)])[1:]
        word_starts = list(accumulate((len(word) + 1 for word in words), initial=len(self.prefix)))[:-1]
        return ids, np.searchsorted(token_ends, word_starts, side="right").clip(max=len(ids) - 1).tolist()

    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str]:
        return [self._tokenizer.id_to_token(token_id) or _SPECIAL_TOKENS[UNKNOWN_ID] for token_id in ids]

    def decode(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode(list(ids))

    @cached_property
    def _tokenizer(self) -> Any:
        return self._load_definition(self.definition)

    @cached_property
    def _target_tokenizer(self) -> Any:
        return self._load_definition(self.target_definition) if self.target_definition else self._tokenizer

    def _load_definition(self, definition: str) -> Any:
        import tokenizers  # installed only with the `pretrained` extra

        tokenizer = tokenizers.Tokenizer.from_str(definition)
        tokenizer.encode_special_tokens = True  # "[SEP]" in the data is ordinary text, not a special token
        tokenizer.no_padding()
        tokenizer.no_truncation()
        if self.cut_at:
            tokenizer.enable_truncation(self.cut_at)
        return tokenizer


Tokenizer = VocabularyTokenizer | BpeTokenizer | PretrainedTokenizer


def fit_tokenizer(
    texts: Sequence[Text], settings: Tokens, reserved_tokens: Sequence[str] = (), keep_spaces: bool = False
) -> Tokenizer:
    """Fit a tokenizer on `texts`. The ids of `reserved_tokens` start at `FIRST_RESERVED_ID`.

    Without `keep_spaces`, BPE drops leading, trailing and repeated spaces.
    """
    if settings.unit == "bpe":
        model = call_interruptibly(partial(_train_bpe, texts, settings, reserved_tokens, keep_spaces))
        return BpeTokenizer(settings=settings, model=model)
    counts = Counter(chain.from_iterable(split_text(text, settings) for text in texts))
    tokens_by_frequency = sorted(counts, key=lambda token: (-counts[token], token))
    vocabulary = [token for token in tokens_by_frequency if counts[token] >= settings.min_count][: settings.size]
    return VocabularyTokenizer(settings=settings, tokens=[*reserved_tokens, *vocabulary])


def split_text(text: Text, settings: Tokens) -> Sequence[str]:
    """Split `text` into the words, characters or jamo of `settings.unit`. Pre-split words are only lowercased."""
    if not isinstance(text, str):
        return [word.lower() for word in text] if settings.lowercase else text
    if settings.lowercase:
        text = text.lower()
    if settings.unit == "word":
        return _WORD_OR_PUNCTUATION_PATTERN.findall(text) if settings.split_punctuation else text.split()
    if settings.unit == "inflection":
        lemma, _, features = text.partition(" | ")
        return [*lemma, *(f";{feature}" for feature in features.split(";") if feature)]
    return unicodedata.normalize("NFD", text) if settings.unit == "jamo" else text


def _prepare_bpe_input(text: Text, settings: Tokens) -> str:
    joined_text = text if isinstance(text, str) else " ".join(text)
    return joined_text.lower() if settings.lowercase else joined_text


def _train_bpe(texts: Sequence[Text], settings: Tokens, reserved_tokens: Sequence[str], keep_spaces: bool) -> bytes:
    sample = [_prepare_bpe_input(text, settings) for text in texts[:: 1 + len(texts) // _MAX_BPE_TRAINING_TEXTS]]
    vocabulary_size = settings.size or _DEFAULT_BPE_SIZE
    model_buffer = io.BytesIO()
    space_options: dict[str, Any] = {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True}
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(sample),
            model_writer=model_buffer,
            model_type="bpe",
            vocab_size=vocabulary_size,
            hard_vocab_limit=False,
            normalization_rule_name="identity",
            byte_fallback=True,
            max_sentence_length=1 << 20,
            unk_id=UNKNOWN_ID,
            eos_id=EOS_ID,
            eos_piece=_SPECIAL_TOKENS[EOS_ID] * 2,
            bos_id=-1,
            control_symbols=list(reserved_tokens),
            minloglevel=2,
            **(space_options if keep_spaces else {}),
        )
    except RuntimeError as error:
        raise InputError(
            f"cannot train BPE with size={vocabulary_size}: the vocabulary must hold 256 byte tokens and every "
            f"frequent character. Increase the size, or use character tokens. ({error})"
        ) from error
    return model_buffer.getvalue()
