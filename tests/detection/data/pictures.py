"""Pictures with enough detail to be told apart, their altered copies, and videos of them."""

import io
from dataclasses import replace
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from teamdetr.detection.data.dataset import new_sample
from teamdetr.detection.data.image_checks import check_image

SIZE = (160, 120)
BOX = (60, 40, 100, 80)


def picture(seed, size=SIZE):
    """Smooth blotches, as a photograph has at the scale of a thumbnail."""
    random = np.random.default_rng(seed)
    layers = [
        Image.fromarray(random.integers(0, 200, (size[1] // cell, size[0] // cell, 3), np.uint8))
        for cell in (30, 10)
    ]
    return Image.blend(*(layer.resize(size, Image.Resampling.BICUBIC) for layer in layers), 0.35)


def _cut(window):
    left, top = window[:2]
    return lambda image: (image.crop(window), np.subtract(BOX, [left, top] * 2))


# Each gives the copy, and where BOX lies in it.
ALTERATIONS = {
    "smaller": lambda image: (image.reduce(2), np.divide(BOX, 2)),
    "mirrored": lambda image: (ImageOps.mirror(image), BOX),
    "upside down": lambda image: (ImageOps.flip(image), BOX),
    "brightened": lambda image: (ImageEnhance.Brightness(image).enhance(1.4), BOX),
    "cropped": _cut((10, 8, 150, 112)),
    "cropped at a corner": _cut((20, 12, 160, 120)),
    "shifted": _cut((-8, 6, 152, 126)),
}


def jpeg(image, seconds=None):
    """Taken so many seconds into a day, if that is given."""
    exif = Image.Exif()
    if seconds is not None:
        taken = datetime(2024, 5, 1) + timedelta(seconds=seconds)
        exif.get_ifd(0x8769)[0x9003] = taken.strftime("%Y:%m:%d %H:%M:%S")
    image.save(buffer := io.BytesIO(), "JPEG", quality=85, exif=exif)
    return buffer.getvalue()


def sample(name, image, labels=(0,), box=BOX, seconds=None, group=""):
    """Held in memory, with what reading it from a file would give."""
    content = jpeg(image, seconds)
    facts = check_image(content)
    bare = new_sample(Path(name), image.size, [box] * len(labels), labels)
    known = {"digest": facts.digest, "thumbnail": facts.thumbnail, "time": facts.time}
    return replace(bare, content=content, group=group, **known)


def pan(seed, frames, step=5):
    """The frames of a camera that moves sideways."""
    wide = picture(seed, (SIZE[0] + frames * step, SIZE[1]))
    return [wide.crop((n * step, 0, n * step + SIZE[0], SIZE[1])) for n in range(frames)]


def stills(seeds, labels=(0,), folder="."):
    return [sample(f"{folder}/photo-{seed}.jpg", picture(seed), labels) for seed in seeds]
