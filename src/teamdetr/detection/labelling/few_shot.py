"""Labels from a few examples: OWL and a detector that is trained on them err differently, so both vote."""

import shutil
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from teamdetr.console import log
from teamdetr.detection.data.dataset import Dataset, Division, Sample, dataset_of
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import Predictor
from teamdetr.detection.labelling.examples import ExamplesPredictor
from teamdetr.detection.labelling.fusion import fuse
from teamdetr.detection.labelling.owl import Owl
from teamdetr.detection.labelling.quiet_training import train_quietly
from teamdetr.detection.labelling.resuming import fingerprint
from teamdetr.errors import InputError
from teamdetr.files import move_over

_SECONDS = 60  # of training
_VALIDATION_IMAGES = 2  # a run needs some, but no example can be spared, so these are trained on as well
_THRESHOLDS = (0.1, 0.5)  # the least and the greatest that is chosen


def trusted_samples(dataset: Dataset) -> list[Sample]:
    """A model's labels are no examples, and a test split is never learnt from."""
    splits = [
        samples for name, samples in dataset.splits.items() if name != "test"
    ] or dataset.splits.values()
    trusted = [sample for samples in splits for sample in samples if not sample.is_model_labelled]
    if not any(len(sample.objects) for sample in trusted):
        raise InputError(
            f"{dataset.path}: has no example to learn from, since a model's labels do not count. Correct and "
            "accept about ten of its images with 'teamdetr review'."
        )
    return trusted


class FewShotPredictor:
    """Its own threshold is low: ``as_many_as_usual`` chooses others when all the images have been seen."""

    def __init__(
        self,
        owl: Owl,
        samples: Sequence[Sample],
        classes: Sequence[str],
        tile: int | None,
        work: Path,
        device: str,
    ) -> None:
        self._sources = (
            ExamplesPredictor(owl, samples, classes, tile),
            _trained(samples, classes, tile, work, device),
        )
        counts = Counter(classes[label] for sample in samples for label in sample.objects.labels)
        self._usual = {name: count / len(samples) for name, count in counts.items()}
        info = self._sources[0].info
        self.info = replace(info, name=f"a detector and {info.name}", threshold=_THRESHOLDS[0])

    def detect(self, images: Iterable[Image.Image], at_least: int = 0) -> Iterator[Detections]:
        for image in images:
            found = fuse(*(next(source.detect([image], at_least)) for source in self._sources))
            yield found[np.isin(found.labels, list(self._usual))]

    def as_many_as_usual(self, found: Sequence[Detections]) -> list[Detections]:
        """Each class above the threshold that gives an image, on average, as many as an example has."""
        thresholds = {}
        for name, usual in self._usual.items():
            scores = np.sort(np.concatenate([[0], *(each.scores[each.labels == name] for each in found)]))
            thresholds[name] = min(scores[-max(1, round(usual * len(found))) :][0], _THRESHOLDS[1])
        return [each[each.scores >= [thresholds[name] for name in each.labels]] for each in found]


def _trained(
    samples: Sequence[Sample], classes: Sequence[str], tile: int | None, work: Path, device: str
) -> Predictor:
    """The model is kept in ``work``, so that a command which resumes goes on with the same one."""
    labels = [(s.digest, s.objects.boxes_xyxy.tolist(), s.objects.labels.tolist()) for s in samples]
    model = work / fingerprint(labels, tuple(classes), tile)
    if not model.exists():
        log.info(f"Training a detector on them for {_SECONDS} seconds.")
        shutil.rmtree(folder := model.with_suffix(".partial"), ignore_errors=True)
        val = [sample for sample in samples if len(sample.objects)][:_VALIDATION_IMAGES]
        examples = dataset_of({"train": samples, "val": val}, classes, "the examples")
        as_given = Division(frozenset(), gap=frozenset(), skipped=frozenset(), amends_given=False)
        examples = replace(examples, division=as_given)  # or else training would set examples aside
        move_over(train_quietly(examples, _SECONDS, device, {"tile": tile or 0}, folder), model)
    return open_predictor(model, device)
