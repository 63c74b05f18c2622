"""One list of objects from the detections of overlapping windows.

Two detections of different windows are the same object if they have one class and agree in the region that
both windows show. This pairs a whole object with its cut pieces, and chains the pieces of a long one, while
objects that overlap within one window stay apart: nothing is suppressed there, as in any DETR.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.windows import Window, always_whole_below
from teamdetr.detection.inference.detections import Detections

_SEAM = 0.015  # a box this near to a window's inner edge, as a share of the window, is cut there
_SAME = 0.5  # IoU in the shared region
_CREDIBLE = 0.5  # a view shapes an object's box if it has this share of the best view's score
_INSIDE = 0.7  # share of a leftover piece that must lie in an object for it to be a part of that one
_DOUBT = 0.5  # multiplies the score of a piece whose rest no window found

_Boxes = NDArray[np.float64]


@dataclass(frozen=True)
class _Views:
    """N detections of any windows, in the image's pixels."""

    boxes: _Boxes  # (N, 4)
    scores: NDArray[np.float32]  # (N,)
    labels: NDArray[np.str_]  # (N,)
    is_cut: NDArray[np.bool_]  # (N, 4) at the left, top, right and bottom
    window: NDArray[np.int64]  # (N,)


@dataclass(frozen=True)
class _Objects:
    """The M groups that the views fall into."""

    boxes: _Boxes  # (M, 4)
    scores: NDArray[np.float32]  # (M,) of the best view
    labels: NDArray[np.str_]  # (M,)
    is_piece: NDArray[np.bool_]  # (M,) its box still ends at a seam
    window: NDArray[np.int64]  # (M,) of the best view
    of_view: NDArray[np.int64]  # (N,)


def merge(windows: Sequence[Window], found: Sequence[Detections], tile: int) -> Detections:
    """``found`` has each window's detections, in its own pixels. The last window is the whole image."""
    frames = np.array([window.box for window in windows], np.float64)
    views = _gather(windows, frames, found, tile)
    objects = _objects(views, _group(views, frames))
    scores = _settle(objects, views, frames)
    width, height = windows[-1].box[2:]
    boxes = objects.boxes.astype(np.float32)
    merged = Detections(boxes_xyxy=boxes, scores=scores, labels=objects.labels, width=width, height=height)
    return merged[np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]]


def _gather(windows: Sequence[Window], frames: _Boxes, found: Sequence[Detections], tile: int) -> _Views:
    """The detections, without those of which another window has the better view."""
    margins = _SEAM * np.tile(frames[:, 2:] - frames[:, :2], 2) * (1, 1, -1, -1)
    margins[frames == frames[-1]] = 0  # the image's own border cuts nothing
    levels = np.array([window.level for window in windows])
    columns = []
    for index, (frame, seen) in enumerate(zip(frames, found, strict=True)):
        boxes = _clip(seen.boxes_xyxy + np.tile(frame[:2], 2), frame)
        is_cut = _crosses(boxes, frame + margins[index])
        is_kept = _area(boxes) > 0

        # A sliver lies well inside a neighbour, which sees all of it and more.
        is_neighbour = (levels == levels[index]) & (_area(_clip(frames, frame)) > 0)
        for other in np.flatnonzero(is_neighbour):
            outside = _crosses(boxes, frames[other] + 3 * margins[other])
            is_kept &= ~is_cut.any(axis=1) | outside.any(axis=1)
        # A speck in a wide window is seen whole, and sharper, one level down.
        longer_sides = (boxes[:, 2:] - boxes[:, :2]).max(axis=1)
        is_kept &= longer_sides > 0.7 * always_whole_below(levels[index], tile)

        row = (boxes, seen.scores, seen.labels, is_cut, np.full(len(seen), index))
        columns.append([column[is_kept] for column in row])
    return _Views(*map(np.concatenate, zip(*columns, strict=True)))


def _group(views: _Views, frames: _Boxes) -> list[list[int]]:
    """The views of each object, at most one from a window. The surest pairs are joined first."""
    starts = np.searchsorted(views.window, np.arange(len(frames) + 1))
    pairs: list[tuple[float, int, int]] = []
    for index, frame in enumerate(frames):
        regions = _clip(frames, frame)
        for other in np.flatnonzero(_area(regions[:index]) > 0):
            ours, theirs = (np.arange(starts[k], starts[k + 1]) for k in (index, other))
            pairs += _agreements(views, ours, theirs, regions[other])

    groups = [{window: index} for index, window in enumerate(views.window.tolist())]
    for _, first, second in sorted(pairs, reverse=True):
        group, joining = groups[first], groups[second]
        if group.keys().isdisjoint(joining):
            group.update(joining)
            for member in joining.values():
                groups[member] = group
    return [list(group.values()) for group in {id(group): group for group in groups}.values()]


