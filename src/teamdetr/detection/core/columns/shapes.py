"""What the columns that are made of points share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from teamdetr.detection.core.columns.base import Column

_LARGEST_SHARE = 2.5  # points that lie further off are in pixels
_LINE_SHARE = 1 / 400  # of a picture's long side
_NOTHING = np.empty((0, 2))


class Figure(NamedTuple):
    """How one object's value looks, in pixels."""

    lines: NDArray[Any]  # (L, 2, 2) from and to
    dots: NDArray[Any] = _NOTHING  # (D, 2)
    rings: NDArray[Any] = _NOTHING  # (R, 2) dots that are left hollow


@dataclass(frozen=True, kw_only=True)
class ShapeColumn(Column, ABC):
    """Its values are an array (N, P, 2 or more): P points for each object, each beginning with x and y.

    A head gives x and y as shares of the image. `train --NAME` learns it.
    """

    noun: str  # for one object's value
    plural: str

    @abstractmethod
    def is_given(self, values: Any) -> NDArray[np.bool_]:
        """(N, P): which points have a place."""

    @abstractmethod
    def figures(self, values: Any) -> list[Figure]: ...

    @abstractmethod
    def faults(self, values: Any, boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Iterator[str]:
        """What is wrong with an image's labels, as phrases with {} in the place of the noun."""

    def dataset_faults(self, every: Sequence[Any]) -> Iterator[str]:
        """Sentences on what shows only in the values of all images together."""
        return iter(())

    def carried(self, records: Sequence[Mapping[str, Any]], share: float, box: Sequence[float]) -> Any:
        """The value of an object with this box, a ``share`` of the way between two records of the journal."""
        first, second = (self.in_box(record, box) for record in records)
        return self.blended(first, second, share).astype(np.float64).round(2).tolist()

    def in_box(self, record: Mapping[str, Any], box: Sequence[float]) -> NDArray[Any]:
        """(P, ...): a record's value, stretched from its own box to this one."""
        (low, high), (new_low, new_high) = np.reshape([record["box"], box], (2, 2, 2))
        points = np.array(record[self.key], np.float64)
        points[:, :2] = (points[:, :2] - low) * (new_high - new_low) / (high - low) + new_low
        return points

    def edited(self, record: Mapping[str, Any], box: Sequence[float]) -> Any:
        """A record's value, once someone has corrected its box to this one."""
        return record[self.key]

    @abstractmethod
    def blended(self, first: NDArray[Any], second: NDArray[Any], share: float) -> NDArray[Any]:
        """Between two values (P, ...) of one object, which lie in one box."""

    def moved(self, values: Any, size: Sequence[int], scale: ArrayLike, offset: ArrayLike) -> Any:
        matrix = np.column_stack([np.diag(np.broadcast_to(scale, 2)), np.broadcast_to(offset, 2)])
        return self.mapped(values, size, matrix)

    def mapped(self, values: Any, size: Sequence[int], matrix: NDArray[np.float64]) -> Any:
        result = values.copy()
        result[..., :2] = values[..., :2] @ matrix[:, :2].T + matrix[:, 2]
        return result

    def from_shares(self, values: Any, size: Sequence[int]) -> Any:
        """Some converters normalise only the boxes."""
        given = np.asarray(values)[self.is_given(values)][:, :2]
        is_in_pixels = len(given) and np.median(abs(given)) > _LARGEST_SHARE
        return values if is_in_pixels else super().from_shares(values, size)

    def table_cells(self, record: Mapping[str, Any]) -> Sequence[Any]:
        return list(np.array(record[self.key], np.float32).ravel())  # without false digits

    def draw(self, picture: Image.Image, values: Any, colours: Sequence[str]) -> None:
        canvas = ImageDraw.Draw(picture)
        width = max(2, round(_LINE_SHARE * max(picture.size)))
        reach = 2 * max(picture.size)  # Pillow takes time in proportion to a line's length
        for figure, colour in reversed(list(zip(self.figures(values), colours, strict=True))):
            for line in figure.lines.clip(-reach, reach).reshape(-1, 4).tolist():
                canvas.line(line, colour, width)
            for points, fill, rim in ((figure.dots, colour, "white"), (figure.rings, "white", colour)):
                for point in points.clip(-reach, reach).tolist():
                    canvas.circle(point, width + 1, fill, rim)
