"""The Lightning callbacks and loggers that a user adds to runs."""

import inspect
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, Literal

from pydantic_core import to_jsonable_python
lazy import cloudpickle
lazy import lightning.pytorch as pl

from seqbench.errors import InputError
from seqbench.options import validate_options
from seqbench.planning.fingerprint import hash_plugin_code, hash_values
from seqbench.recipe import RecipeDocument
from seqbench.recipe.schema import ClassEntry
from seqbench.registry.loader import format_plugin_error
from seqbench.registry.sources import has_source, import_file


@dataclass(frozen=True)
class Component:
    """A callback or a logger in a form that can be sent to a worker. Each run creates an instance of its own."""

    description: str
    digest: str
    """Of its arguments and its source code."""
    is_importable: bool
    entry: ClassEntry | None = None
    source_file: Path | None = None
    """The module of `entry`, if that is a file beside the recipe."""
    pickled_instance: bytes = b""

    def create_instance(self, placeholders: Mapping[str, str]) -> Any:
        """Return a new instance. Each `{name}` of `placeholders` in a string argument is replaced by its value."""
        if self.entry is None:
            return pickle.loads(self.pickled_instance)
        arguments = dict(self.entry.init_args)
        for key, value in arguments.items():
            if isinstance(value, str):
                for name, text in placeholders.items():
                    arguments[key] = arguments[key].replace(f"{{{name}}}", text)
        return _import_class(self.entry.class_path, self.source_file)(**arguments)


def plan_components(
    document: RecipeDocument, key: Literal["callbacks", "loggers"], items: Sequence[Any]
) -> tuple[Component, ...]:
    """Validate `items`: instances, or entries with `class_path` and `init_args`. `key` is their recipe key."""
    if not items:
        return ()
    base_class = pl.Callback if key == "callbacks" else pl.loggers.Logger
    with document.locate_errors(document.root, key, key):
        entries = [validate_options(ClassEntry, dict(item)) if isinstance(item, Mapping) else item for item in items]
        return tuple(
            _plan_entry(item, base_class, document.directory)
            if isinstance(item, ClassEntry)
            else _plan_instance(item, base_class)
            for item in entries
        )


def _plan_entry(entry: ClassEntry, base_class: type, directory: Path) -> Component:
    path = directory / f"{entry.class_path.rpartition('.')[0]}.py"
    source_file = path if path.is_file() else None
    try:
        component_class = _import_class(entry.class_path, source_file)
    except Exception as error:
        raise InputError(f"cannot import {entry.class_path!r}: {format_plugin_error(error)}") from error
    if not (isinstance(component_class, type) and issubclass(component_class, base_class)):
        raise InputError(f"{entry.class_path!r} is not a subclass of Lightning's {base_class.__name__}.")
    try:
        inspect.signature(component_class).bind(**entry.init_args)
    except TypeError as error:
        raise InputError(f"invalid init_args for {entry.class_path!r}: {error}.") from None
    arguments = ", ".join(f"{name}={value!r}" for name, value in entry.init_args.items())
    digest = hash_values(entry, hash_plugin_code(component_class))
    description = f"{component_class.__name__}({arguments})"
    return Component(description, digest, has_source(component_class), entry, source_file)


def _plan_instance(instance: Any, base_class: type) -> Component:
    if not isinstance(instance, base_class):
        raise InputError(
            f"{instance!r} is neither an instance of Lightning's {base_class.__name__} "
            "nor a mapping with 'class_path' and 'init_args'."
        )
    try:
        pickled = cloudpickle.dumps(instance)
    except Exception as error:
        raise InputError(f"{type(instance).__name__} cannot be copied for each run: {error}.") from error
    state_digest = hash_values(to_jsonable_python(vars(instance), fallback=_describe_value, inf_nan_mode="strings"))
    digest = hash_values(type(instance).__qualname__, state_digest, hash_plugin_code(type(instance)))
    description = f"{type(instance).__name__} ({state_digest[:6]})"
    return Component(description, digest, has_source(type(instance)), pickled_instance=pickled)


def _describe_value(value: Any) -> Any:
    """Describe an attribute that has no JSON form. A `repr` that abbreviates would hide a change, so it is not used."""
    return value.tolist() if hasattr(value, "tolist") else hash_values(cloudpickle.dumps(value).hex())


def _import_class(class_path: str, source_file: Path | None) -> Any:
    module_name, _, class_name = class_path.rpartition(".")
    return getattr(import_file(source_file) if source_file else import_module(module_name), class_name)
