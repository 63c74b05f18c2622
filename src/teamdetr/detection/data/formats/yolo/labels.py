"""YOLO's label files: what their rows mean, and which image each belongs to."""

import math
import re
from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from teamdetr.detection.core.columns.keypoints import Pose
from teamdetr.detection.core.skeleton import MOST_POINTS, numbered
from teamdetr.detection.data.annotations import (
    MAX_LABEL_BYTES,
    Annotation,
    around_points,
    from_centre,
    to_number,
)
from teamdetr.detection.data.formats.label_files import LIST_WORDS
from teamdetr.detection.data.formats.yolo.config import YoloConfig, is_names_file, names_files
from teamdetr.detection.data.paths import fold, fold_part, spellings
from teamdetr.errors import InputError
from teamdetr.files import list_folder, read_text, walk
from teamdetr.imaging.images import is_image

# A comma between digits is a decimal comma, unless the row has no other separator.
_SEPARATOR = re.compile(r",?[\s;]+")


Rows = dict[int, Sequence[float]]  # the numbers of a label file, by line


def read_rows(file: Path) -> Rows:
    rows: Rows = {}
    for line, text in enumerate(read_text(file, MAX_LABEL_BYTES).splitlines(), 1):
        if text := text.partition("#")[0].strip().strip("\ufeff,;"):
            words = _SEPARATOR.split(text)
            rows[line] = array("d", map(to_number, words if len(words) > 1 else text.split(",")))
    if rows and all(math.isnan(values[0]) for values in rows.values()):
        raise InputError(f"{file}: has no row of the form 'class-index centre-x centre-y width height'.")
    return rows


def settled(config: YoloConfig, rows: list[Sequence[float]], warnings: list[str]) -> YoloConfig:
    """The config with what only its rows can tell: whether blank lines count, and what shapes they are."""
    by_line = config.names_by_line
    if by_line and (used := {row[0] for row in rows if len(row) > 4}) <= set(by_line):
        if any(config.names.get(index) != name for index, name in by_line.items() if index in used):
            warnings.append(
                f"{config.file}: has a blank line among the names. It is counted as a class index, as the "
                "labels seem to count it. If they do not, remove it."
            )
        config = replace(config, names=by_line)
    long_rows = [row[1:] for row in rows if len(row) > 6]
    if not config.skeleton and (count := _count_keypoints(long_rows)):
        warnings.append(
            f"{config.file}: has no kpt_shape, but the rows seem to be boxes with keypoints, not polygons. "
            f"They are read as {count} points each."
        )
        config = replace(config, skeleton=numbered(count))
    if not config.skeleton and _are_rotated(long_rows):
        config = replace(config, is_rotated=True)
    return config


def _are_rotated(rows: list[Sequence[float]]) -> bool:
    """Every polygon has four corners, and some polygon is no upright box."""
    is_slanted = (len(set(row[0:8:2])) > 2 or len(set(row[1:8:2])) > 2 for row in rows)
    return all(len(row) == 8 for row in rows) and any(is_slanted)


@np.errstate(all="ignore")
def _count_keypoints(rows: list[Sequence[float]]) -> int:
    """Or 0. All rows must be as long, with a flag as every third value or all points in a box given first."""
    if len(set(map(len, rows))) != 1 or len(rows[0]) > 3 * MOST_POINTS:
        return 0
    values = np.array(rows)
    box, rest = values[:, :4], values[:, 4:]
    if rest.shape[1] % 3 == 0 and np.isin(flags := rest[:, 2::3], (0, 1, 2)).all():
        if (flags == 2).any() or rest.shape[1] % 2:
            return flags.shape[1]
        rest = np.delete(rest, np.s_[2::3], axis=1)
    if rest.shape[1] % 2 or rest.size < 12:
        return 0
    points = rest.reshape(len(rows), -1, 2)
    centre, size = box[:, None, :2], box[:, None, 2:]
    is_unseen = ~points.any(axis=2, keepdims=True)
    is_inside = ((abs(points - centre) <= 0.55 * size) | is_unseen).all(axis=(1, 2))
    # Read as a polygon, the size would be a corner, and so would lie no further off than the others do.
    reach = np.ptp(np.where(is_unseen, centre, points), axis=1).max(axis=1)
    is_apart = abs(size - centre).max(axis=(1, 2)) > 1.5 * reach
    fits = (abs(centre - 0.5) + size / 2 <= 0.51).all(axis=(1, 2))
    return points.shape[1] if (is_inside & fits).mean() >= 0.9 and is_apart.mean() > 0.5 else 0


def to_boxes(file: Path, rows: Rows, config: YoloConfig, warnings: list[str]) -> list[Annotation]:
    """As shares of the image."""
    if not config.skeleton and any(len(row) == 6 for row in rows.values()):
        warnings.append(
            f"{file}: has a sixth column. If those are confidences, the image counts as model-labelled."
        )
    return [to_box(row, f"{file}, line {line}", config) for line, row in rows.items()]


