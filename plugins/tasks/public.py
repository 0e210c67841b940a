"""The base class of tasks on public data sets. Their files go through the same readers as a user's own."""

from typing import Any, ClassVar, NamedTuple

from seqbench.data import ReadOptions, ReadResult, RemoteDataset, Splits, read, split
from seqbench.task import Dataset, Example, Shape, Task, Tokens

FileNames = str | tuple[str, str]
"""One file, or two line-aligned files."""


class SplitFiles(NamedTuple):
    """The files of each split. A split without a file is held out from the training file."""

    train: FileNames
    validation: FileNames | None = None
    test: FileNames | None = None


class PublicTask(Task):
    """A subclass sets the class attributes, and overrides a `get_` method for a value that depends on its `Config`."""

    remote: ClassVar[RemoteDataset]
    files: ClassVar[SplitFiles]
    shape: ClassVar[Shape]
    read_options: ClassVar[ReadOptions] = ReadOptions()
    metrics: ClassVar[tuple[str, ...]]
    source_tokens: ClassVar[Tokens] = Tokens()
    target_tokens: ClassVar[Tokens] = Tokens()
    validation_fraction: ClassVar[float] = 0.1
    test_fraction: ClassVar[float] = 0.1

    def load(self, config: Any) -> Dataset:
        files = self.get_files(config)
        results = {
            name: self.read_file(file_names, config) for name, file_names in files._asdict().items() if file_names
        }
        notes = [note for result in results.values() if result.skipped for note in result.notes]
        splits = {name: result.examples for name, result in results.items()}
        if missing_names := [name for name in SplitFiles._fields if name not in results]:
            derived_splits = self.split_examples(
                splits.pop("train"),
                validation=0 if files.validation else self.validation_fraction,
                test=0 if files.test else self.test_fraction,
            )
            splits = derived_splits._asdict() | splits
            notes.append(
                f"No official {' or '.join(missing_names)} split: a fixed fraction of the training file is held out."
            )
        source_tokens, target_tokens = self.get_tokens(config)
        return Dataset(self.shape, *Splits(**splits), self.metrics, source_tokens, target_tokens, tuple(notes))

    def read_file(self, file_names: FileNames, config: Any) -> ReadResult:
        names = [file_names] if isinstance(file_names, str) else file_names
        paths = [self.remote.fetch_file(name) for name in names]
        return read(paths, shape=self.shape, **self.get_read_options(config).model_dump(exclude_unset=True))

    def split_examples(self, examples: list[Example], validation: float, test: float) -> Splits:
        """Hold out the fractions `validation` and `test` of the training file's `examples`."""
        return split(examples, validation=validation, test=test, stratify=self.shape == Shape.N_TO_1)

    def get_files(self, config: Any) -> SplitFiles:
        return self.files

    def get_read_options(self, config: Any) -> ReadOptions:
        return self.read_options

    def get_tokens(self, config: Any) -> tuple[Tokens, Tokens]:
        """Return the source and target tokenization."""
        return self.source_tokens, self.target_tokens
