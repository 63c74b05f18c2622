"""DINO's decoder (Zhang et al., 2022), single-stage: the anchors are learned, not picked per image."""

import torch
from torch import Tensor, nn

from teamdetr.attention.deformable import DeformableAttention
from teamdetr.detection.models.layers import encode_place
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.decoders.layer import DecoderLayer
from teamdetr.detection.models.paper.decoders.refining import RefiningDecoder
from teamdetr.detection.models.paper.denoising import NoisyCopies
from teamdetr.detection.models.paper.encoders import DeformableEncoder, Memory
from teamdetr.detection.models.structures import AttentionTrace
from teamdetr.detection.teams import Teams


class DinoDecoder(RefiningDecoder):
    def __init__(self, config: DetrConfig, teams: Teams) -> None:
        layout = (config.width, config.heads, DeformableEncoder.levels, config.points)
        layers = (DecoderLayer(config, BoxAttention(*layout)) for _ in range(config.decoder_layers))
        super().__init__(config, teams, nn.ModuleList(layers))
        self.queries = nn.Parameter(nn.init.xavier_uniform_(torch.empty(config.num_queries, config.width)))
        self.labels = nn.Parameter(torch.randn(config.num_classes + 1, config.width))  # the last row is idle

    def first_content(self) -> Tensor:
        return self.queries

    def copy_content(self, copies: NoisyCopies) -> Tensor:
        return copies.content(self.labels)

    def step(
        self, index: int, content: Tensor, reference: Tensor, mask: Tensor | None, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        # (B, Q, K, 4): the boxes as shares of each padded map
        on_maps = reference[:, :, None] * memory.extents.repeat(1, 1, 2)[:, None]
        position = self.position_head(encode_place(on_maps[:, :, 0], self.config.width))
        return self.layers[index](content, position, mask, on_maps, memory, trace)


class BoxAttention(DeformableAttention):
    def forward(  # type: ignore[override]
        self, content: Tensor, position: Tensor, boxes: Tensor, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        query = content + position
        update = super().forward(query, boxes, memory.cells, memory.shapes, memory.padding)
        if not trace:
            return update, None
        points, weights = self.locate(query, boxes, memory.shapes)
        return update, AttentionTrace(points=points.flatten(2, 4), weights=weights.flatten(2) / self.heads)
