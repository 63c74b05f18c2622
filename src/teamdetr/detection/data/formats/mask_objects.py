"""From the regions of a picture to objects: what its values stand for, and their classes."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from hotcoco import mask as coco_mask

from teamdetr.detection.core.masks import Mask, Rle
from teamdetr.detection.data.annotations import (
    UNNAMED,
    Annotation,
    from_corners,
)
from teamdetr.detection.data.formats.class_lists import ClassList
from teamdetr.detection.data.formats.mask_pictures import Region, Regions
from teamdetr.errors import InputError

_NO_CLASS = ("background", "bg", "void", "unlabeled", "unlabelled", "ignore")
_VOID = 0xE0E0C0  # the colour of VOC's borders
OBJECT_FOLDER, CLASS_FOLDER = "SegmentationObject", "SegmentationClass"


def is_no_class(name: str) -> bool:
    return name.strip("_").lower() in _NO_CLASS


def counted_from_background(listed: ClassList | None) -> ClassList | None:
    """A list that does not begin with the background begins with the value 1."""
    if not listed or listed.is_numbered or is_no_class(listed.by_number[0]):
        return listed
    return listed._replace(by_number={number + 1: name for number, name in listed.by_number.items()})


def lone_class(names: ClassList | None) -> str:
    real = {name for name in names.by_number.values() if not is_no_class(name)} if names else {UNNAMED}
    return real.pop() if len(real) == 1 else ""


def meaning_of_values(pictures: Mapping[Path, Regions], names: ClassList | None, root: Path) -> str:
    """What a value stands for: "binary", "class" or "object"."""
    pictures = {path: found for path, found in pictures.items() if OBJECT_FOLDER not in path.parts}
    regions = [region for found in pictures.values() for region in _without_void(found)]
    values = {region.value for region in regions}
    has_one_value = len(values) <= 1 or values == {1, 255}
    is_binary = has_one_value and all(len(found.regions) <= 1 for found in pictures.values())
    if is_binary and (lone_class(names) or values == {255}):
        return "binary"
    if not lone_class(names):
        return "class"
    scattered = sum(sum(coco_mask.area(piece) > 16 for piece in region.pieces) > 1 for region in regions)
    lack_ground = 2 * sum(not found.has_zero for found in pictures.values()) > len(pictures)
    has_classes = any(CLASS_FOLDER in path.parts for path in pictures)
    if 2 * scattered <= len(regions) and not lack_ground and not has_classes:
        return "object"
    if names:
        return "class"
    raise InputError(
        f"{root}: the values in the masks seem to stand for classes, not for objects. Add classes.txt, with "
        "'background' and the class of each further value on a line of its own."
    )


def _without_void(found: Regions) -> list[Region]:
    """Beside values that count from 1, 255 marks what is not labelled."""
    count = len(found.regions)
    are_counted = count > 1 and all(r.value < 32 or r.value <= count for r in found.regions[:-1])
    return [r for r in found.regions if r.colour != _VOID and not (are_counted and r.value == 255)]


def objects_in(
    mask: Path, found: Regions, kind: str, names: ClassList | None, label: str
) -> list[Annotation]:
    if kind == "object":
        return [object_of(label, region.pieces) for region in _without_void(found)]
    if kind == "binary" and not label:
        raise InputError(f"{mask}: is black and white, so it cannot tell the listed classes apart. List one.")
    named = [(label if kind == "binary" else _class_of(mask, r, names), r) for r in _without_void(found)]
    return [
        object_of(name, [piece]) for name, region in named if not is_no_class(name) for piece in region.pieces
    ]


def _class_of(mask: Path, region: Region, names: ClassList | None) -> str:
    if not names:
        return UNNAMED
    name = names.name_of(region.value, region.colour)
    if not name and region.value != 255 and region.colour != _VOID:
        raise InputError(
            f"{mask}: has the value {region.value}, which {names.file.name} does not name. Add it."
        )
    return name or "void"


def _merged(pieces: list[Rle]) -> Rle:
    return pieces[0] if len(pieces) == 1 else Mask.from_rle(coco_mask.merge(pieces)).source  # type: ignore[return-value]


def object_of(label: str, pieces: list[Rle]) -> Annotation:
    rle = _merged(pieces)
    return from_corners(label, *Mask.from_rle(rle).bounds).with_mask(rle) if label else Annotation()


def class_picture(mask: Path) -> Path:
    return Path(*(CLASS_FOLDER if part == OBJECT_FOLDER else part for part in mask.parts))


def voc_objects(
    mask: Path, pictures: Mapping[Path, Regions | InputError], names: ClassList | None, label: str
) -> list[Annotation]:
    """VOC has one picture for the objects, and another for their classes."""
    found, classes = pictures[mask], pictures.get(class_picture(mask))
    if not isinstance(found, Regions):
        return []
    areas = classes.regions if isinstance(classes, Regions) and classes[:2] == found[:2] and names else []
    objects = []
    for region in _without_void(found):
        shared = [
            coco_mask.area(coco_mask.merge([_merged(region.pieces), _merged(a.pieces)], True)) for a in areas
        ]
        name = _class_of(mask, areas[np.argmax(shared)], names) if any(shared) else label
        if not is_no_class(name):
            objects.append(object_of(name or UNNAMED, region.pieces))
    return objects
