"""One process's part in a run, from taking the folder until the loop ends or is stopped."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple

import torch

from teamdetr.console import count_of, log, only_errors
from teamdetr.engine import processes
from teamdetr.engine.checkpoints import load_checkpoint
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.display import duration
from teamdetr.engine.folder import RunFolder
from teamdetr.engine.interrupts import StopRequest, Terminated
from teamdetr.engine.job import Finished, Job, Setup
from teamdetr.engine.loggers import chosen_loggers
from teamdetr.engine.loop import Loop, ValidationLog
from teamdetr.engine.task import Task
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.runtime.clock import Clock
from teamdetr.runtime.cpu import fast_cpu, release_memory
from teamdetr.runtime.devices import (
    choose_device,
    fall_back,
    is_out_of_memory,
    keeping_random_state,
    seed_device,
)
from teamdetr.settings import Overrides, build, file_format, merge, to_dict
from teamdetr.version import __version__


class _Opened(NamedTuple):
    """What the first process finds in the run's folder, and tells the others."""

    folder: RunFolder
    overrides: dict[str, Any]
    resuming: bool = False  # whether the overrides are all of config.yaml
    checkpoint: dict[str, Any] | None = None


class TrainingSession:
    """Only the first process reads or writes the run's files, so machines need not share a disk."""

    def __init__(
        self, job: Job[Any], given: dict[str, Any], path: Path | None, resumes: bool, clock: Clock
    ) -> None:
        self._job, self._given, self._path, self._resumes, self._clock = job, given, path, resumes, clock
        self._can_resume = resumes

    def run(self, rendezvous: str = "env://", stop: StopRequest | None = None) -> Finished:
        """``stop`` is given by a caller that listens for signals itself."""
        try:
            with processes.joined(rendezvous), ExitStack() as held:
                if not processes.is_first():
                    held.enter_context(only_errors())
                opened: Any = processes.broadcast(self._open(held) if processes.is_first() else None)
                self._path = path = opened.folder.path
                opened.overrides.update(self._movable(self._given))  # each machine's own paths
                if opened.checkpoint and opened.checkpoint["record"]["is_finished"]:
                    log.info(f"The run in {path} has finished already.")
                    record = ValidationLog(**opened.checkpoint["record"])
                else:
                    held.callback(release_memory)
                    held.enter_context(fast_cpu())
                    asked = build(self._job.settings, opened.overrides).train
                    device = choose_device(asked.device)
                    _check_devices(device)
                    held.enter_context(keeping_random_state(device))
                    callbacks = [*chosen_loggers(asked), *self._job.callbacks]
                    request = stop or StopRequest()
                    loop, settings = self._prepare(opened, device, request)
                    del opened  # with the checkpoint's tensors
                    with nullcontext() if stop else request.listening():
                        record = loop.run(callbacks if processes.is_first() else (), settings)
                return Finished(folder=path, best=record.best(), is_first=processes.is_first())
        except Exception as error:
            if is_out_of_memory(error):
                raise TeamDetrError(
                    "Out of memory. Close other programs, or start a run with a smaller --image-size. With "
                    "several processes, split each batch into more passes with --set train.accumulation=2 "
                    f"(or 4, 8), which keeps the batch size.{self._how_to_resume()}"
                ) from error
            if type(error).__module__.startswith(("torch._dynamo", "torch._inductor")):
                reason = str(error).strip().partition("\n")[0]
                raise TeamDetrError(
                    f"torch.compile failed ({reason}). Add --set train.compile=false.{self._how_to_resume()}"
                ) from error
            if isinstance(error, TeamDetrError) and not isinstance(error, InputError):
                error.args = (f"{error}{self._how_to_resume()}",)
            raise

    def _how_to_resume(self) -> str:
        if not (self._can_resume and self._path):
            return ""
        launcher = ", under the same torchrun" if "TORCHELASTIC_RUN_ID" in os.environ else ""
        return f"\nTo continue{launcher}: {self._job.resume_command(self._path)}"

    def _open(self, held: ExitStack) -> _Opened:
        """Take the folder."""
        if not (self._resumes and self._path):
            return _Opened(held.enter_context(self._new_run()), self._given)
        folder = RunFolder(self._path)
        overrides = self._job.resumed_overrides(folder, self._given)
        held.enter_context(folder.locked())
        checkpoint = load_checkpoint(folder.checkpoint)
        if checkpoint is None and folder.model.exists():
            raise InputError(
                f"{folder.checkpoint}: holds no checkpoint, so the run cannot continue. Its model can still "
                "be used. To train again, start a new run."
            )
        record = ValidationLog(**checkpoint["record"]) if checkpoint else ValidationLog()
        folder.publish(record.history, record.best_step, is_final=record.is_finished)
        return _Opened(folder, overrides, folder.config.exists(), checkpoint)

    @contextmanager
    def _new_run(self) -> Iterator[RunFolder]:
        folder = RunFolder(self._path) if self._path else RunFolder.new()
        existing = folder.existing_folders() - (set() if self._path else {folder.path})
        is_ours = False
        try:
            with folder.locked():
                if folder.holds_run(self._job.files):
                    raise InputError(
                        f"{folder.path}: holds a run already, and runs are never overwritten. Choose another "
                        f"--out, or continue this one: {self._job.resume_command(folder.path)}"
                    )
                is_ours = True
                folder.write_request(self._given)
                yield folder
        except BaseException as error:
            may_resume = self._can_resume or isinstance(error, Terminated)
            is_useless = isinstance(error, InputError) or not may_resume
            if is_ours and is_useless and not folder.checkpoint.exists():
                folder.discard(existing, self._job.files)
            raise

    def _movable(self, values: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in values.items() if key in self._job.movable}

    def _prepare(self, opened: _Opened, device: torch.device, stop: StopRequest) -> tuple[Loop, Overrides]:
        """The loop, and all of the run's settings."""
        folder, overrides, _, checkpoint = opened

        def start_on(device: torch.device) -> tuple[Task[Any], Loop, Any]:
            task, settings = self._build(opened, device)
            # A recipe looks at the cores and the clock, so it may have chosen differently elsewhere.
            fixed = {key: value for key, value in to_dict(settings).items() if key not in self._job.movable}
            chosen = processes.gather(fixed)
            if any(other != chosen[0] for other in chosen):
                del task
                task, settings = self._build(opened._replace(overrides=merge(overrides, chosen[0])), device)
            config = processes.broadcast(settings.train)
            _check_task(task, config)
            loop = Loop(task, config, folder, device, self._clock, stop, checkpoint)
            if _needs_trial(device):  # once the weights are restored: a task may cache its results
                loop.fit_to_memory()
            return task, loop, settings

        try:
            task, loop, settings = start_on(device)
        except (RuntimeError, TypeError) as error:  # MPS refuses float64 with the second
            if device.type == "cpu" or processes.world_size() > 1 or is_out_of_memory(error):
                raise
            device = fall_back(device, error)
            task, loop, settings = start_on(device)
        config = settings.train
        where = _describe(device)
        if processes.is_first():
            stored = file_format(self._job.settings).stamp(to_dict(settings))
            folder.write_config(stored, f"teamdetr {__version__}, {self._job.command}, on {where}")
            task.begin(folder.path)
        self._can_resume = True
        length = f"{config.epochs:g} epochs" if config.epochs else f"{duration(config.minutes * 60)} minutes"
        start = f"Resuming at step {checkpoint['position']['step']} of" if checkpoint else "Training for"
        log.info(f"{start} {length} on {where}, in {folder.path}")
        return loop, to_dict(settings)

    def _build(self, opened: _Opened, device: torch.device) -> tuple[Task[Any], Any]:
        asked = build(self._job.settings, opened.overrides)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        seed_device(asked.train.seed, device)
        setup = Setup(
            folder=opened.folder.path,
            device=device,
            settings=asked,
            overrides=opened.overrides,
            resuming=opened.resuming,
            restored=opened.checkpoint is not None,
            is_first=processes.is_first(),
            clock=self._clock,
        )
        task, settings = self._job.build(setup)
        task.model.to(device)
        return task, settings


