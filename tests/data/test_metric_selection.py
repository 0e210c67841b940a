"""The default metrics of a user's data, and their options."""

from math import log2

import pytest
import sacrebleu
import torch
from seqbench.plugins.metrics import Bleu, SpanF1, TokenError

import seqbench
from seqbench.data import DataOptions, assemble
from seqbench.data.corrections import compute_correction_bits, describe_correction_cost
from seqbench.data.encoding import encode_dataset
from seqbench.data.metric_selection import infer_metrics
from seqbench.engine import Setup
from seqbench.evaluation.evaluator import compute_scores
from seqbench.model.inference import predict_split
from seqbench.model.model import Model
from seqbench.options import DecodingOptions
from seqbench.registry.loader import Registry
from seqbench.task import Dataset, Example, Shape, Tokens

SENTENCES = {"zh": "我们今天下午去公园散步。", "ja": "私は毎朝コーヒーを飲みます。", "th": "วันนี้อากาศดีมากเลยครับ"}


def create_metric(metric_class, dataset):
    return metric_class(**metric_class.infer_options(dataset))


@pytest.mark.parametrize(("language", "tokenize"), [("zh", "zh"), ("ja", "char"), ("th", "char")])
def test_script_without_spaces_is_scored_by_characters(tmp_path, language, tokenize):
    text = SENTENCES[language]
    rows = [f"sentence number {index} here\t{text[index % 5 :]}{text[: index // 5]}" for index in range(40)]
    (tmp_path / "pairs.tsv").write_text("\n".join(rows), encoding="utf-8")
    dataset = assemble(tmp_path / "pairs.tsv", None, None, DataOptions()).dataset
    assert dataset.metrics == ("chrf", "bleu", "token_error", "exact_match")

    metrics, examples = [create_metric(Bleu, dataset), create_metric(TokenError, dataset)], [Example("", text)]
    assert compute_scores(metrics, [text], examples) == pytest.approx({"bleu": 100, "token_error": 0})
    scorer = sacrebleu.BLEU(tokenize=tokenize)
    expected = {"bleu": scorer.corpus_score([text[1:]], [[text]]).score, "token_error": 100 / len(text)}
    assert compute_scores(metrics, [text[1:]], examples) == pytest.approx(expected)
    assert f"nrefs:1|{metrics[0].version}" == str(scorer.get_signature())
    assert metrics[1].version != TokenError().version


@pytest.mark.parametrize("target", ["the cat from 北京 sat down", "나는 학교에 간다"])
def test_script_with_spaces_keeps_default_options(target):
    dataset = Dataset(Shape.N_TO_M, [Example("a b", target)], [], [], (), target_tokens=Tokens(unit="bpe"))
    assert Bleu.infer_options(dataset) == TokenError.infer_options(dataset) == {}


def test_word_readings_are_ranked_by_word_accuracy():
    assert infer_metrics(Shape.N_TO_M, [Example("東京", "とうきょう")], Tokens(unit="character"))[0] == "word_accuracy"


@pytest.mark.parametrize("suffix", ["-LOC", ""])
@pytest.mark.parametrize("scheme", ["BIIB", "BIES", "BILU", "BMES", "BMEW"])
def test_span_f1_ranks_and_is_equal_in_every_scheme(scheme, suffix):
    begin, inside, end, single = (prefix + suffix for prefix in scheme)
    expected = (begin, inside, end, "O", single, single, begin, end)
    predicted = (begin, end, "O", "O", single, single, begin, end)  # the first of four spans is too short
    examples = [Example(tuple("abcdefgh"), expected)]
    assert infer_metrics(Shape.N_TO_N, examples, Tokens()) == ("span_f1", "tag_accuracy")
    assert compute_scores([SpanF1()], [predicted], examples) == {"span_f1": 75}


@pytest.mark.parametrize("tags", [("S", "M", "L"), ("H", "E", "B"), ("NOUN", "VERB", "O"), ("O", "O", "O")])
def test_other_tags_are_ranked_by_accuracy(tags):
    assert infer_metrics(Shape.N_TO_N, [Example(("a", "b", "c"), tags)], Tokens()) == ("tag_accuracy",)


def encode_texts(texts, **tokens):
    examples = [Example("", text) for text in texts]
    return encode_dataset(Dataset(Shape.LANGUAGE_MODEL, *[examples] * 3, ("any",), target_tokens=Tokens(**tokens)))


@pytest.mark.parametrize("tokens", [{"unit": "character"}, {"unit": "bpe", "size": 300}])
def test_lossless_tokenizer_needs_no_correction(tokens):
    data = encode_texts(["  def f(x):\n        return  x \t\n\n", "    pass   "], **tokens)
    assert [compute_correction_bits(data.test, data.preprocessor, index) for index in (0, 1)] == [0, 0]
    assert not describe_correction_cost(data.test, data.preprocessor)


@pytest.mark.parametrize(
    "tokens",
    [{"unit": "character", "size": 1}, {"unit": "word", "size": 1}, {"unit": "character", "lowercase": True}],
)
def test_lossy_tokenizer_cannot_beat_the_entropy(tokens):
    """Even if its tokens cost nothing, a model must pay the text's entropy: here, 1 bit for each letter's case."""
    alphabet = "aA" if tokens.get("lowercase") else "abcdefghijklmnop"
    rows = torch.randint(len(alphabet), (4, 50), generator=torch.Generator().manual_seed(0)).tolist()
    data = encode_texts(["".join(alphabet[index] for index in row) for row in rows], **tokens)
    engine = Registry().engines["lstm"]
    model = Model(engine, engine.Config(), Setup(8, Shape.LANGUAGE_MODEL, 50), data.preprocessor)
    bits = sum(prediction.value for prediction in predict_split(model, data.test, DecodingOptions()))
    corrections = sum(compute_correction_bits(data.test, data.preprocessor, index) for index in range(4))
    assert bits > corrections > 200 * log2(len(alphabet))
    assert "bits per character" in describe_correction_cost(data.test, data.preprocessor)[0]


@pytest.mark.slow
def test_run_scores_with_the_inferred_options(tmp_path):
    rows = [f"word {index} here\t{SENTENCES['zh']}" for index in range(40)]
    (tmp_path / "pairs.tsv").write_text("\n".join(rows), encoding="utf-8")
    options = {"engine": "lstm", "metric": "bleu", "shape": "n-to-m", "steps": 40, "debug": True}
    settings = {"budget.parameters": 5000, "lstm.lr": 0.05, "training.validations": 1}
    record = seqbench.train(tmp_path / "pairs.tsv", out=tmp_path / "model", set=settings, **options).record
    assert "tok:zh" in record.task.protocol.metrics["bleu"]
    assert record.outcome.scores["test"]["bleu"] == pytest.approx(100)
    score = seqbench.evaluate(tmp_path / "model", tmp_path / "pairs.tsv", shape="n-to-m").scores[0]
    assert (score.metric, score.value) == ("bleu", pytest.approx(100))
