"""LabelMe, DOTA, NDJSON and zipped datasets."""

import json
import os
import shutil
import time
import tracemalloc
import zipfile
import zlib

import inflate64
import numpy as np
import pytest

from teamdetr.detection.data import cache
from teamdetr.detection.data.reading import read_dataset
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

DEFLATE64 = 9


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


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA, DEFLATE64])
def test_other_methods_are_unpacked_and_held_to_the_size_that_they_declare(tmp_path, own_cache, method):
    def packed(name, content, declared):
        if method == DEFLATE64:
            deflater = inflate64.Deflater()
            stream = deflater.deflate(content) + deflater.flush()
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("a.txt", *((stream,) if method == DEFLATE64 else (content, method)))
            (member,) = archive.infolist()
            member.compress_type, member.file_size, member.CRC = method, declared, zlib.crc32(content)
        return tmp_path / name

    text = np.random.default_rng(0).bytes(40_000) * 2
    assert (cache.unpacked(packed("sound.zip", text, len(text))) / "a.txt").read_bytes() == text
    zeros = bytes(2**23)
    bomb = packed("bomb.zip", zeros, 10)
    tracemalloc.start()
    with pytest.raises(InputError, match="not a whole zip"):
        cache.unpacked(bomb)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert method != zipfile.ZIP_BZIP2 or peak < len(zeros) / 2  # the others cannot expand as far
