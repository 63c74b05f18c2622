"""Starting a detection run. Nothing slow is imported until the settings have been checked."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.clock import Clock
from teamdetr.engine.launch import Finished, Job, Setup, run
from teamdetr.errors import InputError
from teamdetr.settings import collect

if TYPE_CHECKING:
    from teamdetr.detection.training.task import DetectionTask

PathLike = str | os.PathLike[str]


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
    overrides = collect(DetectionSettings, config, assignments, flags)
    if overrides.get("data") is not None:
        data = Path(os.path.expanduser(overrides["data"]))  # noqa: PTH111 (Path's raises on an unknown ~user)
        if not os.path.exists(data):  # noqa: PTH110 (this one never raises)
            raise InputError(f"{data}: there is no such file or folder. Give a COCO, YOLO or VOC dataset.")
        overrides["data"] = str(data.absolute())
    elif resume is None:
        raise InputError("Give a dataset to train on, or --resume RUN to continue a run.")
    if (weights := overrides.get("weights")) and os.path.exists(weights):  # noqa: PTH110
        overrides["weights"] = str(Path(weights).absolute())
    return run(JOB, overrides, out=out, resume=resume, clock=clock)
