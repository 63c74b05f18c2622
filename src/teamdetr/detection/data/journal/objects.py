"""Objects as the journal has them: a "label", a "box" by its corners, and whatever columns they have."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.columns import COLUMNS, shape_columns
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Mask
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.journal.corrections import Json

_ROUNDING = 1.0  # pixels by which another tool may move a box that it only saves again
_SAME_OBJECT = 0.5  # IoU


def rows_of(objects: Instances, names: Sequence[str]) -> list[Json]:
    """``names`` has each object's class."""
    boxes = objects.boxes_xyxy.astype(np.float64).round(3).tolist()
    rows: list[Json] = [{"label": name, "box": box} for name, box in zip(names, boxes, strict=True)]
    columns: dict[str, list[Any]] = {}
    if objects.scores is not None:
        columns["score"] = [
            round(score, 4) if math.isfinite(score) else None for score in objects.scores.tolist()
        ]
    for name, values in objects.columns.items():
        if name == "masks":  # polygons stay polygons, so that their vertices can be edited
            size = objects.width, objects.height
            columns["segmentation"] = [mask and segmentation_of(mask, size) for mask in values.items]
        else:
            columns |= COLUMNS[name].to_journal(values)
    for key, values in columns.items():
        for row, value in zip(rows, values, strict=True):
            if value is not None:
                row[key] = value
    return rows


def segmentation_of(mask: Mask, size: Sequence[int]) -> Any:
    polygons = mask.polygons
    return mask.rle(*size) if polygons is None else [points.round(3).ravel().tolist() for points in polygons]


def mask_of(segmentation: Any) -> Mask:
    return Mask.from_rle(segmentation) if isinstance(segmentation, dict) else Mask.from_polygons(segmentation)


def boxes_of(rows: Sequence[Json]) -> NDArray[np.float64]:
    return np.array([row["box"] for row in rows], np.float64).reshape(-1, 4)


def overlaps(rows: Sequence[Json], others: Sequence[Json]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """For each pair, the IoU and whether the classes are the same."""
    labels = np.array([row["label"] for row in rows], str)
    other_labels = np.array([row["label"] for row in others], str)
    return pairwise_iou(to_xywh(boxes_of(rows)), to_xywh(boxes_of(others))), labels[:, None] == other_labels


def outline_of(row: Json, size: Sequence[int]) -> Json:
    """Enough of an object to tell later whether it was edited. A mask is known by its area."""
    brief = {key: value for key, value in row.items() if key not in ("key", "segmentation")}
    if segmentation := row.get("segmentation"):
        brief["area"] = int(mask_of(segmentation).crop(*size)[2].sum())
    return brief


def merged(
    corrected: Mapping[str, Json], base: Sequence[Json], files: Sequence[Json], size: Sequence[int]
) -> dict[str, Json]:
    """A three-way merge: the ``corrected`` objects, with what turned ``base`` into today's label ``files``.

    Where both sides changed the same thing, the files stand, since theirs is the later change.
    """
    objects = dict(corrected)
    gone = list(base)
    added = []
    for row in files:
        twins = [old for old in gone if _has_same_box(old, row)]
        if not twins:
            added.append(row)
            continue
        old = max(twins, key=lambda old: old["label"] == row["label"])
        gone.remove(old)
        if (changes := _changes(old, row, size)) and (key := _likest(objects, old)):
            for column in shape_columns().values():
                if changes.get(column.key) and not _has_same_box(objects[key], row):
                    changes[column.key] = column.edited(row, objects[key]["box"])
            objects[key] = _updated(objects[key], changes)

    for old in gone:
        key = _likest(objects, old)
        if key and _has_same_box(objects[key], old):
            del objects[key]
    kept = [row for row in files if row not in added]
    for number, row in enumerate(added):
        # It replaces the user's version of itself, but not a neighbour that the files still have too.
        own = {key: mine for key, mine in objects.items() if key in corrected and mine is corrected[key]}
        key = _likest({key: mine for key, mine in own.items() if not _is_among(mine, kept)}, row)
        if not key or not (objects[key]["label"] == row["label"] or _has_same_box(objects[key], row)):
            key = f"x{number}-{'-'.join(f'{value:.0f}' for value in row['box'])}"
        objects[key] = row
    return objects


def is_same(base: Sequence[Json], files: Sequence[Json], size: Sequence[int]) -> bool:
    """Whether the label files say what they said, in whatever order and notation."""
    return len(base) == len(files) and all(
        any(_has_same_box(old, row) and not _changes(old, row, size) for old in base) for row in files
    )


def without_shapes(rows: Sequence[Json]) -> list[Json]:
    """As version 0.1 read them from the label files."""
    keys = tuple(column.key for column in shape_columns().values())
    return [{key: value for key, value in row.items() if not key.startswith(keys)} for row in rows]


def _has_same_box(one: Json, other: Json) -> bool:
    return all(abs(a - b) < _ROUNDING for a, b in zip(one["box"], other["box"], strict=True))


def _is_among(row: Json, others: Sequence[Json]) -> bool:
    return any(_has_same_box(row, other) for other in others)


def _changes(old: Json, row: Json, size: Sequence[int]) -> Json:
    """What an object with the same box has gained or, where the value is None, lost."""
    new = outline_of(row, size)
    changes = {key: new.get(key) for key in (old.keys() | new.keys()) if old.get(key) != new.get(key)}
    if "area" in changes and not math.isclose(old.get("area", 0), new.get("area", 0), rel_tol=0.01):
        changes |= {"segmentation": row.get("segmentation"), "mask": None}
    return {key: value for key, value in changes.items() if key not in ("box", "score", "area")}


def _updated(row: Json, changes: Json) -> Json:
    return {key: value for key, value in (row | changes).items() if value is not None}


def _likest(objects: Mapping[str, Json], row: Json) -> str | None:
    """The key of the object that stands for the same thing in the picture, if one does."""
    if not objects:
        return None
    iou, is_alike = overlaps([row], list(objects.values()))
    best = int(np.where(iou > _SAME_OBJECT, iou + 0.01 * is_alike, 0).argmax())
    return list(objects)[best] if iou[0, best] > _SAME_OBJECT else None
