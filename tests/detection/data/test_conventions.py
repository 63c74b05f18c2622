"""Labels that could be given the wrong image, class, meaning or split. None of that happens in silence."""

import json
import math

import numpy as np
import pytest
from PIL import Image

from teamdetr.detection.data.cleaning import leave_out_unlabelled
from teamdetr.detection.data.formats import read_raw
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import with_validation
from teamdetr.detection.data.summary import describe
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.errors import InputError
from tests.detection.data.builders import (
    CLASSES,
    FORMATS,
    Photo,
    build,
    coco_document,
    contents,
    expected,
    label_file,
    orchard,
    put,
    replace_in,
    voc_text,
    warned,
)
from tests.detection.data.exports import NAMES, pairs

per_image_formats = pytest.mark.parametrize("format", ["yolo", "voc"])


def read_silently(root):
    dataset = read_dataset(root)
    assert dataset.warnings == ()
    return contents(dataset)


@per_image_formats
@pytest.mark.parametrize(
    "stem", ["all%C3%A9e%201", "allée 1.jpg", "0a1b2c3d-allée 1", "0a1b2c3d__all%C3%A9e%201"]
)
def test_a_label_file_may_spell_its_images_name_as_tools_do(tmp_path, format, stem):
    data = orchard()
    data["val"][0].name = "allée 1.jpg"
    build(tmp_path, format, data)
    file = label_file(tmp_path, format, "val", data["val"][0])
    put(file.with_name(stem + file.suffix), file.read_text(encoding="utf-8").replace("allée", "stale"))
    file.unlink()
    assert read_silently(tmp_path) == expected(data)


def test_coco_names_may_have_an_upload_prefix(tmp_path):
    data = build(tmp_path, "coco")
    replace_in(label_file(tmp_path, "coco", "val", data["val"][0]), "d.jpg", "upload/3/0a1b2c3d-d.jpg")
    assert read_silently(tmp_path) == expected(data)


def test_backgrounds_do_not_take_the_labels_of_their_namesakes(tmp_path):
    photos = orchard()["train"]
    pairs(photos, tmp_path / "train/images", tmp_path / "train/labels", "yolo")
    Photo("a.jpg").save(tmp_path / "train/empty")
    put(tmp_path / "data.yaml", f"train: [train/images, train/empty]\nnames: {list(CLASSES)}")
    counts = [len(sample.objects) for sample in read_dataset(tmp_path).splits["train"]]
    assert counts == [2, 1, 3, 0]


@pytest.mark.parametrize("twin", ["images/val/e.png", "labels/val/0a1b2c3d-e.txt"])
def test_an_image_is_left_out_unless_it_and_its_label_file_fit_only_each_other(tmp_path, twin):
    data = build(tmp_path, "yolo")
    if twin.endswith("png"):
        Photo(twin).save(tmp_path)
    else:
        (tmp_path / "labels/val/e.txt").rename(tmp_path / twin)
        put(tmp_path / "labels/val/99999999-e.txt", "0 .5 .5 .1 .1")
    data["val"].pop()
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "e.jpg", "several")


def test_batches_that_reuse_names_keep_their_own_images_and_borrow_none(tmp_path):
    for batch, label in enumerate(CLASSES[:2]):
        photos = [Photo(name, [(label, 1, 2, 30, 20)]) for name in ("1.jpg", "2.jpg")]
        pairs(photos, tmp_path / f"b{batch}/img", tmp_path / f"b{batch}/xml", "voc")
    (tmp_path / "b0/img/2.jpg").unlink()
    (tmp_path / "b1/xml/2.xml").unlink()
    dataset = read_dataset(tmp_path)
    found = {
        sample.path.relative_to(tmp_path).as_posix(): [dataset.classes[k] for k in sample.objects.labels]
        for sample in dataset.splits["train"]
    }
    assert found == {"b0/img/1.jpg": ["pear"], "b1/img/1.jpg": ["apple"]}
    assert warned(dataset, "2.xml", "missing")


