"""Several datasets as one: classes are joined by name, and the labels of one picture are put together."""

import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.core.instances import Instances, concatenate
from teamdetr.detection.core.nms import pairwise_iou, to_xywh
from teamdetr.detection.data.dataset import Dataset, Sample, Truth, dataset_of
from teamdetr.detection.data.paths import SPLITS, fold
from teamdetr.imaging.images import load_image

Id = TypeVar("Id")

_SAME_OBJECT = 0.5  # the IoU from which two sources' boxes of one class are on one object
_BLOCK = 8  # pixels; saving a JPEG again hardly moves the mean of such a block
_RESAVED_LEVELS = 6  # of 255
_ROBOFLOW_SUFFIX = re.compile(r"_[a-z]+\.rf\.[0-9a-f]+$")


def merge(datasets: Sequence[Dataset]) -> Dataset:
    """The images of all the datasets. One that several hold comes once, with the labels of all.

    A class that an image's datasets do not list goes in its ``unlabelled_classes``. An image that is held
    out in any of them stays held out. A lone dataset is returned as it is.
    """
    if len(datasets) == 1:
        return datasets[0]
    classes = list(dict.fromkeys(name for dataset in datasets for name in dataset.classes))
    splits: dict[str, list[Sample]] = {split: [] for split in SPLITS}
    for copies in _pictures([_with_all_classes(dataset, classes) for dataset in datasets]):
        split = max((split for split, _ in copies), key=SPLITS.index)
        splits[split].append(_joined([sample for _, sample in copies], classes))
    models = [model for dataset in datasets for model in dataset.labelled_by.split("; ") if model]
    merged = dataset_of(splits, classes, " + ".join(str(dataset.path) for dataset in datasets))
    return replace(
        merged,
        category_ids=tuple(range(1, len(classes) + 1)),
        labelled_by="; ".join(dict.fromkeys(models)),
    )


def with_classes(dataset: Dataset, names: Mapping[str, str]) -> Dataset:
    """With each class under the name that ``names`` gives it. Those that it does not name are left out."""
    own_ids = _renamed_keys(dict(zip(dataset.classes, dataset.category_ids, strict=True)), names)
    classes = list(own_ids)
    labels = [classes.index(names[name]) if name in names else -1 for name in dataset.classes]

    def renamed(sample: Sample) -> Sample:
        ids = _renamed_keys(sample.truth.category_ids, names)
        unlabelled = frozenset(names[name] for name in sample.unlabelled_classes if name in names)
        sample = _relabelled(sample, labels)
        return replace(sample, truth=replace(sample.truth, category_ids=ids), unlabelled_classes=unlabelled)

    splits = {split: list(map(renamed, samples)) for split, samples in dataset.splits.items()}
    return replace(dataset, classes=tuple(classes), category_ids=tuple(own_ids.values()), splits=splits)


def _renamed_keys(ids: Mapping[str, Id], names: Mapping[str, str]) -> dict[str, Id]:
    """Classes that are joined get the id of the first."""
    renamed: dict[str, Id] = {}
    for name, own in ids.items():
        if name in names:
            renamed.setdefault(names[name], own)
    return renamed


def _relabelled(sample: Sample, labels: list[int]) -> Sample:
    """``labels`` has the new position of each class, or -1."""
    positions = np.array(labels, np.int64)
    objects = replace(sample.objects, labels=positions[sample.objects.labels])
    truth = sample.truth
    rows = np.flatnonzero(positions[truth.labels] >= 0)
    truth = Truth(
        boxes_xywh=truth.boxes_xywh[rows],
        labels=positions[truth.labels[rows]],
        areas=truth.areas[rows],
        is_crowd=truth.is_crowd[rows],
        turned_by=truth.turned_by,
        columns={name: values[rows] for name, values in truth.columns.items()},
    )
    return replace(sample, objects=objects[objects.labels >= 0], truth=truth)


