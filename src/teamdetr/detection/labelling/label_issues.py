"""Label issues, from what a model that never saw the images has found in them.

How much a disagreement means depends on the model and on the data, so it is learnt each time: mistakes of
each kind are planted in copies of the labels, and a small classifier learns to tell those from the originals.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from scipy.special import log_softmax, softmax

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.nms import pairwise_iou, to_xywh

_LABEL_KINDS = ("wrong_class", "misplaced", "spurious")
_PRIOR = 0.025  # the share of labels that is taken to be wrong in each way
_LEAST_SCORE = 0.02  # of an issue that is reported
_PLANTED = 2000  # mistakes of each kind, if so many rounds through the labels give as many
_MOST_ROUNDS = 8
_FAINT = 0.01  # a detection's score, below which differences mean little
_SAME_OBJECT = 0.5  # IoU
_APART = 0.3  # IoU

_Floats = NDArray[np.float64]


class LabelIssue(NamedTuple):
    score: float  # roughly the chance that it is a mistake
    kind: str
    image: int
    label: int | None  # its row among the image's labels; None if it is missing
    fix: int | None  # the row of the detection that should stand there; None if nothing should


def find_label_issues(labelled: Sequence[Instances], found: Sequence[Instances]) -> list[LabelIssue]:
    """From each image's labels and detections, whose classes are numbered alike. The surest come first."""
    issues = list(_of_labels(labelled, found))
    claimed = {(issue.image, issue.fix): issue.score for issue in issues}
    for issue in _of_gaps(labelled, found):  # an object whose label has slipped off is not missing as well
        issues.append(issue._replace(score=issue.score * (1 - claimed.get((issue.image, issue.fix), 0))))
    return sorted((issue for issue in issues if issue.score >= _LEAST_SCORE), key=lambda issue: -issue.score)


