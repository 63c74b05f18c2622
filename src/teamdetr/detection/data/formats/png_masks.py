"""A picture for each image as its labels: black and white, a value for each object, or one for each class."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from hotcoco import mask as coco_mask

from teamdetr.detection.core.masks import Mask, Rle
from teamdetr.detection.core.nms import pairwise_iou
from teamdetr.detection.data.annotations import (
    UNNAMED,
    Annotation,
    Entry,
    Found,
    RawDataset,
    class_name,
    classes_in,
    from_corners,
)
from teamdetr.detection.data.formats.class_lists import ClassList, find_class_list
from teamdetr.detection.data.formats.folder_splits import hinted_split, split_by_folders
from teamdetr.detection.data.formats.label_files import find_lists, read_lists
from teamdetr.detection.data.formats.mask_pictures import Region, Regions, is_flat, regions_of
from teamdetr.detection.data.paths import Match, Tree, fold, parts_of, split_of, unlabelled_split_folder
from teamdetr.errors import InputError

_MASK_WORDS = r"masks?|labels?|gt|ground[-_ ]?truths?|seg|segmentations?|annotations?|instances?"
_MASK_FOLDER = re.compile(rf"masks?$|^segmentation|(^|[^a-z])({_MASK_WORDS})($|[^a-z])")
_IMAGE_FOLDER = re.compile(r"images?$|imgs?$|^photos?$")
_MASK_AFFIX = re.compile(rf"[-_. ]({_MASK_WORDS})$|^(mask|gt|seg|label)[-_. ]")
_IMAGE_AFFIX = re.compile(r"[-_. ](image|img|rgb|sat)$|^(image|img)[-_. ]")
_NO_CLASS = ("background", "bg", "void", "unlabeled", "unlabelled", "ignore")
_VOID = 0xE0E0C0  # the colour of VOC's borders
_OBJECTS, _CLASSES = "SegmentationObject", "SegmentationClass"


class _Pair(NamedTuple):
    mask: Path
    image: Match
    is_one_object: bool = False  # the image has a picture for each


def find(tree: Tree) -> Found | None:
    masks = _named_like_masks(tree)
    paired = (pair.mask for pair in _pairs(tree, masks) if pair.image.path)
    first = next(paired, None) if masks else None
    return (
        Found(first, lambda: _read(tree, masks), rank=0.5)
        if first and _look_like_masks(first, paired)
        else None
    )


def _look_like_masks(first: Path, others: Iterator[Path]) -> bool:
    """Photographs of people with and without masks have such names too."""
    return is_flat(first) or is_flat(next(others, first))


def _named_like_masks(tree: Tree) -> list[Path]:
    @cache
    def holds_masks(folder: tuple[str, ...]) -> bool:
        for name in map(str.lower, reversed(folder[len(tree.root.parts) :])):
            if _MASK_FOLDER.search(name) or _IMAGE_FOLDER.search(name):
                return bool(_MASK_FOLDER.search(name))
        return False

    return [
        path for path in tree.images if holds_masks(path.parts[:-1]) or _MASK_AFFIX.search(path.stem.lower())
    ]


def _pairs(tree: Tree, masks: Sequence[Path]) -> Iterator[_Pair]:
    images = defaultdict(list)
    for image in sorted(set(tree.images) - set(masks)):
        for key in {fold(image.stem), fold(image.name), _IMAGE_AFFIX.sub("", fold(image.stem))}:
            images[key].append(image)
    for mask in masks:
        stem = _MASK_AFFIX.sub("", fold(mask.stem))
        folders = [fold(name) for name in mask.parts[len(tree.root.parts) : -1][:-3:-1]]
        unnumbered = _MASK_AFFIX.sub("", re.sub(r"[-_. ]\d+$", "", stem))
        keys = [(name, True) for name in folders] + [
            (fold(mask.stem), False),
            (stem, False),
            (unnumbered, True),
        ]
        key, is_one_object = next((each for each in keys if each[0] in images), ("", False))
        yield _Pair(mask, _nearest(mask, images.get(key, []), tree.root), is_one_object)


def _nearest(mask: Path, images: list[Path], root: Path) -> Match:
    """Where folders reuse names, the image whose folders are most like the mask's."""
    split = split_of(mask, root)
    likeness = {
        image: len(set(image.parts[:-1]) & set(mask.parts[:-1]))
        for image in images
        if split is None or split_of(image, root) in (split, None)
    }
    most = max(likeness.values(), default=0)
    best = [image for image in likeness if likeness[image] == most]
    return Match(best[0].name, best[0]) if len(best) == 1 else Match(mask.stem, rivals=len(best))


