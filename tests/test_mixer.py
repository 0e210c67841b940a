"""The Mixer adapters, and hybrid stacks."""

import pytest
import torch
from pydantic import ValidationError
from torch import nn

from seqbench.engine import Setup
from seqbench.mixer import Mixer
from seqbench.registry.loader import Registry
from seqbench.task import Shape
from seqbench.testing import check

SETUP = Setup(12, Shape.LANGUAGE_MODEL, 200)


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


class RunningMean(Mixer):
    """Its bias and its position count would both corrupt the output if it received left padding."""

    name, year, idea = "running_mean", 2000, "A running mean."

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.value = nn.Linear(setup.width, setup.width)

    def forward(self, x):
        return self.value(x).cumsum(1) / torch.ones_like(x).cumsum(1)

    def auxiliary_loss(self):
        return self.value.weight.square().mean()


def test_stateless_mixer_passes_all_checks():
    report = check(RunningMean)
    assert {result.status for result in report.results} == {"passed"}, report


def build_hybrid(name, **options):
    engine_class = Registry([RunningMean]).engines[name]
    return engine_class(engine_class.Config(**options), SETUP)


def test_hybrid_layers_cycle_through_mixers():
    engine = build_hybrid(
        "running_mean", mixers=["running_mean", {"name": "attention", "heads": 2}], layers=3, positions="rotary"
    )
    layers = [block.mixer.layer for block in engine.blocks]
    assert [layer.name for layer in layers] == ["running_mean", "attention", "running_mean"]
    assert (layers[1].config.heads, layers[1].config.positions) == (2, "rotary")
    assert engine.auxiliary_loss() == layers[0].auxiliary_loss() + layers[2].auxiliary_loss()
    assert len(build_hybrid("decoder_only", mixers=["running_mean", "mamba", "attention"]).blocks) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixers": ["mamba", "atention"]}, "Did you mean 'attention'"),
        ({"mixers": [{"name": "attention", "head": 2}]}, "Did you mean 'heads'"),
        ({"mixers": [{"name": "attention", "heads": 0}]}, "greater than 0"),
        ({"mixers": ["mamba", "attention"], "layers": 1}, "need as many layers"),
        ({"mixers": ["attention"], "state_size": 4}, "not in `mixers`"),
    ],
)
def test_invalid_or_unused_hybrid_options_are_rejected(options, message):
    with pytest.raises(ValidationError, match=message):
        build_hybrid("mamba", **options)


def test_rotary_positions_require_a_supporting_mixer():
    with pytest.raises(ValidationError, match="no mixer here applies them"):
        build_hybrid("linear_attention", positions="rotary")
