"""The columns that a run learns: whether its data has them, and the settings that suit them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from teamdetr.console import log
from teamdetr.detection.core.columns import COLUMNS, shape_columns
from teamdetr.detection.core.instances import Instances, concatenate
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.shape_checks import check_shapes
from teamdetr.detection.data.summary import check_masks, log_warnings
from teamdetr.detection.evaluation.thresholds import least_iou
from teamdetr.errors import InputError
from teamdetr.settings import Overrides

_MOST_IMAGES = 1000  # enough to tell how objects lie
_MOST_POINTS = 40
_LEAST_LINES = 20  # with fewer, a common direction may be chance
_SLIGHT_TURN = 10.0  # degrees; a short run learns less from turns by any angle
_COMMON_DIRECTION = 0.6  # the length of the mean of unit vectors, from which they have one
_OVERLAPS = (0.55, 0.8)


def check_columns(dataset: Dataset, learned: Sequence[str]) -> None:
    """Refuse to learn what the data lacks, and name the flag for a shape that it has."""
    if "masks" in learned:
        _require_masks(dataset)
    for name, column in shape_columns().items():
        columns = (sample.objects.columns for sample in dataset.splits["train"])
        every = (column.of(own) if name in learned else own.get(name) for own in columns)
        is_there = any(values is not None and column.is_given(values).any() for values in every)
        if is_there and name in learned:
            log_warnings(replace(dataset, warnings=tuple(check_shapes(dataset, name)[1])))
        elif is_there:
            log.info(f"The data has {column.plural}, which this run leaves out. To learn them, add --{name}.")
        elif name in learned:
            raise InputError(
                f"{dataset.path}: the training images have no {column.plural}. Draw them in `teamdetr "
                f"review`, or train without --{name} (after --weights: --set architecture.{name}=false)."
            )


def with_shapes(objects: Instances, learned: Sequence[str]) -> Instances:
    """With only the shapes among those columns, so that they overlap as the model's detections will."""
    columns = {name: COLUMNS[name].of(objects.columns) for name in learned if name in shape_columns()}
    return replace(objects, columns=columns)


def _require_masks(dataset: Dataset) -> None:
    sound, warnings = check_masks(dataset)
    log_warnings(replace(dataset, warnings=tuple(warnings)))
    if not sound["train"]:
        raise InputError(
            f"{dataset.path}: the training images have boxes but no masks. To outline each box, run: "
            f"teamdetr data convert {dataset.path} --masks --format coco --out NEW-FOLDER"
        )


def suited_settings(train: Sequence[Sample], learned: Sequence[str]) -> Overrides:
    """For the default recipe: how far the images may turn, and how close two proposals may lie."""
    if not {"rotated", "keypoints"} & set(learned):
        return {}
    every = (with_shapes(sample.objects, learned) for sample in train)
    images = list(islice((objects for objects in every if objects.columns), _MOST_IMAGES))
    if not images:  # no tile shows one
        return {}
    if "rotated" not in learned:
        # A box that is turned by anything but a right angle is no longer known exactly.
        return {"augment": {"quarter_turns": 1.0}} if _head_any_way(concatenate(images).keypoints) else {}
    # Slanted neighbours that do not touch can have nearly the same upright box.
    overlap = least_iou(replace(objects, columns={}) for objects in images)
    return {
        "augment": {"rotate": _SLIGHT_TURN},
        "architecture": {"max_overlap": round(float(np.clip(overlap, *_OVERLAPS)), 2)},
    }


def _head_any_way(keypoints: NDArray[Any]) -> bool:
    """Whether no line between two of the points has a common direction, as those from head to foot have."""
    points = np.asarray(keypoints)[:_MOST_IMAGES, :_MOST_POINTS]
    places = points[..., 0] + 1j * points[..., 1]
    is_labelled = points[..., 2] > 0
    lines = (places[:, :, None] - places[:, None]) * is_labelled[:, :, None] * is_labelled[:, None]
    directions = lines / abs(lines).clip(min=1e-9)
    counts = abs(directions).sum(axis=0)
    is_known = counts >= _LEAST_LINES
    # Twice the angle, so that what faces either left or right has a direction too.
    lengths = np.maximum(abs(directions.sum(axis=0)), abs((directions**2).sum(axis=0)))
    return bool(is_known.any() and (lengths[is_known] < _COMMON_DIRECTION * counts[is_known]).all())
