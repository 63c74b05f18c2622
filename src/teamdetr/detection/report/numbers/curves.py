"""Precision against recall, as COCO interpolates it."""

from collections.abc import Sequence

import numpy as np

from teamdetr.detection.data.dataset import Truth
from teamdetr.detection.evaluation.metrics import match_detections
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.report.numbers.records import Floats

RECALLS = np.linspace(0, 1, 101)


def precision_curves(
    truths: Sequence[Truth], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Floats]:
    """For each class that has objects, the best precision at each of ``RECALLS`` or more, at IoU 0.5.

    A curve's mean is the class's AP50.
    """
    rows = []
    objects = np.zeros(len(classes), np.int64)
    for truth, found in zip(truths, detections, strict=True):
        matches = match_detections(truth, found, classes)
        counts = ~matches.is_ignored
        labels = np.array([classes.index(name) for name in found.labels[counts].tolist()], np.int32)
        rows.append((found.scores[counts], labels, matches.is_hit[counts]))
        objects += np.bincount(truth.labels[~truth.is_crowd], minlength=len(classes))
    scores, labels, hits = map(np.concatenate, zip(*rows, strict=True))
    order = np.argsort(-scores, kind="stable")
    labels, hits = labels[order], hits[order]
    curves = {}
    for index in np.flatnonzero(objects).tolist():
        found_so_far = hits[labels == index].cumsum()
        precision = found_so_far / np.arange(1, len(found_so_far) + 1)
        envelope = np.maximum.accumulate(np.append(precision, 0)[::-1])[::-1]
        curves[classes[index]] = envelope[np.searchsorted(found_so_far / objects[index], RECALLS)]
    return curves
