"""Each file format is read correctly, or rejected for its true cause."""

import io
import json
import random
import tarfile

import openpyxl
import pytest

from seqbench.data import read
from seqbench.errors import AmbiguousInputError, InputError
from seqbench.task import Example, Shape

WORDS = [first + second + third for first in "bdk" for second in "aiu" for third in "lmn"]
SENTENCES = [" ".join(random.Random(seed).sample(WORDS, 5)) for seed in range(24)]
TAGGED_SENTENCE = Example(("Ann", "#1", "left"), ("B-PER", "O", "O"))


@pytest.mark.parametrize("name", ["a.iob2", "a.txt"])
def test_numbered_conll_reads_words_and_span_tags(name, write_file):
    text = "# sent_id = 1\n1\tAnn\tB-PER\t-\tcoder\n2\t#1\tO\t-\t-\n3\tleft\tO\t-\t-\n\n" * 5
    data = read(write_file(text, name))
    assert data.examples == [TAGGED_SENTENCE] * 5
    assert "unused columns: 1, 4 and 5" in data.notes[0]


def test_conll_with_tabbed_comments_and_two_tag_columns(write_file):
    path = write_file("#\tsite\t[2020]\n1\tAnn\tB-PER\tO\n2\t#1\tO\tB-NUM\n3\tleft\tO\tO\n\n" * 5, "a.tsv")
    assert read(path, target=3).examples == [TAGGED_SENTENCE] * 5
    with pytest.raises(AmbiguousInputError) as error:
        read(path)
    assert {options["target"] for options in error.value.alternatives} == {"3", "4"}


def test_conllu_underscore_is_missing_tag_but_empty_feature_set(write_file):
    path = write_file("".join(f"1\tgo\tgo\t{tag}" + "\t_" * 6 + "\n\n" for tag in ("VERB", "_")), "a.conllu")
    assert (read(path).examples, read(path).skipped) == ([Example(("go",), ("VERB",))], 1)
    assert read(path, target="feats").skipped == 0


@pytest.mark.parametrize("name", ["a.dict", "lexicon.txt"])
def test_lexicon_reads_words_and_phones(name, write_file):
    lines = [";;; a comment", *(f"{word}  {' '.join(word.upper())}" for word in WORDS), "bal(2) B U L # rare"]
    expected = [Example(word, " ".join(word.upper())) for word in WORDS]
    assert read(write_file("\n".join(lines), name)).examples == [*expected, Example("bal", "B U L")]


@pytest.mark.parametrize("name", ["a.arff", "a.txt"])
def test_arff_reads_series_and_missing_values(name, write_file):
    header = "% note\n@relation r\n@attribute t1 numeric\n@attribute t2 real\n@attribute kind {up,down}\n@data\n"
    data = read(write_file(header + "1,2.5,up\n4,?,down\n1,3,up\n5,2,down\n1,2,?\n", name))
    assert [(example.source.tolist(), example.target) for example in data.examples[:2]] == [
        ([[1], [2.5]], "up"),
        ([[4]], "down"),
    ]
    assert data.skipped == 1


@pytest.mark.parametrize("title", ["r{index} class={label}", "r{index} {label}", "r{index} [species={label}]"])
def test_fasta_reads_wrapped_sequences_and_labels(title, write_file):
    pytest.importorskip("Bio")
    text = "".join(f">{title.format(index=index, label=label)}\nACGT\nTT\n" for index, label in enumerate("abab"))
    assert read(write_file(text, "reads.txt")).examples == [Example("ACGTTT", label) for label in "abab"]


