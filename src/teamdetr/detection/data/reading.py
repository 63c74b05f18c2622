"""From a path to a checked Dataset, whatever its format."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from teamdetr.console import count_of
from teamdetr.detection.data.annotations import (
    Entry,
    RawDataset,
    annotation_of_record,
    number_classes,
)
from teamdetr.detection.data.cleaning import clean_split
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.formats import BARE, read_raw
from teamdetr.detection.data.image_checks import check_image, check_images
from teamdetr.detection.data.journal.corrections import CORRECTIONS_FILE, Corrections, read_corrections
from teamdetr.detection.data.paths import SPLITS, relative_name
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
    raw = read_raw(given, allow_bare=corrected and os.path.exists(given.expanduser() / CORRECTIONS_FILE))  # noqa: PTH110
    corrected_images = _correct(raw, read_corrections(raw.root)) if corrected else 0
    splits, checked = _usable_splits(raw, given)
    classes = tuple(raw.classes)
    shared, doubts = check_splits(splits, classes, checked, raw.root)
    warnings = raw.warnings + doubts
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


def read_entry(raw: RawDataset, entry: Entry) -> Sample:
    """One image of ``read_raw``'s result, checked by itself. An ``InputError`` says why it is unusable."""
    alone = replace(raw, splits={"train": [entry]}, warnings=[])
    path = entry.image.path
    if not (samples := clean_split(alone, "train", {path: check_image(path)} if path else {})):
        raise InputError(alone.warnings[0])
    return samples[0]


def _correct(raw: RawDataset, corrections: Corrections) -> int:
    """Lay the corrections over the annotations. Returns the number of images that have any."""
    name_of, corrected = corrections.name_of, 0
    for entry in raw.entries if corrections.lines else ():
        if corrections.renames:
            entry.boxes = [box._replace(label=name_of(box.label)) for box in entry.boxes]
            entry.category_ids = {name_of(name): own for name, own in (entry.category_ids or {}).items()}
        if correction := entry.image.path and corrections.images.get(
            relative_name(entry.image.path, raw.root)
        ):
            corrected += 1
            entry.boxes = list(map(annotation_of_record, correction.objects))
            entry.source, entry.recorded_size, entry.is_normalised = corrections.file, correction.size, False
            entry.is_accepted = correction.is_accepted
            has_scores = any("score" in found for found in correction.objects)
            entry.is_model_labelled = (entry.is_model_labelled or has_scores) and not entry.is_accepted
    used = [found["label"] for correction in corrections.images.values() for found in correction.objects]
    known = [(name_of(name), own) for name, own in raw.classes.items()]
    raw.classes = number_classes([*known, *((name, "") for name in corrections.added + used)])
    if raw.format == BARE:
        labelled = [entry for entry in raw.entries if entry.boxes or entry.is_accepted]
        if not labelled:
            raise InputError(f"{raw.root}: no image is labelled yet. Go on with: teamdetr review {raw.root}")
        if rest := len(raw.entries) - len(labelled):
            raw.warnings.append(f"Left out {count_of(rest, 'image')} that `review` has no labels for yet.")
        raw.splits = {"train": labelled}
    return corrected


def _usable_splits(raw: RawDataset, given: Path) -> tuple[dict[str, list[Sample]], Mapping[Path, Any]]:
    """And the facts of their images."""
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
    return splits, checked
