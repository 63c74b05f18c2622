"""A trained detector, as users hold it."""

import os
from collections.abc import Iterator
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, overload

import numpy as np
from PIL import Image
from torch import nn

from teamdetr import files
from teamdetr.detection.data.listing import count_of
from teamdetr.detection.evaluation.metrics import coco_results, evaluate
from teamdetr.detection.evaluation.scoring import (
    check_results_file,
    detect_samples,
    open_split,
    run_folder_of,
)
from teamdetr.detection.inference.batches import find_sources, predict_files
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.exported import ExportedPredictor
from teamdetr.detection.inference.opening import open_predictor
from teamdetr.detection.inference.predictor import detect, tile_of
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.inference.video.reading import Frame, is_video, open_video
from teamdetr.detection.labelling.prelabelling import check_prelabelling, saving_dataset
from teamdetr.errors import InputError
from teamdetr.files import PathLike
from teamdetr.imaging.images import ImageSource, load_image


class Detector:
    """Get one from ``Detector.load`` or ``teamdetr.train``. Using it never changes the model.

    Wherever a method takes ``tile``, larger images are seen through tiles of so many pixels a side, and 0
    turns tiles off. By default a model predicts as it was trained.
    """

    def __init__(self, predictor: ModelPredictor | ExportedPredictor, run: Path | None = None) -> None:
        self._predictor = predictor
        self.run = run  # the run folder that the model came from, if any

    @classmethod
    def load(cls, model: PathLike, device: str = "auto") -> "Detector":
        """Open a run folder, a model folder, an exported model, a published checkpoint or a hub name."""
        return cls(open_predictor(model, device), run_folder_of(Path(model)))

    @property
    def module(self) -> nn.Module:
        """The network: ``module(pixels, padding)`` gives ``.logits`` and ``.boxes``."""
        return self._predictor.module

    @property
    def classes(self) -> tuple[str, ...]:
        return self._predictor.info.names

    @property
    def threshold(self) -> float:
        """The default of ``predict``: for a model trained here, the one with the best F1 in validation."""
        return self._predictor.info.threshold

    @property
    def tile(self) -> int | None:
        """The side of the tiles that the model was trained on, if it was."""
        return self._predictor.info.preprocessing.tile

    @overload
    def predict(
        self, source: ImageSource, threshold: float | None = None, *, tile: int | None = None
    ) -> Detections: ...
    @overload
    def predict(
        self, source: list[Any] | tuple[Any, ...], threshold: float | None = None, *, tile: int | None = None
    ) -> list[Detections]: ...

    def predict(
        self, source: Any, threshold: float | None = None, *, tile: int | None = None
    ) -> Detections | list[Detections]:
        """The objects in a file, a PIL image or an RGB array. A list of them gives a list."""
        least: Any = self.threshold if threshold is None else threshold
        if not (isinstance(least, Real) and 0 <= float(least) <= 1):
            raise InputError(f"The threshold is a score, from 0 to 1; got {threshold!r}.")
        is_many = isinstance(source, list | tuple)
        sources = source if is_many else [source]
        every = detect(self._predictor, map(_load, sources), tile=tile_of(self._predictor, tile))
        results = []
        for given, found in zip(sources, every, strict=True):
            found = replace(found.clipped(), classes=self.classes, source=_remembered(given))
            has_area = (found.boxes_xyxy[:, 2:] > found.boxes_xyxy[:, :2]).all(axis=1)
            results.append(found[has_area & (found.scores.astype(np.float64) >= least)])
        return results if is_many else results[0]

    def predict_video(
        self, video: PathLike, threshold: float | None = None, *, tile: int | None = None
    ) -> Iterator[tuple[Frame, Detections]]:
        """Each frame (``.index``, ``.time``, ``.image``) with its objects. One frame is held at a time."""
        with open_video(Path(video)) as opened:
            for frame in opened.frames():
                yield frame, replace(self.predict(frame.image, threshold, tile=tile), source=None)

    def prelabel(
        self,
        source: PathLike | list[PathLike],
        out: PathLike,
        format: str = "coco",
        *,
        threshold: float | None = None,
        tile: int | None = None,
    ) -> Path:
        """Copy image files, or folders of them, into a new dataset with the predictions as labels.

        ``format`` is "coco", "yolo" or "voc". Bad images are left out, and raise ``InputError`` at the end.
        """
        paths = find_sources([Path(path) for path in (source if isinstance(source, list) else [source])])
        check_prelabelling(paths, Path(out), format)
        records = predict_files(self, paths, threshold, None, tile)
        for _ in saving_dataset(records, self.classes, Path(out), format):
            pass
        return Path(out)

    def evaluate(
        self,
        data: PathLike,
        split: str | None = None,
        *,
        save_predictions: PathLike | None = None,
        tile: int | None = None,
    ) -> dict[str, Any]:
        """COCO's AP, AP50, AP75, APs, APm, APl and ``per_class``, from 0 to 1; None where undefined.

        ``split`` is "val" (the default), "test" or "train". ``save_predictions`` names a file for what
        was scored, as COCO results with the dataset's own ids.
        """
        tile = tile_of(self._predictor, tile)
        if save_predictions is not None:
            check_results_file(Path(save_predictions))
        dataset, _, samples = open_split(Path(data), split, self.classes, self.run)
        found = detect_samples(self._predictor, samples, tile)
        if save_predictions is not None:
            files.write_json(Path(save_predictions), coco_results(dataset, samples, found), indent=None)
        return evaluate(samples, found, dataset.classes)

    def report(
        self,
        data: PathLike,
        out: PathLike,
        *,
        split: str | None = None,
        against: "Detector | PathLike | None" = None,
    ) -> Path:
        """Write the page of ``teamdetr report`` into the folder ``out``; return the page's path."""
        from teamdetr.detection.report import Subject, write_report

        subject = Subject(predictor=self._predictor, run=self.run)
        if isinstance(against, Detector):
            other = Subject(predictor=against._predictor, run=against.run)
            return write_report(subject, data, out, split=split, against=other)
        device = str(self._predictor.device)
        return write_report(subject, data, out, split=split, against=against, device=device)

    def export(
        self,
        out: PathLike,
        format: str | None = None,
        *,
        int8: bool = False,
        data: PathLike | None = None,
        max_drop: float = 1.0,
    ) -> Path:
        """Write an "onnx" or "openvino" model, as ``teamdetr export`` does; return its path.

        ``int8`` needs ``data``, on which it may lose at most ``max_drop`` points of AP.
        """
        from teamdetr.detection.export.exporting import export_model

        module, info = self.module, self._predictor.info
        data = None if data is None else Path(data)
        return export_model(
            module, info, Path(out), format, int8=int8, data=data, max_drop=max_drop, run=self.run
        ).path

    def __repr__(self) -> str:
        name, device = self._predictor.info.name, self._predictor.device
        return f"Detector({name}, {count_of(len(self.classes), 'class')}, on {device})"


def _load(source: Any) -> Image.Image:
    if isinstance(source, str | os.PathLike) and is_video(Path(source)):
        raise InputError(f"{source}: is a video. Use predict_video.")
    return load_image(source)


def _remembered(source: Any) -> ImageSource:
    """A file can still be drawn on after the working folder has changed."""
    return Path(source).absolute() if isinstance(source, str | os.PathLike) else source
