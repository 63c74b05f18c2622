"""CVAT's own XML, for images and for video."""

import math
import re
from collections import defaultdict
from html import unescape
from pathlib import Path
from xml.etree.ElementTree import Element

from teamdetr.detection.core.columns.keypoints import HIDDEN, SEEN, UNLABELLED
from teamdetr.detection.core.skeleton import Skeleton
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
from teamdetr.detection.data.formats.points import Marks, Point, with_points
from teamdetr.detection.data.formats.xml_files import child_of, read_xml, tag_of, text_of

MAX_CVAT_BYTES = 512 * 2**20

_WITH_AREA = ("box", "polygon", "ellipse", "mask")
_WITHOUT_AREA = ("polyline", "points", "cuboid", "skeleton")
_HOLES = ("background", "_background_")
_DATA = re.compile(r'data-([a-z-]{1,20})="([^"]*)"')

Skeletons = dict[str, Skeleton]  # by their labels


def _recognises(opening: bytes) -> bool:
    has_root = re.search(rb"<annotations[\s>]", opening)
    return bool(has_root and re.search(rb"<(meta|image|track)[\s>]", opening))


def _parse(file: Path, reading: Reading) -> list[Listed]:
    document = read_xml(file, MAX_CVAT_BYTES)
    meta = child_of(document, "meta")
    described = [] if meta is None else list(meta.iter())
    labels = [element for element in described if tag_of(element) == "label"]
    skeletons = _skeletons(labels)
    for label in labels:
        name = class_name(text_of(label, "name"))
        if name not in _HOLES and text_of(label, "type") not in (*_WITHOUT_AREA, "tag"):
            reading.classes.append(name)
    images = []
    for image in (element for element in document if tag_of(element) == "image"):
        name = image.attrib["name"]
        width, height = numbers(image, "width", "height")
        boxes = _objects([(shape, shape) for shape in image], (width, height), name, reading, skeletons)
        images.append(Listed(name, boxes, (width, height), image.get("subset", "")))
    return images + _frames(file, document, described, reading, skeletons)


def _skeletons(labels: list[Element]) -> Skeletons:
    """A skeleton's points are labels that name it as their parent. Its edges are in a picture."""
    skeletons = {}
    for label in (label for label in labels if text_of(label, "type") == "skeleton"):
        own = text_of(label, "name")
        names = [class_name(text_of(part, "name")) for part in labels if text_of(part, "parent") == own]
        tags = [dict(_DATA.findall(tag)) for tag in text_of(label, "svg").split("<")]
        nodes = {
            tag.get("node-id"): class_name(unescape(tag["label-name"])) for tag in tags if "label-name" in tag
        }
        ends = [
            (nodes.get(tag["node-from"]), nodes.get(tag.get("node-to"))) for tag in tags if "node-from" in tag
        ]
        places = {name: place for place, name in enumerate(dict.fromkeys(names))}
        edges = tuple((places[a], places[b]) for a, b in ends if a in places and b in places)
        skeletons[class_name(own)] = Skeleton(names=tuple(places), edges=edges)
    return skeletons


def _frames(
    file: Path, document: Element, described: list[Element], reading: Reading, skeletons: Skeletons
) -> list[Listed]:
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
        frames.append(
            Listed(name, _objects(drawn, size, name, reading, skeletons), size, subset, group=video)
        )
    return frames


def _objects(
    drawn: list[tuple[Element, Element]],
    size: tuple[float, float],
    image: str,
    reading: Reading,
    skeletons: Skeletons,
) -> list[Annotation]:
    """Each shape comes with what has its label and group: its track, or itself."""
    shapes = []
    marks = []
    for shape, owner in sorted(drawn, key=lambda pair: to_number(pair[0].get("z_order", 0))):
        label = class_name(owner.get("label", ""))
        group = None if owner.get("group_id") == "0" else owner.get("group_id")
        if tag_of(shape) == "skeleton":
            points = [point for part in shape for point in _points(part, class_name(part.get("label", "")))]
            if any(point.visibility for point in points):  # a track that has left has none
                marks.append(Marks(points, group, label, skeletons.get(label)))
        elif tag_of(shape) == "points":
            marks.append(Marks(_points(shape, label), group))
        elif tag_of(shape) in _WITHOUT_AREA:
            reading.skipped.append(image)
        elif tag_of(shape) in _WITH_AREA:
            is_hole = label in _HOLES and tag_of(shape) != "box"
            shapes.append(Shape(attempt(_to_box, label, shape), group, is_hole))
    shapes, unowned = with_points(shapes, marks)
    reading.skipped += [image] * unowned
    return objects_of(shapes, size)


def _points(shape: Element, name: str) -> list[Point]:
    """Several under one label are numbered."""
    visibility = (
        UNLABELLED if to_flag(shape.get("outside")) else HIDDEN if to_flag(shape.get("occluded")) else SEEN
    )
    places = [place.partition(",") for place in shape.get("points", "").split(";") if place.strip()]
    return [
        Point(f"{name}{number}" if len(places) > 1 else name, to_number(x), to_number(y), visibility)
        for number, (x, _, y) in enumerate(places)
    ]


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
