"""``teamdetr data convert``: one or more datasets written as one, with classes joined by name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from os import PathLike
from pathlib import Path

import numpy as np

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.data.annotations import class_name
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.formats import write_raw
from teamdetr.detection.data.merging import merge, with_classes
from teamdetr.detection.data.paths import fold
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splitting import carry_places
from teamdetr.detection.data.summary import log_warnings, short_summary
from teamdetr.detection.data.writers import (
    Splits,
    check_format,
    move_order,
    new_raw,
    stage_images,
    subfolders_of,
    warn_of_losses,
)
from teamdetr.errors import InputError, suggest
from teamdetr.publishing import publishing

Names = str | Sequence[str]
Source = str | PathLike[str] | Dataset


def convert_dataset(
    data: Source | Sequence[Source],
    out: str | PathLike[str],
    format: str = "coco",
    *,
    keep: Names = (),
    drop: Names = (),
    rename: Mapping[str, str] | None = None,
    masks: bool | None = None,
    rotated: bool | None = None,
    keypoints: bool = True,
    device: str = "auto",
) -> Path:
    """Write one or more datasets as one, joining their splits and their classes by name.

    A picture that several of them hold is written once, with the labels of all.

    Args:
        data: A dataset in any format that is read, or several. What was saved in ``review`` is included.
        out: A new or empty folder, which is returned.
        format: "coco", "yolo", "voc", "dota", "labelme" or "cvat".
        keep: The only classes to keep, by their old or new names, as a list or as "a,b".
        drop: Classes to leave out. Their images stay, as background.
        rename: The new name of each old one. Classes that get one name are joined.
        masks: True outlines each object that has only a box; False writes boxes alone. By default, the
            masks that the data has are kept.
        rotated: True fits a rotated box to each mask, in its place; False writes upright boxes. By default,
            the rotated boxes that the data has are kept.
        keypoints: False leaves them out.
        device: Where the model that outlines runs.

    >>> folder = teamdetr.convert_dataset("scenes", "scenes-yolo", "yolo", rename={"ball": "sphere"})
    >>> "sphere" in (folder / "data.yaml").read_text()
    True
    """
    check_format(format, masks=bool(masks) and not rotated)
    choices = {
        "masks": masks is not False or rotated,
        "rotated": rotated is not False,
        "keypoints": keypoints,
    }
    unwanted = [name for name, is_wanted in choices.items() if not is_wanted]
    given = [data] if isinstance(data, str | PathLike | Dataset) else data
    with publishing(Path(out), order=move_order) as staging:
        datasets = list(map(_read, given))
        names = _new_names([name for each in datasets for name in each.classes], keep, drop, rename or {})
        merged = merge([with_classes(dataset, names) for dataset in datasets])
        splits: Splits = {
            split: [_writable(sample, unwanted) for sample in samples]
            for split, samples in merged.splits.items()
        }
        samples = [sample for split in splits.values() for sample in split]
        if not (objects := sum(len(sample.objects) for sample in samples)):
            raise InputError("No object is left to write. Keep a class that has some.")
        _tell_of_merging(datasets, merged)
        if rotated and not masks:
            splits = _with_fitted_boxes(splits)
        warn_of_losses([s for split in splits.values() for s in split], format, will_outline=bool(masks))
        raw = new_raw(staging, merged.classes, format, merged.labelled_by)
        with _outlined(splits, device) if masks else nullcontext(splits) as final:
            final = _with_fitted_boxes(final) if rotated and masks else final
            stage_images(raw, final, subfolders_of(datasets))
            write_raw(raw)
            carry_places(datasets, staging)
    images = count_of(len(samples), "image")
    log.info(f"Wrote {images} and {count_of(objects, 'object')} of {some_of(merged.classes)}.")
    return Path(out)


def _read(source: Source) -> Dataset:
    dataset = source if isinstance(source, Dataset) else read_dataset(source)
    log.info(short_summary(dataset))
    log_warnings(dataset)
    return dataset


def _outlined(splits: Splits, device: str) -> AbstractContextManager[Splits]:
    from teamdetr.detection.labelling.outlines import outlined  # imports torch

    return outlined(splits, device)


def _new_names(classes: list[str], keep: Names, drop: Names, rename: Mapping[str, str]) -> dict[str, str]:
    """Of each class that is kept."""
    names = {name: name for name in classes}
    for old, new in rename.items():
        if not class_name(new):
            raise InputError(f"The new name of the class '{old}' is empty.")
        names[_known(old, classes)] = class_name(new)
    known = list(dict.fromkeys([*names, *names.values()]))
    kept, dropped = (_chosen([given] if isinstance(given, str) else given, known) for given in (keep, drop))
    return {
        old: new for old, new in names.items() if {old, new} & (kept or {old}) and not {old, new} & dropped
    }


def _chosen(given: Sequence[str], known: list[str]) -> set[str]:
    """A comma parts names, unless it is in one."""
    parts = (part for text in given for part in ([text] if class_name(text) in known else text.split(",")))
    return {_known(part, known) for part in parts if part.strip()}


def _known(written: str, known: list[str]) -> str:
    if (name := class_name(written)) not in known:
        raise InputError(f"The data has no class called '{name}'. {suggest(name, known)}")
    return name


def _writable(sample: Sample, unwanted: Sequence[str]) -> Sample:
    """Without regions that have no area. Its ids stay, so that results saved for the source fit the copy."""
    regions = sample.regions.with_columns(**dict.fromkeys(unwanted))
    is_kept = (regions.box_sizes > 0).all(axis=1)
    is_crowd = np.arange(len(regions)) >= len(sample.objects)
    return sample.with_objects(regions[is_kept], is_crowd[is_kept])


def _with_fitted_boxes(splits: Splits) -> Splits:
    """In the place of the masks."""

    def fitted(sample: Sample) -> Sample:
        regions = sample.regions
        turned = regions.with_columns(rotated=COLUMNS["rotated"].of(regions.columns), masks=None)
        return sample.with_objects(turned, np.arange(len(regions)) >= len(sample.objects))

    result = {split: list(map(fitted, samples)) for split, samples in splits.items()}
    if all(sample.objects.rotated is None for samples in result.values() for sample in samples):
        raise InputError(
            "The data has no masks to fit rotated boxes to. Add --masks to outline its boxes first."
        )
    return result


def _tell_of_merging(datasets: list[Dataset], merged: Dataset) -> None:
    if repeats := sum(len(dataset.samples) for dataset in datasets) - len(merged.samples):
        log.info(
            f"Joined the labels of pictures that the datasets share: {count_of(repeats, 'image')} fewer."
        )
    if partial := [sample.unlabelled_classes for sample in merged.samples if sample.unlabelled_classes]:
        log.info(
            f"{count_of(len(partial), 'image')} had no labels made for some of the classes "
            f"({some_of(sorted(frozenset.union(*partial)))}). They are marked, so that 'teamdetr train' does "
            "not learn those as background there."
        )
    spellings = Counter(map(fold, merged.classes))
    if alike := [name for name in merged.classes if spellings[fold(name)] > 1]:
        log.warning(f"These differ only in letter case; --rename joins them: {some_of(alike, 20)}.")
