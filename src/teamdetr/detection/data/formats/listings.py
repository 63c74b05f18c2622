"""What the formats with one file for many images share: finding the files and the images, and the splits."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from teamdetr.detection.data.annotations import (
    MAX_COCO_BYTES,
    Annotation,
    Entry,
    Found,
    RawDataset,
    classes_in,
    unlabelled,
)
from teamdetr.detection.data.formats.class_lists import find_class_list
from teamdetr.detection.data.formats.folder_splits import hinted_split, split_by_folders
from teamdetr.detection.data.formats.geometry import MALFORMED, skipped_shapes
from teamdetr.detection.data.paths import (
    Finder,
    Tree,
    opening_of,
    relative_name,
    split_of,
    split_of_folders,
    unlabelled_split_folder,
)
from teamdetr.errors import InputError
from teamdetr.files import read_text
from teamdetr.imaging.images import is_image


@dataclass(slots=True)
class Listed:
    """An image as such a file gives it. The last three are as in ``Entry``."""

    name: str
    boxes: list[Annotation] = field(default_factory=list)
    size: tuple[float, float] = (math.nan, math.nan)
    subset: str = ""
    is_normalised: bool = False
    awaits_labels: bool = False
    group: str = ""


@dataclass
class Reading:
    """What a parser is given besides its file, and what it may add to."""

    tree: Tree
    box_format: str
    classes: list[str] = field(default_factory=list)  # that are declared
    skipped: list[str] = field(default_factory=list)  # the image of each point or line
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class ListingFormat:
    title: str
    suffixes: tuple[str, ...]
    recognises: Callable[[bytes], object]  # a file's opening
    parse: Callable[[Path, Reading], list[Listed]]
    box_format: str = ""
    # Such a file is labels only if it is passed itself.
    holds_results: Callable[[bytes], bool] = lambda _: False

    def is_own(self, file: Path) -> bool:
        return file.suffix.lower() in self.suffixes and bool(self.recognises(opening_of(file)))

    def _holds_labels(self, file: Path) -> bool:
        return self.is_own(file) and not self.holds_results(opening_of(file))

    def find(self, tree: Tree) -> Found | None:
        file = next(tree.recognised(self.suffixes, self._holds_labels), None)
        return Found(file, lambda: self._read_folder(tree)) if file else None

    def read_file(self, file: Path) -> RawDataset | None:
        if not self.is_own(file):
            return None
        folder = file.parent
        root = folder.parent if folder.name.lower().startswith(("annotation", "label")) else folder
        raw = self._read(Tree(root), [file])
        if list(raw.splits) == ["train"] and not hinted_split(file.stem):
            raw.splits = {split_of_folders([root.name]) or "train": raw.splits["train"]}
        return raw

    def _read_folder(self, tree: Tree) -> RawDataset:
        raw = self._read(tree, list(tree.recognised(self.suffixes, self._holds_labels)))
        used = {entry.image.path for entry in raw.entries}
        if folder := unlabelled_split_folder(tree.images, used, raw.splits, tree.root):
            raise InputError(f"{folder}: holds the images of a split, but no {self.title} file lists them.")
        splits = {
            e.image.path.parent: split
            for split, entries in raw.splits.items()
            for e in entries
            if e.image.path
        }
        for image in tree.images:
            if image not in used and image.parent in splits:
                raw.splits[splits[image.parent]].append(replace(unlabelled(image), awaits_labels=True))
        return raw

    def _read(self, tree: Tree, files: Sequence[Path]) -> RawDataset:
        reading = Reading(tree, self.box_format)
        by_name = Finder(tree.root, lambda: tree.images)
        by_stem = Finder(tree.root, lambda: tree.images, by_stem=True)
        has_train = any(hinted_split(file.stem) == "train" for file in files)
        placed = []
        for file in files:
            # A file for one image is named after that, and not after its split.
            namesake = by_stem.find(file.stem, [file.parent]).path
            try:
                images = self._parse(file, reading)
            except InputError as error:
                if not namesake or len(files) == 1:
                    raise
                reading.warnings.append(f"{error} Its image is left out.")
                continue
            own_split = split_of_folders([file.stem]) or hinted_split(file.stem, has_train=has_train)
            if namesake and len(images) == 1:
                own_split = None
            splits = {image.subset: _subset(image.subset, file, reading) or own_split for image in images}
            homes = {
                subset: _homes(file, subset or split or "", tree.root) for subset, split in splits.items()
            }
            for image in images:
                split = splits[image.subset]
                finder = by_name if is_image(Path(image.name.partition("?")[0])) else by_stem
                match = finder.find(image.name, homes[image.subset], split or split_of(file, tree.root))
                entry = Entry(
                    image=match,
                    source=file,
                    boxes=image.boxes,
                    recorded_size=image.size,
                    is_normalised=image.is_normalised,
                    awaits_labels=image.awaits_labels,
                    group=image.group,
                )
                placed.append((split, entry))
        placed = _without_copies(placed)
        unplaced = [entry for split, entry in placed if not split]
        result = split_by_folders(unplaced, tree.root, reading.warnings)
        for split, entry in placed:
            if split:
                result.setdefault(split, []).append(entry)
        return RawDataset(
            root=tree.root,
            classes=classes_in((entry for _, entry in placed), reading.classes),
            splits=result,
            warnings=reading.warnings + skipped_shapes(reading.skipped),
            box_format=reading.box_format,
        )

    def _parse(self, file: Path, reading: Reading) -> list[Listed]:
        try:
            images = self.parse(file, reading)
        except InputError:
            raise
        except MALFORMED as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else "a value is of the wrong kind"
            raise InputError(f"{file}: is not sound {self.title} data: {cause}. Export it again.") from error
        if not all(isinstance(image.name, str) and image.name.strip() for image in images):
            raise InputError(f"{file}: has labels without an image's name. Export it again.")
        return images


def json_lines(file: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each record, after its place in words."""
    for number, line in enumerate(re.split("[\r\n]+", read_text(file, MAX_COCO_BYTES).strip()), 1):
        if line.strip():
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{file}, record {number}: is not valid JSON. Export it again.") from error
            yield f"{file}, record {number}", record if isinstance(record, dict) else {}


