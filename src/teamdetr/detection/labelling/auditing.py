"""Finding wrong labels: each image is judged by a model that was trained on the others."""

import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import count_of, log
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.data.dataset import Dataset, Sample, dataset_of
from teamdetr.detection.data.groups import find_ties
from teamdetr.detection.data.paths import relative_name
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.summary import log_warnings
from teamdetr.detection.evaluation.metrics import box_scores, match_detections
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import predict
from teamdetr.detection.labelling.findings import Finding, save_findings
from teamdetr.detection.labelling.label_issues import find_label_issues
from teamdetr.detection.labelling.quiet_training import Settings, train_quietly
from teamdetr.detection.labelling.records import numbered
from teamdetr.engine.display import duration
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.progress import track
from teamdetr.runtime.clock import Clock

_LEAST_IMAGES = 4
_FOLDS = (2, 5)  # the fewest and the most
# The seconds that a fold should have. Few objects are soon learned, and then more folds show each model more.
_FOLD_SECONDS = 30
_FOLD_SECONDS_AN_IMAGE = 0.1
_FOLD_SECONDS_AN_OBJECT = 0.04
_PREDICTION_SECONDS = 0.06  # for an image; a guess, until the first fold has been timed
_RANKING_SECONDS = 3
_LEAST_SECONDS = 5  # of training
_VALIDATION_IMAGES = 12
_MOST_DETECTIONS = 300
_WEAK_AP50 = 0.3


def audit(
    data: PathLike | Dataset, *, minutes: float = 5, device: str = "auto", set: Settings = None
) -> list[Finding]:
    """The doubtful labels of the dataset ``data``, the most certain first, within about ``minutes``.

    Each is a dict, as ``teamdetr data audit --json`` prints it. ``set`` holds settings of the training runs,
    as in ``teamdetr.train``. No label is changed: ``teamdetr review`` walks through the findings.

    >>> for finding in audit("scenes", minutes=5):  # doctest: +SKIP
    ...     print(finding["file"], finding["kind"], finding["box"], finding["label"], finding["score"])
    """
    return audit_dataset(data, minutes, device, Clock(), set)


def audit_dataset(
    data: PathLike | Dataset, minutes: float, device: str, clock: Clock, settings: Settings = None
) -> list[Finding]:
    if not 0 < minutes < math.inf:
        raise InputError(f"minutes must be a finite number above 0; got {minutes}.")
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    log_warnings(dataset)
    samples = list({sample.path: sample for sample in dataset.samples}.values())
    if (count := len({sample.digest for sample in samples if len(sample.objects)})) < _LEAST_IMAGES:
        raise InputError(
            f"{dataset.path}: has {count_of(count, 'different image')} with labels, and an audit needs at "
            f"least {_LEAST_IMAGES}. Look through them with 'teamdetr review' instead."
        )
    found = predict_out_of_fold(samples, dataset.classes, 60 * minutes, device, clock, settings)
    score = box_scores(samples, found, dataset.classes)["AP50"]
    log.info(f"On images that they had not seen, the models reached an AP50 of {100 * score:.0f}.")
    if score < _WEAK_AP50:
        log.warning("They are weak judges, so expect many false alarms. More --minutes would help.")
    findings = to_findings(dataset, samples, found)
    if dataset is not data:
        save_findings(dataset.root, findings)
        log.info(f"To walk through the findings and fix them: teamdetr review {data}")
    return findings


