"""The AP of keypoints by object keypoint similarity (OKS), as COCO has it, and their error in pixels.

N: an image's detections, M: its annotations, K: points.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.columns.keypoints import Keypoints
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.core.skeleton import Skeleton
from teamdetr.detection.data.dataset import Sample, Truth
from teamdetr.detection.evaluation.average_precision import AREAS, Compared, average_precision
from teamdetr.detection.inference.detections import Detections
from teamdetr.errors import InputError

COCO_CAP = 20  # detections of one class that are scored in an image, unless one has more objects
_AREAS = {key: span for key, span in AREAS.items() if key != "APs"}  # COCO has no points on small people
_COLUMN = COLUMNS["keypoints"]


def keypoint_scores(
    images: Sequence[tuple[Sample, Detections, NDArray[np.int64]]], classes: Sequence[str]
) -> dict[str, Any]:
    """Each image comes with the detections that count, the best first, and the positions of their classes.

    The errors are those of the labelled points of each object that a detection's box has found.
    """
    layout = _COLUMN.layout(
        s.truth.columns["keypoints"] for s, _, _ in images if "keypoints" in s.truth.columns
    )
    skeleton = Skeleton.from_json(layout or {"names": []})
    most = max(np.bincount(sample.objects.labels).max(initial=0) for sample, _, _ in images)
    cap = COCO_CAP if most <= COCO_CAP else 2 * most
    compared = []
    errors = []
    for sample, found, labels in images:
        truth = sample.truth
        given = truth.columns.get("keypoints", _COLUMN.collect([None] * len(truth.labels), (0, 0)))
        wanted = np.asarray(_COLUMN.laid_out(given, layout), np.float64)
        rows = np.flatnonzero(np.tril(labels[:, None] == labels).sum(axis=1) <= cap)
        found = found[rows]
        points = _as_labelled(found.keypoints, skeleton)
        is_ignored = truth.is_crowd | ~(wanted[..., 2] > 0).any(axis=1)
        compared.append(
            Compared(
                likeness=oks(points, wanted, truth, skeleton.oks_sigmas),
                scores=found.scores,
                labels=labels[rows],
                areas=found.box_areas,
                true_labels=truth.labels,
                true_areas=truth.areas,
                is_crowd=truth.is_crowd,
                is_ignored=is_ignored,
            )
        )
        for detection, label in _by_boxes(found, labels[rows], truth, is_ignored):
            gaps = points[detection] - wanted[label, :, :2]
            errors += np.hypot(*gaps.T)[wanted[label, :, 2] > 0].tolist()
    return average_precision(compared, classes, _AREAS) | _about(errors, skeleton)


def oks(
    points: NDArray[np.float64], wanted: NDArray[np.float64], truth: Truth, sigmas: Sequence[float]
) -> NDArray[np.float64]:
    """(N, M), from points (N, K, 2) and labels (M, K, 3).

    An object with no labelled point is like any points that lie within its own size of its box.
    """
    is_labelled = wanted[..., 2] > 0
    has_points = is_labelled.sum(axis=1, keepdims=True) > 0
    corner = truth.boxes_xywh[:, None, :2]
    size = truth.boxes_xywh[:, None, 2:]
    low = np.where(has_points[..., None], wanted[..., :2], corner - size)
    high = np.where(has_points[..., None], wanted[..., :2], corner + 2 * size)
    squared = np.square(points[:, None] - points[:, None].clip(low, high)).sum(axis=-1)
    tolerance = 2 * np.square(2 * np.array(sigmas)) * (truth.areas[:, None] + np.spacing(1))
    counts = is_labelled | ~has_points
    return (np.exp(-squared / tolerance) * counts).sum(axis=-1) / counts.sum(axis=-1).clip(min=1)


def _as_labelled(found: Keypoints, skeleton: Skeleton) -> NDArray[np.float64]:
    """(N, K, 2) in the dataset's order."""
    is_by_number = not (found.skeleton.is_named and skeleton.is_named)
    is_foreign = set(found.skeleton.places_in(skeleton)) <= {None}
    if len(found) and (len(found.skeleton) != len(skeleton) if is_by_number else is_foreign):
        raise InputError(
            f"The model has {len(found.skeleton)} keypoints and the data has {len(skeleton)} others, so they "
            "cannot be compared. Score it on data with its own points."
        )
    return np.asarray(_COLUMN.laid_out(found, skeleton.to_json()), np.float64)[..., :2]


def _by_boxes(
    found: Detections, labels: NDArray[np.int64], truth: Truth, is_ignored: NDArray[np.bool_]
) -> list[tuple[int, int]]:
    """Pairs of a detection and an object. Pairing them by OKS would leave the worst points out."""
    ious = pairwise_iou(to_xywh(found.boxes_xyxy), truth.boxes_xywh)
    ious = ious * (labels[:, None] == truth.labels) * ~is_ignored
    pairs = []
    for row in np.flatnonzero((ious >= 0.5).any(axis=1)):
        if ious[row, best := ious[row].argmax()] >= 0.5:
            pairs.append((int(row), int(best)))
            ious[:, best] = 0
    return pairs


def _about(errors: Sequence[float], skeleton: Skeleton) -> dict[str, Any]:
    sigmas = skeleton.oks_sigmas
    span = sorted({min(sigmas, default=0), max(sigmas, default=0)})
    remark = f"OKS with σ = {' to '.join(f'{sigma:g}' for sigma in span)}."
    mean = float(np.mean(errors)) if errors else None
    median = float(np.median(errors)) if errors else None
    if errors:
        remark += f" A point is off by {mean:.1f} pixels on average, and half are within {median:.1f}."
    pixels = {"pixel_error": mean, "median_pixel_error": median}
    return {"measure": "OKS", "sigmas": list(sigmas), **pixels, "remark": remark}
