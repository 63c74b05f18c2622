"""Scoring detections as COCO does. Classes are matched by name, and the truth is ``Sample.truth``."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.data.cleaning import turn_box
from teamdetr.detection.data.dataset import Dataset, Sample, Truth
from teamdetr.detection.data.listing import Box
from teamdetr.detection.inference.detections import Detections

COCO_CAP = 100  # detections scored in an image


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredDetections:
    """How an image's detections pair with its truth. N: detections, M: annotations."""

    truth_index: NDArray[np.int64]  # (N,) the annotation that each detection took, or -1
    is_hit: NDArray[np.bool_]  # (N,) it found an object
    is_ignored: NDArray[np.bool_]  # (N,) it lies in a crowd region, or its class is not in the dataset
    is_missed: NDArray[np.bool_]  # (M,) an object that no detection found
    ious: NDArray[np.float64]  # (N, M) of any classes; for a crowd, the share of the detection inside it

    @property
    def is_false(self) -> NDArray[np.bool_]:
        return ~self.is_hit & ~self.is_ignored


def detection_cap(samples: Sequence[Sample]) -> int:
    """How many detections of an image are scored: COCO's 100, unless an image has more objects than that."""
    most = max((len(sample.objects) for sample in samples), default=0)
    return COCO_CAP if most <= COCO_CAP else COCO_CAP * math.ceil(1.5 * most / COCO_CAP)


def evaluate(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """COCO's AP, AP50, AP75, APs, APm, APl and ``per_class``, from 0 to 1; None where there is no object.

    ``classes`` are the dataset's, which the samples' labels index. Detections of other classes are left out.
    """
    cap = detection_cap(samples)
    numbers = _number_images(samples)
    truth = hotcoco.COCO(_truth_document(samples, numbers, len(classes)))
    rows = [
        np.column_stack([np.full(len(scores), number), boxes_xywh, scores, labels + 1])
        for number, (boxes_xywh, scores, labels) in zip(
            numbers, _scored(samples, detections, classes), strict=True
        )
    ]
    evaluator = hotcoco.COCOeval(truth, truth.load_res(np.concatenate([np.empty((0, 7)), *rows])), "bbox")
    evaluator.params.max_dets = [cap]
    evaluator.evaluate()
    evaluator.accumulate()
    assert evaluator.eval is not None
    precision = np.asarray(evaluator.eval["precision"])[..., -1]  # (IoU, recall, class, area range)
    return {
        "AP": _mean(precision[..., 0]),
        "AP50": _mean(precision[0, ..., 0]),
        "AP75": _mean(precision[5, ..., 0]),
        "APs": _mean(precision[..., 1]),
        "APm": _mean(precision[..., 2]),
        "APl": _mean(precision[..., 3]),
        "per_class": {name: _mean(precision[:, :, index, 0]) for index, name in enumerate(classes)},
    }


def coco_results(
    dataset: Dataset, samples: Sequence[Sample], detections: Sequence[Detections]
) -> list[dict[str, Any]]:
    """What ``evaluate`` scores, as a COCO results list with the dataset's own image and category ids."""
    results = []
    dataset_ids = dict(zip(dataset.classes, dataset.category_ids, strict=True))
    for sample, (boxes, scores, labels) in zip(
        samples, _scored(samples, detections, dataset.classes), strict=True
    ):
        ids = sample.truth.category_ids or dataset_ids
        for bbox, score, label in zip(boxes.tolist(), scores.tolist(), labels.tolist(), strict=True):
            name = dataset.classes[label]
            if sample.truth.turned_by != 1:  # back into the frame of the annotation file
                turned = turn_box(
                    Box(name, *bbox), sample.truth.turned_by, sample.width, sample.height, back=True
                )
                bbox = list(turned[1:5])
            if name in ids:
                results.append(
                    {"image_id": sample.image_id, "category_id": ids[name], "bbox": bbox, "score": score}
                )
    return results


def match_detections(
    truth: Truth, detections: Detections, classes: Sequence[str], min_iou: float = 0.5
) -> ScoredDetections:
    """COCO's greedy matching: by falling score, each detection takes the free object of its class that it
    overlaps most. Dropping the detections below a threshold leaves the matches of the others as they are.
    """
    labels = _label_indices(detections, {name: index for index, name in enumerate(classes)})
    ious = _overlaps(_to_xywh(detections.boxes_xyxy), truth)
    eligible = (ious >= min_iou) & (labels[:, None] == truth.labels)
    truth_index = np.full(len(labels), -1)
    is_free = ~truth.is_crowd
    order = np.argsort(-detections.scores, kind="stable")
    for index in order[eligible.any(axis=1)[order]]:
        choices = eligible[index] & is_free
        if not choices.any():
            choices = eligible[index] & truth.is_crowd
        if choices.any():
            last_first = np.flatnonzero(choices)[::-1]  # as in pycocotools, the last of equals wins
            truth_index[index] = taken = last_first[ious[index, last_first].argmax()]
            is_free[taken] = False
    in_crowd = np.append(truth.is_crowd, False)[truth_index]
    return ScoredDetections(
        truth_index=truth_index,
        is_hit=(truth_index >= 0) & ~in_crowd,
        is_ignored=in_crowd | (labels < 0),
        is_missed=is_free,
        ious=ious,
    )


def best_threshold(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str], default: float = 0.5
) -> float:
    """The score threshold with the best F1 at IoU 0.5 over all classes, or ``default`` if nothing is found.

    It lies midway between the last score to keep and the next, so that rounding moves no detection across.
    """
    all_scores, all_hits, objects = [np.empty(0)], [np.empty(0, np.bool_)], 0
    for sample, found in zip(samples, detections, strict=True):
        matches = match_detections(sample.truth, found, classes)
        all_scores.append(found.scores[~matches.is_ignored].astype(np.float64))
        all_hits.append(matches.is_hit[~matches.is_ignored])
        objects += int((~sample.truth.is_crowd).sum())
    scores, hits = np.concatenate(all_scores), np.concatenate(all_hits)
    if not hits.any():
        return default
    order = np.argsort(-scores, kind="stable")
    scores = scores[order]
    next_scores = np.append(scores[1:], 0)
    f1 = 2 * hits[order].cumsum() / (np.arange(1, len(scores) + 1) + objects)
    f1[:-1][scores[:-1] == scores[1:]] = 0  # no threshold parts equal scores
    best = f1.argmax()
    return float(scores[best] + next_scores[best]) / 2