@pytest.mark.parametrize(
    "keys", [("messages", "role", "content", "assistant"), ("conversations", "from", "value", "gpt")]
)
def test_chat_reads_last_response(keys, write_file):
    key, role_key, text_key, assistant = keys
    chats = [[("user", "hi"), (assistant, "hello")], [("system", "be brief"), ("user", "why"), (assistant, "no idea")]]
    records = ({key: [{role_key: role, text_key: text} for role, text in chat]} for chat in chats)
    data = read(write_file("\n".join(map(json.dumps, records)), "chat.jsonl"))
    assert data.examples == [Example("hi", "hello"), Example("system: be brief\nuser: why", "no idea")]


@pytest.mark.parametrize("indent", [None, 1])
def test_json_document_reads_its_only_array(indent, write_file):
    records = [{"text": "a b", "label": "x"}]
    path = write_file(json.dumps({"version": 1, "data": records}, indent=indent), "a.json")
    assert read(path).examples == [Example("a b", "x")]
    with pytest.raises(InputError, match="several arrays of records: 'train', 'test'"):
        read(write_file(json.dumps({"train": records, "test": records}, indent=indent), "a.json"))


def test_archive_error_names_cause(write_file):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.add(write_file("text,label\n"), "data.csv")
    with pytest.raises(InputError, match=r"\.tar archive\. Extract it"):
        read(write_file(content.getvalue(), "data.tar.gz"))


@pytest.mark.parametrize("template", ["{label} {text}\n", "{text} {label}\n"])
def test_labelled_lines_raise_question_with_pattern(template, write_file):
    expected = [Example(text, ["LOC:city", "NUM:date"][index % 2]) for index, text in enumerate(SENTENCES)]
    path = write_file("".join(template.format(label=row.target, text=row.source) for row in expected), "a.txt")
    with pytest.raises(AmbiguousInputError) as error:
        read(path)
    assert read(path, **error.value.alternatives[0]).examples == expected


def test_multiple_fasttext_labels_are_rejected(write_file):
    with pytest.raises(InputError, match=r"line 2: .* has multiple labels"):
        read(write_file("__label__a one\n__label__a __label__b two\n", "a.txt"))


@pytest.mark.parametrize(
    "text", ["\n".join(WORDS), "The/at dog/nn ran/vbd home/nr\n" * 9, "ACGTTGCA\nGGTTAACC\n", "<a>1</a> <b>2</b>\n" * 9]
)
def test_other_text_is_language_model_only_on_request(text, write_file):
    path = write_file(text, "a.txt")
    with pytest.raises(AmbiguousInputError, match="format='text'"):
        read(path)
    assert read(path, format="text").shape == Shape.LANGUAGE_MODEL


@pytest.mark.parametrize(
    "text", ["\n".join(SENTENCES), "今天天气很好。\n我们去公园。\n", "मैं किताब पढ़ता हूँ।\nवह घर जाती है।\n"]
)
def test_prose_is_language_model(text, write_file):
    assert read(write_file(text, "a.txt")).shape == Shape.LANGUAGE_MODEL


def test_stray_quotes_raise_question_and_quoted_line_breaks_do_not(write_file):
    path = write_file('text,label\nfine,a\n"open it,b\nswallowed,a\nsize 9",b\n')
    with pytest.raises(AmbiguousInputError, match=r"(?s)line 3: .*quotes=False"):
        read(path)
    assert len(read(path, quotes=False).examples) == 4
    assert read(write_file('text,label\n"two\nlines",a\n')).examples == [Example("two\nlines", "a")]


def test_nan_and_spreadsheet_errors_are_missing_labels(write_file, tmp_path):
    workbook = openpyxl.Workbook()
    for row in [("text", "label"), ("one", "a"), ("two", "#N/A")]:
        workbook.active.append(row)
    workbook.save(tmp_path / "a.xlsx")
    jsonl_path = write_file('{"text": "one", "label": "a"}\n{"text": "two", "label": NaN}\n', "a.jsonl")
    for path in (tmp_path / "a.xlsx", jsonl_path, write_file("text,label\none,a\ntwo,#VALUE!\n")):
        assert (read(path).examples, read(path).skipped) == ([Example("one", "a")], 1)
