"""Painting the objects and the backdrop of a synthetic scene."""

import colorsys
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

_HUES = {"ball": 0.0, "star": 0.13, "ring": 0.56, "triangle": 0.33, "cross": 0.80, "tile": 0.07}
CLASSES = tuple(_HUES)
_OVERSAMPLING = 3  # for smooth edges
_CLUTTER_PIXELS = 256 * 256 / 28  # of backdrop for each piece of clutter


def paint_object(name: str, width: int, height: int, rng: np.random.Generator) -> Image.Image:
    """An RGBA sprite of this size, to a pixel or two, that touches all four sides of its frame."""
    alpha = _silhouette(name, width, height, rng)
    blurred = alpha.crop((-3, -3, width + 3, height + 3)).filter(ImageFilter.BoxBlur(1.3))
    inner = np.asarray(blurred)[3:-3, 3:-3]
    rim = 1 - 0.55 * (2.2 * (1 - inner / np.float32(255))).clip(max=1)  # keeps overlapping objects apart

    y, x = np.ogrid[0 : 1 : height * 1j, 0 : 1 : width * 1j]  # type: ignore[misc]
    light_x, light_y = rng.uniform(0.2, 0.5, 2)
    distance = np.hypot(x - light_x, y - light_y)
    shade = (1.05 - 0.45 * distance) * rim
    if name == "tile":
        shade *= 1 - 0.2 * (np.sin((x + y * rng.choice([-1, 1])) * rng.uniform(14, 24)) > 0)
    gloss = np.exp(-((distance / 0.2) ** 2)) * (0.55 if name == "ball" else 0.2) * rim
    # The hues of neighbouring classes overlap, so colour is a hint and shape is the answer.
    colour = _colour(_HUES[name] + rng.normal(0, 0.045), rng.uniform(0.55, 0.9), rng.uniform(0.8, 1))
    pixels = shade[..., None] * colour + 255 * gloss[..., None]
    sprite = Image.fromarray(np.dstack([pixels.clip(0, 255).astype(np.uint8), np.asarray(alpha)]))
    return sprite.crop(alpha.getbbox())


def paint_backdrop(width: int, height: int, rng: np.random.Generator) -> Image.Image:
    """A mottled ground strewn with dull twigs, arcs and chips, none of which is an object."""
    hue = rng.random()
    ground = _colour(hue, rng.uniform(0.05, 0.3), rng.uniform(0.3, 0.85))
    patches = ground + rng.normal(0, 16, (5, 5, 1)) + rng.normal(0, 6, (5, 5, 3))
    coarse = Image.fromarray(patches.clip(0, 255).astype(np.uint8))
    backdrop = coarse.resize((width, height), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(backdrop, "RGBA")
    reach = min(math.sqrt(width * height) / 5, 80)
    for kind in rng.integers(3, size=max(round(width * height / _CLUTTER_PIXELS), 6)):
        centre = rng.random(2) * (width, height)
        fill = (*_colour(rng.random(), rng.uniform(0, 0.4), rng.uniform(0.2, 1)).astype(int).tolist(), 130)
        thickness = int(rng.integers(1, 4))
        if kind == 0:
            pen.line((centre + rng.normal(0, reach / 3, (3, 2)).cumsum(0)).ravel().tolist(), fill, thickness)
        elif kind == 1:
            radius, start = rng.uniform(0.2, 1) * reach, rng.uniform(0, 360)
            end = start + rng.uniform(40, 130)
            pen.arc([*(centre - radius), *(centre + radius)], start, end, fill, thickness)
        else:
            pen.polygon((centre + rng.normal(0, reach / 9, (5, 2))).ravel().tolist(), fill)
    return backdrop.filter(ImageFilter.BoxBlur(0.6))


def _colour(hue: float, saturation: float, value: float) -> NDArray[np.float64]:
    return 255 * np.array(colorsys.hsv_to_rgb(hue % 1, saturation, value))


def _silhouette(name: str, width: int, height: int, rng: np.random.Generator) -> Image.Image:
    size = np.array([width, height]) * _OVERSAMPLING
    outline = _outline(name, rng)
    outline = (outline - outline.min(axis=0)) / np.ptp(outline, axis=0) * (size - 1)
    mask = Image.new("L", tuple(size.tolist()))
    pen = ImageDraw.Draw(mask)
    pen.polygon(outline.ravel().tolist(), 255)
    if name == "ring":
        wall = rng.uniform(0.2, 0.27)
        pen.ellipse([*(size * wall), *(size * (1 - wall))], 0)
    alpha = np.asarray(mask.reduce(_OVERSAMPLING))
    return Image.fromarray(alpha * (alpha >= 64))  # a fringe too faint to see must not widen the box


def _outline(name: str, rng: np.random.Generator) -> NDArray[np.float64]:
    """The corners of a shape, in any position and size, turned at random."""
    if name == "star":
        angles, radii = np.arange(10) * math.tau / 10, np.tile([1, rng.uniform(0.45, 0.55)], 5)
    elif name == "triangle":
        angles, radii = np.arange(3) * math.tau / 3, np.ones(3)
    elif name == "cross":
        arm = rng.uniform(0.3, 0.38)
        quarter = np.array([-math.atan(arm), math.atan(arm), math.tau / 8])
        angles = (quarter + np.arange(4)[:, None] * math.tau / 4).ravel()
        radii = np.tile([math.hypot(1, arm), math.hypot(1, arm), math.hypot(arm, arm)], 4)
    else:
        angles = np.arange(64) * math.tau / 64
        power = 10 if name == "tile" else 2  # a superellipse: a rounded square, or a circle
        radii = (np.abs(np.cos(angles)) ** power + np.abs(np.sin(angles)) ** power) ** (-1 / power)
    angles = angles + (rng.normal(0, 0.2) if name == "tile" else rng.uniform(0, math.tau))
    return radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