def name_classes(
    images: Sequence[Listed], file: Path, reading: Reading, names: Mapping[int, str] | None = None
) -> None:
    """Classes that are given by number get these ``names``, or those of a list of classes nearby."""
    boxes = [box for image in images for box in image.boxes if box.label]
    listed = None if names else find_class_list(reading.tree, file)
    if not (names := listed.by_number if listed else names):
        return
    labels = {box.label for box in boxes}
    are_numbers = all(re.fullmatch(r"[0-9]{1,9}(\.0+)?", label) for label in labels)
    if are_numbers and not labels <= set(names.values()):
        numbers = {label: int(float(label)) for label in labels}
        used = set(numbers.values())
        starts_at_one = not (listed and listed.is_numbered) and 0 not in used and len(names) in used
        for box in boxes:
            if (name := names.get(numbers[box.label] - starts_at_one)) is None:
                raise InputError(f"{file}: class {box.label} is not in the list of classes. Add it there.")
            box.label = name
    if {box.label for box in boxes} <= set(names.values()):
        reading.classes += [names[number] for number in sorted(names)]


def _subset(name: str, file: Path, reading: Reading) -> str | None:
    split = hinted_split(name)
    if not split and name.lower() not in ("", "default"):
        reading.warnings.append(f"{file}: the subset '{name}' is no split's name, so its folder decides.")
    return split


def _homes(file: Path, subset: str, root: Path) -> list[Path]:
    """The folders that an image's name may be written from."""
    bases = (file.parent / "images", file.parent, root / "images", root)
    inner = [base / subset for base in bases] if re.fullmatch(r"[\w -]{1,99}", subset) else []
    return [home for home in dict.fromkeys([*inner, file.parent, *bases]) if home.is_dir()]


_Placed = list[tuple[str | None, Entry]]  # each with its split, if its file tells that


def _without_copies(placed: _Placed) -> _Placed:
    """Files may overlap: a table of all images and one of each split, or a project and its export."""
    in_a_split = {entry.image.path for split, entry in placed if split} - {None}
    firsts: dict[tuple[str | None, Path], Entry] = {}
    kept = []
    for split, entry in placed:
        path = entry.image.path
        if not split and path in in_a_split:
            continue
        first = firsts.setdefault((split, path), entry) if path else entry
        if first.source != entry.source:
            if _contents(first) == _contents(entry):
                continue
            if {box.label for box in first.boxes} & {box.label for box in entry.boxes}:
                raise InputError(
                    f"{entry.source}: gives {entry.image.written} other labels than "
                    f"{relative_name(first.source, entry.source.parent)} does. Pass one of them."
                )
        kept.append((split, entry))
    return kept


def _contents(entry: Entry) -> list[str]:
    return sorted(f"{box.label} {box.xywh}" for box in entry.boxes)
