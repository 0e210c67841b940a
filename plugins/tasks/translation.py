"""Machine translation, and SCAN's translation of commands to action sequences."""

from dataclasses import replace
from typing import Literal

from pydantic import PositiveInt
from seqbench.plugins.tasks.public import PublicTask, SplitFiles

from seqbench.data import ReadOptions, RemoteDataset, Splits, merge_references, split
from seqbench.hooks import hookimpl
from seqbench.options import Options
from seqbench.task import Dataset, Example, Shape, Task, Tokens


class Multi30k(PublicTask):
    name = "multi30k"
    description = "Image captions, German to English or the reverse, with the 2016 test set."
    credit = "Elliott, Frank, Sima'an and Specia 2016 (for research and education)"
    shape = Shape.N_TO_M
    metrics = ("bleu", "chrf", "bleu_lower")
    remote = RemoteDataset(
        "multi30k",
        "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw",
        {
            "train.en.gz": "d79cfa999dd4c51d2cb42499b6796d5a882c3a8a961923c25a898c90f8bbd56f",
            "train.de.gz": "726e39b2fa9eb9ffb6dc763fb35a179f80fae06ffc5d28b6ace5faa883de28a6",
            "val.en.gz": "14f7d25ddd868909a9213e361768460edcacdd6ab9d1e77b92560dc10c10dc28",
            "val.de.gz": "f0cba2f995189cf5770f29a8a9a537a3ad3f51657ad873405082ff6863a5e75a",
            "test_2016_flickr.en.gz": "611d361c6334bc7246101d48097c13cf5c4413c5befc793cc629934359d532d9",
            "test_2016_flickr.de.gz": "9204244e408ccb38d2a55cfcd344df15005fc42a07a6e55ca6c52b6ababb8cc8",
        },
    )

    class Config(Options):
        direction: Literal["de-en", "en-de"] = "de-en"
        vocabulary: PositiveInt = 8000
        """The size of the joint BPE vocabulary."""
        max_words: PositiveInt | None = None
        """In every split, keep only the pairs whose source has at most this many words."""

    def load(self, config: Config) -> Dataset:
        dataset = super().load(config)
        if config.max_words is None:
            return dataset
        train, validation, test = (
            [example for example in examples if len(str(example.source).split()) <= config.max_words]
            for examples in (dataset.train, dataset.validation, dataset.test)
        )
        note = f"Only sources of up to {config.max_words} words are kept: published scores are not comparable."
        return replace(dataset, train=train, validation=validation, test=test, notes=(*dataset.notes, note))

    def get_files(self, config: Config) -> SplitFiles:
        source, target = config.direction.split("-")
        stems = ("train", "val", "test_2016_flickr")
        return SplitFiles(*((f"{stem}.{source}.gz", f"{stem}.{target}.gz") for stem in stems))

    def get_tokens(self, config: Config) -> tuple[Tokens, Tokens]:
        joint_tokens = Tokens(unit="bpe", size=config.vocabulary)
        return joint_tokens, joint_tokens


class Tatoeba(PublicTask):
    name = "tatoeba_korean"
    description = "Everyday sentences, Korean to English or the reverse. Every listed translation is a reference."
    credit = "Tatoeba's contributors, through manythings.org (CC BY 2.0)"
    shape = Shape.N_TO_M
    metrics = ("chrf", "bleu")  # chrF is primary: BLEU matches words, and Korean words include their suffixes
    files = SplitFiles("kor.txt")
    remote = RemoteDataset(
        "tatoeba-kor-eng",
        "https://raw.githubusercontent.com/r0cd7b/nlp_with_rnns_and_attention/"
        "875d03899a2c217633fa28e8917a8b26382c5269/kor-eng",
        {
            "kor.txt": "6c9d8de3e500306997e4083274fb0038ef521651ffb2b7923e4e607a59d09dbc",
        },
    )

    class Config(Options):
        direction: Literal["ko-en", "en-ko"] = "ko-en"
        vocabulary: PositiveInt = 3000
        """The size of the joint BPE vocabulary."""

    def get_read_options(self, config: Config) -> ReadOptions:
        source, target = ("2", "1") if config.direction == "ko-en" else ("1", "2")
        return ReadOptions(delimiter="tab", quotes=False, header=False, source=(source,), target=target)

    def get_tokens(self, config: Config) -> tuple[Tokens, Tokens]:
        joint_tokens = Tokens(unit="bpe", size=config.vocabulary)
        return joint_tokens, joint_tokens

    def split_examples(self, examples: list[Example], validation: float, test: float) -> Splits:
        # Both sides have duplicate sentences, so pairs that share a source or a target stay in one split.
        splits = split(examples, validation=validation, test=test, groups=[example.target for example in examples])
        return Splits(splits.train, merge_references(splits.validation), merge_references(splits.test))


class Scan(PublicTask):
    name = "scan"
    description = "Commands to action sequences: a test of compositional generalization."
    credit = "Lake and Baroni 2018 (BSD licence)"
    generated = True
    shape = Shape.N_TO_M
    metrics = ("exact_match", "token_error")
    read_options = ReadOptions(pattern="IN: (?P<source>.*) OUT: (?P<target>.*)")
    validation_fraction = 0.05
    remote = RemoteDataset(
        "scan",
        "https://raw.githubusercontent.com/brendenlake/SCAN/c4b756cbc010d75c912f16c42c8f15dc6b7e6c8f",
        {
            "simple_split/tasks_train_simple.txt": "941bb8a088c5f53ceff12fde902dc008933cf0c4203cc672c47b5f79d73262dd",
            "simple_split/tasks_test_simple.txt": "1fe1c8f5a19d0dc40e41bab94278f45f66f3dc415a978bd29855a23440610fc6",
            "length_split/tasks_train_length.txt": "b034212dc7cf87ce62f3a067dd6ad49c4d5cd18d51d615d13825516bcb1ebbc2",
            "length_split/tasks_test_length.txt": "0760752ed34a75116ae11dcc1ee17526b7500060da1366540730fa24894d7db3",
            "add_prim_split/tasks_train_addprim_jump.txt": (
                "e3c78485692e028eed4205e1b8b3fd0e785ef2c12d45b5b89204dadf5b239e23"
            ),
            "add_prim_split/tasks_test_addprim_jump.txt": (
                "8147ae2651422c701162e174d9d66158daa57858a26b30317ac61797118ac7a5"
            ),
        },
    )

    class Config(Options):
        split: Literal["simple", "length", "add_jump"] = "simple"
        """The test set: a random 20%, the longest outputs, or commands with `jump`, which is trained only alone."""

    def get_files(self, config: Config) -> SplitFiles:
        directory, name = ("add_prim", "addprim_jump") if config.split == "add_jump" else (config.split, config.split)
        return SplitFiles(f"{directory}_split/tasks_train_{name}.txt", test=f"{directory}_split/tasks_test_{name}.txt")


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [Multi30k, Tatoeba, Scan]
