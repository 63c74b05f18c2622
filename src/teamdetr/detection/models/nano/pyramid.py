"""The encoder: a light convolutional pyramid over the backbone's maps. Maps are (B, H, W, D) inside."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from teamdetr.detection.models.pointwise import CellLinear


@dataclass(frozen=True, kw_only=True)
class Memory:
    cells: Tensor  # (B, T, D)
    shapes: Sequence[tuple[int, int]]  # of the levels
    filled: Tensor  # (B, 1, 4) multiplies an image's box into the padded batch's frame


def fold_finest(maps: Sequence[Tensor]) -> list[Tensor]:
    """Join the stride-4 map to the stride-8 one, 2 × 2 cells to a cell: its detail at less cost."""
    finest, fine, *coarse = maps
    missing = [2 * low - high for low, high in zip(fine.shape[2:], finest.shape[2:], strict=True)]
    if any(missing):
        finest = F.pad(finest, (0, missing[1], 0, missing[0]))
    # F.pixel_unshuffle in two moves of one axis each. ONNX Runtime is several times slower at its single one.
    (batch, _, height, width), channels = fine.shape, finest.shape[1]
    rows = finest.permute(0, 2, 3, 1).reshape(-1, 2, width, 2 * channels)
    blocks = rows.transpose(1, 2).reshape(-1, 4, channels).transpose(1, 2).reshape(batch, height, width, -1)
    return [torch.cat([fine.permute(0, 2, 3, 1), blocks], dim=3).permute(0, 3, 1, 2), *coarse]


class Standardise(nn.Module):
    """A fixed shift and scale for each channel. A backbone's channels differ greatly in both."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))

    def forward(self, maps: Tensor) -> Tensor:
        return (maps - self.mean).mul_(self.scale)

    def fit(self, maps: Tensor) -> None:
        spread, mean = torch.std_mean(maps, dim=(0, 2, 3), correction=0)
        self.mean.copy_(mean[:, None, None])
        # A channel that happens to be silent in these few images must not be amplified without bound.
        self.scale.copy_(1 / (spread + 0.3 * maps.std(correction=0) + 1e-6)[:, None, None])


class Block(nn.Module):
    """A depthwise convolution, then a small network at each cell. No batch statistics are used."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.spatial = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.norm = nn.LayerNorm(width)
        self.expand = CellLinear(width, hidden)
        self.reduce = CellLinear(hidden, width)

    def forward(self, cells: Tensor) -> Tensor:
        mixed = self.spatial(cells.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return cells + self.reduce(self.expand(self.norm(mixed)).relu_())


class Pyramid(nn.Module):
    """Brings the maps to one width and passes context from the coarsest to the finest."""

    def __init__(self, channels: Sequence[int], width: int, depth: int) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(
            nn.Sequential(CellLinear(c, width), nn.LayerNorm(width)) for c in channels
        )
        # The finest map has three quarters of all cells, so its blocks are the narrow ones.
        self.blocks = nn.ModuleList(
            nn.Sequential(*(Block(width, width * (2 if level else 1)) for _ in range(depth)))
            for level in range(len(channels))
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in channels)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        """From maps (B, C, H, W), finest first, to all their cells (B, T, D), each map row by row."""
        levels: list[Tensor] = []
        coarser = None
        for level in reversed(range(len(maps))):
            cells = self.laterals[level](maps[level].permute(0, 2, 3, 1))
            if coarser is not None:
                enlarged = F.interpolate(coarser.permute(0, 3, 1, 2), size=cells.shape[1:3])
                cells = cells + enlarged.permute(0, 2, 3, 1)
            # Flattened before the norm: the other way round, OpenVINO 2026.5 joins the levels wrongly
            # for a fixed batch of one on a processor with AVX-512.
            levels.insert(0, self.norms[level](self.blocks[level](cells).flatten(1, 2)))
            coarser = levels[0].view(-1, *cells.shape[1:])
        return torch.cat(levels, dim=1)
