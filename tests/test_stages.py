"""Long stages log their progress, and Ctrl-C interrupts them."""

import _thread
import logging
import signal
from threading import Event

import pytest

from seqbench import stages
from seqbench.data.tokenizers import fit_tokenizer
from seqbench.evaluation.baselines import predict_baselines
from seqbench.task import Dataset, Example, Shape, Tokens

EXAMPLES = [Example("good", "+"), Example("bad", "-")]


def test_long_stage_logs_innermost_description(monkeypatch):
    messages, has_logged = [], Event()
    handler = logging.Handler()
    handler.emit = lambda record: (messages.append(record.getMessage()), has_logged.set())
    monkeypatch.setattr(stages.logger, "handlers", [handler])
    with stages.log_stage("Short"):
        pass
    monkeypatch.setattr(stages, "FIRST_LOG_SECONDS", 0.3)
    with stages.log_stage("Outer"), stages.log_stage("Inner") as stage:
        stage.description = "Inner, half done"
        assert has_logged.wait(60)
    assert [message.rpartition(" (")[0] for message in messages] == ["Inner, half done"]


@pytest.mark.parametrize(
    ("native_function", "run_stage"),
    [
        ("sklearn.svm.LinearSVC.fit", lambda: predict_baselines(Dataset(Shape.N_TO_1, *[EXAMPLES] * 3, ()))),
        ("sentencepiece.SentencePieceTrainer.train", lambda: fit_tokenizer(["a b"], Tokens(unit="bpe"))),
    ],
)
def test_interrupt_does_not_wait_for_native_call(monkeypatch, native_function, run_stage):
    is_released, has_returned = Event(), Event()

    def block(*_, **__):
        _thread.interrupt_main()
        is_released.wait(60)
        has_returned.set()

    monkeypatch.setattr(native_function, block)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores SIGINT
    try:
        with pytest.raises(KeyboardInterrupt):
            run_stage()
        assert not has_returned.is_set()
    finally:
        is_released.set()
        signal.signal(signal.SIGINT, previous_handler)
