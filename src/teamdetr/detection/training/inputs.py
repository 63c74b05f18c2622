"""What a Python caller can give a run, and config.yaml cannot hold."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.training.own_transform import Transform
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.errors import InputError

if TYPE_CHECKING:
    from teamdetr.detection.models.base import DetectionModel


@dataclass(frozen=True, kw_only=True)
class Inputs:
    dataset: Dataset | None = None
    transform: Transform | None = None
    adapt: Callable[["DetectionModel"], "DetectionModel"] | None = None  # changes the model once it is built

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, value in vars(self).items() if value is not None)

    def recorded_in(self, settings: DetectionSettings, resuming: bool) -> DetectionSettings:
        """A run is not resumed without what it began with."""
        if not resuming:
            return replace(settings, python_inputs=self.names)
        has_path = {"dataset"} if settings.data else set()
        if missing := set(settings.python_inputs) - set(self.names) - has_path:
            raise InputError(
                f"This run was given its {' and '.join(sorted(missing))} in Python. Resume it there, with "
                "the same arguments and resume=RUN."
            )
        return settings
