"""From a path to a checked Dataset, whatever its format."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path

from teamdetr.detection.data.annotations import RawDataset
from teamdetr.detection.data.cache import unpacked
from teamdetr.detection.data.cleaning import clean_split, leave_out_unlabelled
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.formats import BARE, read_raw
from teamdetr.detection.data.image_checks import check_images
from teamdetr.detection.data.journal.overlay import Overlay
from teamdetr.detection.data.journal.videos import frames_folder, read_source
from teamdetr.detection.data.paths import SPLITS, split_of
from teamdetr.detection.data.split_checks import check_splits
from teamdetr.errors import InputError


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Reading makes millions of small objects, which the collector would go through again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_cycle_collection()
def read_dataset(path: str | PathLike[str], *, corrected: bool = True) -> Dataset:
    """Read and check a dataset in any known format, given its folder, zip file, or annotation or YAML file.

    Only a progress bar is shown: what was dropped or mended is in ``Dataset.warnings``. Doubt about what the
    labels mean raises ``InputError``. Data that has no splits is all in "train". If ``corrected``, what was
    saved in ``review`` takes the place of the label files.
    """
    given = Path(path)
    raw, corrected_images = _read_corrected(given) if corrected else (read_raw(given), 0)
    return checked_dataset(raw, given, corrected_images)


def checked_dataset(raw: RawDataset, given: Path, corrected_images: int = 0) -> Dataset:
    """Open the images and clean the labels. Errors call the data ``given``."""
    leave_out_unlabelled(raw)
    raw.extend_layouts()  # by what `review` has added
    splits = _usable_splits(raw, given)
    classes = tuple(raw.classes)
    shared, of_splits = check_splits(splits, classes, raw.root)
    warnings = raw.warnings + of_splits
    inside = str(raw.root).rstrip(os.sep) + os.sep
    return Dataset(
        path=given,
        format=raw.format,
        classes=classes,
        category_ids=tuple(raw.classes.values()),
        splits=splits,
        warnings=tuple(dict.fromkeys(warning.removeprefix(inside) for warning in warnings)),
        root=raw.root,
        shared_images=shared,
        labelled_by=raw.labelled_by,
        corrected_images=corrected_images,
    )


def read_for_review(given: Path) -> RawDataset:
    """As ``read_raw``; a folder of images needs no label files, and keeps its train, val and test folders."""
    raw = read_raw(given, allow_bare=True)
    if raw.format == BARE:
        entries = raw.entries
        raw.splits = {}
        source_of = cache(read_source)
        for entry in entries:
            entry.awaits_labels = True
            entry.group = source.name if (source := source_of(entry.source.parent)) else ""
            raw.splits.setdefault(split_of(entry.source, raw.root) or "train", []).append(entry)
    return raw


def _read_corrected(given: Path) -> tuple[RawDataset, int]:
    """And the number of images that have corrections."""
    try:
        files = read_raw(given)
    except InputError:
        if not (overlay := _reviewed_images(given.expanduser())):
            raise
    else:
        overlay = Overlay(files)
    raw = overlay.corrected()
    if raw.format == BARE and all(entry.awaits_labels for entry in raw.entries):
        cause = "".join(f" {warning}" for warning in raw.warnings)
        raise InputError(f"{given}: no image is accepted yet.{cause} Go on with: teamdetr review {given}")
    return raw, sum(entry.image.path in overlay.placed for entry in raw.entries)


def _reviewed_images(path: Path) -> Overlay | None:
    """If this is a video, or a folder or zip file of images, whose only labels are those of `review`."""
    try:
        if os.path.isfile(path):  # noqa: PTH113 (never raises)
            path = unpacked(path) if path.suffix.lower() == ".zip" else _frames_of(path)
        raw = read_for_review(path)
    except InputError:
        return None
    overlay = Overlay(raw)
    # The image folder of a dataset has label files elsewhere, which the corrections above it tell of.
    above = (found for found in overlay.placed.values() if not found.journal.file.is_relative_to(raw.root))
    return overlay if overlay.revision and all(found.base == [] for found in above) else None


def _frames_of(video: Path) -> Path:
    source = read_source(frames_folder(video))
    return frames_folder(video) if source and source.name == video.name else video


def _usable_splits(raw: RawDataset, given: Path) -> dict[str, list[Sample]]:
    entries = raw.entries
    images = list(dict.fromkeys(entry.image.path for entry in entries if entry.image.path))
    warnings = raw.warnings
    if entries and not images and not warnings:
        first = entries[0]
        raise InputError(
            f"{given}: has labels but no images; {first.image.written}, of {first.source.name}, "
            f"{first.image.failure}. Export the images too, and pass the folder that holds both."
        )
    checked = check_images(images, raw.root)
    splits = {}
    for split in (split for split in SPLITS if split in raw.splits):
        known = len(warnings)
        if samples := clean_split(raw, split, checked):
            splits[split] = samples
        elif split == "test":
            warnings.append("The test split has no usable image, so it is left out.")
        else:
            cause = (warnings[known:] or warnings or ["It is empty."])[0]
            raise InputError(
                f"{given}: the {split} split has no usable image. {cause} Mend or remove the split."
            )
    if not any(len(sample.objects) for samples in splits.values() for sample in samples):
        cause = f" {warnings[0]}" if warnings else ""
        raise InputError(
            f"{given}: the dataset has no labelled objects. Check that boxes were exported.{cause}"
        )
    return splits
