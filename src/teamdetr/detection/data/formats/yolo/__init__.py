"""YOLO datasets, as Ultralytics, Roboflow, Darknet, CVAT, Label Studio and labelImg lay them out."""

from pathlib import Path

from teamdetr.detection.data.annotations import Found, RawDataset
from teamdetr.detection.data.formats.dota import label_folders
from teamdetr.detection.data.formats.yolo.config import find_names_file, find_yaml, is_names_file
from teamdetr.detection.data.formats.yolo.labels import is_label_file, label_names
from teamdetr.detection.data.formats.yolo.splits import read_yolo
from teamdetr.detection.data.paths import Tree, fold


def find(tree: Tree) -> Found | None:
    yaml_file = find_yaml(tree)
    if not (file := yaml_file or (any(map(is_label_file, tree.files)) and find_names_file(tree))):
        return None
    # A YAML file may point to labels elsewhere, and some exports add one to DOTA's labels.
    is_last_resort = not has_labels(tree) or set(label_folders(tree).values()) == {True}
    rank = 0 if is_last_resort else 2 if yaml_file else 1
    return Found(file, lambda: read_yolo(file, tree), rank)


def has_labels(tree: Tree) -> bool:
    files = [file for file in tree.with_suffix(".txt") if is_label_file(file)]
    stems = {fold(image.stem) for image in tree.images} if files else set()
    return any(label_names(file) & stems for file in files)


def read_file(file: Path) -> RawDataset | None:
    if is_names_file(file):
        is_among_labels = file.parent.name.lower() in ("labels", "annotations")
        return read_yolo(file, Tree(file.parent.parent if is_among_labels else file.parent))
    tree, suffix = Tree(file.parent), file.suffix.lower()
    config_file = file if suffix in (".yaml", ".yml") else suffix == ".data" and find_names_file(tree)
    return read_yolo(config_file, tree) if config_file else None
