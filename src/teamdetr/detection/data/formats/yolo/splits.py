"""The images of each split of a YOLO dataset, with their labels."""

from collections import defaultdict
from contextlib import suppress
from functools import cache
from pathlib import Path

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import (
    NOTES_FILE,
    Annotation,
    Entry,
    RawDataset,
    number_classes,
    unlabelled,
)
from teamdetr.detection.data.formats.folder_splits import split_by_folders
from teamdetr.detection.data.formats.label_files import (
    Lines,
    find_lists,
    read_lines,
    read_lists,
)
from teamdetr.detection.data.formats.yolo.config import (
    YoloConfig,
    darknet_lists,
    disagreement,
    is_names_file,
    read_config,
)
from teamdetr.detection.data.formats.yolo.labels import Pairs, Rows, read_rows, settled, to_boxes
from teamdetr.detection.data.paths import (
    Finder,
    Match,
    Tree,
    fold,
    parts_of,
    relative_name,
    shared_depth,
    split_of,
    split_of_folders,
)
from teamdetr.errors import InputError
from teamdetr.files import list_folder
from teamdetr.imaging.images import find_images, is_image


def read_yolo(config_file: Path, tree: Tree) -> RawDataset:
    """``config_file`` is the YAML file or the file of class names; ``tree`` is the dataset's folder."""
    warnings: list[str] = []
    config = read_config(config_file, warnings)
    reader = _Reader(config, _base_of(config, tree), warnings)
    splits = reader.read_named_splits() if config.splits else reader.read_whole_folder()
    configs = reader.add_boxes(splits)
    return RawDataset(
        root=reader.tree.root,
        classes=number_classes((name, index) for each in configs for index, name in each.names.items()),
        splits=splits,
        warnings=warnings,
        box_format="cxcywh",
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
        self.image_by_stem = Finder(tree.root, lambda: tree.images, by_stem=True)
        self.doubtful: set[Path | None] = set()  # images that were left out
        self.config_of = cache(self._config_of)
        self.read_config = cache(lambda file: config if file == config.file else read_config(file, warnings))

    def read_named_splits(self) -> dict[str, list[Entry]]:
        splits = {}
        for split, places in self._without_repeats(self._find_places()).items():
            if missing := next((place for place in places if place.path is None), None):
                problem = f"{self.config.file}: '{missing.written}', the {split} split, {missing.failure}."
                if split != "test":
                    raise InputError(f"{problem} Correct the path; it is taken from {self.tree.root}.")
                self.warnings.append(f"{problem} That split is left out.")  # Roboflow always names one
                continue
            paths = [place.path for place in places if place.path]
            lines = {line: path for path in paths if not path.is_dir() for line in read_lines(path)}
            splits[split] = self._read_split(split, list(filter(Path.is_dir, paths)), lines)
        self._warn_of_unlisted(splits)
        return splits

    def read_whole_folder(self) -> dict[str, list[Entry]]:
        """With no paths to go by, lists such as train.txt give the splits, or else the folders' names."""
        root, named = self.tree.root, darknet_lists(self.tree)
        nearby = find_lists(self.tree, self.warnings)
        found = {word: files for word, files in nearby.items() if files not in named.values()}
        if named.get("val") == named.get("train"):
            named.pop("val", None)
        listed = read_lists(found | named)
        if "train" in listed:
            splits = {split: self._read_split(split, [], lines) for split, lines in listed.items()}
            self._warn_of_unlisted(splits)
            return splits
        held_out = {
            e.image.path: split for split, lines in listed.items() for e in self._listed(split, lines)
        }
        images = defaultdict(list)
        for image in self.tree.images:
            images[held_out.get(image) or split_of(image, root) or "train"].append(image)
        splits = {split: self._read_labelled_folders(split, paths) for split, paths in images.items()}
        if not held_out:
            every = [entry for entries in splits.values() for entry in entries]
            splits = split_by_folders(every, root, self.warnings)
        for entry in (entry for entries in splits.values() for entry in entries):
            entry.lacks_label_file = not entry.is_normalised
        lists = {file for files in (found | named).values() for file in files}
        for file in self.pairs.without_images([root], [root, *self.tree.folders]):
            if file not in lists:
                split = split_of(file, root) or next(iter(splits), "train")
                splits.setdefault(split, []).append(_without_image(file))
        return splits

    def add_boxes(self, splits: dict[str, list[Entry]]) -> list[YoloConfig]:
        """Fill in the boxes, and drop the images whose labels are in doubt. Returns each list of classes."""
        images = defaultdict(set)
        for entry in (entry for entries in splits.values() for entry in entries if entry.is_normalised):
            images[entry.source].add(entry.image.path)
        rows_by_config: dict[Path, dict[Path, Rows]] = {self.config.file: {}}
        for file, paths in images.items():
            if len(paths) > 1:
                names = some_of(sorted(relative_name(path, self.tree.root) for path in paths if path))
                self.warnings.append(
                    f"{file}: fits several images, which are left out: {names}. Rename them."
                )
                continue
            rows = rows_by_config.setdefault(self.config_of(file.parent).file, {})
            try:
                rows[file] = read_rows(file)
            except InputError as error:
                self.warnings.append(f"{error} Its image is left out.")
        configs = []
        boxes: dict[Path, list[Annotation]] = {}
        for config_file, files in rows_by_config.items():
            every_row = [row for rows in files.values() for row in rows.values()]
            configs.append(config := settled(self.read_config(config_file), every_row, self.warnings))
            boxes |= {file: to_boxes(file, rows, config, self.warnings) for file, rows in files.items()}
        for entries in splits.values():
            entries[:] = [entry for entry in entries if not entry.is_normalised or entry.source in boxes]
            for entry in entries:
                entry.boxes = boxes.get(entry.source, [])
        return configs

    def _read_labelled_folders(self, split: str, images: list[Path]) -> list[Entry]:
        folders = list(dict.fromkeys(image.parent for image in images))
        labelled = set(filter(self.pairs.in_folder, folders)) or set(folders)
        for folder in folders:
            if folder not in labelled:
                self.warnings.append(f"{folder}: none of its images has a label file, so it is left out.")
        entries = [unlabelled(image) for image in images if image.parent in labelled]
        return self._with_label_files(split, entries)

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
            holders = {file.parts[:-1] for file in self.tree.images}
            above = {parts[:end] for parts in holders for end in range(len(parts) + 1)}
            return [folder for folder in self.tree.folders if folder.parts in above]

        match = Finder(self.tree.root, image_folders).find(written, self.homes)
        named = split_of_folders(parts_of(written)[-2:])
        if match.path and match.closeness < 2 and named and split_of_folders(match.path.parts[-2:]) != named:
            return Match(written)  # valid/images is not just any folder called images
        return match

    def _without_repeats(self, places: dict[str, list[Match]]) -> dict[str, list[Match]]:
        """Ultralytics demands both train and val, so a dataset with one split names it twice."""
        paths = {split: {place.path for place in found} for split, found in places.items()}
        same = [split for split in paths if paths[split] == paths.get("train") and None not in paths[split]]
        if len(same) < 2:
            return places
        named = split_of_folders(parts_of(places["train"][0].written))
        kept = named if named in same else "train"
        if not (self.tree.root / NOTES_FILE).is_file():
            self.warnings.append(
                f"{self.config.file}: {' and '.join(same)} are the same images, read as {kept} only."
            )
        return {split: found for split, found in places.items() if split == kept or split not in same}

    def _read_split(self, split: str, folders: list[Path], lines: Lines) -> list[Entry]:
        entries = [unlabelled(image) for folder in folders for image in find_images(folder)]
        entries += self._listed(split, lines)
        unique = {(e.image.path or e.image.written, e.image.closeness): e for e in entries}
        image_folders = list({entry.image.path.parent for entry in entries if entry.image.path})
        lonely = self.pairs.without_images(folders, image_folders)
        return [*self._with_label_files(split, list(unique.values())), *map(_without_image, lonely)]

    def _listed(self, split: str, lines: Lines) -> list[Entry]:
        entries = []
        for line, file in lines.items():
            finder = self.files if is_image(Path(line)) else self.image_by_stem
            entries.append(Entry(image=finder.find(line, [file.parent, *self.homes], split), source=file))
        return entries

    def _warn_of_unlisted(self, splits: dict[str, list[Entry]]) -> None:
        """Of labelled images that are in no split. A YAML file may lie far above its dataset."""
        used = {entry.image.path for entries in splits.values() for entry in entries} | self.doubtful
        root, folders = self.tree.root, {image.parts[:-1] for image in used if image} or {()}
        top = Path(*min(folders)[: shared_depth(min(folders), max(folders))][:-2])  # above images/train
        with suppress(InputError):  # from a folder that is none of the dataset's
            images = (Tree(top) if root in top.parents else self.tree).images
            if left := [i for i in images if i not in used and i.name in self.pairs.in_folder(i.parent)]:
                examples = {image.parent: relative_name(image, root) for image in reversed(left)}
                self.warnings.append(
                    f"No split lists {count_of(len(left), 'labelled image')}, left unused, such as "
                    f"{some_of(sorted(examples.values()))}. The splits are train, val and test."
                )

    def _with_label_files(self, split: str, entries: list[Entry]) -> list[Entry]:
        """An entry that has a label file gets it as its source, and is marked as normalised."""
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
            files = self.pairs.in_folder(image.parent).get(image.name, []) if image else []
            if len(files) > 1:
                self.doubtful.add(image)
                names = some_of([file.name for file in files])
                self.warnings.append(f"{image}: several label files fit it ({names}). It is left out.")
                continue
            if files:
                entry.source, entry.is_normalised = files[0], True
            kept.append(entry)
        return kept

    def _config_of(self, folder: Path) -> YoloConfig:
        """labelImg leaves a classes.txt in every folder, each in the order in which its classes were met."""
        homes = [home for home in (folder, *folder.parents) if home.is_relative_to(self.tree.root)]
        near = [file for home in homes for file in self.pairs.names_files(home)]
        has_own = is_names_file(self.config.file) and near and near[0].parent in homes[:2]
        is_chosen = has_own and near[0].parent == self.config.file.parent
        config = self.read_config(near[0]) if has_own and not is_chosen else self.config
        for file in near:
            try:
                names = read_config(file, []).names
            except InputError:
                continue
            self.warnings += disagreement(config, file, names)
        return config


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
