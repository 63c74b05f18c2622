"""COCO's mAP. Classes are matched by name, and the ground truth is ``Sample.truth``."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import hotcoco
import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.instances import inverted, turning_upright
from teamdetr.detection.core.masks import Mask, Masks, Rle
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.dataset import Dataset, Sample, Truth
from teamdetr.detection.evaluation.keypoints import keypoint_scores
from teamdetr.detection.evaluation.rotated import rotated_scores
from teamdetr.detection.inference.detections import Detections

COCO_CAP = 100  # detections of one class that are scored in an image


@dataclass(frozen=True, kw_only=True, eq=False)
class ScoredDetections:
    """How an image's detections pair with its ground truth. N: detections, M: annotations."""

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
    most = (np.bincount(sample.objects.labels).max(initial=0) for sample in samples)
    return _room_for(max(most, default=0))


def scored_rows(sample: Sample, found: Detections, classes: Sequence[str], cap: int) -> NDArray[np.int64]:
    """The detections that count, the best first: up to ``cap`` of each of the dataset's ``classes``."""
    labels = _label_indices(found, classes)
    counts = (labels >= 0) & np.isfinite(found.scores) & np.isfinite(found.boxes_xyxy).all(axis=-1)
    counts &= can_be_judged(sample, found, classes)
    order = np.argsort(-found.scores, kind="stable")
    order = order[counts[order]]
    for label in np.flatnonzero(np.bincount(labels[order]) > cap):
        order = np.delete(order, np.flatnonzero(labels[order] == label)[cap:])
    return order


def can_be_judged(sample: Sample, found: Detections, classes: Sequence[str]) -> NDArray[np.bool_]:
    """(N,) Where an image is not labelled for a class, a detection that finds no label may still be right."""
    if not sample.unlabelled_classes:
        return np.ones(len(found), np.bool_)
    is_labelled = ~np.isin(found.labels, list(sample.unlabelled_classes))
    return is_labelled | match_detections(sample.truth, found, classes).is_hit


def evaluate(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """``box_scores`` and ``column_scores`` together."""
    return box_scores(samples, detections, classes) | column_scores(samples, detections, classes)


def box_scores(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """COCO's AP, AP50, AP75, APs, APm, APl and ``per_class``, from 0 to 1; None where there is no object.

    ``classes`` are the dataset's, which the samples' labels index. Detections of other classes are left out.
    """
    scored = scored_detections(samples, detections, classes)
    rows = [
        np.column_stack([np.full(len(found), number), to_xywh(found.boxes_xyxy), found.scores, labels + 1])
        for number, (found, labels) in zip(number_images(samples), scored, strict=True)
    ]
    return _coco_scores(samples, np.concatenate([np.empty((0, 7)), *rows]), classes, "bbox")


def mask_scores(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, Any]:
    """As ``box_scores``, with the IoU of masks."""
    scored = scored_detections(samples, detections, classes)
    results = [
        {"image_id": number, "category_id": label + 1, **result}
        for number, (found, labels) in zip(number_images(samples), scored, strict=True)
        for label, result in zip(labels.tolist(), _results(found), strict=True)
    ]
    return _coco_scores(samples, results, classes, "segm")


def _shape_scores(
    measure: Callable[..., dict[str, Any]],
    samples: Sequence[Sample],
    detections: Sequence[Detections],
    classes: Sequence[str],
) -> dict[str, Any]:
    scored = scored_detections(samples, detections, classes)
    images = [(sample, *own) for sample, own in zip(samples, scored, strict=True)]
    return measure([images[row] for row in np.argsort(number_images(samples))], classes)


# The columns that have an AP of their own. A row here puts it in `eval`, its CSV, validation and the report.
COLUMN_METRICS: dict[str, Callable[..., dict[str, Any]]] = {
    "masks": mask_scores,
    "rotated": partial(_shape_scores, rotated_scores),
    "keypoints": partial(_shape_scores, keypoint_scores),
}


def column_scores(
    samples: Sequence[Sample], detections: Sequence[Detections], classes: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """Of each column that both the detections and the ground truth have, under its name."""
    return {
        name: measure(samples, detections, classes)
        for name, measure in COLUMN_METRICS.items()
        if all(name in found.columns for found in detections)
        and any(COLUMNS[name].of(sample.truth.columns) is not None for sample in samples)
    }


def scored_columns(scores: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """What ``column_scores`` put among these scores, by the word for one value of the column: "mask"."""
    return {
        COLUMNS[name].word or COLUMNS[name].key: scores[name] for name in COLUMN_METRICS if name in scores
    }


def coco_results(
    dataset: Dataset, samples: Sequence[Sample], detections: Sequence[Detections]
) -> list[dict[str, Any]]:
    """What ``evaluate`` scores, as a COCO results list with the dataset's own image and category ids."""
    results = []
    scored = scored_detections(samples, detections, dataset.classes)
    for sample, (found, _) in zip(samples, scored, strict=True):
        ids = category_ids(dataset, sample)
        records = _results(found, sample.truth.turned_by)
        others = found.with_columns(masks=None)  # which COCO has its own word for
        if (turn := sample.truth.turned_by) != 1:
            back = inverted(turning_upright(turn, (found.width, found.height)))
            others = others.mapped((found.height, found.width), back)
        for column, own in others.columns.items():
            for key, values in COLUMNS[column].to_results(own).items():
                records = [record | {key: value} for record, value in zip(records, values, strict=True)]
        for name, record in zip(found.labels.tolist(), records, strict=True):
            if name in ids:
                results.append({"image_id": sample.image_id, "category_id": ids[name], **record})
    return results


def category_ids(dataset: Dataset, sample: Sample) -> Mapping[str, int | str]:
    """The id of each class, as the COCO file that holds this image numbers them."""
    return sample.truth.category_ids or dict(zip(dataset.classes, dataset.category_ids, strict=True))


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


def scored_detections(
    samples: Sequence[Sample], detections: Iterable[Detections], classes: Sequence[str]
) -> Iterator[tuple[Detections, NDArray[np.int64]]]:
    """For each image, the detections that count, and the positions of their classes."""
    cap = class_cap(samples)
    for sample, found in zip(samples, detections, strict=True):
        scored = found[scored_rows(sample, found, classes, cap)]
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
    pairs = zip(boxes.tolist(), found.scores.tolist(), strict=True)
    results = [{"bbox": box, "score": score} for box, score in pairs]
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


def number_images(samples: Sequence[Sample]) -> list[int]:
    """Small numbers in the order of the images' own ids, which is how pycocotools orders equal scores."""
    ids: list[Any] = [sample.image_id for sample in samples]
    if any(isinstance(own, str) for own in ids):
        ids = [str(own) for own in ids]
    return (np.argsort(sorted(range(len(ids)), key=ids.__getitem__)) + 1).tolist()


def _truth_document(samples: Sequence[Sample], class_count: int, *, with_masks: bool) -> dict[str, Any]:
    images = []
    annotations: list[dict[str, Any]] = []
    for number, sample in zip(number_images(samples), samples, strict=True):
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
            ids = {"id": len(annotations) + 1, "image_id": number}
            annotations.append(ids | dict(zip(columns, row, strict=True)))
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
