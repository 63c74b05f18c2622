"""The position constraint: a query should predict near its anchor."""

import torch
from torch import Tensor


def position_loss(boxes: Tensor, anchors: Tensor, radius: float = 0.25) -> Tensor:
    """L_pos: the mean distance between predicted centre and anchor centre, over the distances above η.

    boxes is (B, Q, 4), giving a scalar, or (L, B, Q, 4), giving a value per decoder layer; anchors is
    (Q, 4) or (B, Q, 4); radius is η. It is 0 if no query strays. The gradient reaches boxes and anchors.

    Example:
        >>> boxes = torch.tensor([[[0.9, 0.5, 0.1, 0.1], [0.5, 0.6, 0.1, 0.1]]])
        >>> position_loss(boxes, torch.full((2, 4), 0.5))  # only the first strays
        tensor(0.4000)
    """
    squared = (boxes[..., :2].float() - anchors[..., :2].float()).square().sum(-1)
    strays = squared.detach().sqrt() > radius
    # Select before taking the root, whose slope is infinite where a box sits exactly on its anchor.
    distances = torch.where(strays, squared, 1).sqrt() * strays
    return distances.sum((-2, -1)) / strays.sum((-2, -1)).clamp(min=1)
