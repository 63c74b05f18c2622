"""What the heads of rotated boxes and of keypoints share: each reads a map around its query's box.

B: images, M: queries of each that the head runs on, D: width.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional as F

from teamdetr.detection.core.boxes import iou, to_xyxy
from teamdetr.detection.models.heads import HeadInputs
from teamdetr.detection.models.structures import Assignment, Targets

_LEAST_IOU = 0.5  # with a worse box than this, a query practises on the labelled one
_SHAKE = 0.1  # standard deviation of a copy's centre and size, as a share of its size


@dataclass(frozen=True, kw_only=True)
class Regions:
    """Running a head costs more than all of these, so training runs it only on the matched queries."""

    maps: tuple[Tensor, ...]  # (B, C, h, w) each
    content: Tensor  # (B, M, D)
    boxes: Tensor  # (B, M, 4) as shares of their own image
    filled: Tensor  # (B, 1, 2) the share of the maps that each image fills

    @classmethod
    def of(cls, inputs: HeadInputs, content: Tensor, *maps: Tensor) -> "Regions":
        boxes = (inputs.boxes / inputs.filled).detach()
        return cls(maps=maps, content=content, boxes=boxes, filled=inputs.filled[..., :2])

    @property
    def extent(self) -> Tensor:
        """(B, 1, 2): each image's width and height, in units that are the same for both."""
        height, width = self.maps[0].shape[2:]
        return torch.stack([self.filled[..., 0] * width, self.filled[..., 1] * height], dim=-1)

    def read(self, level: int, points: Tensor) -> Tensor:
        """(B, M, P, C) at points (B, M, P, 2), which are shares of their image. Zero outside it."""
        grid = 2 * points * self.filled[:, :, None] - 1
        return F.grid_sample(self.maps[level].float(), grid, align_corners=False).permute(0, 2, 3, 1)

    def matched(
        self, assignment: Assignment, targets: Sequence[Targets], room: int
    ) -> tuple["Regions", Tensor, Tensor]:
        """The last layer's matched queries, and copies with shaken boxes, up to ``room`` in each image.

        Also gives each one's place among the batch's objects (B, M), and its weight (B, M). The weights of
        an object sum to 1. They are 0 where an image with few objects is padded.
        """
        owners = torch.full_like(self.boxes[..., 0], -1, dtype=torch.long)
        owners[assignment.index[1][-1], assignment.index[2][-1]] = assignment.objects[-1]
        most = min(max(1, *(len(t.labels) for t in targets)), owners.shape[1])
        objects, queries = owners.topk(most)
        rows = torch.arange(len(queries), device=queries.device)[:, None], queries
        labelled = of_objects([t.boxes for t in targets], objects)
        found = self.boxes[rows]
        found = torch.where(
            iou(to_xyxy(found), to_xyxy(labelled), 1e-9)[..., None] > _LEAST_IOU, found, labelled
        )

        copies = max(1, min(room // most, 4))
        boxes = torch.cat([found, *(_shaken(labelled) for _ in range(copies - 1))], dim=1)
        chosen = replace(self, content=self.content[rows].repeat(1, copies, 1), boxes=boxes)
        objects = objects.repeat(1, copies)
        return chosen, objects, (objects >= 0) / copies


def of_objects(per_image: Sequence[Tensor], objects: Tensor) -> Tensor:
    """(B, M, ...): the rows that ``Regions.matched`` chose. Padding gets a harmless one."""
    padding = per_image[0].new_full((1, *per_image[0].shape[1:]), 0.5)
    return torch.cat([*per_image, padding])[objects]


def square_grid(side: int, reach: float) -> Tensor:
    """(side², 2): x and y of the centres of the cells of a square from -reach to reach, row by row."""
    steps = ((torch.arange(side) + 0.5) * 2 / side - 1) * reach
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), dim=-1).flatten(0, 1)


def _shaken(boxes: Tensor) -> Tensor:
    noise = _SHAKE * torch.randn_like(boxes)
    sizes = boxes[..., 2:]
    return torch.cat([boxes[..., :2] + noise[..., :2] * sizes / 2, sizes * noise[..., 2:].exp()], dim=-1)
