"""The objects of one image, from a dataset's reader to the metric."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns import COLUMNS, Json

T = TypeVar("T", bound="Instances")


@dataclass(frozen=True, kw_only=True, init=False, eq=False)
class Instances:
    """N objects in an image of ``width`` × ``height`` pixels. Their columns are selected and moved together.

    Each column of ``COLUMNS`` can be given as a keyword and read as an attribute. An absent one is None.
    """

    boxes_xyxy: NDArray[np.floating]  # (N, 4) pixels
    labels: NDArray[Any]  # (N,) positions in a dataset's classes or, in ``Detections``, names
    width: int
    height: int
    scores: NDArray[np.float32] | None = None  # (N,) of what a model found
    columns: Mapping[str, Any]  # the values of those of ``COLUMNS`` that these objects have
    cuts_quads: ClassVar[bool] = True  # whether ``clipped`` shrinks a rotated box to what shows of it

    def __init__(
        self,
        *,
        boxes_xyxy: NDArray[np.floating],
        labels: NDArray[Any],
        width: int,
        height: int,
        scores: NDArray[np.float32] | None = None,
        columns: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> None:
        given = {**(columns or {}), **named}
        if unknown := given.keys() - COLUMNS.keys():
            raise TypeError(f"Objects have no column '{min(unknown)}'. They can have: {', '.join(COLUMNS)}.")
        present = {name: values for name, values in given.items() if values is not None}
        vars(self).update(
            boxes_xyxy=boxes_xyxy, labels=labels, width=width, height=height, scores=scores, columns=present
        )

    def __getattr__(self, name: str) -> Any:
        if name not in COLUMNS:
            raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")
        return self.columns.get(name)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self: T, rows: Any) -> T:
        """The objects that an index, a slice or a mask selects, as in ``found[found.labels == "cat"]``."""
        rows = np.atleast_1d(np.arange(len(self))[rows])
        return replace(
            self,
            boxes_xyxy=self.boxes_xyxy[rows],
            labels=self.labels[rows],
            scores=None if self.scores is None else self.scores[rows],
            columns={name: values[rows] for name, values in self.columns.items()},
        )

    def with_columns(self: T, **columns: Any) -> T:
        """With these columns added or replaced. None takes one away."""
        return replace(self, columns={**self.columns, **columns})

    def column(self, name: str) -> Any:
        """Its values or, if these objects lack it, a column that has no value for any of them."""
        if name in self.columns:
            return self.columns[name]
        return COLUMNS[name].collect([None] * len(self), (self.width, self.height))

    def laid_out(self: T, layouts: Mapping[str, Json]) -> T:
        """With each column as a dataset or a model has it."""
        own = layouts.keys() & self.columns.keys()
        return self.with_columns(**{n: COLUMNS[n].laid_out(self.columns[n], layouts[n]) for n in own})

    @property
    def quads(self) -> NDArray[np.floating] | None:
        """(N, 4, 2) the corners of each object, if a column such as "rotated" takes the box's place."""
        for name, values in self.columns.items():
            if (given := COLUMNS[name].quads(values)) is not None:
                return quads.or_boxes(given, self.boxes_xyxy)
        return None

    @property
    def areas(self) -> NDArray[np.floating]:
        """(N,) of the ``quads``, or else of the boxes."""
        corners = self.quads
        return self.box_areas if corners is None else quads.areas(corners)

    @property
    def can_mirror(self) -> bool:
        """Whether their labels would be right in the mirrored image."""
        return all(COLUMNS[name].can_mirror(values) for name, values in self.columns.items())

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
        columns = {
            name: COLUMNS[name].moved(values, size, scale, offset) for name, values in self.columns.items()
        }
        return replace(self, boxes_xyxy=boxes, columns=columns, width=int(size[0]), height=int(size[1]))

    def mapped(self: T, size: Sequence[int], matrix: NDArray[np.float64]) -> T:
        """As ``moved``, with each point at matrix (2, 3) · (x, y, 1), so the image can turn too.

        The box round a slanted box would be too large. So an object is taken for the ellipse in its box,
        unless a column outlines it.
        """
        columns = {name: COLUMNS[name].mapped(values, size, matrix) for name, values in self.columns.items()}
        linear = matrix[:, :2]
        centres = self.boxes_xyxy.reshape(-1, 2, 2).mean(axis=1) @ linear.T + matrix[:, 2]
        reach = np.sqrt(np.square(self.box_sizes / 2) @ np.square(linear).T)
        boxes = np.hstack([centres - reach, centres + reach])
        for name, values in columns.items():
            if (tight := COLUMNS[name].bounds(values)) is not None:
                boxes = np.where(np.isnan(tight), boxes, tight)
        boxes = boxes.astype(self.boxes_xyxy.dtype)
        return replace(self, boxes_xyxy=boxes, columns=columns, width=int(size[0]), height=int(size[1]))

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
        cut = self.with_columns(
            **{
                name: COLUMNS[name].clipped(values, (low, high))
                for name, values in self.columns.items()
                if self.cuts_quads or COLUMNS[name].quads(values) is None
            }
        )
        boxes = self.boxes_xyxy if (corners := cut.quads) is None else quads.bounds(corners)
        boxes = boxes.clip(np.tile(low, 2), np.tile(high, 2)).astype(self.boxes_xyxy.dtype)
        return replace(cut, boxes_xyxy=boxes)

    def cropped(self: T, window: Sequence[int]) -> T:
        """As seen in the part (x1, y1, x2, y2) of the image. Objects outside it are left with no area."""
        x1, y1, x2, y2 = window
        return self.moved((x2 - x1, y2 - y1), offset=(-x1, -y1)).clipped()


def turning_upright(orientation: int, size: Sequence[int]) -> NDArray[np.float64]:
    """For ``mapped``: from an image that is stored sideways, by EXIF, to the upright one of this size."""
    is_mirrored = np.array([orientation in (6, 7), orientation in (7, 8)])
    return np.column_stack([np.diag(1.0 - 2 * is_mirrored)[:, ::-1], is_mirrored * size])


def inverted(matrix: NDArray[np.float64]) -> NDArray[np.float64]:
    """The matrix (2, 3) that undoes this one."""
    return np.linalg.inv(np.vstack([matrix, (0, 0, 1)]))[:2]


def concatenate(parts: Sequence[T]) -> T:
    """The objects of all the parts, which lie in one image. What only some have, the others get as absent."""
    names = dict.fromkeys(name for part in parts for name in part.columns)
    scores = None
    if any(part.scores is not None for part in parts):
        unknown = (np.full(len(part), np.nan, np.float32) for part in parts)
        scores = np.concatenate(
            [nans if part.scores is None else part.scores for part, nans in zip(parts, unknown, strict=True)]
        )
    return replace(
        parts[0],
        boxes_xyxy=np.concatenate([part.boxes_xyxy for part in parts]),
        labels=np.concatenate([part.labels for part in parts]),
        scores=scores,
        columns={name: COLUMNS[name].join([part.column(name) for part in parts]) for name in names},
    )
