"""Additive attention (Bahdanau et al., 2015). B: batch, Q: contexts, S: inputs."""

import torch
from torch import Tensor, nn

from teamdetr.attention.dot_product import masked_softmax


class AdditiveAttention(nn.Module):
    """m_i = tanh(W_c c + W_y y_i), s = softmax_i(w · m_i), z = Σ s_i y_i.

    ``context_width`` is the width of c, ``input_width`` that of each y_i, and ``hidden`` that of m_i.

    >>> attention = AdditiveAttention(context_width=8, input_width=6, hidden=16)
    >>> mix, weights = attention(torch.randn(2, 8), torch.randn(2, 5, 6))
    >>> mix.shape, weights.shape
    (torch.Size([2, 6]), torch.Size([2, 5]))
    """

    def __init__(self, context_width: int, input_width: int, hidden: int) -> None:
        super().__init__()
        self.context = nn.Linear(context_width, hidden, bias=False)  # W_c
        self.input = nn.Linear(input_width, hidden, bias=False)  # W_y
        self.score = nn.Linear(hidden, 1, bias=False)  # w

    def forward(
        self, context: Tensor, inputs: Tensor, padding: Tensor | None = None, keys: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Returns z and s: (B, input width) and (B, S), or (B, Q, ...) for Q contexts to a row.

        context is (B, width) or (B, Q, width); inputs is (B, S, input width); padding is (B, S), True
        where excluded. keys is ``self.input(inputs)``, for a caller that attends to them many times.
        """
        if context.ndim == 2:
            mixed, weights = self.forward(context[:, None], inputs, padding, keys)
            return mixed[:, 0], weights[:, 0]
        keys = self.input(inputs) if keys is None else keys
        # tanh(x) = 2 σ(2x) - 1, and the softmax ignores the constant. On a CPU, σ is the faster by far.
        doubled = (2 * self.context(context))[:, :, None].add(keys[:, None], alpha=2)  # (B, Q, S, hidden)
        scores = 2 * self.score(torch.sigmoid_(doubled)).squeeze(-1)
        weights = masked_softmax(scores, None if padding is None else padding[:, None])
        return weights @ inputs, weights
