"""KITTI: a text file for each image, whose rows are a class, three numbers, a box's corners and a 3D pose."""

import re
from dataclasses import replace
from pathlib import Path

from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    Annotation,
    Found,
    RawDataset,
    class_name,
    classes_in,
    from_corners,
    to_number,
)
from teamdetr.detection.data.formats.label_files import LIST_WORDS, LabelFiles, Labels
from teamdetr.detection.data.paths import Tree, opening_of
from teamdetr.errors import InputError
from teamdetr.files import read_text

_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?", re.IGNORECASE)
_IGNORED = "DontCare"


def find(tree: Tree) -> Found | None:
    file = next(tree.recognised((".txt",), _is_kitti), None)
    return Found(file, lambda: _read(tree), rank=1.5) if file else None  # above YOLO with a list of classes


def _is_kitti(file: Path) -> bool:
    lines = opening_of(file)[:4096].decode(errors="ignore").splitlines()
    return any(
        len(values) in (14, 15) and not name.endswith(":") for name, values in map(_row, lines[:5]) if name
    )


def _row(line: str) -> tuple[str, list[float]]:
    words = line.strip("\ufeff").split()
    start = len(words)
    while start and len(words) - start < 15 and _NUMBER.fullmatch(words[start - 1]):
        start -= 1
    name = class_name(" ".join(words[:start]))
    return name if re.search(r"[^\W\d_e]", name) else "", list(map(to_number, words[start:]))


def _read(tree: Tree) -> RawDataset:
    folders = {file.parent for file in tree.recognised((".txt",), _is_kitti)}
    names = {folder.name for folder in folders}  # a split may have only empty files
    files = [file for file in tree.with_suffix(".txt") if file.parent.name in names]
    raw = LabelFiles(tree, files, _parse, "label file").read()
    # The benchmark's test images have no labels, but they have the names of its training images.
    others = {entry.source for split in ("train", "val") for entry in raw.splits.get(split, ())}
    if any(entry.source in others for entry in raw.splits.get("test", ())):
        del raw.splits["test"]
    classes = [name for name in raw.classes if name != _IGNORED]
    for entry in raw.entries:
        regions = [box for box in entry.boxes if box.label == _IGNORED]
        entry.boxes = [box for box in entry.boxes if box.label != _IGNORED]
        entry.boxes += [replace(box, label=name, is_crowd=True) for box in regions for name in classes]
    return replace(raw, classes=classes_in(raw.entries), box_format="xyxy")


def _parse(file: Path) -> Labels | None:
    rows = [_row(line) for line in read_text(file, MAX_LABEL_BYTES).splitlines() if line.strip("\ufeff \t")]
    if rows and not any(name and len(values) >= 7 for name, values in rows):
        if file.stem.lower() in ("classes", "labels", "readme", *LIST_WORDS):
            return None
        raise InputError(f"{file}: has no row of KITTI's form, a class and 14 numbers.")
    return Labels([_to_box(name, values) for name, values in rows])


def _to_box(name: str, values: list[float]) -> Annotation:
    if not name or len(values) not in (7, 14, 15):
        return Annotation()
    box = from_corners(name, *values[3:7])
    return replace(box, score=values[14]) if len(values) == 15 and 0 < values[14] < 1 else box
