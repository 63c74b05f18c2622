"""The settings that the three tasks share, and the way from a user's options to a run of the engine."""

import dataclasses
import hashlib
import math
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict, TypeVar

from torch import nn

from teamdetr.engine import processes
from teamdetr.engine.config import TrainConfig
from teamdetr.engine.job import Finished, Job
from teamdetr.engine.launch import run
from teamdetr.engine.task import Batch, Task, Validation
from teamdetr.errors import InputError, suggest
from teamdetr.files import PathLike
from teamdetr.runtime.clock import Clock
from teamdetr.settings import collect, override


def check_numbers(settings: Any) -> None:
    """In these tasks' settings, every whole number is a size or a count, and every float is a share."""
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if field.type is int and not 0 < value < math.inf:
            raise ValueError(f"{field.name} must be 1 or more; got {value}.")
        if field.type is float and not 0 <= value < 1:
            raise ValueError(f"{field.name} is a share, from 0 to below 1; got {value}.")


@dataclass(frozen=True, kw_only=True)
class TaskSettings:
    data: str  # the dataset's folder
    train_split: str = "train"
    val_split: str = "val"
    label_smoothing: float = 0.1
    train: TrainConfig = dataclasses.field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        check_numbers(self)


Settings = TypeVar("Settings", bound=TaskSettings)

_TRAIN_FLAGS = ("epochs", "minutes", "seed", "device")


class TrainOptions(TypedDict, total=False):
    """The options of every ``train`` command, as keywords. None means "not given"."""

    out: PathLike | None
    resume: PathLike | None
    epochs: float | None
    minutes: float | None
    seed: int | None
    device: str | None
    config: PathLike | Mapping[str, Any] | None
    set: Sequence[str] | Mapping[str, Any] | None


def start(
    job: Job, data: PathLike | None, flags: Mapping[str, Any], options: Mapping[str, Any], clock: Clock
) -> Finished:
    """Train. ``flags`` are the task's own settings, and ``options`` are ``TrainOptions``."""
    for name in options.keys() - TrainOptions.__annotations__.keys():
        raise InputError(f"'{name}' is not an option of train. {suggest(name, TrainOptions.__annotations__)}")
    flags = {**flags, **{f"train.{name}": options.get(name) for name in _TRAIN_FLAGS}}
    flags["data"] = None if data is None else Path(data).absolute()
    overrides = collect(job.settings, options.get("config"), options.get("set"), flags)
    if "data" not in overrides and options.get("resume") is None:
        raise InputError("Give the dataset's folder, or --resume RUN to continue a run.")
    return run(job, overrides, out=options.get("out"), resume=options.get("resume"), clock=clock)


def with_length(settings: Settings, samples: int, steps: int, most_epochs: int) -> Settings:
    """If the user set no length: the epochs that come nearest to ``steps``, from 1 to ``most_epochs``."""
    train = settings.train
    if train.epochs is not None or train.minutes is not None:
        return settings
    epochs = min(max(1, round(steps * train.batch_size / samples)), most_epochs)
    return override(settings, {"train.epochs": epochs})


class CheckedTask(Task[Batch]):
    """A task that resumes only on the data that it began with, and validates in the first process."""

    def __init__(self, samples: Iterable[object]) -> None:
        """``samples`` describe the training data, by their ``repr``."""
        digest = hashlib.sha256()
        for sample in samples:
            digest.update(repr(sample).encode())
        self._fingerprint = digest.hexdigest()

    @abstractmethod
    def score(self, model: Any) -> Validation:
        """Score the network on the whole validation split."""

    def validate(self, model: nn.Module, progress: float) -> Validation:
        found = processes.broadcast(self.score(model) if processes.is_first() else None)
        assert found is not None
        return found

    def state_dict(self) -> dict[str, Any]:
        return {"fingerprint": self._fingerprint}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["fingerprint"] != self._fingerprint:
            raise InputError("The training data has changed since this run began. Restore it, or start anew.")
