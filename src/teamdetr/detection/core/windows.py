"""The windows through which a large image is seen.

Level 0 covers the image with overlapping tiles at full resolution. Each further level has windows three
times as wide, and the last is the whole image, so an object of any size lies wholly inside some window.
Together, the further levels add about an eighth to the number of tiles.
"""

import math
from numbers import Integral
from typing import NamedTuple

import numpy as np

from teamdetr.errors import InputError

OVERLAP = 0.25  # neighbours share at least this much of their side
GROWTH = 3
SMALLEST_TILE = 32


class Window(NamedTuple):
    box: tuple[int, int, int, int]  # x1, y1, x2, y2 in the image's pixels
    level: int


def check_tile(tile: object) -> None:
    if not isinstance(tile, Integral) or int(tile) < SMALLEST_TILE:
        raise InputError(f"tile is a whole number of pixels, at least {SMALLEST_TILE}; got {tile}.")


def windows(size: tuple[int, int], tile: int) -> list[Window]:
    """For an image of this (width, height): the tiles first, row by row, and the whole image last."""
    check_tile(tile)
    width, height = size
    found: list[Window] = []
    while not found or found[-1].box != (0, 0, width, height):
        level = found[-1].level + 1 if found else 0
        side = tile * GROWTH**level
        if level and (1 + OVERLAP) * side >= max(size):  # such windows would each show nearly everything
            side = max(size)
        found += [
            Window((x1, y1, x2, y2), level)
            for y1, y2 in _spans(height, side)
            for x1, x2 in _spans(width, side)
        ]
    return found


def always_whole_below(level: int, tile: int) -> float:
    """An object whose longer side is no more than this lies wholly inside a window of a lower level."""
    return OVERLAP * tile * GROWTH ** (level - 1) if level else 0.0


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    """Evenly spaced, from end to end."""
    if length <= side:
        return [(0, length)]
    steps = math.ceil((length - side) / math.floor(side * (1 - OVERLAP)))
    return [(start, start + side) for start in np.linspace(0, length - side, steps + 1).astype(int).tolist()]
