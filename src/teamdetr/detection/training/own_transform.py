"""The user's own augmentation, as a function of an image and its boxes."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.instances import Instances
from teamdetr.errors import InputError

# Given an image and its boxes (N, 4), corners in pixels, it returns an image, or an image and the N boxes,
# or an image, the boxes that are left and the row that each had.
Transform = Callable[[Image.Image, NDArray[np.float32]], Any]

_MOVED = 0.01  # pixels; libraries pass boxes through shares of the image, and round


def apply_transform(
    transform: Transform, image: Image.Image, objects: Instances
) -> tuple[Image.Image, Instances]:
    """The result has the size of ``image``."""
    result = transform(image, objects.boxes_xyxy.astype(np.float32))
    picture, *rest = result if isinstance(result, tuple | list) else [result]
    picture = _as_image(picture)
    if not rest and picture.size != image.size:
        raise InputError("transform changed the image's size, so it must return the moved boxes too.")
    if len(rest) > 1:
        objects = objects[np.asarray(rest[1]).astype(np.int64)]
    if rest:
        objects = _with_boxes(objects, np.asarray(rest[0], np.float32).reshape(-1, 4), picture.size)
    return picture.resize(image.size, Image.Resampling.BILINEAR), objects.resized(image.size)


def _with_boxes(objects: Instances, boxes: NDArray[np.float32], size: tuple[int, int]) -> Instances:
    if len(boxes) != len(objects):
        raise InputError(
            f"transform returned {len(boxes)} boxes for {len(objects)} objects. One that drops boxes returns "
            "three things: the image, the boxes that are left, and the row that each had."
        )
    is_same_size = size == (objects.width, objects.height)
    is_unmoved = is_same_size and np.allclose(boxes, objects.boxes_xyxy, atol=_MOVED)
    if objects.columns and not is_unmoved:
        raise InputError(
            f"transform moved the boxes, and their {' and '.join(objects.columns)} cannot follow. For this "
            "model it may change only the pixels' values."
        )
    moved = replace(objects, boxes_xyxy=boxes, width=size[0], height=size[1]).clipped()
    return moved[(moved.box_sizes > 0).all(axis=1)]


def _as_image(picture: Any) -> Image.Image:
    if isinstance(picture, Image.Image):
        return picture.convert("RGB")
    array = np.asarray(picture)
    if array.dtype != np.uint8 or array.ndim != 3:
        raise InputError(
            "transform must return a PIL image, or an array or tensor of uint8 with three channels; got "
            f"{type(picture).__name__} of {array.dtype}. Leave out Normalize and ToTensor."
        )
    return Image.fromarray(np.moveaxis(array, 0, 2) if len(array) == 3 else array).convert("RGB")
