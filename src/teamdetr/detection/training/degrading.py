"""Augmentation that makes a photograph worse, as a cheap camera or bad light does. No object moves."""

import io

import numpy as np
from PIL import Image, ImageFilter

_REFERENCE_SIDE = 320  # the blur's radius is in pixels of an image with this long side


def degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With one fault, of a random kind and strength."""
    faults = (_blur, _add_noise, _darken, _compress)
    return faults[rng.integers(len(faults))](image, rng)


def _blur(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    radius = rng.uniform(0.5, 2.0) * max(image.size) / _REFERENCE_SIDE
    return image.filter(ImageFilter.GaussianBlur(radius))


def _add_noise(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    pixels = np.asarray(image)
    noise = rng.uniform(4, 25) * rng.standard_normal(pixels.shape, np.float32)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def _darken(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    gain = rng.uniform(0.2, 0.7)
    gamma = rng.uniform(1.0, 1.6)
    return image.point(lambda level: round(255 * gain * (level / 255) ** gamma))


def _compress(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(rng.integers(8, 40)))
    return Image.open(file).convert("RGB")
