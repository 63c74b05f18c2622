"""Detectors as ONNX and OpenVINO files: writing them, checking them and running them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from teamdetr.detection.storage.export_layout import is_exported

if TYPE_CHECKING:
    from teamdetr.detection.inference.exported.predictor import ExportedPredictor

__all__ = ["is_exported", "open_exported"]


def open_exported(model: str | os.PathLike[str], device: str = "auto") -> "ExportedPredictor":
    from teamdetr.detection.inference.exported.predictor import ExportedPredictor

    return ExportedPredictor.open(Path(model), device)
