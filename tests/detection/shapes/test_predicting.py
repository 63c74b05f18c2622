"""Rotated boxes and keypoints in all that comes of a prediction."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from teamdetr import Detections, Detector
from teamdetr.detection.core import quads
from teamdetr.detection.inference.pytorch import ModelPredictor
from teamdetr.detection.inference.runtimes import load
from tests.detection.export.models import assert_same_detections, shrunk
from tests.detection.predicting.stand_ins import noise
from tests.detection.shapes.darts import DartFinder, as_found, marks_in, objects_of, paint, write_darts

DARTS = objects_of([(110, 100, 150, 40, 30), (290, 200, 120, 40, -20)], (400, 320))


def test_predict_writes_them_in_json_csv_pictures_and_upright_crops(tmp_path):
    paint(DARTS).save(tmp_path / "a.png")
    Detector(DartFinder()).predict_files(
        tmp_path / "a.png", out=tmp_path / "out", csv=tmp_path / "a.csv", crops=True
    )
    record = json.loads((tmp_path / "out/detections.jsonl").read_text())
    first = record["detections"][0]
    assert np.allclose(first["corners"], DARTS.rotated[0], atol=1.5)
    assert np.allclose(np.array(first["keypoints"])[:, :2], DARTS.keypoints[0, :, :2], atol=0.5)
    assert np.allclose(first["box"], quads.bounds(np.array([first["corners"]])))
    assert Detections.from_dict(record).to_dict()["detections"][0].items() <= first.items()

    row = next(csv.DictReader((tmp_path / "a.csv").read_text().splitlines()))
    cells = [float(row[key]) for key in ("corner3_y", "left_fin_x", "tip_score")]
    assert cells == pytest.approx(
        [first["corners"][2][1], first["keypoints"][1][0], first["keypoints"][0][2]]
    )

    crop = np.asarray(Image.open(first["crop"]))
    assert crop.shape[:2] == pytest.approx((40, 150), abs=2) and (crop.max(axis=2) > 127).mean() > 0.95
    tip, left, _ = (np.argwhere(mark).mean(axis=0) for mark in marks_in(crop))
    assert [*tip, *left] == pytest.approx([20, 127, 10, 30], abs=2)


def test_a_picture_has_the_slanted_outline_and_only_the_points_in_view():
    found = as_found(DARTS[:1])
    found.keypoints[0, 2, 2] = 0.2
    is_drawn = np.asarray(found.draw(Image.new("RGB", (400, 320)))).any(axis=2)
    x1, _, _, y2 = found.boxes_xyxy[0]
    places = [found.rotated[0, 2:].mean(axis=0), *found.keypoints[0, :, :2], (x1, y2)]
    assert [is_drawn[round(y), round(x)] for x, y in places] == [True, True, True, False, False]


def test_tiles_join_the_pieces_of_a_long_dart():
    darts = objects_of([(200, 160, 330, 30, 25)], (400, 320))
    found = Detector(DartFinder()).predict(paint(darts), tile=128)
    assert len(found) == 1 and quads.pairwise_iou(found.rotated, darts.rotated).item() > 0.85
    assert np.allclose(found.keypoints[..., :2], darts.keypoints[..., :2], atol=1.5)


def test_supervision_and_pandas_get_them():
    found = as_found(DARTS)
    theirs = found.to_supervision()
    assert np.array_equal(theirs.data["xyxyxyxy"], found.rotated)
    assert Detections.from_supervision(theirs, size=(400, 320)).to_dict() == found.to_dict()
    assert found.to_pandas()["right_fin_y"].tolist() == found.keypoints[:, 2, 1].tolist()
    assert len(found[:0].to_pandas()) == len(found[:0].to_supervision()) == 0


def test_tracks_keep_them(tmp_path):
    (tmp_path / "frames").mkdir()
    for frame in range(4):
        paint(objects_of([(100 + 6 * frame, 100, 100, 30, 10 * frame)], (240, 200))).save(
            tmp_path / f"frames/{frame}.png"
        )
    Detector(DartFinder()).track(tmp_path / "frames", csv=tmp_path / "tracks.csv").finish()
    rows = list(csv.DictReader((tmp_path / "tracks.csv").read_text().splitlines()))
    assert {row["id"] for row in rows} == {"1"}
    assert float(rows[-1]["tip_y"]) == pytest.approx(100 + 35 * np.sin(np.radians(30)), abs=0.5)


def test_the_report_scores_and_draws_them(tmp_path):
    data = write_darts(tmp_path / "data", val=2)
    page = Detector(ModelPredictor(*with_darts(), torch.device("cpu"))).report(
        data, tmp_path / "r", threshold=0
    )
    text = page.read_text(encoding="utf-8")
    assert all(
        words in text for words in ("Rotated AP", "Keypoint AP", "OKS 0.5 to 0.95", 'stroke-linecap="round"')
    )


def with_darts():
    module, info = shrunk("shapes")
    return module, replace(info, classes=("dart", *info.classes[1:]), iou=0.2, class_iou=0.6)


@pytest.mark.parametrize("kind", ["onnx", "end-to-end", pytest.param("openvino", marks=pytest.mark.slow)])
def test_an_export_gives_the_models_shapes(kind, tmp_path):
    model = Detector(ModelPredictor(*with_darts(), torch.device("cpu")))
    is_whole = kind == "end-to-end"
    file = model.export(
        tmp_path / "model.onnx" if kind != "openvino" else tmp_path,
        end_to_end=is_whole,
        threshold=0,
        format="onnx" if is_whole else kind,
    )
    image = noise((96, 64) if is_whole else (150, 130))
    wanted = model.predict(image, 0)
    found = Detector.load(file).predict(image, 0)
    assert_same_detections(found.to_dict(), wanted.to_dict(), (1e-4, 0.05))
    assert found.keypoints.names == ("tip", "left_fin", "right_fin")
    if is_whole:  # the graph's own NMS has done the work
        (corners,) = load("onnxruntime").InferenceSession(file).run(["rotated"], {"image": np.asarray(image)})
        assert len(wanted) == len(corners) < len(model.predict(image, 0, iou=1))
