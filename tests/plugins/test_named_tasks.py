"""Tests the named tasks against the split sizes that their authors publish."""

import sys
from functools import cache

import numpy as np
import pytest
from seqbench.plugins.metrics import seqbench_metrics
from seqbench.plugins.tasks import classification, language, pronunciation, signals, tagging, translation

MODULES = (classification, language, pronunciation, signals, tagging, translation)
TASKS = {task.name: task for module in MODULES for task in module.seqbench_tasks()}


@cache
def load_cached_task(name, **options):
    return TASKS[name]().load(TASKS[name].Config(**options))


@pytest.fixture
def load_task(mirror):
    def load_from_mirror(name, **options):
        remote = TASKS[name].remote
        if not all((mirror / remote.directory / file).is_file() for file in remote.sha256):
            pytest.skip(f"the mirror lacks {remote.directory}")
        return load_cached_task(name, **options)

    return load_from_mirror


def get_source_set(examples):
    sources = (example.source for example in examples)
    return {source.tobytes() if isinstance(source, np.ndarray) else source for source in sources}


def test_cmudict_parses_entries_without_importing_package():
    dataset = load_cached_task("cmudict")
    words = {example.source: example for example in (*dataset.train, *dataset.validation, *dataset.test)}
    assert len(words) == len(dataset.train) + len(dataset.validation) + len(dataset.test) > 120_000
    assert (len(dataset.validation), len(dataset.test)) == pytest.approx((2000, 4000), rel=0.05)
    assert words["tomato"].references == ("T AH M EY T OW", "T AH M AA T OW")
    assert words["aalborg"].references[0] == "AO L B AO R G"  # its line ends in a comment
    assert words["insult"].references == ("IH N S AH L T",)  # its two entries differ only in stress
    assert len({phoneme for example in dataset.train for phoneme in example.target.split()}) == 39
    assert "cmudict" not in sys.modules


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("multi30k", (29_000, 1014, 1000)),
        ("g2p_korean", (8000, 1000, 1000)),
        ("g2p_french", (8000, 1000, 1000)),
        ("pos_english", (12_544, 2001, 2077)),
        ("pos_korean", (4400, 950, 989)),
        ("wnut17", (3394, 1009, 1287)),
        ("sst2", (6920, 872, 1821)),
    ],
)
def test_official_splits_have_published_sizes(load_task, name, sizes):
    dataset = load_task(name)
    assert (len(dataset.train), len(dataset.validation), len(dataset.test)) == sizes
    assert not dataset.notes


@pytest.mark.parametrize(
    ("name", "train_size", "test_size", "class_count", "source_shape"),
    [
        ("banking77", 10_003, 3080, 77, None),
        ("ecg200", 100, 100, 2, (96, 1)),
        ("pendigits", 7494, 3498, 10, (8, 2)),
        ("japanese_vowels", 270, 370, 9, (20, 12)),
        ("mnist", 4000, 1000, 10, (16, 49)),
        ("splice", 2552, 638, 3, None),
    ],
)
def test_validation_is_split_from_training_file(load_task, name, train_size, test_size, class_count, source_shape):
    dataset = load_task(name)
    assert (len(dataset.train) + len(dataset.validation), len(dataset.test)) == pytest.approx(
        (train_size, test_size), abs=2
    )
    assert not get_source_set(dataset.train) & get_source_set(dataset.validation)
    assert {
        len({example.target for example in split}) for split in (dataset.train, dataset.validation, dataset.test)
    } == {class_count}
    assert source_shape is None or source_shape in {example.source.shape for example in dataset.train}
    assert "No official validation" in dataset.notes[-1]


def test_splice_sources_exclude_instance_names(load_task):
    assert {len(example.source) for example in load_task("splice").train} == {60}


def test_tatoeba_splits_share_no_source_or_target(load_task):
    dataset = load_task("tatoeba_korean")
    train_texts = {text for example in dataset.train for text in (example.source, example.target)}
    assert not train_texts & {
        text for example in (*dataset.validation, *dataset.test) for text in (example.source, *example.references)
    }
    assert any(example.alternatives for example in dataset.test)
    assert ("가.", "Go.") in {
        (example.source, text)
        for example in (*dataset.train, *dataset.validation, *dataset.test)
        for text in example.references
    }
    assert load_task("tatoeba_korean", direction="en-ko").train[0].source.isascii()


def test_multi30k_direction_swaps_source_and_target(load_task):
    forward, backward = load_task("multi30k").test[0], load_task("multi30k", direction="en-de").test[0]
    assert (forward.source, forward.target) == (backward.target, backward.source)
    assert forward.source.startswith("Ein Mann")


def test_scan_splits_hold_out_long_outputs_and_jump(load_task):
    assert len(load_task("scan").test) == 4182
    length_dataset, jump_dataset = load_task("scan", split="length"), load_task("scan", split="add_jump")
    assert max(len(example.target.split()) for example in (*length_dataset.train, *length_dataset.validation)) == 22
    assert min(len(example.target.split()) for example in length_dataset.test) == 24
    assert {source for source in get_source_set(jump_dataset.train) if "jump" in source} == {"jump"}
    assert not any("jump" in source for source in get_source_set(jump_dataset.validation))


@pytest.mark.parametrize("name", ["shakespeare", "wikitext2"])
def test_language_model_chunks_concatenate_to_original_text(load_task, name):
    dataset, remote = load_task(name, window=64), TASKS[name].remote
    chunks = [example.target for example in (*dataset.train, *dataset.validation, *dataset.test)]
    assert max(map(len, chunks)) == 64
    assert "".join(chunks) == "".join(remote.fetch_file(file).read_text(encoding="utf-8") for file in remote.sha256)


def test_every_task_has_credit_and_registered_metrics():
    metric_names = {metric.name for metric in seqbench_metrics()}
    for task in TASKS.values():
        assert task.credit and task.description
        assert set(getattr(task, "metrics", ())) <= metric_names
