"""The shapes that labelling tools draw, as annotations."""

import cmath
import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from teamdetr.console import count_of, some_of
from teamdetr.detection.core.masks import Mask, decode_window
from teamdetr.detection.data.annotations import Annotation, around_points, from_corners, to_number
from teamdetr.detection.data.outlines import Layer, UnusableMaskError, parse_mask
from teamdetr.imaging.images import MAX_IMAGE_PIXELS

# What walking through JSON or XML raises when a value is absent or of another type.
MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, RecursionError)

_CIRCLE = np.exp(1j * np.linspace(0, math.tau, 64, endpoint=False))


class Shape(NamedTuple):
    box: Annotation
    group: Hashable = None  # the shapes of one class and group are the parts of one object
    is_hole: bool = False  # it is cut out of the shapes before it


def attempt(make: Callable[..., Annotation], label: str, *arguments: Any) -> Annotation:
    """A shape that is malformed or has no class becomes a box without numbers, which cleaning reports."""
    with suppress(*MALFORMED):
        return make(label, *arguments) if label else Annotation()
    return Annotation(label=label)


def numbers(record: Any, *keys: str) -> list[float]:
    return [to_number(record.get(key)) for key in keys]


def polygon(label: str, points: Iterable[Sequence[Any]]) -> Annotation:
    values = [to_number(value) for x, y in points for value in (x, y)]
    return around_points(label, values).with_mask([np.array(values)])


@np.errstate(all="ignore")
def ellipse(
    label: str, x: float, y: float, x_radius: float, y_radius: float, degrees: float = 0
) -> Annotation:
    """Turned clockwise about its centre."""
    turn = cmath.rect(1, math.radians(degrees))
    rim = complex(x, y) + turn * (x_radius * _CIRCLE.real + 1j * y_radius * _CIRCLE.imag)
    return polygon(label, zip(rim.real.tolist(), rim.imag.tolist(), strict=True))


def from_row_runs(
    label: str, runs: ArrayLike, size: tuple[int, int], left: float = 0, top: float = 0
) -> Annotation:
    """A mask whose runs begin with zeros and go along the rows of a frame of this (width, height)."""
    width, height = size
    lengths = np.array(runs, np.float64)
    if not (lengths >= 0).all() or min(size) <= 0 or not lengths.sum() <= width * height <= MAX_IMAGE_PIXELS:
        raise ValueError("The runs do not fit their frame.")
    counts = lengths.astype(np.int64)
    y1, x1, y2, x2 = map(int, Mask.from_rle({"size": [width, height], "counts": counts.tolist()}).bounds)
    box = from_corners(label, left + x1, top + y1, left + x2, top + y2)
    patch = decode_window(counts, width, (y1, x1, y2, x2)).T  # COCO's runs go down the columns
    return box.with_mask(Mask.from_patch(patch, box.x, box.y)) if patch.size else box


def skipped_shapes(places: Sequence[str]) -> list[str]:
    """A warning, given the file or image of each."""
    names = some_of(list(dict.fromkeys(places)))
    warning = f"Points and lines are no objects; skipped {count_of(len(places), 'shape')}: {names}."
    return [warning] if places else []


def objects_of(shapes: Sequence[Shape], size: tuple[float, float]) -> list[Annotation]:
    """Groups joined and holes cut. ``size`` is the image's, or NaN."""
    holes = [
        (place, shape.box) for place, shape in enumerate(shapes) if shape.is_hole and shape.box.is_numbers
    ]
    groups = defaultdict(list)
    for place, (box, group, is_hole) in enumerate(shapes):
        if not is_hole:
            groups[place if group is None or not box.is_numbers else (box.label, group)].append((place, box))
    objects = []
    for members in groups.values():
        parts = [(place, box) for place, box in members if box.mask is not None]
        boxes = [box for _, box in members if box.mask is None]
        if not parts or not parts[0][1].is_numbers:
            objects += [box for _, box in members]
            continue
        whole = _joined(parts, holes, size)
        if len(boxes) == 1:  # the box and the outline of one object
            objects.append(boxes[0].with_mask(whole.mask))
        else:
            objects += [whole, *boxes]
    return objects


_Placed = Sequence[tuple[int, Annotation]]  # each with its place in the order of painting


def _joined(parts: _Placed, holes: _Placed, size: tuple[float, float]) -> Annotation:
    first_place, first = parts[0]
    around = around_points(first.label, [value for _, part in parts for value in part.xyxy])
    cuts = [(place, hole) for place, hole in holes if place > first_place and _overlap(hole, around)]
    if len(parts) == 1 and not cuts:
        return first
    layers = {place: Layer(part.mask) for place, part in parts}
    layers |= {place: Layer(hole.mask or [_corners(hole)], is_hole=True) for place, hole in cuts}
    painted = tuple(layers[place] for place in sorted(layers))
    is_bitten = any(not _lies_within(hole, around) for _, hole in cuts)
    if is_bitten and min(size) > 0 and size[0] * size[1] <= MAX_IMAGE_PIXELS:
        with suppress(UnusableMaskError):
            around = from_corners(first.label, *parse_mask(painted, int(size[0]), int(size[1])).bounds)
    return replace(around, is_crowd=first.is_crowd, score=first.score, columns=first.columns).with_mask(
        painted
    )


def _corners(box: Annotation) -> list[float]:
    x1, y1, x2, y2 = box.xyxy
    return [x1, y1, x2, y1, x2, y2, x1, y2]


def _overlap(one: Annotation, other: Annotation) -> bool:
    return bool((np.maximum(one.xyxy[:2], other.xyxy[:2]) < np.minimum(one.xyxy[2:], other.xyxy[2:])).all())


def _lies_within(inner: Annotation, outer: Annotation) -> bool:
    return bool((np.subtract(inner.xyxy, outer.xyxy) * (1, 1, -1, -1) > 0).all())
