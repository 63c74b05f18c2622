"""Pascal VOC: the challenge's layout, and XML files beside their images or in a folder for each split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, TreeBuilder, indent, tostring

from defusedxml import DefusedXmlException, ElementTree

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    MAX_LIST_BYTES,
    MAX_XML_DEPTH,
    Box,
    Entry,
    Found,
    RawDataset,
    around_rotated,
    class_name,
    to_flag,
    to_number,
)
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    Finder,
    Match,
    Tree,
    opening_of,
    relative_name,
    split_of,
    unlabelled_split_folder,
)
from teamdetr.errors import InputError
from teamdetr.files import read_text, write_text
from teamdetr.imaging.images import is_image


def _is_voc_file(file: Path) -> bool:
    return bool(re.search(rb"<annotation[\s>/]", opening_of(file), re.IGNORECASE))


def find(tree: Tree) -> Found | None:
    file = next(filter(_is_voc_file, tree.with_suffix(".xml")), None)
    return file and Found(file, lambda: _read_folder(tree))


def _read_folder(tree: Tree) -> RawDataset:
    reader = _Reader(tree)
    lists = _find_lists(tree)
    return reader.result(reader.read_lists(lists) if lists else reader.read_whole_folder())


def read_file(file: Path) -> RawDataset | None:
    if file.suffix.lower() != ".xml":
        return None
    folder = file.parent
    reader = _Reader(Tree(folder.parent if folder.name.lower() == "annotations" else folder))
    return reader.result({"train": [reader.to_entry(file, _parse(file))]})


def _find_lists(tree: Tree) -> dict[str, Path]:
    """The files that list the images of each split; 'default' is CVAT's name for images in no subset."""
    words = {**SPLIT_WORDS, "trainval": "trainval", "default": "default"}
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
        self.opened: set[Path] = set()
        # The challenge keeps masks under the names of their images.
        masks = ("SegmentationClass", "SegmentationObject")
        self.images = [file for file in tree.files if is_image(file) and file.parts[-2] not in masks]
        self.image_by_stem = Finder(tree.root, lambda: self.images, by_stem=True)
        self.image_by_name = Finder(tree.root, lambda: self.images)
        self.labels_by_stem = Finder(tree.root, lambda: tree.with_suffix(".xml"), by_stem=True)
        self.image_homes = [f for f in tree.folders if f.name.lower() in ("jpegimages", "images")]
        self.label_homes = [f for f in tree.folders if f.name.lower() == "annotations"]

    def result(self, splits: dict[str, list[Entry]]) -> RawDataset:
        if self.unlabelled:
            self.warnings.append(
                f"No XML file for {count_of(len(self.unlabelled), 'image')}, taken to show no objects: "
                f"{some_of(self.unlabelled)}. Remove any that are simply not labelled yet."
            )
        names = {box.label for entries in splits.values() for entry in entries for box in entry.boxes} - {""}
        ordered = sorted(names, key=lambda name: (name.casefold(), name))
        classes = {name: number for number, name in enumerate(ordered, 1)}
        return RawDataset(root=self.tree.root, classes=classes, splits=splits, warnings=self.warnings)

    def read_lists(self, files: dict[str, Path]) -> dict[str, list[Entry]]:
        listed = {name: dict.fromkeys(_read_lines(file), file) for name, file in files.items()}
        both = listed.pop("trainval", {})
        for split, other in (("train", "val"), ("val", "train")):
            rest = {line: file for line, file in both.items() if line not in listed.get(other, ())}
            if rest and not listed.get(split):
                listed[split] = rest
        if default := listed.pop("default", None):
            listed["train"] = listed.get("train", {}) | default
        splits = {split: self._read_split(split, lines) for split, lines in listed.items()}
        files_left = [file for file in self.tree.with_suffix(".xml") if file not in self.opened]
        if unlisted := [file.name for file in files_left if _is_voc_file(file)]:
            count = count_of(len(unlisted), "XML file")
            self.warnings.append(f"No split lists {count}, left unused: {some_of(unlisted)}.")
        return splits

    def _read_split(self, split: str, lines: dict[str, Path]) -> list[Entry]:
        """``lines`` gives the list that each comes from."""
        entries = [self._read_listed(line, file, split) for line, file in lines.items()]
        files = set(lines.values())
        if split != "test" and entries and all(entry and entry.source in files for entry in entries):
            raise InputError(f"{min(files)}: none of the images that it lists has an XML file. Add them.")
        return list(filter(None, entries))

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
            image=image if image.path else image._replace(written=file.stem),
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
        self.opened.add(file)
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


class _ShallowBuilder(TreeBuilder):
    depth = 0

    def start(self, tag: str, attributes: dict[str, str]) -> Element:  # type: ignore[override]
        self.depth += 1
        if self.depth > MAX_XML_DEPTH:
            raise ElementTree.ParseError(f"nested more than {MAX_XML_DEPTH} deep")
        return super().start(tag, attributes)

    def end(self, tag: str) -> Element:
        self.depth -= 1
        return super().end(tag)


def _parse(file: Path) -> Element:
    text = read_text(file, MAX_LABEL_BYTES).strip()
    # Like entities, default attributes let a small file fill the memory.
    parser = ElementTree.XMLParser(target=_ShallowBuilder(), forbid_dtd="<!ATTLIST" in text)
    try:
        parser.feed(text)
        annotation = parser.close()
    except DefusedXmlException as error:
        raise InputError(f"{file}: declares XML entities or attributes, which is not allowed.") from error
    except ElementTree.ParseError as error:
        raise InputError(f"{file}: is not valid XML ({error}).") from error
    if _tag(annotation) != "annotation":
        raise InputError(
            f"{file}: is not a Pascal VOC file, whose outermost tag is <annotation>. Export the labels as "
            "COCO, YOLO or Pascal VOC."
        )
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
    box = Box(name, x1, y1, x2 - x1, y2 - y1, is_crowd=to_flag(_text(element, "difficult")))
    extras = _child(element, "attributes")
    values = {} if extras is None else {_text(extra, "name"): _text(extra, "value") for extra in extras}
    return around_rotated(box, to_number(values.get("rotation", 0)))


def write(raw: RawDataset) -> None:
    folder = raw.root / "Annotations"
    folder.mkdir()
    for split, entries in raw.splits.items():
        for entry in entries:
            annotation, (width, height) = Element("annotation"), entry.recorded_size
            _add_fields(annotation, filename=entry.image.written)
            _add_fields(SubElement(annotation, "size"), width=width, height=height, depth=3)
            for label, x, y, width, height, _, is_crowd in entry.boxes:
                element = SubElement(annotation, "object")
                _add_fields(element, name=label, difficult=int(is_crowd))
                _add_fields(SubElement(element, "bndbox"), xmin=x, ymin=y, xmax=x + width, ymax=y + height)
            indent(annotation)
            (folder / entry.image.written).with_suffix(".xml").write_bytes(tostring(annotation, "utf-8"))
        stems = "".join(f"{Path(entry.image.written).stem}\n" for entry in entries)
        write_text(raw.root / "ImageSets" / "Main" / f"{split}.txt", stems)


def _add_fields(parent: Element, **fields: str | float) -> None:
    for tag, value in fields.items():
        SubElement(parent, tag).text = value if isinstance(value, str) else f"{round(value, 3):.10g}"
