"""LabelMe and the tools after it, such as X-AnyLabeling: a JSON file of shapes for each image."""

import base64
import math
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from teamdetr.detection.core.columns.keypoints import HIDDEN, SEEN
from teamdetr.detection.core.masks import Mask
from teamdetr.detection.data.annotations import (
    Annotation,
    Found,
    RawDataset,
    around_corners,
    around_points,
    label_of,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.geometry import (
    MALFORMED,
    Shape,
    attempt,
    ellipse,
    numbers,
    objects_of,
    polygon,
)
from teamdetr.detection.data.formats.label_files import LabelFiles, Labels
from teamdetr.detection.data.formats.mask_pictures import read_values
from teamdetr.detection.data.formats.points import Marks, Point, with_points
from teamdetr.detection.data.paths import Tree, opening_of
from teamdetr.errors import InputError
from teamdetr.files import read_json

MAX_LABELME_BYTES = 256 * 2**20  # a file may hold its image too

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_ROTATED = ("oriented_rectangle", "rotation")  # LabelMe's word, and X-AnyLabeling's
_HIDDEN = ("occluded", "hidden", "1")


def is_labelme(file: Path) -> bool:
    return bool(re.search(rb'"(shapes"\s*:\s*\[|imagePath")', opening_of(file)))


def find(tree: Tree) -> Found | None:
    file = next(filter(is_labelme, tree.with_suffix(".json")), None)
    return Found(file, lambda: _read(tree)) if file else None


def read_file(file: Path) -> RawDataset | None:
    is_own = file.suffix.lower() == ".json" and is_labelme(file) and b'"categories"' not in opening_of(file)
    return _read(Tree(file.parent), file) if is_own else None


def _read(tree: Tree, file: Path | None = None) -> RawDataset:
    return LabelFiles(tree, tree.with_suffix(".json"), _parse, "JSON file").read(file)


def _parse(file: Path) -> Labels | None:
    document = read_json(file, MAX_LABELME_BYTES)
    if not isinstance(document, dict) or "shapes" not in document:
        return None
    shapes = document["shapes"]
    if not isinstance(shapes, list) or not all(isinstance(shape, dict) for shape in shapes):
        raise InputError(f"{file}: 'shapes' is not a list of LabelMe's shapes.")
    kept = [shape for shape in shapes if shape.get("shape_type") not in _WITHOUT_AREA]
    drawn = []
    for shape in kept:
        name, group = label_of(shape.get("label")), shape.get("group_id")
        if name != "__ignore__":
            box = attempt(_to_box, name, shape)
            drawn.append(Shape(box, None if group is None else str(group), is_hole=name == "_background_"))
    marks = [mark for shape in shapes if shape.get("shape_type") == "point" and (mark := _to_mark(shape))]
    drawn, unowned = with_points(drawn, marks)
    skipped = len(shapes) - len(kept) - len(marks) + unowned
    width, height = numbers(document, "imageWidth", "imageHeight")
    image = path if isinstance(path := document.get("imagePath"), str) else ""
    return Labels(objects_of(drawn, (width, height)), image, width, height, skipped)


def _to_mark(shape: dict[str, Any]) -> Marks | None:
    """A point's label is the keypoint's name. Tools have several ways to say that it is hidden."""
    with suppress(*MALFORMED):
        ((x, y),) = shape["points"]
        flags = shape.get("flags") or {}
        said = str(shape.get("description") or "").strip().lower()
        is_hidden = said in _HIDDEN or to_flag(shape.get("difficult")) or any(map(flags.get, _HIDDEN))
        point = Point(label_of(shape["label"]), to_number(x), to_number(y), HIDDEN if is_hidden else SEEN)
        group = shape.get("group_id")
        return Marks([point], None if group is None else str(group)) if point.name else None
    return None


def _to_box(name: str, shape: dict[str, Any]) -> Annotation:
    points = [(to_number(x), to_number(y)) for x, y in shape["points"]]
    kind = shape.get("shape_type") or "polygon"
    if kind == "circle" and len(points) == 2:  # a centre and a point on it
        radius = math.dist(*points)
        box = ellipse(name, *points[0], radius, radius)
    elif kind in ("polygon", "circle"):
        box = polygon(name, points)
    elif kind in _ROTATED:
        box = around_corners(name, [value for point in points for value in point])
    else:  # a rectangle may be drawn from any corner
        box = around_points(name, [value for point in points for value in point])
    if kind == "mask":  # a picture of the box, whose last row and column the points include
        box = replace(box, width=box.width + 1, height=box.height + 1)
        box = box.with_mask(partial(_from_picture, shape.get("mask"), box))
    return replace(box, is_crowd=to_flag(shape.get("difficult")), score=to_number(shape.get("score")))


def _from_picture(encoded: Any, box: Annotation) -> Mask:
    return Mask.from_array(read_values(base64.b64decode(encoded)).values > 0, box.xyxy)
