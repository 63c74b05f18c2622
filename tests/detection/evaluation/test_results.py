"""A COCO results file in a model's place."""

import json
from dataclasses import replace

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.synthetic import SceneConfig, generate_dataset
from teamdetr.detection.evaluation.metrics import coco_results, evaluate
from teamdetr.detection.evaluation.scoring import evaluate_model
from teamdetr.detection.inference.detections import Detections
from tests.detection.evaluation.scenes import CLASSES, finder_trained_on, scenes, written
from tests.detection.predicting.stand_ins import ColourFinder, assert_refused
from tests.detection.test_evaluation import KEYS, noisy_detections, write_coco

RESULT = {"image_id": 1, "category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("results")
    photos = scenes(folder / "photos", 8)
    return written(folder / "data", train=photos[:2], val=photos[2:5], test=photos[5:])


def saved(folder, records):
    (folder / "results.json").write_text(json.dumps(records))
    return folder / "results.json"


@pytest.mark.parametrize("orientation", [1, 5, 6, 7, 8])
def test_another_tools_file_scores_as_in_pycocotools(tmp_path, orientation):
    labels = write_coco(tmp_path, lambda number: 7 * number, orientation)
    dataset = read_dataset(labels)
    file = saved(
        tmp_path, coco_results(dataset, dataset.samples, noisy_detections(dataset, dataset.samples, 20))
    )
    truth = COCO(labels)
    truth.dataset["info"] = {}
    oracle = COCOeval(truth, truth.loadRes(str(file)), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()

    scores = evaluate_model(file, labels)

    assert scores["AP"] > 0.01
    assert [-1 if scores[key] is None else scores[key] for key in KEYS] == pytest.approx(oracle.stats[:6])


def test_predictions_on_yolo_data_fit_its_conversion_under_pycocotools(run_cli, data, tmp_path):
    scores = evaluate_model(ColourFinder(acuity=0.135), data.path, save_predictions=tmp_path / "found.json")
    assert run_cli("data", "convert", data.path, "--format", "coco", "--out", tmp_path / "coco")[0] == 0

    truth = COCO(next(path for path in (tmp_path / "coco").rglob("*.json") if "val" in str(path)[-40:]))
    oracle = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "bbox")
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    assert 0 < scores["AP"] < 1 and oracle.stats[0] == pytest.approx(scores["AP"])


def test_a_saved_file_remembers_which_images_were_scored(data, tmp_path):
    photos = scenes(tmp_path / "photos", 6)
    undivided = written(tmp_path / "undivided", train=photos)
    model, file = finder_trained_on(undivided.samples[:4]), tmp_path / "found.json"

    scores = evaluate_model(model, undivided, save_predictions=file)
    assert scores["images"] == 2 and evaluate_model(file, undivided) == scores
    assert (
        evaluate_model(file, written(tmp_path / "reordered", "coco", val=photos[::-1]))["AP"] == scores["AP"]
    )

    scores = evaluate_model(ColourFinder(), data, "test", save_predictions=file)
    assert evaluate_model(file, data) == scores


@pytest.mark.parametrize("first_class", [0, 1])
@pytest.mark.parametrize("naming", ["stem", "file", "file_name"])
def test_images_may_be_named_and_classes_counted_from_zero(data, tmp_path, naming, first_class):
    records = [
        {
            "stem": {"image_id": sample.path.stem},
            "file": {"image_id": f"C:\\data\\{sample.path.name}"},
            "file_name": {"image_id": 1, "file_name": sample.path.name},
        }[naming]
        | {"category_id": int(label) + first_class, "bbox": box.tolist(), "score": 0.9}
        for sample in data.splits["val"]
        for label, box in zip(sample.truth.labels, sample.truth.boxes_xywh, strict=True)
    ]
    assert evaluate_model(saved(tmp_path, records), data)["per_class"] == pytest.approx(
        dict.fromkeys(CLASSES, 1)
    )


@pytest.mark.parametrize("id_of", [lambda sample: sample.image_id, lambda sample: int(sample.path.stem)])
def test_numbered_files_are_not_mistaken_for_image_ids(tmp_path, id_of):
    photos = scenes(tmp_path / "photos", 12)
    renamed = [replace(one, path=one.path.rename(tmp_path / f"{n}.png")) for n, one in enumerate(photos, 1)]
    dataset = written(tmp_path / "data", val=renamed)
    records = [
        {"image_id": id_of(sample), "category_id": int(label) + 1, "bbox": box.tolist(), "score": 0.9}
        for sample in dataset.samples
        for label, box in zip(sample.truth.labels, sample.truth.boxes_xywh, strict=True)
    ]
    assert any(sample.image_id != int(sample.path.stem) for sample in dataset.samples)
    assert evaluate_model(saved(tmp_path, records), dataset)["AP"] == pytest.approx(1)


@pytest.mark.parametrize("spell", [float, str])
def test_ids_and_numbers_may_be_floats_or_text(data, tmp_path, spell):
    records = [
        {"image_id": spell(sample.image_id), "category_id": spell(label + 1), "score": spell(0.9)}
        | {"bbox": list(map(spell, box))}
        for sample in data.splits["val"]
        for label, box in zip(sample.truth.labels.tolist(), sample.truth.boxes_xywh.tolist(), strict=True)
    ]
    assert evaluate_model(saved(tmp_path, records), data)["AP"] == pytest.approx(1)


def test_a_file_whose_boxes_fit_nothing_gets_a_warning(data, tmp_path, messages):
    evaluate_model(saved(tmp_path, [RESULT | {"bbox": [0.1, 0.1, 0.2, 0.8]}]), data)
    assert "Hardly any box" in messages.text and "no result for 2 images" in messages.text


def test_masks_are_scored_too(tmp_path):
    dataset = read_dataset(
        generate_dataset(tmp_path / "data", SceneConfig(size=(96, 64)), train=1, val=3, masks=True)
    )
    samples = dataset.splits["val"]
    found = [
        Detections(
            **{key: getattr(own, key) for key in ("boxes_xyxy", "width", "height", "columns")},
            labels=own.labels.choose(dataset.classes),
            scores=own.box_shares[:, 0],
        ).moved((96, 64), offset=1)
        for own in (sample.objects for sample in samples)
    ]
    scores = evaluate_model(saved(tmp_path, coco_results(dataset, samples, found)), dataset)

    assert (
        0 < scores["masks"]["AP"] < 1
        and scores["masks"] == evaluate(samples, found, dataset.classes)["masks"]
    )


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ({"images": [], "annotations": []}, "not a list"),
        ([RESULT, 3], "result 2"),
        ([RESULT | {"score": 87}], "not from 0 to 1"),
        ([RESULT | {"score": float("nan")}], "not from 0 to 1"),
        ([RESULT | {"bbox": [1, 2, None, 4]}], "four numbers"),
        ([RESULT | {"bbox": [9, 9, -3, 4]}], "negative"),
        ([RESULT | {"image_id": 77}], "lacks: 77"),
        ([RESULT | {"category_id": 55}], "category ids (55)"),
        ([RESULT | {"segmentation": {"size": [1, 1], "counts": "1"}}], "segmentation"),
        ([RESULT | {"teamdetr": {"format_version": 9}}], "Upgrade"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(run_cli, data, tmp_path, records, cause):
    status, out, err = run_cli("eval", saved(tmp_path, records), data.path)
    assert_refused((status, out, err.splitlines(keepends=True)[-1]), "results.json", cause)


def test_an_empty_list_found_nothing_and_only_scoring_takes_a_results_file(run_cli, data, tmp_path):
    assert evaluate_model(saved(tmp_path, []), data)["AP"] == 0
    assert_refused(run_cli("predict", saved(tmp_path, [RESULT]), data.path, "--json"), "not a model")
