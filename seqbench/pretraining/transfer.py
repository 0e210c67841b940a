"""Transfers pretrained weights to the model that is fine-tuned on a task."""

from collections.abc import Mapping

from torch import Tensor

from seqbench.errors import InputError
from seqbench.model.model import Model
from seqbench.task import Shape

_TARGET_EMBEDDING_KEY, _SOURCE_EMBEDDING_KEY = "ends.target.weight", "ends.source.weight"
_CLASSIFIER_PREFIX = "ends.classifier."


def transfer_weights(weights: Mapping[str, Tensor], pretraining_shape: Shape, model: Model) -> dict[str, Tensor]:
    """Return the initial state dict of `model`. Only a classifier head is new, and only an unused decoder is dropped.

    Args:
        weights: The state dict of the pretrained model.
        pretraining_shape: The task shape of the pretraining objective.
        model: The newly initialized model to fine-tune.

    Raises:
        InputError: Any other key is missing, is unexpected or has a different shape.
    """
    state_dict = model.state_dict()
    pretrained = {
        _SOURCE_EMBEDDING_KEY if key == _TARGET_EMBEDDING_KEY and key not in state_dict else key: weight
        for key, weight in weights.items()
    }
    expected = {key: weight for key, weight in state_dict.items() if not key.startswith(_CLASSIFIER_PREFIX)}
    drops_decoder = pretraining_shape == Shape.N_TO_M and model.shape in (Shape.N_TO_1, Shape.N_TO_N)
    shared_keys = expected.keys() & pretrained.keys()
    keys_by_mismatch = {
        "were not pretrained": expected.keys() - pretrained.keys(),
        "are not in the task's model": set() if drops_decoder else pretrained.keys() - expected.keys(),
        "have a different shape": {key for key in shared_keys if expected[key].shape != pretrained[key].shape},
    }
    for mismatch, keys in keys_by_mismatch.items():
        if keys:
            raise InputError(
                f"cannot transfer the pretrained weights: {len(keys)} {mismatch}, such as {min(keys)}. "
                "Set `pretrained` to an objective that trains the modules that this task uses."
            )
    return state_dict | {key: pretrained[key] for key in expected}
