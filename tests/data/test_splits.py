from collections import Counter

import pytest

from seqbench.data import merge_references, split, split_in_order
from seqbench.data.splits import get_near_duplicate_key
from seqbench.errors import InputError
from seqbench.task import Example

EXAMPLES = [
    Example(f"row {index}", "common" if index < 150 else "rare" if index < 199 else "once") for index in range(200)
]


def test_stratified_split_preserves_class_fractions():
    splits = split(EXAMPLES, stratify=True)
    assert sorted(example.source for subset in splits for example in subset) == sorted(
        example.source for example in EXAMPLES
    )
    assert EXAMPLES[-1] in splits.train
    for subset in splits[1:]:
        counts = Counter(example.target for example in subset)
        assert abs(counts["common"] - 15) <= 1 and abs(counts["rare"] - 5) <= 1


def test_split_is_determined_by_seed():
    assert split(EXAMPLES) == split(EXAMPLES) != split(EXAMPLES, seed=1)


@pytest.mark.parametrize("seed", range(5))
def test_duplicate_sources_and_groups_stay_in_one_split(seed):
    examples = [
        Example(f"Text  {index // 2}" if index % 2 else f"text {index // 2}", str(index)) for index in range(120)
    ]
    groups = [index // 3 for index in range(120)]  # with the duplicate sources, these form components of 6 rows
    component_ids = [
        {int(example.target) // 6 for example in subset} for subset in split(examples, groups=groups, seed=seed)
    ]
    assert list(map(len, component_ids)) == [16, 2, 2]
    assert len(set().union(*component_ids)) == 20


def test_three_splits_require_three_groups():
    assert all(split(EXAMPLES, groups=[index % 3 for index in range(200)], stratify=True))
    with pytest.raises(InputError, match="only 2 distinct"):
        split(EXAMPLES, groups=[index % 2 for index in range(200)])


def test_split_in_order_returns_contiguous_ranges():
    assert split_in_order(EXAMPLES) == (EXAMPLES[:180], EXAMPLES[180:190], EXAMPLES[190:])


def test_merge_references_converts_duplicates_to_alternatives():
    examples = [Example("a", "x"), Example("b", "y"), Example("a", "z"), Example("a", "x")]
    assert merge_references(examples) == [Example("a", "x", ("z",)), Example("b", "y")]


@pytest.mark.parametrize(
    ("first", "second", "is_equal"),
    [
        ("Don't e-mail me.", "dont  email me", True),
        ("你好，世界。", "你好世界", True),
        ("room 7.", "Room 7", True),
        ("1.5", "15", False),
        ("1 23", "12 3", False),
        ("(()a)", "()(a)", False),
        ("कम", "काम", False),
    ],
)
def test_near_duplicate_key_ignores_only_decorative_punctuation(first, second, is_equal):
    assert (get_near_duplicate_key(first) == get_near_duplicate_key(second)) == is_equal
