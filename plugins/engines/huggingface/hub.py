"""Resolves and loads a model from the hub or a directory, without running its code or unpickling any file."""

import hashlib
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from seqbench.plugins.engines.huggingface.marian import convert_marian_tokenizer
lazy from huggingface_hub import hf_hub_download

from seqbench.errors import InputError
from seqbench.model import PretrainedTokenizer
from seqbench.task import Shape

type ModelLocation = str | Path
"""A model id on the hub, or a directory."""

_AUTO_CLASS_NAMES = {
    "encoder": "AutoModel",
    "encoder-decoder": "AutoModelForSeq2SeqLM",
    "decoder": "AutoModelForCausalLM",
}
_MODEL_FILE_SUFFIXES = (".json", ".safetensors", ".txt", ".model", ".spm")
_UNSAFE_KEY_PATTERN = re.compile(r"^_|implementation|auto_map|quantization|transformers_weights")
"""Matches the keys of a config.json that could refer to code or to other files."""


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError as error:
        raise InputError(
            "this engine needs seqbench's `pretrained` extra. Run: pip install 'transformers>=5.27' protobuf"
        ) from error
    transformers.logging.set_verbosity_error()  # this module checks the conditions that it would warn about
    transformers.logging.disable_progress_bar()
    return transformers


def format_library_versions() -> str:
    return ", ".join(f"{name} {version(name)}" for name in ("transformers", "tokenizers"))


def resolve_revision(model: ModelLocation, revision: str | None, directory: Path) -> tuple[ModelLocation, str]:
    """Return a hub id and its commit, or a directory's absolute path and the digest of its files.

    A relative path is resolved against `directory`, and then against the working directory.
    """
    for base_directory in (directory, Path.cwd()):
        if model and (path := base_directory / Path(model).expanduser()).is_dir():
            _find_config_file(path, None)
            return path.resolve(), _verify_directory_digest(path, revision)
    return model, _find_config_file(model, revision).parent.name


def read_architecture(model: ModelLocation, revision: str | None) -> dict[str, Any]:
    """Return the contents of the model's config.json."""
    path = _find_config_file(model, revision)
    with _convert_load_errors(model):
        return dict(json.loads(path.read_text(encoding="utf-8")))


def create_network_config(architecture: dict[str, Any], dropout: float = 0.0) -> Any:
    """Return the `transformers` config for `architecture`, with every dropout rate `dropout` and no LayerDrop."""
    config_classes, model_type = import_transformers().CONFIG_MAPPING, architecture.get("model_type")
    if model_type not in config_classes:
        raise InputError(
            f"transformers has no architecture {model_type!r}, and seqbench never runs a model's own code."
        )
    safe_values = {key: value for key, value in architecture.items() if not _UNSAFE_KEY_PATTERN.search(key)}
    config = config_classes[model_type].from_dict(safe_values)
    for key, value in config.to_dict().items():
        if re.search("dropout|pdrop", key) and type(value) in (int, float):
            setattr(config, key, dropout)
        elif "layerdrop" in key:
            setattr(config, key, 0.0)
    return config


def get_family_name(config: Any) -> str:
    transformers, config_class = import_transformers(), type(config)
    if config.is_encoder_decoder and config_class in transformers.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING:
        return "encoder-decoder"
    if config_class in transformers.MODEL_FOR_MASKED_LM_MAPPING and not getattr(config, "is_decoder", False):
        return "encoder"
    if config_class in transformers.MODEL_FOR_CAUSAL_LM_MAPPING and not config.is_encoder_decoder:
        return "decoder"
    raise InputError(f"a {config.model_type} model is not a text encoder, encoder-decoder or decoder.")


def get_max_length(network: Any) -> int | None:
    """Return the maximum sequence length of `network`, or None if it uses relative positions."""
    position_count = getattr(network.config, "max_position_embeddings", None)
    # RoBERTa's position ids start after the padding index.
    padding_index = getattr(getattr(network, "embeddings", None), "padding_idx", None)
    return position_count and position_count - (0 if padding_index is None else padding_index + 1)


def build_network(architecture: dict[str, Any], dropout: float) -> Any:
    """Return the `transformers` model with random weights."""
    config = create_network_config(architecture, dropout)
    return _get_auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)


def load_network(model: ModelLocation, revision: str | None) -> Any:
    """Return the `transformers` model with its pretrained weights. Raise InputError if the checkpoint lacks any."""
    config = create_network_config(read_architecture(model, revision))
    if Path(model).is_dir():
        _verify_directory_digest(Path(model), revision)
    with _convert_load_errors(model):
        network, loading_info = _get_auto_class(config).from_pretrained(
            model,
            config=config,
            dtype=torch.float32,
            use_safetensors=True,
            output_loading_info=True,
            **_get_load_options(revision),
        )
    if missing_keys := sorted(key for key in loading_info["missing_keys"] if not key.startswith("pooler.")):
        raise InputError(f"{model} lacks {len(missing_keys)} of its architecture's weights, such as {missing_keys[0]}.")
    return network


