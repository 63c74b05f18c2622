"""Masks as a column."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from teamdetr.detection.core.columns.base import Column, Json
from teamdetr.detection.core.masks import Mask, Masks

_TARGET_SIDE = 40  # of the grid over its box as which a mask is trained on
_MERGED_SIDE = 256  # the most cells a side of a mask that is joined from pieces
_OPACITY = np.uint8(110)  # of 255


@dataclass(frozen=True, kw_only=True)
class MaskColumn(Column):
    """Its values are ``Masks``."""

    name: str = "masks"
    key: str = "mask"
    head: str | None = "teamdetr.detection.models.masks:MaskHead"
    is_logits: bool = True
    is_slow: bool = True
    word: str = "mask"

    def collect(self, each: Sequence[Mask | None], size: Sequence[int]) -> Masks:
        return Masks(tuple(each), *size)

    def join(self, parts: Sequence[Masks]) -> Masks:
        return replace(parts[0], items=tuple(mask for masks in parts for mask in masks.items))

    def moved(self, values: Masks, size: Sequence[int], scale: ArrayLike, offset: ArrayLike) -> Masks:
        return values.moved(size, scale, offset)

    def mapped(self, values: Masks, size: Sequence[int], matrix: NDArray[np.float64]) -> Masks:
        """As coarsely as training sees them."""
        return self.collect([mask and _mapped(mask, matrix) for mask in values.items], size)

    def bounds(self, values: Masks) -> NDArray[Any]:
        return np.array([mask.bounds if mask else [np.nan] * 4 for mask in values.items]).reshape(-1, 4)

    def clipped(self, values: Masks, window: ArrayLike) -> Masks:
        return values.clipped(window)

    def merged(self, values: Masks, pieces: Sequence[NDArray[np.int64]], boxes_xyxy: NDArray[Any]) -> Masks:
        unions = (_union(values[rows].items, box) for rows, box in zip(pieces, boxes_xyxy, strict=True))
        return replace(values, items=tuple(unions))

    def to_json(self, values: Masks) -> dict[str, list[Any]]:
        """COCO's RLE, and the area in pixels."""
        rles = values.rles()
        return {self.key: rles, "area": [int(coco_mask.area(rle)) for rle in rles]}

    def from_json(self, each: Sequence[Any], size: Sequence[int]) -> Masks:
        return self.collect([rle and Mask.from_rle(rle) for rle in each], size)

    def to_labels(self, values: Masks) -> Sequence[Any]:
        """Each format has a form of its own for them."""
        return list(values.items)

    def to_table(self, values: Masks) -> Mapping[str, Any]:
        return {"area": values.areas}

    def table_keys(self, layout: Json | None) -> Sequence[str]:
        return ("area",)

    def draw(self, picture: Image.Image, values: Masks, colours: Sequence[str]) -> None:
        for row in reversed(range(len(values))):
            left, top, pixels = values.crop(row)
            if pixels.any():
                picture.paste(colours[row], (left, top), Image.fromarray(pixels * _OPACITY))

    def for_training(self, values: Masks, boxes_xyxy: NDArray[Any]) -> Masks:
        """Each mask becomes a grid over its box."""
        grids = (
            mask and Mask.from_array(mask.render(box, (_TARGET_SIDE, _TARGET_SIDE)), box)
            for mask, box in zip(values.items, boxes_xyxy.tolist(), strict=True)
        )
        return replace(values, items=tuple(grids))

    def to_targets(self, values: Masks, size: Sequence[int]) -> dict[str, NDArray[Any]]:
        """Grids (N, M, M) of levels 0 to 255, and their frames (N, 4).

        A frame says where a grid's first and last corner lie, as shares of the image. It is 0 with no mask.
        """
        grids = np.zeros((len(values), _TARGET_SIDE, _TARGET_SIDE), np.uint8)
        frames = np.zeros((len(values), 2, 2), np.float32)
        for row, mask in enumerate(values.items):
            if mask and isinstance(mask.source, np.ndarray):
                grids[row] = mask.source
                frames[row] = mask.offset, mask.scale
        frames[:, 1] = frames[:, 0] + _TARGET_SIDE * frames[:, 1]
        frames /= size
        return {"masks": grids, "mask_frames": frames.reshape(-1, 4)}

    def from_output(self, rows: NDArray[Any], boxes_xyxy: NDArray[Any], size: Sequence[int]) -> Masks:
        """From probabilities (N, S, S), each on a grid over its box."""
        placed = map(Mask.from_array, np.nan_to_num(rows), np.nan_to_num(boxes_xyxy).tolist())
        return self.collect(list(placed), size)


def _mapped(mask: Mask, matrix: NDArray[np.float64]) -> Mask | None:
    """On a grid over the box that it fills afterwards."""
    side = (_TARGET_SIDE, _TARGET_SIDE)
    grid = mask.render(mask.bounds, side)
    if not grid.any():
        return None
    from_grid = np.vstack([matrix, (0, 0, 1)]) @ _grid_to_image(mask.bounds)
    rows, columns = np.nonzero(grid)
    centres = np.column_stack([columns + 0.5, rows + 0.5, np.ones(len(rows))]) @ from_grid[:2].T
    half_cell = np.linalg.norm(from_grid[:2, :2], axis=1) / 2
    box = [*(centres.min(axis=0) - half_cell), *(centres.max(axis=0) + half_cell)]
    back = np.linalg.inv(from_grid) @ _grid_to_image(box)
    levels = Image.fromarray(grid * np.uint8(255)).transform(
        side, Image.Transform.AFFINE, back[:2].ravel().tolist(), Image.Resampling.BILINEAR
    )
    return Mask.from_array(np.asarray(levels) / 255, box)


def _grid_to_image(box: Sequence[float]) -> NDArray[np.float64]:
    x1, y1, x2, y2 = box
    return np.array([[(x2 - x1) / _TARGET_SIDE, 0, x1], [0, (y2 - y1) / _TARGET_SIDE, y1], [0, 0, 1]])


def _union(pieces: Sequence[Mask | None], box: NDArray[Any]) -> Mask | None:
    if len(pieces) == 1:
        return pieces[0]
    size = np.ceil(box[2:] - box[:2]).clip(1, _MERGED_SIDE).astype(int).tolist()
    drawn = [(piece or Mask(())).render(box.tolist(), size) for piece in pieces]
    return Mask.from_array(np.logical_or.reduce(drawn), box.tolist())
