"""Writing samples as a COCO, YOLO or Pascal VOC dataset that other tools, and our readers, can load."""

import re
import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path

from teamdetr.detection.data.annotations import Box, Entry, RawDataset
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.formats import FORMATS
from teamdetr.detection.data.paths import Match, fold
from teamdetr.errors import InputError, TeamDetrError, suggest

WRITABLE = tuple(name for name, format in FORMATS.items() if format.write)
_UNPORTABLE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\/:*?"<>|]')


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
    raw = RawDataset(root=root, classes={name: k for k, name in enumerate(classes)}, splits={}, warnings=[])
    try:
        for split, samples in _name_files(splits).items():
            images = root / FORMATS[format].images.format(split=split)
            images.mkdir(parents=True, exist_ok=True)
            for name, sample in samples.items():
                shutil.copyfile(sample.path, images / name)
                size, boxes = (sample.width, sample.height), _boxes(sample, classes)
                entry = Entry(image=Match(name), source=sample.path, boxes=boxes, recorded_size=size)
                raw.splits.setdefault(split, []).append(entry)
        FORMATS[format].write(raw)  # type: ignore[misc]
    except OSError as error:
        raise TeamDetrError(f"{root}: cannot be written ({error}).") from error
    return root


def check_destination(folder: Path, format: str) -> None:
    """Refuse what ``write_dataset`` would, before the work of making the samples."""
    if format not in WRITABLE:
        raise InputError(f"There is no dataset format called '{format}'. {suggest(format, WRITABLE)}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: already exists and is not an empty folder. Choose another.")


def _name_files(splits: Mapping[str, Sequence[Sample]]) -> dict[str, dict[str, Sample]]:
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
    regions = sample.regions
    rows = enumerate(zip(regions.boxes_xyxy.tolist(), regions.labels, strict=True))
    return [
        Box(classes[label], x1, y1, x2 - x1, y2 - y1, is_crowd=row >= len(sample.objects))
        for row, ((x1, y1, x2, y2), label) in rows
    ]
