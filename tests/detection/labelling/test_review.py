"""What review saves, and what the rest of the package then sees."""

import io
import json
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from teamdetr import InputError
from teamdetr.detection.data.journal.pictures import digest_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling.findings import save_findings
from teamdetr.detection.labelling.review import pictures
from teamdetr.detection.labelling.review.audit import Audit
from teamdetr.detection.labelling.review.background import Background
from teamdetr.detection.labelling.review.finding import Filter, find
from teamdetr.detection.labelling.review.pictures import picture
from teamdetr.detection.labelling.review.session import Edit, Review
from teamdetr.detection.labelling.review.worker import accepted_dataset, suggest, work
from teamdetr.detection.labelling.selection_order import save_order
from tests.detection.labelling import reviewing
from tests.detection.labelling.reviewing import (
    GREEN,
    RED,
    SIZE,
    Finder,
    box,
    edit_coco,
    labelled,
    labels_of,
    opened,
    paint,
    save,
)

BOTH = [["green", *GREEN], ["red", *RED]]


def silent(**news):
    pass


def scored(document):
    for annotation, score in zip(
        document["annotations"], [0.99, 0.99, 0.5, 0.4, 0.9, 0.9, 0.99, 1], strict=True
    ):
        annotation["score"] = score


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_corrections_are_read_with_the_dataset_and_its_files_stay_as_they_were(tmp_path, format):
    data = labelled(tmp_path, format)
    before = {file: file.read_bytes() for file in data.rglob("*") if file.is_file()}
    review, ids = opened(data)

    save(review, ids[0], objects={"f0": box("blue", [1, 2, 30, 40]), "f1": None}, accepted=True)
    review.change_class("green", " lime\n")

    others = {stem: [["lime", *GREEN], ["red", *RED]] for stem in "123"}
    assert labels_of(data) == {"0": [["blue", 1, 2, 30, 40]], **others}
    assert [sample.is_accepted for sample in read_dataset(data).splits["train"]] == [
        True,
        False,
        False,
        False,
    ]
    assert {file: file.read_bytes() for file in before} == before
    assert [row["label"] for row in review.original(ids[0]).values()] == ["red", "lime"]
    for status in (review.status(), opened(data)[0].status()):
        assert {row["name"]: row["count"] for row in status["classes"]} == {"red": 3, "lime": 3, "blue": 1}


def test_bare_images_become_a_dataset_that_can_be_moved(tmp_path):
    paint(tmp_path / "photos" / "monday")
    review, ids = opened(tmp_path / "photos")
    save(review, ids[0], objects={"a": box("red")}, accepted=True)
    save(review, ids[1], accepted=True)  # it shows nothing, which is worth learning too

    moved = shutil.move(tmp_path / "photos", tmp_path / "moved")
    assert labels_of(moved) == {"0": [["red", *RED]], "1": []}
    assert [item.path.stem for item in find(opened(moved)[0])] == ["2", "3", "0", "1"]


def test_edits_from_two_tabs_add_up_and_may_come_twice(tmp_path):
    data = labelled(tmp_path)
    review, ids = opened(data)
    first = Edit(objects={"a": box("red", [1, 1, 9, 9])}, renames=0)
    review.save({ids[0]: first})
    review.change_class("red", "pink")
    save(review, ids[0], objects={"f1": None, "b": box("red", [5, 5, 7, 7])}, renames=0)
    review.save({ids[0]: first})

    assert labels_of(data)["0"] == [["pink", 1, 1, 9, 9], ["pink", 5, 5, 7, 7], ["pink", *RED]]
    assert review.classes == ["pink", "green"]


def test_a_class_can_take_a_name_that_was_given_up_or_be_joined_to_another(tmp_path):
    data = labelled(tmp_path)
    review, _ = opened(data)
    review.change_class("red", "x")
    review.change_class("green", "red")
    assert labels_of(data)["0"] == [["red", *GREEN], ["x", *RED]]
    review.change_class("x", "red", joins=True)
    assert read_dataset(data).classes == ("red",)


