"""Choosing what a model is scored on, and saying how it did."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.console import count_of, log, one_line, some_of
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, select_split
from teamdetr.detection.data.summary import short_warnings
from teamdetr.detection.evaluation.metrics import (
    COCO_CAP,
    class_cap,
    coco_results,
    detection_cap,
    evaluate,
    scored_rows,
)
from teamdetr.detection.evaluation.thresholds import ThresholdCurve, threshold_curves
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, detect, tile_of, with_thresholds
from teamdetr.detection.inference.tables import csv_text
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import load_image
from teamdetr.progress import track

_KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
_RATES = ("precision", "recall", "f1")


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
    predictor: Predictor,
    samples: Sequence[Sample],
    classes: Sequence[str],
    tile: int | None = None,
    iou: float | None = None,
) -> list[Detections]:
    """The detections that are scored on a dataset with these classes: no threshold applies."""
    decoding, cap = predictor.info.preprocessing.decoding, class_cap(samples)
    images = (load_image(sample.path, decoding=decoding) for sample in track(samples, "Detecting"))
    every = detect(predictor, images, detection_cap(samples), tile, iou)
    return [found[scored_rows(found, classes, cap)] for found in every]


def evaluate_predictor(
    predictor: Predictor,
    data: Path,
    split: str | None,
    run: Path | None,
    *,
    threshold: float | None,
    iou: float | None,
    tile: int | None,
    save_predictions: PathLike | None,
    csv: PathLike | None,
) -> dict[str, Any]:
    """What ``Detector.evaluate`` describes. What cannot work is refused before the model runs."""
    info, tile = with_thresholds(predictor.info, threshold, iou), tile_of(predictor, tile)
    if save_predictions is not None:
        _check_replaceable(Path(save_predictions), "predictions", b'[{"image_id":')
    if csv is not None:
        _check_replaceable(Path(csv), "scores", b"class,objects,AP,")
        if save_predictions is not None and Path(csv).resolve() == Path(save_predictions).resolve():
            raise InputError(f"{csv}: cannot hold both the scores and the predictions. Name two files.")
    dataset, _, samples = open_split(data, split, info.names, run)
    found = detect_samples(predictor, samples, dataset.classes, tile, iou)
    if save_predictions is not None:
        files.write_json(Path(save_predictions), coco_results(dataset, samples, found), indent=None)

    scores = all_scores(samples, found, dataset.classes, info.threshold, info.iou)
    if info.masks and "masks" not in scores:
        log.info("These images have no true masks, so only the boxes are scored.")
    if csv is not None:
        files.write_text(Path(csv), csv_text(_class_rows(scores)))
    return scores


def all_scores(
    samples: Sequence[Sample],
    found: Sequence[Detections],
    classes: Sequence[str],
    threshold: float,
    iou: float | None,
) -> dict[str, Any]:
    """What ``eval --json`` prints. ``iou`` is the overlap at which doubles have been suppressed."""
    overall, by_class = threshold_curves(samples, found, classes)
    return evaluate(samples, found, classes) | {
        "threshold": threshold,
        "iou": iou,
        **_at_threshold(overall, threshold),
        "classes": {name: _at_threshold(curve, threshold) for name, curve in by_class.items()},
    }


def _at_threshold(curve: ThresholdCurve, threshold: float) -> dict[str, Any]:
    return {
        "objects": curve.objects,
        **curve.summary(threshold),
        "best_threshold": curve.best_threshold(threshold),
    }


def _class_rows(scores: Mapping[str, Any]) -> list[list[Any]]:
    """A header, and a row for each class."""
    rows = []
    for name, own in scores["classes"].items():
        row = {"class": name, "objects": own["objects"], "AP": scores["per_class"][name]}
        if "masks" in scores:
            row["mask_AP"] = scores["masks"]["per_class"][name]
        rows.append(row | {"threshold": scores["threshold"], **own})
    return [list(rows[0]), *(list(row.values()) for row in rows)]


def _check_replaceable(path: Path, what: str, opening: bytes) -> None:
    """An earlier file of the kind may be replaced. Anything else may be the annotations, or the model."""
    try:
        with path.open("rb") as file:
            start = file.read(len(opening))
    except FileNotFoundError:
        start = b""
    except OSError as error:
        raise InputError(f"{path}: cannot take the {what} ({error.strerror}). Name a file.") from error
    if start.strip() not in (b"", b"[]", opening):
        raise InputError(f"{path}: holds something other than {what}, and is kept. Name a new file.")
    files.check_writable(path)


def note_cap(samples: Sequence[Sample]) -> None:
    if (cap := class_cap(samples)) > COCO_CAP:
        log.info(f"Some images have over {COCO_CAP} objects of one class, so {cap} of each class are scored.")


def summary_line(scores: Mapping[str, Any], keys: Sequence[str] = _KEYS[:3]) -> str:
    return "  ".join(f"{key} {_points(scores[key])}" for key in keys)


def score_table(scores: Mapping[str, Any]) -> str:
    """What ``evaluate`` or ``evaluate_predictor`` gave, in points, for a person."""
    lines = [summary_line(scores, _KEYS)]
    columns = {"AP": scores["per_class"]}
    if "masks" in scores:
        lines.append(f"Masks: {summary_line(scores['masks'], _KEYS)}")
        columns["mask AP"] = scores["masks"]["per_class"]
    if "classes" in scores:
        best = f"  (the best F1 is at {scores['best_threshold']:.3g})"
        lines.append(f"At threshold {scores['threshold']:.3g}: {summary_line(scores, _RATES)}{best}")
        columns |= {key: {name: own[key] for name, own in scores["classes"].items()} for key in _RATES}
    lines.append("".join(f"{title:>11}" for title in columns) + "  class")
    for name in scores["per_class"]:
        lines.append(
            "".join(f"{_points(column[name]):>11}" for column in columns.values()) + f"  {one_line(name)}"
        )
    return "\n".join(lines)


def _points(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.1f}"
