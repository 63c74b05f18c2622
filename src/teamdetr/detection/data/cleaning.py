"""The rules that hold in every format: a bad box costs that box, and a bad image costs that image."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.console import count_of
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.masks import Masks
from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset
from teamdetr.detection.data.dataset import Sample, Truth
from teamdetr.detection.data.image_checks import ImageFacts
from teamdetr.detection.data.outlines import LazyMasks
from teamdetr.detection.data.paths import Match, shared_depth
from teamdetr.errors import InputError
from teamdetr.imaging.images import SIDEWAYS

# Rounding and counting from 1 put many boxes this far over the border; they are clipped without remark.
_SLACK_PIXELS = 1.0
_THINNEST = 0.01  # pixels; a thinner box would be empty in single precision
_BOXES_SAMPLED = 2000  # of a split, to tell how they are given
_BOX_FORMATS = {
    "xyxy": "corners (x1, y1, x2, y2)",
    "xywh": "top left and size (x, y, width, height)",
    "cxcywh": "centre and size (cx, cy, width, height)",
}


def _turned(box: Annotation, orientation: int, width: float, height: float) -> Annotation:
    """A box of a sideways stored image, in the upright image of this size."""
    x = width - box.y - box.height if orientation in (6, 7) else box.y
    y = height - box.x - box.width if orientation in (7, 8) else box.x
    return replace(box, x=x, y=y, width=box.height, height=box.width)


def release_borrowed_images(raw: RawDataset) -> None:
    """When different paths lead to one file, it belongs to the closest. The others' images are missing."""
    found = [(entry, entry.image.path) for entry in raw.entries if entry.image.path]
    _release_distant_images([(entry, path) for entry, path in found if entry.image.closeness < math.inf])
    claims = defaultdict(list)
    for entry, path in found:
        if entry.image.path:
            claims[path].append(entry)
    for rivals in claims.values():
        if len(rivals) == 1:
            continue
        closest = max(entry.image.closeness for entry in rivals)
        is_tied = len({entry.image.written for entry in rivals if entry.image.closeness == closest}) > 1
        for entry in rivals:
            if entry.image.closeness < closest or (is_tied and closest < math.inf):
                entry.image = Match(entry.image.written)


def _release_distant_images(guessed: list[tuple[Entry, Path]]) -> None:
    """A folder of labels borrows nothing from a folder of images if each has a nearer partner."""
    links = defaultdict(list)
    for entry, image in guessed:
        links[entry.source.parts[:-1], image.parts[:-1]].append(entry)
    nearest: Counter[tuple[int, tuple[str, ...]]] = Counter()
    for link in links:
        for end in enumerate(link):
            nearest[end] = max(nearest[end], shared_depth(*link))
    for link, entries in links.items():
        if all(nearest[end] > shared_depth(*link) for end in enumerate(link)):
            for entry in entries:
                entry.image = Match(entry.image.written)


def clean_split(raw: RawDataset, split: str, checked: Mapping[Path, ImageFacts | InputError]) -> list[Sample]:
    """The split's usable images. What is wrong with the others is added to the raw dataset's warnings."""
    class_index = {name: index for index, name in enumerate(raw.classes)}
    category_ids = {name: index + 1 for name, index in class_index.items()}  # as the COCO writer has them
    samples: list[Sample] = []
    sized: list[tuple[Any, ...]] = []  # some boxes, each with its image's size
    for entry in raw.splits[split]:
        image = entry.image
        if image.path is None:
            raw.warnings.append(f"{entry.source}: image {image.written} {image.failure}. It is left out.")
        elif isinstance(facts := checked[image.path], InputError):
            raw.warnings.append(f"{facts} It is left out.")
        elif turned_by := _frame_of_boxes(entry, facts, raw.warnings):
            written = _in_upright_pixels(entry, facts, turned_by)
            sound, faults = _clean_boxes(written, facts.width, facts.height)
            if faults:
                source = image.path if raw.is_scored_as_given else entry.source
                raw.warnings.append(f"{source}: {in_words(faults, 'box')}.")
            if len(sized) < _BOXES_SAMPLED:
                sized += [
                    (*box.xywh, box.area, facts.width, facts.height) for box in written if box.is_numbers
                ]
            scored = [box for box in written if box.is_numbers] if raw.is_scored_as_given else sound
            objects = [box for box in sound if not box.is_crowd]
            samples.append(
                Sample(
                    path=image.path,
                    image_id=len(samples) + 1 if entry.image_id is None else entry.image_id,
                    objects=_instances(
                        objects, class_index, facts, _columns(objects, entry, facts, turned_by)
                    ),
                    truth=Truth(
                        boxes_xywh=np.array([box.xywh for box in scored], np.float64).reshape(-1, 4),
                        labels=np.array([class_index[box.label] for box in scored], np.int64),
                        areas=np.array(list(map(_area, scored)), np.float64),
                        is_crowd=np.array([box.is_crowd for box in scored], np.bool_),
                        category_ids=entry.category_ids or category_ids,
                        turned_by=turned_by,
                        columns=_columns(scored, entry, facts, turned_by),
                    ),
                    digest=facts.digest,
                    is_model_labelled=entry.is_model_labelled,
                    is_accepted=entry.is_accepted,
                    group=entry.group,
                    unlabelled_classes=entry.unlabelled_classes.intersection(raw.classes),
                )
            )
    for path, count in Counter(sample.path for sample in samples).items():
        if count > 1:
            raw.warnings.append(f"{path}: is listed {count} times in the {split} split, each with its boxes.")
    if meant := sized and _other_box_format(np.array(sized), raw.box_format):
        raw.warnings.insert(
            0,
            f"The boxes of the {split} split seem to be given as {meant}, but this format takes them for "
            f"{_BOX_FORMATS[raw.box_format]}. If so, every box is wrong: mend the converter that wrote them.",
        )
    return samples


