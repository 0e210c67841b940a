import numpy as np
import pandas as pd
import pytest

from seqbench.data import DataOptions, assemble
from seqbench.data.encoding import count_overlap
from seqbench.errors import InputError
from seqbench.task import Example


def test_held_out_data_uses_training_read_options():
    train = pd.DataFrame(
        {"note": [f"note number {index}" for index in range(40)], "cost": [index + 0.5 for index in range(40)]}
    )
    test = pd.DataFrame({"cost": [1, 2], "note": ["one", "two"]})  # read alone, these targets would be class ids
    dataset = assemble(train, None, test, DataOptions()).dataset
    assert dataset.test == [Example("one", 1.0), Example("two", 2.0)]
    assert (len(dataset.train), len(dataset.validation), dataset.metrics) == (34, 6, ("rmse",))


def assemble_dataset(origin, test=None, **options):
    return assemble(origin, None, test, DataOptions(**options)).dataset


def create_windows(values, length=8, stride=1):
    rows = np.lib.stride_tricks.sliding_window_view(values, length + 1)[::stride]
    return pd.DataFrame(rows, columns=[*(f"t{step}" for step in range(length)), "target"])


def test_near_duplicates_stay_in_one_split():
    templates = ["item {} is late", "Item {} is late.", "item {}, is  late!", "“item {} is late”"]
    rows = [(template.format(index), "ab"[index % 2]) for index in range(40) for template in templates]
    dataset = assemble_dataset(pd.DataFrame(rows, columns=["text", "label"]))
    subsets = (dataset.train, dataset.validation, dataset.test)
    item_ids = [{example.source.split()[1].rstrip(",") for example in subset} for subset in subsets]
    assert list(map(len, item_ids)) == [28, 6, 6]


def test_overlap_with_test_file_is_logged_and_counted(caplog):
    train = pd.DataFrame({"text": [f"item {index} is late" for index in range(40)], "label": ["a", "b"] * 20})
    test = pd.DataFrame({"text": ["Item 0 is late!", "item 1, is late", "item 99 is late"], "label": list("aba")})
    dataset = assemble(train, test[2:], test, DataOptions()).dataset
    assert "2 of 3 inputs also occur in the training split" in caplog.text
    assert (count_overlap(dataset, exact=False), count_overlap(dataset)) == (2, 0)


@pytest.mark.parametrize(("stride", "row_order"), [(1, "file"), (1, "reversed"), (1, "random"), (4, "random")])
def test_overlapping_windows_are_split_in_time_order(stride, row_order):
    frame = create_windows(np.random.default_rng(0).normal(size=400).round(2), stride=stride)
    expected_targets = list(frame["target"])
    frame = {"file": frame, "reversed": frame[::-1], "random": frame.sample(frac=1, random_state=0)}[row_order]
    dataset = assemble_dataset(frame)
    assert [example.target for example in (*dataset.train, *dataset.validation, *dataset.test)] == expected_targets
    assert "time order" in dataset.notes[-1]


def test_windows_with_newest_step_first_are_split_in_time_order():
    frame = create_windows(np.arange(100) ** 1.5)
    dataset = assemble_dataset(frame.sample(frac=1, random_state=0), source=list(frame)[-2::-1])
    assert [example.target for example in dataset.test] == list(frame["target"][-len(dataset.test) :])


def test_windows_of_each_class_reach_every_split():
    rng = np.random.default_rng(0)
    dataset = assemble_dataset(pd.concat(create_windows(rng.normal(size=48)).assign(target=name) for name in "abc"))
    assert [example.target for example in dataset.test] == [name for name in "abc" for _ in range(6)]


@pytest.mark.parametrize("value_count", [2, 4, 1000])
def test_independent_series_are_not_taken_for_windows(value_count):
    frame = pd.DataFrame(np.random.default_rng(0).integers(value_count, size=(300, 6))).add_prefix("t")
    assert not assemble_dataset(frame.assign(label=["a", "b"] * 150)).notes


@pytest.mark.parametrize("target", [np.arange(40) ** 2 / 8, ["a", "b"] * 20])
def test_copy_of_target_is_rejected_unless_named(target):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4))).add_prefix("t").assign(target=target)
    frame["t2"] = frame["target"].replace({"a": 0.5, "b": 1.5})
    with pytest.raises(InputError, match="'t2' copies the target"):
        assemble_dataset(frame)
    assert assemble_dataset(frame, source=["t1", "t2"]).train[0].source.shape == (2, 1)
