"""Non-maximum suppression (NMS), and the IoU of boxes as NumPy arrays."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import NDArray

from teamdetr.detection.core import quads
from teamdetr.detection.core.instances import Instances

_ROWS_AT_ONCE = 256  # tiles give too many detections to compare all pairs in one array
_LEAST_CLASS_IOU = 0.7  # a vest may cover over half of a person, though no label shows it
_BOX_ERROR = 0.1  # by so much IoU, two found boxes may agree better than their labels do

T = TypeVar("T", bound=Instances)


def nms(found: Instances, iou: float | None) -> NDArray[np.int64]:
    """The rows that greedy NMS keeps within each class, in their order."""
    if iou is None or iou >= 1:
        return np.arange(len(found))
    assert found.scores is not None
    order = np.argsort(-found.scores, kind="stable")
    shapes = shapes_of(found)[order]
    _, labels = np.unique(found.labels[order], return_inverse=True)
    is_kept = np.ones(len(found), np.bool_)
    for start in range(0, len(found), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        are_rivals = np.triu(labels[rows, None] == labels[start:], 1)
        duplicates = shape_iou(shapes[rows], shapes[start:], are_rivals) > iou
        for row in np.flatnonzero(duplicates.any(axis=1)):
            if is_kept[start + row]:
                is_kept[start:] &= ~duplicates[row]
    return np.sort(order[is_kept])


def one_class_each(found: T, class_iou: float) -> T:
    """Without the detections whose IoU with a better one of another class is over ``class_iou``.

    A model scores each box for every class, so one object can pass the threshold under several names.
    """
    if class_iou >= 1 or len(found) < 2:
        return found
    assert found.scores is not None
    order = np.argsort(-found.scores, kind="stable")
    overlaps = _overlaps_with_other_classes(found[order], earlier_only=True)
    return found[np.sort(order[overlaps <= class_iou])]


def fit_class_iou(images: Iterable[Instances]) -> float:
    """``class_iou`` for a model that learns these labels: 1 if they put two classes on one box.

    A class overlaps another if a tenth of its objects do, and three, or both of two: fewer are slips.
    """
    labelled = [objects for objects in images if len(objects)]
    if not labelled:
        return _LEAST_CLASS_IOU
    labels = np.concatenate([objects.labels for objects in labelled])
    overlaps = np.concatenate([_overlaps_with_other_classes(objects) for objects in labelled])
    usual = 0.0
    for label in np.unique(labels):
        highest = np.sort(overlaps[labels == label])[::-1]
        if len(highest) > 1:
            usual = max(usual, highest[min(len(highest) - 1, max(2, len(highest) // 10))])
    return round(float(np.clip(usual + _BOX_ERROR, _LEAST_CLASS_IOU, 1)), 2)


def _overlaps_with_other_classes(objects: Instances, earlier_only: bool = False) -> NDArray[np.float64]:
    """(N,) each box's largest IoU with one of another class."""
    shapes = shapes_of(objects)
    _, labels = np.unique(objects.labels, return_inverse=True)
    largest = np.zeros(len(objects))
    if not labels.any():  # there is one class
        return largest
    for start in range(0, len(objects), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        are_rivals = labels[rows, None] != labels
        are_rivals = np.tril(are_rivals, start - 1) if earlier_only else are_rivals
        largest[rows] = shape_iou(shapes[rows], shapes, are_rivals).max(axis=1)
    return largest


def shapes_of(objects: Instances) -> NDArray[np.floating]:
    """What NMS compares: their ``quads`` (N, 4, 2), or else their boxes (N, 4) as x, y, width and height."""
    corners = objects.quads
    return to_xywh(objects.boxes_xyxy) if corners is None else corners


def shape_iou(first: NDArray[Any], second: NDArray[Any], where: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(A, B) of what ``shapes_of`` gave; 0 outside ``where``."""
    if first.ndim == 3:
        return quads.pairwise_iou(first, second, where=where)
    return np.nan_to_num(pairwise_iou(first, second)) * where


def to_xywh(boxes_xyxy: NDArray[np.floating]) -> NDArray[np.float64]:
    boxes = boxes_xyxy.astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def pairwise_iou(
    a_xywh: NDArray[np.float64], b_xywh: NDArray[np.float64], is_crowd: NDArray[np.bool_] | None = None
) -> NDArray[np.float64]:
    """(A, B). Where a box of ``b_xywh`` is a crowd, the share of the other box that lies in it."""
    crowds = np.zeros(len(b_xywh), np.bool_) if is_crowd is None else is_crowd
    return coco_mask.iou(np.nan_to_num(a_xywh), b_xywh, crowds).reshape(len(a_xywh), len(b_xywh))
