"""The columns that a run learns: whether its data has them, and its objects with just those."""

from collections.abc import Sequence
from dataclasses import replace

from teamdetr.console import log
from teamdetr.detection.core.columns import COLUMNS, shape_columns
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.data.shape_checks import check_shapes
from teamdetr.detection.data.summary import check_masks, log_warnings
from teamdetr.errors import InputError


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
