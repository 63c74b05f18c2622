"""CVAT's own XML, for images and for video."""

import math
import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from teamdetr.detection.data.annotations import (
    Annotation,
    around_rotated,
    class_name,
    from_corners,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.geometry import (
    Shape,
    attempt,
    ellipse,
    from_row_runs,
    numbers,
    objects_of,
    polygon,
)
from teamdetr.detection.data.formats.listings import Listed, ListingFormat, Reading
from teamdetr.detection.data.formats.xml_files import child_of, read_xml, tag_of, text_of

MAX_CVAT_BYTES = 512 * 2**20

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_WITHOUT_AREA = ("polyline", "points", "cuboid", "skeleton")
_HOLES = ("background", "_background_")


def _recognises(opening: bytes) -> bool:
    has_root = re.search(rb"<annotations[\s>]", opening)
    return bool(has_root and re.search(rb"<(meta|image|track)[\s>]", opening))


def _parse(file: Path, reading: Reading) -> list[Listed]:
    document = read_xml(file, MAX_CVAT_BYTES)
    meta = child_of(document, "meta")
    described = [] if meta is None else list(meta.iter())
    for label in (element for element in described if tag_of(element) == "label"):
        name = class_name(text_of(label, "name"))
        if name not in _HOLES and text_of(label, "type") not in (*_WITHOUT_AREA, "tag"):
            reading.classes.append(name)
    images = []
    for image in (element for element in document if tag_of(element) == "image"):
        name = image.attrib["name"]
        width, height = numbers(image, "width", "height")
        boxes = _objects([(shape, shape) for shape in image], (width, height), name, reading)
        images.append(Listed(name, boxes, (width, height), image.get("subset", "")))
    return images + _frames(file, document, described, reading)


def _frames(file: Path, document: Element, described: list[Element], reading: Reading) -> list[Listed]:
    """A track has a shape in each frame that it is seen in, interpolated ones too."""
    shapes: dict[tuple[str, str, int], list[tuple[Element, Element]]] = defaultdict(list)
    for track in (element for element in document if tag_of(element) == "track"):
        for shape in track:
            frame = track.get("task_id", ""), track.get("subset", ""), int(shape.attrib["frame"])
            shapes[frame] += [] if to_flag(shape.get("outside")) else [(shape, track)]
    sizes = {
        (to_number(text_of(size, "width")), to_number(text_of(size, "height")))
        for size in described
        if tag_of(size) == "original_size"
    }
    size = sizes.pop() if len(sizes) == 1 else (math.nan, math.nan)
    frames = []
    for (task, subset, number), drawn in sorted(shapes.items(), key=lambda item: item[0]):
        name = f"frame_{number:06d}"
        video = f"{file.parent.name} {task}".strip()
        frames.append(Listed(name, _objects(drawn, size, name, reading), size, subset, group=video))
    return frames


def _objects(
    drawn: list[tuple[Element, Element]], size: tuple[float, float], image: str, reading: Reading
) -> list[Annotation]:
    """Each shape comes with what has its label and group: its track, or itself."""
    shapes = []
    for shape, owner in sorted(drawn, key=lambda pair: to_number(pair[0].get("z_order", 0))):
        if tag_of(shape) in _WITHOUT_AREA:
            reading.skipped.append(image)
        elif tag_of(shape) in _WITH_AREA:
            label, group = class_name(owner.get("label", "")), owner.get("group_id")
            is_hole = label in _HOLES and tag_of(shape) != "box"
            shapes.append(Shape(attempt(_to_box, label, shape), None if group == "0" else group, is_hole))
    return objects_of(shapes, size)


def _to_box(label: str, shape: Element) -> Annotation:
    degrees = to_number(shape.get("rotation", 0))
    match tag_of(shape):
        case "box":
            return around_rotated(from_corners(label, *numbers(shape, "xtl", "ytl", "xbr", "ybr")), degrees)
        case "ellipse":
            x, y, x_radius, y_radius = numbers(shape, "cx", "cy", "rx", "ry")
            return ellipse(label, x, y, x_radius, y_radius, degrees)
        case "polygon":
            points = shape.attrib["points"].strip("; ").split(";")
            return polygon(label, (point.split(",") for point in points))
    left, top, width, height = numbers(shape, "left", "top", "width", "height")
    runs = [to_number(run) for run in shape.attrib["rle"].strip(", ").split(",")]
    return from_row_runs(label, runs, (int(width), int(height)), left, top)


CVAT = ListingFormat("CVAT", (".xml",), _recognises, _parse)
