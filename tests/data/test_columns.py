"""A table's columns are selected correctly or asked about, and each question's alternatives settle it."""

import gzip
import json
import random
import shlex
import string

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import seqbench
from seqbench.cli import main
from seqbench.data import DataOptions, assemble, read
from seqbench.data.tokenizers import split_text
from seqbench.errors import AmbiguousInputError, InputError

ROW_COUNT = 40


def create_words(rng, count=ROW_COUNT):
    return ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(5, 8))) for _ in range(count)]


def create_sentences(rng):
    return [" ".join(create_words(rng, rng.randint(3, 8))) for _ in range(ROW_COUNT)]


def create_classes(rng, names):
    return rng.sample(list(names) * (ROW_COUNT // len(names)), ROW_COUNT)


def create_numbers(rng):
    return [f"{rng.gauss(0, 3):.2f}" for _ in range(ROW_COUNT)]


def get_alternatives(origin, **options):
    with pytest.raises(AmbiguousInputError) as error:
        read(origin, **options)
    return error.value.alternatives


def create_random_table(rng):
    """Return a table with distractor columns at random positions, and the names of its sources and target."""
    kind = rng.choice(["classification", "regression", "translation", "series", "integer series"])
    if "series" in kind:
        create_step = create_numbers if kind == "series" else lambda rng: rng.choices(range(90), k=ROW_COUNT)
        sources = {f"x{step}": create_step(rng) for step in range(rng.randint(3, 6))}
    else:
        sources = {rng.choice(["text", "sentence", "body", "Anfrage"]): create_sentences(rng)}
    target = rng.choice(["label", "target", "team", "outcome"])
    create_target = {"regression": create_numbers, "translation": create_sentences}.get(kind)
    labels = create_target(rng) if create_target else create_classes(rng, rng.choice([["cat", "dog"], [0, 1, 2, 3]]))
    distractors = {
        rng.choice(["id", "", "row", "n"]): range(ROW_COUNT),
        rng.choice(["CustomerID", "ticket_id", "account"]): rng.sample(range(10_000, 99_999), ROW_COUNT),
        rng.choice(["uuid", "reference"]): [f"A-{rng.getrandbits(32)}" for _ in range(ROW_COUNT)],
        rng.choice(["date", "created"]): [f"2020-{rng.randint(1, 12):02}-{rng.randint(10, 28)}" for _ in labels],
        rng.choice(["filename", "file", "origin"]): [f"{word}.txt" for word in create_words(rng)],
        rng.choice(["genre", "split", "source"]): create_classes(rng, ["news", "forum"]),
        rng.choice(["flag", "annotator_id", "assay"]): create_classes(rng, [0, 1]),
    }
    columns = list(sources.items())
    columns.insert(rng.choice([0, len(columns)]) if kind != "translation" else 1, (target, labels))
    for column in rng.sample(list(distractors.items()), rng.randint(0, 3)):
        columns.insert(rng.randint(0, len(columns)), column)
    return pd.DataFrame(dict(columns)), list(sources), target


@pytest.mark.parametrize("has_header", [True, False])
def test_random_tables_are_read_correctly_or_asked_about(has_header, write_file):
    read_count = 0
    for seed in range(300):
        frame, sources, target = create_random_table(random.Random(seed))
        path = write_file(frame.to_csv(index=False, header=has_header))
        try:
            data = read(path)
        except AmbiguousInputError as error:
            assert all(read(path, **options).examples for options in error.alternatives), seed
            continue
        read_count += 1
        assert data.examples[0].target in (str(frame[target][0]), pd.to_numeric(frame[target][0], "coerce")), seed
        actual_sources = [example.source for example in data.examples]
        if len(sources) > 1:
            assert np.array_equal(np.array(actual_sources)[..., 0], frame[sources].astype(np.float32)), seed
        else:
            assert actual_sources == list(frame[sources[0]]), seed
        assert bool(data.notes) == (frame.shape[1] > len(sources) + 1), seed
    assert read_count > 100  # asking about every table would be no solution


def test_question_prints_complete_commands(write_file):
    rng = random.Random(0)
    columns = {"index": range(ROW_COUNT), "filename": create_classes(rng, ["a", "b"])}
    columns |= {"first $one": create_sentences(rng), "-second": create_sentences(rng), "score": create_numbers(rng)}
    path = write_file(pd.DataFrame(columns).to_csv(sep="\t", index=False), "my pairs.tsv")
    result = CliRunner().invoke(main, ["inspect", str(path), "--json", "--target", "score"])
    assert result.exit_code == 2 and "column 2 'filename': " in result.stderr
    first, _ = (shlex.split(line) for line in result.stderr.splitlines() if line.startswith("  seqbench "))
    assert first.count("--target") == 1
    row = json.loads(CliRunner().invoke(main, first[1:]).stdout)["rows"][0]
    assert row == {
        "source": f"{columns['first $one'][0]} | {columns['-second'][0]}",
        "target": float(columns["score"][0]),
    }


def test_other_targets_are_not_read_as_series():
    rng = random.Random(0)
    frame = pd.DataFrame({"smiles": create_words(rng)} | {f"test_{c}": create_classes(rng, [0, 1]) for c in "abcdef"})
    assert get_alternatives(frame, target="test_a")[0] == {"source": "smiles", "target": "test_a"}


def test_inflection_table_has_character_and_feature_tokens(write_file):
    lemmas = create_words(random.Random(0))
    text = "".join(f"{lemma}\t{lemma}ed\tV;PST\n{lemma}\t{lemma}s\tV;PRS;3;SG\n\n" for lemma in lemmas)
    path = write_file(text, "eng")
    assert get_alternatives(path, source=1)[0] == {"source": ["1", "3"], "target": "2"}
    for options in ({}, {"source": [1, 3], "target": 2}):
        data = seqbench.inspect(path, **options).data
        example, resolved_options = data.examples[0], data.context.options
        assert split_text(example.source, resolved_options.source_tokens) == [*lemmas[0], ";V", ";PST"]
        assert (example.target, resolved_options.target_tokens.unit) == (f"{lemmas[0]}ed", "character")


def test_id_column_is_named_and_not_read():
    frame = pd.DataFrame({"CustomerID": [7012, 3344], "x1": [0.5, 1], "x2": [2, 3], "label": ["a", "b"]})
    data = read(frame)
    assert (data.examples[0].source.tolist(), data.notes) == (
        [[0.5], [2]],
        ("DataFrame: unused columns: 'CustomerID'.",),
    )


def test_descending_lag_columns_keep_file_order(write_file):
    assert read(write_file("lag10,lag2,lag1,target\n1,2,3,4.5\n")).examples[0].source.tolist() == [[1], [2], [3]]


def test_one_long_series_is_not_truncated(write_file):
    lengths = [5] * 151 + [900] + [5] * 148
    rows = ([str(index % 2), *["0.5"] * length, *["NaN"] * (900 - length)] for index, length in enumerate(lengths))
    path = write_file(gzip.compress("\n".join(map("\t".join, rows)).encode()), "padded.tsv.gz")
    assert [len(example.source) for example in read(path, target=1).examples] == lengths


@pytest.mark.parametrize(
    "columns",
    [
        {"id": "ids", "text": "sentences"},
        {"text": "sentences", "topic_id": "classes", "split": "classes"},
        {"text": "sentences", "text_pair": "words", "label": "classes"},
        {"instruction": "sentences", "input": "words", "output": "sentences"},
        {"path": "media", "sentence": "sentences"},
        {"trip_id": "classes", "s1": "numbers", "s2": "numbers", "label": "classes"},
        {"age": "numbers", "height": "numbers", "label": "classes"},
    ],
    ids=",".join,
)
def test_ambiguous_columns_raise_question(columns):
    rng = random.Random(0)
    factories = {"sentences": create_sentences, "words": create_words, "numbers": create_numbers}
    factories |= {"ids": lambda _: range(ROW_COUNT), "classes": lambda rng: create_classes(rng, [4, 5])}
    factories["media"] = lambda rng: [f"{word}.wav" for word in create_words(rng)]
    assert get_alternatives(pd.DataFrame({name: factories[kind](rng) for name, kind in columns.items()}))


@pytest.mark.parametrize("first_row", ["null\tN AH L", "word\tW ER D", "a\tAH", "label\tL EY B"])
def test_unusual_first_row_is_not_taken_for_header(first_row, write_file):
    rows = [f"{word}\tAH {word[0]} {word[1]}" for word in create_words(random.Random(0))]
    path = write_file("\n".join([first_row, *rows]), "words.tsv")
    try:
        data = read(path)
    except AmbiguousInputError as error:
        data = read(path, **error.alternatives[1])
    assert data.examples[0].source == first_row.split("\t")[0]


@pytest.mark.parametrize("separator", ["|", ";", ", "])
def test_joined_labels_are_rejected(separator):
    labels = ["crime", "drama", f"crime{separator}drama", "comedy"] * 10
    frame = pd.DataFrame({"text": create_sentences(random.Random(0)), "label": labels})
    with pytest.raises(InputError, match=r"row 3: 'crime.+drama' has multiple labels"):
        read(frame)
    assert read(frame, shape="n-to-1").examples[2].target == labels[2]


def test_times_that_cross_midnight_raise_question(write_file):
    path = write_file("trip,time,x,label\na,23:59:59,1.5,up\na,00:00:01,2.5,up\n")
    (options,) = get_alternatives(path, sequence_id="trip")
    assert read(path, sequence_id="trip", **options).examples[0].source.tolist() == [[1.5], [2.5]]


@pytest.mark.parametrize(
    "options",
    [{"time": "note"}, {"sheet": "a"}, {"channels": 2}, {"window": 9}, {"sample_rate": 8}, {"target_tokens": "word"}],
    ids=lambda options: next(iter(options)),
)
def test_ineffective_option_is_rejected(options, write_file):
    path = write_file("text,label,note\nmy card,a,x\nmy loan,b,y\n")
    with pytest.raises(InputError, match=f"`{next(iter(options))}` has no effect"):
        seqbench.inspect(path, **options)


def test_option_may_apply_to_held_out_file_only(tmp_path):
    frame = pd.DataFrame({"text": create_sentences(random.Random(0)), "label": ["a", "b"] * 20})
    frame[:4].to_excel(tmp_path / "test.xlsx", sheet_name="open", index=False)
    assert len(assemble(frame[4:], None, tmp_path / "test.xlsx", DataOptions(sheet="open")).dataset.test) == 4
    with pytest.raises(InputError, match="`test_share` has no effect"):
        assemble(frame[4:], None, frame[:4], DataOptions(test_share=0.2))


def test_series_saved_by_spreadsheet_keeps_its_reading(write_file):
    rows = [f"{7000 + 13 * index},0.5,{index}.5,{index % 2}.00E+00" for index in range(12)]
    data = read(write_file("\n".join(["CUSTOMERID,X1,X2,LABEL", *rows, "9000,#DIV/0!,1.5,1.00E+00"])))
    example = data.examples[1]
    assert (example.source.tolist(), example.target, data.skipped) == ([[0.5], [1.5]], "1.00E+00", 1)
