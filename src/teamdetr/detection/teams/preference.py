"""Preference extraction: an anchor moves to where its query is most confident."""

from typing import Any

import torch
from torch import Tensor, distributed


class PreferenceTracker:
    """Keeps each query's τ most confident boxes over a pass through the validation images.

    Memory does not grow with the number of images. Equal scores are ranked by their boxes, so the result
    depends neither on the order of the images nor on how they were divided among batches or processes.

    Example:
        >>> tracker = PreferenceTracker(tau=2)
        >>> scores, boxes = torch.tensor([[3.0], [0.0], [2.0]]), torch.tensor([0.2, 0.9, 0.4]).view(3, 1, 1)
        >>> tracker.update(scores, boxes.expand(3, 1, 4))  # three images, one query
        >>> tracker.anchors(current=torch.zeros(1, 4))
        tensor([[0.3000, 0.3000, 0.3000, 0.3000]])
    """

    def __init__(self, tau: int = 300) -> None:
        if tau < 1:
            raise ValueError(f"tau must be at least 1; got {tau}.")
        self.tau = tau
        self._candidates: list[Tensor] = []  # each (images, Q, 5): score, then box

    def update(self, scores: Tensor, boxes: Tensor) -> None:
        """Add a batch: confidences (B, Q), in the paper each query's largest logit, and boxes (B, Q, 4).

        A candidate whose score or box is not finite is left out.
        """
        candidates = torch.cat([scores[..., None].float(), boxes.float()], dim=-1).detach().cpu()
        candidates[~candidates.isfinite().all(-1)] = -torch.inf
        self._add([candidates])

    def merge(self, other: "PreferenceTracker") -> None:
        """Add what another tracker has seen."""
        self._add(other._candidates)

    def synchronize(self) -> None:
        """Pool the candidates of all processes. Each must call it, once; alone, it does nothing."""
        if distributed.is_available() and distributed.is_initialized():
            self._keep_best()
            shares: list[Any] = [None] * distributed.get_world_size()
            distributed.all_gather_object(shares, self._candidates)
            self._candidates = [candidates for share in shares for candidates in share]

    def anchors(self, current: Tensor) -> Tensor:
        """(Q, 4): the mean of each query's best boxes. A query with no candidate keeps its current anchor."""
        current = current.detach()
        if not self._candidates:
            return current.clone()
        self._keep_best()
        best = self._candidates[0]
        is_real = best[..., :1].isfinite()
        counts = is_real.sum(0)
        means = torch.where(is_real, best[..., 1:], 0).sum(0) / counts
        return torch.where(counts.to(current.device) > 0, means.to(current), current)

    def _add(self, candidates: list[Tensor]) -> None:
        self._candidates += candidates
        if sum(map(len, self._candidates)) >= 2 * self.tau:
            self._keep_best()

    def _keep_best(self) -> None:
        if not self._candidates:
            return
        ranked = torch.cat(self._candidates)
        for column in reversed(range(5)):  # stable sorts, the score last, give a lexicographic order
            order = ranked[..., column].argsort(dim=0, descending=True, stable=True)
            ranked = ranked.take_along_dim(order[..., None], dim=0)
        self._candidates = [ranked[: self.tau].clone()]
