import csv
import json
import shutil

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr import Detector
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.storage.runs import run_folder_of
from tests.detection.predicting.stand_ins import COLOURS, ColourFinder, assert_refused, noise, painted

KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
IDS = {"bird": 3, "cat": 41, "dog": 90}  # in another order than the model's


@pytest.fixture(scope="module")
def annotations(model, tmp_path_factory):
    """The truth is some of the model's own boxes, moved a little, so that AP is neither 0 nor 1."""
    folder, detector, rng = tmp_path_factory.mktemp("coco"), Detector.load(model), np.random.default_rng(0)
    images, objects = [], []
    for image_id in (907, 5, 123456, 44, 45, 18):
        image = noise(rng.integers(60, 400, 2).tolist(), image_id)
        image.save(folder / f"{image_id}.png")
        images.append({"id": image_id, "file_name": f"{image_id}.png"})
        images[-1] |= {"width": image.width, "height": image.height}
        found = detector.predict(image)
        for row in rng.choice(len(found), 0 if image_id == 18 else 7, replace=False):
            x1, y1, x2, y2 = found.boxes_xyxy[row].tolist()
            width, height = (x2 - x1) * rng.uniform(0.7, 1), (y2 - y1) * rng.uniform(0.7, 1)
            objects.append(
                {"id": len(objects) + 1, "image_id": image_id, "category_id": IDS[found.labels[row]]}
                | {"bbox": [x1, y1, width, height], "area": float(rng.choice([300, 3000, 30000]))}
                | {"iscrowd": int(len(objects) % 6 == 0)}
            )
    categories = [{"id": number, "name": name} for name, number in IDS.items()]
    document = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(document))
    return folder / "labels.json"


def coloured_dataset(folder, names=tuple(COLOURS), count=2, format="yolo", split="val"):
    """Each image has a red, a green and a blue object, which are labelled with ``names`` in that order."""
    samples, classes = [], sorted(names)
    for index in range(count):
        boxes = [(4 + 30 * k, 4 + index, 24 + 30 * k, 40) for k in range(3)]
        path = folder.with_name(f"{index}.png")
        painted([(colour, *box) for colour, box in zip(COLOURS, boxes, strict=True)]).save(path)
        samples.append(new_sample(path, (96, 64), boxes, [classes.index(name) for name in names]))
    return write_dataset(folder, {split: samples}, classes, format)


@pytest.mark.parametrize("flags", [(), ("--tile", 250)])
def test_the_scores_are_those_of_pycocotools_on_the_saved_predictions(
    run_cli, model, annotations, tmp_path, flags
):
    saved = tmp_path / "new" / "results.json"
    status, out, _ = run_cli("eval", model, annotations, "--json", "--save-predictions", saved, *flags)
    scores = json.loads(out)

    truth = COCO(str(annotations))
    oracle = COCOeval(truth, truth.loadRes(str(saved)), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert status == 0 and 0.01 < scores["AP"] < 0.9
    assert list(scores)[:7] == [*KEYS, "per_class"]
    assert [scores[key] for key in KEYS] == pytest.approx(oracle.stats[:6], abs=1e-6)
    per_class = oracle.eval["precision"][:, :, :, 0, -1].mean(axis=(0, 1))
    assert scores["per_class"] == pytest.approx(dict(zip(IDS, per_class, strict=True)), abs=1e-6)

    of_the_file = json.loads(run_cli("eval", saved, annotations, "--json")[1])
    assert [of_the_file[key] for key in (*KEYS, "threshold")] == [scores[key] for key in (*KEYS, "threshold")]


def test_python_gives_the_commands_scores_and_changes_no_file(run_cli, model, annotations):
    before = {file: file.read_bytes() for file in model.iterdir()}
    _, out, _ = run_cli("eval", model, annotations, "--json")
    assert Detector.load(model).evaluate(annotations) == json.loads(out)
    assert {file: file.read_bytes() for file in model.iterdir()} == before


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_classes_are_matched_by_name(run_cli, finder, tmp_path, format):
    data = coloured_dataset(tmp_path / "data", ("red", "green", "[b]navy"), format=format)
    status, out, err = run_cli("eval", "any", data, "--json")
    assert status == 0
    assert json.loads(out)["per_class"] == pytest.approx({"[b]navy": 0, "green": 1, "red": 1})
    assert json.loads(out)["APl"] is None
    assert "score 0: [b]navy" in err and "not scored: blue" in err


def test_the_table_gives_points(run_cli, finder, tmp_path):
    _, out, _ = run_cli("eval", "any", coloured_dataset(tmp_path / "data", ("red", "green", "猫")))
    assert out.splitlines() == [
        "AP 66.7  AP50 66.7  AP75 66.7  APs 66.7  APm -  APl -",
        "At threshold 0.5: precision 100.0  recall 66.7  f1 80.0  (the best F1 is at 0.45)",
        "         AP  precision     recall         f1  class",
        "      100.0      100.0      100.0      100.0  green",
        "      100.0      100.0      100.0      100.0  red",
        "        0.0          -        0.0        0.0  猫",
        "Every image of the data has an object, so it is not known how often the model fires on pictures of "
        "nothing. Add some background images with no labels, about one in ten, and train again.",
    ]


def test_precision_and_recall_are_those_of_what_predict_shows(run_cli, model, annotations):
    detector, truth = Detector.load(model), COCO(str(annotations))
    threshold = float(np.median(detector.predict(annotations.with_name("5.png")).scores))
    shown = [
        {"image_id": number, "category_id": IDS[one["label"]], "score": one["score"]}
        | {"bbox": [*one["box"][:2], *np.subtract(one["box"][2:], one["box"][:2])]}
        for number in truth.imgs
        for one in detector.predict(annotations.with_name(f"{number}.png"), threshold, iou=0.3).to_dict()[
            "detections"
        ]
    ]
    oracle = COCOeval(truth, truth.loadRes(shown), "bbox")
    oracle.evaluate()
    records = [record for record in oracle.evalImgs if record and record["aRng"] == [0, 1e10]]
    is_hit = np.concatenate([r["dtMatches"][0][~r["dtIgnore"][0].astype(bool)] > 0 for r in records])
    objects = sum(not annotation["iscrowd"] for annotation in truth.anns.values())

    scores = json.loads(
        run_cli("eval", model, annotations, "--json", "--threshold", threshold, "--iou", 0.3)[1]
    )
    assert 0 < is_hit.sum() < objects
    assert [scores[key] for key in ("threshold", "iou", "precision", "recall")] == pytest.approx(
        [threshold, 0.3, is_hit.mean(), is_hit.sum() / objects]
    )


def test_the_csv_has_a_row_for_each_class_and_no_formula(run_cli, finder, tmp_path):
    data, file = coloured_dataset(tmp_path / "data", ("red", "green", "=1+1")), tmp_path / "new" / "a.csv"
    for _ in range(2):
        assert run_cli("eval", "any", data, "--csv", file)[0] == 0
    rows = csv.DictReader(file.read_text(encoding="utf-8-sig").splitlines())
    assert [[row[key] for key in ("class", "objects", "precision", "recall")] for row in rows] == [
        ["'=1+1", "2", "", "0.0"],
        ["green", "2", "1.0", "1.0"],
        ["red", "2", "1.0", "1.0"],
    ]


def test_a_threshold_can_be_stored_with_the_model(run_cli, model, annotations, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    best = json.loads(run_cli("eval", copy, annotations, "--json", "--save-threshold")[1])["best_threshold"]
    assert (Detector.load(copy).threshold, Detector.load(copy).iou) == (best, None) and best > 0
    run_cli("eval", copy, annotations, "--save-threshold", "--threshold", 0.25, "--iou", 0.7)
    assert (Detector.load(copy).threshold, Detector.load(copy).iou) == (0.25, 0.7)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--save-predictions", "data/data.yaml/a.json"], "a.json"),
        (["--save-predictions", "x" * 300 + "/a.json"], "a.json"),
        (["--csv", "data/data.yaml"], "is kept"),
        (["--csv", "a", "--save-predictions", "a"], "two files"),
        (["--save-threshold"], "only a run or a model folder"),
        (["--threshold", "nan"], "from 0 to 1"),
    ],
)
def test_what_cannot_be_done_is_refused_before_the_model_runs(
    run_cli, finder, tmp_path, monkeypatch, flags, cause
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ColourFinder, "detect", None)
    assert_refused(run_cli("eval", "any", coloured_dataset(tmp_path / "data"), *flags), cause)


