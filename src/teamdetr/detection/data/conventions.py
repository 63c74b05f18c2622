"""Boxes that a converter wrote in another convention than their format's are read as they were meant."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset
from teamdetr.detection.data.outlines import as_polygons
from teamdetr.errors import InputError
from teamdetr.imaging.images import SIDEWAYS

_IN_WORDS = {
    "xyxy": "corners (x1, y1, x2, y2)",
    "xywh": "top left and size (x, y, width, height)",
    "cxcywh": "centre and size (cx, cy, width, height)",
}
_IMAGES_SAMPLED = 300  # of a split
_BOXES_SAMPLED = 100  # of an image
_OUTLINES_SAMPLED = 30
_SLACK = 2  # pixels, for rounding and counting from 1
_NOMINAL_SIDE = 500  # pixels of an image whose boxes are shares
_PLAIN = 8  # boxes that show the same thing do not do so by chance


class _Evidence(NamedTuple):
    """Of N sampled boxes."""

    numbers: NDArray[np.float64]  # (N, 4) as the file has them, in pixels
    sizes: NDArray[np.float64]  # (N, 2) of their images
    areas: NDArray[np.float64]  # (N,) as the file has them, or NaN
    outlines: NDArray[np.float64]  # (N, 4) the corners around their polygons, or NaN


@np.errstate(all="ignore")
def read_as_meant(raw: RawDataset) -> None:
    """Correct the boxes where the numbers leave no doubt. Where they leave some, refuse."""
    if not raw.box_format:
        return
    splits = {
        split: [e for e in entries if e.boxes and e.image.path] for split, entries in raw.splits.items()
    }
    for split, entries in splits.items():
        _read_shares(raw, split, [entry for entry in entries if not entry.is_normalised])
    evidence = {split: _evidence(entries, raw.box_format) for split, entries in splits.items() if entries}
    if not evidence:
        return
    if _are_percentages(raw, _pooled(evidence)):
        _rescale([entry for entries in splits.values() for entry in entries], 100)
        _remark(raw, "The boxes", "percentages of the image", "pixels")
        evidence = {split: _evidence(splits[split], raw.box_format) for split in evidence}
    common, _ = _convention(_pooled(evidence), raw.box_format)
    for split, own_evidence in evidence.items():
        meant, suspects = (common, []) if common else _convention(own_evidence, raw.box_format)
        subject = f"The boxes of the {split} split"
        if meant:
            for entry in splits[split]:
                entry.boxes = [_reread(box, raw.box_format, meant) for box in entry.boxes]
            _remark(raw, subject, _IN_WORDS[meant], _IN_WORDS[raw.box_format])
        elif suspects:
            ways = " or as ".join(_IN_WORDS[name] for name in suspects)
            raise InputError(
                f"{raw.root}: {subject.lower()} seem to be given as {ways}, but this format takes them for "
                f"{_IN_WORDS[raw.box_format]}. If so, mend the converter that wrote them. If not, correct "
                "the boxes that do not fit their images."
            )


def _remark(raw: RawDataset, subject: str, meant: str, own: str) -> None:
    raw.reread_as = meant
    raw.warnings.insert(0, f"{subject} are given as {meant}, and are read so. This format asks for {own}.")


def _numbers(box: Annotation, box_format: str) -> tuple[float, float, float, float]:
    """As the file has them."""
    if box_format == "cxcywh":
        return box.x + box.width / 2, box.y + box.height / 2, box.width, box.height
    return box.xyxy if box_format == "xyxy" else box.xywh


def _corners(numbers: NDArray[np.float64], box_format: str) -> NDArray[np.float64]:
    first, second = numbers[..., :2], numbers[..., 2:]
    low = first - second / 2 if box_format == "cxcywh" else first
    return np.concatenate([low, second if box_format == "xyxy" else low + second], axis=-1)


def _reread(box: Annotation, own: str, meant: str) -> Annotation:
    if _is_from_outline(box, own):
        return box
    x1, y1, x2, y2 = _corners(np.array(_numbers(box, own)), meant).tolist()
    area = np.nan if abs(box.area - box.width * box.height) <= 0.01 * box.area else box.area
    return replace(box, x=x1, y=y1, width=x2 - x1, height=y2 - y1, area=area)


def _is_from_outline(box: Annotation, own: str) -> bool:
    return own == "cxcywh" and box.mask is not None  # a YOLO row is either a box or a polygon


def _read_shares(raw: RawDataset, split: str, entries: Sequence[Entry]) -> None:
    """As pixels, such boxes would lie in the first one. A few are only slips of the mouse."""

    def is_in_shares(entry: Entry) -> bool:
        return all(max(_numbers(box, raw.box_format)) <= 1.05 for box in entry.boxes if box.is_numbers)

    small = list(filter(is_in_shares, entries))
    fractional = [e for e in small if any(0.01 < min(abs(b.width), abs(b.height)) < 0.99 for b in e.boxes)]
    if fractional and (2 * len(small) > len(entries) or len(fractional) >= _PLAIN):
        _rescale(small, 1)
        some = "" if len(small) == len(entries) else f"{len(small):,} images of "
        _remark(raw, f"The boxes of {some}the {split} split", "shares of the image, from 0 to 1", "pixels")


def _are_percentages(raw: RawDataset, evidence: _Evidence) -> bool:
    """As pixels, all objects would lie in a small corner of their images, and fill it."""
    numbers = evidence.numbers
    if any(entry.is_normalised for entry in raw.entries) or len(np.unique(numbers, axis=0)) < _PLAIN:
        return False
    if not (50 < numbers.max() <= 101 and evidence.sizes.min() > 200):
        return False
    if not any(_corners(numbers, name).max() <= 101 for name in (raw.box_format, "xyxy")):
        return False
    if not (numbers % 1).any():
        raise InputError(
            f"{raw.root}: the boxes may be percentages of the image, since as pixels they all lie in its "
            "first 100 x 100. If so, convert them to pixels. If not, add an image with an object elsewhere."
        )
    return True


def _rescale(entries: Sequence[Entry], whole: float) -> None:
    """From a scale on which an image's side is ``whole``, to shares."""
    for entry in entries:
        entry.is_normalised = True
        for index, box in enumerate(entry.boxes):
            x, y, width, height = (value / whole for value in box.xywh)
            box = replace(box, x=x, y=y, width=width, height=height, area=np.nan)
            polygons = _polygons(box) if whole > 1 else []
            if polygons and np.concatenate(polygons).max() <= whole + 1:
                box = box.with_mask([polygon / whole for polygon in polygons])
            entry.boxes[index] = box


