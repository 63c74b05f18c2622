"""Label Studio's own exports: JSON, JSON-MIN and CSV. Its coordinates are percentages of the image."""

import cmath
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
    around_corners,
    around_points,
    label_of,
    to_number,
)
from teamdetr.detection.data.formats.geometry import attempt, ellipse, from_row_runs, numbers, polygon
from teamdetr.detection.data.formats.listings import Listed, ListingFormat, Reading
from teamdetr.detection.data.formats.tables import records_of
from teamdetr.detection.data.paths import parts_of, spellings
from teamdetr.errors import InputError
from teamdetr.files import read_json
from teamdetr.imaging.images import MAX_IMAGE_PIXELS, is_image

Region = dict[str, Any]  # a result's value, with the size of its image

_LABEL_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels", "labels", "choices")
_SHAPE_KEYS = {"x", "points", "rle"}
_SIZE_KEYS = ("original_width", "original_height")


def _recognises(opening: bytes) -> bool:
    has_data = re.search(rb'"data"\s*:\s*\{', opening)
    is_task = has_data and re.search(rb'"was_cancelled"|"predictions"\s*:', opening)
    has_regions = re.search(rb'"(from_name|(rectangle|polygon|ellipse|brush)labels)"{1,2}\s*:', opening)
    return bool(is_task or has_regions)


def _parse(file: Path, reading: Reading) -> list[Listed]:
    tasks = read_json(file, MAX_COCO_BYTES) if file.suffix.lower() == ".json" else _from_table(file)
    uploaded = {_as_uploaded(image.name): image.name for image in reading.tree.images}
    names = {image.name for image in reading.tree.images}
    latest = {}  # JSON-MIN has a record for each person who labelled an image
    for task in tasks if isinstance(tasks, list) else [tasks]:
        if isinstance(task.get("task"), dict):  # as cloud storage holds one annotation
            task = {"data": task["task"]["data"], "annotations": [task]}
        regions = _regions(task) if "data" in task else _flat_regions(task)
        for name, own in _by_image(file, task.get("data", task), regions).items():
            forms = [parts[-1] for form in spellings(name) if (parts := parts_of(form))]
            if not names.intersection(forms):
                name = next((uploaded[form] for form in forms if form in uploaded), name)
            latest[name] = _listed(name, own, reading)
    return list(latest.values())


def _from_table(file: Path) -> list[dict[str, Any]]:
    def parsed(cell: str) -> Any:
        return json.loads(cell) if cell.startswith("[{") else cell

    return [{key: parsed(cell) for key, cell in row.items()} for row in records_of(file, "annotation_id")]


def _as_uploaded(name: str) -> str:
    return re.sub(r"[^-\w.]", "", name.replace(" ", "_"))


def _names_image(value: Any) -> bool:
    return isinstance(value, str) and any(is_image(Path(form)) for form in spellings(value))


def _by_image(
    file: Path, data: dict[str, Any], regions: list[Region] | None
) -> dict[str, list[Region] | None]:
    """A task may show a list of images, or several side by side. The keys are the user's choice."""
    single = {key: value for key, value in data.items() if _names_image(value)}
    lists = [value for value in data.values() if isinstance(value, list) and any(map(_names_image, value))]
    shapes = [region for region in regions or () if region.keys() & _SHAPE_KEYS]
    if lists and (not single or any("item_index" in shape for shape in shapes)):
        if len(lists[0]) > 1 and not all("item_index" in shape for shape in shapes):
            raise InputError(f"{file}: does not say which image of a task a shape is on. Export it as JSON.")
        return {
            name: None if regions is None else [one for one in shapes if one.get("item_index", 0) == index]
            for index, name in enumerate(lists[0])
        }
    tags = dict.fromkeys(shape["to_name"] for shape in shapes if "to_name" in shape)
    if tags and tags.keys() <= single.keys():
        return {single[tag]: [one for one in shapes if one.get("to_name", tag) == tag] for tag in tags}
    if len(tags) > 1 and len(single) > 1:
        raise InputError(
            f"{file}: cannot tell which of a task's images is which of {some_of(list(tags))}. "
            "In the labelling setup, give each Image tag the name of its value."
        )
    return {data.get("image") or next(iter(single.values()), ""): regions}