def _with_all_classes(dataset: Dataset, classes: list[str]) -> list[tuple[str, Sample]]:
    """Each image with its split."""
    labels = [classes.index(name) for name in dataset.classes]
    unlisted = frozenset(classes) - set(dataset.classes)
    return [
        (split, replace(_relabelled(sample, labels), unlabelled_classes=sample.unlabelled_classes | unlisted))
        for split, samples in dataset.splits.items()
        for sample in samples
    ]


def _pictures(datasets: list[list[tuple[str, Sample]]]) -> list[list[tuple[str, Sample]]]:
    """The copies of each picture, at most one from a dataset: its own repeats are its own affair."""
    by_content: dict[Hashable, list[tuple[str, Sample]]] = {}
    by_name: dict[Hashable, list[tuple[str, Sample]]] = {}
    pictures: list[list[tuple[str, Sample]]] = []
    for images in datasets:
        repeats: Counter[Hashable] = Counter()
        namesakes = dict(by_name)
        for split, sample in images:
            content = sample.digest or sample.path
            repeats[content] += 1
            name = _ROBOFLOW_SUFFIX.sub("", fold(sample.path.stem)), sample.width, sample.height
            namesake = namesakes.pop(name, None)
            copies = by_content.get((content, repeats[content]))
            if copies is None and namesake and _is_resaved(sample, namesake[0][1]):
                copies = namesake
            if copies is None:
                pictures.append(copies := [])
            copies.append((split, sample))
            by_content[content, repeats[content]] = by_name[name] = copies
    return pictures


def _is_resaved(one: Sample, other: Sample) -> bool:
    """Labelling tools export a picture under its name, but often not with its bytes."""
    first, second = (
        np.asarray(load_image(sample.source).convert("L").reduce(_BLOCK), np.int16) for sample in (one, other)
    )
    return first.shape == second.shape and bool(abs(first - second).max() <= _RESAVED_LEVELS)


def _joined(copies: list[Sample], classes: list[str]) -> Sample:
    """A person's labels of a class overrule a model's. Among equals, an object that both have comes once."""
    if len(copies) == 1:
        return copies[0]
    regions = copies[0].regions[:0]
    is_crowd = np.zeros(0, np.bool_)
    settled: set[int] = set()  # the classes that a person has labelled in this picture
    contributors = []
    for sample in sorted(copies, key=lambda sample: (sample.is_model_labelled, not sample.objects.columns)):
        own = sample.regions
        labelled = {label for label, name in enumerate(classes) if name not in sample.unlabelled_classes}
        is_new = ~_is_among(own, regions)
        if not sample.is_model_labelled:
            settled |= labelled
        else:
            is_new &= ~np.isin(own.labels, list(settled))
            if settled and not is_new.any():  # a model that adds nothing leaves a person's labels checked
                continue
        regions = concatenate([regions, own[is_new]])
        is_crowd = np.append(is_crowd, (np.arange(len(own)) >= len(sample.objects))[is_new])
        contributors.append(sample)
    is_model_labelled = any(sample.is_model_labelled for sample in contributors)
    return replace(
        copies[0].with_objects(regions, is_crowd),
        group=next((sample.group for sample in copies if sample.group), ""),
        is_model_labelled=is_model_labelled,
        is_accepted=any(sample.is_accepted for sample in contributors) and not is_model_labelled,
        unlabelled_classes=frozenset.intersection(*(sample.unlabelled_classes for sample in contributors)),
    )


def _is_among(objects: Instances, others: Instances) -> NDArray[np.bool_]:
    """(N,) whether each object is one of the others. Each of those stands for one object at most."""
    from scipy.optimize import linear_sum_assignment  # slow to import

    is_matched = np.zeros(len(objects), np.bool_)
    if len(objects) and len(others):
        overlaps = pairwise_iou(to_xywh(objects.boxes_xyxy), to_xywh(others.boxes_xyxy))
        overlaps = overlaps * (objects.labels[:, None] == others.labels)
        rows, columns = linear_sum_assignment(overlaps * (overlaps >= _SAME_OBJECT), maximize=True)
        is_matched[rows] = overlaps[rows, columns] >= _SAME_OBJECT
    return is_matched
