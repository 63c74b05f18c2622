"""Writing "CVAT for images 1.1". The shapes of one object share a group."""

import math
from collections.abc import Iterable
from xml.etree.ElementTree import Element, SubElement, indent, tostring

import numpy as np

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns.keypoints import HIDDEN, UNLABELLED
from teamdetr.detection.core.skeleton import Skeleton
from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset, corners_of, has_own_mask
from teamdetr.detection.data.outlines import to_polygons
from teamdetr.files import write_bytes

_SKELETON = "skeleton of keypoints"  # its label; a box of the same group has the class


def write(raw: RawDataset) -> None:
    document = Element("annotations")
    SubElement(document, "version").text = "1.1"
    labels = SubElement(SubElement(SubElement(document, "meta"), "project"), "labels")
    for name in raw.classes:
        _add_label(labels, name=name, type="any")
    if layout := raw.layouts.get("keypoints"):
        skeleton = Skeleton.from_json(layout)
        _add_label(labels, name=_SKELETON, type="skeleton", svg=_picture(skeleton))
        for name in skeleton.names:
            _add_label(labels, name=name, type="points", parent=_SKELETON)
    placed = ((split, entry) for split, entries in raw.splits.items() for entry in entries)
    for number, (split, entry) in enumerate(placed):
        width, height = (str(int(side)) for side in entry.recorded_size)
        about = {"id": str(number), "name": entry.image.written, "subset": split}
        image = SubElement(document, "image", about, width=width, height=height)
        for group, box in enumerate((box for box in entry.boxes if not box.is_crowd), 1):
            _add_object(image, box, group, entry)
    indent(document)
    write_bytes(raw.root / "annotations.xml", tostring(document, "utf-8", xml_declaration=True))


def _add_label(labels: Element, **fields: str) -> None:
    label = SubElement(labels, "label")
    for tag, text in fields.items():
        SubElement(label, tag).text = text
    SubElement(label, "attributes")


def _add_object(image: Element, box: Annotation, group: int, entry: Entry) -> None:
    """CVAT has a rotated box unturned, with its angle. So it must be a true rectangle."""
    common = {"label": box.label, "occluded": "0", "z_order": "0", "group_id": str(group)}
    (centre,), ((u, v),) = quads.axes(quads.rectangles(corners_of(box)[None]))
    half = np.linalg.norm([u, v], axis=1)
    edges = dict(zip(("xtl", "ytl", "xbr", "ybr"), (*(centre - half), *(centre + half)), strict=True))
    if "rotated" in box.columns:
        edges["rotation"] = math.degrees(math.atan2(u[1], u[0])) % 360
    SubElement(image, "box", common | {key: f"{value:.3f}" for key, value in edges.items()})
    if has_own_mask(box):
        for polygon in to_polygons(box.mask, *map(int, entry.recorded_size)):
            SubElement(image, "polygon", common, points=_points(polygon))
    if (pose := box.columns.get("keypoints")) and any(visibility for _, _, visibility in pose.points):
        skeleton = SubElement(image, "skeleton", common, label=_SKELETON)
        for name, (x, y, visibility) in zip(pose.skeleton.names, pose.points, strict=True):
            flags = {
                "outside": str(int(visibility == UNLABELLED)),
                "occluded": str(int(visibility == HIDDEN)),
            }
            SubElement(skeleton, "points", flags, label=name, points=_points([(x, y)]))


def _picture(skeleton: Skeleton) -> str:
    """CVAT keeps a skeleton's edges in the SVG of its template. The points are laid on a circle."""
    angles = np.linspace(0, math.tau, len(skeleton), endpoint=False)
    x, y = ([f"{50 + 40 * wave(angle):.1f}" for angle in angles] for wave in (math.sin, math.cos))
    parts = []
    for a, b in skeleton.edges:
        data = {"data-type": "edge", "data-node-from": str(a + 1), "data-node-to": str(b + 1)}
        parts.append(Element("line", data, x1=x[a], y1=y[a], x2=x[b], y2=y[b]))
    for place, name in enumerate(skeleton.names):
        data = dict.fromkeys(("data-element-id", "data-node-id"), str(place + 1))
        data |= {"data-type": "element node", "data-label-name": name}
        parts.append(Element("circle", data, r="1.5", cx=x[place], cy=y[place]))
    return "".join(tostring(part, "unicode", short_empty_elements=False) for part in parts)


def _points(points: Iterable[Iterable[float]]) -> str:
    return ";".join(f"{x:.3f},{y:.3f}" for x, y in points)
