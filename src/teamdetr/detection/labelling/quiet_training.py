"""A short training run that is a step of another command."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from teamdetr.console import only_errors
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.training.launch import start
from teamdetr.engine.interrupts import Interrupted

Settings = Sequence[str] | Mapping[str, Any] | None


def train_quietly(data: Dataset, seconds: float, device: str, settings: Settings, out: Path) -> Path:
    """The model of a run in the new folder ``out``. Its messages would speak of folders that are about to go.

    It validates once, at its end, so the validation images have no say in which model is kept.
    """
    config = {"report": False, "train": {"minutes": seconds / 60, "validations": 1, "device": device}}
    try:
        with only_errors():
            return start({"data": data}, config=config, assignments=settings, out=out).model
    except Interrupted as error:
        raise Interrupted("Stopped before the end.", error.exit_status - 128) from error