def _needs_trial(device: torch.device) -> bool:
    return device.type != "cpu"


def _check_devices(device: torch.device) -> None:
    if processes.world_size() == 1:
        return
    if device.type == "mps":
        raise InputError("An MPS device takes one process. Leave out --processes, or add --device cpu.")
    local_rank = int(os.environ.get("LOCAL_RANK", "0"))
    shares_machine = local_rank > 0 or int(os.environ.get("LOCAL_WORLD_SIZE", "1")) > 1
    if device.type == "cuda" and shares_machine and device.index != local_rank:
        raise InputError(
            f"Several processes cannot share {device}. Use --device cuda, and choose the GPUs with "
            "CUDA_VISIBLE_DEVICES."
        )
    if len(set(kinds := processes.gather(device.type))) > 1:
        raise InputError(
            f"The processes have different devices ({', '.join(kinds)}). Name one with --device."
        )


def _check_task(task: Task[Any], config: TrainConfig) -> None:
    if config.epochs is None and config.minutes is None:
        raise InputError("The run has no length. Give --epochs or --minutes.")
    if len(set(sizes := processes.gather(task.samples_per_epoch))) > 1:
        raise InputError(f"The processes found {sizes} training samples. Give every machine the same data.")
    if task.samples_per_epoch < 1:
        raise InputError("There is nothing to train on: the training split is empty.")
    if config.batch_size < (parts := processes.world_size() * config.accumulation):
        raise InputError(
            f"A batch of {config.batch_size} cannot be split into {parts} parts (processes × "
            "train.accumulation). --batch-size is the total over all of them: raise it."
        )


def _describe(device: torch.device) -> str:
    threads = torch.get_num_threads()
    if device.type == "cpu":
        detail = f"the CPU with {count_of(threads, 'thread')}"
    else:
        detail = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type.upper()
    count = processes.world_size()
    return detail if count == 1 else f"{detail} in each of {count} processes"