def to_box(row: Sequence[float], place: str, config: YoloConfig) -> Annotation:
    values = row[1:5] if config.skeleton or len(row) == 6 else row[1:]
    if len(values) < 4 or len(values) % 2 or not math.isfinite(row[0] + sum(values)):
        return Annotation()
    if (name := config.names.get(row[0])) is None:  # type: ignore[call-overload]
        raise InputError(
            f"{place}: class index {row[0]:g} has no name. {config.file.name} names the indices "
            f"{min(config.names)} to {max(config.names)}. Add the class, or renumber labels that start at 1."
        )
    box = from_centre(name, *values) if len(values) == 4 else around_points(name, values).with_mask(values)
    if config.skeleton and len(row) > 5:
        box = box.with_columns(keypoints=Pose(row[5:], config.skeleton))
    if config.is_rotated and len(values) == 8:
        box = box.with_columns(rotated=values)
    if len(row) == 6 and 0 < row[5] < 1 and not config.skeleton:
        box.score = row[5]
    is_centre_a_share = 0 < box.x + box.width / 2 < 1 and 0 < box.y + box.height / 2 < 1
    if box.width >= 2 and box.height >= 2 and not is_centre_a_share:
        raise InputError(
            f"{place}: the values are in pixels. YOLO labels are normalised to between 0 and 1: divide the "
            "centre and size of each box by the image's width and height."
        )
    return box


def label_names(file: Path) -> set[str]:
    """The folded stems and names of the images that a label file may be meant for."""
    return {fold(re.split(r"[/\\]", form)[-1]) for form in spellings(file.stem, is_stem=True)}


def is_label_file(file: Path) -> bool:
    stem = file.stem.lower()
    is_about_the_dataset = stem in LIST_WORDS or stem.startswith(("readme", "license", "licence"))
    return file.suffix.lower() == ".txt" and not is_about_the_dataset and not is_names_file(file)


class Pairs:
    """An image's labels have its stem, and lie beside it or in a folder of labels that goes with its own."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._list = cache(list_folder)
        self.label_folder = cache(self._label_folder)
        self.in_folder = cache(self._in_folder)

    def names_files(self, folder: Path) -> list[Path]:
        return names_files(self._list(folder)[0])

    def without_images(self, tops: Sequence[Path], image_folders: Sequence[Path]) -> list[Path]:
        """The label files that go with the folders ``tops`` but with no image in ``image_folders``."""
        paired = {
            file for folder in image_folders for files in self.in_folder(folder).values() for file in files
        }
        homes = [home for top in tops for home in (self.label_folder(top), top) if home]
        files = dict.fromkeys(file for home in homes for file in walk(home))
        return [file for file in files if file not in paired and is_label_file(file)]

    def _in_folder(self, folder: Path) -> dict[str, list[Path]]:
        """The label files that fit each image in a folder, by the image's name. There should be one."""
        images = list(filter(is_image, self._list(folder)[0]))
        stems, whole_names = {image.stem for image in images}, {fold(image.name) for image in images}
        pairs: dict[str, list[Path]] = {}
        for home in filter(None, (self.label_folder(folder), folder) if images else ()):
            exact, loose = {}, defaultdict(list)
            for file in self._list(home)[0]:
                if file.suffix.lower() != ".txt":
                    continue
                if file.stem in stems:
                    exact[file.stem] = [file]
                elif not is_names_file(file):
                    names = label_names(file)
                    for name in names & whole_names or names:
                        loose[name].append(file)
            for image in images:
                files = loose.get(fold(image.name)) or exact.get(image.stem) or loose.get(fold(image.stem))
                if files:
                    pairs.setdefault(image.name, files)
        return pairs

    def _label_folder(self, folder: Path) -> Path | None:
        return next(filter(None, self._likely_label_folders(folder)), None)

    def _likely_label_folders(self, folder: Path) -> Iterator[Path | None]:
        parts = folder.parts
        marks = [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]
        is_marked = bool(marks) and marks[-1] >= len(self._root.parts)
        # The labels beside a folder called images are that folder's alone.
        is_plain = folder != self._root and not is_marked
        has_marked_neighbour = is_plain and self._descend(folder.parent, "images")
        for word in ("labels", "annotations"):
            if marks:
                yield self._descend(Path(*parts[: marks[-1]]), word, *parts[marks[-1] + 1 :])
            yield self._descend(folder, word)
            if is_plain:
                yield self._descend(folder.parent, word, folder.name)
                yield None if has_marked_neighbour else self._descend(folder.parent, word)
        # labelImg saves to a folder of any name, and leaves classes.txt there.
        for parent in (folder, folder.parent):
            if parent.is_relative_to(self._root) and not (parent != folder and has_marked_neighbour):
                yield self._save_folder(parent)

    def _save_folder(self, parent: Path) -> Path | None:
        named = [child for child in self._list(parent)[1] if self.names_files(child)]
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
