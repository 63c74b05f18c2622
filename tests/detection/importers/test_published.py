import argparse
import fractions
import json

import huggingface_hub
import pytest
import torch
from torch import nn
from torchvision.models import resnet18

from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.importers.class_names import COCO_CLASSES
from teamdetr.detection.storage.importers.published import _team_settings
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.errors import InputError
from tests.detection.tiny import info_for, tiny_model


@pytest.fixture(scope="module")
def small_detr():
    """A state dict in DETR's layout, which is that of PyTorch's own Transformer and torchvision's ResNet."""
    torch.manual_seed(0)
    transformer, body = nn.Transformer(16, 2, 1, 2, 24, batch_first=True), resnet18()
    transformer.encoder.norm = body.fc = None
    parts = {
        "transformer": transformer,
        "backbone": nn.ModuleList([nn.ModuleDict({"body": body})]),
        "input_proj": nn.Conv2d(512, 16, 1),
        "query_embed": nn.Embedding(5, 16),
        "class_embed": nn.Linear(16, 4),
        "bbox_embed": nn.ModuleDict({"layers": nn.ModuleList(nn.Linear(16, n) for n in (16, 16, 4))}),
    }
    return nn.ModuleDict(parts).state_dict()


def saved(content, folder):
    torch.save(content, folder / "checkpoint.pth")
    return folder / "checkpoint.pth"


def test_import_writes_a_folder_with_the_checkpoints_shape_and_the_given_names(small_detr, tmp_path, run_cli):
    path = saved({"model": small_detr, "args": argparse.Namespace(nheads=2), "epoch": 3}, tmp_path)
    names, out = tmp_path / "names.txt", tmp_path / "out"
    names.write_text("cat\n")
    assert "has 3 class slots" in run_cli("import", path, "--out", out, "--classes", names)[2]
    names.write_text("-\ncat\ntraffic light\n")
    assert run_cli("import", path, "--out", out, "--classes", names)[0] == 0

    model, info = open_model(out)
    assert (info.name, info.classes) == ("detr-r18", (None, "cat", "traffic light"))
    assert (model.config.heads, model.config.decoder_layers, model.config.num_queries) == (2, 2, 5)
    stacked = small_detr["transformer.decoder.layers.1.multihead_attn.in_proj_weight"]
    assert torch.equal(model.decoder.layers[1].cross_attention.key.weight, stacked[16:32])
    status, _, error = run_cli("import", path, "--out", out)
    assert (status, "not an empty folder" in error) == (2, True)


def test_a_bare_state_dict_loads_with_a_warning(small_detr, tmp_path, messages):
    model, _ = open_model(saved({f"module.{key}": value for key, value in small_detr.items()}, tmp_path))
    assert torch.equal(model.decoder.queries, small_detr["query_embed.weight"])
    assert "settings are assumed" in messages.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"class_embed.bias": torch.zeros(9)}, "has shape"),
        ({"extra.weight": torch.zeros(1)}, "no place for 'extra.weight'"),
        ({"class_embed.1.bias": torch.zeros(4)}, "separate head"),
    ],
)
def test_nothing_is_loaded_in_part(small_detr, tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        open_model(saved(small_detr | change, tmp_path))


@pytest.mark.parametrize(
    ("keys", "options", "message"),
    [
        (["fc.weight"], {}, "no known family"),
        (["transformer.level_embed", "transformer.enc_output.weight"], {}, "two-stage"),
        (["refpoint_embed.weight", "transformer.patterns.weight"], {}, "pattern embeddings"),
        (["transformer.level_embed", "refpoint_embed.weight"], {}, "deformable form"),
        (["transformer.level_embed", "transformer.refpoint_embed.weight"], {}, "scales other than 4"),
        (["backbone.0.patch_embed.proj.weight"], {}, "Swin"),
        (["mask_head.lay1.weight"], {}, "mask head"),
        (["transformer.encoder.norm.weight"], {}, "pre_norm"),
        (["backbone.1.row_embed.weight"], {}, "learned image positions"),
        (["transformer.pattern.weight"], {"dilation": True}, "DC5"),
        (["refpoint_embed.weight"], {"pe_temperatureH": 20, "pe_temperatureW": 5}, "temperatures"),
        (["refpoint_embed.weight"], {}, "not a ResNet"),
        (["refpoint_embed.weight", "transformer.tgt_mask"], {}, "consecutive teams"),
    ],
)
def test_unsupported_variants_are_refused_by_name(tmp_path, keys, options, message):
    content = {"model": {key: torch.zeros(5, 4) for key in keys}, "args": argparse.Namespace(**options)}
    with pytest.raises(InputError, match=message):
        open_model(saved(content, tmp_path))


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("kept", [0, 0.02, 0.5, 0.99])
def test_a_checkpoint_that_is_cut_short_is_refused(tmp_path, is_zip, kept):
    path = tmp_path / "checkpoint.pth"
    torch.save({"model": {"a": torch.zeros(2000)}}, path, _use_new_zipfile_serialization=is_zip)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match="cut short"):
        open_model(path)


def test_other_pickled_objects_are_named_and_refused(tmp_path, run_cli):
    path = saved({"model": {"a": torch.zeros(1)}, "args": fractions.Fraction(1, 2)}, tmp_path)
    status, _, error = run_cli("import", path, "--out", tmp_path / "out")
    assert (status, "holds a pickled fractions.Fraction" in error) == (2, True)
    assert not (tmp_path / "out").exists()
    with pytest.raises(InputError, match="no state dict"):
        open_model(saved([1, 2], tmp_path))


@pytest.mark.parametrize(
    ("anchors", "options", "storage"),
    [
        (torch.linspace(-2, 2, 80), {}, "logit"),
        (torch.linspace(-0.02, 1.02, 80), {}, "box"),
        (torch.linspace(0, 1, 80), {"q_splits": None}, "box"),
        (torch.linspace(0, 1, 80), {"nheads": 8}, "logit"),
    ],
)
def test_how_anchors_are_stored_is_recognised(anchors, options, storage):
    assert _team_settings(None, options, anchors.view(20, 4), "file")["anchor_storage"] == storage


def test_team_sizes_come_from_the_mask():
    teams = torch.tensor([0] * 5 + [1] * 10 + [2] * 5)
    assert _team_settings(teams[:, None] != teams, {}, torch.rand(20, 4), "file")["team.shares"] == [
        0.25,
        0.5,
        0.25,
    ]


def test_coco_names_are_those_of_its_annotations(shared):
    text = (shared / "data/coco_val2017_subset/annotations/instances_val2017.json").read_bytes()
    names = {category["id"]: category["name"] for category in json.loads(text)["categories"]}
    assert tuple(names.get(slot) for slot in range(91)) == COCO_CLASSES


def test_a_run_its_files_and_a_hub_name_open_the_same_model(tmp_path, monkeypatch):
    model, folder = tiny_model("dab-detr-r50", 1), tmp_path / "run" / "model"
    save_model(folder, model, info_for("cat"))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda _, filename: str(folder / filename))
    for source in (folder.parent, folder, folder / "model.safetensors", "stand-in/cats"):
        assert torch.equal(open_model(source)[0].get_anchors(), model.get_anchors())


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *((name, "no such file") for name in ("absent", "runs/absent", "here/absent", "a/b.pth", "a/b/c")),
        ("here", "holds no model"),
        ("team-dab-detr-r50", "no trained weights"),
    ],
)
def test_a_missing_path_is_refused_without_asking_the_hub(name, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *_: pytest.fail("asked the hub"))
    with pytest.raises(InputError, match=message):
        open_model(name)
