"""Outlines for the page: from clicks or a box by SAM, and as polygons whose vertices can be moved."""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import segmentation_of
from teamdetr.detection.data.journal.overlay import Size
from teamdetr.detection.data.journal.pictures import stamp_of
from teamdetr.detection.data.outlines import to_polygons
from teamdetr.detection.labelling.review.objects import check_box, checked_mask
from teamdetr.detection.labelling.review.pictures import in_bounded_memory
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image

Window = tuple[int, int, int, int]

_EMBEDDINGS_KEPT = 6  # each takes 17 MB
_MOST_CLICKS = 100
_TOLERANCE = 0.005  # of a mask's size, by which its polygon may stray from it; at least 0.8 pixels


@dataclass(frozen=True, kw_only=True)
class Prompt:
    points: list[tuple[float, float, bool]] = field(default_factory=list)  # x, y, and whether it is inside
    box: list[float] | None = None
    window: Window | None = None  # the part of the image to look at; by default, all
    choice: int = 0  # among the answers to the first click


def _open_sam(device: str) -> Any:
    from teamdetr.detection.labelling.outlines import SIDE_FOR_CLICKS, Outliner

    return Outliner(device, SIDE_FOR_CLICKS)


def _give_way() -> None:
    """So that a click is answered quickly while the next image is looked at."""
    if sys.platform == "linux":  # elsewhere it would slow the whole process, and not this thread
        os.nice(5)


class Outlining:
    """SAM is loaded at the first request. A click on one image does not wait for another's embedding."""

    def __init__(self, device: str = "auto", open_outliner: Callable[[str], Any] = _open_sam) -> None:
        self._outliner = cache(lambda: open_outliner(device))
        self._embeddings: dict[tuple[Path, str, Window | None], Any] = {}
        self._encoder = ThreadPoolExecutor(1, "outliner", _give_way)

    def embedding(self, path: Path, size: Size, window: Window | None = None) -> Any:
        """The slow part, which the page asks for ahead of the first click."""
        if window:
            check_box(list(window), size)
        key = path, stamp_of(path), window
        if (embedding := self._embeddings.get(key)) is not None:
            return embedding

        def encoded() -> Any:
            if key not in self._embeddings:
                outliner = self._outliner()
                image = in_bounded_memory(path, lambda: load_image(path))
                self._embeddings[key] = outliner.embed(image, window)
                for old in list(self._embeddings)[:-_EMBEDDINGS_KEPT]:
                    del self._embeddings[old]
            return self._embeddings[key]

        return self._encoder.submit(encoded).result()

    def outline(self, path: Path, size: Size, prompt: Prompt) -> Json | None:
        """A mask as the page has it, in the prompt's box or else the one round it. None if SAM sees none."""
        if prompt.box is not None:
            check_box(prompt.box, size)
        if not (prompt.points or prompt.box) or len(prompt.points) > _MOST_CLICKS:
            raise InputError(f"An outline is made from a box, or from up to {_MOST_CLICKS} clicks.")
        if not all(0 <= x <= size[0] and 0 <= y <= size[1] for x, y, _ in prompt.points):
            raise InputError("A click must lie in the image.")
        embedding = self.embedding(path, size, prompt.window)
        if (mask := self._outliner().segment(embedding, prompt.points, prompt.box, prompt.choice)) is None:
            return None
        box = list(mask.bounds) if prompt.points else prompt.box
        return {"segmentation": segmentation_of(mask, size), "box": box}


def polygons_of(mask: Json, size: Size) -> list[list[float]]:
    """With few enough vertices to be moved by hand."""
    polygons = to_polygons(checked_mask(mask, size), *size)
    if not polygons:
        return []
    tolerance = max(_TOLERANCE * np.ptp(np.concatenate(polygons), axis=0).max(), 0.8)
    rings = (shapely.LineString([*points, points[0]]) for points in polygons)
    simple = (np.array(ring.simplify(tolerance, preserve_topology=False).coords)[:-1] for ring in rings)
    kept = [points for points in simple if len(points) >= 3] or polygons
    return [points.round(2).ravel().tolist() for points in kept]
