"""Anchor DETR (Wang et al., 2022): queries are points, and attention is a product of rows and columns.

Its encoder is here too, since it is made of the same attention and shares a network with the decoder.
H and W are the map's height and width.
"""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.attention import FeedForward, sine
from teamdetr.detection.core.boxes import logit
from teamdetr.detection.models.layers import MLP, AddNorm, box_head, class_head, encode_place, projection
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.decoders.layer import DecoderLayer
from teamdetr.detection.models.paper.encoders import dense_trace, shrink_padding
from teamdetr.detection.models.structures import AttentionTrace, Outputs


@dataclass(frozen=True, kw_only=True)
class GridMemory:
    grid: Tensor  # (B, H, W, D)
    is_padding: Tensor  # (B or 1, H, W)
    columns: Tensor  # (B or 1, W, D) the position of each column
    rows: Tensor  # (B or 1, H, D)
    encode: Callable[[Tensor], Tensor]  # from a coordinate to such a position


class RowColumnAttention(nn.Module):
    """The weight of cell (i, j) is that of row i times that of column j."""

    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.heads = config.heads
        self.dropout = nn.Dropout(config.dropout)
        self.query_x, self.query_y, self.key_x, self.key_y, self.value, self.output = (
            nn.Linear(config.width, config.width) for _ in range(6)
        )
        for linear in (self.query_x, self.query_y, self.key_x, self.key_y, self.value):
            nn.init.xavier_uniform_(linear.weight, gain=math.sqrt(1 / 3))  # as one (5D, D) matrix
            nn.init.zeros_(linear.bias)
        nn.init.zeros_(self.output.bias)

    def forward(
        self, content: Tensor, _position: Tensor | None, x: Tensor, y: Tensor, memory: GridMemory, trace: bool
    ) -> tuple[Tensor, AttentionTrace | None]:
        """content is (B, Q, D); x and y, (B or 1, Q, D), are the positions of each query's coordinates."""
        grid, is_padding = memory.grid, memory.is_padding
        # Keys are means over whole columns and rows, padded cells included, as published.
        keys_x, keys_y = self.key_x(grid.mean(1) + memory.columns), self.key_y(grid.mean(2) + memory.rows)
        of_columns = self._weigh(self.query_x(content + x), keys_x, is_padding[:, 0])
        of_rows = self._weigh(self.query_y(content + y), keys_y, is_padding[:, :, 0])
        weights = (of_rows[..., None] * of_columns[..., None, :]).flatten(-2)  # (B, heads, Q, H·W)
        mixed = weights @ self._split(self.value(grid.flatten(1, 2)))
        seen = dense_trace(weights, (grid.shape[1], grid.shape[2])) if trace else None
        return self.output(mixed.transpose(1, 2).flatten(2)), seen

    def _weigh(self, queries: Tensor, keys: Tensor, is_padding: Tensor) -> Tensor:
        q, k = self._split(queries), self._split(keys)
        scores = q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1])
        return self.dropout(scores.masked_fill(is_padding[:, None, None], -torch.inf).softmax(-1))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class RowColumnEncoderLayer(nn.Module):
    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.attention = RowColumnAttention(config)
        self.norm1 = AddNorm(config.width, config.dropout)
        self.feed_forward = FeedForward(config.width, config.ffn_width, config.activation, config.dropout)
        self.norm2 = AddNorm(config.width, config.dropout)

    def forward(self, memory: GridMemory) -> GridMemory:
        cells = memory.grid.flatten(1, 2)
        x, y = torch.broadcast_tensors(memory.columns[:, None], memory.rows[:, :, None])
        update, _ = self.attention(cells, None, x.flatten(1, 2), y.flatten(1, 2), memory, False)
        cells = self.norm1(cells, update)
        return replace(memory, grid=self.norm2(cells, self.feed_forward(cells)).view_as(memory.grid))


class RowColumnEncoder(nn.Module):
    def __init__(self, config: DetrConfig, channels: Sequence[int]) -> None:
        super().__init__()
        self.width = config.width
        self.projection = projection(channels[0], self.width)
        self.coordinate_head = MLP(self.width, self.width, self.width)
        self.layers = _equal_copies(RowColumnEncoderLayer(config), config.encoder_layers)

    def encode(self, coordinates: Tensor) -> Tensor:
        return self.coordinate_head(sine(coordinates, self.width))

    def forward(self, maps: Sequence[Tensor], padding: Tensor | None) -> GridMemory:
        is_padding = shrink_padding(padding, maps[0])
        counts = [(~line).float().cumsum(1) for line in (is_padding[:, 0], is_padding[:, :, 0])]
        columns, rows = (self.encode((count - 0.5) / count[:, -1:]) for count in counts)
        grid = self.projection(maps[0]).permute(0, 2, 3, 1)
        memory = GridMemory(grid=grid, is_padding=is_padding, columns=columns, rows=rows, encode=self.encode)
        for layer in self.layers:
            memory = layer(memory)
        return memory


class AnchorDecoder(nn.Module):
    """Query ``a · points + i`` starts with pattern a as its content, at point i."""

    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        self.config = config
        width = config.width
        self.points = nn.Parameter(torch.rand(config.num_queries // config.patterns, 2))
        self.patterns = nn.Parameter(torch.randn(config.patterns, width))
        self.position_head = MLP(width, width, width)
        layer = DecoderLayer(config, RowColumnAttention(config))
        # Only the input maps of attention start Xavier here.
        nn.init.kaiming_uniform_(layer.get_parameter("self_attention.output.weight"), a=math.sqrt(5))
        self.layers = _equal_copies(layer, config.decoder_layers)
        self.class_head = class_head(width, config.num_classes)
        self.box_head = box_head(width, size_bias=-2.0)

    def forward(self, memory: GridMemory, trace: bool) -> Outputs:
        points = self.points.repeat(len(self.patterns), 1)[None]  # (1, Q, 2)
        position = self.position_head(encode_place(points, self.config.width))
        x, y = memory.encode(points).unbind(-2)
        content = self.patterns[:, None].expand(memory.grid.shape[0], -1, len(self.points), -1).flatten(1, 2)
        contents, traces = [], []
        for layer in self.layers:
            content, seen = layer(content, position, None, x, y, memory, trace)
            contents.append(content)
            traces.append(seen)
        stacked = torch.stack(contents)  # there is no final norm
        reference = F.pad(logit(points, self.config.logit_eps), (0, 2))
        return Outputs(
            layer_logits=self.class_head(stacked),
            layer_boxes=(self.box_head(stacked) + reference).sigmoid(),
            traces=tuple(traces) if trace else (),
        )


def _equal_copies(layer: nn.Module, count: int) -> nn.ModuleList:
    return nn.ModuleList(copy.deepcopy(layer) for _ in range(count))
