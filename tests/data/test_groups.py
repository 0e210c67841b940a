"""`Example.group`, from the `group` option to the data's digest."""

from dataclasses import replace

import pandas as pd

from seqbench.data import DataOptions, assemble, split
from seqbench.data.encoding import hash_dataset, index_groups
from seqbench.task import Dataset, Example, Shape

FRAME = pd.DataFrame(
    [(f"patient {index // 4}", f"note number {index}", "ab"[index % 2]) for index in range(80)],
    columns=["patient", "text", "label"],
)
OPTIONS = DataOptions(source=["text"], target="label", group="patient")


def test_group_option_survives_truncation_and_merged_references():
    for update in ({}, {"max_length": 2, "too_long": "cut", "source_tokens": "word"}, {"shape": "n-to-m"}):
        frame = FRAME.assign(text=[f"{index} note text" for index in range(80)])
        dataset = assemble(frame, None, None, DataOptions(**OPTIONS.model_dump() | update)).dataset
        assert all(example.group == f"patient {int(example.source.split()[0]) // 4}" for example in dataset.test)


def test_given_test_data_has_groups_if_it_has_the_column():
    assert index_groups(assemble(FRAME[8:], None, FRAME[:8], OPTIONS).dataset.test) == [0] * 4 + [1] * 4
    dataset = assemble(FRAME[8:], None, FRAME[:8].drop(columns="patient"), OPTIONS).dataset
    assert index_groups(dataset.test) == []
    assert "no group column" in dataset.notes[0]


def test_split_keeps_the_examples_of_a_group_together():
    splits = split([Example(str(index), "a", group=index // 5) for index in range(100)])
    assert sum(len({example.group for example in part}) for part in splits) == 20


def test_example_without_a_group_is_its_own_unit():
    assert index_groups([Example("a", "b", group=group) for group in (1, None, None, 1, 0)]) == [0, 1, 2, 0, 3]


def test_digest_changes_only_if_test_examples_share_a_group():
    def hash_with_groups(*groups):
        example = Example("a", "b")
        test = [replace(example, group=group) for group in groups]
        return hash_dataset(Dataset(Shape.N_TO_1, [example], [example], test, ("accuracy",)))

    assert hash_with_groups(None, None) == hash_with_groups("x", "y") != hash_with_groups("x", "x")
