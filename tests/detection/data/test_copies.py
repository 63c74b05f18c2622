"""Near-copies: those that were planted are found, and no others."""

import json

import numpy as np
import pytest
from PIL import ImageDraw

from teamdetr.detection.data import near_copies
from teamdetr.detection.data.copies import find_copies
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.detection.data.writers import write_dataset
from tests.detection.data.pictures import ALTERATIONS, BOX, picture, sample, stills


def altered(seed, kind, labels=(0,)):
    image, box = ALTERATIONS[kind](picture(seed))
    return sample(f"{kind} {seed}.jpg", image, labels, box)


def pairs_of(copies):
    return {frozenset((copy.first.path.stem, copy.second.path.stem)) for copy in copies}


@pytest.mark.parametrize("leaf", [512, 16], ids=["all compared", "through the trees"])
def test_each_kind_of_copy_is_found_and_nothing_else(monkeypatch, leaf):
    monkeypatch.setattr(near_copies, "_LEAF", leaf)
    planted = list(enumerate([*ALTERATIONS] * 2))
    copies = find_copies(stills(range(100)) + [altered(*one) for one in planted], ["a"])
    assert pairs_of(copies) == {frozenset((f"photo-{seed}", f"{kind} {seed}")) for seed, kind in planted}
    assert not any(copy.disagreements for copy in copies)


def test_generated_scenes_and_blank_images_are_no_copies():
    scenes = [draw_scene(SceneConfig(size=(64, 64), objects=(1, 3)), seed).image for seed in range(60)]
    blanks = [picture(0).point(lambda _, level=level: level) for level in (0, 90, 255)]
    assert not near_copies.link_copies([sample("a", image).thumbnail for image in scenes + blanks])


def test_all_copies_of_a_picture_make_one_set():
    thumbnails = [altered(seed, kind).thumbnail for seed in (1, 2) for kind in [*ALTERATIONS] * 3]
    first, second = near_copies.copy_sets(thumbnails).reshape(2, -1)
    assert len(set(first)) == len(set(second)) == 1 and first[0] != second[0]


def test_one_background_with_an_object_elsewhere_is_no_copy():
    frames = []
    for left in (30, 110):
        image, box = picture(0), (left, 50, left + 3, 53)
        ImageDraw.Draw(image).ellipse(box, "white")
        frames.append(sample(f"{left}.jpg", image, box=box))
    assert near_copies.link_copies([frame.thumbnail for frame in frames]) and not find_copies(frames, ["a"])


def test_data_check_lists_leaks_copies_within_a_split_and_labels_that_disagree(tmp_path, run_cli):
    train = [*stills(range(6)), altered(0, "shifted"), altered(1, "mirrored", [1]), altered(2, "cropped", [])]
    val = [*stills([7], [1]), altered(3, "brightened"), *stills([4])]
    write_dataset(tmp_path / "set", {"train": train, "val": val}, ["cat", "dog"])
    status, out, _ = run_cli("data", "check", tmp_path / "set", "--json")
    report = json.loads(out)

    def stem(image):
        return image["file"].rpartition("/")[2].removesuffix(".jpg")

    assert status == 0
    assert [[(image["split"], stem(image)) for image in group] for group in report["near_copies"]] == [
        [("train", "photo-0"), ("train", "shifted 0")],
        [("train", "photo-1"), ("train", "mirrored 1")],
        [("train", "photo-2"), ("train", "cropped 2")],
        [("train", "photo-3"), ("val", "brightened 3")],
        [("train", "photo-4"), ("val", "photo-4-2")],
    ]
    conflicts = {stem(image): image for pair in report["label_conflicts"] for image in pair}
    assert {name: image["labels"] for name, image in conflicts.items()} == {
        "photo-1": ["cat"],
        "mirrored 1": ["dog"],
        "photo-2": ["cat"],
        "cropped 2": [],
    }
    assert np.allclose(conflicts["photo-2"]["boxes"], [BOX])
    _, out, errors = run_cli("data", "check", tmp_path / "set")
    assert "2 across splits, 3 within one" in out
    assert "1 nearly identical image" in errors and errors.count("labels disagree") == 2
