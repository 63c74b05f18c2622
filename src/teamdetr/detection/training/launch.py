"""Starting a detection run. Nothing slow is imported until the settings have been checked."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.training.inputs import Inputs
from teamdetr.detection.training.own_transform import Transform
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.callbacks import as_callbacks
from teamdetr.engine.job import Finished, Job, Setup
from teamdetr.engine.launch import run
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.runtime.clock import Clock
from teamdetr.settings import collect

if TYPE_CHECKING:
    from teamdetr.detection.models.base import DetectionModel
    from teamdetr.detection.training.task import DetectionTask


def build(
    setup: Setup[DetectionSettings], inputs: Inputs | None = None
) -> tuple["DetectionTask", DetectionSettings]:
    from teamdetr.detection.training.building import build_task

    return build_task(setup, inputs or Inputs())


JOB = Job(
    command="train",
    settings=DetectionSettings,
    build=build,
    movable=("data", "earlier_data", "report"),
    files=("split.json",),
)


def start(
    flags: Mapping[str, Any],
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    assignments: Sequence[str] | Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    clock: Clock | None = None,
    callbacks: Iterable[Any] = (),
    transform: Transform | None = None,
    adapt: Callable[["DetectionModel"], "DetectionModel"] | None = None,
) -> Finished:
    """Train. ``flags`` maps settings to values, None meaning "not given"; they win over the other two.

    The flag "data" may be a ``Dataset``.
    """
    dataset = flags["data"] if isinstance(flags.get("data"), Dataset) else None
    flags = flags if dataset is None else {**flags, "data": None}
    overrides = collect(DetectionSettings, config, assignments, flags)
    if dataset is not None:
        overrides.pop("data", None)  # a config's
    elif overrides.get("data") is None and resume is None:
        raise InputError("Give a dataset to train on, or --resume RUN to continue a run.")
    if resume is None:
        overrides = {key: value for key, value in overrides.items() if key not in DetectionSettings.RECORDS}
    inputs = Inputs(dataset=dataset, transform=transform, adapt=adapt)
    job = replace(JOB, callbacks=as_callbacks(callbacks))
    if inputs.names:
        job = replace(job, build=partial(build, inputs=inputs))
    return run(job, with_absolute_paths(overrides), out=out, resume=resume, clock=clock)


def with_absolute_paths(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run can be resumed from any folder. A dataset that does not exist is refused."""
    resolved = dict(overrides)
    if resolved.get("weights") is not None:  # which may be a hub name
        resolved["weights"] = _absolute(resolved["weights"]) or resolved["weights"]
    if resolved.get("data") is not None:
        resolved["data"] = _existing_data(resolved["data"])
    if resolved.get("earlier_data"):
        resolved["earlier_data"] = [_existing_data(path) for path in resolved["earlier_data"]]
    return resolved


def _absolute(given: str) -> str | None:
    path = os.path.expanduser(given)  # noqa: PTH111 (Path's raises on an unknown ~user)
    return str(Path(path).absolute()) if os.path.exists(path) else None  # noqa: PTH110 (never raises)


def _existing_data(given: str) -> str:
    if path := _absolute(given):
        return path
    raise InputError(f"{given}: there is no such file or folder. Give a COCO, YOLO or VOC dataset.")