def test_a_stray_config_file_does_not_make_a_run(tmp_path):
    (tmp_path / "config.yaml").touch()
    (tmp_path / "model.onnx").touch()
    assert run_folder_of(tmp_path / "model.onnx") is None


def test_predictions_replace_earlier_ones_but_nothing_else(run_cli, model, annotations, tmp_path):
    for _ in range(2):
        assert run_cli("eval", model, annotations, "--save-predictions", tmp_path / "a.json")[0] == 0
    for target in (annotations, annotations.with_name("5.png"), model / "config.json"):
        before = target.read_bytes()
        assert_refused(run_cli("eval", model, annotations, "--save-predictions", target), target, "is kept")
        assert target.read_bytes() == before
    assert_refused(run_cli("eval", model, annotations, "--save-predictions", tmp_path), "Name a file")


def test_bad_input_gives_one_message(run_cli, model, annotations, tmp_path):
    assert_refused(run_cli("eval", model, tmp_path / "absent"), "absent", "no such")
    assert_refused(run_cli("eval", tmp_path / "absent", annotations), "absent", "no such")
    assert_refused(run_cli("eval", model, tmp_path), "no annotations")
    assert_refused(run_cli("eval", model, annotations, "--split", "tst"), "Did you mean 'test'")
    assert_refused(run_cli("eval", model, annotations, "--tile", 5), "at least 32")
    assert_refused(run_cli("eval", model, annotations, "--device", "abacus"), "abacus")
    assert_refused(run_cli("eval", model, coloured_dataset(tmp_path / "data")), "cat", "red", "by name")


@pytest.mark.slow
def test_an_exported_model_scores_and_predicts_as_its_source(run_cli, model, annotations, tmp_path):
    pytest.importorskip("onnxruntime")
    detector, image = Detector.load(model), annotations.with_name("5.png")
    exported = detector.export(tmp_path / "model.onnx")
    _, out, _ = run_cli("eval", exported, annotations, "--json")
    assert json.loads(out)["AP"] == pytest.approx(detector.evaluate(annotations)["AP"], abs=1e-3)

    _, out, _ = run_cli("predict", exported, image, "--json", "--tile", 250)
    best, wanted = json.loads(out)["detections"][0], detector.predict(image, tile=250)
    assert best["label"] == wanted.labels[0]
    assert best["box"] == pytest.approx(wanted.boxes_xyxy[0], abs=0.05)


@pytest.mark.slow
def test_a_detector_writes_its_report_beside_another(model, annotations, tmp_path):
    detector = Detector.load(model)
    page = detector.report(annotations, tmp_path / "report", against=detector)
    assert page == tmp_path / "report" / "index.html"
    assert f"{100 * detector.evaluate(annotations)['AP']:.1f}" in page.read_text(encoding="utf-8")
