"""Plugin discovery. Built-in, installed and single-file plugins all register through the same hooks."""

import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Self

import pluggy

from seqbench import hooks
from seqbench.engine import Seq2Seq
from seqbench.errors import InputError, format_unknown_name
from seqbench.mixer import Mixer, MixerStack, create_mixer_engine
from seqbench.optimizer import Optimizer
from seqbench.options import Options
from seqbench.registry.sources import import_file, unload_edited_modules
from seqbench.task import Metric, Shape, Task

Plugin = str | Path | type
"""The path of a single-file plugin, or an engine, mixer, task or metric class."""


@dataclass(frozen=True)
class PluginLoadFailure:
    """A plugin, or one of its classes, that failed to load."""

    origin: str
    reason: str


@dataclass
class PluginTable[T]:
    """The registered classes of one kind, by name."""

    kind: str
    base_class: type[T]
    required_attributes: dict[str, type]
    failures: list[PluginLoadFailure]
    """The registry's list, shared by all of its tables."""
    classes: dict[str, type[T]] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)

    def __getitem__(self, name: str) -> type[T]:
        if name not in self.classes:
            raise InputError(format_unknown_name(self.kind, name, self.classes) + self.format_failures())
        return self.classes[name]

    def format_failures(self) -> str:
        """Format the load failures as lines to append to an unknown-name error, which one of them may have caused."""
        return "".join(f"\n{failure.origin} did not load: {failure.reason}" for failure in self.failures)

    def validate_class(self, plugin_class: Any) -> None:
        """Raise an InputError unless `plugin_class` has valid class attributes and an unused name."""
        if not (isinstance(plugin_class, type) and issubclass(plugin_class, self.base_class)):
            raise InputError(f"{plugin_class!r} is not a subclass of {self.base_class.__name__}.")
        class_name = plugin_class.__name__
        if missing_attributes := [
            f"`{attribute}` ({expected_type.__name__})"
            for attribute, expected_type in self.required_attributes.items()
            if not isinstance(getattr(plugin_class, attribute, None), expected_type)
        ]:
            raise InputError(f"{class_name} must declare {', '.join(missing_attributes)}.")
        config_class = getattr(plugin_class, "Config", Options)
        if not (isinstance(config_class, type) and issubclass(config_class, Options)):
            raise InputError(f"{class_name}.Config must be a subclass of seqbench.options.Options.")
        if unknown_shapes := [shape for shape in getattr(plugin_class, "shapes", ()) if shape not in set(Shape)]:
            hint = format_unknown_name("shape", unknown_shapes[0], Shape)
            raise InputError(f"{class_name}.shapes must be a set of shapes: {hint}")
        name = getattr(plugin_class, "name", "")
        if self.classes.get(name, plugin_class) is not plugin_class:
            raise InputError(f"the {self.kind} name {name!r} is already taken by {self.origins[name]}. Choose another.")

    def add_class(self, plugin_class: Any, origin: str) -> None:
        """Validate and register `plugin_class`, which comes from the package or file `origin`."""
        self.validate_class(plugin_class)
        self.classes[plugin_class.name] = plugin_class
        self.origins.setdefault(plugin_class.name, origin)


