"""Masks as label files hold them: parsed only when they are used, and written as polygons."""

import base64
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import contourpy
import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import NDArray

from teamdetr.console import log
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import MAX_OUTLINE, Corners, Mask, Masks, outline_length, runs_of

Polygon = NDArray[np.float64]  # (K, 2) pixels

_LEAST_OVERLAP = 0.25  # of a box and the box around its mask
_MAX_PACKED_BYTES = 64 * 2**20  # of a mask's text, once it is inflated
_MOST_NAMED = 5  # images of a split whose unreadable masks are named when they are met


class UnusableMaskError(ValueError):
    """It says what is wrong, in words that follow "a mask"."""


class Layer(NamedTuple):
    """A mask may be written as a tuple of these, which are painted in turn."""

    written: Any
    is_hole: bool = False


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except UnusableMaskError:
        raise
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise UnusableMaskError("with no sound polygon or RLE") from error


def parse_mask(written: Any, width: int, height: int, is_normalised: bool = False) -> Mask:
    """From COCO's polygons or RLE, their JSON text, layers, a ``Mask``, or a function that makes one."""
    with _explained():
        written = json.loads(written) if isinstance(written, str) else written
        if callable(written) or isinstance(written, Mask):
            return written() if callable(written) else written
        if isinstance(written, dict):
            return _from_rle(written, width, height)
        if isinstance(written[0], dict):  # an RLE for each part
            written = tuple(map(Layer, written))
        if isinstance(written[0], Layer):
            layers = [(parse_mask(part, width, height, is_normalised), is_hole) for part, is_hole in written]
            return _painted(layers, width, height)
        return _from_polygons(written, width, height, is_normalised)


def bounds_of(written: Any) -> Corners:
    """The box around COCO's polygons or RLE, in their own units, whatever the image's size."""
    with _explained():
        written = json.loads(written) if isinstance(written, str) else written
        if isinstance(written, dict):
            height, width = (int(float(side)) for side in written["size"])
            return _from_rle(written, width, height).bounds
        return Mask.from_polygons(as_polygons(written)).bounds


def as_polygons(written: Any) -> list[Polygon]:
    """From COCO's lists, a lone list or a list of points, or from the JSON text of one of those."""
    written = json.loads(written) if isinstance(written, str) else written
    is_lone = np.ndim(written[0]) == 0 or (len(written) > 2 and np.shape(written[0]) == (2,))
    parts = [np.array(part, np.float64).reshape(-1, 2) for part in ([written] if is_lone else written)]
    if not (polygons := [part for part in parts if len(part) > 2]):
        raise ValueError("No polygon has three points.")
    return polygons


def _from_polygons(written: Any, width: int, height: int, is_normalised: bool) -> Mask:
    polygons = as_polygons(written)
    points = np.concatenate(polygons)
    size = np.array([width, height])
    # Some converters normalise only the boxes, and some only the polygons.
    if abs(points).max() <= (2.5 if is_normalised else 1):
        polygons = [polygon * size for polygon in polygons]
    elif not (abs(points / size - 0.5) < 2).all():
        raise UnusableMaskError("made for an image of another size")
    if outline_length(polygons) > MAX_OUTLINE:
        raise UnusableMaskError(f"whose outline is longer than {MAX_OUTLINE:,} pixels")
    return Mask.from_polygons(polygons)


def _from_rle(written: dict[str, Any], width: int, height: int) -> Mask:
    if [float(side) for side in written.get("size") or (height, width)] != [height, width]:
        raise UnusableMaskError("made for an image of another size")
    for counts in _readings(written["counts"]):
        with suppress(ValueError, OverflowError):
            runs = runs_of(counts) if isinstance(counts, str) else np.array(counts, np.float64)
            missing = width * height - runs.sum()
            # A list may omit its last run of zeros, but text that falls short was cut or is something else.
            is_whole = missing == 0 or (missing > 0 and counts is written["counts"] and type(counts) is list)
            if is_whole and runs.ndim == 1 and ((runs >= 0) & (runs % 1 == 0)).all():
                runs = np.append(runs, [missing] if missing and len(runs) % 2 == 0 else [])
                runs[-1] += width * height - runs.sum()
                return Mask.from_rle({"size": [height, width], "counts": runs.astype(int).tolist()})
    raise ValueError("The runs do not fill the image.")


def _readings(counts: Any) -> Iterator[Any]:
    """The runs as they may have been before they were turned into text, or that text was wrapped."""
    if isinstance(counts, list) and len(counts) == 1 and isinstance(counts[0], str):
        counts = counts[0]
    if not isinstance(counts, str):
        yield counts
        return
    if re.search(r"\d[\s,]+\d", counts):
        yield re.split(r"[\s,]+", counts.strip("[] \t\r\n"))
    text = "".join(counts.split())
    yield text
    if printed := re.fullmatch(r"""b?(['"])(.*)\1""", text):  # Python's str() of bytes
        yield printed[2].replace("\\\\", "\\")
    packed = base64.b64decode(text, validate=True)
    yield packed.decode("latin-1")
    yield inflated(packed).decode("latin-1")