def predict_out_of_fold(
    samples: Sequence[Sample],
    classes: Sequence[str],
    seconds: float,
    device: str,
    clock: Clock,
    settings: Settings = None,
) -> list[Detections]:
    """Each sample's detections, of any score, by the time that the clock reads ``seconds``."""
    objects = sum(len(sample.objects) for sample in samples)
    wanted = _FOLD_SECONDS + _FOLD_SECONDS_AN_IMAGE * len(samples) + _FOLD_SECONDS_AN_OBJECT * objects
    folds = _deal(samples, classes, int(np.clip(seconds / wanted, *_FOLDS)))
    found: dict[Sample, Detections] = {}
    pace = _PREDICTION_SECONDS
    for number, held_out in enumerate(folds):
        spare = seconds - clock.seconds() - pace * (len(samples) - len(found)) - _RANKING_SECONDS
        share = spare / (len(folds) - number)
        if share < _LEAST_SECONDS and not number:
            log.warning(
                f"That is too little time for {count_of(len(samples), 'image')}; this will take longer."
            )
        share = max(share, _LEAST_SECONDS)
        train = [sample for fold in folds if fold is not held_out for sample in fold]
        log.info(
            f"Fold {number + 1} of {len(folds)}: training on {len(train):,} images for {duration(share)}."
        )
        val = [sample for sample in held_out if len(sample.objects)][:_VALIDATION_IMAGES]
        data = dataset_of({"train": train, "val": val}, classes)
        with tempfile.TemporaryDirectory(prefix="teamdetr-audit-") as folder:
            model = train_quietly(data, share, device, settings, Path(folder, "run"))
            predictor = open_predictor(model, device)
            started = clock.seconds()
            images = (sample.source for sample in track(held_out, "Judging"))
            for sample, seen in zip(held_out, predict(predictor, images, threshold=0), strict=True):
                found[sample] = replace(seen, columns={})[: max(_MOST_DETECTIONS, 2 * len(sample.objects))]
            pace = (clock.seconds() - started) / len(held_out)
    return [found[sample] for sample in samples]


def _deal(samples: Sequence[Sample], classes: Sequence[str], count: int) -> list[list[Sample]]:
    """Into at most so many folds, over which rare classes are spread.

    Near-copies and bursts stay together, since a judge that has learnt a mistake from one repeats it on the
    other. Of a group that is too large for that, only equal files do.
    """
    totals = Counter(label for sample in samples for label in sample.objects.labels.tolist())
    key_of: dict[Sample, str] = {}
    for group in find_ties(samples, classes).groups(samples):
        is_small = len(group) <= len(samples) / (2 * count)
        key_of |= {sample: (group[0] if is_small else sample).identity for sample in group}

    def rarest(sample: Sample) -> tuple[float, int]:
        counts = ((totals[label], label) for label in sample.objects.labels.tolist())
        return min(counts, default=(math.inf, 0))

    keys = dict.fromkeys(key_of[sample] for sample in sorted(samples, key=lambda s: (rarest(s), s.identity)))
    count = min(count, len({key_of[sample] for sample in samples if len(sample.objects)}))
    fold_of = {key: number % count for number, key in enumerate(keys)}
    return [[sample for sample in samples if fold_of[key_of[sample]] == fold] for fold in range(count)]


def to_findings(dataset: Dataset, samples: Sequence[Sample], found: Sequence[Detections]) -> list[Finding]:
    """What lies in a region that is to be ignored is not missing."""
    classes = dataset.classes
    counted = [
        numbered(seen[~match_detections(sample.truth, seen, classes).is_ignored], classes)
        for sample, seen in zip(samples, found, strict=True)
    ]

    def described(objects: Instances, row: int) -> dict[str, Any]:
        box = [round(value, 2) for value in objects.boxes_xyxy[row].tolist()]
        return {"box": box, "label": classes[objects.labels[row]]}

    findings = []
    labelled = [replace(sample.objects, columns={}) for sample in samples]
    for score, kind, image, row, fix_row in find_label_issues(labelled, counted):
        fix = None if fix_row is None else described(counted[image], fix_row)
        own = fix if row is None else described(samples[image].objects, row)
        assert own is not None
        if fix and kind == "wrong_class":
            fix["box"] = own["box"]
        file = relative_name(samples[image].path, dataset.root)
        finding = {"file": file, "kind": kind, **own, "score": round(score, 4), "fix": fix}
        findings.append({**finding, "digest": samples[image].digest})
    return findings
