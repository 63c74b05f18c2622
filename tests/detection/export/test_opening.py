"""Reading exported files: version 1 as it was first written, and damaged ones."""

import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

from teamdetr import Detector
from teamdetr.detection.inference.runtimes import exported_file, load, open_runtime
from teamdetr.errors import InputError
from tests.detection.predicting.films import film

VERSION_1 = {
    "format": "teamdetr-export",
    "format_version": 1,
    "name": "team-nano",
    "classes": ["cat", "dog"],
    "category_ids": [1, 2],
    "preprocessing": {
        "mode": "stretch",
        "short_side": 800,
        "cap": 1333,
        "size": [8, 8],
        "mean": [0.5, 0.5, 0.5],
        "std": [0.25, 0.25, 0.25],
        "tile": None,
    },
    "threshold": 0.5,
    "scoring": "sigmoid",
    "detections": 100,
}
# One query with a fixed box. Its logits are the mean pixel's negative ("cat") and the mean pixel ("dog").
GRAPH = """
<ir_version: 8, opset_import: ["" : 18]>
fixture (float[1, 3, 8, 8] pixels) => (float[1, 1, 2] logits, float[1, 1, 4] boxes)
<float[1, 1, 2] signs = {-1, 1}, float[1, 1, 4] box = {0.5, 0.5, 0.5, 0.2}>
{
    mean = ReduceMean<keepdims = 0>(pixels)
    logits = Mul(mean, signs)
    boxes = Identity(box)
}
"""
WHITE = Image.new("RGB", (200, 100), "white")


def write(file, text):
    model = load("onnx").parser.parse_model(GRAPH)
    if file.suffix == ".onnx":
        load("onnx").helper.set_model_props(model, {} if text is None else {"teamdetr": text})
        file.write_bytes(model.SerializeToString())
    else:
        graph = load("openvino").Core().read_model(model.SerializeToString())
        if text is not None:
            graph.set_rt_info(text, "teamdetr")
        load("openvino").save_model(graph, file, compress_to_fp16=False)
    return file


@pytest.fixture(params=["model.onnx", "model.xml"])
def file(request, tmp_path):
    return tmp_path / request.param


def test_version_1_is_read(file):
    found = Detector.load(write(file, json.dumps(VERSION_1))).predict(WHITE)
    assert found.labels.tolist() == ["dog"]
    assert found.scores[0] == pytest.approx(1 / (1 + math.exp(-2)), abs=1e-5)
    np.testing.assert_allclose(found.boxes_xyxy, [[50, 40, 150, 60]], atol=1e-3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (None, "has no 'teamdetr' metadata"),
        ("{", "not valid JSON"),
        ("[]", "does not describe"),
        ({"format_version": 99}, "Upgrade teamdetr"),
        ({"metadata_version": 99}, "Upgrade teamdetr"),
        ({"scoring": "other"}, "is damaged"),
        ({"detections": 0}, "is damaged"),
        ({"classes": ["cat"], "category_ids": [1]}, "names 1 classes for 2 slots"),
        ({"preprocessing": {"mode": "stretch", "size": [9, 9]}}, "cannot be run on pixels"),
    ],
)
def test_unusable_metadata_is_refused_by_the_files_name(change, message, file):
    write(file, json.dumps(VERSION_1 | change) if isinstance(change, dict) else change)
    with pytest.raises(InputError, match=message) as refusal:
        Detector.load(file).predict(WHITE)
    assert str(file) in str(refusal.value)


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_file_cut_short_is_refused(share, file):
    whole = write(file, json.dumps(VERSION_1)).read_bytes()
    file.write_bytes(whole[: int(share * len(whole))])
    with pytest.raises(InputError, match="cannot load it"):
        Detector.load(file)


def test_lost_or_short_openvino_weights_are_refused(tmp_path):
    file = write(tmp_path / "model.xml", json.dumps(VERSION_1))
    file.with_suffix(".bin").write_bytes(b"1234")
    with pytest.raises(InputError, match="cannot load it"):
        Detector.load(file)
    file.with_suffix(".bin").unlink()
    with pytest.raises(InputError, match=r"needs its weights, model\.bin"):
        Detector.load(file)


def test_a_missing_file_another_device_and_padding_are_refused(file):
    with pytest.raises(InputError, match="no such file"):
        Detector.load(file)
    write(file, json.dumps(VERSION_1))
    with pytest.raises(InputError, match="run on the CPU"):
        Detector.load(file, "cuda")
    with pytest.raises(InputError, match="no padding"):
        Detector.load(file).module(torch.zeros(1, 3, 8, 8), torch.ones(1, 8, 8, dtype=torch.bool))


def test_a_run_that_also_holds_an_export_is_still_a_run(file):
    file.touch()
    assert exported_file(file.parent) == file
    (file.parent / "model").mkdir()
    (file.parent / "model" / "config.json").touch()
    assert exported_file(file.parent) is None


def test_an_unknown_file_is_not_taken_for_an_export(tmp_path):
    (file := tmp_path / "model.engine").touch()
    assert exported_file(file) is None
    with pytest.raises(
        InputError, match=r"not an exported model, whose name ends in \.onnx or \.xml or \.tflite"
    ):
        open_runtime(file)


def test_an_export_predicts_tracks_and_is_scored_without_pytorch(tmp_path):
    file = write(tmp_path / "model.xml", json.dumps(VERSION_1))  # ONNX is tried in the light install
    film(tmp_path / "clip.mp4")
    WHITE.save(tmp_path / "white.png")
    script = f"""
import sys
sys.modules.update(torch=None, timm=None, torchvision=None)
import teamdetr
from teamdetr.cli import main
detector = teamdetr.Detector.load({file.name!r})
assert detector.evaluate(detector.prelabel(("white.png",), "data"))["per_class"]["dog"] > 0.99
assert detector.track("clip.mp4", 0.1).finish()["objects"]
main(["predict", {file.name!r}, "white.png"])
"""
    assert "1 dog" in subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)


def test_a_graph_without_the_masks_that_it_promises_is_refused(file):
    with pytest.raises(InputError, match="lacks the output 'masks'"):
        Detector.load(write(file, json.dumps(VERSION_1 | {"masks": True}))).predict(WHITE)
