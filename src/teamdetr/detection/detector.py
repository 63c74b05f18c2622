"""A trained detector, as users hold it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, overload

from torch import nn

from teamdetr import files
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.data.images import ImageSource, load_image
from teamdetr.detection.detections import Detections
from teamdetr.detection.evaluation import coco_results, detection_cap, evaluate
from teamdetr.detection.prediction import Predictor, open_predictor
from teamdetr.detection.scoring import open_split, run_folder_of
from teamdetr.errors import InputError
from teamdetr.progress import track

PathLike = str | os.PathLike[str]


class Detector:
    """Get one from ``Detector.load`` or ``teamdetr.train``. Using it never changes the model."""

    def __init__(self, predictor: Predictor, run: Path | None = None) -> None:
        self._predictor = predictor
        self.run = run  # the run folder that the model came from, if any

    @classmethod
    def load(cls, model: PathLike, device: str = "auto") -> "Detector":
        """Open a run folder, a model folder, a published checkpoint or a hub name."""
        return cls(open_predictor(model, device), run_folder_of(Path(model).absolute()))

    @property
    def module(self) -> nn.Module:
        """The network: ``module(pixels, padding)`` gives ``.logits`` and ``.boxes``."""
        return self._predictor.module

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for name in self._predictor.info.classes if name is not None)

    @property
    def threshold(self) -> float:
        """The default of ``predict``: for a model trained here, the one with the best F1 in validation."""
        return self._predictor.info.threshold

    @overload
    def predict(self, source: ImageSource, threshold: float | None = None) -> Detections: ...
    @overload
    def predict(
        self, source: list[Any] | tuple[Any, ...], threshold: float | None = None
    ) -> list[Detections]: ...

    def predict(self, source: Any, threshold: float | None = None) -> Detections | list[Detections]:
        """The objects in a file, a PIL image or an RGB array. A list of them gives a list."""
        threshold = self.threshold if threshold is None else threshold
        if not 0 <= threshold <= 1:
            raise InputError(f"The threshold is a score, from 0 to 1; got {threshold}.")
        is_many = isinstance(source, list | tuple)
        images = map(load_image, source if is_many else [source])
        results = [found[found.scores >= threshold].clipped() for found in self._predictor.detect(images)]
        return results if is_many else results[0]

    def evaluate(
        self, data: PathLike, split: str | None = None, *, save_predictions: PathLike | None = None
    ) -> dict[str, Any]:
        """COCO's AP, AP50, AP75, APs, APm, APl and ``per_class``, from 0 to 1; None where undefined.

        ``split`` is "val" (the default), "test" or "train". ``save_predictions`` names a file for what
        was scored, as COCO results with the dataset's own ids.
        """
        dataset, _, samples = open_split(Path(data), split, self.classes, self.run)
        found = self._detect_all(samples)
        if save_predictions is not None:
            files.write_json(Path(save_predictions), coco_results(dataset, samples, found), indent=None)
        return evaluate(samples, found, dataset.classes)

    def _detect_all(self, samples: Sequence[Sample]) -> list[Detections]:
        images = (load_image(sample.path) for sample in track(samples, "Detecting"))
        return list(self._predictor.detect(images, at_least=detection_cap(samples)))

    def __repr__(self) -> str:
        return (
            f"Detector({self._predictor.info.name}, {len(self.classes)} classes, on {self._predictor.device})"
        )
