"""LabelMe, DOTA, NDJSON, zipped datasets, and the corrections that `review` saves."""

import json
import os
import shutil
import time
import zipfile

import numpy as np
import pytest

from teamdetr.detection.data import cache
from teamdetr.detection.data.reading import read_dataset, read_entry, read_raw
from teamdetr.detection.data.summary import short_summary
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.errors import InputError
from tests.detection.data.builders import (
    CLASSES,
    FORMATS,
    Photo,
    build,
    contents,
    expected,
    orchard,
    put,
    warned,
    yolo_text,
)
from tests.detection.data.exports import dota_text, labelme_text


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.mark.parametrize(
    ("format", "file", "text"),
    [
        ("labelme", "images/{}.json", labelme_text),
        ("labelme", "json/{}.json", labelme_text),
        ("dota", "labelTxt/{}.txt", dota_text),
    ],
)
def test_a_label_file_for_each_image(tmp_path, format, file, text):
    data = orchard()
    data["val"][0].name = "test.jpg"
    for split, photos in data.items():
        for photo in photos:
            photo.save(tmp_path / split / "images")
            put(tmp_path / split / file.format(photo.stem), text(photo).encode("utf-8-sig"))
    dataset = read_dataset(tmp_path)
    assert (dataset.format, contents(dataset), dataset.warnings) == (format, expected(data), ())
    assert dataset.classes == tuple(sorted(CLASSES))

    put(tmp_path / "val" / file.format(data["val"].pop().stem), '{"shapes": [{"la')
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.", "left out")


def test_dota_beside_a_yaml_file_with_difficult_objects_and_names_of_two_words(tmp_path):
    Photo("a.jpg").save(tmp_path / "images")
    put(tmp_path / "labelTxt/a.txt", "9 5 20 9 16 30 5 26 small vehicle 0\n1 1 5 1 5 5 1 5 ship 1\n")
    put(tmp_path / "data.yaml", "train: images\nnames: [ship, small vehicle]")
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == {"train": {"a.jpg": [("small vehicle", 5, 5, 20, 30)]}}
    assert dataset.splits["train"][0].truth.is_crowd.tolist() == [False, True]


@pytest.mark.parametrize(("kind", "extra"), [("boxes", []), ("pose", [0.5, 0.5, 2])])
def test_ndjson(tmp_path, kind, extra):
    data, records = orchard(), [{"type": "dataset", "class_names": dict(enumerate(CLASSES))}]
    data["val"][0].name = "a.jpg"
    for split, photos in data.items():
        for photo in photos:
            photo.save(tmp_path / "images" / split)
            rows = [[*map(float, row.split()), *extra] for row in yolo_text(photo).splitlines()]
            records.append({"type": "image", "file": photo.name, "split": split, "annotations": {kind: rows}})
    for path in (put(tmp_path / "fruit.ndjson", lines(*records)), tmp_path):
        dataset = read_dataset(path)
        assert (contents(dataset), dataset.classes, dataset.warnings) == (expected(data), CLASSES, ())
    shutil.rmtree(tmp_path / "images")
    with pytest.raises(InputError, match="has labels but no images"):
        read_dataset(tmp_path)


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEAMDETR_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.mark.parametrize(("format", "slash"), list(zip(FORMATS, "/\\/", strict=True)))
def test_a_zip_file_is_unpacked_once_and_only_in_the_cache(tmp_path, own_cache, monkeypatch, format, slash):
    data = build(tmp_path / "fruit", format)
    with zipfile.ZipFile(tmp_path / "fruit.zip", "w") as archive:
        for file in filter(lambda file: file.is_file(), sorted((tmp_path / "fruit").rglob("*"))):
            archive.writestr(slash.join(file.relative_to(tmp_path).parts), file.read_bytes())
    shutil.rmtree(tmp_path / "fruit")
    assert contents(read_dataset(tmp_path / "fruit.zip")) == expected(data)
    monkeypatch.delattr(zipfile, "ZipFile")
    assert contents(read_dataset(tmp_path / "fruit.zip")) == expected(data)
    assert sorted(tmp_path.iterdir()) == [own_cache, tmp_path / "fruit.zip"]


