"""The AP of keypoints against pycocotools, and that of rotated boxes against it with shapely's IoU."""

import contextlib
import io
import json

import numpy as np
import pytest
import shapely
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr import Detector, InputError
from tests.detection.shapes.darts import DartFinder, corners_of, write_darts

PERSON = ["nose"] + [
    f"{side}_{part}"
    for part in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
    for side in ("left", "right")
]


def write_crowds(folder, rng, make, category):
    """Crowded images of two classes, and noisy results with ties. ``make`` gives a label and a guesser."""
    images, annotations, results = [], [], []
    for image_id in (7, 3, 12, 5, 9):
        Image.new("L", (400, 400), image_id).save(folder / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png", "width": 400, "height": 400})
        for _ in range(0 if image_id == 5 else 12):
            ids = {"image_id": image_id, "category_id": int(rng.integers(1, 3))}
            label, guess = make(rng)
            annotations.append(ids | label | {"id": len(annotations) + 1, "iscrowd": int(rng.random() < 0.1)})
            for _ in range(rng.integers(7)):
                results.append(ids | guess() | {"score": round(rng.random(), 1)})
    categories = [{"id": number, "name": name, **category} for number, name in ((1, "a"), (2, "b"))]
    (folder / "val.json").write_text(
        json.dumps({"images": images, "annotations": annotations, "categories": categories})
    )
    (folder.parent / "results.json").write_text(json.dumps(results))
    return folder / "val.json", folder.parent / "results.json"


def evaluator_of(truth, results, kind):
    with contextlib.redirect_stdout(io.StringIO()):
        labels = COCO(truth)
        return COCOeval(labels, labels.loadRes(str(results)), kind)


def summary_of(evaluator):
    with contextlib.redirect_stdout(io.StringIO()):
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    return evaluator.stats


@pytest.mark.parametrize(("seed", "names"), [(0, PERSON), (1, PERSON), (2, ["a", "b", "c"])])
def test_keypoint_ap_is_pycocotools(seed, names, tmp_path):
    def make(rng):
        corner, size = rng.uniform(60, 200, 2), rng.uniform(25, 170, 2)
        places = (corner + size * rng.random((len(names), 2))).round(2)
        flags = rng.integers(3, size=len(names)) * (rng.random() > 0.15)
        box = [*corner.tolist(), *size.tolist()]
        points = np.column_stack([places * (flags > 0)[:, None], flags]).ravel().tolist()
        label = {
            "bbox": box,
            "area": 0.6 * size.prod(),
            "keypoints": points,
            "num_keypoints": int((flags > 0).sum()),
        }

        def guess():
            found = places + rng.normal(0, rng.uniform(0.01, 0.08) * size.mean(), places.shape)
            return {
                "bbox": box,
                "keypoints": np.column_stack([found, rng.random(len(names))]).ravel().tolist(),
            }

        return label, guess

    (tmp_path / "data").mkdir()
    truth, results = write_crowds(tmp_path / "data", np.random.default_rng(seed), make, {"keypoints": names})
    scores = Detector.load(results).evaluate(truth)["keypoints"]
    evaluator = evaluator_of(truth, results, "keypoints")
    if names != PERSON:
        evaluator.params.kpt_oks_sigmas = np.full(3, 0.05)
    assert scores["sigmas"] == pytest.approx(evaluator.params.kpt_oks_sigmas)
    ours = [scores[key] for key in ("AP", "AP50", "AP75", "APm", "APl")]
    assert ours == pytest.approx(summary_of(evaluator)[:5], abs=1e-6) and 0.1 < scores["AP"] < 0.9


@pytest.mark.parametrize("seed", range(2))
def test_rotated_ap_is_pycocotools_with_the_iou_of_polygons(seed, tmp_path):
    def fields(dart):
        polygon = shapely.Polygon(corners := np.round(corners_of(*dart), 2))
        x1, y1, x2, y2 = polygon.bounds
        return {"bbox": [x1, y1, x2 - x1, y2 - y1], "corners": corners.tolist(), "area": polygon.area}

    def make(rng):
        dart = np.array([*rng.uniform(130, 270, 2), *rng.uniform(12, 170, 2), rng.uniform(0, 180)])
        return fields(dart), lambda: fields(dart + rng.normal(0, rng.uniform(0.5, 4), 5))

    def polygon_ious(image_id, category_id):
        found = sorted(evaluator._dts[image_id, category_id], key=lambda one: -one["score"])
        ious = np.zeros((len(found), len(labels := evaluator._gts[image_id, category_id])))
        for row, column in np.ndindex(ious.shape):
            a, b = shapely.Polygon(found[row]["corners"]), shapely.Polygon(labels[column]["corners"])
            ious[row, column] = (a & b).area / (a if labels[column]["iscrowd"] else a | b).area
        return ious

    (tmp_path / "data").mkdir()
    truth, results = write_crowds(tmp_path / "data", np.random.default_rng(seed), make, {})
    scores = Detector.load(results).evaluate(truth)["rotated"]
    evaluator = evaluator_of(truth, results, "bbox")
    evaluator.computeIoU = polygon_ious
    for one in evaluator.cocoDt.anns.values():
        one["area"] = shapely.Polygon(one["corners"]).area
    ours = [scores[key] for key in ("AP", "AP50", "AP75", "APs", "APm", "APl")]
    assert ours == pytest.approx(summary_of(evaluator)[:6], abs=1e-6) and 0.1 < scores["AP"] < 0.9


def test_eval_states_sigma_and_pixels_and_its_saved_results_score_the_same(tmp_path, run_cli):
    data = write_darts(tmp_path / "data", val=3)
    scores = Detector(DartFinder()).evaluate(
        data, save_predictions=tmp_path / "found.json", csv=tmp_path / "s.csv"
    )
    assert scores["rotated"]["AP75"] == scores["keypoints"]["AP75"] == 1
    assert 0 < scores["keypoints"]["median_pixel_error"] < 0.5
    assert (tmp_path / "s.csv").read_text().startswith("class,objects,AP,rotated_AP,keypoint_AP,")
    again = json.loads(run_cli("eval", tmp_path / "found.json", data, "--json")[1])
    assert (again["rotated"], again["keypoints"]) == (scores["rotated"], scores["keypoints"])
    assert "OKS with σ = 0.05. A point is off by 0." in run_cli("eval", tmp_path / "found.json", data)[1]


def test_points_are_compared_by_name_and_other_points_are_refused(tmp_path):
    data = write_darts(tmp_path / "data", val=2)
    file = data / "annotations/instances_val.json"
    document = json.loads(file.read_text())
    document["categories"] = [{"id": 1, "name": "dart", "keypoints": ["right_fin", "tip", "left_fin"]}]
    for one in document["annotations"]:
        one["keypoints"] = one["keypoints"][6:] + one["keypoints"][:6]
    file.write_text(json.dumps(document))
    assert Detector(DartFinder()).evaluate(data)["keypoints"]["AP75"] == 1

    document["categories"][0]["keypoints"] = ["head", "tail"]
    for one in document["annotations"]:
        one["keypoints"] = one["keypoints"][:6]
    file.write_text(json.dumps(document))
    with pytest.raises(InputError, match="has 3 keypoints and the data has 2 others"):
        Detector(DartFinder()).evaluate(data)
