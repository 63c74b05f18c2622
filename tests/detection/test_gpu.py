"""Detection on a CUDA device. In the slow tier the CPU stands in for one, so that these tests stay sound."""

import copy
import warnings

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import teamdetr
from teamdetr.detection.models.presets import create_model
from teamdetr.runtime.devices import to_device
from tests.detection import quick
from tests.detection.tiny import FAMILIES, random_targets, shaken, tiny_model


@pytest.fixture(
    params=[pytest.param("cuda", marks=pytest.mark.gpu), pytest.param("cpu", marks=pytest.mark.slow)]
)
def device(request):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # TF32 keeps only three digits
        yield torch.device(request.param)


def model_of(name, **overrides):
    if name != "team-nano":
        return shaken(tiny_model(name, **overrides))
    torch.manual_seed(0)
    shrunk = {"backbone.name": "test_resnet", "width": 32, "num_queries": 12}
    return shaken(create_model(name, 3, shrunk, pretrained=False))


def padded_batch():
    padding = torch.zeros(3, 64, 96, dtype=torch.bool)
    padding[1, :, 64:] = True
    return torch.randn(3, 3, 64, 96), padding, random_targets([3, 0, 2])


def loss_of(model, pixels, padding, targets):
    return model.loss(model(pixels, padding, targets), targets)


@pytest.mark.parametrize("name", FAMILIES)
@torch.no_grad()
def test_outputs_and_losses_are_the_cpus(name, device):
    model, batch = model_of(name).eval(), padded_batch()
    moved, moved_batch = copy.deepcopy(model).to(device), to_device(batch, device)
    close = {"atol": 2e-3, "rtol": 2e-3, "check_device": False}
    torch.testing.assert_close(moved(*moved_batch).boxes, model(*batch).boxes, **close)
    torch.testing.assert_close(loss_of(moved, *moved_batch), loss_of(model, *batch), **close)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_a_step_under_autocast_has_a_float32_loss_near_the_exact_one(name, dtype, device):
    model, batch = model_of(name).to(device).train(), to_device(padded_batch(), device)
    torch.manual_seed(0)
    exact = loss_of(model, *batch)["loss"]
    torch.manual_seed(0)
    with torch.autocast(device.type, dtype):
        loss = loss_of(model, *batch)["loss"]
    loss.backward()
    assert loss.dtype == torch.float32
    assert loss.item() == pytest.approx(exact.item(), rel=0.2)
    assert all(p.grad.isfinite().all() for p in model.parameters() if p.grad is not None)


def test_the_folded_resnet_trains_like_timms(device, monkeypatch):
    backbone = model_of("team-dab-detr-r50", **{"backbone.name": "resnet18"}).backbone.to(device).train()
    pixels, weight = torch.randn(2, 3, 64, 96, device=device), backbone.body.layer2[0].conv1.weight
    (found,) = torch.autograd.grad(backbone(pixels)[0].square().mean(), weight)
    monkeypatch.setenv("TEAMDETR_PLAIN", "1")
    (wanted,) = torch.autograd.grad(backbone(pixels)[0].square().mean(), weight)
    assert (found - wanted).norm() < 1e-2 * wanted.norm()


@pytest.mark.parametrize("settings", [quick.NANO, quick.DAB], ids=["nano", "dab"])
def test_a_model_trained_on_the_device_predicts_the_same_on_the_cpu(settings, device, tmp_path):
    data = quick.scenes(tmp_path / "data")
    settings = settings | {"train.device": device.type}
    teamdetr.train(data, out=tmp_path / "run", epochs=2, image_size=64, batch_size=4, set=settings)
    images = sorted(data.rglob("*.jpg"))[:3]
    there, here = (
        teamdetr.Detector.load(tmp_path / "run", d).predict(images, 0) for d in (device.type, "cpu")
    )
    for one, other in zip(there, here, strict=True):
        np.testing.assert_allclose(one.scores[:3], other.scores[:3], atol=2e-3)


@pytest.mark.gpu
def test_a_step_uses_fused_attention_and_waits_for_the_device_once():
    cuda = torch.device("cuda")
    model, batch = model_of("team-dab-detr-r50").to(cuda).train(), to_device(padded_batch(), cuda)
    fused = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]
    with warnings.catch_warnings(record=True) as caught, sdpa_kernel(fused):
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            with torch.autocast("cuda", torch.float16):
                loss = loss_of(model, *batch)["loss"]
            loss.backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    waits = [f"{w.filename}:{w.lineno}" for w in caught if "called a synchronizing" in str(w.message)]
    assert len(waits) == 1, waits
