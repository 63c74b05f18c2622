"""What the page sees of an image file: pictures, and outlines on request."""

import io
import math
import threading
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.labelling.review.objects import check_box, segmentation_of
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image

LONGEST_SIDE = 8192  # pixels; browsers struggle with more


def picture(path: Path, side: int = LONGEST_SIDE, window: tuple[float, ...] = (0, 0, 1, 1)) -> bytes:
    """A JPEG of the image as a model sees it, or of a ``window`` (x1, y1, x2, y2) given in shares.

    The file's own bytes are never sent: a browser may not know their format, or may turn them differently.
    """
    x1, y1, x2, y2 = window
    if not (0 <= x1 < x2 <= 1 and 0 <= y1 < y2 <= 1 and 0 < side <= LONGEST_SIDE):
        raise InputError(f"A picture is a part of the image, with at most {LONGEST_SIDE} pixels a side.")
    needed = min(side / max(x2 - x1, y2 - y1), LONGEST_SIDE)
    image = _decoded(path, path.stat().st_mtime_ns if path.exists() else 0, 2 ** math.ceil(math.log2(needed)))
    low, high = np.reshape(window, (2, 2)) * image.size
    part = image.crop((*np.floor(low).tolist(), *np.ceil(high).tolist()))
    part.thumbnail((side, side))
    with io.BytesIO() as file:
        part.save(file, "JPEG", quality=93, subsampling=0)
        return file.getvalue()


@lru_cache(4)  # the crops of one image are asked for together
def _decoded(path: Path, modified: int, at_least: int) -> Image.Image:
    return load_image(path, at_least=(at_least, at_least))


def _open_sam(device: str) -> Any:
    from teamdetr.detection.labelling.outlines import Outliner

    return Outliner(device)


class Outlining:
    """SAM is loaded at the first request, and looks at an image once for all of its boxes."""

    def __init__(self, device: str = "auto", open_outliner: Callable[[str], Any] = _open_sam) -> None:
        self._outliner = lru_cache(1)(lambda: open_outliner(device))
        self._image = lru_cache(1)(load_image)
        self._lock = threading.Lock()

    def outline(self, path: Path, box: list[float]) -> Json:
        with self._lock:
            image = self._image(path)
            check_box(box, image.size)
            (mask,) = self._outliner().outline(image, [box]).items
        return {"segmentation": segmentation_of(mask, image.size), "box": box}
