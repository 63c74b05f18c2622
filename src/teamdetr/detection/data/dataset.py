"""The one dataset type that every reader returns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Truth:
    """An image's annotations as evaluation scores them. For COCO data, exactly as the file gives them."""

    boxes_xywh: NDArray[np.float64]  # (M, 4) pixels
    labels: NDArray[np.int64]  # (M,) indices into Dataset.classes
    areas: NDArray[np.float64]  # (M,)
    is_crowd: NDArray[np.bool_]  # (M,) regions to ignore: crowds and VOC's difficult objects


@dataclass(frozen=True, kw_only=True, slots=True, eq=False)
class Sample:
    """An image and its objects, in pixels of the upright image."""

    path: Path
    image_id: int | str  # the dataset's own id if it has one; unique within a split
    width: int
    height: int
    boxes_xyxy: NDArray[np.float32]  # (N, 4) cleaned for training
    labels: NDArray[np.int64]  # (N,) indices into Dataset.classes
    truth: Truth


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    path: Path  # as the user gave it
    format: str  # "coco", "yolo" or "voc"
    classes: tuple[str, ...]
    category_ids: tuple[int, ...]  # the dataset's own id of each class
    splits: Mapping[str, Sequence[Sample]]  # keys among "train", "val" and "test"
    warnings: tuple[str, ...] = ()
