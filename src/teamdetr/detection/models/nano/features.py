"""The maps that the trained part of the model reads, at strides 8, 16 and 32."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def fold_finest(maps: Sequence[Tensor]) -> list[Tensor]:
    """Join the stride-4 map to the stride-8 one, 2 × 2 cells to a cell: its detail at less cost."""
    finest, fine, *coarse = maps
    missing = [2 * low - high for low, high in zip(fine.shape[2:], finest.shape[2:], strict=True)]
    if any(missing):
        finest = F.pad(finest, (0, missing[1], 0, missing[0]))
    return [torch.cat([fine, F.pixel_unshuffle(finest, 2)], dim=1), *coarse]


class Standardise(nn.Module):
    """A fixed shift and scale for each channel. A backbone's channels differ greatly in both."""

    mean: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1, 1))
        self.register_buffer("scale", torch.ones(channels, 1, 1))

    def forward(self, maps: Tensor) -> Tensor:
        return (maps - self.mean) * self.scale

    def fit(self, maps: Tensor) -> None:
        spread, mean = torch.std_mean(maps, dim=(0, 2, 3), correction=0)
        self.mean.copy_(mean[:, None, None])
        # A channel that happens to be silent in these few images must not be amplified without bound.
        self.scale.copy_(1 / (spread + 0.3 * maps.std(correction=0) + 1e-6)[:, None, None])
