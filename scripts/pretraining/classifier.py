"""One classifier for many datasets, none of which is punished for classes that it does not label."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

_ABSENT_LOGIT = -15.0


class PoolClassifier(nn.Module):
    """Stands in for a linear classifier. A class's logit is a shared "object" logit plus its own correction.

    ``sources`` (B,) must be set before each call: 0 for the shared logit alone, or a dataset's number from 1.
    """

    def __init__(self, shared: nn.Linear, class_counts: Sequence[int]) -> None:
        super().__init__()
        self.weight = nn.Parameter(shared.weight[:1].detach().clone())
        self.bias = nn.Parameter(shared.bias[:1].detach().clone())
        # A row is a class's weights and then its bias. Row 0 corrects nothing.
        self.corrections = nn.Embedding(1 + sum(class_counts), shared.in_features + 1, padding_idx=0)
        nn.init.zeros_(self.corrections.weight)
        counts = torch.tensor([1, *class_counts])
        slots = torch.arange(max(class_counts))
        self._is_used = slots < counts[:, None]
        self._rows = ((counts.cumsum(0) - counts)[:, None] + slots) * self._is_used
        self.sources = torch.zeros(1, dtype=torch.long)

    def forward(self, hidden: Tensor) -> Tensor:
        is_used = self._is_used[self.sources]
        own = self.corrections(self._rows[self.sources])
        weight = (self.weight + own[..., :-1]) * is_used[..., None]
        bias = torch.where(is_used, self.bias + own[..., -1], _ABSENT_LOGIT)
        return hidden @ weight.mT + bias[:, None]


def set_sources(model: nn.Module, sources: Tensor) -> None:
    for module in model.modules():
        if isinstance(module, PoolClassifier):
            module.sources = sources