def _polygons(box: Annotation) -> list[NDArray[np.float64]]:
    """In the units that they were written in."""
    with suppress(ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return as_polygons(box.mask)
    return []


def _evidence(entries: Sequence[Entry], own: str) -> _Evidence:
    rows: list[list[float]] = []
    for entry in entries[:: len(entries) // _IMAGES_SAMPLED + 1]:
        size = (_NOMINAL_SIDE, _NOMINAL_SIDE) if entry.is_normalised else _size_of(entry)
        scale = _NOMINAL_SIDE if entry.is_normalised else 1
        for box in entry.boxes[:_BOXES_SAMPLED]:
            if size and box.is_numbers and not _is_from_outline(box, own):
                polygons = _polygons(box) if len(rows) < _OUTLINES_SAMPLED else []
                points = scale * np.concatenate(polygons) if polygons else None
                outline = [np.nan] * 4 if points is None else [*points.min(axis=0), *points.max(axis=0)]
                rows.append([*(scale * value for value in _numbers(box, own)), *size, box.area, *outline])
    table = np.array(rows, np.float64).reshape(-1, 11)
    return _Evidence(table[:, :4], table[:, 4:6], table[:, 6], table[:, 7:])


def _pooled(by_split: dict[str, _Evidence]) -> _Evidence:
    return _Evidence(*map(np.concatenate, zip(*by_split.values(), strict=True)))


def _size_of(entry: Entry) -> tuple[float, float] | None:
    if all(side > 0 for side in entry.recorded_size):
        return entry.recorded_size
    return _size_in_header(entry.image.path) if entry.image.path else None


def _size_in_header(path: Path) -> tuple[int, int] | None:
    # A damaged image is reported when all are checked; Pillow raises errors of many kinds on it.
    with suppress(Exception), Image.open(path, formats=("JPEG", "PNG", "BMP", "WEBP", "TIFF")) as image:
        exif: Any = image.getexif() if "exif" in image.info else {}
        return image.size[::-1] if exif.get(ExifTags.Base.Orientation) in SIDEWAYS else image.size
    return None


def _convention(evidence: _Evidence, own: str) -> tuple[str | None, list[str]]:
    """The other convention that the boxes plainly follow, or else those that they may follow."""
    count = len(evidence.numbers)
    has_outline = np.isfinite(evidence.outlines).all(axis=1)
    misfits, by_area, by_outline = {}, {}, {}
    for name in _IN_WORDS:
        corners = _corners(evidence.numbers, name)
        low, high = corners[:, :2], corners[:, 2:]
        fits = (low < high) & (low >= -_SLACK) & (high <= evidence.sizes + _SLACK)
        misfits[name] = int((~fits.all(axis=1)).sum())
        by_area[name] = int(np.isclose((high - low).prod(axis=1), evidence.areas, rtol=0.01).sum())
        by_outline[name] = int((abs(corners - evidence.outlines) <= _SLACK).all(axis=1).sum())
    if 2 * by_outline[best := max(_IN_WORDS, key=by_outline.__getitem__)] > has_outline.sum():
        return (None if by_outline[best] == by_outline[own] else best), []
    fitting = [name for name in _IN_WORDS if name != own and misfits[name] <= 0.01 * count]
    matching = [name for name in fitting if by_area[name] > 0.9 * count and by_area[own] < 0.5 * count]
    if len(matching) == 1:
        return matching[0], []
    fitting = [name for name in fitting if 20 * misfits[name] < misfits[own]]
    is_often = misfits[own] >= 3 and misfits[own] > 0.25 * count
    # Sizes do not always exceed the corners by chance, nor do corners lie in the wrong order.
    is_telling = "xyxy" in (own, *fitting) and count >= _PLAIN and misfits[own] >= 3
    is_plain = (misfits[own] >= _PLAIN and misfits[own] > 0.02 * count) or (is_telling and is_often)
    if len(fitting) == 1 and is_plain:
        return fitting[0], []
    return None, (fitting if is_plain or is_often else [])
