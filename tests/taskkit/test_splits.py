from collections import Counter, namedtuple
from pathlib import Path

import pytest

from teamdetr.errors import InputError
from teamdetr.taskkit.splits import Splits

Item = namedtuple("Item", "key")


def named(*names):
    return Splits(Path("data"), {name: [Item(("", f"{name}{i}")) for i in range(20)].copy for name in names})


@pytest.mark.parametrize(
    ("names", "asked", "found"),
    [
        (("train", "val", "test_2016"), "test", "test_2016"),
        (("train", "dev", "test"), None, "dev"),
        (("train", "test"), None, "test"),
        (("test", "test_2017"), "test", "test"),
        (("train",), None, "train"),
        (("train",), "test", "train"),
        (("val2017",), "val", "val2017"),
    ],
)
def test_a_split_is_found_by_the_start_of_its_name(names, asked, found):
    name, items = named(*names).for_evaluation(asked)
    assert (name, len(items)) == (found, 20)


def test_an_ambiguous_or_unknown_split_is_refused():
    with pytest.raises(InputError, match="test_2016 or test_2017"):
        named("test_2016", "test_2017").for_evaluation("test")
    with pytest.raises(InputError, match="Did you mean 'train'"):
        named("train", "val").for_evaluation("trian")


def test_a_tenth_of_each_group_is_held_out_whatever_the_order_and_the_test_split_stays_shut():
    items = [Item((group, str(i))) for group, count in (("a", 50), ("b", 4), ("c", 1)) for i in range(count)]
    splits = Splits(Path("data"), {"train": items.copy, "test": pytest.fail})
    train, val = splits.for_training("train", "val")

    assert Counter(item.key[0] for item in val) == {"a": 5, "b": 1}
    assert sorted(train + val) == sorted(items)
    assert splits.for_evaluation("val") == ("val", val)
    assert Splits(Path("data"), {"train": items[::-1].copy}).for_training("train", "val")[1] == val[::-1]
