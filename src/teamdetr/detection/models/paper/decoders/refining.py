"""What DAB-DETR, DN-DETR and DINO share: queries are anchor boxes, which each layer refines."""

import torch
from torch import Tensor, nn

from teamdetr.detection.core.boxes import logit
from teamdetr.detection.models.layers import MLP, box_head, class_head, xavier
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.denoising import NoisyCopies
from teamdetr.detection.models.paper.encoders import Memory
from teamdetr.detection.models.structures import AttentionTrace, Outputs
from teamdetr.detection.teams import Teams


class RefiningDecoder(nn.Module):
    """A subclass supplies the queries' first content and the step through one layer."""

    def __init__(self, config: DetrConfig, teams: Teams, layers: nn.ModuleList) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.layers = layers
        self.norm = nn.LayerNorm(width)
        self.position_head = MLP(2 * width, width, width)
        xavier(self)
        self.class_head = class_head(width, config.num_classes)
        self.box_head = box_head(width)
        self.anchors = nn.Parameter(torch.randn(config.num_queries, 4))
        if config.anchor_storage == "box" or config.team.grouping:
            self.set_anchors(teams.initial_anchors())

    def anchor_boxes(self) -> Tensor:
        """A, (Q, 4). Stored as boxes, anchors are used as they are, even outside (0, 1)."""
        return self.anchors if self.config.anchor_storage == "box" else self.anchors.sigmoid()

    @torch.no_grad()
    def set_anchors(self, boxes: Tensor) -> None:
        self.anchors.copy_(boxes if self.config.anchor_storage == "box" else logit(boxes, 1e-6))

    def first_content(self) -> Tensor:
        """Of the ordinary queries: (Q or 1, D)."""
        raise NotImplementedError

    def copy_content(self, copies: NoisyCopies) -> Tensor:
        """Of the denoising queries: (B, S, D)."""
        raise NotImplementedError

    def step(
        self, index: int, content: Tensor, reference: Tensor, mask: Tensor | None, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        """The content after layer ``index``, which looks around the boxes ``reference`` (B, Q, 4)."""
        raise NotImplementedError

    def forward(
        self, memory: Memory, trace: bool, mask: Tensor | None = None, copies: NoisyCopies | None = None
    ) -> Outputs:
        """mask (Q, Q) is the teams', True between queries that must not see each other."""
        anchors, batch = self.anchor_boxes(), memory.cells.shape[0]
        content = self.first_content().expand(batch, len(anchors), -1)
        reference = anchors.expand(batch, -1, -1)
        if copies is not None:
            content = torch.cat([self.copy_content(copies), content], dim=1)
            reference = torch.cat([copies.references(), reference], dim=1)
            mask = copies.attention_mask(len(anchors), mask)

        eps = self.config.logit_eps
        contents, looks, references = [], [], [reference]
        for index in range(len(self.layers)):
            content, look = self.step(index, content, reference, mask, memory, trace)
            contents.append(content)
            looks.append(look)
            if index + 1 < len(self.layers):
                # The box handed on is made from the content before the norm, unlike the box reported.
                references.append((self.box_head(content) + logit(reference, eps)).sigmoid())
                reference = references[-1].detach()

        # These references are not detached: a layer's loss also reaches the layer before it.
        normed = self.norm(torch.stack(contents))
        logits = self.class_head(normed)
        boxes = (self.box_head(normed) + logit(torch.stack(references), eps)).sigmoid()
        denoised = None
        if copies is not None:
            logits, boxes, denoised = copies.split(logits, boxes)
        return Outputs(
            layer_logits=logits,
            layer_boxes=boxes,
            anchors=anchors,
            denoised=denoised,
            looks=tuple(look for look in looks if look is not None),
        )
