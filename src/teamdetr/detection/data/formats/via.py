"""The VGG Image Annotator: its projects, and its exports as JSON or CSV."""

import json
import math
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

from teamdetr.console import some_of
from teamdetr.detection.data.annotations import (
    MAX_COCO_BYTES,
    UNNAMED,
    Annotation,
    around_points,
    is_unfinished,
    label_of,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.geometry import attempt, ellipse, numbers, polygon
from teamdetr.detection.data.formats.listings import Listed, ListingFormat, Reading
from teamdetr.detection.data.formats.tables import records_of
from teamdetr.errors import InputError
from teamdetr.files import read_json

Fields = dict[str, Any]
Regions = dict[str, list[tuple[Fields, Fields]]]  # the shape and the attributes of each, by image

_MARK = re.compile(
    rb'shape_attributes|"_via_(settings|img_metadata)"|"file_attributes"|"fid_list"|"anchor_id"',
    re.IGNORECASE,
)
_CLASS_WORDS = (
    "class",
    "classes",
    "label",
    "labels",
    "category",
    "type",
    "object",
    "objects",
    "name",
    "names",
)
_SHAPES_OF_VERSION_3 = {
    2: ("rect", "x", "y", "width", "height"),
    3: ("circle", "cx", "cy", "r"),
    4: ("ellipse", "cx", "cy", "rx", "ry"),
    6: ("polyline",),
    7: ("polygon",),
    8: ("extremes",),
}


def _parse(file: Path, reading: Reading) -> list[Listed]:
    options: dict[str, Fields] = {}  # what each attribute's values stand for
    if file.suffix.lower() != ".json":
        regions = _from_table(file)
    elif "metadata" in (document := read_json(file, MAX_COCO_BYTES)) and "attribute" in document:
        regions = _from_version_3(document)
        options = {each["aname"]: each.get("options") or {} for each in document["attribute"].values()}
    elif "_via_img_metadata" in document:
        regions = _from_export(document["_via_img_metadata"])
        attributes = document.get("_via_attributes", {}).get("region", {})
        options = {key: each.get("options") or {} for key, each in attributes.items()}
    else:
        regions = _from_export(document)
    key = _class_key(file, [attributes for drawn in regions.values() for _, attributes in drawn])
    images = []
    for name, drawn in regions.items():
        images.append(image := Listed(name))
        for shape, attributes in drawn:
            if not _has_area(shape):
                reading.skipped.append(name)
                continue
            for value in [UNNAMED] if key is None else _values(attributes.get(key)) or [""]:
                described = label_of(options.get(key or "", {}).get(value)) if value.isdecimal() else ""
                image.boxes.append(attempt(_to_box, described or value, shape))
    # It lists every image that was loaded, whether or not anyone looked at it.
    empty = [image for image in images if not regions[image.name]]
    for image in empty:
        image.awaits_labels = is_unfinished(len(empty), len(images))
    return images


def _each(collection: Any) -> Any:
    """Version 1 has numbered keys where version 2 has a list."""
    return collection.values() if isinstance(collection, dict) else collection


def _from_export(images: Any) -> Regions:
    regions: Regions = defaultdict(list)
    for image in _each(images):
        drawn = filter(None, _each(image.get("regions") or ()))
        regions[image["filename"]] += [
            (r["shape_attributes"], r.get("region_attributes") or {}) for r in drawn
        ]
    return regions


def _from_table(file: Path) -> Regions:
    regions: Regions = defaultdict(list)
    for row in records_of(file, "region_shape_attributes"):
        shape = json.loads(row["region_shape_attributes"] or "{}")
        attributes = json.loads(row["region_attributes"] or "{}")
        regions[row["filename"]] += [(shape, attributes)] if shape else []
    return regions


def _from_version_3(project: Fields) -> Regions:
    regions: Regions = {file["fname"]: [] for file in project["file"].values()}
    for region in project["metadata"].values():
        if region.get("xy"):
            kind, *values = region["xy"]
            name, *keys = _SHAPES_OF_VERSION_3.get(int(to_number(kind)), ("point",))
            shape = {"name": name, "all_points_x": values[::2], "all_points_y": values[1::2]}
            attributes = {project["attribute"][key]["aname"]: value for key, value in region["av"].items()}
            file_id = project["view"][label_of(region["vid"])]["fid_list"][0]
            drawn = regions[project["file"][label_of(file_id)]["fname"]]
            drawn.append((shape | dict(zip(keys, values, strict=False)), attributes))
    return regions


def _values(written: Any) -> list[str]:
    """A text, or the check boxes that are ticked."""
    is_boxes = isinstance(written, dict)
    values = [key for key, is_on in written.items() if to_flag(is_on)] if is_boxes else [written]
    return list(filter(None, map(label_of, values)))


def _class_key(file: Path, attributes: list[Fields]) -> str | None:
    """VIA has no classes, only attributes that the user names."""
    keys = sorted({key for each in attributes for key, value in each.items() if _values(value)})
    usual = [key for word in _CLASS_WORDS for key in keys if key.strip().lower() == word]
    usual += [key for key in keys if re.search("class|label|categor", key.lower())]
    if len(keys) > 1 and not usual:
        raise InputError(
            f"{file}: cannot tell which attribute is the class: {some_of(keys)}. "
            "In VIA, rename that one to 'class'."
        )
    return next(iter(usual or keys), None)


def _points(shape: Fields) -> list[tuple[float, float]]:
    pairs = zip(shape["all_points_x"], shape["all_points_y"], strict=True)
    return [(to_number(x), to_number(y)) for x, y in pairs]


def _has_area(shape: Fields) -> bool:
    if shape.get("name") != "polyline":
        return shape.get("name") not in ("point", "line")
    points = _points(shape)  # one that ends where it began is an outline
    reach = max((math.dist(points[0], point) for point in points), default=0)
    return len(points) > 3 and math.dist(points[0], points[-1]) < 0.2 * reach


def _to_box(label: str, shape: Fields) -> Annotation:
    x, y = numbers(shape, "cx", "cy")
    match shape["name"]:
        case "rect":
            x, y, width, height = numbers(shape, "x", "y", "width", "height")
            return around_points(label, [x, y, x + width, y + height])
        case "circle":
            return ellipse(label, x, y, *numbers(shape, "r", "r"))
        case "ellipse":
            x_radius, y_radius = numbers(shape, "rx", "ry")
            return ellipse(label, x, y, x_radius, y_radius, math.degrees(to_number(shape.get("theta") or 0)))
        case "extremes":
            return around_points(label, [value for point in _points(shape) for value in point])
    return polygon(label, _points(shape))


VIA = ListingFormat("VIA", (".json", ".csv"), _MARK.search, _parse)
