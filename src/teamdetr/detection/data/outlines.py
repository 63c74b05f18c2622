"""Masks as label files hold them: parsed only when they are used, and written as polygons."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import contourpy
import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.imaging.images import TO_UPRIGHT

Polygon = NDArray[np.float64]  # (K, 2) pixels

_LEAST_OVERLAP = 0.25  # of a box and the box around its mask


def parse_mask(written: Any, width: int, height: int, is_normalised: bool = False) -> Mask:
    """From COCO's polygons or RLE, their JSON text, or a function that makes the mask.

    A ``ValueError`` says what is wrong, in words that follow "a mask".
    """
    try:
        if callable(written):
            return written()
        written = json.loads(written) if isinstance(written, str) else written
        if isinstance(written, dict):
            if fits := list(written["size"]) == [height, width]:
                mask = Mask.from_rle({"size": [height, width], "counts": written["counts"]})
                _ = mask.bounds  # checks the counts
        else:
            is_lone = np.ndim(written[0]) == 0 or (len(written) > 2 and np.shape(written[0]) == (2,))
            parts = [
                np.array(part, np.float64).reshape(-1, 2) for part in ([written] if is_lone else written)
            ]
            size = np.array([width, height])
            polygons = [part * size if is_normalised else part for part in parts if len(part) > 2]
            # Drawing takes memory in proportion to the outline's length, wherever that lies.
            fits = (abs(np.concatenate(polygons) / size - 0.5) < 2).all()
            mask = Mask.from_polygons(polygons)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise ValueError("with no sound polygon or RLE") from error
    if not fits:
        raise ValueError("made for an image of another size")
    return mask


@dataclass(frozen=True, slots=True)
class LazyMasks(Sequence[Mask | None]):
    """The items of a ``Masks``. Most runs use none, and parsed polygons would fill the memory."""

    written: tuple[Any, ...]
    size: tuple[int, int]  # of the image that they were drawn on
    is_normalised: bool
    turned_by: int  # the EXIF orientation that sets that image upright

    def __len__(self) -> int:
        return len(self.written)

    def __getitem__(self, row: Any) -> Any:
        try:
            return self.parse(row)
        except ValueError:  # a bad mask never costs its box
            return None

    def parse(self, row: int) -> Mask | None:
        if self.written[row] is None:
            return None
        mask = parse_mask(self.written[row], *self.size, self.is_normalised)
        if self.turned_by == 1:
            return mask
        upright = Image.fromarray(Masks((mask,), *self.size)[0]).transpose(TO_UPRIGHT[self.turned_by])
        return Mask.from_rle(Mask.from_array(np.asarray(upright)).rle(*upright.size))


def mask_faults(objects: Instances) -> Iterator[str | None]:
    """For each object that was given a mask, None or what is wrong with it, with {} for "a mask"."""
    items = () if objects.masks is None else objects.masks.items
    for row, (x1, y1, x2, y2) in enumerate(objects.boxes_xyxy[: len(items)].tolist()):
        try:
            mask = items.parse(row) if isinstance(items, LazyMasks) else items[row]
        except ValueError as error:
            yield f"dropped {{}} {error}"
            continue
        if mask is not None:
            left, top, width, height = coco_mask.toBbox(mask.rle(objects.width, objects.height))
            across = max(min(x2, left + width) - max(x1, left) + 2, 0)  # a pixel of slack on each side
            down = max(min(y2, top + height) - max(y1, top) + 2, 0)
            if not width:
                yield "found {} without a pixel"
            elif across * down < _LEAST_OVERLAP * max(width * height, (x2 - x1) * (y2 - y1)):
                yield "found {} at odds with the box"
            else:
                yield None


def to_polygons(mask: Mask, width: int, height: int) -> list[Polygon]:
    """Polygons that give exactly the mask's pixels. A hole is joined to the outline around it."""
    if (polygons := mask.polygons) is not None:
        return polygons
    left, top, pixels = mask.crop(width, height)
    if not pixels.any():
        return []
    tracer = contourpy.contour_generator(z=np.pad(pixels, 1), fill_type="OuterOffset")
    parts: Any = tracer.filled(0.5, 2)
    return [
        joined([_corners(ring[:-1]) + (left - 0.5, top - 0.5) for ring in np.split(points, starts[1:-1])])  # noqa: RUF005
        for points, starts in zip(*parts, strict=True)
    ]


def joined(polygons: Sequence[Polygon]) -> Polygon:
    """One polygon that goes round them all, over bridges that have no width."""
    whole = polygons[0]
    for part in polygons[1:]:
        start = np.square(whole - part.mean(axis=0)).sum(axis=1).argmin()
        ring = np.roll(part, -np.square(part - whole[start]).sum(axis=1).argmin(), axis=0)
        whole = np.vstack([whole[: start + 1], ring, ring[:1], whole[start:]])
    return whole


def _corners(ring: Polygon) -> Polygon:
    steps = np.roll(ring, -1, axis=0) - ring
    return ring[(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