def _read(tree: Tree, masks: list[Path]) -> RawDataset:
    pairs = list(_pairs(tree, masks))
    pictures = regions_of([pair.mask for pair in pairs if pair.image.path], tree.root)
    names = _names(find_class_list(tree, masks[0]))
    has_objects = {pair.image.path for pair in pairs if _OBJECTS in pair.mask.parts}
    pairs = [pair for pair in pairs if _CLASSES not in pair.mask.parts or pair.image.path not in has_objects]
    sound = {pair.mask: found for pair in pairs if isinstance(found := pictures.get(pair.mask), Regions)}
    whole = {pair.mask: sound[pair.mask] for pair in pairs if pair.mask in sound and not pair.is_one_object}
    kind = _kind(whole, names, tree.root)
    warnings = [
        f"{error} Its image is left out." for error in pictures.values() if isinstance(error, InputError)
    ]
    spoilt = {pair.image.path for pair in pairs if pair.image.path and pair.mask not in sound}
    entries: dict[Path, Entry] = {}
    for mask, image, is_one_object in (pair for pair in pairs if pair.image.path not in spoilt):
        entry = entries.setdefault(image.path or mask, Entry(image=image, source=mask))
        if image.path:
            found = sound[mask]
            entry.recorded_size = found.width, found.height
            label = _class_of_folder(mask, image.path) or _lone_class(names)
            if _OBJECTS in mask.parts:
                entry.boxes += _voc_objects(mask, pictures, names, label)
            elif is_one_object:
                pieces = [piece for region in found.regions for piece in region.pieces]
                entry.boxes += [_object(label, pieces)] if pieces else []
            else:
                entry.boxes += _objects(mask, found, kind, names, label)
    folders = {image.parent for image in entries}
    for image in sorted(set(tree.images) - set(masks) - spoilt - entries.keys()):
        if image.parent in folders:
            entries[image] = Entry(image=Match(image.name, image), source=image, lacks_label_file=True)
    splits = _splits(list(entries.values()), tree, warnings)
    if folder := unlabelled_split_folder(
        sorted(set(tree.images) - set(masks)), [*entries, *spoilt], splits, tree.root
    ):
        raise InputError(f"{folder}: holds the images of a split, but no mask for any. Add them.")
    declared = [name for name in names.by_number.values() if not _is_no_class(name)] if names else []
    return RawDataset(
        root=tree.root, classes=classes_in(entries.values(), declared), splits=splits, warnings=warnings
    )


def _splits(entries: list[Entry], tree: Tree, warnings: list[str]) -> dict[str, list[Entry]]:
    listed = {
        fold(name): split
        for split, lines in read_lists(find_lists(tree, warnings)).items()
        for line in lines
        for name in parts_of(line)[-1:]
    }
    splits = defaultdict(list)
    for entry in entries:
        image = entry.image.path or entry.source
        splits[listed.get(fold(image.name)) or listed.get(fold(image.stem), "")].append(entry)
    result = split_by_folders(splits.pop("", []), tree.root, warnings)
    return {split: splits[split] + result.get(split, []) for split in {*splits, *result}}


def _is_no_class(name: str) -> bool:
    return name.strip("_").lower() in _NO_CLASS


def _names(listed: ClassList | None) -> ClassList | None:
    """A list that does not begin with the background begins with the value 1."""
    if not listed or listed.is_numbered or _is_no_class(listed.by_number[0]):
        return listed
    return listed._replace(by_number={number + 1: name for number, name in listed.by_number.items()})


def _lone_class(names: ClassList | None) -> str:
    real = {name for name in names.by_number.values() if not _is_no_class(name)} if names else {UNNAMED}
    return real.pop() if len(real) == 1 else ""


def _class_of_folder(mask: Path, image: Path) -> str:
    """As in masks/crack/a.png."""
    name = mask.parent.name
    is_other = name in image.parts or fold(name) == fold(image.stem) or hinted_split(name)
    return "" if is_other or _MASK_FOLDER.search(name.lower()) else class_name(name)


def _kind(pictures: Mapping[Path, Regions], names: ClassList | None, root: Path) -> str:
    """What a value stands for: "binary", "class" or "object"."""
    pictures = {path: found for path, found in pictures.items() if _OBJECTS not in path.parts}
    regions = [region for found in pictures.values() for region in _without_void(found)]
    values = {region.value for region in regions}
    is_binary = all(len(found.regions) <= 1 for found in pictures.values()) and (
        len(values) <= 1 or values == {1, 255}
    )
    if is_binary and (_lone_class(names) or values == {255}):
        return "binary"
    if not _lone_class(names):
        return "class"
    scattered = sum(sum(coco_mask.area(piece) > 16 for piece in region.pieces) > 1 for region in regions)
    lack_ground = 2 * sum(not found.has_zero for found in pictures.values()) > len(pictures)
    if (
        2 * scattered <= len(regions)
        and not lack_ground
        and not any(_CLASSES in path.parts for path in pictures)
    ):
        return "object"
    if names:
        return "class"
    raise InputError(
        f"{root}: the values in the masks seem to stand for classes, not for objects. Add classes.txt, with "
        "'background' and the class of each further value on a line of its own."
    )


