"""Rotated boxes and keypoints move with the pixels, and their sums are right."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from hypothesis import given
from hypothesis import strategies as st

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.nms import nms
from teamdetr.detection.core.skeleton import named, numbered, union
from teamdetr.detection.models.rotated import step_between, stepped
from teamdetr.detection.training.augment import AugmentConfig, Scene, augment, paper_augment
from tests.detection.shapes.darts import as_found, corners_of, marks_in, objects_of, paint

DARTS = st.tuples(*[st.floats(20, 60)] * 2, st.floats(4, 60), st.floats(4, 60), st.floats(-360, 360))
SIZE = 200, 160
ANY_WAY = AugmentConfig(flip=0.5, rotate=180, quarter_turns=0.5, colour=0, min_visible=0.05)


def iou_of(a, b):
    a, b = shapely.Polygon(a), shapely.Polygon(b)
    return a.intersection(b).area / a.union(b).area


@given(st.lists(DARTS, min_size=1, max_size=4), st.lists(DARTS, min_size=1, max_size=4))
def test_iou_is_that_of_the_polygons(first, second):
    first, second = (np.array([corners_of(*dart) for dart in darts]) for darts in (first, second))
    wanted = [[iou_of(a, b) for b in second] for a in first]
    assert quads.pairwise_iou(first, second) == pytest.approx(np.array(wanted), abs=1e-9)


def test_a_square_and_itself_turned_by_45_degrees_share_an_octagon():
    square, diamond = (np.array([corners_of(0, 0, 2, 2, degrees)]) for degrees in (0, 45))
    assert quads.pairwise_iou(square, diamond).item() == pytest.approx(1 / np.sqrt(2))


@given(DARTS, st.permutations(range(4)))
def test_a_rectangle_is_found_again_from_its_corners_in_any_order(dart, order):
    corners = np.array(corners_of(*dart))
    fitted = quads.rectangles(quads.in_order(corners[None, order]))[0]
    assert iou_of(fitted, corners) == pytest.approx(1)
    across, down = fitted[1] - fitted[0]
    assert across > 0 and abs(down) <= across + 1e-6 and shapely.LinearRing(fitted).is_ccw  # y points down


@given(DARTS, DARTS, st.floats(0.5, 2), st.integers(0, 3), st.booleans())
def test_the_heads_step_reaches_any_parallelogram_wherever_its_corners_begin(
    start, end, stretch, turn, mirror
):
    start = np.array([corners_of(*start)])
    end = np.roll([corners_of(*end)], turn, axis=1)[:, :: -1 if mirror else 1] * (stretch, 1)
    end += start.mean(axis=1) - end.mean(axis=1) + 1
    frames = [torch.from_numpy(np.hstack([c[:, None], s])) for c, s in map(quads.axes, (start, end))]
    reached = stepped(frames[0], step_between(*frames)).numpy()
    assert iou_of(quads.from_axes(reached[:, 0], reached[:, 1:])[0], end[0]) > 0.995


def scene_of(seed, **options):
    objects = objects_of([(100, 80, 110, 44, 37 * seed)], SIZE, **options)
    masks = Masks([Mask.from_polygons(objects.rotated)], *SIZE)
    masks = COLUMNS["masks"].for_training(masks, objects.boxes_xyxy)
    return Scene(paint(objects), objects.with_columns(masks=masks))


def assert_labels_fit_pixels(scene):
    """Returns how many points were checked. A mirror shows the left fin's green on the right."""
    pixels = np.asarray(scene.image)
    objects = scene.objects
    rows, columns = np.nonzero(pixels.max(axis=2) > 200)
    outlines = shapely.union_all(shapely.polygons(objects.rotated)).buffer(2)
    assert shapely.contains_xy(outlines, columns + 0.5, rows + 0.5).sum() >= 0.9 * len(rows) - 150
    assert (
        np.allclose(
            objects.boxes_xyxy, quads.bounds(objects.rotated).clip(0, scene.image.size * 2), atol=1e-3
        )
        or len(objects) > 1
    )
    red, green, blue = marks_in(pixels)
    checked = 0
    for points in np.asarray(objects.keypoints):
        for (x, y, flag), mark in zip(points, (red, green | blue, green | blue), strict=True):
            if flag and 3 < x < objects.width - 3 and 3 < y < objects.height - 3:
                checked += mark[int(y) - 2 : int(y) + 3, int(x) - 2 : int(x) + 3].any() or pytest.fail(
                    f"{x}, {y}"
                )
        if points[:, 2].all():
            (left_x, left_y), (right_x, right_y) = points[1:, :2] - points[0, :2]
            assert left_x * right_y < left_y * right_x  # the left fin stays on the dart's own left
    return checked


