"""What is kept from a model's pass over the images.

I: images, Q: queries, L: decoder layers, K: places. Boxes are (cx, cy, w, h) as shares of the image.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.inference.detections import Detections

Floats = NDArray[np.floating]
Integers = NDArray[np.integer]
Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True, eq=False)
class QueryLog:
    """The last layer's box of every query in every image."""

    boxes: Floats  # (I, Q, 4)
    confidence: Floats  # (I, Q) the score of the query's best class
    box_teams: Integers  # (I, Q) the team in whose range of scales each box lies
    teams: Integers  # (Q,) the team of each query
    sources: Sequence[Integers] = ()  # per image, the query behind each detection
    anchors: Floats | None = None  # (Q, 4)
    cuts: tuple[float, ...] = ()  # the scales between teams; none for a single team
    cuts_in_pixels: bool = False
    radius: float | None = None  # η, if the position constraint measures from the anchor
    picks_per_image: bool = False  # whether queries start from each image's proposals


@dataclass(frozen=True, kw_only=True, eq=False)
class Glance:
    """Where one query looked in one layer."""

    points: Floats  # (K, 2)
    weights: Floats  # (K,)
    grid: tuple[int, int] | None  # set if the places are all the cells of a map this high and wide


@dataclass(frozen=True, kw_only=True, eq=False)
class Trace:
    """One detection, followed through the decoder."""

    image: int
    annotation: int  # the one that it found, or -1
    label: str
    query: int
    start: Floats | None  # (4,) the anchor or proposal that the first layer was given
    boxes: Floats  # (L, 4)
    scores: Floats  # (L,) of the final class
    ious: Floats | None  # (L,) with the annotation
    glances: Sequence[Glance]


@dataclass(frozen=True, kw_only=True, eq=False)
class Observations:
    samples: Sequence[Sample]
    detections: Sequence[Detections]  # those that evaluation scores, with no threshold
    queries: QueryLog | None = None  # an exported model does not show its queries
    traces: Sequence[Trace] = ()
    tiles: "Observations | None" = None  # of some tiles, if the model sees the images through tiles

    @property
    def inside(self) -> "Observations":
        """The pass that holds the queries and the traces."""
        return self.tiles or self
