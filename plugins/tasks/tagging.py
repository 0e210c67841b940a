"""Sequence tagging: part-of-speech tagging and named entity recognition."""

from seqbench.plugins.tasks.public import PublicTask, SplitFiles

from seqbench.data import ReadOptions, RemoteDataset
from seqbench.hooks import hookimpl
from seqbench.task import Shape, Task, Tokens


class TaggingTask(PublicTask):
    shape = Shape.N_TO_N
    source_tokens = Tokens(min_count=2)  # singletons become the unknown token, which trains its embedding


class PosTaggingTask(TaggingTask):
    metrics = ("tag_accuracy",)


class EnglishPos(PosTaggingTask):
    name = "pos_english"
    description = "Universal parts of speech in English web text."
    credit = "The annotators of Universal Dependencies' English EWT treebank (CC BY-SA 4.0)"
    files = SplitFiles("en_ewt-ud-train.conllu", "en_ewt-ud-dev.conllu", "en_ewt-ud-test.conllu")
    remote = RemoteDataset(
        "ud-english-ewt",
        "https://raw.githubusercontent.com/UniversalDependencies/UD_English-EWT/"
        "15d613d8447b3478787d4c278730a1e48a945efb",
        {
            "en_ewt-ud-dev.conllu": "531a54ff90d6ab12201c5a50c3e78e6ddac4de69abc4bce5d275d3cd29efe2b6",
            "en_ewt-ud-test.conllu": "e266e515a0a7547657ed3d90d9ba46487d6bd251f27ad4269d4e8a427c8555cd",
            "en_ewt-ud-train.conllu": "3fb78e2b55482c8ee00caa653af436c88c9e5bc9a73ce26e4ae3ddc79d2b7e7b",
        },
    )


class KoreanPos(PosTaggingTask):
    name = "pos_korean"
    description = "Universal parts of speech in Korean news and blogs."
    credit = "The annotators of Universal Dependencies' Korean GSD treebank (CC BY-SA 4.0)"
    files = SplitFiles("ko_gsd-ud-train.conllu", "ko_gsd-ud-dev.conllu", "ko_gsd-ud-test.conllu")
    remote = RemoteDataset(
        "ud-korean-gsd",
        "https://raw.githubusercontent.com/UniversalDependencies/UD_Korean-GSD/"
        "95c092e9c9ae5cafd1710d293df1cb5a5146e326",
        {
            "ko_gsd-ud-train.conllu": "2ed449cf0a91283c526fab93e0cb89736eb4fecaa9d0ed7b45ecf4fb14e3faa0",
            "ko_gsd-ud-dev.conllu": "e5fb7a0fef26f7172751b2791112bbc9ae560940e4f1250b6a33f25716b5bbca",
            "ko_gsd-ud-test.conllu": "875b8cf2223767c44c641c63a87fe266725c3e5ff0d7080732f7d5ba98eb4a19",
        },
    )


class Wnut17(TaggingTask):
    name = "wnut17"
    description = "Rare and emerging named entities in social media."
    credit = "Derczynski, Nichols, van Erp and Limsopatham 2017 (CC BY 4.0)"
    metrics = ("span_f1", "tag_accuracy")
    read_options = ReadOptions(format="conll")
    files = SplitFiles("wnut17train.conll", "emerging.dev.conll", "emerging.test.annotated")
    remote = RemoteDataset(
        "wnut17",
        "https://raw.githubusercontent.com/leondz/emerging_entities_17/e52a2d2a71ac1a051ca2d532eef28653c5c02603",
        {
            "wnut17train.conll": "731820e13f71af324c6b55a1575ec2ce59fbaa2a0806f8f0400b98d56cd6a7a5",
            "emerging.dev.conll": "e053b752b8155113ca66e7db08af5f2f5f43ab993694e4774f1ec5bad42312d8",
            "emerging.test.annotated": "2aa79b764e56ec9264a1b30fdd9b70195bd00ff400b62edd8f399d5f13c178f0",
        },
    )


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [EnglishPos, KoreanPos, Wnut17]