def _regions(task: dict[str, Any]) -> list[Region] | None:
    """Of the annotation that is marked as ground truth, or else of the last. None if nobody made one."""
    annotations = task.get("annotations") or task.get("completions") or ()
    done = [each for each in annotations if not each.get("was_cancelled")]
    if not done:
        return None
    chosen = max(
        reversed(done), key=lambda each: (bool(each.get("ground_truth")), str(each.get("updated_at", "")))
    )
    regions: dict[Any, Region] = defaultdict(dict)
    for place, result in enumerate(chosen["result"]):
        # A shape and its label may be two results with one id.
        image = {key: result[key] for key in (*_SIZE_KEYS, "to_name", "item_index") if key in result}
        regions[result.get("id", place)] |= {**result.get("value", {}), **image}
    return list(regions.values())


def _flat_regions(task: dict[str, Any]) -> list[Region] | None:
    lists = [value for value in task.values() if isinstance(value, list)]
    regions = [region for each in lists for region in each if isinstance(region, dict)]
    return regions if regions or task.get("annotation_id") else None


def _listed(name: str, regions: list[Region] | None, reading: Reading) -> Listed:
    sizes = (numbers(region, *_SIZE_KEYS) for region in regions or ())
    width, height = next((size for size in sizes if size[0] > 0 and size[1] > 0), (math.nan, math.nan))
    image = Listed(name, [], (width, height), is_normalised=math.isnan(width), awaits_labels=regions is None)
    percent = (0.01, 0.01) if image.is_normalised else (width / 100, height / 100)
    for region in regions or ():
        if "keypointlabels" in region or ("x" in region and not region.keys() & {"height", "radiusX"}):
            reading.skipped.append(name)
        elif region.keys() & _SHAPE_KEYS:
            leaves = [path[-1] for path in region.get("taxonomy", ())]
            labels = next((region[key] for key in _LABEL_KEYS if key in region), leaves or [UNNAMED])
            for label in labels if labels and isinstance(labels, list) else [labels]:
                image.boxes.append(attempt(_to_box, label_of(label), region, *percent))
    return image


def _to_box(label: str, region: Region, across: float, down: float) -> Annotation:
    if "rle" in region:
        return _brushed(label, bytes(region["rle"]), *(int(region[key]) for key in _SIZE_KEYS))
    if "points" in region:
        return polygon(label, ((to_number(x) * across, to_number(y) * down) for x, y in region["points"]))
    x, y = to_number(region["x"]) * across, to_number(region["y"]) * down
    degrees = to_number(region.get("rotation") or 0)
    if "radiusX" in region:
        x_radius, y_radius = numbers(region, "radiusX", "radiusY")
        return ellipse(label, x, y, x_radius * across, y_radius * down, degrees)
    width, height = to_number(region["width"]) * across, to_number(region["height"]) * down
    turn = cmath.rect(1, math.radians(degrees))  # about the top left corner
    corners = (complex(x, y) + turn * corner for corner in (0, width, complex(width, height), 1j * height))
    values = [value for corner in corners for value in (corner.real, corner.imag)]
    return around_corners(label, values) if degrees else around_points(label, values)


def _brushed(label: str, packed: bytes, width: int, height: int) -> Annotation:
    """A stream of bits holds the runs of an RGBA picture, row by row. The mask is its alpha band."""
    bits = f"{int.from_bytes(packed, 'big'):0{8 * len(packed)}b}"
    position = 0

    def take(count: int) -> int:
        nonlocal position
        position += count
        return int(bits[position - count : position], 2)

    total, value_bits = take(32), take(5) + 1
    length_bits = [take(4) + 1 for _ in range(4)]
    if not (width > 0 and 0 < total == 4 * width * height <= 4 * MAX_IMAGE_PIXELS):
        raise ValueError("The picture is not of the image's size.")
    runs, done = [0], 0
    while done < total:
        is_repeated, length = take(1), take(length_bits[take(2)]) + 1
        for count in [length] if is_repeated else [1] * length:
            is_on = 2 * take(value_bits) >= 2**value_bits
            if pixels := min(done + count, total) // 4 - min(done, total) // 4:
                if is_on == len(runs) % 2:  # the runs alternate, and begin with zeros
                    runs.append(0)
                runs[-1] += pixels
            done += count
    return from_row_runs(label, runs, (width, height))


LABEL_STUDIO = ListingFormat("Label Studio", (".json", ".csv", ".tsv"), _recognises, _parse)
