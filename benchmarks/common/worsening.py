"""Bad photographs made from good ones. This shares no code with the augmentation that trains against them."""

import io
from collections.abc import Callable

import numpy as np
from PIL import Image, ImageFilter, ImageStat

from teamdetr.detection.data.dataset import Sample, new_sample

BLUR = 1 / 200  # the standard deviation, as a share of the long side
NOISE = 20  # the standard deviation, of 255
DARKNESS = 0.3
JPEG_QUALITY = 10
WIDER = 1.8


def blurred(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(BLUR * max(image.size)))


def noisy(image: Image.Image) -> Image.Image:
    pixels = np.asarray(image)
    noise = np.random.default_rng(0).normal(0, NOISE, pixels.shape)
    return Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8))


def dark(image: Image.Image) -> Image.Image:
    return image.point(lambda level: round(DARKNESS * level))


def compressed(image: Image.Image) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=JPEG_QUALITY)
    return Image.open(file).convert("RGB")


FAULTS: dict[str, Callable[[Image.Image], Image.Image]] = {
    "blur": blurred,
    "noise": noisy,
    "darkness": dark,
    "JPEG": compressed,
}
FRAMES = {"wider": (WIDER, 1.0), "half size": (2.0, 2.0)}  # the new frame's width and height, as multiples
KINDS = (*FAULTS, *FRAMES)


def worsened(kind: str, sample: Sample, image: Image.Image) -> tuple[Sample, Image.Image]:
    """A larger frame has the picture in its middle, on the picture's mean colour."""
    if kind in FAULTS:
        return sample, FAULTS[kind](image)
    width, height = (round(side * factor) for side, factor in zip(image.size, FRAMES[kind], strict=True))
    corner = (width - image.width) // 2, (height - image.height) // 2
    frame = Image.new("RGB", (width, height), tuple(map(round, ImageStat.Stat(image).mean)))
    frame.paste(image, corner)
    boxes = sample.objects.boxes_xyxy + np.tile(corner, 2)
    return new_sample(sample.path, frame.size, boxes, sample.objects.labels), frame