@pytest.mark.parametrize("file", ["classes.txt", "labels/train/classes.txt", "labels/obj.names"])
def test_a_list_of_classes_that_disagrees_on_the_order_is_refused(tmp_path, file):
    data = build(tmp_path, "yolo")
    put(tmp_path / file, NAMES)
    assert read_silently(tmp_path) == expected(data)
    put(tmp_path / file, "pear\npomme\nfig\n")
    assert warned(read_dataset(tmp_path), file, "class 1 'pomme'", "'apple'")
    put(tmp_path / file, "pear\nfig\napple\n")
    with pytest.raises(InputError, match=r"class 1 'fig'.*'apple'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("counted", [CLASSES, ("pear", "", "apple", "fig")])
def test_the_labels_tell_whether_a_blank_line_among_the_names_counts(tmp_path, counted):
    photos = orchard()["train"]
    pairs(photos, tmp_path, tmp_path, "yolo", counted)
    put(tmp_path / "labels.txt", "pear\n\napple\nfig\nplum\n")
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected({"train": photos}) and warned(dataset, "blank") == ("" in counted)


def rows_with(tmp_path, extend):
    """Small objects all over the image, each row made by ``extend`` from its centre."""
    centres = np.random.default_rng(0).uniform(0.2, 0.8, (8, 2))
    build(tmp_path, "yolo", {"train": [Photo("a.jpg")]})
    put(tmp_path / "labels/train/a.txt", "".join(f"0 {' '.join(map(str, extend(*c)))}\n" for c in centres))
    dataset = read_dataset(tmp_path)
    boxes = np.hstack([centres - 0.05, centres + 0.05])
    np.testing.assert_allclose(dataset.splits["train"][0].objects.box_shares, boxes, atol=1e-5)
    return dataset


@pytest.mark.parametrize("flag", [[], [1], [2]])
@pytest.mark.parametrize("points", [2, 3])
def test_keypoints_without_kpt_shape_are_not_read_as_a_polygon(tmp_path, flag, points):
    dataset = rows_with(tmp_path, lambda x, y: [x, y, 0.1, 0.1] + [x + 0.02, y - 0.03, *flag] * points)
    assert warned(dataset, "keypoints") and dataset.splits["train"][0].objects.masks is None


def test_polygons_of_one_length_are_not_read_as_keypoints(tmp_path):
    dataset = rows_with(tmp_path, lambda x, y: [x - 0.05, y, x, y - 0.05, x + 0.05, y, x, y + 0.05])
    assert dataset.warnings == ()


AS_WRITTEN = {
    "corners": lambda x1, y1, x2, y2: (x1, y1, x2, y2),
    "top left": lambda x1, y1, x2, y2: (x1, y1, x2 - x1, y2 - y1),
    "centre": lambda x1, y1, x2, y2: ((x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1),
}
AS_READ = {
    "voc": lambda a, b, c, d: (a, b, c, d),
    "coco": lambda a, b, c, d: (a, b, a + c, b + d),
    "yolo": lambda a, b, c, d: (a - c / 2, b - d / 2, a + c / 2, b + d / 2),
}


def read_written(root, format, boxes, meant, scale=(1, 1), **splits):
    """The boxes, written in that convention and multiplied by ``scale``, as they are then read."""
    numbers = np.array([AS_WRITTEN[meant](*box) for box in boxes]) * (scale * 2)
    photo = Photo("a.jpg", [("fig", *AS_READ[format](*row)) for row in numbers.tolist()], size=(400, 300))
    build(root, format, {"train": [photo], **splits})
    dataset = read_dataset(root)
    np.testing.assert_allclose(dataset.splits["train"][0].objects.boxes_xyxy, boxes, atol=1e-3)
    np.testing.assert_allclose(dataset.splits["train"][0].truth.areas, 80 * 60, rtol=1e-4)
    return dataset


def scattered(count=60):
    corners = np.random.default_rng(0).uniform(0, (320, 240), (count, 2))
    return np.hstack([corners, corners + np.array([80, 60])]).tolist()


@pytest.mark.parametrize("meant", AS_WRITTEN)
@pytest.mark.parametrize("format", FORMATS)
def test_boxes_in_another_convention_are_read_as_meant(tmp_path, format, meant):
    dataset = read_written(tmp_path, format, scattered(), meant)
    is_right = (format, meant) in (("voc", "corners"), ("coco", "top left"), ("yolo", "centre"))
    assert not dataset.warnings if is_right else f"given as {meant}" in dataset.warnings[0]


@pytest.mark.parametrize("meant", AS_WRITTEN)
@pytest.mark.parametrize(("whole", "word"), [(1, "shares"), (100, "percentages")])
@pytest.mark.parametrize("format", ["coco", "voc"])
def test_shares_and_percentages_are_read_as_meant(tmp_path, format, whole, word, meant):
    assert warned(read_written(tmp_path, format, scattered(), meant, (whole / 400, whole / 300)), word)


def test_each_split_has_a_convention_of_its_own(tmp_path):
    val = [Photo("b.jpg", [("fig", 300, 200, 320, 230)], size=(400, 300))]
    dataset = read_written(tmp_path, "coco", scattered(), "corners", val=val)
    assert contents(dataset)["val"] == expected({"val": val})["val"]


def test_polygons_tell_the_convention_of_a_few_boxes(tmp_path):
    photo = Photo("a.jpg", [("fig", 20, 20, 30, 28)])
    photo.save(tmp_path)
    document = coco_document([photo])
    document["annotations"][0]["segmentation"] = [[15, 16, 25, 16, 20, 24]]
    dataset = read_dataset(put(tmp_path / "x.json", json.dumps(document)))
    assert contents(dataset) == {"train": {"a.jpg": [("fig", 15, 16, 25, 24)]}}


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([(300 + n, 100, 450, 200) for n in range(4)], "seem to be given as centre"),
        ([(10 * n, 10, 10 * n + 10, 90) for n in range(9)], "may be percentages"),
    ],
)
def test_boxes_that_only_may_follow_another_convention_are_refused(tmp_path, boxes, message):
    build(tmp_path, "coco", {"train": [Photo("a.jpg", [("fig", *box) for box in boxes], size=(400, 300))]})
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)


