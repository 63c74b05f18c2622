"""Pascal VOC: the challenge's layout, and XML files beside their images or in a folder for each split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from defusedxml import DefusedXmlException, ElementTree

from teamdetr.detection.data.images import is_image
from teamdetr.detection.data.limits import MAX_LABEL_BYTES, MAX_LIST_BYTES
from teamdetr.detection.data.listing import (
    Box,
    Entry,
    Listing,
    class_name,
    count_of,
    some_of,
    to_flag,
    to_number,
)
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    Finder,
    Match,
    Tree,
    relative_name,
    split_of,
    unlabelled_split_folder,
)
from teamdetr.errors import InputError
from teamdetr.files import read_text


def is_voc_file(file: Path) -> bool:
    try:
        return bool(re.search(r"<annotation[\s>/]", read_text(file, MAX_LABEL_BYTES), re.IGNORECASE))
    except InputError:
        return False


def read_voc_folder(tree: Tree) -> Listing:
    reader = _Reader(tree)
    lists = _find_lists(tree)
    return reader.listing(reader.read_lists(lists) if lists else reader.read_whole_folder())


def read_voc_file(file: Path) -> Listing:
    folder = file.parent
    reader = _Reader(Tree(folder.parent if folder.name.lower() == "annotations" else folder))
    return reader.listing({"train": [reader.to_entry(file, _parse(file))]})


def _find_lists(tree: Tree) -> dict[str, Path]:
    """The files that list the images of each split; 'trainval' stands in if there is no 'train'."""
    words = {**SPLIT_WORDS, "trainval": "trainval"}
    files = [file for file in tree.with_suffix(".txt") if file.stem.lower() in words]
    for home in (("imagesets", "main"), ("imagesets",), ()):
        homes = defaultdict(list)
        for file in files:
            ending = tuple(part.lower() for part in file.parts[-1 - len(home) : -1])
            if ending == home and (home or file.parent == tree.root):
                homes[file.parent].append(file)
        if len(homes) > 1:
            names = some_of([relative_name(folder, tree.root) for folder in homes])
            raise InputError(f"{tree.root}: holds several VOC datasets ({names}). Pass the folder of one.")
        for found in homes.values():
            return {words[file.stem.lower()]: file for file in found}
    return {}


class _Reader:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.warnings: list[str] = []
        self.unlabelled: list[str] = []
        # The challenge keeps masks under the names of their images.
        masks = ("SegmentationClass", "SegmentationObject")
        self.images = [file for file in tree.files if is_image(file) and file.parts[-2] not in masks]
        self.image_by_stem = Finder(tree.root, lambda: self.images, by_stem=True)
        self.image_by_name = Finder(tree.root, lambda: self.images)
        self.labels_by_stem = Finder(tree.root, lambda: tree.with_suffix(".xml"), by_stem=True)
        self.image_homes = [f for f in tree.folders if f.name.lower() in ("jpegimages", "images")]
        self.label_homes = [f for f in tree.folders if f.name.lower() == "annotations"]

    def listing(self, splits: dict[str, list[Entry]]) -> Listing:
        if self.unlabelled:
            self.warnings.append(
                f"No XML file for {count_of(len(self.unlabelled), 'image')}, taken to show no objects: "
                f"{some_of(self.unlabelled)}. Remove any that are simply not labelled yet."
            )
        names = {box.label for entries in splits.values() for entry in entries for box in entry.boxes} - {""}
        ordered = sorted(names, key=lambda name: (name.casefold(), name))
        classes = {name: number for number, name in enumerate(ordered, 1)}
        return Listing(
            format="voc", root=self.tree.root, classes=classes, splits=splits, warnings=self.warnings
        )

    def read_lists(self, files: dict[str, Path]) -> dict[str, list[Entry]]:
        lines = {split: _read_lines(file) for split, file in files.items()}
        both = lines.pop("trainval", [])
        if both and not lines.get("train"):
            held_out = set(lines.get("val", []))
            lines["train"] = [line for line in both if line not in held_out]
            files["train"] = files["trainval"]
        splits = {}
        for split, listed in lines.items():
            file = files[split]
            splits[split] = [entry for line in listed if (entry := self._read_listed(line, file, split))]
            if split != "test" and listed and sum(e.source == file for e in splits[split]) == len(listed):
                raise InputError(f"{file}: none of the images that it lists has an XML file. Add them.")
        return splits

    def read_whole_folder(self) -> dict[str, list[Entry]]:
        root = self.tree.root
        splits: dict[str, list[Entry]] = {}
        claimed = set()
        split_by_folder: dict[Path, str] = {}
        for file in self.tree.with_suffix(".xml"):
            entry = self._read_labelled(file)
            image = (entry.image if entry else self._image_named_like(file)).path
            if entry or image:
                split = split_of(file, root) or (image and split_of(image, root)) or "train"
                splits.setdefault(split, []).extend([entry] if entry else [])
                if image:
                    claimed.add(image)
                    split_by_folder.setdefault(image.parent, split)
        if folder := unlabelled_split_folder(self.images, claimed, splits, root):
            raise InputError(f"{folder}: holds the images of a split, but none has an XML file. Add them.")
        for image in self.images:
            if image not in claimed and image.parent in split_by_folder:
                splits[split_by_folder[image.parent]].append(
                    self._background(Match(image.name, image), image)
                )
        return splits

    def to_entry(self, file: Path, annotation: Element) -> Entry:
        image = self._image_named_like(file)
        # Files are renamed in pairs, which leaves <filename> stale; so it only helps where the stem does not.
        if image.path is None and (name := _text(annotation, "filename")):
            named = self.image_by_name.find(name, self._homes(file), split_of(file, self.tree.root))
            if named.path and self.labels_by_stem.find(named.path.stem, [file.parent]).path in (None, file):
                image = Match(image.written, named.path, closeness=0)
        size = _child(annotation, "size")
        return Entry(
            image=image,
            source=file,
            boxes=[_to_box(child) for child in annotation if _tag(child) == "object"],
            recorded_size=(to_number(_text(size, "width")), to_number(_text(size, "height"))),
        )

    def _read_listed(self, stem: str, list_file: Path, split: str) -> Entry | None:
        labels = self.labels_by_stem.find(stem, self.label_homes, split)
        if not labels.path and is_image(Path(stem)):
            stem = stem.rpartition(".")[0]
            labels = self.labels_by_stem.find(stem, self.label_homes, split)
        if labels.path:
            return self._read_labelled(labels.path)
        if labels.rivals:
            self.warnings.append(f"{list_file}: the XML file of {stem} {labels.failure}. It is left out.")
            return None
        return self._background(self.image_by_stem.find(stem, self.image_homes, split), list_file)

    def _read_labelled(self, file: Path) -> Entry | None:
        try:
            return self.to_entry(file, _parse(file))
        except InputError as error:
            self.warnings.append(f"{error} Its image is left out.")
            return None

    def _background(self, image: Match, source: Path) -> Entry:
        if image.path:
            self.unlabelled.append(image.path.name)
        return Entry(image=image, source=source)

    def _homes(self, file: Path) -> Sequence[Path]:
        beside = [file.parent.parent / name for name in ("JPEGImages", "images")]
        return [file.parent, *beside, *self.image_homes]

    def _image_named_like(self, file: Path) -> Match:
        root = self.tree.root
        written = "/".join((*file.parts[len(root.parts) : -1], file.stem))
        return self.image_by_stem.find(written, self._homes(file), split_of(file, root))


def _read_lines(file: Path) -> list[str]:
    """A line is a stem, a file name or a path; PaddleDetection adds the XML file's path after a space."""
    lines = (
        re.sub(r"\s\S+\.xml$", "", line.strip()) for line in read_text(file, MAX_LIST_BYTES).splitlines()
    )
    return list(dict.fromkeys(filter(None, lines)))


