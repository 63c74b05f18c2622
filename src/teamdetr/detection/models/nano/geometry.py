"""Boxes relative to other boxes, so that a small object's errors count as much as a large one's."""

import torch
from torch import Tensor

MIN_SIDE = 1e-3


def move(boxes: Tensor, steps: Tensor) -> Tensor:
    """Shift and scale boxes (..., 4) by steps (..., 4), which are in units of each box's own size."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    scaled = size * steps[..., 2:].clamp(-4, 4).exp()
    return torch.cat([centre + steps[..., :2] * size / 2, scaled.clamp(min=MIN_SIDE)], dim=-1)


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows (B, T, D) at index (B, Q), giving (B, Q, D)."""
    return rows.gather(1, index[..., None].expand(-1, -1, rows.shape[-1]))
