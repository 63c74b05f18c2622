"""The paper's training augmentation, which is DETR's. For evaluation, see ``Preprocessing.resize``."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.model_info import resized_size

# In pixels, for models evaluated at a short side of 800; other sizes scale them all.
_EVALUATION_SIDE = 800
_SHORT_SIDES = tuple(range(480, 801, 32))
_CAP = 1333
_SIDES_BEFORE_CROP = (400, 500, 600)
_CROP_SIDES = (384, 600)

Boxes = NDArray[np.float32]
Labels = NDArray[np.int64]


def augment(
    image: Image.Image,
    boxes_xyxy: Boxes,
    labels: Labels,
    rng: np.random.Generator,
    short_side: int = _EVALUATION_SIDE,
) -> tuple[Image.Image, Boxes, Labels]:
    """Mirror half of the time; resize and crop half of the time; then resize to a random scale.

    Boxes are in pixels of the image that they come with. ``short_side`` is that of evaluation.
    """

    def scaled(pixels: int) -> int:
        return max(1, round(pixels * short_side / _EVALUATION_SIDE))

    if rng.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        x1, y1, x2, y2 = boxes_xyxy.T
        boxes_xyxy = np.stack([image.width - x2, y1, image.width - x1, y2], axis=1)
    if rng.random() < 0.5:
        image, boxes_xyxy = _resize(image, boxes_xyxy, scaled(rng.choice(_SIDES_BEFORE_CROP)), None)
        least, most = map(scaled, _CROP_SIDES)
        width, height = (int(rng.integers(least, min(side, most), endpoint=True)) for side in image.size)
        left = int(rng.integers(image.width - width, endpoint=True))
        top = int(rng.integers(image.height - height, endpoint=True))
        image = image.crop((left, top, left + width, top + height))
        boxes_xyxy = np.clip(boxes_xyxy - [left, top, left, top], 0, [width, height, width, height])
        is_inside = (boxes_xyxy[:, 2:] > boxes_xyxy[:, :2]).all(axis=1)
        boxes_xyxy, labels = boxes_xyxy[is_inside], labels[is_inside]
    image, boxes_xyxy = _resize(image, boxes_xyxy, scaled(rng.choice(_SHORT_SIDES)), scaled(_CAP))
    return image, boxes_xyxy, labels


def _resize(
    image: Image.Image, boxes_xyxy: Boxes, short_side: int, cap: int | None
) -> tuple[Image.Image, Boxes]:
    height, width = resized_size(image.height, image.width, short_side, cap)
    ratios = [width / image.width, height / image.height] * 2
    return image.resize((width, height), Image.Resampling.BILINEAR), (boxes_xyxy * ratios).astype(np.float32)
