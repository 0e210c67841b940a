"""Each serialization of a data set reads as the same examples, and invalid input raises an actionable error."""

import csv
import gzip
import io
import json
import sys
import unicodedata

import conllu
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqbench.data import read
from seqbench.errors import AmbiguousInputError, InputError
from seqbench.task import Shape

ROWS = [
    ("Où est ma carte, déjà?", "card"),
    ('He said "no"; twice', "007"),
    ("null", "NA"),
    ("카드를 잃어버렸어요", "card"),
    ("my card is late", "NA"),
    ("why was I charged", "007"),
    ("where is the money", "card"),
    ("send it back please", "NA"),
]
HEADER = ("text", "label")


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


PLAIN_CSV = format_csv([HEADER, *ROWS])


def get_pairs(data):
    return [
        (example.source.tolist() if isinstance(example.source, np.ndarray) else example.source, example.target)
        for example in data.examples
    ]


CSV_VARIANTS = {
    "clean": PLAIN_CSV,
    "semicolons": format_csv([HEADER, *ROWS], delimiter=";"),
    "excel-tabs": format_csv([HEADER, *ROWS], delimiter="\t"),
    "bare-tabs": "".join(f"{text}\t{label}\n" for text, label in [HEADER, *ROWS]),
    "excel-hint": "sep=;\n" + format_csv([HEADER, *ROWS], delimiter=";"),
    "crlf": PLAIN_CSV.replace("\n", "\r\n"),
    "cr": PLAIN_CSV.replace("\n", "\r"),
    "byte-order-mark": "\ufeff" + PLAIN_CSV,
    "title": "Support tickets,\n,\n" + PLAIN_CSV,
    "wide-title": "Exported on May 3, 2024\n\n" + PLAIN_CSV,
    "two-headers": "Ticket,Routing\n" + PLAIN_CSV,
    "no-header": format_csv(ROWS),
    "no-header-label-first": format_csv(row[::-1] for row in ROWS),
    "unknown-header": format_csv([("Anfrage", "Abteilung"), *ROWS]),
    "title-over-unknown-header": "Exported on May 3, 2024\n\n" + format_csv([("Anfrage", "Abteilung"), *ROWS]),
    "r-row-numbers": format_csv([HEADER, *((i, *row) for i, row in enumerate(ROWS, 1))]),
    "blank-rows": format_csv([HEADER, *ROWS[:2], (), ("", " "), *ROWS[2:], ()]),
    "header-case": format_csv([(" Text ", "LABEL"), *ROWS]),
    "reordered": format_csv(row[::-1] for row in [HEADER, *ROWS]),
    "extra": format_csv([("id", *HEADER, "note")] + [(i, *row, f"seen by {i}") for i, row in enumerate(ROWS)]),
    "trailing-delimiter": PLAIN_CSV.replace("\n", ",\n"),
    "decomposed": unicodedata.normalize("NFD", PLAIN_CSV),
    "no-break-space": PLAIN_CSV.replace("my card", "my\u00a0card"),
    "joined-files": format_csv([HEADER, *ROWS[:4], HEADER, *ROWS[4:]]),
}


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_give_equal_examples(variant, write_file):
    data = read(write_file(CSV_VARIANTS[variant]))
    assert (data.shape, get_pairs(data), data.skipped) == (Shape.N_TO_1, ROWS, 0)


def test_file_formats_give_equal_examples(write_file, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.to_parquet(tmp_path / "data.parquet")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Tickets")
    for row in [("A title",), (), HEADER, *ROWS]:
        sheet.append(row)
    workbook.save(tmp_path / "data.xlsx")
    records = frame.to_dict("records")
    for origin in (
        frame,
        tmp_path / "data.parquet",
        tmp_path / "data.xlsx",
        write_file(gzip.compress(PLAIN_CSV.encode()), "data.csv.gz"),
        write_file("\n".join(map(json.dumps, records)), "data.jsonl"),
        write_file(json.dumps(records, indent=1), "data.json"),
        write_file("".join(f"__label__{label} {text}\n" for text, label in ROWS), "data.txt"),
        [write_file("\n".join(column), f"side{i}") for i, column in enumerate(zip(*ROWS, strict=True))],
    ):
        assert get_pairs(read(origin)) == ROWS


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.text('ab ,;"\t\n|', min_size=1).map(lambda text: f"x{text}x"), min_size=1), st.sampled_from(",;"))
def test_arbitrary_text_round_trips_through_csv(tmp_path_factory, texts, delimiter):
    rows = [(text, "yes") for text in texts]
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(format_csv([HEADER, *rows], delimiter=delimiter).encode())
    try:
        data = read(path)
    except AmbiguousInputError as error:  # the lines of a cell may each look like a row
        assert {"quotes": True} in error.alternatives
        data = read(path, quotes=True)
    assert get_pairs(data) == rows