def in_words(faults: Iterable[str], noun: str) -> str:
    """'dropped 2 boxes ...; clipped 1 box ...', from phrases that have {} in the place of the noun."""
    return "; ".join(fault.format(count_of(number, noun)) for fault, number in Counter(faults).items())


def _drawn_size(facts: ImageFacts, turned_by: int) -> tuple[int, int]:
    return (facts.width, facts.height) if turned_by == 1 else (facts.height, facts.width)


def _in_upright_pixels(entry: Entry, facts: ImageFacts, turned_by: int) -> list[Annotation]:
    boxes = entry.boxes
    if entry.is_normalised:
        width, height = _drawn_size(facts, turned_by)
        boxes = [
            replace(b, x=b.x * width, y=b.y * height, width=b.width * width, height=b.height * height)
            for b in boxes
        ]
    return boxes if turned_by == 1 else [_turned(box, turned_by, facts.width, facts.height) for box in boxes]


def _columns(boxes: list[Annotation], entry: Entry, facts: ImageFacts, turned_by: int) -> dict[str, Any]:
    size = facts.width, facts.height
    columns = {}
    for name in dict.fromkeys(name for box in boxes for name in box.columns):
        written = tuple(box.columns.get(name) for box in boxes)
        if name == "masks":
            items = LazyMasks(written, _drawn_size(facts, turned_by), entry.is_normalised, turned_by)
            columns[name] = Masks(items, *size)
            continue
        try:
            values = COLUMNS[name].collect(written, size)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"{entry.source}: an object of {entry.image.written} has a '{COLUMNS[name].key}' that cannot "
                f"be read ({error}). Correct or remove it."
            ) from error
        columns[name] = COLUMNS[name].moved(values, size, size, 0.0) if entry.is_normalised else values
    return columns


def _instances(
    boxes: list[Annotation], class_index: Mapping[str, int], facts: ImageFacts, columns: Mapping[str, Any]
) -> Instances:
    scores = [box.score if 0 <= box.score <= 1 else math.nan for box in boxes]
    return Instances(
        boxes_xyxy=np.array([box.xyxy for box in boxes], np.float32).reshape(-1, 4),
        labels=np.array([class_index[box.label] for box in boxes], np.int64),
        width=facts.width,
        height=facts.height,
        scores=None if all(map(math.isnan, scores)) else np.array(scores, np.float32),
        columns=columns,
    )


def _area(box: Annotation) -> float:
    return box.area if math.isfinite(box.area) else box.width * box.height


@np.errstate(all="ignore")
def _other_box_format(rows: NDArray[np.float64], own: str) -> str | None:
    """What the numbers show the boxes to be, if not ``own``. A row is x, y, w, h, area, image size."""
    corner, extent, area, image = rows[:, :2], rows[:, 2:4], rows[:, 4], rows[:, 5:]
    first = corner + extent / 2 if own == "cxcywh" else corner
    second = corner + extent if own == "xyxy" else extent
    readings = {
        "xyxy": (first, second),
        "xywh": (first, first + second),
        "cxcywh": (first - second / 2, first + second / 2),
    }
    misfits, agreeing = {}, {}
    for name, (low, high) in readings.items():
        fits = (low < high) & (low >= -2 * _SLACK_PIXELS) & (high <= image + 2 * _SLACK_PIXELS)
        misfits[name] = 1 - fits.all(axis=1).mean()
        agreeing[name] = np.isclose((high - low).prod(axis=1), area, rtol=0.01).mean()
    many_misfit = misfits[own] > max(0.05, 2.5 / len(rows))
    for name in readings:
        if misfits[name] <= 0.01 and (many_misfit or (agreeing[name] > 0.9 and agreeing[own] < 0.5)):
            return _BOX_FORMATS[name]
    if own != "cxcywh" and len(rows) >= 8 and 2 < (corner + extent).max() <= 101 and image.min() > 200:
        return "percentages of the image, not pixels"
    return None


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


def _clean_boxes(boxes: list[Annotation], width: int, height: int) -> tuple[list[Annotation], list[str]]:
    """The sound boxes, and what was done to each of the faulty ones."""
    sound, faults, seen = [], [], set()
    for box in boxes:
        x1, y1, x2, y2 = box.xyxy
        identity = (box.label, x1, y1, x2, y2, box.is_crowd)
        is_inside = x1 >= 0 and y1 >= 0 and x2 <= width and y2 <= height
        if not math.isfinite(x2 + y2):
            faults.append("dropped {} with values that are missing or not numbers")
        elif box.width <= 1 and 0 < max(box.xywh) <= 1 and max(width, height) > 8:
            faults.append("dropped {} with values from 0 to 1, as if normalised, where pixels are needed")
        elif box.width < _THINNEST or box.height < _THINNEST:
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
                box = replace(box, x=x1, y=y1, width=min(x2, width) - x1, height=min(y2, height) - y1)
            sound.append(box)
    return sound, faults
