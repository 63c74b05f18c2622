"""Any source of detections, and how one is run: through tiles and NMS, above a threshold."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from numbers import Real
from typing import Any, Protocol

import numpy as np
from PIL import Image

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.nms import one_class_each
from teamdetr.detection.core.windows import check_tile, windows
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.merging import merge
from teamdetr.errors import InputError, suggest
from teamdetr.imaging.images import ImageSource, full_size


class Predictor(Protocol):
    """A PyTorch model, an exported one, a model that is asked in words, or one of the user's own.

    It may also have a ``batch_size``, and a method ``select(found)`` that chooses what is shown by default,
    where no one threshold suits every image.
    """

    @property
    def info(self) -> ModelInfo:
        """Its classes and its threshold."""

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        """The best detections of each upright RGB image: as many as the model keeps, or ``at_least``.

        No threshold is applied, and nothing is suppressed.
        """


def predict(
    predictor: Predictor,
    images: Iterable[ImageSource],
    *,
    threshold: float | None = None,
    iou: float | None = None,
    classes: str | Iterable[str] | None = None,
    tile: int | None = None,
) -> Iterator[Detections]:
    """What the user is shown of each image. None stands for the model's own setting.

    The settings are checked at once. The images are read as the results are asked for.
    """
    info, tile = with_thresholds(predictor.info, threshold, iou), tile_of(predictor, tile)
    wanted = chosen_classes(classes, info.names)
    select = getattr(predictor, "select", None) if threshold is None else None

    def finish(found: Detections) -> Detections:
        found = found[found.scores.astype(np.float64) >= info.threshold]
        found = one_class_each(select(found) if select else found, info.class_iou)
        found = found[np.isin(found.labels, wanted)].suppressed(info.iou).clipped()
        found = replace(found, classes=info.names, intensity_range=info.preprocessing.intensity_range)
        return found[(found.box_sizes > 0).all(axis=1)]

    return map(finish, _through_tiles(predictor, images, 0, tile))


def detect(
    predictor: Predictor,
    images: Iterable[ImageSource],
    at_least: int = 0,
    tile: int | None = None,
    iou: float | None = None,
) -> Iterator[Detections]:
    """What AP ranks of each image: as ``predict``, but of any score and class, and not cut at the border."""
    iou = with_thresholds(predictor.info, iou=iou).iou
    every = _through_tiles(predictor, images, at_least, tile_of(predictor, tile))
    return (found.suppressed(iou) for found in every)


def with_thresholds(info: ModelInfo, threshold: float | None = None, iou: float | None = None) -> ModelInfo:
    """With those that the user chose, checked, in place of the model's own."""
    if threshold is not None:
        info = replace(info, threshold=_share(threshold, "The threshold is a score"))
    return info if iou is None else replace(info, iou=_share(iou, "iou is the overlap of two boxes"))


def tile_of(predictor: Predictor, asked: int | None) -> int:
    """The side of the tiles, or 0 for none. Unless asked otherwise, a model predicts as it was trained."""
    tile = (predictor.info.preprocessing.tile or 0) if asked is None else asked
    if tile != 0:
        check_tile(tile)
    return int(tile)


def _through_tiles(
    predictor: Predictor, images: Iterable[ImageSource], at_least: int, tile: int
) -> Iterator[Detections]:
    if not tile:
        yield from _whole(predictor, images, at_least)
        return
    for image in map(predictor.info.preprocessing.load, images):
        every = windows(image.size, tile)
        if len(every) == 1:
            yield from predictor.detect([image], at_least=at_least)
        else:
            crops = (image.crop(window.box) for window in every)
            yield merge(every, list(predictor.detect(crops)), tile)


def _whole(predictor: Predictor, images: Iterable[ImageSource], at_least: int) -> Iterator[Detections]:
    """In the pixels of each file, though a large one is decoded smaller."""
    sizes: deque[tuple[int, int] | None] = deque()  # of the images that the predictor has not yet answered

    def load(source: ImageSource) -> Image.Image:
        image = predictor.info.preprocessing.load_small(source)
        sizes.append(None if full_size(image) == image.size else full_size(image))
        return image

    for found in predictor.detect(map(load, images), at_least=at_least):
        size = sizes.popleft() if sizes else None
        yield found.resized(size) if size else found


def _share(value: Any, meaning: str) -> float:
    if not (isinstance(value, Real) and 0 <= float(value) <= 1):
        raise InputError(f"{meaning}, from 0 to 1; got {value!r}.")
    return float(value)


def chosen_classes(asked: str | Iterable[str] | None, names: tuple[str, ...]) -> list[str]:
    """Text is a list with commas, unless it is a class's name as it stands."""
    if isinstance(asked, str):
        asked = [asked] if asked in names else filter(None, map(str.strip, asked.split(",")))
    chosen = list(names if asked is None else asked)
    if unknown := set(chosen) - set(names):
        name = str(next(name for name in chosen if name in unknown))
        raise InputError(f"The model has no class '{name}'. {suggest(name, names)}")
    if not chosen:
        raise InputError(f"classes names no class. {suggest('', names)}")
    return chosen
