"""A model's parameters and gradients in flat fp32 buffers, which the optimizer updates."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from seqbench.optimizer import NamedParameter
from seqbench.torch_internals import copy_tensors

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16}


class FlatParameters:
    """Makes each parameter of `model` a view of one buffer, so that clipping and updating are a few large operations.

    The optimizer always updates fp32 master weights. With `dtype` bf16, the model computes with a rounded copy that is
    refreshed once a step, which is much cheaper than autocast's casts around every operation.
    """

    def __init__(self, model: nn.Module, dtype: torch.dtype) -> None:
        trainable = [(name, parameter) for name, parameter in model.named_parameters() if parameter.requires_grad]
        trainable.sort(key=lambda item: item[1].dim() < 2)  # matrices first: only they get weight decay
        self.names = [name for name, _ in trainable]
        self.parameters = [parameter for _, parameter in trainable]
        frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
        self.master = self.parameters[0].new_empty(sum(p.numel() for p in self.parameters), dtype=torch.float32)
        copy_tensors(self._split_buffer(self.master), [p.detach() for p in self.parameters])
        self.working = self.master.to(dtype)
        self.gradient = torch.zeros_like(self.master)
        self._gradient_views = self._split_buffer(self.gradient)
        self._all_parameters = self.parameters + frozen
        self._master_views = self._split_buffer(self.master) + [p.data for p in frozen]
        self._working_views = self._split_buffer(self.working) + [p.data.to(dtype) for p in frozen]
        self._assign_data(self._working_views)

    def list_optimizer_parameters(self, weight_decay: float, concatenate: bool) -> list[NamedParameter]:
        """Return views of the master weights: one for each parameter or, if `concatenate`, for each weight decay."""
        if concatenate:
            size = sum(p.numel() for p in self.parameters if p.dim() >= 2)
            names, decays = ["matrices", "vectors"], [weight_decay, 0.0]
            tensors, gradients = ([buffer[:size], buffer[size:]] for buffer in (self.master, self.gradient))
        else:
            names, decays = self.names, [weight_decay if p.dim() >= 2 else 0.0 for p in self.parameters]
            tensors, gradients = self._split_buffer(self.master), self._gradient_views
        for tensor, gradient in zip(tensors, gradients, strict=True):
            tensor.grad = gradient
        return [NamedParameter(*fields) for fields in zip(names, tensors, decays, strict=True)]

    def gather_gradients(self) -> None:
        """Copy the model's gradients to the flat buffer. That of an unused parameter is zero."""
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        copy_tensors(self._gradient_views, gradients)

    def clear_gradients(self) -> None:
        for parameter in self.parameters:
            parameter.grad = None

    def clip_gradient(self, max_norm: float) -> None:
        self.gradient *= (max_norm * self.gradient.dot(self.gradient).rsqrt()).clamp_(max=1)

    def refresh_working_copy(self) -> None:
        if self.working is not self.master:
            self.working.copy_(self.master)

    @contextmanager
    def use_master_weights(self) -> Iterator[None]:
        """Give the model its fp32 weights within the context, for validation and saving."""
        self.restore_master_weights()
        try:
            yield
        finally:
            self._assign_data(self._working_views)

    def restore_master_weights(self) -> None:
        """Leave the model with its fp32 weights."""
        self._assign_data(self._master_views)

    def _split_buffer(self, buffer: Tensor) -> list[Tensor]:
        """Return each parameter's view of `buffer`. A column-major matrix stays column-major."""
        parts = buffer.split([p.numel() for p in self.parameters])
        return [
            part.view(p.T.shape).T if p.dim() == 2 and not p.is_contiguous() else part.view(p.shape)
            for part, p in zip(parts, self.parameters, strict=True)
        ]

    def _assign_data(self, tensors: list[Tensor]) -> None:
        for parameter, tensor in zip(self._all_parameters, tensors, strict=True):
            parameter.data = tensor
