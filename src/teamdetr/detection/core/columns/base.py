"""What a property of objects must say about itself, to travel from a reader to a prediction."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Json = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Column:
    """A number for each object, with no place in the image. Other kinds of property override what differs.

    Below, ``values`` is the column of N objects: anything that has a length and takes an array of rows.
    A ``size`` is an image's (width, height). A ``layout`` is what all the values of a dataset or a model
    have in common, such as the names of their parts.
    """

    name: str  # in ``Instances``, in a model's outputs and in an exported graph
    key: str  # of one object's value, in JSON and CSV
    head: str | None = None  # "module:class" of the ``ColumnHead`` that learns it; core imports no model
    is_logits: bool = False  # whether the head's output is to go through a sigmoid
    is_slow: bool = False  # to score; then only a run's last validation does so
    word: str = ""  # that stands before "AP", if the column has one of its own
    supervision_key: str = ""  # in ``supervision.Detections.data``, if that is not its name

    def collect(self, each: Sequence[Any], size: Sequence[int]) -> Any:
        """The column, from each object's value. None stands for an object that has none."""
        return np.array([np.nan if value is None else value for value in each], np.float32)

    def join(self, parts: Sequence[Any]) -> Any:
        """Several columns of one image, one after another."""
        return np.concatenate(parts)

    def of(self, columns: Mapping[str, Any]) -> Any:
        """Its values among these columns or, if it can be, made from the others. Else None."""
        return columns.get(self.name)

    def completed(self, values: Any, boxes_xyxy: NDArray[Any]) -> Any:
        """With a value for each object that has none, if its box can stand for one."""
        return values

    def layout(self, parts: Iterable[Any], known: Json | None = None) -> Json | None:
        """One that extends the ``known``, and has room for these columns or objects' values."""
        return None

    def laid_out(self, values: Any, layout: Json | None) -> Any:
        return values

    def head_settings(self, layout: Json | None) -> Json:
        """What the model's config must say, for its head to fit the layout."""
        return {}

    def moved(self, values: Any, size: Sequence[int], scale: ArrayLike, offset: ArrayLike) -> Any:
        """In an image of this size, each point p at p·scale + offset. A negative scale mirrors."""
        return values

    def mapped(self, values: Any, size: Sequence[int], matrix: NDArray[np.float64]) -> Any:
        """As ``moved``, with each point at matrix (2, 3) · (x, y, 1), so it can turn too."""
        return values

    def from_shares(self, values: Any, size: Sequence[int]) -> Any:
        """In pixels, from a label file whose boxes are shares of the image."""
        return self.moved(values, size, size, 0.0)

    def can_mirror(self, values: Any) -> bool:
        """Whether they are still right in the mirrored image."""
        return True

    def bounds(self, values: Any) -> NDArray[Any] | None:
        """(N, 4) upright boxes, if the column outlines its objects. NaN for one that has no value."""
        return None

    def quads(self, values: Any) -> NDArray[Any] | None:
        """(N, 4, 2), if the column takes the box's place in NMS, pictures and crops. NaN as above."""
        return None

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

    def to_results(self, values: Any) -> dict[str, list[Any]]:
        """As ``to_json``, for a COCO results file."""
        return self.to_json(values)

    def to_labels(self, values: Any) -> Sequence[Any]:
        """Each object's value for a dataset's writer, in a form that ``collect`` takes."""
        return [None if value is None else _shortest(value) for value in self.to_json(values)[self.key]]

    def to_journal(self, values: Any) -> dict[str, list[Any]]:
        """As ``to_json``, for `review`."""
        return self.to_json(values)

    def in_record(self, value: Any, record: Mapping[str, Any]) -> Any:
        """For ``collect``: the value that a COCO annotation or the journal has under ``key``."""
        return value

    def to_record(self, value: Any) -> Json:
        """The fields of a COCO annotation, from one of ``to_labels``."""
        return {self.key: value}

    def to_table(self, values: Any) -> Mapping[str, Any]:
        """The columns that a table gains. ``table_keys`` names them."""
        return {self.key: values}

    def table_keys(self, layout: Json | None) -> Sequence[str]:
        return (self.key,)

    def table_cells(self, record: Mapping[str, Any]) -> Sequence[Any]:
        """One for each of ``table_keys``, from an object's record."""
        return [record.get(key) for key in self.table_keys(None)]

    def draw(self, picture: Image.Image, values: Any, colours: Sequence[str]) -> None:
        """Under the boxes. ``values`` is in the picture's pixels, the most confident first."""

    def for_training(self, values: Any, boxes_xyxy: NDArray[Any]) -> Any:
        """The same in a form that is quick to augment. It is made once for each image."""
        return self.completed(values, boxes_xyxy)

    def to_targets(self, values: Any, size: Sequence[int]) -> dict[str, NDArray[Any]]:
        """The arrays (N, ...) that the head's loss needs, after augmentation."""
        return {self.name: values}

    def from_output(self, rows: NDArray[Any], boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Any:
        """The column, from the head's output (N, ...) for the objects with these boxes, in pixels."""
        return rows


def _shortest(value: Any) -> Any:
    """Without the digits that single precision adds."""
    if not isinstance(value, float):
        return value
    return int(value) if value.is_integer() else float(f"{value:.7g}")
