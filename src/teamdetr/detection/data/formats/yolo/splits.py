"""The images of each split of a YOLO dataset, with their labels."""

from collections import defaultdict
from pathlib import Path

from teamdetr.detection.data.annotations import MAX_LIST_BYTES, Entry, RawDataset, number_classes
from teamdetr.detection.data.formats.yolo.config import YoloConfig, is_names_file, read_config
from teamdetr.detection.data.formats.yolo.labels import Pairs, read_labels
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    Finder,
    Match,
    Tree,
    fold,
    parts_of,
    split_of,
    split_of_folders,
)
from teamdetr.errors import InputError
from teamdetr.files import list_folder, read_text
from teamdetr.imaging.images import find_images, is_image


def read_yolo(config_file: Path, tree: Tree) -> RawDataset:
    """``config_file`` is the YAML file or the file of class names; ``tree`` is the dataset's folder."""
    warnings: list[str] = []
    config = read_config(config_file, warnings)
    reader = _Reader(config, _base_of(config, tree), warnings)
    splits = reader.read_named_splits() if config.splits else reader.read_whole_folder()
    configs = [config, *reader.config_by_folder.values()]
    return RawDataset(
        root=reader.tree.root,
        classes=number_classes((name, index) for each in configs for index, name in each.names.items()),
        splits=splits,
        warnings=warnings,
        is_normalised=True,
    )


def _base_of(config: YoloConfig, tree: Tree) -> Tree:
    """The folder that `path:` names. One from another computer may exist here and hold something else."""
    if not config.base:
        return tree
    homes = [config.file.parent] if _holds_a_split(tree.root, config) else [config.file.parent, Path.cwd()]
    base = Finder(tree.root, lambda: tree.folders).find(config.base, homes).path
    return Tree(base) if base and base != tree.root and _holds_a_split(base, config) else tree


def _holds_a_split(folder: Path, config: YoloConfig) -> bool:
    if not folder.is_dir():
        return False
    children = {fold(child.name) for children in list_folder(folder) for child in children}
    written = [parts_of(path) for paths in config.splits.values() for path in paths]
    return not written or any(not parts or children & set(map(fold, parts)) for parts in written)


