"""Writing LabelMe's JSON files, each beside its image. The shapes of one object share a group."""

import math
from typing import Any

from teamdetr.detection.core.columns.keypoints import HIDDEN
from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset, corners_of, has_own_mask
from teamdetr.detection.data.outlines import to_polygons
from teamdetr.files import write_json

Json = dict[str, Any]


def write(raw: RawDataset) -> None:
    for entry in raw.entries:
        width, height = map(int, entry.recorded_size)
        document: Json = {
            "version": "5.5.0",
            "flags": {},
            "shapes": [
                shape for group, box in enumerate(entry.boxes) for shape in _shapes(box, group, entry)
            ],
            "imagePath": entry.source.name,
            "imageData": None,
            "imageHeight": height,
            "imageWidth": width,
        }
        write_json(entry.source.with_suffix(".json"), document)


def _shapes(box: Annotation, group: int, entry: Entry) -> list[Json]:
    corners = corners_of(box).round(3).tolist()
    is_rotated = "rotated" in box.columns
    kind = "oriented_rectangle" if is_rotated else "rectangle"
    shapes = [_shape(box.label, kind, corners if is_rotated else corners[::2], group)]
    if box.is_crowd:
        shapes[0]["difficult"] = True
    if not math.isnan(box.score):
        shapes[0]["score"] = box.score
    if has_own_mask(box):
        polygons = to_polygons(box.mask, *map(int, entry.recorded_size))
        shapes += [_shape(box.label, "polygon", polygon.round(3).tolist(), group) for polygon in polygons]
    if pose := box.columns.get("keypoints"):
        for name, (x, y, visibility) in zip(pose.skeleton.names, pose.points, strict=True):
            if visibility:
                flags = {"occluded": visibility == HIDDEN}
                shapes.append(_shape(name, "point", [[x, y]], group) | {"flags": flags})
    return shapes


def _shape(label: str, kind: str, points: list[list[float]], group: int) -> Json:
    return {"label": label, "points": points, "group_id": group, "shape_type": kind, "flags": {}}
