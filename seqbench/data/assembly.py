"""Builds a `Dataset` from a user's files: reads them, applies `max_length`, splits, and infers tokens and metrics."""

import gc
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from statistics import median
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeInt, PositiveInt

from seqbench.data.forecasting import assemble_forecasts, check_forecasting_options
from seqbench.data.metric_selection import infer_metrics
from seqbench.data.readers import read_examples
from seqbench.data.readers.applicability import reject_ineffective_options
from seqbench.data.readers.context import SEMANTIC_OPTIONS, ReadOptions, ReadResult
from seqbench.data.readers.forecasts import ForecastingData
from seqbench.data.readers.formats import DataSource
from seqbench.data.readers.kinds import FEATURES_PATTERN
from seqbench.data.splits import (
    Splits,
    count_duplicates,
    get_near_duplicate_key,
    merge_references,
    split,
    split_in_order,
)
from seqbench.data.windows import split_windows
from seqbench.errors import InputError, format_value
from seqbench.stages import log_stage
from seqbench.task import Dataset, Example, Shape, Tokens

logger = logging.getLogger(__name__)

TokensOrUnit = Annotated[Tokens, BeforeValidator(lambda value: {"unit": value} if isinstance(value, str) else value)]
SplitFraction = Annotated[float, Field(gt=0, lt=0.5)]

_MAX_HELD_OUT_EXAMPLES = 5000
"""Default cap on a validation or test split. A larger split costs evaluation time and changes no conclusion."""
_MAX_SAMPLE_SIZE = 5000
"""Tokenization and metrics are inferred from at most this many examples."""
_WORD_PATTERN = re.compile(r"\S{1,32}")
"""Bounded, so that long text without spaces does not count as one word."""


class DataOptions(ReadOptions):
    """`ReadOptions`, plus the options for tokenization, the length limit, splitting and scoring."""

    source_tokens: TokensOrUnit | None = Field(default=None, description="How sources are tokenized.")
    target_tokens: TokensOrUnit | None = Field(default=None, description="How target text is tokenized.")
    max_length: PositiveInt = Field(default=1024, description="Maximum sequence length, in words, characters or steps.")
    too_long: Literal["refuse", "skip", "cut"] = Field(
        default="refuse", description="How to handle a sequence over the maximum length."
    )
    validation_share: SplitFraction | None = Field(default=None, description="Fraction held out for validation.")
    test_share: SplitFraction | None = Field(default=None, description="Fraction held out for testing.")
    split_seed: NonNegativeInt = Field(default=0, description="Random seed of the split.")
    metric: str | None = Field(default=None, description="The metric that ranks engines.")