@pytest.mark.parametrize("format", FORMATS)
def test_boxes_that_cross_every_border_are_only_clipped(tmp_path, format):
    boxes = np.add(scattered(200), np.tile(np.random.default_rng(1).uniform(-50, 50, (200, 2)), 2))
    build(
        tmp_path, format, {"train": [Photo("a.jpg", [("fig", *b) for b in boxes.tolist()], size=(400, 300))]}
    )
    found = read_dataset(tmp_path).splits["train"][0].objects.boxes_xyxy
    np.testing.assert_allclose(found, boxes.clip(0, (400, 300) * 2), atol=1e-3)


@pytest.mark.parametrize("format", FORMATS)
def test_one_pixel_in_the_corner_is_a_box_and_a_slip_of_the_mouse_is_no_share(tmp_path, format):
    data = orchard()
    data["train"][0].boxes = [("fig", 0, 0, 1, 1)]
    data["train"][1].boxes = [] if format == "yolo" else [("fig", 0, 0, 0.5, 0.5)]
    data["train"] += [Photo(f"{n}.jpg", [("fig", 5, 5, 9, 9)]) for n in range(2)]
    build(tmp_path, format, data)
    data["train"][1].boxes = []
    assert contents(read_dataset(tmp_path)) == expected(data)


@per_image_formats
@pytest.mark.parametrize(
    "lists",
    [
        {"splits/train.txt": "images/a.jpg\nb.jpg\nc.png", "splits/val.txt": "d.jpg\ne.jpg"},
        {"train_list.txt": "a\nb\nc", "my-valid.txt": "d\ne", "training_notes.txt": "Went well."},
        {"ImageSets/Main/fig_train.txt": "a -1\nb  1\nc  1", "ImageSets/Main/fig_val.txt": "d -1\ne 1"},
    ],
)
def test_lists_give_the_splits_wherever_they_lie(tmp_path, format, lists):
    data = orchard()
    pairs(data["train"] + data["val"], tmp_path / "images", tmp_path / "labels", format)
    for name, text in (lists | {"classes.txt": NAMES}).items():
        put(tmp_path / name, text)
    assert read_silently(tmp_path) == expected(data)


@pytest.mark.parametrize(
    "files",
    [
        {"val.txt": "d.jpg\ne.jpg"},
        {
            "x.data": "train = data/one.txt\nvalid=data/test.txt",
            "one.txt": "a.jpg\nb.jpg\nc.png",
            "test.txt": "d.jpg\ne.jpg",
        },
    ],
)
def test_images_that_darknet_validates_on_are_not_trained_on(tmp_path, files):
    data = orchard()
    pairs(data["train"] + data["val"], tmp_path / "obj", tmp_path / "obj", "yolo")
    for name, text in (files | {"obj.names": NAMES}).items():
        put(tmp_path / name, text)
    assert read_silently(tmp_path) == expected(data)


def in_folders(root, format, *names):
    photos = orchard()["train"]
    for name, photo in zip(names, photos, strict=False):
        pairs([photo], root / name, root / name, format)
    put(root / "classes.txt", NAMES)
    return {split: [s.path.parent.name for s in part] for split, part in read_dataset(root).splits.items()}


@per_image_formats
@pytest.mark.parametrize(
    "names",
    [("train", "holdout"), ("VOC_train", "VOC_Val2"), ("photos", "myValidationSet"), ("train", "dev")],
)
def test_a_validation_folder_with_an_unusual_name_is_not_trained_on(tmp_path, format, names):
    assert in_folders(tmp_path, format, *names) == {"train": [names[0]], "val": [names[1]]}


@per_image_formats
def test_folders_that_hint_at_no_split(tmp_path, format):
    assert in_folders(tmp_path / "1", format, "flasks", "test_tubes") == {"train": ["flasks", "test_tubes"]}
    found = in_folders(tmp_path / "2", format, "extra", "train", "val")
    assert (sorted(found["train"]), found["val"]) == (["extra", "train"], ["val"])
    with pytest.raises(InputError, match="whether night, beside the training folder"):
        in_folders(tmp_path / "3", format, "train", "night")


