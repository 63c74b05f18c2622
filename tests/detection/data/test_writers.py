import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr.detection import converting
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.dataset import dataset_of, new_sample, sample_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import generate_dataset
from teamdetr.detection.data.writers import save_dataset, write_dataset
from teamdetr.detection.evaluation.metrics import coco_results
from teamdetr.errors import InputError, TeamDetrError
from tests.detection.data.builders import FORMATS, Photo, build, contents, expected, orchard, put
from tests.detection.predicting.stand_ins import detections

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


def test_a_write_that_fails_leaves_nothing(tmp_path):
    build(tmp_path / "source", "coco")
    source = read_dataset(tmp_path / "source")
    source.splits["val"][1].path.unlink()
    with pytest.raises(TeamDetrError, match=r"e\.jpg"):
        save_dataset(source, tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["source"]


def test_subfolders_and_their_equal_names_survive_every_format(tmp_path):
    folders = [("train", "cam1"), ("train", "cam2"), ("val", "cam1/night")]
    splits = {}
    for number, (split, folder) in enumerate(folders, 1):
        sample = scored(tmp_path / "export" / split / folder, "a.jpg", [number / 10] * number)
        splits.setdefault(split, []).append(sample)
    dataset = replace(dataset_of(splits, ["fig"]), root=tmp_path, labelled_by="owl")
    for format in FORMATS:
        dataset = read_dataset(save_dataset(dataset, tmp_path / format, format))
        assert dataset.warnings == ()
        for number, ((split, folder), sample) in enumerate(zip(folders, dataset.samples, strict=True), 1):
            assert sample in dataset.splits[split] and sample.path.match(f"{folder}/a.jpg")
            assert "export" not in sample.path.parts
            assert sample.objects.scores.tolist() == pytest.approx([number / 10] * number)


@pytest.mark.parametrize("format", FORMATS)
def test_the_classes_keep_their_order_and_one_with_no_object_stays(tmp_path, format):
    classes = ("pear", "unseen", "apple")
    sample = scored(tmp_path, "a.jpg", [0.5, 0.5])
    sample = sample.with_objects(replace(sample.objects, labels=np.array([0, 2])))
    assert (
        read_dataset(write_dataset(tmp_path / "set", {"train": [sample]}, classes, format)).classes == classes
    )


def test_a_batch_from_one_camera_keeps_its_folder_among_the_others(tmp_path):
    for name, cameras in {"old": ["cam1", "cam2"], "new": ["cam1"]}.items():
        samples = [scored(tmp_path / "in" / camera, f"{name}.jpg", [0.5]) for camera in cameras]
        Image.new("RGB", (samples[0].width, samples[0].height), len(cameras) * 99).save(samples[0].path)
        folders = {sample.path: [camera] for sample, camera in zip(samples, cameras, strict=True)}
        write_dataset(tmp_path / name, {"train": samples}, ["fig"], subfolders=folders)
    joined = read_dataset(converting.convert_dataset([tmp_path / "old", tmp_path / "new"], tmp_path / "both"))
    names = sorted("/".join(sample.path.parts[-2:]) for sample in joined.samples)
    assert names == ["cam1/new.jpg", "cam1/old.jpg", "cam2/old.jpg"]


def test_an_image_that_is_saved_again_keeps_its_time_and_a_jpeg_its_bytes(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.DateTime] = "2024:05:06 07:08:09"
    for name, format in (("a.heic", "PNG"), ("b.jfif", "JPEG")):  # the content tells the format
        Image.effect_noise((40, 30), 50).save(tmp_path / name, format, exif=exif)
    samples = [new_sample(tmp_path / name, (40, 30), [[1, 1, 9, 9]], [0]) for name in ("a.heic", "b.jfif")]
    first, second = read_dataset(write_dataset(tmp_path / "set", {"train": samples}, ["fig"])).samples
    assert first.path.name == "a.jpg" and first.time == second.time is not None
    assert second.path.name == "b.jpg" and second.path.read_bytes() == (tmp_path / "b.jfif").read_bytes()


def test_saving_says_what_the_format_loses(tmp_path, messages):
    outlined = scored(tmp_path, "a.jpg", [0.5])
    save_dataset(dataset_of({"train": [outlined]}, ["fig"]), tmp_path / "set", "voc")
    assert "loses 1 mask" in messages.text


def test_a_second_convert_into_the_same_folder_is_refused_while_the_first_writes(tmp_path, monkeypatch):
    data = build(tmp_path / "first", "coco")
    build(tmp_path / "second", "yolo")
    write = converting.write_raw

    def interleaved(raw):
        with pytest.raises(InputError, match="another command"):
            converting.convert_dataset(tmp_path / "second", tmp_path / "out")
        write(raw)

    monkeypatch.setattr(converting, "write_raw", interleaved)
    out = converting.convert_dataset(tmp_path / "first", tmp_path / "out")
    assert contents(read_dataset(out)) == expected(data)


def test_convert_keeps_the_ids_that_saved_results_use_and_names_faulty_masks(tmp_path, messages):
    build(tmp_path / "yolo", "yolo")
    source = read_dataset(tmp_path / "yolo")
    file = converting.convert_dataset(source, tmp_path / "coco") / "annotations/instances_val.json"
    coco = COCO(file)
    samples = source.splits["val"]
    perfect = [
        detections([(source.classes[s.objects.labels[0]], *s.objects.boxes_xyxy[0])], (60, 40))
        for s in samples
    ]
    scoring = COCOeval(coco, coco.loadRes(coco_results(source, samples, perfect)), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    assert scoring.stats[0] == pytest.approx(1)

    coco.dataset["annotations"][0]["segmentation"] = {"size": [1, 1], "counts": "?"}
    file.write_text(json.dumps(coco.dataset))
    converting.convert_dataset(tmp_path / "coco", tmp_path / "again")
    assert "Its box is kept" in messages.text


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
