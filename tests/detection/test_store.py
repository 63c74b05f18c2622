import json
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image

from teamdetr import files
from teamdetr.detection.core.provenance import Provenance
from teamdetr.detection.storage.importers.opening import open_folder
from teamdetr.detection.storage.kinds import resolve
from teamdetr.detection.storage.model_folder import FORMAT, ModelInfo, Preprocessing, save_model
from teamdetr.errors import InputError
from teamdetr.settings import override
from tests.detection.tiny import shaken, tiny_model

INFO = ModelInfo(
    name="team-dn-detr-r50",
    classes=("none", None, "猫 <b>"),
    category_ids=(4, None, 2**40),
    preprocessing=Preprocessing(mode="stretch", size=(64, 96)),
    threshold=0.37,
    class_iou=1.0,
    provenance=Provenance(data="pets", scores={"AP": 0.5, "APs": None}, images=("0123456789abcdef",)),
)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model = shaken(tiny_model(INFO.name, **{"team.cuts": [0.3], "team.shares": [0.5, 0.5]})).eval()
    save_model(folder, model, INFO)
    return folder, model


def test_a_moved_folder_gives_the_same_model_and_draws_no_random_number(saved, tmp_path):
    pixels, state = torch.randn(1, 3, 64, 96), torch.get_rng_state()
    model, info = open_folder(shutil.copytree(saved[0], tmp_path / "moved"))
    assert (info, model.config) == (INFO, saved[1].config)
    assert torch.equal(model(pixels).logits, saved[1](pixels).logits)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("mode", "decoding", "wanted"),
    [("stretch", {}, [0, 65535]), ("stretch", {"decoding": 2}, None), ("resize", {"decoding": 1}, None)],
    ids=["trained under the first rule", "under the second", "imported"],
)
def test_version_1_is_migrated(mode, decoding, wanted):
    stored = {"masks": True, "model": {"rehearsals": 5}, "preprocessing": {"mode": mode, **decoding}}
    fields = FORMAT.read({**FORMAT.marks, "format_version": 1, **stored}, "config.json")
    assert fields["preprocessing"].pop("intensity_range", None) == wanted
    assert fields == {
        "columns": ["masks"],
        "model": {"denoising_queries": 5},
        "preprocessing": {"mode": mode},
    }


def test_a_saved_model_holds_no_path_and_its_card_runs(tmp_path, capsys):
    model = tiny_model(INFO.name)
    model.config = override(model.config, {"backbone.weights": str(tmp_path / "private" / "mine.pth")})
    save_model(tmp_path / "model", model, INFO)
    assert "private" not in (tmp_path / "model" / "config.json").read_text(encoding="utf-8")
    Image.new("RGB", (8, 8)).save(tmp_path / "photo.jpg")
    example = (
        (tmp_path / "model" / "README.md").read_text(encoding="utf-8").split("```")[1].removeprefix("python")
    )
    for name, path in (("MODEL", tmp_path / "model"), ("photo.jpg", tmp_path / "photo.jpg")):
        example = example.replace(f'"{name}"', repr(str(path)))
    exec(example, {})
    assert capsys.readouterr().out.startswith("[")


def test_each_kind_of_model_is_told_apart(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in (
        "r/config.yaml",
        "r/model/config.json",
        "r/a.onnx",
        "a.pth",
        "a.json",
        "w/tokenizer_config.json",
    ):
        files.write_text(Path(name), "[]")
    files.write_json(Path("w/config.json"), {"model_type": "owlvit"})
    kinds = {
        "r": ("run", "r"),
        "r/model/config.json": ("folder", "r"),
        "r/a.onnx": ("export", "a.onnx"),
        str(tmp_path / "a.pth"): ("checkpoint", "a.pth"),
        "a.json": ("results", "a.json"),
        "w": ("words", "w"),
        "google/owlv2-base": ("words", "google/owlv2-base"),
        "facebook/detr": ("hub", "facebook/detr"),
    }
    assert {given: (resolve(given).kind.name, resolve(given).name) for given in kinds} == kinds
    assert resolve("r/a.onnx").run == tmp_path.resolve() / "r"
    for wrong, message in {
        "r/absent": "no such",
        "x" * 5000: "no such",
        "team-nano": "architecture",
        3: "got int",
    }.items():
        with pytest.raises(InputError, match=message):
            resolve(wrong)


@pytest.mark.parametrize("version", [1, 2])
def test_each_format_version_still_loads(tmp_path, version):
    fixtures = Path(__file__).parent / "fixtures"
    shutil.unpack_archive(fixtures / "model-v1.zip", tmp_path)
    if version == 2:  # the weights are stored as before
        shutil.copyfile(fixtures / "model-v2.json", tmp_path / "config.json")
    model, info = open_folder(tmp_path)
    assert (info.classes, model.teams.sizes) == (("cat", None), (3, 1, 1))
    boxes = model(torch.linspace(-2, 2, 3 * 64 * 64).view(1, 3, 64, 64)).boxes[0]
    wanted = torch.tensor(json.loads((tmp_path / "boxes.json").read_text()))
    torch.testing.assert_close(boxes, wanted, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: c.update(format_version=3), "Upgrade teamdetr"),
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
        open_folder(folder)


def test_weights_that_are_cut_short_or_missing_are_refused(saved, tmp_path):
    weights = shutil.copytree(saved[0], tmp_path / "model") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(InputError, match="cut short"):
        open_folder(weights.parent)
    weights.unlink()
    with pytest.raises(InputError, match="no such file"):
        open_folder(weights.parent)
