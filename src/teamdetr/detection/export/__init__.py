"""Detectors as ONNX and OpenVINO files: writing them, checking them and running them."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from teamdetr.detection.export.layout import exported_file

if TYPE_CHECKING:
    from teamdetr.detection.export.predictor import ExportedPredictor

__all__ = ["is_exported", "open_exported"]


def is_exported(model: str | os.PathLike[str]) -> bool:
    """Whether this names an exported model, or a folder that holds one."""
    return exported_file(Path(model)) is not None


def open_exported(model: str | os.PathLike[str], device: str = "auto") -> "ExportedPredictor":
    # Imported here, since the predictor builds on ``prediction``, which imports this package.
    from teamdetr.detection.export.predictor import ExportedPredictor

    return ExportedPredictor.open(Path(model), device)