def test_a_line_cut_short_at_any_byte_loses_only_the_edit_that_was_never_confirmed(tmp_path):
    data = labelled(tmp_path, count=2)
    review, ids = opened(data)
    save(review, ids[0], accepted=True)
    kept = review.overlay.journal.file.stat().st_size
    save(review, ids[1], accepted=True)
    whole = review.overlay.journal.file.read_bytes()

    for size in [kept + 1, kept + 40, len(whole) - 2]:
        review.overlay.journal.file.write_bytes(whole[:size])
        again, _ = opened(data)
        assert again.status()["accepted"] == 1
        save(again, ids[1], objects={"f0": None})
        assert labels_of(data) == {"0": BOTH, "1": BOTH[:1]}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("<<<<<<< HEAD", "line 2"),
        ('{"file": "0.png", "size": [200, 120], "objects": [{"label": "red"}]}', "line 2"),
        ('{"file": "0.png", "size": [200, 120], "objects": [], "rejected": 3}', "line 2"),
        ('{"format_version": 3}', "Upgrade"),
    ],
)
def test_a_damaged_or_newer_journal_is_refused(tmp_path, line, message):
    data = labelled(tmp_path)
    (data / "review.jsonl").write_text(f'{{"format_version": 1}}\n{line}\n')
    with pytest.raises(InputError, match=message):
        Review(data)


def test_a_file_of_one_unreadable_line_is_not_taken_for_a_crash_and_replaced(tmp_path):
    data = labelled(tmp_path, count=1)
    (data / "review.jsonl").write_bytes(b'{"format_version": 1}\r{"class": "dog"}\r')
    with pytest.raises(InputError, match="line 1"):
        Review(data)


def test_a_journal_of_version_1_is_read_and_its_unknown_fields_survive_a_save(tmp_path):
    paint(tmp_path)
    shutil.copy(Path(__file__).parents[1] / "fixtures" / "review-v1.jsonl", tmp_path / "review.jsonl")
    assert labels_of(tmp_path) == {"0": [["lime", *GREEN], ["red", *RED]]}

    review, ids = opened(tmp_path)
    assert review.view(ids[1])["suggestions"] == {"s1": box("red", score=0.8)}
    view = review.view(ids[0])
    save(review, ids[0], objects={"a": view["objects"]["a"] | {"box": [0, 0, 80, 60]}})
    last = json.loads(review.overlay.journal.file.read_text().splitlines()[-1])
    assert (last["objects"][0]["note"], last["objects"][0]["segmentation"]) == (
        "kept",
        [[0, 0, 80, 0, 0, 60]],
    )


@pytest.mark.parametrize(
    "row",
    [
        {"box": RED},
        box(" \n"),
        box("x" * 201),
        box("red", [1, 2, 3]),
        box("red", [9, 9, 1, 1]),
        box("red", [0, 0, 201, 50]),
        box("red", [0, 0, float("nan"), 50]),
        box("red", mask={"segmentation": [[1, 2]], "box": RED}),
        box("red", mask={"segmentation": {"size": [5, 5], "counts": "i0"}, "box": RED}),
    ],
)
def test_a_bad_edit_is_refused_whole(tmp_path, row):
    review, ids = opened(labelled(tmp_path, count=1))
    with pytest.raises(InputError):
        save(review, ids[0], objects={"good": box("new"), "bad": row}, accepted=True)
    assert not review.overlay.journal.file.exists()


def test_only_one_process_edits_at_a_time(tmp_path):
    data = labelled(tmp_path)
    with Review(data).editing(), pytest.raises(InputError, match="reviewed already"), Review(data).editing():
        pass


