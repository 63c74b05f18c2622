"""Quadrilaterals (N, 4, 2), each as its corners in order round it.

A rotated box is kept in this form, because a stretched rectangle is no rectangle and has no one angle.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

Quads = NDArray[np.floating]

_SIGNS = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)])  # clockwise on a screen, from the top left
_SAME_POINT = 0.05  # pixels


def of_boxes(boxes_xyxy: NDArray[Any]) -> Quads:
    return boxes_xyxy[:, [0, 1, 2, 1, 2, 3, 0, 3]].reshape(-1, 4, 2)


def or_boxes(quads: Quads, boxes_xyxy: NDArray[Any]) -> Quads:
    """With the upright box for each that is absent, and so NaN."""
    return np.where(np.isnan(quads), of_boxes(boxes_xyxy), quads)


def bounds(quads: Quads) -> NDArray[np.floating]:
    """(N, 4): the upright box round each."""
    return np.hstack([quads.min(axis=1), quads.max(axis=1)])


def areas(quads: Quads) -> NDArray[np.floating]:
    return abs(_cross(quads[:, 2] - quads[:, 0], quads[:, 3] - quads[:, 1])) / 2


def in_order(quads: Quads) -> Quads:
    """Corners whose edges cross, as when they are given row by row, are sorted round their centre."""
    edges = np.roll(quads, -1, axis=1) - quads
    is_crossed = (_cross(edges, np.roll(edges, -1, axis=1)) > 0).sum(axis=1) == 2
    spokes = quads - quads.mean(axis=1, keepdims=True)
    angles = np.arctan2(spokes[..., 1], spokes[..., 0])
    order = np.argsort((angles - angles[:, :1]) % (2 * np.pi), axis=1)
    return np.where(is_crossed[:, None, None], np.take_along_axis(quads, order[..., None], axis=1), quads)


def axes(quads: Quads) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Of the nearest parallelograms: the centres (N, 2), and the half-sides u and v as rows (N, 2, 2)."""
    return quads.mean(axis=1), _SIGNS.T @ quads / 4


def from_axes(centres: NDArray[Any], half_sides: NDArray[Any]) -> Quads:
    return centres[:, None] + _SIGNS @ half_sides


def rectangles(quads: Quads) -> Quads:
    """The nearest rectangles. Each goes clockwise, from the corner that is top left after the least turn."""
    centres, half_sides = axes(quads.astype(np.float64))
    sides = half_sides[..., 0] + 1j * half_sides[..., 1]
    # Four times a side's angle is the same for all sides of a rectangle. The longer side counts for more.
    direction = np.exp(1j * np.angle((sides**4).sum(axis=1)) / 4)[:, None]
    turned = sides * direction.conj()
    lengths = np.linalg.norm([turned.real, turned.imag], axis=2).T
    fitted = lengths * direction * (1, 1j)
    return from_axes(centres, np.stack([fitted.real, fitted.imag], axis=-1)).astype(quads.dtype)


def around(points: ArrayLike) -> NDArray[np.float64]:
    """(4, 2): the rectangle of least area that holds the points (P, 2). NaN if they lie on one line."""
    envelope = shapely.oriented_envelope(shapely.multipoints(points))
    corners = shapely.get_coordinates(envelope)
    return rectangles(corners[None, :4])[0] if len(corners) == 5 else np.full((4, 2), np.nan)


def clipped(quads: Quads, window: ArrayLike) -> Quads:
    """Each one that crosses the window (x1, y1, x2, y2) shrinks along its own sides, to what shows of it."""
    low, high = np.reshape(window, (2, 2))
    rows = np.flatnonzero(((quads < low) | (quads > high)).any(axis=(1, 2)) & (areas(quads) > 0))
    if not len(rows):
        return quads
    centres, half_sides = axes(quads[rows].astype(np.float64))
    shown = shapely.intersection(shapely.polygons(from_axes(centres, half_sides)), shapely.box(*low, *high))
    points, owners = shapely.get_coordinates(shown, return_index=True)
    within = np.einsum("pi,pij->pj", points - centres[owners], np.linalg.pinv(half_sides)[owners])
    least = np.ones((len(rows), 2))
    most = -np.ones((len(rows), 2))
    np.minimum.at(least, owners, within)
    np.maximum.at(most, owners, within)
    middles = centres + np.einsum("ni,nij->nj", (least + most) / 2, half_sides)
    result = quads.copy()
    result[rows] = from_axes(middles, half_sides * (most - least).clip(min=0)[..., None] / 2)
    return result


def pairwise_iou(
    first: Quads,
    second: Quads,
    is_crowd: NDArray[np.bool_] | None = None,
    where: NDArray[np.bool_] | bool = True,
) -> NDArray[np.float64]:
    """(A, B), and 0 outside ``where``. For a crowd in ``second``, the share of the other that lies in it."""
    first, second = (np.nan_to_num(quads.astype(np.float64), posinf=0, neginf=0) for quads in (first, second))
    ours = bounds(first)[:, None]
    theirs = bounds(second)
    may_meet = ((ours[..., :2] < theirs[:, 2:]) & (theirs[:, :2] < ours[..., 2:])).all(axis=-1)
    rows, columns = np.nonzero(may_meet & where & (areas(first) > 0)[:, None] & (areas(second) > 0))
    ious = np.zeros(may_meet.shape)
    if len(rows):
        one = shapely.make_valid(shapely.polygons(first))[rows]
        other = shapely.make_valid(shapely.polygons(second))[columns]
        shared = shapely.area(shapely.intersection(one, other))
        union = shapely.area(one) + shapely.area(other) - shared
        whole = union if is_crowd is None else np.where(is_crowd[columns], shapely.area(one), union)
        ious[rows, columns] = shared / whole
    return ious


def is_same(polygons: Sequence[ArrayLike] | None, corners: ArrayLike | None) -> bool:
    """Whether a mask's polygons are just these four corners."""
    if polygons is None or corners is None or len(polygons) != 1 or np.size(polygons[0]) != 8:
        return False
    gaps = abs(np.reshape(polygons[0], (4, 1, 2)) - np.reshape(corners, (4, 2))).max(axis=2)
    return bool(gaps.min(axis=0).max() < _SAME_POINT)


def _cross(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]
