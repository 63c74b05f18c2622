import huggingface_hub
import pytest
import timm
import torch
from safetensors.torch import save_file

from teamdetr.detection.models.backbones.backbone import Backbone, BackboneConfig
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import DownloadError


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
@torch.no_grad()
def test_weights_from_a_file_give_timms_features_even_in_training_mode(name, tmp_path):
    original = timm.create_model(name)
    original(torch.randn(2, 3, 64, 64))  # moves the norms' statistics
    save_file(original.state_dict(), tmp_path / "weights.safetensors")
    backbone = Backbone(BackboneConfig(name=name, weights=str(tmp_path / "weights.safetensors")), [16, 32])
    backbone.load_pretrained()
    pixels = torch.randn(2, 3, 64, 64)
    wanted = original.eval().forward_intermediates(pixels, indices=2, intermediates_only=True)
    torch.testing.assert_close(backbone.train()(pixels), wanted, atol=1e-4, rtol=1e-4)

    with pytest.raises(InputError, match="not weights of a resnet18"):
        Backbone(BackboneConfig(name="resnet18", weights=backbone.config.weights), [32]).load_pretrained()


@pytest.mark.parametrize(
    ("stride", "trained"),
    [(0, {"conv1", "bn1", "layer1", "layer2", "layer3"}), (4, {"layer2", "layer3"}), (32, set())],
)
def test_layers_up_to_the_frozen_stride_are_not_trained(stride, trained):
    backbone = Backbone(BackboneConfig(name="test_resnet", norms="trainable", frozen_stride=stride), [16])
    assert {key.split(".")[0] for key, p in backbone.body.named_parameters() if p.requires_grad} == trained


def test_a_failed_download_says_what_to_set(monkeypatch):
    def offline(*_):
        raise OSError("no network")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(DownloadError, match=r"timm/test_resnet\.absent.*backbone\.weights"):
        Backbone(BackboneConfig(name="test_resnet", weights="absent"), [32]).load_pretrained()


@pytest.mark.parametrize(
    ("name", "message"), [("resnet49", "no backbone"), ("hf-hub:someone/network", "no backbone")]
)
def test_unusable_backbones_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        Backbone(BackboneConfig(name=name), [32])


@pytest.mark.parametrize(
    "name", ["test_vit", "test_efficientnet", "test_mambaout", "swin_tiny_patch4_window7_224"]
)
@torch.no_grad()
def test_any_kind_of_network_gives_channels_first_maps_at_the_strides_asked_for(name):
    backbone = Backbone(BackboneConfig(name=name), [4, 8, 16, 32]).eval()
    shapes = [tuple(level.shape) for level in backbone(torch.randn(1, 3, 64, 96))]
    assert shapes == [
        (1, c, 64 // s, 96 // s) for c, s in zip(backbone.channels, backbone.strides, strict=True)
    ]
    assert backbone.is_transformer == (name.startswith(("test_vit", "swin")))


@pytest.mark.parametrize("name", ["efficientnet_b0", "mobilenetv3_small_100", "mobilenetv2_050"])
@torch.no_grad()
def test_the_fast_way_through_mobile_networks_gives_timms_features(name):
    backbone, pixels = Backbone(BackboneConfig(name=name), [4, 8, 32]).eval(), torch.randn(2, 3, 64, 72)
    torch.testing.assert_close(backbone(pixels), backbone.body(pixels), atol=1e-4, rtol=1e-3)


@torch.no_grad()
def test_without_a_private_name_of_torch_the_plain_way_is_taken(monkeypatch):
    backbone, pixels = Backbone(BackboneConfig(name="resnet18"), [32]).eval(), torch.randn(1, 3, 64, 64)
    wanted = backbone(pixels)
    monkeypatch.delattr(torch._C, "_len_torch_dispatch_stack")
    torch.testing.assert_close(backbone(pixels), wanted, atol=1e-4, rtol=1e-3)


def test_a_hub_name_gives_the_network_its_weights_and_their_own_mean():
    config = BackboneConfig(name="timm/resnetv2_50x1_bit.goog_in21k")
    assert (config.name, config.weights, config.mean) == ("resnetv2_50x1_bit", "goog_in21k", (0.5, 0.5, 0.5))
    assert BackboneConfig(name="timm/resnet18.a1_in1k", weights="RANDOM").weights == "random"
    assert BackboneConfig(name="resnet18", weights="default").hub_name == "timm/resnet18.a1_in1k"


def test_cost_follows_the_size_of_the_network():
    costs = [Backbone(BackboneConfig(name=n), [32]).cost() for n in ("test_resnet", "resnet18", "resnet34")]
    assert costs[0] < 0.2 and costs[1:] == pytest.approx([1, 1.96], abs=0.1)
