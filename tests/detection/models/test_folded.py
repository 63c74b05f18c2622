"""The oracle throughout is timm's own forward pass, which TEAMDETR_PLAIN=1 selects."""

import copy
import os
from functools import cache, partial
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from teamdetr.detection.models.backbones import winograd
from teamdetr.detection.models.backbones.backbone import Backbone, BackboneConfig


def assert_same(found, wanted, tolerance=2e-5):
    for one, other in zip(found, wanted, strict=True):
        torch.testing.assert_close(one, other, rtol=0, atol=tolerance * other.abs().max().item() + 1e-12)


def plain(backbone, pixels):
    with mock.patch.dict(os.environ, TEAMDETR_PLAIN="1"):
        return backbone(pixels)


def norms_run(network, pixels):
    with mock.patch.object(F, "batch_norm", wraps=F.batch_norm) as batch_norm:
        network(pixels)
    return batch_norm.call_count


def backbone_of(name, **settings):
    return copy.deepcopy(_built(name, **settings))


@cache
def _built(name, **settings):
    torch.manual_seed(0)
    backbone = Backbone(BackboneConfig(name=name, **settings), (2, 4, 8, 16))
    for norm in backbone.modules():
        if isinstance(norm, nn.BatchNorm2d):
            for tensor in (norm.weight, norm.running_var):
                tensor.data.uniform_(0.5, 1.5)
            for tensor in (norm.bias, norm.running_mean):
                tensor.data.normal_(std=0.2)
    return backbone.eval()


@pytest.fixture
def pixels():
    return torch.randn(2, 3, 61, 75, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def winograd_everywhere(monkeypatch):
    monkeypatch.setattr(winograd, "_LEAST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_LEAST_TRAINED_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_TILE_COUNTS", range(1, 40_000))


@given(st.integers(1, 3), st.integers(1, 9), st.integers(1, 9), st.integers(1, 13), st.integers(1, 13))
def test_winograd_and_its_gradients_equal_a_convolution_in_doubles(count, inputs, outputs, height, width):
    torch.manual_seed(0)
    maps = torch.randn(count, inputs, height, width, requires_grad=True)
    weight = torch.randn(outputs, inputs, 3, 3, requires_grad=True)
    found, wanted = (
        winograd.Convolution.apply(maps, weight),
        F.conv2d(maps.double(), weight.double(), padding=1),
    )
    upstream = torch.randn_like(found)
    torch.testing.assert_close(
        [found, *torch.autograd.grad(found, (maps, weight), upstream)],
        [wanted.float(), *torch.autograd.grad(wanted, (maps, weight), upstream.double())],
        atol=2e-4,
        rtol=0,
    )


def test_winograd_has_second_derivatives():
    maps, weight = (torch.randn(2, 2, side, side, requires_grad=True) for side in (5, 3))

    def second(result):
        (first,) = torch.autograd.grad(result.square().sum(), maps, create_graph=True)
        return torch.autograd.grad(first.square().sum(), (maps, weight))

    assert_same(second(winograd.Convolution.apply(maps, weight)), second(F.conv2d(maps, weight, padding=1)))


@pytest.mark.parametrize("name", ["resnet18", "resnet26", "resnet10t", "test_byobnet", "test_efficientnet"])
@torch.no_grad()
def test_the_folded_backbone_gives_timms_maps_every_time(name, pixels, winograd_everywhere):
    backbone = backbone_of(name)
    before = copy.deepcopy(backbone.state_dict())
    assert norms_run(backbone, pixels) < norms_run(partial(plain, backbone), pixels) / 2
    first = backbone(pixels)
    assert_same(first, plain(backbone, pixels))
    assert_same(backbone(pixels[:1, :, :9, :20]), plain(backbone, pixels[:1, :, :9, :20]))
    assert_same(backbone(pixels), first, tolerance=0)
    assert_same(copy.deepcopy(backbone)(pixels), first, tolerance=0)
    torch.testing.assert_close(backbone.state_dict(), before, atol=0, rtol=0)


# In float32, rounding may tip a ReLU that sits at zero, and one of those moves every gradient before it.
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-10), (torch.float32, 1e-2)])
@pytest.mark.parametrize("frozen_stride", [0, 4])
def test_training_gets_timms_gradients(frozen_stride, dtype, tolerance, pixels, winograd_everywhere):
    backbone, pixels = (
        backbone_of("resnet18", frozen_stride=frozen_stride).to(dtype).train(),
        pixels.to(dtype),
    )
    assert norms_run(backbone, pixels) < norms_run(partial(plain, backbone), pixels) / 2
    with torch.inference_mode():  # what a validation prepares must be of use to the step after it
        backbone(pixels)
    trained = [parameter for parameter in backbone.parameters() if parameter.requires_grad]
    found, wanted = (
        torch.autograd.grad(sum(level.square().mean() for level in network(pixels)), trained)
        for network in (backbone, partial(plain, backbone))
    )
    for one, other in zip(found, wanted, strict=True):
        assert (one - other).norm() < tolerance * other.norm()


