"""COCO's AP for any measure of how alike a detection and an object are.

N: an image's detections, M: its annotations, R: ranges of area, T: COCO's ten limits of likeness.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

AREAS = {"AP": (0, 1e10), "APs": (0, 32**2), "APm": (32**2, 96**2), "APl": (96**2, 1e10)}
_LIMITS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)

Flags = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True, eq=False)
class Compared:
    """One image's detections, the best first, against its annotations."""

    likeness: NDArray[np.float64]  # (N, M)
    scores: NDArray[Any]  # (N,)
    labels: NDArray[np.int64]
    areas: NDArray[Any]
    true_labels: NDArray[np.int64]  # (M,)
    true_areas: NDArray[Any]
    is_crowd: Flags  # any number of detections may match it
    is_ignored: Flags  # it need not be found, and a detection that matches it does not count


def average_precision(
    images: Sequence[Compared], classes: Sequence[str], areas: Mapping[str, tuple[float, float]] = AREAS
) -> dict[str, Any]:
    """As ``box_scores``. Among equal scores, those of an earlier image come first."""
    ranges = np.array(list(areas.values()))
    is_hit, is_counted, is_wanted = (
        np.concatenate(parts, axis=-1) for parts in zip(*(_matched(i, ranges) for i in images), strict=True)
    )
    order = np.argsort(-np.concatenate([image.scores for image in images]), kind="stable")
    labels = np.concatenate([image.labels for image in images])[order]
    true_labels = np.concatenate([image.true_labels for image in images])

    precision = np.full((len(ranges), len(_LIMITS), len(classes)), np.nan)
    for label in range(len(classes)):
        rows = order[labels == label]
        for size, objects in enumerate(is_wanted[:, true_labels == label].sum(axis=1)):
            for limit in range(len(_LIMITS) if objects else 0):
                hits = is_hit[size, limit, rows][is_counted[size, limit, rows]]
                precision[size, limit, label] = _mean_precision(hits, objects)
    by_area = {key: _mean(own) for key, own in zip(areas, precision, strict=True)}
    return {
        "AP": by_area.pop("AP"),
        "AP50": _mean(precision[0, 0]),
        "AP75": _mean(precision[0, 5]),
        **by_area,
        "per_class": {name: _mean(precision[0, :, label]) for label, name in enumerate(classes)},
    }


def _matched(image: Compared, ranges: NDArray[Any]) -> tuple[Flags, Flags, Flags]:
    """Whether each detection is a hit, and counts (R, T, N); and if each object is to be found (R, M)."""
    low = ranges[:, :1]
    high = ranges[:, 1:]
    is_wanted = ~image.is_ignored & (low <= image.true_areas) & (image.true_areas <= high)
    is_hit = np.zeros((len(ranges), len(_LIMITS), len(image.scores)), np.bool_)
    is_counted = np.repeat(((low <= image.areas) & (image.areas <= high))[:, None], len(_LIMITS), axis=1)
    is_taken = np.zeros((len(ranges), len(_LIMITS), len(image.true_labels)), np.bool_)
    likeness = image.likeness * (image.labels[:, None] == image.true_labels)
    for row in np.flatnonzero((likeness >= _LIMITS[0]).any(axis=1)):
        is_open = (likeness[row] >= _LIMITS[:, None]) & (image.is_crowd | ~is_taken)
        merit = np.where(is_open, likeness[row] + is_wanted[:, None], -1)  # a wanted object comes first
        best = merit.shape[-1] - 1 - merit[..., ::-1].argmax(axis=-1)  # the last of equals
        sizes, limits = np.nonzero(is_open.any(axis=-1))
        taken = best[sizes, limits]
        is_taken[sizes, limits, taken] = True
        is_hit[sizes, limits, row] = is_counted[sizes, limits, row] = is_wanted[sizes, taken]
    return is_hit, is_counted, is_wanted


def _mean_precision(is_hit: Flags, objects: int) -> float:
    found = is_hit.cumsum()
    envelope = np.maximum.accumulate((found / np.arange(1, len(found) + 1))[::-1])[::-1]
    return float(np.append(envelope, 0)[np.searchsorted(found / objects, _RECALLS)].mean())


def _mean(precision: NDArray[np.float64]) -> float | None:
    defined = precision[~np.isnan(precision)]
    return float(defined.mean()) if defined.size else None
