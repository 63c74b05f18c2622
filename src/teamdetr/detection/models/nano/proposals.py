"""A proposal from every cell, and the choice of distinct ones as queries. T: cells, P: chosen proposals."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from teamdetr.detection.core.boxes import iou, to_xyxy
from teamdetr.detection.models.nano.pyramid import Memory
from teamdetr.detection.models.pointwise import CellLinear

MIN_SIDE = 1e-3
PRIOR_CELLS = 4  # a cell's prior box is this many cells wide and high
PRIOR_LOGIT = -math.log(99)
_CANDIDATES_PER_QUERY = 4
_SUPPRESSION_ROUNDS = 3


@dataclass(frozen=True, kw_only=True)
class Proposals:
    logits: Tensor  # (B, T, C)
    boxes: Tensor  # (B, T, 4)
    priors: Tensor  # (B, T, 4), centred on the cells


class ProposalHead(nn.Module):
    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.hidden = CellLinear(width, width)
        self.classes = nn.Linear(width, num_classes)
        self.steps = nn.Linear(width, 4)
        nn.init.constant_(self.classes.bias, PRIOR_LOGIT)
        nn.init.zeros_(self.steps.weight)
        nn.init.zeros_(self.steps.bias)

    def forward(self, memory: Memory) -> Proposals:
        priors = torch.cat([_priors(*shape, memory.cells.device) for shape in memory.shapes]) / memory.filled
        hidden = self.hidden(memory.cells).relu_()
        on_padding = (priors[..., :2] > 1).any(dim=-1, keepdim=True)
        logits = self.classes(hidden).float().masked_fill(on_padding, 4 * PRIOR_LOGIT)
        return Proposals(logits=logits, boxes=move(priors, self.steps(hidden).float()), priors=priors)


def _priors(height: int, width: int, device: torch.device) -> Tensor:
    rows, columns = ((torch.arange(n, device=device) + 0.5) / n for n in (height, width))
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    sides = [torch.full_like(x, PRIOR_CELLS / width), torch.full_like(y, PRIOR_CELLS / height)]
    return torch.stack([x, y, *sides], dim=-1).flatten(0, 1)


@torch.no_grad()
def choose_distinct(proposals: Proposals, count: int, max_overlap: float) -> tuple[Tensor, Tensor]:
    """The cells (B, P) of the best proposals that repeat no better one, best first, and their overlap.

    A short run cannot learn to silence duplicates, so it is given none (as in DDQ-DETR). NMS runs
    for all candidates at once, a fixed number of rounds, which keeps the graph static. If too few are
    distinct, suppressed ones fill the list.

    overlap (B, P): each proposal's largest IoU with a better one in the list.
    """
    scores = proposals.logits.amax(dim=-1)
    _, cells = scores.topk(min(_CANDIDATES_PER_QUERY * count, scores.shape[1]))
    corners = to_xyxy(take(proposals.boxes, cells))
    suppresses = (_overlap_with_better(corners) > max_overlap).to(corners.dtype)
    kept = torch.ones_like(corners[..., :1])
    for _ in range(_SUPPRESSION_ROUNDS):
        kept = (suppresses @ kept == 0).to(corners.dtype)
    place = torch.arange(cells.shape[1], device=cells.device)
    _, chosen = (kept[..., 0] * cells.shape[1] - place).topk(min(count, cells.shape[1]))
    if count > cells.shape[1]:  # an image with fewer cells than there are queries
        chosen = chosen[:, torch.arange(count, device=cells.device) % cells.shape[1]]
    return cells.gather(1, chosen), _overlap_with_better(take(corners, chosen)).amax(dim=-1)


def _overlap_with_better(corners: Tensor) -> Tensor:
    return iou(corners[:, :, None], corners[:, None]).tril(-1)


def move(boxes: Tensor, steps: Tensor) -> Tensor:
    """Shift and scale boxes (..., 4) by steps (..., 4), which are in units of each box's own size."""
    centre, size = boxes[..., :2], boxes[..., 2:]
    scaled = size * steps[..., 2:].clamp(-4, 4).exp()
    return torch.cat([centre + steps[..., :2] * size / 2, scaled.clamp(min=MIN_SIDE)], dim=-1)


def take(rows: Tensor, index: Tensor) -> Tensor:
    """rows (B, T, D) at index (B, Q), giving (B, Q, D)."""
    return rows.gather(1, index[..., None].expand(-1, -1, rows.shape[-1]))
