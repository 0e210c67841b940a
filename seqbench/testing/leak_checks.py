"""The checks that no output depends on later targets, on padding or on other examples, up to `setup.max_length`.

They change inputs and compare outputs, so they also find a leak that no gradient shows: through `detach`, `argmax` or
a sort. They apply to new and to trained weights.
"""

from collections.abc import Iterable
from contextlib import nullcontext
from itertools import batched

import torch
from torch import Tensor

from seqbench.engine import Seq2Seq
from seqbench.task import Shape
from seqbench.testing.harness import EngineHarness, SampleInputs, assert_outputs_close

_POSITIONS_PER_PASS = 4096
"""Limits the rows of a long sample, so that a check needs no more memory than a training step."""
_SHORT_SIDE_LENGTH = 4
"""In a long N-to-M sample, the length of the side that is not under test."""
_MAX_DECODE_CALLS = 1024
"""A mixer without a recurrent form recomputes the whole prefix in each call."""
_SUSPECT_COUNT = 2


def check_batch_invariance(harness: EngineHarness) -> None:
    sample = harness.create_sample()
    expected = _assert_row_is_independent(harness, sample)
    sample = sample.select_rows([1])
    actual = harness.compute_output(sample)
    assert_outputs_close(expected, actual, "With a batch size of 1", harness.measure_tolerance(sample, actual))


def check_batch_invariance_in_training(harness: EngineHarness) -> None:
    with harness.training_mode():
        _assert_row_is_independent(harness, harness.create_sample())


