"""The dataset formats. A new one is a file or folder here and a row in ``FORMATS``."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import Found, RawDataset
from teamdetr.detection.data.formats import coco, voc, yolo
from teamdetr.detection.data.paths import Tree, absolute, relative_name, split_of_folders
from teamdetr.errors import InputError
from teamdetr.imaging.images import is_image


class Format(NamedTuple):
    title: str
    find: Callable[[Tree], Found | None]  # in a folder
    read_file: Callable[[Path], RawDataset | None]  # a file passed by itself; None if it is another format's
    write: Callable[[RawDataset], None] | None = None  # the label files; classes are numbered from 0
    images: str = "images/{split}"  # where a written dataset's images lie


# Among claims of one rank, the first wins.
FORMATS = {
    "coco": Format("COCO", coco.find, coco.read_file, coco.write),
    "voc": Format("Pascal VOC", voc.find, voc.read_file, voc.write, "JPEGImages"),
    "yolo": Format("YOLO", yolo.find, yolo.read_file, yolo.write),
}
_NEEDED = "a COCO JSON file, YOLO label files with data.yaml or classes.txt, or Pascal VOC XML files"
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def read_raw(given: Path) -> RawDataset:
    """The annotations at a path: a dataset's folder, or its annotation or YAML file."""
    path = absolute(given.expanduser())
    if path.is_dir():
        return _read_folder(Tree(path), given)
    if not path.exists():
        raise InputError(f"{given}: there is no such file or folder. Check the path.")
    for name, format in FORMATS.items():
        if path.is_file() and (raw := format.read_file(path)):
            return replace(raw, format=name)
    advice = "Unpack it first." if path.suffix.lower() in _ARCHIVES else f"It needs {_NEEDED}."
    raise InputError(f"{given}: is not a dataset's folder, annotation file or YAML file. {advice}")


def _read_folder(tree: Tree, given: Path) -> RawDataset:
    claims = {name: found for name, format in FORMATS.items() if (found := format.find(tree))}
    if not claims:
        raise InputError(f"{given}: {_what_is_wanting(tree)}")
    name = max(claims, key=lambda name: claims[name].rank)
    raw = replace(claims.pop(name).read(), format=name)
    if unused := [relative_name(found.file, tree.root) for found in claims.values() if found.rank]:
        raw.warnings.append(
            f"Read as {name.upper()}; labels in another format are unused: {some_of(unused)}."
        )
    return raw


def _what_is_wanting(tree: Tree) -> str:
    if yolo.has_labels(tree):
        return (
            "found images and text files, but no class names. If these are YOLO labels, add classes.txt with "
            f"a name on each line, or pass the folder that holds data.yaml. A dataset needs {_NEEDED}."
        )
    images = count_of(sum(map(is_image, tree.files)), "image")
    if foreign := tree.with_suffix(".json", ".xml", ".csv", ".tfrecord"):
        names = some_of([relative_name(file, tree.root) for file in foreign], 3)
        return (
            f"found {images} and {names}, but no annotations in a known format. In the labelling tool, "
            "export as COCO, YOLO or Pascal VOC."
        )
    advice = ""
    if tree.root.name.lower() in ("images", "jpegimages") or split_of_folders([tree.root.name]):
        advice = " If this is one part of a dataset, pass the folder above it."
    elif archives := tree.with_suffix(*_ARCHIVES):
        advice = f" If it is in {archives[0].name}, unpack that first."
    return f"found {images} and no annotations. A dataset needs {_NEEDED}.{advice}"
