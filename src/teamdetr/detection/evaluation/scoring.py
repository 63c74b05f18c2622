"""Choosing what a model is scored on, and saying how it did."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from teamdetr.console import log, one_line
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.listing import count_of, some_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, select_split
from teamdetr.detection.data.summary import short_warnings
from teamdetr.detection.evaluation.metrics import COCO_CAP, detection_cap
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, detect
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image
from teamdetr.progress import track

_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_RESULTS_START = b'[{"image_id":'


def run_folder_of(model: Path) -> Path | None:
    """The run that a path names, as itself, or as a model or an export that lies in it."""
    path = Path(os.path.realpath(os.path.expanduser(model)))  # noqa: PTH111 (Path's raises on a wrong ~user)
    if not os.path.exists(path):  # noqa: PTH110 (this one never raises)
        return None
    folders = (path, *path.parents[: 2 if path.is_file() else 1])
    return next((folder for folder in folders if _is_run(folder)), None)


def _is_run(folder: Path) -> bool:
    """A project's own folder may have a config.yaml too, but no model or checkpoint beside it."""
    return (folder / "config.yaml").is_file() and any((folder / n).is_dir() for n in ("model", "checkpoint"))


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
    log.info(f"Scoring the {name} split: {count_of(len(samples), 'image')}.")
    note_cap(samples)
    return dataset, name, samples


def detect_samples(
    predictor: Predictor, samples: Sequence[Sample], tile: int | None = None
) -> list[Detections]:
    """The detections that are scored: no threshold applies."""
    cap = detection_cap(samples)
    images = (load_image(sample.path) for sample in track(samples, "Detecting"))
    # Tiles give thousands an image. More than the cap are kept, since some are of classes that do not count.
    return [found[: 10 * cap] for found in detect(predictor, images, cap, tile)]


def check_results_file(path: Path) -> None:
    """Earlier results may be replaced. Anything else there may be the annotations, or the model."""
    try:
        with path.open("rb") as file:
            start = file.read(len(_RESULTS_START))
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"{path}: cannot take the predictions ({error.strerror}). Name a file.") from error
    if start.strip() not in (b"", b"[]", _RESULTS_START):
        raise InputError(f"{path}: holds something other than predictions, and is kept. Name a new file.")


def note_cap(samples: Sequence[Sample]) -> None:
    if (cap := detection_cap(samples)) > COCO_CAP:
        log.info(f"Some images have over {COCO_CAP} objects, so {cap} detections an image are scored.")


def summary_line(scores: Mapping[str, Any], keys: Sequence[str] = _KEYS[:3]) -> str:
    return "  ".join(f"{key} {_points(scores[key])}" for key in keys)


def score_table(scores: Mapping[str, Any]) -> str:
    """All the scores, in points, for a person."""
    rows = [f"  {_points(value):>5}  {one_line(name)}" for name, value in scores["per_class"].items()]
    return "\n".join([summary_line(scores, _KEYS), "AP per class:", *rows])


def _points(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
