"""Plain-text corpora, for language modelling and pretraining."""

from typing import Literal

from pydantic import PositiveInt
from seqbench.plugins.tasks.public import PublicTask, SplitFiles

from seqbench.data import ReadOptions, RemoteDataset, Splits, split_in_order
from seqbench.hooks import hookimpl
from seqbench.options import Options
from seqbench.task import Dataset, Example, Shape, Task, Tokens


class LanguageModelOptions(Options):
    window: PositiveInt = 128
    """The maximum number of characters per example. No context or state carries over between examples."""
    unit: Literal["character", "bpe"] = "character"
    vocabulary: PositiveInt | None = None
    """The maximum vocabulary size. The default for BPE is 8,000."""


class LanguageModelTask(PublicTask):
    shape = Shape.LANGUAGE_MODEL
    metrics = ("bits_per_character",)
    Config = LanguageModelOptions
    validation_fraction = test_fraction = 0.05

    def get_read_options(self, config: LanguageModelOptions) -> ReadOptions:
        return ReadOptions(format="text", window=config.window)

    def get_tokens(self, config: LanguageModelOptions) -> tuple[Tokens, Tokens]:
        tokens = Tokens(unit=config.unit, size=config.vocabulary)
        return tokens, tokens

    def split_examples(self, examples: list[Example], validation: float, test: float) -> Splits:
        return split_in_order(examples, validation=validation, test=test)


class Shakespeare(LanguageModelTask):
    name = "shakespeare"
    description = "Tiny Shakespeare: 1.1 million characters of the plays."
    credit = "Collected by Andrej Karpathy (public domain)"
    files = SplitFiles("input.txt")
    remote = RemoteDataset(
        "tinyshakespeare",
        "https://raw.githubusercontent.com/karpathy/char-rnn/"
        "6f9487a6fe5b420b7ca9afb0d7c078e37c1d1b4e/data/tinyshakespeare",
        {
            "input.txt": "86c4e6aa9db7c042ec79f339dcb96d42b0075e16b8fc2e86bf0ca57e2dc565ed",
        },
    )


class WikiText(LanguageModelTask):
    name = "wikitext2"
    description = "450,000 words of Wikipedia, as raw text for pretraining."
    credit = "Merity et al.; the text is by Wikipedia's contributors"
    remote = RemoteDataset(
        "wikitext2-valid-test",
        "https://raw.githubusercontent.com/pytorch/examples/"
        "77f55b912142e11fcfdf5b530231fb9c52f181e8/word_language_model/data/wikitext-2",
        {
            "valid.txt": "f0737ed31fc1329026e95cb8b98e19c2a182c39c240ab909dc31abf2f8af58e8",
            "test.txt": "d790b833ef8cf03a90db7bf1271b7520b83c45ce07ba3c1a9699df81e239eca0",
        },
    )

    def load(self, config: LanguageModelOptions) -> Dataset:
        examples = [example for name in self.remote.sha256 for example in self.read_file(name, config).examples]
        note = "WikiText-2's validation and test files, concatenated and re-split: published scores are not comparable."
        splits = self.split_examples(examples, self.validation_fraction, self.test_fraction)
        return Dataset(self.shape, *splits, self.metrics, *self.get_tokens(config), notes=(note,))


@hookimpl
def seqbench_tasks() -> list[type[Task]]:
    return [Shakespeare, WikiText]