def _label_indices(detections: Detections, class_index: dict[str, int]) -> NDArray[np.int64]:
    return np.array([class_index.get(name, -1) for name in detections.labels.tolist()], np.int64)


def _to_xywh(boxes_xyxy: NDArray[np.float32]) -> NDArray[np.float64]:
    boxes = boxes_xyxy.astype(np.float64).reshape(-1, 4)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def _overlaps(boxes_xywh: NDArray[np.float64], truth: Truth) -> NDArray[np.float64]:
    found, wanted = boxes_xywh[:, None], truth.boxes_xywh[None]
    low = np.maximum(found[..., :2], wanted[..., :2])
    high = np.minimum(found[..., :2] + found[..., 2:], wanted[..., :2] + wanted[..., 2:])
    shared = (high - low).clip(min=0).prod(axis=-1)
    found_area = found[..., 2:].prod(axis=-1)
    union = np.where(truth.is_crowd, found_area, found_area + wanted[..., 2:].prod(axis=-1) - shared)
    return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)


def _scored(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> Iterator[tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]]:
    """For each image, the boxes (xywh), scores and class indices of the detections that count."""
    cap = detection_cap(samples)
    class_index = {name: index for index, name in enumerate(classes)}
    for found in detections:
        labels = _label_indices(found, class_index)
        counts = (labels >= 0) & np.isfinite(found.scores) & np.isfinite(found.boxes_xyxy).all(axis=-1)
        order = np.argsort(-found.scores, kind="stable")
        kept = order[counts[order]][:cap]
        yield _to_xywh(found.boxes_xyxy[kept]), found.scores[kept].astype(np.float64), labels[kept]


def _number_images(samples: Sequence[Sample]) -> list[int]:
    """Small numbers in the order of the images' own ids, which is how pycocotools orders equal scores."""
    ids: list[Any] = [sample.image_id for sample in samples]
    if any(isinstance(own, str) for own in ids):
        ids = [str(own) for own in ids]
    return (np.argsort(sorted(range(len(ids)), key=ids.__getitem__)) + 1).tolist()


def _truth_document(samples: Sequence[Sample], numbers: list[int], class_count: int) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, sample in zip(numbers, samples, strict=True):
        images.append({"id": number, "width": sample.width, "height": sample.height})
        truth = sample.truth
        columns = (
            truth.boxes_xywh.tolist(),
            truth.labels.tolist(),
            truth.areas.tolist(),
            truth.is_crowd.tolist(),
        )
        for bbox, label, area, is_crowd in zip(*columns, strict=True):
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": number,
                    "category_id": label + 1,
                    "bbox": bbox,
                    "area": area,
                    "iscrowd": int(is_crowd),
                }
            )
    categories = [{"id": number, "name": str(number)} for number in range(1, class_count + 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def _mean(precision: NDArray[np.float64]) -> float | None:
    defined = precision[precision > -1]
    return float(defined.mean()) if defined.size else None
