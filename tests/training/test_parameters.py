"""The optimizer step on flat parameters."""

import copy

import pytest
import torch
from seqbench.plugins.optimizers import AdamW
from torch import nn

from seqbench.layers import Linear
from seqbench.training.parameters import DTYPES, FlatParameters


@pytest.mark.parametrize("concatenate", [True, False])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-7), ("bf16", 1e-3)])
def test_flat_parameters_match_torch_adamw(precision, tolerance, concatenate):
    torch.manual_seed(0)
    actual = nn.Sequential(Linear(4, 9), nn.LayerNorm(9), Linear(9, 3))
    expected = copy.deepcopy(actual)
    weights = FlatParameters(actual, DTYPES[precision])
    flat_optimizer = AdamW().create(AdamW.Config(), weights.list_optimizer_parameters(0.5, concatenate), 0.01)
    groups = [{"params": [p], "weight_decay": 0.5 * (p.dim() == 2)} for p in expected.parameters()]
    optimizer = torch.optim.AdamW(groups, lr=0.01, betas=(0.9, 0.98))
    for scale in (1, 0.01, 5, 0.1):
        x = torch.randn(64, 4)
        weights.clear_gradients()
        (scale * actual(x.to(actual[0].weight.dtype)).float().square().mean()).backward()
        weights.gather_gradients()
        weights.clip_gradient(0.3)
        flat_optimizer.step()
        weights.refresh_working_copy()
        optimizer.zero_grad()
        (scale * expected(x).square().mean()).backward()
        nn.utils.clip_grad_norm_(expected.parameters(), 0.3)
        optimizer.step()
    with weights.use_master_weights():
        errors = [(a - b).flatten() for a, b in zip(actual.parameters(), expected.parameters(), strict=True)]
    assert torch.cat(errors).abs().mean() < tolerance  # each weight has moved by about 0.03
