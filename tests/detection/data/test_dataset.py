"""The public ``teamdetr.Dataset``."""

import numpy as np
import pytest
import torch
from PIL import Image

import teamdetr
from teamdetr import Dataset, InputError
from tests.detection import quick
from tests.detection.data.builders import build, contents, expected, orchard
from tests.detection.data.pictures import BOX, jpeg, picture


@pytest.fixture
def fruit(tmp_path):
    build(tmp_path / "set", "voc")
    return Dataset.load(tmp_path / "set")


def names(dataset):
    return {split: "".join(s.path.stem for s in samples) for split, samples in dataset.splits.items()}


def test_indexing_keeps_each_image_in_its_split(fruit):
    assert (len(fruit), fruit[-1].path.name, fruit[0].image().size) == (5, "e.jpg", (60, 40))
    assert names(fruit["valid"]) == {"val": "de"}
    assert names(fruit[2:4]) == names(fruit[[2, 3]]) == {"train": "c", "val": "d"}
    assert names(fruit[np.array([len(s.objects) > 1 for s in fruit])]) == {"train": "ac"}
    assert names(fruit["val"] + fruit["train"]) == names(fruit) and len(fruit[[]]) == 0
    with pytest.raises(InputError, match="no split 'test'"):
        fruit["test"]


def test_a_filtered_dataset_is_saved_as_it_is_and_the_original_stays(fruit, tmp_path):
    figs = fruit.filter(lambda sample: len(sample.objects), classes="fig")
    wanted = {split: [p for p in photos if "fig" in str(p.boxes)] for split, photos in orchard().items()}
    for photo in wanted["train"]:
        photo.boxes = [box for box in photo.boxes if box[0] == "fig"]
    assert contents(Dataset.load(figs.save(tmp_path / "figs", "yolo"))) == expected(wanted)
    assert contents(fruit) == expected(orchard()) and figs.classes == ("fig",)
    with pytest.raises(InputError, match="Did you mean 'fig'"):
        fruit.filter(classes=["figs"])


def test_arrays_come_back_from_disk_with_their_pixels_masks_and_digests(tmp_path):
    picture(3).save(tmp_path / "file.png")
    pixels = np.array(picture(0))
    images = [pixels, picture(1), jpeg(picture(2)), tmp_path / "file.png"]
    mask = np.zeros((1, 120, 160), bool)
    mask[0, 40:80, 60:90] = True
    data = Dataset.from_arrays(
        images,
        [[BOX], torch.tensor([BOX]), np.array([BOX]), []],
        [["dog"], torch.tensor([0]), [1], []],
        classes=["cat", "dog"],
        split=["train", "train", "valid", "val"],
        masks=[mask, None, None, None],
    )
    pixels[:] = 0
    again = Dataset.load(data.save(tmp_path / "out"))
    assert [s.objects.labels.tolist() for s in again] == [[1], [0], [1], []] and len(again["val"]) == 2
    assert [s.digest for s in again] == [s.digest for s in data]
    assert again[0].image().tobytes() == picture(0).tobytes()
    assert (np.asarray(again[0].objects.masks) == mask).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"boxes": []}, "boxes has 0 items"),
        ({"boxes": [BOX]}, r"Image 0: .* shape \(1, 4\); got \(4,\)"),
        ({"boxes": [[[0.1, 0.1, 0.5, 0.5]]]}, "as if normalised"),
        ({"labels": ["cat"]}, "must be a list"),
        ({"labels": [[0]]}, "give the names"),
        ({"labels": [[1]], "classes": ["cat"]}, "count from 0"),
        ({"labels": [["cta"]], "classes": ["cat"]}, "not among the classes"),
        ({"images": [np.zeros((3, 120, 160))]}, "Image 0: .*shape"),
        ({"images": ["missing.jpg"]}, "is not a file"),
        ({"masks": [np.ones((1, 5, 5))]}, "must have its shape"),
        ({"mask": [None]}, "Did you mean 'masks'"),
        ({"split": "tset"}, "Did you mean 'test'"),
    ],
)
def test_wrong_arrays_are_refused_by_name(change, message):
    with pytest.raises(InputError, match=message):
        Dataset.from_arrays(**{"images": [picture(0)], "boxes": [[BOX]], "labels": [["cat"]], **change})


def test_the_grid_shows_each_box_on_its_image():
    images = [Image.new("RGB", (200, 100), grey) for grey in ("#111", "#222", "#333")]
    data = Dataset.from_arrays(images, [[[100, 40, 180, 90]]] * 3, [["cat"]] * 3)
    grid = data.show(columns=2, size=100)
    assert grid.size == (204, 204)
    assert [grid.getpixel(place)[0] for place in ((5, 50), (109, 50), (5, 154), (109, 154))] == [
        17,
        34,
        51,
        255,
    ]
    assert grid.getpixel((70, 70)) == (0x00, 0x72, 0xB2) and data._repr_jpeg_().startswith(b"\xff\xd8")


def test_a_dataset_in_memory_is_split_trained_on_and_scored(tmp_path):
    data = Dataset.from_arrays([picture(n) for n in range(8)], [[BOX]] * 8, [["cat"]] * 8).split(0.25, 0)
    detector = teamdetr.train(data, out=tmp_path / "run", epochs=1, set=quick.NANO)
    seen = detector.info.provenance.has_seen
    assert [seen(sample.digest) for sample in data] == [True] * 6 + [False] * 2
    assert detector.evaluate(data)["images"] == 2
