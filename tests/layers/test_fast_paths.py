"""Each fast path against its torch reference implementation, and the Transformer's layers against torch's."""

import math
from contextlib import nullcontext

import pytest
import torch
import torch.nn.functional as F
from seqbench.plugins.engines.gru import GRUCell
from seqbench.plugins.engines.lstm import LSTMCell
from seqbench.plugins.engines.rnn import TanhCell
from seqbench.plugins.engines.rnn_attention import RNNAttention
from seqbench.plugins.engines.transformer import Transformer
from torch import nn

from seqbench import layers
from seqbench.engine import Setup
from seqbench.layers.linear import create_packed_linear
from seqbench.model.model import compute_linear_cross_entropy
from seqbench.task import Shape
from seqbench.torch_internals import run_onednn_linear


@pytest.fixture(autouse=True)
def _set_seed():
    torch.manual_seed(0)


def create_leaf_tensors(*shapes):
    return [torch.randn(shape, requires_grad=True) for shape in shapes]


def create_mask(*lengths):
    return torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]


def assert_values_and_gradients_close(actual, expected, inputs, tolerance=1e-4):
    """Compare the values, and the gradients of `inputs`. `tolerance` is relative to each tensor's largest element."""
    output_gradient = torch.randn_like(expected)
    gradients = [torch.autograd.grad(y.float(), inputs, output_gradient) for y in (actual, expected)]
    for a, b in [(actual.float(), expected), *zip(*gradients, strict=True)]:
        torch.testing.assert_close(a, b, rtol=0, atol=tolerance * max(1e-3, float(b.detach().abs().max())))


