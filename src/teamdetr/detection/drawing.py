"""Labelled boxes on a picture."""

from collections.abc import Sequence
from functools import lru_cache
from importlib.resources import files

from PIL import Image, ImageDraw, ImageFont

from teamdetr.detection.detections import Detections

# Okabe and Ito's colours, which colour-blind readers can tell apart.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
_TAKES_DARK_TEXT = {"#E69F00", "#56B4E9", "#F0E442", "#CC79A7"}


def draw(
    image: Image.Image, found: Detections, classes: Sequence[str], *, scores: bool = True
) -> Image.Image:
    """A copy of ``image``, perhaps resized, with the boxes. ``classes`` fixes each name's colour."""
    picture = image.convert("RGB")
    canvas, side = ImageDraw.Draw(picture), max(picture.size)
    font, line = _font(max(10, round(side / 55))), max(1, round(side / 320))
    colour_of = {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(classes)}
    boxes = found.boxes_xyxy * ([picture.width / found.width, picture.height / found.height] * 2)
    # The most confident are drawn last, on top, and no line crosses a label.
    rows = list(zip(boxes.tolist(), found.scores.tolist(), found.labels.tolist(), strict=True))[::-1]
    for box, _, name in rows:
        canvas.rectangle(box, outline=colour_of.get(name, PALETTE[-1]), width=line)
    for (left, top, _, _), score, name in rows:
        colour = colour_of.get(name, PALETTE[-1])
        text = " ".join(name.split()) + (f" {score:.2f}" if scores else "")
        width, height = font.getlength(text) + 2 * line, sum(font.getmetrics())
        x, y = max(0, min(left, picture.width - width)), top - height if top >= height else max(top, 0)
        canvas.rectangle((x, y, x + width, y + height), fill=colour)
        canvas.text((x + line, y), text, font=font, fill="black" if colour in _TAKES_DARK_TEXT else "white")
    return picture


@lru_cache(maxsize=16)
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, which comes with matplotlib. Pillow's own font has only Latin letters."""
    return ImageFont.truetype(str(files("matplotlib") / "mpl-data/fonts/ttf/DejaVuSans.ttf"), size)
