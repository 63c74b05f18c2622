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
    intersection, union = _intersection_and_union(a_xyxy, b_xyxy)
    return intersection / (union + eps)


def giou(a_xyxy: Tensor, b_xyxy: Tensor, eps: float = 1e-6) -> Tensor:
    """Generalised IoU (Rezatofighi et al., 2019): IoU less the empty share of the enclosing box."""
    intersection, union = _intersection_and_union(a_xyxy, b_xyxy)
    enclosing = _area(a_xyxy[..., :2].minimum(b_xyxy[..., :2]), a_xyxy[..., 2:].maximum(b_xyxy[..., 2:]))
    return intersection / (union + eps) - (enclosing - union) / (enclosing + eps)


def _intersection_and_union(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    intersection = _area(a[..., :2].maximum(b[..., :2]), a[..., 2:].minimum(b[..., 2:]))
    return intersection, _area(a[..., :2], a[..., 2:]) + _area(b[..., :2], b[..., 2:]) - intersection


def _area(low: Tensor, high: Tensor) -> Tensor:
    width, height = (high - low).clamp(min=0).unbind(-1)
    return width * height
