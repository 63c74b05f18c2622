"""Scoring detections as COCO does. Classes are matched by name, and the truth is ``Sample.truth``."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.masks import Mask, Masks, Rle
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.dataset import Dataset, Sample, Truth
from teamdetr.detection.inference.detections import Detections

COCO_CAP = 100  # detections of one class that are scored in an image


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
    """The fewest detections of an image to ask a model for: 100, unless an image has more objects."""
    return _room_for(max((len(sample.objects) for sample in samples), default=0))


def class_cap(samples: Sequence[Sample]) -> int:
    """How many of one class are scored in an image: COCO's 100, unless an image has more objects of one."""
    return _room_for(
        max((np.bincount(sample.objects.labels).max(initial=0) for sample in samples), default=0)
    )


def scored_rows(found: Detections, classes: Sequence[str], cap: int) -> NDArray[np.int64]:
    """The detections that count, the best first: up to ``cap`` of each of the dataset's ``classes``."""
    labels = _label_indices(found, classes)
    counts = (labels >= 0) & np.isfinite(found.scores) & np.isfinite(found.boxes_xyxy).all(axis=-1)
    order = np.argsort(-found.scores, kind="stable")
    order = order[counts[order]]
    for label in np.flatnonzero(np.bincount(labels[order]) > cap):
        order = np.delete(order, np.flatnonzero(labels[order] == label)[cap:])
    return order


