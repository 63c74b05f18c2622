"""Writing samples as a COCO, YOLO or Pascal VOC dataset that other tools, and our readers, can load."""

import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.listing import Box
from teamdetr.detection.data.paths import fold
from teamdetr.errors import InputError, TeamDetrError, suggest
from teamdetr.files import write_json, write_text
from teamdetr.yaml_files import format_yaml

FORMATS = ("coco", "yolo", "voc")
_UNPORTABLE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\/:*?"<>|]')

_Named = Mapping[str, Mapping[str, Sample]]  # split -> new file name -> sample


def write_dataset(
    folder: str | PathLike[str],
    splits: Mapping[str, Sequence[Sample]],
    classes: Sequence[str],
    format: str = "coco",
) -> Path:
    """Copy the images into a new or empty folder and write their labels beside them. Returns the folder.

    Images that share a base name get a number. YOLO has no way to mark crowd regions, so they are lost there.
    """
    root = Path(folder)
    check_destination(root, format)
    named = _name_files(splits)
    try:
        for split, samples in named.items():
            images = root / ("JPEGImages" if format == "voc" else f"images/{split}")
            images.mkdir(parents=True, exist_ok=True)
            for name, sample in samples.items():
                shutil.copyfile(sample.path, images / name)
        {"coco": _write_coco, "yolo": _write_yolo, "voc": _write_voc}[format](root, named, classes)
    except OSError as error:
        raise TeamDetrError(f"{root}: cannot be written ({error}).") from error
    return root


def check_destination(folder: Path, format: str) -> None:
    """Refuse what ``write_dataset`` would, before the work of making the samples."""
    if format not in FORMATS:
        raise InputError(f"There is no dataset format called '{format}'. {suggest(format, FORMATS)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not an empty folder. Choose another.")


def _name_files(splits: Mapping[str, Sequence[Sample]]) -> _Named:
    """Stems pair images with labels, so they are made unique, even where letter case is ignored."""
    taken = {"classes"}  # classes.txt would not be read as labels
    repeats: Counter[str] = Counter()
    named: dict[str, dict[str, Sample]] = {}
    for split, samples in splits.items():
        for sample in samples:
            stem = plain = _UNPORTABLE.sub("_", sample.path.stem).strip().lstrip(". ") or "image"
            while fold(stem) in taken:
                repeats[plain] += 1
                stem = f"{plain}-{repeats[plain] + 1}"
            taken.add(fold(stem))
            named.setdefault(split, {})[stem + sample.path.suffix] = sample
    return named


def _boxes(sample: Sample, classes: Sequence[str]) -> list[Box]:
    """The objects, then the regions to ignore."""
    truth = sample.truth
    objects = zip(sample.objects.boxes_xyxy.tolist(), sample.objects.labels, strict=True)
    crowds = zip(truth.boxes_xywh[truth.is_crowd].tolist(), truth.labels[truth.is_crowd], strict=True)
    return [
        *(Box(classes[label], x1, y1, x2 - x1, y2 - y1) for (x1, y1, x2, y2), label in objects),
        *(Box(classes[label], x, y, width, height, is_crowd=True) for (x, y, width, height), label in crowds),
    ]


def _write_coco(root: Path, named: _Named, classes: Sequence[str]) -> None:
    ids = {name: number for number, name in enumerate(classes, 1)}
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    for split, samples in named.items():
        images = []
        annotations: list[dict[str, Any]] = []
        for image_id, (name, sample) in enumerate(samples.items(), 1):
            images.append({"id": image_id, "file_name": name, "width": sample.width, "height": sample.height})
            for box in _boxes(sample, classes):
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": image_id,
                        "category_id": ids[box.label],
                        "bbox": [round(value, 3) for value in box[1:5]],
                        "area": round(box.width * box.height, 3),
                        "iscrowd": int(box.is_crowd),
                    }
                )
        document = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
        write_json(root / "annotations" / f"instances_{split}.json", document, indent=None)


def _write_yolo(root: Path, named: _Named, classes: Sequence[str]) -> None:
    indices = {name: index for index, name in enumerate(classes)}
    for split, samples in named.items():
        folder = root / "labels" / split
        folder.mkdir(parents=True)
        for name, sample in samples.items():
            rows = []
            for label, x, y, width, height, _, is_crowd in _boxes(sample, classes):
                centre = (x + width / 2) / sample.width, (y + height / 2) / sample.height
                values = (*centre, width / sample.width, height / sample.height)
                if not is_crowd:
                    rows.append(f"{indices[label]} {' '.join(f'{value:.7f}' for value in values)}\n")
            (folder / name).with_suffix(".txt").write_text("".join(rows), encoding="utf-8")
    config = {**{split: f"images/{split}" for split in named}, "names": dict(enumerate(classes))}
    write_text(root / "data.yaml", format_yaml(config))  # last, so that half a dataset is not recognised


def _write_voc(root: Path, named: _Named, classes: Sequence[str]) -> None:
    folder = root / "Annotations"
    folder.mkdir(parents=True)
    for split, samples in named.items():
        for name, sample in samples.items():
            annotation = ElementTree.Element("annotation")
            _add_fields(annotation, filename=name)
            size = ElementTree.SubElement(annotation, "size")
            _add_fields(size, width=sample.width, height=sample.height, depth=3)
            for label, x, y, width, height, _, is_crowd in _boxes(sample, classes):
                element = ElementTree.SubElement(annotation, "object")
                _add_fields(element, name=label, difficult=int(is_crowd))
                corners = ElementTree.SubElement(element, "bndbox")
                _add_fields(corners, xmin=x, ymin=y, xmax=x + width, ymax=y + height)
            ElementTree.indent(annotation)
            ElementTree.ElementTree(annotation).write((folder / name).with_suffix(".xml"), encoding="utf-8")
        stems = "".join(f"{Path(name).stem}\n" for name in samples)
        write_text(root / "ImageSets" / "Main" / f"{split}.txt", stems)


def _add_fields(parent: ElementTree.Element, **fields: str | float) -> None:
    for tag, value in fields.items():
        ElementTree.SubElement(parent, tag).text = (
            value if isinstance(value, str) else f"{round(value, 3):.10g}"
        )
