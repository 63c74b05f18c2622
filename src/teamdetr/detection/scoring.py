"""Choosing what a model is scored on, and saying how it did."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from teamdetr.console import log
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.listing import some_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, select_split
from teamdetr.detection.data.summary import short_warnings
from teamdetr.detection.evaluation import COCO_CAP, detection_cap
from teamdetr.errors import InputError

_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")


def run_folder_of(model: Path) -> Path | None:
    """The run that a path names, either itself or through its model folder."""
    folders = (model, model.parent) if model.name == "model" else (model,)
    return next((folder for folder in folders if (folder / "config.yaml").is_file()), None)


def open_split(
    data: Path, split: str | None, classes: Sequence[str], run: Path | None
) -> tuple[Dataset, str, Sequence[Sample]]:
    """The dataset, and the name and samples of the split on which a model with these classes is scored."""
    dataset = read_dataset(data)
    for warning in short_warnings(dataset):
        log.warning(warning)
    if not set(classes) & set(dataset.classes):
        raise InputError(
            f"{data}: none of its classes ({some_of(dataset.classes)}) is among the model's "
            f"({some_of(classes)}). Classes are matched by name."
        )
    if unknown := [name for name in dataset.classes if name not in classes]:
        log.warning(f"The model does not know these classes, so they score 0: {some_of(unknown, 20)}.")
    if absent := [name for name in classes if name not in dataset.classes]:
        log.warning(
            f"The dataset does not have these classes, so they are not scored: {some_of(absent, 20)}."
        )
    dataset = honour_split(dataset, run) if run else dataset
    name, samples = select_split(dataset, split)
    log.info(f"Scoring the {name} split: {len(samples):,} images.")
    note_cap(samples)
    return dataset, name, samples


def note_cap(samples: Sequence[Sample]) -> None:
    if (cap := detection_cap(samples)) > COCO_CAP:
        log.info(f"Some images have over {COCO_CAP} objects, so {cap} detections an image are scored.")


def summary_line(scores: Mapping[str, Any], keys: Sequence[str] = _KEYS[:3]) -> str:
    return "  ".join(f"{key} {_points(scores[key])}" for key in keys)


def score_table(scores: Mapping[str, Any]) -> str:
    """All the scores, in points, for a person."""
    width = max(map(len, scores["per_class"]))
    rows = [f"  {name:<{width}}  {_points(value):>5}" for name, value in scores["per_class"].items()]
    return "\n".join([summary_line(scores, _KEYS), "AP per class:", *rows])


def _points(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