def test_crowds_stay_crowds_and_masks_follow_their_boxes_without_wear(tmp_path):
    rows, columns = np.mgrid[: SIZE[1], : SIZE[0]]
    oval = ((columns - 59.5) / 40) ** 2 + ((rows - 49.5) / 30) ** 2 < 1
    rle = coco_mask.encode(np.asfortranarray(oval, np.uint8))

    def change(document):
        document["annotations"][0]["segmentation"] = rle | {"counts": rle["counts"].decode()}
        document["annotations"][1]["iscrowd"] = 1

    data = labelled(tmp_path, count=1)
    edit_coco(data, change)
    for corners in ([20, 20, 27, 25], [30, 25, 110, 85]):
        review, (image,) = opened(data)
        save(review, image, objects={"f0": review.view(image)["objects"]["f0"] | {"box": corners}})

    (sample,) = read_dataset(data).splits["train"]
    assert (sample.objects.masks[0] == np.roll(oval, (5, 10), (0, 1))).all()
    assert sample.truth.is_crowd.tolist() == [False, True]


def test_a_models_labels_are_suggestions_and_stay_in_training_until_the_image_is_accepted(tmp_path):
    data = labelled(tmp_path)
    edit_coco(data, scored)
    review, ids = opened(data)
    assert [item.id for item in find(review)] == [ids[0], ids[2], ids[1], ids[3]]
    view = review.view(ids[1])
    assert (view["objects"], [row["score"] for row in view["suggestions"].values()]) == ({}, [0.5, 0.4])

    view = save(review, ids[1], objects={"f0": box("red", [21, 20, 100, 80])})
    assert list(view["suggestions"]) == ["f1"]
    assert labels_of(data)["1"] == [["green", *GREEN], ["red", 21, 20, 100, 80]]
    assert all(sample.is_model_labelled for sample in read_dataset(data).splits["train"])

    save(review, ids[1], accepted=True)
    assert labels_of(data)["1"] == [["red", 21, 20, 100, 80]]
    assert [s.is_model_labelled for s in read_dataset(data).splits["train"]] == [True, False, True, True]


def test_training_learns_from_accepted_images_and_suggests_only_what_is_still_open(tmp_path):
    paths = paint(tmp_path)
    review, ids = opened(tmp_path)
    save(review, ids[0], objects={"a": box("red"), "b": box("green", GREEN)}, accepted=True)
    save(review, ids[1], objects={"a": box("red", [22, 20, 100, 80])}, rejected={"b": box("green", GREEN)})
    paths[3].write_text("damaged")
    journal = review.overlay.journal.file.read_bytes()

    run = review.folder / "run"
    work({"data": tmp_path, "run": run, "minutes": 1, "with_labelled": False}, silent, reviewing.train)

    assert list(json.loads((run / "given.json").read_text()).values()) == [BOTH]
    assert review.overlay.journal.file.read_bytes() == journal
    assert [len(review.view(image)["suggestions"]) for image in ids[:3]] == [0, 0, 2]
    review.change_class("green", "lime")
    assert list(review.view(ids[2])["suggestions"].values()) == [
        box("red", score=0.8),
        box("lime", GREEN, score=0.3),
    ]
    assert len(find(review, Filter(label="red"))) == 3


def test_images_that_came_labelled_are_learnt_only_on_request_and_gain_no_models_box_unasked(tmp_path):
    data = labelled(tmp_path)
    edit_coco(data, lambda document: document["annotations"].pop(0))
    review, ids = opened(data)
    with pytest.raises(InputError, match="Accept some images"):
        accepted_dataset(review)
    assert len(accepted_dataset(review, with_labelled=True).splits["train"]) == 4

    suggest(review, Finder(), 0, silent)
    view = save(review, ids[0], objects={"f0": box("green", [131, 40, 160, 100])})
    assert list(view["suggestions"].values()) == [box("red", score=0.8)]
    assert labels_of(data)["0"] == [["green", 131, 40, 160, 100]]


