"""Tiny models with random weights, on a few generated scenes whose names are hard to print."""

import json
import os
from dataclasses import replace
from functools import cache

import pytest
import torch

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.synthetic import SceneConfig, draw_scene
from teamdetr.detection.data.writers import write_dataset
from teamdetr.detection.models.presets import create_model
from teamdetr.detection.storage.model_folder import save_model
from tests.browser import browser, page  # noqa: F401
from tests.detection.tiny import shaken, tiny_model

_NANO = {"backbone.name": "test_resnet", "backbone.weights": "random", "width": 16, "num_queries": 12}


@pytest.fixture(scope="session")
def names():
    return ("<script>x()</script>", "$5 & $10", "_\"a\" 'b'", "猫とكلب", "{{ 7 * 7 }}")


@pytest.fixture(scope="session")
def file_stem():
    return "é猫 $x$ &amp;" + ("" if os.name == "nt" else ' <img src="x">')


@pytest.fixture(scope="session")
def data(tmp_path_factory, names, file_stem):
    folder, samples = tmp_path_factory.mktemp("scenes"), []
    for number in range(8):
        scene = draw_scene(SceneConfig(size=(96, 64), scale_range=(0.15, 0.6)), number)
        scene.image.save(path := folder / f"STEM {number}.png")
        samples.append(new_sample(path, scene.image.size, scene.boxes_xyxy, scene.labels))
    data = write_dataset(folder / "data", {"train": samples[:2], "val": samples[2:]}, names)
    for path in list(data.rglob("*.png")):  # afterwards, since the writer would make the names portable
        path.rename(path.with_name(path.name.replace("STEM", file_stem)))
    for path in data.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"STEM", json.dumps(file_stem)[1:-1].encode()))
    return data


@pytest.fixture(scope="session")
def make_model(tmp_path_factory, names):
    """Saves a model, and returns its folder. Its first class slot is unused, as COCO's is."""

    @cache
    def make(name, *, classes=names, team=True, threshold=0.0, overrides=(), **preprocessing):
        slots, folder = (None, *classes), tmp_path_factory.mktemp("models") / name
        torch.manual_seed(0)
        if name == "team-nano":
            model = create_model(name, len(slots), _NANO | dict(overrides), team=team)
            preprocessing = Preprocessing(mode="stretch", size=(64, 64), **preprocessing)
        else:
            model = tiny_model(name, len(slots), **dict(overrides))
            preprocessing = Preprocessing(short_side=64, **preprocessing)
        info = ModelInfo(name=name, classes=slots, category_ids=(None, *range(len(classes))))
        info = replace(info, columns=("masks",) if dict(overrides).get("masks") else ())
        save_model(folder, shaken(model), replace(info, preprocessing=preprocessing, threshold=threshold))
        return folder

    return make
