"""Non-maximum suppression (NMS), and the IoU of boxes as NumPy arrays."""

import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import NDArray

from teamdetr.detection.core.instances import Instances

_ROWS_AT_ONCE = 256  # tiles give too many detections to compare all pairs in one array


def nms(found: Instances, iou: float | None) -> NDArray[np.int64]:
    """The rows that greedy NMS keeps within each class, in their order."""
    if iou is None or iou >= 1:
        return np.arange(len(found))
    assert found.scores is not None
    order = np.argsort(-found.scores, kind="stable")
    boxes = to_xywh(found.boxes_xyxy[order])
    _, labels = np.unique(found.labels[order], return_inverse=True)
    is_kept = np.ones(len(found), np.bool_)
    for start in range(0, len(found), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        overlaps = (pairwise_iou(boxes[rows], boxes[start:]) > iou) & (labels[rows, None] == labels[start:])
        duplicates = np.triu(overlaps, 1)
        for row in np.flatnonzero(duplicates.any(axis=1)):
            if is_kept[start + row]:
                is_kept[start:] &= ~duplicates[row]
    return np.sort(order[is_kept])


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
