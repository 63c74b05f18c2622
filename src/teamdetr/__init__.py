"""Team DETR: a detector whose queries work as a team."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teamdetr.errors import InputError, TeamDetrError
from teamdetr.version import __version__ as __version__

if TYPE_CHECKING:
    from teamdetr.detection.api import train
    from teamdetr.detection.detector import Detector
    from teamdetr.detection.inference.detections import Detections

__all__ = ["Detections", "Detector", "InputError", "TeamDetrError", "train"]

# Imported on first use, since torch takes seconds to load and the command's --help needs none of it.
_HOMES = {"Detections": "inference.detections", "Detector": "detector", "train": "api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'teamdetr' has no attribute '{name}'")
    return getattr(import_module(f"teamdetr.detection.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
