"""YOLO datasets, as Ultralytics, Roboflow, Darknet, CVAT, Label Studio and labelImg lay them out."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from teamdetr.detection.data.images import find_images, is_image
from teamdetr.detection.data.limits import MAX_LIST_BYTES
from teamdetr.detection.data.listing import Entry, Listing, number_classes
from teamdetr.detection.data.paths import (
    SPLIT_WORDS,
    Finder,
    Match,
    Tree,
    fold,
    list_folder,
    parts_of,
    split_of,
    split_of_folders,
    walk,
)
from teamdetr.detection.data.yolo_config import YoloConfig, is_names_file, read_config
from teamdetr.detection.data.yolo_labels import read_labels
from teamdetr.errors import InputError
from teamdetr.files import read_text


def is_label_file(file: Path) -> bool:
    stem = file.stem.lower()
    is_about_the_dataset = stem in SPLIT_WORDS or stem.startswith(("readme", "license", "licence"))
    return file.suffix.lower() == ".txt" and not is_about_the_dataset and not is_names_file(file)


def read_yolo(config_file: Path, tree: Tree) -> Listing:
    """``config_file`` is the YAML file or the file of class names; ``tree`` is the dataset's folder."""
    warnings: list[str] = []
    config = read_config(config_file, warnings)
    if config.base:
        homes = (
            [config_file.parent] if _holds_a_split(tree.root, config) else [config_file.parent, Path.cwd()]
        )
        base = Finder(tree.root, lambda: tree.folders).find(config.base, homes)
        # A `path:` from another computer may well exist here too, and hold something else.
        if base.path and _holds_a_split(base.path, config):
            tree = Tree(base.path)
    reader = _Reader(config, tree, warnings)
    splits = reader.read_named_splits() if config.splits else reader.read_whole_folder()
    configs = [config, *reader.config_by_folder.values()]
    return Listing(
        format="yolo",
        root=tree.root,
        classes=number_classes((name, index) for each in configs for index, name in each.names.items()),
        splits=splits,
        warnings=warnings,
        is_normalised=True,
    )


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
        self.list_folder = cache(list_folder)
        self.pair_labels = cache(self._pair_labels)
        self.config_by_folder: dict[Path, YoloConfig] = {}

    def read_named_splits(self) -> dict[str, list[Entry]]:
        splits = {}
        for split, places in self._find_places().items():
            missing = [place for place in places if place.path is None]
            if missing:
                problem = (
                    f"{self.config.file}: '{missing[0].written}', the {split} split, {missing[0].failure}."
                )
                if split != "test":
                    raise InputError(f"{problem} Correct the path; it is taken from {self.tree.root}.")
                self.warnings.append(f"{problem} That split is left out.")  # Roboflow always names one
                continue
            paths = [place.path for place in places if place.path]
            images = [image for path in paths for image in self._images_at(path, split)]
            splits[split] = self._read_split(split, images, [path for path in paths if path.is_dir()])
        return splits

    def read_whole_folder(self) -> dict[str, list[Entry]]:
        """With no paths to go by, lists such as train.txt give the splits, or else the folders' names."""
        root = self.tree.root
        beside = [file for file in self.list_folder(root)[0] if file.suffix.lower() == ".txt"]
        lists = {SPLIT_WORDS[file.stem.lower()]: file for file in beside if file.stem.lower() in SPLIT_WORDS}
        if "train" in lists:
            return {s: self._read_split(s, list(self._images_at(file, s)), []) for s, file in lists.items()}
        images = defaultdict(list)
        for image in filter(is_image, self.tree.files):
            images[split_of(image, root) or "train"].append(image)
        splits = {}
        for split, paths in images.items():
            folders = list(dict.fromkeys(path.parent for path in paths))
            labelled = {folder for folder in folders if self.pair_labels(folder)} or set(folders)
            for folder in folders:
                if folder not in labelled:
                    self.warnings.append(f"{folder}: none of its images has a label file, so it is left out.")
            matches = [Match(path.name, path) for path in paths if path.parent in labelled]
            splits[split] = self._read_split(split, matches, [])
        if splits:
            self._warn_of_labels_without_images([root], [root, *self.tree.folders])
        return splits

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

    def _images_at(self, place: Path, split: str) -> Iterator[Match]:
        if place.is_dir():
            yield from (Match(image.name, image) for image in find_images(place))
            return
        lines = read_text(place, MAX_LIST_BYTES).splitlines()
        for line in dict.fromkeys(filter(None, map(str.strip, lines))):
            yield self.files.find(line, [place.parent, *self.homes], split)

    def _read_split(self, split: str, images: list[Match], folders: list[Path]) -> list[Entry]:
        entries = []
        unique = {(image.path or image.written, image.closeness): image for image in images}
        has_labels = False
        for image in unique.values():
            label_file = self.pair_labels(image.path.parent).get(image.path.stem) if image.path else None
            if label_file is None:
                entries.append(Entry(image=image, source=self.config.file))
                continue
            has_labels = True
            if (
                boxes := read_labels(label_file, self._config_of(label_file.parent), self.warnings)
            ) is not None:
                entries.append(Entry(image=image, source=label_file, boxes=boxes))
        found = next((image.path for image in images if image.path), None)
        if found and not has_labels and split != "test" and not self._label_folders(found.parent):
            raise InputError(
                f"{found.parent}: no image of the {split} split has a label file. The labels of images/a.jpg "
                "belong in labels/a.txt, or beside the image."
            )
        if folders:
            below = {path.parent for image in images if (path := image.path)}
            self._warn_of_labels_without_images(folders, [*folders, *below])
        return entries

    def _config_of(self, folder: Path) -> YoloConfig:
        """labelImg leaves a classes.txt in every folder, each in the order in which its classes were met."""
        if folder not in self.config_by_folder:
            near = [home for home in (folder, folder.parent) if home.is_relative_to(self.tree.root)]
            files = [file for home in near for file in self.list_folder(home)[0] if is_names_file(file)]
            has_own = files and is_names_file(self.config.file) and self.config.file not in files[:1]
            self.config_by_folder[folder] = read_config(files[0], self.warnings) if has_own else self.config
        return self.config_by_folder[folder]

    def _label_folders(self, folder: Path) -> list[Path]:
        """The folders, other than itself, that may hold the labels of a folder of images."""
        parts = folder.parts
        marks = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
        routes = [(Path(*parts[:index]), ("labels", *parts[index + 1 :])) for index in marks[-1:]]
        routes.append((folder, ("labels",)))
        if folder != self.tree.root and all(index < len(self.tree.root.parts) for index in marks):
            routes += [(folder.parent, ("labels", folder.name)), (folder.parent, ("labels",))]
        return [found for start, names in routes if (found := self._descend(start, names))][:1]

    def _descend(self, folder: Path, names: tuple[str, ...]) -> Path | None:
        for name in names:
            fits = [folder / name]
            if not fits[0].is_dir():
                fits = [child for child in self.list_folder(folder)[1] if fold(child.name) == fold(name)]
            if len(fits) != 1:
                return None
            folder = fits[0]
        return folder

    def _pair_labels(self, folder: Path) -> dict[str, Path]:
        """The label file of each image in a folder, by the image's stem."""
        stems = {file.stem for file in self.list_folder(folder)[0] if is_image(file)}
        pairs: dict[str, Path] = {}
        for home in [*self._label_folders(folder), folder]:
            files = [file for file in self.list_folder(home)[0] if file.suffix.lower() == ".txt"]
            exact = {file.stem: file for file in files}
            loose = {fold(file.stem): file for file in files if file.stem not in stems}
            for stem in stems - pairs.keys():
                if file := exact.get(stem) or loose.get(fold(stem)):
                    pairs[stem] = file
        return pairs

    def _warn_of_labels_without_images(self, tops: list[Path], image_folders: list[Path]) -> None:
        paired = {file for folder in image_folders for file in self.pair_labels(folder).values()}
        homes = [home for top in tops for home in [*self._label_folders(top), top]]
        for file in dict.fromkeys(file for home in homes for file in walk(home)):
            if file not in paired and is_label_file(file):
                self.warnings.append(f"{file}: its image is missing, so it is left out.")


def _is_borrowed(place: Match, others: list[Match]) -> bool:
    """Whether shortening a missing split's path has only led to the images of another split."""
    return any(
        place.path
        and other.path
        and other.closeness > place.closeness
        and other.path.is_relative_to(place.path)
        for other in others
    )
