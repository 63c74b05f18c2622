"""Labels that could be given the wrong image, class, meaning or split. None of that happens in silence."""

import math

import numpy as np
import pytest
from PIL import Image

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
def test_a_list_of_classes_that_disagrees_is_reported(tmp_path, file):
    data = build(tmp_path, "yolo")
    put(tmp_path / file, NAMES)
    assert read_silently(tmp_path) == expected(data)
    put(tmp_path / file, "pear\nfig\napple\n")
    assert warned(read_dataset(tmp_path), file, "class 1 'fig'", "'apple'")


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


@pytest.mark.parametrize("meant", AS_WRITTEN)
@pytest.mark.parametrize("format", FORMATS)
def test_boxes_in_another_convention_are_named(tmp_path, format, meant):
    corners = np.random.default_rng(0).uniform(0, (320, 240), (60, 2))
    boxes = np.hstack([corners, corners + np.array([80, 60])]).tolist()
    written = [("fig", *AS_READ[format](*AS_WRITTEN[meant](*box))) for box in boxes]
    build(tmp_path, format, {"train": [Photo("a.jpg", written, size=(400, 300))]})
    dataset = read_dataset(tmp_path)
    is_right = (format, meant) in (("voc", "corners"), ("coco", "top left"), ("yolo", "centre"))
    assert not dataset.warnings if is_right else f"given as {meant}" in dataset.warnings[0]


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_shares_and_percentages_are_not_taken_for_pixels(tmp_path, format):
    def photo(scale):
        boxes = [("fig", n * scale, scale, (n + 1) * scale, 9 * scale) for n in range(9)]
        return {"train": [Photo("a.jpg", boxes, size=(400, 300))]}

    build(tmp_path, format, photo(0.1))
    with pytest.raises(InputError, match="from 0 to 1"):
        read_dataset(tmp_path)
    build(tmp_path, format, photo(10))
    assert warned(read_dataset(tmp_path), "percentages")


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


@per_image_formats
def test_a_folder_of_another_name_does_not_join_the_training_split_unremarked(tmp_path, format):
    for name, photos in zip(("train", "holdout"), orchard().values(), strict=True):
        pairs(photos, tmp_path / name, tmp_path / name, format)
    put(tmp_path / "classes.txt", NAMES)
    assert warned(read_dataset(tmp_path), "holdout", "trained on")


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
