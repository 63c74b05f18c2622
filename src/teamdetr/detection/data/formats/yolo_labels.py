"""The label file of one YOLO image."""

import math
import re
from pathlib import Path

from teamdetr.detection.data.formats.yolo_config import YoloConfig
from teamdetr.detection.data.limits import MAX_LABEL_BYTES
from teamdetr.detection.data.listing import Box, to_number
from teamdetr.errors import InputError
from teamdetr.files import read_text

# A comma between digits is a decimal comma, unless the row has no other separator.
_SEPARATOR = re.compile(r",?[\s;]+")


def read_labels(file: Path, config: YoloConfig, warnings: list[str]) -> list[Box] | None:
    """The boxes, as shares of the image. None, with a warning, if the file cannot be parsed."""
    try:
        rows = _read_rows(file)
    except InputError as error:
        warnings.append(f"{error} Its image is left out.")
        return None
    boxes = [_to_box(values, f"{file}, line {line}", config) for line, values in rows.items()]
    for line, box in zip(rows, boxes, strict=True):
        if _is_in_pixels(box):
            raise InputError(
                f"{file}, line {line}: the values are in pixels. YOLO labels are normalised to between 0 and "
                "1: divide the centre and size of each box by the image's width and height."
            )
    if not config.has_keypoints and any(len(values) == 6 for values in rows.values()):
        warnings.append(
            f"{file}: has a sixth column. If those are confidences, the boxes may be unreviewed predictions."
        )
    return boxes


def _is_in_pixels(box: Box) -> bool:
    """Too large for shares of the image, and not merely an oversized box whose centre is a share."""
    is_centre_a_share = 0 < box.x + box.width / 2 < 1 and 0 < box.y + box.height / 2 < 1
    return box.width >= 2 and box.height >= 2 and not is_centre_a_share


def _read_rows(file: Path) -> dict[int, list[float]]:
    """The numbers of each row, by line."""
    rows = {}
    for line, text in enumerate(read_text(file, MAX_LABEL_BYTES).splitlines(), 1):
        if text := text.partition("#")[0].strip().strip("\ufeff,;"):
            words = _SEPARATOR.split(text)
            rows[line] = [to_number(word) for word in (words if len(words) > 1 else text.split(","))]
    if rows and all(math.isnan(values[0]) for values in rows.values()):
        raise InputError(f"{file}: has no row of the form 'class-index centre-x centre-y width height'.")
    return rows


def _to_box(row: list[float], place: str, config: YoloConfig) -> Box:
    index, *values = row
    if config.has_keypoints or len(values) == 5:
        values = values[:4]
    if len(values) < 4 or len(values) % 2 or not all(map(math.isfinite, [index, *values])):
        return Box("")
    if not index.is_integer() or int(index) not in config.names:
        raise InputError(
            f"{place}: class index {index:g} has no name. {config.file.name} names the indices "
            f"{min(config.names)} to {max(config.names)}. Add the class, or renumber labels that start at 1."
        )
    name = config.names[int(index)]
    if len(values) == 4:
        centre_x, centre_y, width, height = values
        return Box(name, centre_x - width / 2, centre_y - height / 2, width, height)
    xs, ys = values[0::2], values[1::2]  # a polygon or a rotated box stands for the box around it
    return Box(name, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))
