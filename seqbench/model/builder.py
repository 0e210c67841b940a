"""Builds models, and solves for the width at which a model meets its parameter budget."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from seqbench.data.preprocessor import Preprocessor
from seqbench.engine import Seq2Seq, Setup
from seqbench.errors import InputError
from seqbench.model.model import Model, count_parameters
from seqbench.options import Options
from seqbench.store.records import RunSpec

BUDGET_TOLERANCE = 0.1
MIN_WIDTH, MAX_WIDTH = 4, 16_384


def solve_width(build_module: Callable[[int], nn.Module], parameter_budget: int) -> int:
    """Binary-search the width at which `build_module(width)` has the parameter count nearest to `parameter_budget`.

    Raises:
        InputError: The nearest count differs from the budget by more than `BUDGET_TOLERANCE`.
    """
    count_at_width = cache(lambda width: count_parameters(build_meta_model(build_module, width)))
    low, high = MIN_WIDTH, 64
    while count_at_width(high) < parameter_budget and high < MAX_WIDTH:
        low, high = high, 2 * high
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if count_at_width(middle) < parameter_budget else (low, middle)
    width = min(low, high, key=lambda width: abs(count_at_width(width) - parameter_budget))
    if abs(count_at_width(width) - parameter_budget) > BUDGET_TOLERANCE * parameter_budget:
        raise InputError(
            f"no width comes within {BUDGET_TOLERANCE:.0%} of {parameter_budget:,} parameters: the nearest sizes are "
            f"{count_at_width(low):,} (width {low}) and {count_at_width(high):,} (width {high}). "
            "Change budget.parameters, or set the engine's width."
        )
    return width


def build_meta_model(build_module: Callable[[int], nn.Module], width: int) -> nn.Module:
    """Return `build_module(width)` for its parameter shapes only, usually without allocating or initializing them."""
    with torch.random.fork_rng(devices=[]):
        with suppress(Exception), _SkipAllocationMode():
            return build_module(width)
        return build_module(width)  # its __init__ needs real values, or has an error of its own to raise


class _SkipAllocationMode(TorchFunctionMode):
    """Replaces each empty or random tensor with an expanded scalar, and skips in-place writes to those.

    Constant tensors, such as masks, keep their values, because an engine may cache them. torch's meta device takes
    seconds to initialize, and rejects any code that reads a value.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func in (torch.empty, torch.randn, torch.rand) and args:
            shape = args if isinstance(args[0], int) else args[0]
            return torch.ones((), dtype=kwargs.get("dtype")).expand(shape)
        operand = args[0] if args else kwargs.get("tensor")
        is_in_place = name == "__setitem__" or (
            name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
        )
        if is_in_place and isinstance(operand, Tensor) and (0 in operand.stride() or name == "normal_"):
            return operand
        if func is torch.linalg.qr:
            return operand, operand  # called by orthogonal initialization, whose write is then skipped
        return func(*args, **kwargs)


def build_model(spec: RunSpec, preprocessor: Preprocessor, engine_class: type[Seq2Seq], config: Options) -> Model:
    """Return the newly initialized model of the run `spec`."""
    setup = Setup(spec.width, preprocessor.shape, spec.max_length, spec.training.dropout)
    return Model(engine_class, config, setup, preprocessor)
