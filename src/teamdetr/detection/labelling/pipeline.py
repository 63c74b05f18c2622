"""From images or videos to a model-labelled dataset."""

import math
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import log, one_line
from teamdetr.detection.data.annotations import class_name
from teamdetr.detection.data.dataset import Dataset, Sample, sample_of
from teamdetr.detection.data.writers import check_destination, check_format
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.outputs import Record
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.detection.labelling import teachers
from teamdetr.detection.labelling.destination import open_destination
from teamdetr.detection.labelling.photos import Photo, find_photos, readable_photos
from teamdetr.detection.labelling.records import OUTPUTS, numbered, resumed_records
from teamdetr.detection.labelling.teachers import Teacher
from teamdetr.detection.labelling.words import Words
from teamdetr.detection.storage.kinds import ModelLike, resolve
from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.files import PathLike


def label(
    images: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    classes: Words | None = None,
    examples: PathLike | Dataset | None = None,
    model: ModelLike | None = None,
    format: str | None = None,
    masks: bool = False,
    threshold: float | None = None,
    tile: int | None = None,
    interval: float | None = None,
    owl: PathLike | None = None,
    device: str = "auto",
) -> Path:
    """Copy ``images`` (files, videos or folders) into the dataset ``out``, labelled by a model; return it.

    The labels come from the words in ``classes`` (zero-shot: a list, or a dict from names to phrases), from
    the small dataset ``examples`` (few-shot), or from ``model``, which may be a ``Detector`` or a predictor
    of your own. Beside one of those two, ``classes`` says which to keep. The other keywords are the flags of
    ``teamdetr label``. An interrupted call carries on when it is made again, and a later one adds to the
    dataset. Bad files are left out, and raise ``InputError`` at the end.

    >>> label("photos", "dataset", model="runs/first", format="yolo").name
    'dataset'
    >>> label("photos", "roads", classes=["pothole", "manhole cover"])  # doctest: +SKIP
    """
    has_examples = examples is not None
    has_model = model is not None
    if (has_examples and has_model) or not (has_examples or has_model or classes is not None):
        raise InputError('Give one source of labels: --classes "a,b", --examples DATA or --model MODEL.')
    if interval is not None and not 0 <= interval < math.inf:
        raise InputError(f"The interval between frames is in seconds, 0 or more; got {interval}.")

    def open_teacher(work: Path) -> Teacher:
        if examples is not None:
            return teachers.from_examples(examples, classes, owl, threshold, tile, work, device)
        if has_model and resolve(model).kind.name != "words":
            return teachers.from_model(model, classes, device)
        return teachers.from_words(classes or "", model or owl, threshold, device)

    folder = Path(out)
    options: dict[str, Any] = {"masks": masks, "interval": interval, "threshold": threshold, "tile": tile}
    for _ in label_photos(find_photos(images), folder, open_teacher, format, device=device, **options):
        pass
    log.info(f"To correct them: teamdetr review {folder}\nTo train on them: teamdetr train {folder}")
    return folder


def label_photos(
    photos: Sequence[Photo],
    folder: Path,
    open_teacher: Callable[[Path], Teacher],
    format: str | None,
    *,
    add: bool = True,
    masks: bool = False,
    interval: float | None = None,
    device: str = "auto",
    **options: Any,
) -> Generator[Record, None, None]:
    """The records of ``predict_files``, which takes the ``options``. At their end the dataset is written.

    ``open_teacher`` is called with a folder for its work, once the destination has proved usable.
    """
    with open_destination(folder, format, add=add) as destination:
        check_format(destination.format, masks=masks)
        teacher = open_teacher(destination.work)
        if masks and not teacher.predictor.info.masks:
            require("transformers", "label")
        readable, failures = readable_photos(photos, destination.work, interval)
        new = destination.lacks(readable)
        paths = [photo.path for photo in new if photo.digest not in teacher.examples]
        options["classes"] = teacher.classes
        found: dict[Path, Detections] = {}
        try:
            with closing(resumed_records(teacher.predictor, paths, destination.work, **options)) as records:
                for record in records:
                    if not (page := record.get("frame")):
                        layouts = teacher.predictor.info.layouts
                        found[Path(record["file"])] = Detections.from_dict(record).laid_out(layouts)
                    elif page == 1:
                        log.warning(
                            f"{record['file']}: only its first page is labelled. Save each as a file."
                        )
                    yield record
        except InputError as error:  # a file has gone or changed since it was checked
            if not found:
                raise
            failures.append(one_line(str(error)))
        if new := [photo for photo in new if photo.path in found or photo.digest in teacher.examples]:
            classes, samples = _samples(new, found, teacher)
            with _outlined(samples, device) if masks else nullcontext({"": samples}) as batch:
                destination.add(list(zip(new, batch[""], strict=True)), classes, teacher.name)
    if failures:
        summary = f"{len(failures):,} of {len(photos):,} files could not be read; they are named above."
        raise InputError(failures[0] if len(photos) == 1 else summary)


def _samples(
    photos: Sequence[Photo], found: dict[Path, Detections], teacher: Teacher
) -> tuple[list[str], list[Sample]]:
    """The classes, as a dataset spells them, and each photograph with its labels."""
    names = list(map(class_name, teacher.classes))
    classes = list(dict.fromkeys(names))
    positions = np.array([classes.index(name) for name in names], np.int64)
    selected = dict(zip(found, teacher.select(list(found.values())), strict=True)) if found else {}
    samples = []
    for photo in photos:
        if example := teacher.examples.get(photo.digest):
            truth = replace(example.truth, category_ids={})
            sample = replace(example, path=photo.path, content=None, truth=truth, is_accepted=True)
        else:
            objects = numbered(selected[photo.path], teacher.classes)
            sample = sample_of(photo.path, replace(objects, labels=positions[objects.labels]))
        samples.append(replace(sample, digest=photo.digest, group=photo.group or sample.group))
    return classes, samples


def _outlined(samples: list[Sample], device: str) -> AbstractContextManager[dict[str, list[Sample]]]:
    from teamdetr.detection.labelling.outlines import outlined  # imports torch

    return outlined({"": samples}, device)


def prelabel(
    model: ModelLike,
    sources: Iterable[PathLike],
    folder: Path,
    format: str,
    device: str = "auto",
    **options: Any,
) -> Generator[Record, None, None]:
    """``label_photos`` with a model, into a new dataset: for ``predict --save-dataset`` and ``Detector``."""
    photos = find_photos(sources)
    check_destination(folder, format)
    for output in filter(None, map(options.get, OUTPUTS)):
        if Path(output).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"{output}: would lie among the dataset's images. Name another place.")
    if video := next((photo.path for photo in photos if is_video(photo.path)), None):
        raise InputError(f"{video}: is a video. Leave it out, or let 'teamdetr label' choose frames from it.")
    teacher = teachers.from_model(model, options.get("classes"), device)
    return label_photos(photos, folder, lambda _: teacher, format, add=False, **options)
