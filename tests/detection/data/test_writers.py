from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO

from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import new_sample, sample_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import generate_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.errors import InputError, TeamDetrError
from tests.detection.data.builders import FORMATS, Photo, build, contents, expected, orchard, put

CLASS_NAMES = ["no", "007", "null", "a: b", "<b>&", "#1", "vélo", "卡车", "two words", "it's", "1e3", "[x]"]
STEMS = ["a", "A", "a-2", "a.png", "train", "classes", "街 1", ".hidden", "x.rf.0"]
corner = st.floats(0, 0.8)
boxes = st.lists(
    st.tuples(
        st.integers(0, 7).map(lambda n: n / 10 + 0.013), corner, st.floats(0.05, 0.2), st.integers(0, 2)
    ),
    max_size=4,
    unique_by=lambda b: b[0],
)
images = st.tuples(
    st.sampled_from(STEMS), st.sampled_from(["jpg", "png"]), st.integers(20, 50), st.integers(20, 50), boxes
)


@given(
    classes=st.lists(st.sampled_from(CLASS_NAMES), min_size=3, max_size=3, unique=True),
    splits=st.dictionaries(
        st.sampled_from(["train", "val", "test"]), st.lists(images, min_size=1, max_size=3), min_size=1
    ),
)
def test_any_dataset_reads_back_the_same_in_every_format(tmp_path_factory, classes, splits):
    root = tmp_path_factory.mktemp("round")
    samples = {}
    for split, drawn in splits.items():
        for number, (stem, suffix, width, height, objects) in enumerate(drawn):
            photo, folder = Photo(f"{stem}.{suffix}", size=(width, height)), root / f"{split}{number}"
            photo.save(folder)
            objects = [(0, 0, 1, 0), *objects] if number == 0 else objects
            corners = [np.array([x, y, x + side, y + side]) * (photo.size * 2) for x, y, side, _ in objects]
            sample = new_sample(folder / photo.name, photo.size, corners, [each[3] for each in objects])
            samples.setdefault(split, []).append(sample)

    for format in FORMATS:
        dataset = read_dataset(write_dataset(root / format, samples, classes, format))
        assert dataset.format == format and dataset.splits.keys() == samples.keys()
        for split, written in samples.items():
            by_content = {sample.path.read_bytes(): sample for sample in dataset.splits[split]}
            assert len(by_content) == len(written)
            for sample in written:
                read = by_content[sample.path.read_bytes()]
                assert [dataset.classes[k] for k in read.objects.labels] == [
                    classes[k] for k in sample.objects.labels
                ]
                tolerance = 1 if format == "voc" else 2e-3  # VOC has whole pixels
                np.testing.assert_allclose(read.objects.boxes_xyxy, sample.objects.boxes_xyxy, atol=tolerance)


def test_pycocotools_reads_what_is_written_with_its_crowds(tmp_path):
    data = orchard()
    data["val"][0].crowds = [("pear", 30, 0, 60, 40)]
    build(tmp_path / "voc", "voc", data)
    dataset = read_dataset(tmp_path / "voc")
    folder = write_dataset(tmp_path / "coco", dataset.splits, dataset.classes)
    coco = COCO(folder / "annotations" / "instances_val.json")
    found = [(coco.cats[a["category_id"]]["name"], a["bbox"], a["iscrowd"]) for a in coco.imgToAnns[1]]
    assert found == [("apple", [4, 4, 20, 30], 0), ("pear", [30, 0, 30, 40], 1)]


def test_nothing_is_overwritten(tmp_path):
    build(tmp_path, "yolo")
    dataset = read_dataset(tmp_path)
    with pytest.raises(InputError, match="not an empty folder"):
        write_dataset(tmp_path, dataset.splits, dataset.classes)
    with pytest.raises(InputError, match="Did you mean 'yolo'"):
        write_dataset(tmp_path / "new", dataset.splits, dataset.classes, "yolov8")


def scored(folder, name, scores):
    """An image with a box, and a mask that fills it, for each score."""
    Photo(name).save(folder)
    boxes = np.array([(5 + 20 * n, 5, 15 + 20 * n, 25) for n in range(len(scores))], float).reshape(-1, 4)
    masks = Masks(tuple(Mask.from_array(np.ones((2, 2)), box) for box in boxes), 60, 40)
    objects = new_sample(folder / name, (60, 40), boxes, [0] * len(scores)).objects
    return sample_of(folder / name, replace(objects, scores=np.array(scores, np.float32), masks=masks))


