"""Objects' masks. Each stays in the small form that it came in, and is drawn only where it is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from hotcoco import mask as coco_mask
from numpy.typing import ArrayLike, NDArray
from PIL import Image

Rle = dict[str, Any]  # COCO's compressed form: {"size": [height, width], "counts": str}
Corners = tuple[float, float, float, float]  # x1, y1, x2, y2

MAX_OUTLINE = 2_000_000  # pixels of length; filling a polygon takes memory and time in proportion to it
_SMALL_GRID = 64  # up to this side, two matrix products resample faster than Pillow does


@dataclass(frozen=True, slots=True, eq=False)
class Mask:
    """One object's pixels. A point p of ``source`` lies at p·scale + offset in the image."""

    source: tuple[NDArray[np.float64], ...] | Rle | NDArray[np.uint8]  # polygons, RLE, or levels 0 to 255
    scale: tuple[float, ...] = (1.0, 1.0)
    offset: tuple[float, ...] = (0.0, 0.0)
    window: Corners | None = None  # of the image; nothing outside it belongs to the mask

    @classmethod
    def from_polygons(cls, polygons: Sequence[ArrayLike]) -> "Mask":
        """The union of polygons, each x1, y1, x2, y2, ... in pixels and of three points or more."""
        return cls(tuple(np.asarray(polygon, np.float64).reshape(-1, 2) for polygon in polygons))

    @classmethod
    def from_rle(cls, rle: Rle) -> "Mask":
        """From COCO's RLE, compressed or not."""
        return cls(_compressed(rle))

    @classmethod
    def from_patch(cls, pixels: NDArray[np.bool_], left: float = 0, top: float = 0) -> "Mask":
        """From the pixels of a part of the image, which are kept as RLE."""
        rle = coco_mask.encode(np.asfortranarray(pixels, np.uint8))
        return cls(_compressed(rle), offset=(float(left), float(top)))

    @classmethod
    def from_array(cls, values: NDArray[Any], box: Sequence[float] | None = None) -> "Mask":
        """Booleans or probabilities (h, w), stretched over ``box``; by default, a value to a pixel."""
        height, width = values.shape
        x1, y1, x2, y2 = map(float, (0, 0, width, height) if box is None else box)
        levels = np.rint(values * np.float32(255)).astype(np.uint8)
        return cls(levels, ((x2 - x1) / width, (y2 - y1) / height), (x1, y1))

    # Augmentation moves every mask several times, so these two use plain floats: NumPy would take far longer.
    def moved(self, scale: Sequence[float], offset: Sequence[float]) -> "Mask":
        (a, b), (x, y), window = scale, offset, self.window
        if window:
            x1, x2 = sorted((window[0] * a + x, window[2] * a + x))
            y1, y2 = sorted((window[1] * b + y, window[3] * b + y))
            window = x1, y1, x2, y2
        own_scale = self.scale[0] * a, self.scale[1] * b
        own_offset = self.offset[0] * a + x, self.offset[1] * b + y
        return Mask(self.source, own_scale, own_offset, window)

    def clipped(self, window: Sequence[float] | NDArray[Any]) -> "Mask":
        left, top, right, bottom = window
        x1, y1, x2, y2 = window if self.window is None else self.window
        x1, y1 = min(max(x1, left), right), min(max(y1, top), bottom)
        x2, y2 = max(min(x2, right), x1), max(min(y2, bottom), y1)
        return Mask(self.source, self.scale, self.offset, (x1, y1, x2, y2))

    @property
    def polygons(self) -> list[NDArray[np.float64]] | None:
        """Each (K, 2) in the image's pixels, if the mask is made of polygons and its window cuts none."""
        if not isinstance(self.source, tuple):
            return None
        placed = [polygon * self.scale + self.offset for polygon in self.source]
        if (box := self.window) and any((p < box[:2]).any() or (p > box[2:]).any() for p in placed):
            return None
        return placed

    @property
    def bounds(self) -> Corners:
        """A box that holds the whole mask, perhaps loosely."""
        if isinstance(self.source, tuple):
            points = np.concatenate(self.source) if self.source else np.zeros((1, 2))
            own = np.stack([points.min(axis=0), points.max(axis=0)])
        elif isinstance(self.source, dict):
            own = np.reshape(coco_mask.toBbox(self.source), (2, 2)).cumsum(axis=0)
        else:
            own = np.array([(0, 0), self.source.shape[::-1]])
        corners = own * self.scale + self.offset
        return _box(corners.clip(self.window[:2], self.window[2:]) if self.window else corners)

    def render(self, box: Sequence[float], size: Sequence[int]) -> NDArray[np.bool_]:
        """The part of the image in ``box``, as an array of this (width, height)."""
        width, height = size
        extent = np.subtract(box[2:], box[:2])
        if min(*size, *extent, *np.abs(self.scale)) <= 0:
            return np.zeros((height, width), np.bool_)
        zoom = np.divide(size, extent)
        seen = self.moved(zoom.tolist(), (-zoom * box[:2]).tolist())
        if not isinstance(seen.source, tuple):
            inside = seen._resample(width, height)
        else:
            placed = [polygon * seen.scale + seen.offset for polygon in seen.source]
            if outline_length(placed) > MAX_OUTLINE:  # the box is a tiny part of the polygon
                inside = seen._filled()._resample(width, height)
            else:
                inside = np.array(coco_mask.decode(_fill(placed, width, height)), np.bool_)
        if seen.window:
            x1, y1, x2, y2 = np.ceil(np.subtract(seen.window, 0.5)).clip(0, 2**31).astype(int)
            inside[:y1] = inside[y2:] = inside[:, :x1] = inside[:, x2:] = False
        return inside

    def crop(self, width: int, height: int) -> tuple[int, int, NDArray[np.bool_]]:
        """The left, the top and the pixels of a part of the image that holds the whole mask."""
        around = np.add(np.floor(self.bounds), (0, 0, 1, 1))
        x1, y1, x2, y2 = around.clip(0, (width, height) * 2).astype(int).tolist()
        return x1, y1, self.render((x1, y1, x2, y2), (x2 - x1, y2 - y1))

    def rle(self, width: int, height: int) -> Rle:
        """In an image of this size. Polygons give exactly the pixels that pycocotools gives."""
        if (polygons := self.polygons) is not None:
            return _compressed(_fill(polygons, width, height))
        is_unmoved = self.scale == (1, 1) and self.offset == (0, 0) and self.window is None
        if is_unmoved and isinstance(self.source, dict) and self.source["size"] == [height, width]:
            return dict(self.source)
        left, top, pixels = self.crop(width, height)
        columns, rows = np.diff(pixels.T, prepend=False, append=False).nonzero()
        # A run that ends a column and one that begins the next are one run.
        changes, times = np.unique((left + columns) * height + top + rows, return_counts=True)
        changes = changes[(times == 1) & (changes < width * height)]
        counts = np.diff(changes, prepend=0, append=width * height).tolist()
        return _compressed({"size": [height, width], "counts": counts})

    def _filled(self) -> "Mask":
        """The same polygons as RLE, at the size in which they were given."""
        polygons: Any = self.source
        points = np.concatenate(polygons)
        corner = np.floor(points.min(axis=0))
        width, height = (points.max(axis=0) - corner + 1).astype(int).tolist()
        rle = _compressed(_fill([polygon - corner for polygon in polygons], width, height))
        return replace(self, source=rle, offset=tuple((corner * self.scale + self.offset).tolist()))

    def _decoded(self, width: int, height: int) -> "Mask":
        """The same RLE as levels, but only where it has pixels that show in an image of this size."""
        rle: Any = self.source
        shown = np.sort((np.array([(0, 0), (width, height)]) - self.offset) / self.scale, axis=0)
        own = np.reshape(coco_mask.toBbox(rle), (2, 2)).cumsum(axis=0)
        size = np.array(rle["size"][::-1])
        # A pixel more on each side, for interpolation.
        low = np.floor(np.maximum(shown[0], own[0]) - 1).clip(0, size - 1).astype(int)
        high = np.ceil(np.minimum(shown[1], own[1]) + 1).clip(low + 1, size).astype(int)
        levels = decode_window(runs_of(rle["counts"]), size[1], (*low, *high)) * np.uint8(255)
        return replace(self, source=levels, offset=tuple((low * self.scale + self.offset).tolist()))

    def _resample(self, width: int, height: int) -> NDArray[np.bool_]:
        if isinstance(self.source, dict):
            return self._decoded(width, height)._resample(width, height)
        levels: Any = self.source
        x_scale, y_scale = self.scale
        x, y = self.offset
        if max(levels.shape) <= _SMALL_GRID:
            rows, columns = levels.shape
            return _stretch(rows, height, y_scale, y) @ levels @ _stretch(columns, width, x_scale, x).T >= 128
        backwards = (1 / x_scale, 0, -x / x_scale, 0, 1 / y_scale, -y / y_scale)
        picture = Image.fromarray(np.ascontiguousarray(levels, np.uint8))
        size = width, height
        drawn = picture.transform(size, Image.Transform.AFFINE, backwards, Image.Resampling.BILINEAR)
        return np.asarray(drawn) > 127


