"""Suppressing doubles, and choosing the overlap and the threshold."""

from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torchvision.ops import batched_nms

from teamdetr.detection.core.nms import nms
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.evaluation.thresholds import ThresholdCurve, calibrate, least_iou, threshold_curves
from tests.detection.predicting.stand_ins import detections

SIZE = (2000, 100)


def row_of_boxes(count, shift=0.0):
    return [(100 * index + shift, 0, 100 * index + shift + 40, 40) for index in range(count)]


def sample_of(boxes, labels=None):
    return new_sample(Path("a.png"), SIZE, boxes, labels or [0] * len(boxes))


def cats(boxes, scores):
    return detections([("cat", *box) for box in boxes], SIZE, scores)


@given(st.integers(0, 600), st.sampled_from([0, 0.3, 0.5, 0.8]), st.integers(0, 99))
def test_suppression_equals_torchvisions(count, iou, seed):
    rng = np.random.default_rng(seed)
    corners, labels = rng.uniform(0, 200, (count, 2)), rng.integers(3, size=count)
    boxes = np.hstack([corners, corners + rng.uniform(10, 80, (count, 2))])
    found = detections(
        [("abc"[n], *box) for n, box in zip(labels, boxes, strict=True)], SIZE, rng.permutation(count)
    )
    tensors = (torch.tensor(column).double() for column in (found.boxes_xyxy, found.scores, labels))
    assert nms(found, iou).tolist() == sorted(batched_nms(*tensors, iou).tolist())


def test_precision_and_recall_are_counted_by_class_and_together():
    boxes = row_of_boxes(4)
    rows = [
        ("cat", *boxes[0]),
        ("cat", *boxes[0]),
        ("dog", *boxes[3]),
        ("cat", *boxes[1]),
        ("eel", *boxes[2]),
    ]
    found = detections(rows, SIZE, [0.875, 0.75, 0.5, 0.25, 0.25])
    overall, by_class = threshold_curves([sample_of(boxes, [0, 0, 0, 1])], [found], ["cat", "dog", "fox"])

    precision, recall, _ = overall.at([0, 0.5, 0.8, 0.9])
    np.testing.assert_allclose(precision, [3 / 4, 2 / 3, 1, np.nan])
    np.testing.assert_allclose(recall, [3 / 4, 2 / 4, 1 / 4, 0])
    assert by_class["cat"].summary(0.5) == pytest.approx({"precision": 1 / 2, "recall": 1 / 3, "f1": 2 / 5})
    assert by_class["fox"].summary(0.5) == {"precision": None, "recall": None, "f1": None}


def test_a_tolerance_keeps_the_threshold_off_a_chance_peak():
    is_hit = np.array([True] * 60 + [False, True] * 12 + [False] * 50)
    curve = ThresholdCurve(np.linspace(0.9, 0.1, len(is_hit)), is_hit, objects=80)
    peak, middle = curve.best_threshold(), curve.best_threshold(tolerance=0.05)
    assert middle > peak + 0.03
    assert curve.at(middle)[2] >= curve.at(peak)[2] - 0.05


@pytest.mark.parametrize(("shift", "overlap"), [(60, 0), (10, 0.6), (1, 0)])  # the last is labelled twice
def test_the_least_overlap_spares_neighbours_of_one_class(shift, overlap):
    boxes = row_of_boxes(5) + row_of_boxes(5, shift)
    assert least_iou([sample_of(boxes).objects, sample_of([]).objects]) == pytest.approx(overlap + 0.1)
    assert least_iou([sample_of(boxes, [0] * 5 + [1] * 5).objects]) == pytest.approx(0.1)


def test_doubles_are_suppressed_and_the_threshold_parts_the_rest():
    boxes = row_of_boxes(6)
    found = cats(boxes + row_of_boxes(6, 8) + row_of_boxes(6, 50), [0.8, 0.6] * 3 + [0.5] * 6 + [0.2] * 6)
    chosen = calibrate([sample_of(boxes)], [found], ["cat"], least_iou([sample_of(boxes).objects]))
    assert (chosen.iou, chosen.threshold) == pytest.approx((0.5, 0.4))
    assert chosen.scores == evaluate([sample_of(boxes)], [found.suppressed(0.5)], ["cat"])


@pytest.mark.parametrize(("shift", "iou"), [(9, 0.7), (3, 0.9), (1, None)])
def test_objects_that_really_overlap_are_kept(shift, iou):
    boxes = row_of_boxes(4) + row_of_boxes(4, shift)
    chosen = calibrate([sample_of(boxes)], [cats(boxes, np.linspace(0.9, 0.5, 8))], ["cat"])
    assert (chosen.iou, chosen.scores["AP"]) == (iou, pytest.approx(1))


def test_overlaps_seen_only_in_training_count_and_nothing_found_is_no_error():
    assert calibrate([sample_of(row_of_boxes(2))], [cats([], [])], ["cat"], least_iou=0.75).iou == 0.8
    assert calibrate([sample_of([])], [cats(row_of_boxes(1), [0.9])], ["cat"]).threshold == 0.5
