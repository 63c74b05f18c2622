"""Which detection continues which track. Only near neighbours are compared, so a crowd costs little more."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_matrix
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from scipy.spatial import KDTree

from teamdetr.detection.tracking.motion import Array, Tracks, boxes_at, scale, travel

Rows = NDArray[np.int64]

_NEIGHBOURS = 8
_LEAST_IOU_ACROSS_CLASSES = 0.5  # a model that wavers between two classes keeps the box
_SIZE_RATIO = 1.6  # at most, between two boxes of one object that do not overlap
_SAME_PLACE = 0.7  # IoU
_GRADES = 10_000  # the solver can circle for ever over weights that differ by a rounding error


def by_overlap(tracks: Tracks, seen: Tracks, time: float, least_iou: float = 0.1) -> tuple[Rows, Rows]:
    """By IoU with where each track is expected. A track prefers its own class."""
    rows, columns, iou = _overlaps(boxes_at(tracks, time), boxes_at(seen, time))
    is_same_class = tracks["label"][rows] == seen["label"][columns]
    is_allowed = iou >= np.where(is_same_class, least_iou, _LEAST_IOU_ACROSS_CLASSES)
    return _best_pairs(rows, columns, iou * np.where(is_same_class, 1, 0.25) * is_allowed)


def by_distance(tracks: Tracks, seen: Tracks, time: float, picture: tuple[int, int]) -> tuple[Rows, Rows]:
    """For tracks that went far: the farther, the more they may have strayed, or even have bounced."""
    way = travel(tracks, time)
    expected = tracks["centre"] + way
    length = np.hypot(*way.T)
    is_in_view = ((expected >= 0) & (expected <= picture)).all(axis=1)
    may_have_bounced = is_in_view & (tracks["misses"] == 0) & (length > scale(tracks) / 2)
    reach = length * np.where(may_have_bounced, 2.2, 0.5)
    rows, columns = neighbours(expected, seen["centre"])
    distance = np.hypot(*(expected[rows] - seen["centre"][columns]).T)
    nearness = 1 - distance / reach[rows].clip(1e-6)
    return _best_pairs(rows, columns, nearness * _are_alike(tracks[rows], seen[columns]))


def in_a_row(first: Tracks, second: Tracks, third: Tracks) -> tuple[Rows, Rows, Rows]:
    """Boxes of three successive frames that lie on one steady path, though they need not overlap.

    Two such boxes could be any two objects, or two false detections. The third is the evidence.
    """
    middles, ends = neighbours(second["centre"], third["centre"])
    middle = second[middles]
    step = third["centre"][ends] - middle["centre"]
    step *= (second["time"][0] - first["time"][0]) / (third["time"][0] - second["time"][0])
    error, starts = KDTree(first["centre"]).query(middle["centre"] - step)
    length = np.hypot(*step.T)
    fit = 1 - error / (0.25 * (length + scale(middle)))
    fit *= _are_alike(middle, third[ends]) & _are_alike(middle, first[starts])
    # Of parts that fall in a regular stream, many lie in a row. The shortest steps are the likeliest.
    rows, columns = _best_pairs(middles, ends, fit / (1 + length / scale(middle)))
    chosen = np.flatnonzero(np.isin(middles * len(third) + ends, rows * len(third) + columns))
    chosen = chosen[np.unique(starts[chosen], return_index=True)[1]]
    return starts[chosen], middles[chosen], ends[chosen]


def are_on_another(tracks: Tracks, chosen: Rows, time: float) -> NDArray[np.bool_]:
    """For each chosen track, whether a confirmed one, or one in an earlier row, has nearly the same box."""
    boxes = boxes_at(tracks, time)
    rows, others, iou = _overlaps(boxes[chosen], boxes)
    is_senior = (tracks["id"][others] > 0) | (others < chosen[rows])
    return np.isin(np.arange(len(chosen)), rows[is_senior & (iou > _SAME_PLACE)])


def neighbours(points: Array, others: Array) -> tuple[Rows, Rows]:
    """Pairs of rows: each point with each of its few nearest others."""
    count = min(_NEIGHBOURS, len(others))
    rows = np.repeat(np.arange(len(points)), count)
    if len(others) <= _NEIGHBOURS or not len(points):
        return rows, np.tile(np.arange(count), len(points))
    return rows, KDTree(others).query(points, count)[1].ravel()


def _overlaps(boxes: Array, others: Array) -> tuple[Rows, Rows, Array]:
    """Pairs of rows, and their IoU. Boxes that overlap well are near as points (x1, y1, x2, y2)."""
    rows, columns = neighbours(boxes, others)
    a = boxes[rows]
    b = others[columns]
    shared = (np.minimum(a[:, 2:], b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])).clip(0).prod(axis=1)
    areas = (a[:, 2:] - a[:, :2]).prod(axis=1) + (b[:, 2:] - b[:, :2]).prod(axis=1)
    return rows, columns, shared / (areas - shared)


def _are_alike(tracks: Tracks, others: Tracks) -> NDArray[np.bool_]:
    is_same_size = abs(np.log(scale(tracks) / scale(others))) < np.log(_SIZE_RATIO)
    return is_same_size & (tracks["label"] == others["label"])


def _best_pairs(rows: Rows, columns: Rows, merit: Array) -> tuple[Rows, Rows]:
    """The one-to-one pairs with the highest sum of merit. A merit is at most 1, and must be above 0."""
    is_possible = merit > 0
    rows = rows[is_possible]
    columns = columns[is_possible]
    if len(set(rows.tolist())) == len(set(columns.tolist())) == len(rows):
        return rows, columns
    # Each row also gets a column of its own, which stands for no match.
    every_row = np.arange(rows.max() + 1)
    spare = columns.max() + 1
    costs = np.r_[np.floor(_GRADES * (2 - merit[is_possible])), np.full(len(every_row), 2 * _GRADES)]
    places = np.r_[rows, every_row].astype(np.int32), np.r_[columns, spare + every_row].astype(np.int32)
    rows, columns = min_weight_full_bipartite_matching(csr_matrix((costs, places)))
    return rows[columns < spare], columns[columns < spare]
