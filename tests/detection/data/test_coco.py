import json

import pytest

from teamdetr.detection.data.formats import coco
from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from tests.detection.data.builders import (
    CLASSES,
    Photo,
    build,
    coco_document,
    contents,
    expected,
    orchard,
    put,
    warned,
)


def write(file, folder, photos, change=None, ids=None):
    for photo in photos:
        photo.save(folder)
    document = coco_document(photos, ids)
    if change:
        change(document)
    return put(file, json.dumps(document))


@pytest.mark.parametrize(
    ("file", "folder"),
    [
        ("{}/_annotations.coco.json", "{}"),
        ("annotations/instances_{}.json", "images/{}"),
        ("annotations/{}.json", "images"),
        ("{}/labels.json", "{}/data"),
        ("{}/annotations/instances_default.json", "{}/images/default"),
        ("fruit-{}-v2.json", "pictures/summer"),
    ],
)
def test_layouts(tmp_path, file, folder):
    data = orchard()
    for split, word in {"train": "Train", "val": "valid"}.items():
        write(tmp_path / file.format(word), tmp_path / folder.format(word), data[split])
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.warnings) == (expected(data), ())
    assert contents(read_dataset(tmp_path / file.format("valid"))) == expected({"val": data["val"]})


def test_other_json_files_are_not_mistaken_for_the_annotations(tmp_path):
    data = build(tmp_path, "coco")
    for name in ("captions_val2017", "person_keypoints_val2017", "instances_train_small"):
        write(tmp_path / "annotations" / f"{name}.json", tmp_path / "val2017", data["val"][:1])
    put(tmp_path / "test.json", '[{"image_id": 1, "score": 0.5}]')
    put(tmp_path / "notes.json", "{broken")
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data) and warned(dataset, "instances_train_small.json", "not used")


def test_two_equal_claims_to_a_split_are_refused(tmp_path):
    for name in ("monday", "friday"):
        write(tmp_path / f"{name}.json", tmp_path, orchard()["train"])
    with pytest.raises(InputError, match=r"friday\.json, monday\.json"):
        read_dataset(tmp_path)


def test_stale_folders_are_dropped_while_only_one_file_fits(tmp_path):
    photos = [Photo(name, [("fig", 1, 2, 30, 20)]) for name in ("x/1.jpg", "y/1.jpg", "y/2.jpg", "y/3.jpg")]
    written = ["C:\\old\\x\\1.jpg", "gone/1.jpg", "/upload/7/y/2.jpg", "x/2.jpg"]

    def rename(document):
        for image, name in zip(document["images"], written, strict=True):
            image["file_name"] = name

    dataset = read_dataset(write(tmp_path / "result.json", tmp_path / "images", photos, rename))
    found = [sample.path.relative_to(tmp_path).as_posix() for sample in dataset.splits["train"]]
    assert found == ["images/x/1.jpg", "images/y/2.jpg"]
    assert warned(dataset, "gone/1.jpg", "ambiguous") and warned(dataset, "x/2.jpg", "missing")


def test_the_types_of_ids_and_numbers_do_not_matter(tmp_path):
    def respell(document):
        for image in document["images"]:
            image.update(id=str(image["id"]), width="60", height=None)
        for category in document["categories"]:
            category["id"] = str(category["id"])
        for annotation in document["annotations"]:
            bbox = [f"{value:e}" for value in annotation["bbox"]]
            annotation.update(
                id=0, image_id=float(annotation["image_id"]), bbox=bbox, iscrowd="0", file_name=""
            )

    photos = orchard()["train"]
    dataset = read_dataset(
        write(tmp_path / "x.json", tmp_path, photos, respell, {"fig": 100, "pear": 9, "apple": 10})
    )
    assert (contents(dataset), dataset.warnings) == (expected({"train": photos}), ())
    assert (dataset.classes, dataset.category_ids) == (CLASSES, (9, 10, 100))
    assert [sample.image_id for sample in dataset.splits["train"]] == ["1", "2", "3"]


def test_names_identify_classes_across_files(tmp_path):
    data = orchard()
    data["val"][0].boxes = [("plum", 4, 4, 24, 34)]
    write(tmp_path / "train.json", tmp_path, data["train"])
    write(tmp_path / "val.json", tmp_path, data["val"], ids={"fig": 1, "plum": 2})
    dataset = read_dataset(tmp_path)
    assert contents(dataset) == expected(data)
    assert (dataset.classes, dataset.category_ids) == ((*CLASSES, "plum"), (1, 2, 3, 4))
    assert dataset.splits["val"][0].truth.category_ids == {"fig": 1, "plum": 2}


