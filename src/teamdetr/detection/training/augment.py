"""Training augmentation: the default recipe's, at a fixed output size, and the paper's, which is DETR's."""

import io
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageEnhance, ImageFilter

from teamdetr.detection.core.instances import Instances, concatenate, inverted
from teamdetr.detection.core.model_info import resized_size

FILL = (124, 116, 104)  # the mean colour of ImageNet, which normalises to zero

# The paper's sizes, in pixels, for models evaluated at a short side of 800. Other sizes scale them all.
_EVALUATION_SIDE = 800
_SHORT_SIDES = tuple(range(480, 801, 32))
_CAP = 1333
_SIDES_BEFORE_CROP = (400, 500, 600)
_CROP_SIDES = (384, 600)
_SHARP_SHRINKING = 0.75  # turning does not smooth, so an image that shrinks by more is resized first
_REFERENCE_SIDE = 320  # the blur's radius is in pixels of an image with this long side
_SHARES = ("mirror", "flip", "quarter_turns", "mosaic", "colour", "degrade", "shrink", "min_visible", "mild")
_SHRUNK_TO = (0.4, 0.7)
_SHRUNK_AXES = ((1, 1), (1, 1), (1, 0), (0, 1))  # a more distant view, a wider frame or a taller one


@dataclass(frozen=True, kw_only=True)
class AugmentConfig:
    mirror: float = 0.5  # probability of swapping left and right
    flip: float = 0.0  # probability of swapping top and bottom; set 0.5 for microscope or aerial images
    rotate: float = 0.0  # the image turns by up to so many degrees, either way
    quarter_turns: float = 0.0  # probability that it first turns by a random multiple of 90 degrees
    zoom: float = 1.7  # magnification is drawn between 1 / zoom and zoom
    stretch: float = 1.4  # likewise for the change of aspect ratio
    mosaic: float = 0.8  # probability that a sample joins parts of four images
    colour: float = 0.4  # brightness, contrast and saturation vary by up to this share
    degrade: float = 0.0  # probability of blur, noise, darkness or heavy JPEG compression
    shrink: float = 0.0  # probability that an image shrinks to about half, in width, height or both
    min_visible: float = 0.3  # an object is dropped if a crop leaves less than this share of its box
    mild: float = 0.0  # share of the run, at its end, with no mosaic and little turn, zoom, stretch or colour

    def __post_init__(self) -> None:
        for name in _SHARES:
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1; got {getattr(self, name)}.")
        if not 0 <= self.rotate <= 180:
            raise ValueError(f"rotate is in degrees, from 0 to 180; got {self.rotate}.")
        if min(self.zoom, self.stretch) < 1:
            raise ValueError(f"zoom and stretch must be at least 1; got {self.zoom} and {self.stretch}.")

    def is_mild_at(self, progress: float) -> bool:
        return self.mild > 0 and progress >= 1 - self.mild

    def milder(self) -> "AugmentConfig":
        """A mosaic cuts most large objects, so a model should end on pictures like those that it will see."""
        return replace(
            self,
            mosaic=0,
            rotate=self.rotate / 18,  # a slanted picture has blank corners
            zoom=self.zoom**0.4,
            stretch=self.stretch**0.5,
            colour=self.colour / 2,
        )


@dataclass(frozen=True)
class Scene:
    image: Image.Image
    objects: Instances

    def resized(self, size: tuple[int, int]) -> "Scene":
        return Scene(self.image.resize(size, Image.Resampling.BILINEAR), self.objects.resized(size))

    def flipped(self, horizontally: bool, vertically: bool = False) -> "Scene":
        """As it is, if its labels cannot tell left from right."""
        if not self.objects.can_mirror:
            return self
        image = self.image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if horizontally else self.image
        image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if vertically else image
        return Scene(image, self.objects.flipped(horizontally=horizontally, vertically=vertically))


