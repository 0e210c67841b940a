"""Converts a Marian tokenizer, which `transformers` has only in Python, to the format of the `tokenizers` library."""

from typing import Any

lazy from sentencepiece import sentencepiece_model_pb2
lazy from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from seqbench.errors import InputError

_FOREIGN_CHARACTER_SCORE = -1000.0
"""The log probability per character of a piece that only the other language has, so that it replaces only <unk>."""


def convert_marian_tokenizer(tokenizer: Any) -> tuple[Any, Any]:
    """Return the source and the target `Tokenizer`. They share their ids, but segment text differently."""
    return _convert_language(tokenizer, tokenizer.spm_source), _convert_language(tokenizer, tokenizer.spm_target)


def _convert_language(tokenizer: Any, processor: Any) -> Any:
    proto = sentencepiece_model_pb2.ModelProto()  # type: ignore[attr-defined]
    proto.ParseFromString(processor.serialized_model_proto())
    if proto.trainer_spec.model_type != proto.trainer_spec.UNIGRAM or tokenizer.separate_vocabs:
        raise InputError("a Marian model needs unigram SentencePiece models, and one vocabulary for both languages.")
    scores = {piece.piece: piece.score for piece in proto.pieces if piece.type == piece.NORMAL}
    pieces = {token_id: piece for piece, token_id in tokenizer.get_vocab().items()}
    vocabulary = [pieces.get(token_id, f"<unused {token_id}>") for token_id in range(max(pieces) + 1)]
    scored_pieces = [(piece, scores.get(piece, _FOREIGN_CHARACTER_SCORE * len(piece))) for piece in vocabulary]
    converted = Tokenizer(models.Unigram(scored_pieces, tokenizer.unk_token_id))
    character_map = proto.normalizer_spec.precompiled_charsmap
    character_normalizers = [normalizers.Precompiled(character_map)] if character_map else []
    converted.normalizer = normalizers.Sequence(
        [*character_normalizers, normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    )
    converted.pre_tokenizer, converted.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    converted.post_processor = processors.TemplateProcessing(
        single=f"$A {tokenizer.eos_token}", special_tokens=[(tokenizer.eos_token, tokenizer.eos_token_id)]
    )
    converted.add_special_tokens(tokenizer.all_special_tokens)
    converted.add_tokens([AddedToken(code, normalized=False) for code in tokenizer.supported_language_codes])
    return converted
