import pytest

from teamdetr.detection.detector import Detector
from tests.detection.predicting.stand_ins import ColourFinder, save_tiny_model, stand_in


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """A real network with random weights, as a model folder."""
    return save_tiny_model(tmp_path_factory.mktemp("tiny") / "model", ("cat", "dog", "bird"))


@pytest.fixture
def finder(monkeypatch):
    """A detector whose right answers are known. The commands get it too, whatever MODEL they name."""
    stand_in(monkeypatch, ColourFinder())
    return Detector(ColourFinder())
