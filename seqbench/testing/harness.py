"""The harness that builds and runs an engine on random inputs, and assertions on its outputs."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from seqbench.engine import Seq2Seq, Setup, State
from seqbench.options import Options
from seqbench.task import Shape
from seqbench.testing.results import CheckFailure
from seqbench.training.hardware import has_native_bf16

BATCH_SIZE = 5
LONG_SEQUENCE_LENGTH = 160
"""The default `length` of `seqbench.check`, which exceeds the usual chunk sizes."""
TOLERANCES = {torch.float32: 1e-4, torch.bfloat16: 2**-5}
"""Relative to the largest output. In bf16, that is 4 to 8 units in the last place."""
_INPUT_NOISE = 1e-6
"""About 8 units in the last place of fp32."""
_NOISE_MARGIN = 30
_TRAINED_TOLERANCE_FACTOR = 100
"""Large trained weights also cause systematic errors, such as cancellation in the sums of a chunked scan."""


class SampleInputs(NamedTuple):
    source: Tensor  # [B, S, D]; the padding is nonzero, as it is in training
    mask: Tensor  # [B, S]
    target: Tensor  # [B, T, D]

    def select_rows(self, rows: list[int]) -> SampleInputs:
        return SampleInputs(*(tensor[rows] for tensor in self))

    def split_target(self, boundaries: Iterable[int]) -> tuple[Tensor, ...]:
        return self.target.tensor_split([index for index in boundaries if 0 < index < self.target.shape[1]], dim=1)


@dataclass(frozen=True)
class EngineHarness:
    """One engine class, with one set of options, built for one task shape."""

    engine_class: type[Seq2Seq]
    config: Options
    setup: Setup
    device: torch.device
    training_dtypes: tuple[torch.dtype, ...] = (torch.float32,)
    """The precisions in which the leak checks run the engine, beside the fp32 of evaluation."""
    trained_engine: Seq2Seq | None = None
    """An engine to check instead of a new one."""

    @property
    def shape(self) -> Shape:
        return self.setup.shape

    @property
    def width(self) -> int:
        """The engine's actual width. An engine of fixed size, such as a pretrained one, overrides `setup.width`."""
        return self.engine.setup.width

    @cached_property
    def engine(self) -> Seq2Seq:
        """The engine in eval mode. Noise is added to near-zero weights, which would hide the paths through them."""
        if self.trained_engine is not None:
            return self.trained_engine.eval()
        engine = self.build_engine()
        for parameter in engine.parameters():
            if parameter.requires_grad and parameter.numel():
                is_matrix = parameter.dim() > 1 and parameter[0].numel() > 1
                noise_std = 0.3 * parameter[0].numel() ** -0.5 if is_matrix else 0.1
                if parameter.detach().square().mean().sqrt() < (noise_std if is_matrix else 1e-4):
                    parameter.detach().add_(torch.randn_like(parameter), alpha=noise_std)
        return engine

    def build_engine(self, seed: int = 0) -> Seq2Seq:
        """Return a new engine in eval mode, with its own initialization unchanged."""
        self.set_seed(seed)
        return self.engine_class(self.config, self.setup).to(self.device).eval()

    def replace_setup(self, **changes: Any) -> EngineHarness:
        return replace(self, setup=replace(self.setup, **changes))

    def set_seed(self, seed: int) -> None:
        if self.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def create_sample(
        self, length: int = 13, seed: int = 0, batch_size: int = BATCH_SIZE, source_length: int | None = None
    ) -> SampleInputs:
        """Return random inputs of `length` positions. N-to-M gives `source_length` of them, or half, to the source.

        The first source has no padding, and the last has one real position.
        """
        length = min(length, self.setup.max_length)
        if self.shape == Shape.N_TO_M:
            source_length = max(1, source_length or length // 2)
            target_length = max(1, length - source_length)
        else:
            source_length = target_length = length
        generator = torch.Generator().manual_seed(seed)
        source = torch.randn(batch_size, source_length, self.width, generator=generator)
        target = torch.randn(batch_size, target_length, self.width, generator=generator)
        mask = torch.arange(source_length) < torch.linspace(source_length, 1, batch_size).round()[:, None]
        return SampleInputs(source.to(self.device), mask.to(self.device), target.to(self.device))

    def compute_output(self, sample: SampleInputs, engine: Seq2Seq | None = None, seed: int = 0) -> Tensor:
        """Return the output that training uses, [B, positions, D], with zeros at padding. `seed` is set first."""
        engine = self.engine if engine is None else engine
        self.set_seed(seed)
        # A training pass may update buffers, such as running averages, which must not affect the next pass.
        buffers = [(buffer, buffer.clone()) for buffer in engine.buffers()] if engine.training else []
        output = _run_engine(engine, self.shape, *(_copy_input(tensor, engine) for tensor in sample))
        for buffer, value in buffers:
            buffer.data = value
        # Random inputs can make trained weights overflow, which is not a leak.
        return output if self.trained_engine is None else output.nan_to_num(0, 0, 0)

    def measure_tolerance(self, sample: SampleInputs, output: Tensor) -> float:
        """Return a bound on the rounding error in `output`, the fp32 result for `sample`.

        A trained recurrence can amplify rounding errors, so this measures the effect of noise of their size.
        """
        source, target = (x * (1 + _INPUT_NOISE * torch.randn_like(x)) for x in (sample.source, sample.target))
        noisy_output = self.compute_output(SampleInputs(source, sample.mask, target))
        minimum = _get_default_tolerance(output) * (1 if self.trained_engine is None else _TRAINED_TOLERANCE_FACTOR)
        return max(minimum, _NOISE_MARGIN * float((noisy_output - output).abs().max()))

    def create_initial_state(self, sample: SampleInputs) -> State:
        engine = self.engine  # built before seeding, since building consumes random numbers
        self.set_seed(0)
        if self.shape != Shape.N_TO_M:
            return None
        return engine.encode(_copy_input(sample.source, engine), sample.mask.clone()).state

    def decode_chunk(self, target: Tensor, state: State) -> tuple[Tensor, State]:
        engine = self.engine
        self.set_seed(0)
        return _decode_and_validate(engine, _copy_input(target, engine), state)

    def decode_in_chunks(self, sample: SampleInputs, boundaries: Iterable[int]) -> Tensor:
        return self.decode_from_state(sample.split_target(boundaries), self.create_initial_state(sample))

    def decode_from_state(self, chunks: Iterable[Tensor], state: State) -> Tensor:
        outputs = []
        for chunk in chunks:
            output, state = self.decode_chunk(chunk, state)
            outputs.append(output)
        output = torch.cat(outputs, 1)
        return output if self.trained_engine is None else output.nan_to_num(0, 0, 0)

    @contextmanager
    def training_mode(self) -> Iterator[None]:
        self.engine.train()
        try:
            yield
        finally:
            self.engine.eval()

    @contextmanager
    def use_dtype(self, dtype: torch.dtype) -> Iterator[None]:
        """Run as training in `dtype` does: parameters and inputs have that dtype, and buffers keep theirs.

        An exception from the engine in bf16 ends the block and is suppressed, because the "bf16" check reports it.
        """
        if dtype == torch.float32:
            yield
            return
        weights = [(parameter, parameter.data) for parameter in self.engine.parameters()]
        try:
            for parameter, weight in weights:
                parameter.data = weight.to(dtype)
            with select_bf16_kernels():
                yield
        except Exception as error:
            if isinstance(error, CheckFailure) or self.trained_engine is not None:
                raise
        finally:
            for parameter, weight in weights:
                parameter.data = weight


def select_bf16_kernels() -> AbstractContextManager[Any]:
    """Disable oneDNN on a processor without native bf16, where some of its kernels fail."""
    return torch.backends.mkldnn.flags(enabled=has_native_bf16("cpu"), allow_tf32=None, fp32_precision=None)


def assert_shape(value: Any, shape: tuple[int, ...], name: str) -> Tensor:
    """Return `value` if it is a tensor of `shape`. `name` identifies it in the failure message."""
    if not isinstance(value, Tensor) or value.shape != shape:
        actual = f"has shape {list(value.shape)}" if isinstance(value, Tensor) else f"is a {type(value).__name__}"
        raise CheckFailure(f"{name} {actual}, but must have shape {list(shape)}.")
    return value


def assert_finite(output: Tensor) -> Tensor:
    """Return `output` [B, positions, D] if it has no NaN or infinite value."""
    if len(indices := (~output.isfinite()).nonzero()):
        row, position, feature = indices[0].tolist()
        value = float(output.detach()[row, position, feature])
        raise CheckFailure(f"the output at row {row}, position {position} is {value}.")
    return output


def assert_outputs_close(expected: Tensor, actual: Tensor, condition: str, tolerance: float | None = None) -> None:
    """Compare two outputs [B, positions, D]. `condition` describes how `actual` was computed.

    `tolerance` is absolute. The default follows `TOLERANCES`.
    """
    differences = (assert_finite(actual) - assert_finite(expected)).abs()
    is_mismatch = differences.amax(2) > (tolerance or _get_default_tolerance(expected))
    if is_mismatch.any():
        position, row = is_mismatch.T.nonzero()[0].tolist()
        index = row, position, int(differences[row, position].argmax())
        raise CheckFailure(
            f"{condition}, {int(is_mismatch.sum())} of {is_mismatch.numel()} output vectors changed. The first is at "
            f"position {position} of row {row}, where {float(expected[index]):.5g} became {float(actual[index]):.5g}."
        )


def _get_default_tolerance(output: Tensor) -> float:
    return TOLERANCES.get(output.dtype, TOLERANCES[torch.float32]) * float(output.detach().abs().max())


def _copy_input(tensor: Tensor, engine: Seq2Seq) -> Tensor:
    """Return a copy that `engine` may modify. Vectors become bf16 if its parameters are."""
    is_bf16 = tensor.is_floating_point() and next(engine.parameters(), tensor).dtype == torch.bfloat16
    return tensor.to(torch.bfloat16 if is_bf16 else tensor.dtype, copy=True)


def _run_engine(engine: Seq2Seq, shape: Shape, source: Tensor, mask: Tensor, target: Tensor) -> Tensor:
    if shape == Shape.N_TO_M:
        return assert_shape(engine(source, mask, target), target.shape, "the output of forward")
    if shape == Shape.LANGUAGE_MODEL:
        return _decode_and_validate(engine, target, None)[0]
    is_padding = ~mask[:, :, None]
    encoded = engine.encode(source, mask)
    if shape == Shape.N_TO_1:
        return assert_shape(encoded.summary, (len(source), source.shape[2]), "the summary")[:, None]
    return assert_shape(encoded.features, source.shape, "features").masked_fill(is_padding, 0)


def _decode_and_validate(engine: Seq2Seq, target: Tensor, state: State) -> tuple[Tensor, State]:
    result = engine.decode(target, state)
    if not (isinstance(result, tuple) and len(result) == 2):
        raise CheckFailure(f"decode returned a {type(result).__name__}, but must return the pair (output, state).")
    return assert_shape(result[0], target.shape, "the output of decode"), result[1]
