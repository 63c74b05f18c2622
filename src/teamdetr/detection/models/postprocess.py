"""From a model's logits and boxes to ranked detections: no threshold, no clipping, no suppression."""

from dataclasses import dataclass

import torch
from torch import Tensor

from teamdetr.detection.core.boxes import to_xyxy


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """The K best detections of each of B images, the most confident first."""

    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K) class slots
    boxes_xyxy: Tensor  # (B, K, 4) shares of the image's width and height
    queries: Tensor  # (B, K) the query behind each
    masks: Tensor | None = None  # (B, K, S, S) probabilities, on a grid that spans each box


def rank(
    logits: Tensor, boxes: Tensor, keep: int, *, softmax: bool = False, masks: Tensor | None = None
) -> Ranked:
    """The best (query, class) pairs of logits (B, Q, C), so a query may appear several times.

    With ``softmax``, as in DETR, the last slot means "no object" and a query gives only its best class.
    """
    if softmax:
        scores, labels = logits.float().softmax(-1)[..., :-1].max(-1)
        scores, queries = scores.topk(min(keep, scores.shape[1]))
        labels = labels.gather(1, queries)
    else:
        num_queries, num_classes = logits.shape[1:]
        best, pairs = logits.float().flatten(1).topk(min(keep, num_queries * num_classes))
        scores, queries, labels = best.sigmoid(), pairs // num_classes, pairs % num_classes
    boxes_xyxy = torch.gather(to_xyxy(boxes.float()), 1, queries[..., None].expand(-1, -1, 4))
    if masks is not None:
        masks = masks.float().gather(1, queries[..., None, None].expand(-1, -1, *masks.shape[2:])).sigmoid()
    return Ranked(scores=scores, labels=labels, boxes_xyxy=boxes_xyxy, queries=queries, masks=masks)
