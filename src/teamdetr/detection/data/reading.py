"""From a path to a checked Dataset, whatever its format."""

import gc
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from teamdetr.console import count_of, some_of
from teamdetr.detection.data.annotations import RawDataset
from teamdetr.detection.data.cleaning import clean_split, release_borrowed_images
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.formats import read_raw
from teamdetr.detection.data.image_checks import check_images
from teamdetr.detection.data.paths import SPLITS, fold, relative_name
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
def read_dataset(path: str | PathLike[str]) -> Dataset:
    """Read and check a COCO, YOLO or Pascal VOC dataset, given its folder or its annotation or YAML file.

    Only a progress bar is shown: what was dropped or mended is in ``Dataset.warnings``. Doubt about what the
    labels mean raises ``InputError``. Data that has no splits is all in "train".
    """
    given = Path(path)
    try:
        raw = read_raw(given)
    except OSError as error:
        raise InputError(f"{error.filename or given}: cannot be read ({error.strerror}).") from error
    splits = _usable_splits(raw, given)
    classes = tuple(raw.classes)
    shared = _shared_images(splits)
    warnings = raw.warnings + _doubts(splits, classes, shared, raw.root)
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
    )


def _usable_splits(raw: RawDataset, given: Path) -> dict[str, list[Sample]]:
    release_borrowed_images(raw)
    entries = [entry for split in raw.splits.values() for entry in split]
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


def _shared_images(splits: Mapping[str, Sequence[Sample]]) -> tuple[tuple[tuple[str, Path], ...], ...]:
    copies = defaultdict(list)
    for split, samples in splits.items():
        for sample in samples:
            copies[sample.digest].append((split, sample.path))
    return tuple(tuple(group) for group in copies.values() if group[0][0] != group[-1][0])


def _doubts(
    splits: Mapping[str, Sequence[Sample]],
    classes: Sequence[str],
    shared: Sequence[Sequence[tuple[str, Path]]],
    root: Path,
) -> list[str]:
    doubts = []
    labels = {
        name: {k for sample in split for k in sample.objects.labels.tolist()}
        for name, split in splits.items()
    }
    doubts += [f"The {name} split has no objects." for name, present in labels.items() if not present]
    if "train" in labels and (unseen := set().union(*labels.values()) - labels["train"]):
        names = some_of([classes[index] for index in sorted(unseen)], 20)
        doubts.append(f"Classes with no object in the train split cannot be learnt: {names}.")
    spellings = Counter(map(fold, classes))
    if alike := [name for name in classes if spellings[fold(name)] > 1]:
        doubts.append(f"These differ only in letter case, and are separate classes: {some_of(alike, 20)}.")
    if shared:
        names = some_of([relative_name(group[-1][1], root) for group in shared])
        doubts.append(
            f"Splits share {count_of(len(shared), 'identical image')}, which makes scores look better than "
            f"they are: {names}."
        )
    return doubts
