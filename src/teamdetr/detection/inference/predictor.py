"""What every source of detections offers: a PyTorch model, an exported one, a model asked in words."""

from collections.abc import Iterable, Iterator
from typing import Protocol

from PIL import Image

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.windows import check_tile, windows
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.merging import merge


class Predictor(Protocol):
    @property
    def info(self) -> ModelInfo:
        """Its classes and its threshold."""

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        """The best detections of each upright RGB image: as many as the model keeps, or ``at_least``.

        No threshold is applied.
        """


def tile_of(predictor: Predictor, asked: int | None) -> int:
    """The side of the tiles, or 0 for none. Unless asked otherwise, a model predicts as it was trained."""
    tile = (predictor.info.preprocessing.tile or 0) if asked is None else asked
    if tile != 0:
        check_tile(tile)
    return int(tile)


def detect(
    predictor: Predictor, images: Iterable[Image.Image], at_least: int = 0, tile: int | None = None
) -> Iterator[Detections]:
    """As ``Predictor.detect``; with tiles, every window adds its detections to those of the image."""
    if not (tile := tile_of(predictor, tile)):
        yield from predictor.detect(images, at_least=at_least)
        return
    for image in images:
        every = windows(image.size, tile)
        if len(every) == 1:
            yield from predictor.detect([image], at_least=at_least)
        else:
            crops = (image.crop(window.box) for window in every)
            yield merge(every, list(predictor.detect(crops)), tile)
