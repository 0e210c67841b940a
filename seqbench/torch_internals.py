"""The private torch APIs that seqbench depends on. Check this module first when upgrading torch.

A pytree is a nest of tuples, lists, dicts and other containers registered with torch; all other values are leaves.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree


def map_tree_leaves(types: tuple[type, ...], function: Callable[[Any], Any], tree: Any) -> Any:
    """Return the pytree `tree` with `function` applied to each leaf that is an instance of one of `types`."""
    return _pytree.tree_map_only(types, function, tree)


def get_tree_leaves(tree: Any) -> list[Any]:
    return _pytree.tree_leaves(tree)


def get_tree_leaves_by_path(tree: Any) -> dict[str, Any]:
    """Map the key path of each leaf, such as `[0].keys`, to the leaf."""
    return {_pytree.keystr(path): leaf for path, leaf in _pytree.tree_leaves_with_path(tree)}


def run_onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Compute `F.linear` with oneDNN's kernel, which has no gradient formula."""
    if not (weight.is_mkldnn or weight.is_contiguous() or weight.T.is_contiguous()):
        weight = weight.contiguous()  # any other layout falls back to a very slow reference kernel
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")


def pack_onednn_weight(weight: Tensor, row_count: int) -> Tensor:
    """Return `weight` in the layout that `run_onednn_linear` prefers for inputs of `row_count` rows."""
    return torch.ops.mkldnn._reorder_linear_weight.default(weight.contiguous(), row_count)


def copy_tensors(destinations: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each of `sources` into its destination, in one call."""
    torch._foreach_copy_(destinations, sources)
