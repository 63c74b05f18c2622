"""Writing samples as a COCO, YOLO or Pascal VOC dataset that other tools, and our readers, can load."""

import os
import re
import shutil
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from os import PathLike
from pathlib import Path

from teamdetr.detection.data.annotations import Entry, RawDataset, annotations_of
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.formats import FORMATS, write_raw
from teamdetr.detection.data.formats.yolo.config import NAMES_FILES
from teamdetr.detection.data.paths import Match, absolute, fold
from teamdetr.errors import InputError, TeamDetrError, suggest
from teamdetr.files import check_writable, list_folder, walk
from teamdetr.imaging.images import load_image
from teamdetr.progress import track

WRITABLE = tuple(name for name, format in FORMATS.items() if format.write)
_PARTIAL = ".partial-"  # hidden, and so not data
# Other images are saved again, since labelling tools and browsers do not show them.
_WIDELY_READ = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff")
_RESAVED = dict.fromkeys((".heic", ".heif", ".avif", ".jfif", ".jpe", ".mpo"), ".jpg")
_UNPORTABLE = re.compile(r'[\x00-\x1f\x85\u2028\u2029\ud800-\udfff\\/:*?"<>|]')


def write_dataset(
    folder: str | PathLike[str],
    splits: Mapping[str, Sequence[Sample]],
    classes: Sequence[str],
    format: str = "coco",
    *,
    labelled_by: str = "",
    link: bool = False,
    update: bool = False,
) -> Path:
    """Copy the images into a new or empty folder and write their labels beside them. Returns the folder.

    The folder becomes a dataset only when all is written. Images that share a stem get a number. Scores and
    masks are kept, but VOC has no masks and YOLO no crowd regions.

    ``labelled_by`` names the model that made the labels which have scores. With ``link``, images are hard
    links where they can be. With ``update``, the folder may hold an earlier version of the dataset: its
    images stay where they are, its label files are replaced, and nothing is deleted.
    """
    root = absolute(Path(folder))
    if not update:
        check_destination(Path(folder), format)
    was_there = root.exists()
    try:
        root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=root) as partial:
            numbers = {name: number for number, name in enumerate(classes)}
            raw = RawDataset(
                root=Path(partial),
                classes=numbers,
                splits={},
                warnings=[],
                format=format,
                labelled_by=labelled_by,
            )
            for split, name, sample in track(_name_files(splits, root, FORMATS[format].images), "Writing"):
                image = Path(FORMATS[format].images.format(split=split), name)
                if not (root / image).exists():
                    _copy_image(sample.path, raw.root / image, link)
                raw.splits.setdefault(split, []).append(_entry(name, sample, classes, bool(labelled_by)))
            write_raw(raw)
            # In an update, YOLO's new images must never be there without their labels.
            order = {"labels": 0, FORMATS[format].last: 2}
            for part in sorted(raw.root.iterdir(), key=lambda part: order.get(part.name, 1)):
                _move(part, root / part.name)
        for remnant in root.glob(f"{_PARTIAL}*"):  # of a write that was killed
            shutil.rmtree(remnant, ignore_errors=True)
    except OSError as error:
        raise TeamDetrError(f"{folder}: cannot be written ({error}).") from error
    finally:
        if not was_there:
            with suppress(OSError):
                root.rmdir()  # if nothing came of it
    return Path(folder)


def check_destination(folder: Path, format: str, *, masks: bool = False) -> None:
    """Refuse what ``write_dataset`` would, or a format that loses ``masks``, before making the samples."""
    if format not in WRITABLE:
        raise InputError(
            f"There is no dataset format to write called '{format}'. {suggest(format, WRITABLE)}"
        )
    if masks and "masks" not in FORMATS[format].holds:
        raise InputError(f"{FORMATS[format].title} has no place for masks. Choose the format coco or yolo.")
    if os.path.exists(folder) and (not folder.is_dir() or any(list_folder(folder))):  # noqa: PTH110 (never raises)
        raise InputError(f"{folder}: already exists and is not an empty folder. Choose another.")
    check_writable(folder, is_folder=True)


def _name_files(
    splits: Mapping[str, Sequence[Sample]], root: Path, images: str
) -> list[tuple[str, str, Sample]]:
    """Stems pair images with labels, so they are made unique, even where letter case is ignored."""
    taken = {fold(file.stem) for file in walk(root)} | {Path(name).stem for name in NAMES_FILES}
    repeats: Counter[str] = Counter()
    named = []
    for split, samples in splits.items():
        home = (root / images.format(split=split)).resolve()
        is_home = cache(lambda folder, home=home: folder.resolve() == home)
        for sample in samples:
            name = sample.path.name
            if not is_home(sample.path.parent):
                stem = plain = _UNPORTABLE.sub("_", sample.path.stem).strip().lstrip(". ") or "image"
                while fold(stem) in taken:
                    repeats[plain] += 1
                    stem = f"{plain}-{repeats[plain] + 1}"
                taken.add(fold(stem))
                suffix = sample.path.suffix
                name = stem + (
                    suffix if suffix.lower() in _WIDELY_READ else _RESAVED.get(suffix.lower(), ".png")
                )
            named.append((split, name, sample))
    return named


def _copy_image(source: Path, target: Path, link: bool) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.suffix != target.suffix:
        load_image(source).save(target, quality=95)
        return
    if link:
        with suppress(OSError):
            target.hardlink_to(source.resolve())
            return
    shutil.copyfile(source, target)


def _entry(name: str, sample: Sample, classes: Sequence[str], has_model: bool) -> Entry:
    regions = sample.regions
    has_scores = has_model and regions.scores is not None
    return Entry(
        image=Match(name),
        source=sample.path,
        boxes=annotations_of(regions, classes, len(regions) - len(sample.objects)),
        recorded_size=(sample.width, sample.height),
        is_model_labelled=(sample.is_model_labelled or has_scores) and not sample.is_accepted,
        is_accepted=sample.is_accepted,
        group=sample.group,
    )


def _move(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():
        for child in sorted(source.iterdir()):
            _move(child, target / child.name)
    else:
        source.replace(target)
