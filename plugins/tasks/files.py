"""The user's own files as a task: `{name: file, path: reviews.csv}`."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from seqbench.data import DataOptions, assemble
from seqbench.hooks import hookimpl
from seqbench.task import Dataset, Task

Paths = Annotated[
    tuple[Path, ...],
    BeforeValidator(lambda paths: paths if isinstance(paths, list | tuple) else [paths]),
    Field(min_length=1, max_length=2),
]
"""One file or directory, or two line-aligned files."""


class FileTask(Task):
    name = "file"
    description = "Your own data."

    class Config(DataOptions):
        path: Paths
        validation: Paths | None = None
        test: Paths | None = None

    def load(self, config: Config) -> Dataset:
        options = DataOptions(**config.model_dump(exclude={"path", "validation", "test"}))
        return assemble(config.path, config.validation, config.test, options).dataset


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [FileTask]
