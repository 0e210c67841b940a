"""Counts the texts that a trained model's tokenizer cannot represent, whose predictions are therefore unreliable."""

import re
import unicodedata
from collections.abc import Container, Iterator, Sequence

import numpy as np

from seqbench.data.tokenizers import UNKNOWN_ID, BpeTokenizer, PretrainedTokenizer, Text, Tokenizer
from seqbench.errors import format_value

_MOSTLY_UNKNOWN = "are mostly tokens that the model does not know"
_BYTE_TOKEN_PATTERN = re.compile(r"<0x[0-9A-F]{2}>")


def list_coverage_warnings(tokenizer: Tokenizer, texts: Sequence[Text]) -> list[str]:
    """Return one message for each way in which `tokenizer` loses some of `texts`, with their count and the first."""
    if isinstance(tokenizer, PretrainedTokenizer):
        losses = _find_pretrained_losses(tokenizer, texts)
    else:
        losses = _find_unknown_texts(tokenizer, texts)
    indices_by_loss: dict[str, list[int]] = {}
    for index, loss in losses:
        indices_by_loss.setdefault(loss, []).append(index)
    return [
        f"{len(indices):,} of {len(texts):,} inputs {loss}, such as {format_value(_join_words(texts[indices[0]]))}."
        for loss, indices in indices_by_loss.items()
    ]


def _find_unknown_texts(tokenizer: Tokenizer, texts: Sequence[Text]) -> Iterator[tuple[int, str]]:
    unknown_ids = {UNKNOWN_ID}
    if isinstance(tokenizer, BpeTokenizer):  # it spells a character that it was not trained on in bytes
        tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
        unknown_ids |= {token_id for token_id, token in enumerate(tokens) if _BYTE_TOKEN_PATTERN.fullmatch(token)}
    for index, ids in enumerate(tokenizer.encode(texts)):
        if _is_mostly_unknown(ids, unknown_ids):
            yield index, _MOSTLY_UNKNOWN


def _find_pretrained_losses(tokenizer: PretrainedTokenizer, texts: Sequence[Text]) -> Iterator[tuple[int, str]]:
    unknown_ids = {tokenizer.unknown_id}
    for index, words in enumerate(texts):
        text = tokenizer.prefix + unicodedata.normalize("NFC", _join_words(words))
        encoding = tokenizer.encode_with_offsets(text)
        is_missing = np.array([not character.isspace() for character in text], bool)
        for start, end in encoding.offsets:
            is_missing[start:end] = False
        last_end = max((end for _, end in encoding.offsets), default=0)
        if len(encoding.ids) == tokenizer.cut_at and is_missing[last_end:].any():
            is_missing[last_end:] = False
            yield index, f"are cut to the model's {tokenizer.cut_at:,} tokens"
        if is_missing.any():
            yield index, "have characters that the model's tokenizer drops"
        ids = [token_id for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True) if end > start]
        if _is_mostly_unknown(ids, unknown_ids):
            yield index, _MOSTLY_UNKNOWN


def _is_mostly_unknown(ids: Sequence[int], unknown_ids: Container[int | None]) -> bool:
    return 2 * sum(token_id in unknown_ids for token_id in ids) > len(ids)


def _join_words(text: Text) -> str:
    return text if isinstance(text, str) else " ".join(text)