@pytest.mark.parametrize(
    ("name", "limit", "message"),
    [
        ("../../../a.txt", None, "leads outside"),
        ("a.txt", "MAX_ARCHIVE_FILES", "2 files; the limit is 1"),
        ("a.txt", "MAX_ARCHIVE_BYTES", "unpacks to 8 bytes; the limit"),
        ("b.txt/a.txt", None, "not a whole zip file"),
    ],
)
def test_a_bad_zip_file_is_refused_and_leaves_nothing(tmp_path, own_cache, monkeypatch, name, limit, message):
    with zipfile.ZipFile(tmp_path / "x.zip", "w") as archive:
        archive.writestr("b.txt", "text")
        archive.writestr(name, "text")
    if limit:
        monkeypatch.setattr(cache, limit, 1)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path / "x.zip")
    assert not list(tmp_path.rglob("*.txt"))


def test_tiles_that_have_long_been_unused_are_pruned(tmp_path, own_cache, monkeypatch):
    def age(folder, days):
        os.utime(folder, (time.time() - days * 86400,) * 2)

    build(tmp_path / "data", "coco")
    first, second, third = read_dataset(tmp_path / "data").splits["train"]
    (used,) = {crop.path.parent for crop in cut_samples([first], 32)}
    ages = {"stale": 40, "old": 9, "fresh": 1}
    for name, days in ages.items():
        age(put(own_cache / "tiles" / name / "a.jpg", "12345").parent, days)
    age(used, 40)
    cut_samples([first, second], 32)
    assert used.exists() and [(own_cache / "tiles" / name).exists() for name in ages] == [False, True, True]
    monkeypatch.setattr(cache, "_KEPT_BYTES", 1)
    cut_samples([third], 32)
    assert used.exists() and [(own_cache / "tiles" / name).exists() for name in ages] == [False, False, True]


def correction(file, *objects, accepted=True):
    return {"file": file, "size": [60, 40], "accepted": accepted, "objects": list(objects)}


@pytest.mark.parametrize("format", FORMATS)
def test_corrections_take_the_place_of_the_label_files(tmp_path, format):
    data = build(tmp_path, format)
    file = read_dataset(tmp_path).splits["val"][1].path.relative_to(tmp_path).as_posix()
    plum = {"label": "plum", "box": [2, 4, 12, 24], "segmentation": [[2, 4, 12, 4, 12, 24, 2, 24]]}
    journal = [
        {"class": "plum"},
        correction(file, plum),
        {"class": "pear", "was": "apple"},
        correction("gone"),
    ]
    put(tmp_path / "review.jsonl", lines({"format_version": 1}, *journal))
    assert contents(read_dataset(tmp_path, corrected=False)) == expected(data)

    dataset = read_dataset(tmp_path)
    assert sorted(dataset.classes) == ["fig", "pear", "plum"]
    assert contents(dataset)["val"] == {"d.jpg": [("pear", 4, 4, 24, 34)], "e.jpg": [("plum", 2, 4, 12, 24)]}
    assert dataset.splits["val"][1].objects.masks.areas.tolist() == [200]
    assert short_summary(dataset).endswith("corrects 1 image. 1 image accepted, 0 still model-labelled.")


def test_a_correction_of_an_impossible_size_is_refused(tmp_path):
    Photo("a.jpg").save(tmp_path)
    put(
        tmp_path / "review.jsonl", lines({"format_version": 1}, correction("a.jpg") | {"size": [10**400, 20]})
    )
    with pytest.raises(InputError, match="line 2"):
        read_dataset(tmp_path)


def test_bare_images_are_a_dataset_once_some_are_labelled(tmp_path):
    for name in ("a.jpg", "b.jpg", "c.jpg", "d.jpg"):
        Photo(name).save(tmp_path)
    with pytest.raises(InputError, match=r"teamdetr label .* teamdetr review "):
        read_dataset(tmp_path)
    raw = read_raw(tmp_path, allow_bare=True)
    assert [read_entry(raw, entry).path.name for entry in raw.entries] == ["a.jpg", "b.jpg", "c.jpg", "d.jpg"]

    fig = {"label": "fig", "box": [2, 4, 12, 24]}
    journal = [
        correction("a.jpg", fig),
        correction("b.jpg"),
        correction("c.jpg", fig | {"score": 0.7}, accepted=False),
    ]
    put(tmp_path / "review.jsonl", lines({"format_version": 1}, *journal))
    dataset = read_dataset(tmp_path)
    assert [len(sample.objects) for sample in dataset.splits["train"]] == [1, 0, 1] and warned(
        dataset, "1 image"
    )
    assert dataset.splits["train"][2].objects.scores.tolist() == [np.float32(0.7)]
    assert "2 images accepted, 1 still model-labelled" in short_summary(dataset)
