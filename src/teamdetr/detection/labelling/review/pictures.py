"""What the page sees of an image file: pictures of it, and of its parts."""

import io
import math
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from teamdetr.detection.data.journal.pictures import stamp_of
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image

LONGEST_SIDE = 8192  # pixels; browsers struggle with more
_KEPT_SIDE = 2048  # a larger decoded image is not kept for the next request
_LARGE = 16_000_000  # pixels
_ONE_AT_A_TIME = ThreadPoolExecutor(1, "large images")

T = TypeVar("T")


def picture(path: Path, side: int = LONGEST_SIDE, window: tuple[float, ...] = (0, 0, 1, 1)) -> bytes:
    """A JPEG of the image as a model sees it, or of a ``window`` (x1, y1, x2, y2) given in shares.

    The file's own bytes are never sent: a browser may not know their format, or may turn them differently.
    """
    x1, y1, x2, y2 = window
    if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 and 0 < side <= LONGEST_SIDE):
        raise InputError(f"A picture is a part of the image, with at most {LONGEST_SIDE} pixels a side.")
    needed = 2 ** math.ceil(math.log2(min(side / max(x2 - x1, y2 - y1), LONGEST_SIDE)))

    def encoded() -> bytes:
        decode = _decoded if needed <= _KEPT_SIDE else _decoded.__wrapped__
        image = decode(path, stamp_of(path), needed)
        low, high = np.reshape(window, (2, 2)) * image.size
        part = image.crop((*np.floor(low).tolist(), *np.ceil(high).tolist()))
        part.thumbnail((side, side))
        with io.BytesIO() as file:
            part.save(file, "JPEG", quality=93, subsampling=0)
            return file.getvalue()

    return in_bounded_memory(path, encoded)


def in_bounded_memory(path: Path, decode: Callable[[], T]) -> T:
    """Large images are decoded one at a time by one thread, so each reuses the last one's memory."""
    is_small = False
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # ``load_image`` has its own limit
    # ``decode`` says what is wrong with a file whose header cannot be read.
    with suppress(Exception), Image.open(path, formats=("JPEG", "PNG", "BMP", "WEBP", "TIFF")) as header:
        is_small = header.width * header.height <= _LARGE
    return decode() if is_small else _ONE_AT_A_TIME.submit(decode).result()


@lru_cache(4)  # the crops of one image are asked for together
def _decoded(path: Path, stamp: str, side: int) -> Image.Image:
    """With at least ``side`` pixels on its shorter side, if it has them, and under twice as many."""
    image = load_image(path, at_least=(side, side))
    return image.reduce(factor) if (factor := min(image.size) // side) > 1 else image
