"""predict with stored models: what it may overwrite, the cells that it writes back, its options and its warnings."""

import csv
import json
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

import seqbench
from seqbench.cli import main
from seqbench.errors import InputError
from seqbench.model import Batch, inference

MODELS = Path(__file__).parents[1] / "fixtures" / "format-1" / "models"
CLASSIFIER = MODELS / "lstm-n-to-1"
CASES = json.loads((MODELS / "expected.json").read_text(encoding="utf-8"))
TEXTS = CASES["lstm-n-to-1"]["inputs"]
LONG_ID = 2**62 + 1


@pytest.fixture(autouse=True)
def _enter_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run_predict(*arguments, stdin=None, exit_code=0):
    result = CliRunner().invoke(main, ["predict", *map(str, arguments)], input=stdin, catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result


def test_output_file_is_replaced_only_if_predict_wrote_it_or_with_force():
    output = Path("scored.csv")
    output.write_text("prediction,confidence\nmine,1\n")
    assert "--force" in run_predict(CLASSIFIER, "--out", output, stdin=TEXTS[0], exit_code=2).stderr
    assert "mine" in output.read_text()

    run_predict(CLASSIFIER, "--out", output, "--force", stdin=TEXTS[0])
    run_predict(CLASSIFIER, "--out", output, stdin="\n".join(TEXTS[:2]))
    assert len(output.read_text().splitlines()) == 3

    output.write_text(output.read_text() + "a row,added,by hand\n")
    run_predict(CLASSIFIER, "--out", output, stdin=TEXTS[0], exit_code=2)
    assert "is the input" in run_predict(CLASSIFIER, output, "--out", output, "--force", exit_code=2).stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bom.csv", "\ufefftext,note\nmy card,é\n"),
        ("spaces.csv", ",text,  note \n0,  my card,   a b \n1,the loan,007\n"),
        ("quotes.tsv", 'text\tnote\nmy "card\t5" disk\n"the" loan\t  "quoted"\n'),
    ],
)
def test_delimited_lines_come_back_unchanged(name, text):
    Path(name).write_text(text, encoding="utf-8")
    seqbench.score_file(CLASSIFIER, name, out=f"scored-{name}")
    lines = Path(f"scored-{name}").read_text(encoding="utf-8").splitlines()
    assert [line.rsplit("\t" if name.endswith(".tsv") else ",", 2)[0] for line in lines] == text.splitlines()


def test_parquet_keeps_its_types_and_long_integers():
    columns = {"id": pa.array([LONG_ID, None]), "size": pa.array([0.1, 2], pa.float32()), "text": TEXTS[:2]}
    pq.write_table(table := pa.table(columns), "new.parquet")
    for suffix in ("parquet", "csv", "xlsx"):
        frame = seqbench.score_file(CLASSIFIER, "new.parquet", out=f"scored.{suffix}").frame
    assert pq.read_table("scored.parquet").select(table.column_names).equals(table)
    assert list(frame["id"]) == [LONG_ID, None]
    assert Path("scored.csv").read_text().splitlines()[1].startswith(f"{LONG_ID},")
    assert openpyxl.load_workbook("scored.xlsx").active["A2"].value == str(LONG_ID)


@pytest.mark.parametrize("index", [pd.Index(["a", "b"], name="key"), pd.RangeIndex(5, 7, name="key")])
def test_parquet_keeps_its_pandas_index(index):
    pd.DataFrame({"text": TEXTS[:2]}, index).to_parquet("new.parquet")
    for suffix in ("parquet", "csv"):
        seqbench.score_file(CLASSIFIER, "new.parquet", out=f"scored.{suffix}")
    for frame in (pd.read_parquet("scored.parquet"), pd.read_csv("scored.csv", index_col="key")):
        assert list(frame.index) == list(index) and list(frame) == ["text", "prediction", "confidence"]


def test_workbook_keeps_every_digit():
    workbook, numbers = openpyxl.Workbook(), [LONG_ID, 0.1 + 0.2]
    for row in (["text", "number"], *zip(TEXTS, map(str, numbers), strict=False)):
        workbook.active.append(row)
    workbook.active["B2"].data_type = workbook.active["B3"].data_type = "n"
    workbook.save("new.xlsx")
    seqbench.score_file(CLASSIFIER, "new.xlsx", out="scored.xlsx")
    assert [cell.value for cell in openpyxl.load_workbook("scored.xlsx").active["B"]][1:] == numbers


def test_regression_is_written_in_full_precision():
    Path("new.txt").write_text("\n".join(CASES["preprocessor-text-regression"]["inputs"]), encoding="utf-8")
    frame = seqbench.score_file(MODELS / "preprocessor-text-regression", "new.txt", out="scored.csv").frame
    rows = csv.DictReader(Path("scored.csv").read_text(encoding="utf-8").splitlines())
    assert [float(row["prediction"]) for row in rows] == list(frame["prediction"])


