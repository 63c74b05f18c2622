"""A whole run on generated scenes: no data needed."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from teamdetr.console import log
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.inference.sources import find_sources
from teamdetr.detection.training.launch import start

_SCENES: dict[str, Any] = {"train": 400, "val": 40, "test": 40}
_PICTURES = 8


def run_demo(folder: Path, minutes: float) -> Mapping[str, Any]:
    """Fill ``folder`` with data/, run/ and pictures/; return the scores on scenes that training never saw."""
    log.info(f"Drawing scenes in {folder / 'data'}")
    data = generate_dataset(folder / "data", SceneConfig(size=(256, 256)), **_SCENES)
    # The package holds all of this model's weights, so the demo needs no network.
    finished = start({"data": data, "model": "team-pico", "train.minutes": minutes}, out=folder / "run")
    detector = Detector.load(finished.folder)
    photos = find_sources([data / "images" / "test"])[:_PICTURES]
    list(predict_files(detector.predictor, photos, out=folder / "pictures"))
    return detector.evaluate(data, "test")
