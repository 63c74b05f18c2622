import pytest

from teamdetr.detection.data.reading import read_dataset
from teamdetr.errors import InputError
from tests.detection.data.builders import (
    CLASSES,
    Photo,
    build,
    contents,
    expected,
    orchard,
    put,
    replace_in,
    warned,
    yolo_text,
)

NAMES = "names: [pear, apple, fig]\n"


def write(images, labels, photos, classes=CLASSES):
    for photo in photos:
        photo.save(images)
        put(labels / f"{photo.stem}.txt", yolo_text(photo, classes))


@pytest.mark.parametrize(
    "config",
    [
        "path: D:\\old\\fruit\ntrain: images\\train\nval: images\\val\ntest:\n" + NAMES,
        "train: /content/fruit/Images/Train/\nvalid: /content/fruit/images/valid\n" + NAMES,
        "train:\t[images/train]\nval:\n- images/val\nnames:\n  2: fig\n  0: pear\n  1: apple\n",
        "path: .\ntrain: lists/train.txt\nval: C:/lists/val.txt\n" + NAMES,
        NAMES,
    ],
)
def test_ways_to_name_the_splits(tmp_path, config):
    data = build(tmp_path, "yolo")
    put(tmp_path / "lists" / "train.txt", "./images/train/a.jpg\n\ndata\\images\\train\\b.jpg\nc.png\nc.png")
    put(tmp_path / "lists" / "val.txt", "../images/val/d.jpg\n/gone/images/val/E.JPG\n")
    dataset = read_dataset(put(tmp_path / "data.yaml", config))
    found = {
        split: {name.lower(): boxes for name, boxes in files.items()}
        for split, files in contents(dataset).items()
    }
    assert (found, dataset.classes, dataset.warnings) == (expected(data), CLASSES, ())


def test_path_is_taken_from_the_yaml_file_or_else_the_working_folder(tmp_path, monkeypatch):
    data = build(tmp_path / "fruit", "yolo")
    monkeypatch.chdir(tmp_path)
    for base in ("../fruit", "fruit"):
        file = put(
            tmp_path / "configs" / "a.yml", f"path: {base}\ntrain: images/train\nval: images/val\n{NAMES}"
        )
        assert contents(read_dataset(file)) == expected(data)


def test_roboflows_paths_and_its_absent_test_folder(tmp_path):
    data = orchard()
    config = f"train: ../train/images\nval: ../valid/images\ntest: ../test/images\nnc: 3\n{NAMES}"
    put(tmp_path / "set" / "data.yaml", config)
    write(tmp_path / "set/train/images", tmp_path / "set/train/labels", data["train"])
    with pytest.raises(InputError, match=r"\.\./valid/images"):
        read_dataset(tmp_path / "set")

    write(tmp_path / "set/valid/images", tmp_path / "set/valid/labels", data["val"])
    dataset = read_dataset(tmp_path / "set")
    assert contents(dataset) == expected(data) and warned(dataset, "../test/images")

    replace_in(tmp_path / "set" / "data.yaml", "../valid/images", "night/images")
    with pytest.raises(InputError, match="night/images"):
        read_dataset(tmp_path / "set")


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        (".", ".", "classes.txt"),
        ("images", "labels", "classes.txt"),
        ("obj_train_data", "obj_train_data", "obj.names"),
        ("photos", "labels", "labels/classes.txt"),
    ],
)
def test_layouts_without_a_yaml_file(tmp_path, images, labels, names):
    photos = orchard()["train"]
    write(tmp_path / images, tmp_path / labels, photos)
    put(tmp_path / names, "pear\napple\nfig\n\n")
    put(tmp_path / "notes.json", '{"categories": [{"id": 0, "name": "pear"}]}')
    put(tmp_path / "README.txt", "Fruit")
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.warnings) == (expected({"train": photos}), ())


def test_each_folders_own_list_of_classes_gives_its_indices(tmp_path):
    data = orchard()
    for split, classes in {"train": CLASSES, "val": ("fig", "apple")}.items():
        write(tmp_path / split, tmp_path / split, data[split], classes)
        put(tmp_path / split / "classes.txt", "\n".join(classes))
    dataset = read_dataset(tmp_path)
    assert (contents(dataset), dataset.classes) == (expected(data), CLASSES)


