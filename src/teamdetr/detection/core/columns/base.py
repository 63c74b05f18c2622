"""What a property of objects must say about itself, to travel from a reader to a prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image


@dataclass(frozen=True, kw_only=True)
class Column:
    """A number for each object, with no place in the image. Other kinds of property override what differs.

    Below, ``values`` is the column of N objects: anything that has a length and takes an array of rows.
    A ``size`` is an image's (width, height).
    """

    name: str  # in ``Instances``, in a model's outputs and in an exported graph
    key: str  # of one object's value, in JSON and CSV
    head: str | None = None  # "module:class" of the ``ColumnHead`` that learns it; core imports no model
    is_logits: bool = False  # whether the head's output is to go through a sigmoid

    def collect(self, each: Sequence[Any], size: Sequence[int]) -> Any:
        """The column, from each object's value. None stands for an object that has none."""
        return np.array([np.nan if value is None else value for value in each], np.float32)

    def join(self, parts: Sequence[Any]) -> Any:
        """Several columns of one image, one after another."""
        return np.concatenate(parts)

    def moved(self, values: Any, size: Sequence[int], scale: ArrayLike, offset: ArrayLike) -> Any:
        """In an image of this size, each point p at p·scale + offset. A negative scale mirrors."""
        return values

    def clipped(self, values: Any, window: ArrayLike) -> Any:
        """Cut at the window (x1, y1, x2, y2)."""
        return values

    def merged(self, values: Any, pieces: Sequence[NDArray[np.int64]], boxes_xyxy: NDArray[Any]) -> Any:
        """Of objects that were seen in several tiles. Each has its rows in ``pieces``, the best first."""
        return values[np.array([rows[0] for rows in pieces], np.int64)]

    def to_json(self, values: Any) -> dict[str, list[Any]]:
        """The keys that each object's record gains, with N values each."""
        return {self.key: [None if np.isnan(value) else value for value in values.tolist()]}

    def from_json(self, each: Sequence[Any], size: Sequence[int]) -> Any:
        """The column, from each object's value under ``key``, as ``to_json`` wrote it."""
        return self.collect(each, size)

    def to_table(self, values: Any) -> Mapping[str, Any]:
        """The columns that a table gains. ``table_keys`` names them."""
        return {self.key: values}

    @property
    def table_keys(self) -> tuple[str, ...]:
        """Those keys of ``to_json`` that suit a table."""
        return (self.key,)

    def draw(self, picture: Image.Image, values: Any, colours: Sequence[str]) -> None:
        """Under the boxes. ``values`` is in the picture's pixels, the most confident first."""

    def for_training(self, values: Any, boxes_xyxy: NDArray[Any]) -> Any:
        """The same in a form that is quick to augment. It is made once for each image."""
        return values

    def to_targets(self, values: Any) -> dict[str, NDArray[Any]]:
        """The arrays (N, ...) that the head's loss needs, after augmentation."""
        return {self.name: values}

    def from_output(self, rows: NDArray[Any], boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Any:
        """The column, from the head's output (N, ...) for the objects with these boxes, in pixels."""
        return rows
