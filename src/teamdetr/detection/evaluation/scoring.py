"""What ``teamdetr eval`` does."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from teamdetr import files
from teamdetr.console import log
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.nms import one_class_each
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.evaluation.comparison import compare, verdict
from teamdetr.detection.evaluation.metrics import (
    COCO_CAP,
    COLUMN_METRICS,
    class_cap,
    detection_cap,
    evaluate,
    scored_detections,
    scored_rows,
)
from teamdetr.detection.evaluation.results import ResultsFile, write_results
from teamdetr.detection.evaluation.selection import Selection, Subject, open_subjects, select_images
from teamdetr.detection.evaluation.tables import class_rows
from teamdetr.detection.evaluation.thresholds import ThresholdCurve, threshold_curves
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import Predictor, detect, tile_of, with_thresholds
from teamdetr.detection.inference.tables import csv_text
from teamdetr.detection.storage.kinds import ModelLike
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.progress import track


class Candidates(NamedTuple):
    """An image's detections that count, of any score, the best first."""

    ranked: Detections  # for AP, which ranks a box under each of its likely classes
    shown: Detections  # for all else: as ``predict`` shows them, with one class for each object


def evaluate_model(
    model: ModelLike,
    data: Dataset | PathLike,
    split: str | None = None,
    *,
    against: ModelLike = None,
    threshold: float | None = None,
    iou: float | None = None,
    tile: int | None = None,
    save_predictions: PathLike | None = None,
    csv: PathLike | None = None,
    device: str = "auto",
) -> dict[str, Any]:
    """What ``Detector.evaluate`` describes. What cannot work is refused before a model runs."""
    subjects = open_subjects(model, against, device)
    info = with_thresholds(subjects[0].predictor.info, threshold, iou)
    tile_of(subjects[0].predictor, tile)
    _check_outputs(save_predictions, csv)
    selection = select_images(data, split, subjects)
    note_cap(selection.samples)

    found = [detect_selection(subject.predictor, selection, tile, iou) for subject in subjects]
    scores = all_scores(selection, found[0], info)
    if against is not None:
        scores["against"] = comparison(selection, subjects, found)
    for name in info.columns:
        if name in COLUMN_METRICS and name not in scores:
            log.info(f"These images have no ground-truth {name}, so only the boxes are scored.")
    if save_predictions is not None:
        ranked = [own.ranked for own in found[0]]
        write_results(Path(save_predictions), selection.dataset, selection.samples, ranked, info)
    if csv is not None:
        files.write_text(Path(csv), csv_text(class_rows(scores)))
    return scores


def detect_samples(
    predictor: Predictor, samples: Sequence[Sample], classes: Sequence[str]
) -> list[Detections]:
    """The detections that AP ranks on a dataset with these classes: no threshold applies."""
    images = (sample.source for sample in track(samples, "Detecting"))
    every = detect(predictor, images, detection_cap(samples))
    return [found for found, _ in scored_detections(samples, every, classes)]


def detect_selection(
    predictor: Predictor, selection: Selection, tile: int | None = None, iou: float | None = None
) -> list[Candidates]:
    """Of a model or a results file. ``iou`` replaces its own limit for NMS."""
    samples = selection.samples
    if isinstance(predictor, ResultsFile):
        raw: Iterable[Detections] = predictor.detections(selection.dataset, selection.source, samples)
    else:
        images = (sample.source for sample in track(samples, "Detecting"))
        raw = detect(predictor, images, detection_cap(samples), tile, iou=1)
    return list(candidates(samples, raw, selection.dataset.classes, with_thresholds(predictor.info, iou=iou)))


def candidates(
    samples: Sequence[Sample], raw: Iterable[Detections], classes: Sequence[str], info: ModelInfo
) -> Iterator[Candidates]:
    """From each image's detections before NMS."""
    cap = class_cap(samples)
    for sample, found in zip(samples, raw, strict=True):
        ranked = found.suppressed(info.iou)
        shown = one_class_each(found, info.class_iou).suppressed(info.iou)
        yield Candidates(*(own[scored_rows(sample, own, classes, cap)] for own in (ranked, shown)))


def all_scores(selection: Selection, found: Sequence[Candidates], info: ModelInfo) -> dict[str, Any]:
    """What ``eval --json`` prints."""
    samples = selection.samples
    classes = selection.dataset.classes
    shown = [own.shown for own in found]
    overall, by_class = threshold_curves(samples, shown, classes)
    return evaluate(samples, [own.ranked for own in found], classes) | {
        "threshold": info.threshold,
        "iou": info.iou,
        **_at_threshold(overall, info.threshold),
        "classes": {name: _at_threshold(curve, info.threshold) for name, curve in by_class.items()},
        "images": len(samples),
        "left_out": selection.left_out,
        "empty_images": _on_empty_images(selection, shown, info.threshold),
    }


def comparison(
    selection: Selection, subjects: Sequence[Subject], found: Sequence[Sequence[Candidates]]
) -> dict[str, Any]:
    """What ``eval --json`` prints under ``against``."""
    first, second = (subject.name for subject in subjects)
    ours, theirs = ([own.ranked for own in of_model] for of_model in found)
    compared = compare(selection.samples, ours, theirs, selection.dataset.classes)
    return {"name": second, **compared, "verdict": verdict(compared, first, second, len(selection.samples))}


def _at_threshold(curve: ThresholdCurve, threshold: float) -> dict[str, Any]:
    return {
        "objects": curve.objects,
        **curve.summary(threshold),
        "best_threshold": curve.best_threshold(threshold),
    }


def _on_empty_images(selection: Selection, shown: Sequence[Detections], threshold: float) -> dict[str, Any]:
    """How often the model raises a false alarm on an image with no object."""
    classes = set(selection.dataset.classes)

    def is_empty(sample: Sample) -> bool:
        return len(sample.truth.labels) == 0 and not classes <= sample.unlabelled_classes

    fired = [
        float(found.scores.max(initial=-1)) >= threshold
        for sample, found in zip(selection.samples, shown, strict=True)
        if is_empty(sample)
    ]
    return {
        "scored": len(fired),
        "with_detections": sum(fired),
        "rate": sum(fired) / len(fired) if fired else None,
        "in_dataset": sum(map(is_empty, selection.dataset.samples)),
    }


def _check_outputs(save_predictions: PathLike | None, csv: PathLike | None) -> None:
    if save_predictions is not None:
        _check_replaceable(Path(save_predictions), "predictions", b'[{"image_id":')
    if csv is not None:
        _check_replaceable(Path(csv), "scores", b"class,objects,AP,")
        if save_predictions is not None and Path(csv).resolve() == Path(save_predictions).resolve():
            raise InputError(f"{csv}: cannot hold both the scores and the predictions. Name two files.")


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
