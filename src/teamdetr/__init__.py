"""Team DETR: a detector whose queries work as a team."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from teamdetr.errors import InputError, TeamDetrError
from teamdetr.version import __version__ as __version__

if TYPE_CHECKING:
    from teamdetr.detection.ablation.running import ablate
    from teamdetr.detection.ablation.variants import Variant
    from teamdetr.detection.api import train
    from teamdetr.detection.converting import convert_dataset
    from teamdetr.detection.data.splitting import split_dataset
    from teamdetr.detection.datasets import Dataset
    from teamdetr.detection.detector import Detector
    from teamdetr.detection.doctor.diagnosis import diagnose
    from teamdetr.detection.evaluation.runs import list_runs
    from teamdetr.detection.inference.detections import Detections
    from teamdetr.detection.labelling.auditing import audit
    from teamdetr.detection.labelling.pipeline import label
    from teamdetr.detection.labelling.selection import select_images
    from teamdetr.engine.callbacks import Callback
    from teamdetr.web.review import review as review
    from teamdetr.web.serve import serve as serve

# ``review`` and ``serve`` need the web extra, so ``import *`` must not ask for them.
__all__ = [
    "Callback",
    "Dataset",
    "Detections",
    "Detector",
    "InputError",
    "TeamDetrError",
    "Variant",
    "ablate",
    "audit",
    "convert_dataset",
    "diagnose",
    "label",
    "list_runs",
    "select_images",
    "split_dataset",
    "train",
]

# Imported on first use, since torch takes seconds to load and the command's --help needs none of it.
_HOMES = {
    "Callback": "engine.callbacks",
    "Dataset": "detection.datasets",
    "Detections": "detection.inference.detections",
    "Detector": "detection.detector",
    "Variant": "detection.ablation.variants",
    "ablate": "detection.ablation.running",
    "audit": "detection.labelling.auditing",
    "convert_dataset": "detection.converting",
    "diagnose": "detection.doctor.diagnosis",
    "label": "detection.labelling.pipeline",
    "list_runs": "detection.evaluation.runs",
    "review": "web.review",
    "select_images": "detection.labelling.selection",
    "serve": "web.serve",
    "split_dataset": "detection.data.splitting",
    "train": "detection.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'teamdetr' has no attribute '{name}'")
    return getattr(import_module(f"teamdetr.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
