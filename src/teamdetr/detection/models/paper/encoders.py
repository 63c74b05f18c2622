"""From the backbone's maps to the memory that a decoder reads. B: images, T: cells, D: width, K: levels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.attention import EncoderLayer, FeedForward
from teamdetr.attention.deformable import DeformableAttention
from teamdetr.detection.models.layers import MLP, AddNorm, encode_place, projection, xavier
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.structures import AttentionTrace


@dataclass(frozen=True, kw_only=True)
class Memory:
    cells: Tensor  # (B, T, D): each level's map row by row, the finest first
    position: Tensor  # (B or 1, T, D)
    padding: Tensor | None  # (B, T), True on padding
    shapes: Sequence[tuple[int, int]]  # each level's height and width
    extents: Tensor  # (B or 1, K, 2): the share of each level's width and height that is not padding


class DenseEncoder(nn.Module):
    """DETR's: self-attention among all cells of the last map. DAB-DETR scales positions by content."""

    def __init__(self, config: DetrConfig, channels: Sequence[int]) -> None:
        super().__init__()
        width = config.width
        self.temperature = config.temperature
        self.projection = nn.Conv2d(channels[0], width, 1)
        self.layers = nn.ModuleList(
            EncoderLayer(width, config.heads, config.ffn_width, config.activation, config.dropout)
            for _ in range(config.encoder_layers)
        )
        self.position_scale = MLP(width, width, width) if config.family in ("dab", "dn") else None
        xavier(self)

    def forward(self, maps: Sequence[Tensor], padding: Tensor | None) -> Memory:
        memory = flatten_maps([self.projection(maps[0])], padding, self.temperature)
        x, position = memory.cells, memory.position
        for layer in self.layers:
            scaled = position if self.position_scale is None else position * self.position_scale(x)
            x, _ = layer(x, scaled, memory.padding)
        return replace(memory, cells=x)

    @torch.no_grad()
    def start_as_detr(self) -> None:
        """Make DAB-DETR's additions neutral, so that with DETR's weights this computes what DETR's does."""
        if self.position_scale is not None:
            weight, bias = self.position_scale.layers[-1].parameters()
            weight.zero_()
            bias.fill_(1)
        for module in self.modules():
            if isinstance(module, nn.PReLU):
                module.weight.zero_()


class DeformableEncoder(nn.Module):
    """DINO's: three maps and a coarser fourth, each cell reading a few points of every level."""

    strides = (8, 16, 32)
    levels = 4

    def __init__(self, config: DetrConfig, channels: Sequence[int]) -> None:
        super().__init__()
        self.temperature = config.temperature
        self.projections = nn.ModuleList(projection(count, config.width) for count in channels)
        self.projections.append(projection(channels[-1], config.width, kernel=3, stride=2))
        self.level_positions = nn.Parameter(torch.randn(self.levels, config.width))
        self.layers = nn.ModuleList(DeformableEncoderLayer(config) for _ in range(config.encoder_layers))
        xavier(self)

    def forward(self, maps: Sequence[Tensor], padding: Tensor | None) -> Memory:
        maps = [project(map_) for project, map_ in zip(self.projections, [*maps, maps[-1]], strict=True)]
        memory = flatten_maps(maps, padding, self.temperature)
        levels, centres = [], []
        for level, shape in enumerate(memory.shapes):
            levels.append(self.level_positions[level].expand(shape[0] * shape[1], -1))
            centres.append(cell_centres(shape, memory.cells.device) / memory.extents[:, level, None])
        position = memory.position + torch.cat(levels)
        reference = torch.cat(centres, dim=1)[:, :, None] * memory.extents[:, None]  # (B, T, K, 2)
        x = memory.cells
        for layer in self.layers:
            x = layer(x, position, reference, memory)
        return replace(memory, cells=x)


class DeformableEncoderLayer(nn.Module):
    def __init__(self, config: DetrConfig) -> None:
        super().__init__()
        width = config.width
        self.attention = DeformableAttention(width, config.heads, DeformableEncoder.levels, config.points)
        self.norm1 = AddNorm(width, config.dropout)
        self.feed_forward = FeedForward(width, config.ffn_width, config.activation, config.dropout)
        self.norm2 = AddNorm(width, config.dropout)

    def forward(self, x: Tensor, position: Tensor, reference: Tensor, memory: Memory) -> Tensor:
        x = self.norm1(x, self.attention(x + position, reference, x, memory.shapes, memory.padding))
        return self.norm2(x, self.feed_forward(x))


def flatten_maps(maps: Sequence[Tensor], padding: Tensor | None, temperature: float) -> Memory:
    """Maps (B, D, height, width) as one sequence of cells, with their sine positions and padding."""
    masks = [shrink_padding(padding, map_) for map_ in maps]
    positions, extents = [], []
    for mask in masks:
        is_image = (~mask).float()
        x, y = is_image.cumsum(2), is_image.cumsum(1)
        shares = torch.stack([x / (x[:, :, -1:] + 1e-6), y / (y[:, -1:] + 1e-6)], dim=-1)
        positions.append(encode_place(shares.flatten(1, 2), maps[0].shape[1], temperature))
        extents.append(torch.stack([is_image[:, 0].mean(1), is_image[:, :, 0].mean(1)], dim=-1))
    return Memory(
        cells=torch.cat([map_.flatten(2).transpose(1, 2) for map_ in maps], dim=1),
        position=torch.cat(positions, dim=1),
        padding=None if padding is None else torch.cat([mask.flatten(1) for mask in masks], dim=1),
        shapes=[(map_.shape[2], map_.shape[3]) for map_ in maps],
        extents=torch.stack(extents, dim=1),
    )


def shrink_padding(padding: Tensor | None, map_: Tensor) -> Tensor:
    """The padding mask at a map's size, by nearest neighbour. With no padding, one mask serves all images."""
    if padding is None:
        return torch.zeros(1, *map_.shape[2:], dtype=torch.bool, device=map_.device)
    return F.interpolate(padding[:, None].float(), size=map_.shape[2:])[:, 0].bool()


def cell_centres(shape: tuple[int, int], device: torch.device) -> Tensor:
    """(height · width, 2): x and y of every cell, as shares of the map."""
    y, x = ((torch.arange(side, device=device) + 0.5) / side for side in shape)
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=-1).flatten(0, 1)


def dense_trace(weights: Tensor, shape: tuple[int, int]) -> AttentionTrace:
    """From attention weights (B, heads, Q, cells) over one map."""
    weights = weights.mean(1)
    points = cell_centres(shape, weights.device).expand(*weights.shape, 2)
    return AttentionTrace(points=points, weights=weights, grid=shape)
