"""The schema of a results directory. It contains everything that a report needs, so a report loads no plugin.

Field names are keys in stored files: renaming one changes the format.
"""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from seqbench.options import BudgetOptions, Claim, DecodingOptions, TrainingOptions

FORMAT_VERSION = 2

FileName = Annotated[str, Field(pattern=r"^\w[\w.-]*$")]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, ser_json_inf_nan="strings")


class EntryInfo(Record):
    """Metadata of a recipe's task or engine entry, or of one value of a sweep over it."""

    name: str
    """The plugin's registered name."""
    label: str
    """Unique within a comparison. User-supplied, so it must be escaped."""
    family: str
    """The label that all values of a sweep share. Without a sweep, equal to `label`."""
    swept: dict[str, Any] = {}
    options: dict[str, Any] = {}


class EngineInfo(EntryInfo):
    year: int
    place: int = 0
    """Sort order among engines of the same `year`."""
    idea: str
    paper: str = ""
    origin: str = ""
    allow_leak: bool = False
    pretraining: str | None = None
    """Description of the pretraining data, if any. A pretrained engine is exempt from the budget."""


class MetricInfo(Record):
    name: str
    title: str
    higher_is_better: bool
    version: str
    bounds: tuple[float, float] | None = None
    options: dict[str, Any] = {}
    """The keywords with which the metric is constructed."""

    def get_sort_key(self, score: float, loss: float) -> tuple[float, float]:
        """Return a key that sorts from worst to best by `score`, with `loss` as the tie-breaker."""
        return (score if self.higher_is_better else -score, -loss)


class Protocol(Record):
    """The evaluation protocol: runs are comparable if theirs are equal. It does not depend on source code."""

    data: str
    """Digest of the examples in each split."""
    tokenizer: dict[str, Any]
    budget: BudgetOptions
    decoding: DecodingOptions
    metrics: dict[str, str]
    """Metric name -> version."""


class TaskInfo(EntryInfo):
    description: str
    credit: str = ""
    generated: bool = False
    shape: str
    metrics: list[MetricInfo]
    """The first is the primary metric."""
    protocol: Protocol
    sizes: dict[str, int]
    """Split -> number of examples."""
    overlap: int = 0
    """Number of test examples whose input also occurs in the training split."""
    longest_trained: int
    """Maximum length of a training input, in the unit of `LengthScore`."""
    notes: list[str] = []
    reading: dict[str, Any] = {}
    baselines: dict[str, dict[str, dict[str, float]]] = {}
    """Baseline -> split -> metric -> value."""
    success_threshold: float | None = None
    """A seed solves the task if its primary metric reaches this value."""


class LengthScore(Record):
    """The primary metric on one length bucket: the test inputs of `shortest` to `longest` positions."""

    shortest: int
    longest: int
    examples: int
    value: float


class Outcome(Record):
    """The measurements of a completed run."""

    scores: dict[str, dict[str, float]]
    """Split ("validation" or "test") -> metric -> value. A learning rate trial has no test scores."""
    validation_loss: float = 0.0
    validation_sample_size: int = 0
    """Number of examples behind the curve's `validation_loss` and `validation_score`. Format 1 did not store it."""
    curve_sample_size: int = 0
    """Number of validation examples behind the curve's `sample_loss`."""
    by_length: list[LengthScore] = []
    truncated: int = 0
    """Number of test outputs that reached their length limit."""
    confusions: list[tuple[str, str, int]] = []
    """A classifier's most frequent errors, as (reference, prediction, count)."""
    best_step: int
    steps: int
    train_seconds: float
    """Time in training steps, excluding validation."""
    train_tokens_per_second: float
    """Counts non-padding target tokens or, for N-to-1 tasks, source positions."""
    decode_examples_per_second: float
    peak_memory_mb: float


class RunSpec(Record):
    """Everything that determines a run."""

    id: str
    fingerprint: dict[str, str]
    """The digests that make up the id, by name, so that a rerun can say what changed."""
    task: TaskInfo
    engine: EngineInfo
    seed: int
    lr: float
    training: TrainingOptions
    width: int
    max_length: int
    parameters: int
    engine_parameters: int
    """Without embeddings and the output head."""
    device: str
    trial: bool = False
    """One rate of a learning-rate search."""
    steps: int | None = None
    """The number of training steps, where it is not the budget's `steps`."""
    callbacks: list[str] = []
    """A description of each Lightning callback that the user added."""
    defaults_version: int = 1
    """See `seqbench.options.DEFAULTS_VERSION`."""

    @property
    def step_count(self) -> int:
        return self.steps or self.task.protocol.budget.steps


