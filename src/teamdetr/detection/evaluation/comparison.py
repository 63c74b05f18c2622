"""Is one model better than another? A paired bootstrap of the difference in mAP.

Images are drawn with replacement, and both models are scored on each draw. A draw only changes how often
each image counts, so detections are matched once, and COCO's AP is computed with those counts as weights.

B: draws, U: units that are drawn (images, or groups of them), C: classes, N: one class's detections.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.console import count_of
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.evaluation.metrics import match_detections, number_images, scored_detections
from teamdetr.detection.inference.detections import Detections

DRAWS = 1000
_IOUS = np.linspace(0.5, 0.95, 10)
_RECALLS = np.linspace(0, 1, 101)
_FEWEST_UNITS = 10  # fewer videos than this are cut into stretches
_CELLS_AT_ONCE = 4_000_000  # of an array (B, N)

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]


@dataclass(frozen=True, eq=False)
class Ranking:
    """The detections of one class, the best first."""

    units: Integers  # (N,) where each was found
    is_hit: NDArray[np.bool_]  # (N, 10) at each of COCO's IoU limits
    is_ignored: NDArray[np.bool_]  # (N, 10)
    objects: Integers  # (U,) labelled objects of the class

    def average_precision(self, weights: Integers) -> Floats:
        """(B,) COCO's AP, with each unit counted ``weights`` (B, U) times. NaN where no object is drawn."""
        parts = math.ceil(len(weights) * max(len(self.units), 1) / _CELLS_AT_ONCE)
        return np.concatenate([self._of_part(part) for part in np.array_split(weights, parts)])

    def _of_part(self, weights: Integers) -> Floats:
        objects = weights @ self.objects
        counts = weights[:, self.units]  # (B, N)
        shown = counts.cumsum(axis=1)
        total = np.zeros(len(weights))
        for is_hit, is_ignored in zip(self.is_hit.T, self.is_ignored.T, strict=True):
            hits = np.flatnonzero(is_hit)  # precision only rises at a hit, so the others need no look
            ignored = np.flatnonzero(is_ignored)
            found = counts[:, hits].cumsum(axis=1)
            uncounted = np.pad(counts[:, ignored].cumsum(axis=1), ((0, 0), (1, 0)))
            counted = shown[:, hits] - uncounted[:, np.searchsorted(ignored, hits)]
            precision = found / counted.clip(min=1)
            envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            recalls_reached = np.searchsorted(_RECALLS, found / objects.clip(min=1)[:, None], side="right")
            total += (envelope * np.diff(recalls_reached, axis=1, prepend=0)).sum(axis=1)
        return np.where(objects > 0, total / (len(_IOUS) * len(_RECALLS)), np.nan)


def compare(
    samples: Sequence[Sample],
    first: Sequence[Detections],
    second: Sequence[Detections],
    classes: Sequence[str],
) -> dict[str, Any]:
    """The second model's ``AP``, the first's lead as ``difference``, and its 95% ``interval``.

    ``per_class`` has the same for each class. All run from 0 to 1, and are None where they are undefined.
    """
    units = resampling_units(samples)
    return bootstrap(rank(samples, first, classes, units), rank(samples, second, classes, units), classes)


def bootstrap(first: Sequence[Ranking], second: Sequence[Ranking], classes: Sequence[str]) -> dict[str, Any]:
    """As ``compare``, from each model's ranking of each class."""
    has_class = np.array([ranking.objects > 0 for ranking in first])  # (C, U)
    count = has_class.shape[1]
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), DRAWS)
    weights = np.vstack([np.ones(count), draws]).astype(np.int32)  # the first row is the data as it is
    ours = np.array([ranking.average_precision(weights) for ranking in first])  # (C, B)
    theirs = np.array([ranking.average_precision(weights) for ranking in second])
    per_class = {
        name: _summarise(ours[index], theirs[index], int(has_class[index].sum()))
        for index, name in enumerate(classes)
    }
    overall = _summarise(_over_classes(ours), _over_classes(theirs), int(has_class.any(axis=0).sum()))
    return overall | {"per_class": per_class}


