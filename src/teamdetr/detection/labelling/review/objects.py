"""One object as JSON: a "label", a "box" and perhaps a "score", "iscrowd" and a "mask".

A mask is COCO's "segmentation" together with the "box" that it was made for. It is stretched from there
to the object's box only when it is saved, so that no number of edits wears its outline down.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.errors import InputError

Size = tuple[int, int]  # width and height


def to_json(objects: Instances, names: Sequence[str]) -> list[Json]:
    """``names`` has each object's class."""
    size = objects.width, objects.height
    boxes = objects.boxes_xyxy.astype(np.float64).round(3).tolist()
    rows: list[Json] = [{"label": name, "box": box} for name, box in zip(names, boxes, strict=True)]
    for row, score in zip(rows, () if objects.scores is None else objects.scores.tolist(), strict=False):
        if math.isfinite(score):
            row["score"] = round(score, 4)
    for row, mask in zip(rows, objects.masks.items if objects.masks else (), strict=False):
        if mask:
            row["mask"] = {"segmentation": segmentation_of(mask, size), "box": row["box"]}
    return rows


def to_instances(rows: Sequence[Json], classes: Sequence[str], size: Size) -> Instances:
    masks = tuple(_placed_mask(row) if "mask" in row else None for row in rows)
    return Instances(
        boxes_xyxy=_boxes(rows),
        labels=np.array([classes.index(row["label"]) for row in rows], np.int64),
        masks=Masks(masks, *size) if any(masks) else None,
        width=size[0],
        height=size[1],
    )


def to_journal(key: str, row: Json, size: Size) -> Json:
    """With the mask where its box now is, as readers of the journal expect."""
    saved = {"id": key, **row}
    if (mask := row.get("mask")) and mask["box"] == row["box"]:
        saved["segmentation"] = saved.pop("mask")["segmentation"]
    elif mask:
        saved["segmentation"] = segmentation_of(_placed_mask(row), size)
    return saved


def from_journal(saved: Sequence[Json]) -> dict[str, Json]:
    rows = {}
    for number, row in enumerate(map(dict, saved)):
        if segmentation := row.pop("segmentation", None):
            row.setdefault("mask", {"segmentation": segmentation, "box": row["box"]})
        rows[row.pop("id", f"j{number}")] = row
    return rows


def segmentation_of(mask: Mask, size: Size) -> Any:
    polygons = mask.polygons
    return mask.rle(*size) if polygons is None else [points.ravel().tolist() for points in polygons]


def checked(row: Json, size: Size) -> Json:
    """An object from the page, as a label of the user's. Fields that mean nothing here are kept."""
    row = {key: value for key, value in row.items() if key not in ("id", "score", "segmentation")}
    if not isinstance(row.get("label"), str):
        raise InputError("An object needs a label, the name of its class.")
    check_box(row.get("box"), size)
    match row.get("mask"):
        case None:
            row.pop("mask", None)
        case {"segmentation": segmentation, "box": box} if _is_segmentation(segmentation, size):
            check_box(box, size)
        case _:
            raise InputError(
                "A mask is COCO's polygons or compressed RLE, with the box that it was made for."
            )
    return row


def check_box(box: Any, size: Size) -> None:
    width, height = np.add(size, 0.01)  # boxes are rounded
    if not (
        _is_numbers(box)
        and len(box) == 4
        and 0 <= box[0] < box[2] <= width
        and 0 <= box[1] < box[3] <= height
    ):
        raise InputError(
            f"A box is x1, y1, x2, y2 inside the image of {size[0]} x {size[1]} pixels; got {box}."
        )


def overlaps(rows: Sequence[Json], others: Sequence[Json]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For each pair, the IoU and whether the classes are the same."""
    labels, other_labels = (np.array([row["label"] for row in side], str) for side in (rows, others))
    return pairwise_iou(to_xywh(_boxes(rows)), to_xywh(_boxes(others))), labels[:, None] == other_labels


def _boxes(rows: Sequence[Json]) -> NDArray[np.float64]:
    return np.array([row["box"] for row in rows], np.float64).reshape(-1, 4)


def _placed_mask(row: Json) -> Mask:
    source = row["mask"]["segmentation"]
    mask = Mask.from_rle(source) if isinstance(source, dict) else Mask.from_polygons(source)
    (low, high), (new_low, new_high) = np.reshape([row["mask"]["box"], row["box"]], (2, 2, 2))
    scale = (new_high - new_low) / (high - low)
    return mask.moved(scale, new_low - low * scale)


def _is_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(value) in (int, float) and abs(value) < 1e9 for value in values
    )


def _is_segmentation(segmentation: Any, size: Size) -> bool:
    match segmentation:
        case {"size": [height, width], "counts": str(counts)}:
            return (width, height) == size and re.fullmatch("[0-o]+", counts) is not None
        case [_, *_]:
            return all(_is_numbers(p) and len(p) >= 6 and len(p) % 2 == 0 for p in segmentation)
    return False
