"""Scaffolding: create a working plugin package or recipe from a template."""

import json
import re
from datetime import date
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Literal, get_args

from seqbench.errors import InputError, format_unknown_name
from seqbench.recipe import Recipe, find_shipped_recipes
from seqbench.store.files import replace_files
lazy from seqbench.registry.loader import Registry

ScaffoldKind = Literal["engine", "mixer", "task", "recipe"]


def new(kind: ScaffoldKind, name: str, *, based_on: str | None = None, folder: str | Path = ".") -> Path:
    """Create a plugin package or a recipe that works unedited. Existing files are never overwritten.

    Args:
        kind: "engine", "mixer", "task" or "recipe".
        name: The name of the plugin or the recipe.
        based_on: For a recipe, the shipped recipe to copy. The default is "quick".
        folder: The parent directory.

    Returns:
        The package directory `folder/name`, or the recipe file `folder/name.yaml`.
    """
    if kind not in get_args(ScaffoldKind):
        raise InputError(format_unknown_name("kind", kind, get_args(ScaffoldKind)))
    if based_on and kind != "recipe":
        raise InputError(f"`based_on` applies only to a new recipe, not to a new {kind}.")
    separators = "_-" if kind == "recipe" else "_"
    if not re.fullmatch(rf"[a-z]([a-z0-9{separators}]{{0,38}}[a-z0-9])?", name):
        raise InputError(
            f"invalid name {name!r}. Use up to 40 lower-case letters, digits and {' or '.join(separators)}, "
            f"starting with a letter, such as my_{kind}."
        )
    path = Path(folder, f"{name}.yaml" if kind == "recipe" else name)
    if path.exists():
        raise InputError(f"{path} already exists. Choose another name, or remove it.")

    if kind == "recipe":
        contents = {path: _render_recipe(name, based_on or "quick")}
    else:
        contents = _render_package(kind, name, path)
    replace_files({file: text.encode() for file, text in contents.items()})  # `path` is new, so nothing is replaced
    return path


def _render_recipe(name: str, based_on: str) -> str:
    if based_on not in (shipped_recipes := find_shipped_recipes()):
        raise InputError(f"`based_on`: {format_unknown_name('recipe', based_on, shipped_recipes)}")
    text = shipped_recipes[based_on].read_text(encoding="utf-8")
    return f"name: {json.dumps(name)}\n" + re.sub(r"^name:.*\n", "", text, count=1, flags=re.MULTILINE)


def _render_package(kind: str, name: str, directory: Path) -> dict[Path, str]:
    registry = Registry()
    # `check` and the keys of `set` identify a plugin by name only, so the name must be unique across kinds.
    origins = dict.fromkeys(Recipe.model_fields, "a recipe key")
    origins |= registry.tasks.origins | registry.mixers.origins | registry.engines.origins
    if name in origins:
        raise InputError(f"the name {name!r} is already taken by {origins[name]}. Choose another.")
    # With the kind as a suffix, the class name is never a Python keyword or the name of its base class.
    values = {"name": name, "kind": kind, "Class": f"{name}_{kind}".title().replace("_", ""), "year": date.today().year}
    templates = {"pyproject.toml": "pyproject.toml", f"seqbench_{name}.py": f"{kind}.py", f"test_{name}.py": "test.py"}
    contents = {}
    for file_name, template_name in templates.items():
        template = (files(__package__) / "templates" / f"{template_name}.txt").read_text(encoding="utf-8")
        contents[directory / file_name] = Template(template).substitute(values)
    return contents
