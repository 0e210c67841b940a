"""The recipe schema. Field names are the keys of the YAML file."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, StrictInt, model_validator

from seqbench.options import BudgetOptions, Claim, DecodingOptions, Options, TrainingOptions

Sweep = dict[str, Annotated[list[Any], Field(min_length=1)]]
"""Maps an entry's key, dotted if it is nested (`budget.steps`), to the values to sweep."""

AUTO_LOOKS = {3: 0.1, 6: 0.2, 12: 0.4}
"""Seed count -> share of alpha, for each look of `seeds: auto`. The shares sum to less than 1, because Welch's test on
few seeds exceeds its nominal level when one engine varies much more than the other."""


class RecipeEntry(BaseModel):
    """A task or an engine in a recipe. Extra keys are the plugin's options."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)
    name: str
    label: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)] | None = None
    sweep: Sweep = {}
    training: TrainingOptions = TrainingOptions()
    """Only explicitly set keys override the recipe's values. The same holds for a task's `budget` and `decoding`."""

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}


class TaskEntry(RecipeEntry):
    budget: BudgetOptions = BudgetOptions()
    decoding: DecodingOptions = DecodingOptions()
    success_threshold: float | None = None
    """The primary metric's value at which a seed counts as solved. Verdicts on the task then compare solved seeds."""


class EngineEntry(RecipeEntry):
    width: Annotated[int, Field(ge=4)] | None = None
    """The hidden size. If set, the parameter budget does not apply."""
    lr: PositiveFloat | dict[str, PositiveFloat] | None = None
    """The peak learning rate, or one per task label."""
    search: Sweep = {}
    """The values among which tuning chooses, on validation data."""
    tasks: list[str] | None = None
    """Restricts the engine to these tasks of the recipe."""
    allow_leak: bool = False
    pretrained: bool | str = False
    """Initialize from the recipe's pretraining stage. True uses the engine's default objective; a string names one."""

    @model_validator(mode="after")
    def _reject_search_with_lr(self) -> Self:
        if self.search and self.lr:
            raise ValueError("an engine with a search takes no lr, because the search also chooses the learning rate")
        return self


class PretrainingEntry(RecipeEntry):
    """Pretraining on the text of a language-model task. Every task in the recipe then uses its tokenizer."""

    budget: BudgetOptions = BudgetOptions()
    lr: PositiveFloat | None = None
    task_inputs: bool = False
    """Add the tasks' training inputs, without their labels, to the corpus."""

    @model_validator(mode="after")
    def _reject_unused_keys(self) -> Self:
        if self.sweep:
            raise ValueError("sweep is not supported, because a recipe has one pretraining stage")
        if (
            self.budget.examples
            or self.budget.flops
            or self.budget.seconds
            or self.budget.parameters != BudgetOptions().parameters
        ):
            raise ValueError(
                "its budget accepts only steps, batch_size and batch_tokens. The tasks' budgets set the model size"
            )
        return self


class ClassEntry(Options):
    """A Lightning callback or logger, in the notation of LightningCLI."""

    class_path: str
    init_args: dict[str, Any] = {}


class TuningResult(Options):
    """The result of the search for one engine on one task."""

    task: str
    engine: str
    lr: PositiveFloat
    options: dict[str, Any] = {}
    """The values that were chosen from the engine's `search`."""
    setting: Annotated[str, Field(coerce_numbers_to_str=True)]
    """A digest of the search's data, budget, options and engine code. If it differs, the engine is untuned."""
    scores: dict[float, float | None]
    """The validation score for each learning rate, or None if the trial diverged."""


def _expand_name(entry: Any) -> Any:
    return {"name": entry} if isinstance(entry, str) else entry


def _validate_seeds(value: Any) -> Any:
    if value != "auto" and (type(value) is not int or value < 1):
        raise ValueError("expected a positive integer, or auto")
    return value


class Recipe(Options):
    """The top level of a recipe."""

    name: Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]
    description: str = ""
    plugins: list[Path] = []
    pretraining: PretrainingEntry | None = None
    tasks: Annotated[list[Annotated[TaskEntry, BeforeValidator(_expand_name)]], Field(min_length=1)]
    engines: Annotated[list[Annotated[EngineEntry, BeforeValidator(_expand_name)]], Field(min_length=1)]
    budget: BudgetOptions = BudgetOptions()
    training: TrainingOptions = TrainingOptions()
    decoding: DecodingOptions = DecodingOptions()
    sweep: Sweep = {}
    """Applies to every task."""
    seeds: Annotated[int | Literal["auto"], BeforeValidator(_validate_seeds)] = 3
    trials: Annotated[StrictInt, Field(ge=4)] | None = None
    """The number of tuning trials of every engine. With a `search`, the default is the largest space's size plus 3."""
    callbacks: list[ClassEntry] = []
    loggers: list[ClassEntry] = []
    claims: list[Claim] = []
    tuned: list[TuningResult] = []

    @property
    def seed_counts(self) -> list[int]:
        """The numbers of seeds that an experiment can have, in increasing order."""
        return list(AUTO_LOOKS) if self.seeds == "auto" else [self.seeds]
