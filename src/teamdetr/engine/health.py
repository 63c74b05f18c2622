"""Watching the loss: its means for the log, steps that were not finite, and whether the run learns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor, nn

from teamdetr.console import log
from teamdetr.engine import processes
from teamdetr.engine.ema import running_statistics
from teamdetr.engine.schedule import ScheduleState

ADVICE = (
    "Check the labels; then try a longer run, starting from trained weights, or a train.lr three times "
    "lower or higher."
)
LONGEST_STREAK = 20  # of skipped steps
_FIRST_STEPS = 10  # whose mean is the loss that the run started from
# A run is judged once this share of it and the fewest steps are done, and a long one's loss sooner.
_EARLY_SHARE, _FEWEST_STEPS, _LONG_STEPS = 0.25, 50, 1000


@dataclass(kw_only=True)
class LossStats:
    """The part of the monitor that a checkpoint keeps."""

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


class LossMonitor:
    def __init__(
        self, models: Sequence[nn.Module], losses: LossStats, device: torch.device, chance_score: float | None
    ) -> None:
        self.losses, self._chance_score = losses, chance_score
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

    def pooled(self) -> LossStats:
        """``losses``, with the sums averaged over the processes. Every process must call it."""
        self.read()
        shares = processes.gather(self.losses.sums)
        names = dict.fromkeys(name for sums in shares for name in sums)
        means = {name: sum(sums.get(name, 0.0) for sums in shares) / len(shares) for name in names}
        return replace(self.losses, sums=means)

    def take_means(self) -> dict[str, float]:
        """The mean of each term over all processes, since the last call."""
        pooled = self.pooled()
        self.losses.sums, self.losses.summed = {}, 0
        return {name: total / pooled.summed for name, total in pooled.sums.items()}

    def judge_loss(self, state: ScheduleState, warmup: float) -> None:
        """Say so, once and early, if the loss is not falling."""
        losses = self.losses
        is_time = losses.finite >= _LONG_STEPS and state.progress >= warmup
        if self._chance_score is None:
            is_time |= state.progress >= _EARLY_SHARE and losses.finite >= _FEWEST_STEPS
        if losses.is_judged or not is_time:
            return
        if losses.recent > losses.first - 0.02 * abs(losses.first):
            self._warn(f"its loss went from {losses.first:.3g} to {losses.recent:.3g} in {state.step} steps")
        elif self._chance_score is None:
            losses.is_judged = True

    def beats_chance(self, score: float) -> bool:
        """Where the task does not know the score of chance, only an exact 0 is taken for it."""
        return score != 0 if self._chance_score is None else score > self._chance_score

    def judge_score(self, state: ScheduleState, best_score: float, summary: str) -> None:
        """Say so, once and early, if the validations are no better than chance."""
        if self.losses.is_judged or self._chance_score is None:
            return
        if self.beats_chance(best_score):
            self.losses.is_judged = True
        elif state.progress >= _EARLY_SHARE and self.losses.finite >= _FEWEST_STEPS:
            self._warn(f"after {state.step} steps it scores {summary}")

    def _warn(self, evidence: str) -> None:
        self.losses.is_judged = True
        log.warning(f"The run is not learning: {evidence}. {ADVICE}")
