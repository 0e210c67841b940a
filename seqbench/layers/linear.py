"""Linear layers and matrix multiplication."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from seqbench.layers.modes import are_fast_paths_disabled
from seqbench.torch_internals import pack_onednn_weight, run_onednn_linear

# torch dispatches fp32 matmuls to MKL, which does not use AVX-512 on AMD processors. oneDNN, which torch also ships, is
# twice as fast there, once a matmul is large enough to amortize the call overhead.
_ONEDNN_CAPABILITY = torch.backends.cpu.get_cpu_capability() if torch.backends.mkldnn.is_available() else None
_ONEDNN_ENABLED = _ONEDNN_CAPABILITY == "AVX512"
_MIN_ONEDNN_MULTIPLICATIONS = 4_000_000


class Linear(nn.Linear):
    """`nn.Linear` with Glorot initialization and the fast path of `apply_linear`.

    Args:
        inputs: The number of input features.
        outputs: The number of output features.
        bias: Whether to add a bias, which is initialized to zero.
    """

    def __init__(self, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__(inputs, outputs, bias)
        if outputs > inputs:
            # A weight's gradient is computed in the weight's memory layout. In column-major order, the operand that
            # must be transposed is the smaller one. The shape stays [outputs, inputs].
            self.weight = nn.Parameter(torch.empty(inputs, outputs).T)
            self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(self, input: Tensor) -> Tensor:
        return apply_linear(input, self.weight, self.bias)


def apply_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear`, with oneDNN where that is faster.

    Args:
        x: [..., K].
        weight: [N, K].
        bias: [N], or None.
    """
    if not _should_use_onednn(x, weight):
        return F.linear(x, weight, bias)
    rows = x.flatten(0, -2)
    if torch.is_grad_enabled():
        return _OneDNNLinear.apply(rows, weight, bias).unflatten(0, x.shape[:-1])
    return run_onednn_linear(pad_rows(rows), weight, bias)[: len(rows)].unflatten(0, x.shape[:-1])


def create_packed_linear(weight: Tensor, bias: Tensor | None, row_count: int) -> Callable[[Tensor], Tensor]:
    """Return `apply_linear` as a function of inputs [about `row_count` or fewer, K], for many calls without gradients.

    For a weight as wide as a vocabulary, oneDNN with a prepacked copy is faster than MKL even without AVX-512.
    """
    is_large_fp32 = weight.dtype is torch.float32 and row_count * weight.numel() >= _MIN_ONEDNN_MULTIPLICATIONS
    if not (is_large_fp32 and weight.is_cpu and _ONEDNN_CAPABILITY in ("AVX2", "AVX512")) or are_fast_paths_disabled():
        return lambda x: apply_linear(x, weight, bias)
    packed_weight = pack_onednn_weight(weight, row_count)
    return lambda x: run_onednn_linear(pad_rows(x) if _ONEDNN_ENABLED else x, packed_weight, bias)[: len(x)]


def pad_rows(x: Tensor) -> Tensor:
    """Round the row count of `x` [N, K] up with zero rows: to a multiple of 16, or by at most an eighth if N is large.

    oneDNN compiles a kernel for each shape, which takes longer than a small matmul. Rounding limits the shape count.
    """
    padding = -len(x) % max(16, 2 ** (len(x).bit_length() - 4))
    return F.pad(x, (0, 0, 0, padding)) if padding else x


def multiply_matrices(a: Tensor, b: Tensor) -> Tensor:
    """Compute `a @ b` for two matrices, with oneDNN where that is faster."""
    return _OneDNNLinear.apply(a, b.T, None) if _should_use_onednn(a, b.T) else a @ b


def sum_outer_products(a: Tensor, b: Tensor) -> Tensor:
    """Compute `a.T @ b` [P, Q] for `a` [N, P] and `b` [N, Q], which is the form of every weight gradient."""
    if a.dtype is torch.float32 and a.shape[1] > b.shape[1]:
        return multiply_matrices(b.T, a).T  # oneDNN copies a transposed left operand, so transpose the smaller one
    return multiply_matrices(a.T, b)


def _should_use_onednn(x: Tensor, weight: Tensor) -> bool:
    is_large_fp32 = x.dtype is torch.float32 and x.numel() * weight.shape[0] >= _MIN_ONEDNN_MULTIPLICATIONS
    return is_large_fp32 and _ONEDNN_ENABLED and x.is_cpu and x.dim() > 1 and not are_fast_paths_disabled()


class _OneDNNLinear(torch.autograd.Function):
    """Adds a backward pass to `run_onednn_linear`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return run_onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        needs_x_grad, needs_weight_grad, needs_bias_grad = ctx.needs_input_grad
        return (
            multiply_matrices(grad, weight) if needs_x_grad else None,
            sum_outer_products(grad, x) if needs_weight_grad else None,
            grad.sum(0) if needs_bias_grad else None,
        )


class DeferredGradientMatmul:
    """A callable that computes `x @ matrix` at each step of a loop.

    Autograd would compute and accumulate a gradient of the whole matrix at every step. This saves the inputs of all
    steps and computes that gradient in one matmul.

    Args:
        matrix: [K, N], for inputs [row_count, K]; or [B, K, N], for inputs [B, row_count, K].
        step_count: The maximum number of calls.
        row_count: The number of rows in each input.
    """

    def __init__(self, matrix: Tensor, step_count: int, row_count: int) -> None:
        self.matrix = matrix
        self.inputs: list[Tensor] = []
        self.zero_addends: tuple[Tensor, ...] = ()
        if matrix.requires_grad and torch.is_grad_enabled() and not are_fast_paths_disabled():
            self.zero_addends = _GradientCollector.apply(matrix, self.inputs, step_count, row_count)
            self.matrix = matrix.detach()
            self.add_product = torch.addmm if matrix.dim() == 2 else torch.baddbmm

    def __call__(self, x: Tensor) -> Tensor:
        if not self.zero_addends:
            return apply_linear(x, self.matrix.T) if self.matrix.dim() == 2 else x @ self.matrix
        zeros = self.zero_addends[len(self.inputs)]
        self.inputs.append(x.detach())
        return self.add_product(zeros, x, self.matrix)


class _GradientCollector(torch.autograd.Function):
    """Returns a zero tensor to add to each step's product, so one backward call receives every product's gradient."""

    @staticmethod
    def forward(ctx: Any, matrix: Tensor, inputs: list[Tensor], step_count: int, row_count: int) -> tuple[Tensor, ...]:
        ctx.inputs = inputs
        zeros = matrix.new_zeros(*matrix.shape[:-2], row_count, matrix.shape[-1])
        return tuple(zeros.detach() for _ in range(step_count))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        inputs, grad = torch.cat(ctx.inputs, -2), torch.cat(grads[: len(ctx.inputs)], -2)
        return sum_outer_products(inputs, grad) if grad.dim() == 2 else inputs.mT @ grad, None, None, None