def _without_void(found: Regions) -> list[Region]:
    """Beside values that count from 1, 255 marks what is not labelled."""
    are_counted = len(found.regions) > 1 and all(
        r.value < 32 or r.value <= len(found.regions) for r in found.regions[:-1]
    )
    return [r for r in found.regions if r.colour != _VOID and not (are_counted and r.value == 255)]


def _objects(mask: Path, found: Regions, kind: str, names: ClassList | None, label: str) -> list[Annotation]:
    if kind == "object":
        return [_object(label, region.pieces) for region in _without_void(found)]
    if kind == "binary" and not label:
        raise InputError(f"{mask}: is black and white, so it cannot tell the listed classes apart. List one.")
    named = [(label if kind == "binary" else _class_of(mask, r, names), r) for r in _without_void(found)]
    return [
        _object(name, [piece]) for name, region in named if not _is_no_class(name) for piece in region.pieces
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


def _object(label: str, pieces: list[Rle]) -> Annotation:
    rle = _merged(pieces)
    return from_corners(label, *Mask.from_rle(rle).bounds).with_mask(rle) if label else Annotation()


def _class_picture(mask: Path) -> Path:
    return Path(*(_CLASSES if part == _OBJECTS else part for part in mask.parts))


def _voc_objects(
    mask: Path, pictures: Mapping[Path, Regions | InputError], names: ClassList | None, label: str
) -> list[Annotation]:
    """VOC has one picture for the objects, and another for their classes."""
    found, classes = pictures[mask], pictures.get(_class_picture(mask))
    if not isinstance(found, Regions):
        return []
    areas = classes.regions if isinstance(classes, Regions) and classes[:2] == found[:2] and names else []
    objects = []
    for region in _without_void(found):
        shared = [
            coco_mask.area(coco_mask.merge([_merged(region.pieces), _merged(a.pieces)], True)) for a in areas
        ]
        name = _class_of(mask, areas[np.argmax(shared)], names) if any(shared) else label
        if not _is_no_class(name):
            objects.append(_object(name or UNNAMED, region.pieces))
    return objects


def add_voc_masks(raw: RawDataset, tree: Tree) -> None:
    """Give VOC's objects their masks from SegmentationObject. CVAT has some objects only there."""
    by_stem = defaultdict(list)
    for path in tree.images:
        if path.parts[-2] == _OBJECTS or path.parts[-3:-2] == (_OBJECTS,):
            by_stem[path.stem].append(path)
    images = [(entry, entry.image.path) for entry in raw.entries if entry.image.path] if by_stem else []
    masks = [
        (e, mask) for e, image in images if (mask := _nearest(image, by_stem[image.stem], tree.root).path)
    ]
    if not masks:
        return
    names = _names(find_class_list(tree, masks[0][1]))
    paths = [mask for _, mask in masks]
    pictures = regions_of(paths + [p for p in map(_class_picture, paths) if names and p.is_file()], tree.root)
    raw.warnings += [
        f"{error} The boxes are kept." for error in pictures.values() if isinstance(error, InputError)
    ]
    for entry, mask in masks:
        painted = _voc_objects(mask, pictures, names, UNNAMED)
        spare = _attach(entry.boxes, painted)
        entry.boxes += [box for box in spare if box.label != UNNAMED]
    raw.classes = classes_in(raw.entries)


def _attach(boxes: list[Annotation], painted: list[Annotation]) -> list[Annotation]:
    """Each mask goes to the box that fits it best, and among equals in order. Returns those left over."""
    own, theirs = (
        np.nan_to_num(np.reshape([box.xywh for box in each], (-1, 4))) for each in (boxes, painted)
    )
    ious = pairwise_iou(own, theirs, np.zeros(len(theirs), np.bool_))
    spare = dict(enumerate(painted))
    while ious.size and np.nanmax(ious, initial=-math.inf) > 0.25:
        row, column = np.unravel_index(np.nanargmax(ious), ious.shape)
        ious[row] = ious[:, column] = 0
        mask = spare.pop(int(column)).mask
        if boxes[row].mask is None:
            boxes[row] = boxes[row].with_mask(mask)
    return list(spare.values())
