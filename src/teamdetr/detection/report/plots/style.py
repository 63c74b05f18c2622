"""The colours and the look that all figures share."""

import io
import unicodedata
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, Literal, ParamSpec

import matplotlib
import numpy as np
from matplotlib.colors import LinearSegmentedColormap, to_hex
from matplotlib.figure import Figure

from teamdetr.detection.inference.drawing import PALETTE
from teamdetr.detection.report.rendering import printable

P = ParamSpec("P")

BLUE, ORANGE, GREEN, PINK, SKY, VERMILION, YELLOW = PALETTE[:7]
INK, MUTED, FAINT = "#1c2430", "#5d6878", "#e3e7ed"
MODEL_COLOURS = (BLUE, VERMILION)
# Lightness rises all the way, so the order of scales survives any colour blindness, and grey print.
SCALE_RAMP = LinearSegmentedColormap.from_list("scale", ["#00325a", BLUE, GREEN, ORANGE])
SHARE_RAMP = LinearSegmentedColormap.from_list("share", ["white", SKY, BLUE])
HALF, FULL = 6.0, 12.4  # inches: the width of one of the page's two columns, and of both

_SETTINGS: dict[Any, Any] = {
    "font.size": 9.5,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Verdana"],
    "text.color": INK,
    "text.parse_math": False,  # a class may be called "$5 or $10"
    "text.usetex": False,
    "axes.edgecolor": "#aab2bf",
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": FAINT,
    "xtick.color": "#aab2bf",
    "ytick.color": "#aab2bf",
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "legend.frameon": False,
    "legend.fontsize": 9,
    "svg.fonttype": "none",  # the viewer draws the text, with fonts for every script
    "svg.hashsalt": "teamdetr",
    "savefig.dpi": 150,
}


@dataclass(frozen=True)
class Drawing:
    data: bytes
    format: Literal["svg", "png"]
    is_wide: bool = False  # it needs both of the page's columns
    is_inline: bool = False  # SVG that the page holds as elements, so that its boxes answer the pointer


def plot(format: Literal["svg", "png"]) -> Callable[[Callable[P, Figure]], Callable[P, Drawing]]:
    """Run a function that makes a figure under the report's style, whatever the user's, and render it.

    Figures that hold users' text are SVG; those with thousands of points are PNG.
    """

    def decorate(make: Callable[P, Figure]) -> Callable[P, Drawing]:
        @wraps(make)
        def draw(*args: P.args, **kwargs: P.kwargs) -> Drawing:
            with matplotlib.rc_context(), warnings.catch_warnings():
                matplotlib.rcdefaults()
                matplotlib.rcParams.update(_SETTINGS)
                warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
                figure, file = make(*args, **kwargs), io.BytesIO()
                figure.savefig(file, format=format, metadata={"Date": None} if format == "svg" else None)
            return Drawing(file.getvalue(), format, figure.get_figwidth() > HALF)

        return draw

    return decorate


def canvas(
    width: float,
    height: float,
    *,
    left: float = 0.6,
    bottom: float = 0.5,
    top: float = 0.15,
    right: float = 0.15,
) -> Figure:
    """A figure with margins in inches. Automatic layout would draw everything twice."""
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(left / width, bottom / height, 1 - right / width, 1 - top / height)
    return figure


def team_colours(count: int) -> list[str]:
    return [to_hex(SCALE_RAMP(place)) for place in np.linspace(1 / 3, 1, count)]


def text_width(text: str) -> int:
    """In Latin letters."""
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in text)


def label(text: str, most: int = 22) -> str:
    """A user's text, shortened in the middle to about ``most`` letters' width."""
    text = printable(text)
    if (width := text_width(text)) > most:
        half = max(1, len(text) * most // width // 2)
        text = f"{text[:half]}…{text[len(text) - half + 1 :]}"
    return f" {text}" if text.startswith("_") else text  # legends drop labels that start so


def room_for(labels: list[str]) -> float:
    """Inches."""
    return 0.25 + 0.085 * max(map(text_width, labels), default=0)
