from itertools import combinations

import pytest
from pydantic import ValidationError
from seqbench.plugins.tasks.generated import seqbench_tasks

from seqbench.errors import InputError

TASKS = {task.name: task for task in seqbench_tasks()}


def load_task(name, **options):
    sizes = {"train_size": 600, "validation_size": 50, "test_size": 50}
    return TASKS[name]().load(TASKS[name].Config(**sizes | options))


def solve_lookup(words):
    separator_index = words.index("?")
    table = dict(zip(words[:separator_index:2], words[1:separator_index:2], strict=True))
    assert 2 * len(table) == separator_index
    return [word for key in words[separator_index + 1 :] for word in (key, table[key])]


REFERENCE_SOLVERS = {
    "copy": list,
    "reverse": lambda words: list(reversed(words)),
    "sort": lambda words: [str(number) for number in sorted(map(int, words))],
    "unique": lambda words: [word for word in words if words.count(word) == 1],
    "lookup": solve_lookup,
    "recall": lambda words: words[:1],
    "parity": lambda words: [["even", "odd"][sum(map(int, words)) % 2]],
}


def assert_valid_dataset(name, dataset):
    splits = (dataset.train, dataset.validation, dataset.test)
    assert all(splits)
    for first, second in combinations(splits, 2):
        assert not {example.source for example in first} & {example.source for example in second}
    for example in (*dataset.train, *dataset.validation, *dataset.test):
        assert example.target
        assert example.target.split() == REFERENCE_SOLVERS[name](example.source.split())


@pytest.mark.parametrize("name", TASKS)
def test_targets_are_correct_and_splits_are_disjoint(name):
    dataset = load_task(name)
    assert_valid_dataset(name, dataset)
    assert (len(dataset.validation), len(dataset.test)) == (50, 50)
    assert dataset == load_task(name) != load_task(name, seed=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("parity", {"max_length": 3}),
        ("parity", {"max_length": 3, "train_size": 1, "validation_size": 5000}),
        ("unique", {"symbols": 2}),
        ("copy", {"symbols": 4, "max_length": 2}),
    ],
)
def test_few_distinct_inputs_shrink_splits_and_add_note(name, options):
    dataset = load_task(name, **options)
    assert_valid_dataset(name, dataset)
    assert len({example.source for example in dataset.test}) == len(dataset.test)
    assert "Duplicate inputs" in dataset.notes[0]


def test_length_generalization_affects_only_test_split():
    dataset = load_task("reverse", min_length=3, max_length=6, test_length=9, symbols=5)
    assert {len(example.source.split()) for example in (*dataset.train, *dataset.validation)} == {3, 4, 5, 6}
    assert {len(example.source.split()) for example in dataset.test} == {7, 8, 9}
    assert {word for example in dataset.train for word in example.source.split()} == set("01234")


def test_pairs_option_sets_key_value_pair_count():
    dataset = load_task("lookup", pairs=12, min_length=1, max_length=1)
    assert_valid_dataset("lookup", dataset)
    assert {len(example.source.split()) for example in dataset.train} == {2 * 12 + 2}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("copy", {"min_length": 30}, "exceeds max_length"),
        ("copy", {"test_length": 20}, "must exceed"),
        ("copy", {"max_length": 10**7}, "exceed the limit"),
        ("lookup", {"pairs": 4}, "increase pairs"),
        ("lookup", {"pairs": 40}, "increase symbols"),
        ("parity", {"symbols": 3}, "symbols"),
        ("parity", {"max_length": 2}, "4 distinct inputs"),
    ],
)
def test_invalid_options_raise(name, options, message):
    with pytest.raises((ValidationError, InputError), match=message):
        load_task(name, **options)
