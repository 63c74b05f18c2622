import numpy as np
import pytest
import torch

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import generate_dataset
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.training import validation
from teamdetr.detection.training.planning import describe
from tests.detection.quick import SCENES

SIZE, CPU = (64, 64), torch.device("cpu")


@pytest.mark.parametrize("room", [0, 11, 100], ids=["none stored", "a batch and a bit", "all stored"])
@torch.no_grad()
def test_each_pass_finds_what_prediction_finds_however_many_features_are_stored(room, tmp_path, monkeypatch):
    dataset = read_dataset(generate_dataset(tmp_path / "data", SCENES, train=18))
    samples, info = dataset.splits["train"], describe("team-nano", dataset, SIZE)
    torch.manual_seed(0)
    model = create_model("team-nano", 2, {"backbone.name": "test_resnet"}, pretrained=False).eval()
    monkeypatch.setattr(validation, "_MAX_BYTES", room * 4 * model.feature_count(*SIZE))
    images = (info.preprocessing.load(sample.path) for sample in samples)
    wanted = [found.scores[:5] for found in ModelPredictor(model, info, CPU).detect(images)]

    passes = validation.ValidationPass(samples, info, CPU)
    passes.store_features(model)
    for _ in range(2):
        seen = passes.run(model, None, is_frozen=True)
        np.testing.assert_allclose([found.scores[:5] for found in seen], wanted, rtol=1e-4)
