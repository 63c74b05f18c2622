"""From a model's name or path to its predictor. PyTorch is imported only for a model that needs it."""

from pathlib import Path
from typing import TYPE_CHECKING

from teamdetr.detection.inference.exported import ExportedPredictor
from teamdetr.detection.storage.export_layout import is_exported
from teamdetr.files import PathLike

if TYPE_CHECKING:
    from teamdetr.detection.inference.pytorch import ModelPredictor


def open_predictor(model: PathLike, device: str = "auto") -> "ModelPredictor | ExportedPredictor":
    if is_exported(model):
        return ExportedPredictor(Path(model), device)
    from teamdetr.detection.inference.pytorch import ModelPredictor
    from teamdetr.detection.storage.importers import open_model
    from teamdetr.runtime.devices import choose_device

    return ModelPredictor(*open_model(model), choose_device(device))
