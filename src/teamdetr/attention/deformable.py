"""Multi-scale deformable attention (Zhu et al., 2021), with no compiled operator.

B: batch, Q: queries, T: cells of all levels, D: width, H: heads, K: levels, P: points per head and level.
Positions are (x, y), as shares of a level's width and height.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class DeformableAttention(nn.Module):
    """Each query reads a few points near its reference, where ordinary attention reads every cell.

    ``width`` is that of queries and cells. Each of the ``heads`` reads ``points`` places on each of the
    ``levels`` feature maps.

    >>> attention = DeformableAttention(width=16, heads=2, levels=2)
    >>> queries, centres = torch.randn(1, 3, 16), torch.rand(1, 3, 1, 2)
    >>> attention(queries, centres, torch.randn(1, 8 * 8 + 4 * 4, 16), [(8, 8), (4, 4)]).shape
    torch.Size([1, 3, 16])
    """

    def __init__(self, width: int, heads: int, levels: int, points: int = 4) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"The width ({width}) must be a multiple of the number of heads ({heads}).")
        self.heads, self.levels, self.points = heads, levels, points
        self.offsets = nn.Linear(width, heads * levels * points * 2)
        self.weights = nn.Linear(width, heads * levels * points)
        self.value = nn.Linear(width, width)
        self.out = nn.Linear(width, width)
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Equal weights on points that fan out from the reference, in one direction per head."""
        for projection in (self.value, self.out):
            nn.init.xavier_uniform_(projection.weight)
            projection.bias.zero_()
        for tensor in (self.weights.weight, self.weights.bias, self.offsets.weight):
            tensor.zero_()
        angles = torch.arange(self.heads) * (2 * math.pi / self.heads)
        directions = torch.stack([angles.cos(), angles.sin()], dim=-1)
        directions /= directions.abs().amax(dim=-1, keepdim=True)
        fan = directions[:, None, None] * torch.arange(1, self.points + 1)[:, None]  # (H, 1, P, 2)
        self.offsets.bias.copy_(fan.expand(-1, self.levels, -1, -1).flatten())

    def forward(
        self,
        query: Tensor,
        reference: Tensor,
        cells: Tensor,
        shapes: Sequence[tuple[int, int]],
        is_padding: Tensor | None = None,
    ) -> Tensor:
        """query is (B, Q, D), and so is the result. For ``reference``, see ``locate``.

        cells is (B, T, D): the levels' maps, each flattened row by row; shapes gives their (height, width).
        is_padding is (B, T), True on cells that must read as zero.
        """
        values = self.value(cells)
        if is_padding is not None:
            values = values.masked_fill(is_padding[..., None], 0)
        locations, weights = self.locate(query, reference, shapes)
        return self.out(sample(values.unflatten(-1, (self.heads, -1)), shapes, locations, weights))

    def locate(
        self, query: Tensor, reference: Tensor, shapes: Sequence[tuple[int, int]]
    ) -> tuple[Tensor, Tensor]:
        """Where each query looks, (B, Q, H, K, P, 2), and how much, (B, Q, H, K, P), summing to 1 per head.

        reference holds points (B, Q, K, 2) or boxes (B, Q, K, 4); its level axis may have length 1.
        Offsets from a point are counted in cells. From a box, P of them reach its edge.
        """
        layout = (self.heads, self.levels, self.points)
        offsets = self.offsets(query).unflatten(-1, (*layout, 2))
        weights = self.weights(query).unflatten(-1, (self.heads, -1)).softmax(-1).unflatten(-1, layout[1:])
        reference = reference[:, :, None, :, None]
        if reference.shape[-1] == 4:
            unit = reference[..., 2:] / (2 * self.points)
        else:
            ones = reference.new_ones(())
            unit = torch.stack([torch.stack([ones / w, ones / h]) for h, w in shapes])[:, None]
        return reference[..., :2] + offsets * unit, weights


def sample(values: Tensor, shapes: Sequence[tuple[int, int]], locations: Tensor, weights: Tensor) -> Tensor:
    """The weighted sum (B, Q, D) of bilinear samples of values (B, T, H, D / H); zero outside the maps."""
    heads = values.shape[2]
    maps = values.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], dim=-1)
    grids = (2 * locations - 1).permute(3, 0, 2, 4, 1, 5).flatten(1, 2)  # (K, B·H, P, Q, 2)
    weights = weights.permute(3, 0, 2, 4, 1).flatten(1, 2)[:, :, None]  # (K, B·H, 1, P, Q)
    levels = [
        (F.grid_sample(level.unflatten(-1, shape), grid, align_corners=False) * weight).sum(2)
        for level, shape, grid, weight in zip(maps, shapes, grids, weights, strict=True)
    ]
    total = sum(levels[1:], levels[0])  # (B·H, D / H, Q)
    return total.unflatten(0, (-1, heads)).flatten(1, 2).transpose(1, 2)
