"""The built-in optimizers against torch's own."""

import pytest
import torch
from seqbench.plugins.optimizers import Muon, orthogonalize

from seqbench.optimizer import NamedParameter

SHAPES = {"engine.wide": (8, 24), "engine.tall": (24, 8), "engine.bias": (8,), "ends.table": (30, 8)}


def test_orthogonalize_keeps_singular_vectors_and_equalizes_singular_values():
    matrices = torch.randn(3, 8, 24, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1, 0, 8)[:, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalize(matrices, 5) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), rtol=0, atol=1e-4)
    assert values.min() > 0.65 and values.max() < 1.25


def test_muon_matches_torch_muon_on_engine_matrices_and_adamw_elsewhere():
    torch.manual_seed(0)
    initial = {name: torch.randn(shape) for name, shape in SHAPES.items()}
    actual, expected = ({name: tensor.clone() for name, tensor in initial.items()} for _ in range(2))
    matrices, others = list(expected.values())[:2], list(expected.values())[2:]
    optimizers = [
        Muon().create(Muon.Config(), [NamedParameter(name, tensor, 0.1) for name, tensor in actual.items()], 0.01),
        torch.optim.Muon(matrices, 0.01, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, 0.01, betas=(0.9, 0.98), weight_decay=0.1),
    ]
    for _ in range(5):
        for name, shape in SHAPES.items():
            actual[name].grad = torch.randn(shape)
            expected[name].grad = actual[name].grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for name in SHAPES:  # torch iterates in bf16
        relative_error = (actual[name] - expected[name]).norm() / (expected[name] - initial[name]).norm()
        assert relative_error == pytest.approx(0, abs=0.03)
