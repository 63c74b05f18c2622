"""Starting a detection run. Nothing slow is imported until the settings have been checked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.launch import Finished, Job, Setup, run
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.runtime.clock import Clock
from teamdetr.settings import collect

if TYPE_CHECKING:
    from teamdetr.detection.training.task import DetectionTask


def build(setup: Setup[DetectionSettings]) -> tuple["DetectionTask", DetectionSettings]:
    from teamdetr.detection.training.building import build_task

    return build_task(setup)


JOB = Job(command="train", settings=DetectionSettings, build=build, movable=("data", "report"))


def start(
    flags: Mapping[str, Any],
    *,
    config: PathLike | Mapping[str, Any] | None = None,
    assignments: Sequence[str] | Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    clock: Clock | None = None,
) -> Finished:
    """Train. ``flags`` maps settings to values, None meaning "not given"; they win over the other two."""
    overrides = with_absolute_paths(collect(DetectionSettings, config, assignments, flags))
    if overrides.get("data") is None and resume is None:
        raise InputError("Give a dataset to train on, or --resume RUN to continue a run.")
    return run(JOB, overrides, out=out, resume=resume, clock=clock)


def with_absolute_paths(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """So that a run can be resumed from any folder. A dataset that does not exist is refused."""
    resolved = dict(overrides)
    for key in ("data", "weights"):
        if resolved.get(key) is not None:
            path = os.path.expanduser(resolved[key])  # noqa: PTH111 (Path's raises on an unknown ~user)
            if os.path.exists(path):  # noqa: PTH110 (this one never raises)
                resolved[key] = str(Path(path).absolute())
            elif key == "data":  # weights may be a hub name
                raise InputError(
                    f"{path}: there is no such file or folder. Give a COCO, YOLO or VOC dataset."
                )
    return resolved
