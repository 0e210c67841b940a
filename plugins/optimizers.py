"""The built-in optimizers: AdamW, Muon and SGD."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor
from torch.optim.adamw import adamw

from seqbench.hooks import hookimpl
from seqbench.optimizer import NamedParameter, Optimizer, group_by_weight_decay
from seqbench.options import Options

Decay = Annotated[float, Field(ge=0, lt=1)]

_QUINTIC = 3.4445, -4.7750, 2.0315
"""Coefficients that raise small singular values fastest, and leave all of them between about 0.7 and 1.2."""
_ADAMW_UPDATE_RMS = 0.2


class AdamWOptions(Options):
    betas: tuple[Decay, Decay] = (0.9, 0.98)
    eps: PositiveFloat = 1e-8


class AdamW(Optimizer):
    """Adam with decoupled weight decay (Loshchilov and Hutter 2017)."""

    name = "adamw"
    elementwise = True
    Config = AdamWOptions

    def create(self, config: AdamWOptions, parameters: Sequence[NamedParameter], lr: float) -> torch.optim.Optimizer:
        return torch.optim.AdamW(group_by_weight_decay(parameters), lr, config.betas, config.eps, fused=True)


class SGDOptions(Options):
    momentum: Decay = 0.9
    nesterov: bool = True


class SGD(Optimizer):
    """Stochastic gradient descent with momentum. Its weight decay is an L2 penalty, as in torch."""

    name = "sgd"
    lr_scale = 64
    elementwise = True
    Config = SGDOptions

    def create(self, config: SGDOptions, parameters: Sequence[NamedParameter], lr: float) -> torch.optim.Optimizer:
        groups = group_by_weight_decay(parameters)
        for group in groups:  # so that a step shrinks the weights as much as AdamW's does at its default rate
            group["weight_decay"] *= (1 - config.momentum) / self.lr_scale
        return torch.optim.SGD(groups, lr, config.momentum, nesterov=config.nesterov and config.momentum > 0)


class MuonOptions(AdamWOptions):
    momentum: Decay = 0.95
    iterations: PositiveInt = 5
    """Newton-Schulz iterations."""


class Muon(Optimizer):
    """Orthogonalized Nesterov momentum (Jordan et al. 2024) for the engine's matrices, and AdamW for the rest.

    Updates are scaled to the RMS of AdamW's (Liu et al. 2025), so that one learning rate serves both.
    """

    name = "muon"
    Config = MuonOptions

    def create(self, config: MuonOptions, parameters: Sequence[NamedParameter], lr: float) -> torch.optim.Optimizer:
        groups = [
            group | {"orthogonalize": is_matrix}
            for is_matrix in (True, False)
            for group in group_by_weight_decay([p for p in parameters if _is_engine_matrix(p) == is_matrix])
        ]
        return _MuonWithAdamW(groups, config.model_dump() | {"lr": lr})


class _MuonWithAdamW(torch.optim.Optimizer):
    """`torch.optim.Muon` iterates on one matrix at a time, and in bf16, which is slow on a CPU without it."""

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                (self._apply_muon if group["orthogonalize"] else self._apply_adamw)(group)
        return loss

    def _apply_muon(self, group: dict[str, Any]) -> None:
        by_shape: dict[torch.Size, list[tuple[Tensor, Tensor]]] = {}
        for weight in group["params"]:
            state = self.state[weight]
            if not state:
                state["momentum"] = torch.zeros_like(weight)
            state["momentum"].lerp_(weight.grad, 1 - group["momentum"])
            update = weight.grad.lerp(state["momentum"], group["momentum"])
            pair = (weight, update) if weight.shape[0] <= weight.shape[1] else (weight.T, update.T)
            by_shape.setdefault(pair[0].shape, []).append(pair)
        for (_, column_count), pairs in by_shape.items():
            weights, updates = zip(*pairs, strict=True)
            directions = orthogonalize(torch.stack(updates), group["iterations"])
            step_size = group["lr"] * _ADAMW_UPDATE_RMS * column_count**0.5
            for weight, direction in zip(weights, directions, strict=True):
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction, alpha=step_size)

    def _apply_adamw(self, group: dict[str, Any]) -> None:
        weights = group["params"]
        for weight in weights:
            if not (state := self.state[weight]):
                state.update(step=torch.zeros(()), mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        means, squares, steps = ([self.state[weight][key] for weight in weights] for key in ("mean", "square", "step"))
        settings: dict[str, Any] = {key: group[key] for key in ("lr", "weight_decay", "eps")}
        settings |= {"amsgrad": False, "maximize": False}
        beta1, beta2 = group["betas"]
        gradients = [weight.grad for weight in weights]
        adamw(weights, gradients, means, squares, [], steps, foreach=True, beta1=beta1, beta2=beta2, **settings)


def orthogonalize(matrices: Tensor, iterations: int) -> Tensor:
    """Move the singular values of `matrices` [N, R, C], with R <= C, towards 1 by Newton-Schulz iteration."""
    a, b, c = _QUINTIC
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-7)
    for _ in range(iterations):
        gram = x @ x.mT  # [N, R, R]
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


def _is_engine_matrix(parameter: NamedParameter) -> bool:
    return parameter.name.startswith("engine.") and parameter.tensor.dim() == 2


@hookimpl
def seqbench_optimizers() -> list[type[Optimizer]]:
    return [AdamW, Muon, SGD]
