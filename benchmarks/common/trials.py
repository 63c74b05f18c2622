"""What a trained detector is tried on: good photographs, bad ones, and pictures of other things."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

from PIL import Image

from common.worsening import KINDS, worsened
from teamdetr import Detections
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.evaluation.metrics import box_scores
from teamdetr.detection.evaluation.thresholds import threshold_curves
from teamdetr.detection.export.accuracy import spread
from teamdetr.imaging.images import load_image

UNRELATED_IMAGES = 40  # of each other dataset

Detect = Callable[[Image.Image], Detections]


def on_worsened(detect: Detect, samples: Sequence[Sample], classes: Sequence[str]) -> dict[str, Any]:
    """The AP for each kind of bad photograph, and the mean."""
    scores = {}
    for kind in KINDS:
        pairs = (worsened(kind, sample, load_image(sample.path)) for sample in samples)
        moved, found = zip(*((sample, detect(image)) for sample, image in pairs), strict=True)
        scores[kind] = box_scores(moved, found, classes)["AP"]
    return scores | {"worsened": fmean(scores.values())}


def on_unrelated(detect: Detect, dataset: Dataset, others: Sequence[Sequence[Sample]]) -> dict[str, Any]:
    """The share of the others' pictures that get a box, at the threshold of the best F1 in validation."""
    val = dataset.splits["val"]
    curve, _ = threshold_curves(val, [detect(load_image(sample.path)) for sample in val], dataset.classes)
    threshold = curve.best_threshold()
    unrelated = [sample for samples in others for sample in spread(samples, UNRELATED_IMAGES)]
    fires = [(detect(load_image(sample.path)).scores >= threshold).any() for sample in unrelated]
    return {"threshold": threshold, "false alarms": fmean(map(float, fires))}
