"""Which images a model has trained on, so that it is not scored on them."""

import hashlib
from contextlib import suppress
from pathlib import Path

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.provenance import DIGEST_LENGTH
from teamdetr.detection.data.dataset import Dataset, Sample, dataset_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import SPLIT_FILE, honour_split
from teamdetr.detection.storage.runs import run_settings
from teamdetr.errors import InputError


def trained_images(info: ModelInfo, run: Path | None, dataset: Dataset | None = None) -> frozenset[str]:
    """The short digests of the images that a model trained on, as far as they can be known.

    A model of version 0.1 has no list of them. Its run names its data and its validation images, and
    ``dataset`` may be that data in another place.
    """
    if info.provenance.images or run is None:
        return frozenset(info.provenance.images)
    original = _read_again(run_settings(run).get("data"), dataset)
    if not (run / SPLIT_FILE).is_file():
        pool = [] if original is None else _training_pool(original)
        return frozenset(sample.short_digest for sample in pool)
    for candidate in (some for some in (original, dataset) if some is not None):
        was_split_since = {"train", "val"} <= candidate.splits.keys()
        pool = candidate.samples if was_split_since else _training_pool(candidate)
        divided = honour_split(dataset_of({"train": pool}, candidate.classes, str(candidate.path)), run)
        if divided.is_validation_chosen:
            return frozenset(sample.short_digest for sample in divided.splits["train"])
    return frozenset()


def _training_pool(dataset: Dataset) -> list[Sample]:
    return list(dataset.splits.get("train") or dataset.splits.get("val", ()))


def _read_again(path: object, at_hand: Dataset | None) -> Dataset | None:
    """The data that a run's settings name, if it is still there."""
    with suppress(OSError, InputError):
        if isinstance(path, str) and Path(path).exists():
            if at_hand is not None and at_hand.path.exists() and at_hand.path.samefile(path):
                return at_hand
            return read_dataset(path)
    return None


def fingerprint(dataset: Dataset) -> str:
    """Changes with any image, box, class name or split, but not with the files' names, order or place."""
    rows = sorted(
        (split, sample.digest, _named_boxes(sample, dataset))
        for split, samples in dataset.splits.items()
        for sample in samples
    )
    return hashlib.sha256(ascii(rows).encode()).hexdigest()[:DIGEST_LENGTH]


def _named_boxes(sample: Sample, dataset: Dataset) -> list[tuple[str, list[int]]]:
    names = [dataset.classes[label] for label in sample.objects.labels]
    return sorted(zip(names, sample.objects.boxes_xyxy.round().astype(int).tolist(), strict=True))