@dataclass(frozen=True, slots=True, eq=False)
class Masks:
    """The masks of N objects. ``masks[i]`` is an array (height, width); ``np.asarray(masks)`` stacks all."""

    items: Sequence[Mask | None]  # None for an object that has only a box
    width: int
    height: int

    def __len__(self) -> int:
        return len(self.items)

    @overload
    def __getitem__(self, rows: int) -> NDArray[np.bool_]: ...
    @overload
    def __getitem__(self, rows: slice | NDArray[Any] | list[Any]) -> "Masks": ...

    def __getitem__(self, rows: Any) -> "NDArray[np.bool_] | Masks":
        chosen = np.arange(len(self))[rows]
        if chosen.ndim:
            return replace(self, items=tuple(self.items[row] for row in chosen))
        rle = (self.items[int(chosen)] or Mask(())).rle(self.width, self.height)
        return np.array(coco_mask.decode(rle), np.bool_, order="C")

    def __iter__(self) -> Iterator[NDArray[np.bool_]]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        stack = np.zeros(self.shape, dtype or np.bool_)
        for row, pixels in enumerate(self):
            stack[row] = pixels
        return stack

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self), self.height, self.width

    @property
    def areas(self) -> NDArray[np.int64]:
        """(N,) in pixels."""
        return np.array([coco_mask.area(rle) for rle in self.rles()], np.int64)

    def crop(self, row: int) -> tuple[int, int, NDArray[np.bool_]]:
        """The left, the top and the pixels of a part of the image that holds one whole mask."""
        return (self.items[row] or Mask(())).crop(self.width, self.height)

    def rles(self) -> list[Rle]:
        """Each as COCO's compressed RLE."""
        return [(mask or Mask(())).rle(self.width, self.height) for mask in self.items]

    def moved(self, size: Sequence[int], scale: ArrayLike, offset: ArrayLike) -> "Masks":
        factor, shift = np.broadcast_to(scale, 2).tolist(), np.broadcast_to(offset, 2).tolist()
        items = tuple(mask and mask.moved(factor, shift) for mask in self.items)
        return Masks(items, int(size[0]), int(size[1]))

    def clipped(self, window: ArrayLike) -> "Masks":
        box = np.ravel(window).tolist()
        return replace(self, items=tuple(mask and mask.clipped(box) for mask in self.items))


