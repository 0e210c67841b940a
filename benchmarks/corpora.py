"""The pretokenised corpora that seqbench and every peer read, and the task plugin that loads them into seqbench."""

from collections import Counter
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path

from seqbench.plugins.tasks import pronunciation, translation
lazy import sentencepiece

from seqbench.hooks import hookimpl
from seqbench.options import Options
from seqbench.task import Dataset, Example, Shape, Task

type TokenizeFunction = Callable[[str], Iterable[str]]


def prepare_corpus(name: str, root: Path) -> Path:
    """Return the directory `root/name`, writing it first if necessary.

    It holds {train,test}.{source,target,tsv} with space-separated tokens, and the training split's joint vocabulary.
    """
    directory = root / name
    if (directory / "vocabulary").exists():
        return directory
    directory.mkdir(parents=True, exist_ok=True)
    dataset, tokenize_source, tokenize_target = {"multi30k": _load_multi30k, "cmudict": _load_cmudict}[name]()

    def write_lines(filename: str, lines: Iterable[str]) -> None:
        (directory / filename).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    for split, examples in (("test", dataset.test), ("train", dataset.train)):
        sources = [" ".join(tokenize_source(str(example.source))) for example in examples]
        targets = [" ".join(tokenize_target(str(example.target))) for example in examples]
        write_lines(f"{split}.source", sources)
        write_lines(f"{split}.target", targets)
        write_lines(f"{split}.tsv", map("\t".join, zip(sources, targets, strict=True)))
    # The last iteration left the training split in `sources` and `targets`.
    token_counts = Counter(token for line in sources + targets for token in line.split())
    write_lines("vocabulary", (f"{token}\t{count}" for token, count in token_counts.most_common()))
    return directory


def _load_multi30k() -> tuple[Dataset, TokenizeFunction, TokenizeFunction]:
    dataset = translation.Multi30k().load(translation.Multi30k.Config())
    texts = (text for example in dataset.train for text in (example.source, example.target))
    model = BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_writer=model, model_type="bpe", vocab_size=8000, minloglevel=2
    )
    tokenize = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode_as_pieces
    return dataset, tokenize, tokenize


def _load_cmudict() -> tuple[Dataset, TokenizeFunction, TokenizeFunction]:
    return pronunciation.CmuDict().load(Options()), list, str.split


class PretokenisedTask(Task):
    name = "pretokenised"
    description = "A benchmark corpus. The held-out splits have 4 examples each, because only throughput is measured."

    class Config(Options):
        directory: str

    def load(self, config: Config) -> Dataset:
        def read_examples(split: str) -> list[Example]:
            with Path(config.directory, f"{split}.tsv").open(encoding="utf-8") as file:
                return [Example(source, target) for source, target in (line[:-1].split("\t") for line in file)]

        test = read_examples("test")
        return Dataset(Shape.N_TO_M, read_examples("train"), test[:4], test[4:8], metrics=("chrf",))


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [PretokenisedTask]
