"""What the formats with a label file for each image share: lists of splits, and pairing files with images."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import (
    MAX_LIST_BYTES,
    Annotation,
    Entry,
    RawDataset,
    classes_in,
    to_number,
)
from teamdetr.detection.data.formats.folder_splits import split_by_folders
from teamdetr.detection.data.formats.geometry import skipped_shapes
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    Finder,
    Match,
    Tree,
    fold,
    opening_of,
    relative_name,
    split_in_name,
    split_of,
    unlabelled_split_folder,
)
from teamdetr.errors import InputError
from teamdetr.files import read_text
from teamdetr.imaging.images import is_image

# 'default' is CVAT's name for images in no subset.
LIST_WORDS = {**SPLIT_WORDS, "trainval": "trainval", "default": "default"}

# VOC, Supervisely and KITTI keep masks and other cameras' pictures under the names of the images.
_NOT_THE_IMAGES = ("SegmentationClass", "SegmentationObject", "masks_machine", "masks_human", "image_3")

Lines = dict[str, Path]  # each line of a split, with the list that it comes from


def find_lists(tree: Tree, warnings: list[str]) -> dict[str, list[Path]]:
    """The text files that list the images of each split, from the likeliest folder that has any."""
    named = [(file, word) for file in tree.with_suffix(".txt") if (word := split_in_name(file, LIST_WORDS))]
    stems = {fold(image.stem) for image in tree.images} if named else set()
    ranked: dict[int, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for file, word in named:
        above = [part.lower() for part in file.parts[-3:-1]]
        usual = [above == ["imagesets", "main"], above[-1] == "imagesets", file.parent == tree.root, True]
        is_plain, may_be_labels = file.stem.lower() in LIST_WORDS, fold(file.stem) in stems
        is_sure = is_plain and any(usual[:-1]) and not may_be_labels
        if is_sure or ((is_plain or not may_be_labels) and _names_an_image(file, stems)):
            ranked[usual.index(True)][word].append(file)
    rank = min(ranked, default=0)
    lists = {
        word: [file for file in files if file.stem.lower() in LIST_WORDS] or files
        for word, files in ranked[rank].items()
    }
    for files in lists.values():
        if len({file.parent for file in files}) > 1:
            names = some_of([relative_name(file, tree.root) for file in files])
            if rank < 2:
                raise InputError(
                    f"{tree.root}: holds several VOC datasets ({names}). Pass the folder of one."
                )
            warnings.append(f"Several lists stand for one split, so no list is used: {names}.")
            return {}
    return lists


def _names_an_image(file: Path, stems: Container[str]) -> bool:
    lines = map(_listed_name, opening_of(file)[:4096].decode(errors="ignore").splitlines())
    names = [fold(re.split(r"[/\\]", line)[-1]) for line in lines if line]
    return any(name in stems or (is_image(Path(name)) and Path(name).stem in stems) for name in names)


def _listed_name(line: str, has_flags: bool = True) -> str:
    """PaddleDetection adds the XML file's path, and VOC's list for a class 1, 0 or -1."""
    name = re.sub(r"\s\S+\.xml$", "", line.strip().lstrip("\ufeff"))
    return re.sub(r"\s{1,8}(-?1|0)$", "", name) if has_flags else name


def read_lines(file: Path) -> list[str]:
    """Each is a stem, a file name or a path."""
    lines = [line for line in read_text(file, MAX_LIST_BYTES).splitlines() if line.strip()]
    is_per_class = file.stem.lower() not in LIST_WORDS
    has_flags = is_per_class and all(line.split()[1:][-1:] in (["1"], ["0"], ["-1"]) for line in lines)
    return [_listed_name(line, has_flags) for line in lines]


def read_lists(lists: Mapping[str, Sequence[Path]]) -> dict[str, Lines]:
    """'trainval' supplies whichever of train and val has no list of its own."""
    listed = {
        word: {line: file for file in files for line in read_lines(file)} for word, files in lists.items()
    }
    both = listed.pop("trainval", {})
    for split, other in (("train", "val"), ("val", "train")):
        rest = {line: file for line, file in both.items() if line not in listed.get(other, ())}
        if rest and not listed.get(split):
            listed[split] = rest
    if default := listed.pop("default", None):
        listed["train"] = listed.get("train", {}) | default
    return listed


class Labels(NamedTuple):
    """What a label file holds."""

    boxes: list[Annotation]
    image_name: str = ""
    width: object = None
    height: object = None
    skipped: int = 0  # points and lines


class LabelFiles:
    """Reads a format that has no list of classes. ``parse`` gives None for another program's file."""

    def __init__(
        self, tree: Tree, files: list[Path], parse: Callable[[Path], Labels | None], noun: str
    ) -> None:
        self.tree, self.files, self.parse, self.noun = tree, files, parse, noun
        self.warnings: list[str] = []
        self.skipped: list[str] = []
        self.opened: set[Path] = set()
        self.unreadable: set[Path] = set()
        self.images = [file for file in tree.images if file.parts[-2] not in _NOT_THE_IMAGES]
        self.image_by_stem = Finder(tree.root, lambda: self.images, by_stem=True)
        self.image_by_name = Finder(tree.root, lambda: self.images)
        self.labels_by_stem = Finder(tree.root, lambda: files, by_stem=True)
        self.image_homes = [f for f in tree.folders if f.name.lower() in ("jpegimages", "images")]
        self.label_homes = [f for f in tree.folders if f.name.lower() == "annotations"]

    def read(self, file: Path | None = None) -> RawDataset:
        """The whole folder, or only one of its label files."""
        if not file:
            listed = read_lists(find_lists(self.tree, self.warnings))
            splits = self._read_listed(listed) if listed else self._read_by_folders()
        elif labels := self.parse(file):
            splits = {"train": [self._to_entry(file, labels)]}
        else:
            raise InputError(f"{file}: is in no known format. Export the labels as COCO, YOLO or Pascal VOC.")
        classes = classes_in(entry for entries in splits.values() for entry in entries)
        warnings = self.warnings + skipped_shapes(self.skipped)
        return RawDataset(root=self.tree.root, classes=classes, splits=splits, warnings=warnings)

    def _read_listed(self, listed: dict[str, Lines]) -> dict[str, list[Entry]]:
        splits = {}
        for split, lines in listed.items():
            entries = [self._read_line(line, file, split) for line, file in lines.items()]
            lists = set(lines.values())
            if split != "test" and entries and all(entry and entry.source in lists for entry in entries):
                raise InputError(f"{min(lists)}: there is no {self.noun} for any image in it. Add them.")
            splits[split] = list(filter(None, entries))
        if unlisted := [file.name for image, file in self._files_left() if image]:
            count = count_of(len(unlisted), self.noun)
            self.warnings.append(f"No split lists {count}, left unused: {some_of(unlisted)}.")
        return splits

    def _files_left(self) -> list[tuple[Path | None, Path]]:
        """The label files that have not been opened, each after its image."""
        return [(self._image_named_like(file).path, file) for file in self.files if file not in self.opened]

    @cached_property
    def _labels_by_image(self) -> dict[Path | None, Path]:
        return dict(self._files_left())

    def _read_line(self, stem: str, list_file: Path, split: str) -> Entry | None:
        labels = self.labels_by_stem.find(stem, self.label_homes, split)
        file = labels.path
        if not file:  # it may spell the image's name in another way
            image = self.image_by_stem.find(stem, self.image_homes, split)
            file = image.path and self._labels_by_image.get(image.path)
        if file and ((entry := self._read_labelled(file)) or file in self.unreadable):
            return entry
        if labels.rivals:
            self.warnings.append(f"{list_file}: the {self.noun} of {stem} {labels.failure}. It is left out.")
            return None
        image = self.image_by_stem.find(stem, self.image_homes, split)
        return Entry(image=image, source=list_file, lacks_label_file=True)

    def _read_by_folders(self) -> dict[str, list[Entry]]:
        root = self.tree.root
        entries, spoilt = [], []
        for file in self.files:
            if entry := self._read_labelled(file):
                entries.append(entry)
            elif file in self.unreadable and (match := self._image_named_like(file)).path:
                spoilt.append(Entry(image=match, source=file))
        claimed = {entry.image.path for entry in entries + spoilt}
        splits = split_by_folders(entries + spoilt, root, self.warnings)
        if folder := unlabelled_split_folder(self.images, claimed, splits, root):
            raise InputError(f"{folder}: holds the images of a split, but no {self.noun} for any. Add them.")
        split_by_folder: dict[Path, str] = {}
        for split, members in splits.items():
            split_by_folder = {e.image.path.parent: split for e in members if e.image.path} | split_by_folder
            members[:] = [entry for entry in members if entry.source not in self.unreadable]
        for image in self.images:
            if image not in claimed and image.parent in split_by_folder:
                entry = Entry(image=Match(image.name, image), source=image, lacks_label_file=True)
                splits[split_by_folder[image.parent]].append(entry)
        return splits

    def _read_labelled(self, file: Path) -> Entry | None:
        self.opened.add(file)
        try:
            labels = self.parse(file)
        except InputError as error:
            self.unreadable.add(file)
            loss = " Its image is left out." if self._image_named_like(file).path else ""
            self.warnings.append(f"{error}{loss}")
            return None
        return labels and self._to_entry(file, labels)

    def _to_entry(self, file: Path, labels: Labels) -> Entry:
        self.skipped += [file.name] * labels.skipped
        image = self._image_named_like(file)
        # Files are renamed in pairs, which leaves the name inside stale; it helps only if the stem fails.
        if image.path is None and labels.image_name:
            split = split_of(file, self.tree.root)
            named = self.image_by_name.find(labels.image_name, self._homes(file), split)
            if named.path and self.labels_by_stem.find(named.path.stem, [file.parent]).path in (None, file):
                image = Match(image.written, named.path, closeness=0)
        return Entry(
            image=image if image.path else image._replace(written=file.stem),
            source=file,
            boxes=labels.boxes,
            recorded_size=(to_number(labels.width), to_number(labels.height)),
        )

    def _homes(self, file: Path) -> Sequence[Path]:
        beside = [file.parent.parent / name for name in ("JPEGImages", "images", "img", "image_2")]
        return [file.parent, *beside, *self.image_homes]

    def _image_named_like(self, file: Path) -> Match:
        root = self.tree.root
        written = "/".join((*file.parts[len(root.parts) : -1], file.stem))
        homes, split = self._homes(file), split_of(file, root)
        match = self.image_by_stem.find(written, homes, split)
        if match.rivals and is_image(Path(file.stem)):  # a.jpg.xml beside a.jpg and a.png
            return self.image_by_name.find(written, homes, split)
        if match.path and _below(file, self.label_homes) == _below(match.path, self.image_homes) is not None:
            return match._replace(closeness=match.closeness + 0.25)  # Annotations/a mirrors JPEGImages/a
        return match


def _below(file: Path, homes: Sequence[Path]) -> tuple[str, ...] | None:
    """The folders between the file and the one of these that holds it."""
    return next((file.parts[len(home.parts) : -1] for home in homes if file.is_relative_to(home)), None)