def inflated(packed: bytes) -> bytes:
    try:
        return zlib.decompressobj().decompress(packed, _MAX_PACKED_BYTES)
    except zlib.error as error:
        raise ValueError("It is not compressed with zlib.") from error


def _painted(layers: list[tuple[Mask, bool]], width: int, height: int) -> Mask:
    if all(mask.polygons and not is_hole for mask, is_hole in layers):
        return _from_polygons([p for mask, _ in layers for p in mask.polygons or ()], width, height, False)
    corners = np.array([mask.bounds for mask, is_hole in layers if not is_hole]).reshape(-1, 2)
    low = np.floor(corners.min(axis=0)).clip(0, (width - 1, height - 1)).astype(int)
    high = np.ceil(corners.max(axis=0)).clip(low + 1, (width, height)).astype(int)
    pixels = np.zeros((high - low)[::-1], np.bool_)
    for mask, is_hole in layers:
        pixels[mask.render([*low, *high], (high - low).tolist())] = not is_hole
    return Mask.from_patch(pixels, *low)


@dataclass(frozen=True, kw_only=True, slots=True)
class LazyMasks(Sequence[Mask | None]):
    """The items of a ``Masks``. Most runs use none, and parsed polygons would fill the memory."""

    written: tuple[Any, ...]
    size: tuple[int, int]  # of the image that they were drawn on
    is_normalised: bool
    turned_by: int  # the EXIF orientation that sets that image upright
    image: Path
    reported: set[Path]  # the images with an unreadable mask so far; a split shares it

    def __len__(self) -> int:
        return len(self.written)

    def __getitem__(self, row: Any) -> Any:
        try:
            return self.parse(row)
        except UnusableMaskError as error:  # a bad mask never costs its box
            if self.image not in self.reported:
                self.reported.add(self.image)
                if len(self.reported) <= _MOST_NAMED:
                    log.warning(f"{self.image}: dropped a mask {error}. Its box is kept.")
                elif len(self.reported) == _MOST_NAMED + 1:
                    log.warning("More masks are unreadable, and dropped; `teamdetr data check` lists them.")
            return None

    def parse(self, row: int) -> Mask | None:
        if self.written[row] is None:
            return None
        mask = parse_mask(self.written[row], *self.size, self.is_normalised)
        if self.turned_by == 1:
            return mask
        left, top, pixels = mask.crop(*self.size)
        transposed = Mask.from_patch(pixels.T, top, left) if pixels.size else Mask(())
        is_mirrored = np.array([self.turned_by in (6, 7), self.turned_by in (7, 8)])
        return transposed.moved((1 - 2 * is_mirrored).tolist(), (is_mirrored * self.size[::-1]).tolist())


def mask_faults(objects: Instances) -> Iterator[str | None]:
    """For each object that was given a mask, None or what is wrong with it, with {} for "a mask"."""
    items = () if objects.masks is None else objects.masks.items
    for row, (x1, y1, x2, y2) in enumerate(objects.boxes_xyxy[: len(items)].tolist()):
        try:
            mask = items.parse(row) if isinstance(items, LazyMasks) else items[row]
        except UnusableMaskError as error:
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
    return _traced(mask, width, height) if mask.polygons is None else mask.polygons


def to_one_polygon(mask: Mask, width: int, height: int) -> Polygon | None:
    """As ``to_polygons``, with separate parts joined too. None if there is no pixel."""
    polygons = to_polygons(mask, width, height)
    if len(polygons) > 1 and mask.polygons:
        # Where parts overlap, a polygon that goes round each would be crossed twice, which makes a hole.
        areas = Masks([mask, *(Mask.from_polygons([part]) for part in polygons)], width, height).areas
        if areas[0] < areas[1:].sum():
            polygons = _traced(mask, width, height)
    return joined(polygons) if polygons else None


def _traced(mask: Mask, width: int, height: int) -> list[Polygon]:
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
    chain = [polygons[0], *(polygons[1 + index] for index in _snake_order(polygons[1:]))]
    there, back = [], []
    ring = chain[0]
    for following in chain[1:]:
        leave = _nearest(ring, following.mean(axis=0))
        there.append(ring[: leave + 1])
        back.append(np.vstack([ring[leave:], ring[:1]]))
        ring = np.roll(following, -_nearest(following, ring[leave]), axis=0)
    return np.vstack([*there, ring, ring[:1], *reversed(back)])[:-1]


def _nearest(points: Polygon, point: NDArray[np.float64]) -> int:
    return int(np.square(points - point).sum(axis=1).argmin())


def _snake_order(polygons: Sequence[Polygon]) -> list[int]:
    """To and fro in bands from the top down, which keeps the bridges short."""
    if not polygons:
        return []
    x, y = np.array([polygon[0] for polygon in polygons]).T
    bands = (y - y.min()) // (1 + np.ptp(y) / math.isqrt(len(polygons)))
    return np.lexsort((np.where(bands % 2, -x, x), bands)).tolist()


def _corners(ring: Polygon) -> Polygon:
    steps = np.roll(ring, -1, axis=0) - ring
    return ring[(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