def test_a_new_suggestion_keeps_the_outline_of_the_one_it_replaces(tmp_path):
    data, triangle = labelled(tmp_path), [[20, 20, 100, 20, 20, 80]]
    edit_coco(data, scored)
    edit_coco(data, lambda document: document["annotations"][0].update(segmentation=triangle))
    review, ids = opened(data)
    suggest(review, Finder(), 0, silent)
    red, green = review.view(ids[0])["suggestions"].values()
    assert (red["score"], red["mask"]["segmentation"], "mask" in green) == (0.8, triangle, False)


def test_a_model_that_knows_none_of_the_classes_is_refused(tmp_path):
    review, _ = opened(labelled(tmp_path))
    review.change_class("red", "cat")
    review.change_class("green", "dog")
    with pytest.raises(InputError, match="finds red, green, and the dataset has cat, dog"):
        suggest(review, Finder(), 2, silent)


def test_suggestions_that_the_slider_hides_are_not_saved(tmp_path):
    data = labelled(tmp_path)
    edit_coco(data, scored)
    review, ids = opened(data)
    view = save(review, ids[1], objects={"a": box("red", [1, 1, 9, 9])}, threshold=0.45)
    assert labels_of(data)["1"] == [["red", 1, 1, 9, 9], ["red", *RED]]
    assert len(view["suggestions"]) == 2


def test_the_train_button_keeps_the_splits_of_bare_folders_and_never_learns_from_test(tmp_path):
    for split in ("train", "valid", "test"):
        paint(tmp_path / split, 1)
    review, ids = opened(tmp_path)
    review.save(dict.fromkeys(ids, Edit(objects={"a": box("red")}, accepted=True)))
    splits = accepted_dataset(review).splits
    assert {name: [s.path.parent.name for s in splits[name]] for name in splits} == {
        "train": ["train"],
        "val": ["valid"],
    }
    assert list(read_dataset(tmp_path).splits) == ["train", "val", "test"]


def test_the_queue_spreads_over_the_folder(tmp_path):
    paint(tmp_path, 8)
    assert {item.path.stem for item in find(opened(tmp_path)[0])[:4]} == set("0246")


def test_the_queue_begins_with_what_data_select_chose(tmp_path):
    paths = paint(tmp_path, 8)
    save_order(tmp_path, {digest_of(path): path.stat().st_size for path in (paths[5], paths[3])})
    assert [item.path.stem for item in find(opened(tmp_path)[0])[:3]] == ["5", "3", "0"]


def test_images_are_found_by_what_they_hold(tmp_path):
    review, ids = opened(labelled(tmp_path, "yolo"))
    save(review, ids[1], objects={"f0": None}, accepted=True)
    save(review, ids[2], objects={"f1": None})
    save(review, ids[3], objects={"f0": None, "f1": None}, accepted=True)
    suggest(review, Finder(), 0, silent)

    def found(**wanted):
        return "".join(item.path.stem for item in find(review, Filter(order="name", **wanted)))

    assert (found(boxes="none"), found(label="red"), found(label="green")) == ("3", "02", "01")
    assert (found(boxes="disputed", threshold=0.2), found(boxes="disputed", label="red")) == ("123", "13")
    assert (found(highest=0.4, threshold=0.2), found(lowest=0.4, threshold=0.2)) == ("2", "")
    assert (found(split="val"), found(folder="images"), found(folder="image")) == ("", "0123", "")


def test_a_dismissed_finding_stays_so_when_a_later_audit_moves_it_and_follows_its_picture(tmp_path):
    first, second = paint(tmp_path, 2)
    review, ids = opened(tmp_path)
    save(review, ids[0], objects={"a": box("red")}, settled={"missing 130 40 160 100": True})
    finding = {"file": "0.png", "digest": digest_of(first), "label": "red", "score": 0.4, "fix": None}
    moved = [131, 40, 160, 101.2]
    kinds = [("missing", moved), ("spurious", moved), ("missing", RED)]
    save_findings(tmp_path, [finding | {"kind": kind, "box": corners} for kind, corners in kinds])
    first.rename(tmp_path / "2.png")
    second.rename(first)
    places = Audit(Review(tmp_path)).places()
    assert [(place["file"], place["finding"]["settled"]) for place in places] == [
        ("2.png", True),
        ("2.png", False),
        ("2.png", False),
    ]


