"""Planted leaks that need a long sequence, bf16 or trained weights, and correct engines that round differently."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import seqbench
from seqbench.engine import Setup
from seqbench.errors import InputError
from seqbench.execution.preflight import PreflightError
from seqbench.mixer import Mixer, create_mixer_engine
from seqbench.registry.loader import Registry
from seqbench.store import files
from seqbench.store.reading import read_results
from seqbench.task import Dataset, Example, Shape, Task, Tokens
from seqbench.testing import parametrize_with_checks
from seqbench.testing.engine_checks import ENGINE_CHECKS, TRAINED_ENGINE_CHECKS, run_engine_checks
from seqbench.testing.harness import EngineHarness

LEAK_CHECKS = [check for check in ENGINE_CHECKS if check.preflight_category == "leak"]
CPU = torch.device("cpu")


def shift_left(x):
    return F.pad(x[:, 1:], (0, 0, 0, 1))


def get_positions(x):
    return torch.arange(x.shape[1])[:, None]


def create_mixer(compute_update):
    class Planted(Mixer):
        name, year, idea, lr = "planted", 2000, "A test fixture.", 0.05
        shapes = frozenset({Shape.LANGUAGE_MODEL})

        def __init__(self, config, setup):
            super().__init__(config, setup)
            self.linear = nn.Linear(setup.width, setup.width)
            self.gate = nn.Parameter(torch.tensor(-0.2))

        def forward(self, x):
            return self.linear(x + compute_update(self, x))

    return Planted


def list_failures(engine_class, length, shape=Shape.LANGUAGE_MODEL, dtype=torch.float32, transform=None, **options):
    if issubclass(engine_class, Mixer):
        engine_class = create_mixer_engine(engine_class, {})
    config, setup = engine_class.Config(**options), Setup(16, shape, length, 0.1)
    torch.manual_seed(0)
    trained_engine = transform(engine_class(config, setup)) if transform else None
    harness = EngineHarness(engine_class, config, setup, CPU, (dtype,), trained_engine)
    checks = TRAINED_ENGINE_CHECKS if transform else LEAK_CHECKS
    return [result for result in run_engine_checks(harness, checks) if result.status == "failed"]


def leak_past_256(mixer, x):
    return shift_left(x) * (get_positions(x) >= 256)


def leak_in_bf16(mixer, x):
    return shift_left(x) * (x.dtype == torch.bfloat16)


def leak_through_trained_gate(mixer, x):
    """The gate is exactly 0 or 1, and no gradient flows through the leak."""
    return shift_left(x).detach() * (mixer.gate > 0)


LEAKS = {
    "past position 256": leak_past_256,
    "at one position": lambda mixer, x: shift_left(x) * (get_positions(x) == 277),
    "between two distant positions": lambda mixer, x: x[:, -1:] * (get_positions(x) == 270),
    "detached": lambda mixer, x: leak_past_256(mixer, x).detach(),
    "sign": lambda mixer, x: (shift_left(x)[..., :1] > 0) * (get_positions(x) == 263),
    "argmax": lambda mixer, x: F.one_hot(shift_left(x).argmax(2), x.shape[2]) * (get_positions(x) == 263),
    "training mode": lambda mixer, x: leak_past_256(mixer, x) * mixer.training,
}


@pytest.mark.parametrize("name", LEAKS)
def test_long_range_leak_fails_causality_only_at_its_length(name):
    mixer = create_mixer(LEAKS[name])
    assert [result.check.name for result in list_failures(mixer, 290, layers=1)] == ["causality"]
    assert not list_failures(mixer, 20, layers=1)


def test_bf16_leak_at_one_position_fails_only_in_bf16():
    mixer = create_mixer(lambda mixer, x: leak_in_bf16(mixer, x) * (get_positions(x) == 23))
    assert not list_failures(mixer, 50)
    (failure,) = list_failures(mixer, 50, dtype=torch.bfloat16)
    assert "in bf16" in failure.evidence


@pytest.mark.parametrize("shape", [Shape.N_TO_1, Shape.N_TO_N, Shape.N_TO_M])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_mask_that_ends_at_256_fails_padding_invariance(shape, dtype):
    class ShortMask(Registry().engines["transformer" if shape == Shape.N_TO_M else "encoder_only"]):
        def encode(self, source, mask):
            return super().encode(source, mask | (get_positions(source).T >= 256) & (source.dtype == dtype))

    assert not list_failures(ShortMask, 200, shape, dtype, layers=1)
    assert [result.check.name for result in list_failures(ShortMask, 400, shape, dtype, layers=1)] == [
        "padding invariance"
    ]


def test_fft_convolution_passes_although_rounding_depends_on_later_positions():
    def convolve(mixer, x):
        size = 2 * x.shape[1]
        kernel = torch.fft.rfft(0.9 ** get_positions(x).float(), size, 0)
        return torch.fft.irfft(torch.fft.rfft(x.float(), size, 1) * kernel, size, 1)[:, : x.shape[1]].to(x.dtype)

    assert not list_failures(create_mixer(convolve), 100, dtype=torch.bfloat16)


@pytest.mark.parametrize("name", ["rnn", "lstm", "mamba"])
def test_large_trained_weights_pass(name):
    def scale_weights(engine):
        for parameter in engine.parameters():
            parameter.detach().mul_(4)
        return engine

    assert not list_failures(Registry().engines[name], 100, Shape.N_TO_M, transform=scale_weights)


def create_task(window):
    class RandomText(Task):
        name, description = "random_text", "A test fixture."

        def load(self, config):
            rows = torch.randint(4, (12, window), generator=torch.Generator().manual_seed(0)).tolist()
            examples = [Example("", "".join("abcd"[index] for index in row)) for row in rows]
            splits = examples[:8], examples[8:10], examples[10:]
            return Dataset(Shape.LANGUAGE_MODEL, *splits, ("bits_per_character",), Tokens(), Tokens(unit="character"))

    return RandomText


@pytest.fixture
def run_mixer(tmp_path, monkeypatch):
    pages = dict.fromkeys(["report.html", "report.md", "results.csv"], "a page")
    monkeypatch.setattr("seqbench.report.rendering.render_report", lambda comparison: pages)
    monkeypatch.setattr("seqbench.execution.runner.measure_scaling", lambda *_: None)
    monkeypatch.setattr("seqbench.execution.local.LocalExecutor.start_workers", lambda *_: None)
    monkeypatch.setattr("seqbench.execution.scheduling._requires_main_process", lambda job: True)

    def run(mixer, window=20, out="out", **keys):
        recipe = {
            "tasks": ["random_text"],
            "engines": [{"name": "planted", "width": 16, "layers": 1, **keys}],
            "budget": {"steps": 20, "batch_size": 4},
            "training": {"validations": 1},
            "seeds": 1,
        }
        seqbench.run(recipe, plugins=[mixer, create_task(window)], out=tmp_path / out, device="cpu")
        return read_results(tmp_path / out).runs["random_text", "planted", 1]

    return run


@pytest.mark.parametrize(
    ("leak", "options"), [(leak_past_256, {"window": 300}), (leak_in_bf16, {"training": {"precision": "bf16"}})]
)
def test_run_refuses_leak_before_training(run_mixer, tmp_path, leak, options):
    with pytest.raises(PreflightError, match="causality"):
        run_mixer(create_mixer(leak), **options)
    assert not list(tmp_path.rglob(files.RUN))


def test_gate_that_training_opens_fails_run_unless_leak_is_allowed(run_mixer):
    class GatedLeak(create_mixer(leak_through_trained_gate)):
        def auxiliary_loss(self):
            return -self.gate

    record = run_mixer(GatedLeak).record
    assert (record.status, record.outcome) == ("failed", None)
    assert "trained weights fail the check 'causality'" in record.error
    assert run_mixer(GatedLeak, allow_leak=True).record.status == "done"


def test_checks_change_neither_weights_nor_scores(run_mixer, monkeypatch):
    class RunningMean(create_mixer(lambda mixer, x: F.dropout(x, 0.1, mixer.training) + mixer.mean.to(x.dtype))):
        def __init__(self, config, setup):
            super().__init__(config, setup)
            self.register_buffer("mean", torch.zeros(()))

        def forward(self, x):
            y = super().forward(x)
            if self.training:
                self.mean += 0.1
            return y

    checked = run_mixer(RunningMean)
    monkeypatch.setattr("seqbench.execution.preflight.run_engine_checks", lambda *_: [])
    unchecked = run_mixer(RunningMean, out="unchecked")
    assert checked.read_file(files.WEIGHTS) == unchecked.read_file(files.WEIGHTS)
    assert checked.record.outcome.scores == unchecked.record.outcome.scores


class RunningSum(Mixer):
    name, year, idea = "running_sum", 2000, "A test fixture."
    shapes = frozenset({Shape.LANGUAGE_MODEL})

    def forward(self, x, mask, state):
        sums = x.cumsum(1) + (0 if state is None else state)
        return sums.tanh(), sums[:, -1:]

    def compute_reference_output(self, x):
        return (torch.ones(x.shape[1], x.shape[1]).tril() @ x).tanh()


@pytest.mark.parametrize(
    ("transform", "evidence"),
    [
        (lambda y: y, None),
        (lambda y: y * (get_positions(y) < 30), "at length 40"),
        (lambda y: (y + y.detach()) / 2, "gradient differs for x"),
    ],
)
def test_mixer_is_compared_with_its_reference(transform, evidence):
    class Mine(RunningSum):
        def compute_reference_output(self, x):
            return transform(super().compute_reference_output(x))

    report = seqbench.check(Mine, length=40, device="cpu", set={"layers": 1})
    assert [failure.check.name for failure in report.failures] == (["reference"] if evidence else [])
    assert not evidence or evidence in report.failures[0].evidence


def test_reference_is_a_pytest_case():
    assert parametrize_with_checks(RunningSum).args[1][-1].id == "reference"


def test_invalid_length_is_rejected():
    with pytest.raises(InputError, match="`length` must be"):
        seqbench.check("lstm", length=0)