class RunRecord(RunSpec):
    """run.json: a run's specification and its result. It is written last, so it marks the run as complete."""

    format: int = FORMAT_VERSION
    status: Literal["done", "failed"]
    error: str | None = None
    diverged: bool = False
    """It failed because its loss or weights stopped being finite."""
    outcome: Outcome | None = None
    environment: dict[str, str] = {}
    """Hardware and library versions."""
    files: dict[FileName, str] = {}
    """The run's other files: name -> SHA-256."""

    @classmethod
    def from_spec(cls, spec: RunSpec, **result: Any) -> RunRecord:
        return cls(**dict(spec), **result)


class CurvePoint(Record):
    """A row of curve.csv. Losses are cross-entropy in nats per target token, or mean squared error."""

    step: int
    seconds: float
    train_loss: float
    """Includes label smoothing. Averaged over the steps since the previous row."""
    validation_loss: float | None = None
    validation_score: float | None = None
    sample_loss: float | None = None
    """The validation loss on a smaller sample, at more steps."""


class ExperimentRecord(Record):
    """The planned runs of one engine on one task, both identified by label."""

    task: str
    engine: str
    runs: dict[int, str] = {}
    """Seed -> run directory, relative to the results directory. Empty if the task's shape is unsupported."""
    search: dict[float, float | None] = {}
    """Learning rate -> validation score (None if the trial diverged). Empty if this configuration is untuned."""
    chosen: dict[str, Any] = {}
    """The option values that tuning chose from the engine's `search`, by dotted key."""
    cut: int = 0
    """Number of inputs, in all splits, that are truncated to a pretrained model's context length."""


class Manifest(Record):
    """plan.json: the runs of the current comparison. Earlier runs remain on disk, but are not listed."""

    format: int = FORMAT_VERSION
    name: str
    description: str = ""
    command: str
    """The command line that reproduces the comparison."""
    tasks: list[TaskInfo]
    engines: list[EngineInfo]
    cells: list[ExperimentRecord]
    claims: list[Claim] = []
    looks: dict[int, float] = {}
    """Under `seeds: auto`: seed count -> share of alpha, for each look that was planned. Otherwise empty."""


class AttentionMap(Record):
    """The weights of one attention layer on one example."""

    name: str
    queries: list[str]
    keys: list[str]
    percent: list[list[list[int]]]
    """[heads, queries, keys]: the weights as integer percentages."""
    outputs: list[str] = []
    """For a decoder, the token that each of the last queries produces. Format 1 did not store it."""


class Probes(Record):
    """probes.json: diagnostics of a trained model. All except `gradient` are stored for the first seed only."""

    flops: float | None = None
    """FLOPs of the forward pass on a validation example of median length."""
    state_bytes: float | None = None
    """Size of the decoder state after that example's last token."""
    recomputes_prefix: bool = False
    """The decoder has no recurrent form, and therefore no `state_bytes`."""
    gradient: list[float] = []
    """Norm of the loss gradient at the input 1, 2, ... positions from the end, relative to the maximum."""
    example: str = ""
    """A validation input, on which `attention` was recorded."""
    example_target: str = ""
    attention: list[AttentionMap] = []
    positions: list[list[float]] = []
    """[positions, width]: the positional encoding that the engine adds to its inputs, if any."""


class TraceStep(NamedTuple):
    """One stage of a traced forward pass."""

    title: str
    text: str
    shape: tuple[int, ...]
    """Output shape. The first dimension is the batch size, 1."""
    parameters: int = 0
    """Number of parameters that no earlier step uses, so that the counts sum to the model's total."""
    columns: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()


class InfluenceMap(NamedTuple):
    """How much each input token affects each output of one example."""

    inputs: list[str]
    outputs: list[str]
    percent: list[list[int]]
    """[outputs, inputs]: each input's share of the gradient norms."""


class GateMap(NamedTuple):
    """The gates of one LSTM cell on one example."""

    name: str
    tokens: list[str]
    """In the order in which the cell reads them."""
    units: list[int]
    percent: dict[str, list[list[int]]]
    """Gate name -> [1 + units, tokens]: the mean over all units, then each of `units`."""


class ScalingPoint(Record):
    """Training step time and decoder state size at one sequence length."""

    length: int
    step_seconds: float
    state_bytes: int | None = None


class Scaling(Record):
    """scaling.json: cost by sequence length, measured while no run is in progress."""

    points: dict[str, list[ScalingPoint]] = {}
    """Id of the run whose model was measured -> measurements."""
