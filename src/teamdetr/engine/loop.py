"""The training loop. Every process runs it; the first alone writes files."""

import math
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import safetensors.torch
import torch

from teamdetr.console import log
from teamdetr.engine import processes
from teamdetr.engine.averaging import ModelEma, running_statistics
from teamdetr.engine.checkpoints import save_checkpoint, sharing
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.display import Display, duration
from teamdetr.engine.folder import RunFolder, plain_json
from teamdetr.engine.health import ADVICE, LONGEST_STREAK, LossMonitor, LossStats
from teamdetr.engine.interrupts import Interrupted, StopRequest
from teamdetr.engine.loading import ThreadBudget, batches
from teamdetr.engine.schedule import Schedule, ScheduleState
from teamdetr.engine.stepping import Stepper, derived_seed
from teamdetr.engine.task import Task, Validation
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import write_bytes
from teamdetr.runtime.clock import Clock
from teamdetr.runtime.devices import seed_device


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
        *,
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
        self._stepper = Stepper(task, config, device)
        self._average = ModelEma(task.model, config.average) if config.average else None
        self._models = [task.model, self._average.model] if self._average else [task.model]
        self._record, position, losses = ValidationLog(), ScheduleState(), LossStats()
        if checkpoint:
            self._restore(checkpoint)
            self._record, position = (
                ValidationLog(**checkpoint["record"]),
                ScheduleState(**checkpoint["position"]),
            )
            losses = LossStats(**checkpoint["losses"] | {"streak": 0})
        self._earlier_seconds = position.seconds
        self._schedule = Schedule(config, task.samples_per_epoch, task.validation_cost, position)
        self._monitor = LossMonitor(self._models, losses, device, task.chance_score)

    def run(self) -> ValidationLog:
        schedule, state = self._schedule, self._schedule.state
        logs_board = self._config.tensorboard and processes.is_first()
        self._task.model.train()
        schedule.record_start(self._synchronise())
        display = Display(schedule, self._folder.path / "tensorboard" if logs_board else None)
        threads = ThreadBudget(self._task, self._config)
        with display.showing(), torch.enable_grad(), ExitStack() as held:
            held.callback(threads.take_all)
            stream = held.enter_context(batches(self._task, schedule, self._device, threads.for_loader))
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
                self._monitor.add(self._stepper.step(stream, schedule.lr))
                schedule.record_step(self._synchronise())
                if self._average:
                    self._average.update(state.progress)
                self._check_health()
                display.step(self._monitor.losses.recent)
        self._warn_if_late()
        if processes.is_first():
            self._task.finish(self._folder.path)
        return self._record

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
        model = self._average.complete(state.progress) if self._average else task.model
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
        self._save()
        if processes.is_first():
            self._folder.publish(record.history, record.best_step, is_final=record.is_finished)
        has_learned = self._monitor.beats_chance(record.best_score)
        display.validated(record.history[-1], found.summary, is_best and has_learned)
        if record.is_finished and not has_learned:
            log.warning(f"The run has ended with a model that is no better than chance. {ADVICE}")
        if runs_out and mark < 1:
            log.info(f"Stopping early: no better score in {record.without_gain} validations.")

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
                "average": sharing(self._average.model.state_dict(), weights) if self._average else None,
                "averaged_at": self._average.progress if self._average else None,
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
        if self._average:
            self._average.model.load_state_dict(checkpoint["average"] or checkpoint["model"])
            self._average.progress = checkpoint["averaged_at"] or 0.0
        self._stepper.load_state_dict(checkpoint["optimizer"])
        self._task.load_state_dict(checkpoint["task"])

    def _warn_if_late(self) -> None:
        minutes, state = self._config.minutes, self._schedule.state
        if minutes and state.seconds > minutes * 60 * 1.1:
            log.warning(
                f"The run took {duration(state.seconds)}, not {duration(minutes * 60)}: starting, a step and "
                f"a validation ({duration(state.validation_seconds or 0)}) need more time than that."
            )
