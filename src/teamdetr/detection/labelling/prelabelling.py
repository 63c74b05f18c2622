"""Predictions as a dataset, for a person to correct instead of labelling from nothing."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from teamdetr.console import log
from teamdetr.detection.data.dataset import Sample, new_sample
from teamdetr.detection.data.listing import count_of
from teamdetr.detection.data.writers import check_destination, write_dataset
from teamdetr.detection.inference.batches import Record
from teamdetr.detection.inference.video.reading import is_video
from teamdetr.errors import InputError


def check_prelabelling(paths: Sequence[Path], folder: Path, format: str, out: Path | None = None) -> None:
    """Refuse before the model runs. ``out`` is where the pictures go."""
    check_destination(folder, format)
    if out and out.resolve().is_relative_to(folder.resolve()):
        raise InputError(f"{out}: the pictures would lie among the dataset's images. Name another folder.")
    if video := next(filter(is_video, paths), None):
        raise InputError(f"{video}: is a video, and a dataset is made of images. Leave it out.")


def saving_dataset(
    records: Iterable[Record], classes: Sequence[str], folder: Path, format: str
) -> Iterator[Record]:
    """Pass the records on, and at their end write them as the train split. A bad image costs that image."""
    numbers = {name: number for number, name in enumerate(classes)}
    samples: list[Sample] = []
    try:
        for record in records:
            boxes = [found["box"] for found in record["detections"]]
            labels = [numbers[found["label"]] for found in record["detections"]]
            size = record["width"], record["height"]
            samples.append(new_sample(Path(record["file"]), size, boxes, labels))
            yield record
    except InputError:
        _write(samples, classes, folder, format)
        raise
    _write(samples, classes, folder, format)


def _write(samples: Sequence[Sample], classes: Sequence[str], folder: Path, format: str) -> None:
    if not samples:
        return
    write_dataset(folder, {"train": samples}, classes, format)
    boxes = sum(len(sample.objects) for sample in samples)
    log.info(f"Saved {count_of(len(samples), 'image')} and {count_of(boxes, 'box')} in {folder}")
    if not boxes:
        log.warning("Nothing was found, so the dataset has no labels. Try a lower threshold.")
