"""From models and data to a report's folder. An earlier report is replaced; nothing else is."""

import math
import os
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from teamdetr import files
from teamdetr.console import log, some_of
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import SPLIT_FILE, honour_split, select_split
from teamdetr.detection.evaluation.scoring import open_split
from teamdetr.detection.inference.predictor import with_thresholds
from teamdetr.detection.report.collect import Subject, observe
from teamdetr.detection.report.numbers.analysis import Analysis, analyse
from teamdetr.detection.report.numbers.records import load_history
from teamdetr.detection.report.page.document import Scope, build_document
from teamdetr.detection.report.page.parts import command_line
from teamdetr.errors import InputError
from teamdetr.files import PathLike

_MOST_QUICK_IMAGES = 200
PAGE, NUMBERS, FIGURES = "index.html", "numbers.json", "figures"
_FORMAT, _FORMAT_VERSION = "teamdetr report", 1


def write_report(
    model: Subject | PathLike,
    data: PathLike,
    out: PathLike,
    *,
    split: str | None = None,
    against: Subject | PathLike | None = None,
    threshold: float | None = None,
    iou: float | None = None,
    device: str = "auto",
) -> Path:
    """Write the page of ``teamdetr report`` on ``model`` and the dataset ``data``; return its path.

    An earlier report in the folder ``out`` is replaced. ``split`` is "val" (the default), "test" or
    "train". ``against`` puts a second model beside the first, on the same images. ``threshold`` and
    ``iou`` replace each model's own. Models that are given by their paths are loaded on ``device``.

    >>> write_report("runs/first", "scenes", "my-report").name
    'index.html'
    """
    check_folder(Path(out))
    subjects = [Subject.open(each, device) for each in (model, against) if each is not None]
    with_thresholds(subjects[0].predictor.info, threshold, iou)  # refused before the images are read
    runs = [subject.run for subject in subjects if subject.run]
    divider = next((run for run in runs if (run / SPLIT_FILE).is_file()), None)
    dataset, name, samples = open_split(Path(data), split, subjects[0].classes, divider)
    cautions = []
    if against is not None:
        subjects = _told_apart(*subjects)
        _check_classes(subjects[1], dataset)
        cautions = _compare_splits(runs) if dataset.is_validation_chosen else []
    models = [
        _analyse(subject, samples, dataset.classes, threshold=threshold, iou=iou) for subject in subjects
    ]
    scope = Scope(dataset=dataset.path, split=name, split_size=len(samples), cautions=cautions)
    return _write(Path(out), models, scope)


def write_quick_report(run: Path, data: Dataset | Path, *, device: str = "cpu", seconds: float = 1.5) -> Path:
    """Write ``run/report`` from the validation images that the model gets through in ``seconds``.

    They are taken in a fixed random order. ``data`` is the dataset's path, or a ``Dataset`` with the run's
    own splits. The model runs on ``device``. Returns the page's path.

    >>> write_quick_report(Path("runs/first"), Path("scenes"), seconds=0.1).as_posix()
    'runs/first/report/index.html'
    """
    dataset = data if isinstance(data, Dataset) else honour_split(read_dataset(data), run)
    name, samples = select_split(dataset)
    check_folder(out := run / "report")
    chosen = random.Random(0).sample(samples, min(len(samples), _MOST_QUICK_IMAGES))
    model = _analyse(Subject.open(run, device), chosen, dataset.classes, seconds=seconds)
    command = command_line("report", run, dataset.path, "--out", out)
    scope = Scope(dataset=dataset.path, split=name, split_size=len(samples), full_command=command)
    return _write(out, [model], scope)


def _analyse(
    subject: Subject,
    samples: Sequence[Sample],
    classes: Sequence[str],
    *,
    seconds: float = math.inf,
    threshold: float | None = None,
    iou: float | None = None,
) -> Analysis:
    info = with_thresholds(subject.predictor.info, threshold, iou)
    seen = observe(subject.predictor, samples, classes, seconds, iou)
    queries = seen.inside.queries
    history = load_history(subject.run, len(queries.teams) if queries else None)
    return analyse(
        seen,
        classes,
        info.threshold,
        iou=info.iou,
        name=subject.title,
        architecture=info.name,
        history=history,
    )


def _write(out: Path, models: Sequence[Analysis], scope: Scope) -> Path:
    document = build_document(models, scope)
    numbers = {
        "split": scope.split,
        "images": len(models[0].seen.samples),
        "split_images": scope.split_size,
        "classes": list(models[0].classes),
        "models": [model.to_json() for model in models],
    }
    return write_folder(out, document.html, document.figures, numbers)


def _told_apart(first: Subject, second: Subject) -> list[Subject]:
    if first.title != second.title:
        return [first, second]
    return [replace(first, name=f"{first.title} (A)"), replace(second, name=f"{second.title} (B)")]


def _check_classes(subject: Subject, dataset: Dataset) -> None:
    unknown = [name for name in dataset.classes if name not in subject.classes]
    if len(unknown) == len(dataset.classes):
        raise InputError(
            f"{subject.title}: none of its classes ({some_of(subject.classes)}) is among the dataset's "
            f"({some_of(dataset.classes)}). Classes are matched by name."
        )
    if unknown:
        log.warning(f"{subject.title} does not know these classes, so they score 0: {some_of(unknown, 20)}.")


def _compare_splits(runs: Sequence[Path]) -> list[str]:
    """A comparison is unfair if one model has trained on the images that the other set aside."""
    if len({(run / SPLIT_FILE).read_bytes() for run in runs if (run / SPLIT_FILE).is_file()}) < 2:
        return []
    caution = (
        "The two runs set aside different validation images, so the second may have trained on some of "
        "these. Compare them on a test split, or train both with the same --seed."
    )
    log.warning(caution)
    return [caution]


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
