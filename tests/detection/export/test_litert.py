"""LiteRT files. The converter is in no other extra, so these need ``pip install ".[litert]"``."""

import numpy as np
import pytest
import torch

from teamdetr import Detector, InputError
from tests.detection.export.models import assert_no_local_path, assert_same_detections, predictor
from tests.detection.predicting.stand_ins import noise

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def converter():
    pytest.importorskip("litert_torch")


def test_litert_gives_pytorchs_boxes_and_masks(tmp_path, capsys):
    from ai_edge_litert.interpreter import Interpreter

    model = Detector(predictor("masks", backbone="efficientnet_b0"))
    file = model.export(tmp_path, "litert")
    assert (file.name, capsys.readouterr().out) == ("model.tflite", "")
    assert_no_local_path(file)

    pixels = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    bare = Interpreter(str(file)).get_signature_runner()(pixels=pixels.numpy())
    np.testing.assert_allclose(bare["boxes"], model.module(pixels).boxes.detach(), atol=1e-3)
    found, wanted = (one.predict(noise((96, 64)), 0) for one in (Detector.load(tmp_path), model))
    assert_same_detections(found.to_dict(), wanted.to_dict())
    assert (np.asarray(found.masks) != np.asarray(wanted.masks)).sum() < 0.03 * np.asarray(wanted.masks).sum()

    whole = file.read_bytes()
    for length, words in [
        (len(whole) // 2, "cannot load it"),
        (len(whole) - 30, "has no 'teamdetr' metadata"),
    ]:
        file.write_bytes(whole[:length])
        with pytest.raises(InputError, match=words):
            Detector.load(file)


def test_a_model_of_any_image_size_is_refused(tmp_path):
    with pytest.raises(InputError, match="needs one image size"):
        Detector(predictor("detr-r50")).export(tmp_path / "model.tflite")
