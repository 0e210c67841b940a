"""The base class of all options, keyword validation, and the options that a recipe sets for a run."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    model_validator,
)

from seqbench.errors import InputError, format_unknown_name, format_value

Fraction = Annotated[float, Field(ge=0, lt=1)]
Precision = Literal["fp32", "bf16"]
Schedule = Literal["linear", "cosine", "constant", "inverse_sqrt"]

EXCLUSIVE_BUDGET_KEYS = (("steps", "flops", "seconds"), ("batch_size", "batch_tokens"))
"""The keys in each group are alternatives: setting one unsets the others."""

DEFAULTS_VERSION = 2
"""Identifies the training choices that all engines share and no option names, such as the output head's initialization
and the composition of batches. 0.1.0 had version 1. Increase it whenever one of them changes."""


class Options(BaseModel):
    """A frozen pydantic model that rejects unknown keys, so that a misspelt option is never ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, validate_default=True)


class BudgetOptions(Options):
    """The model size and the amount of training that every engine gets on a task."""

    parameters: PositiveInt = 150_000
    steps: PositiveInt = 1000
    """Training steps. It does not apply if `flops` or `seconds` is set."""
    flops: PositiveFloat | None = None
    """Each engine takes the number of steps that costs this many floating-point operations."""
    seconds: PositiveFloat | None = None
    """Each engine takes the number of steps that fits this training time, according to a stored calibration run."""
    batch_size: PositiveInt | None = None
    """Examples per batch. The default is 64, unless `batch_tokens` is set."""
    batch_tokens: PositiveInt | None = None
    """Tokens per batch, padding included, counted on the longer of source and target."""
    examples: PositiveInt | None = None
    """The maximum number of labelled training examples."""

    @model_validator(mode="after")
    def _validate_units(self) -> Self:
        is_default_steps = self.steps == BudgetOptions.model_fields["steps"].default
        if (self.flops and self.seconds) or ((self.flops or self.seconds) and not is_default_steps):
            raise ValueError("set only one of steps, flops and seconds")
        if self.batch_size and self.batch_tokens:
            raise ValueError("set batch_size or batch_tokens, not both")
        return self


class OptimizerEntry(BaseModel):
    """An optimizer's registered name. Extra keys are its options."""

    model_config = ConfigDict(extra="allow", frozen=True, allow_inf_nan=False)
    name: str = "adamw"

    @model_validator(mode="before")
    @classmethod
    def _expand_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value

    @property
    def options(self) -> dict[str, Any]:
        return self.model_extra or {}

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


class TrainingOptions(Options):
    """Training hyperparameters."""

    optimizer: OptimizerEntry = OptimizerEntry()
    schedule: Schedule = "linear"
    """How the learning rate decays after its linear warm-up."""
    accumulation: PositiveInt = 1
    """Gradient accumulation: divide each batch into this many micro-batches, to save memory."""
    warmup: Fraction = 0.3
    """The fraction of the steps used for learning-rate warm-up."""
    weight_decay: NonNegativeFloat = 0.01
    clip: PositiveFloat | None = 1.0
    """The maximum gradient norm. None disables gradient clipping."""
    label_smoothing: Fraction = 0.1
    dropout: Fraction = 0.0
    validations: PositiveInt = 5
    """The number of evenly spaced validations. The weights with the best validation score are stored."""
    patience: PositiveInt | None = None
    """Early stopping: stop after this many validations without improvement."""
    precision: Precision | None = None
    """The default is bf16 if the hardware supports it and the model is large enough to benefit."""
    threads: PositiveInt | None = None
    """CPU threads per run. The default is 1 for small models, so that several runs execute in parallel."""


class DecodingOptions(Options):
    """Beam search settings. A beam size of 1 is greedy decoding."""

    beam: PositiveInt = 1
    length_penalty: NonNegativeFloat = 1.0
    """A finished hypothesis scores log-probability / length ** length_penalty."""


class Claim(Options):
    """The hypothesis that engine `better` outperforms engine `than` on `task`.

    With a `margin` it is a non-inferiority hypothesis: `better` is at most `margin` worse than `than`.
    """

    text: str
    task: str
    better: str
    than: str
    margin: PositiveFloat | None = None
    than_task: str | None = None
    """The task on which `than` is measured, such as the same data with another budget. The default is `task`."""
    measure: Literal["score", "training_speed"] = "score"
    """The primary metric on the test split, or training tokens per second."""


def validate_options[OptionsT: Options](model: type[OptionsT], keywords: dict[str, Any]) -> OptionsT:
    """Validate a caller's keyword arguments.

    Args:
        model: The options class to instantiate.
        keywords: Its field values, by name.

    Raises:
        InputError: A keyword is unknown, or its value is invalid.
    """
    if unknown_names := keywords.keys() - model.model_fields.keys():
        raise InputError(format_unknown_name("option", min(unknown_names), model.model_fields))
    try:
        return model(**keywords)
    except ValidationError as error:
        details = error.errors()[0]
        message = details["msg"].removeprefix("Value error, ")
        if details["loc"]:
            message = f"invalid value {format_value(details['input'])} for `{details['loc'][0]}`: {message}"
        raise InputError(f"{message}.") from None


def format_flag(keyword: str) -> str:
    """Convert `keyword` to its command-line flag. Only for building command lines: messages name the keyword."""
    return "--" + keyword.replace("_", "-")


def convert_to_list(items: Any) -> list[Any]:
    """Convert a keyword argument that is a list, a comma-separated string, one item or None."""
    if isinstance(items, str):
        return [name.strip() for name in items.split(",") if name.strip()]
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, Mapping) else [items]
