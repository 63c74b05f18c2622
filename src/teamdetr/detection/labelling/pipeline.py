"""From images or videos to a model-labelled dataset."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import count_of, log, one_line
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.image_checks import check_images
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import check_destination, write_dataset
from teamdetr.detection.inference.batches import find_sources
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor, chosen_classes
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.detection.labelling.examples import trusted_samples
from teamdetr.detection.labelling.few_shot import FewShotPredictor
from teamdetr.detection.labelling.frames import save_frames
from teamdetr.detection.labelling.outlines import outlined
from teamdetr.detection.labelling.owl import OWL, Owl
from teamdetr.detection.labelling.prelabelling import (
    from_record,
    report_saved,
    resumed_records,
    to_sample,
    working_in,
)
from teamdetr.detection.labelling.resuming import Journal, stamp
from teamdetr.detection.labelling.zero_shot import (
    Words,
    WordsPredictor,
    parse_words,
    sure_enough,
    warn_if_unsure,
)
from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.files import PathLike, check_writable, list_folder

_SOURCES_FILE = Path(".teamdetr", "labelled.jsonl")  # the digests of the files that went into the dataset


def label(
    images: PathLike | Iterable[PathLike],
    out: PathLike,
    *,
    classes: Words | None = None,
    examples: PathLike | None = None,
    model: PathLike | None = None,
    format: str | None = None,
    masks: bool = False,
    threshold: float | None = None,
    tile: int | None = None,
    interval: float | None = None,
    owl: PathLike | None = None,
    device: str = "auto",
) -> Path:
    """Copy ``images`` (files, videos or folders) into the dataset ``out``, labelled by a model; return it.

    The labels come from the words in ``classes`` (a list, or a dict from names to phrases), from the small
    dataset ``examples``, or from ``model``. Beside one of those two, ``classes`` says which to keep. The
    other keywords are the flags of ``teamdetr label``. An interrupted call carries on when it is made again,
    and a later one adds to the dataset. Bad files are left out, and raise ``InputError`` at the end.

    >>> label("photos", "dataset", model="runs/first", format="yolo").name
    'dataset'
    >>> label("photos", "roads", classes=["pothole", "manhole cover"])  # doctest: +SKIP
    """
    if (examples and model) or not (examples or model or classes is not None):
        raise InputError('Give one source of labels: --classes "a,b", --examples DATA or --model MODEL.')
    if interval is not None and not 0 <= interval < math.inf:
        raise InputError(f"The interval between frames is in seconds, 0 or more; got {interval}.")
    folder = Path(out)
    sources = find_sources([images] if isinstance(images, str | os.PathLike) else images)
    check_writable(folder, is_folder=True)
    with working_in(folder) as work:
        earlier = _earlier_batches(folder, format)
        format = earlier.format if earlier else format or "coco"
        check_destination(work / "unused", format, masks=masks)
        predictor, kept, given = _open_source(classes, examples, model, tile, str(owl or OWL), work, device)
        if masks and not predictor.info.masks:
            require("transformers", "label")
        readable, failures = _readable_images(sources, work, interval)
        seen = Journal(folder / _SOURCES_FILE)
        if new := _not_yet_in(earlier, seen, readable):
            found = _find(predictor, [p for p in new if new[p] not in given], work, kept, threshold, tile)
            names = list(dict.fromkeys([*(earlier.classes if earlier else ()), *kept]))
            samples = [
                replace(to_sample(path, given[digest], names), is_accepted=True)
                if digest in given
                else to_sample(path, found[path], names)
                for path, digest in new.items()
            ]
            with outlined({"train": samples}, device) if masks else nullcontext({"train": samples}) as batch:
                _write(batch["train"], earlier, folder, names, format, predictor.info.name)
            for digest in new.values():
                seen[digest] = True
            log.info(f"To correct them: teamdetr review {folder}\nTo train on them: teamdetr train {folder}")
    if failures:
        summary = f"{count_of(len(failures), 'file')} could not be read; they are named above."
        raise InputError(failures[0] if len(failures) == 1 else summary)
    return folder


def _earlier_batches(folder: Path, format: str | None) -> Dataset | None:
    """The dataset in the folder, without what ``review`` keeps beside it; None if the folder is empty."""
    if not any(list_folder(folder)):
        return None
    refusal = f"{folder}: is not an empty folder, nor a model-labelled dataset to add to. Choose another."
    try:
        earlier = read_dataset(folder, corrected=False)
    except InputError as error:
        raise InputError(refusal) from error
    if not (earlier.labelled_by and earlier.root.samefile(folder)):
        raise InputError(refusal)
    if format not in (None, earlier.format):
        raise InputError(f"{folder}: has the format {earlier.format}. Leave out --format to add to it.")
    return earlier


def _open_source(
    classes: Words | None,
    examples: PathLike | None,
    model: PathLike | None,
    tile: int | None,
    owl: str,
    work: Path,
    device: str,
) -> tuple[Predictor, list[str], dict[str, Detections]]:
    """What makes the labels, the classes to keep, and the examples' own labels by their images' digests."""
    if model:
        predictor = open_predictor(model, device)
        return predictor, chosen_classes(classes, predictor.info.names), {}
    if not examples:
        phrases = parse_words(classes or "")
        return WordsPredictor(Owl(owl, device), phrases), list(phrases), {}
    dataset = read_dataset(examples)
    kept, samples = chosen_classes(classes, dataset.classes), trusted_samples(dataset)
    given = {}
    for sample in samples:
        objects, names = sample.objects, np.array(dataset.classes)[sample.objects.labels]
        columns: dict[str, Any] = vars(objects) | {"labels": names, "scores": np.ones(len(names), np.float32)}
        given[sample.digest] = Detections(**columns)[np.isin(names, kept)]
    return FewShotPredictor(Owl(owl, device), samples, dataset.classes, tile, work, device), kept, given


def _readable_images(
    sources: Sequence[Path], work: Path, interval: float | None
) -> tuple[dict[Path, str], list[str]]:
    """The digest of each image, and of the frames that are taken from videos; and what went wrong."""
    paths, errors = [], []
    for source in sources:
        if not is_video(source):
            paths.append(source)
            continue
        log.info(f"Choosing frames of {source}")
        try:
            for frame in save_frames(source, work / stamp(source), interval):
                paths.append(frame)  # one by one, since those before a damaged place are good
        except InputError as error:
            errors.append(error)
    checked = check_images(paths, work)
    errors += [facts for facts in checked.values() if isinstance(facts, InputError)]
    digests = {path: facts.digest for path in paths if not isinstance(facts := checked[path], InputError)}
    failures = [one_line(str(error)) for error in errors]
    for failure in failures if len(failures) > 1 else ():
        log.warning(failure)
    return digests, failures


def _not_yet_in(earlier: Dataset | None, seen: Journal, digests: Mapping[Path, str]) -> dict[Path, str]:
    """``seen`` also knows the files that were saved in another format, as HEIC photographs are."""
    if earlier is None:
        return dict(digests)
    held = {sample.digest for samples in earlier.splits.values() for sample in samples}
    new = {path: digest for path, digest in digests.items() if digest not in held and digest not in seen}
    if old := len(digests) - len(new):
        log.info(
            f"{earlier.path} has {old:,} of these {count_of(len(digests), 'image')} already, and keeps their "
            "labels. To label them anew, name another folder."
        )
    return new


def _find(
    predictor: Predictor,
    paths: Sequence[Path],
    work: Path,
    classes: Sequence[str],
    threshold: float | None,
    tile: int | None,
) -> dict[Path, Detections]:
    records = resumed_records(predictor, paths, work, threshold=threshold, classes=classes, tile=tile)
    by_file = {record["file"]: from_record(record) for record in records}
    found = [by_file[str(path)] for path in paths]
    if isinstance(predictor, WordsPredictor):
        warn_if_unsure(found, classes)
        found = sure_enough(found, classes) if threshold is None else found
    elif isinstance(predictor, FewShotPredictor) and threshold is None:
        found = predictor.as_many_as_usual(found)
    return dict(zip(paths, found, strict=True))


def _write(
    samples: Sequence[Sample],
    earlier: Dataset | None,
    folder: Path,
    classes: Sequence[str],
    format: str,
    by: str,
) -> None:
    splits = dict(earlier.splits) if earlier else {}
    splits["train"] = [*splits.get("train", ()), *samples]
    models = dict.fromkeys([*(earlier.labelled_by.split("; ") if earlier else ()), by])
    write_dataset(folder, splits, classes, format, labelled_by="; ".join(models), update=earlier is not None)
    report_saved(samples, folder)
