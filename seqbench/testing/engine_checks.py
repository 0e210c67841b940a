"""The conformance checks for engines: their list, and those of shapes, state, sizing, training and storage."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor

from seqbench.engine import Seq2Seq, State, StateObject
from seqbench.mixer import StatefulMixerAdapter, StatelessMixerAdapter
from seqbench.model.builder import MIN_WIDTH, build_meta_model
from seqbench.model.model import count_parameters, serialize_weights
from seqbench.task import Shape
from seqbench.testing import leak_checks
from seqbench.testing.harness import (
    BATCH_SIZE,
    LONG_SEQUENCE_LENGTH,
    EngineHarness,
    SampleInputs,
    assert_finite,
    assert_outputs_close,
    assert_shape,
    select_bf16_kernels,
)
from seqbench.testing.results import Check, CheckFailure, CheckResult, CheckSkipped, run_checks
from seqbench.torch_internals import get_tree_leaves_by_path

_DECODER_SHAPES = frozenset(shape for shape in Shape if shape.generates)
_MAX_OVERFIT_STEPS = 300
_OVERFIT_CLASS_COUNT = 4
_MAX_LISTED_NAMES = 6
_GRADIENT_TOLERANCE = 1e-3
"""Relative to the largest gradient norm."""


def check_shapes(harness: EngineHarness) -> None:
    assert_finite(harness.compute_output(harness.create_sample()))


def check_length_one(harness: EngineHarness) -> None:
    sample = SampleInputs(*(tensor[:, :1] for tensor in harness.create_sample()))
    assert_finite(harness.compute_output(sample))
    assert_finite(harness.compute_output(sample.select_rows([0])))


def check_statelessness(harness: EngineHarness) -> None:
    sample, other_sample = harness.create_sample(), harness.create_sample(seed=1)
    expected = harness.compute_output(sample)
    harness.compute_output(other_sample)
    assert_outputs_close(expected, harness.compute_output(sample), "On the same input again, with the same random seed")
    if harness.shape.generates:
        expected = harness.decode_in_chunks(sample, [1, 2])
        state, other_state = harness.create_initial_state(sample), harness.create_initial_state(other_sample)
        outputs = []
        for chunk, other_chunk in zip(sample.split_target([1, 2]), other_sample.split_target([1, 2]), strict=True):
            output, state = harness.decode_chunk(chunk, state)
            _, other_state = harness.decode_chunk(other_chunk, other_state)
            outputs.append(output)
        assert_outputs_close(expected, torch.cat(outputs, 1), "With another batch decoded in between")


def check_determinism(harness: EngineHarness) -> None:
    sample = harness.create_sample()
    expected, actual = harness.compute_output(sample), harness.compute_output(sample, seed=1)
    assert_outputs_close(expected, actual, "In eval mode, with another random seed")


def check_state_reordering(harness: EngineHarness) -> None:
    sample = harness.create_sample()
    first_chunk, *later_chunks = sample.split_target([2, 3])
    expected = harness.decode_in_chunks(sample, [2, 3])[:, first_chunk.shape[1] :]
    for rows in ([3, 0, 0, 4, 1, 3, 2], [4, 1]):
        _, state = harness.decode_chunk(first_chunk, harness.create_initial_state(sample))
        if type(harness.engine).reorder is Seq2Seq.reorder:
            _assert_state_is_batch_first(state)
        state = harness.engine.reorder(state, torch.tensor(rows, device=harness.device))
        if later_chunks:
            actual = harness.decode_from_state([chunk[rows] for chunk in later_chunks], state)
            assert_outputs_close(expected[rows], actual, f"With the state reordered to rows {rows}")


@torch.enable_grad()
def check_gradients(harness: EngineHarness) -> None:
    engine = harness.engine
    parameters = {name: parameter for name, parameter in engine.named_parameters() if parameter.requires_grad}
    sample = harness.create_sample(LONG_SEQUENCE_LENGTH)
    input_names = {Shape.N_TO_M: ["source", "target"], Shape.LANGUAGE_MODEL: ["target"]}.get(harness.shape, ["source"])
    inputs = {f"the {name}": getattr(sample, name).requires_grad_() for name in input_names}
    with harness.training_mode():
        loss = _compute_random_loss(harness.compute_output(sample), engine)
    if not loss.requires_grad:
        raise CheckFailure("the output is detached from the autograd graph.")

    tensors = parameters | inputs
    tensor_ids = {id(tensor) for tensor in tensors.values()}
    if shapes := [list(leaf.shape) for leaf in _find_graph_parameters(loss) if id(leaf) not in tensor_ids]:
        raise CheckFailure(
            f"weights of shapes {shapes[:_MAX_LISTED_NAMES]} are used but are not in `parameters()`, "
            "so the optimizer does not update them."
        )
    gradients = dict(
        zip(tensors, torch.autograd.grad(loss, list(tensors.values()), materialize_grads=True), strict=True)
    )
    if names := [name for name, gradient in gradients.items() if not gradient.isfinite().all()]:
        raise CheckFailure(f"the gradient is NaN or infinite for {_format_names(names)}.")
    if names := [name for name, gradient in gradients.items() if gradient.numel() and not gradient.any()]:
        raise CheckFailure(f"no gradient reaches {_format_names(names)}.")


def check_save_and_load(harness: EngineHarness) -> None:
    weights = serialize_weights(harness.engine)
    loaded_engine = harness.build_engine(seed=1)
    loaded_engine.load_state_dict(safetensors.torch.load(weights))
    sample = harness.create_sample()
    expected, actual = harness.compute_output(sample), harness.compute_output(sample, loaded_engine)
    assert_outputs_close(expected, actual, "With the weights loaded into a new engine")


@torch.enable_grad()
def check_bfloat16(harness: EngineHarness) -> None:
    """Run as bf16 training does: parameters and inputs are bf16, buffers keep their dtype, and there is no autocast."""
    engine, (source, mask, target) = harness.build_engine(), harness.create_sample()
    fp32_output = harness.compute_output(SampleInputs(source, mask, target), engine).detach()
    for parameter in engine.parameters():
        parameter.data = parameter.data.bfloat16()
    sample = SampleInputs(source.bfloat16().requires_grad_(), mask, target.bfloat16().requires_grad_())
    with select_bf16_kernels():
        output = assert_finite(harness.compute_output(sample, engine))
        if output.dtype != torch.bfloat16:
            raise CheckFailure(f"bf16 inputs gave an output of dtype {output.dtype}, but the head requires bf16.")
        _compute_random_loss(harness.compute_output(sample, engine.train()), engine).backward()
    if (relative_error := float((output.detach() - fp32_output).norm() / fp32_output.norm())) > 0.2:
        raise CheckFailure(f"the relative error against fp32 is {relative_error:.0%}; rounding causes a few percent.")
    if names := [name for name, p in engine.named_parameters() if p.grad is not None and not p.grad.isfinite().all()]:
        raise CheckFailure(f"the gradient is NaN or infinite for {_format_names(names)}.")


def check_width_scaling(harness: EngineHarness) -> None:
    def build_engine(width: int) -> Seq2Seq:
        return harness.engine_class(harness.config, harness.replace_setup(width=width).setup)

    parameter_counts = {}
    for width in (MIN_WIDTH, 37, 66):
        resized = harness.replace_setup(width=width)
        try:
            if resized.width != width:
                raise CheckSkipped("the engine sets its own width")
            assert_finite(resized.compute_output(resized.create_sample()))
            meta_engine = build_meta_model(build_engine, width)
        except Exception as error:
            error.add_note(f"At width {width}:")
            raise
        parameter_counts[width] = count_parameters(resized.engine)
        if (meta_count := count_parameters(meta_engine)) != parameter_counts[width]:
            raise CheckFailure(
                f"at width {width} it has {parameter_counts[width]:,} parameters, "
                f"but {meta_count:,} when it is built for the width search."
            )
    if any(larger <= smaller for smaller, larger in pairwise(parameter_counts.values())):
        raise CheckFailure(f"the parameter count does not increase with the width: {parameter_counts}.")


@torch.enable_grad()
def check_overfitting(harness: EngineHarness) -> None:
    """Fit random labels through a frozen head, so that only the engine can learn them."""
    harness = harness.replace_setup(dropout=0.0)
    engine, sample = harness.build_engine().train(), harness.create_sample(6, batch_size=4)
    if not (parameters := [parameter for parameter in engine.parameters() if parameter.requires_grad]):
        raise CheckSkipped("the engine has no trainable parameters")
    if harness.shape == Shape.N_TO_M:
        # As in training, all rows share the start token, so only the source determines the first output.
        sample.target[:, 0] = sample.target[0, 0].clone()
    loss_mask = sample.mask if harness.shape == Shape.N_TO_N else slice(None)
    head = torch.randn(_OVERFIT_CLASS_COUNT, harness.width, device=harness.device) * 2 * harness.width**-0.5
    # A pretrained engine's learning rate is chosen for thousands of steps, so it gets a lower bound.
    optimizer = torch.optim.Adam(parameters, lr=max(engine.lr, 3e-4))
    losses = []
    for step in range(_MAX_OVERFIT_STEPS):
        output = assert_finite(harness.compute_output(sample, engine, seed=step))[loss_mask]
        logits = F.linear(F.layer_norm(output, (harness.width,)), head).flatten(0, -2)
        generator = torch.Generator().manual_seed(0)
        labels = torch.randint(_OVERFIT_CLASS_COUNT, (len(logits),), generator=generator).to(head.device)
        loss = F.cross_entropy(logits, labels)
        losses.append(float(loss.detach()))
        correct_count = int((logits.argmax(1) == labels).sum())
        if correct_count == len(labels) and losses[-1] < 0.1:
            return
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(parameters, 1.0)
        optimizer.step()
    raise CheckFailure(
        f"in {_MAX_OVERFIT_STEPS} steps on one batch, the loss went from {losses[0]:.2f} to {losses[-1]:.2f}, "
        f"and {correct_count} of {len(labels)} predictions are correct."
    )


@torch.enable_grad()
def check_reference(harness: EngineHarness) -> None:
    """Compare each mixer's outputs and gradients with its `compute_reference_output`, on rows without padding."""
    adapters = {
        type(module.layer): module
        for module in harness.engine.modules()
        if isinstance(module, StatefulMixerAdapter | StatelessMixerAdapter) and has_reference(type(module.layer))
    }
    for adapter in adapters.values():
        mixer: Any = adapter.layer
        for length in dict.fromkeys([1, min(7, harness.setup.max_length), harness.setup.max_length]):
            x = torch.randn(2, length, harness.width, device=harness.device, requires_grad=True)
            expected = assert_shape(mixer.compute_reference_output(x), x.shape, "the reference output")
            actual = adapter(x, x.new_ones(x.shape[:2], dtype=torch.bool), None)[0]
            assert_outputs_close(expected.detach(), actual.detach(), f"With forward at length {length}")
            if not (expected.requires_grad and actual.requires_grad):
                continue
            tensors = {"x": x} | {name: weight for name, weight in mixer.named_parameters() if weight.requires_grad}
            cotangent = torch.randn_like(x)
            expected_gradients, actual_gradients = (
                torch.autograd.grad(output, list(tensors.values()), cotangent, materialize_grads=True)
                for output in (expected, actual)
            )
            tolerance = _GRADIENT_TOLERANCE * max(float(gradient.norm()) for gradient in expected_gradients)
            gradients = zip(tensors, expected_gradients, actual_gradients, strict=True)
            if names := [name for name, first, second in gradients if not (first - second).norm() <= tolerance]:
                raise CheckFailure(f"at length {length}, the gradient differs for {_format_names(names)}.")


