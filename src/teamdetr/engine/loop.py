"""The training loop. Every process runs it; the first alone writes files."""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import numpy as np
import safetensors.torch
import torch

from teamdetr.console import log
from teamdetr.engine import processes
from teamdetr.engine.callbacks import Callback
from teamdetr.engine.checkpoints import save_checkpoint, sharing
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.display import Display, duration
from teamdetr.engine.ema import ModelEma, running_statistics
from teamdetr.engine.folder import RunFolder, plain_json
from teamdetr.engine.health import ADVICE, LONGEST_STREAK, LossMonitor, LossStats
from teamdetr.engine.interrupts import Interrupted, StopRequest
from teamdetr.engine.loading import ThreadBudget, batches
from teamdetr.engine.schedule import Schedule, ScheduleState
from teamdetr.engine.stepping import Stepper, derived_seed, passes_that_fit
from teamdetr.engine.task import BatchRequest, Task, Validation
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import write_bytes
from teamdetr.runtime.clock import Clock
from teamdetr.runtime.devices import is_out_of_memory, release_device_memory, seed_device

_REPORTED_STEPS = 10  # the loss is read from the device no more often


@dataclass(kw_only=True)
class ValidationLog:
    """What the validations have found."""

    history: list[dict[str, Any]] = field(default_factory=list)  # the lines of metrics.jsonl
    best_step: int | None = None
    best_score: float = -math.inf
    without_gain: int = 0  # validations in a row
    is_finished: bool = False

    def best(self) -> dict[str, Any]:
        return next(line for line in self.history if line["step"] == self.best_step)


