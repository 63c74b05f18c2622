"""One list of objects from the detections of overlapping windows.

Two detections of different windows are the same object if they have one class and agree in the region that
both windows show. This pairs a whole object with its cut pieces, and chains the pieces of a long one, while
objects that overlap within one window stay apart: nothing is suppressed there, as in any DETR.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.instances import concatenate
from teamdetr.detection.core.windows import Window, always_whole_below
from teamdetr.detection.inference.detections import Detections

_SEAM = 0.015  # a box this near to a window's inner edge, as a share of the window, is cut there
_SAME = 0.5  # IoU in the shared region
_CREDIBLE = 0.5  # a view shapes an object's box if it has this share of the best view's score
_INSIDE = 0.7  # share of a leftover piece that must lie in an object for it to be a part of that one
_PIECE_DISCOUNT = 0.5  # multiplies the score of a piece whose rest no window found

_Boxes = NDArray[np.floating]
_Flags = NDArray[np.bool_]


def merge(windows: Sequence[Window], found: Sequence[Detections], tile: int) -> Detections:
    """``found`` has each window's detections, in its own pixels. The last window is the whole image."""
    frames = np.array([window.box for window in windows], np.float64)
    margins = _SEAM * np.tile(frames[:, 2:] - frames[:, :2], 2) * (1, 1, -1, -1)
    margins[frames == frames[-1]] = 0  # the image's own border cuts nothing
    views = _gather(windows, frames, margins, found, tile)
    window_of: Any = views.ids
    is_cut = _crosses(views.boxes_xyxy, (frames + margins)[window_of])
    groups = _group(views, window_of, frames)
    shaping = [_shaping_views(views, is_cut, members) for members in groups]
    best, object_of = np.empty(len(groups), np.int64), np.empty(len(views), np.int64)
    boxes, is_piece = np.empty((len(groups), 4), np.float32), np.empty(len(groups), np.bool_)
    for number, (members, parts) in enumerate(zip(groups, shaping, strict=True)):
        best[number], object_of[members] = max(members, key=views.scores.item), number
        outermost = parts[(views.boxes_xyxy[parts] * (-1, -1, 1, 1)).argmax(axis=0)], range(4)
        boxes[number], is_piece[number] = views.boxes_xyxy[outermost], is_cut[outermost].any()
    objects = replace(views[best], boxes_xyxy=boxes)
    scores = _settle(objects, is_piece, views, object_of, frames)
    scores[is_piece & (_best_on_each_box(views, (scores * ~is_piece)[object_of])[best] > scores)] = 0
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    pieces = [shaping[row] for row in order]
    columns = {
        name: COLUMNS[name].merged(values, pieces, boxes[order])
        for name, values in views.with_columns(ids=None).columns.items()
    }
    return replace(replace(objects, scores=scores)[order], columns=columns)


def _gather(
    windows: Sequence[Window], frames: _Boxes, margins: _Boxes, found: Sequence[Detections], tile: int
) -> Detections:
    """The views: detections in the image's pixels, whose ``ids`` are their windows' numbers.

    Those of which another window has the better view are left out.
    """
    levels = np.array([window.level for window in windows])
    parts = []
    for index, (frame, seen) in enumerate(zip(frames, found, strict=True)):
        seen = seen.moved(windows[-1].box[2:], offset=frame[:2]).clipped(frame)
        is_cut = _crosses(seen.boxes_xyxy, frame + margins[index]).any(axis=1)
        is_kept = seen.box_areas > 0

        # A sliver lies well inside a neighbour, which sees all of it and more.
        is_neighbour = (levels == levels[index]) & (_area(_clip(frames, frame)) > 0)
        for other in np.flatnonzero(is_neighbour):
            is_kept &= ~is_cut | _crosses(seen.boxes_xyxy, frames[other] + 3 * margins[other]).any(axis=1)
        # A speck in a wide window is seen whole, and sharper, one level down.
        is_kept &= seen.box_sizes.max(axis=1) > 0.7 * always_whole_below(levels[index], tile)
        parts.append(seen.with_columns(ids=np.full(len(seen), index))[is_kept])
    return concatenate(parts)


