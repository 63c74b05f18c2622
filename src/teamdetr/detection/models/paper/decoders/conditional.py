"""Conditional DETR's decoder (Meng et al., 2021): each head compares content and position separately."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.attention import attend
from teamdetr.detection.core.boxes import logit
from teamdetr.detection.models.layers import MLP, box_head, class_head, encode_place, xavier
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.decoders.layer import DecoderLayer
from teamdetr.detection.models.paper.encoders import Memory, dense_trace
from teamdetr.detection.models.structures import AttentionTrace, Outputs


class ConditionalDecoder(nn.Module):
    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.queries = nn.Parameter(torch.randn(config.num_queries, width))
        self.layers = conditional_layers(config)
        self.norm = nn.LayerNorm(width)
        self.point_head = MLP(width, width, 2)
        self.spatial_scale = MLP(width, width, width)
        xavier(self)
        self.class_head = class_head(width, config.num_classes)
        self.box_head = box_head(width)

    def forward(self, memory: Memory, trace: bool) -> Outputs:
        position = self.queries[None]
        points = self.point_head(position).float().sigmoid()  # (1, Q, 2), the same in all layers
        place = encode_place(points, self.config.width)
        content = memory.cells.new_zeros(memory.cells.shape[0], *self.queries.shape)
        contents, traces = [], []
        for index, layer in enumerate(self.layers):
            spatial = place * self.spatial_scale(content) if index else place
            content, seen = layer(content, position, None, spatial, memory, trace)
            contents.append(content)
            traces.append(seen)
        normed = self.norm(torch.stack(contents))
        reference = F.pad(logit(points, self.config.logit_eps), (0, 2))  # the size has no reference
        return Outputs(
            layer_logits=self.class_head(normed),
            layer_boxes=(self.box_head(normed) + reference).sigmoid(),
            traces=tuple(traces) if trace else (),
        )


def conditional_layers(config: DetrConfig) -> nn.ModuleList:
    return nn.ModuleList(
        DecoderLayer(config, ConditionalAttention(config, is_first=index == 0), SplitSelfAttention(config))
        for index in range(config.decoder_layers)
    )


class _Attention(nn.Module):
    """The linear maps that the two kinds of attention below have in common."""

    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, config.dropout
        self.query, self.key, self.key_position, self.value, self.output = (
            nn.Linear(config.width, config.width) for _ in range(5)
        )
        nn.init.zeros_(self.output.bias)


class SplitSelfAttention(_Attention):
    """Self-attention in which content and position have linear maps of their own."""

    def __init__(self, config: DetrConfig) -> None:
        super().__init__(config)
        self.query_position = nn.Linear(config.width, config.width)

    def forward(self, content: Tensor, position: Tensor, mask: Tensor | None) -> Tensor:
        q = self.query(content) + self.query_position(position)
        k = self.key(content) + self.key_position(position)
        dropout = self.dropout if self.training else 0.0
        return self.output(attend(q, k, self.value(content), self.heads, mask=mask, dropout=dropout)[0])


class ConditionalAttention(_Attention):
    """score = content query · content key + spatial query · spatial key, with no cross terms."""

    def __init__(self, config: DetrConfig, is_first: bool) -> None:
        super().__init__(config)
        self.query_spatial = nn.Linear(config.width, config.width)
        # The first layer's content says nothing yet, so there positions join the content halves too.
        self.query_position = nn.Linear(config.width, config.width) if is_first else None

    def forward(
        self, content: Tensor, position: Tensor, spatial: Tensor, memory: Memory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        q, k, k_spatial = self.query(content), self.key(memory.cells), self.key_position(memory.position)
        if self.query_position is not None:
            q, k = q + self.query_position(position), k + k_spatial
        q, k = self._side_by_side(q, self.query_spatial(spatial)), self._side_by_side(k, k_spatial)
        dropout = self.dropout if self.training else 0.0
        mixed, weights = attend(
            q, k, self.value(memory.cells), self.heads, memory.padding, dropout=dropout, need_weights=trace
        )
        return self.output(mixed), None if weights is None else dense_trace(weights, memory.shapes[0])

    def _side_by_side(self, content: Tensor, spatial: Tensor) -> Tensor:
        """(B, ·, 2D), in which each head's content channels are followed by its spatial ones."""
        halves = [half.unflatten(-1, (self.heads, -1)) for half in (content, spatial.expand_as(content))]
        return torch.cat(halves, dim=-1).flatten(-2)
