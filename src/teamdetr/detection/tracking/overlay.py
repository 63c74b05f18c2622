"""Trails, lines, zones and counters on a frame."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from teamdetr.detection.inference.fonts import label, printable
from teamdetr.detection.inference.outputs import Overlay
from teamdetr.detection.tracking.counting import Counts
from teamdetr.detection.tracking.shapes import inward

_MOST_CLASSES = 8  # that get a counter


def overlay_of(counts: Counts) -> Overlay:
    """It draws the counts as they are now, even if it is called when they have moved on."""
    summary = counts.summary()
    trails = counts.trails()

    def draw(picture: Image.Image) -> None:
        canvas = ImageDraw.Draw(picture)
        size = max(11, max(picture.size) // 60)

        def stroke(points: Any) -> None:
            """White on black shows on any ground."""
            for colour, width in (("black", size // 7 + 3), ("white", size // 7 + 1)):
                canvas.line(np.ravel(points).tolist(), colour, width)

        def write(name: str, rest: str, corner: Sequence[float]) -> int:
            plate = label(name, rest, size, "white", "black")
            left, top = np.minimum(corner, np.subtract(picture.size, plate.size)).clip(0).astype(int).tolist()
            picture.paste(plate, (left, top))
            return top + plate.height

        for trail in trails:
            canvas.line(trail, "white", size // 7)
        for number, (zone, seen) in enumerate(zip(counts.zones, summary["zones"], strict=True), 1):
            stroke([*zone, zone[0]])
            now, ever = (sum(seen[key].values()) for key in ("present", "objects"))
            write(f"zone {number}", f": {now} now, {ever} in all", zone[0])
        for number, (line, crossed) in enumerate(zip(counts.lines, summary["lines"], strict=True), 1):
            middle = line.clip(0, picture.size).mean(axis=0)
            arrow = size * inward(line)
            tip = middle + 2 * arrow
            across = arrow[::-1] * (0.5, -0.5)
            stroke(line)
            stroke([middle, tip, tip - arrow + across, tip, tip - arrow - across])
            went_in, went_out = (sum(crossed[key].values()) for key in ("in", "out"))
            write(f"line {number}", f": {went_in} in, {went_out} out", middle + 2.5 * size * np.array([0, 1]))
        top = 0
        for name, count in islice(summary["objects"].items(), _MOST_CLASSES):
            top = write(printable(name, "?"), f": {count}", (0, top))

    return draw
