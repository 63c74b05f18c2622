"""The rules that hold in every format: a bad box costs that box, and a bad image costs that image."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import count_of, some_of
from teamdetr.detection.core.columns import COLUMNS, Json, shape_columns
from teamdetr.detection.core.instances import Instances, turning_upright
from teamdetr.detection.core.masks import Masks
from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset, to_number
from teamdetr.detection.data.dataset import Sample, Truth
from teamdetr.detection.data.image_checks import ImageFacts
from teamdetr.detection.data.outlines import LazyMasks, UnusableMaskError, parse_mask
from teamdetr.detection.data.paths import Match, shared_depth
from teamdetr.errors import InputError
from teamdetr.imaging.images import SIDEWAYS

# Rounding and counting from 1 put many boxes this far over the border; they are clipped without remark.
_SLACK_PIXELS = 1.0
_THINNEST = 0.01  # pixels; a thinner box would be empty in single precision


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


def join_repeated_images(raw: RawDataset) -> None:
    """An image that a split lists twice gets the objects of both, which would else be background in one."""
    for entries in raw.splits.values():
        firsts: dict[object, Entry] = {}
        for entry in entries:
            frame = entry.is_normalised, *(side if side > 0 else 0 for side in entry.recorded_size)
            first = firsts.setdefault((entry.image.path or id(entry), frame), entry)
            if first is not entry:
                known = {(box.label, box.xywh) for box in first.boxes}
                first.boxes = first.boxes + [box for box in entry.boxes if (box.label, box.xywh) not in known]
                first.awaits_labels &= entry.awaits_labels
                raw.warnings.append(f"{entry.image.path}: is listed more than once. Its objects are joined.")
        entries[:] = firsts.values()


def leave_out_unlabelled(raw: RawDataset) -> None:
    """The images that await labels. `review` still shows them."""
    if waiting := [entry.image.written for entry in raw.entries if entry.awaits_labels]:
        raw.warnings.append(
            f"Left out {count_of(len(waiting), 'image')} with no labels yet: {some_of(waiting, 3)}. To use "
            "one that shows no object as background, accept it in `review`."
        )
        kept = {split: [e for e in entries if not e.awaits_labels] for split, entries in raw.splits.items()}
        raw.splits = {split: entries for split, entries in kept.items() if entries}


def clean_split(raw: RawDataset, split: str, checked: Mapping[Path, ImageFacts | InputError]) -> list[Sample]:
    """The split's usable images. What is wrong with the others is added to the raw dataset's warnings."""
    class_index = {name: index for index, name in enumerate(raw.classes)}
    category_ids = {name: index + 1 for name, index in class_index.items()}  # as the COCO writer has them
    reported: set[Path] = set()
    samples: list[Sample] = []
    for entry in raw.splits[split]:
        image = entry.image
        if image.path is None:
            raw.warnings.append(f"{entry.source}: image {image.written} {image.failure}. It is left out.")
        elif isinstance(facts := checked[image.path], InputError):
            raw.warnings.append(f"{facts} It is left out.")
        elif turned_by := _frame_of_boxes(entry, facts, raw.warnings):
            size = facts.width, facts.height
            no_masks = LazyMasks(
                written=(),
                size=size if turned_by == 1 else size[::-1],
                is_normalised=entry.is_normalised,
                turned_by=turned_by,
                image=image.path,
                reported=reported,
            )
            written, of_shapes = _with_readable_shapes(_in_upright_pixels(entry, size, turned_by), size)
            sound, faults = _clean_boxes(written, size, no_masks)
            if faults := faults + of_shapes:
                is_own_file = entry.source.stem == image.path.stem
                place = entry.source if is_own_file else image.path
                raw.warnings.append(f"{place}: {in_words(faults, 'box')}.")
            scored = [box for box in written if box.is_numbers] if raw.is_scored_as_given else sound
            objects = [box for box in sound if not box.is_crowd]
            columns = _columns(objects, entry, no_masks, raw.layouts)
            are_all_sound = len(scored) == len(objects)
            truth = Truth(
                boxes_xywh=np.array([box.xywh for box in scored], np.float64).reshape(-1, 4),
                labels=np.array([class_index[box.label] for box in scored], np.int64),
                areas=np.array(list(map(_area, scored)), np.float64),
                is_crowd=np.array([box.is_crowd for box in scored], np.bool_),
                category_ids=entry.category_ids or category_ids,
                turned_by=turned_by,
                columns=columns if are_all_sound else _columns(scored, entry, no_masks, raw.layouts),
            )
            sample = Sample(
                path=image.path,
                image_id=len(samples) + 1 if entry.image_id is None else entry.image_id,
                objects=_instances(objects, class_index, facts, columns),
                truth=truth,
                digest=facts.digest,
                thumbnail=facts.thumbnail,
                time=facts.time,
                is_model_labelled=entry.is_model_labelled,
                is_accepted=entry.is_accepted,
                group=entry.group,
                unlabelled_classes=entry.unlabelled_classes.intersection(raw.classes),
            )
            samples.append(sample)
    return samples


def in_words(faults: Iterable[str], noun: str) -> str:
    """'dropped 2 boxes ...; clipped 1 box ...', from phrases that have {} in the place of the noun."""
    return "; ".join(fault.format(count_of(number, noun)) for fault, number in Counter(faults).items())


def _in_upright_pixels(entry: Entry, size: tuple[int, int], turned_by: int) -> list[Annotation]:
    boxes = entry.boxes
    if entry.is_normalised:
        width, height = size if turned_by == 1 else size[::-1]
        boxes = [
            replace(b, x=b.x * width, y=b.y * height, width=b.width * width, height=b.height * height)
            for b in boxes
        ]
    return boxes if turned_by == 1 else [_turned(box, turned_by, *size) for box in boxes]


def _with_readable_shapes(
    boxes: list[Annotation], size: tuple[int, int]
) -> tuple[list[Annotation], list[str]]:
    """A bad shape never costs its box. Also gives the fault of each."""
    faults = []
    for name, column in shape_columns().items():
        rows = [row for row, box in enumerate(boxes) if name in box.columns]
        if not rows or not _why_unreadable(name, [boxes[row] for row in rows], size):
            continue
        boxes = list(boxes)
        for row in rows:
            if cause := _why_unreadable(name, [boxes[row]], size):
                others = {other: value for other, value in boxes[row].columns.items() if other != name}
                boxes[row] = replace(boxes[row], columns=others)
                faults.append(f"dropped the {column.key} of {{}}: {cause}")
    return boxes, faults


def _why_unreadable(name: str, boxes: list[Annotation], size: tuple[int, int]) -> str:
    try:
        COLUMNS[name].collect([box.columns[name] for box in boxes], size)
    except ValueError as error:
        return str(error)
    return ""


def _columns(
    boxes: list[Annotation], entry: Entry, no_masks: LazyMasks, layouts: Mapping[str, Json]
) -> dict[str, Any]:
    drawn_on = no_masks.size
    size = drawn_on if no_masks.turned_by == 1 else drawn_on[::-1]
    columns = {}
    for name in dict.fromkeys(name for box in boxes for name in box.columns):
        written = tuple(box.columns.get(name) for box in boxes)
        if name == "masks":
            columns[name] = Masks(replace(no_masks, written=written), *size)
            continue
        if name == "ids":  # other tools name their tracks with text too
            written = tuple(map(to_number, written))
        try:
            values = COLUMNS[name].collect(written, size)
        except (ValueError, TypeError, OverflowError) as error:
            raise InputError(
                f"{entry.source}: an object of {entry.image.written} has a '{COLUMNS[name].key}' that cannot "
                f"be read ({error}). Correct or remove it."
            ) from error
        values = COLUMNS[name].laid_out(values, layouts.get(name))
        if entry.is_normalised:
            values = COLUMNS[name].from_shares(values, drawn_on)
        if no_masks.turned_by != 1:
            values = COLUMNS[name].mapped(values, size, turning_upright(no_masks.turned_by, size))
        columns[name] = values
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


def _clean_boxes(
    boxes: list[Annotation], size: tuple[int, int], no_masks: LazyMasks
) -> tuple[list[Annotation], list[str]]:
    """The sound boxes, and what was done to each of the faulty ones."""
    width, height = size
    alike = defaultdict(list)  # the positions of the boxes that have one class and place
    faults = []
    for position, box in enumerate(boxes):
        x1, y1, x2, y2 = box.xyxy
        if not math.isfinite(x2 + y2):
            faults.append("dropped {} with values that are missing or not numbers")
        elif box.width < _THINNEST or box.height < _THINNEST:
            faults.append("dropped {} of zero or negative size")
        elif max(box.xywh) <= 1 and min(box.width, box.height) < 0.99 and not no_masks.is_normalised:
            faults.append("dropped {} with values from 0 to 1, as if normalised, where pixels are needed")
        elif min(x2, y2, width - x1, height - y1) < _THINNEST:
            faults.append("dropped {} outside the image")
        else:
            alike[box.label, box.xywh, box.is_crowd].append(position)
    kept = []
    for positions in alike.values():
        distinct = positions if len(positions) == 1 else _with_distinct_shapes(boxes, positions, no_masks)
        faults += ["dropped {} repeated exactly"] * (len(positions) - len(distinct))
        kept += distinct
    sound = []
    for box in (boxes[position] for position in sorted(kept)):
        x1, y1, x2, y2 = box.xyxy
        if (overhang := max(-x1, -y1, x2 - width, y2 - height)) > 0:
            if overhang > _SLACK_PIXELS:
                faults.append("clipped {} at the border")
            x1, y1 = max(x1, 0), max(y1, 0)
            box = replace(box, x=x1, y=y1, width=min(x2, width) - x1, height=min(y2, height) - y1)
        sound.append(box)
    return sound, faults


def _with_distinct_shapes(boxes: list[Annotation], positions: list[int], no_masks: LazyMasks) -> list[int]:
    """Objects that share a box are different ones if their shapes differ. A bare box repeats any of them."""
    firsts: dict[tuple[str, ...], int] = {}
    for position in positions:
        box = boxes[position]
        shapes = [repr(box.columns[name]) for name in shape_columns() if name in box.columns]
        if box.mask is not None:
            with suppress(UnusableMaskError):
                mask = parse_mask(box.mask, *no_masks.size, no_masks.is_normalised)
                shapes.append(mask.rle(*no_masks.size)["counts"])
        if shapes:
            firsts.setdefault(tuple(shapes), position)
    return list(firsts.values()) or positions[:1]
