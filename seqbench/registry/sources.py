"""Plugin source files: importing a single-file plugin, hashing its dependencies, and reloading it after an edit."""

import ast
import hashlib
import importlib.util
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from operator import attrgetter
from pathlib import Path
from types import ModuleType

from seqbench.errors import InputError

PACKAGE_DIRECTORY = Path(__file__).parents[1]
_STDLIB_DIRECTORY = Path(sysconfig.get_path("stdlib"))

_dependencies_by_plugin: dict[str, dict[str, tuple[Path, str]]] = {}
"""Plugin module name -> dependency module name -> its path, and its digest when the plugin was last used."""


def import_file(path: Path) -> ModuleType:
    """Import the single-file plugin at `path`. Like a script, it can import modules from its own directory."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    path = path.resolve()
    module_name = f"seqbench_plugin_{hashlib.sha256(bytes(path) + path.read_bytes()).hexdigest()[:12]}"
    if module_name not in sys.modules:
        spec = importlib.util.spec_from_file_location(module_name, path)
        if spec is None or path.suffix != ".py":
            raise InputError(f"{path} is not a Python file.")
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        _check_module_name_conflicts(path)
        sys.modules[module_name] = module = importlib.util.module_from_spec(spec)
        try:
            # Bypass the loader, whose bytecode cache misses an edit made within the same second.
            exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), module.__dict__)
        except BaseException:
            del sys.modules[module_name]
            raise
    return sys.modules[module_name]


def has_source(*classes: type) -> bool:
    """Whether another process can import all of `classes`: none is defined in a notebook, a script or a function."""
    return all(map(_is_importable, classes))


def find_local_sources(plugin: type) -> dict[Path, str]:
    """Return the digests of the source file of `plugin` and of its transitive imports, excluding libraries."""
    plugin_package = plugin.__module__.partition(".")[0]
    dependencies: dict[str, tuple[Path, str]] = {}
    pending_names = [base.__module__ for base in plugin.__mro__]
    while pending_names:
        module_name = pending_names.pop()
        spec = None if module_name in dependencies else _find_spec(module_name)
        if spec and spec.origin and _is_local_module(module_name, path := Path(spec.origin), plugin_package):
            dependencies[module_name] = path, hash_file(path)
            pending_names += _parse_imports(path, spec.parent or "")
    _dependencies_by_plugin[plugin.__module__] = dependencies
    return dict(dependencies.values())


def unload_edited_modules() -> None:
    """Unload each plugin whose sources changed since its last use, so that this process runs the code a worker runs."""
    for plugin_name, dependencies in list(_dependencies_by_plugin.items()):
        if any(not path.is_file() or hash_file(path) != digest for path, digest in dependencies.values()):
            del _dependencies_by_plugin[plugin_name]
            for module_name in dependencies:
                sys.modules.pop(module_name, None)
                parent, _, child = module_name.rpartition(".")
                # `from parent import child` would otherwise find the stale module as an attribute.
                getattr(sys.modules.get(parent), "__dict__", {}).pop(child, None)
    importlib.invalidate_caches()


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`, with CRLF normalized to LF."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def hash_package_files(*patterns: str) -> str:
    """Hash the files of the seqbench package that match the glob `patterns`.

    Raises:
        FileNotFoundError: A pattern matches no file, so edits to the code that it named would go unnoticed.
    """
    digest = hashlib.sha256()
    for pattern in patterns:
        if not (paths := sorted(PACKAGE_DIRECTORY.glob(pattern))):
            raise FileNotFoundError(f"pattern {pattern!r} matches no file in {PACKAGE_DIRECTORY}")
        for path in paths:
            digest.update(hash_file(path).encode())
    return digest.hexdigest()[:12]


def _check_module_name_conflicts(plugin_path: Path) -> None:
    """Module names are global, so an import of a sibling file could resolve to another plugin's file of that name."""
    for module_name in _parse_imports(plugin_path, ""):
        expected_path = plugin_path.with_name(f"{module_name}.py")
        spec = _find_spec(module_name) if expected_path.is_file() else None
        if spec and spec.origin:
            actual_path = Path(spec.origin).resolve()
            if actual_path != expected_path and _is_local_module(module_name, actual_path, ""):
                raise InputError(f"it would import {actual_path} instead of {expected_path}. Rename one of them.")


def _is_importable(plugin_class: type) -> bool:
    module = sys.modules.get(plugin_class.__module__)
    if plugin_class.__module__ == "__main__" or not str(getattr(module, "__file__", "")).endswith(".py"):
        return False
    try:
        return attrgetter(plugin_class.__qualname__)(module) is plugin_class
    except AttributeError:
        return False


def _is_local_module(module_name: str, path: Path, plugin_package: str) -> bool:
    """Whether the module is plugin code, as opposed to the seqbench framework or a library."""
    package = module_name.partition(".")[0]
    if path.suffix != ".py":
        return False
    if package == "seqbench":
        return module_name.startswith("seqbench.plugins.")
    is_installed = path.is_relative_to(_STDLIB_DIRECTORY) or {"site-packages", "dist-packages"} & set(path.parts)
    return package == plugin_package or not is_installed


def _find_spec(module_name: str) -> ModuleSpec | None:
    """Find a module without importing it or its parents, since a deferred import may not have run yet."""
    if module_name in sys.modules:
        return getattr(sys.modules[module_name], "__spec__", None)
    parent, _, child = module_name.rpartition(".")
    if not parent:
        return importlib.util.find_spec(module_name)
    directories = getattr(_find_spec(parent), "submodule_search_locations", None)
    spec = PathFinder.find_spec(child, list(directories)) if directories else None
    if spec:
        spec.name = module_name
    return spec


def _parse_imports(path: Path, package: str) -> Iterator[str]:
    """Yield each imported name that may be a module. `import a.b` also imports `a`."""
    for node in ast.walk(ast.parse(path.read_bytes(), path)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from (alias.name, alias.name.partition(".")[0])
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):  # a file outside any package may guard a relative import with `try`
                parent = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))
