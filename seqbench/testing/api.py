"""`seqbench.check`, and the same checks as a pytest parametrization."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch
lazy import pytest

from seqbench.engine import Seq2Seq, Setup
from seqbench.errors import InputError, format_unknown_name
from seqbench.options import Options
from seqbench.recipe import RecipeDocument
from seqbench.registry.loader import Plugin, Registry
from seqbench.task import Shape, Task
from seqbench.testing.engine_checks import list_engine_checks, run_engine_checks
from seqbench.testing.harness import LONG_SEQUENCE_LENGTH, EngineHarness
from seqbench.testing.results import CheckReport, CheckResult, run_checks
from seqbench.testing.task_checks import TASK_CHECKS, TaskHarness
from seqbench.training.hardware import resolve_device

_WIDTH = 32
_DROPOUT = 0.1
MIN_LENGTH, MAX_LENGTH = 16, 1 << 20


def check(
    plugin: str | type,
    *,
    set: Mapping[str, Any] | None = None,
    plugins: Sequence[Plugin] = (),
    device: str = "auto",
    length: int = LONG_SEQUENCE_LENGTH,
) -> CheckReport:
    """Run the conformance checks on an engine, a mixer or a task.

    Args:
        plugin: A class, a registered name or `NAME:VALUE`. If an engine and a task share the name, both are checked.
        set: The plugin's options.
        plugins: Additional plugin files or classes to load.
        device: "auto", "cpu", "cuda" or "mps".
        length: The longest sequence on which an engine is checked, source and target together.
    """
    if not MIN_LENGTH <= length <= MAX_LENGTH:
        raise InputError(f"`length` must be from {MIN_LENGTH} to {MAX_LENGTH:,}, not {length}.")
    registry, name, plugin_classes = _resolve_plugin(plugin, plugins)
    options = dict(set or {})
    if isinstance(plugin, str) and plugin != name:  # NAME:VALUE
        if not (argument := getattr(plugin_classes[0], "argument", None)):
            raise InputError(f"{name} takes no argument after a colon. Pass options with `set`.")
        options[argument] = plugin.partition(":")[2]
    torch_device = torch.device(resolve_device(device))
    results: list[CheckResult] = []
    for plugin_class in plugin_classes:
        config = _validate_options(plugin_class.Config, name, options)
        if issubclass(plugin_class, Task):
            results += run_checks(TASK_CHECKS, TaskHarness(plugin_class, config, registry))
        else:
            results += _check_engine(plugin_class, config, torch_device, length)
    return CheckReport(name, results)


def parametrize_with_checks(
    plugin: str | type,
    *,
    set: Mapping[str, Any] | None = None,
    plugins: Sequence[Plugin] = (),
    device: str = "auto",
    length: int = LONG_SEQUENCE_LENGTH,
) -> Any:
    """Return a pytest decorator that creates one test for each check. The test must call its argument `check`.

    Args:
        plugin: A class, a registered name or `NAME:VALUE`.
        set: The plugin's options.
        plugins: Additional plugin files or classes to load.
        device: "auto", "cpu", "cuda" or "mps".
        length: The longest sequence on which an engine is checked, source and target together.
    """
    get_report = cache(partial(check, plugin, set=set, plugins=plugins, device=device, length=length))

    def create_assertion(check_name: str) -> Callable[[], None]:
        def assert_check_passes() -> None:
            results = [result for result in get_report().results if result.check.name == check_name]
            if failure := next((result for result in results if result.status == "failed"), None):
                raise AssertionError(str(failure)) from failure.error
            if all(result.status == "skipped" for result in results):
                pytest.skip(results[0].evidence if results else "not applicable to this engine's shapes")

        return assert_check_passes

    _, _, plugin_classes = _resolve_plugin(plugin, plugins)
    check_names = [
        definition.name
        for plugin_class in plugin_classes
        for definition in (TASK_CHECKS if issubclass(plugin_class, Task) else list_engine_checks(plugin_class))
    ]
    return pytest.mark.parametrize("check", [pytest.param(create_assertion(name), id=name) for name in check_names])


def _resolve_plugin(plugin: str | type, plugins: Sequence[Plugin]) -> tuple[Registry, str, list[Any]]:
    """Return the registry, the plugin's name, and the engine and task classes that have that name."""
    registry = Registry.load_or_raise([*plugins, plugin] if isinstance(plugin, type) else plugins)
    tables: list[Any] = [registry.engines, registry.tasks]
    if isinstance(plugin, type):
        name, tables = getattr(plugin, "name", ""), [registry.tasks if issubclass(plugin, Task) else registry.engines]
    else:
        name = plugin if any(plugin in table.classes for table in tables) else plugin.partition(":")[0]
    if not (plugin_classes := [table[name] for table in tables if name in table.classes]):
        valid_names = [valid_name for table in tables for valid_name in table.classes]
        hint = f"\nTo check a plugin file, pass the plugin's name and `plugins={name}`." if name.endswith(".py") else ""
        raise InputError(
            format_unknown_name("engine or task", name, valid_names) + hint + registry.engines.format_failures()
        )
    return registry, name, plugin_classes


def _validate_options(options_class: type[Options], name: str, options: Mapping[str, Any]) -> Options:
    """Validate `options`. A key may be prefixed with the plugin's `name`, as in `seqbench.run`."""
    for key, value in options.items():
        if isinstance(value, tuple):
            raise InputError(f"`set[{key!r}]`: check takes one value, not a sweep. Write a list as [a,b].")
    values = {key.removeprefix(f"{name}."): value for key, value in options.items()}
    document = RecipeDocument(values, "`set`", Path.cwd())
    return document.validate_section(options_class, document.root, document.root)


def _check_engine(engine_class: type[Seq2Seq], config: Options, device: torch.device, length: int) -> list[CheckResult]:
    """Check each declared shape, except those that the engine rejects under `config` by raising InputError."""
    checks = list_engine_checks(engine_class)
    results, rejection = [], InputError(f"{engine_class.name} declares no shapes.")
    for shape in (shape for shape in Shape if shape in engine_class.shapes):
        setup = Setup(_WIDTH, shape, length, _DROPOUT)
        harness = EngineHarness(engine_class, config, setup, device, (torch.float32, torch.bfloat16))
        shape_results = run_engine_checks(harness, checks)
        if isinstance(shape_results[0].error, InputError):
            rejection = shape_results[0].error
        else:
            results += shape_results
    if not results:
        raise rejection
    check_names = [check.name for check in checks]
    return sorted(results, key=lambda result: check_names.index(result.check.name))
