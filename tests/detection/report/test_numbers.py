import json
from dataclasses import replace

import numpy as np
import pytest
import safetensors.numpy
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from teamdetr.detection.report.numbers import mistakes, roles
from teamdetr.detection.report.numbers.analysis import choose_traces
from teamdetr.detection.report.numbers.records import Trace, load_history
from tests.detection.report.cases import (
    CLASSES,
    analysis_of,
    found_of,
    one_of_each_error,
    sample_of,
    three_queries,
)


def random_pairs(seed, count=12):
    """Boxes on a coarse grid, so that overlaps of every kind are common, as are equal scores."""
    rng = np.random.default_rng(seed)

    def box():
        corner = 6 * rng.integers(0, 6, 2)
        return (*corner.tolist(), *(corner + 6 * rng.integers(4, 8, 2)).tolist())

    pairs = []
    for _ in range(count):
        objects = [(CLASSES[rng.integers(2)], *box()) for _ in range(rng.integers(5))]
        scores = np.sort(rng.random(rng.integers(12)).round(1))[::-1]
        found = found_of(*((CLASSES[rng.integers(2)], score, *box()) for score in scores))
        pairs.append((sample_of(*objects, crowds=[3]), found))
    return pairs


def test_each_kind_of_error_is_recognised():
    model = analysis_of(one_of_each_error())

    assert model.per_image[0].kinds.tolist() == [
        mistakes.CORRECT,
        mistakes.DUPLICATE,
        mistakes.WRONG_CLASS,
        mistakes.BADLY_PLACED,
        mistakes.BACKGROUND,
        mistakes.IGNORED,
    ]
    assert model.per_image[0].is_missed.tolist() == [False, False, True, True, False]
    assert model.to_json()["errors"] == dict.fromkeys(mistakes.KINDS, 1) | {"missed": 2}


def test_the_confusion_matrix_and_the_tallies_of_a_known_case():
    model = analysis_of(one_of_each_error())

    assert model.confusion.tolist() == [[1, 1, 0], [0, 0, 2], [2, 1, 0]]
    assert (model.counts().precision, model.counts().recall) == (1 / 5, 1 / 4)
    assert (model.counts("cat").precision, model.counts("cat").recall) == (1 / 3, 1 / 2)


def test_images_without_objects_or_without_detections():
    model = analysis_of(
        (sample_of(), found_of(("dog", 0.9, 0, 0, 9, 9))),
        (sample_of(("cat", 0, 0, 9, 9)), found_of()),
        (sample_of(), found_of()),
    )

    assert model.errors.tolist() == [1, 0, 0, 0, 1]
    assert (model.counts("dog").recall, model.counts("cat").precision) == (None, None)
    assert list(model.curves) == ["cat"]
    assert not model.curves["cat"].any()


@pytest.mark.parametrize("seed", range(4))
def test_every_object_and_detection_is_counted_once(seed):
    pairs = random_pairs(seed)
    model = analysis_of(*pairs)

    for index, name in enumerate(CLASSES):
        objects = sum(((s.truth.labels == index) & ~s.truth.is_crowd).sum() for s, _ in pairs)
        shown = sum(((f.labels == name) & (f.scores >= 0.5)).sum() for _, f in pairs)
        ignored = sum(((v.labels == index) & (v.kinds == mistakes.IGNORED)).sum() for v in model.per_image)
        assert model.confusion[index].sum() == objects
        assert model.confusion[:, index].sum() == shown - ignored
    assert model.errors[1:].sum() == model.counts().detections - model.counts().correct
    missed, wrong_class, *false = model.errors
    assert (missed, sum(false)) == (model.confusion[:, -1].sum(), model.confusion[-1].sum())
    assert wrong_class == model.confusion[0, 1] + model.confusion[1, 0]


def test_the_threshold_curves_agree_with_counting_at_each_threshold():
    curves = analysis_of(*random_pairs(0)).to_json()["threshold_curves"]

    for index in (0, 25, 55, 85):
        there = analysis_of(*random_pairs(0), threshold=curves["thresholds"][index])
        for name, curve in [(None, curves["all"]), *curves["per_class"].items()]:
            counts = there.counts(name)
            f1 = 2 * counts.correct / (counts.objects + counts.detections)
            assert [curve[key][index] for key in ("precision", "recall", "f1")] == [
                counts.precision,
                counts.recall,
                f1,
            ]


