"""Labels from a few examples: how two sources vote, the threshold, and the detector that is kept."""

from dataclasses import replace

import numpy as np
import pytest

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.labelling import few_shot
from teamdetr.detection.labelling.few_shot import FewShotPredictor
from teamdetr.detection.labelling.fusion import fuse
from teamdetr.imaging.images import load_image
from tests.detection.labelling.teachers import ColourOwl, paint
from tests.detection.predicting.stand_ins import ColourFinder, detections, rows_of

SIZE = (96, 64)


def red_examples(folder, count):
    truth = paint(folder, range(count), ["red"])
    samples = [new_sample(folder / file, SIZE, rows[0][1:], [0]) for file, rows in truth.items()]
    return [replace(sample, digest=sample.path.stem * 32) for sample in samples]


def test_an_object_that_both_sources_see_gets_one_box_and_outranks_what_only_one_sees():
    first = detections([("cat", 60, 0, 80, 20), ("cat", 0, 0, 20, 20)], SIZE, [1.0, 0.64])
    second = detections(
        [("dog", 0, 0, 20, 20), ("cat", 0, 0, 25, 20), ("cat", 0, 0, 21, 21)], SIZE, [0.8, 0.16, 0.1]
    )
    for fused in (fuse(first, second), fuse(second, first)):
        assert fused.labels.tolist() == ["cat", "cat", "dog"]
        np.testing.assert_allclose(
            fused.boxes_xyxy, [[0, 0, 21, 20], [60, 0, 80, 20], [0, 0, 20, 20]], atol=1e-4
        )
        assert fused.scores.tolist() == pytest.approx([0.36, 0.25, 0.2])
    assert len(fuse(first[:0], second[:0])) == 0 and len(fuse(first[:0], first)) == 2


@pytest.mark.parametrize(
    ("scores", "counts"),
    [
        ([[0.4, 0.3, 0.15], [0.2, 0.12, 0.11]], [2, 0]),  # one box an image, as in the examples
        ([[0.9, 0.8, 0.7], [0.6, 0.3, 0.2]], [3, 1]),  # sure boxes stay, however many they are
    ],
)
def test_images_get_as_many_boxes_as_the_examples_have_on_average(tmp_path, monkeypatch, scores, counts):
    monkeypatch.setattr(few_shot, "_trained", lambda *_: ColourFinder())
    predictor = FewShotPredictor(ColourOwl(), red_examples(tmp_path, 3), ["red"], None, tmp_path, "cpu")
    rows = [("red", left, 0, left + 9, 9) for left in (0, 20, 40)]
    kept = predictor.as_many_as_usual([detections(rows, SIZE, each) for each in scores])
    assert [rows_of(found) for found in kept] == [rows[:count] for count in counts]


def test_a_class_with_low_scores_is_not_crowded_out_by_a_surer_one(tmp_path, monkeypatch):
    monkeypatch.setattr(few_shot, "_trained", lambda *_: ColourFinder())
    truth = paint(tmp_path, range(3), ["blue", "red"])
    samples = [new_sample(tmp_path / f, SIZE, [r[1:] for r in rows], [0, 1]) for f, rows in truth.items()]
    predictor = FewShotPredictor(ColourOwl(), samples, ["blue", "red"], None, tmp_path, "cpu")
    rows = [("red", 0, 0, 9, 9), ("red", 20, 0, 29, 9), ("blue", 40, 0, 49, 9)]
    found = detections(rows, SIZE, [0.45, 0.4, 0.15])
    assert rows_of(predictor.as_many_as_usual([found])[0]) == [rows[2], rows[0]]
    assert len(predictor.as_many_as_usual([found, found[:0]])[1]) == 0


@pytest.mark.slow
def test_a_command_that_resumes_goes_on_with_the_detector_that_it_trained(tmp_path, monkeypatch):
    monkeypatch.setattr(few_shot, "_SECONDS", 10)
    arguments = (ColourOwl(), red_examples(tmp_path, 4), ["red", "unseen"], None, tmp_path / "work", "cpu")
    image = load_image(tmp_path / "0.png")
    predictor = FewShotPredictor(*arguments)
    (first,) = predictor.detect([image])
    assert first.boxes_xyxy[0].tolist() == pytest.approx([4, 4, 30, 20], abs=3)
    assert set(first.labels) == {"red"}
    assert len(predictor._sources[1].info.provenance.images) == 4  # no example was set aside

    monkeypatch.delattr(few_shot, "train_quietly")
    (again,) = FewShotPredictor(*arguments).detect([image])
    np.testing.assert_array_equal(again.scores, first.scores)
