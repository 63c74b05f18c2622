"""DETR's decoder (Carion et al., 2020): a query is a learned vector."""

import torch
from torch import Tensor, nn

from teamdetr.attention import MultiHeadAttention
from teamdetr.detection.models.layers import MLP, xavier
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.decoders.layer import DecoderLayer
from teamdetr.detection.models.paper.encoders import Memory, dense_trace
from teamdetr.detection.models.structures import AttentionTrace, Outputs


class PlainDecoder(nn.Module):
    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        width = config.width
        self.queries = nn.Parameter(torch.randn(config.num_queries, width))
        self.layers = nn.ModuleList(
            DecoderLayer(config, CrossAttention(width, config.heads, config.dropout))
            for _ in range(config.decoder_layers)
        )
        self.norm = nn.LayerNorm(width)
        xavier(self)
        self.class_head = nn.Linear(width, config.num_classes + 1)  # the last slot is "no object"
        self.box_head = MLP(width, width, width, 4)

    def forward(self, memory: Memory, trace: bool) -> Outputs:
        content = memory.cells.new_zeros(memory.cells.shape[0], *self.queries.shape)
        contents, traces = [], []
        for layer in self.layers:
            content, seen = layer(content, self.queries, None, memory, trace)
            contents.append(content)
            traces.append(seen)
        normed = self.norm(torch.stack(contents))
        return Outputs(
            layer_logits=self.class_head(normed),
            layer_boxes=self.box_head(normed).float().sigmoid(),
            traces=tuple(traces) if trace else (),
        )


class CrossAttention(MultiHeadAttention):
    def forward(  # type: ignore[override]
        self, content: Tensor, position: Tensor, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        keys = memory.cells + memory.position
        update, weights = super().forward(
            content + position, keys, memory.cells, memory.padding, need_weights=trace
        )
        return update, None if weights is None else dense_trace(weights, memory.shapes[0])
