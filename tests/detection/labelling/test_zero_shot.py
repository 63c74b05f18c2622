"""OWL against transformers' own pipeline, and what is made of its boxes."""

import shutil

import numpy as np
import pytest
import torch

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.labelling import examples, published
from teamdetr.detection.labelling.owl import Owl
from teamdetr.detection.labelling.pipeline import label
from teamdetr.detection.labelling.words import parse_words
from teamdetr.detection.labelling.zero_shot import single_objects, sure_enough
from teamdetr.errors import InputError
from teamdetr.imaging.images import load_image
from tests.detection.data.builders import put
from tests.detection.labelling.teachers import ColourOwl, labels_in, paint, save_tiny_owl
from tests.detection.predicting.stand_ins import detections, noise, rows_of


@pytest.mark.parametrize("kind", ["OwlViT", "Owlv2"])
@pytest.mark.parametrize(("bfloat16", "error"), [(False, 1e-4), (True, 0.02)])
def test_scores_and_boxes_are_those_of_transformers(tmp_path, monkeypatch, kind, bfloat16, error):
    monkeypatch.setattr(f"{Owl.__module__}.has_fast_bfloat16", lambda: bfloat16)
    model, processor = save_tiny_owl(tmp_path / "owl", kind)
    image, texts = noise((90, 60)), ["cat", "a big dog"]
    with torch.no_grad():
        outputs = model(**processor(text=[texts], images=image, return_tensors="pt"))
    (expected,) = processor.image_processor.post_process_object_detection(outputs, -1, [(60, 90)])

    owl = Owl(str(tmp_path / "owl"), "cpu")
    patches = owl.patches(image)
    logits = (patches.embeddings @ owl.queries(texts).T + patches.shifts) * patches.scales
    torch.testing.assert_close(logits, outputs.logits[0], atol=error, rtol=0)
    inside = expected["boxes"].clamp(min=0).minimum(torch.tensor([90, 60] * 2))
    torch.testing.assert_close(patches.boxes_xyxy, inside, atol=10 * error, rtol=0)
    with pytest.raises(InputError, match="too long"):
        owl.queries(["cat", "a very long description of a dog"])


def test_an_interrupted_download_is_completed_and_never_used(tmp_path, monkeypatch):
    save_tiny_owl(tmp_path / "hub", "OwlViT")
    (tmp_path / "hub/tokenizer.json").unlink()
    repository = tmp_path / "cache/models--some--owlvit"
    snapshot = shutil.copytree(tmp_path / "hub", repository / "snapshots" / ("0" * 40))
    put(repository / "refs/main", "0" * 40)
    put(repository / ".no_exist" / ("0" * 40) / "special_tokens_map.json", "")
    for name in ("vocab.json", "merges.txt"):
        (snapshot / name).unlink()
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)

    with pytest.raises(InputError, match=r"vocab\.json could not be downloaded"):
        Owl("some/owlvit", "cpu")
    with pytest.raises(InputError, match="vocabulary"):
        Owl(snapshot, "cpu")
    monkeypatch.setattr(published, "fetch", lambda _, name: shutil.copy(tmp_path / "hub" / name, snapshot))
    queries = Owl("some/owlvit", "cpu").queries(["cat", "dog"])
    torch.testing.assert_close(queries, Owl(tmp_path / "hub", "cpu").queries(["cat", "dog"]))
    assert not torch.allclose(*queries)


def test_what_is_no_owl_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    with pytest.raises(InputError, match="is a bert model"):
        Owl(str(tmp_path))


@pytest.mark.parametrize(
    "words",
    [
        " cat,pothole | hole in the road, RBC = red cell|erythrocyte,",
        ["cat", "pothole|hole in the road", "RBC=red cell", "RBC=erythrocyte"],
        {"cat": "cat", "pothole": ["pothole", "hole in the road"], "RBC": ("red cell", "erythrocyte")},
    ],
)
def test_a_class_may_have_several_phrases(words):
    expected = {
        "cat": ["cat"],
        "pothole": ["pothole", "hole in the road"],
        "RBC": ["red cell", "erythrocyte"],
    }
    assert parse_words(words) == expected


def test_groups_scenes_and_parts_go_and_a_calf_before_its_mother_stays():
    kept = {
        ("cow", 0, 0, 30, 30): 0.5,
        ("cow", 32, 0, 60, 30): 0.5,
        ("cow", 0, 50, 60, 100): 0.8,
        ("cow", 5, 70, 25, 100): 0.6,  # the calf
        ("bell", 40, 60, 45, 65): 0.1,
    }
    gone = {("cow", 0, 0, 60, 30): 0.6, ("cow", 40, 55, 58, 70): 0.2, ("bell", 0, 0, 100, 100): 0.15}
    found = detections(list(kept | gone), (100, 100), list((kept | gone).values()))
    assert rows_of(single_objects(found)) == sorted(kept)


@pytest.mark.parametrize("level", [0.8, 0.05])
def test_thresholds_follow_the_scores_and_leave_empty_images_and_absent_classes_alone(level):
    rows = [("cat", 0, 0, 9, 9), ("cat", 20, 0, 29, 9), ("cat", 40, 0, 49, 9), ("yeti", 60, 0, 69, 9)]
    usual = detections(rows, (96, 64), np.multiply(level, [1, 0.8, 0.2, 0.03]))
    empty = detections(rows, (96, 64), np.multiply(level, [0.1, 0.05, 0.05, 0.04]))
    kept = sure_enough([usual] * 4 + [empty], ["cat", "yeti"])
    assert [rows_of(found) for found in kept] == [rows[:2]] * 4 + [[]]


def test_examples_teach_how_loosely_boxes_are_drawn_and_rare_classes_survive_the_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(examples, "_MOST_EXAMPLES", 9)
    truth = paint(tmp_path, range(20), ["red"]) | paint(tmp_path, [20], ["blue"])
    loose = [
        new_sample(tmp_path / file, (96, 64), np.add(box, [-2, -2, 0, 0]), [name == "blue"])
        for file, ((name, *box),) in truth.items()
    ]
    predictor = examples.ExamplesPredictor(ColourOwl(), loose, ["a", "b", "unseen"])
    paint(tmp_path, [40])
    (found,) = predictor.detect([load_image(tmp_path / "40.png")])
    assert found.labels[:2].tolist() == ["a", "b"] and "unseen" not in found.labels
    assert found.boxes_xyxy[0].tolist() == pytest.approx([42, 2, 70, 20], abs=1.1)


def test_examples_that_cannot_confirm_each_other_still_give_labels(tmp_path, messages):
    truth = paint(tmp_path, [0], ["red"]) | paint(tmp_path, [1], ["blue"])
    samples = [
        new_sample(tmp_path / f, (96, 64), rows[0][1:], [k]) for k, (f, rows) in enumerate(truth.items())
    ]
    predictor = examples.ExamplesPredictor(ColourOwl(), samples, ["a", "b"])
    (found,) = predictor.detect([load_image(tmp_path / "1.png")])
    assert "many wrong labels" in messages.text
    assert found.labels[0] == "b"


@pytest.mark.slow
def test_the_published_model_finds_elephants(shared, tmp_path):
    images = sorted((shared / "suite/elephants/valid/images").iterdir())[:4]
    found = labels_in(label(images, tmp_path / "data", classes="elephant,bicycle", masks=True))
    assert all(rows and {row[0] for row in rows} == {"elephant"} for rows in found.values())
