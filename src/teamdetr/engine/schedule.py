"""Where a run stands, what its learning rate is, and when it validates, saves and ends.

Nothing here reads a clock. All processes feed in the same readings, and so take the same decisions.
"""

import math
from dataclasses import dataclass

from teamdetr.engine.config import TrainConfig

_EXIT_SECONDS = 1.0  # to load the result and leave the interpreter


def lr_factor(config: TrainConfig, progress: float, stride: float) -> float:
    """The multiple of the peak rate for the step from ``progress`` to ``progress + stride``."""
    rise = min(1.0, (progress + stride) / config.warmup) if config.warmup else 1.0
    if progress < config.decay_start or config.decay_start == 1:
        return rise
    done = (progress - config.decay_start) / (1 - config.decay_start)
    left = {"cosine": (1 + math.cos(math.pi * done)) / 2, "linear": 1 - done, "step": 0.0}[config.decay]
    return rise * (config.decay_to + (1 - config.decay_to) * left)


@dataclass(kw_only=True)
class ScheduleState:
    """The part of a schedule that a checkpoint keeps."""

    step: int = 0
    samples: int = 0  # consumed so far
    progress: float = 0.0  # share of the run done
    lr: float = 0.0  # of the last step
    stride: float = 1e-3  # share that the last step took
    seconds: float = 0.0  # on the clock, over all sessions
    marks: int = 0  # times that a validation has fallen due
    step_seconds: float = 0.0  # running mean
    validation_seconds: float | None = None  # of the last one, saving included
    all_validation_seconds: float = 0.0


class Schedule:
    def __init__(
        self, config: TrainConfig, samples_per_epoch: int, validation_cost: float, position: ScheduleState
    ) -> None:
        self.config = config
        self.state = position
        self.reserve_seconds = 0.0
        self._samples_per_epoch = samples_per_epoch
        self._validation_cost = validation_cost
        self._saved_at = position.seconds
        self._saving_seconds = 0.0
        if config.epochs is not None:
            self.state.stride = self.progress_at(config.batch_size)

    @property
    def epoch(self) -> float:
        return self.state.samples / self._samples_per_epoch

    @property
    def lr(self) -> float:
        return self.config.lr * lr_factor(self.config, self.state.progress, self.state.stride)

    @property
    def _budget(self) -> float:
        return (self.config.minutes or math.inf) * 60

    def progress_at(self, samples: int) -> float:
        """The progress once ``samples`` are consumed: exact by epochs, a forecast by the clock."""
        if self.config.epochs is not None:
            return min(1.0, samples / (self.config.epochs * self._samples_per_epoch))
        steps_ahead = (samples - self.state.samples) / self.config.batch_size
        return min(1.0, self.state.progress + steps_ahead * self.state.stride)

    def seconds_left(self) -> float:
        if self.config.epochs is None:
            return max(0.0, self._budget - self.state.seconds)
        marks_left = max(1, self._marks_per_run() - self.state.marks)
        steps_left = (1 - self.state.progress) / self.state.stride
        return steps_left * self.state.step_seconds + marks_left * self._validation_estimate()

    def record_start(self, now: float) -> None:
        self.state.seconds = self._saved_at = now

    def record_step(self, now: float) -> None:
        state, took = self.state, now - self.state.seconds
        state.lr = self.lr
        state.step += 1
        state.samples += self.config.batch_size
        state.seconds = now
        weight = 1.0 if state.step <= 3 else 0.1  # the first are slow
        state.step_seconds += (took - state.step_seconds) * weight
        if self.config.epochs is not None:
            state.progress = self.progress_at(state.samples)
        elif (left := self._training_seconds_left()) < state.step_seconds:
            state.progress = 1.0
        else:
            # The step took its share of what remained. So progress never jumps or goes back when a
            # validation, a pause or a new estimate changes the time that is left.
            state.stride = (1 - state.progress) * took / ((took + left) or 1.0)
            state.progress += state.stride

    def record_validation(self, now: float) -> None:
        self.state.validation_seconds = now - self.state.seconds
        self.state.all_validation_seconds += self.state.validation_seconds
        self.state.seconds = now
        self.state.marks = self._marks_passed()

    def record_checkpoint(self, now: float) -> None:
        self._saving_seconds = now - self.state.seconds
        self.state.seconds = self._saved_at = now

    def validation_due(self) -> float | None:
        """The progress at which the validation that is due now fell due, if there is one."""
        if self.state.progress >= 1:
            return 1.0
        marks = self._marks_passed()
        if marks <= self.state.marks:
            return None
        if self.config.epochs is not None:
            return marks / self._marks_per_run()
        return self.state.progress if self._can_afford_validation() else None

    def checkpoint_due(self, before_validation: bool = False) -> bool:
        interval = min(self.config.checkpoint_minutes * 60, self._budget / 5)
        interval = max(interval, 25 * self._saving_seconds)
        if before_validation and self._validation_estimate() > interval / 4:
            interval /= 4
        return self.state.seconds - self._saved_at >= interval

    def _marks_per_run(self) -> float:
        validations, epochs = self.config.validations, self.config.epochs or math.inf
        return epochs if validations == "epoch" else math.ceil(min(epochs, validations))

    def _marks_passed(self) -> int:
        if self.config.validations == "epoch":
            return self.state.samples // self._samples_per_epoch
        return math.floor(self.state.progress * self._marks_per_run() + 1e-9)

    def _validation_estimate(self) -> float:
        if self.state.validation_seconds is not None:
            return self.state.validation_seconds
        guess = self._validation_cost / self.config.batch_size * self.state.step_seconds
        return min(guess, self._budget / 3)

    def _training_seconds_left(self) -> float:
        closing = 1.15 * (self._validation_estimate() + self._saving_seconds) + self.reserve_seconds
        return self._budget - self.state.seconds - closing - _EXIT_SECONDS

    def _can_afford_validation(self) -> bool:
        cost = self._validation_estimate() + self._saving_seconds
        if self._training_seconds_left() < 3 * cost:
            return False
        if self.state.validation_seconds is None:  # worth more: it tells how long the last one will take
            return cost <= 2 * self.config.validation_share * self._budget
        allowance = self.config.validation_share * self._budget * self.state.progress
        return self.state.all_validation_seconds + self._validation_estimate() <= allowance