@pytest.mark.parametrize("format", FORMATS)
def test_scores_masks_and_who_labelled_each_image_are_kept(tmp_path, format):
    accepted = replace(scored(tmp_path, "c.jpg", [np.nan]), is_accepted=True)
    samples = [scored(tmp_path, "a.jpg", [0.25, 0.9]), scored(tmp_path, "b.jpg", []), accepted]
    dataset = read_dataset(
        write_dataset(tmp_path / "out", {"train": samples}, ["fig"], format, labelled_by="owl")
    )
    first, _, last = read = dataset.splits["train"]
    assert (list(dataset.splits), dataset.labelled_by, dataset.warnings) == (["train"], "owl", ())
    assert [(s.is_model_labelled, s.is_accepted) for s in read] == [
        (True, False),
        (True, False),
        (False, True),
    ]
    assert first.objects.scores.tolist() == pytest.approx([0.25, 0.9]) and last.objects.scores is None
    assert format == "voc" or (np.asarray(first.objects.masks) == np.asarray(samples[0].objects.masks)).all()


def test_version_1_of_the_notes_is_read(tmp_path):
    build(tmp_path, "yolo")
    notes = (
        '{"format": "teamdetr-dataset", "format_version": 1, "info": {"labelled_by": "owl"}, "images": '
        '{"a.jpg": {"model_labelled": true, "scores": [0.5, 0.25]}, "b.jpg": {"scores": [0.5, 0.5]}}}'
    )
    put(tmp_path / "teamdetr.json", notes)
    first, edited, _ = read_dataset(tmp_path).splits["train"]
    assert first.objects.scores.tolist() == [0.5, 0.25] and edited.objects.scores is None


def test_each_format_has_what_other_tools_demand(tmp_path):
    sample = new_sample(scored(tmp_path, "a.jpg", []).path, (60, 40), [(0, 4.6, 20.4, 4.9)], [0])
    sample = replace(sample, objects=replace(sample.objects, scores=np.array([0.5], np.float32)))
    for format in FORMATS:
        write_dataset(tmp_path / format, {"train": [sample]}, ["fig"], format, labelled_by="owl")

    coco = COCO(tmp_path / "coco/annotations/instances_train.json")
    assert coco.dataset["info"]["description"] == "Model-labelled by owl" and coco.anns[1]["score"] == 0.5
    config = yaml.safe_load((tmp_path / "yolo/data.yaml").read_text())
    assert config == {"train": "images/train", "val": "images/train", "names": {0: "fig"}}
    assert len((tmp_path / "yolo/labels/train/a.txt").read_text().split()) == 5
    (element,) = ElementTree.parse(tmp_path / "voc/Annotations/a.xml").findall("object")
    assert [element.findtext(tag) for tag in ("pose", "truncated", "difficult")] == ["Unspecified", "1", "0"]
    assert [corner.text for corner in element.find("bndbox")] == ["0", "5", "20", "6"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_write_that_stops_anywhere_leaves_no_dataset(tmp_path, monkeypatch, format):
    """Before each rename, the folder is as a killed process would leave it."""
    data, out, rename, refusals = build(tmp_path / "source", "coco"), tmp_path / "out", Path.replace, []
    source = read_dataset(tmp_path / "source")

    def checked_rename(path, target):
        if target.is_relative_to(out):
            with pytest.raises(InputError) as refusal:
                read_dataset(out)
            refusals.append(refusal)
        return rename(path, target)

    monkeypatch.setattr(Path, "replace", checked_rename)
    put(out / ".partial-of-an-earlier-try" / "a.jpg", "")
    write_dataset(out, source.splits, source.classes, format)
    assert len(refusals) > 2 and contents(read_dataset(out)) == expected(data) and not list(out.glob(".*"))

    source.splits["val"][1].path.unlink()
    with pytest.raises(TeamDetrError, match=r"e\.jpg"):
        write_dataset(tmp_path / "new", source.splits, source.classes, format)
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("format", FORMATS)
def test_an_update_adds_images_and_moves_none(tmp_path, format):
    out = write_dataset(tmp_path / "out", {"train": [scored(tmp_path, "a.jpg", [0.5])]}, ["fig"], format)
    (old,) = read_dataset(out).splits["train"]
    samples = [scored(tmp_path / "second", "a.jpg", [0.25, 0.75]), old]
    write_dataset(out, {"train": samples}, ["fig"], format, update=True, link=True)
    found = {sample.path.name: sample.objects.scores.tolist() for sample in read_dataset(out).splits["train"]}
    assert found == {"a.jpg": [0.5], "a-2.jpg": [0.25, 0.75]}
    assert old.path.with_name("a-2.jpg").samefile(samples[0].path)


@pytest.mark.slow
@pytest.mark.parametrize("masks", [False, True])
def test_ultralytics_reads_what_is_written(tmp_path, masks):
    utils = pytest.importorskip("ultralytics.data.utils")
    from ultralytics.data.dataset import YOLODataset

    folder = generate_dataset(tmp_path / "set", train=3, val=0, format="yolo", masks=masks)
    data = utils.check_det_dataset(str(folder / "data.yaml"), autodownload=False)
    theirs = YOLODataset(img_path=data["val"], data=data, task="segment" if masks else "detect").labels
    for labels, sample in zip(theirs, read_dataset(folder).splits["train"], strict=True):
        sizes = sorted((labels["bboxes"][:, 2:] * 256).round().tolist())
        assert sizes == sorted(sample.objects.box_sizes.round().tolist())