@pytest.mark.parametrize("seed", range(4))
def test_precision_curves_are_those_of_pycocotools(seed):
    pairs = random_pairs(seed)
    annotations, results = [], []
    for image, (sample, found) in enumerate(pairs):
        own = sample.truth
        for box, label, area, crowd in zip(own.boxes_xywh, own.labels, own.areas, own.is_crowd, strict=True):
            fields = {"bbox": box.tolist(), "category_id": int(label), "area": area, "iscrowd": int(crowd)}
            annotations.append({"id": len(annotations) + 1, "image_id": image, **fields})
        for (x1, y1, x2, y2), score, name in zip(found.boxes_xyxy, found.scores, found.labels, strict=True):
            box = [x1, y1, x2 - x1, y2 - y1]
            results.append(
                {"image_id": image, "bbox": box, "score": score, "category_id": CLASSES.index(name)}
            )
    truth = COCO()
    images, categories = [{"id": n} for n in range(len(pairs))], [{"id": 0}, {"id": 1}]
    truth.dataset = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
    truth.createIndex()
    oracle = COCOeval(truth, truth.loadRes(results), "bbox")
    oracle.evaluate()
    oracle.accumulate()

    curves = analysis_of(*pairs).curves

    for index, name in enumerate(CLASSES):
        assert curves[name].any()
        assert curves[name] == pytest.approx(oracle.eval["precision"][0, :, index, 0, -1])


def test_folding_keeps_the_most_confused_classes_and_every_count():
    matrix = np.diag([50, 1, 0, 7, 2, 9, 0])
    matrix[1, 4], matrix[3, 5], matrix[0, 6], matrix[6, 5] = 5, 1, 3, 4

    shown, folded = mistakes.fold_confusion(matrix, most=2)
    assert shown == [1, 4]
    assert folded.tolist() == [[1, 5, 0, 0], [0, 2, 0, 0], [0, 0, 67, 3], [0, 0, 4, 0]]

    shown, folded = mistakes.fold_confusion(matrix, most=4)
    assert shown == [0, 1, 3, 4, 5]  # class 2 never occurs, and one class alone is not folded
    assert folded.sum() == matrix.sum()


def test_the_worst_images_and_the_label_issues():
    cat, box = sample_of(("cat", 0, 0, 20, 20)), (0, 0, 20, 20)
    model = analysis_of(
        (cat, found_of(("cat", 0.9, *box))),
        (cat, found_of(("dog", 0.99, *box), ("cat", 0.9, *box))),  # a second guess: the label stands
        (cat, found_of(("dog", 0.6, *box))),
        (cat, found_of(("cat", 0.8, 50, 50, 70, 70))),
    )

    assert mistakes.worst_images(model.per_image, 10) == [3, 1, 2]
    assert mistakes.label_issues(model.per_image, 10) == [(3, 0), (2, 0)]


def test_one_patch_is_doubted_once():
    patch = [(10, 10, 30, 30), (11, 10, 31, 30), (12, 14, 16, 18), (31, 10, 40, 30)]  # again, within, beside
    rows = [(CLASSES[n % 2], 0.9 - n / 20, *box) for n, box in enumerate([*patch, (70, 70, 90, 90)])]
    model = analysis_of((sample_of(), found_of(*rows)), (sample_of(), found_of(("cat", 0.6, *patch[0]))))

    assert mistakes.label_issues(model.per_image, 10) == [(0, 0), (0, 4), (1, 0)]
    assert mistakes.label_issues(model.per_image, 2) == [(0, 0), (0, 4)]


@pytest.mark.parametrize(("second_query", "within_and_across"), [(1, (1, 0)), (2, (0, 1))])
def test_a_duplicate_is_across_teams_if_another_team_found_the_object(second_query, within_and_across):
    sample, found = one_of_each_error()
    per_image = analysis_of(
        (sample, found.with_columns(ids=np.array([0, second_query, 2, 2, 2, 2, 2])))
    ).per_image

    assert mistakes.duplicates_by_team(per_image, np.array([0, 0, 1])) == within_and_across


def test_the_spread_of_each_query_and_team():
    queries = analysis_of(*[(sample_of(), found_of())] * 3, queries=three_queries()).queries
    every, sure = queries.of_boxes, queries.of_detections

    # Query 0 has the scales 0.1, 0.1, 0.4 and the x 0.1, 0.3, 0.5; only the first two are detections.
    assert every.mean_scale == pytest.approx([0.2, 0.1, 0.6])
    assert every.scale_variance == pytest.approx([0.03, 0, 0.04])
    assert every.position_variance == pytest.approx([0.04, 0, 0.09])
    assert sure.count.tolist() == [2, 0, 3]
    assert sure.scale_variance == pytest.approx([0, np.nan, 0.04], nan_ok=True)
    assert sure.position_variance == pytest.approx([0.02, np.nan, 0.09], nan_ok=True)

    assert (queries.whole.idle, queries.whole.detections) == (1, 5)
    assert queries.whole.of_boxes.in_range == 8 / 9
    assert queries.whole.of_detections.position_variance == pytest.approx(0.055)
    small, large = queries.teams
    assert (small.queries, small.idle, small.of_boxes.in_range, small.of_detections.in_range) == (
        2,
        1,
        5 / 6,
        1,
    )
    assert large.of_boxes.scale_variance == pytest.approx(0.04)


