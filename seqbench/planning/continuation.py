"""Turns the plan of one run into the continued training of a stored model."""

from dataclasses import replace

import numpy as np
import safetensors.torch

from seqbench.data.encoding import EncodedDataset, encode_split
from seqbench.data.preprocessor import LabelEncoder, Preprocessor
from seqbench.data.tokenizers import Tokenizer
from seqbench.errors import InputError, format_value
from seqbench.model.builder import build_meta_model, build_model
from seqbench.planning.experiments import ModelSize
from seqbench.planning.plan import Plan
from seqbench.store import files
from seqbench.store.reading import StoredRun
from seqbench.task import Shape


def continue_from_model(plan: Plan, model: StoredRun) -> Plan:
    """Return `plan`, whose one experiment has the engine and width of `model`, with its preprocessor and weights."""
    (experiment,) = plan.experiments
    task, engine, record = experiment.task, experiment.engine, model.record
    preprocessor = Preprocessor.model_validate_json(model.read_file(files.TOKENIZER))
    _check_targets(preprocessor, task.data.preprocessor)
    dataset = task.dataset
    train, validation, test = (
        encode_split(preprocessor, examples) for examples in (dataset.train, dataset.validation, dataset.test)
    )
    if dataset.shape == Shape.N_TO_M and train.targets:  # the output limits cover the earlier data and the new
        earlier_lengths = preprocessor.longest_targets
        preprocessor = preprocessor.fit_output_limits(
            np.append(train.lengths, range(len(earlier_lengths))), np.append(train.targets.lengths, earlier_lengths)
        )
    data = EncodedDataset(preprocessor, replace(train, examples=()), validation, test)
    data = replace(data, max_length_override=max(data.max_length, record.max_length))

    digests = {"initial model": [record.files[files.WEIGHTS], record.files[files.TOKENIZER]]}  # enters the run id
    info = task.info.model_copy(update={"protocol": task.info.protocol.model_copy(update={"tokenizer": digests})})
    size = ModelSize(record.width, record.parameters, record.engine_parameters)
    experiment = replace(experiment, task=replace(task, data=data, info=info), size=size, candidates=())

    spec, weights = experiment.create_spec(seed=1), model.read_file(files.WEIGHTS)
    module = build_meta_model(lambda _: build_model(spec, preprocessor, engine.engine_class, engine.config), spec.width)
    expected, actual = (
        {(name, tensor.shape) for name, tensor in state.items()}
        for state in (safetensors.torch.load(weights), module.state_dict())
    )
    if mismatches := expected ^ actual:
        raise InputError(
            f"the weights of `from_model` do not fit this run, such as {min(mismatches)[0]}. Keep the engine's "
            "options and, with learned positional embeddings, use no longer sequences than it was trained on."
        )
    return replace(plan, experiments=[experiment], initial_weights=weights)


def _check_targets(stored: Preprocessor, fitted: Preprocessor) -> None:
    """Raise `InputError` if the output head of the `stored` model cannot predict the targets of the `fitted` data."""
    if isinstance(stored.target, LabelEncoder) and isinstance(fitted.target, LabelEncoder):
        if new_names := set(fitted.target.names) - set(stored.target.names):
            raise InputError(
                f"the data has labels that `from_model` cannot predict, such as {format_value(min(new_names))}. "
                "Remove their rows, or train a new model."
            )
        is_same_kind = True
    elif isinstance(stored.target, Tokenizer):
        is_same_kind = True
    else:
        is_same_kind = (stored.target.kind, len(stored.target)) == (fitted.target.kind, len(fitted.target))
    if not is_same_kind or stored.shape != fitted.shape:
        raise InputError(f"`from_model` is {stored.shape}, and predicts another kind of target than this data has.")
