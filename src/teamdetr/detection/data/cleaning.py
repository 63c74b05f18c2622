"""The rules that hold in every format: a bad box costs that box, and a bad image costs that image."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from teamdetr.console import count_of
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.annotations import Box, Entry, RawDataset
from teamdetr.detection.data.dataset import Sample, Truth
from teamdetr.detection.data.image_checks import ImageFacts
from teamdetr.detection.data.paths import Match
from teamdetr.errors import InputError
from teamdetr.imaging.images import SIDEWAYS

# Rounding and counting from 1 put many boxes this far over the border; they are clipped without remark.
_SLACK_PIXELS = 1.0
_THINNEST = 0.01  # pixels; a thinner box would be empty in single precision
_INVERSE_ORIENTATION = {6: 8, 8: 6}  # the others undo themselves


def turn_box(box: Box, orientation: int, width: float, height: float, *, back: bool = False) -> Box:
    """A box of a sideways stored image in the upright image, or ``back``. The size is the upright one."""
    if back:
        orientation, width, height = _INVERSE_ORIENTATION.get(orientation, orientation), height, width
    x = width - box.y - box.height if orientation in (6, 7) else box.y
    y = height - box.x - box.width if orientation in (7, 8) else box.x
    return box._replace(x=x, y=y, width=box.height, height=box.width)


def release_borrowed_images(raw: RawDataset) -> None:
    """When different paths lead to one file, it belongs to the closest. The others' images are missing."""
    claims = defaultdict(list)
    for entries in raw.splits.values():
        for entry in entries:
            if entry.image.path:
                claims[entry.image.path].append(entry)
    for rivals in claims.values():
        if len(rivals) == 1:
            continue
        closest = max(entry.image.closeness for entry in rivals)
        is_tied = len({entry.image.written for entry in rivals if entry.image.closeness == closest}) > 1
        for entry in rivals:
            if entry.image.closeness < closest or (is_tied and closest < math.inf):
                entry.image = Match(entry.image.written)


def clean_split(raw: RawDataset, split: str, checked: Mapping[Path, ImageFacts | InputError]) -> list[Sample]:
    """The split's usable images. What is wrong with the others is added to the raw dataset's warnings."""
    class_index = {name: index for index, name in enumerate(raw.classes)}
    warnings = raw.warnings
    samples = []
    for position, entry in enumerate(raw.splits[split], 1):
        image = entry.image
        if image.path is None:
            warnings.append(f"{entry.source}: image {image.written} {image.failure}. It is left out.")
        elif isinstance(facts := checked[image.path], InputError):
            warnings.append(f"{facts} It is left out.")
        elif turned_by := _frame_of_boxes(entry, facts, warnings):
            written = _in_upright_pixels(entry.boxes, facts, turned_by, raw.is_normalised)
            sound, faults = _clean_boxes(written, facts.width, facts.height)
            if faults:
                done = "; ".join(fault.format(count_of(n, "box")) for fault, n in Counter(faults).items())
                warnings.append(f"{image.path if raw.is_scored_as_given else entry.source}: {done}.")
            scored = list(filter(_is_numbers, written)) if raw.is_scored_as_given else sound
            objects = [box for box in sound if not box.is_crowd]
            corners = [(box.x, box.y, box.x + box.width, box.y + box.height) for box in objects]
            samples.append(
                Sample(
                    path=image.path,
                    image_id=position if entry.image_id is None else entry.image_id,
                    objects=Instances(
                        boxes_xyxy=np.array(corners, np.float32).reshape(-1, 4),
                        labels=np.array([class_index[box.label] for box in objects], np.int64),
                        width=facts.width,
                        height=facts.height,
                    ),
                    truth=_truth(scored, class_index, entry.category_ids or raw.classes, turned_by),
                    digest=facts.digest,
                )
            )
    for path, count in Counter(sample.path for sample in samples).items():
        if count > 1:
            warnings.append(f"{path}: is listed {count} times in the {split} split, each with its own boxes.")
    return samples


def _in_upright_pixels(boxes: list[Box], facts: ImageFacts, turned_by: int, is_normalised: bool) -> list[Box]:
    width, height = facts.width, facts.height
    if is_normalised:
        return [Box(b.label, b.x * width, b.y * height, b.width * width, b.height * height) for b in boxes]
    return boxes if turned_by == 1 else [turn_box(box, turned_by, width, height) for box in boxes]


def _truth(
    boxes: list[Box], class_index: Mapping[str, int], category_ids: Mapping[str, int | str], turned_by: int
) -> Truth:
    areas = [box.area if math.isfinite(box.area) else box.width * box.height for box in boxes]
    return Truth(
        boxes_xywh=np.array([box[1:5] for box in boxes], np.float64).reshape(-1, 4),
        labels=np.array([class_index[box.label] for box in boxes], np.int64),
        areas=np.array(areas, np.float64),
        is_crowd=np.array([box.is_crowd for box in boxes], np.bool_),
        category_ids=category_ids,
        turned_by=turned_by,
    )


def _frame_of_boxes(entry: Entry, facts: ImageFacts, warnings: list[str]) -> int | None:
    """The orientation that turns the boxes upright; None if they were drawn on an image of another size."""
    width, height = entry.recorded_size

    def fits(actual_width: int, actual_height: int) -> bool:
        """A size of 0, or none, says nothing."""
        return not (width > 0 and width != actual_width) and not (height > 0 and height != actual_height)

    if fits(facts.width, facts.height):
        return 1
    if facts.orientation in SIDEWAYS and fits(facts.height, facts.width):
        warnings.append(
            f"{entry.image.path}: was labelled sideways, as it is stored. The boxes are turned upright with "
            "the image, by its EXIF orientation."
        )
        return facts.orientation
    warnings.append(
        f"{entry.image.path}: is {facts.width} x {facts.height} pixels, but {entry.source.name} records "
        f"{width:g} x {height:g}, so its boxes may not fit. It is left out."
    )
    return None


def _is_numbers(box: Box) -> bool:
    return math.isfinite(box.x + box.y + box.width + box.height)


def _clean_boxes(boxes: list[Box], width: int, height: int) -> tuple[list[Box], list[str]]:
    """The sound boxes, and what was done to each of the faulty ones."""
    sound, faults, seen = [], [], set()
    for box in boxes:
        label, x1, y1, box_width, box_height, _, is_crowd = box
        x2, y2 = x1 + box_width, y1 + box_height
        identity = (label, x1, y1, x2, y2, is_crowd)
        is_inside = x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height
        if not math.isfinite(x2 + y2):
            faults.append("dropped {} with values that are missing or not numbers")
        elif box_width < _THINNEST or box_height < _THINNEST:
            faults.append("dropped {} of zero or negative size")
        elif not is_inside and min(x2, y2, width - x1, height - y1) < _THINNEST:
            faults.append("dropped {} outside the image")
        elif identity in seen:
            faults.append("dropped {} repeated exactly")
        else:
            seen.add(identity)
            if not is_inside:
                if max(-x1, -y1, x2 - width, y2 - height) > _SLACK_PIXELS:
                    faults.append("clipped {} at the border")
                x1, y1 = max(x1, 0), max(y1, 0)
                box = box._replace(x=x1, y=y1, width=min(x2, width) - x1, height=min(y2, height) - y1)
            sound.append(box)
    return sound, faults