def test_large_images_are_decoded_one_at_a_time(tmp_path, monkeypatch):
    threads = set()

    def load(path, **options):
        threads.add(threading.get_ident())
        return Image.open(path)

    monkeypatch.setattr(pictures, "_LARGE", 1000)
    monkeypatch.setattr(pictures, "load_image", load)
    with ThreadPoolExecutor(6) as requests:
        assert all(requests.map(picture, paint(tmp_path, 6), [20] * 6))
        assert len(threads) == 1 and not threads & {thread.ident for thread in requests._threads}


def test_pictures_are_upright_and_cut_where_asked(tmp_path):
    (path,) = paint(tmp_path, 1)
    exif = Image.Exif()
    exif[274] = 6
    Image.open(path).transpose(Image.Transpose.ROTATE_90).save(turned := tmp_path / "turned.jpg", exif=exif)

    assert Image.open(io.BytesIO(picture(turned))).size == SIZE
    crop = Image.open(io.BytesIO(picture(turned, 30, (0.65, 1 / 3, 0.8, 5 / 6))))
    assert crop.height == 30
    assert np.median(crop, axis=(0, 1)) == pytest.approx((0, 255, 0), abs=12)


def wait_for(background, stage):
    deadline = time.monotonic() + 600
    while background.status()["stage"] != stage:
        assert time.monotonic() < deadline and background.status()["stage"] != "failed", background.status()
        time.sleep(0.05)


def test_a_background_process_that_dies_is_reported(tmp_path):
    review, _ = opened(labelled(tmp_path))
    background = Background(review, command=[reviewing.WORKER[0], "-c", "raise MemoryError"])
    background.train(1)
    wait_for(background, "failed")
    assert "MemoryError" in (review.folder / "review.log").read_text()
    assert "review.log" in background.status()["message"]


def test_the_background_process_waits_on_no_input_and_ends_when_the_server_does(tmp_path):
    """On Windows, a thread that is blocked on standard input deadlocks the import of SciPy."""
    review, _ = opened(labelled(tmp_path))
    request = {"data": str(review.data), "run": str(tmp_path / "run"), "with_labelled": True}
    with subprocess.Popen(
        reviewing.WORKER, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        json.dump(request | {"minutes": reviewing.FOREVER}, process.stdin)
        process.stdin.close()  # so nothing can be blocked on it, and its end must not end the work
        reports = map(json.loads, process.stdout)
        assert next(filter(None, reports)) == {"stage": "training", "images": 4}
        assert next(reports) == {}
        process.stdout.close()
        assert process.wait(30) == 1


@pytest.mark.slow
def test_a_real_model_is_trained_and_can_be_given_to_a_later_review(tmp_path):
    from tests.detection.quick import NANO, scenes

    review, ids = opened(scenes(tmp_path / "scenes"))
    for image in ids[4:]:
        save(review, image, accepted=True)
    background = Background(review, "cpu", [f"{key}={value}" for key, value in NANO.items()])
    background.train(0.3)
    wait_for(background, "finished")
    status = background.status()
    assert 0 <= status["AP"] <= 1 and (status["images"], status["total"]) == (12, 16)
    assert len(review.suggestions.sketches()) == 16

    (review.folder / "suggestions.sqlite").unlink()
    background.suggest(status["model"])
    wait_for(background, "finished")
    assert len(review.suggestions.sketches()) == 16
    with pytest.raises(InputError, match="scenes"):
        background.suggest(tmp_path / "scenes")