def test_unpaired_tsv_quotes_are_literal(write_file):
    rows = [('"Stop', "halt"), ("he said", "sagte er"), ('go on"', "weiter"), ('"Why?"', '"Warum?"'), ("no", "nein")]
    assert get_pairs(read(write_file("".join(f"{source}\t{target}\n" for source, target in rows), "data.tsv"))) == rows


@pytest.mark.parametrize(
    ("name", "text", "first_pair"),
    [
        ("a.csv", "english,french\nhello,bonjour\ncat,chat\n", ("hello", "bonjour")),
        ("a.tsv", "text\tt ɛ k s t\nword\tw ɜ d\ncat\tk a t\n", ("text", "t ɛ k s t")),
        ("a.csv", "text,source,target\nnote,hi there,salut\n", ("hi there", "salut")),
        ("a.csv", "source,text,label\nweb,hi there,greeting\n", ("hi there", "greeting")),
        ("a.jsonl", '{"translation": {"de": "Ja", "en": "Yes"}}', ("Ja", "Yes")),
        ("a.txt", "One fish, two fish\nRed fish, blue fish\n", ("", "One fish, two fish\nRed fish, blue fish\n")),
        ("a.tsv", "1\t0.5\t1.5\n2\t0.25\t2.5\n", ([[0.5], [1.5]], "1")),
    ],
)
def test_ambiguous_files_are_detected_correctly(write_file, name, text, first_pair):
    assert get_pairs(read(write_file(text, name)))[0] == first_pair


def test_skipped_and_ignored_rows_are_reported(write_file):
    data = read(write_file(PLAIN_CSV + ",card\n\nno label,\n"))
    assert (len(data.examples), data.skipped) == (8, 2)
    assert data.notes == (
        "data.csv: skipped 1 (no source): line 10",
        "data.csv: skipped 1 (no target): line 12",
        "data.csv: ignored 1 (blank): line 11",
    )


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1,5", "1.234,25", "−2"], {}, [1.5, 1234.25, -2]),
        (["1.5", "1,234.25", "2e3", "n/a"], {}, [1.5, 1234.25, 2000]),
        (["1,234", "2,500"], {"decimal": ","}, [1.234, 2.5]),
        (["1,234", "2,500"], {"decimal": "."}, [1234, 2500]),
    ],
)
def test_decimal_and_thousands_separators_are_parsed(write_file, cells, options, values):
    text = format_csv([("text", "price"), *((f"item {cell}", cell) for cell in cells), ("Total", "9")], delimiter=";")
    assert [example.target for example in read(write_file(text), **options).examples] == values


@pytest.mark.parametrize(
    ("targets", "shape", "first_target"),
    [
        (["1.0", "0.0"] * 6, Shape.N_TO_1, "1.0"),
        ([str(i * 5 % 12) for i in range(12)], Shape.N_TO_1, "0"),
        ([str(i * i) for i in range(12)], Shape.N_TO_1, 0.0),
        (["O B-x O"] * 12, Shape.N_TO_N, ("O", "B-x", "O")),
        ([f"c{i} b a{i}" for i in range(12)], Shape.N_TO_M, "c0 b a0"),
    ],
)
def test_shape_is_inferred_from_targets(targets, shape, first_target):
    data = read(pd.DataFrame({"in": [f"a{i} b c{i}" for i in range(12)], "out": targets}))
    assert (data.shape, data.examples[0].target) == (shape, first_target)


def test_list_cells_parse_as_words_or_series(write_file):
    tagged = pd.DataFrame({"tokens": [["New York", "wins"], ["it", "rains"]], "tags": [["LOC", "O"], ["O", "O"]]})
    series = pd.DataFrame({"signal": [np.eye(2), np.ones((3, 2))], "label": ["a", "b"]})
    for origin in (tagged, write_file(tagged.to_csv())):
        assert get_pairs(read(origin))[0] == (("New York", "wins"), ("LOC", "O"))
    assert get_pairs(read(series)) == [(np.eye(2).tolist(), "a"), (np.ones((3, 2)).tolist(), "b")]


