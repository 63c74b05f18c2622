"""A picture for each image as its labels: black and white, a value for each object, or one for each class."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from teamdetr.detection.data.annotations import (
    Entry,
    Found,
    RawDataset,
    class_name,
    classes_in,
)
from teamdetr.detection.data.formats.class_lists import find_class_list
from teamdetr.detection.data.formats.folder_splits import hinted_split, split_by_folders
from teamdetr.detection.data.formats.label_files import find_lists, read_lists
from teamdetr.detection.data.formats.mask_objects import (
    CLASS_FOLDER,
    OBJECT_FOLDER,
    counted_from_background,
    is_no_class,
    lone_class,
    meaning_of_values,
    object_of,
    objects_in,
    voc_objects,
)
from teamdetr.detection.data.formats.mask_pictures import Regions, is_flat, regions_of
from teamdetr.detection.data.paths import (
    Match,
    Tree,
    fold,
    nearest_namesake,
    parts_of,
    unlabelled_split_folder,
)
from teamdetr.errors import InputError

_MASK_WORDS = r"masks?|labels?|gt|ground[-_ ]?truths?|seg|segmentations?|annotations?|instances?"
_MASK_FOLDER = re.compile(rf"masks?$|^segmentation|(^|[^a-z])({_MASK_WORDS})($|[^a-z])")
_IMAGE_FOLDER = re.compile(r"images?$|imgs?$|^photos?$")
_MASK_AFFIX = re.compile(rf"[-_. ]({_MASK_WORDS})$|^(mask|gt|seg|label)[-_. ]")
_IMAGE_AFFIX = re.compile(r"[-_. ](image|img|rgb|sat)$|^(image|img)[-_. ]")


class _Pair(NamedTuple):
    mask: Path
    image: Match
    is_one_object: bool = False  # the image has a picture for each


def find(tree: Tree) -> Found | None:
    masks = _named_like_masks(tree)
    paired = (pair.mask for pair in _pairs(tree, masks) if pair.image.path)
    first = next(paired, None) if masks else None
    # Photographs of people with and without masks have such names too.
    if first and (is_flat(first) or is_flat(next(paired, first))):
        return Found(first, lambda: _read(tree, masks), rank=0.5)
    return None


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
        keys = [(name, True) for name in folders]
        keys += [(fold(mask.stem), False), (stem, False), (unnumbered, True)]
        key, is_one_object = next((each for each in keys if each[0] in images), ("", False))
        yield _Pair(mask, nearest_namesake(mask, images.get(key, []), tree.root), is_one_object)


def _read(tree: Tree, masks: list[Path]) -> RawDataset:
    pairs = list(_pairs(tree, masks))
    pictures = regions_of([pair.mask for pair in pairs if pair.image.path], tree.root)
    names = counted_from_background(find_class_list(tree, masks[0]))
    has_objects = {pair.image.path for pair in pairs if OBJECT_FOLDER in pair.mask.parts}
    pairs = [
        pair for pair in pairs if CLASS_FOLDER not in pair.mask.parts or pair.image.path not in has_objects
    ]
    sound = {pair.mask: found for pair in pairs if isinstance(found := pictures.get(pair.mask), Regions)}
    whole = {pair.mask: sound[pair.mask] for pair in pairs if pair.mask in sound and not pair.is_one_object}
    kind = meaning_of_values(whole, names, tree.root)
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
            label = _class_of_folder(mask, image.path) or lone_class(names)
            if OBJECT_FOLDER in mask.parts:
                entry.boxes += voc_objects(mask, pictures, names, label)
            elif is_one_object:
                pieces = [piece for region in found.regions for piece in region.pieces]
                entry.boxes += [object_of(label, pieces)] if pieces else []
            else:
                entry.boxes += objects_in(mask, found, kind, names, label)
    folders = {image.parent for image in entries}
    photos = sorted(set(tree.images) - set(masks))
    for photo in photos:
        if photo.parent in folders and photo not in spoilt and photo not in entries:
            entries[photo] = Entry(image=Match(photo.name, photo), source=photo, lacks_label_file=True)
    splits = _splits(list(entries.values()), tree, warnings)
    if folder := unlabelled_split_folder(photos, [*entries, *spoilt], splits, tree.root):
        raise InputError(f"{folder}: holds the images of a split, but no mask for any. Add them.")
    declared = [name for name in names.by_number.values() if not is_no_class(name)] if names else []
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
    return {split: splits[split] + result.get(split, []) for split in sorted({*splits, *result})}


def _class_of_folder(mask: Path, image: Path) -> str:
    """As in masks/crack/a.png."""
    name = mask.parent.name
    is_other = name in image.parts or fold(name) == fold(image.stem) or hinted_split(name)
    return "" if is_other or _MASK_FOLDER.search(name.lower()) else class_name(name)