def fused_step(body):
    weight = body.layer2[0].conv2.weight
    weight.grad = torch.ones_like(weight)
    torch.optim.AdamW([weight], lr=0.01, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [
        fused_step,
        lambda body: body.layer1[0].conv1.weight[3, 5, 1, 2].add_(1),
        lambda body: body.layer1[0].conv1.weight.data[7].zero_(),
        lambda body: body.layer1[0].conv1.weight.data[:, 7].zero_(),
        lambda body: body.bn1.running_var.numpy().fill(3),
        lambda body: body.load_state_dict({k: v * 2 for k, v in body.state_dict().items()}, assign=True),
        lambda body: body.layer1[0].add_module("act1", nn.GELU()),
        lambda body: setattr(body.layer1[0], "se", nn.Tanh()),
        lambda body: body.layer2.register_forward_hook(lambda module, inputs, result: -result),
        lambda body: body.layer1[0].bn1.train(),
        lambda body: body.layer1[0].add_module("bn1", nn.GroupNorm(4, 64)),
        lambda body: body.layer1[0].add_module("conv1", nn.Conv2d(64, 64, 1)),
    ],
)
@torch.no_grad()
def test_a_change_to_the_model_is_seen_at_once(change, pixels):
    backbone = backbone_of("resnet18")
    before = backbone(pixels)
    change(backbone.body)
    after = backbone(pixels)
    assert not after[-1].allclose(before[-1], rtol=1e-3)
    assert_same(after, plain(backbone, pixels))


@torch.no_grad()
def test_hooks_counters_and_exporters_see_the_plain_network(pixels, winograd_everywhere):
    backbone = backbone_of("resnet18")
    counts = []
    for network in (backbone, partial(plain, backbone)):
        with FlopCounterMode(display=False) as counter:
            network(pixels)
        counts.append(counter.get_total_flops())
    assert counts[0] == counts[1]
    assert "batch_norm" in str(torch.export.export(backbone, (pixels,)).graph)

    seen = []
    backbone.body.layer1[0].conv1.register_forward_hook(lambda conv, inputs, result: seen.append(result))
    backbone(pixels)
    plain(backbone, pixels)
    assert_same(seen[:1], seen[1:])


MOBILE = ("efficientnet_b0", "mobilenetv3_small_050", "mobilenetv4_conv_small_035")


@pytest.mark.parametrize("name", MOBILE)
def test_mobile_networks_give_timms_maps_and_gradients(name, pixels):
    backbone = backbone_of(name)
    with torch.no_grad():
        assert norms_run(backbone, pixels) < norms_run(partial(plain, backbone), pixels) / 2
        assert_same(backbone(pixels), plain(backbone, pixels), 1e-4)

    trained = [parameter for parameter in backbone.train().parameters() if parameter.requires_grad]
    assert norms_run(backbone, pixels) < norms_run(partial(plain, backbone), pixels) / 2
    found, wanted = (
        torch.autograd.grad(network(pixels)[-1].square().mean(), trained, allow_unused=True)
        for network in (backbone, partial(plain, backbone))
    )
    assert [one is None for one in found] == [one is None for one in wanted]
    assert_same([one for one in found if one is not None], [one for one in wanted if one is not None], 2e-3)


@pytest.mark.parametrize("trains", [False, True])
@pytest.mark.parametrize("name", ["resnet18", "mobilenetv4_conv_small_035"])
def test_bfloat16_stays_near_float32(name, trains, pixels):
    backbone = backbone_of(name).train(trains)
    with torch.set_grad_enabled(trains):
        with torch.autocast("cpu", torch.bfloat16):
            found = backbone(pixels)
        assert_same([level.float() for level in found], plain(backbone, pixels), 0.05)
        assert_same(backbone(pixels), plain(backbone, pixels), 1e-4)  # no rounded weight was left behind