@dataclass(frozen=True, kw_only=True)
class Placement:
    """A scene laid on a canvas. Each pair is x and y, in the canvas's pixels."""

    scene: Scene
    origin: NDArray[np.float64]  # of the whole scene
    extent: NDArray[np.float64]
    low: NDArray[np.float64]  # the corners of the part of it that shows
    high: NDArray[np.float64]
    degrees: float = 0.0  # by which it is then turned clockwise, about the middle of that part


def augment(
    scene: Scene,
    another: Callable[[], Scene],
    size: tuple[int, int],
    config: AugmentConfig,
    rng: np.random.Generator,
) -> Scene:
    """Mirror, zoom, turn, crop and recolour to this (height, width). ``another`` fills a mosaic."""
    return compose(lay_out(scene, another, size, config, rng), size, config, rng)


def lay_out(
    scene: Scene,
    another: Callable[[], Scene],
    size: tuple[int, int],
    config: AugmentConfig,
    rng: np.random.Generator,
) -> list[Placement]:
    """The geometry of ``augment``: one scene, or a mosaic of four."""
    height, width = size
    windows = [(0, 0, width, height)]
    if rng.random() < config.mosaic:
        x, y = (round(side * rng.uniform(0.3, 0.7)) for side in (width, height))
        windows = [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]
    scenes = [scene, *(another() for _ in windows[1:])]
    placements = []
    for window, part in zip(windows, scenes, strict=True):
        flipped = part.flipped(rng.random() < config.mirror, rng.random() < config.flip)
        placements.append(_place(flipped, window, (width, height), config, rng))
    return placements


def compose(
    placements: Sequence[Placement], size: tuple[int, int], config: AugmentConfig, rng: np.random.Generator
) -> Scene:
    """The picture of a layout, recoloured and perhaps degraded, with the objects that are visible in it."""
    height, width = size
    canvas = Image.new("RGB", (width, height), FILL)
    parts = [_paste(canvas, placement, config.min_visible) for placement in placements]
    if config.colour:
        for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
            canvas = enhancer(canvas).enhance(1 + rng.uniform(-config.colour, config.colour))
    if rng.random() < config.degrade:
        canvas = degrade(canvas, rng)
    return Scene(canvas, concatenate(parts))


def _place(
    scene: Scene,
    window: tuple[int, int, int, int],
    canvas_size: tuple[int, int],
    config: AugmentConfig,
    rng: np.random.Generator,
) -> Placement:
    """Show a random part of the scene in a window of the canvas."""
    zoom = config.zoom ** rng.uniform(-1, 1)
    stretch = math.sqrt(config.stretch ** rng.uniform(-1, 1))
    extent = np.round(np.array(canvas_size) * zoom * (stretch, 1 / stretch) * _shrinking(config, rng))
    start = np.array(window[:2])
    end = np.array(window[2:])
    origin = start + np.round((end - start - extent) * rng.random(2))
    if len(scene.objects) and (end - start < canvas_size).any():
        # A mosaic's window is small, so it looks near an object; sparse data would give empty ones.
        centre = scene.objects.box_shares[rng.integers(len(scene.objects))].reshape(2, 2).mean(axis=0)
        aimed = np.round(start + (end - start) * rng.uniform(0.25, 0.75, 2) - centre * extent)
        origin = aimed.clip(np.minimum(start, end - extent), np.maximum(start, end - extent))
    if degrees := _angle(config, rng):  # any of the window may show a part of it
        return Placement(scene=scene, origin=origin, extent=extent, low=start, high=end, degrees=degrees)
    low = np.maximum(start, origin)
    high = np.minimum(end, origin + extent)
    return Placement(scene=scene, origin=origin, extent=extent, low=low, high=high)


def _shrinking(config: AugmentConfig, rng: np.random.Generator) -> NDArray[np.float64]:
    if not (config.shrink and rng.random() < config.shrink):
        return np.ones(2)
    return rng.uniform(*_SHRUNK_TO) ** rng.choice(_SHRUNK_AXES)


