"""``teamdetr data convert``: one or more datasets written as one, with classes joined by name."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np

from teamdetr.console import count_of, log, some_of
from teamdetr.detection.data.annotations import class_name
from teamdetr.detection.data.dataset import Dataset, Sample, sample_of
from teamdetr.detection.data.formats import FORMATS
from teamdetr.detection.data.paths import SPLITS, fold
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import short_summary, short_warnings
from teamdetr.detection.data.writers import check_destination, write_dataset
from teamdetr.errors import InputError, suggest

Names = str | Sequence[str]


def convert_dataset(
    data: str | PathLike[str] | Sequence[str | PathLike[str]],
    out: str | PathLike[str],
    format: str = "coco",
    *,
    keep: Names = (),
    drop: Names = (),
    rename: Mapping[str, str] | None = None,
    masks: bool | None = None,
    device: str = "auto",
) -> Path:
    """Write one or more datasets as one, joining their splits and their classes by name.

    Args:
        data: A dataset in any format that is read, or several. What was saved in ``review`` is included.
        out: A new or empty folder, which is returned.
        format: "coco", "yolo" or "voc".
        keep: The only classes to keep, by their old or new names, as a list or as "a,b".
        drop: Classes to leave out. Their images stay, as background.
        rename: The new name of each old one. Classes that get one name are joined.
        masks: True outlines each object that has only a box; False writes boxes alone. By default, the
            masks that the data has are kept.
        device: Where the model that outlines runs.

    >>> folder = teamdetr.convert_dataset("scenes", "scenes-yolo", "yolo", rename={"ball": "sphere"})
    >>> "sphere" in (folder / "data.yaml").read_text()
    True
    """
    check_destination(Path(out), format, masks=bool(masks))
    datasets = [read_dataset(path) for path in ([data] if isinstance(data, str | PathLike) else data)]
    for dataset in datasets:
        log.info(short_summary(dataset))
        for warning in short_warnings(dataset):
            log.warning(warning)
    names = _new_names([name for dataset in datasets for name in dataset.classes], keep, drop, rename or {})
    classes = list(dict.fromkeys(names.values()))
    splits: dict[str, list[Sample]] = {}
    for split in SPLITS:
        for dataset in (dataset for dataset in datasets if split in dataset.splits):
            labels = [classes.index(names[name]) if name in names else -1 for name in dataset.classes]
            relabelled = [_relabelled(sample, labels, masks is not False) for sample in dataset.splits[split]]
            splits.setdefault(split, []).extend(relabelled)
    samples = [sample for split in splits.values() for sample in split]
    if not (objects := sum(len(sample.objects) for sample in samples)):
        raise InputError("No object is left to write. Keep a class that has some.")
    for warning in _losses(samples, format, bool(masks)) + _clashes(datasets, classes):
        log.warning(warning)
    labelled_by = "; ".join(dict.fromkeys(filter(None, (dataset.labelled_by for dataset in datasets))))
    if masks:
        from teamdetr.detection.labelling.outlines import outlined  # imports torch

        with outlined(splits, device) as with_masks:
            write_dataset(out, with_masks, classes, format, labelled_by=labelled_by)
    else:
        write_dataset(out, splits, classes, format, labelled_by=labelled_by)
    log.info(
        f"Wrote {count_of(len(samples), 'image')} and {count_of(objects, 'object')} of {some_of(classes)}."
    )
    return Path(out)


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


def _relabelled(sample: Sample, labels: list[int], keeps_masks: bool) -> Sample:
    """``labels`` has the new position of each class, or -1."""
    regions = sample.regions
    regions = replace(
        regions, labels=np.take(labels, regions.labels), columns=regions.columns if keeps_masks else {}
    )
    is_kept = (regions.labels >= 0) & (regions.box_sizes > 0).all(axis=1)
    is_crowd = np.arange(len(regions)) >= len(sample.objects)
    new = sample_of(sample.path, regions[is_kept], is_crowd=is_crowd[is_kept])
    return replace(sample, objects=new.objects, truth=new.truth)


def _losses(samples: list[Sample], format: str, will_outline: bool) -> list[str]:
    title, holds = FORMATS[format].title, FORMATS[format].holds
    crowds = sum(int(sample.truth.is_crowd.sum()) for sample in samples)
    masks = sum(
        mask is not None for s in samples if s.objects.masks is not None for mask in s.objects.masks.items
    )
    bare = sum(len(sample.objects) for sample in samples) - masks
    losses = []
    if crowds and "crowds" not in holds:
        losses.append(
            f"{title} has no regions to ignore, so it loses {count_of(crowds, 'crowd or difficult object')}."
        )
    if masks and "masks" not in holds:
        losses.append(f"{title} has only boxes, so it loses {count_of(masks, 'mask')}.")
    if masks and bare and format == "yolo" and not will_outline:
        losses.append(
            f"YOLO cannot mix boxes and masks, so the box stands as the mask of {count_of(bare, 'object')}. "
            "Outline them with --masks, or write only boxes with --no-masks."
        )
    return losses


def _clashes(datasets: list[Dataset], classes: list[str]) -> list[str]:
    copies = defaultdict(list)
    for dataset in datasets:
        for digest, sample in {s.digest: s for split in dataset.splits.values() for s in split}.items():
            copies[digest].append(sample.path.name)
    clashes = []
    if repeated := [names[0] for names in copies.values() if len(names) > 1]:
        clashes.append(
            f"The datasets share {count_of(len(repeated), 'image')}, written once for each with its own "
            f"labels and split: {some_of(repeated)}."
        )
    spellings = Counter(map(fold, classes))
    if alike := [name for name in classes if spellings[fold(name)] > 1]:
        clashes.append(f"These differ only in letter case; --rename joins them: {some_of(alike, 20)}.")
    return clashes
