import pytest

from teamdetr.detection.detector import Detector
from tests.detection.predicting.stand_ins import ColourFinder, save_tiny_model


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A real network with random weights, as a model folder."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", ("cat", "dog", "bird"))


@pytest.fixture
def finder(monkeypatch):
    """A detector whose right answers are known. The commands get it too, whatever MODEL they name."""
    for module in ("detector", "inference.opening"):
        monkeypatch.setattr(f"teamdetr.detection.{module}.open_predictor", lambda *_: ColourFinder())
    return Detector(ColourFinder())
