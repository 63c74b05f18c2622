"""Points that a labelling tool draws as shapes of their own, and the objects that they belong to."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.columns.keypoints import Pose
from teamdetr.detection.core.skeleton import MOST_POINTS, Skeleton
from teamdetr.detection.data.annotations import Annotation, from_corners, label_of
from teamdetr.detection.data.formats.geometry import Shape

_MARGIN = 0.1  # of the points' extent, on each side of a box that is made for them
_LEAST_MARGIN = 2.0  # pixels
_LEAST_SPAN = 0.6  # of a box's width or height, for a skeleton with another label to be its own
_SLACK = 0.1  # of a box's longer side: a point on an object's tip is often just outside


class Point(NamedTuple):
    name: str
    x: float
    y: float
    visibility: int


class Marks(NamedTuple):
    """A point, or the points of a skeleton."""

    points: Sequence[Point]
    group: Hashable = None
    label: str = ""  # of a skeleton, which is an object even without a box
    skeleton: Skeleton | None = None  # if the file declares one


def with_points(shapes: Sequence[Shape], marks: Sequence[Marks]) -> tuple[list[Shape], int]:
    """The shapes with their keypoints, and how many marks belong to none.

    Marks go to the shape of their group or, without one, to the smallest that holds them and lacks them.
    """
    shapes = list(shapes)
    owned: dict[int, dict[str, Point]] = defaultdict(dict)
    declared: dict[int, Skeleton] = {}
    skipped = 0
    for mark in sorted(marks, key=lambda mark: mark.group is None):
        owner = _owner(shapes, owned, mark)
        if owner is None and mark.label and any(point.visibility for point in mark.points):
            owner = len(shapes)
            shapes.append(Shape(around_keypoints(mark.label, [point[1:] for point in mark.points])))
        if owner is None or len(owned[owner]) + len(mark.points) > MOST_POINTS:
            skipped += 1
            continue
        owned[owner] |= {point.name: point for point in mark.points}
        if mark.skeleton:
            declared[owner] = mark.skeleton
    for owner, points in owned.items():
        if points:
            skeleton = declared.get(owner)
            skeleton = (
                skeleton
                if skeleton and points.keys() <= set(skeleton.names)
                else Skeleton(names=tuple(points), is_partial=True)
            )
            rows = [list(points[name][1:]) if name in points else [0, 0, 0] for name in skeleton.names]
            shapes[owner] = shapes[owner]._replace(
                box=shapes[owner].box.with_columns(keypoints=Pose(rows, skeleton))
            )
    return shapes, skipped


def around_keypoints(label: str, written: Any) -> Annotation:
    """For an object that has no box of its own."""
    (points,) = np.asarray(COLUMNS["keypoints"].collect([written], (0, 0)), np.float64)
    placed = points[points[:, 2] > 0, :2]
    if not len(placed):
        return Annotation(label=label)
    margin = max(_MARGIN * np.ptp(placed, axis=0).max(), _LEAST_MARGIN)
    low = np.maximum(placed.min(axis=0) - margin, 0)
    return from_corners(label, *low.tolist(), *(placed.max(axis=0) + margin).tolist())


def with_only_points(box: Annotation, names: Any) -> Annotation:
    """For a writer that adds to a file: with the keypoints that the file has names for, in its order."""
    if not (names and "keypoints" in box.columns):
        return box
    column = COLUMNS["keypoints"]
    values = column.laid_out(
        column.collect([box.columns["keypoints"]], (0, 0)), {"names": map(label_of, names)}
    )
    return box.with_columns(keypoints=column.to_labels(values)[0])


def _owner(shapes: Sequence[Shape], owned: dict[int, dict[str, Point]], mark: Marks) -> int | None:
    names = {point.name for point in mark.points}
    free = [
        place
        for place, shape in enumerate(shapes)
        if shape.box.is_numbers and not shape.is_hole and names.isdisjoint(owned.get(place, ()))
    ]
    if mark.group is not None and any(shape.group == mark.group for shape in shapes):
        group = [place for place in free if shapes[place].group == mark.group]
        return min(group, key=lambda place: shapes[place].box.mask is not None, default=None)
    placed = [point for point in mark.points if point.visibility]
    for slack in (0, _SLACK):
        holders = [place for place in free if placed and _holds(shapes[place].box, placed, slack)]
        if mark.label:  # a person in a bus is not the bus
            holders = [
                p for p in holders if shapes[p].box.label == mark.label or _spans(placed, shapes[p].box)
            ]
        if holders:
            return min(holders, key=lambda place: shapes[place].box.width * shapes[place].box.height)
    return None


def _spans(points: Sequence[Point], box: Annotation) -> bool:
    extent = np.ptp([(point.x, point.y) for point in points], axis=0)
    return bool((extent >= _LEAST_SPAN * np.array([box.width, box.height])).any())


def _holds(box: Annotation, points: Sequence[Point], slack: float) -> bool:
    x1, y1, x2, y2 = box.xyxy
    reach = slack * max(box.width, box.height)
    return all(x1 - reach <= p.x <= x2 + reach and y1 - reach <= p.y <= y2 + reach for p in points)