def outline_length(polygons: Sequence[NDArray[np.float64]]) -> float:
    """The steps, each to one of a pixel's eight neighbours, that it takes to go round them all."""
    return float(sum(np.abs(np.diff(p, axis=0, append=p[:1])).max(axis=1).sum() for p in polygons))


def runs_of(counts: str) -> NDArray[np.int64]:
    """The lengths in a compressed RLE. A number is five bits to a letter, the lowest first."""
    letters = np.frombuffer(counts.encode("ascii"), np.uint8).astype(np.int64) - 48
    lasts = np.flatnonzero(letters & 32 == 0)
    if not len(lasts):
        return np.zeros(0, np.int64)
    lengths = np.diff(lasts, prepend=-1)
    firsts = lasts - lengths + 1
    places = np.arange(lasts[-1] + 1) - np.repeat(firsts, lengths)
    runs = np.add.reduceat((letters[: len(places)] & 31) << 5 * places, firsts)
    runs -= (letters[lasts] >> 4 & 1) << 5 * lengths  # the highest bit is the sign
    # From the fourth on, each is the difference from the run before the last.
    runs[1::2] = runs[1::2].cumsum()
    runs[2::2] = runs[2::2].cumsum()
    return runs


def decode_window(runs: NDArray[np.int64], height: int, window: Sequence[int]) -> NDArray[np.bool_]:
    """The part (x1, y1, x2, y2) of an image whose runs go down its columns and begin with zeros."""
    x1, y1, x2, y2 = window
    columns, rows = np.divmod(runs.cumsum(), height)
    in_own_column = (rows.clip(y1, y2) - y1) * ((x1 <= columns) & (columns < x2))
    ends = (columns.clip(x1, x2) - x1) * (y2 - y1) + in_own_column
    values = np.append(np.arange(len(runs)) % 2 == 1, False)
    pixels = np.repeat(values, np.diff(ends, prepend=0, append=(x2 - x1) * (y2 - y1)))
    return pixels.reshape(x2 - x1, y2 - y1).T


def _box(points: NDArray[Any]) -> Corners:
    x1, y1, x2, y2 = np.sort(points, axis=0).ravel().tolist()
    return x1, y1, x2, y2


def _stretch(cells: int, pixels: int, scale: float, offset: float) -> NDArray[np.float32]:
    """(pixels, cells): the weights of linear interpolation along one axis, with nothing outside the grid."""
    places = (np.arange(pixels) + 0.5 - offset) / scale
    weights = 1 - np.abs((places - 0.5).clip(0, cells - 1)[:, None] - np.arange(cells))
    return (weights.clip(min=0) * ((places >= 0) & (places < cells))[:, None]).astype(np.float32)


def _fill(polygons: Sequence[NDArray[np.float64]], width: int, height: int) -> Rle:
    if not polygons:
        return _compressed({"size": [height, width], "counts": [width * height]})
    return coco_mask.merge(coco_mask.frPyObjects([p.ravel().tolist() for p in polygons], height, width))


def _compressed(rle: Rle) -> Rle:
    height, width = rle["size"]
    counts = rle["counts"]
    if isinstance(counts, list):
        counts = coco_mask.frPyObjects(rle, height, width)["counts"]
    return {"size": [height, width], "counts": counts.decode() if isinstance(counts, bytes) else counts}
