"""Telling attention, which has no notion of order, where each token is."""

import math

import torch
from torch import Tensor, nn


def sine(values: Tensor, width: int, temperature: float = 10000.0, scale: float = 2 * math.pi) -> Tensor:
    """Encode each value v as ``width`` numbers, in a new last dimension.

    With θ_i = scale · v / temperature^(2i / width), entry 2i is sin θ_i and entry 2i + 1 is cos θ_i.
    The default scale suits coordinates from 0 to 1.

    >>> sine(torch.tensor([0.0]), width=4)
    tensor([[0., 1., 0., 1.]])
    """
    if width % 2:
        raise ValueError(f"Sines and cosines come in pairs, so the width must be even; got {width}.")
    exponents = torch.arange(0, width, 2, dtype=torch.float32, device=values.device) / width
    angles = (values * scale)[..., None] / temperature**exponents
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


class SinePositions(nn.Module):
    """Fixed positions of a sequence: sin and cos of position / 10000^(2i / width).

    >>> SinePositions(width=2)(torch.zeros(1, 2, 2))
    tensor([[0.0000, 1.0000],
            [0.8415, 0.5403]])
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, tokens: Tensor, start: int = 0) -> Tensor:
        """The positions (S, width) to add to tokens (B, S, width), the first of which is number ``start``."""
        numbers = torch.arange(start, start + tokens.shape[1], dtype=torch.float32, device=tokens.device)
        return sine(numbers, self.width, scale=1.0).to(tokens.dtype)


class LearnedPositions(nn.Module):
    """One trained vector for each of the first ``length`` positions. Called like ``SinePositions``.

    >>> tokens = torch.randn(2, 5, 16)
    >>> (tokens + LearnedPositions(length=100, width=16)(tokens)).shape
    torch.Size([2, 5, 16])
    """

    def __init__(self, length: int, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(length, width))

    def forward(self, tokens: Tensor, start: int = 0) -> Tensor:
        """The positions (S, width) to add to tokens (B, S, width), the first of which is number ``start``."""
        end = start + tokens.shape[1]
        if end > len(self.weight):
            raise ValueError(f"{end} positions are needed, but only {len(self.weight)} were learned.")
        return self.weight[start:end]