@pytest.fixture
def onednn_calls(monkeypatch):
    """Enable the oneDNN path on any CPU, and return a list that receives the input shape of each kernel call."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("torch was built without oneDNN")
    input_shapes = []

    def record_call(x, weight, bias):
        input_shapes.append(x.shape)
        return run_onednn_linear(x, weight, bias)

    monkeypatch.setattr("seqbench.layers.linear._ONEDNN_ENABLED", True)
    monkeypatch.setattr("seqbench.layers.linear.run_onednn_linear", record_call)
    return input_shapes


@pytest.mark.parametrize(("input_size", "output_size"), [(96, 300), (300, 96)])
def test_onednn_linear_matches_torch(onednn_calls, input_size, output_size):
    layer, (x,) = layers.Linear(input_size, output_size), create_leaf_tensors((20, 30, input_size))
    nn.init.normal_(layer.bias)
    expected = F.linear(x, layer.weight, layer.bias)
    assert_values_and_gradients_close(layer(x), expected, [x, *layer.parameters()])
    assert len(onednn_calls) == 3  # the output, the input gradient and the weight gradient
    with torch.no_grad():
        torch.testing.assert_close(layer(x), expected, atol=1e-4, rtol=1e-4)
    assert onednn_calls[3][0] > 20 * 30  # inference pads the rows


def test_onednn_linear_accepts_strided_tensors(onednn_calls):
    x, weight = create_leaf_tensors((400, 2, 128), (2, 256, 128))
    assert_values_and_gradients_close(
        layers.apply_linear(x[:, 0], weight[1, ::2]), F.linear(x[:, 0], weight[1, ::2]), [x, weight]
    )
    assert len(onednn_calls) == 3


@pytest.mark.parametrize("has_bias", [False, True])
@pytest.mark.parametrize("pads_rows", [False, True])
def test_packed_linear_matches_torch(monkeypatch, has_bias, pads_rows):
    monkeypatch.setattr("seqbench.layers.linear._ONEDNN_ENABLED", pads_rows)
    layer = layers.Linear(32, 2001, has_bias).requires_grad_(False)
    if has_bias:
        nn.init.normal_(layer.bias)
    apply_layer = create_packed_linear(layer.weight, layer.bias, row_count=100)
    for x in (torch.randn(100, 32), torch.randn(1, 32)):
        torch.testing.assert_close(apply_layer(x), F.linear(x, layer.weight, layer.bias))


def test_tanh_matches_torch():
    x = torch.linspace(-30, 30, 1001, requires_grad=True)
    assert_values_and_gradients_close(layers.tanh(x), x.tanh(), [x], 1e-6)


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
def test_fused_cross_entropy_matches_torch(smoothing, dtype, tolerance):
    hidden, weight = create_leaf_tensors((1100, 16), (4000, 16))
    labels = torch.randint(4000, (1100,))
    actual = compute_linear_cross_entropy(hidden.to(dtype), (weight / 4 + 0.1).to(dtype), None, labels, smoothing)
    expected = F.cross_entropy(hidden @ (weight / 4 + 0.1).T, labels, label_smoothing=smoothing)
    assert_values_and_gradients_close(actual, expected, [hidden, weight], tolerance)


def test_dropout_masks_are_independent_unbiased_and_seeded():
    dropout, x = layers.Dropout(0.25), torch.ones(200_000, requires_grad=True)
    first, second = dropout(x), dropout(x)
    assert first.unique().tolist() == pytest.approx([0, 4 / 3])
    assert first.mean().item() == pytest.approx(1, abs=0.01)
    assert ((first == 0) & (second == 0)).float().mean().item() == pytest.approx(0.25**2, abs=0.005)
    assert torch.equal(torch.autograd.grad(first.sum(), x)[0], first)
    torch.manual_seed(0)
    assert torch.equal(dropout(x, residual=x), first + 1)
    assert dropout.eval()(x) is x


@pytest.mark.parametrize(("query_length", "key_length"), [(7, 7), (1, 7), (3, 7), (20, 20), (80, 80), (3, 80), (1, 80)])
@pytest.mark.parametrize("causal", [False, True])
def test_attention_matches_torch(query_length, key_length, causal):
    q, k, v = create_leaf_tensors((2, 3, query_length, 6), (2, 3, key_length, 6), (2, 3, key_length, 6))
    mask = create_mask(key_length, key_length - 2).flip(1)
    attention_mask = mask[:, None, None].expand(2, 1, query_length, key_length)
    if causal:
        attention_mask = attention_mask.tril(key_length - query_length)
    is_real = mask[:, None, -query_length:, None]
    actual = layers.compute_attention(q, layers.KVCache(k, v, mask), causal=causal)
    assert actual.isfinite().all()
    assert_values_and_gradients_close(
        actual * is_real, F.scaled_dot_product_attention(q, k, v, attention_mask) * is_real, [q, k, v]
    )


def test_long_attention_saves_no_quadratic_tensor():
    length, sizes = 1024, []
    q, k, v = create_leaf_tensors(*[(2, 2, length, 8)] * 3)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        layers.compute_attention(q, layers.KVCache(k, v, create_mask(length, 900).flip(1)), causal=True)
    assert max(sizes) < length**2 / 8


def test_sinusoid_table_matches_formula():
    table = layers.create_sinusoid_table(50, 10)
    assert table[37, 4].item() == pytest.approx(math.sin(37 / 10_000**0.4), abs=1e-5)
    assert table[37, 5].item() == pytest.approx(math.cos(37 / 10_000**0.4), abs=1e-5)


def test_rotary_scores_depend_only_on_relative_position():
    q, k = torch.randn(2, 1, 1, 16)

    def compute_score(i, j):
        return float((layers.apply_rotary_embedding(q, 8, i) * layers.apply_rotary_embedding(k, 8, j)).sum())

    assert compute_score(9, 4) == pytest.approx(compute_score(305, 300), abs=1e-3)
    assert compute_score(9, 4) != pytest.approx(compute_score(9, 5), abs=1e-2)


@pytest.mark.parametrize(("cell_class", "torch_class"), [(TanhCell, nn.RNN), (LSTMCell, nn.LSTM), (GRUCell, nn.GRU)])
@pytest.mark.parametrize("use_fast_paths", [True, False])
def test_recurrent_cells_match_torch_on_packed_sequences(cell_class, torch_class, use_fast_paths):
    model = layers.RecurrentStack(cell_class, 6, 8, layer_count=2, dropout=0, bidirectional=True)
    reference = torch_class(6, 4, num_layers=2, bidirectional=True, batch_first=True)
    weights = {}
    for cells, suffix in ((model.cells, ""), (model.backward_cells, "_reverse")):
        for index, cell in enumerate(cells):
            tensors = cell.input.weight, cell.hidden.weight, cell.input.bias, torch.zeros_like(cell.input.bias)
            names = (f"{name}_l{index}{suffix}" for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh"))
            weights |= dict(zip(names, tensors, strict=True))
    (x,), mask = create_leaf_tensors((3, 5, 6)), create_mask(5, 3, 1)

    packed = nn.utils.rnn.pack_padded_sequence(x, [5, 3, 1], batch_first=True)
    output, final_state = torch.func.functional_call(reference, weights, (packed,))
    expected = nn.utils.rnn.pad_packed_sequence(output, batch_first=True)[0]
    with nullcontext() if use_fast_paths else layers.disable_fast_paths():
        features, summary = model.encode_sequence(x, mask)
    torch.testing.assert_close(
        summary, torch.cat(list((final_state[0] if cell_class is LSTMCell else final_state)[-2:]), 1)
    )
    assert_values_and_gradients_close(features * mask[:, :, None], expected, [x, *model.parameters()])


@pytest.mark.parametrize("score", ["multiplicative", "additive"])
@pytest.mark.parametrize("input_feeding", [False, True])
def test_recurrent_attention_matches_reference_path(score, input_feeding):
    config = RNNAttention.Config(score=score, input_feeding=input_feeding, layers=2)
    engine = RNNAttention(config, Setup(10, Shape.N_TO_M, 20))
    (source, target), mask = create_leaf_tensors((3, 5, 10), (3, 4, 10)), create_mask(5, 3, 1)
    with layers.disable_fast_paths():
        expected = engine(source, mask, target)
    assert_values_and_gradients_close(engine(source, mask, target), expected, [source, target, *engine.parameters()])


@pytest.mark.parametrize("norm", ["pre", "post"])
def test_transformer_layers_match_torch(norm):
    model = Transformer(Transformer.Config(layers=1, norm=norm), Setup(16, Shape.N_TO_M, 20))
    for parameter in model.parameters():
        nn.init.normal_(parameter, std=0.3)
    arguments = {"dim_feedforward": 64, "dropout": 0, "batch_first": True, "norm_first": norm == "pre"}
    (source, target), mask = create_leaf_tensors((2, 5, 16), (2, 4, 16)), create_mask(5, 3)

    def map_weights(attentions, residuals, feed_forward):
        weights = {}
        for name, (input_weight, attention) in attentions.items():
            weights |= {f"{name}.in_proj_weight": input_weight, f"{name}.in_proj_bias": torch.zeros(48)}
            weights |= {f"{name}.out_proj.weight": attention.output.weight, f"{name}.out_proj.bias": torch.zeros(16)}
        modules = {
            f"norm{index}": r.before or r.after for index, r in enumerate([*residuals, feed_forward.residual], 1)
        }
        modules |= {"linear1": feed_forward.expand, "linear2": feed_forward.contract}
        return weights | {
            f"{name}.{key}": p for name, module in modules.items() for key, p in module.named_parameters()
        }

    block = model.encoder.layers[0]
    weights = map_weights(
        {"self_attn": (block.mixer.project.weight, block.mixer)}, [block.residual], block.feed_forward
    )
    reference = nn.TransformerEncoderLayer(16, 4, **arguments)
    expected = torch.func.functional_call(reference, weights, (source, None, ~mask), strict=True)
    assert_values_and_gradients_close(block(source, mask)[0], expected, [source, *block.parameters()])

    layer = model.decoder[0]
    self_attention, cross_attention = layer.self_attention, layer.cross_attention
    attentions = {
        "self_attn": (self_attention.project.weight, self_attention),
        "multihead_attn": (
            torch.cat([cross_attention.query.weight, cross_attention.key_value.weight]),
            cross_attention,
        ),
    }
    weights = map_weights(attentions, [layer.self_residual, layer.cross_residual], layer.feed_forward)
    masks = {"tgt_mask": torch.ones(4, 4, dtype=torch.bool).triu(1), "memory_key_padding_mask": ~mask}
    reference = nn.TransformerDecoderLayer(16, 4, **arguments)
    expected = torch.func.functional_call(reference, weights, (target, source), masks, strict=True)
    actual = layer(target, cross_attention.memorise(source, mask), None)[0]
    assert_values_and_gradients_close(actual, expected, [source, target, *layer.parameters()])


def test_fused_lstm_passes_contiguous_weights(monkeypatch):
    """cuDNN calls `view_as` on each weight, which raises for any other layout."""
    weights, lstm = [], torch.lstm
    monkeypatch.setattr(torch, "lstm", lambda x, state, *rest: weights.extend(rest[0]) or lstm(x, state, *rest))
    LSTMCell(6, 8)(torch.randn(2, 3, 6))
    assert [weight.is_contiguous() for weight in weights] == [True] * 4
