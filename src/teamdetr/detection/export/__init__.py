"""Detectors as ONNX and OpenVINO files: writing them, checking them and running them."""

from pathlib import Path

from teamdetr.detection.inference.exported import ExportedPredictor
from teamdetr.detection.storage.export_layout import is_exported
from teamdetr.files import PathLike

__all__ = ["is_exported", "open_exported"]


def open_exported(model: PathLike, device: str = "auto") -> ExportedPredictor:
    """Open an .onnx or .xml file, or a folder that holds one. ``device`` is "auto" or "cpu".

    The result has the model's ``info`` and a method ``detect``; ``Detector.load`` offers more.

    >>> open_exported("model.onnx").info.name
    'team-nano'
    """
    return ExportedPredictor(Path(model), device)
