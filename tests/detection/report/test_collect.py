import numpy as np
import pytest
import torch

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.detector import Detector
from teamdetr.detection.evaluation.metrics import evaluate
from teamdetr.detection.evaluation.selection import Subject
from teamdetr.detection.report.collect import glimpse, observe
from tests.detection.report.cases import selection_of
from tests.detection.tiny import FAMILIES


@pytest.fixture(scope="module")
def samples(data):
    return read_dataset(data).splits["val"]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, make_model, samples, names):
    """A model's name and predictor, and the first image as it is predicted and as it is observed."""
    predictor = Subject.open(make_model(request.param), "cpu").predictor
    predicted = Detector(predictor).predict(samples[0].path)
    return request.param, predictor, predicted, observe(predictor, selection_of(samples[:1], names))


def test_every_family_is_seen_as_it_predicts(family):
    name, _, predicted, seen = family

    found, log = seen.found[0].shown, seen.queries
    sources = found.ids
    assert found.labels.tolist() == predicted.labels.tolist()
    assert found.clipped().boxes_xyxy == pytest.approx(predicted.boxes_xyxy, abs=1e-3)
    of_sources = to_xyxy(torch.from_numpy(log.boxes[0, sources])).clamp(0, 1).numpy() * [96, 64, 96, 64]
    assert of_sources == pytest.approx(predicted.boxes_xyxy, abs=1e-3)
    assert log.confidence[0, sources[0]] == pytest.approx(predicted.scores[0], abs=1e-5)
    assert (log.anchors is not None, bool(log.cuts)) == (name.startswith("team-"),) * 2
    assert log.picks_per_image == (name == "team-nano")


def test_a_trace_ends_in_the_detection_that_found_the_object(family, samples, names):
    name, predictor, predicted, seen = family
    best, box = predicted[0], seen.found[0].shown.boxes_xyxy[0]
    taller = (*box[:3], box[3] + (box[3] - box[1]) / 4)
    sample = new_sample(samples[0].path, (96, 64), [taller], [names.index(best.labels[0])])

    (trace,) = observe(predictor, selection_of([sample], names)).traces

    assert (trace.annotation, trace.label) == (0, best.labels[0])
    assert trace.scores[-1] == pytest.approx(best.scores[0], abs=1e-5)
    if name != "team-nano":  # whose detections are cut at the border, unlike the boxes of its layers
        assert trace.ious[-1] == pytest.approx(0.8, abs=1e-2)
    assert len(trace.attention) == len(trace.boxes) == 2
    assert [layer.weights.sum() for layer in trace.attention] == pytest.approx([1, 1], abs=1e-4)


def test_teams_in_pixels_go_by_the_size_at_which_the_model_sees(make_model, samples, names):
    folder = make_model("team-dab-detr-r50", overrides=(("team.scale", "absolute"), ("team.cuts", (16, 32))))

    log = observe(Subject.open(folder, "cpu").predictor, selection_of(samples, names)).queries

    pixels = np.sqrt(log.boxes[..., 2] * 96 * log.boxes[..., 3] * 64)
    assert log.box_teams.tolist() == np.digitize(pixels, [16, 32]).tolist()
    assert log.box_teams.max() == 2


def test_duplicates_are_suppressed_as_predict_suppresses_them(make_model, samples, names):
    predictor = Subject.open(make_model("team-nano"), "cpu").predictor
    every, fewer = (Detector(predictor).predict(samples[0].path, iou=iou) for iou in (1, 0.1))

    seen = observe(predictor, selection_of(samples[:1], names), iou=0.1)

    assert len(fewer) < len(every)
    assert seen.found[0].shown.boxes_xyxy == pytest.approx(fewer.boxes_xyxy, abs=1e-3)
    of_sources = to_xyxy(torch.from_numpy(seen.queries.boxes[0, seen.found[0].shown.ids])).clamp(0, 1).numpy()
    assert of_sources == pytest.approx(fewer.box_shares, abs=1e-4)


def test_out_of_time_it_stops_after_one_image(make_model, samples, names):
    seen = glimpse(Subject.open(make_model("team-nano"), "cpu").predictor, selection_of(samples, names), 0)

    assert len(seen.samples) == len(seen.found) == len(seen.queries.boxes) == 1


def test_a_tiled_model_is_scored_on_whole_images_and_watched_on_tiles(make_model, samples, names, data):
    folder = make_model("team-nano", tile=64)

    seen = observe(Subject.open(folder, "cpu").predictor, selection_of(samples, names))

    evaluated = Detector.load(folder, "cpu").evaluate(data)
    assert evaluate(seen.samples, [found.ranked for found in seen.found], names).items() <= evaluated.items()
    assert len(seen.inside.queries.boxes) > len(samples)
    assert max(sample.width for sample in seen.inside.samples) == 64
