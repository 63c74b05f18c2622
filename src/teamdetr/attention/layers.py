"""The Transformer's feed-forward and encoder layers. B: batch, S: tokens, D: width, H: heads."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from teamdetr.attention.dot_product import MultiHeadAttention

Activation = Literal["relu", "prelu", "gelu"]

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {"relu": nn.ReLU, "prelu": nn.PReLU, "gelu": nn.GELU}


class Dropout(nn.Dropout):
    """``nn.Dropout``, at about half the cost on a CPU, where drawing the mask is most of the work.

    Each 64-bit draw decides four entries, so the rate is rounded to a multiple of 2^-16.
    """

    def forward(self, x: Tensor) -> Tensor:
        dropped = round(self.p * 2**16)
        if not (self.training and x.is_cpu and 0 < dropped < 2**16):
            return super().forward(x)
        draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
        kept = draws.view(torch.int16)[: x.numel()].view(x.shape) >= dropped - 2**15
        return x * kept.to(x.dtype).mul_(2**16 / (2**16 - dropped))


class FeedForward(nn.Module):
    """linear2(dropout(activation(linear1(x)))), at each position alone.

    x has ``width`` channels, and ``hidden`` between the two maps. ``activation`` is relu, prelu or gelu.

    >>> import torch
    >>> FeedForward(width=16, hidden=64, activation="gelu")(torch.randn(2, 5, 16)).shape
    torch.Size([2, 5, 16])
    """

    def __init__(
        self, width: int, hidden: int, activation: Activation = "relu", dropout: float = 0.0
    ) -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise ValueError(f"activation must be one of {', '.join(_ACTIVATIONS)}; got '{activation}'.")
        self.linear1 = nn.Linear(width, hidden)
        self.activation = _ACTIVATIONS[activation]()
        self.dropout = Dropout(dropout)
        self.linear2 = nn.Linear(hidden, width)

    def forward(self, x: Tensor) -> Tensor:
        """x is (..., D), and so is the result."""
        return self.linear2(self.dropout(self.activation(self.linear1(x))))


class EncoderLayer(nn.Module):
    """Self-attention, then feed-forward. Each is x ← norm(x + f(x)), or x ← x + f(norm(x)) if pre-norm.

    ``dropout`` acts on each f before the sum. ``inner_dropout`` acts on the attention weights and after
    the activation; it equals ``dropout`` unless given.

    ``width`` and ``heads`` are those of ``MultiHeadAttention``; ``hidden`` and ``activation`` are those of
    ``FeedForward``.

    >>> import torch
    >>> tokens, _ = EncoderLayer(width=16, heads=4, hidden=64, pre_norm=True)(torch.randn(2, 5, 16))
    >>> tokens.shape
    torch.Size([2, 5, 16])
    """

    def __init__(
        self,
        width: int,
        heads: int,
        hidden: int,
        activation: Activation = "relu",
        dropout: float = 0.0,
        *,
        inner_dropout: float | None = None,
        pre_norm: bool = False,
    ) -> None:
        super().__init__()
        inner_dropout = dropout if inner_dropout is None else inner_dropout
        self.pre_norm = pre_norm
        self.attention = MultiHeadAttention(width, heads, inner_dropout)
        self.norm1 = nn.LayerNorm(width)
        self.feed_forward = FeedForward(width, hidden, activation, inner_dropout)
        self.norm2 = nn.LayerNorm(width)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        position: Tensor | None = None,
        padding: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        need_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Returns the new tokens (B, S, D) and, if asked for, the weights (B, H, S, S).

        position is added to the queries and keys, not to the values. padding is (B, S) and mask is
        (S, S) or (B, S, S), True where excluded.
        """
        values = self.norm1(x) if self.pre_norm else x
        placed = values if position is None else values + position
        mixed, weights = self.attention(placed, placed, values, padding, mask, need_weights=need_weights)
        x = x + self.dropout(mixed)
        if self.pre_norm:
            return x + self.dropout(self.feed_forward(self.norm2(x))), weights
        x = self.norm1(x)
        return self.norm2(x + self.dropout(self.feed_forward(x))), weights
