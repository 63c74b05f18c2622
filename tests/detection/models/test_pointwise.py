import pytest
import torch

from teamdetr.detection.models import pointwise
from teamdetr.detection.models.presets import create_model


@pytest.mark.skipif(not pointwise._HAS_ONEDNN, reason="this PyTorch has no oneDNN")
def test_prediction_through_onednn_equals_the_plain_one(monkeypatch):
    calls = []
    product = pointwise.product
    monkeypatch.setattr(pointwise, "_HAS_AVX512", True)
    monkeypatch.setattr(pointwise, "product", lambda *given: calls.append(1) or product(*given))
    model = create_model("team-pico", 2).eval()
    pixels = torch.randn(2, 3, 96, 128, generator=torch.Generator().manual_seed(0))
    plain = model(pixels).proposals
    assert not calls  # it has no gradient
    with torch.inference_mode():
        fast = model(pixels).proposals
    assert calls
    torch.testing.assert_close(fast.logits, plain.logits.detach(), atol=1e-3, rtol=0)
    torch.testing.assert_close(fast.boxes, plain.boxes.detach(), atol=1e-3, rtol=0)
