"""Seeded synthetic tasks, each of which isolates one capability. Their scores are not evidence about real data."""

from collections import Counter
from random import Random
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator

from seqbench.errors import InputError
from seqbench.hooks import hookimpl
from seqbench.options import Options
from seqbench.task import Dataset, Example, Shape, Task

MAX_TOKENS = 200_000_000
MIN_DISTINCT_INPUTS = 10

SymbolCount = Annotated[int, Field(ge=2, le=1_000_000)]


class LengthOptions(Options):
    min_length: PositiveInt = 2
    max_length: PositiveInt = 20
    test_length: PositiveInt | None = None
    """Tests length generalization: test inputs have lengths from `max_length` + 1 to this value."""
    train_size: PositiveInt = 30_000
    validation_size: PositiveInt = 1000
    test_size: PositiveInt = 1000
    seed: NonNegativeInt = 0
    """The seed of the data generator. A run's seed does not change the examples."""

    @property
    def max_test_length(self) -> int:
        return self.test_length or self.max_length

    @model_validator(mode="after")
    def _validate_lengths(self) -> Self:
        if self.min_length > self.max_length:
            raise ValueError(f"min_length ({self.min_length}) exceeds max_length ({self.max_length})")
        if self.test_length and self.test_length <= self.max_length:
            raise ValueError(f"test_length ({self.test_length}) must exceed max_length ({self.max_length})")
        self._check_token_count(self.max_test_length)
        return self

    def _check_token_count(self, length: int) -> None:
        token_count = length * (self.train_size + self.validation_size + self.test_size)
        if token_count > MAX_TOKENS:
            raise ValueError(
                f"up to {token_count:,} tokens exceed the limit of {MAX_TOKENS:,}; decrease train_size or the length"
            )


class AlphabetOptions(LengthOptions):
    symbols: SymbolCount = 20


class GeneratedTask(Task):
    """Builds splits with disjoint inputs. A subclass implements `generate_example`."""

    generated = True
    shape: ClassVar[Shape] = Shape.N_TO_M
    metrics: ClassVar[tuple[str, ...]] = ("exact_match", "token_error")
    Config: ClassVar[type[Options]] = AlphabetOptions

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: Any) -> Example:
        raise NotImplementedError

    def get_symbols(self, config: Any) -> list[str]:
        return [str(number) for number in range(config.symbols)]

    def load(self, config: LengthOptions) -> Dataset:
        rng, symbols = Random(config.seed), self.get_symbols(config)

        def generate_examples(count: int, min_length: int, max_length: int) -> list[Example]:
            lengths = rng.choices(range(min_length, max_length + 1), k=count)
            return [self.generate_example(rng, length, symbols, config) for length in lengths]

        total_size = config.train_size + config.validation_size + config.test_size
        examples = generate_examples(total_size, config.min_length, config.max_length)
        candidates = _deduplicate_examples(examples)
        distinct_count = len(candidates)
        if distinct_count < MIN_DISTINCT_INPUTS:
            raise InputError(
                f"task {self.name!r}: these options give {distinct_count} distinct inputs, but three splits need at "
                f"least {MIN_DISTINCT_INPUTS}. Increase max_length or train_size."
            )
        rng.shuffle(candidates)

        def hold_out_examples(requested_size: int) -> list[Example]:
            # With few distinct inputs, a split gets its proportional part or 10%, whichever is larger.
            max_size = max(distinct_count // 10, distinct_count * requested_size // total_size)
            return [candidates.pop() for _ in range(min(requested_size, max_size, len(candidates) - 2) or 1)]

        validation = hold_out_examples(config.validation_size)
        if config.test_length:
            test = _deduplicate_examples(generate_examples(config.test_size, config.max_length + 1, config.test_length))
        else:
            test = hold_out_examples(config.test_size)
        # Training keeps duplicates: few distinct short inputs exist, so deduplication would underrepresent them.
        held_out_sources = {example.source for example in validation + test}
        train = [example for example in examples if example.source not in held_out_sources][: config.train_size]

        notes = []
        if config.test_length:
            notes.append(
                f"Trained on lengths up to {config.max_length}; tested on longer ones, up to {config.test_length}."
            )
        if len(validation) < config.validation_size or len(test) < config.test_size:
            notes.append(
                f"Duplicate inputs leave {len(validation):,} validation examples and {len(test):,} test examples."
            )
        return Dataset(self.shape, train, validation, test, self.metrics, notes=tuple(notes))


def _deduplicate_examples(examples: list[Example]) -> list[Example]:
    return list({example.source: example for example in examples}.values())


class Copy(GeneratedTask):
    name = "copy"
    description = "Copy the input. Tests how much information passes from the encoder to the decoder."

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: AlphabetOptions) -> Example:
        text = " ".join(rng.choices(symbols, k=length))
        return Example(text, text)