def _agreements(
    views: _Views, ours: NDArray[np.int64], theirs: NDArray[np.int64], region: _Boxes
) -> list[tuple[float, int, int]]:
    """(sureness, one of ours, one of theirs) for the pairs that look like one object inside the region."""
    ours, theirs = (rows[_area(_clip(views.boxes[rows], region)) > 0] for rows in (ours, theirs))
    first, second = _clip(views.boxes[ours], region)[:, None], _clip(views.boxes[theirs], region)[None]
    shared = _area(_clip(first, second))
    ious = shared / (_area(first) + _area(second) - shared)
    rows, columns = np.nonzero((ious > _SAME) & (views.labels[ours, None] == views.labels[theirs]))
    ours, theirs = ours[rows], theirs[columns]
    sureness = ious[rows, columns] * np.minimum(views.scores[ours], views.scores[theirs])
    return list(zip(sureness.tolist(), ours.tolist(), theirs.tolist(), strict=True))


def _objects(views: _Views, groups: list[list[int]]) -> _Objects:
    best, is_piece = np.empty(len(groups), np.int64), np.empty(len(groups), np.bool_)
    boxes, of_view = np.empty((len(groups), 4)), np.empty(len(views.scores), np.int64)
    for number, members in enumerate(groups):
        best[number], boxes[number], is_piece[number] = _combine(views, members)
        of_view[members] = number
    return _Objects(boxes, views.scores[best], views.labels[best], is_piece, views.window[best], of_view)


def _settle(objects: _Objects, views: _Views, frames: _Boxes) -> NDArray[np.float32]:
    """The final scores: lower for pieces and doubles, and 0 for what is only a part of another object."""
    boxes, scores, labels, is_piece = objects.boxes, objects.scores, objects.labels, objects.is_piece
    final = np.where(is_piece, _DOUBT * scores, scores).astype(np.float32)
    for index, frame in enumerate(frames):  # by window, or every object would be compared with every other
        ours = np.flatnonzero(objects.window == index)[:, None]
        near = np.flatnonzero(_area(_clip(boxes, frame)) > 0)
        shared = _area(_clip(boxes[ours], boxes[near])) * (labels[ours] == labels[near])
        is_part = is_piece[ours] & ~is_piece[near] & (shared > _INSIDE * _area(boxes[ours]))
        final[ours[(is_part & (scores[near] >= _CREDIBLE * scores[ours])).any(axis=1)]] = 0

        # Every window is one more chance of a double, so an object's best view decides if it has a twin.
        ious = shared / (_area(boxes[ours]) + _area(boxes[near]) - shared)
        doubles = near[((ious > _SAME) & ~is_piece[ours] & (scores[ours] > scores[near])).any(axis=0)]
        seen_here = np.zeros_like(final)
        seen_here[objects.of_view[views.window == index]] = views.scores[views.window == index]
        final[doubles] = np.minimum(final[doubles], seen_here[doubles])
    return final


def _combine(views: _Views, members: list[int]) -> tuple[int, _Boxes, bool]:
    """An object's best view, its box, and whether that still ends at a seam."""
    ranked = sorted(members, key=lambda member: -views.scores[member])
    credible = [member for member in ranked if views.scores[member] >= _CREDIBLE * views.scores[ranked[0]]]
    for member in credible:
        if not views.is_cut[member].any():
            return ranked[0], views.boxes[member], False
    boxes, sides = views.boxes[credible], np.arange(4)
    outermost = (boxes * (-1, -1, 1, 1)).argmax(axis=0)
    return ranked[0], boxes[outermost, sides], bool(views.is_cut[credible][outermost, sides].any())


def _clip(boxes: _Boxes, frames: _Boxes) -> _Boxes:
    return boxes.clip(frames[..., [0, 1, 0, 1]], frames[..., [2, 3, 2, 3]])


def _area(boxes: _Boxes) -> NDArray[np.float64]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _crosses(boxes: _Boxes, frame: _Boxes) -> NDArray[np.bool_]:
    """(N, 4): whether each side of each box lies outside the frame."""
    return np.hstack([boxes[:, :2] < frame[:2], boxes[:, 2:] > frame[2:]])
