"""The images that a run trains and validates on, and what its model will record of them."""

import os
from dataclasses import replace
from datetime import datetime, timezone
from pathlib import Path

import numpy as np

from teamdetr.console import log
from teamdetr.detection.core.provenance import Provenance, short_digests
from teamdetr.detection.data.dataset import Dataset, Division, dataset_of
from teamdetr.detection.data.merging import merge
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, with_validation
from teamdetr.detection.data.summary import log_warnings, short_summary
from teamdetr.detection.evaluation.held_out import fingerprint, trained_images
from teamdetr.detection.storage.runs import run_folder_of
from teamdetr.detection.training.planning import Parent
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine.folder import RunFolder
from teamdetr.errors import InputError
from teamdetr.settings import collect


def with_kept_classes(asked: DetectionSettings, parent: Parent | None) -> DetectionSettings:
    """With the parent's classes, and with the data that taught them if that is still to be found."""
    if parent is None or asked.weights is None:
        raise InputError("--keep-classes keeps the classes of a trained model. Name it with --weights.")
    earlier = asked.earlier_data
    if not earlier and (run := run_folder_of(Path(asked.weights))):
        stored = collect(DetectionSettings, RunFolder(run).config)
        paths = (*stored.get("earlier_data", ()), stored.get("data"))
        if not stored.get("classifiers_only") and all(path and os.path.exists(path) for path in paths):  # noqa: PTH110
            earlier = tuple(str(path) for path in paths if path != asked.data)
            return replace(asked, kept_classes=parent.info.names, earlier_data=earlier)
    if not earlier:
        log.warning(
            "The images that the model was trained on are not at hand. So that it forgets nothing, only the "
            "classifiers are trained. New classes are learned far better with --earlier-data DATA."
        )
    return replace(asked, kept_classes=parent.info.names, classifiers_only=not earlier)


def training_data(
    asked: DetectionSettings, given: Dataset | None, parent: Parent | None, resumed: Path | None
) -> tuple[Dataset, frozenset[str]]:
    """With "train" and "val" splits; and the short digests of the images that the parent trained on."""
    parts = [
        *map(read_dataset, asked.earlier_data),
        read_dataset(asked.data or "") if given is None else given,
    ]
    for part in parts:
        log.info(short_summary(part))
        log_warnings(part)
    parent_run = run_folder_of(Path(asked.weights)) if asked.weights else None
    seen = _seen_by(parent, parent_run, parts[0]) if parent else frozenset()
    whole = merge(parts)
    if resumed:
        recorded = honour_split(_pooled(whole) if len(parts) > 1 else whole, resumed)
        dataset = with_validation(recorded, asked.train.seed)
    else:
        dataset = merge([with_validation(part, asked.train.seed, seen, parent_run) for part in parts])
        if len(parts) > 1:
            dataset = replace(dataset, division=_division_of(whole, dataset))
    if asked.kept_classes:
        dataset = replace(merge([dataset_of({}, asked.kept_classes), dataset]), division=dataset.division)
    dataset = replace(dataset, path=parts[-1].path, root=parts[-1].root)
    if not any(len(sample.objects) for sample in dataset.splits.get("train", ())):
        raise InputError(
            f"{dataset.path}: the training images have no objects, so there is nothing to learn."
        )
    return dataset, seen


def _seen_by(parent: Parent, run: Path | None, dataset: Dataset) -> frozenset[str]:
    """A model that does not list its images is taken not to have seen those of only new classes."""
    seen = trained_images(parent.info, run, dataset)
    if parent.info.provenance.images:
        return seen
    known = [label for label, name in enumerate(dataset.classes) if name in parent.info.classes]
    labelled = (sample for sample in dataset.samples if len(sample.objects))
    new = [sample for sample in labelled if not np.isin(sample.objects.labels, known).any()]
    return seen if not known else seen.difference(short_digests(sample.digest for sample in new))


def _division_of(whole: Dataset, divided: Dataset) -> Division:
    """What turns the pooled images of several datasets into these splits."""
    validation = frozenset(sample.identity for sample in divided.splits["val"])
    unused = {sample.identity for sample in whole.samples} - {sample.identity for sample in divided.samples}
    return Division(validation, gap=frozenset(unused), skipped=frozenset(), amends_given=False)


def _pooled(dataset: Dataset) -> Dataset:
    """For a run's record to divide again."""
    pool = [*dataset.splits.get("train", ()), *dataset.splits.get("val", ())]
    return replace(dataset, splits={"train": pool})


def provenance_of(parent: Parent | None, dataset: Dataset, seen: frozenset[str], run: Path) -> Provenance:
    gap = dataset.division.gap if dataset.division else ()  # too like the training images to be scored on
    return Provenance(
        run=run.resolve().name,
        date=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        parent=parent.name if parent else None,
        data=dataset.path.resolve().name,
        fingerprint=fingerprint(dataset),
        images=short_digests((sample.digest for sample in dataset.splits["train"]), seen, gap),
    )