def _of_labels(labelled: Sequence[Instances], found: Sequence[Instances]) -> Iterator[LabelIssue]:
    labels = np.concatenate([objects.labels for objects in labelled])
    pairs = list(zip(labelled, found, strict=True))
    given, fixes = map(np.concatenate, zip(*(_evidence(o, o, seen) for o, seen in pairs), strict=True))
    # Little support for a label means less in a class that the model hardly finds.
    usual = (np.bincount(labels, given[:, 0]) + given[:, 0].mean()) / (np.bincount(labels) + 1)

    random, classes = np.random.default_rng(0), np.unique(labels)
    groups = [np.column_stack([given, usual[labels]])]
    kinds = _LABEL_KINDS if len(classes) > 1 else _LABEL_KINDS[1:]
    for kind in kinds:
        rows = []
        for objects, seen in pairs * min(1 + _PLANTED // len(labels), _MOST_ROUNDS):
            planted = _plant(kind, objects, classes, random)
            rows.append(np.column_stack([_evidence(planted, objects, seen)[0], usual[planted.labels]]))
        groups.append(np.concatenate(rows))
    chances = _chances(groups, [1] + [_PRIOR] * len(kinds))[:, 1:]

    places = ((image, row) for image, objects in enumerate(labelled) for row in range(len(objects)))
    for (image, row), chance, (other, near) in zip(places, chances, fixes.tolist(), strict=True):
        fix_of = {"wrong_class": other, "misplaced": near, "spurious": None}
        kind = next(kinds[k] for k in np.argsort(-chance) if fix_of[kinds[k]] != -1)
        yield LabelIssue(float(chance.sum()), kind, image, row, fix_of[kind])


def _evidence(tried: Instances, labelled: Instances, found: Instances) -> tuple[_Floats, NDArray[np.int64]]:
    """Of each of N boxes, tried in the place of its row's label: (N, 6) what speaks for and against it, and
    (N, 2) the best detection of another class on it and the best of its class near it, or -1.
    """
    overlaps, own = _ious(tried, found), _ious(labelled, found)
    # A detection that fits another label better says nothing of this one.
    is_others = np.arange(len(own))[:, None] != (own.argmax(axis=0) if len(own) else 0)
    overlaps[is_others & (own.max(axis=0, initial=0) > np.maximum(overlaps, _SAME_OBJECT))] = 0
    is_same = tried.labels[:, None] == found.labels
    on_it = found.scores * ((overlaps - 0.4) / 0.4).clip(0, 1)
    near_it = found.scores * (overlaps / _APART).clip(0, 1)
    # A first column of zeros stands for "no detection".
    same, other, near, overlaps = (
        np.pad(values, ((0, 0), (1, 0)))
        for values in (on_it * is_same, on_it * ~is_same, near_it * is_same, overlaps)
    )
    strengths = [_log_odds(values.max(axis=1)) for values in (same, other, near)]
    fit = overlaps[np.arange(len(tried)), near.argmax(axis=1)]
    size = np.log(1e-6 + tried.box_areas / (tried.width * tried.height))
    fixes = np.column_stack([other.argmax(axis=1), near.argmax(axis=1)]) - 1
    return np.column_stack([*strengths, fit, size, _isolation(tried, labelled)]), fixes


def _isolation(tried: Instances, labelled: Instances) -> _Floats:
    """The log of the way to the nearest other label. Where objects gather, a faint one is plausible."""
    own, others = (each.box_shares.reshape(-1, 2, 2).mean(axis=1) for each in (tried, labelled))
    distances = cdist(own, others)
    np.fill_diagonal(distances, np.inf)
    return np.log(0.015 + distances.min(axis=1, initial=0.7))


def _plant(
    kind: str, objects: Instances, classes: NDArray[np.int64], random: np.random.Generator
) -> Instances:
    """With every label wrong in this way."""
    count, sizes = len(objects), objects.box_sizes
    if kind == "wrong_class":
        steps = random.integers(1, len(classes), count)
        places = np.searchsorted(classes, objects.labels) + steps
        return replace(objects, labels=classes[places % len(classes)])
    if kind == "misplaced":
        angles, lengths = random.uniform(0, 2 * np.pi, count), random.uniform(0.3, 0.7, (count, 1))
        directions = np.column_stack([np.cos(angles), np.sin(angles)])
        corners = objects.boxes_xyxy[:, :2] + sizes * lengths * directions
        sizes = sizes * random.uniform(0.8, 1.25, (count, 2))
    else:
        sizes = np.minimum(sizes, np.divide((objects.width, objects.height), 2))
        corners = random.random((count, 2)) * ((objects.width, objects.height) - sizes)
    return replace(objects, boxes_xyxy=np.hstack([corners, corners + sizes])).clipped()


def _of_gaps(labelled: Sequence[Instances], found: Sequence[Instances]) -> Iterator[LabelIssue]:
    """A detection with no label under it is as likely an issue as it is like those that have one."""
    places, gaps, hits = [], [], []
    for image, (objects, seen) in enumerate(zip(labelled, found, strict=True)):
        assert seen.scores is not None
        overlaps = _ious(objects, seen)
        rivals = (_ious(seen, seen) * (seen.scores[:, None] > seen.scores)).max(axis=0, initial=0)
        size = np.log(1e-6 + seen.box_areas / (seen.width * seen.height))
        evidence = np.column_stack([_log_odds(seen.scores), rivals, size])
        is_first = rivals < _SAME_OBJECT
        nearest = overlaps.max(axis=0, initial=0)
        rows = np.flatnonzero(is_first & (nearest < _APART))
        places += [(image, row) for row in rows.tolist()]
        gaps.append(evidence[rows])
        hits.append(evidence[is_first & (nearest >= _SAME_OBJECT)])
    groups = [np.concatenate(gaps), np.concatenate(hits)]
    if all(map(len, groups)):
        chances = _chances(groups, [len(groups[0]), _PRIOR * len(groups[1])])[:, 1]
        for (image, row), chance in zip(places, chances.tolist(), strict=True):
            yield LabelIssue(chance, "missing", image, None, row)


def _chances(groups: Sequence[_Floats], priors: Sequence[float]) -> _Floats:
    """(rows of the first group, groups) by logistic regression, in which each group weighs the same."""
    rows = np.concatenate(groups)
    rows = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)
    rows = np.column_stack([np.ones(len(rows)), rows])
    counts = np.array([len(group) for group in groups])
    targets = np.repeat(np.diag(1 / counts), counts, axis=0)
    penalty = 0.1 / counts.min()

    def loss_and_gradient(flat: _Floats) -> tuple[float, _Floats]:
        weights = flat.reshape(-1, len(groups))
        logs = log_softmax(rows @ weights, axis=1)
        errors = np.exp(logs) * targets.sum(axis=1, keepdims=True) - targets
        return penalty * flat @ flat - (targets * logs).sum(), (rows.T @ errors).ravel() + 2 * penalty * flat

    start = np.zeros(rows.shape[1] * len(groups))
    weights = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B").x
    return softmax(rows[: counts[0]] @ weights.reshape(-1, len(groups)) + np.log(priors), axis=1)


def _log_odds(scores: NDArray[np.floating]) -> _Floats:
    return np.log((_FAINT + scores) / (_FAINT + 1 - scores))


def _ious(first: Instances, second: Instances) -> _Floats:
    return pairwise_iou(to_xywh(first.boxes_xyxy), to_xywh(second.boxes_xyxy))
