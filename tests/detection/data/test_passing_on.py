"""Columns, marks and ids go from a reader to a writer, and back."""

import json
from dataclasses import replace

import numpy as np
import pytest

from teamdetr.detection.core.columns import COLUMNS, Column
from teamdetr.detection.data.annotations import RawDataset
from teamdetr.detection.data.entries import entry_of
from teamdetr.detection.data.formats import FORMATS as ROWS
from teamdetr.detection.data.formats import write_raw
from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from tests.detection.data.builders import FORMATS, Photo, build, coco_document, orchard, put


def written(root, format, samples, classes, names=None):
    names = names or [sample.path.name for sample in samples]
    entries = [entry_of(sample, name, classes) for sample, name in zip(samples, names, strict=True)]
    for entry in entries:
        put(root / ROWS[format].images.format(split="train") / entry.image.written, entry.source.read_bytes())
    numbers = {name: number for number, name in enumerate(classes)}
    write_raw(RawDataset(root=root, classes=numbers, splits={"train": entries}, warnings=[], format=format))
    return root


def test_a_registered_column_goes_through_coco_unnamed(tmp_path, monkeypatch):
    monkeypatch.setitem(COLUMNS, "weights", Column(name="weights", key="weight"))
    boxes = [("fig", 9, 9, 9, 20), ("fig", 2, 3, 20, 30), ("fig", 5, 5, 9, 9), ("fig", 7, 7, 9, 9)]
    photo = Photo("a.jpg", boxes)
    photo.save(tmp_path / "source")
    document = coco_document([photo])
    for annotation, weight in zip(document["annotations"], [5, 0.1, None, 0], strict=True):
        annotation["weight"] = weight
    dataset = read_dataset(put(tmp_path / "source/train.json", json.dumps(document)))
    (sample,) = dataset.splits["train"]
    assert list(sample.objects.columns) == ["weights"]  # COCO's "id" is no track's id
    np.testing.assert_allclose(sample.objects.weights, [0.1, np.nan, 0])

    file = written(tmp_path / "out", "coco", [sample], dataset.classes) / "annotations/instances_train.json"
    assert [each.get("weight") for each in json.loads(file.read_text())["annotations"]] == [0.1, None, 0]
    document["annotations"][1]["weight"] = "heavy"
    with pytest.raises(InputError, match=r"a\.jpg has a 'weight'"):
        read_dataset(put(tmp_path / "source/train.json", json.dumps(document)))


@pytest.mark.parametrize("format", FORMATS)
def test_marks_survive_and_follow_a_renamed_picture(tmp_path, format):
    build(tmp_path / "source", "coco")
    dataset = read_dataset(tmp_path / "source")
    first, second, third = dataset.splits["train"]
    samples = [
        replace(first, group="gate.mp4", is_model_labelled=True),
        replace(second, is_accepted=True, unlabelled_classes=frozenset({"pear"})),
        third,
    ]
    root = written(tmp_path / "out", format, samples, dataset.classes)
    if format != "coco":
        for old, new in (("a", "spare"), ("b", "a"), ("spare", "b")):
            for file in list(root.rglob(f"{old}.*")):
                file.rename(file.with_stem(new))

    def marks(samples):
        return {
            s.digest: (s.group, s.is_model_labelled, s.is_accepted, s.unlabelled_classes) for s in samples
        }

    assert marks(read_dataset(root).splits["train"]) == marks(samples)


@pytest.mark.parametrize("format", FORMATS)
def test_results_for_a_dataset_fit_its_coco_copy(tmp_path, format):
    photos = orchard()["train"]
    build(tmp_path / "source", format, {"train": photos})
    if format == "coco":
        document = coco_document(photos, {"pear": 3, "apple": 17, "fig": 90})
        put(tmp_path / "source/annotations/instances_train2017.json", json.dumps(document))
    put(next(tmp_path.rglob("a.jpg")), "damaged")
    dataset = read_dataset(tmp_path / "source")
    samples = dataset.splits["train"]
    file = written(tmp_path / "out", "coco", samples, dataset.classes) / "annotations/instances_train.json"
    document = json.loads(file.read_text())
    assert {each["file_name"]: each["id"] for each in document["images"]} == {
        sample.path.name: sample.image_id for sample in samples
    }
    ids = {each["name"]: each["id"] for each in document["categories"]}
    assert ids == samples[0].truth.category_ids and min(ids.values()) > 0


@pytest.mark.parametrize("format", FORMATS)
def test_images_in_folders_may_share_a_name(tmp_path, format):
    build(tmp_path / "source", "coco")
    dataset = read_dataset(tmp_path / "source")
    samples = [replace(sample, group=sample.path.name) for sample in dataset.splits["train"]]
    root = written(tmp_path / "out", format, samples, dataset.classes, ["1.jpg", "cam1/1.jpg", "cam2/1.png"])

    def facts(samples):
        return {sample.digest: (sample.group, len(sample.objects)) for sample in samples}

    assert facts(read_dataset(root).splits["train"]) == facts(samples)


def test_a_name_that_xml_cannot_hold_gives_valid_voc(tmp_path):
    build(tmp_path / "source", "coco")
    samples = read_dataset(tmp_path / "source").splits["train"]
    root = written(tmp_path / "out", "voc", samples, ["a\uffffb", "c\x01", "d"])
    assert read_dataset(root).classes == ("a\ufffdb", "c\ufffd", "d")
    assert len(json.loads((root / "dataset_meta.json").read_text())["labels"]) == 3
