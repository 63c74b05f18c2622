"""Box arithmetic. Boxes lie along the last axis; the other axes broadcast."""

import torch
from torch import Tensor


def to_xyxy(boxes: Tensor) -> Tensor:
    """(cx, cy, w, h) to corners."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return torch.cat([centre - half, centre + half], dim=-1)


def to_cxcywh(boxes_xyxy: Tensor) -> Tensor:
    low, high = boxes_xyxy[..., :2], boxes_xyxy[..., 2:]
    return torch.cat([(low + high) / 2, high - low], dim=-1)


def logit(shares: Tensor, eps: float = 1e-3) -> Tensor:
    """The inverse of the sigmoid, kept finite by ``eps``. Values outside [0, 1] are clipped first."""
    shares = shares.clamp(0, 1)
    return (shares.clamp(min=eps) / (1 - shares).clamp(min=eps)).log()


def iou(a_xyxy: Tensor, b_xyxy: Tensor, eps: float = 1e-6) -> Tensor:
    """Of corresponding boxes; ``iou(a[:, None], b[None])`` gives every pair."""
    intersection, union = _intersection_and_union(_edges(a_xyxy), _edges(b_xyxy))
    return intersection / (union + eps)


def giou(a_xyxy: Tensor, b_xyxy: Tensor, eps: float = 1e-6) -> Tensor:
    """Generalised IoU (Rezatofighi et al., 2019): IoU less the empty share of the enclosing box."""
    a, b = _edges(a_xyxy), _edges(b_xyxy)
    intersection, union = _intersection_and_union(a, b)
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a, b
    enclosing = _area(ax1.minimum(bx1), ay1.minimum(by1), ax2.maximum(bx2), ay2.maximum(by2))
    return intersection / (union + eps) - (enclosing - union) / (enclosing + eps)


def _intersection_and_union(a: tuple[Tensor, ...], b: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a, b
    intersection = _area(ax1.maximum(bx1), ay1.maximum(by1), ax2.minimum(bx2), ay2.minimum(by2))
    return intersection, _area(ax1, ay1, ax2, ay2) + _area(bx1, by1, bx2, by2) - intersection


def _edges(boxes: Tensor) -> tuple[Tensor, ...]:
    """Each edge as a tensor of its own: a CPU is several times slower over an innermost axis of two."""
    return boxes.movedim(boxes.ndim - 1, 0).contiguous().unbind()  # ONNX takes no axis of -1 here


def _area(left: Tensor, top: Tensor, right: Tensor, bottom: Tensor) -> Tensor:
    return (right - left).clamp(min=0) * (bottom - top).clamp(min=0)
