"""YOLO datasets, as Ultralytics, Roboflow, Darknet, CVAT, Label Studio and labelImg lay them out."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.data.annotations import Annotation, Entry, Found, RawDataset
from teamdetr.detection.data.formats.dota import label_folders
from teamdetr.detection.data.formats.yolo.config import find_names_file, find_yaml, is_names_file
from teamdetr.detection.data.formats.yolo.labels import is_label_file, label_names
from teamdetr.detection.data.formats.yolo.splits import read_yolo
from teamdetr.detection.data.outlines import to_one_polygon
from teamdetr.detection.data.paths import SPLITS, Tree, fold
from teamdetr.files import write_text
from teamdetr.yaml_files import format_yaml


def find(tree: Tree) -> Found | None:
    yaml_file = find_yaml(tree)
    if not (file := yaml_file or (any(map(is_label_file, tree.files)) and find_names_file(tree))):
        return None
    # A YAML file may point to labels elsewhere, and some exports add one to DOTA's labels.
    is_last_resort = not has_labels(tree) or set(label_folders(tree).values()) == {True}
    rank = 0 if is_last_resort else 2 if yaml_file else 1
    return Found(file, lambda: read_yolo(file, tree), rank)


def has_labels(tree: Tree) -> bool:
    files = [file for file in tree.with_suffix(".txt") if is_label_file(file)]
    stems = {fold(image.stem) for image in tree.images} if files else set()
    return any(label_names(file) & stems for file in files)


def read_file(file: Path) -> RawDataset | None:
    if is_names_file(file):
        is_among_labels = file.parent.name.lower() in ("labels", "annotations")
        return read_yolo(file, Tree(file.parent.parent if is_among_labels else file.parent))
    tree, suffix = Tree(file.parent), file.suffix.lower()
    config_file = file if suffix in (".yaml", ".yml") else suffix == ".data" and find_names_file(tree)
    return read_yolo(config_file, tree) if config_file else None


def write(raw: RawDataset) -> None:
    """Ultralytics takes either boxes or polygons in a file, and needs both a train and a val key."""
    for split, entries in raw.splits.items():
        folder = raw.root / "labels" / split
        folder.mkdir(parents=True)
        for entry in entries:
            file = (folder / entry.image.written).with_suffix(".txt")
            file.parent.mkdir(parents=True, exist_ok=True)
            has_masks = any(box.mask for box in entry.boxes if not box.is_crowd)
            file.write_text(label_text(entry, raw.classes, has_masks), encoding="utf-8")
    first = min(raw.splits, key=SPLITS.index, default="train")
    folders = {"train": first, "val": first} | {split: split for split in raw.splits}
    config = {key: f"images/{split}" for key, split in folders.items()}
    write_text(raw.root / "data.yaml", format_yaml(config | {"names": dict(enumerate(raw.classes))}))


def label_text(entry: Entry, classes: Mapping[str, int], as_polygons: bool) -> str:
    """An image's label file."""
    rows = []
    for box in (box for box in entry.boxes if not box.is_crowd):
        shares = (_points(box, entry, as_polygons) / entry.recorded_size).clip(0, 1)
        rows.append(f"{classes[box.label]} {' '.join(f'{share:.7f}' for share in shares.flat)}\n")
    return "".join(rows)


def _points(box: Annotation, entry: Entry, as_polygon: bool) -> NDArray[np.float64]:
    """The box's centre and size, or else its mask's outline or its corners."""
    corner, size = np.reshape(box.xywh, (2, 2))
    if not as_polygon:
        return np.stack([corner + size / 2, size])
    polygon = box.mask and to_one_polygon(box.mask, *map(int, entry.recorded_size))
    return corner + size * [(0, 0), (1, 0), (1, 1), (0, 1)] if polygon is None else polygon
