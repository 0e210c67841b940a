"""The digests behind a run id and a `tuned:` line: of settings, and of the code that can change a result."""

import ast
import hashlib
import json
import uuid
from functools import cache
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from seqbench.options import Options
from seqbench.registry.sources import find_local_sources, has_source, hash_package_files

TRAINING_PATH = (
    "*.py",
    "data/*.py",
    "evaluation/*.py",
    "execution/*.py",
    "layers/*.py",
    "model/*.py",
    "planning/*.py",
    "pretraining/*.py",
    "registry/*.py",
    "store/*.py",
    "training/*.py",
)
"""Every package with code that can change a result. File readers reach a run only through the data's digest."""

_ALWAYS_HASHED_KEYS = frozenset(
    {"parameters", "steps", "batch_size", "batch_tokens", "examples", "optimizer", "schedule"}
    | {"warmup", "weight_decay", "clip", "label_smoothing", "dropout", "validations", "patience"}
)
"""The budget and training keys that enter a `tuned:` digest even at their defaults. Adding one invalidates all."""


def hash_values(*values: Any) -> str:
    """Return a 12-digit hexadecimal digest of JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(to_jsonable_python(values), sort_keys=True).encode()).hexdigest()[:12]


@cache
def hash_framework_code() -> str:
    """Hash the files on the training path, once for each process."""
    return hash_package_files(*TRAINING_PATH)


def hash_plugin_code(*plugin_classes: type) -> str:
    """Hash the modules of `plugin_classes`, and the local modules that they import transitively.

    A class without a source file gets a random digest, because a change to it cannot be detected.
    """
    if not has_source(*plugin_classes):
        return uuid.uuid4().hex[:12]
    return hash_values(sorted({code for plugin in plugin_classes for code in find_local_sources(plugin).values()}))


def hash_plugin_syntax(*plugin_classes: type) -> str:
    """As `hash_plugin_code`, but blind to comments, docstrings and formatting, which no tuning result depends on."""
    if not has_source(*plugin_classes):
        return hash_plugin_code(*plugin_classes)
    paths = {path for plugin in plugin_classes for path in find_local_sources(plugin)}
    return hash_values(sorted(map(_normalize_source, paths)))


def _normalize_source(path: Path) -> str:
    tree = ast.parse(path.read_bytes())
    for node in ast.walk(tree):
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [
                item for item in body if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
            ]
    return ast.unparse(tree)


def dump_tuned_options(options: Options) -> dict[str, Any]:
    """Return the values of budget or training `options` that a tuned learning rate depends on.

    Any other key counts only when it differs from its default, so adding one invalidates no digest.
    """
    values = options.model_dump(include=set(_ALWAYS_HASHED_KEYS)) | options.model_dump(exclude_defaults=True)
    return {key: value for key, value in values.items() if key not in ("threads", "precision")}
