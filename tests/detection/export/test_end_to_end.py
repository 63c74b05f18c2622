"""The graph that takes an image and gives its objects, in bare runtimes."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from teamdetr import Detector, InputError
from teamdetr.detection.core.columns import COLUMNS, Column
from teamdetr.detection.export.end_to_end import describe_wrapped, wrap
from teamdetr.detection.inference.runtimes import RUNTIMES, load
from tests.detection.export.models import EXAMPLES, assert_same_detections, predictor, run_alone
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
@pytest.mark.parametrize("size", [(96, 64), (61, 203), (333, 130), (900, 2), (2, 900), (1, 1)])
def test_it_finds_what_the_model_finds_at_any_size(name, size, onnx_export):
    folder, file = onnx_export(name, **OPTIONS)
    wanted = Detector.load(folder).predict(scene(size), 0, iou=0.4)
    for found in (bare(file, scene(size)), Detector.load(file).predict(scene(size), 0).to_dict()):
        assert_same_detections(found, wanted.to_dict(), within=(1e-3, 0.002 * max(size)))


def test_an_object_has_one_class_unless_the_model_allows_two(onnx_export, tmp_path):
    def boxes(file):
        return [tuple(one["box"]) for one in bare(file, noise((96, 64)))["detections"]]

    assert max(Counter(boxes(onnx_export("team-nano", **OPTIONS)[1])).values()) == 1
    both = predictor("team-nano")
    both.info = replace(both.info, class_iou=1)
    assert max(Counter(boxes(Detector(both).export(tmp_path, end_to_end=True))).values()) > 1


def test_a_tall_sliver_is_never_widened_first(onnx_export, monkeypatch, tmp_path):
    _, file = onnx_export("team-nano", **OPTIONS)
    options = load("onnxruntime").SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    session = load("onnxruntime").InferenceSession(file, options)
    session.run(None, {"image": np.zeros((100_000, 1, 3), np.uint8)})
    steps = [step["args"] for step in json.loads(Path(session.end_profiling()).read_text())]
    resized = [
        step["output_type_shape"][0]["uint8"]
        for step in steps
        if step.get("op_name") == "Resize" and "uint8" in step["output_type_shape"][0]
    ]
    assert resized == [[1, 3, 64, 1], [1, 3, 64, 96]]

    stored, shapes = Detector.load(FIXTURE), []  # its graph resizes in one step
    run = stored.predictor.run
    monkeypatch.setattr(stored.predictor, "run", lambda pixels: shapes.append(pixels.shape) or run(pixels))
    stored.predict(np.zeros((100_000, 1, 3), np.uint8))
    assert shapes == [(*stored.info.preprocessing.size, 3)]


@pytest.mark.parametrize("is_logits", [False, True])
def test_a_new_column_is_passed_on_unnamed(is_logits, onnx_export, monkeypatch, tmp_path):
    """The boxes' widths stand in for a head's output."""
    monkeypatch.setitem(COLUMNS, "widths", Column(name="widths", key="width", is_logits=is_logits))
    onnx, (_, file) = load("onnx"), onnx_export("team-nano")
    model = onnx.load(file)
    more = onnx.parser.parse_graph(
        "more () => (float[batch, 12] widths) "
        "{two = Constant<value_int = 2>() widths = Gather<axis = 2>(boxes, two)}"
    )
    model.graph.node.extend(more.node)
    model.graph.output.extend(more.output)
    description = replace(Detector.load(file).info, columns=("widths",))
    RUNTIMES["onnx"].write(model, description, tmp_path / "plain.onnx")
    RUNTIMES["onnx"].write(
        wrap(model, description, 0), describe_wrapped(description), tmp_path / "whole.onnx"
    )

    plain, whole = (
        Detector.load(tmp_path / f"{name}.onnx").predict(noise((96, 64)), 0) for name in ("plain", "whole")
    )
    assert len(set(plain.widths)) > 1
    np.testing.assert_allclose(whole.widths, plain.widths, atol=1e-5)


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
