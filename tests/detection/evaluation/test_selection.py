"""Which images are scored, and which detections count on them."""

import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from teamdetr.detection.data.dataset import dataset_of, new_sample
from teamdetr.detection.evaluation.held_out import fingerprint, trained_images
from teamdetr.detection.evaluation.scoring import evaluate_model
from teamdetr.detection.evaluation.selection import Subject, select_images
from teamdetr.detection.evaluation.tables import score_table
from teamdetr.errors import InputError
from tests.detection.evaluation.scenes import CLASSES, finder_trained_on, scenes, written
from tests.detection.predicting.stand_ins import ColourFinder, detections, painted


@pytest.fixture
def photos(tmp_path):
    return scenes(tmp_path / "photos", 10)


@pytest.fixture
def undivided(tmp_path, photos):
    return written(tmp_path / "undivided", train=photos)


def scored(data, *subjects, split=None):
    """The numbers of the photos."""
    subjects = [each if isinstance(each, Subject) else Subject.open(each) for each in subjects]
    return sorted(int(sample.path.stem[-1]) for sample in select_images(data, split, subjects).samples)


def released_run(folder, data, validation=()):
    """As version 0.1 left it: the model has no provenance."""
    (folder / "model").mkdir(parents=True)
    (folder / "config.yaml").write_text(f"data: {json.dumps(str(data))}\n")
    if validation:
        digests = {sample.path.name: sample.digest for sample in validation}
        (folder / "split.json").write_text(json.dumps({"format_version": 1, "validation": digests}))
    return Subject(predictor=ColourFinder(), name="old", run=folder)


def test_a_model_away_from_its_run_is_scored_on_what_it_did_not_train_on(tmp_path, photos, undivided):
    model = finder_trained_on(undivided.splits["train"][2:])
    split_anew = written(tmp_path / "anew", "voc", train=photos[4:], val=photos[1:4], test=photos[:1])

    assert scored(undivided, model) == [0, 1]
    assert scored(undivided, model, split="train") == list(range(2, 10))
    assert scored(split_anew, model) == [1]
    assert scored(split_anew, model, split="test") == [0]
    scores = evaluate_model(model, split_anew.path)
    assert (scores["images"], scores["left_out"], scores["objects"]) == (1, 2, 3)


def test_with_only_training_images_it_refuses_unless_they_are_asked_for(undivided):
    model = finder_trained_on(undivided.samples)
    for split in (None, "val"):
        with pytest.raises(InputError, match=r"trained on all of .* --split train"):
            scored(undivided, model, split=split)
    assert len(scored(undivided, model, split="train")) == 10


def test_scores_against_unchecked_labels_are_called_agreement(undivided):
    samples = [replace(one, is_model_labelled=n < 3) for n, one in enumerate(undivided.samples)]
    subjects = [Subject.open(ColourFinder())]
    assert "labels of 3 of" in select_images(dataset_of({"val": samples}, CLASSES), None, subjects).note
    assert not select_images(undivided, None, subjects).note


def test_an_end_to_end_graph_is_said_to_lose_ap_by_its_threshold(undivided, messages):
    graph = ColourFinder()
    graph.info = SimpleNamespace(names=CLASSES, provenance=graph.info.provenance, end_to_end=True)
    scored(undivided, Subject(predictor=graph))
    assert "above its threshold" in messages.text


def test_two_models_are_compared_on_what_neither_trained_on(undivided):
    samples = undivided.splits["train"]
    assert scored(undivided, finder_trained_on(samples[4:]), finder_trained_on(samples[:2])) == [2, 3]


@pytest.mark.parametrize("fate", ["kept", "deleted", "split in place"])
def test_a_released_run_that_chose_its_validation_images_is_held_to_them(tmp_path, photos, undivided, fate):
    run = released_run(tmp_path / "run", undivided.path, undivided.splits["train"][:2])
    assert scored(undivided, run) == [0, 1]
    if fate != "kept":
        shutil.rmtree(undivided.path)
    place = undivided.path if fate == "split in place" else tmp_path / "anew"

    assert scored(written(place, train=[photos[0], *photos[4:]], val=photos[1:4]), run) == [1]


def test_a_released_run_knows_its_training_split_by_the_data_that_it_names(tmp_path, photos):
    original = written(tmp_path / "original", train=photos[3:8], val=photos[:3])
    run = released_run(tmp_path / "run", original.path)

    assert scored(original, run) == [0, 1, 2]
    assert trained_images(run.predictor.info, run.run) == {s.short_digest for s in original.splits["train"]}
    assert scored(written(tmp_path / "anew", train=photos[:2], val=photos[2:]), run) == [2, 8, 9]


def test_a_detection_is_not_false_where_its_class_is_not_labelled(photos):
    without_red = [sample.with_objects(sample.objects[1:]) for sample in photos[:5]]
    marked = [replace(sample, unlabelled_classes=frozenset(["red"])) for sample in without_red]

    unmarked, scores = (
        evaluate_model(ColourFinder(), dataset_of({"val": first + photos[5:]}, CLASSES))
        for first in (without_red, marked)
    )

    assert unmarked["classes"]["red"]["precision"] == 0.5 and unmarked["AP"] < 0.9
    assert (scores["precision"], scores["recall"], scores["AP"]) == pytest.approx((1, 1, 1))


def test_precision_counts_one_class_for_each_object_and_ap_ranks_both(photos):
    class Undecided(ColourFinder):
        def detect(self, images, at_least=0):
            for found in super().detect(images):
                box = found.boxes_xyxy[0].tolist()
                yield detections([("green", *box), ("red", *box)], (96, 64), [0.9, 0.8])

    scores = evaluate_model(Undecided(), dataset_of({"val": photos}, CLASSES))

    assert scores["per_class"]["red"] == pytest.approx(1)
    assert (scores["recall"], scores["classes"]["red"]["precision"]) == (0, None)


def test_it_says_how_often_the_model_fires_on_images_with_no_object(tmp_path, photos):
    painted([]).save(tmp_path / "black.png")
    empty = [new_sample(path, (96, 64), [], []) for path in [photos[0].path] + 3 * [tmp_path / "black.png"]]

    scores = evaluate_model(ColourFinder(), dataset_of({"val": photos + empty}, CLASSES))
    elsewhere = evaluate_model(ColourFinder(), dataset_of({"train": empty, "val": photos}, CLASSES))

    assert scores["empty_images"] == {"scored": 4, "with_detections": 1, "rate": 0.25, "in_dataset": 4}
    assert "fires on 1 of 4 images with no object (25%)" in score_table(scores)
    assert "Put some background images in this split" in score_table(elsewhere)


def test_a_fingerprint_follows_the_images_the_labels_and_the_splits(tmp_path, photos, undivided):
    relabelled = [photos[0].with_objects(photos[0].objects[1:]), *photos[1:]]
    others = [{"train": relabelled}, {"train": photos[1:]}, {"train": photos[1:], "val": photos[:1]}]

    assert fingerprint(written(tmp_path / "same", "coco", train=photos[::-1])) == fingerprint(undivided)
    prints = {fingerprint(written(tmp_path / str(n), **splits)) for n, splits in enumerate(others)}
    assert len(prints - {fingerprint(undivided)}) == 3
