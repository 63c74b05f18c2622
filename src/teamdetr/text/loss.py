"""Label-smoothed cross-entropy through tied embeddings. N: tokens, D: width, V: vocabulary."""

from typing import Any

import torch
from torch import Tensor

_CPU_ROWS = 256  # this many rows of logits stay in the processor's cache


def token_loss(states: Tensor, embeddings: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """``F.cross_entropy(states @ embeddings.T, targets, label_smoothing=smoothing, reduction="sum")``.

    states is (N, D), embeddings is (V, D) and targets is (N,). In a small model the (N, V) logits are
    the largest tensor by far, so they are made a few rows at a time and never kept.
    """
    # -Σ q log softmax(z) = logsumexp(z) - Σ q z, and the second term is linear in the embeddings.
    wanted = (1 - smoothing) * embeddings.index_select(0, targets) + smoothing * embeddings.mean(dim=0)
    with torch.autocast(states.device.type, enabled=False):
        return _SumOfLogSumExp.apply(states.to(embeddings.dtype), embeddings) - (states * wanted).sum()


class _SumOfLogSumExp(torch.autograd.Function):
    """Σ_n logsumexp(states_n @ embeddings.T). Its gradient for the logits is their softmax."""

    @staticmethod
    def forward(context: Any, states: Tensor, embeddings: Tensor) -> Tensor:
        total, for_states, for_embeddings = states.new_zeros(()), [], torch.zeros_like(embeddings)
        for rows in states.split(_CPU_ROWS if states.is_cpu else len(states)):
            logits = rows @ embeddings.T
            softmax = logits.softmax(dim=1)
            total += (logits.amax(dim=1) - softmax.amax(dim=1).log()).sum()  # z_i - log p_i, for any i
            for_states.append(softmax @ embeddings)
            for_embeddings.addmm_(softmax.T, rows)
        context.save_for_backward(torch.cat(for_states), for_embeddings)
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        for_states, for_embeddings = context.saved_tensors
        return gradient * for_states, gradient * for_embeddings
