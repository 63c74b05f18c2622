"""Rotated boxes as a column."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns.base import Json
from teamdetr.detection.core.columns.shapes import Figure, ShapeColumn
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.quads import Quads

_LEAST_AREA = 1e-12  # the corners may still be shares of the image
_LEAST_RECTANGULAR = 0.6  # IoU with the nearest rectangle
_LEAST_AGREEMENT = 0.5  # IoU of the labelled box and the one round the corners
_LEAST_INSIDE = 0.5  # share of the area


@dataclass(frozen=True, kw_only=True)
class RotatedColumn(ShapeColumn):
    """Its values are corners (N, 4, 2), in order round each box. NaN stands for the upright box."""

    name: str = "rotated"
    key: str = "corners"
    head: str | None = "teamdetr.detection.models.rotated:RotatedHead"
    word: str = "rotated"
    noun: str = "rotated box"
    plural: str = "rotated boxes"
    supervision_key: str = "xyxyxyxy"

    def collect(self, each: Sequence[Any], size: Sequence[int]) -> Quads:
        """From four pairs, or from eight numbers."""
        corners = np.full((len(each), 4, 2), np.nan, np.float32)
        rows = [row for row, value in enumerate(each) if value is not None]
        try:
            for row in rows:
                corners[row] = np.array(each[row], np.float32).reshape(4, 2)
        except (ValueError, TypeError, OverflowError) as error:
            raise ValueError("they are not four pairs of numbers") from error
        if not (abs(corners[rows]) < 1e9).all():
            raise ValueError("they are not four pairs of numbers")
        return quads.in_order(corners)

    def of(self, columns: Mapping[str, Any]) -> Quads | None:
        """An object with only a mask gets the rectangle of least area round it."""
        corners = columns.get(self.name)
        masks: Masks | None = columns.get("masks")
        if masks is None:
            return corners
        corners = self.collect([None] * len(masks), (0, 0)) if corners is None else corners.copy()
        for row in np.flatnonzero(~self.is_given(corners)[:, 0]).tolist():
            if mask := masks.items[row]:
                corners[row] = _around(mask, masks.width, masks.height)
        return corners

    def is_given(self, values: Quads) -> NDArray[np.bool_]:
        return ~np.isnan(values[..., 0])

    def completed(self, values: Quads, boxes_xyxy: NDArray[Any]) -> Quads:
        """Corners that enclose nothing count as absent."""
        has_area = quads.areas(values) > _LEAST_AREA
        return np.where(has_area[:, None, None], values, quads.of_boxes(boxes_xyxy)).astype(values.dtype)

    def bounds(self, values: Quads) -> NDArray[Any]:
        return quads.bounds(values)

    def quads(self, values: Quads) -> Quads:
        return values

    def clipped(self, values: Quads, window: ArrayLike) -> Quads:
        return quads.clipped(values, window)

    def merged(self, values: Quads, pieces: Sequence[NDArray[np.int64]], boxes_xyxy: NDArray[Any]) -> Quads:
        whole = super().merged(values, pieces, boxes_xyxy)
        for number, rows in enumerate(pieces):
            if len(rows) > 1:
                whole[number] = quads.around(values[rows].reshape(-1, 2))
        return self.completed(whole, boxes_xyxy)

    def to_json(self, values: Quads) -> dict[str, list[Any]]:
        pairs = zip(values.tolist(), self.is_given(values)[:, 0], strict=True)
        return {self.key: [corners if is_given else None for corners, is_given in pairs]}

    def to_journal(self, values: Quads) -> dict[str, list[Any]]:
        return self.to_json(values.astype(np.float64).round(3))

    def to_labels(self, values: Quads) -> Sequence[Any]:
        return self.to_journal(values)[self.key]

    def to_table(self, values: Quads) -> Mapping[str, Any]:
        return dict(zip(self.table_keys(None), values.reshape(-1, 8).T, strict=True))

    def table_keys(self, layout: Json | None) -> Sequence[str]:
        return [f"corner{number}_{axis}" for number in range(1, 5) for axis in "xy"]

    def figures(self, values: Quads) -> list[Figure]:
        edges = np.stack([values, np.roll(values, -1, axis=1)], axis=2)
        return [Figure(own[~np.isnan(own).any(axis=(1, 2))]) for own in edges]

    def faults(self, values: Quads, boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Iterator[str]:
        rows = np.flatnonzero(self.is_given(values)[:, 0])
        corners = values[rows].astype(np.float64)
        around = quads.of_boxes(quads.bounds(corners).clip(0, np.tile(size, 2)))
        image = quads.of_boxes(np.array([[0, 0, *size]]))
        checks = {
            "found {} whose corners enclose nothing": quads.areas(corners) > _LEAST_AREA,
            "found {} far from a rectangle": _iou(corners, quads.rectangles(corners)) > _LEAST_RECTANGULAR,
            "found {} mostly outside the image": quads.pairwise_iou(corners, image, np.array([True]))[:, 0]
            > _LEAST_INSIDE,
            "found {} at odds with the upright box": _iou(around, quads.of_boxes(boxes_xyxy[rows]))
            > _LEAST_AGREEMENT,
        }
        for row in np.flatnonzero(~np.all(list(checks.values()), axis=0)):
            yield next(fault for fault, is_sound in checks.items() if not is_sound[row])

    def edited(self, record: Mapping[str, Any], box: Sequence[float]) -> Any:
        return self.carried([record, record], 0, box)

    def blended(self, first: NDArray[Any], second: NDArray[Any], share: float) -> NDArray[Any]:
        """Each corner goes to the nearest of the other box, which then fills the upright box as before."""
        orders = [np.roll(corners, turn, axis=0) for corners in (second, second[::-1]) for turn in range(4)]
        nearest = min(orders, key=lambda corners: np.square(corners - first).sum())
        between = first + share * (nearest - first)
        filling = (between - between.min(axis=0)) * np.ptp(first, axis=0) / np.ptp(between, axis=0).clip(1e-9)
        return quads.rectangles((filling + first.min(axis=0))[None])[0]

    def to_targets(self, values: Quads, size: Sequence[int]) -> dict[str, NDArray[Any]]:
        """The centre and the two half-sides of each, (N, 3, 2), as shares of the image."""
        centres, half_sides = quads.axes(values / size)
        return {self.name: np.concatenate([centres[:, None], half_sides], axis=1, dtype=np.float32)}

    def from_output(self, rows: NDArray[Any], boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Quads:
        """The model sees a stretched image, and gives parallelograms. In pixels they are squared up."""
        return quads.rectangles((np.nan_to_num(rows) * size).astype(np.float32))


def _around(mask: Mask, width: int, height: int) -> NDArray[Any]:
    """A polygon of four corners is taken as it is."""
    if polygons := mask.polygons:
        points = np.concatenate(polygons)
        return quads.in_order(points[None])[0] if len(points) == 4 else quads.around(points)
    left, top, pixels = mask.crop(width, height)
    rows = np.flatnonzero(pixels.any(axis=1))
    if not len(rows):
        return np.full((4, 2), np.nan)
    first = pixels[rows].argmax(axis=1)
    past_last = pixels.shape[1] - pixels[rows, ::-1].argmax(axis=1)
    # The middles of each row's ends, and the outer edges of the top and bottom rows.
    heights = np.r_[rows[0], rows + 0.5, rows[-1] + 1]
    ends = [np.column_stack([np.pad(across, 1, "edge"), heights]) for across in (first, past_last)]
    return quads.around(np.add(np.vstack(ends), (left, top)))


def _iou(first: Quads, second: Quads) -> NDArray[np.float64]:
    """(N,) of each with its counterpart."""
    return quads.pairwise_iou(first, second, where=np.eye(len(first), dtype=np.bool_)).diagonal()
