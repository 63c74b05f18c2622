"""YOLO's label files: what their rows mean, and which image each belongs to."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from teamdetr.detection.data.annotations import MAX_LABEL_BYTES, Box, to_number
from teamdetr.detection.data.formats.yolo.config import YoloConfig, is_names_file
from teamdetr.detection.data.paths import SPLIT_WORDS, fold, fold_part
from teamdetr.errors import InputError
from teamdetr.files import list_folder, read_text, walk
from teamdetr.imaging.images import is_image

# A comma between digits is a decimal comma, unless the row has no other separator.
_SEPARATOR = re.compile(r",?[\s;]+")


def read_labels(file: Path, config: YoloConfig, warnings: list[str]) -> list[Box] | None:
    """The boxes, as shares of the image. None, with a warning, if the file cannot be parsed."""
    try:
        rows = _read_rows(file)
    except InputError as error:
        warnings.append(f"{error} Its image is left out.")
        return None
    boxes = [_to_box(values, f"{file}, line {line}", config) for line, values in rows.items()]
    for line, box in zip(rows, boxes, strict=True):
        if _is_in_pixels(box):
            raise InputError(
                f"{file}, line {line}: the values are in pixels. YOLO labels are normalised to between 0 and "
                "1: divide the centre and size of each box by the image's width and height."
            )
    if not config.has_keypoints and any(len(values) == 6 for values in rows.values()):
        warnings.append(
            f"{file}: has a sixth column. If those are confidences, the boxes may be unreviewed predictions."
        )
    return boxes


def _is_in_pixels(box: Box) -> bool:
    """Too large for shares of the image, and not merely an oversized box whose centre is a share."""
    is_centre_a_share = 0 < box.x + box.width / 2 < 1 and 0 < box.y + box.height / 2 < 1
    return box.width >= 2 and box.height >= 2 and not is_centre_a_share


def _read_rows(file: Path) -> dict[int, list[float]]:
    """The numbers of each row, by line."""
    rows = {}
    for line, text in enumerate(read_text(file, MAX_LABEL_BYTES).splitlines(), 1):
        if text := text.partition("#")[0].strip().strip("\ufeff,;"):
            words = _SEPARATOR.split(text)
            rows[line] = [to_number(word) for word in (words if len(words) > 1 else text.split(","))]
    if rows and all(math.isnan(values[0]) for values in rows.values()):
        raise InputError(f"{file}: has no row of the form 'class-index centre-x centre-y width height'.")
    return rows


def _to_box(row: list[float], place: str, config: YoloConfig) -> Box:
    index, *values = row
    if config.has_keypoints or len(values) == 5:
        values = values[:4]
    if len(values) < 4 or len(values) % 2 or not all(map(math.isfinite, [index, *values])):
        return Box("")
    if not index.is_integer() or int(index) not in config.names:
        raise InputError(
            f"{place}: class index {index:g} has no name. {config.file.name} names the indices "
            f"{min(config.names)} to {max(config.names)}. Add the class, or renumber labels that start at 1."
        )
    name = config.names[int(index)]
    if len(values) == 4:
        centre_x, centre_y, width, height = values
        return Box(name, centre_x - width / 2, centre_y - height / 2, width, height)
    xs, ys = values[0::2], values[1::2]  # a polygon or a rotated box stands for the box around it
    return Box(name, min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))


def is_label_file(file: Path) -> bool:
    stem = file.stem.lower()
    is_about_the_dataset = stem in SPLIT_WORDS or stem.startswith(("readme", "license", "licence"))
    return file.suffix.lower() == ".txt" and not is_about_the_dataset and not is_names_file(file)


class Pairs:
    """An image's labels have its stem, and lie beside it or in a folder of labels that goes with its own."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._list = cache(list_folder)
        self.label_folder = cache(self._label_folder)
        self.in_folder = cache(self._in_folder)

    def names_file(self, folder: Path) -> Path | None:
        return next(filter(is_names_file, self._list(folder)[0]), None)

    def without_images(self, tops: Sequence[Path], image_folders: Sequence[Path]) -> list[Path]:
        """The label files that go with the folders ``tops`` but with no image in ``image_folders``."""
        paired = {file for folder in image_folders for file in self.in_folder(folder).values()}
        homes = [home for top in tops for home in (self.label_folder(top), top) if home]
        files = dict.fromkeys(file for home in homes for file in walk(home))
        return [file for file in files if file not in paired and is_label_file(file)]

    def _in_folder(self, folder: Path) -> dict[str, Path]:
        """The label file of each image in a folder, by the image's stem."""
        stems = {file.stem for file in self._list(folder)[0] if is_image(file)}
        if not stems:
            return {}
        pairs: dict[str, Path] = {}
        for home in filter(None, (self.label_folder(folder), folder)):
            files = [file for file in self._list(home)[0] if file.suffix.lower() == ".txt"]
            exact = {file.stem: file for file in files}
            loose = {fold(file.stem): file for file in files if file.stem not in stems}
            for stem in stems - pairs.keys():
                if file := exact.get(stem) or loose.get(fold(stem)):
                    pairs[stem] = file
        return pairs

    def _label_folder(self, folder: Path) -> Path | None:
        return next(filter(None, self._likely_label_folders(folder)), None)

    def _likely_label_folders(self, folder: Path) -> Iterator[Path | None]:
        parts = folder.parts
        marks = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
        is_marked = bool(marks) and marks[-1] >= len(self._root.parts)
        for word in ("labels", "annotations"):
            if marks:
                yield self._descend(Path(*parts[: marks[-1]]), word, *parts[marks[-1] + 1 :])
            yield self._descend(folder, word)
            if folder != self._root and not is_marked:
                yield self._descend(folder.parent, word, folder.name)
                yield self._descend(folder.parent, word)
        # labelImg saves to a folder of any name, and leaves classes.txt there.
        for parent in (folder, folder.parent):
            if parent.is_relative_to(self._root):
                yield self._save_folder(parent)

    def _save_folder(self, parent: Path) -> Path | None:
        named = [child for child in self._list(parent)[1] if self.names_file(child)]
        has_no_images = len(named) == 1 and not any(map(is_image, self._list(named[0])[0]))
        return named[0] if has_no_images else None

    def _descend(self, folder: Path, *names: str) -> Path | None:
        for name in names:
            fits = [folder / name]
            if not fits[0].is_dir():
                fits = [child for child in self._list(folder)[1] if fold_part(child.name) == fold_part(name)]
            if len(fits) != 1:
                return None
            folder = fits[0]
        return folder