def test_top_classes_follow_the_softmax():
    predictor = seqbench.load(CLASSIFIER)
    ids = torch.tensor(predictor.preprocessor.encode_sources(TEXTS[:1])[0])[None].long()
    logits = predictor.model.compute_logits(predictor.model(Batch(ids, torch.ones_like(ids, dtype=torch.bool))))
    expected = sorted(zip(logits[0, 0].softmax(0).tolist(), predictor.preprocessor.target.names, strict=True))[::-1]

    (prediction,) = predictor.predict_with_confidence(TEXTS[:1], top_classes=100)
    ranking = [prediction, *prediction.alternatives]
    assert [item.value for item in ranking] == [name for _, name in expected]
    assert [item.confidence for item in ranking] == pytest.approx([value for value, _ in expected], abs=1e-5)

    output = run_predict(CLASSIFIER, "--top-classes", 2, stdin=f"{TEXTS[0]}\n\n").stdout
    assert output == f"{expected[0][1]}\t{expected[1][1]}\n\t\n"
    run_predict(CLASSIFIER, "--top-classes", 2, "--out", "scored.csv", stdin=TEXTS[0])
    assert list(pd.read_csv("scored.csv"))[1:] == ["prediction", "confidence", "prediction_2", "confidence_2"]


def test_beam_overrides_the_stored_beam_size(monkeypatch):
    beams, search = [], inference.run_beam_search
    monkeypatch.setattr(inference, "run_beam_search", lambda *args: beams.append(args[3].beam) or search(*args))
    directory, text = MODELS / "transformer-n-to-m", CASES["transformer-n-to-m"]["inputs"][0]
    seqbench.load(directory).predict([text])
    (expected,) = seqbench.load(directory).predict([text], beam=4)
    assert run_predict(directory, "--beam", 4, stdin=text).stdout == f"{expected}\n"
    assert beams == [1, 4, 4]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lstm-n-to-1", {"beam": 2}),
        ("lstm-n-to-1", {"top_classes": 0}),
        ("transformer-n-to-m", {"beam": 0}),
        ("transformer-n-to-m", {"top_classes": 2}),
        ("gru-language-model", {"beam": 2}),
    ],
)
def test_option_that_does_not_fit_the_model_is_rejected(name, options):
    Path("new.txt").write_text("a b\n")
    with pytest.raises(InputError, match=next(iter(options))):
        seqbench.score_file(MODELS / name, "new.txt", **options)


@pytest.mark.parametrize("name", ["lstm-n-to-1", "gru-language-model", "preprocessor-bpe-language-model"])
def test_mostly_unknown_inputs_are_counted(name):
    preprocessor = seqbench.load(MODELS / name).preprocessor
    tokenizer = preprocessor.source or preprocessor.target
    known = tokenizer.decode([len(tokenizer) - 1] * 3)
    assert "does not know" not in run_predict(MODELS / name, stdin=known).stderr
    stderr = run_predict(MODELS / name, stdin=f"{known}\nМоя карта потеряна\n我的卡\n").stderr
    assert "2 of 3 inputs are mostly tokens that the model does not know, such as 'Моя карта" in stderr


def test_conll_output_has_one_line_per_word():
    tagger, sentences = MODELS / "lstm-n-to-n", [["red", "fox", "runs"], ["owl"]]
    tags = seqbench.load(tagger).predict(sentences)
    expected = "".join(
        "".join(f"{word}\t{tag}\n" for word, tag in zip(*pair, strict=True)) + "\n"
        for pair in zip(sentences, tags, strict=True)
    )
    run_predict(tagger, "--out", "text.conll", stdin="red fox runs\n\nowl\n")
    assert Path("text.conll").read_text() == expected

    Path("words.conll").write_text("red\nfox\nruns\n\nowl\n\n")
    run_predict(tagger, "words.conll", "--out", "tagged.conll")
    assert Path("tagged.conll").read_text() == expected

    Path("gold.conll").write_text("# id = 1\nred A\nfox B\nruns A\n\n\nowl B\n")
    run_predict(tagger, "gold.conll", "--out", "both.conll")
    assert Path("both.conll").read_text() == "# id = 1\nred A {}\nfox B {}\nruns A {}\n\n\nowl B {}\n".format(
        *tags[0], *tags[1]
    )
    assert "tags words" in run_predict(CLASSIFIER, "--out", "text.conll", stdin="red", exit_code=2).stderr


def test_conllu_output_fills_in_only_the_predicted_column():
    rest = "\t_" * 6
    template = f"# text = x\n1-2\tredfox\t_\t_{rest}\n1\tred\tr\t{{}}{rest}\n2\t10 000\tt\t{{}}{rest}\n\n"
    Path("new.conllu").write_text(template.format("_", "_"))
    tagger = MODELS / "lstm-n-to-n"
    scored = seqbench.score_file(tagger, "new.conllu", out="tagged.conllu", source="form", target="upos")
    assert Path("tagged.conllu").read_text() == template.format(*scored.frame["prediction"][0])

    run_predict(tagger, "--out", "text.conllu", stdin="red fox")
    assert (
        seqbench.data.read("text.conllu", target="xpos").examples[0].target
        == seqbench.load(tagger).predict(["red fox"])[0]
    )