@per_image_formats
def test_the_rest_of_a_half_labelled_folder_is_not_background(tmp_path, format):
    photos = orchard()["train"]
    pairs(photos, tmp_path, tmp_path, format)
    put(tmp_path / "classes.txt", NAMES)
    for number in range(10):
        Photo(f"{number}.jpg").save(tmp_path)
    raw = read_raw(tmp_path)
    assert len(raw.entries) == 13
    leave_out_unlabelled(raw)
    assert [entry.image.path.name for entry in raw.entries] == [photo.name for photo in photos]


def test_labelled_images_in_no_split_are_reported(tmp_path):
    build(tmp_path, "yolo")
    replace_in(tmp_path / "data.yaml", "val:", "night:")
    assert warned(read_dataset(tmp_path / "data.yaml"), "2 labelled images", "images/val/d.jpg")


def test_a_validation_split_that_is_the_training_split_is_not_one(tmp_path):
    data = build(tmp_path, "yolo", {"train": orchard()["train"]})
    replace_in(tmp_path / "data.yaml", "names", "val: ./images/train\nnames")
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "train and val", "same images")


def test_a_windows_path_in_double_quotes_has_no_escapes(tmp_path):
    data = build(tmp_path, "yolo")
    put(
        tmp_path / "data.yaml",
        f'train: "C:\\Users\\images\\train"\nval:\n- "images\\val"\nnames: {list(CLASSES)}',
    )
    assert read_silently(tmp_path) == expected(data)


@pytest.mark.parametrize(
    ("size", "name"), [((333, 250), "d.jpg"), ((333, 250), "d.png"), ((200, 150), "d.jpg")]
)
def test_a_picture_saved_again_in_another_split_is_reported(tmp_path, size, name):
    data = orchard()
    data["val"][0].name = name
    build(tmp_path, "yolo", data)
    for seed, file in enumerate(sorted(tmp_path.glob("images/*/*"))):
        draw_scene(SceneConfig(size=(333, 250)), seed).image.save(file, quality=95)
    assert read_dataset(tmp_path).warnings == ()
    with Image.open(tmp_path / "images/train/b.jpg") as original:
        original.resize(size).save(tmp_path / "images/val" / name, quality=60)
    assert warned(read_dataset(tmp_path), "1 nearly identical", f"val/{name} and images/train/b.jpg")


@pytest.mark.parametrize(
    "shape",
    [
        f"<robndbox><cx>30</cx><cy>20</cy><w>10</w><h>20</h><angle>{math.pi / 2}</angle></robndbox>",
        "<polygon><x1>20</x1><y1>15</y1><x2>40</x2><y2>20</y2><x3>30</x3><y3>25</y3></polygon>",
        "<polygon><pt><x>20</x><y>15</y></pt><pt><x>40</x><y>20</y></pt><pt><x>30</x><y>25</y></pt></polygon>",
    ],
)
def test_a_voc_shape_stands_for_the_box_around_it(tmp_path, shape):
    Photo("a.jpg").save(tmp_path)
    put(tmp_path / "a.xml", f"<annotation><object><name>fig</name>{shape}</object></annotation>")
    put(tmp_path / "a.jpg.aux.xml", "<PAMDataset/>")
    assert read_silently(tmp_path) == {"train": {"a.jpg": [("fig", 20, 15, 40, 25)]}}
    replace_in(tmp_path / "a.xml", "<name>", "<type>bounding_box</type><name>")
    assert read_dataset(tmp_path).splits["train"][0].objects.masks is None


@pytest.mark.parametrize("saved_as", ["shift_jis", "utf-8"])
def test_the_encoding_that_an_xml_file_declares(tmp_path, saved_as):
    photo = Photo("a.jpg", [("林檎", 1, 2, 30, 20)])
    photo.save(tmp_path)
    put(tmp_path / "a.xml", f'<?xml version="1.0" encoding="Shift_JIS"?>{voc_text(photo)}'.encode(saved_as))
    assert read_dataset(tmp_path).classes == ("林檎",)


@pytest.mark.parametrize("has_own_split", [True, False])
def test_a_class_without_a_validation_object_is_named(tmp_path, messages, has_own_split):
    data = orchard()
    if not has_own_split:
        data = {"train": [data["train"][0], data["val"][0], Photo("f.jpg", data["val"][0].boxes)]}
    build(tmp_path, "coco", data)
    dataset = read_dataset(tmp_path)
    (warning,) = describe(dataset)["warnings"]
    assert "no validation object" in warning and ": pear." in warning
    with_validation(dataset, seed=0)
    assert warning in messages.text


@pytest.mark.parametrize("content", ["", "{}", "[ ]\n"])
def test_an_empty_export_is_called_empty(tmp_path, content):
    Photo("a.jpg").save(tmp_path / "images")
    for path in (put(tmp_path / "result.json", content), tmp_path):
        with pytest.raises(InputError, match=r"result\.json.*is empty"):
            read_dataset(path)
