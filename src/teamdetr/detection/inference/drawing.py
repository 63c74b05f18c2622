"""Labelled boxes and masks on a picture."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.inference.fonts import label, printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
_BOX_COLOURS = PALETTE[:-1]  # black is lost on dark images
_TAKES_WHITE_TEXT = {"#0072B2"}
_SMALLEST_SIDE, _ENLARGED_SIDE = 320, 480  # a picture smaller than the first has no room for labels
_SMALLEST_FONT = 11
_MOST_LABELS = 1000  # of the most confident; more could not be read
_HIDDEN_CELLS = 4  # a side of a blurred box
_SMALLEST_CELL = 8  # pixels


def draw(
    image: Image.Image,
    found: Instances,
    classes: Sequence[str],
    *,
    scores: bool = True,
    enlarge: bool = True,
    steady: bool = False,
) -> Image.Image:
    """A copy of ``image`` with the objects. ``classes`` fixes each name's colour.

    ``enlarge`` magnifies a tiny image by a whole factor. The lettering suits the size of the objects, unless
    it must be ``steady`` from one frame of a video to the next.
    """
    picture = image.convert("RGB")
    if enlarge and max(picture.size) < _SMALLEST_SIDE:
        factor = math.ceil(_ENLARGED_SIDE / max(picture.size))
        picture = picture.resize((factor * image.width, factor * image.height), Image.Resampling.BICUBIC)
    scaled = found.boxes_xyxy * ([picture.width / found.width, picture.height / found.height] * 2)
    boxes = scaled.round().clip(0, [picture.width - 1, picture.height - 1] * 2).astype(int)
    size = _font_size(picture.size, boxes[:0] if steady else boxes)
    numbers = {name: number for number, name in enumerate(classes)}
    names = found.labels.tolist()
    colours = [_BOX_COLOURS[numbers.get(name, -1) % len(_BOX_COLOURS)] for name in names]

    # The most confident are drawn last, on top, and no line crosses a label.
    placed = found.resized(picture.size)
    for name, values in placed.columns.items():
        COLUMNS[name].draw(picture, COLUMNS[name].completed(values, placed.boxes_xyxy), colours)
    canvas = ImageDraw.Draw(picture)
    if (corners := placed.quads) is None:
        for box, colour in zip(boxes[::-1].tolist(), colours[::-1], strict=True):
            canvas.rectangle(box, outline=colour, width=max(2, round(size / 7)))
    else:  # a label stands on the highest corner
        highest = corners[np.arange(len(corners)), corners[..., 1].argmin(axis=1)]
        boxes = np.tile(highest.round().clip(0, picture.size), 2).astype(int)
    plates = []
    taken = np.empty((0, 4), np.int64)
    for row, (box, name, colour) in enumerate(zip(boxes[:_MOST_LABELS], names, colours, strict=False)):
        text = printable(name, f"class {numbers.get(name, '?')}")
        ink = "white" if colour in _TAKES_WHITE_TEXT else "black"
        suffix = "" if found.ids is None else f" #{found.ids[row]}"
        suffix += f" {found.scores[row]:.2f}" if scores and found.scores is not None else ""
        plates.append(label(text, suffix, size, ink, colour))
        taken = np.vstack([taken, _place(plates[-1].size, box.tolist(), picture.size, taken)])
    for plate, place in zip(plates[::-1], taken[::-1].tolist(), strict=True):
        picture.paste(plate, tuple(place[:2]))
    return picture


def hide(image: Image.Image, found: Instances) -> Image.Image:
    """A copy of ``image`` with each box blurred. Only a few mean colours are left, so it cannot be undone."""
    picture = image.convert("RGB")
    for x1, y1, x2, y2 in found.clipped().boxes_xyxy.tolist():
        region = picture.crop((math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)))
        cells = [max(1, min(_HIDDEN_CELLS, side // _SMALLEST_CELL)) for side in region.size]
        means = region.resize((cells[0], cells[1]), Image.Resampling.BOX)
        picture.paste(means.resize(region.size, Image.Resampling.BICUBIC), (math.floor(x1), math.floor(y1)))
    return picture


def _font_size(room: tuple[int, int], boxes_xyxy: NDArray[np.int64]) -> int:
    """Legible with the whole picture on a screen; smaller if that would bury the objects."""
    side = min(max(room), 3 * min(room))  # a panorama is looked at in parts
    usual = side / 60
    if len(boxes_xyxy):
        small = np.quantile((boxes_xyxy[:, 2:] - boxes_xyxy[:, :2]).max(axis=1), 0.25)
        usual = float(np.clip(small / 4, side / 200, side / 48))
    return max(_SMALLEST_FONT, round(usual))


def _place(
    size: tuple[int, int], box_xyxy: Sequence[int], room: tuple[int, int], taken: NDArray[np.int64]
) -> NDArray[np.int64]:
    """Where a label goes: on top of its box, or else at the corner where it hides least of other labels."""
    (width, height), (left, top, right, bottom) = size, box_xyxy
    heights = [top - height, bottom + 1]
    if bottom - top > 3 * height:  # inside a smaller box, it would hide the object
        heights = [top - height, top, bottom + 1, bottom + 1 - height]
    corners = np.array([(x, y) for x in (left, right + 1 - width) for y in heights])
    corners = np.maximum(0, np.minimum(corners, np.subtract(room, size)))
    places = np.hstack([corners, corners + size])
    low, high = np.maximum(places[:, None, :2], taken[:, :2]), np.minimum(places[:, None, 2:], taken[:, 2:])
    return places[(high - low).clip(min=0).prod(axis=2).sum(axis=1).argmin()]
