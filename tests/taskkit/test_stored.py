"""The archive holds a tiny model of each kind, with generated weights, as format version 1 stored them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from teamdetr.captioning import Captioner
from teamdetr.errors import InputError
from teamdetr.pointclouds import PointClassifier
from teamdetr.translation import Translator


@pytest.fixture
def models(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("models-v1.zip"), tmp_path)
    return tmp_path


def outputs(models):
    cloud = np.sin(np.arange(90.0) ** 2).reshape(30, 3)
    image = (np.arange(64 * 64 * 3).reshape(64, 64, 3) % 251).astype(np.uint8)
    translators = {name: Translator.load(models / name) for name in ("transformer", "lstm-attention")}
    return {
        **{name: model.align("a red dog", "ein Hund").weights.ravel() for name, model in translators.items()},
        "caption": Captioner.load(models / "caption").caption(image).attention[0].ravel(),
        "points": list(PointClassifier.load(models / "points").classify(cloud).probabilities.values()),
    }


def test_models_of_format_1_give_what_they_gave_when_stored(models):
    expected = json.loads((models / "outputs.json").read_text())
    for name, values in outputs(models).items():
        assert list(values) == pytest.approx(expected[name], abs=1e-4), name


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda x: x.replace(b'"format_version": 1', b'"format_version": 2'), "version 2"),
        ("config.json", lambda x: x.replace(b'"translate"', b'"points"'), "does not describe a model of"),
        ("config.json", lambda x: x.replace(b'"width"', b'"widht"'), "config.json.*widht"),
        ("config.json", lambda x: x.replace(b'"layers": 1', b'"layers": 2'), "from another model"),
        ("model.safetensors", lambda x: x[:-9], "model.safetensors: .*damaged"),
        ("vocabulary.model", lambda x: x[:50], "vocabulary.model: .*damaged"),
        ("vocabulary.model", lambda x: b"", "vocabulary.model: .*damaged"),
    ],
)
def test_a_damaged_model_is_refused_by_name(models, file, change, message):
    path = models / "transformer" / file
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        Translator.load(path.parent)


def test_a_captioner_of_format_1_that_names_its_decoding_opens_and_is_saved_as_format_2(models):
    file = models / "caption" / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"decoding": 2}))
    Captioner.load(file.parent).save(file.parent)
    stored = json.loads(file.read_text())
    assert stored["format_version"] == 2 and "decoding" not in stored
    expected = json.loads((models / "outputs.json").read_text())["caption"]
    assert list(outputs(models)["caption"]) == pytest.approx(expected, abs=1e-4)


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no model"):
        PointClassifier.load(tmp_path)
