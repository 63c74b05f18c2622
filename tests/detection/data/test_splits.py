import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.data.dataset import Dataset, new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, save_split, select_split, with_validation
from teamdetr.errors import InputError
from tests.detection.data.builders import Photo, build, put


def dataset_of(**splits):
    """Each split is a list of images, and each image a list of labels."""
    samples = {
        split: [
            replace(
                new_sample(Path(f"{split}{n}.jpg"), (9, 9), [[1, 1, 5, 5]] * len(labels), labels),
                digest=f"{split}#{n}",
            )
            for n, labels in enumerate(images)
        ]
        for split, images in splits.items()
    }
    return Dataset(
        path=Path("set"), format="coco", classes=tuple("abcdef"), category_ids=tuple(range(6)), splits=samples
    )


def names(samples):
    return [sample.path.name for sample in samples]


def labels_of(samples):
    return {label for sample in samples for label in sample.objects.labels.tolist()}


@pytest.mark.parametrize("only", ["train", "val"])
def test_a_fifth_is_set_aside_by_the_seed_and_the_user_is_told(only, messages):
    dataset = dataset_of(**{only: [[0]] * 47 + [[1], [1], [2]], "test": [[0]] * 5})
    first, again, other = (with_validation(dataset, seed).splits for seed in (0, 0, 1))
    assert [len(first[split]) for split in ("train", "val", "test")] == [40, 10, 5]
    assert first["val"] == again["val"] != other["val"]
    assert (labels_of(first["train"]), labels_of(first["val"])) == ({0, 1, 2}, {0, 1})
    assert "10 of the 50 images" in messages.text


@given(st.lists(st.lists(st.integers(0, 5), max_size=3), max_size=30), st.integers())
def test_every_class_stays_in_train_and_validation_has_objects(images, seed):
    dataset = dataset_of(train=[[0], *images])
    divided = with_validation(dataset, seed)
    train, val = divided.splits["train"], divided.splits["val"]
    assert labels_of(train) == labels_of(dataset.splits["train"]) and labels_of(val)
    if divided.is_validation_chosen:
        assert sorted(names(train + val)) == sorted(names(dataset.splits["train"]))


def test_copies_of_an_image_stay_together():
    dataset = dataset_of(train=[[0]] * 20)
    twins = [replace(sample, digest=str(n // 2)) for n, sample in enumerate(dataset.splits["train"])]
    splits = with_validation(replace(dataset, splits={"train": twins}), 0).splits
    assert len(splits["val"]) == 4
    assert not {s.digest for s in splits["train"]} & {s.digest for s in splits["val"]}


def test_a_single_image_is_validated_on_with_a_warning(messages):
    splits = with_validation(dataset_of(train=[[0]]), 0).splits
    assert splits["val"] == splits["train"] and "too few images" in messages.text


def test_a_given_split_is_kept_unless_it_has_no_objects(tmp_path):
    dataset = dataset_of(train=[[0]] * 5, val=[[0]])
    save_split(with_validation(dataset, 0), tmp_path)
    assert with_validation(dataset, 0) is dataset and not list(tmp_path.iterdir())
    assert labels_of(with_validation(dataset_of(train=[[0]] * 5, val=[[]]), 0).splits["val"]) == {0}


@pytest.mark.parametrize(
    ("splits", "message"),
    [({"test": [[0]] * 9}, "only a test split"), ({"train": [[]], "val": [[0]]}, "no objects")],
)
def test_data_with_nothing_to_train_on_is_refused(splits, message):
    with pytest.raises(InputError, match=message):
        with_validation(dataset_of(**splits), 0)


def test_the_split_is_honoured_after_a_move_but_not_for_other_data(tmp_path):
    def photos(size):
        return {"train": [Photo(f"{n}.jpg", [("fig", 1, 1, 9, 9)], size) for n in range(10)]}

    build(tmp_path / "old", "yolo", photos((20, 20)))
    chosen = with_validation(read_dataset(tmp_path / "old"), 3)
    save_split(chosen, tmp_path / "run")
    assert "old" not in (tmp_path / "run" / "split.json").read_text()

    shutil.move(tmp_path / "old", tmp_path / "new" / "inner")
    honoured = honour_split(read_dataset(tmp_path / "new"), tmp_path / "run")
    assert [names(split) for split in honoured.splits.values()] == [
        names(split) for split in chosen.splits.values()
    ]

    build(tmp_path / "other", "yolo", photos((30, 20)))  # the same names
    other = read_dataset(tmp_path / "other")
    assert honour_split(other, tmp_path / "run") is other


def test_version_1_of_the_record_is_read(tmp_path, messages):
    record = '{"renamed.jpg": "train#1", "train3.jpg": "edited", "lost.jpg": "lost"}'
    put(tmp_path / "split.json", f'{{"format_version": 1, "validation": {record}}}')
    assert names(honour_split(dataset_of(train=[[0]] * 5), tmp_path).splits["val"]) == [
        "train1.jpg",
        "train3.jpg",
    ]
    assert "lacks 1 validation image" in messages.text


@pytest.mark.parametrize(("text", "message"), [('{"format_version": 2}', "newer"), ("[]", "does not list")])
def test_an_unusable_record_is_refused(tmp_path, text, message):
    put(tmp_path / "split.json", text)
    with pytest.raises(InputError, match=message):
        honour_split(dataset_of(train=[[0]]), tmp_path)


def test_selecting_the_split_to_score():
    both = dataset_of(train=[[0]], val=[[1]])
    assert [select_split(both, name)[0] for name in (None, "valid", "train")] == ["val", "val", "train"]
    assert select_split(dataset_of(train=[[0]]), "test")[0] == "train"
    with pytest.raises(InputError, match="has no test split"):
        select_split(both, "test")
    with pytest.raises(InputError, match="Did you mean 'test'"):
        select_split(both, "tset")
