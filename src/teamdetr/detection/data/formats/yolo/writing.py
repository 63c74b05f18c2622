"""Writing YOLO's label files. Ultralytics takes one kind of row in a dataset, which it calls the task."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from teamdetr.console import count_of, log
from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset, corners_of, has_own_mask
from teamdetr.detection.data.formats import skeletons
from teamdetr.detection.data.outlines import to_one_polygon
from teamdetr.detection.data.paths import SPLITS
from teamdetr.files import write_text
from teamdetr.yaml_files import format_yaml

Task = Literal["detect", "obb", "pose"]  # "detect" has boxes or, in an image with masks, polygons


def write(raw: RawDataset) -> None:
    """Ultralytics needs both a train and a val key."""
    task = task_of(raw.entries)
    for split, entries in raw.splits.items():
        folder = raw.root / "labels" / split
        folder.mkdir(parents=True)
        for entry in entries:
            file = (folder / entry.image.written).with_suffix(".txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(label_text(entry, raw.classes, task), encoding="utf-8")
    first = min(raw.splits, key=SPLITS.index, default="train")
    folders = {"train": first, "val": first} | {split: split for split in raw.splits}
    config: dict[str, Any] = {key: f"images/{split}" for key, split in folders.items()}
    config["names"] = dict(enumerate(raw.classes))
    if task == "obb":
        config["task"] = task
    elif task == "pose":
        config |= skeletons.to_yaml(raw.layouts["keypoints"], len(raw.classes))
    write_text(raw.root / "data.yaml", format_yaml(config))


def task_of(entries: Iterable[Entry]) -> Task:
    """Masks come first, then keypoints. Beside masks, a rotated box is written as a polygon."""
    boxes = [box for entry in entries for box in entry.boxes if not box.is_crowd]
    poses = [box.columns["keypoints"] for box in boxes if "keypoints" in box.columns]
    with_points = sum(any(visibility for _, _, visibility in pose.points) for pose in poses)
    rotated = sum("rotated" in box.columns for box in boxes)
    if any(map(has_own_mask, boxes)):
        if with_points:
            log.warning(
                f"A YOLO row has a mask or keypoints, so it loses the keypoints of "
                f"{count_of(with_points, 'object')}. `data convert --no-masks` writes those instead."
            )
        return "detect"
    if poses and rotated:
        log.warning(
            f"A YOLO row with keypoints has an upright box, so it loses the rotated box of "
            f"{count_of(rotated, 'object')}. COCO holds both."
        )
    return "pose" if poses else "obb" if rotated else "detect"


def task_read(earlier: RawDataset) -> Task:
    """That of a YOLO dataset which was read."""
    if "keypoints" in earlier.layouts:
        return "pose"
    is_rotated = any("rotated" in box.columns for entry in earlier.entries for box in entry.boxes)
    return "obb" if is_rotated else "detect"


def label_text(entry: Entry, classes: Mapping[str, int], task: Task, has_visibility: bool = True) -> str:
    """An image's label file."""
    boxes = [box for box in entry.boxes if not box.is_crowd]
    has_polygons = task == "detect" and any(box.mask or "rotated" in box.columns for box in boxes)
    rows = []
    for box in boxes:
        if task == "obb":
            numbers = corners_of(box) / entry.recorded_size
        else:
            numbers = (_outline(box, entry) if has_polygons else _centre_and_size(box)) / entry.recorded_size
            numbers = numbers.clip(0, 1)
        cells = [str(classes[box.label]), *(f"{number:.7f}" for number in numbers.flat)]
        for x, y, visibility in box.columns["keypoints"].points if task == "pose" else ():
            cells += [f"{share:.7f}" for share in np.divide((x, y), entry.recorded_size)]
            cells += [str(visibility)] if has_visibility else []
        rows.append(" ".join(cells) + "\n")
    return "".join(rows)


def _centre_and_size(box: Annotation) -> NDArray[np.float64]:
    corner, size = np.reshape(box.xywh, (2, 2))
    return np.stack([corner + size / 2, size])


def _outline(box: Annotation, entry: Entry) -> NDArray[np.float64]:
    polygon = box.mask and to_one_polygon(box.mask, *map(int, entry.recorded_size))
    return corners_of(box) if polygon is None else polygon