def test_integer_lists_parse_as_tags():
    frame = pd.DataFrame({"tokens": [["Ann", "sings"], ["it", "rains", "today"]], "ner_tags": [[1, 0], [0, 0, 0]]})
    assert get_pairs(read(frame))[0] == (("Ann", "sings"), ("1", "0"))


@pytest.mark.parametrize("time_format", ["{}", "2024-02-01T10:00:{:02}", "13/02/2024 10:00:{:02}", "10:00:{:02}"])
def test_sequence_steps_are_sorted_by_time(write_file, time_format):
    rows = [("b", 10, 5, 6, ""), ("a", 9, 1, 2, "walk"), ("b", 9, 7, 8, "bus"), ("a", 10, 3, 4, "walk")]
    text = format_csv(
        [("trip", "time", "x", "y", "label")] + [(row[0], time_format.format(row[1]), *row[2:]) for row in rows]
    )
    assert get_pairs(read(write_file(text), sequence_id="trip")) == [
        ([[7, 8], [5, 6]], "bus"),
        ([[1, 2], [3, 4]], "walk"),
    ]


def test_ucr_ts_and_wide_formats_parse_as_series(write_file):
    ucr = "  1.0000000e+00  0.5  1.5  2.5\n -1.0000000e+00  3.0  4.0  NaN\n"
    assert get_pairs(read(write_file(ucr, "x_TRAIN.txt"))) == [([[0.5], [1.5], [2.5]], "1"), ([[3], [4]], "-1")]
    ts = "#note\n@classLabel true a b\n@data\n1,2:3,4:a\n5:6:b\n"
    assert get_pairs(read(write_file(ts, "x.ts"))) == [([[1, 3], [2, 4]], "a"), ([[5, 6]], "b")]
    assert get_pairs(read(write_file("@targetLabel true\n@data\n1,2:7\n", "y.ts"))) == [([[1], [2]], 7.0)]
    wide = "t10,t2,t1,t3,label\n4,2,1,3,a\n"
    assert get_pairs(read(write_file(wide), channels=2)) == [([[1, 2], [3, 4]], "a")]


def test_conll_keeps_hashtags_and_splits_at_whitespace_lines(write_file):
    text = "-DOCSTART- O\n\n#win\tO\n#\tO\nAnn\tB-per\n\t\nBob\tB-per\nleft\tO\n"
    assert get_pairs(read(write_file(text, "a.conll"))) == [
        (("#win", "#", "Ann"), ("O", "O", "B-per")),
        (("Bob", "left"), ("B-per", "O")),
    ]


def test_conllu_matches_reference_parser(write_file):
    words = [("1-2", "don't", "_"), ("1", "do", "AUX"), ("2", "n't", "PART"), ("2.1", "go", "VERB"), ("3", "#", "SYM")]
    text = "# text = don't #\n" + "".join(f"{i}\t{form}\t_\t{tag}" + "\t_" * 6 + "\n" for i, form, tag in words)
    tokens = conllu.parse(text)[0].filter(id=lambda i: isinstance(i, int))
    assert get_pairs(read(write_file(text, "a.txt"))) == [
        (tuple(t["form"] for t in tokens), tuple(t["upos"] for t in tokens))
    ]


@pytest.mark.parametrize("token_id", ["0", "7", "12", "3-4", "3-3", "0.1", "8.1", "_", "4-3", "0-1", "07", "1.0", "x"])
def test_conllu_ids_match_reference_parser(write_file, token_id):
    path = write_file("".join(f"{value}\tword\t_\tX" + "\t_" * 6 + "\n" for value in ("1", token_id)), "a.conllu")
    try:
        is_word = isinstance(conllu.parser.parse_id_value(token_id), int)
    except conllu.exceptions.ParseException:
        with pytest.raises(InputError, match=r"line 2: .*invalid id"):
            read(path)
    else:
        assert len(read(path).examples[0].source) == (2 if is_word else 1)


def test_plain_text_chunking_is_lossless(write_file):
    text = "To be, or not to be\nthat is the question\n\n" * 3 + "x" * 50
    data = read(write_file(text, "play.txt"), window=16)
    assert data.shape == Shape.LANGUAGE_MODEL
    assert "".join(example.target for example in data.examples) == text
    assert max(len(example.target) for example in data.examples) == 16


