"""Datasets of labelled clouds: NPZ arrays, or a folder for each class."""

import zipfile
import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from teamdetr.errors import InputError
from teamdetr.pointclouds.formats import READERS, check_cloud, read_cloud
from teamdetr.pointclouds.model import prepare
from teamdetr.taskkit.splits import Splits, existing_folder

_SPLIT_FOLDERS = ("train", "val", "valid", "validation", "dev", "test")


@dataclass(frozen=True)
class Shape:
    name: str
    label: str
    source: Path | np.ndarray

    @property
    def key(self) -> tuple[str, str]:
        return self.label, self.name

    def points(self, count: int) -> np.ndarray:
        """``count`` of its points, normalised."""
        return prepare(read_cloud(self.source) if isinstance(self.source, Path) else self.source, count)


def open_dataset(folder: Path) -> Splits[Shape]:
    """``SPLIT.npz``, ``SPLIT/CLASS/file``, ``CLASS/SPLIT/file`` or, with no splits, ``CLASS/file``."""
    if archives := sorted(existing_folder(folder).glob("[!.]*.npz")):
        return Splits(folder, {path.stem: partial(_read_archive, path) for path in archives})

    shapes = defaultdict(list)
    for path in sorted([*folder.glob("*/*"), *folder.glob("*/*/*")]):
        *parents, name = parts = path.relative_to(folder).parts
        if path.suffix.lower() not in READERS or any(part.startswith((".", "__MACOSX")) for part in parts):
            continue
        split = next((part for part in parents if part.lower() in _SPLIT_FOLDERS), None)
        if split is not None:
            parents.remove(split)
        if not parents:
            raise InputError(f"{path}: has no class. Move it into a folder named after its class.")
        shapes[(split or "train").lower()].append(Shape(name, parents[0], path))
    if not shapes:
        raise InputError(
            f"{folder}: holds no clouds. Give it train.npz, or a folder for each class with "
            f"{', '.join(READERS)} files."
        )
    return Splits(folder, {split: members.copy for split, members in shapes.items()})


def _read_archive(path: Path) -> list[Shape]:
    try:
        with path.open("rb") as file:
            arrays = dict(np.lib.npyio.NpzFile(file))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: is not an NPZ file of plain arrays ({error}). Save it again.") from error
    if "points" not in arrays or "labels" not in arrays:
        raise InputError(f"{path}: needs the arrays 'points' and 'labels'; it has {sorted(arrays)}.")
    points = arrays["points"]
    labels = arrays["labels"].reshape(-1)
    names = arrays.get("names", np.arange(len(labels))).reshape(-1).astype(str)
    if points.ndim != 3 or not len(points) == len(labels) == len(names):
        raise InputError(
            f"{path}: 'points' must be (clouds, points, 3), with a label and any name for each cloud; got "
            f"{points.shape}, {len(labels):,} labels and {len(names):,} names."
        )
    if "classes" in arrays:
        classes = arrays["classes"].reshape(-1)
        if labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= len(classes))).any():
            raise InputError(
                f"{path}: 'labels' must be whole numbers from 0 to {len(classes) - 1}, one for each of "
                "'classes'. Renumber them if they start at 1."
            )
        labels = classes[labels]
    for number, cloud in enumerate(points):
        check_cloud(cloud, f"{path}, cloud {number}")
    return [
        Shape(str(n), str(label), x) for n, label, x in zip(names, labels.astype(str), points, strict=True)
    ]
