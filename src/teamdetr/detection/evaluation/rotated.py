"""The AP of rotated boxes, by the exact IoU of their polygons."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.evaluation.average_precision import Compared, average_precision
from teamdetr.detection.inference.detections import Detections


def rotated_scores(
    images: Sequence[tuple[Sample, Detections, NDArray[np.int64]]], classes: Sequence[str]
) -> dict[str, Any]:
    """Each image comes with the detections that count, and the positions of their classes."""
    return average_precision([_compared(*image) for image in images], classes)


def _compared(sample: Sample, found: Detections, labels: NDArray[np.int64]) -> Compared:
    """A label without corners is an upright box."""
    column = COLUMNS["rotated"]
    truth = sample.truth
    given = column.of(truth.columns)
    if given is None:
        given = column.collect([None] * len(truth.labels), (sample.width, sample.height))
    wanted = column.completed(given, truth.boxes_xywh.reshape(-1, 2, 2).cumsum(axis=1).reshape(-1, 4))
    corners = column.completed(found.rotated, found.boxes_xyxy)
    return Compared(
        likeness=quads.pairwise_iou(corners, wanted, truth.is_crowd, labels[:, None] == truth.labels),
        scores=found.scores,
        labels=labels,
        areas=quads.areas(corners),
        true_labels=truth.labels,
        true_areas=quads.areas(wanted),
        is_crowd=truth.is_crowd,
        is_ignored=truth.is_crowd,
    )
