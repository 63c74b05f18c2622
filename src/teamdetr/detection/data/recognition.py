"""Telling a dataset's format from its files, and saying what is wanting if it has none."""

from collections.abc import Callable
from pathlib import Path

from teamdetr.detection.data.formats import coco, voc, yolo
from teamdetr.detection.data.formats.yolo_config import find_names_file, find_yaml, is_names_file
from teamdetr.detection.data.formats.yolo_pairs import is_label_file
from teamdetr.detection.data.listing import RawDataset, count_of, some_of
from teamdetr.detection.data.paths import Tree, absolute, fold, relative_name, split_of_folders
from teamdetr.errors import InputError
from teamdetr.imaging.images import is_image

_FORMATS = "a COCO JSON file, YOLO label files with data.yaml or classes.txt, or Pascal VOC XML files"
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".7z", ".rar")


def read_listing(given: Path) -> RawDataset:
    """The annotations at a path: a dataset's folder, or its annotation or YAML file."""
    path = absolute(given.expanduser())
    if path.is_dir():
        return _read_folder(Tree(path), given)
    if not path.exists():
        raise InputError(f"{given}: there is no such file or folder. Check the path.")
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix == ".json":
        return coco.read_coco_file(path)
    if suffix == ".xml":
        return voc.read_voc_file(path)
    if suffix in (".yaml", ".yml"):
        return yolo.read_yolo(path, Tree(path.parent))
    if suffix and is_names_file(path):
        is_among_labels = path.parent.name.lower() in ("labels", "annotations")
        return yolo.read_yolo(path, Tree(path.parent.parent if is_among_labels else path.parent))
    advice = "Unpack it first." if suffix in _ARCHIVES else f"It needs {_FORMATS}."
    raise InputError(f"{given}: is not a dataset's folder, annotation file or YAML file. {advice}")


def _read_folder(tree: Tree, given: Path) -> RawDataset:
    """Each format is recognised by a file of its own; if there are several, the first listed here wins."""
    found: dict[Path, Callable[[], RawDataset]] = {}
    has_labels = _has_yolo_labels(tree)
    yaml_file = find_yaml(tree)
    yolo_file = yaml_file or find_names_file(tree)
    if yaml_file and has_labels:
        found[yaml_file] = lambda: yolo.read_yolo(yaml_file, tree)
    if json_files := coco.find_coco_files(tree):
        found[json_files[0]] = lambda: coco.read_coco_folder(tree, json_files)
    if xml_file := next(filter(voc.is_voc_file, tree.with_suffix(".xml")), None):
        found[xml_file] = lambda: voc.read_voc_folder(tree)
    if yolo_file and (has_labels or not found):  # a YAML file may point to labels elsewhere
        found[yolo_file] = lambda: yolo.read_yolo(yolo_file, tree)
    if not found:
        raise InputError(f"{given}: {_what_is_wanting(tree, has_labels)}")
    first, *others = found
    listing = found[first]()
    if others:
        names = some_of([relative_name(file, tree.root) for file in others])
        listing.warnings.append(
            f"Read as {listing.format.upper()}; labels in another format are unused: {names}."
        )
    return listing


def _has_yolo_labels(tree: Tree) -> bool:
    stems = {fold(file.stem) for file in tree.with_suffix(".txt") if is_label_file(file)}
    return bool(stems) and any(is_image(file) and fold(file.stem) in stems for file in tree.files)


def _what_is_wanting(tree: Tree, has_labels: bool) -> str:
    if has_labels:
        return (
            "found images and text files, but no class names. If these are YOLO labels, add classes.txt with "
            f"a name on each line, or pass the folder that holds data.yaml. A dataset needs {_FORMATS}."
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
    return f"found {images} and no annotations. A dataset needs {_FORMATS}.{advice}"
