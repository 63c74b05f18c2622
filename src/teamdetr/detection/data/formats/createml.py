"""Apple's Create ML: a JSON list of images, whose boxes are given by centre and size in pixels."""

import re
from pathlib import Path
from typing import Any

from teamdetr.detection.data.annotations import MAX_COCO_BYTES, Annotation, from_centre, label_of
from teamdetr.detection.data.formats.geometry import attempt, numbers
from teamdetr.detection.data.formats.listings import Listed, ListingFormat, Reading
from teamdetr.files import read_json


def _recognises(opening: bytes) -> bool:
    has_image = re.search(rb'"(image|imagefilename|imageFilename)"\s*:\s*"', opening)
    has_boxes = re.search(rb'"coordinates"\s*:\s*\{|"annotations?"\s*:\s*\[\s*\]', opening)
    return bool(has_image and has_boxes and not re.search(rb'"(data|categories)"\s*:', opening))


def _parse(file: Path, reading: Reading) -> list[Listed]:
    document = read_json(file, MAX_COCO_BYTES)
    images = []
    for record in document if isinstance(document, list) else [document]:
        name = record.get("imagefilename") or record.get("imageFilename") or record["image"]
        objects = record.get("annotations") or record.get("annotation") or ()
        images.append(Listed(name, [attempt(_to_box, label_of(each.get("label")), each) for each in objects]))
    return images


def _to_box(label: str, record: dict[str, Any]) -> Annotation:
    return from_centre(label, *numbers(record["coordinates"], "x", "y", "width", "height"))


CREATE_ML = ListingFormat("Create ML", (".json",), _recognises, _parse, box_format="cxcywh")
