"""Rotated boxes and keypoints in label files: as other tools write them, and read back as we do."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from teamdetr.detection.core import quads
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.skeleton import numbered
from teamdetr.detection.data.dataset import sample_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import describe
from teamdetr.detection.data.writers import write_dataset
from tests.detection.data.builders import Photo, put
from tests.detection.predicting.stand_ins import stand_in
from tests.detection.shapes.darts import (
    SKELETON,
    DartFinder,
    corners_of,
    dart_samples,
    objects_of,
    write_darts,
)

DART = st.tuples(*[st.floats(40, 60)] * 2, *[st.floats(5, 50)] * 2, st.floats(0, 360))
DARTS = st.lists(
    st.tuples(DART, st.lists(st.integers(0, 2), min_size=3, max_size=3)),
    min_size=1,
    max_size=3,
    unique_by=lambda pair: round(pair[0][0]),
)
SLANTED = np.array(corners_of(30, 20, 24, 10, 30))


def assert_same_corners(found, wanted):
    assert quads.pairwise_iou(np.asarray(found), np.asarray(wanted)).diagonal() == pytest.approx(1, abs=2e-3)


def only(folder):
    dataset = read_dataset(folder)
    (sample,) = dataset.samples
    return sample.objects, dataset


@pytest.mark.parametrize(
    ("format", "kept"),
    [
        *((format, "rotated keypoints") for format in ("coco", "labelme", "cvat")),
        *(("yolo", "rotated"), ("yolo", "keypoints"), ("dota", "rotated")),
    ],
)
@settings(max_examples=8)
@given(darts=DARTS)
def test_each_format_reads_back_what_it_wrote(format, kept, darts):
    skeleton = replace(SKELETON, names=("<tip> & 猫", "a", "b"), sigmas=(0.1, 0.2, 0.2))
    objects = objects_of([dart for dart, _ in darts], (100, 120), skeleton)
    objects.keypoints[..., 2] = [flags for _, flags in darts]
    objects.keypoints[0, 0, 2] = 2
    objects.keypoints[objects.keypoints[..., 2] == 0] = 0
    objects = replace(objects, columns={name: objects.columns[name] for name in kept.split()})
    with tempfile.TemporaryDirectory() as scratch:
        Image.new("RGB", (100, 120)).save(path := Path(scratch, "a.png"))
        folder = write_dataset(
            Path(scratch, "out"), {"val": [sample_of(path, objects)]}, ["big dart"], format
        )
        read, dataset = only(folder)
    assert (dataset.format, dataset.classes, list(dataset.splits)) == (format, ("big dart",), ["val"])
    assert dataset.warnings == () and read.boxes_xyxy == pytest.approx(objects.boxes_xyxy, abs=0.01)
    if "rotated" in kept:
        assert_same_corners(read.quads, objects.rotated)
    if "keypoints" in kept:
        assert np.asarray(read.keypoints) == pytest.approx(np.asarray(objects.keypoints), abs=0.01)
        assert read.keypoints.skeleton == skeleton


def test_points_without_names_keep_their_numbers_where_an_object_has_only_the_first_few(tmp_path):
    objects = objects_of([(30, 30, 30, 10, 0), (70, 30, 30, 10, 0)], (100, 60), numbered(3))
    objects.keypoints[0, 2] = 0
    Image.new("RGB", (100, 60)).save(tmp_path / "a.png")
    folder = write_dataset(
        tmp_path / "out", {"val": [sample_of(tmp_path / "a.png", objects)]}, ["a"], "labelme"
    )
    assert only(folder)[0].keypoints.tolist() == objects.keypoints.tolist()


def yolo(folder, rows, more=""):
    Photo("a.png").save(folder / "images/train")
    put(folder / "labels/train/a.txt", rows)
    put(folder / "data.yaml", f"train: images/train\nnames: [dart]\n{more}")
    return folder


def test_yolo_rows_of_four_corners_are_rotated_boxes_unless_other_polygons_are_there(tmp_path):
    row = "0 " + " ".join(map(str, (SLANTED / (60, 40)).flat)) + "\n"
    assert_same_corners(only(yolo(tmp_path, row))[0].rotated, [SLANTED])
    assert only(yolo(tmp_path, row + "0 0.1 0.1 0.5 0.1 0.3 0.6\n"))[0].rotated is None


def test_boxes_that_cross_are_two_objects(tmp_path):
    rows = [
        "0 " + " ".join(map(str, np.divide(corners_of(30, 20, 24, 4, d), (60, 40)).round(5).flat))
        for d in (45, -45, 45)
    ]
    objects, dataset = only(yolo(tmp_path, "\n".join(rows)))
    assert len(objects) == 2 and "dropped 1 box repeated exactly" in dataset.warnings[0]


@pytest.mark.parametrize(
    ("shape", "points", "flags"),
    [
        ("[3, 3]", ".5 .5 2 .4 .25 1 .9 .9 0", [2, 1, 0]),
        ("[3, 2]", ".5 .5 .4 .25 0 0", [2, 2, 0]),
        ("[3, 3]", ".5 .5 .97 .4 .25 .6 .9 .9 .1", [2, 2, 0]),
    ],
)
def test_yolo_points_are_seen_hidden_or_unlabelled(shape, points, flags, tmp_path):
    objects, _ = only(yolo(tmp_path, f"0 .5 .5 .5 .5 {points}", f"kpt_shape: {shape}\nflip_idx: [0, 2, 1]"))
    assert objects.keypoints[0].tolist() == [[30, 20, flags[0]], [24, 10, flags[1]], [0, 0, 0]]
    assert objects.flipped(horizontally=True).keypoints[0, 2].tolist() == [36, 10, flags[1]]


@pytest.mark.parametrize("flip_idx", ["", "flip_idx: [0, 1, 2]", "flip_idx: [1, 2, 0]", "flip_idx: [1, 0]"])
def test_a_flip_idx_without_sound_pairs_allows_no_mirror(flip_idx, tmp_path):
    objects, dataset = only(
        yolo(tmp_path, "0 .5 .5 .5 .5" + " .5 .5 2" * 3, f"kpt_shape: [3, 3]\n{flip_idx}")
    )
    assert not objects.can_mirror
    assert any("'flip_idx' is not used" in warning for warning in dataset.warnings) == flip_idx.endswith("0]")


def test_data_check_names_each_fault_and_a_bad_shape_keeps_its_box(tmp_path):
    rows = [
        "0 .5 .5 .2 .2 .5 .5 2 1.5 .5 2 0 0 0",
        "0 .5 .5 .3 .3 .5 .5 2",
        "0 .2 .2 .1 .1 .9 .9 2 .2 .2 2 0 0 0",
    ]
    rows.append("0 .6 .6 .3 .3 .5 .5 7 .5 .5 2 0 0 0")
    report = describe(read_dataset(yolo(tmp_path / "points", "\n".join(rows), "kpt_shape: [3, 3]")))
    assert (report["splits"]["train"]["objects"], report["splits"]["train"]["keypoints"]) == (4, 2)
    for words in (
        "3 numbers are not",
        "not 7",
        "1 keypoint outside the image",
        "far from the",
        "learned: point2",
    ):
        assert words in " ".join(report["warnings"])

    rows = [
        "0 .1 .1 .9 .1 .2 .2 .1 .9",
        "0 .1 .1 .3 .3 .5 .5 .7 .7",
        "0 .9 .5 1.6 .4 1.6 .6 .9 .7",
        "0 .1 .2 .5 .1 .2 .6 .6 .5",
    ]
    report = describe(read_dataset(yolo(tmp_path / "corners", "\n".join(rows))))
    (warning,) = (warning for warning in report["warnings"] if "rotated box" in warning)
    assert warning.count("1 rotated box") == 3  # the last is only given row by row
    assert all(words in warning for words in ("far from a rectangle", "enclose nothing", "mostly outside"))


def test_labelme_points_go_to_their_group_or_to_the_box_that_holds_them(tmp_path):
    def shape(label, kind, points, group=None, **more):
        return {"label": label, "shape_type": kind, "points": points, "group_id": group, **more}

    shapes = [
        shape("left eye", "point", [[50, 30]], 4, description="occluded"),
        shape("cat", "rectangle", [[1, 1], [59, 39]], 4),
        shape("book", "rotation", SLANTED.tolist(), direction=0.52),
        shape("right eye", "point", [[30, 20]]),
        shape("right eye", "point", [[5, 5]]),
        shape("right eye", "point", [[6, 6]]),
    ]
    Photo("a.png").save(tmp_path)
    put(tmp_path / "a.json", json.dumps({"shapes": shapes, "imagePath": "a.png"}))
    objects, dataset = only(tmp_path)
    assert objects.keypoints.tolist() == [[[50, 30, 1], [5, 5, 2]], [[0, 0, 0], [30, 20, 2]]]
    assert objects.can_mirror and "skipped 1 shape" in dataset.warnings[0]
    assert_same_corners(objects.rotated[1:], [SLANTED])


def test_cvat_skeletons_and_rotation(tmp_path):
    svg = '<line data-node-from="2" data-node-to="1"></line>'
    svg += '<circle data-node-id="1" data-label-name="a"/><circle data-label-name="c" data-node-id="2"/>'
    points = "".join(
        f"<label><name>{name}</name><type>points</type><parent>bird</parent></label>" for name in "abc"
    )
    Photo("a.png").save(tmp_path)
    put(
        tmp_path / "annotations.xml",
        f"""<annotations><meta><task><labels>
        <label><name>bird</name><type>skeleton</type><svg>{svg.replace("<", "&lt;")}</svg></label>{points}
        </labels></task></meta><image name="a.png" width="60" height="40">
        <box label="book" xtl="18" ytl="15" xbr="42" ybr="25" rotation="30.00"/>
        <skeleton label="bird"><points label="c" points="55,35" outside="0" occluded="1"/>
        <points label="a" points="45,25" outside="0" occluded="0"/>
        <points label="b" points="9,9" outside="1"/>
        </skeleton></image></annotations>""",
    )
    objects, dataset = only(tmp_path)
    assert dataset.classes == ("bird", "book") and objects.boxes_xyxy[1].tolist() == [43, 23, 57, 37]
    assert objects.keypoints[1].tolist() == [[45, 25, 2], [0, 0, 0], [55, 35, 1]]
    assert objects.keypoints.skeleton.edges == ((2, 0),)
    assert_same_corners(objects.rotated[:1], [SLANTED])


def test_coco_classes_with_other_points_share_one_list_and_sideways_labels_turn(tmp_path):
    Photo("a.jpg", orientation=6).save(tmp_path)
    document = {
        "images": [{"id": 1, "file_name": "a.jpg", "width": 60, "height": 40}],
        "categories": [
            {"id": 1, "name": "cat", "keypoints": ["nose", "tail"]},
            {"id": 2, "name": "pen", "keypoints": ["cap"]},
        ],
        "annotations": [
            {"image_id": 1, "category_id": 1, "bbox": [5, 5, 20, 20], "keypoints": [10, 6, 2, 0, 0, 0]},
            {"image_id": 1, "category_id": 2, "bbox": [30, 5, 20, 20], "keypoints": [40, 20, 1]},
        ],
    }
    objects, _ = only(put(tmp_path / "train.json", json.dumps(document)))
    assert objects.keypoints.names == ("nose", "tail", "cap")
    assert objects.keypoints.tolist() == [
        [[34, 10, 2], [0, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 0], [20, 40, 1]],
    ]


def test_convert_fits_boxes_to_masks_and_warns_of_what_a_format_loses(tmp_path, run_cli):
    (sample,) = dart_samples(tmp_path, 1)
    corners = sample.objects.rotated
    masks = Masks(
        [Mask.from_polygons([np.vstack([own, own[[3, 0]].mean(axis=0)])]) for own in corners], 96, 64
    )
    outlined = sample.with_objects(replace(sample.objects, columns={"masks": masks}))
    data = write_dataset(tmp_path / "masks", {"train": [outlined]}, ["dart"])
    assert (
        run_cli("data", "convert", data, "--rotated", "--format", "yolo", "--out", tmp_path / "obb")[0] == 0
    )
    assert_same_corners(only(tmp_path / "obb")[0].rotated, corners)
    assert (
        "loses"
        not in run_cli("data", "convert", tmp_path / "obb", "--format", "dota", "--out", tmp_path / "d")[2]
    )

    both = write_darts(tmp_path / "both", train=1)
    said = run_cli("data", "convert", both, "--format", "voc", "--out", tmp_path / "voc")[2]
    assert (
        "no rotated boxes, so it loses those of 2" in said and "no keypoints, so it loses those of 2" in said
    )
    assert (
        "loses the rotated box of 2"
        in run_cli("data", "convert", both, "--format", "yolo", "--out", tmp_path / "y")[2]
    )


@pytest.mark.parametrize("format", ["coco", "yolo"])
def test_a_models_points_become_labels_also_in_a_second_batch(format, tmp_path, run_cli, monkeypatch):
    stand_in(monkeypatch, DartFinder())
    wanted = [dart_samples(tmp_path / f"batch{seed}", 1, seed)[0] for seed in range(2)]
    for seed in range(2):
        status, _, said = run_cli(
            "label", tmp_path / f"batch{seed}", "--model", "m", "--format", format, "--out", tmp_path / "out"
        )
        assert status == 0, said
    read = sorted(read_dataset(tmp_path / "out").samples, key=lambda sample: sample.path.name)
    for sample, painted in zip(read, wanted, strict=True):
        order = np.argsort(sample.objects.boxes_xyxy[:, 0])
        assert np.asarray(sample.objects.keypoints[order]) == pytest.approx(
            np.asarray(painted.objects.keypoints), abs=0.7
        )
        assert sample.objects.keypoints.skeleton == SKELETON


def test_yolo_keeps_masks_before_keypoints_unless_told_otherwise(tmp_path, run_cli):
    (sample,) = dart_samples(tmp_path, 1)
    masks = Masks([Mask.from_polygons([own[:3]]) for own in sample.objects.rotated], 96, 64)
    outlined = sample.with_objects(sample.objects.with_columns(masks=masks, rotated=None))
    convert = (
        "data",
        "convert",
        write_dataset(tmp_path / "both", {"train": [outlined]}, ["dart"]),
        "--format",
        "yolo",
    )
    assert "--no-masks" in run_cli(*convert, "--out", tmp_path / "a")[2]
    run_cli(*convert, "--no-masks", "--out", tmp_path / "b")
    run_cli(*convert, "--no-masks", "--no-keypoints", "--out", tmp_path / "c")
    assert [list(only(tmp_path / name)[0].columns) for name in "abc"] == [["masks"], ["keypoints"], []]
