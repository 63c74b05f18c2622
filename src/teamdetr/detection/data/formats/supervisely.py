"""Supervisely: a folder of images and a folder of JSON files for each dataset of a project."""

import base64
import re
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from teamdetr.detection.core.masks import Mask
from teamdetr.detection.data.annotations import (
    MAX_LIST_BYTES,
    Annotation,
    Found,
    RawDataset,
    around_points,
    label_of,
    to_number,
)
from teamdetr.detection.data.formats.geometry import attempt, numbers, polygon
from teamdetr.detection.data.formats.label_files import LabelFiles, Labels
from teamdetr.detection.data.formats.mask_pictures import read_values
from teamdetr.detection.data.outlines import Layer, inflated
from teamdetr.detection.data.paths import Tree, opening_of
from teamdetr.errors import InputError
from teamdetr.files import read_json

_WITH_AREA = ("", "rectangle", "polygon", "bitmap", "alpha_mask")  # early exports name no kind


def is_supervisely(file: Path) -> bool:
    opening = opening_of(file) if file.suffix.lower() == ".json" else b""
    has_mark = re.search(rb'"classTitle"|"size"\s*:\s*\{', opening)
    return bool(has_mark and re.search(rb'"objects"\s*:\s*\[', opening))


def find(tree: Tree) -> Found | None:
    file = next(tree.recognised((".json",), is_supervisely), None)
    return Found(file, lambda: _read(tree)) if file else None


def read_file(file: Path) -> RawDataset | None:
    root = file.parent.parent if file.parent.name == "ann" else file.parent
    return _read(Tree(root), file) if is_supervisely(file) else None


def _read(tree: Tree, file: Path | None = None) -> RawDataset:
    files = [file for file in tree.with_suffix(".json") if file.parent.name not in ("meta", "img_info")]
    return LabelFiles(tree, files, _parse, "JSON file").read(file)


def _parse(file: Path) -> Labels | None:
    document = read_json(file, MAX_LIST_BYTES)
    if not isinstance(document, dict) or "objects" not in document or file.name == "key_id_map.json":
        return None
    objects, size = document["objects"], document.get("size")
    if not isinstance(objects, list) or not all(isinstance(each, dict) for each in objects):
        raise InputError(f"{file}: 'objects' is not a list of Supervisely's objects.")
    if any(each.get("geometryType") == "oriented_bbox" for each in objects):  # degrees or radians, by release
        raise InputError(f"{file}: has an oriented box, whose angle has no stated unit. Make it a polygon.")
    kept = [each for each in objects if label_of(each.get("geometryType")).lower() in _WITH_AREA]
    boxes = [attempt(_to_box, label_of(each.get("classTitle")), each) for each in kept]
    width, height = numbers(size if isinstance(size, dict) else {}, "width", "height")
    return Labels(boxes, "", width, height, len(objects) - len(kept))


def _to_box(label: str, figure: dict[str, Any]) -> Annotation:
    if bitmap := figure.get("bitmap"):
        left, top = map(to_number, bitmap["origin"])
        width, height = struct.unpack(">II", _picture(bitmap["data"])[16:24].rjust(8, b"\0"))
        box = Annotation(label=label, x=left, y=top, width=width, height=height)
        return box.with_mask(partial(_from_bitmap, bitmap["data"], left, top))
    outline, holes = figure["points"]["exterior"], figure["points"].get("interior")
    if len(outline) == 2:  # a rectangle, by its first and its last pixel
        box = around_points(label, [to_number(value) for point in outline for value in point])
        return replace(box, width=box.width + 1, height=box.height + 1)
    box = polygon(label, outline)
    cuts = [Layer([hole], is_hole=True) for hole in holes or ()]
    return box.with_mask((Layer(box.mask), *cuts)) if cuts else box


def _picture(data: str) -> bytes:
    """A PNG file, which most exports compress once more."""
    packed = base64.b64decode(data)
    return packed if packed.startswith(b"\x89PNG") else inflated(packed)


def _from_bitmap(data: str, left: float, top: float) -> Mask:
    return Mask.from_patch(read_values(_picture(data)).values > 0, left, top)
