"""Deriving a recipe's effective entries: a caller's overrides, sweep expansion and option merging."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from seqbench.errors import InputError, format_unknown_name
from seqbench.options import EXCLUSIVE_BUDGET_KEYS, Options, format_flag
from seqbench.recipe.loader import LocatedDict, RecipeDocument, parse_yaml
from seqbench.recipe.schema import Recipe, RecipeEntry

MAX_RUNS = 10_000

_OPTION_SECTIONS = ("budget", "training", "decoding")
_ALTERNATIVE_KEYS = {key: group for group in EXCLUSIVE_BUDGET_KEYS for key in group}
"""Setting a key unsets the key that it maps to."""
_CLAIM_KEYS = {"tasks": ("task", "than_task"), "engines": ("better", "than")}
"""The keys by which a claim refers to each kind of entry."""


@dataclass(frozen=True)
class Overrides:
    """The keywords of `seqbench.run` that modify a recipe."""

    engines: Sequence[str] = ()
    tasks: Sequence[str] = ()
    seeds: int | str | None = None
    steps: int | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The `set` keyword: values by dotted key. A tuple of values is a sweep."""

    def apply_to(self, document: RecipeDocument) -> None:
        """Modify `document` in place. A modified key's origin is the keyword that set it, which errors then name."""
        root = document.root
        _select_entries(root, "engines", self.engines)
        _select_entries(root, "tasks", self.tasks)
        if self.seeds is not None:
            root.set_nested(["seeds"], self.seeds, "`seeds`")
        if self.steps is not None:
            _apply_setting(root, "budget.steps", self.steps, "`steps`")
            if isinstance(root.get("pretraining"), LocatedDict):
                root.set_nested(["pretraining", "budget", "steps"], self.steps, "`steps`")
        for key, value in self.settings.items():
            _apply_setting(root, key, value, f"`set[{key!r}]`")

    def format_arguments(self) -> list[str]:
        """Return the equivalent arguments of `seqbench run`.

        The manifest stores them as the shell command that reproduces the results, even if the caller used Python.
        """
        options = [("engines", ",".join(self.engines)), ("tasks", ",".join(self.tasks))]
        options += [("seeds", str(self.seeds or "")), ("steps", str(self.steps or ""))]
        options += [("set", format_setting(key, value)) for key, value in self.settings.items()]
        return [argument for keyword, value in options if value for argument in (format_flag(keyword), value)]


@dataclass(frozen=True)
class SweepVariant[EntryT: RecipeEntry]:
    """A recipe entry with one combination of its swept values."""

    entry: EntryT
    section: LocatedDict
    """The unvalidated entry, which has the origins for error messages."""
    label: str
    """`family`, followed by the swept values: "transformer heads=2"."""
    family: str
    """The entry's label before expansion."""
    swept: dict[str, Any]


def expand_sweeps[EntryT: RecipeEntry](
    document: RecipeDocument, kind: str, model: type[EntryT]
) -> list[SweepVariant[EntryT]]:
    """Return one variant per entry and combination of swept values.

    Args:
        document: The recipe. Its top-level sweep applies to every task.
        kind: "tasks" or "engines".
        model: The schema of an entry of that kind.
    """
    variants: list[SweepVariant[EntryT]] = []
    for raw_entry in document.root[kind]:
        scopes = [document.root, raw_entry] if kind == "tasks" else [raw_entry]
        sweeps = [scope["sweep"] for scope in scopes if "sweep" in scope]
        grid = {key: values for sweep in sweeps for key, values in sweep.items()}
        origins = {key: document.get_location(sweep, (key,)) for sweep in sweeps for key in sweep}
        if len(variants) + math.prod(map(len, grid.values())) > MAX_RUNS:
            raise InputError(
                f"{document.get_location(raw_entry)}: this sweep expands to more than {MAX_RUNS:,} runs. Split it."
            )
        family = get_entry_label(raw_entry)
        for combination in product(*grid.values()):
            swept = dict(zip(grid, combination, strict=True))
            section, label = LocatedDict(raw_entry, raw_entry.origins), family
            for key, value in swept.items():
                section.set_nested(key.split("."), value, origins[key])
                label += f" {key.rpartition('.')[2]}={format_yaml_value(value)}"
            variants.append(
                SweepVariant(document.validate_section(model, section, section), section, label, family, swept)
            )

    label_counts = Counter(variant.label for variant in variants)
    if duplicates := [variant for variant in variants if label_counts[variant.label] > 1]:
        location = document.get_location(duplicates[-1].section)
        raise InputError(f"{location}: {duplicates[-1].label!r} is listed twice. Give each entry a unique 'label'.")
    return variants


def override_section(section: LocatedDict, values: Mapping[str, Any], origins: Mapping[str, str]) -> LocatedDict:
    """Return a copy of `section` with `values` set, by dotted key. `origins` gives the location of each key."""
    section = LocatedDict(section, section.origins)
    for key, value in values.items():
        section.set_nested(key.split("."), value, origins[key])
    return section


def merge_options[OptionsT: Options](base: OptionsT, *layers: OptionsT) -> OptionsT:
    """Return a copy of `base`, updated with the explicitly set fields of each of `layers` in order."""
    for layer in layers:
        keys = {other for key in layer.model_fields_set for other in _ALTERNATIVE_KEYS.get(key, (key,))}
        base = base.model_copy(update={key: getattr(layer, key) for key in keys})
    return base


