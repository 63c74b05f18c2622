"""Scaled dot-product and multi-head attention (Vaswani et al., 2017).

B: batch, Q: queries, S: keys, H: heads, D: width. In every mask, True means "excluded".
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def attend(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    heads: int,
    padding: Tensor | None = None,
    mask: Tensor | None = None,
    dropout: float = 0.0,
    need_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """softmax(q kᵀ / √d) v in each head, with no projections; d is the width of one head of q.

    q is (B, Q, D), k is (B, S, D) and v is (B, S, Dv); head m owns the m-th slice of the channels.
    padding is (B, S) and mask is (Q, S) or (B, Q, S). dropout is applied as given: pass 0 in evaluation.
    Returns the mix (B, Q, Dv) and, if asked for, the weights before dropout (B, H, Q, S).
    A query whose keys are all excluded gets zeros.

    >>> values = torch.tensor([[[1.0], [3.0], [100.0]]])
    >>> padding = torch.tensor([[False, False, True]])
    >>> attend(torch.zeros(1, 1, 4), torch.randn(1, 3, 4), values, heads=1, padding=padding)[0]
    tensor([[[2.]]])
    """
    q, k, v = (x.unflatten(-1, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    excluded = None if mask is None else mask.unsqueeze(-3)
    if padding is not None:
        excluded = padding[:, None, None] if excluded is None else excluded | padding[:, None, None]

    weights = None
    if need_weights:
        weights = masked_softmax(q @ k.transpose(-1, -2) / math.sqrt(q.shape[-1]), excluded)
    if weights is not None and (dropout or weights.requires_grad):
        mixed = F.dropout(weights, dropout) @ v
    else:  # also beside the weights, so that looking at them does not change how a prediction is rounded
        # The fused kernels want masks of two or four dimensions.
        allowed = None if excluded is None else ~(excluded[0] if excluded.ndim == 3 else excluded)
        mixed = F.scaled_dot_product_attention(q, k, v, attn_mask=allowed, dropout_p=dropout)
    return mixed.transpose(1, 2).flatten(2), weights


def masked_softmax(scores: Tensor, excluded: Tensor | None) -> Tensor:
    """Softmax over the last dimension. Excluded entries get exactly 0, even if they are the whole row."""
    if excluded is None:
        return scores.softmax(dim=-1)
    lowest = torch.finfo(scores.dtype).min
    return scores.masked_fill(excluded, lowest).softmax(dim=-1).masked_fill(excluded, 0.0)


def causal_mask(length: int, device: torch.device | None = None) -> Tensor:
    """The (length, length) mask, on ``device``, that hides later positions from each query.

    >>> causal_mask(3).int().tolist()
    [[0, 1, 1], [0, 0, 1], [0, 0, 0]]
    """
    return torch.ones(length, length, dtype=torch.bool, device=device).triu(1)


@dataclass
class KeyValueCache:
    """The projected keys and values, (B, S, D), that one attention layer has seen while decoding.

    >>> attention, cache = MultiHeadAttention(width=8, heads=2), KeyValueCache()
    >>> for token in torch.randn(3, 1, 1, 8):
    ...     mix, _ = attention(token, token, token, cache=cache)
    >>> cache.keys.shape
    torch.Size([1, 3, 8])
    """

    keys: Tensor | None = None
    values: Tensor | None = None

    def append(self, keys: Tensor, values: Tensor) -> None:
        """Add the ``keys`` and ``values``, (B, new tokens, D), after those that it holds."""
        self.keys = keys if self.keys is None else torch.cat([self.keys, keys], dim=1)
        self.values = values if self.values is None else torch.cat([self.values, values], dim=1)

    def select(self, rows: Tensor) -> None:
        """Keep these rows of the batch, in this order."""
        if self.keys is not None and self.values is not None:
            self.keys, self.values = self.keys.index_select(0, rows), self.values.index_select(0, rows)


class MultiHeadAttention(nn.Module):
    """``attend`` between four linear maps: ``query``, ``key``, ``value`` and ``output``.

    ``width`` must be a multiple of ``heads``. ``dropout`` acts on the attention weights in training.

    >>> x = torch.randn(2, 5, 16)
    >>> mix, weights = MultiHeadAttention(16, heads=4)(x, x, x, mask=causal_mask(5), need_weights=True)
    >>> mix.shape, weights.shape
    (torch.Size([2, 5, 16]), torch.Size([2, 4, 5, 5]))
    """

    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        if heads < 1 or width % heads:
            raise ValueError(f"The width, {width}, must be a multiple of the number of heads, {heads}.")
        self.heads = heads
        self.dropout = dropout
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Xavier uniform, the three input maps counting as one (3D, D) matrix; biases are zero."""
        for linear in (self.query, self.key, self.value):
            nn.init.xavier_uniform_(linear.weight, gain=math.sqrt(0.5))
            nn.init.zeros_(linear.bias)
        nn.init.xavier_uniform_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None,
        value: Tensor | None,
        padding: Tensor | None = None,
        mask: Tensor | None = None,
        *,
        cache: KeyValueCache | None = None,
        need_weights: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """Shapes and results are those of ``attend``.

        With a cache, key and value are appended to it and the query sees all that it holds;
        they may be None, to add nothing.
        """
        seen = KeyValueCache() if cache is None else cache
        if key is not None and value is not None:
            seen.append(self.key(key), self.value(value))
        if seen.keys is None or seen.values is None:
            raise ValueError("There is nothing to attend to: pass key and value, or a cache that holds some.")
        dropout = self.dropout if self.training else 0.0
        mixed, weights = attend(
            self.query(query), seen.keys, seen.values, self.heads, padding, mask, dropout, need_weights
        )
        return self.output(mixed), weights
