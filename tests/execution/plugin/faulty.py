"""A tiny engine that draws on every source of randomness, keeps a buffer, and fails in any way that it is asked to."""

import os
import random
import signal
import sys
import time

import fault_injection
import numpy as np
import torch
from torch import nn

from seqbench.engine import Encoded, Seq2Seq
from seqbench.hooks import hookimpl
from seqbench.layers import Dropout, Linear
from seqbench.options import Options


def _interrupt():
    raise KeyboardInterrupt


def _send_signals(*numbers):
    for number in numbers:
        signal.raise_signal(number)


def _wait_for_stop_request():
    """Signal the whole process group, as Slurm does, and end the step once the parent has forwarded the signal."""
    os.killpg(0, signal.SIGTERM)
    time.sleep(1)


FAULTS = {
    "sigint": lambda: _send_signals(signal.SIGINT),
    "two-sigints": lambda: _send_signals(signal.SIGINT, signal.SIGINT),
    "group-sigterm": _wait_for_stop_request,
    "raises": lambda: 1 / 0,
    "nan": lambda: float("nan"),
    "memory": lambda: torch.empty(1 << 60, dtype=torch.uint8),
    "exits": lambda: sys.exit(0),
    "killed": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "hangs": fault_injection.block_process,
    "interrupt": _interrupt,
}


class FaultyOptions(Options):
    fault: str = "hangs"
    """What happens when the fault `<fault>-<seed>-<step>` is set."""


class Faulty(Seq2Seq):
    name, year, idea, lr = "faulty", 2000, "Fail on request.", 0.01
    Config = FaultyOptions

    def __init__(self, config, setup):
        super().__init__(config, setup)
        self.mix, self.dropout = Linear(setup.width, setup.width), Dropout(setup.dropout)
        self.register_buffer("steps", torch.tensor(0))
        self.register_buffer("seed", torch.tensor(torch.initial_seed() % 100))
        nn.init.normal_(self.mix.bias, std=0.1 * random.random())

    def encode(self, source, mask):
        if fault_injection.consume_fault(f"{self.config.fault}-at-once"):
            FAULTS[self.config.fault]()
        summary = (source * mask[:, :, None]).sum(1)
        return Encoded(source, summary, summary)

    def decode(self, target, state):
        return self.dropout(self.mix(target + state[:, None]).tanh()), state

    def auxiliary_loss(self):
        self.steps += 1
        weight = 0.01 * (random.random() + np.random.rand() + float(torch.rand(())))
        if fault_injection.consume_fault(f"{self.config.fault}-{int(self.seed)}-{int(self.steps)}"):
            print("fault injected")
            weight = FAULTS[self.config.fault]() or weight
        return weight * self.mix.weight.square().sum()


@hookimpl
def seqbench_engines():
    return [Faulty]
