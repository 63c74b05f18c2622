"""Corrections stay on their own pictures, whatever happens to the files."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from teamdetr import InputError
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import short_summary
from teamdetr.detection.labelling.review.session import Review
from tests.detection.data.builders import (
    FORMATS,
    Photo,
    build,
    coco_document,
    contents,
    expected,
    orchard,
    put,
    replace_in,
    warned,
    yolo_text,
)
from tests.detection.labelling.reviewing import RED, box, edit_coco, labelled, labels_of, opened, paint, save

FIXTURES = Path(__file__).parents[1] / "fixtures"


def correct(data, name, **edit):
    review, _ = opened(data)
    (item,) = (item for item in review.items.values() if item.path.name == name)
    return save(review, item.id, **{"accepted": True} | edit)


def own(number):
    return ["thing", number, 1, number + 10, 11]


def numbered(folder, accepted, suffix=".jpg"):
    """Four photographs, of which some have a box that tells their number."""
    for number in range(4):
        Photo(f"{number}{suffix}").save(folder)
    for number in accepted:
        correct(folder, f"{number}{suffix}", objects={"a": box("thing", own(number)[1:])})


@pytest.mark.parametrize("format", FORMATS)
def test_corrections_take_the_place_of_the_label_files(tmp_path, format):
    data = build(tmp_path, format)
    outline = {"segmentation": [[2, 4, 12, 4, 12, 24, 2, 24]], "box": [2, 4, 12, 24]}
    correct(tmp_path, "e.jpg", objects={"f0": box("plum", outline["box"], mask=outline)})
    Review(tmp_path).change_class("apple", "pear", joins=True)
    assert contents(read_dataset(tmp_path, corrected=False)) == expected(data)

    dataset = read_dataset(tmp_path)
    assert sorted(dataset.classes) == ["fig", "pear", "plum"]
    assert contents(dataset)["val"] == {"d.jpg": [("pear", 4, 4, 24, 34)], "e.jpg": [("plum", 2, 4, 12, 24)]}
    assert dataset.splits["val"][1].objects.masks.areas.tolist() == [200]
    assert "corrects 1 image. 1 image accepted, 0 still model-labelled." in short_summary(dataset)


@pytest.mark.parametrize("suffix", [".jpg", ".bmp"])  # bitmaps all have one length
def test_after_a_deletion_and_renumbering_no_picture_has_its_neighbours_boxes(tmp_path, suffix):
    numbered(tmp_path, [0, 2, 3], suffix)
    (tmp_path / f"0{suffix}").unlink()
    for number in (1, 2, 3):
        (tmp_path / f"{number}{suffix}").rename(tmp_path / f"{number - 1}{suffix}")
    for _ in range(2):  # review notes where they now are
        assert labels_of(tmp_path) == {"1": [own(2)], "2": [own(3)]}
        assert warned(read_dataset(tmp_path), "1 image", "cannot be found", f"0{suffix}")
        with Review(tmp_path).editing():
            pass


def test_a_picture_that_moves_away_and_back_keeps_its_latest_labels_and_a_copy_has_its_own(tmp_path):
    numbered(tmp_path, [0])
    (tmp_path / "0.jpg").rename(tmp_path / "away.jpg")
    correct(tmp_path, "away.jpg", objects={"a": box("thing", own(7)[1:])})
    shutil.copy(tmp_path / "away.jpg", tmp_path / "0.jpg")
    assert labels_of(tmp_path) == {"away": [own(7)]}
    correct(tmp_path, "0.jpg")
    assert labels_of(tmp_path) == {"away": [own(7)], "0": []}


def test_a_picture_that_is_saved_again_is_known_by_its_path_and_another_is_not(tmp_path):
    first, second = paint(tmp_path, 2)
    for path in (first, second):
        correct(tmp_path, path.name, objects={"a": box("red")})
    Image.open(first).convert("RGB").save(first, "JPEG", quality=90)
    Image.open(second).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(second)
    assert labels_of(tmp_path) == {"0": [["red", *RED]]}


def test_files_that_are_renumbered_while_review_runs_get_no_edit_meant_for_another(tmp_path):
    numbered(tmp_path, [1])
    review, ids = opened(tmp_path)
    seen = review.view(ids[0])
    (tmp_path / "1.jpg").replace(tmp_path / "0.jpg")
    with pytest.raises(InputError, match="no longer the picture"):
        save(review, ids[0], accepted=True, digest=seen["digest"])
    assert review.view(ids[0])["objects"] == {"a": box("thing", own(1)[1:])}


@pytest.mark.parametrize("format", FORMATS)
def test_a_renamed_image_keeps_its_correction_even_if_its_label_file_stays_behind(tmp_path, format):
    build(tmp_path, format)
    correct(tmp_path, "a.jpg", objects={"f0": None})
    image = next(tmp_path.rglob("a.jpg"))
    image.rename(image.with_name("z.jpg"))
    assert labels_of(tmp_path)["z"] == [["apple", 30, 5, 50, 25]]
    with Review(tmp_path).editing():
        assert labels_of(tmp_path)["z"] == [["apple", 30, 5, 50, 25]]


def test_the_journal_is_found_by_whatever_name_the_data_goes(tmp_path):
    root = tmp_path / "parent" / "data"
    for split, photos in zip(("train", "valid"), orchard().values(), strict=True):
        put(root / split / "_annotations.coco.json", json.dumps(coco_document(photos)))
        for photo in photos:
            photo.save(root / split)
    correct(root, "a.jpg", objects={"f0": None})
    correct(root / "train" / "_annotations.coco.json", "b.jpg", objects={"f0": None})
    Review(root).change_class("apple", "quince")
    zipped = shutil.make_archive(tmp_path / "data", "zip", root.parent)
    for name in (root, root.parent, root / "train", root / "train" / "_annotations.coco.json", zipped):
        labels = labels_of(name)
        assert (labels["a"], labels["b"]) == ([["quince", 30, 5, 50, 25]], [])
    assert labels_of(root / "valid")["d"][0][0] == "quince"
    assert not warned(read_dataset(root / "valid"), "cannot be found")


def test_folders_that_were_reviewed_apart_are_read_together_or_zipped(tmp_path):
    numbered(tmp_path / "photos" / "monday", [0])
    numbered(tmp_path / "photos" / "tuesday", [1])
    for name in (tmp_path / "photos", shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "photos")):
        assert labels_of(name) == {"0": [own(0)], "1": [own(1)]}


@pytest.mark.parametrize("format", ["coco", "voc"])
def test_a_reviewed_datasets_image_folder_is_not_taken_for_bare_images(tmp_path, format):
    build(tmp_path, format)
    correct(tmp_path, "a.jpg")
    with pytest.raises(InputError, match="folder above"):
        read_dataset(next(tmp_path.rglob("a.jpg")).parent)


def test_a_journal_further_up_leaves_another_dataset_alone(tmp_path):
    numbered(tmp_path, [0])
    data = build(tmp_path / "other", "yolo")
    dataset = read_dataset(tmp_path / "other")
    assert (contents(dataset), len(dataset.classes), dataset.warnings) == (expected(data), 3, ())


def test_what_another_tool_changes_later_is_merged_and_reported(tmp_path):
    pear, apple, fig = build(tmp_path, "yolo")["train"][2].boxes
    mine = {
        "f0": box("pear", [5, 5, 17, 15]),
        "f2": box("fig", [40, 2, 58, 22]),
        "a": box("fig", [20, 2, 30, 9]),
    }
    correct(tmp_path, "c.png", objects=mine)
    file = tmp_path / "labels" / "train" / "c.txt"
    put(file, yolo_text(Photo("c", [fig, apple, pear])))  # only saved again
    assert not read_dataset(tmp_path).warnings

    theirs = [("apple", *pear[1:]), ("fig", 42, 2, 58, 20), ("pear", 40, 25, 50, 35)]
    put(file, yolo_text(Photo("c", theirs)))
    both = [["apple", 5, 5, 17, 15], ["fig", 20, 2, 30, 9], ["fig", 42, 2, 58, 20], ["pear", 40, 25, 50, 35]]
    assert labels_of(tmp_path)["c"] == both
    assert warned(read_dataset(tmp_path), "changed after", "c.png")
    assert len(correct(tmp_path, "c.png")["objects"]) == 4
    assert labels_of(tmp_path)["c"] == both and not read_dataset(tmp_path).warnings


def test_a_box_that_another_tool_adds_to_a_models_file_shows_on_the_accepted_image(tmp_path):
    data = labelled(tmp_path, count=1)
    edit_coco(data, lambda document: document["annotations"][0].update(score=0.5))
    correct(data, "0.png", objects={"f0": box("red")})
    added = {"image_id": 1, "category_id": 2, "bbox": [1, 2, 3, 4]}
    edit_coco(data, lambda document: document["annotations"].append(added))
    review, (image,) = opened(data)
    assert list(review.view(image)["objects"].values()) == [box("red"), box("green", [1, 2, 4, 6])]
    assert labels_of(data) == {"0": [["green", 1, 2, 4, 6], ["red", *RED]]}


def test_a_rename_does_not_capture_a_later_class_of_the_old_name(tmp_path):
    build(tmp_path, "yolo")
    Review(tmp_path).change_class("fig", "date")
    later = Photo("later.jpg", [("fig", 10, 10, 40, 36)])
    later.save(tmp_path / "images" / "train")
    put(tmp_path / "labels" / "train" / "later.txt", yolo_text(later))
    put(tmp_path / "labels" / "train" / "b.txt", yolo_text(Photo("b", [("fig", 1, 1, 9, 9)])))
    for part, suffix in (("images", ".jpg"), ("labels", ".txt")):
        (tmp_path / part / "val" / f"e{suffix}").rename(tmp_path / part / "val" / f"moved{suffix}")
    labels = labels_of(tmp_path)
    assert [labels[stem][0][0] for stem in ("b", "moved", "later")] == ["date", "date", "fig"]
    assert (
        Review(tmp_path).classes == list(read_dataset(tmp_path).classes) == ["pear", "apple", "date", "fig"]
    )

    replace_in(tmp_path / "data.yaml", "fig", "date, fig")  # the user makes the rename in the files too
    put(tmp_path / "labels" / "train" / "b.txt", "2 .2 .2 .1 .1\n3 .7 .7 .1 .1\n")
    assert [row[0] for row in labels_of(tmp_path)["b"]] == ["date", "fig"]


@pytest.mark.parametrize("now", ["pear", None])
def test_a_join_or_a_deletion_is_undone_also_on_images_that_were_saved_since(tmp_path, now):
    build(tmp_path, "coco")
    correct(tmp_path, "d.jpg", objects={"a": box("apple", [30, 2, 40, 9])})
    before = labels_of(tmp_path)
    Review(tmp_path).change_class("apple", now, joins=True, step="page-1")
    for name in ("a.jpg", "d.jpg"):
        correct(tmp_path, name)
    assert read_dataset(tmp_path).classes == ("pear", "fig")
    Review(tmp_path).undo_class("page-1")
    assert labels_of(tmp_path) == before and read_dataset(tmp_path).classes == ("pear", "apple", "fig")


def test_lines_that_a_sync_appends_are_kept_and_shown(tmp_path):
    numbered(tmp_path / "here", [0])
    shutil.copytree(tmp_path / "here", tmp_path / "there")
    review, ids = opened(tmp_path / "here")
    correct(tmp_path / "there", "1.jpg", objects={"a": box("thing", own(1)[1:])})
    synced = (tmp_path / "there" / "review.jsonl").read_bytes() + b'{"file": "half a li'
    put(tmp_path / "here" / "review.jsonl", synced)
    save(review, ids[2], accepted=True)
    assert (tmp_path / "here" / "review.jsonl").read_bytes().startswith(synced)
    assert labels_of(tmp_path / "here") == {"0": [own(0)], "1": [own(1)], "2": []}
    assert review.status()["accepted"] == 3


def test_half_drawn_images_are_left_out_until_they_are_accepted(tmp_path):
    numbered(tmp_path, [])
    with pytest.raises(InputError, match=r"teamdetr label .* teamdetr review "):
        read_dataset(tmp_path)
    correct(tmp_path, "0.jpg", objects={"a": box("thing", own(0)[1:])}, accepted=False)
    with pytest.raises(InputError, match="no image is accepted yet"):
        read_dataset(tmp_path)
    correct(tmp_path, "1.jpg", objects={"a": box("thing", own(1)[1:])})
    dataset = read_dataset(tmp_path)
    assert labels_of(dataset) == {"1": [own(1)]}
    assert warned(dataset, "1 image", "not accepted", "0.jpg") and warned(dataset, "2 images", "no labels")


def test_once_review_has_opened_a_journal_of_version_1_its_corrections_follow_their_pictures(tmp_path):
    first, *_ = paint(tmp_path)
    released = (FIXTURES / "review-v1.jsonl").read_bytes()
    put(tmp_path / "review.jsonl", released)
    before = labels_of(tmp_path)["0"]
    with Review(tmp_path).editing():
        first.rename(tmp_path / "moved.png")
    assert labels_of(tmp_path) == {"moved": before}
    assert (tmp_path / "review.jsonl").read_bytes().startswith(released)


def test_a_journal_of_version_2_is_read(tmp_path):
    paint(tmp_path, 2)
    shutil.copy(FIXTURES / "review-v2.jsonl", tmp_path / "review.jsonl")
    assert labels_of(tmp_path) == {"0": [["crimson", *RED]], "1": []}


def test_a_correction_of_an_impossible_size_is_refused(tmp_path):
    Photo("a.jpg").save(tmp_path)
    line = {"file": "a.jpg", "size": [10**400, 20], "objects": []}
    put(tmp_path / "review.jsonl", f'{{"format_version": 1}}\n{json.dumps(line)}\n')
    with pytest.raises(InputError, match="line 2"):
        read_dataset(tmp_path)
