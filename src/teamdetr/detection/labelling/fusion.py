"""Two detectors as one, by weighted boxes fusion (Solovyev et al., 2021)."""

import numpy as np

from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.inference.detections import Detections

_SAME_OBJECT = 0.55  # IoU
_MOST_DETECTIONS = 300  # of each source


def fuse(first: Detections, second: Detections) -> Detections:
    """One box for each object, between the best that each source has for it.

    Its score is the square of the mean of the scores' roots: what only one source sees keeps a quarter.
    """
    first, second = first[:_MOST_DETECTIONS], second[:_MOST_DETECTIONS]
    boxes, scores, labels = (
        np.concatenate([getattr(first, name), getattr(second, name)])
        for name in ("boxes_xyxy", "scores", "labels")
    )
    is_first = np.arange(len(scores)) < len(first)
    together = (pairwise_iou(to_xywh(boxes), to_xywh(boxes)) > _SAME_OBJECT) & (labels[:, None] == labels)
    is_free = scores > 0
    weights = []  # of all the boxes, for each object
    for row in np.argsort(-scores, kind="stable"):
        if is_free[row]:
            others = scores * (together[row] & is_free & (is_first != is_first[row]))
            weight = np.zeros_like(scores)
            weight[others.argmax()], weight[row] = others.max(), scores[row]
            weights.append(weight)
            is_free &= ~together[row]
    if not weights:
        return first[:0]
    votes = np.stack(weights)
    fused = Detections(
        boxes_xyxy=votes @ boxes / votes.sum(axis=1, keepdims=True),
        scores=(np.sqrt(votes).sum(axis=1) / 2) ** 2,
        labels=labels[votes.argmax(axis=1)],
        width=first.width,
        height=first.height,
    )
    return fused[np.argsort(-fused.scores, kind="stable")]
