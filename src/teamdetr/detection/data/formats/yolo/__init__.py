"""YOLO datasets, as Ultralytics, Roboflow, Darknet, CVAT, Label Studio and labelImg lay them out."""

from pathlib import Path

from teamdetr.detection.data.annotations import Found, RawDataset
from teamdetr.detection.data.formats.yolo.config import find_names_file, find_yaml, is_names_file
from teamdetr.detection.data.formats.yolo.labels import is_label_file
from teamdetr.detection.data.formats.yolo.splits import read_yolo
from teamdetr.detection.data.paths import Tree, fold
from teamdetr.files import write_text
from teamdetr.imaging.images import is_image
from teamdetr.yaml_files import format_yaml


def find(tree: Tree) -> Found | None:
    yaml_file = find_yaml(tree)
    if not (file := yaml_file or find_names_file(tree)):
        return None
    rank = 0 if not has_labels(tree) else 2 if yaml_file else 1  # a YAML file may point to labels elsewhere
    return Found(file, lambda: read_yolo(file, tree), rank)


def has_labels(tree: Tree) -> bool:
    stems = {fold(file.stem) for file in tree.with_suffix(".txt") if is_label_file(file)}
    return bool(stems) and any(is_image(file) and fold(file.stem) in stems for file in tree.files)


def read_file(file: Path) -> RawDataset | None:
    if is_names_file(file):
        is_among_labels = file.parent.name.lower() in ("labels", "annotations")
        return read_yolo(file, Tree(file.parent.parent if is_among_labels else file.parent))
    return read_yolo(file, Tree(file.parent)) if file.suffix.lower() in (".yaml", ".yml") else None


def write(raw: RawDataset) -> None:
    for split, entries in raw.splits.items():
        folder = raw.root / "labels" / split
        folder.mkdir(parents=True)
        for entry in entries:
            size, rows = entry.recorded_size, []
            for label, x, y, width, height, _, is_crowd in entry.boxes:
                values = zip((x + width / 2, y + height / 2, width, height), size * 2, strict=True)
                if not is_crowd:
                    rows.append(f"{raw.classes[label]} {' '.join(f'{v / side:.7f}' for v, side in values)}\n")
            (folder / entry.image.written).with_suffix(".txt").write_text("".join(rows), encoding="utf-8")
    config = {**{split: f"images/{split}" for split in raw.splits}, "names": dict(enumerate(raw.classes))}
    write_text(raw.root / "data.yaml", format_yaml(config))
