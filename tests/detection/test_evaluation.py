import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.evaluation.metrics import (
    coco_results,
    detection_cap,
    evaluate,
    match_detections,
)
from teamdetr.detection.evaluation.thresholds import threshold_curves
from teamdetr.detection.inference.detections import Detections
from tests.detection.data.builders import Photo, coco_document, put

KEYS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
IDS = {"pear": 90, "apple": 0, "fig": 17, "plum": 2**33}  # plum has no objects


def detections_of(boxes, scores, labels, size=(0, 0)):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(
        boxes_xyxy=boxes,
        scores=np.array(scores, np.float32),
        labels=np.array(labels, str),
        width=size[0],
        height=size[1],
    )


def noisy_detections(dataset, samples, count=130):
    """Near misses of the truth, with many equal scores, some wrong classes and a class of another dataset."""
    rng = np.random.default_rng(0)
    found = []
    for sample in samples:
        truth = sample.truth
        picks = rng.integers(len(truth.labels), size=count) if len(truth.labels) else np.zeros(0, int)
        boxes = np.abs(truth.boxes_xywh[picks])
        boxes += rng.normal(0, 0.1, boxes.shape) * np.tile(boxes[:, 2:], 2)
        boxes[:, 2:] += boxes[:, :2]
        labels = np.array(dataset.classes)[truth.labels[picks]]
        labels = np.where(
            rng.random(len(picks)) < 0.2, rng.choice([*dataset.classes, "kiwi"], len(picks)), labels
        )
        found.append(
            detections_of(boxes, rng.random(len(picks)).round(2), labels, (sample.width, sample.height))
        )
    return found


def reference(file, results, cap=100):
    truth = COCO(file)
    truth.dataset.setdefault("info", {})
    oracle = COCOeval(truth, truth.loadRes(json.loads(json.dumps(results))), "bbox")
    oracle.params.maxDets = [1, 10, cap]
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    return oracle


def uncut(dataset, samples, found):
    """Every detection, as COCO results."""
    ids = dict(zip(dataset.classes, dataset.category_ids, strict=True))
    return [
        {"image_id": sample.image_id, "category_id": ids[one["label"]], "score": one["score"]}
        | {"bbox": [*one["box"][:2], *np.subtract(one["box"][2:], one["box"][:2])]}
        for sample, detections in zip(samples, found, strict=True)
        for one in detections.to_dict()["detections"]
        if one["label"] in ids
    ]


def assert_equal_to_pycocotools(file, is_upright=True):
    dataset = read_dataset(file)
    (samples,) = dataset.splits.values()
    found = noisy_detections(dataset, samples)
    scores = evaluate(samples, found, dataset.classes)
    saved = coco_results(dataset, samples, found)
    oracle = reference(file, uncut(dataset, samples, found) if is_upright else saved)

    assert scores["AP"] > 0.01
    assert [-1 if scores[key] is None else scores[key] for key in KEYS] == pytest.approx(
        oracle.stats[:6], abs=1e-9
    )
    for index, category_id in enumerate(oracle.params.catIds):
        ours = scores["per_class"][oracle.cocoGt.cats[category_id]["name"]]
        assert (-1 if ours is None else ours) == pytest.approx(
            oracle.eval["precision"][:, :, index, 0, 2].mean(), abs=1e-9
        )
    return dataset, samples, found, oracle


def write_coco(folder, image_id=lambda number: number, orientation=1):
    """Crowds, empty images, repeated, empty, inverted and outlying boxes, and the areas of masks."""
    rng = np.random.default_rng(1)
    photos = []
    for number in range(8):
        corners = rng.uniform(-5, 120, (number, 2))
        corners = np.hstack([corners, corners + rng.uniform(8, 130, (number, 2))]).tolist()
        boxes = [(list(IDS)[index % 3], *box) for index, box in enumerate(corners)]
        photos.append(
            Photo(
                f"{number}.jpg", boxes[:5] + boxes[:1], (200, 160), crowds=boxes[5:], orientation=orientation
            )
        )
        photos[-1].save(folder)
    photos[2].boxes += [("fig", 9, 9, 9, 30), ("fig", 50, 50, 20, 70), ("pear", 50, 50, 20, 20)]
    document = coco_document(photos, IDS)
    for image in document["images"]:
        image["id"] = image_id(image["id"])
    for annotation in document["annotations"]:
        area = annotation["bbox"][2] * annotation["bbox"][3] * rng.uniform(0.3, 1)
        annotation.update(image_id=image_id(annotation["image_id"]), area=area)
    return put(folder / "set.json", json.dumps(document))


