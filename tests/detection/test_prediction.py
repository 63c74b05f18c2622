import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as transforms

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.inference import pytorch
from teamdetr.detection.inference.pytorch import ModelPredictor, to_pixels
from tests.detection.tiny import shaken, tiny_model


def test_pixels_are_normalised_like_torchvisions_and_padded_with_zeros():
    rng, settings = np.random.default_rng(0), Preprocessing()
    images = [Image.fromarray(rng.integers(0, 256, (*size, 3), np.uint8)) for size in ((5, 9), (8, 4))]
    pixels, padding = to_pixels(images, settings)
    for image, found, is_padding in zip(images, pixels, padding, strict=True):
        wanted = transforms.normalize(transforms.pil_to_tensor(image) / 255, settings.mean, settings.std)
        torch.testing.assert_close(found[:, ~is_padding], wanted.flatten(1))
        assert not is_padding[: image.height, : image.width].any()
        assert not found[:, is_padding].any()
    assert to_pixels(images[:1], settings)[1] is None


@pytest.mark.parametrize(
    "message",
    ["CUDA out of memory.", "CUDA error: CUBLAS_STATUS_ALLOC_FAILED", "Invalid buffer size: 9.00 GB"],
)
def test_a_batch_that_is_too_large_for_the_device_is_split(monkeypatch, message):
    def refuse(_, inputs):
        if len(inputs[0]) > room:
            raise RuntimeError(message)

    model = shaken(tiny_model("team-dab-detr-r50"))
    preprocessing = Preprocessing(mode="stretch", size=(64, 64))
    info = ModelInfo(name="", classes=tuple("abc"), category_ids=(1, 2, 3), preprocessing=preprocessing)
    predictor = ModelPredictor(model, info, torch.device("cpu"))
    images = [Image.new("RGB", (9 + n, 9), (50 * n, 0, 0)) for n in range(5)]
    wanted = list(predictor.detect(images))
    monkeypatch.setattr(pytorch, "_batch_size", lambda _: 16)
    model.register_forward_pre_hook(refuse)
    room = 2
    for found, right in zip(predictor.detect(images), wanted, strict=True):
        assert found.width == right.width
        np.testing.assert_allclose(found.scores, right.scores, atol=1e-5)
    room = 0
    with pytest.raises(RuntimeError, match=message):
        list(predictor.detect(images))
