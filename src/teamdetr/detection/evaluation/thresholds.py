"""Precision and recall against the score threshold, and choosing the threshold and the IoU of NMS."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.nms import one_class_each, shape_iou, shapes_of
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.evaluation.metrics import box_scores, can_be_judged, column_scores, match_detections
from teamdetr.detection.inference.detections import Detections

_IOUS = (0.5, 0.6, 0.7, 0.8, 0.9)  # at which NMS may suppress duplicates
_SPARED = 0.99  # the share of labelled objects that suppression must leave alone
_SLACK = 0.1  # of IoU: the boxes found for two objects may overlap more than their labels do
_LABELLED_TWICE = 0.9  # two labels with more IoU are one object
_MOST_AP_LOST = 0.005
_NEARLY_BEST = 0.01  # of F1; a smaller difference between two thresholds is chance

_Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class ThresholdCurve:
    """The N detections of some images, judged at IoU 0.5, and the number of objects that were to be found."""

    scores: _Floats  # (N,) falling
    is_hit: NDArray[np.bool_]  # (N,)
    objects: int

    def at(self, thresholds: ArrayLike) -> tuple[_Floats, _Floats, _Floats]:
        """Precision, recall and F1 at each threshold; NaN where nothing is shown, or is to be found."""
        shown = np.searchsorted(-self.scores, np.negative(thresholds), side="right")
        hits = np.append(0, self.is_hit.cumsum())[shown]
        with np.errstate(invalid="ignore"):
            return hits / shown, hits / self.objects, 2 * hits / (shown + self.objects)

    def best_threshold(self, default: float = 0.5, tolerance: float = 0.0) -> float:
        """The middle one of the thresholds within ``tolerance`` of the best F1; ``default`` without a hit.

        It lies midway between two scores, so that rounding moves no detection across.
        """
        if not self.is_hit.any():
            return default
        levels = np.unique(self.scores)
        thresholds = (levels + np.append(0, levels[:-1])) / 2
        _, _, f1 = self.at(thresholds)
        good = thresholds[f1 >= f1.max() - tolerance]
        return float(good[len(good) // 2])

    def summary(self, threshold: float) -> dict[str, float | None]:
        """``precision``, ``recall`` and ``f1`` as JSON values."""
        values = [None if np.isnan(value) else float(value) for value in self.at(threshold)]
        return dict(zip(("precision", "recall", "f1"), values, strict=True))


def threshold_curves(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> tuple[ThresholdCurve, dict[str, ThresholdCurve]]:
    """Of all of the dataset's ``classes`` together, and of each."""
    rows: list[Any] = [(np.empty(0), np.empty(0, np.bool_), np.empty(0, str))]
    objects = np.zeros(len(classes), np.int64)
    for sample, found in zip(samples, detections, strict=True):
        matches = match_detections(sample.truth, found, classes)
        counts = ~matches.is_ignored & np.isfinite(found.scores) & can_be_judged(sample, found, classes)
        rows.append((found.scores[counts], matches.is_hit[counts], found.labels[counts]))
        objects += np.bincount(sample.truth.labels[~sample.truth.is_crowd], minlength=len(classes))
    scores, hits, labels = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    scores, hits, labels = scores[order], hits[order], labels[order]
    by_class = {
        name: ThresholdCurve(scores[labels == name], hits[labels == name], count)
        for name, count in zip(classes, objects.tolist(), strict=True)
    }
    return ThresholdCurve(scores, hits, int(objects.sum())), by_class


def least_iou(images: Iterable[Instances]) -> float:
    """The lowest IoU for NMS that spares labelled objects which really overlap others of their class."""
    overlaps = [np.zeros(1)]
    for objects in images:
        shapes = shapes_of(objects)
        ious = shape_iou(shapes, shapes, objects.labels[:, None] == objects.labels)
        overlaps.append(ious.max(axis=1, where=ious < _LABELLED_TWICE, initial=0))
    return float(np.quantile(np.concatenate(overlaps), _SPARED)) + _SLACK


@dataclass(frozen=True, kw_only=True)
class Calibration:
    threshold: float
    iou: float | None  # None: nothing is suppressed
    scores: dict[str, Any]  # as ``evaluate`` gives them, after NMS


def calibrate(
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
    least_iou: float = 0.5,
    class_iou: float = 1.0,
) -> Calibration:
    """Choose from a model's raw detections, of which none has been suppressed.

    The IoU of NMS rises from ``least_iou`` for as long as AP plus F1 grows, and never costs more than half a
    point of AP. The threshold then lies in the middle of those with the best F1, among the detections that
    ``predict`` shows with the model's ``class_iou``.
    """
    chosen = None
    kept = detections
    best_merit = -1.0
    raw_scores = scores = box_scores(samples, detections, classes)
    for iou in (value for value in _IOUS if value >= least_iou):
        fewer = [found.suppressed(iou) for found in detections]
        after = box_scores(samples, fewer, classes)
        if (after["AP"] or 0) < (raw_scores["AP"] or 0) - _MOST_AP_LOST:
            continue
        curve, _ = threshold_curves(samples, fewer, classes)
        merit = (after["AP"] or 0) + curve.at(curve.scores)[2].max(initial=0)
        if merit <= best_merit:
            break
        chosen, kept, best_merit, scores = iou, fewer, merit, after
    shown = [one_class_each(found, class_iou).suppressed(chosen) for found in detections]
    curve, _ = threshold_curves(samples, shown, classes)
    threshold = curve.best_threshold(tolerance=_NEARLY_BEST)
    return Calibration(threshold=threshold, iou=chosen, scores=scores | column_scores(samples, kept, classes))
