"""Stored weights carry the model's outputs on synthetic inputs, so that loading detects a changed engine.

Both sides compute on the CPU in fp32, whatever the run trained on, so only the order of summation can differ.
"""

import json
from pathlib import Path

import numpy as np
import safetensors
import torch

from seqbench.data.preprocessor import Standardizer
from seqbench.errors import InputError
from seqbench.model.model import Batch, Model, evaluation_mode, serialize_weights
from seqbench.task import Shape

TOLERANCE = 1e-3
"""The largest accepted change of an output, relative to the largest output."""

_METADATA_KEY = "seqbench.verification"
_MAX_LENGTH = 24
"""Short, because a chaotic recurrence amplifies rounding errors at every step."""
_DECODED_STEPS = 3
_SAMPLED_LOGITS = 16


def serialize_with_probes(model: Model) -> bytes:
    """Move `model` to the CPU, and return its weights as safetensors, with probe inputs and outputs as metadata."""
    inputs = _create_inputs(model.cpu())
    probes = {"inputs": inputs, "outputs": [float(f"{value:.7g}") for value in _compute_outputs(model, inputs)]}
    return serialize_weights(model, {_METADATA_KEY: json.dumps(probes, separators=(",", ":"))})


def verify_outputs(model: Model, weights_path: Path) -> None:
    """Raise `InputError` unless `model` reproduces the probe outputs in `weights_path`. Format 1 has none."""
    with safetensors.safe_open(weights_path, "pt") as file:
        if (text := (file.metadata() or {}).get(_METADATA_KEY)) is None:
            return
    probes = json.loads(text)
    expected, actual = np.nan_to_num(probes["outputs"]), np.nan_to_num(_compute_outputs(model, probes["inputs"]))
    difference = np.abs(actual - expected).max() / max(1, np.abs(expected).max())
    if difference > TOLERANCE:
        raise InputError(f"its outputs on the stored probe inputs differ by {difference:.1%}")


def _create_inputs(model: Model) -> dict[str, list]:
    """Return the fields of a random `Batch` of two examples, the second of them padded."""
    preprocessor, generator = model.preprocessor, np.random.default_rng(0)
    sequence_count = 2 if model.shape == Shape.N_TO_M else 1  # a source and its target share `max_length`
    length = min(_MAX_LENGTH, max(1, model.engine.setup.max_length // sequence_count))
    inputs: dict[str, np.ndarray] = {}
    if preprocessor.source is not None:
        inputs["mask"] = np.arange(length) < np.array([[length], [1 + length // 3]])
        if isinstance(preprocessor.source, Standardizer):
            inputs["source"] = generator.normal(size=(2, length, len(preprocessor.source))).round(1)
        else:
            inputs["source"] = generator.integers(len(preprocessor.source), size=(2, length))
        inputs["source"][~inputs["mask"]] = 0
    if model.shape.generates:
        inputs["target"] = generator.integers(len(preprocessor.target), size=(2, length))
    return {name: values.tolist() for name, values in inputs.items()}


def _compute_outputs(model: Model, inputs: dict[str, list]) -> np.ndarray:
    """Return a sample of the logits with teacher forcing and, for a decoder, of those of its first cached steps."""
    batch = Batch(**{name: torch.tensor(values) for name, values in inputs.items()})
    with evaluation_mode(model), torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        output = model(batch)  # [B, T, D]
        logits = [model.compute_logits(output[batch.mask] if model.shape == Shape.N_TO_N else output.flatten(0, 1))]
        if batch.target is not None:
            state = None if batch.source is None else model.encode_batch(batch).state
            for tokens in model.create_decoder_inputs(batch.target)[:, :_DECODED_STEPS].split(1, dim=1):
                step_logits, state = model.decode_step(tokens, state)
                logits.append(step_logits)
    rows = torch.cat(logits)  # [N, V]
    return rows[:, :: 1 + rows.shape[1] // _SAMPLED_LOGITS].flatten().double().numpy()
