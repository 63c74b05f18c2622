"""Ultralytics' NDJSON: a line for the dataset, then a line with YOLO's rows for each image."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from teamdetr.console import some_of
from teamdetr.detection.core.skeleton import MOST_POINTS, numbered
from teamdetr.detection.data.annotations import (
    Annotation,
    Entry,
    Found,
    RawDataset,
    number_classes,
    to_number,
)
from teamdetr.detection.data.formats import skeletons
from teamdetr.detection.data.formats.listings import json_lines
from teamdetr.detection.data.formats.yolo.config import YoloConfig, names_by_index
from teamdetr.detection.data.formats.yolo.labels import to_box
from teamdetr.detection.data.paths import SPLIT_WORDS, Finder, Tree, opening_of, relative_name
from teamdetr.errors import InputError

_KINDS_OF_ROW = ("segments", "obb", "pose", "boxes", "bboxes")  # the first that an image has is used


def _is_ndjson(file: Path) -> bool:
    suffix = file.suffix.lower()
    return suffix == ".ndjson" or (suffix == ".jsonl" and b'"class_names"' in opening_of(file))


def find(tree: Tree) -> Found | None:
    files = list(filter(_is_ndjson, tree.with_suffix(".ndjson", ".jsonl")))
    return Found(files[0], lambda: _read(files, tree)) if files else None


def read_file(file: Path) -> RawDataset | None:
    return _read([file], Tree(file.parent)) if _is_ndjson(file) else None


def _read(files: list[Path], tree: Tree) -> RawDataset:
    if len(files) > 1:
        names = some_of([relative_name(file, tree.root) for file in files])
        raise InputError(f"{tree.root}: holds several NDJSON files: {names}. Pass one of them.")
    (file,), records = files, json_lines(files[0])
    _, header = next(records, ("", {}))
    if not (classes := names_by_index(header.get("class_names"))):
        raise InputError(
            f"{file}: is not Ultralytics' NDJSON, whose first line has the 'class_names'. Export the labels "
            "as COCO, YOLO or Pascal VOC."
        )
    config, finder = YoloConfig(file=file, names=classes), Finder(tree.root, lambda: tree.images)
    warnings: list[str] = []
    config = replace(config, skeleton=skeletons.of_yaml(header, file, warnings))
    splits: dict[str, list[Entry]] = {}
    for place, record in records:
        word = str(record.get("split") or "train")
        if not isinstance(name := record.get("file"), str) or not (split := SPLIT_WORDS.get(word.lower())):
            raise InputError(f"{place}: an image needs a 'file', and a 'split' that is train, val or test.")
        entry = Entry(
            image=finder.find(name, [file.parent / "images" / word, file.parent / word, file.parent], split),
            source=file,
            boxes=_boxes(record.get("annotations"), place, config),
            recorded_size=(to_number(record.get("width")), to_number(record.get("height"))),
            is_normalised=True,
        )
        splits.setdefault(split, []).append(entry)
    named_ids = ((name, index) for index, name in classes.items())
    return RawDataset(
        root=tree.root,
        classes=number_classes(named_ids),
        splits=splits,
        warnings=warnings,
        box_format="cxcywh",
    )


def _boxes(annotations: Any, place: str, config: YoloConfig) -> list[Annotation]:
    fields = annotations if isinstance(annotations, dict) else {}
    kind = next((kind for kind in _KINDS_OF_ROW if fields.get(kind)), "")
    if not isinstance(rows := fields.get(kind), list):
        if any(fields.values()) or (annotations and not fields):
            raise InputError(f"{place}: 'annotations' needs a list of {some_of(_KINDS_OF_ROW)}.")
        return []
    numbers = [list(map(to_number, row)) if isinstance(row, list) else [] for row in rows]
    skeleton = None
    if kind == "pose":
        skeleton = config.skeleton or numbered(min(max((len(numbers[0]) - 5) // 3, 1), MOST_POINTS))
    config = replace(config, is_rotated=kind == "obb", skeleton=skeleton)
    return [to_box(row, place, config) for row in numbers]
