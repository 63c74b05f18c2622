"""The graph that takes an image and gives its objects, in bare runtimes."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from teamdetr import Detector, InputError
from teamdetr.detection.inference.runtimes import load
from tests.detection.export.models import EXAMPLES, assert_same_detections, run_alone
from tests.detection.predicting.stand_ins import assert_refused, json_lines, noise, painted

FIXTURE = Path(__file__).with_name("end-to-end-v1.onnx")
OPTIONS = {"end_to_end": True, "iou": 0.4, "threshold": 0}  # the same, so that tests share an export


def bare(file, image):
    """As ``Detections.to_dict`` would give it."""
    session = load("onnxruntime").InferenceSession(file)
    classes = json.loads(session.get_modelmeta().custom_metadata_map["teamdetr"])["classes"]
    boxes, scores, class_ids = session.run(None, {"image": np.asarray(image)})
    assert (boxes.shape, class_ids.dtype) == ((len(scores), 4), np.int64)
    assert (np.diff(scores) <= 0).all()
    rows = zip(boxes.tolist(), scores.tolist(), class_ids, strict=True)
    found = [{"box": box, "score": score, "label": classes[number]} for box, score, number in rows]
    return {"width": image.width, "height": image.height, "detections": found}


def scene(size):
    """Flat colours, on which two bilinear filters round alike."""
    width, height = size
    return painted(
        [("red", 0, 0, width // 2 + 1, height), ("blue", width // 3, 0, width, height // 2 + 1)], size
    )


@pytest.mark.parametrize("name", ["team-nano", "detr-r50"])
@pytest.mark.parametrize("size", [(96, 64), (61, 203), (333, 130), (900, 2), (1, 1)])
def test_it_finds_what_the_model_finds_at_any_size(name, size, onnx_export):
    folder, file = onnx_export(name, **OPTIONS)
    wanted = Detector.load(folder).predict(scene(size), 0, iou=0.4)
    for found in (bare(file, scene(size)), Detector.load(file).predict(scene(size), 0).to_dict()):
        assert_same_detections(found, wanted.to_dict(), within=(1e-3, 0.002 * max(size)))


def test_a_threshold_is_applied_in_the_graph(onnx_export, run_cli, tmp_path):
    folder, _ = onnx_export("team-nano", **OPTIONS)
    threshold = Detector.load(folder).predict(noise((96, 64)), 0).scores[2:4].mean()
    assert run_cli("export", folder, "--out", tmp_path, "--end-to-end", "--threshold", threshold)[0] == 0
    assert len(bare(tmp_path / "model.onnx", noise((96, 64)))["detections"]) == 3
    assert Detector.load(tmp_path).threshold == pytest.approx(threshold)


def test_what_it_cannot_do_is_refused(onnx_export, run_cli, tmp_path):
    folder, file = onnx_export("team-nano", **OPTIONS)
    assert_refused(run_cli("export", folder, "--out", tmp_path / "a.xml", "--end-to-end"), "no end-to-end")
    with pytest.raises(InputError, match="no logits"):
        _ = Detector.load(file).module


def test_version_1_is_read():
    found = Detector.load(FIXTURE).predict(painted([("red", 0, 0, 200, 100)], (200, 100)))
    assert found.labels.tolist() == ["dog"]
    np.testing.assert_allclose(found.boxes_xyxy, [[50, 40, 150, 60]], atol=1e-3)


@pytest.fixture
def example(onnx_export, tmp_path):
    """An export, a picture, and what ``predict`` finds in it."""
    _, file = onnx_export("team-nano", **OPTIONS)
    noise((130, 50)).save(photo := tmp_path / "photo.png")
    return file, photo, Detector.load(file).predict(photo, 0)


def test_the_python_example_runs_without_teamdetr(example):
    file, photo, wanted = example
    found = json_lines(run_alone(EXAMPLES / "end_to_end.py", file, photo))
    assert_same_detections(wanted.to_dict() | {"detections": found}, wanted.to_dict())


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("npm") or sys.platform == "win32", reason="needs npm")
def test_the_javascript_example_runs(example, tmp_path):
    file, photo, wanted = example
    script = shutil.copy(EXAMPLES / "end_to_end.mjs", tmp_path)
    subprocess.run(
        ["npm", "install", "--prefix", tmp_path, "--no-audit", "onnxruntime-web", "sharp"], check=True
    )
    printed = json_lines(subprocess.check_output(["node", script, file, photo], text=True))
    found = [one | {"label": wanted.classes[one["class_id"]]} for one in printed]
    assert_same_detections(wanted.to_dict() | {"detections": found}, wanted.to_dict())