def load_tokenizer(model: ModelLocation, revision: str | None, shape: Shape, prefix: str) -> PretrainedTokenizer:
    architecture = read_architecture(model, revision)
    config = create_network_config(architecture)
    # Marian's tokenizer recommends a library that only its `normalize` method uses.
    with _convert_load_errors(model), warnings.catch_warnings(action="ignore"):
        auto_class = import_transformers().AutoTokenizer
        tokenizer = auto_class.from_pretrained(model, config=config, **_get_load_options(revision))
    backend, target_backend = _get_backends(model, tokenizer, config.vocab_size)
    stop_id = _get_first_defined(tokenizer.eos_token_id, tokenizer.sep_token_id, 0)
    start_id = _get_first_defined(getattr(config, "decoder_start_token_id", None), tokenizer.bos_token_id, stop_id)
    if config.is_encoder_decoder and getattr(config, "decoder_start_token_id", None) is None:
        start_id = _get_first_defined(tokenizer.pad_token_id, stop_id)
    elif get_family_name(config) == "decoder" and shape == Shape.N_TO_M:
        # The target starts with a newline, because a model learns to ignore the context before an end-of-text token.
        start_id = _get_first_defined(*tokenizer.encode("\n", add_special_tokens=False)[-1:], start_id)
    position_count = getattr(config, "max_position_embeddings", None)
    return PretrainedTokenizer(
        definition=backend.to_str(),
        target_definition=target_backend and target_backend.to_str(),
        target_prefix=_get_leading_special_ids(backend) if config.is_encoder_decoder else [],
        architecture=architecture,
        size=config.vocab_size,
        start=start_id,
        stop=stop_id,
        prefix=prefix,
        cut_at=min(position_count, tokenizer.model_max_length) if position_count and shape == Shape.N_TO_1 else None,
    )


def _get_backends(model: ModelLocation, tokenizer: Any, vocabulary_size: int) -> tuple[Any, Any]:
    """Return the `tokenizers.Tokenizer` of `tokenizer`, and that of targets if it has a separate one."""
    if hasattr(tokenizer, "src_lang"):
        raise InputError(
            f"{model} marks each text with a language token, and seqbench cannot set the languages, so every source "
            "would be marked as the default one. Use a model for one language pair, such as a Marian model."
        )
    # A special token is never produced from text, so it needs no embedding: bart-large-cnn has none for <mask>.
    unused_ids = set(tokenizer.all_special_ids) - {*tokenizer("").input_ids, tokenizer.eos_token_id}
    if any(token_id >= vocabulary_size for token_id in set(tokenizer.get_vocab().values()) - unused_ids):
        raise InputError(f"{model} has {len(tokenizer):,} tokens, but embeddings for only {vocabulary_size:,}.")
    if hasattr(tokenizer, "spm_target"):
        return convert_marian_tokenizer(tokenizer)
    if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"{model} has no tokenizer that the `tokenizers` library can run. It needs a tokenizer.json.")
    return tokenizer.backend_tokenizer, None


def _get_leading_special_ids(backend: Any) -> list[int]:
    encoding = backend.encode("a")
    return encoding.ids[: [*encoding.special_tokens_mask, 0].index(0)]


def _find_config_file(model: ModelLocation, revision: str | None) -> Path:
    """Return the local path of the model's config.json, which is downloaded if necessary."""
    import_transformers()  # reports a missing extra before any other error
    if not model:
        raise InputError("name a model, as in huggingface:distilbert/distilgpt2, or with the option `model`.")
    if Path(model).is_dir():
        if not (path := Path(model, "config.json")).is_file():
            raise InputError(f"{model} has no config.json. Write the model there with `save_pretrained`.")
        return path
    with _convert_load_errors(model):
        return Path(hf_hub_download(str(model), "config.json", revision=revision))


def _verify_directory_digest(directory: Path, expected: str | None) -> str:
    """Return the digest of the model files in `directory`. Raise InputError if `expected` is set and differs."""
    hasher = hashlib.sha256()
    for path in sorted(path for path in directory.iterdir() if path.suffix in _MODEL_FILE_SUFFIXES):
        with path.open("rb") as file:
            hasher.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
    actual = hasher.hexdigest()[:16]
    if expected not in (None, actual):
        raise InputError(
            f"the files in {directory} are revision {actual}, not {expected}. Remove `revision` to use them."
        )
    return actual


@contextmanager
def _convert_load_errors(model: ModelLocation) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the libraries raise many exception types, for network errors and for each format
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot load the model {str(model)!r}: {reason.rstrip('.')}. Name a directory, or a model on the Hugging "
            "Face hub, that has config.json, a tokenizer and safetensors weights."
        ) from error


def _get_auto_class(config: Any) -> Any:
    return getattr(import_transformers(), _AUTO_CLASS_NAMES[get_family_name(config)])


def _get_load_options(revision: str | None) -> dict[str, Any]:
    return {"revision": revision or "main", "trust_remote_code": False}


def _get_first_defined(*token_ids: int | None) -> int:
    return next(token_id for token_id in token_ids if token_id is not None)