def _group(views: Detections, window_of: NDArray[np.int64], frames: _Boxes) -> list[list[int]]:
    """The views of each object, at most one from a window. The surest pairs are joined first."""
    starts = np.searchsorted(window_of, np.arange(len(frames) + 1))
    pairs: list[tuple[float, int, int]] = []
    for index, frame in enumerate(frames):
        regions = _clip(frames, frame)
        for other in np.flatnonzero(_area(regions[:index]) > 0):
            ours, theirs = (np.arange(starts[k], starts[k + 1]) for k in (index, other))
            pairs += _agreements(views, ours, theirs, regions[other])

    groups = [{window: index} for index, window in enumerate(window_of.tolist())]
    for _, first, second in sorted(pairs, reverse=True):
        group, joining = groups[first], groups[second]
        if group.keys().isdisjoint(joining):
            group.update(joining)
            for member in joining.values():
                groups[member] = group
    return [list(group.values()) for group in {id(group): group for group in groups}.values()]


def _agreements(
    views: Detections, ours: NDArray[np.int64], theirs: NDArray[np.int64], region: _Boxes
) -> list[tuple[float, int, int]]:
    """(sureness, one of ours, one of theirs) for the pairs that look like one object inside the region."""
    ours, theirs = (rows[_area(_clip(views.boxes_xyxy[rows], region)) > 0] for rows in (ours, theirs))
    first = _clip(views.boxes_xyxy[ours], region)[:, None]
    second = _clip(views.boxes_xyxy[theirs], region)[None]
    shared = _area(_clip(first, second))
    ious = shared / (_area(first) + _area(second) - shared)
    rows, columns = np.nonzero((ious > _SAME) & (views.labels[ours, None] == views.labels[theirs]))
    ours, theirs = ours[rows], theirs[columns]
    sureness = ious[rows, columns] * np.minimum(views.scores[ours], views.scores[theirs])
    return list(zip(sureness.tolist(), ours.tolist(), theirs.tolist(), strict=True))


def _settle(
    objects: Detections, is_piece: _Flags, views: Detections, object_of: NDArray[np.int64], frames: _Boxes
) -> NDArray[np.float32]:
    """The final scores: lower for pieces and duplicates, and 0 for what is only a part of another object."""
    boxes, scores, labels = objects.boxes_xyxy, objects.scores, objects.labels
    final = np.where(is_piece, _PIECE_DISCOUNT * scores, scores).astype(np.float32)
    for index, frame in enumerate(frames):  # by window, or every object would be compared with every other
        ours = np.flatnonzero(objects.ids == index)[:, None]
        near = np.flatnonzero(_area(_clip(boxes, frame)) > 0)
        shared = _area(_clip(boxes[ours], boxes[near])) * (labels[ours] == labels[near])
        is_part = is_piece[ours] & ~is_piece[near] & (shared > _INSIDE * _area(boxes[ours]))
        final[ours[(is_part & (scores[near] >= _CREDIBLE * scores[ours])).any(axis=1)]] = 0

        # Every window is one more chance of a duplicate, so an object's best view decides if it has a twin.
        ious = shared / (_area(boxes[ours]) + _area(boxes[near]) - shared)
        duplicates = near[((ious > _SAME) & ~is_piece[ours] & (scores[ours] > scores[near])).any(axis=0)]
        seen_here = np.zeros_like(final)
        seen_here[object_of[views.ids == index]] = views.scores[views.ids == index]
        final[duplicates] = np.minimum(final[duplicates], seen_here[duplicates])
    return final


def _best_on_each_box(views: Detections, scores: NDArray[np.float32]) -> NDArray[np.float32]:
    """For each view, the best of the scores that its window gave the very same box, under any class.

    A piece whose box is part of a better, whole object is that object under another name.
    """
    window_and_box = np.column_stack([views.columns["ids"], views.boxes_xyxy])
    _, box_of = np.unique(window_and_box, axis=0, return_inverse=True)
    box_of = box_of.ravel()
    best = np.zeros(len(views), np.float32)
    np.maximum.at(best, box_of, scores)
    return best[box_of]


def _shaping_views(views: Detections, is_cut: _Flags, members: list[int]) -> NDArray[np.int64]:
    """Of an object's credible views, the best that saw it whole; or else all, as its pieces."""
    ranked = np.array(sorted(members, key=views.scores.item, reverse=True))
    credible = ranked[views.scores[ranked] >= _CREDIBLE * views.scores[ranked[0]]]
    whole = credible[~is_cut[credible].any(axis=1)]
    return whole[:1] if len(whole) else credible


def _clip(boxes: _Boxes, frames: _Boxes) -> _Boxes:
    return boxes.clip(frames[..., [0, 1, 0, 1]], frames[..., [2, 3, 2, 3]])


def _area(boxes: _Boxes) -> NDArray[np.floating]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def _crosses(boxes: _Boxes, frame: _Boxes) -> _Flags:
    """(N, 4): whether each side of each box lies outside the frame."""
    return np.hstack([boxes[:, :2] < frame[..., :2], boxes[:, 2:] > frame[..., 2:]])
