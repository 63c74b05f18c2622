import numpy as np
import torch
from PIL import Image
from torchvision.transforms.v2 import functional as transforms

from teamdetr.detection.core.model_info import Preprocessing
from teamdetr.detection.inference.pytorch import to_pixels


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
