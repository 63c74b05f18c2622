import pytest
import timm
import torch
from safetensors.torch import save_file

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.backbones.dinov2 import NAMES, Dinov2
from teamdetr.detection.models.presets import create_model, outline, preset
from teamdetr.detection.storage.importers import open_model
from teamdetr.detection.storage.model_folder import save_model
from teamdetr.detection.training.planning import Parent, choose_model
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.settings import override, to_dict
from tests.detection.tiny import random_targets

OF_VERSION_0_1 = {"backbone": {"name": NAMES[0]}, "width": 128, "decoder_layers": 3}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """With the package's weights, and a random DINOv2 in place of the download."""
    file = tmp_path_factory.mktemp("dinov2") / "model.safetensors"
    save_file(timm.create_model(NAMES[0], num_classes=0).state_dict(), file)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dinov2, "_weights_file", lambda _: file)
        return create_model("team-small", 2, {"backbone.frozen_blocks": 10, "num_queries": 10})


@pytest.mark.parametrize("name", ["team-pico", "team-nano", "team-small"])
def test_each_compact_preset_has_a_pretrained_head(name):
    assert preset(name).head_file.is_file()


def test_the_head_is_loaded_and_reads_dinov2(small):
    assert small.decoder.layers[0].steps.weight.any()  # a new one is all zeros
    assert small.standardise[1].mean[:768].all()


@torch.no_grad()
@pytest.mark.parametrize("size", [(64, 96), (72, 100)])
def test_each_map_ends_with_team_picos(small, size):
    pixels = torch.randn(1, 3, *size)
    of_pico = create_model("team-pico", 1).backbone(pixels)
    for own, wanted, channels in zip(small.backbone(pixels), of_pico, small.backbone.channels, strict=True):
        assert own.shape[1] == channels
        torch.testing.assert_close(own[:, -wanted.shape[1] :], wanted)


@torch.no_grad()
def test_dinov2_sees_a_large_image_at_a_bounded_size(small):
    tokens = []
    with small.backbone.body.blocks[0].register_forward_pre_hook(lambda _, given: tokens.append(given[0])):
        maps = small.backbone(torch.zeros(1, 3, 480, 640))
    assert maps[2].shape[2:] == (30, 40)
    assert tokens[0].shape[1] < 450


@torch.no_grad()
def test_bfloat16_stays_near_float32(small):
    pixels = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        rounded = small.backbone(pixels)[2][:, :768]
    assert torch.cosine_similarity(rounded.float(), small.backbone(pixels)[2][:, :768]).min() > 0.99


def test_only_the_later_blocks_learn(small):
    targets = random_targets((2,), 2)
    small.train().loss(small(torch.randn(1, 3, 64, 64), None, targets), targets)["loss"].backward()
    body = small.backbone.body
    learning = [block.mlp.fc1.weight.grad is not None for block in body.blocks]
    assert learning == [False] * 10 + [True] * 2
    assert body.pos_embed.grad is None


def test_a_saved_model_is_fine_tuned_as_one_with_a_pretrained_head(small, tmp_path):
    seen = Preprocessing(mode="stretch", size=(64, 64))
    info = ModelInfo(name="team-small", classes=("a", "b"), category_ids=(1, 2), preprocessing=seen)
    save_model(tmp_path, small, info)
    assert open_model(tmp_path)[0].config.head_file == preset("team-small").head_file


def test_a_model_or_a_run_of_the_former_design_keeps_its_shape():
    former = override(preset("team-small"), OF_VERSION_0_1)
    assert type(outline(former).backbone) is Dinov2
    resumed = DetectionSettings(model="team-small", architecture=to_dict(former))
    assert choose_model(resumed, None).config == former

    info = ModelInfo(name="team-small", classes=("a",), category_ids=(1,), preprocessing=Preprocessing())
    parent = Parent(outline(former), info, "earlier")
    assert choose_model(DetectionSettings(model="team-small"), parent).config == former
