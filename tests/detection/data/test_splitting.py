"""``teamdetr data split``."""

import shutil
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest

from teamdetr import convert_dataset, split_dataset
from teamdetr.detection.data.dataset import dataset_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splitting import PLACES_FILE, SplitRule, choose_places
from teamdetr.detection.data.writers import write_dataset
from tests.detection.data.pictures import ALTERATIONS, picture, sample, stills
from tests.detection.predicting.stand_ins import assert_refused

CLASSES = ["cat", "dog", "fox"]


def places_of(samples, **rule):
    places = choose_places(dataset_of({"train": samples}, CLASSES), SplitRule(**rule), {})
    return {sample.path.as_posix(): place for sample, place in places.items()}


def stored(folder):
    return {s.digest: split for split, samples in read_dataset(folder).splits.items() for s in samples}


def test_every_class_and_the_empty_images_get_their_share():
    kinds = {"cat": [0], "dog": [1], "fox": [2], "none": []}
    seeds = {"cat": range(60), "dog": range(60, 80), "fox": range(80, 90), "none": range(90, 100)}
    places = places_of([one for kind in kinds for one in stills(seeds[kind], kinds[kind], kind)])
    counts = Counter((name.split("/")[0], place) for name, place in places.items())
    assert [[counts[kind, split] for kind in kinds] for split in ("val", "test")] == [
        [12, 4, 2, 2],
        [6, 2, 1, 1],
    ]


@pytest.mark.parametrize("by", ["folder", r"(camera\d)/", r"camera\d"])
def test_named_groups_stay_whole(by):
    samples = [one for n in range(8) for one in stills(range(5 * n, 5 * n + 5), folder=f"camera{n}")]
    cameras = {(name.split("/")[0], place) for name, place in places_of(samples, by=by).items()}
    assert Counter(place for _, place in cameras) == {"train": 6, "val": 1, "test": 1}