class Registry:
    """The classes of all plugins. A plugin that fails to load is recorded in `failures`, and affects no other.

    Args:
        plugins: Files and classes to load after the installed plugins.
    """

    def __init__(self, plugins: Iterable[Plugin] = ()) -> None:
        unload_edited_modules()
        self.failures: list[PluginLoadFailure] = []
        self.engines = PluginTable("engine", Seq2Seq, {"name": str, "year": int, "idea": str}, self.failures)
        self.mixers = PluginTable("mixer", Mixer, {"name": str}, self.failures)
        self.tasks = PluginTable("task", Task, {"name": str, "description": str}, self.failures)
        self.metrics = PluginTable("metric", Metric, {"name": str, "title": str}, self.failures)
        self.optimizers = PluginTable("optimizer", Optimizer, {"name": str}, self.failures)
        self._loaded_classes: set[type] = set()
        self._loaded_files: set[Path] = set()

        installed = [(point.dist.name if point.dist else point.name, point) for point in entry_points(group="seqbench")]
        # Built-in plugins load first, so that no other package can shadow their names.
        for package, point in sorted(installed, key=lambda pair: (pair[0] != "seqbench", pair[0], pair[1].name)):
            self._load_module(point.load, f"{package} ({point.module})")
        self._installed_failure_count = len(self.failures)

        for plugin in plugins:
            if isinstance(plugin, type):
                tables = [
                    table
                    for table in (self.tasks, self.metrics, self.optimizers)
                    if issubclass(plugin, table.base_class)
                ]
                self._register_class(tables[0] if tables else self.engines, plugin, plugin.__module__)
            elif Path(plugin).resolve() not in self._loaded_files:  # loading it twice would cause a name conflict
                self._load_module(partial(import_file, Path(plugin)), Path(plugin).name)

    @classmethod
    def load_or_raise(cls, plugins: Iterable[Plugin]) -> Self:
        """Create a registry, and raise an InputError if one of `plugins` fails to load. Installed plugins may fail."""
        registry = cls(plugins)
        if failures := registry.failures[registry._installed_failure_count :]:
            raise InputError(f"the plugin {failures[0].origin} did not load: {failures[0].reason}")
        return registry

    def _load_module(self, import_module: Callable[[], object], origin: str) -> None:
        # One manager per plugin, because a pluggy hook call stops at the first implementation that raises.
        manager = pluggy.PluginManager("seqbench")
        manager.add_hookspecs(hooks)
        tables: dict[str, PluginTable[Any]] = {
            hooks.seqbench_engines.__name__: self.engines,
            hooks.seqbench_tasks.__name__: self.tasks,
            hooks.seqbench_metrics.__name__: self.metrics,
            hooks.seqbench_optimizers.__name__: self.optimizers,
        }
        with self._record_failure(origin):
            manager.register(module := import_module())
            implemented_hooks = manager.get_hookcallers(module)
            if not implemented_hooks:
                raise InputError(f"it implements no hook. Put @hookimpl on a function named {' or '.join(tables)}.")
            if unknown_names := [hook.name for hook in implemented_hooks if hook.name not in tables]:
                raise InputError(format_unknown_name("hook", unknown_names[0], tables))
            failure_count = len(self.failures)
            for hook in implemented_hooks:
                results = hook()
                if not results or not isinstance(results[0], Iterable):
                    raise InputError(f"{hook.name} must return a list of classes.")
                for plugin_class in results[0]:
                    self._register_class(tables[hook.name], plugin_class, origin)
            if len(self.failures) == failure_count and (file := getattr(module, "__file__", None)):
                self._loaded_files.add(Path(file).resolve())

    def _register_class(self, table: PluginTable[Any], plugin_class: Any, origin: str) -> None:
        with self._record_failure(origin):
            is_class = isinstance(plugin_class, type)
            if is_class and plugin_class in self._loaded_classes:
                return
            if table is self.engines and is_class and issubclass(plugin_class, Mixer | MixerStack):
                mixer = plugin_class.mixer if issubclass(plugin_class, MixerStack) else plugin_class
                self.mixers.validate_class(mixer)
                table.add_class(create_mixer_engine(plugin_class, self.mixers.classes), origin)
                self.mixers.add_class(mixer, origin)
            else:
                table.add_class(plugin_class, origin)
            self._loaded_classes.add(plugin_class)

    @contextmanager
    def _record_failure(self, origin: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.failures.append(PluginLoadFailure(origin, str(error)))
        except (Exception, SystemExit) as error:
            self.failures.append(PluginLoadFailure(origin, format_plugin_error(error)))


def format_plugin_error(error: BaseException) -> str:
    """Format `error` with the file and line of its innermost traceback frame in plugin code."""
    locations = [
        f" ({Path(frame.f_code.co_filename).name}, line {line_number})"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if not _is_framework_module(frame.f_globals.get("__name__", ""))
    ]
    return f"{type(error).__name__}: {error}{locations[-1] if locations else ''}"


def _is_framework_module(module_name: str) -> bool:
    package = module_name.partition(".")[0]
    if package == "seqbench":
        return not module_name.startswith("seqbench.plugins.")
    return package in ("torch", "numpy", "pydantic", "pluggy", *sys.stdlib_module_names)