def has_reference(mixer_class: type | None) -> bool:
    return hasattr(mixer_class, "compute_reference_output")


ENGINE_CHECKS = (
    Check(
        "shapes",
        check_shapes,
        "the outputs are not finite tensors of the expected shape.",
        "a size other than `setup.width`; a torch layer without `batch_first=True`; a shape in `shapes` that "
        "`__init__` does not build; a tensor created on the wrong device; or a softmax over a fully masked row.",
        preflight_category="score",
    ),
    Check(
        "length 1",
        check_length_one,
        "the engine fails at sequence length 1 or batch size 1.",
        "`squeeze()` without a dimension, which also removes a batch or length dimension of size 1; or `std` of one "
        "value.",
        depends_on=("shapes",),
        preflight_category="score",
    ),
    Check(
        "no hidden state",
        check_statelessness,
        "one call changes the output of the next.",
        "a cache, a position counter or the source stored on `self`. Return it in the state instead.",
        depends_on=("length 1",),
        preflight_category="score",
    ),
    Check(
        "determinism",
        check_determinism,
        "the output is nondeterministic in eval mode.",
        "`F.dropout` without `training=self.training`, or `scaled_dot_product_attention`, which applies `dropout_p` "
        "in eval mode too.",
        depends_on=("no hidden state",),
        preflight_category="score",
    ),
    Check(
        "batch invariance",
        leak_checks.check_batch_invariance,
        "an example's output depends on the other examples in its batch.",
        "a mean, norm or softmax over the batch dimension; a torch layer without `batch_first=True`; or a `view` "
        "where a `transpose` is needed.",
        depends_on=("determinism",),
        preflight_category="leak",
    ),
    Check(
        "causality",
        leak_checks.check_causality,
        "an output depends on later targets, so training can read its own answers.",
        "a causal mask that is missing, flipped or off by one; a convolution padded on both sides; or statistics "
        "taken along the sequence, as in BatchNorm and GroupNorm.",
        depends_on=("batch invariance",),
        shapes=_DECODER_SHAPES,
        preflight_category="leak",
    ),
    Check(
        "padding invariance",
        leak_checks.check_padding_invariance,
        "an example's output depends on its padding.",
        "an ignored or inverted mask (True means real); a mean or a last position that includes padding; or, in a "
        "Mixer, a bias or a counter that updates the state at padding positions.",
        depends_on=("batch invariance", "causality"),
        shapes=frozenset(Shape) - {Shape.LANGUAGE_MODEL},
        preflight_category="leak",
    ),
    Check(
        "stepwise equals whole",
        leak_checks.check_stepwise_decoding,
        "incremental decoding does not match the training pass.",
        "a position index that restarts or is off by one after the cache; state that is not returned for the next "
        "call; or `is_causal=True` with a KV cache, which aligns the mask with the first key instead of the last.",
        depends_on=("causality",),
        shapes=_DECODER_SHAPES,
        preflight_category="leak",
    ),
    Check(
        "state reordering",
        check_state_reordering,
        "beam search cannot select batch rows of the state.",
        "a state that is not batch-first, such as `nn.LSTM`'s [layers, B, D] or a time-first cache; or a state in a "
        "custom class. Use tuples, lists or dicts of [B, ...] tensors, or override `reorder`.",
        depends_on=("batch invariance",),
        shapes=_DECODER_SHAPES,
        preflight_category="score",
    ),
    Check(
        "batch invariance in training",
        leak_checks.check_batch_invariance_in_training,
        "in training mode, an example's output depends on the other examples in its batch.",
        "BatchNorm, whose statistics also include padding. Use LayerNorm.",
        depends_on=("batch invariance",),
    ),
    Check(
        "gradients",
        check_gradients,
        "a parameter or an input does not get a finite, nonzero gradient.",
        "an unused layer (build only what `setup.shape` needs); layers in a Python list instead of an "
        "`nn.ModuleList`; a `detach`; or, for NaN, a square root, logarithm or `where` at a masked position.",
        depends_on=("no hidden state",),
    ),
    Check(
        "save and load",
        check_save_and_load,
        "the state dict does not restore the trained model.",
        "a random tensor in an ordinary attribute (use `register_buffer`), or layers in a Python list.",
        depends_on=("determinism",),
    ),
    Check(
        "bf16",
        check_bfloat16,
        "the engine fails with bf16 parameters and inputs, which most runs train in.",
        "a new tensor or a buffer that is fp32. Use `x.new_zeros(...)` or `.to(x.dtype)`; compute long sums and FFTs "
        "in fp32, and cast the result back.",
        depends_on=("determinism",),
        preflight_category="bf16",
    ),
    Check(
        "width dial",
        check_width_scaling,
        f"the engine cannot be sized to a parameter budget: every width of at least {MIN_WIDTH} must work.",
        "a size that ignores `setup.width`, or a width that must be divisible by the head count. Project to "
        "heads × head size.",
        depends_on=("shapes",),
    ),
    Check(
        "overfitting",
        check_overfitting,
        "the engine cannot overfit a single batch.",
        "an initialization that makes activations saturate or vanish, or an `lr` that is far too high.",
        depends_on=("gradients",),
    ),
)