def evaluate(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """``box_scores`` and, if both the detections and the truth have masks, the same under ``"masks"``."""
    return with_mask_scores(box_scores(samples, detections, classes), samples, detections, classes)


def box_scores(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """COCO's AP, AP50, AP75, APs, APm, APl and ``per_class``, from 0 to 1; None where there is no object.

    ``classes`` are the dataset's, which the samples' labels index. Detections of other classes are left out.
    """
    numbers = _number_images(samples)
    rows = [
        np.column_stack([np.full(len(found), number), to_xywh(found.boxes_xyxy), found.scores, labels + 1])
        for number, (found, labels) in zip(numbers, _scored(samples, detections, classes), strict=True)
    ]
    return _coco_scores(samples, np.concatenate([np.empty((0, 7)), *rows]), classes, "bbox")


def with_mask_scores(
    scores: dict[str, Any],
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
) -> dict[str, Any]:
    if any(found.masks is None for found in detections) or all(s.truth.masks is None for s in samples):
        return scores
    results = [
        {"image_id": number, "category_id": label + 1, **result}
        for number, (found, labels) in zip(
            _number_images(samples), _scored(samples, detections, classes), strict=True
        )
        for label, result in zip(labels.tolist(), _results(found), strict=True)
    ]
    return scores | {"masks": _coco_scores(samples, results, classes, "segm")}


def coco_results(
    dataset: Dataset, samples: Sequence[Sample], detections: Sequence[Detections]
) -> list[dict[str, Any]]:
    """What ``evaluate`` scores, as a COCO results list with the dataset's own image and category ids."""
    results = []
    dataset_ids = dict(zip(dataset.classes, dataset.category_ids, strict=True))
    for sample, (found, _) in zip(samples, _scored(samples, detections, dataset.classes), strict=True):
        ids = sample.truth.category_ids or dataset_ids
        for name, result in zip(found.labels.tolist(), _results(found, sample.truth.turned_by), strict=True):
            if name in ids:
                results.append({"image_id": sample.image_id, "category_id": ids[name], **result})
    return results


def match_detections(
    truth: Truth, detections: Detections, classes: Sequence[str], min_iou: float = 0.5
) -> ScoredDetections:
    """COCO's greedy matching: by falling score, each detection takes the free object of its class that it
    overlaps most. Dropping the detections below a threshold leaves the matches of the others as they are.
    """
    labels = _label_indices(detections, classes)
    ious = pairwise_iou(to_xywh(detections.boxes_xyxy), truth.boxes_xywh, truth.is_crowd)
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


def _room_for(objects: int) -> int:
    return COCO_CAP if objects <= COCO_CAP else COCO_CAP * math.ceil(1.5 * objects / COCO_CAP)


def _label_indices(detections: Detections, classes: Sequence[str]) -> NDArray[np.int64]:
    positions = {name: index for index, name in enumerate(classes)}
    return np.array([positions.get(name, -1) for name in detections.labels.tolist()], np.int64)


def _scored(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> Iterator[tuple[Detections, NDArray[np.int64]]]:
    """For each image, the detections that count, and the positions of their classes."""
    cap = class_cap(samples)
    for found in detections:
        scored = found[scored_rows(found, classes, cap)]
        yield scored, _label_indices(scored, classes)


def _results(found: Detections, turned_by: int = 1) -> list[dict[str, Any]]:
    """In COCO's words. Those of an image that was labelled sideways go back into the file's frame."""
    boxes, masks = to_xywh(found.boxes_xyxy), found.masks
    if turned_by == 1:
        rles = masks.rles() if masks else []
    else:
        is_mirrored = np.array([turned_by in (6, 7), turned_by in (7, 8)])
        mirrored = (found.width, found.height) - boxes[:, :2] - boxes[:, 2:]
        boxes = np.hstack([np.where(is_mirrored, mirrored, boxes[:, :2]), boxes[:, 2:]])[:, [1, 0, 3, 2]]
        turned = (np.flip(pixels.T, tuple(np.flatnonzero(is_mirrored).tolist())) for pixels in masks or ())
        rles = [Mask.from_array(pixels).rle(found.height, found.width) for pixels in turned]
    results = [
        {"bbox": box, "score": score}
        for box, score in zip(boxes.tolist(), found.scores.tolist(), strict=True)
    ]
    for result, rle in zip(results, rles, strict=False):
        result["segmentation"] = rle
    return results


def _coco_scores(
    samples: Sequence[Sample], results: Any, classes: Sequence[str], kind: str
) -> dict[str, Any]:
    truth = hotcoco.COCO(_truth_document(samples, len(classes), with_masks=kind == "segm"))
    evaluator = hotcoco.COCOeval(truth, truth.load_res(results), kind)
    evaluator.params.max_dets = [class_cap(samples)]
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


def _number_images(samples: Sequence[Sample]) -> list[int]:
    """Small numbers in the order of the images' own ids, which is how pycocotools orders equal scores."""
    ids: list[Any] = [sample.image_id for sample in samples]
    if any(isinstance(own, str) for own in ids):
        ids = [str(own) for own in ids]
    return (np.argsort(sorted(range(len(ids)), key=ids.__getitem__)) + 1).tolist()


def _truth_document(samples: Sequence[Sample], class_count: int, *, with_masks: bool) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, sample in zip(_number_images(samples), samples, strict=True):
        images.append({"id": number, "width": sample.width, "height": sample.height})
        truth = sample.truth
        columns = {
            "category_id": (truth.labels + 1).tolist(),
            "bbox": truth.boxes_xywh.tolist(),
            "area": truth.areas.tolist(),
            "iscrowd": truth.is_crowd.astype(int).tolist(),
        }
        if with_masks:
            columns["segmentation"], is_ignored = _true_masks(sample)
            columns["iscrowd"] = is_ignored.astype(int).tolist()
        for row in zip(*columns.values(), strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": number, **dict(zip(columns, row, strict=True))}
            )
    categories = [{"id": number, "name": str(number)} for number in range(1, class_count + 1)]
    return {"images": images, "annotations": annotations, "categories": categories}


def _true_masks(sample: Sample) -> tuple[list[Rle], NDArray[np.bool_]]:
    """Each annotation's RLE, and whether it is a region to ignore: a crowd, or a box that has no mask."""
    truth = sample.truth
    given = [None] * len(truth.labels) if truth.masks is None else list(truth.masks.items)
    filled = tuple(
        mask or Mask.from_polygons([(x, y, x + width, y, x + width, y + height, x, y + height)])
        for mask, (x, y, width, height) in zip(given, truth.boxes_xywh.tolist(), strict=True)
    )
    is_bare = np.array([mask is None for mask in given], np.bool_)
    return Masks(filled, sample.width, sample.height).rles(), truth.is_crowd | is_bare


def _mean(precision: NDArray[np.float64]) -> float | None:
    defined = precision[precision > -1]
    return float(defined.mean()) if defined.size else None