def test_by_time_the_latest_bursts_are_held_out():
    samples = [sample(f"{n * 7 % 40}.jpg", picture(n), seconds=n // 4 * 600 + n % 4) for n in range(40)]
    assert list(places_of(samples, by="time").values()) == ["train"] * 28 + ["val"] * 8 + ["test"] * 4
    unbroken = [sample(f"{n}.jpg", picture(n), seconds=n) for n in range(40)]
    assert list(places_of(unbroken, by="time", test=0).values()) == ["train"] * 28 + ["gap"] * 4 + ["val"] * 8


def test_a_leak_in_given_splits_is_mended_and_the_other_images_stay(tmp_path, run_cli):
    leak = sample("leak.jpg", ALTERATIONS["mirrored"](picture(0))[0])
    given = {"train": stills(range(16)), "val": [*stills(range(20, 24)), leak]}
    write_dataset(tmp_path / "set", given, CLASSES, "yolo")
    status, out, _ = run_cli("data", "split", tmp_path / "set", "--out", tmp_path / "out")
    places = stored(tmp_path / "out")
    assert (status, out, read_dataset(tmp_path / "out").format) == (0, f"{tmp_path / 'out'}\n", "yolo")
    assert places[leak.digest] == places[given["train"][0].digest] and len(places) == 21
    assert all(places[one.digest] == "val" for one in given["val"]) and "test" in places.values()


@pytest.mark.parametrize("grown", ["the source", "the result"])
def test_growing_moves_no_earlier_image_and_copies_follow_their_original(tmp_path, grown):
    old = stills(range(20))
    write_dataset(tmp_path / "set", {"train": old}, CLASSES)
    first = stored(split_dataset(tmp_path / "set", tmp_path / "first"))
    copies = [sample(f"copy-{n}.jpg", ALTERATIONS["brightened"](picture(n))[0]) for n in range(20)]
    new = stills(range(30, 60), [1])
    if grown == "the source":
        write_dataset(tmp_path / "grown", {"train": new + copies + old[::-1]}, CLASSES)
        shutil.copytree((tmp_path / "set" / PLACES_FILE).parent, (tmp_path / "grown" / PLACES_FILE).parent)
    else:
        write_dataset(tmp_path / "batch", {"train": new + copies}, CLASSES)
        convert_dataset([tmp_path / "first", tmp_path / "batch"], tmp_path / "grown")
    second = stored(split_dataset(tmp_path / "grown", tmp_path / "second"))
    assert first.items() <= second.items()
    assert [second[copy.digest] for copy in copies] == [first[one.digest] for one in old]
    assert Counter(second[one.digest] for one in new) == {"train": 21, "val": 6, "test": 3}
    assert (
        not first.items() <= stored(split_dataset(tmp_path / "grown", tmp_path / "third", anew=True)).items()
    )


def by_camera(folder, cameras):
    samples = [one for name, seeds in cameras.items() for one in stills(seeds, folder=name)]
    subfolders = {one.path: [one.path.parent.name] for one in samples}
    return write_dataset(folder, {"train": samples}, CLASSES, subfolders=subfolders)


@pytest.mark.parametrize("options", [{}, {"val": 0.4}])
def test_a_grown_dataset_is_split_by_the_earlier_options_unless_others_are_given(tmp_path, options):
    by_camera(tmp_path / "set", {f"cam{n}": range(3 * n, 3 * n + 3) for n in range(6)})
    first = read_dataset(split_dataset(tmp_path / "set", tmp_path / "first", by="folder"))
    batch = by_camera(tmp_path / "batch", {first.splits["test"][0].path.parent.name: range(30, 36)})
    convert_dataset([first.path, batch], tmp_path / "grown")
    second = stored(split_dataset(tmp_path / "grown", tmp_path / "second", **options))
    assert second == stored(first.path) | dict.fromkeys(stored(batch), "test")


def test_a_batch_moves_no_image_of_data_that_came_with_its_splits(tmp_path):
    old = write_dataset(tmp_path / "set", {"train": stills(range(18)), "val": stills(range(18, 20))}, CLASSES)
    batch = write_dataset(tmp_path / "batch", {"train": stills(range(30, 40))}, CLASSES)
    places = stored(split_dataset(convert_dataset([old, batch], tmp_path / "grown"), tmp_path / "second"))
    assert stored(old).items() <= places.items()
    assert Counter(places[digest] for digest in stored(batch)) == {"train": 7, "val": 2, "test": 1}


def test_images_that_are_saved_again_keep_their_places(tmp_path):
    phone = [replace(one, path=one.path.with_suffix(".heic")) for one in stills(range(10))]
    first = split_dataset(dataset_of({"train": phone}, CLASSES), tmp_path / "first")
    batch = write_dataset(tmp_path / "batch", {"train": stills(range(30, 50))}, CLASSES)
    second = split_dataset(convert_dataset([first, batch], tmp_path / "grown"), tmp_path / "second")
    assert stored(first).items() <= stored(second).items()


def test_unchecked_labels_stay_out_of_splits_that_have_checked_ones():
    old = stills(range(3))
    new = [replace(one, is_model_labelled=True) for one in stills(range(10, 30))]
    earlier = {one.digest: split for one, split in zip(old, ("train", "val", "test"), strict=True)}
    places = choose_places(dataset_of({"train": old + new}, CLASSES), SplitRule(), earlier)
    assert {places[one] for one in places if one.is_model_labelled} == {"train"}


def test_version_1_of_the_record_is_read(tmp_path):
    samples = stills(range(4))
    write_dataset(tmp_path / "set", {"train": samples}, CLASSES)
    text = (Path(__file__).parents[1] / "fixtures/splits-v1.json").read_text()
    for number, one in enumerate(samples):
        text = text.replace(f"digest{number}", one.digest)
    (file := tmp_path / "set" / PLACES_FILE).parent.mkdir(exist_ok=True)
    file.write_text(text)
    places = stored(split_dataset(tmp_path / "set", tmp_path / "out"))
    assert [places.get(one.digest) for one in samples] == ["train", "val", "test", None]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--val", "20"], "such as 0.2"),
        (["--val", "nan"], "such as 0.2"),
        (["--by", "("], "regular expression"),
        (["--by", "video"], "matches no file"),
        (["--by", "time"], "no image has an EXIF time"),
        (["--by", "folder"], "in 1 group"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused_without_writing(tmp_path, run_cli, options, message):
    write_dataset(tmp_path / "set", {"train": stills(range(6))}, CLASSES)
    status, out, errors = run_cli("data", "split", tmp_path / "set", "--out", tmp_path / "out", *options)
    assert_refused((status, out, errors[errors.index("Error") :]), message)
    assert not (tmp_path / "out").exists() and not (tmp_path / "set" / PLACES_FILE).exists()


def test_the_result_is_not_written_into_its_source(tmp_path, run_cli):
    write_dataset(tmp_path, {"train": stills(range(6))}, CLASSES)
    assert_refused(run_cli("data", "split", tmp_path, "--out", tmp_path / "new"), "inside the dataset")
