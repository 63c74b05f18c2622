"""One object as the page has it: as in the journal, but with a "mask" in the place of its "segmentation".

A mask is COCO's "segmentation" together with the "box" that it was made for. It is stretched from there
to the object's box only when it is saved, so that no number of edits wears its outline down. A mask that only
repeats an object's "corners" is left out, and follows them.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from teamdetr.detection.core import quads
from teamdetr.detection.core.columns import shape_columns
from teamdetr.detection.core.masks import Mask
from teamdetr.detection.data.journal.corrections import Json
from teamdetr.detection.data.journal.objects import mask_of, segmentation_of
from teamdetr.detection.data.journal.overlay import Size
from teamdetr.detection.data.outlines import parse_mask
from teamdetr.errors import InputError
from teamdetr.imaging.images import MAX_IMAGE_PIXELS


def to_journal(rows: Mapping[str, Json], size: Size) -> dict[str, Json]:
    """With each mask where its box now is, as readers of the journal expect."""
    saved = {key: dict(row) for key, row in rows.items()}
    for row in saved.values():
        if (mask := row.get("mask")) and mask["box"] == row["box"] and _fits(mask["segmentation"], size):
            row["segmentation"] = row.pop("mask")["segmentation"]
        elif mask:
            row["segmentation"] = segmentation_of(_placed_mask(row), size)
        if row.pop("is_own_mask", False) and "corners" in row:
            row.setdefault("segmentation", [np.ravel(row["corners"]).tolist()])
    return saved


def from_journal(saved: Mapping[str, Json]) -> dict[str, Json]:
    rows = {key: dict(row) for key, row in saved.items()}
    for row in rows.values():
        segmentation = row.pop("segmentation", None)
        if isinstance(segmentation, list) and quads.is_same(segmentation, row.get("corners")):
            row["is_own_mask"] = True
        elif segmentation:
            row.setdefault("mask", {"segmentation": segmentation, "box": row["box"]})
    return rows


def checked(row: Json, size: Size) -> Json:
    """An object from the page, as a label of the user's. Fields that mean nothing here are kept."""
    row = {key: value for key, value in row.items() if key not in ("key", "score", "segmentation")}
    if not isinstance(row.get("label"), str):
        raise InputError("An object needs a label, the name of its class.")
    check_box(row.get("box"), size)
    if "id" in row and not (type(row["id"]) is int and 0 < row["id"] < 2**24):
        raise InputError(f"An object's id is a whole number from 1 to {2**24 - 1:,}; got {row['id']}.")
    if row.get("mask") is None:
        row.pop("mask", None)
    else:
        checked_mask(row["mask"], size)
    for column in shape_columns().values():
        if row.get(column.key) is None:
            row = {key: value for key, value in row.items() if not key.startswith(column.key)}
            continue
        try:
            column.collect([column.in_record(row[column.key], row)], size)
        except ValueError as error:
            raise InputError(f"An object's {column.key} cannot be used: {error}.") from error
    return row


def checked_mask(mask: Any, size: Size) -> Mask:
    """Where it was made. It may be of an image of another size, from which it was pasted."""
    match mask:
        case {
            "segmentation": {"size": [int(height), int(width)], "counts": str()} as segmentation,
            "box": box,
        }:
            size = width, height
        case {"segmentation": [_, *_] as segmentation, "box": box} if _is_numbers(box) and len(box) == 4:
            size = max(size[0], math.ceil(box[2])), max(size[1], math.ceil(box[3]))
        case _:
            raise InputError(
                "A mask is COCO's polygons or compressed RLE, with the box that it was made for."
            )
    check_box(box, size)
    if size[0] * size[1] > MAX_IMAGE_PIXELS:
        raise InputError(f"A mask has at most {MAX_IMAGE_PIXELS:,} pixels.")
    try:
        return parse_mask(segmentation, *size)
    except ValueError as error:
        raise InputError(f"That mask cannot be used: {error}") from error


def check_box(box: Any, size: Size) -> None:
    width, height = np.add(size, 0.01)  # boxes are rounded
    is_box = _is_numbers(box) and len(box) == 4
    if not (is_box and 0 <= box[0] < box[2] <= width and 0 <= box[1] < box[3] <= height):
        raise InputError(
            f"A box is x1, y1, x2, y2 inside the image of {size[0]} x {size[1]} pixels; got {box}."
        )


def _fits(segmentation: Any, size: Size) -> bool:
    return not isinstance(segmentation, dict) or segmentation["size"] == [size[1], size[0]]


def _placed_mask(row: Json) -> Mask:
    mask = mask_of(row["mask"]["segmentation"])
    (low, high), (new_low, new_high) = np.reshape([row["mask"]["box"], row["box"]], (2, 2, 2))
    scale = (new_high - new_low) / (high - low)
    return mask.moved(scale, new_low - low * scale)


def _is_numbers(values: Any) -> bool:
    return isinstance(values, list) and all(
        type(value) in (int, float) and abs(value) < 1e9 for value in values
    )
