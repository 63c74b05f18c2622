import json
import re
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.core.provenance import short_digests
from teamdetr.detection.data.dataset import Dataset, new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, save_split, select_split, with_validation
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.detection.training.training_data import training_data
from teamdetr.errors import InputError
from tests.detection.data.builders import Photo, build, put
from tests.detection.data.pictures import ALTERATIONS, pan, picture, sample, stills
from tests.detection.tiny import info_for, tiny_model


def dataset_of(**splits):
    """Each split is a list of images, and each image a list of labels."""
    samples = {
        split: [
            replace(
                new_sample(Path(f"{split}{n}.jpg"), (9, 9), [[1, 1, 5, 5]] * len(labels), labels),
                digest=f"{split}#{n}".ljust(32),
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


@pytest.mark.parametrize(("checked", "are_passed_over"), [(30, True), (10, False)])
def test_unchecked_model_labels_are_not_validated_on_if_others_suffice(checked, are_passed_over):
    pool = dataset_of(train=[[0]] * 50).splits["train"]
    val = with_validation(
        of([replace(s, is_model_labelled=n >= checked) for n, s in enumerate(pool)]), 0
    ).splits["val"]
    assert len(val) == 10 and any(one.is_model_labelled for one in val) != are_passed_over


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
    record = '{"renamed.jpg": "train#1%s", "train3.jpg": "edited", "lost.jpg": "lost"}' % (" " * 25)
    put(tmp_path / "split.json", f'{{"format_version": 1, "validation": {record}}}')
    # A name says nothing: after renumbering, it is that of an image which was trained on.
    assert names(honour_split(dataset_of(train=[[0]] * 5), tmp_path).splits["val"]) == ["train1.jpg"]
    assert "lacks 2 validation images" in messages.text


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 3}', "Upgrade"), ('{"format_version": 2}', "does not list")]
)
def test_an_unusable_record_is_refused(tmp_path, text, message):
    put(tmp_path / "split.json", text)
    with pytest.raises(InputError, match=message):
        honour_split(dataset_of(train=[[0]]), tmp_path)


def of(train, **splits):
    return replace(dataset_of(), splits={"train": train, **splits})


def sides(samples, seed=0):
    """Of each image: t for training, v for validation, and a dot for neither."""
    splits = with_validation(of(samples), seed).splits
    return "".join("v" if one in splits["val"] else "t" if one in splits["train"] else "." for one in samples)


def altered_copies(seed):
    image = picture(seed)
    kinds = ("mirrored", "cropped", "brightened")
    return [
        sample(f"{kind}{seed}.jpg", copy, box=box)
        for kind in kinds
        for copy, box in [ALTERATIONS[kind](image)]
    ]


RELATED = {
    "a group": lambda n: [sample(f"{n}-{k}x.jpg", picture(9 * n + k), group=f"clip{n}") for k in range(3)],
    "a burst": lambda n: [
        sample(f"{3 * n + k}.jpg", picture(9 * n + k), seconds=600 * n + k) for k in range(3)
    ],
    "named frames": lambda n: [sample(f"{n}_mp4-{k}.jpg", picture(9 * n + k)) for k in range(3)],
    "Roboflow's copies": lambda n: [sample(f"{n}_jpg.rf.a{k}.jpg", picture(9 * n + k)) for k in range(3)],
    "near-copies": altered_copies,
}


@pytest.mark.parametrize("kind", RELATED)
def test_related_images_stay_on_one_side(kind):
    found = sides([one for number in range(10) for one in RELATED[kind](number)])
    assert sorted(found[start : start + 3] for start in range(0, 30, 3)) == ["ttt"] * 8 + ["vvv"] * 2


def video(seed, frames, labels=(0,), group=""):
    return [
        sample(f"v{seed}-{n}.jpg", frame, labels, group=group) for n, frame in enumerate(pan(seed, frames))
    ]


@pytest.mark.parametrize("group", ["clip.mp4", ""])
def test_a_single_video_is_split_by_time_with_a_gap_that_a_resumed_run_keeps(tmp_path, group):
    frames = video(0, 60, group=group)
    assert re.fullmatch(r"t{35,45}\.{4,}v{12}", sides(frames))
    chosen = with_validation(of(frames), 0)
    save_split(chosen, tmp_path)
    assert with_validation(honour_split(of(frames), tmp_path), 1).splits == chosen.splits


def test_two_videos_stay_whole_unless_each_has_a_class_of_its_own():
    assert sides(video(0, 30) + video(1, 20)) == "t" * 30 + "v" * 20
    assert re.fullmatch(r"(t+\.+v+){2}", sides(video(0, 30) + video(1, 20, [1])))


def test_the_span_of_a_video_is_taken_where_it_has_objects():
    frames = [*video(0, 60)[:40], *video(0, 60, labels=())[40:]]
    assert re.fullmatch(r"t+\.+v{12}\.+t+", sides(frames))


def test_a_fixed_camera_is_split_by_its_bursts():
    samples = []
    for number in range(30):
        image, box = picture(0), (10 + 4 * number, 50, 13 + 4 * number, 53)
        image.paste("white", box)
        samples.append(sample(f"{number}.jpg", image, box=box, seconds=number // 3 * 600 + number % 3))
    found = sides(samples)
    assert sorted(found[start : start + 3] for start in range(0, 30, 3)) == ["ttt"] * 8 + ["vvv"] * 2


def digests_of(samples):
    return short_digests(one.digest for one in samples)


@pytest.mark.parametrize("parent_has", ["its run", "only its images", "given splits"])
def test_a_grown_dataset_validates_on_a_new_class_and_on_nothing_that_the_parent_saw(tmp_path, parent_has):
    old, new = stills(range(20)), stills(range(20, 30), [1])
    given = {"val": stills(range(40, 44))} if parent_has == "given splits" else {}
    first = with_validation(of(old, **given), 0)
    save_split(first, tmp_path / "first")
    run = None if parent_has == "only its images" else tmp_path / "first"
    grown = of(new + old + altered_copies(0), **given)
    second = with_validation(grown, 5, digests_of(first.splits["train"]), run)

    validated = set(names(second.splits["val"]))
    assert labels_of(second.splits["val"]) == labels_of(second.splits["train"]) == {0, 1}
    assert validated.isdisjoint(names(first.splits["train"] + second.splits["train"]))
    assert not run or validated > set(names(first.splits["val"]))
    assert len({"photo-0.jpg" in validated, *(name in validated for name in names(altered_copies(0)))}) == 1
    save_split(second, tmp_path / "second")
    assert names(honour_split(grown, tmp_path / "second").splits["val"]) == names(second.splits["val"])


def test_a_parent_of_version_1_is_taken_to_have_seen_all_but_its_validation_and_new_classes(tmp_path):
    old, new = stills(range(10)), stills(range(10, 20), [1])
    write_dataset(tmp_path / "set", {"train": old + new}, ["a", "b"])
    save_model(tmp_path / "run" / "model", tiny_model("team-dab-detr-r50", 1), info_for("a"))
    put(tmp_path / "run" / "config.yaml", json.dumps({"data": str(tmp_path / "set")}))
    put(
        tmp_path / "run" / "split.json", json.dumps({"format_version": 1, "validation": {"x": old[3].digest}})
    )
    asked = DetectionSettings(data=str(tmp_path / "set"), weights=str(tmp_path / "run"))
    dataset, seen = training_data(asked, None, SimpleNamespace(info=info_for("a")), None)
    assert seen == set(digests_of(old[:3] + old[4:]))
    assert sorted(one.objects.labels[0] for one in dataset.splits["val"]) == [0, 1, 1]


def test_given_validation_images_that_are_trained_on_are_left_out(tmp_path):
    train, val = stills(range(10)), stills(range(10, 14))
    dataset = of(train, val=[*val, *stills([0])])
    divided = with_validation(dataset, 0, digests_of(val[:1]))
    assert divided.splits == {"train": train, "val": val[1:]}
    save_split(divided, tmp_path)
    assert honour_split(dataset, tmp_path).splits == divided.splits
    same = with_validation(of(train, val=stills(range(10))), 0).splits
    assert len(same["val"]) == 2 and not set(names(same["val"])) & set(names(same["train"]))


def test_selecting_the_split_to_score():
    both = dataset_of(train=[[0]], val=[[1]])
    assert [select_split(both, name)[0] for name in (None, "valid", "train")] == ["val", "val", "train"]
    assert select_split(dataset_of(train=[[0]]), "test")[0] == "train"
    with pytest.raises(InputError, match="has no test split"):
        select_split(both, "test")
    with pytest.raises(InputError, match="Did you mean 'test'"):
        select_split(both, "tset")