@dataclass(frozen=True)
class AssemblyResult:
    dataset: Dataset
    data: ReadResult
    """The training file as it was read. Its context records every inferred option."""


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """Rows have no reference cycles, and the cycle collector would take 40% of the time to read a large file."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@log_stage("Splitting the data")
@_disable_garbage_collection()
def assemble(
    origin: DataSource, validation: DataSource | None, test: DataSource | None, options: DataOptions
) -> AssemblyResult:
    """Build a `Dataset`, which is the result's `.dataset`.

    Args:
        origin: The training data: a file, two line-aligned files, a directory or a DataFrame.
        validation: The validation data, or None to split it from `origin`.
        test: The test data, or None to split it from `origin`.
        options: How to read, tokenize, split and score the data. Unset options are inferred from `origin`.
    """
    data = read_within_limits(origin, options)
    if isinstance(data, ForecastingData):
        return AssemblyResult(assemble_forecasts(data, validation, test), data)
    context = data.context
    validation = context.held_out_directories.get("validation") if validation is None else validation
    test = context.held_out_directories.get("test") if test is None else test
    for name, source in {"validation": validation, "test": test}.items():
        if source is not None and getattr(options, f"{name}_share"):
            raise context.create_error(f"`{name}_share` has no effect, because the {name} split is given. Remove it.")
    token_options = {name: getattr(context.options, name) for name in ("source_tokens", "target_tokens")}
    semantic_options = context.options.model_dump(include=SEMANTIC_OPTIONS, exclude_none=True)
    held_out_options = DataOptions.model_validate(
        options.model_dump() | semantic_options | token_options | {"group": None}
    )
    validation_data, test_data = (
        None if source is None else read_within_limits(source, held_out_options) for source in (validation, test)
    )
    results = [result for result in (data, validation_data, test_data) if result]
    reject_ineffective_options(options, results)
    notes = [note for result in results for note in result.notes]
    if test is not None and options.group:
        try:
            test_data = read_within_limits(test, held_out_options.model_copy(update={"group": options.group}))
        except InputError:
            notes.append("The test data has no group column, so its rows count as independent in the intervals.")

    example_count = len(data.examples)
    default_fraction = min(0.1 if example_count >= 1000 else 0.15, round(_MAX_HELD_OUT_EXAMPLES / example_count, 5))
    splits = _split_examples(
        data,
        validation=0 if validation_data else context.resolve_option("validation_share", default_fraction),
        test=0 if test_data else context.resolve_option("test_share", default_fraction),
        seed=options.split_seed,
        notes=notes,
    )
    if data.shape == Shape.N_TO_M:
        splits = Splits(splits.train, merge_references(splits.validation), merge_references(splits.test))
        if duplicate_count := example_count - sum(map(len, splits)):
            notes.append(
                f"{duplicate_count:,} held-out rows duplicate an input. "
                "Each input is scored once, with all of its targets as references."
            )
    if validation_data:
        splits = splits._replace(validation=validation_data.examples)
    if test_data:
        splits = splits._replace(test=test_data.examples)
    for held_out_data in filter(None, (validation_data, test_data)):
        _warn_of_overlap(splits.train, held_out_data)
    if _is_classification(data):
        notes += _check_classes(data, splits)

    source_tokens, target_tokens = (tokens or Tokens() for tokens in token_options.values())
    default_metrics = infer_metrics(data.shape, _sample_examples(splits.train), target_tokens)
    metrics = tuple(dict.fromkeys((context.resolve_option("metric", default_metrics[0]), *default_metrics)))
    stored_options = context.options.model_dump(mode="json", include=SEMANTIC_OPTIONS | {"pattern"}, exclude_none=True)
    dataset = Dataset(data.shape, *splits, metrics, source_tokens, target_tokens, tuple(notes), stored_options)
    return AssemblyResult(dataset, data)


@log_stage("Reading the data")
@_disable_garbage_collection()
def read_within_limits(origin: DataSource, options: DataOptions) -> ReadResult:
    """Read `origin`, infer its tokenization, and apply `options.max_length`, whose unit depends on the tokenization."""
    data = read_examples(origin, ReadOptions(**options.model_dump(include=set(ReadOptions.model_fields))))
    context = data.context
    context.options = options.model_copy(update=dict(context.options))
    if isinstance(data, ForecastingData):
        check_forecasting_options(context)
        return data
    source_tokens, target_tokens = _infer_tokens(data.shape, data.examples)
    if context.options.input == "text" or isinstance(data.examples[0].source, tuple):
        source_tokens = context.resolve_option("source_tokens", source_tokens)
    if data.shape.generates:
        target_tokens = context.resolve_option("target_tokens", target_tokens)

    max_length = options.max_length
    can_truncate = data.shape in (Shape.N_TO_1, Shape.N_TO_N)
    reason = f"longer than {max_length:,}"
    examples, kept_indices = [], []
    for index, example in enumerate(data.examples):
        length = count_positions(example.source, source_tokens, max_length)
        if data.shape.generates:
            length = max(length, count_positions(example.target, target_tokens, max_length))
        if length > max_length:
            if options.too_long == "skip":
                context.skipped[reason].append(data.line_numbers[index])
                continue
            if options.too_long == "refuse" or not can_truncate:
                alternatives = "`too_long=skip` or `too_long=cut`" if can_truncate else "`too_long=skip`"
                raise context.create_error(
                    f"a sequence of {length:,} positions exceeds the limit of {max_length:,}. "
                    f"Increase `max_length`, or pass {alternatives}.",
                    data.line_numbers[index],
                )
            example = _truncate_example(example, source_tokens, max_length)
            context.truncated[reason].append(data.line_numbers[index])
        kept_indices.append(index)
        examples.append(example)
    if not examples:
        raise context.create_error(f"every sequence exceeds the limit of {max_length:,}. Increase `max_length`.")
    groups = data.groups and [data.groups[index] for index in kept_indices]
    return replace(
        data, examples=examples, line_numbers=[data.line_numbers[index] for index in kept_indices], groups=groups
    )


def count_positions(sequence: Any, tokens: Tokens, threshold: int = 0) -> int:
    """Return the length of `sequence` in steps, characters or words, according to its type and `tokens.unit`.

    For text of at most `threshold` characters, return the character count: an upper bound that needs no scan.
    """
    if not isinstance(sequence, str) or tokens.unit not in ("word", "bpe") or len(sequence) <= threshold:
        return len(sequence)
    return len(_WORD_PATTERN.findall(sequence))


def _truncate_example(example: Example, tokens: Tokens, max_length: int) -> Example:
    source, target = example.source, example.target
    if isinstance(source, str) and tokens.unit in ("word", "bpe"):
        return replace(example, source=source[: list(_WORD_PATTERN.finditer(source))[max_length - 1].end()])
    target = target[:max_length] if isinstance(target, tuple) else target
    return replace(example, source=source[:max_length], target=target)


def _is_classification(data: ReadResult) -> bool:
    return data.shape == Shape.N_TO_1 and not data.context.options.regression


def _split_examples(data: ReadResult, validation: float, test: float, seed: int, notes: list[str]) -> Splits:
    is_one_sequence = data.context.options.context and not data.groups
    if data.shape == Shape.LANGUAGE_MODEL or is_one_sequence:
        return split_in_order(data.examples, validation=validation, test=test)
    may_be_windows = data.context.options.input == "series" and not data.groups and (validation or test)
    if may_be_windows and (splits := split_windows(data.examples, validation, test)):
        notes.append("The examples are overlapping windows of a series, so they are split in time order.")
        return splits
    return split(
        data.examples,
        validation=validation,
        test=test,
        groups=data.groups,
        stratify=_is_classification(data),
        seed=seed,
        ignore_punctuation=True,
    )


def _warn_of_overlap(train: list[Example], held_out: ReadResult) -> None:
    """Log how many inputs of a given validation or test file are also in the training split."""
    field = "target" if held_out.shape == Shape.LANGUAGE_MODEL else "source"
    train_inputs, held_out_inputs = (
        [getattr(example, field) for example in examples] for examples in (train, held_out.examples)
    )
    if overlap_count := count_duplicates(train_inputs, held_out_inputs, get_near_duplicate_key):
        logger.warning(
            f"{held_out.context.name}: {overlap_count:,} of {len(held_out.examples):,} inputs also occur in the "
            "training split, ignoring case, spacing and punctuation. They inflate the score."
        )


def _check_classes(data: ReadResult, splits: Splits) -> list[str]:
    """Require at least two training classes. Return notes on unseen classes and on those that differ only in case."""
    train_classes = {example.target for example in splits.train}
    if len(train_classes) < 2:
        raise data.context.create_error(
            f"every training row has the class {format_value(splits.train[0].target)}. Check `target`."
        )
    notes = []
    held_out_targets = (example.target for example in (*splits.validation, *splits.test))
    if unseen_targets := [target for target in held_out_targets if target not in train_classes]:
        notes.append(
            f"{len(unseen_targets):,} held-out rows have a class that is absent from the training split, "
            f"such as {format_value(unseen_targets[0])}."
        )
    names_by_casefold: dict[str, object] = {}
    for name in sorted(train_classes, key=str):
        if (first_name := names_by_casefold.setdefault(str(name).casefold(), name)) != name:
            notes.append(
                f"The classes {format_value(first_name)} and {format_value(name)} differ only in case, "
                "and are treated as distinct."
            )
    return notes


def _infer_tokens(shape: Shape, examples: Sequence[Example]) -> tuple[Tokens, Tokens]:
    """Return the source and target tokenization. A side that is not text gets the default, which is unused."""
    if shape == Shape.LANGUAGE_MODEL:
        return Tokens(), Tokens(unit="character")
    if shape == Shape.N_TO_N:
        return Tokens(min_count=2, size=30_000), Tokens()
    sample = _sample_examples(examples)
    source_texts = [example.source for example in sample if isinstance(example.source, str)]
    if shape == Shape.N_TO_M and _has_feature_bundles(source_texts):
        return Tokens(unit="inflection"), Tokens(unit="character")
    source_tokens = _infer_text_tokens(source_texts, len(examples)) if source_texts else Tokens()
    if shape == Shape.N_TO_1:
        # Korean keeps BPE: its words carry suffixes, so few of them repeat.
        if source_tokens.unit == "bpe" and not _is_korean(source_texts):
            return Tokens(lowercase=True, split_punctuation=True, min_count=2, size=20_000), Tokens()
        return source_tokens, Tokens()
    target_tokens = _infer_text_tokens([str(example.target) for example in sample], len(examples))
    return (target_tokens if source_tokens.unit == target_tokens.unit else source_tokens), target_tokens


def _infer_text_tokens(texts: list[str], example_count: int) -> Tokens:
    """Choose characters, words or BPE from `texts`, a sample of `example_count` texts."""
    word_counts = Counter(word for text in texts for word in text.split())
    character_tokens = Tokens(unit="jamo" if _is_korean(texts) else "character")
    if median(len(text.split()) for text in texts) < 2:  # single words, DNA, or a script without spaces
        return character_tokens
    singleton_count = sum(count == 1 for count in word_counts.values())
    if singleton_count <= 0.005 * word_counts.total() and len(word_counts) <= 1000:
        return Tokens()  # a closed vocabulary, such as phones or commands
    total_word_count = word_counts.total() * example_count // len(texts)
    if total_word_count < 5000:
        return character_tokens
    alphabet_size = len(set("".join(word_counts)))
    return Tokens(unit="bpe", size=max(min(8000, total_word_count // 4000 * 100), 1000, 400 + 3 * alphabet_size))


def _has_feature_bundles(texts: list[str]) -> bool:
    """Whether `texts` have the form "lemma | V;PST", as the joined columns of an inflection table do."""
    bundles = [text.partition(" | ")[2] for text in texts]
    return all(map(FEATURES_PATTERN.fullmatch, bundles)) and 2 * sum(";" in bundle for bundle in bundles) > len(texts)


def _is_korean(texts: list[str]) -> bool:
    return sum(bool(re.search("[가-힣]", text)) for text in texts) > len(texts) / 2


def _sample_examples(examples: Sequence[Example]) -> Sequence[Example]:
    return examples[:: 1 + len(examples) // _MAX_SAMPLE_SIZE]
