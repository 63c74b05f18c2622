"""A Hugging Face image folder: a line of metadata.jsonl for each image, with COCO's boxes."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    UNNAMED,
    Annotation,
    column_keys,
    columns_of_record,
    label_of,
    to_flag,
    to_number,
)
from teamdetr.detection.data.formats.geometry import attempt, numbers
from teamdetr.detection.data.formats.listings import Listed, ListingFormat, Reading, json_lines, name_classes
from teamdetr.detection.data.formats.yolo.config import names_by_index
from teamdetr.errors import InputError
from teamdetr.files import read_text
from teamdetr.yaml_files import parse_yaml

_BOX_KEYS = ("bbox", "bboxes", "boxes")
_CLASS_KEYS = ("category_name", "category", "categories", "label", "labels", "category_id", "class")


def _recognises(opening: bytes) -> bool:
    return b'"file_name"' in opening and any(f'"{key}"'.encode() in opening for key in _BOX_KEYS)


def _parse(file: Path, reading: Reading) -> list[Listed]:
    images = []
    for place, record in json_lines(file):
        boxes = [attempt(_to_box, _label(each), each) for each in _objects(record, place)]
        width, height = numbers(record, "width", "height")
        images.append(Listed(record["file_name"], boxes, (width, height), label_of(record.get("split"))))
    name_classes(images, file, reading, _names_in_card(reading.tree.root / "README.md"))
    return images


def _objects(record: dict[str, Any], place: str) -> list[dict[str, Any]]:
    """They come as a list for each key, or as a record for each object."""
    objects = record.get("objects", record.get("annotations", record)) or {}
    if isinstance(objects, list):
        return objects
    count = len(next((objects[key] for key in _BOX_KEYS if objects.get(key)), ()))
    columns = {key: values for key, values in objects.items() if isinstance(values, list)}
    if any(len(columns[key]) != count for key in _CLASS_KEYS if key in columns):
        raise InputError(f"{place}: has not as many classes as boxes. Correct or remove that line.")
    return [
        {key: values[row] for key, values in columns.items() if len(values) == count} for row in range(count)
    ]


def _label(fields: dict[str, Any]) -> str:
    return next((label_of(fields[key]) for key in _CLASS_KEYS if key in fields), UNNAMED)


def _to_box(label: str, fields: dict[str, Any]) -> Annotation:
    x, y, width, height = map(to_number, next((fields[key] for key in _BOX_KEYS if key in fields), ()))
    return Annotation(
        label=label,
        x=x,
        y=y,
        width=width,
        height=height,
        area=to_number(fields.get("area")),
        is_crowd=to_flag(fields.get("iscrowd")),
        score=to_number(fields.get("score")),
        columns=columns_of_record(fields, column_keys()),
    )


def _names_in_card(card: Path) -> dict[int, str] | None:
    """The YAML at the top of a dataset's card describes its features, and among them a class_label."""
    pending: list[Any] = []
    with suppress(InputError, IndexError):
        pending.append(parse_yaml(read_text(card, MAX_LABEL_BYTES).split("---")[1], str(card), typed=False))
    for node in pending:
        if isinstance(node, dict) and isinstance(label := node.get("class_label"), dict):
            return names_by_index(label.get("names"))
        pending += node.values() if isinstance(node, dict) else node if isinstance(node, list) else ()
    return None


HUGGING_FACE = ListingFormat("Hugging Face", (".jsonl",), _recognises, _parse, box_format="xywh")
