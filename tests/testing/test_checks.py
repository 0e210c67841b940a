"""Every built-in engine passes the conformance checks, and each injected bug fails the expected check."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from seqbench.engine import Encoded, Seq2Seq, Setup
from seqbench.errors import InputError
from seqbench.layers import create_sinusoid_table, last_real
from seqbench.mixer import Mixer
from seqbench.options import Options
from seqbench.registry.loader import Registry
from seqbench.task import Dataset, Example, Shape, Task
from seqbench.testing import check, parametrize_with_checks

REGISTRY = Registry()
BUILT_IN_ENGINES = [  # an engine that needs an argument, such as a model to load, has tests of its own
    name
    for name, engine in REGISTRY.engines.classes.items()
    if REGISTRY.engines.origins[name].startswith("seqbench (") and not engine.argument
]
VARIANTS = [
    ("rnn", {"layers": 2, "bidirectional": True, "feed_summary": False}),
    ("lstm", {"layers": 2, "bidirectional": True}),
    ("gru", {"layers": 2, "bidirectional": True}),
    ("rnn_attention", {"cell": "rnn", "bidirectional": False}),
    ("rnn_attention", {"cell": "gru", "score": "additive", "layers": 2}),
    ("rnn_attention", {"input_feeding": True, "layers": 2}),
    ("rnn_attention", {"cell": "gru", "score": "additive", "input_feeding": True}),
    ("conv", {"kernel": 4, "positions": "learned", "layers": 2}),
    ("conv", {"kernel": 1, "layers": 1}),
    ("transformer", {"norm": "post", "positions": "learned", "activation": "gelu"}),
    ("transformer", {"positions": "rotary", "heads": 3, "ffn_ratio": 0}),
    ("encoder_only", {"norm": "post", "positions": "learned"}),
    ("decoder_only", {"norm": "post", "positions": "learned"}),
    ("decoder_only", {"positions": "sinusoidal", "heads": 3}),
    ("mamba", {"expand": 2, "ffn_ratio": 0, "kernel": 1, "layers": 1}),
    ("decoder_only", {"mixers": ["mamba", {"name": "linear_attention", "heads": 2}, "attention"]}),
]


@pytest.mark.parametrize(("name", "options"), [(name, {}) for name in BUILT_IN_ENGINES] + VARIANTS, ids=str)
def test_built_in_engines_pass_every_check(name, options):
    report = check(name, set=options, device="cpu")
    assert {result.status for result in report.results} == {"passed"}, report
    assert {result.shape for result in report.results} == REGISTRY.engines[name].shapes


class CorrectEngine(Seq2Seq):
    """A small, correct engine, with an overridable method for each point where a test injects a bug."""

    name, year, idea = "under_test", 2000, "A test fixture."
    shapes = frozenset({Shape.N_TO_M})

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.encoder, self.decoder = nn.Linear(setup.width, setup.width), nn.Linear(setup.width, setup.width)
        self.register_buffer("table", create_sinusoid_table(setup.max_length + 1, setup.width))
        self.add_layers(setup.width)

    def add_layers(self, width):
        pass

    def encode(self, source, mask):
        features = self.encoder(source).tanh()
        summary = self.pool_features(features, mask)
        return Encoded(features, summary, self.pack_state(summary, 0))

    def decode(self, target, state):
        total, start = self.unpack_state(state)
        x = self.add_positions(target, start)
        sums = total[:, None] + x.cumsum(1) / 4
        return self.transform_output(self.decoder(sums) + x), self.pack_state(
            sums[:, -1], start + self.count_positions(target)
        )

    def pool_features(self, features, mask):
        return (features * mask[:, :, None]).sum(1) / mask.sum(1, keepdim=True)

    def add_positions(self, x, start):
        return x + self.table[start : start + x.shape[1]].to(x.dtype)

    def count_positions(self, target):
        return target.shape[1]

    def pack_state(self, total, length):
        return total, length

    def unpack_state(self, state):
        return state

    def transform_output(self, x):
        return x


BUGS = {}


def register_bug(check_name, evidence):
    """Register the decorated engine as one whose first failure is the check `check_name`, with this `evidence`."""

    def register_engine(engine):
        BUGS[engine.__name__] = engine, check_name, evidence
        return engine

    return register_engine


@register_bug("causality", "target changed from position")
class FutureLeak(CorrectEngine):
    def transform_output(self, x):
        return x + F.pad(x[:, 1:], (0, 0, 0, 1))


@register_bug("causality", "target changed from position")
class LeakBehindZeroInitializedGate(CorrectEngine):
    def add_layers(self, width):
        self.gate = nn.Parameter(torch.zeros(()))

    def transform_output(self, x):
        return x + self.gate * x.mean(1, keepdim=True)


@register_bug("causality", "of length 156")
class LeakAfterFirstChunk(CorrectEngine):
    def transform_output(self, x):
        return torch.cat([x[:, :32], x[:, 32:].flip(1)], 1)


@register_bug("causality", "In training mode only")
class BatchNormOverTime(CorrectEngine):
    def add_layers(self, width):
        self.norm = nn.BatchNorm1d(width)

    def transform_output(self, x):
        return self.norm(x.mT).mT


@register_bug("padding invariance", "different values in the source's padding")
class IgnoredMask(CorrectEngine):
    def pool_features(self, features, mask):
        return features.mean(1)


@register_bug("padding invariance", "padding positions removed")
class MeanCountsPadding(CorrectEngine):
    def pool_features(self, features, mask):
        return (features * mask[:, :, None]).mean(1)


@register_bug("stepwise equals whole", "first is at position 1 ")
class CachePositionOffByOne(CorrectEngine):
    def count_positions(self, target):
        return target.shape[1] - 1


@register_bug("stepwise equals whole", "instead of forward")
class InconsistentForward(CorrectEngine):
    def forward(self, source, mask, target):
        return 2 * super().forward(source, mask, target)


@register_bug("no hidden state", "another batch decoded in between")
class StateStoredOnModule(CorrectEngine):
    def pack_state(self, total, length):
        self.cache = total, length

    def unpack_state(self, state):
        return self.cache


@register_bug("determinism", "another random seed")
class DropoutInEval(CorrectEngine):
    def transform_output(self, x):
        return F.dropout(x, self.setup.dropout)


@register_bug("batch invariance", "other examples in the rest of the batch")
class BatchStatistics(CorrectEngine):
    def transform_output(self, x):
        return x - x.mean(0) / 2


@register_bug("state reordering", "state[0] has shape [1, 5, 32]")
class TimeFirstState(CorrectEngine):
    def pack_state(self, total, length):
        return total[None], length

    def unpack_state(self, state):
        return state[0][0], state[1]


@register_bug("state reordering", "reordered to rows")
class ReorderSortsRows(CorrectEngine):
    def reorder(self, state, rows):
        return super().reorder(state, rows.sort().values)


@register_bug("gradients", "no gradient reaches unused.weight, unused.bias")
class UnusedParameter(CorrectEngine):
    def add_layers(self, width):
        self.unused = nn.Linear(width, width)


@register_bug("gradients", "NaN or infinite for encoder.weight")
class SqrtOfMaskedZeros(CorrectEngine):
    def pool_features(self, features, mask):
        return super().pool_features((features.square() * mask[:, :, None]).sqrt(), mask)


@register_bug("gradients", "not in `parameters()`")
class UnregisteredLayers(CorrectEngine):
    def add_layers(self, width):
        self.layers = [nn.LayerNorm(width)]

    def transform_output(self, x):
        return self.layers[0](x)


@register_bug("save and load", "loaded into a new engine")
class UnregisteredRandomTensor(CorrectEngine):
    def add_layers(self, width):
        self.offset = torch.randn(width)

    def transform_output(self, x):
        return x + self.offset.to(x.dtype)


@register_bug("length 1", "must have shape [1, 1, 32]")
class SqueezeWithoutDimension(CorrectEngine):
    def pool_features(self, features, mask):
        return last_real(features, mask)[:, None].squeeze()


@register_bug("shapes", "must have shape [5, 7, 32]")
class TimeFirstOutput(CorrectEngine):
    def transform_output(self, x):
        return x.transpose(0, 1)


@register_bug("bf16", "dtype")
class Fp32Table(CorrectEngine):
    def add_positions(self, x, start):
        return x + self.table[start : start + x.shape[1]]


@register_bug("width dial", "At width 37: RuntimeError")
class WidthDivisibleByHeads(CorrectEngine):
    def transform_output(self, x):
        return x.unflatten(2, (4, -1)).flatten(2)


@register_bug("overfitting", "predictions are correct")
class VanishingOutput(CorrectEngine):
    def transform_output(self, x):
        return x * 1e-12


@register_bug("padding invariance", "padding positions removed")
class BiasAccumulatesPadding(Mixer):
    name, year, idea = "under_test", 2000, "A test fixture."
    shapes = CorrectEngine.shapes

    def forward(self, x, mask, state):
        sums = (x + 1).cumsum(1) + (0 if state is None else state)
        return sums / 10, sums[:, -1:]


@register_bug("causality", "target changed from position")
class CentredConvolution(Mixer):
    name, year, idea = "under_test", 2000, "A test fixture."
    shapes = CorrectEngine.shapes

    def forward(self, x):
        return F.avg_pool1d(x.mT, 3, stride=1, padding=1).mT


@parametrize_with_checks(CorrectEngine, device="cpu")
def test_engine_without_injected_bug_passes(check):
    check()


@pytest.mark.parametrize("bug", BUGS)
def test_injected_bug_is_first_failure(bug):
    engine, name, evidence = BUGS[bug]
    report = check(engine, device="cpu")
    assert not report.passed
    assert report.failures[0].check.name == name, report
    assert evidence in report.failures[0].evidence, report
    assert "Usual cause" in str(report)


def test_dependent_checks_are_skipped_after_failure():
    assert [failure.check.name for failure in check(FutureLeak).failures] == ["causality"]


def test_parametrize_with_checks_fails_only_failing_checks():
    assertions = {case.id: case.values[0] for case in parametrize_with_checks(UnusedParameter).args[1]}
    assertions["causality"]()
    with pytest.raises(AssertionError, match=r"unused\.weight"):
        assertions["gradients"]()


def test_check_preserves_rng_state():
    before = torch.get_rng_state()
    check(FutureLeak)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize("width", [24, 32])
def test_engine_may_override_width_and_reject_shapes(width):
    class FixedWidthEngine(CorrectEngine):
        shapes = frozenset(Shape)

        class Config(Options):
            usable: bool = True

        def __init__(self, config, setup):
            if setup.shape != Shape.N_TO_M or not config.usable:
                raise InputError("this model cannot do that")
            super().__init__(config, Setup(width, setup.shape, setup.max_length))

    report = check(FixedWidthEngine)
    assert [(r.check.name, r.status) for r in report.results if r.status != "passed"] == [("width dial", "skipped")]
    with pytest.raises(InputError, match="cannot do that"):
        check(FixedWidthEngine, set={"usable": False})


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("mamb", {}, "Did you mean 'mamba'"),
        ("mine.py", {}, "plugins=mine.py"),
        ("mamba:big", {}, "no argument after a colon"),
        ("mamba", {"head": 2}, "Did you mean 'heads'"),
        ("mamba", {"mamba.heads": 0}, "greater than 0"),
        ("mamba", {"heads": (1, 2)}, "not a sweep"),
    ],
)
def test_invalid_arguments_are_rejected(name, options, message):
    with pytest.raises(InputError, match=message):
        check(name, set=options)


@pytest.mark.parametrize(
    ("fault", "name"),
    [("empty", "examples"), ("unseeded", "repeatable"), ("overlap", "held-out test"), ("metric", "metrics")],
)
def test_faulty_task_fails_expected_check(fault, name):
    class FaultyTask(Task):
        name, description, generated = "faulty", "A test fixture.", True
        load_count = 0

        def load(self, config):
            FaultyTask.load_count += fault == "unseeded"
            a, b, c = ([Example(f"{word} {FaultyTask.load_count}", word)] for word in "abc")
            test = {"empty": [], "overlap": a}.get(fault, c)
            return Dataset(Shape.N_TO_M, a, b, test, ("exact_mach" if fault == "metric" else "exact_match",))

    assert [failure.check.name for failure in check(FaultyTask).failures] == [name]
