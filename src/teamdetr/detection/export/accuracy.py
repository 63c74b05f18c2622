"""The images on which an export is calibrated and scored. A test split serves only if there is no other."""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from teamdetr.console import log
from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.core.windows import windows
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.evaluation.metrics import box_scores
from teamdetr.detection.evaluation.scoring import detect_samples
from teamdetr.detection.evaluation.selection import Subject, select_images
from teamdetr.detection.inference.exported import Floats, prepare
from teamdetr.detection.inference.predictor import Predictor
from teamdetr.errors import InputError
from teamdetr.files import PathLike

_MOST_SCORED = 500
_MOST_CALIBRATED = 64
_CALIBRATED_PIXELS = 16_000_000  # at the model's size: large pictures give enough statistics with fewer


@dataclass(frozen=True, kw_only=True)
class Trial:
    classes: Sequence[str]
    split: str
    scored: Sequence[Sample]
    training: Sequence[Sample]

    def score(self, predictor: Predictor) -> float:
        """The boxes' AP as ``eval`` measures it, from 0 to 1."""
        found = detect_samples(predictor, self.scored, self.classes)
        return box_scores(self.scored, found, self.classes)["AP"]

    def calibration_pixels(self, preprocessing: Preprocessing) -> list[Floats]:
        """Inputs as the model meets them: of a model that works on tiles, a window of each image."""
        height, width = preprocessing.size_for(self.training[0].height, self.training[0].width)
        count = min(_MOST_CALIBRATED, math.ceil(_CALIBRATED_PIXELS / (height * width)))
        chance, inputs = random.Random(0), []
        for sample in spread(self.training, count):
            image = preprocessing.load(sample.source)
            if preprocessing.tile:
                image = image.crop(chance.choice(windows(image.size, preprocessing.tile)).box)
            inputs.append(prepare(image, preprocessing))
        return inputs


def open_trial(data: Dataset | PathLike, predictor: Predictor, run: Path | None) -> Trial:
    dataset = data if isinstance(data, Dataset) else read_dataset(data)
    subjects = [Subject(predictor=predictor, run=run)]
    try:
        selection = select_images(dataset, None, subjects)
    except InputError:  # images that the model trained on serve too, to compare it with its export
        if "train" not in dataset.splits:
            raise
        selection = select_images(dataset, "train", subjects)
    if selection.split == "test" and "train" in dataset.splits:
        log.info("No choice should rest on the test split.")
        selection = select_images(dataset, "train", subjects)
    dataset, split, samples = selection.dataset, selection.split, selection.samples
    scored = spread(samples, _MOST_SCORED)
    if len(scored) < len(samples):
        log.info(f"{len(scored)} of them are enough to compare an export with its model.")
    if not any(len(sample.objects) for sample in scored):
        raise InputError(
            f"{dataset.path}: its {split} images have no objects, so AP cannot be compared on them."
        )
    training = dataset.splits.get("train") or samples
    return Trial(classes=dataset.classes, split=split, scored=scored, training=training)


def spread(samples: Sequence[Sample], most: int) -> list[Sample]:
    """Evenly spaced, since neighbouring files are often alike."""
    count = min(most, len(samples))
    return [samples[index * len(samples) // count] for index in range(count)]
