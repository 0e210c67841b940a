"""The benchmark workloads, their peers, and the target throughput ratios."""

from dataclasses import dataclass, field
from typing import Any, Literal

type Config = dict[str, Any]


@dataclass(frozen=True)
class Peer:
    name: str
    driver: str
    environment: str | None
    """The name of its virtual environment, or None for seqbench's."""
    configs: tuple[Config, ...]
    """Candidate configurations. The first is the default, until `--search` has found the fastest.

    With a `threads` key, `core_count // threads` processes of the peer run concurrently.
    """
    same_weights: bool = False
    """Whether it decodes with seqbench's model, so that the outputs can be compared."""


@dataclass(frozen=True)
class Workload:
    name: str
    kind: Literal["train", "decode", "overhead"]
    job: Config
    """The corpus, model and batch options, shared by seqbench and every peer."""
    target_ratios: list[tuple[Peer, float | None]]
    steps: int
    """Training steps, equal for seqbench and the peers."""
    training: Config = field(default_factory=dict)
    """Overrides of seqbench's default `training` options."""


_FP32 = {"precision": "fp32", "amp": False}
_EOLE_TRAINING_CONFIGS = ({"precision": "bf16", "amp": False}, {"precision": "bf16", "amp": True}, _FP32)
_EOLE_DECODING_CONFIGS = tuple(
    {"precision": precision, "decode_batch": size} for precision in ("bf16", "fp32") for size in (512, 128)
)
_YOYODYNE_CONFIGS = ({"precision": "32", "threads": 1}, {"precision": "32"}, {"precision": "bf16-mixed", "threads": 1})


def _create_ctranslate2_peer(precision: str) -> Peer:
    choices = ((True, 256), (True, 64), (False, 64))
    configs = [
        {"precision": precision, "single_thread": single_thread, "decode_batch": size}
        for single_thread, size in choices
    ]
    return Peer(f"CTranslate2 {precision}", "ctranslate2_decode", "ctranslate2", tuple(configs), same_weights=True)


EOLE = Peer("Eole", "eole_train", "eole", _EOLE_TRAINING_CONFIGS)
EOLE_FP32 = Peer("Eole fp32", "eole_train", "eole", (_FP32,))
EOLE_DECODER = Peer("Eole", "eole_decode", "eole", _EOLE_DECODING_CONFIGS)
YOYODYNE = Peer("Yoyodyne", "yoyodyne_train", "yoyodyne", _YOYODYNE_CONFIGS)
TORCH_NN = Peer("torch.nn", "textbook", None, ({"tuned": False, "precision": "fp32"},))
TORCH_NN_TUNED = Peer(
    "torch.nn, tuned",
    "textbook",
    None,
    tuple({"tuned": True, "precision": precision} for precision in ("bf16", "fp32")),
)
BARE_STEP = Peer("the bare step", "bare_step", None, ({"threads": 1},))

# `width` sets the model size. `parameters` only makes seqbench select bf16 where the hardware supports it.
_MULTI30K = {"corpus": "multi30k", "dropout": 0.1, "parameters": 2_400_000}
_CMUDICT = {"corpus": "cmudict", "dropout": 0.0, "batch_size": 64}
_TRANSFORMER = {"engine": "transformer", "layers": 3, "heads": 4}
_SMALL_TRANSFORMER = _MULTI30K | _TRANSFORMER | {"width": 128, "batch_tokens": 1000}
_LARGE_TRANSFORMER = _MULTI30K | _TRANSFORMER | {"width": 256, "batch_tokens": 2000}
_LSTM = _MULTI30K | {"engine": "rnn_attention", "layers": 1, "width": 256, "batch_tokens": 2000}
# The untuned torch.nn loop batches by sentence count. 64 sentences hold about `batch_tokens` target tokens.
_TEXTBOOK = _MULTI30K | {"layers": 1, "width": 256, "batch_tokens": 1050, "batch_sentences": 64}
_G2P_LSTM = _CMUDICT | {"engine": "rnn_attention", "layers": 1, "width": 88, "score": "additive"}
_G2P_TRANSFORMER = _CMUDICT | _TRANSFORMER | {"layers": 2, "width": 56}
# `max_length` is about twice the longest test source. Eole computes a similar limit itself.
_GREEDY, _BEAM_5 = (_SMALL_TRANSFORMER | {"beam": beam, "max_length": 80} for beam in (1, 5))
_CTRANSLATE2_TARGETS = [(_create_ctranslate2_peer("float32"), 1.0), (_create_ctranslate2_peer("int8"), None)]
_TORCH_NN_TARGETS = [(TORCH_NN, 2.0), (TORCH_NN_TUNED, None)]

DECODING_MODEL_STEPS = 400
"""Training steps of the cached models for decoding: enough for their outputs to have realistic lengths."""

CPU_WORKLOADS = [
    Workload("transformer-2.4M", "train", _SMALL_TRANSFORMER, [(EOLE, 2.2)], 100),
    Workload("transformer-7.6M", "train", _LARGE_TRANSFORMER, [(EOLE, 2.2)], 16),
    Workload("transformer-2.4M-fp32", "train", _SMALL_TRANSFORMER, [(EOLE_FP32, 1.7)], 32, {"precision": "fp32"}),
    Workload("transformer-7.6M-fp32", "train", _LARGE_TRANSFORMER, [(EOLE_FP32, 1.7)], 12, {"precision": "fp32"}),
    Workload("lstm-feeding", "train", _LSTM | {"input_feeding": True}, [(EOLE, 2.0)], 24),
    Workload("lstm-no-feeding", "train", _LSTM | {"input_feeding": False}, [(EOLE, 2.0)], 24),
    Workload("cmudict-lstm", "train", _G2P_LSTM, [(YOYODYNE, 3.0)], 400, {"threads": 1}),
    Workload("cmudict-transformer", "train", _G2P_TRANSFORMER, [(YOYODYNE, 3.0)], 400, {"threads": 1}),
    Workload("decode-greedy", "decode", _GREEDY, _CTRANSLATE2_TARGETS, DECODING_MODEL_STEPS),
    Workload("decode-beam-5", "decode", _BEAM_5, _CTRANSLATE2_TARGETS, DECODING_MODEL_STEPS),
    Workload("eole-greedy", "decode", _GREEDY, [(EOLE_DECODER, 2.0)], DECODING_MODEL_STEPS),
    Workload("eole-beam-5", "decode", _BEAM_5, [(EOLE_DECODER, 2.0)], DECODING_MODEL_STEPS),
    Workload("textbook-rnn", "train", _TEXTBOOK | {"engine": "rnn"}, _TORCH_NN_TARGETS, 20),
    Workload("textbook-gru", "train", _TEXTBOOK | {"engine": "gru"}, _TORCH_NN_TARGETS, 20),
    Workload(
        "textbook-decoder_only",
        "train",
        _TEXTBOOK | {"engine": "decoder_only", "layers": 6, "heads": 4, "width": 128},
        _TORCH_NN_TARGETS,
        20,
    ),
    Workload("overhead", "overhead", _G2P_TRANSFORMER | {"width": 48}, [(BARE_STEP, None)], 400, {"threads": 1}),
]
GPU_WORKLOADS = [
    Workload(
        f"textbook-{job['engine']}",
        "train",
        _TEXTBOOK | {"batch_tokens": 2100, "batch_sentences": 128} | job,
        _TORCH_NN_TARGETS,
        400,
    )
    for job in (_TRANSFORMER, {"engine": "decoder_only", "layers": 6, "heads": 4}, {"engine": "rnn"}, {"engine": "gru"})
]