TRAINED_ENGINE_CHECKS = [
    check for check in ENGINE_CHECKS if check.name in ("batch invariance", "causality", "padding invariance")
]

REFERENCE_CHECK = Check(
    "reference",
    check_reference,
    "the mixer's `forward` does not compute the same as its `compute_reference_output`.",
    "a state that is lost between chunks; a last chunk that is shorter than the others; or a custom backward pass.",
    depends_on=("length 1",),
)


def list_engine_checks(engine_class: type[Seq2Seq]) -> list[Check]:
    return [*ENGINE_CHECKS, *([REFERENCE_CHECK] if has_reference(getattr(engine_class, "mixer", None)) else [])]


def run_engine_checks(harness: EngineHarness, checks: Iterable[Check]) -> list[CheckResult]:
    """Run the `checks` that apply to the shape of `harness`, with TF32 disabled, and restore torch's RNG state."""
    device = harness.device
    applicable_checks = [check for check in checks if harness.shape in check.shapes]
    with (
        torch.random.fork_rng([] if device.type == "cpu" else [device.index or 0], device_type=device.type),
        torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False),
        torch.no_grad(),
    ):
        return list(run_checks(applicable_checks, harness, harness.shape))


def _assert_state_is_batch_first(state: State) -> None:
    for path, leaf in get_tree_leaves_by_path(state).items():
        if isinstance(leaf, Tensor):
            if leaf.shape[:1] != (BATCH_SIZE,):
                raise CheckFailure(
                    f"state{path} has shape {list(leaf.shape)}, but its first dimension must be the batch size, "
                    f"{BATCH_SIZE}."
                )
        elif not isinstance(leaf, StateObject) and any(
            isinstance(value, Tensor) for value in getattr(leaf, "__dict__", {}).values()
        ):
            raise CheckFailure(
                f"state{path} is a {type(leaf).__name__}, whose tensors the default `reorder` does not traverse."
            )


def _compute_random_loss(output: Tensor, engine: Seq2Seq) -> Tensor:
    """Return a random projection of `output`. An unweighted sum has zero gradient through a final layer norm."""
    loss = (output * torch.randn_like(output)).sum()
    return loss if (auxiliary_loss := engine.auxiliary_loss()) is None else loss + auxiliary_loss


def _find_graph_parameters(loss: Tensor) -> Iterator[Tensor]:
    """Yield each `nn.Parameter` in the autograd graph of `loss`."""
    visited, stack = set(), [loss.grad_fn]
    while stack:
        if (node := stack.pop()) is not None and node not in visited:
            visited.add(node)
            stack += [input_node for input_node, _ in node.next_functions]
            if isinstance(leaf := getattr(node, "variable", None), torch.nn.Parameter):
                yield leaf


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