class _Reader:
    def __init__(self, config: YoloConfig, tree: Tree, warnings: list[str]) -> None:
        self.config = config
        self.tree = tree
        self.warnings = warnings
        self.homes = list(dict.fromkeys([tree.root, config.file.parent]))
        self.files = Finder(tree.root, lambda: tree.files)
        self.pairs = Pairs(tree.root)
        self.config_by_folder: dict[Path, YoloConfig] = {}

    def read_named_splits(self) -> dict[str, list[Entry]]:
        splits = {}
        for split, places in self._find_places().items():
            missing = next((place for place in places if place.path is None), None)
            if missing is None:
                splits[split] = self._read_places(split, [place.path for place in places if place.path])
                continue
            problem = f"{self.config.file}: '{missing.written}', the {split} split, {missing.failure}."
            if split != "test":
                raise InputError(f"{problem} Correct the path; it is taken from {self.tree.root}.")
            self.warnings.append(f"{problem} That split is left out.")  # Roboflow always names one
        return splits

    def read_whole_folder(self) -> dict[str, list[Entry]]:
        """With no paths to go by, lists such as train.txt give the splits, or else the folders' names."""
        root = self.tree.root
        beside = [file for file in list_folder(root)[0] if file.suffix.lower() == ".txt"]
        lists = {SPLIT_WORDS[file.stem.lower()]: file for file in beside if file.stem.lower() in SPLIT_WORDS}
        if "train" in lists:
            return {split: self._read_places(split, [file]) for split, file in lists.items()}
        images = defaultdict(list)
        for image in filter(is_image, self.tree.files):
            images[split_of(image, root) or "train"].append(image)
        splits = {split: self._read_labelled_folders(split, paths) for split, paths in images.items()}
        for file in self.pairs.without_images([root], [root, *self.tree.folders]):
            split = split_of(file, root) or next(iter(splits), "train")
            splits.setdefault(split, []).append(_without_image(file))
        return splits

    def _read_labelled_folders(self, split: str, images: list[Path]) -> list[Entry]:
        folders = list(dict.fromkeys(image.parent for image in images))
        labelled = set(filter(self.pairs.in_folder, folders)) or set(folders)
        for folder in folders:
            if folder not in labelled:
                self.warnings.append(f"{folder}: none of its images has a label file, so it is left out.")
        return self._add_labels(split, [_unlabelled(image) for image in images if image.parent in labelled])

    def _find_places(self) -> dict[str, list[Match]]:
        """Where the folders and lists of each split are."""
        places = {s: [self._find_place(path, s) for path in paths] for s, paths in self.config.splits.items()}
        everywhere = [place for found in places.values() for place in found]
        return {
            split: [Match(p.written) if _is_borrowed(p, everywhere) else p for p in found]
            for split, found in places.items()
        }

    def _find_place(self, written: str, split: str) -> Match:
        if written.strip().lower().endswith(".txt"):
            return self.files.find(written, self.homes)

        def image_folders() -> list[Path]:
            holders = {file.parts[:-1] for file in self.tree.files if is_image(file)}
            above = {parts[:end] for parts in holders for end in range(len(parts) + 1)}
            return [folder for folder in self.tree.folders if folder.parts in above]

        match = Finder(self.tree.root, image_folders).find(written, self.homes)
        named = split_of_folders(parts_of(written)[-2:])
        if match.path and match.closeness < 2 and named and split_of_folders(match.path.parts[-2:]) != named:
            return Match(written)  # valid/images is not just any folder called images
        return match

    def _read_places(self, split: str, places: list[Path]) -> list[Entry]:
        entries = [entry for place in places for entry in self._images_at(place, split)]
        unique = {(e.image.path or e.image.written, e.image.closeness): e for e in entries}
        image_folders = list({entry.image.path.parent for entry in entries if entry.image.path})
        lonely = self.pairs.without_images([place for place in places if place.is_dir()], image_folders)
        return [*self._add_labels(split, list(unique.values())), *map(_without_image, lonely)]

    def _images_at(self, place: Path, split: str) -> list[Entry]:
        if place.is_dir():
            return [_unlabelled(image) for image in find_images(place)]
        lines = filter(None, map(str.strip, read_text(place, MAX_LIST_BYTES).splitlines()))
        homes = [place.parent, *self.homes]
        return [Entry(image=self.files.find(line, homes, split), source=place) for line in lines]

    def _add_labels(self, split: str, entries: list[Entry]) -> list[Entry]:
        """The entries with their boxes, but for those whose label file cannot be parsed."""
        folders = list(dict.fromkeys(entry.image.path.parent for entry in entries if entry.image.path))
        is_labelled = any(self.pairs.in_folder(f) or self.pairs.label_folder(f) for f in folders)
        if folders and not is_labelled and split != "test":
            raise InputError(
                f"{folders[0]}: no image of the {split} split has a label file. The labels of images/a.jpg "
                "belong in labels/a.txt, or beside the image."
            )
        kept = []
        for entry in entries:
            image = entry.image.path
            if file := image and self.pairs.in_folder(image.parent).get(image.stem):
                boxes = read_labels(file, self._config_of(file.parent), self.warnings)
                if boxes is None:
                    continue
                entry.source, entry.boxes = file, boxes
            kept.append(entry)
        return kept

    def _config_of(self, folder: Path) -> YoloConfig:
        """labelImg leaves a classes.txt in every folder, each in the order in which its classes were met."""
        if folder not in self.config_by_folder:
            near = [home for home in (folder, folder.parent) if home.is_relative_to(self.tree.root)]
            file = next(filter(None, map(self.pairs.names_file, near)), self.config.file)
            has_own = is_names_file(self.config.file) and file != self.config.file
            self.config_by_folder[folder] = read_config(file, self.warnings) if has_own else self.config
        return self.config_by_folder[folder]


def _unlabelled(image: Path) -> Entry:
    return Entry(image=Match(image.name, image), source=image)


def _without_image(label_file: Path) -> Entry:
    return Entry(image=Match(label_file.stem), source=label_file)


def _is_borrowed(place: Match, others: list[Match]) -> bool:
    """Whether shortening a missing split's path has only led to the images of another split."""
    return any(
        place.path
        and other.path
        and other.closeness > place.closeness
        and other.path.is_relative_to(place.path)
        for other in others
    )
