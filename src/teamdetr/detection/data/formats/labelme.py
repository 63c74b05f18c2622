"""LabelMe and the tools after it, such as X-AnyLabeling: a JSON file of shapes for each image."""

import base64
import math
import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import count_of, some_of
from teamdetr.detection.core.masks import Mask
from teamdetr.detection.data.annotations import (
    Annotation,
    Found,
    RawDataset,
    around_points,
    class_name,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.label_files import LabelFiles, Labels
from teamdetr.detection.data.paths import Tree, opening_of
from teamdetr.errors import InputError
from teamdetr.files import read_json
from teamdetr.imaging.images import load_image

MAX_LABELME_BYTES = 256 * 2**20  # a file may hold its image too

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NO_CLASS = ("__ignore__", "_background_")
_CIRCLE = np.exp(1j * np.linspace(0, math.tau, 64, endpoint=False))


def is_labelme(file: Path) -> bool:
    return bool(re.search(rb'"(shapes"\s*:\s*\[|imagePath")', opening_of(file)))


def find(tree: Tree) -> Found | None:
    file = next(filter(is_labelme, tree.with_suffix(".json")), None)
    return Found(file, lambda: _read(tree)) if file else None


def read_file(file: Path) -> RawDataset | None:
    return _read(Tree(file.parent), file) if file.suffix.lower() == ".json" else None


def _read(tree: Tree, file: Path | None = None) -> RawDataset:
    skipped: list[str] = []
    reader = LabelFiles(tree, tree.with_suffix(".json"), partial(_parse, skipped=skipped), "JSON file")
    raw = reader.read_file(file) if file else reader.read_folder()
    if skipped:
        names = some_of(list(dict.fromkeys(skipped)))
        raw.warnings.append(
            f"Points and lines are no objects; skipped {count_of(len(skipped), 'shape')}: {names}."
        )
    return raw


def _parse(file: Path, skipped: list[str]) -> Labels | None:
    document = read_json(file, MAX_LABELME_BYTES)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    shapes = document["shapes"]
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise InputError(f"{file}: 'shapes' is not a list of LabelMe's shapes.")
    objects = defaultdict(list)  # the shapes of one label and group are the parts of one object
    for number, shape in enumerate(shapes):
        label, group = shape.get("label"), shape.get("group_id")
        name = class_name(str(label)) if isinstance(label, str | int) else ""
        if shape.get("shape_type") in _WITHOUT_AREA:
            skipped.append(file.name)
        elif name not in _NO_CLASS:
            box = _to_box(name, shape) if name else Annotation()
            is_part = group is not None and isinstance(box.mask, list)
            objects[(name, str(group)) if is_part else number].append(box)
    boxes = [parts[0] if len(parts) == 1 else _joined(parts) for parts in objects.values()]
    image = document.get("imagePath")
    return Labels(
        boxes, image if isinstance(image, str) else "", *map(document.get, ("imageWidth", "imageHeight"))
    )


def _to_box(name: str, shape: dict[str, Any]) -> Annotation:
    try:
        points = [to_number(value) for x, y in shape["points"] for value in (x, y)]
    except (TypeError, ValueError, KeyError):
        return Annotation(label=name)
    kind = shape.get("shape_type") or "polygon"
    if kind == "circle" and len(points) == 4 and math.isfinite(sum(points) * 4):  # a centre and a point on it
        rim = complex(*points[:2]) + math.dist(points[:2], points[2:]) * _CIRCLE
        points = np.column_stack([rim.real, rim.imag]).ravel().tolist()
    box = around_points(name, points)  # a rectangle may be drawn from any corner
    if math.isnan(box.x):
        return box
    if kind == "mask":  # a picture of the box, whose last row and column the points include
        box = replace(box, width=box.width + 1, height=box.height + 1)
        box = box.with_mask(partial(_from_picture, shape.get("mask"), box))
    elif kind in ("polygon", "circle"):
        box = box.with_mask([np.array(points)])
    return replace(box, is_crowd=to_flag(shape.get("difficult")), score=to_number(shape.get("score")))


def _joined(parts: list[Annotation]) -> Annotation:
    polygons = [part.mask[0] for part in parts]
    around = around_points(parts[0].label, np.concatenate(polygons).tolist())
    return replace(around, is_crowd=parts[0].is_crowd, score=parts[0].score).with_mask(polygons)


def _from_picture(encoded: Any, box: Annotation) -> Mask:
    pixels = np.asarray(load_image(base64.b64decode(encoded))).max(axis=2) > 0
    return Mask.from_array(pixels, (box.x, box.y, box.x + box.width, box.y + box.height))
