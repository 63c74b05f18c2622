"""The objects of one image, from a dataset's reader to the metric."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teamdetr.detection.core.masks import Masks

T = TypeVar("T", bound="Instances")

_COLUMNS = ("boxes_xyxy", "labels", "scores", "masks", "ids")


@dataclass(frozen=True, kw_only=True, eq=False)
class Instances:
    """N objects in an image of ``width`` × ``height`` pixels. Their columns are selected and moved together.

    A new column is a field here, a name in ``_COLUMNS`` and, if it has a place in the image, a line in
    ``moved`` and in ``clipped``.
    """

    boxes_xyxy: NDArray[np.floating]  # (N, 4) pixels
    labels: NDArray[Any]  # (N,) positions in a dataset's classes or, in ``Detections``, names
    width: int
    height: int
    scores: NDArray[np.float32] | None = None  # (N,) of what a model found
    masks: Masks | None = None
    ids: NDArray[np.int64] | None = None  # (N,) of tracks

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self: T, rows: Any) -> T:
        """The objects that an index, a slice or a mask selects, as in ``found[found.labels == "cat"]``."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(self, **{name: column[rows] for name, column in self._columns().items()})

    @property
    def box_sizes(self) -> NDArray[np.floating]:
        """(N, 2) each box's width and height."""
        return self.boxes_xyxy[:, 2:] - self.boxes_xyxy[:, :2]

    @property
    def box_areas(self) -> NDArray[np.floating]:
        """(N,) in square pixels."""
        return self.box_sizes.prod(axis=1)

    @property
    def box_shares(self) -> NDArray[np.float32]:
        """(N, 4) the corners as shares of the image's width and height."""
        return np.divide(self.boxes_xyxy, [self.width, self.height] * 2, dtype=np.float32)

    def moved(self: T, size: Sequence[int], scale: ArrayLike = 1.0, offset: ArrayLike = 0.0) -> T:
        """In an image of this (width, height), each point p at p·scale + offset. A negative scale mirrors."""
        corners = np.sort(self.boxes_xyxy.reshape(-1, 2, 2) * np.asarray(scale, np.float64) + offset, axis=1)
        boxes = corners.reshape(-1, 4).astype(self.boxes_xyxy.dtype)
        masks = None if self.masks is None else self.masks.moved(size, scale, offset)
        return replace(self, boxes_xyxy=boxes, masks=masks, width=int(size[0]), height=int(size[1]))

    def resized(self: T, size: Sequence[int]) -> T:
        """In the same image, stretched to this (width, height)."""
        return self.moved(size, np.divide(size, (self.width, self.height)))

    def flipped(self: T, *, horizontally: bool = False, vertically: bool = False) -> T:
        """In the mirrored image."""
        size, axes = (self.width, self.height), np.array([horizontally, vertically])
        return self.moved(size, 1 - 2 * axes, size * axes)

    def clipped(self: T, window: ArrayLike | None = None) -> T:
        """Cut at the image's border, or at a window (x1, y1, x2, y2). No object is dropped."""
        low, high = np.reshape((0, 0, self.width, self.height) if window is None else window, (2, 2))
        boxes = self.boxes_xyxy.clip(np.tile(low, 2), np.tile(high, 2)).astype(self.boxes_xyxy.dtype)
        masks = None if self.masks is None else self.masks.clipped((low, high))
        return replace(self, boxes_xyxy=boxes, masks=masks)

    def cropped(self: T, window: Sequence[int]) -> T:
        """As seen in the part (x1, y1, x2, y2) of the image. Objects outside it are left with no area."""
        x1, y1, x2, y2 = window
        return self.moved((x2 - x1, y2 - y1), offset=(-x1, -y1)).clipped()

    def _columns(self) -> dict[str, Any]:
        return {name: column for name in _COLUMNS if (column := getattr(self, name)) is not None}


def concatenate(parts: Sequence[T]) -> T:
    """The objects of all the parts, which lie in one image and have the same columns."""
    columns = [part._columns() for part in parts]
    joined: dict[str, Any] = {name: _join([c[name] for c in columns]) for name in columns[0]}
    return replace(parts[0], **joined)


def _join(columns: Sequence[Any]) -> Any:
    if isinstance(columns[0], Masks):
        return replace(columns[0], items=tuple(mask for masks in columns for mask in masks.items))
    return np.concatenate(columns)