def test_images_in_subfolders_may_share_a_name(tmp_path):
    photos = [Photo("day/1.jpg", [("fig", 1, 2, 9, 9)]), Photo("night/1.jpg", [("pear", 5, 5, 30, 20)])]
    build(tmp_path, "yolo", {"train": photos})
    samples = read_dataset(tmp_path).splits["train"]
    assert [(sample.path.parent.name, sample.objects.labels.tolist()) for sample in samples] == [
        ("day", [2]),
        ("night", [0]),
    ]


def test_names_stay_as_typed(tmp_path):
    build(tmp_path, "yolo")
    replace_in(tmp_path / "data.yaml", "pear, apple, fig", "no, 007, 1.50")
    assert read_dataset(tmp_path).classes == ("no", "007", "1.50")


@pytest.mark.parametrize(
    ("row", "warning"),
    [
        ("2 0.5 0.5 0.5 0.25", None),
        ("2.0\t5e-1  .5 +0.5 25E-2  # a fig", None),
        ("2 0,5 0,5 0,5 0,25", None),
        ("2,0.5,0.5,0.5,0.25", None),
        ("2, 0.5, 0.5, 0.5, 0.25", None),
        ("2 0.25 0.5 0.5 0.375 0.75 0.5 0.5 0.625", None),
        ("2 0.5 0.5 0.5 0.25 0.93", "confidences"),
        ("2 0.5 0.5 0.5 0.25\n1 0.5 0.5\nx 0.5 0.5 0.1 0.1", "dropped 2 boxes"),
        ("2 0.5 0.5 0.5 0.25\n1 5 5 0.2 0.2", "outside"),
    ],
)
def test_ways_to_write_a_row(tmp_path, row, warning):
    build(tmp_path, "yolo")
    put(tmp_path / "labels/val/e.txt", row)
    dataset = read_dataset(tmp_path)
    assert contents(dataset)["val"]["e.jpg"] == [("fig", 15, 15, 45, 25)]
    assert warned(dataset, "e.txt", warning) if warning else not dataset.warnings


def test_an_oversized_box_is_not_taken_for_pixels(tmp_path):
    build(tmp_path, "yolo")
    put(tmp_path / "labels/val/e.txt", "2 0.5 0.5 3 3")
    assert contents(read_dataset(tmp_path))["val"]["e.jpg"] == [("fig", 0, 0, 60, 40)]


def test_a_list_of_classes_among_the_labels_finds_the_images_beside_them(tmp_path):
    photos = orchard()["train"]
    write(tmp_path / "images", tmp_path / "labels", photos)
    dataset = read_dataset(put(tmp_path / "labels/classes.txt", "\n".join(CLASSES)))
    assert contents(dataset) == expected({"train": photos})


def test_keypoints_are_not_taken_for_a_polygon(tmp_path):
    build(tmp_path, "yolo")
    replace_in(tmp_path / "data.yaml", "names", "kpt_shape: [2, 2]\nnames")
    put(tmp_path / "labels/val/e.txt", "2 0.5 0.5 0.5 0.25 0.3 0.4 0.6 0.6")
    assert contents(read_dataset(tmp_path))["val"]["e.jpg"] == [("fig", 15, 15, 45, 25)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("3 .5 .5 .2 .2", "index 3"),
        ("-1 .5 .5 .2 .2", "index -1"),
        ("0.5 .5 .5 .2 .2", "index 0.5"),
        ("1 30 20 10 10", "pixels"),
        ("1 0 0 20 10\n2 .5 .5 .2 .2", "pixels"),
    ],
)
def test_doubt_refuses_the_dataset(tmp_path, row, message):
    build(tmp_path, "yolo")
    put(tmp_path / "labels/val/e.txt", f"\n{row}\n")
    with pytest.raises(InputError, match=rf"e\.txt, line 2: .*{message}"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(25)),
            "aliases",
        ),
        ("names: " + "[" * 500, "nested"),
        ("train: images/train\nnc: 3\n", "'names' must list"),
        ("train: {a: b}\n" + NAMES, "'train' must be a folder"),
        ("just words", "does not describe a dataset"),
    ],
    ids=["aliases", "nesting", "no names", "odd split", "no mapping"],
)
def test_a_bad_yaml_file_is_refused(tmp_path, config, message):
    build(tmp_path, "yolo")
    put(tmp_path / "data.yaml", config)
    with pytest.raises(InputError, match=message):
        read_dataset(tmp_path)