def _angle(config: AugmentConfig, rng: np.random.Generator) -> float:
    """What is off draws no random number, so that it changes no other view."""
    degrees = rng.uniform(-config.rotate, config.rotate) if config.rotate else 0.0
    if config.quarter_turns and rng.random() < config.quarter_turns:
        degrees += 90 * int(rng.integers(4))
    return degrees


def _paste(canvas: Image.Image, placed: Placement, min_visible: float) -> Instances:
    """Returns the objects that are visible."""
    whole = _paste_turned(canvas, placed) if placed.degrees else _paste_upright(canvas, placed)
    seen = whole.clipped((placed.low, placed.high))
    return seen[(seen.box_areas > 0) & (seen.areas >= min_visible * whole.areas)]


def _paste_turned(canvas: Image.Image, placed: Placement) -> Instances:
    scene = placed.scene
    if (placed.extent < _SHARP_SHRINKING * np.array(scene.image.size)).any():
        scene = scene.resized(tuple(placed.extent.astype(int).clip(min=1).tolist()))
    cos = math.cos(math.radians(placed.degrees))
    sin = math.sin(math.radians(placed.degrees))
    turn = np.array([[cos, -sin], [sin, cos]])
    pivot = (placed.low + placed.high) / 2
    matrix = np.column_stack(
        [turn * placed.extent / scene.image.size, pivot + turn @ (placed.origin - pivot)]
    )

    back = inverted(matrix - np.column_stack([np.zeros((2, 2)), placed.low])).ravel().tolist()
    size = tuple((placed.high - placed.low).tolist())
    part = scene.image.transform(
        size, Image.Transform.AFFINE, back, Image.Resampling.BILINEAR, fillcolor=FILL
    )
    canvas.paste(part, tuple(placed.low.tolist()))
    return scene.objects.mapped(canvas.size, matrix)


def _paste_upright(canvas: Image.Image, placed: Placement) -> Instances:
    image = placed.scene.image
    shown = (np.stack([placed.low, placed.high]) - placed.origin) / placed.extent * image.size
    left, top, right, bottom = shown.ravel().tolist()
    size = (placed.high - placed.low).astype(int).tolist()
    part = image.resize(tuple(size), Image.Resampling.BILINEAR, box=(left, top, right, bottom))
    canvas.paste(part, tuple(placed.low.astype(int).tolist()))
    return placed.scene.objects.moved(canvas.size, placed.extent / image.size, placed.origin)


def paper_augment(scene: Scene, rng: np.random.Generator, short_side: int = _EVALUATION_SIDE) -> Scene:
    """Mirror half of the time; resize and crop half of the time; then resize to a random scale.

    ``short_side`` is that of evaluation.
    """

    def scaled(pixels: int) -> int:
        return max(1, round(pixels * short_side / _EVALUATION_SIDE))

    def resized(scene: Scene, sides: tuple[int, ...], cap: int | None = None) -> Scene:
        height, width = resized_size(scene.image.height, scene.image.width, scaled(rng.choice(sides)), cap)
        return scene.resized((width, height))

    scene = scene.flipped(rng.random() < 0.5)
    if rng.random() < 0.5:
        scene = resized(scene, _SIDES_BEFORE_CROP)
        least, most = map(scaled, _CROP_SIDES)
        width = int(rng.integers(least, min(scene.image.width, most), endpoint=True))
        height = int(rng.integers(least, min(scene.image.height, most), endpoint=True))
        left = int(rng.integers(scene.image.width - width, endpoint=True))
        top = int(rng.integers(scene.image.height - height, endpoint=True))
        window = (left, top, left + width, top + height)
        objects = scene.objects.cropped(window)
        scene = Scene(scene.image.crop(window), objects[objects.box_areas > 0])
    return resized(scene, _SHORT_SIDES, scaled(_CAP))


def degrade(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """With one fault of a cheap camera or of bad light, of a random kind and strength. No object moves."""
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
