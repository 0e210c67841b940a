"""The pluggy hooks that a plugin implements. Each one returns classes to register."""

from collections.abc import Iterable

import pluggy

lazy from seqbench.engine import Seq2Seq
lazy from seqbench.mixer import Mixer
lazy from seqbench.optimizer import Optimizer
lazy from seqbench.task import Metric, Task

hookimpl = pluggy.HookimplMarker("seqbench")
hookspec = pluggy.HookspecMarker("seqbench")


@hookspec
def seqbench_engines() -> Iterable[type[Seq2Seq] | type[Mixer]]:
    """Return engine classes. A Mixer is registered as an engine of the same name."""
    raise NotImplementedError


@hookspec
def seqbench_tasks() -> Iterable[type[Task]]:
    """Return task classes."""
    raise NotImplementedError


@hookspec
def seqbench_metrics() -> Iterable[type[Metric]]:
    """Return metric classes."""
    raise NotImplementedError


@hookspec
def seqbench_optimizers() -> Iterable[type[Optimizer]]:
    """Return optimizer classes."""
    raise NotImplementedError
