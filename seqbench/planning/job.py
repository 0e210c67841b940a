"""The jobs that an executor runs, and the events that it reports. Importing this module loads no torch."""

from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from seqbench.store import files
from seqbench.store.records import RunRecord, RunSpec
lazy from seqbench.data.encoding import EncodedDataset
lazy from seqbench.planning.components import Component
lazy from seqbench.registry.loader import Plugin


@dataclass(frozen=True)
class ExecutionOptions:
    """Where and how jobs run. No field can change a score."""

    output_directory: Path
    """The results directory. On a cluster, a worker's copy of the files that its job needs."""
    time_limit: float | None = None
    logger: str | None = None
    checkpoint_seconds: float = 30
    debug: bool = False
    pause_at_checkpoint: bool = False
    """Stop at the first checkpoint, so that it can be sent to another machine."""


@dataclass(frozen=True)
class Job:
    """Train, evaluate and store one run."""

    spec: RunSpec
    data: EncodedDataset
    options: ExecutionOptions
    plugins: tuple[Plugin, ...] = ()
    """The plugin files and classes that a worker must load."""
    is_importable: bool = True
    """False when only the calling process has the class of the engine or of a metric."""
    is_pretraining: bool = False
    pretraining_path: PurePosixPath | None = None
    """The pretraining run that provides the initial weights, relative to the results directory."""
    initial_weights: bytes | None = field(default=None, repr=False)
    """The safetensors of a stored model whose training this job continues."""
    description: str = ""
    """What a trial tries, for progress lines."""
    callbacks: tuple[Component, ...] = ()
    loggers: tuple[Component, ...] = ()

    @property
    def path(self) -> PurePosixPath:
        """The run's directory, relative to the results directory."""
        return get_run_path(self.spec)

    @property
    def directory(self) -> Path:
        return self.options.output_directory / self.path

    @property
    def step_count(self) -> int:
        return self.spec.step_count

    @property
    def title(self) -> str:
        spec = self.spec
        detail = self.description or f"seed {spec.seed}"
        return f"{spec.engine.label} on {spec.task.label}, {detail}"

    def without_data(self) -> Job:
        """Return a copy to send to a process that already has the dataset, and puts it back."""
        return replace(self, data=None)  # type: ignore[arg-type]


@dataclass(frozen=True)
class PreflightJob:
    """Run the conformance checks on the engine of `spec`, without training. Its only file is a log."""

    spec: RunSpec
    options: ExecutionOptions
    plugins: tuple[Plugin, ...]
    is_importable: bool

    path = PurePosixPath("preflight")

    @property
    def directory(self) -> Path:
        return self.options.output_directory / self.path


type AnyJob = Job | PreflightJob


@dataclass(frozen=True)
class Progress:
    """The job is running, and has completed `step` training steps."""

    step: int = 0


@dataclass(frozen=True)
class Paused:
    """The job stopped at the checkpoint of `step`, because of `pause_at_checkpoint`."""

    step: int


@dataclass(frozen=True)
class Passed:
    """A `PreflightJob` found no fault."""


@dataclass(frozen=True)
class Finished:
    """The run is stored in its directory."""

    record: RunRecord


@dataclass(frozen=True)
class Failed:
    """The job raised an exception, timed out or lost its process."""

    error: str
    diverged: bool = False


type JobResult = Paused | Passed | Finished | Failed
type JobEvent = Progress | JobResult


def get_run_path(spec: RunSpec) -> PurePosixPath:
    """Return the directory of the run `spec`, relative to the results directory."""
    labels = map(files.slugify_label, (spec.task.label, spec.engine.label))
    return PurePosixPath("trials" if spec.trial else "runs", *labels, f"{spec.seed}-{spec.id}")
