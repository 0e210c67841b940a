import pytest

from seqbench.data.coverage import list_coverage_warnings
from seqbench.data.tokenizers import PretrainedTokenizer

tokenizers = pytest.importorskip("tokenizers")


def create_tokenizer(unknown_token=None):
    model = tokenizers.models.BPE({"?": 0, "a": 1, "b": 2, "ab": 3}, [("a", "b")], unk_token=unknown_token)
    tokenizer = tokenizers.Tokenizer(model)
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return PretrainedTokenizer(definition=tokenizer.to_str(), architecture={}, size=4, start=0, stop=0, cut_at=3)


@pytest.mark.parametrize(
    ("unknown_token", "text", "expected"),
    [
        (None, "ab a b", None),
        (None, "ab a b a", "are cut to the model's 3 tokens"),
        (None, "ab xa", "have characters that the model's tokenizer drops"),
        ("?", "ab x a", None),
        ("?", "x y a", "are mostly tokens that the model does not know"),
    ],
)
def test_pretrained_tokenizer_losses_are_counted(unknown_token, text, expected):
    warnings = list_coverage_warnings(create_tokenizer(unknown_token), ["a", text, text.split()])
    assert warnings == ([f"2 of 3 inputs {expected}, such as {text!r}."] if expected else [])
