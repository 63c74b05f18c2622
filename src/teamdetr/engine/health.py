"""Watching the loss: its means for the log, steps that were not finite, and whether it falls at all."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from teamdetr.console import log
from teamdetr.engine import processes
from teamdetr.engine.averaging import running_statistics
from teamdetr.engine.schedule import Position

LONGEST_STREAK = 20  # of skipped steps
_FIRST_STEPS = 10  # whose mean is the loss that the run started from


@dataclass(kw_only=True)
class Losses:
    """The part of the watch that a checkpoint keeps."""

    skipped: int = 0
    streak: int = 0
    finite: int = 0
    first: float = 0.0
    recent: float = 0.0
    is_judged: bool = False
    sums: dict[str, float] = field(default_factory=dict)  # over the finite steps since the last validation
    summed: int = 0


def steps_per_reading(device: torch.device) -> int:
    """Reading a value waits for the device, so on an accelerator the steps are read several at a time."""
    return 1 if device.type == "cpu" else 10


class Watch:
    def __init__(self, models: Sequence[nn.Module], losses: Losses, device: torch.device) -> None:
        self.losses = losses
        self._steps_per_reading = steps_per_reading(device)
        self._unread: list[dict[str, Tensor]] = []
        # A skipped step changes no weight, but its forward pass has already reached the batch norms.
        self._statistics = [buffer for model in models for buffer in running_statistics(model)]
        self._good_statistics = [buffer.clone() for buffer in self._statistics]

    def add(self, terms: dict[str, Tensor]) -> None:
        self._unread.append(terms)
        if len(self._unread) >= self._steps_per_reading:
            self.read()

    def read(self) -> None:
        if not self._unread:
            return
        skipped_before = self.losses.skipped
        values = iter(torch.stack([v.float().reshape(()) for t in self._unread for v in t.values()]).tolist())
        for terms in self._unread:
            self._count({name: next(values) for name in terms})
        self._unread.clear()
        if self._statistics and self.losses.skipped > skipped_before:
            torch._foreach_copy_(self._statistics, self._good_statistics)
        elif self._statistics:
            torch._foreach_copy_(self._good_statistics, self._statistics)

    def _count(self, terms: dict[str, float]) -> None:
        losses = self.losses
        if not math.isfinite(terms["gradient_norm"]):
            if not losses.skipped:
                log.warning(
                    "Skipped a step whose loss or gradient was not finite. metrics.jsonl counts them."
                )
            losses.skipped += 1
            losses.streak += 1
            return
        losses.streak = 0
        losses.finite += 1
        losses.recent += (terms["loss"] - losses.recent) / min(losses.finite, _FIRST_STEPS)
        if losses.finite <= _FIRST_STEPS:
            losses.first = losses.recent
        losses.summed += 1
        for name, value in terms.items():
            losses.sums[name] = losses.sums.get(name, 0.0) + value

    def take_means(self) -> dict[str, float]:
        """The mean of each term over all processes, since the last call."""
        self.read()
        all_sums, count = processes.gather(self.losses.sums), self.losses.summed
        self.losses.sums, self.losses.summed = {}, 0
        names = dict.fromkeys(name for sums in all_sums for name in sums)
        return {name: sum(sums.get(name, 0.0) for sums in all_sums) / len(all_sums) / count for name in names}

    def judge(self, at: Position, warmup: float) -> None:
        """Say so, once and early, if the loss is not falling."""
        losses = self.losses
        is_time = at.progress >= 0.25 or (losses.finite >= 1000 and at.progress >= warmup)
        if losses.is_judged or losses.finite < 5 * _FIRST_STEPS or not is_time:
            return
        losses.is_judged = True
        if losses.recent > losses.first - 0.02 * abs(losses.first):
            log.warning(
                f"The run is not learning: its loss went from {losses.first:.3g} to {losses.recent:.3g} "
                f"in {at.step} steps. Unless it started from trained weights, check the labels, and try "
                "a train.lr three times lower or higher."
            )