def test_aligned_files_split_only_at_line_feeds(write_file):
    source = write_file("a\u2028b\nc\x0cd\n\ne\n", "a.de")
    data = read([source, write_file("1 x\n2 y\n3 z\n4 w", "a.en")])
    assert get_pairs(data) == [("a\u2028b", "1 x"), ("c\x0cd", "2 y"), ("e", "4 w")]
    with pytest.raises(InputError, match=r"has 4 lines and .* has 2"):
        read([source, write_file("1\n2\n", "b.en")])


@pytest.mark.parametrize("encoding", ["cp949", "utf-16"])
def test_non_utf8_file_requires_encoding_option(write_file, encoding):
    path = write_file("text,label\nhello,a\n안녕,b\n".encode(encoding))
    with pytest.raises(InputError, match=f"line {3 if encoding == 'cp949' else 1}:.*`encoding`.*cp949.*cp1252.*utf-16"):
        read(path)
    assert get_pairs(read(path, encoding=encoding))[1] == ("안녕", "b")


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("", {}, "empty"),
        ("text,label\n", {}, "no rows"),
        (PLAIN_CSV + "one, two,card\n", {}, "line 10: 3 cells"),
        ("text,label\none, two,a\nthree, four,b\n", {}, "line 2: 3 cells"),
        ("text\none, two\nthree, four\n", {"source": "text"}, "line 2: 2 cells"),
        (PLAIN_CSV + '"open,card\nmore,NA\n', {}, "(?s)line 10: .*quotes=False"),
        (PLAIN_CSV, {"target": "lable"}, "Did you mean 'label'"),
        (PLAIN_CSV, {"delimeter": ";"}, "Did you mean 'delimiter'"),
        (PLAIN_CSV, {"encoding": "korean-ish"}, "korean-ish.*encoding"),
        (PLAIN_CSV, {"max_classes": 2}, "3 classes .* limit of 2.*`max_classes`"),
        (PLAIN_CSV, {"regression": True}, "line 2: 'card' is not a number"),
        (PLAIN_CSV, {"shape": "n-to-n"}, "line 2: 5 words have 1 tags"),
        ("text,text,label\na,b,c\n", {}, "`source`"),
        ("title,body,label\na b,c d e f g h,x\ni j,k l m n o p,y\n", {}, r"source=\['title', 'body'\], target='label'"),
        ('text,price\na,"1,234"\nb,"2,500"\n', {}, "line 2: '1,234'.*`decimal="),
        ("id,x,label\n1,0.5,a\n1,0.7,b\n", {"sequence_id": "id"}, "line 3: 'label' changes"),
        ("id,date,x,label\n1,01/02/2024,5,a\n1,02/01/2024,7,a\n", {"sequence_id": "id"}, "line 2: .*`time`"),
        ("trip,t,x,label\n1,0,5,a\n1,1,6,a\n2,0,7,b\n2,1,8,b\n", {}, "source='x', target='label', sequence_id='trip'"),
        ('{"text": "\\ud83d", "label": "b"}', {"format": "jsonl"}, "line 1: .*unpaired surrogate"),
        ("path,label\ngone.wav,a\n", {}, "line 2: file not found"),
        ("path,label\ndata.csv,a\n", {"input": "audio"}, "line 2: cannot read .* as audio"),
        ('{"text": "a", "label": "b"}\n{"text": }\n', {"format": "jsonl"}, "line 2: invalid JSON"),
        (PLAIN_CSV, {"format": "xlsx"}, "not an xlsx workbook"),
        (PLAIN_CSV, {"format": "parquet"}, "not a Parquet file"),
    ],
)
def test_invalid_input_error_names_line_and_option(write_file, text, options, message):
    with pytest.raises(InputError, match=message):
        read(write_file(text), **options)


def test_size_limit_applies_after_decompression(write_file):
    with pytest.raises(InputError, match=r"limit of 1 MB.*`max_megabytes`"):
        read(write_file(gzip.compress(b"a,b\n" * 300_000), "big.csv.gz"), max_megabytes=1)


def test_missing_extra_error_has_install_command(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match="pip install openpyxl"):
        read(write_file("", "a.xlsx"))
