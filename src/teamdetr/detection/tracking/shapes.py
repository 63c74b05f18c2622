"""Counting lines and zones, as the user gives them."""

import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.errors import InputError

Points = NDArray[np.float64]  # (K, 2) pixels

_FARTHEST = 100_000  # pixels
_MOST_CORNERS = 1000


def to_line(given: Any) -> Points:
    points = _to_points(given)
    if points is None or len(points) != 2 or (points[0] == points[1]).all():
        raise InputError(f"A line is two different points in pixels, X1,Y1,X2,Y2; got {given!r}.")
    return points


def to_zone(given: Any) -> Points:
    """Corners that are out of order, as when given row by row, are taken if only one polygon is plausible."""
    points = _to_points(given)
    if points is None or np.linalg.matrix_rank(points - points[0]) < 2:
        raise InputError(
            f"A zone is three or more corners in pixels, X1,Y1,X2,Y2,X3,Y3..., not in a row; got {given!r}."
        )
    if len(points) > _MOST_CORNERS:
        raise InputError(f"A zone has at most {_MOST_CORNERS:,} corners; got {len(points):,}.")
    if not _crosses_itself(points):
        return points
    points = np.unique(points, axis=0)
    x, y = (points - points.mean(axis=0)).T
    ring = points[np.argsort(np.arctan2(y, x))]
    sides = np.roll(ring, -1, axis=0) - ring
    is_convex = (_cross(sides, np.roll(sides, -1, axis=0)) >= 0).all()
    if not is_convex:
        raise InputError(f"A zone's sides must not cross. Give its corners in order round it; got {given!r}.")
    return ring


def inward(line: Points) -> Points:
    """The unit vector of "in": to the left of someone who goes from the first point to the second."""
    x, y = line[1] - line[0]
    return np.array([y, -x]) / np.hypot(x, y)


def contains(zone: Points, points: Points) -> NDArray[np.bool_]:
    """(K,) a point is inside if an odd number of sides lie to its right."""
    ends = np.roll(zone, -1, axis=0)
    heights = points[:, None, 1]
    is_beside = (zone[:, 1] > heights) != (ends[:, 1] > heights)
    is_to_the_right = _cross(ends - zone, points[:, None] - zone) * (ends - zone)[:, 1] > 0
    return (is_beside & is_to_the_right).sum(axis=1) % 2 == 1


def _crosses_itself(zone: Points) -> bool:
    starts = zone[:, None]
    ends = np.roll(zone, -1, axis=0)
    sides = ends[:, None] - starts
    parts = _cross(sides, zone - starts) * _cross(sides, ends - starts) < 0  # side i parts the ends of side j
    return bool((parts & parts.T).any())


def _cross(a: Points, b: Points) -> NDArray[np.float64]:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def _to_points(given: Any) -> Points | None:
    """From numbers, pairs of numbers, or text of either."""
    try:
        numbers = re.findall(r"[^\s,;()\[\]]+", given) if isinstance(given, str) else given
        points = np.array(numbers, np.float64).reshape(-1, 2)
    except (TypeError, ValueError):
        return None
    return points if len(points) and (abs(points) <= _FARTHEST).all() else None