class Loop:
    def __init__(
        self,
        task: Task[Any],
        config: TrainConfig,
        folder: RunFolder,
        device: torch.device,
        clock: Clock,
        stop: StopRequest,
        checkpoint: dict[str, Any] | None,
    ) -> None:
        """``task.model`` is on ``device`` already. ``checkpoint`` is the one to continue from, if any."""
        self._task, self._config, self._folder, self._device = task, config, folder, device
        self._clock, self._stop = clock, stop
        self._signal_number = 0
        self._callbacks: Sequence[Callback] = ()
        self._stepper = Stepper(task, config, device)
        self._ema = ModelEma(task.model, config.average) if config.average else None
        self._models = [task.model, self._ema.model] if self._ema else [task.model]
        self._record, position, losses = ValidationLog(), ScheduleState(), LossStats()
        if checkpoint:
            self._restore(checkpoint)
            self._record = ValidationLog(**checkpoint["record"])
            position = ScheduleState(**checkpoint["position"])
            losses = LossStats(**checkpoint["losses"] | {"streak": 0})
        self._earlier_seconds = position.seconds
        self._schedule = Schedule(config, task.samples_per_epoch, task.validation_cost, position)
        self._monitor = LossMonitor(self._models, losses, device, task.chance_score)

    def fit_to_memory(self) -> None:
        """Split each batch into as many passes as the device needs. It fails if it lacks an operation."""
        self._use_passes(passes_that_fit(self._task, self._config, self._device))

    def run(self, callbacks: Sequence[Callback], settings: dict[str, Any]) -> ValidationLog:
        """The ``callbacks`` are shown the ``settings``."""
        self._callbacks = callbacks
        schedule = self._schedule
        self._task.model.train()
        display = Display(schedule)
        threads = ThreadBudget(self._task, self._config)
        with ExitStack() as held:
            for callback in callbacks:
                callback.on_start(self._folder.path, settings, schedule.state.step)
                held.callback(self._end, callback)
            schedule.record_start(self._synchronise())
            with display.showing(), torch.enable_grad(), ExitStack() as training:
                training.callback(threads.take_all)
                while not self._record.is_finished:
                    self._train(display, threads)
            self._warn_if_late()
            if processes.is_first():
                self._task.finish(self._folder.path)
        return self._record

    def _end(self, callback: Callback) -> None:
        callback.on_end(self._record.is_finished)

    def _train(self, display: Display, threads: ThreadBudget) -> None:
        """Until the run ends, or until its passes have to become smaller."""
        schedule = self._schedule
        state = schedule.state
        passes = self._stepper.passes
        with batches(self._task, schedule, self._device, passes, threads.for_loader) as stream:
            while not self._record.is_finished:
                self._task.on_progress(state.progress)
                mark = schedule.validation_due()
                if self._signal_number:
                    self._save()
                    raise Interrupted(f"Stopped at step {state.step}, and saved.", self._signal_number)
                if schedule.checkpoint_due(before_validation=mark is not None):
                    self._save()
                if mark is not None:
                    threads.take_all()
                    self._validate(mark, display)
                    continue
                threads.share()
                if not self._step(stream):
                    return
                schedule.record_step(self._synchronise())
                if self._ema:
                    self._ema.update(state.progress)
                self._check_health()
                display.step(self._monitor.losses.recent)
                if state.step % _REPORTED_STEPS == 0:
                    self._report_step()

    def _step(self, stream: Iterator[tuple[BatchRequest, Any]]) -> bool:
        """False if memory ran out. The step is then to be taken again, in more passes."""
        try:
            self._monitor.add(self._stepper.step(stream, self._schedule.lr))
            return True
        except Exception as error:
            # Another process would be left waiting for this one's gradients.
            can_split = processes.world_size() == 1 and self._stepper.passes < self._config.batch_size
            if not (can_split and is_out_of_memory(error) and self._stepper.can_repeat):
                raise
        self._task.model.zero_grad()
        release_device_memory(self._device)  # only now has the error let go of the pass's tensors
        self._use_passes(min(2 * self._stepper.passes, self._config.batch_size))
        return False

    def _use_passes(self, passes: int) -> None:
        if passes > self._stepper.passes:
            log.info(f"To fit in memory, each batch is split into {passes} passes (gradient accumulation).")
        self._stepper.passes = passes

    def _report_step(self) -> None:
        state = self._schedule.state
        metrics = {"step": state.step, "epoch": self._schedule.epoch, "lr": state.lr}
        for callback in self._callbacks:
            callback.on_step({**metrics, "loss": self._monitor.losses.recent})

    def _synchronise(self) -> float:
        """The first process's clock. Also passes round any request to stop, so all stop on the same step."""
        now = self._earlier_seconds + self._clock.seconds() if processes.is_first() else 0.0
        now, signal_number, self._schedule.reserve_seconds = processes.largest(
            [now, self._stop.signal_number, self._task.reserve_seconds]
        )
        self._signal_number = int(signal_number)
        return now

    def _check_health(self) -> None:
        self._monitor.judge_loss(self._schedule.state, self._config.warmup)
        if self._monitor.losses.streak >= LONGEST_STREAK:
            raise TeamDetrError(
                f"The loss or its gradient was not finite for {LONGEST_STREAK} steps in a row, up to step "
                f"{self._schedule.state.step}. Try a lower rate (--set train.lr={self._config.lr / 3:.2g}), "
                "or on a GPU --set train.precision=float32."
            )

    def _validate(self, mark: float, display: Display) -> None:
        task, record, state = self._task, self._record, self._schedule.state
        display.validating()
        means = self._monitor.take_means()
        model = self._ema.complete(state.progress) if self._ema else task.model
        processes.copy_from_first(running_statistics(model))  # so that all score the model that is saved
        seed_device(derived_seed(self._config.seed, state.step, 1), self._device)
        with torch.no_grad():
            found = task.validate(model.eval(), mark)
            score = processes.broadcast(-math.inf if math.isnan(found.score) else float(found.score))
            record.without_gain = 0 if score > record.best_score else record.without_gain + 1
            if is_best := score >= record.best_score:  # of equals, the one that has trained longer
                record.best_score, record.best_step = score, state.step
                if processes.is_first():
                    self._folder.stage_model(state.step, partial(task.save, model))
            # Copied now: they may be views of what after_validation overwrites.
            arrays = {name: array.cpu().contiguous().clone() for name, array in found.arrays.items()}
            task.after_validation(self._models)
        task.model.train()
        self._schedule.record_validation(self._synchronise())
        record.history.append(self._line(found, means, arrays))
        self._monitor.judge_score(state, record.best_score, found.summary)
        runs_out = self._config.patience is not None and record.without_gain >= self._config.patience
        record.is_finished = mark == 1 or runs_out
        self._save_and_publish()
        has_learned = self._monitor.beats_chance(record.best_score)
        display.validated(record.history[-1], found.summary, is_best and has_learned)
        answers = [callback.on_validation(deepcopy(record.history[-1])) for callback in self._callbacks]
        if processes.broadcast(any(map(_is_true, answers))) and not record.is_finished:
            log.info("Stopping early, as a callback asks.")
            record.is_finished = True
            self._save_and_publish()
        if record.is_finished and not has_learned:
            log.warning(f"The run has ended with a model that is no better than chance. {ADVICE}")
        if runs_out and mark < 1:
            log.info(f"Stopping early: no better score in {record.without_gain} validations.")

    def _save_and_publish(self) -> None:
        record = self._record
        self._save()
        if processes.is_first():
            self._folder.publish(record.history, record.best_step, is_final=record.is_finished)

    def _line(
        self, found: Validation, means: dict[str, float], arrays: dict[str, torch.Tensor]
    ) -> dict[str, Any]:
        """This validation's line of metrics.jsonl. Its arrays are written here."""
        state = self._schedule.state
        line = {
            "step": state.step,
            "epoch": round(self._schedule.epoch, 4),
            "seconds": round(state.seconds, 2),
            "lr": state.lr,
            "loss": means.pop("loss", None),
            "gradient_norm": means.pop("gradient_norm", None),
            "losses": means,
            "skipped_steps": self._monitor.losses.skipped,
            "score": found.score,
            **found.metrics,
        }
        if arrays:
            line["arrays"] = name = f"arrays/step-{state.step:08d}.safetensors"
            if processes.is_first():
                write_bytes(self._folder.path / name, safetensors.torch.save(arrays))
        return plain_json(line)

    def _save(self) -> None:
        losses = self._monitor.pooled()
        if processes.is_first():
            is_finished, weights = self._record.is_finished, self._task.model.state_dict()
            checkpoint = {
                "samples_per_epoch": self._task.samples_per_epoch,
                "position": asdict(self._schedule.state),
                "record": asdict(self._record),
                "losses": asdict(losses),
                "model": weights,
                "average": sharing(self._ema.model.state_dict(), weights) if self._ema else None,
                "averaged_at": self._ema.progress if self._ema else None,
                "optimizer": None if is_finished else self._stepper.state_dict(),
                "task": self._task.state_dict(),
            }
            save_checkpoint(self._folder.checkpoint, checkpoint, keep=1 if is_finished else 2)
        self._schedule.record_checkpoint(self._synchronise())

    def _restore(self, checkpoint: dict[str, Any]) -> None:
        if checkpoint["samples_per_epoch"] != self._task.samples_per_epoch:
            raise InputError(
                f"{self._folder.path}: the run began with {checkpoint['samples_per_epoch']:,} training "
                f"samples, not {self._task.samples_per_epoch:,}. Restore the data, or start a new run."
            )
        try:
            self._task.model.load_state_dict(checkpoint["model"])
        except RuntimeError as error:
            raise InputError(
                f"{self._folder.config}: no longer describes the saved model. Undo the change "
                f"to it or to the data, or start a new run. ({str(error).splitlines()[-1].strip()[:200]})"
            ) from error
        if self._ema:
            self._ema.model.load_state_dict(checkpoint["average"] or checkpoint["model"])
            self._ema.progress = checkpoint["averaged_at"] or 0.0
        self._stepper.load_state_dict(checkpoint["optimizer"])
        self._task.load_state_dict(checkpoint["task"])

    def _warn_if_late(self) -> None:
        minutes, state = self._config.minutes, self._schedule.state
        if minutes and state.seconds > minutes * 60 * 1.1:
            log.warning(
                f"The run took {duration(state.seconds)}, not {duration(minutes * 60)}: starting, a step and "
                f"a validation ({duration(state.validation_seconds or 0)}) need more time than that."
            )


def _is_true(answer: object) -> bool:
    """A callback that happens to return something else, such as a file's length, does not end the run."""
    return isinstance(answer, bool | np.bool_) and bool(answer)
