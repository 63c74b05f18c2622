"""AP before and after. The labels are the model's own detections, so that there is AP to lose."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

from teamdetr import Detector
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.export import accuracy, exporting
from teamdetr.detection.inference.runtimes import RUNTIMES, load
from teamdetr.detection.inference.runtimes.int8 import scopes
from teamdetr.detection.storage.export_layout import Description
from teamdetr.errors import TeamDetrError
from tests.detection.export.models import CLASSES, assert_no_local_path, predictor, shrunk

NAMES = [name for name in CLASSES if name]


@pytest.fixture(scope="module")
def labelled(onnx_export, scenes, tmp_path_factory):
    folder, _ = onnx_export("team-nano")
    detector = Detector.load(folder)

    def relabel(sample):
        best = detector.predict(sample.path, 0)[:6]
        return new_sample(
            sample.path, (best.width, best.height), best.boxes_xyxy, [*map(NAMES.index, best.labels)]
        )

    splits = {name: [*map(relabel, samples)] for name, samples in read_dataset(scenes).splits.items()}
    return folder, write_dataset(tmp_path_factory.mktemp("labelled"), splits, NAMES, "coco")


def test_the_reported_ap_is_what_eval_gives_before_and_after(labelled, run_cli, tmp_path):
    folder, data = labelled
    status, output, _ = run_cli("export", folder, "--out", tmp_path / "m.onnx", "--data", data, "--json")
    done = json.loads(output)
    before, after = (json.loads(run_cli("eval", m, data, "--json")[1])["AP"] for m in (folder, done["path"]))
    assert (status, done["split"]) == (0, "val")
    assert before > 0.5
    assert (done["ap_before"], done["ap_after"]) == pytest.approx((before, after))
    assert after == pytest.approx(before, abs=0.005)


def test_the_test_split_is_left_alone_even_without_a_validation_split(scenes, tmp_path):
    dataset = read_dataset(scenes)
    splits = {name: dataset.splits[name] for name in ("train", "test")}
    trial = accuracy.open_trial(
        write_dataset(tmp_path, splits, dataset.classes, "coco"), predictor("detr-r50"), None
    )
    assert {s.digest for s in (*trial.scored, *trial.training)} == {s.digest for s in splits["train"]}


def test_a_model_of_tiles_is_calibrated_on_tiles(scenes):
    _, info = shrunk("detr-r50")
    trial = accuracy.open_trial(scenes, predictor("detr-r50"), None)
    whole, tiled = (trial.calibration_pixels(replace(info.preprocessing, tile=tile)) for tile in (None, 32))
    assert len(whole) == len(tiled) == 4
    assert {pixels.shape for pixels in tiled} == {(1, 3, 72, 72)} != {pixels.shape for pixels in whole}


@pytest.mark.parametrize("max_drop", [1.0, 0.1])
def test_less_is_quantised_until_ap_holds_or_nothing_is_written(max_drop, scenes, tmp_path, monkeypatch):
    tried, scores = [], iter([0.5, 0.45, 0.48, 0.495])
    quantise = RUNTIMES["onnx"].write_int8
    monkeypatch.setattr(
        RUNTIMES["onnx"], "write_int8", lambda *given: tried.append(given[1]) or quantise(*given)
    )
    monkeypatch.setattr(accuracy.Trial, "score", lambda *_: next(scores))
    arguments = (predictor("team-nano"), tmp_path / "int8.onnx")
    if max_drop == 1:
        done = exporting.export_predictor(*arguments, int8=True, data=scenes)
        assert (done.int8, done.ap_after, len(tried)) == (tried[-1].name, 0.495, 3)
        assert_no_local_path(done.path)
        stored = load("onnx").load(done.path).graph.initializer
        assert any(len(one.dims) == 4 and one.data_type == load("onnx").TensorProto.INT8 for one in stored)
    else:
        with pytest.raises(TeamDetrError, match=r"loses at least 0\.50 AP points on 4 val images"):
            exporting.export_predictor(*arguments, int8=True, data=scenes, max_drop=max_drop)
        assert not list(tmp_path.iterdir())
    assert tried[0].operations > tried[1].operations > tried[2].operations
    assert not any("decoder" in name for name in tried[0].operations)


@pytest.mark.parametrize("format", ["onnx", "openvino"])
def test_depthwise_convolutions_and_gates_are_not_quantised(format, tmp_path):
    graph = load("onnx").parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 18]>
        block (float[1, 2, h, w] pixels) => (float[1, 2, h, w] last)
        <float[2, 2, 1, 1] dense = {1, 2, 3, 4}, float[2, 1, 1, 1] each = {1, 2}>
        {
            stem = Conv(pixels, dense)
            expand = Conv(stem, dense)
            depthwise = Conv<group = 2>(expand, each)
            pooled = GlobalAveragePool(depthwise)
            gate = Conv(pooled, dense)
            gated = Mul(depthwise, gate)
            project = Conv(gated, dense)
            last = Relu(project)
        }""")
    for node in graph.graph.node:
        node.name = f"/model/backbone/{node.output[0]}"
    runtime = RUNTIMES[format]
    description = Description(name="block", classes=(), category_ids=(), scoring="sigmoid", detections=1)
    runtime.write(graph, description, runtime.file_in(tmp_path))
    widest = next(scopes(runtime(runtime.file_in(tmp_path)).operations()))
    assert widest.operations == {"/model/backbone/expand", "/model/backbone/project"}


@pytest.mark.slow
def test_int8_is_real_keeps_most_ap_and_neither_calls_out_nor_leaves_an_identifier(labelled, tmp_path):
    folder, data = labelled
    home, file = tmp_path / "home", tmp_path / "int8.xml"
    home.mkdir()
    offline = """
import os, sys
def watch(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "urllib.Request"):
        os._exit(9)
    if event == "import" and arguments[0] == "onnxruntime" and not os.getenv("ORT_DISABLE_TELEMETRY"):
        os._exit(8)
sys.addaudithook(watch)
from teamdetr.cli import main
main()
"""
    inherited = {k: v for k, v in os.environ.items() if "TELEMETRY" not in k and k not in ("CI", "NNCF_CI")}
    environment = inherited | {"HOME": str(home), "LOCALAPPDATA": str(home)}
    arguments = ["export", folder, "--out", file, "--int8", "--data", data, "--max-drop", "100", "--json"]
    ran = subprocess.run(
        [sys.executable, "-c", offline, *arguments], env=environment, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    assert not (home / "intel").exists()
    done = json.loads(ran.stdout)
    assert_no_local_path(file)
    assert 'type="FakeQuantize"' in file.read_text(encoding="utf-8")
    assert 'element_type="i8"' in file.read_text(encoding="utf-8")
    assert done["ap_after"] == pytest.approx(Detector.load(file).evaluate(data)["AP"])
    assert done["ap_after"] > done["ap_before"] / 3  # random weights rank by narrow margins