def check_causality(harness: EngineHarness) -> None:
    """Check the two configurations that a run uses: eval mode in fp32, and training mode in the training precision."""
    short_sample, long_sample = harness.create_sample(), _create_long_target(harness)
    length = long_sample.target.shape[1]
    if length < 2:
        return
    # Chunk sizes are usually powers of two, and a leak between chunks shows only at their boundary.
    cuts = {1, length // 3, 2 * length // 3 | 1, length - 1, 1 << (length - 1).bit_length() - 1}
    for dtype, is_training in [(torch.float32, False), *((dtype, True) for dtype in harness.training_dtypes)]:
        with harness.use_dtype(dtype):
            if dtype != torch.float32 or not is_training:
                suspects = _locate_suspect_cuts(harness, long_sample)
            prefix = f"In training mode{_format_dtype(dtype) or ' only'}, with" if is_training else "With"
            with harness.training_mode() if is_training else nullcontext():
                midpoint = short_sample.target.shape[1] // 2
                _assert_prefixes_unchanged(harness, short_sample, [midpoint] * len(short_sample.target), prefix)
                # A suspect takes two adjacent rows, which are perturbed in different ways.
                row_cuts = [*(cut for cut in suspects for _ in range(2)), *sorted(cuts - {0, length, *suspects})]
                row_count = min(len(row_cuts), max(1, _POSITIONS_PER_PASS // harness.setup.max_length))
                _assert_prefixes_unchanged(harness, long_sample.select_rows([0] * row_count), row_cuts, prefix)


def check_padding_invariance(harness: EngineHarness) -> None:
    samples = [harness.create_sample()]
    if harness.setup.max_length > samples[0].source.shape[1]:
        samples.append(_create_long_source(harness))
    for sample in samples:
        perturbed = sample._replace(source=_perturb_positions(sample.source, ~sample.mask, 0))
        for dtype in dict.fromkeys([torch.float32, *harness.training_dtypes]):
            with harness.use_dtype(dtype):
                condition = f"With different values in the source's padding{_format_dtype(dtype)}"
                assert_outputs_close(harness.compute_output(sample), harness.compute_output(perturbed), condition)
        expected = harness.compute_output(sample)
        tolerance = harness.measure_tolerance(sample, expected)
        for row in (len(expected) // 2, len(expected) - 1):
            source, mask, target = sample.select_rows([row])
            length = int(mask.sum())
            actual = harness.compute_output(SampleInputs(source[:, :length], mask[:, :length], target))
            condition = f"With {mask.shape[1] - length} padding positions removed from a source of length {length}"
            assert_outputs_close(expected[row : row + 1, : actual.shape[1]], actual, condition, tolerance)


def check_stepwise_decoding(harness: EngineHarness) -> None:
    sample = harness.create_sample()
    expected = harness.compute_output(sample)
    tolerance = harness.measure_tolerance(sample, expected)
    if harness.shape == Shape.N_TO_M and type(harness.engine).forward is not Seq2Seq.forward:
        actual = harness.decode_in_chunks(sample, [])
        assert_outputs_close(expected, actual, "With encode and decode instead of forward", tolerance)
    actual = harness.decode_in_chunks(sample, range(expected.shape[1]))
    assert_outputs_close(expected, actual, "With the target decoded one position at a time", tolerance)

    sample = _create_long_target(harness)
    length = sample.target.shape[1]
    boundaries = sorted({1, length // 8, length - 2, length - 1})
    expected, actual = harness.compute_output(sample), harness.decode_in_chunks(sample, boundaries)
    condition = f"With a target of length {length} split at {boundaries}"
    assert_outputs_close(expected, actual, condition, harness.measure_tolerance(sample, expected))


def _locate_suspect_cuts(harness: EngineHarness, sample: SampleInputs) -> list[int]:
    """Return the prefix lengths at which a leak is most likely, from one incremental decoding of `sample`.

    Incremental decoding cannot read later targets, so a leak at any position makes the teacher-forced pass diverge from
    it there. Rounding causes differences too, so a suspect is only evidence once a perturbation confirms it.
    """
    length = sample.target.shape[1]
    boundaries = torch.linspace(1, length - 1, min(length - 1, _MAX_DECODE_CALLS)).round().long()
    whole, incremental = harness.compute_output(sample)[0], harness.decode_in_chunks(sample, boundaries.tolist())[0]
    differences = (whole - incremental).abs().amax(1).float().cpu()  # [T]
    rounding_error = torch.finfo(whole.dtype).eps * float(whole.abs().max())
    earlier_maxima = torch.cat([torch.zeros(1), differences.cummax(0).values[:-1]])
    jumps = (differences / (earlier_maxima + rounding_error)).nan_to_num()[boundaries - 1]
    return boundaries[jumps.topk(min(_SUSPECT_COUNT, len(jumps))).indices].tolist()


def _assert_prefixes_unchanged(harness: EngineHarness, sample: SampleInputs, cuts: Iterable[int], prefix: str) -> None:
    """For each of `cuts`, perturb one row's target from that position on. `prefix` starts the evidence."""
    expected = harness.compute_output(sample)
    row_count, length, _ = sample.target.shape
    for pass_index, pass_cuts in enumerate(batched(cuts, row_count, strict=False)):
        row_cuts = torch.tensor([*pass_cuts, *[length] * (row_count - len(pass_cuts))])
        is_suffix = (torch.arange(length) >= row_cuts[:, None]).to(harness.device)
        target = _perturb_positions(sample.target, is_suffix, pass_index * row_count)
        actual = torch.where(is_suffix[:, :, None], expected, harness.compute_output(sample._replace(target=target)))
        condition = (
            f"{prefix} the target changed from position {pass_cuts[0]} on"
            if len(set(pass_cuts)) == 1
            else f"{prefix} the rows of a target of length {length} changed from positions {list(pass_cuts)} on"
        )
        assert_outputs_close(expected, actual, f"{condition}, and looking only at earlier positions")


def _perturb_positions(x: Tensor, is_perturbed: Tensor, first_index: int) -> Tensor:
    """Change `x` [B, L, D] where `is_perturbed` [B, L]. Rows are numbered from `first_index`.

    Odd rows are negated, which changes every sign and argmax. Even rows are resampled around a new mean, which
    also changes their norms, and does not cancel in an average over many positions.
    """
    is_odd = (torch.arange(len(x), device=x.device) + first_index) % 2 == 1
    generator = torch.Generator().manual_seed(2 + first_index)
    noise = (torch.randn(x.shape, generator=generator) + torch.randn(x[:, :1].shape, generator=generator)).to(x)
    return torch.where(is_perturbed[:, :, None], torch.where(is_odd[:, None, None], -x, noise), x)


def _assert_row_is_independent(harness: EngineHarness, sample: SampleInputs) -> Tensor:
    """Assert that replacing the other rows of `sample` does not change the output of row 1, and return that output."""
    other_sample = harness.create_sample(seed=1)
    other_sample.source[1], other_sample.target[1] = sample.source[1], sample.target[1]
    expected, actual = harness.compute_output(sample)[1:2], harness.compute_output(other_sample)[1:2]
    assert_outputs_close(expected, actual, "With other examples in the rest of the batch")
    return expected


def _create_long_target(harness: EngineHarness) -> SampleInputs:
    """Return one row with the longest target that `setup.max_length` allows."""
    max_length = harness.setup.max_length
    return harness.create_sample(max_length, batch_size=1, source_length=min(_SHORT_SIDE_LENGTH, max_length // 2))


def _create_long_source(harness: EngineHarness) -> SampleInputs:
    """Return three rows of the longest source, in which the last position, half, and all but the first are padding."""
    max_length = harness.setup.max_length
    sample = harness.create_sample(max_length, batch_size=3, source_length=max_length - _SHORT_SIDE_LENGTH)
    sample.mask[0, -1] = sample.mask.shape[1] == 1
    return sample


def _format_dtype(dtype: torch.dtype) -> str:
    return " in bf16" if dtype == torch.bfloat16 else ""
