"""Grapheme-to-phoneme conversion (G2P)."""

import re
from importlib.metadata import distribution
from pathlib import Path
from typing import Literal
from zlib import crc32

from seqbench.plugins.tasks.public import PublicTask, SplitFiles

from seqbench.data import ReadOptions, RemoteDataset
from seqbench.hooks import hookimpl
from seqbench.options import Options
from seqbench.task import Dataset, Example, Shape, Task, Tokens


class CmuDict(Task):
    name = "cmudict"
    description = "English spelling to phonemes, without stress marks. Every listed pronunciation is a reference."
    credit = "The CMU Pronouncing Dictionary, Carnegie Mellon University (BSD licence)"

    def load(self, config: Options) -> Dataset:
        # The dictionary is BSD-licensed and the package around it is GPL: read the file, never import the package.
        path = Path(str(distribution("cmudict").locate_file("cmudict/data/cmudict.dict")))
        text = path.read_text(encoding="utf-8")
        entries = re.findall(r"^([a-z']+)(?:\(\d+\))? ([A-Z012 ]*[A-Z012])", text, re.MULTILINE)
        stress_deletion_table = str.maketrans("", "", "012")

        examples_by_word: dict[str, Example] = {}
        for word, stressed_phonemes in entries:
            phonemes = stressed_phonemes.translate(stress_deletion_table)
            if (example := examples_by_word.get(word)) is None:
                examples_by_word[word] = Example(word, phonemes)
            elif phonemes not in example.references:
                examples_by_word[word] = Example(word, example.target, (*example.alternatives, phonemes))

        # The split is a hash of the spelling, so a new dictionary version moves no word to another split.
        train: list[Example] = []
        validation: list[Example] = []
        test: list[Example] = []
        for word, example in examples_by_word.items():
            bucket = crc32(word.encode()) % 1000
            (test if bucket < 32 else validation if bucket < 48 else train).append(example)

        skipped_count = text.count("\n") - len(entries)
        return Dataset(
            Shape.N_TO_M,
            train,
            validation,
            test,
            metrics=("word_accuracy", "token_error"),
            source_tokens=Tokens(unit="character"),
            notes=(f"{skipped_count:,} entries with characters other than letters and apostrophes are excluded.",),
        )


class SigmorphonTask(PublicTask):
    credit = "SIGMORPHON 2021, from WikiPron and Wiktionary's contributors (CC BY-SA 3.0)"
    shape = Shape.N_TO_M
    metrics = ("word_error", "token_error")
    read_options = ReadOptions(header=False, source=("1",), target="2")
    source_tokens = Tokens(unit="character")
    remote = RemoteDataset(
        "sigmorphon2021-g2p",
        "https://raw.githubusercontent.com/sigmorphon/2021-task1/821bcdece5a47820872215969f275004b0abe80c/data/medium",
        {
            "kor_train.tsv": "0623be3d687864b534043585e50b1ac238b7d5564f1e7450b40be3df7329ff7c",
            "kor_dev.tsv": "b1d22601f9b485f9b693dd82d832cb18695edb8a6a6ec6353d16ad729409b839",
            "kor_test.tsv": "341c4691b635f300822f89334d774023702eb64bf3d827562da25862de699ff2",
            "fre_train.tsv": "e9de4f5125d2478e50506c5ed278f69d5fb17d8d213f99f845305c24e28a55c2",
            "fre_dev.tsv": "3b42f14f318367dd94faa6d59e8fafabd845a3998800b6ce71a7c67e999490da",
            "fre_test.tsv": "6202c2b7b8d5fbd76a4d40373f9564a9946671dab617438b534bd47c64071c92",
        },
    )


class FrenchG2P(SigmorphonTask):
    name = "g2p_french"
    description = "French spelling to IPA."
    files = SplitFiles("fre_train.tsv", "fre_dev.tsv", "fre_test.tsv")


class KoreanG2P(SigmorphonTask):
    name = "g2p_korean"
    description = "Hangul to IPA."
    files = SplitFiles("kor_train.tsv", "kor_dev.tsv", "kor_test.tsv")

    class Config(Options):
        unit: Literal["jamo", "character"] = "jamo"
        """Tokenize into jamo, the letters that compose a syllable, or into whole syllables."""

    def get_tokens(self, config: Config) -> tuple[Tokens, Tokens]:
        return Tokens(unit=config.unit), self.target_tokens


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [CmuDict, FrenchG2P, KoreanG2P]