def resampling_units(samples: Sequence[Sample]) -> Integers:
    """The unit of each image. The frames of a video are no independent evidence, so they go together."""
    groups = defaultdict(list)
    for index, sample in enumerate(samples):
        groups[sample.group or sample.digest or index].append(index)
    stretches = math.ceil(_FEWEST_UNITS / len(groups))
    parts = [
        part for members in groups.values() for part in np.array_split(members, min(stretches, len(members)))
    ]
    units = np.empty(len(samples), np.int64)
    for unit, members in enumerate(parts):
        units[members] = unit
    return units


def rank(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str], units: Integers
) -> list[Ranking]:
    """Of each class. Equal scores are ordered as pycocotools orders them."""
    objects = np.zeros((len(classes), units.max() + 1), np.int64)
    rows = []
    scored = list(scored_detections(samples, detections, classes))
    for index in np.argsort(number_images(samples)):
        truth = samples[index].truth
        found, labels = scored[index]
        matches = [match_detections(truth, found, classes, iou) for iou in _IOUS]
        is_hit = np.column_stack([own.is_hit for own in matches])
        is_ignored = np.column_stack([own.is_ignored for own in matches])
        rows.append((found.scores, labels, np.full(len(found), units[index]), is_hit, is_ignored))
        np.add.at(objects[:, units[index]], truth.labels[~truth.is_crowd], 1)
    scores, labels, places, is_hit, is_ignored = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    by_class = (order[labels[order] == label] for label in range(len(classes)))
    return [
        Ranking(places[own], is_hit[own], is_ignored[own], own_objects)
        for own, own_objects in zip(by_class, objects, strict=True)
    ]


def _over_classes(scores: Floats) -> Floats:
    """(B,) from (C, B): the mean over the classes that each draw has objects of."""
    present = np.isfinite(scores).sum(axis=0)
    return np.where(present > 0, np.nansum(scores, axis=0) / present.clip(min=1), np.nan)


def _summarise(ours: Floats, theirs: Floats, units: int) -> dict[str, Any]:
    """Student's interval from the bootstrap's standard error. ``units`` is how many of them have objects.

    The plain percentile interval is too narrow when they are few.
    """
    from scipy.special import stdtrit

    if units == 0:
        return {"AP": None, "difference": None, "interval": None}
    differences = ours - theirs
    difference = float(differences[0])
    interval = [-1.0, 1.0]  # one image says nothing of how images differ
    if units > 1:
        error = np.nanstd(differences[1:]) * math.sqrt(units / (units - 1))
        reach = float(stdtrit(units - 1, 0.975) * error)
        interval = [max(difference - reach, -1.0), min(difference + reach, 1.0)]
    return {"AP": float(theirs[0]), "difference": difference, "interval": interval}


def leader(compared: Mapping[str, Any]) -> int | None:
    """0 or 1 for the model that is ahead by more than chance; None if the interval holds zero."""
    low, high = compared["interval"] or (0, 0)
    if low > 0:
        return 0
    return 1 if high < 0 else None


def interval_text(compared: Mapping[str, Any]) -> str:
    """In points: '-0.4 to +2.1'."""
    return " to ".join(f"{100 * end:+.1f}" for end in compared["interval"] or ()) or "-"


def verdict(compared: Mapping[str, Any], first: str, second: str, images: int) -> str:
    """What ``compare`` found, as a sentence on the models with these names."""
    if compared["difference"] is None:
        return "These images have no objects, so the models cannot be compared."
    if compared["interval"] == [0, 0]:
        return f"{first} and {second} score the same on these {count_of(images, 'image')}."
    figures = f"{100 * compared['difference']:+.1f} AP, with a 95% interval of {interval_text(compared)}"
    ahead = leader(compared)
    if ahead is None:
        return (
            f"No clear difference between {first} and {second}: {figures}. "
            f"On {count_of(images, 'image')}, that could be chance."
        )
    return f"{first} is {('better', 'worse')[ahead]} than {second}: {figures}."