def parse_setting(text: str) -> tuple[str, Any]:
    """Parse `text` as KEY=VALUE, where VALUE is YAML. Comma-separated values become a tuple, which is a sweep."""
    key, separator, value = text.partition("=")
    if not (key and separator and value):
        raise InputError(f"`set={text}`: expected KEY=VALUE, such as transformer.heads=8.")
    values = parse_yaml(f"[{value}]", f"`set={text}`", round_trip=False)
    return key.strip(), values[0] if len(values) == 1 else tuple(values)


def format_setting(key: str, value: Any) -> str:
    """Format `key` and `value` as the text that `parse_setting` accepts."""
    values = value if isinstance(value, tuple) else (value,)
    return f"{key}={','.join(map(format_yaml_value, values))}"


def format_yaml_value(value: Any) -> str:
    """Format `value`, a scalar or a list, in YAML flow style."""
    if isinstance(value, list):
        return f"[{','.join(map(format_yaml_value, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


def get_entry_label(entry: Mapping[str, Any]) -> str:
    """Return the label of the unvalidated `entry`, which defaults to its name."""
    return str(entry.get("label") or entry.get("name"))


def _select_entries(root: LocatedDict, kind: str, names: Sequence[str]) -> None:
    """Keep only the entries in `names`, and create those that the recipe does not list."""
    if not names:
        return
    entries = _get_entries(root, kind)
    selected = {
        get_entry_label(entry): entry
        for name in names
        for entry in _find_entries(entries, name) or [LocatedDict({"name": name}, {"name": f"`{kind}`"})]
    }
    root[kind] = list(selected.values())
    _remove_claims(root, _CLAIM_KEYS[kind], {get_entry_label(entry) for entry in entries} - set(selected))


def _apply_setting(root: LocatedDict, key: str, value: Any, origin: str) -> None:
    prefix, *subkeys = key.split(".")
    entries = _get_entries(root, "tasks") + _get_entries(root, "engines")
    old_sweeps = [(root.get("sweep"), entry.get("sweep")) for entry in entries]
    if prefix in _OPTION_SECTIONS and subkeys:
        targets, key_path = [root], [prefix, *subkeys]
        for section in (root, *entries):  # the setting applies to every run, so no entry may override it
            _unset_key(section, key_path)
    elif prefix in Recipe.model_fields and not isinstance(value, tuple):
        targets, key_path = [root], [prefix, *subkeys]
    elif subkeys and (targets := _find_entries(entries, prefix) or _find_entries_with_argument(entries, prefix)):
        key_path = subkeys
        for entry in targets:
            _unset_key(entry, key_path)
    else:
        valid_prefixes = [*Recipe.model_fields, *map(get_entry_label, entries)]
        if prefix in valid_prefixes:
            raise InputError(f"{origin}: expected an option of a task, an engine or the budget, such as lstm.layers.")
        raise InputError(f"{origin}: {format_unknown_name('key, task or engine', prefix, valid_prefixes)}")

    for target in targets:
        if isinstance(value, tuple):
            target.set_nested(["sweep", ".".join(key_path)], list(value), origin)
        else:
            target.set_nested(key_path, value, origin)
    # An entry whose sweep changed gets new labels, so claims about its old labels no longer apply.
    relabelled = {
        get_entry_label(entry)
        for entry, old_sweep in zip(entries, old_sweeps, strict=True)
        if old_sweep != (root.get("sweep"), entry.get("sweep"))
    }
    _remove_claims(root, _CLAIM_KEYS["tasks"] + _CLAIM_KEYS["engines"], relabelled)


def _unset_key(section: LocatedDict, key_path: list[str]) -> None:
    """Remove the value and the sweep of `key_path`, and those of the keys that are alternatives to it."""
    *parents, leaf = key_path
    for name in _ALTERNATIVE_KEYS.get(leaf, (leaf,)):
        locations = [("sweep", ".".join([*parents, name]))] + [(parent, name) for parent in parents[:1]]
        for parent, key in locations:
            if isinstance(child := section.get(parent), LocatedDict) and key in child:
                section[parent] = LocatedDict(child, child.origins)  # a copy, because entries may share `child`
                del section[parent][key]


def _get_entries(root: LocatedDict, kind: str) -> list[LocatedDict]:
    entries = root.get(kind)
    return [entry for entry in entries if isinstance(entry, LocatedDict)] if isinstance(entries, list) else []


def _find_entries(entries: list[LocatedDict], name: str) -> list[LocatedDict]:
    """Match `name` against the labels, or else against the plugin names."""
    by_label = [entry for entry in entries if get_entry_label(entry) == name]
    return by_label or [entry for entry in entries if entry.get("name") == name]


def _find_entries_with_argument(entries: list[LocatedDict], name: str) -> list[LocatedDict]:
    """Match `name` against entries of the form NAME:VALUE."""
    return [entry for entry in entries if str(entry.get("name")).startswith(f"{name}:")]


def _remove_claims(root: LocatedDict, claim_keys: Sequence[str], families: set[str]) -> None:
    """Remove each claim in which one of `claim_keys` refers to a variant of one of `families`."""

    def is_obsolete(claim: Any) -> bool:
        return isinstance(claim, dict) and any(
            _is_in_family(claim.get(key), family) for key in claim_keys for family in families
        )

    if isinstance(root.get("claims"), list):
        root["claims"] = [claim for claim in root["claims"] if not is_obsolete(claim)]


def _is_in_family(label: Any, family: str) -> bool:
    return label == family or (str(label).startswith(f"{family} ") and "=" in str(label))