@pytest.mark.parametrize(
    "image_id", [lambda n: n - 1, lambda n: 2**60 - 7 * n, lambda n: f"frame-{n * 37 % 13}"]
)
def test_scores_equal_pycocotools(tmp_path, image_id):
    assert_equal_to_pycocotools(write_coco(tmp_path, image_id))


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_results_are_in_the_frame_of_a_file_that_was_labelled_sideways(tmp_path, orientation):
    assert_equal_to_pycocotools(write_coco(tmp_path, orientation=orientation), is_upright=False)


def test_scores_equal_pycocotools_on_real_annotations(shared):
    assert_equal_to_pycocotools(shared / "data/coco_val2017_subset/annotations/instances_val2017.json")


def test_a_hundred_detections_are_scored_for_each_class(tmp_path):
    samples = [new_sample(tmp_path, (50, 50), [[0, 0, 9, 9], [20, 20, 40, 40]], [0, 1])]
    found = detections_of([[0, 0, 9, 9]] * 150 + [[20, 20, 40, 40]], [0.9] * 150 + [0.1], ["a"] * 150 + ["b"])
    assert evaluate(samples, [found], "ab")["AP"] == pytest.approx(1)
    late = detections_of([[30, 0, 39, 9]] * 100 + [[0, 0, 9, 9]], [0.9] * 100 + [0.1], ["a"] * 101)
    assert evaluate(samples, [late], "ab")["per_class"]["a"] == 0


def test_matching_equals_pycocotools(tmp_path):
    file = write_coco(tmp_path)
    dataset = read_dataset(file)
    samples = dataset.splits["train"]
    found = noisy_detections(dataset, samples, count=40)
    oracle = reference(file, coco_results(dataset, samples, found))
    for sample, detections in zip(samples, found, strict=True):
        if (sample.truth.areas < 0).any():  # pycocotools' range of areas ignores these
            continue
        records = [
            e for e in oracle.evalImgs if e and e["image_id"] == sample.image_id and e["aRng"] == [0, 1e10]
        ]
        hits, false = [], []
        for record in records:
            scores, counted = np.array(record["dtScores"]), ~record["dtIgnore"][0].astype(bool)
            hits += scores[counted & (record["dtMatches"][0] > 0)].tolist()
            false += scores[counted & (record["dtMatches"][0] == 0)].tolist()
        matches = match_detections(sample.truth, detections, dataset.classes)
        assert sorted(detections.scores[matches.is_hit].tolist()) == sorted(hits)
        assert sorted(detections.scores[matches.is_false].tolist()) == sorted(false)
        assert matches.is_missed.sum() == (~sample.truth.is_crowd).sum() - len(hits)


def test_no_threshold_has_a_better_f1_than_the_best(tmp_path):
    dataset = read_dataset(write_coco(tmp_path))
    samples = dataset.splits["train"]
    found = noisy_detections(dataset, samples, count=12)

    def f1(threshold):
        hits = errors = 0
        for sample, every in zip(samples, found, strict=True):
            kept = every.scores >= threshold
            detections = detections_of(every.boxes_xyxy[kept], every.scores[kept], every.labels[kept])
            matches = match_detections(sample.truth, detections, dataset.classes)
            hits += matches.is_hit.sum()
            errors += matches.is_false.sum() + matches.is_missed.sum()
        return 2 * hits / (2 * hits + errors)

    every_score = np.unique(np.concatenate([detections.scores for detections in found]))
    assert f1(threshold_curves(samples, found, dataset.classes)[0].best_threshold()) == max(
        map(f1, every_score)
    )


def test_without_detections_scores_are_zero_or_undefined_and_nothing_is_printed(tmp_path, capfd):
    samples = [new_sample(tmp_path, (50, 50), [[0, 0, 10, 10]], [0])]
    for found in (detections_of([], [], []), detections_of([[0, 0, np.nan, 9]], [0.9], ["a"])):
        assert evaluate(samples, [found], "ab") == {
            **dict.fromkeys(KEYS[:4], 0),
            "APm": None,
            "APl": None,
            "per_class": {"a": 0, "b": None},
        }
        assert threshold_curves(samples, [found], "ab")[0].best_threshold() == 0.5
    background = [new_sample(tmp_path, (50, 50), [], [])]
    assert evaluate(background, [detections_of([[0, 0, 9, 9]], [0.9], ["a"])], "a")["AP"] is None
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("objects", "cap"), [(100, 100), (101, 200), (384, 600)])
def test_a_perfect_detector_scores_one_however_dense_the_image(tmp_path, objects, cap):
    boxes = [[4 * index, 0, 4 * index + 3, 3] for index in range(objects)]
    samples = [new_sample(tmp_path, (2000, 9), boxes, [0] * objects)]
    assert detection_cap(samples) == cap
    assert evaluate(samples, [detections_of(boxes, [0.9] * objects, ["a"] * objects)], "a")[
        "AP"
    ] == pytest.approx(1)
