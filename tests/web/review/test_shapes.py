"""Drawing and editing rotated boxes and keypoints in Chromium. The dataset reader checks what is saved."""

import json

import numpy as np
import pytest
from playwright.sync_api import expect

from teamdetr.detection.core import quads
from teamdetr.detection.data.dataset import sample_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.labelling.review.session import Edit, Review
from teamdetr.detection.labelling.review.video import Track
from tests.detection.labelling.reviewing import SIZE, paint
from tests.detection.shapes.darts import corners_of, objects_of
from tests.web.review.driving import User


def saved_objects(user, data):
    user.saved()
    return read_dataset(data).samples[0].objects


def assert_is(objects, *dart):
    assert quads.pairwise_iou(objects.rotated, np.array([corners_of(*dart)])).item() > 0.96
    assert objects.boxes_xyxy == pytest.approx(quads.bounds(objects.rotated), abs=0.02)


def darts(tmp_path, format, **without):
    objects = objects_of([(100, 60, 80, 40, 30)], SIZE).with_columns(**without)
    samples = [sample_of(path, objects) for path in paint(tmp_path / "painted", 1)]
    return write_dataset(tmp_path / "data", {"train": samples}, ["dart"], format)


def test_both_are_drawn_on_bare_images(tmp_path, server, page):
    paint(tmp_path, 1)
    user = User(page, server.start(tmp_path))
    corners = corners_of(100, 60, 80, 30, 30)
    user.click("rotatedTool")
    user.drag(*corners[0], *corners[1])
    user.click_at(*corners[2])
    user.answer("dart")
    user.counts("polygon.frame", 1)

    user.press("Shift+P")
    user.answer("tip, left fin, right fin")
    expect(page.locator("#ask")).to_be_hidden()
    user.click_at(125, 75)
    user.press("]")
    page.keyboard.down("Shift")
    user.click_at(75, 55)
    page.keyboard.up("Shift")
    user.counts(".keypoint", 2)
    user.click("accept")
    objects = saved_objects(user, tmp_path)
    assert_is(objects, 100, 60, 80, 30, 30)
    assert np.round(objects.keypoints).tolist() == [[[125, 75, 2], [0, 0, 0], [75, 55, 1]]]
    assert objects.keypoints.skeleton.pairs == ((1, 2),)


def test_a_rotated_box_is_moved_resized_and_turned(tmp_path, server, page):
    data = darts(tmp_path, "yolo", keypoints=None)
    user = User(page, server.start(data))
    user.counts(".mask", 0)
    user.drag(100, 60, 95, 55)
    assert_is(saved_objects(user, data), 95, 55, 80, 40, 30)
    edge = np.mean(corners_of(95, 55, 80, 40, 30)[1:3], axis=0)
    user.drag(*edge, *(edge - 20 * np.array([np.cos(np.pi / 6), 0.5])))
    assert_is(saved_objects(user, data), 86.34, 50, 60, 40, 30)
    user.press("{ { { ArrowDown")
    assert_is(saved_objects(user, data), 86.34, 51, 60, 40, 0)

    page.locator(".knob").hover(force=True)
    page.mouse.down()
    page.mouse.move(*user.point(86.34 + 30, 51 - 30))
    page.mouse.up()
    objects = saved_objects(user, data)
    assert_is(objects, 86.34, 51, 60, 40, 45)
    assert quads.is_same(objects.masks.items[0].polygons, objects.rotated[0])
    user.press("Control+z")
    assert_is(saved_objects(user, data), 86.34, 51, 60, 40, 0)


def test_a_point_is_moved_hidden_and_removed_and_stays_when_its_box_changes(tmp_path, server, page):
    data = darts(tmp_path, "coco", rotated=None)
    tip, left, right = read_dataset(data).samples[0].objects.keypoints[0, :, :2].tolist()
    user = User(page, server.start(data))
    user.press("Tab Shift+ArrowRight Shift+P")
    user.drag(*tip, 130, 70)
    user.click_at(*left)
    user.click_at(*right, button="right")
    user.counts(".keypoint", 2)
    points = saved_objects(user, data).keypoints
    assert np.asarray(points[0]) == pytest.approx(np.array([[130, 70, 2], [*left, 1], [0, 0, 0]]), abs=0.3)
    assert points.skeleton.edges == ((0, 1), (0, 2))


def test_between_key_frames_a_box_turns_and_its_points_travel():
    track = Track()
    for frame, dart in {0: (50, 60, 80, 20, 10), 10: (150, 60, 80, 20, 40)}.items():
        objects = objects_of([dart], SIZE)
        shapes = {"corners": objects.rotated[0].tolist(), "keypoints": objects.keypoints[0].tolist()}
        track.keys[frame] = {"label": "dart", "box": objects.boxes_xyxy[0].tolist(), **shapes}
    row = track.at(5, SIZE)
    wanted = objects_of([(100, 60, 80, 20, 25)], SIZE)
    assert quads.pairwise_iou(np.array([row["corners"]]), wanted.rotated).item() > 0.8
    assert np.allclose(row["keypoints"], wanted.keypoints[0], atol=3)


def test_corrections_made_before_shapes_were_read_gain_them_without_remark(tmp_path):
    data = darts(tmp_path, "coco")
    with Review(data).editing() as review:
        (image,) = review.items
        row = review.view(image)["objects"]["f0"]
        moved = {"label": "dart", "box": np.add(row["box"], 5).tolist()}
        review.save({image: Edit(objects={"f0": moved}, accepted=True)})
    lines = [json.loads(line) for line in (data / "review.jsonl").read_text().splitlines()]
    lines[-1] |= {"base": [{"label": "dart", "box": row["box"]}], "base_hash": "of the boxes alone"}
    (data / "review.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    dataset = read_dataset(data)
    assert dataset.warnings == ()
    assert_is(dataset.samples[0].objects, 105, 65, 80, 40, 30)
    assert dataset.samples[0].objects.keypoints.tolist()[0] == [
        pytest.approx(point) for point in row["keypoints"]
    ]
