"""From a model's name or path to its predictor."""

from pathlib import Path

from teamdetr.detection.inference.exported.predictor import ExportedPredictor
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.storage.export_layout import is_exported
from teamdetr.detection.storage.importers import open_model
from teamdetr.files import PathLike
from teamdetr.runtime.devices import choose_device


def open_predictor(model: PathLike, device: str) -> ModelPredictor | ExportedPredictor:
    if is_exported(model):
        return ExportedPredictor.open(Path(model), device)
    return ModelPredictor(*open_model(model), choose_device(device))
