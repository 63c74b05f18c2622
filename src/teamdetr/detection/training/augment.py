"""The default recipe's augmentation: crops, zooms, mosaics, mirroring and colour, at a fixed output size."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance

FILL = (124, 116, 104)  # the mean colour of ImageNet, which normalises to zero


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    mirror: float = 0.5  # probability of swapping left and right
    flip: float = 0.0  # probability of swapping top and bottom; set 0.5 for microscope or aerial images
    zoom: float = 1.7  # magnification is drawn between 1 / zoom and zoom
    stretch: float = 1.4  # likewise for the change of aspect ratio
    mosaic: float = 0.8  # probability that a sample joins parts of four images
    colour: float = 0.4  # brightness, contrast and saturation vary by up to this share
    min_visible: float = 0.3  # an object is dropped if a crop leaves less than this share of its box

    def __post_init__(self) -> None:
        for name in ("mirror", "flip", "mosaic", "colour", "min_visible"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1; got {getattr(self, name)}.")
        if min(self.zoom, self.stretch) < 1:
            raise ValueError(f"zoom and stretch must be at least 1; got {self.zoom} and {self.stretch}.")


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    boxes_xyxy: NDArray[np.float32]  # (N, 4) as shares of the image's width and height
    labels: NDArray[np.int64]  # (N,)


def augment(
    scene: Scene,
    another: Callable[[], Scene],
    size: tuple[int, int],
    config: AugmentConfig,
    rng: np.random.Generator,
) -> Scene:
    """A random view of ``scene`` of the given (height, width). ``another`` gives a mosaic's other parts."""
    height, width = size
    canvas = Image.new("RGB", (width, height), FILL)
    windows = [(0, 0, width, height)]
    if rng.random() < config.mosaic:
        x, y = (round(side * rng.uniform(0.3, 0.7)) for side in (width, height))
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    scenes = [scene, *(another() for _ in windows[1:])]
    parts = [
        _paste(canvas, w, _mirrored(s, config, rng), config, rng)
        for w, s in zip(windows, scenes, strict=True)
    ]
    if config.colour:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            canvas = enhancer(canvas).enhance(1 + rng.uniform(-config.colour, config.colour))
    boxes, labels = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Scene(canvas, (boxes / np.tile(canvas.size, 2)).astype(np.float32), labels)


def _mirrored(scene: Scene, config: AugmentConfig, rng: np.random.Generator) -> Scene:
    image, boxes = scene.image, scene.boxes_xyxy.copy()
    if rng.random() < config.mirror:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        boxes[:, [0, 2]] = 1 - boxes[:, [2, 0]]
    if rng.random() < config.flip:
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
        boxes[:, [1, 3]] = 1 - boxes[:, [3, 1]]
    return Scene(image, boxes, scene.labels)


def _paste(
    canvas: Image.Image,
    window: tuple[int, int, int, int],
    scene: Scene,
    config: AugmentConfig,
    rng: np.random.Generator,
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Show a random part of the scene in a window of the canvas; return the visible boxes, in its pixels."""
    zoom = config.zoom ** rng.uniform(-1, 1)
    stretch = math.sqrt(config.stretch ** rng.uniform(-1, 1))
    extent = np.round(np.array(canvas.size) * zoom * (stretch, 1 / stretch))  # of the whole scene
    start, end = np.array(window[:2]), np.array(window[2:])
    origin = start + np.round((end - start - extent) * rng.random(2))
    if len(scene.labels) and (end - start < canvas.size).any():
        # A mosaic's window is small, so it looks near an object; sparse data would give empty ones.
        centre = scene.boxes_xyxy[rng.integers(len(scene.labels))].reshape(2, 2).mean(axis=0)
        aimed = np.round(start + (end - start) * rng.uniform(0.25, 0.75, 2) - centre * extent)
        origin = aimed.clip(np.minimum(start, end - extent), np.maximum(start, end - extent))
    low, high = np.maximum(start, origin), np.minimum(end, origin + extent)

    source = (np.concatenate([low - origin, high - origin]) / np.tile(extent, 2)) * np.tile(
        scene.image.size, 2
    )
    part = scene.image.resize(
        tuple((high - low).astype(int).tolist()), Image.Resampling.BILINEAR, box=tuple(source.tolist())
    )
    canvas.paste(part, tuple(low.astype(int).tolist()))

    whole = scene.boxes_xyxy * np.tile(extent, 2) + np.tile(origin, 2)
    seen = whole.clip(np.tile(low, 2), np.tile(high, 2))
    seen_area, whole_area = ((b[:, 2:] - b[:, :2]).prod(axis=1) for b in (seen, whole))
    kept = (seen_area > 0) & (seen_area >= config.min_visible * whole_area)
    return seen[kept], scene.labels[kept]
