"""A dataset from lists of images, boxes and labels. It is cleaned by the same rules as one from files."""

import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.masks import Mask, Masks
from teamdetr.detection.data.annotations import Annotation, Entry, RawDataset, class_name, from_corners
from teamdetr.detection.data.cleaning import clean_split
from teamdetr.detection.data.dataset import Dataset, dataset_of
from teamdetr.detection.data.image_checks import ImageFacts, check_image
from teamdetr.detection.data.paths import SPLIT_WORDS, SPLITS, Match, absolute
from teamdetr.detection.data.summary import log_warnings
from teamdetr.errors import InputError, suggest
from teamdetr.imaging.images import ImageSource, load_image

_JPEG_START = b"\xff\xd8"
_PNG_START = b"\x89PNG"


def dataset_from_arrays(
    images: Iterable[ImageSource],
    boxes: Iterable[ArrayLike],
    labels: Iterable[Iterable[str | int]],
    classes: Sequence[str] | None,
    split: str | Iterable[str],
    groups: Iterable[str] | None,
    columns: Mapping[str, Iterable[Any]],
) -> Dataset:
    """The arguments are those of ``Dataset.from_arrays``."""
    for name in columns.keys() - COLUMNS.keys():
        raise InputError(f"Objects have no property '{name}'. {suggest(name, list(COLUMNS))}")
    files = [_as_file(image, number) for number, image in enumerate(images)]
    given = {"boxes": boxes, "labels": labels, **columns}
    given["split"] = [split] * len(files) if isinstance(split, str) else split
    given["groups"] = [""] * len(files) if groups is None else groups
    lists: dict[str, list[Any]] = {name: list(items) for name, items in given.items()}
    for name, items in lists.items():
        if len(items) != len(files):
            raise InputError(
                f"There are {len(files)} images, but {name} has {len(items)} items. Give one for each."
            )

    known = None if classes is None else [class_name(str(name)) for name in classes]
    if known is not None and len(set(known) - {""}) < len(known):
        raise InputError(f"Each class needs a name of its own; got {known}.")
    raw = RawDataset(root=Path(), classes={}, splits={}, warnings=[], box_format="xyxy")
    facts: dict[Path, ImageFacts] = {}
    for number, (path, content) in enumerate(files):
        own = {name: items[number] for name, items in lists.items()}
        if isinstance(checked := check_image(content or path), InputError):
            raise InputError(f"Image {number}: {checked}")
        facts[path] = checked
        try:
            annotations = _annotations(own["boxes"], own["labels"], known)
            for name in columns:
                _add_column(annotations, name, own[name], checked)
        except (ValueError, TypeError) as error:
            raise InputError(f"Image {number}: {error}") from error
        if (place := SPLIT_WORDS.get(str(own["split"]).lower())) is None:
            raise InputError(
                f"There is no split called '{own['split']}'. {suggest(str(own['split']), SPLITS)}"
            )
        entry = Entry(image=Match(path.name, path), source=path, boxes=annotations, group=str(own["groups"]))
        raw.splits.setdefault(place, []).append(entry)

    names = known or sorted({box.label for entry in raw.entries for box in entry.boxes})
    raw.classes = {name: number for number, name in enumerate(names)}
    contents = dict(files)
    splits = {
        place: [replace(sample, content=contents[sample.path]) for sample in clean_split(raw, place, facts)]
        for place in SPLITS
        if place in raw.splits
    }
    dataset = replace(dataset_of(splits, names), warnings=tuple(raw.warnings))
    if raw.warnings and not any(len(sample.objects) for sample in dataset.samples):
        raise InputError(f"No box is usable. {raw.warnings[0]} Boxes are x1, y1, x2, y2 in pixels.")
    log_warnings(dataset)
    return dataset


def _as_file(image: ImageSource, number: int) -> tuple[Path, bytes | None]:
    """Its path; or a name and a file's bytes, which are small and keep their digest when they are saved."""
    if isinstance(image, str | PathLike):
        return absolute(Path(image)), None
    if isinstance(image, bytes) and image.startswith((_JPEG_START, _PNG_START)):
        return Path(f"{number:06d}{'.jpg' if image.startswith(_JPEG_START) else '.png'}"), image
    if isinstance(image, np.ndarray) and image.dtype == np.uint16 and image.ndim == 2:
        picture = Image.fromarray(image)  # thermal images keep their depth
    else:
        try:
            picture = load_image(image)
        except InputError as error:
            raise InputError(f"Image {number}: {error}") from error
    picture.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return Path(f"{number:06d}.png"), buffer.getvalue()


def _annotations(boxes: ArrayLike, labels: Iterable[Any], classes: Sequence[str] | None) -> list[Annotation]:
    corners = np.asarray(boxes, np.float64)
    if isinstance(labels, str):
        raise TypeError(f"its labels must be a list with one for each box; got '{labels}'.")
    names = [_class_of(label, classes) for label in labels]
    if (corners.size or names) and corners.shape != (len(names), 4):
        raise ValueError(f"its labels need boxes of the shape ({len(names)}, 4); got {corners.shape}.")
    rows = corners.reshape(-1, 4).tolist()
    return [from_corners(name, *box) for name, box in zip(names, rows, strict=True)]


def _class_of(label: Any, classes: Sequence[str] | None) -> str:
    label = label.item() if hasattr(label, "item") else label  # of NumPy or PyTorch
    if isinstance(label, str) and (name := class_name(label)):
        if classes is not None and name not in classes:
            raise ValueError(f"'{name}' is not among the classes. {suggest(name, classes)}")
        return name
    if classes is None:
        raise ValueError(f"the label {label!r} is no name. For numbers, give the names as classes=[...].")
    if not isinstance(label, Integral | float) or label not in range(len(classes)):
        raise ValueError(
            f"the label {label!r} is no position among {len(classes)} classes, which count from 0."
        )
    return classes[int(label)]


def _add_column(annotations: list[Annotation], name: str, values: Any, facts: ImageFacts) -> None:
    """Each value takes the form that a label file would give it."""
    if values is None:
        return
    array = np.asarray(values)
    if len(array) != len(annotations):
        raise ValueError(f"it has {len(annotations)} boxes, but {len(array)} {name}.")
    if name != "masks":
        each = array.tolist()
    elif len(array) and array.shape[1:] != (facts.height, facts.width):
        raise ValueError(
            f"its masks must have its shape, {facts.height, facts.width}; got {array.shape[1:]}."
        )
    else:
        each = Masks(tuple(Mask.from_array(mask > 0.5) for mask in array), facts.width, facts.height).rles()
    for annotation, value in zip(annotations, each, strict=True):
        annotation.columns = {**annotation.columns, name: value}
