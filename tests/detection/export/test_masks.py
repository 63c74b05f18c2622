"""A mask model's exports give the masks that it gives."""

import numpy as np
import pytest

from teamdetr import Detector
from teamdetr.detection.inference.runtimes import load
from tests.detection.predicting.stand_ins import noise


@pytest.mark.parametrize("kind", ["onnx", "end-to-end", pytest.param("openvino", marks=pytest.mark.slow)])
def test_an_export_gives_the_models_masks(kind, onnx_export, tmp_path):
    folder, file = onnx_export("masks", end_to_end=kind == "end-to-end")
    model, image = Detector.load(folder), noise((96, 64))
    exported = Detector.load(model.export(tmp_path, kind) if kind == "openvino" else file)
    found, wanted = (np.asarray(detector.predict(image, 0).masks) for detector in (exported, model))
    assert 0 < wanted.mean() < 1 and found.shape == wanted.shape
    assert (found != wanted).sum() < 0.03 * wanted.sum()


def test_an_end_to_end_graph_that_finds_nothing_gives_no_mask(onnx_export):
    _, file = onnx_export("masks", end_to_end=True, threshold=1)
    (masks,) = load("onnxruntime").InferenceSession(file).run(["masks"], {"image": np.asarray(noise())})
    assert len(masks) == 0 and Detector.load(file).predict(noise()).to_dict()["detections"] == []
