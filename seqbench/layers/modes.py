"""Context managers that change how the layers run: disabling the fast paths, and recording attention weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_fast_paths_disabled = ContextVar("fast_paths_disabled", default=False)
_attention_records: ContextVar[list[tuple[str, Tensor]] | None] = ContextVar("attention_records", default=None)


def are_fast_paths_disabled() -> bool:
    """Also True under `torch.compile`, which cannot trace the fast paths and fuses the reference code itself."""
    return torch.compiler.is_compiling() or _fast_paths_disabled.get()


@contextmanager
def disable_fast_paths() -> Iterator[None]:
    """Make every layer use its reference implementation, to test a fast path against it or to count FLOPs."""
    token = _fast_paths_disabled.set(True)
    try:
        yield
    finally:
        _fast_paths_disabled.reset(token)


@contextmanager
def record_attention() -> Iterator[list[tuple[str, Tensor]]]:
    """Yield a list that collects the `(name, weights)` of each `record` call, with the fast paths disabled."""
    records: list[tuple[str, Tensor]] = []
    token = _attention_records.set(records)
    try:
        with disable_fast_paths():
            yield records
    finally:
        _attention_records.reset(token)


def record(name: str, weights: Tensor) -> None:
    """Record attention weights for the report. This is a no-op outside `record_attention()`.

    Args:
        name: The kind of attention. Reports recognize "self", "masked" and "cross".
        weights: [B, heads, queries, keys].
    """
    if not torch.compiler.is_compiling() and (records := _attention_records.get()) is not None:
        records.append((name, weights.detach()))
