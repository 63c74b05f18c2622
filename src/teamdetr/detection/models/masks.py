"""A mask for each query: its embedding times a fine map (as in Mask2Former), read on a grid over its box.

B: images, Q: queries, P: matched pairs, D: width, S: the side of the grid. A small object gets as many points
as a large one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.models.heads import ColumnHead, HeadInputs
from teamdetr.detection.models.layers import MLP
from teamdetr.detection.models.structures import Assignment, Outputs, Targets

_CHANNELS = 16  # of the fine map
_LOSS_WEIGHT = 0.7  # the head learns as fast at any weight; a high one costs the boxes accuracy


@dataclass(frozen=True, kw_only=True)
class MaskParts:
    """Drawing a mask costs more than all of these, so training draws only those of the matched queries."""

    fine: Tensor  # (B, C, h, w)
    embeddings: Tensor  # (B, Q, C)
    shapes: Tensor  # (B, Q, S, S) the logits that each query expects
    boxes: Tensor  # (B, Q, 4) in the padded batch's frame

    def draw(self) -> Tensor:
        """Logits (B, Q, S, S)."""
        whole = (self.embeddings @ self.fine.flatten(2)).float().reshape(-1, 1, *self.fine.shape[2:])
        points = _grid(to_xyxy(self.boxes).flatten(0, 1), self.shapes.shape[-1])
        seen = F.grid_sample(whole, 2 * points - 1, padding_mode="border", align_corners=False)
        return seen.view_as(self.shapes) + self.shapes

    def draw_matched(self, assignment: Assignment, most: int) -> Tensor:
        """As ``draw``, for the last layer's matched queries, of which no image has more than ``most``."""
        is_matched = torch.zeros_like(self.boxes[..., 0])
        is_matched[assignment.index[1][-1], assignment.index[2][-1]] = 1
        queries = is_matched.topk(min(max(most, 1), is_matched.shape[1])).indices
        rows = torch.arange(len(queries), device=queries.device)[:, None], queries
        drawn = MaskParts(
            fine=self.fine, embeddings=self.embeddings[rows], shapes=self.shapes[rows], boxes=self.boxes[rows]
        ).draw()
        return drawn.new_zeros(self.shapes.shape).index_put(rows, drawn)


class MaskHead(ColumnHead):
    """It predicts logits (B, Q, S, S), on a grid that spans each query's box."""

    def __init__(self, config: Any, channels: int) -> None:
        super().__init__()
        width = config.width
        side = config.mask_side
        self.detail = nn.Linear(channels, width)
        self.fine = nn.Linear(width, 4 * _CHANNELS)
        self.norm = nn.LayerNorm(width)
        self.embedding = MLP(width, width, _CHANNELS)
        # What a query expects of its object's shape. It begins as the box, with rounded corners.
        self.shape = nn.Linear(width, side * side)
        nn.init.zeros_(self.shape.weight)
        radii = (2 * _steps(side, self.shape.bias.device) - 1) ** 4
        self.shape.bias.data.copy_(2 * (1.3 - radii[:, None] - radii).flatten())
        self.side = side

    def forward(self, inputs: HeadInputs) -> MaskParts:
        features = inputs.features
        hidden = self.detail(features.permute(0, 2, 3, 1)) + inputs.cells.unflatten(1, features.shape[2:])
        fine = F.pixel_shuffle(self.fine(hidden.relu_()).permute(0, 3, 1, 2), 2)  # twice as high and wide
        content = self.norm(inputs.content)
        shapes = self.shape(content).unflatten(-1, (self.side, self.side))
        return MaskParts(
            fine=fine, embeddings=self.embedding(content), shapes=shapes, boxes=inputs.boxes.detach()
        )

    def predict(self, state: MaskParts) -> Tensor:
        return state.draw()

    def loss(
        self, state: MaskParts, outputs: Outputs, assignment: Assignment, targets: Sequence[Targets]
    ) -> Tensor:
        masks = state.draw_matched(assignment, max(len(t.labels) for t in targets))
        return _LOSS_WEIGHT * mask_loss(masks, outputs.boxes, assignment, targets)


def mask_loss(masks: Tensor, boxes: Tensor, assignment: Assignment, targets: Sequence[Targets]) -> Tensor:
    """Cross-entropy plus Dice at the grid's points, summed over the last layer's pairs that have a mask."""
    (_, images, queries), objects = assignment.index, assignment.objects[-1]
    logits, boxes = masks[images[-1], queries[-1]].float(), boxes[images[-1], queries[-1]].detach()
    grids = torch.cat([t.columns["masks"] for t in targets])[objects]
    frames = torch.cat([t.columns["mask_frames"] for t in targets])[objects]
    start, extent = frames[:, None, None, :2], (frames[:, 2:] - frames[:, :2])[:, None, None]
    has_mask = (extent != 0).all(dim=-1).flatten()

    points = _grid(to_xyxy(boxes), logits.shape[-1]).nan_to_num()  # (P, S, S, 2)
    in_frame = 2 * (points - start) / torch.where(extent != 0, extent, 1) - 1
    wanted = F.grid_sample(grids[:, None] / 255, in_frame, align_corners=False)[:, 0]
    true_box = assignment.boxes[-1][:, None, None]  # a crop may have hidden a part of the mask
    wanted = wanted * ((points - true_box[..., :2]).abs() <= true_box[..., 2:] / 2).all(dim=-1)

    entropy = F.binary_cross_entropy_with_logits(logits, wanted, reduction="none").mean(dim=(1, 2))
    found = logits.sigmoid()
    dice = 1 - (2 * (found * wanted).sum(dim=(1, 2)) + 1) / ((found + wanted).sum(dim=(1, 2)) + 1)
    return ((entropy + dice) * has_mask).sum()


def _grid(boxes_xyxy: Tensor, side: int) -> Tensor:
    """(N, S, S, 2): x and y of the centres of S × S cells that fill each box (N, 4)."""
    steps = _steps(side, boxes_xyxy.device)
    within = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1)
    low, high = boxes_xyxy[:, None, None, :2], boxes_xyxy[:, None, None, 2:]
    return low + within * (high - low)


def _steps(side: int, device: torch.device) -> Tensor:
    return (torch.arange(side, device=device) + 0.5) / side