def _parse(file: Path) -> Element:
    text = read_text(file, MAX_LABEL_BYTES).strip()
    try:
        annotation = ElementTree.fromstring(text)
    except DefusedXmlException as error:
        raise InputError(f"{file}: declares XML entities, which are not allowed.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: is not valid XML ({error}).") from error
    if _tag(annotation) != "annotation":
        raise InputError(f"{file}: is not a Pascal VOC file, whose outermost tag is <annotation>.")
    return annotation


def _tag(element: Element) -> str:
    return element.tag.rpartition("}")[2].lower()


def _child(parent: Element | None, tag: str) -> Element | None:
    """Direct children only: the <part>s of an object have names and boxes of their own."""
    return None if parent is None else next((child for child in parent if _tag(child) == tag), None)


def _text(parent: Element | None, tag: str) -> str:
    child = _child(parent, tag)
    return "" if child is None else (child.text or "").strip()


def _to_box(element: Element) -> Box:
    """Corners are taken as written. The challenge counts pixels from 1, but most labelling tools do not."""
    corners = _child(element, "bndbox")
    x1, y1, x2, y2 = (to_number(_text(corners, tag)) for tag in ("xmin", "ymin", "xmax", "ymax"))
    name = class_name(_text(element, "name"))
    if not name:
        return Box("")
    return Box(name, x1, y1, x2 - x1, y2 - y1, is_crowd=to_flag(_text(element, "difficult")))
