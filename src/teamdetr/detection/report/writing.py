"""From models and data to a report's folder. An earlier report is replaced; nothing else is."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.evaluation.scoring import candidates, comparison, note_cap
from teamdetr.detection.evaluation.selection import Selection, Subject, open_subjects, select_images
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.predictor import with_thresholds
from teamdetr.detection.report.collect import glimpse, observe
from teamdetr.detection.report.numbers.analysis import Analysis, analyse
from teamdetr.detection.report.numbers.records import Observations, load_history
from teamdetr.detection.report.page.document import Document, build_document
from teamdetr.detection.storage.kinds import ModelLike
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.publishing import locked

PAGE = "index.html"
NUMBERS = "numbers.json"
FIGURES = "figures"
_FORMAT = "teamdetr report"
_FORMAT_VERSION = 1


def write_report(
    model: ModelLike,
    data: Dataset | PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    against: ModelLike = None,
    threshold: float | None = None,
    iou: float | None = None,
    device: str = "auto",
) -> Path:
    """Write the page of ``teamdetr report`` on ``model`` and the dataset ``data``; return its path.

    An earlier report in the folder ``out`` is replaced. ``split`` is "val" (the default), "test" or
    "train". ``against`` puts a second model beside the first, on the same images. ``threshold`` and
    ``iou`` replace each model's own. Models that are given by their paths are loaded on ``device``.
    """
    check_folder(Path(out))
    subjects = open_subjects(model, against, device)
    infos = [with_thresholds(subject.predictor.info, threshold, iou) for subject in subjects]
    selection = select_images(data, split, subjects)
    note_cap(selection.samples)
    models = [
        _analyse(subject, observe(subject.predictor, selection, iou), selection, info)
        for subject, info in zip(subjects, infos, strict=True)
    ]
    if against is not None:
        models[0].scores["against"] = comparison(selection, subjects, [own.seen.found for own in models])
    return _write(Path(out), build_document(models, selection, subjects[0].run), models, selection)


def write_training_report(
    run: Path,
    dataset: Dataset,
    samples: Sequence[Sample],
    found: Sequence[Detections] | None,
    *,
    device: str = "cpu",
    seconds: float = 1.0,
) -> Path:
    """Write ``run/report`` on the validation that the run's model was kept for; return the page's path.

    ``found`` is what the model found in ``samples`` then, before NMS. If it is None, the model runs on them
    again. Otherwise it runs for only about ``seconds`` on ``device``, to draw its queries. ``dataset`` has
    the run's own splits.
    """
    check_folder(run / "report")
    subject = Subject.open(run, device)
    predictor: Any = subject.predictor
    trained_on = sum(predictor.info.provenance.has_seen(sample.digest) for sample in samples)
    selection = Selection(dataset=dataset, split="val", samples=samples, trained_on=trained_on)
    if found is None:
        seen = observe(predictor, selection)
    else:
        every = list(candidates(samples, found, dataset.classes, predictor.info))
        seen = Observations(samples=samples, found=every, watched=glimpse(predictor, selection, seconds))
    models = [_analyse(subject, seen, selection, predictor.info)]
    return _write(run / "report", build_document(models, selection, run, is_brief=True), models, selection)


def _analyse(subject: Subject, seen: Observations, selection: Selection, info: ModelInfo) -> Analysis:
    queries = seen.inside.queries
    history = load_history(subject.run, len(queries.teams) if queries else None)
    return analyse(seen, selection, info, subject.name, history)


def _write(out: Path, document: Document, models: Sequence[Analysis], selection: Selection) -> Path:
    numbers = {
        "split": selection.split,
        "images": len(selection.samples),
        "split_images": len(selection.dataset.splits[selection.split]),
        "classes": list(selection.dataset.classes),
        "models": [model.to_json() for model in models],
    }
    with locked(out):
        return write_folder(out, document.html, document.figures, numbers)


def check_folder(folder: Path) -> list[str]:
    """The figures of the report that is there, if any. Refuses a folder where other files would be lost."""
    files.check_writable(folder, is_folder=True)
    taken = [name for name in (PAGE, NUMBERS, FIGURES) if os.path.lexists(folder / name)]
    try:
        earlier = files.read_json(folder / NUMBERS) if NUMBERS in taken else None
    except InputError:
        earlier = None
    match earlier:
        case {"format": str(format), "figures": list(names)} if format == _FORMAT:
            files.check_writable(folder / FIGURES, is_folder=True)
            return [name for name in names if isinstance(name, str)]
    if taken:
        raise InputError(f"{folder / taken[0]}: is not part of a report, so it is kept. Name another folder.")
    return []


def write_folder(folder: Path, html: str, figures: dict[str, bytes], numbers: dict[str, Any]) -> Path:
    """Returns the page. The numbers go first: they mark the folder as a report's, even if writing stops."""
    stale = set(check_folder(folder)) - set(figures)
    for path in (folder / FIGURES).glob("*"):
        if path.name in stale and path.is_file():
            path.unlink()
    header = {"format": _FORMAT, "format_version": _FORMAT_VERSION, "figures": list(figures)}
    files.write_json(folder / NUMBERS, header | numbers, indent=None)
    for name, data in figures.items():
        files.write_bytes(folder / FIGURES / name, data)
    files.write_text(folder / PAGE, html)
    return folder / PAGE
