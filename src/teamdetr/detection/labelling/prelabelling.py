"""A model's predictions as a dataset, for a person to correct instead of labelling from nothing.

Until all of them are there they are kept in a hidden folder, so an unfinished dataset is never taken for a
whole one, and the same command carries on from them.
"""

import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from teamdetr.console import count_of, log
from teamdetr.detection.data.dataset import Sample, sample_of
from teamdetr.detection.data.writers import check_destination, write_dataset
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.outputs import Record
from teamdetr.detection.inference.predictor import Predictor, chosen_classes
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.detection.labelling.records import from_record, numbered, resumed_records
from teamdetr.errors import InputError

_WORK = Path(".teamdetr", "labelling")


def check_prelabelling(paths: Sequence[Path], folder: Path, format: str, out: Path | None = None) -> None:
    """Refuse before the model runs. ``out`` is where the pictures go."""
    check_destination(folder, format)
    if out and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out}: the pictures would lie among the dataset's images. Name another folder.")
    if video := next(filter(is_video, paths), None):
        raise InputError(f"{video}: is a video. Leave it out, or let 'teamdetr label' choose frames from it.")


def prelabel(
    predictor: Predictor, paths: Sequence[Path], folder: Path, format: str, **options: Any
) -> Generator[Record, None, None]:
    """The records of ``predict_files``, which at their end are written as a dataset's train split."""
    classes = chosen_classes(options.get("classes"), predictor.info.names)
    samples, failure = {}, None
    with working_in(folder) as work:
        try:
            for record in resumed_records(predictor, paths, work, **options):
                samples[record["file"]] = to_sample(Path(record["file"]), from_record(record), classes)
                yield record
        except InputError as error:
            if not samples:
                raise
            failure = error
        ordered = [samples[str(path)] for path in paths if str(path) in samples]
        write_dataset(folder, {"train": ordered}, classes, format, labelled_by=predictor.info.name)
    report_saved(ordered, folder)
    if failure:
        raise failure


@contextmanager
def working_in(dataset: Path) -> Iterator[Path]:
    """A hidden folder in the dataset, for one command at a time. It goes when the block has succeeded."""
    work, was_there = dataset / _WORK, dataset.exists()
    work.mkdir(parents=True, exist_ok=True)
    lock = FileLock(work.with_suffix(".lock"), timeout=0)
    try:
        lock.acquire()
    except Timeout as error:
        raise InputError(f"{dataset}: another command is labelling into it. Wait for that one.") from error
    try:
        yield work
        shutil.rmtree(work, ignore_errors=True)
    except KeyboardInterrupt:
        log.info("Stopped. What is done has been saved, and the same command carries on from there.")
        raise
    finally:
        lock.release()
        with suppress(OSError):  # only what is empty goes
            Path(lock.lock_file).unlink(missing_ok=True)
            for folder in filter(
                Path.exists, (work, work.parent) if was_there else (work, work.parent, dataset)
            ):
                folder.rmdir()


def to_sample(path: Path, found: Detections, classes: Sequence[str]) -> Sample:
    return sample_of(path, numbered(found, classes))


def report_saved(samples: Sequence[Sample], folder: Path) -> None:
    boxes = sum(len(sample.objects) for sample in samples)
    log.info(f"Saved {count_of(len(samples), 'image')} and {count_of(boxes, 'box')} in {folder}")
    if not boxes:
        log.warning("Nothing was found, so these images have no labels. Try a lower threshold.")
