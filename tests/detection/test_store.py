import json
import shutil
from pathlib import Path

import pytest
import torch

from teamdetr.detection.storage.model_folder import ModelInfo, Preprocessing, load_model, save_model
from teamdetr.errors import InputError
from tests.detection.tiny import shaken, tiny_model

INFO = ModelInfo(
    name="team-dn-detr-r50",
    classes=("none", None, "猫 <b>"),
    category_ids=(4, None, 2**40),
    preprocessing=Preprocessing(mode="stretch", size=(64, 96)),
    threshold=0.37,
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model = shaken(tiny_model(INFO.name, **{"team.cuts": [0.3], "team.shares": [0.5, 0.5]})).eval()
    save_model(folder, model, INFO)
    return folder, model


def test_a_moved_folder_gives_the_same_model_and_draws_no_random_number(saved, tmp_path):
    pixels, state = torch.randn(1, 3, 64, 96), torch.get_rng_state()
    model, info = load_model(shutil.copytree(saved[0], tmp_path / "moved"))
    assert (info, model.config) == (INFO, saved[1].config)
    assert torch.equal(model(pixels).logits, saved[1](pixels).logits)
    assert torch.equal(torch.get_rng_state(), state)


def test_format_version_1_still_loads(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "fixtures" / "model-v1.zip", tmp_path)
    model, info = load_model(tmp_path)
    assert (info.classes, model.teams.sizes) == (("cat", None), (3, 1, 1))
    boxes = model(torch.linspace(-2, 2, 3 * 64 * 64).view(1, 3, 64, 64)).boxes[0]
    wanted = torch.tensor(json.loads((tmp_path / "boxes.json").read_text()))
    torch.testing.assert_close(boxes, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=2), "Upgrade teamdetr"),
        (lambda c: c.update(architecture="future"), "Upgrade teamdetr"),
        (lambda c: c.pop("format"), "does not describe"),
        (lambda c: c.pop("classes"), "damaged"),
        (lambda c: c.update(classes=["a"], category_ids=[1]), "1 classes for 3"),
        (lambda c: c["model"].update(width="wide"), "model.width"),
        (lambda c: c["model"].update(width=2**20), "the model needs"),
        (lambda c: c["model"].update(encoder_layers=10**9), "at most 100"),
        (lambda c: c["model"].update(num_queries=10**7), "at most 20,000"),
        (lambda c: c["model"].update(decoder_layers=1), "no place for"),
    ],
)
def test_a_damaged_or_newer_description_is_refused(saved, tmp_path, change, message):
    folder = shutil.copytree(saved[0], tmp_path / "model")
    description = json.loads((folder / "config.json").read_bytes())
    change(description)
    (folder / "config.json").write_text(json.dumps(description))
    with pytest.raises(InputError, match=message):
        load_model(folder)


def test_weights_that_are_cut_short_or_missing_are_refused(saved, tmp_path):
    weights = shutil.copytree(saved[0], tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        load_model(weights.parent)
    weights.unlink()
    with pytest.raises(InputError, match="no such file"):
        load_model(weights.parent)
