"""What every source of detections offers: a PyTorch model, an exported one, a model asked in words."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from PIL import Image

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.inference.detections import Detections


class Predictor(Protocol):
    @property
    def info(self) -> ModelInfo:
        """Its classes and its threshold."""

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        """The best detections of each upright RGB image: as many as the model keeps, or ``at_least``.

        No threshold is applied.
        """
