"""What a command gives the engine to start a run, and what it gets back."""

import os
import shlex
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from teamdetr.engine.callbacks import Callback
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.folder import RunFolder
from teamdetr.errors import InputError
from teamdetr.runtime.clock import Clock
from teamdetr.settings import collect, flatten, merge, to_dict

if TYPE_CHECKING:
    import torch

    from teamdetr.engine.task import Task


class TaskSettings(Protocol):
    @property
    def train(self) -> TrainConfig: ...


Settings = TypeVar("Settings", bound=TaskSettings)


@dataclass(frozen=True, kw_only=True)
class Setup(Generic[Settings]):
    """What a task is built from. Every process builds one, with torch's generator seeded alike."""

    folder: Path  # of the run; on another machine it may not exist
    device: "torch.device"
    settings: Settings  # the overrides, laid over the class's defaults
    overrides: dict[str, Any]  # what the user set; when resuming, all of config.yaml
    resuming: bool
    restored: bool  # whether a checkpoint will replace the model's weights, so that none need be fetched
    is_first: bool  # whether this process may write to the folder
    clock: Clock


@dataclass(frozen=True, kw_only=True)
class Job(Generic[Settings]):
    """A kind of run. Other processes import ``settings`` and ``build`` by their names."""

    command: str  # the words between "teamdetr" and "--resume"
    settings: type[Settings]
    build: Callable[[Setup[Settings]], tuple["Task[Any]", Settings]]  # the task, and its settings resolved
    movable: tuple[str, ...] = ()  # keys that may change on resuming and between machines, such as a path
    files: tuple[str, ...] = ()  # that the task's ``begin`` writes in the run's folder
    callbacks: tuple[Callback, ...] = ()

    def resume_command(self, folder: Path) -> str:
        """The command that continues the run in ``folder``."""
        join = subprocess.list2cmdline if os.name == "nt" else shlex.join
        return f"teamdetr {self.command} {join(['--resume', str(folder)])}"

    def resumed_overrides(self, folder: RunFolder, given: dict[str, Any]) -> dict[str, Any]:
        """A run's stored settings with ``given`` over them. What defines the run must not change."""
        file = folder.settings_file()
        stored = to_dict(collect(self.settings, file))
        before = flatten(stored)
        # Values before nulls: giving minutes also clears epochs, and the message should name minutes.
        changes = sorted(flatten(given).items(), key=lambda change: change[1] is None)
        for key, value in changes if file == folder.config else ():
            is_fixed = key in ("train.epochs", "train.minutes", "train.seed") or not key.startswith("train.")
            if is_fixed and key not in self.movable and value != before.get(key):
                raise InputError(
                    f"{key} cannot change when a run is resumed: {file} has {before.get(key)}, not {value}. "
                    "Leave it out, or start a new run."
                )
        return merge(stored, given)


@dataclass(frozen=True, kw_only=True)
class Finished:
    """What ``run`` returns: the run's folder, and how its best model scored."""

    folder: Path
    best: dict[str, Any]  # the line of metrics.jsonl that the kept model earned
    is_first: bool  # False on the other processes that torchrun started: they report nothing

    @property
    def model(self) -> Path:
        return self.folder / "model"