def test_a_model_without_teams_has_no_range_to_be_in():
    log = replace(three_queries(), cuts=(), teams=np.zeros(3, int), box_teams=np.zeros((3, 3), int))
    queries = analysis_of(*[(sample_of(), found_of())] * 3, queries=log).queries

    assert queries.teams == []
    assert queries.whole.of_boxes.in_range is None


def test_distances_are_from_the_anchor_or_else_from_the_mean_centre():
    log = three_queries()

    assert pytest.approx(np.array([[0, 0.2, 0.4], [0.5] * 3, [0.3, 0, 0.3]])) == roles.anchor_distances(log).T
    assert roles.anchor_distances(replace(log, anchors=None))[:, 0] == pytest.approx([0.2, 0, 0.2])


def test_binned_means_leave_out_sparse_bins():
    means = roles.binned_means(np.array([0.1, 0.2, 1.5]), np.array([1.0, 0.5, 9]), np.arange(4.0), least=2)

    assert means == pytest.approx([0.75, np.nan, np.nan], nan_ok=True)


def test_quantiles_and_representatives():
    log = three_queries()
    is_detection = log.confidence >= 0.5
    detected = roles.spread(log, is_detection)

    quantiles = roles.scale_quantiles(log, is_detection, (0.1, 0.5))
    assert quantiles == pytest.approx(np.array([[0.1, np.nan, 0.44], [0.1, np.nan, 0.6]]), nan_ok=True)
    assert roles.representatives(log, detected, np.ones(3, bool), 2) == [0, 2]
    assert roles.representatives(log, detected, log.teams == 0, 1) == [0]


def test_two_models_are_followed_on_the_same_objects_from_small_to_large():
    def model_with(*found):
        traces = [
            Trace(
                image=0,
                annotation=annotation,
                label="cat",
                query=0,
                start=None,
                boxes=np.full((1, 4), side),
                scores=np.array([score]),
                ious=None,
                attention=[],
            )
            for annotation, side, score in found
        ]
        return analysis_of(one_of_each_error(), traces=traces)

    first = model_with((0, 0.5, 0.9), (1, 0.1, 0.8), (2, 0.3, 0.7), (3, 0.9, 0.6))
    second = model_with((1, 0.1, 0.9), (0, 0.5, 0.8), (3, 0.9, 0.2))
    stranger = model_with((4, 0.1, 0.9))

    assert [[t.annotation for t in pair] for pair in choose_traces([first, second], 4)] == [[1, 1], [0, 0]]
    assert [[t.annotation for t in pair] for pair in choose_traces([first, stranger], 4)] == [[0, 4]]


@pytest.fixture
def run(tmp_path):
    (tmp_path / "arrays").mkdir()
    lines = []
    for epoch, ap, centre in ((1, 0.2, (0.1, 0.1)), (2, 0.5, (0.4, 0.5)), (3, None, (0.4, 0.6))):
        name = f"arrays/step-{epoch}.safetensors"
        safetensors.numpy.save_file({"anchors": np.array([[*centre, 0.1, 0.1]], np.float32)}, tmp_path / name)
        lines.append(json.dumps({"epoch": epoch, "loss": 1 / epoch, "AP": ap, "AP50": ap, "arrays": name}))
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines))
    return tmp_path


def test_the_history_of_a_run(run):
    history = load_history(run, query_count=1)

    assert history.epochs.tolist() == [1, 2, 3]
    assert history.ap == pytest.approx([0.2, 0.5, np.nan], nan_ok=True)
    assert history.best == 1
    assert history.anchor_steps()[:, 0] == pytest.approx([0.5, 0.1])


@pytest.mark.parametrize(
    "text", ["{", "[1]", '{"epoch": "x"}', '{"epoch": [1, 2], "loss": 1, "AP": 1, "AP50": 1}']
)
def test_a_damaged_history_is_left_out_with_a_warning(run, messages, text):
    (run / "metrics.jsonl").write_text(text)

    assert load_history(run, 1) is None
    assert "metrics.jsonl is damaged" in messages.text


def test_damaged_anchors_leave_the_learning_curves(run, messages):
    (run / "arrays/step-2.safetensors").write_bytes(b"junk")

    history = load_history(run, 1)

    assert history.anchors is None
    assert len(history.epochs) == 3
    assert "the anchors cannot be read" in messages.text
