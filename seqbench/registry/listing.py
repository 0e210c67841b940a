"""Descriptions of the available engines, tasks and recipes. Field names are the keys of the JSON listing."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic_core import to_jsonable_python

from seqbench.options import Options
from seqbench.recipe import RecipeDocument, find_shipped_recipes
from seqbench.recipe.overrides import get_entry_label
from seqbench.task import Shape
lazy from seqbench.mixer import MixerStack
lazy from seqbench.registry.loader import Plugin, Registry


@dataclass(frozen=True)
class ListedOption:
    default: Any
    required: bool
    choices: list[Any]


@dataclass(frozen=True)
class ListedEngine:
    name: str
    year: int
    idea: str
    paper: str
    shapes: list[str]
    mixer: str | None
    """The name for a hybrid's `mixers` option, or None if the engine is not built from a mixer."""
    options: dict[str, ListedOption]
    origin: str


@dataclass(frozen=True)
class ListedTask:
    name: str
    description: str
    credit: str
    generated: bool
    options: dict[str, ListedOption]
    origin: str


@dataclass(frozen=True)
class ListedRecipe:
    name: str
    description: str
    tasks: list[str]
    engines: list[str]


@dataclass(frozen=True)
class ListedFailure:
    """A plugin that failed to load. Its classes are unknown, so both the engine and the task listing include it."""

    origin: str
    error: str
    name: None = None


def list_engines(plugins: Sequence[Plugin] = ()) -> list[ListedEngine | ListedFailure]:
    """List the engines in chronological order, followed by the plugins that failed to load.

    Args:
        plugins: Plugin files or classes to load besides the installed plugins.
    """
    registry = Registry(plugins)
    classes = sorted(registry.engines.classes.values(), key=lambda engine: (engine.year, engine.place, engine.name))
    engines = [
        ListedEngine(
            name=engine.name,
            year=engine.year,
            idea=engine.idea,
            paper=engine.paper,
            shapes=[shape.value for shape in Shape if shape in engine.shapes],
            mixer=engine.mixer.name if issubclass(engine, MixerStack) else None,
            options=_list_options(engine.Config),
            origin=registry.engines.origins[engine.name],
        )
        for engine in classes
    ]
    return [*engines, *_list_failures(registry)]


def list_tasks(plugins: Sequence[Plugin] = ()) -> list[ListedTask | ListedFailure]:
    """List the tasks in alphabetical order, followed by the plugins that failed to load.

    Args:
        plugins: Plugin files or classes to load besides the installed plugins.
    """
    registry = Registry(plugins)
    tasks = [
        ListedTask(
            name=name,
            description=task.description,
            credit=task.credit,
            generated=task.generated,
            options=_list_options(task.Config),
            origin=registry.tasks.origins[name],
        )
        for name, task in sorted(registry.tasks.classes.items())
    ]
    return [*tasks, *_list_failures(registry)]


def list_recipes() -> list[ListedRecipe]:
    """List the shipped recipes in alphabetical order."""
    recipes = []
    for name, path in find_shipped_recipes().items():
        root = RecipeDocument.load(path).root
        tasks, engines = ([get_entry_label(entry) for entry in root[kind]] for kind in ("tasks", "engines"))
        recipes.append(ListedRecipe(name, root.get("description", "").strip(), tasks, engines))
    return recipes


def _list_failures(registry: Registry) -> list[ListedFailure]:
    return [ListedFailure(failure.origin, failure.reason) for failure in registry.failures]


def _list_options(config_class: type[Options]) -> dict[str, ListedOption]:
    options = {}
    for name, field in config_class.model_fields.items():
        default = None if field.is_required() else field.get_default(call_default_factory=True)
        choices = list(get_args(field.annotation)) if get_origin(field.annotation) is Literal else []
        options[name] = ListedOption(to_jsonable_python(default, fallback=str), field.is_required(), choices)
    return options