class Reverse(GeneratedTask):
    name = "reverse"
    description = "Reverse the input. Tests memory over a growing distance."

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: AlphabetOptions) -> Example:
        items = rng.choices(symbols, k=length)
        return Example(" ".join(items), " ".join(items[::-1]))


class Sort(GeneratedTask):
    name = "sort"
    description = "Sort numbers in ascending order. Tests content-based addressing."

    class Config(AlphabetOptions):
        symbols: SymbolCount = 50

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: AlphabetOptions) -> Example:
        items = rng.choices(symbols, k=length)
        return Example(" ".join(items), " ".join(sorted(items, key=int)))


class Unique(GeneratedTask):
    name = "unique"
    description = "Output the symbols that occur once. Tests comparison between all pairs of positions."

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: AlphabetOptions) -> Example:
        items = rng.choices(symbols, k=length)
        counts = Counter(items)
        if 1 not in counts.values():  # an empty target is trivial to predict, so make one symbol unique
            unique_symbol = items[0]
            replacement = symbols[1] if unique_symbol == symbols[0] else symbols[0]
            items = [replacement if item == unique_symbol else item for item in items]
            items[rng.randrange(length)] = unique_symbol
            counts = Counter(items)
        return Example(" ".join(items), " ".join([item for item in items if counts[item] == 1]))


class Lookup(GeneratedTask):
    """`k3 7 k1 4 ? k1 k3` gives `k1 4 k3 7`. The length is the number of queries."""

    name = "lookup"
    description = "Read key-value pairs, then output each queried key and its value. Tests associative recall."

    class Config(AlphabetOptions):
        max_length: PositiveInt = 8
        pairs: PositiveInt | None = None
        """The number of key-value pairs. By default, the number of queries."""

        @model_validator(mode="after")
        def _validate_pair_count(self) -> Self:
            pair_count = self.pairs or self.max_test_length
            if pair_count < self.max_test_length:
                raise ValueError(
                    f"{self.max_test_length} queries exceed pairs={pair_count}; increase pairs or decrease max_length"
                )
            if self.symbols < pair_count:
                raise ValueError(f"{pair_count} distinct keys exceed symbols={self.symbols}; increase symbols")
            self._check_token_count(3 * pair_count)
            return self

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: Config) -> Example:
        pair_count = config.pairs or length
        keys, values = rng.sample(symbols, pair_count), rng.choices(symbols, k=pair_count)
        pairs = [f"k{key} {value}" for key, value in zip(keys, values, strict=True)]
        query_indices = rng.sample(range(pair_count), length)
        queries = " ".join([f"k{keys[index]}" for index in query_indices])
        return Example(f"{' '.join(pairs)} ? {queries}", " ".join([pairs[index] for index in query_indices]))


class Recall(GeneratedTask):
    name = "recall"
    description = "Predict the first symbol of the input. Tests long-range memory of one item."
    shape = Shape.N_TO_1
    metrics = ("accuracy",)

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: AlphabetOptions) -> Example:
        items = rng.choices(symbols, k=length)
        return Example(" ".join(items), items[0])


class Parity(GeneratedTask):
    name = "parity"
    description = "Predict whether the count of ones is even or odd. Tests state tracking: one bit suffices."
    shape = Shape.N_TO_1
    metrics = ("accuracy",)
    Config = LengthOptions

    def get_symbols(self, config: LengthOptions) -> list[str]:
        return ["0", "1"]

    def generate_example(self, rng: Random, length: int, symbols: list[str], config: LengthOptions) -> Example:
        bits = rng.choices(symbols, k=length)
        return Example(" ".join(bits), "odd" if bits.count("1") % 2 else "even")


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [Copy, Reverse, Sort, Lookup, Unique, Recall, Parity]
