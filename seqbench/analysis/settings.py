"""The settings of stored runs as flat dictionaries, and the differences between them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from seqbench.formatting import format_list
from seqbench.options import OptimizerEntry
from seqbench.store.records import RunSpec

type Settings = dict[str, Any]
"""Dotted key -> value."""

HARDWARE_KEYS = {"threads", "precision"}
"""The training options that follow from the hardware and the model size by default."""
_FORMAT_1_OPTIMIZER = {"name": "adamw", "betas": [0.9, 0.98], "eps": 1e-8}
"""The only optimizer of 0.1.0, whose options its runs do not store."""


def flatten_settings(values: Mapping[str, Any], prefix: str = "") -> Settings:
    """Return the leaves of the nested dictionary `values`. A nested "name" stands for its parent, as in a recipe."""
    leaves: Settings = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            leaves |= flatten_settings(value, f"{prefix}{key}.")
        else:
            leaves[prefix[:-1] if prefix and key == "name" else f"{prefix}{key}"] = value
    return leaves


def get_training_settings(spec: RunSpec) -> Settings:
    """Return the settings of `spec` that the engines of a task normally share."""
    training = spec.training.model_dump(mode="json", exclude=HARDWARE_KEYS)
    if spec.defaults_version == 1 and spec.training.optimizer == OptimizerEntry():
        training["optimizer"] = _FORMAT_1_OPTIMIZER
    return flatten_settings(training) | {
        "steps": spec.step_count,
        "callbacks": " + ".join(spec.callbacks) or None,
        "defaults_version": "1 of seqbench 0.1.0" if spec.defaults_version == 1 else spec.defaults_version,
    }


def can_pool_runs(first: RunSpec, second: RunSpec) -> bool:
    """Return whether two runs on one task are seeds of one experiment."""
    first_key, second_key = (
        (get_training_settings(spec), spec.engine.options, spec.lr, spec.width, spec.fingerprint.get("pretraining"))
        for spec in (first, second)
    )
    return first_key == second_key


def describe_training_differences(specs: Mapping[str, RunSpec]) -> str:
    """Describe each training setting that differs among `specs`, which are by engine label. Return "" if none does."""
    settings = {label: get_training_settings(spec) for label, spec in specs.items()}
    descriptions = []
    for key in dict.fromkeys(key for values in settings.values() for key in values):
        labels_by_value = defaultdict(list)
        for label, values in settings.items():
            if key in values:  # an option of another optimizer is no further difference
                labels_by_value[_format_setting(values, key)].append(label)
        if len(labels_by_value) > 1:
            groups = (f"{value} ({format_list(labels)})" for value, labels in labels_by_value.items())
            descriptions.append(f"{key} {' vs. '.join(groups)}")
    return "; ".join(descriptions)


def describe_pair_differences(specs: tuple[RunSpec, RunSpec], labels: tuple[str, str]) -> str:
    """Return sentences that list every option in which two runs differ, or "" if there is none.

    Args:
        specs: One run of each side of a verdict.
        labels: The label of each side's engine.
    """
    first, second = specs
    engine_options = [flatten_settings(spec.engine.options) for spec in specs]
    shared_keys = engine_options[0].keys() & engine_options[1].keys()
    sections = [
        [{key: value for key, value in options.items() if key in shared_keys} for options in engine_options],
        [_get_run_settings(spec) for spec in specs],
    ]
    differences = [
        f"{key} {_format_setting(first_values, key)} vs. {_format_setting(second_values, key)}"
        for first_values, second_values in sections
        for key in first_values | second_values
        if _format_setting(first_values, key) != _format_setting(second_values, key)
    ]
    if first.engine.name != second.engine.name:
        differences.insert(0, f"engine {first.engine.name} vs. {second.engine.name}")
    sentences = [f"They differ in: {'; '.join(differences)}."] if differences else []
    for label, options in zip(labels, engine_options, strict=True):
        if own := [f"{key} {_format_setting(options, key)}" for key in options if key not in shared_keys]:
            sentences.append(f"Only {label} has: {', '.join(own)}.")
    return " ".join(sentences)


def _get_run_settings(spec: RunSpec) -> Settings:
    """Return every setting of `spec` but the engine's options."""
    protocol = spec.task.protocol
    task_sections = {
        "task": {"name": spec.task.name} | spec.task.options,
        "budget": protocol.budget.model_dump(exclude={"steps"}),
        "decoding": protocol.decoding.model_dump(),
    }
    pretraining = spec.engine.pretraining and f"({spec.engine.pretraining.rstrip('.')})"
    return (
        {"pretraining": pretraining, "width": spec.width, "lr": spec.lr}
        | get_training_settings(spec)
        | spec.training.model_dump(include=HARDWARE_KEYS)
        | flatten_settings(task_sections)
    )


def _format_setting(settings: Settings, key: str) -> str:
    match settings.get(key, "unset"):
        case None | bool() as value:
            return str(value).lower()
        case list() | tuple() as values:
            return str(list(values))
        case value:
            return str(value)
