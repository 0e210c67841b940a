"""Convert a seqbench `transformer` with default block options and a joint word vocabulary to a CTranslate2 model."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from ctranslate2.specs import TransformerSpec

UNKNOWN_TOKEN, EOS_TOKEN = "⁇", "⏎"
"""Ids 0 and 1 of a seqbench vocabulary. EOS also ends each source, and starts each target."""
MAX_POSITIONS = 1024


def convert_model(run_directory: Path, output_directory: Path, layer_count: int, head_count: int) -> None:
    weights = safetensors.numpy.load_file(run_directory / "model.safetensors")
    embedding = weights.pop("ends.target.weight")

    def set_linear(spec: Any, name: str) -> None:
        spec.weight = weights.pop(f"{name}.weight")
        spec.bias = weights.pop(f"{name}.bias", spec.bias)

    def set_norm(spec: Any, name: str) -> None:
        spec.gamma, spec.beta = weights.pop(f"{name}.weight"), weights.pop(f"{name}.bias")

    def set_attention(spec: Any, name: str, projections: list[str], residual_name: str) -> None:
        set_norm(spec.layer_norm, f"{residual_name}.before")
        for linear, projection in zip(spec.linear, [*projections, "output"], strict=True):
            set_linear(linear, f"{name}.{projection}")

    def set_feed_forward(spec: Any, name: str) -> None:
        set_norm(spec.layer_norm, f"{name}.residual.before")
        set_linear(spec.linear_0, f"{name}.expand")
        set_linear(spec.linear_1, f"{name}.contract")

    spec = TransformerSpec.from_config(layer_count, head_count, pre_norm=True)
    encoder, decoder = spec.encoder, spec.decoder
    encoder.embeddings[0].weight = decoder.embeddings.weight = decoder.projection.weight = embedding
    encoder.position_encodings.encodings = decoder.position_encodings.encodings = create_sinusoids(embedding.shape[1])
    set_norm(encoder.layer_norm, "engine.encoder_norm")
    set_norm(decoder.layer_norm, "ends.norm")
    for index, layer in enumerate(encoder.layer):
        name = f"engine.encoder.layers.{index}"
        set_attention(layer.self_attention, f"{name}.mixer", ["project"], f"{name}.residual")
        set_feed_forward(layer.ffn, f"{name}.feed_forward")
    for index, layer in enumerate(decoder.layer):
        name = f"engine.decoder.{index}"
        set_attention(layer.self_attention, f"{name}.self_attention", ["project"], f"{name}.self_residual")
        set_attention(layer.attention, f"{name}.cross_attention", ["query", "key_value"], f"{name}.cross_residual")
        set_feed_forward(layer.ffn, f"{name}.feed_forward")
    if weights:
        raise ValueError(f"{run_directory} has weights that the conversion does not cover: {', '.join(weights)}")

    tokens = json.loads((run_directory / "tokenizer.json").read_text(encoding="utf-8"))["target"]["tokens"]
    spec.register_source_vocabulary([UNKNOWN_TOKEN, EOS_TOKEN, *tokens])
    spec.register_target_vocabulary([UNKNOWN_TOKEN, EOS_TOKEN, *tokens])
    config = spec.config
    config.unk_token, config.add_source_eos, config.layer_norm_epsilon = UNKNOWN_TOKEN, True, 1e-5
    config.bos_token = config.eos_token = config.decoder_start_token = EOS_TOKEN
    spec.validate()
    spec.optimize()
    spec.save(str(output_directory))


def create_sinusoids(width: int) -> np.ndarray:
    """Return seqbench's table, which interleaves sines and cosines. CTranslate2's own concatenates them."""
    angles = np.arange(MAX_POSITIONS)[:, None] * 10_000 ** (-np.arange(0, width, 2) / width)
    return np.stack([np.sin(angles), np.cos(angles)], -1).reshape(-1, width).astype(np.float32)