@pytest.mark.parametrize("project", ["fruit", "pear"])
def test_roboflows_parent_category_is_no_class_even_under_a_childs_name(tmp_path, project):
    def add_parent(document):
        for category in document["categories"]:
            category["supercategory"] = project
        document["categories"].append({"id": 0, "name": project, "supercategory": "none"})

    dataset = read_dataset(write(tmp_path / "x.json", tmp_path, orchard()["train"], add_parent))
    assert (dataset.classes, dataset.category_ids) == (CLASSES, (1, 2, 3))


def test_the_truth_is_as_given_while_the_boxes_are_cleaned(tmp_path):
    def spoil(document):
        document["annotations"][0]["area"] = 7.5
        document["annotations"].append({**document["annotations"][0], "image_id": 77})

    photo = Photo("a.jpg", [("fig", -5, 0, 20, 10), ("fig", -5, 0, 20, 10), ("pear", 3, 3, 3, 9)])
    dataset = read_dataset(write(tmp_path / "x.json", tmp_path, [photo], spoil))
    (sample,) = dataset.splits["train"]
    assert sample.objects.boxes_xyxy.tolist() == [[0, 0, 20, 10]]
    assert sample.truth.boxes_xywh.tolist() == [[-5, 0, 25, 10], [-5, 0, 25, 10], [3, 3, 0, 6]]
    assert sample.truth.areas.tolist() == [7.5, 250, 0]
    assert warned(dataset, "x.json", "77")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d["annotations"][1].update(category_id=41), "category id 41"),
        (lambda d: d["images"][1].update(id="1"), "image id 1 is used for both a.jpg and b.jpg"),
        (lambda d: d["categories"][1].update(id=1), "both 'pear' and 'apple'"),
        (lambda d: d["images"][0].pop("file_name"), "needs an 'id' and a 'file_name'"),
        (lambda d: d.pop("categories"), "no 'categories' list"),
    ],
)
def test_doubt_refuses_the_dataset(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_dataset(write(tmp_path / "x.json", tmp_path, orchard()["train"], change))


@pytest.mark.parametrize(
    "value", [None, True, -1, 1e400, 10**400, "", "x\0", "\ud800", [], [[]] * 4, {}, {"bbox": 1}]
)
def test_any_value_in_any_field_gives_a_dataset_or_a_message(tmp_path, value):
    photos = orchard()["val"]
    file = write(tmp_path / "x.json", tmp_path, photos)
    outcomes = set()
    for section, records in coco_document(photos).items():
        for key in [*records[0], "area", "supercategory"]:
            document = coco_document(photos)
            document[section][0][key] = value
            try:
                outcomes.add(read_dataset(put(file, json.dumps(document))).format)
            except InputError as error:
                assert "x.json" in str(error)
    assert outcomes == {"coco"}


@pytest.mark.parametrize("indent", [None, 1])
def test_masks_of_any_kind_are_passed_over(tmp_path, indent):
    photos = orchard()["train"]
    masks = [[[1, 2.5, 3, 4], [5, 6]], [], [[-1, 1e-9]], {"counts": '"segmentation": [1]'}, None, [[]]]
    file = write(tmp_path / "x.json", tmp_path, photos)
    document = coco_document(photos)
    pairs = zip(masks, document["annotations"], strict=True)
    document["annotations"] = [{"segmentation": mask, **annotation} for mask, annotation in pairs]
    dataset = read_dataset(put(file, json.dumps(document, indent=indent)))
    assert (contents(dataset), dataset.warnings) == (expected({"train": photos}), ())


def test_an_image_that_is_listed_twice_has_the_objects_of_both(tmp_path):
    fig, pear = ("fig", 1, 2, 30, 20), ("pear", 5, 5, 9, 9)
    photos = [Photo("a.jpg", [fig]), Photo("a.jpg", [fig, pear])]
    dataset = read_dataset(write(tmp_path / "x.json", tmp_path, photos))
    (sample,) = dataset.splits["train"]
    assert contents(dataset) == {"train": {"a.jpg": [fig, pear]}} and len(sample.truth.labels) == 2


def test_files_and_folders_with_unusual_names_give_the_splits(tmp_path):
    data = orchard()
    for name, photos in zip(("train", "holdout"), data.values(), strict=True):
        write(tmp_path / "two" / f"{name}.json", tmp_path / "two", photos)
        for photo in photos:
            photo.save(tmp_path / "one" / name)
    put(tmp_path / "one/all.json", json.dumps(coco_document(data["train"] + data["val"])))
    assert (
        contents(read_dataset(tmp_path / "one")) == contents(read_dataset(tmp_path / "two")) == expected(data)
    )


def test_limits(tmp_path, monkeypatch):
    file = put(tmp_path / "x.json", '{"images": ' + "[" * 200_000)
    with pytest.raises(InputError, match="nested too deeply"):
        read_dataset(file)
    monkeypatch.setattr(coco, "MAX_COCO_BYTES", 1000)
    with pytest.raises(InputError, match="the limit is 1,000"):
        read_dataset(file)
