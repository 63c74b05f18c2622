"""An exponential moving average (EMA) of the weights, over a share of the run and not a count of steps."""

import copy
import math

import torch
from torch import Tensor, nn

# Weights hardly change from one step to the next, so a long horizon needs only a sample of the steps.
_UPDATES_PER_HORIZON = 32


def running_statistics(model: nn.Module) -> list[Tensor]:
    """The buffers in which batch norms follow their inputs."""
    norms = [module for module in model.modules() if getattr(module, "track_running_stats", False)]
    return [buffer for norm in norms for buffer in norm.buffers(recurse=False) if buffer.is_floating_point()]


class ModelEma:
    """Trained parameters and running statistics are averaged. All other tensors are copied."""

    def __init__(self, source: nn.Module, horizon: float) -> None:
        self.model = copy.deepcopy(source).requires_grad_(False).eval()
        self.progress = 0.0  # at the last update
        self._source = source
        self._horizon = horizon
        self._parameters = list(zip(self.model.parameters(), source.parameters(), strict=True))
        self._statistics = list(zip(running_statistics(self.model), running_statistics(source), strict=True))

    def update(self, progress: float) -> None:
        """Call after every step."""
        if progress - self.progress >= self._horizon_at(progress) / _UPDATES_PER_HORIZON:
            self._update(progress)

    @torch.no_grad()
    def complete(self, progress: float) -> nn.Module:
        """The EMA model, brought up to date."""
        self._update(progress)
        averaged = {id(mine) for mine, _ in self._averaged()}
        buffers = zip(self.model.buffers(), self._source.buffers(), strict=True)
        for mine, theirs in (*self._parameters, *buffers):
            if id(mine) not in averaged:
                mine.copy_(theirs)
        return self.model

    def _horizon_at(self, progress: float) -> float:
        return min(self._horizon, progress / 6)  # short at first, to forget the initial weights

    def _averaged(self) -> list[tuple[Tensor, Tensor]]:
        return [*(pair for pair in self._parameters if pair[1].requires_grad), *self._statistics]

    @torch.no_grad()
    def _update(self, progress: float) -> None:
        if progress > self.progress and (pairs := self._averaged()):
            weight = -math.expm1((self.progress - progress) / self._horizon_at(progress))
            torch._foreach_lerp_([mine for mine, _ in pairs], [theirs for _, theirs in pairs], weight)
            self.progress = progress
