import csv
import json
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.interval import coverage, population
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.evaluation.comparison import compare, rank, resampling_units, verdict
from teamdetr.detection.evaluation.metrics import box_scores, coco_results
from teamdetr.detection.evaluation.scoring import evaluate_model
from tests.detection.evaluation.scenes import scenes, written
from tests.detection.predicting.stand_ins import ColourFinder
from tests.detection.report.cases import CLASSES, found_of, sample_of
from tests.detection.test_evaluation import noisy_detections, reference, write_coco


def test_weighted_ap_is_that_of_pycocotools_on_the_images_repeated(tmp_path):
    file = write_coco(tmp_path)
    document = json.loads(file.read_text())
    document["annotations"] = [one for one in document["annotations"] if one["area"] >= 0]
    file.write_text(json.dumps(document))
    dataset = read_dataset(file)
    samples, classes = dataset.samples, dataset.classes
    found = noisy_detections(dataset, samples, count=30)
    weights = np.array([[1] * 8, [2, 0, 1, 3, 0, 1, 2, 2]])
    results = coco_results(dataset, samples, found)
    for number, result in enumerate(results):  # copies of equal scores would be ordered image by image
        result["score"] -= 1e-9 * number
    copies = [
        (s.image_id, copy) for s, count in zip(samples, weights[1], strict=True) for copy in range(count)
    ]

    def repeated(records, key):
        return [one | {key: 10 * own + copy} for own, copy in copies for one in records if one[key] == own]

    annotations = [one | {"id": n} for n, one in enumerate(repeated(document["annotations"], "image_id"), 1)]
    file.write_text(
        json.dumps(document | {"images": repeated(document["images"], "id"), "annotations": annotations})
    )

    ap = np.array([own.average_precision(weights) for own in rank(samples, found, classes, np.arange(8))])

    assert np.nanmean(ap[:, 0]) == pytest.approx(box_scores(samples, found, classes)["AP"], abs=1e-9)
    assert np.nanmean(ap[:, 1]) == pytest.approx(
        reference(file, repeated(results, "image_id")).stats[0], abs=1e-9
    )


def test_the_command_gives_the_difference_of_two_evals_with_its_interval(run_cli, tmp_path):
    data = written(tmp_path / "data", val=scenes(tmp_path / "photos", 24)).path
    sharp, blunt = (
        evaluate_model(ColourFinder(acuity), data, save_predictions=tmp_path / f"{name}.json")
        for name, acuity in (("sharp", 0), ("blunt", 0.15))
    )
    command = ("eval", tmp_path / "blunt.json", data, "--against", tmp_path / "sharp.json")

    scores = json.loads(run_cli(*command, "--json", "--csv", tmp_path / "scores.csv")[1])

    against = scores.pop("against")
    low, high = against["interval"]
    assert scores == blunt
    assert (against["AP"], against["difference"]) == pytest.approx((sharp["AP"], blunt["AP"] - sharp["AP"]))
    assert -1 < low < against["difference"] < high < 0
    rows = csv.DictReader((tmp_path / "scores.csv").read_text(encoding="utf-8-sig").splitlines())
    assert [float(row["high"]) for row in rows] == [
        own["interval"][1] for own in against["per_class"].values()
    ]
    lines = run_cli(*command)[1].splitlines()
    assert lines[-1].startswith("blunt.json is worse than sharp.json: -")
    assert lines[-2].split()[-2:] == ["worse", "blue"]


def test_a_lead_on_few_images_is_not_called_clear():
    box = ("cat", 0, 0, 20, 20)
    hit, nothing = found_of(("cat", 0.9, *box[1:])), found_of()
    samples = [replace(sample_of(box), image_id=number) for number in range(4)]

    one = compare(samples[:1], [hit], [nothing], CLASSES)
    few = compare(samples, [hit] * 4, [hit] * 3 + [nothing], CLASSES)

    assert (one["difference"], one["interval"]) == (1, [-1, 1])
    assert few["per_class"]["dog"] == {"AP": None, "difference": None, "interval": None}
    assert verdict(few, "A", "B", 4).startswith("No clear difference between A and B: +24.8 AP")
    assert "score the same" in verdict(compare(samples, [hit] * 4, [hit] * 4, CLASSES), "A", "B", 4)
    assert "no objects" in verdict(compare([sample_of()], [hit], [hit], CLASSES), "A", "B", 1)


def test_the_frames_of_a_video_are_drawn_together():
    def units(videos, frames):
        return resampling_units(
            [replace(sample_of(), group=f"{n // frames}.mp4") for n in range(videos * frames)]
        )

    assert units(12, 3).tolist() == [n // 3 for n in range(36)]
    assert units(1, 50).tolist() == [n // 5 for n in range(50)]


@pytest.mark.slow
def test_the_interval_covers_the_true_difference_in_about_95_trials_of_100():
    covered, _ = coverage(population(classes=2, images=1000), images=40, trials=200)
    assert 0.91 <= covered <= 0.99
