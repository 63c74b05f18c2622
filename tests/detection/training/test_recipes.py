from pathlib import Path

import pytest
import torch

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.models.base import DataFacts
from teamdetr.detection.models.presets import preset
from teamdetr.detection.training import recipes
from teamdetr.detection.training.planning import choose_model
from teamdetr.detection.training.recipes import default_recipe, paper_recipe
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.settings import build


def facts(size=(1200, 900), side=200, objects=3, images=200, validation_images=50):
    sample = new_sample(Path("a.jpg"), size, [[0, 0, side, side]] * objects, [0] * objects)
    return DataFacts.of([sample.objects] * images, validation_images)


def recipe(data, model="team-nano", device="cpu", **asked):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "get_num_threads", lambda: 2)
        return default_recipe(build(DetectionSettings, asked), preset(model), data, torch.device(device))


def area(data, minutes):
    height, width = recipe(data, train={"minutes": minutes})["image_size"]
    return height * width


def test_smaller_objects_and_more_time_get_larger_images():
    assert area(facts(side=200), 5) < area(facts(side=30), 5) < area(facts(side=30), 60)


def test_a_long_run_enlarges_objects_that_are_already_large_enough_for_a_short_one():
    data = facts(size=(1000, 1000), side=62.5)  # 22 pixels at a side of 352
    assert recipe(data, train={"minutes": 5})["image_size"] == (352, 352)
    assert recipe(data, train={"minutes": 30})["image_size"] == (448, 448)


def test_small_images_are_not_enlarged():
    assert recipe(facts(size=(160, 160), side=8), train={"minutes": 60})["image_size"] == (160, 160)


def test_a_given_size_is_the_long_side_of_the_datas_shape():
    assert recipe(facts(size=(500, 1000)), image_size=320)["image_size"] == (320, 160)


def test_the_backbone_thaws_only_when_there_is_time():
    assert recipe(facts(), image_size=640, train={"minutes": 1})["thaw"] == 1
    assert recipe(facts(), train={"minutes": 5})["thaw"] < 1
    assert recipe(facts(), "team-small", train={"minutes": 5})["thaw"] < 1


@pytest.mark.parametrize(
    ("asked", "on_cpu", "name"),
    [
        ({}, True, "team-pico"),
        ({"architecture": {"num_queries": 50}}, True, "team-pico"),
        ({"train": {"minutes": 29}}, True, "team-pico"),
        ({"train": {"epochs": 300}}, True, "team-pico"),
        ({"train": {"minutes": 30}}, True, "team-small"),
        ({"train": {"minutes": 30}, "model": "team-pico"}, True, "team-pico"),
        ({"train": {"minutes": 30}, "architecture": {"masks": True}}, True, "team-nano"),
        ({}, False, "team-small"),
        ({"architecture": {"backbone": {"name": "resnet18"}}}, False, "team-nano"),
        ({"architecture": {"masks": True}}, True, "team-nano"),
        ({"architecture": {"backbone": {"name": "resnet18"}}}, True, "team-nano"),
        ({"model": "team-small"}, True, "team-small"),
    ],
)
def test_the_model_suits_the_time_the_device_and_the_settings_unless_one_is_named(asked, on_cpu, name):
    assert choose_model(build(DetectionSettings, asked), None, on_cpu).name == name


def test_only_a_cpu_spares_parts_of_the_backbone():
    assert recipe(facts())["architecture"]["backbone"]["frozen_depthwise"]
    assert "architecture" not in recipe(facts(), device="cuda")


@pytest.mark.parametrize(
    ("is_fast", "length", "precision"),
    [(True, "minutes", "bfloat16"), (True, "epochs", None), (False, "minutes", None)],
)
def test_bfloat16_is_for_timed_runs_on_processors_that_have_it(is_fast, length, precision, monkeypatch):
    monkeypatch.setattr(recipes, "has_fast_bfloat16", lambda: is_fast)
    assert recipe(facts(), train={length: 5})["train"].get("precision") == precision


def test_a_run_that_sees_its_images_more_often_keeps_strong_augmentation_for_longer():
    few, many = (recipe(facts(images=count), train={"minutes": 5})["augment"] for count in (25, 500))
    assert 0 < few["mild"] < many["mild"] < 1


@pytest.mark.parametrize(("side", "batch_size"), [(384, 8), (544, 4), (960, 2)])
def test_large_images_come_in_smaller_batches_on_a_cpu(side, batch_size):
    asked = {"image_size": [side, side], "train": {"minutes": 60}}
    assert recipe(facts(), **asked)["train"]["batch_size"] == batch_size
    assert recipe(facts(), device="cuda", **asked)["train"]["batch_size"] == 16


def test_a_run_with_no_length_gets_one_that_grows_with_the_data():
    assert recipe(facts(images=200))["train"]["minutes"] < recipe(facts(images=5000))["train"]["minutes"]
    assert recipe(facts(), device="cuda")["train"]["epochs"] >= 12


def test_a_large_validation_split_is_sampled_to_fit_the_time():
    assert recipe(facts(validation_images=5000), train={"minutes": 5})["validation_images"] < 1000
    assert recipe(facts(validation_images=5000), train={"epochs": 5}).get("validation_images") is None


def test_crowded_images_get_more_queries_than_objects():
    assert preset("team-nano").fitted(facts(objects=150), fit_scales=True).num_queries > 150


def test_the_papers_models_keep_their_queries_and_their_teams_are_fitted_unless_chosen():
    published = preset("team-dab-detr-r50")
    assert published.fitted(facts(), fit_scales=True).team.scale_cuts != (0.2, 0.4)
    fitted = published.fitted(facts(), fit_scales=False)
    assert (fitted.num_queries, fitted.team.scale_cuts) == (300, (0.2, 0.4))
    assert fitted.team.shares == published.team.shares
    assert fitted.team.tau < 50


@pytest.mark.parametrize(("epochs", "drop"), [(12, 8), (50, 40)])
def test_the_papers_rate_drops_at_the_published_epoch(epochs, drop):
    asked = build(DetectionSettings, {"train": {"epochs": epochs}})
    assert paper_recipe(asked, preset("dab-detr-r50"))["train"]["decay_start"] * epochs == pytest.approx(drop)