@pytest.mark.parametrize("mosaic", [0, 1])
def test_augmentation_moves_corners_points_and_masks_with_the_pixels(mosaic):
    checked = 0
    for seed in range(12):
        scene = scene_of(seed)
        config = replace(ANY_WAY, mosaic=mosaic, rotate=180 * (seed % 3 > 0))
        seen = augment(scene, lambda scene=scene: scene, (192, 224), config, np.random.default_rng(seed))
        checked += assert_labels_fit_pixels(seen)
        outlined = np.asarray(seen.objects.masks).any(axis=0)
        bright = np.asarray(seen.image).max(axis=2) > 190
        assert (outlined & bright).sum() > 0.85 * (outlined | bright).sum()
    assert checked > 24


def test_the_papers_augmentation_moves_them_too():
    scenes = (paper_augment(scene_of(seed), np.random.default_rng(seed), 240) for seed in range(8))
    assert sum(map(assert_labels_fit_pixels, scenes)) > 12


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_quarter_turn_keeps_a_plain_box_exact(degrees):
    objects = scene_of(1).objects
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    matrix = np.array([[cos, -sin, 300], [sin, cos, 300]])
    plain = replace(objects, columns={}).mapped((600, 600), matrix)
    assert plain.boxes_xyxy == pytest.approx(objects.mapped((600, 600), matrix).boxes_xyxy, abs=1e-3)


def test_without_pairs_nothing_is_mirrored():
    for seed in range(8):
        scene = scene_of(seed, skeleton=numbered(3))
        config = AugmentConfig(mirror=1, flip=0.5, mosaic=0, zoom=1, colour=0)
        seen = augment(scene, None, SIZE[::-1], config, np.random.default_rng(seed))
        x, y, _ = seen.objects.keypoints[0, 1]
        assert marks_in(np.asarray(seen.image))[1][int(y), int(x)]
        assert assert_labels_fit_pixels(seen) == 3


def test_a_crop_puts_a_point_out_of_view_and_leaves_a_hidden_one_hidden():
    objects = objects_of([(100, 80, 100, 40, 0)], SIZE)
    objects.keypoints[0, 1, 2] = 1
    cut = objects.cropped((0, 0, 100, 160))
    assert cut.keypoints[0, :, 2].tolist() == [0, 1, 2]
    assert iou_of(cut.rotated[0], corners_of(75, 80, 50, 40, 0)) == pytest.approx(1)
    assert pickle.loads(pickle.dumps(cut.keypoints)).names == ("tip", "left_fin", "right_fin")


def test_nms_keeps_slanted_neighbours_whose_upright_boxes_agree():
    found = as_found(objects_of([(80, 80, 120, 8, 45), (87, 73, 120, 8, 45), (81, 80, 120, 8, 45)], SIZE))
    assert nms(found, 0.5).tolist() == [0, 1]
    assert nms(found.with_columns(rotated=None), 0.5).tolist() == [0]


@pytest.mark.parametrize("as_pixels", [False, True])
def test_a_rotated_box_is_fitted_to_a_mask(as_pixels):
    corners = np.array(corners_of(100, 80, 120, 30, 25))
    mask = Mask.from_polygons([np.vstack([corners, corners[[3, 0]].mean(axis=0)])])
    mask = Mask.from_rle(mask.rle(*SIZE)) if as_pixels else mask
    fitted = COLUMNS["rotated"].of({"masks": Masks([mask, None], *SIZE)})
    assert iou_of(fitted[0], corners) > 0.95 and np.isnan(fitted[1]).all()


@pytest.mark.parametrize(
    "names", [("left_eye", "right_eye"), ("L_Knee", "R_Knee"), ("pawLeft", "pawRight"), ("LEar", "REar")]
)
def test_names_tell_left_from_right(names):
    assert union([named(("nose", names[0], "lid", names[1], "rid"))]).flip_order == [0, 3, 2, 1, 4]


def test_numbered_points_of_different_skeletons_stay_apart():
    joined = union([numbered(2), numbered(3)])
    assert (numbered(2).places_in(joined), numbered(3).places_in(joined)) == ([0, 1], [2, 3, 4])
    assert union([joined, numbered(3)]) == joined
