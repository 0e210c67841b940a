"""The parallel forms of the built-in engines against their defining equations, and the size of their state."""

import ast
import re
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from seqbench.plugins import engines
from seqbench.plugins.engines.conv import GatedConvolution
from seqbench.plugins.engines.linear_attention import LinearAttention
from seqbench.plugins.engines.mamba import Mamba

from seqbench.engine import Setup
from seqbench.registry.loader import Registry
from seqbench.task import Shape

SETUP = Setup(12, Shape.LANGUAGE_MODEL, 200)


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def run_linear_attention_recurrence(layer, x):
    heads = layer.config.heads
    s = z = 0
    for token in x.unbind(1):
        q, k = (tensor.view(len(x), heads, -1) for tensor in (F.elu(layer.query_key(token)) + 1).chunk(2, -1))
        s = s + torch.einsum("bhk,bhv->bhkv", k, layer.value(token).view(len(x), heads, -1))
        z = z + k
        yield layer.output((torch.einsum("bhk,bhkv->bhv", q, s) / (q * z).sum(-1, keepdim=True)).flatten(1))


def run_mamba_recurrence(layer, u):
    kernel, weight = layer.config.kernel, layer.convolution.weight[:, 0, 0].T
    projected = F.pad(layer.project(u), (0, 0, kernel - 1, 0))
    h = 0
    for t, token in enumerate(u.unbind(1)):
        convolved = (projected[:, t : t + kernel] * weight).sum(1) + layer.convolution.bias
        x, b, c = F.silu(convolved).split(layer.split_sizes, -1)
        x, delta = x.view(len(u), layer.config.heads, -1), F.softplus(layer.step(token))
        h = (-layer.log_rate.exp() * delta).exp()[..., None, None] * h + torch.einsum("bh,bn,bhd->bhnd", delta, b, x)
        y = (torch.einsum("bn,bhnd->bhd", c, h) + layer.skip * x).flatten(1) * F.silu(layer.gate(token))
        yield layer.output(y / (y.square().mean(-1, keepdim=True) + 1e-5).sqrt() * layer.scale)


@pytest.mark.parametrize("length", [1, 5, 64, 131])
@pytest.mark.parametrize(
    ("mixer", "run_recurrence"), [(LinearAttention, run_linear_attention_recurrence), (Mamba, run_mamba_recurrence)]
)
def test_chunked_scan_matches_recurrence(mixer, run_recurrence, length):
    layer, x = mixer(mixer.Config(heads=3), SETUP), torch.randn(2, length, 12, requires_grad=True)
    actual, _ = layer(x, torch.ones(2, length, dtype=torch.bool), None)
    expected = torch.stack(list(run_recurrence(layer, x)), 1)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    output_gradient, inputs = torch.randn_like(x), [x, *layer.parameters()]
    gradients = [torch.autograd.grad(y, inputs, output_gradient, materialize_grads=True) for y in (actual, expected)]
    torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-3)


def test_gated_convolution_matches_conv1d():
    layer, x = GatedConvolution(3, SETUP), torch.randn(2, 9, 12)
    weight = layer.linear.weight.view(24, 3, 12).mT
    torch.testing.assert_close(layer(x), F.glu(F.conv1d(x.mT, weight, layer.linear.bias), 1).mT)


@pytest.mark.parametrize(
    ("name", "should_grow"), [("linear_attention", False), ("mamba", False), ("decoder_only", True)]
)
def test_only_attention_state_grows_with_length(name, should_grow):
    engine_class = Registry().engines[name]
    engine = engine_class(engine_class.Config(), SETUP)
    short_bytes, long_bytes = (engine.state_bytes(engine.decode(torch.randn(1, n, 12), None)[1]) for n in (5, 150))
    assert long_bytes > 20 * short_bytes if should_grow else long_bytes == short_bytes


def test_engines_import_only_public_modules():
    public_modules = {
        f"seqbench.{name}" for name in ("engine", "errors", "hooks", "layers", "mixer", "model", "options", "task")
    }
    imported_modules = set()
    for path in Path(engines.__file__).parent.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom):
                imported_modules.add(node.module)
            elif isinstance(node, ast.Import):
                imported_modules.update(alias.name for alias in node.names)
    assert {name for name in imported_modules if re.match(r"seqbench\.(?!plugins\.)", name)} == public_modules
