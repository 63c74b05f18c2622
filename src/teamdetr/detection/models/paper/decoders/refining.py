"""Decoders whose queries are anchor boxes, which each layer refines.

Here are DAB-DETR's (Liu et al., 2022) and DN-DETR's (Li et al., 2022). DINO's builds on the same base.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.core.boxes import logit
from teamdetr.detection.models.layers import MLP, box_head, class_head, encode_place, xavier
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.decoders.conditional import conditional_layers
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
            with torch.random.fork_rng(devices=[]):  # so that a baseline with this seed gets the same weights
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
        contents, traces, references = [], [], [reference]
        for index in range(len(self.layers)):
            content, seen = self.step(index, content, reference, mask, memory, trace)
            contents.append(content)
            traces.append(seen)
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
            traces=tuple(seen for seen in traces if seen is not None),
        )


class DabDecoder(RefiningDecoder):
    """Conditional DETR's layers, with positions rebuilt from the reference box in each."""

    def __init__(self, config: DetrConfig, teams: Teams) -> None:
        super().__init__(config, teams, conditional_layers(config))
        width = config.width
        self.spatial_scale = MLP(width, width, width)
        self.size_head = MLP(width, width, 2)
        xavier(self.spatial_scale)
        xavier(self.size_head)

    def first_content(self) -> Tensor:
        return self.anchors.new_zeros(1, self.config.width)

    def step(
        self, index: int, content: Tensor, reference: Tensor, mask: Tensor | None, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        width = self.config.width
        place = encode_place(reference, width)  # (B, Q, 2D): y, x, w, h
        spatial = place[..., :width] * self.spatial_scale(content) if index else place[..., :width]
        # A larger box flattens the positional attention along its axis: y by h' / h, x by w' / w.
        ratios = self.size_head(content).sigmoid() / reference[..., 2:]
        spatial = (spatial.unflatten(-1, (2, -1)) * ratios.flip(-1)[..., None]).flatten(-2)
        return self.layers[index](content, self.position_head(place), mask, spatial, memory, trace)


class DnDecoder(DabDecoder):
    """Content starts as a label's embedding, and a last channel that is 1 on denoising queries."""

    def __init__(self, config: DetrConfig, teams: Teams) -> None:
        super().__init__(config, teams)
        self.labels = nn.Parameter(torch.randn(config.num_classes + 1, config.width - 1))

    def first_content(self) -> Tensor:
        return F.pad(self.labels[-1:], (0, 1))  # the last row stands for "unknown"

    def copy_content(self, copies: NoisyCopies) -> Tensor:
        return copies.content(F.pad(self.labels, (0, 1), value=1))
