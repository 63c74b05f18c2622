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


@pytest.mark.parametrize(("name", "message"), [("resnet49", "no backbone"), ("test_vit", "strides")])
def test_unusable_backbones_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        Backbone(BackboneConfig(name=name), [32])
