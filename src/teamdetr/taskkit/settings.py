"""The settings that the three tasks have in common."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

from teamdetr.engine.config import TrainConfig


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
