"""What a page is made of, and how it writes numbers."""

import math
import os
import shlex
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup

from teamdetr.detection.report.plots.style import Drawing
from teamdetr.detection.report.rendering import data_url

_MEDIA_TYPES = {"svg": "image/svg+xml", "png": "image/png"}


@dataclass(frozen=True)
class Picture:
    stem: str  # of its file
    drawing: Drawing
    note: str = ""  # stands above it: whose it is, or of which image

    @property
    def file(self) -> str:
        return f"{self.stem}.{self.drawing.format}"

    @property
    def url(self) -> Markup:
        return data_url(self.drawing.data, _MEDIA_TYPES[self.drawing.format])

    @property
    def elements(self) -> Markup:
        """Of an inline drawing, whose own template escaped its text."""
        return Markup(self.drawing.data.decode())


@dataclass(frozen=True)
class Curve:
    """A table's cell that holds a small plot."""

    values: Sequence[float]  # from 0 to 1, evenly spaced

    @property
    def points(self) -> str:
        step = 100 / (len(self.values) - 1)
        points = (f"{step * index:.0f},{100 * (1 - value):.0f}" for index, value in enumerate(self.values))
        return " ".join(points)


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    rows: Sequence[Sequence[str | Curve]]
    folded_as: str = ""  # a long table is closed at first, under these words
    is_sortable: bool = False


@dataclass(frozen=True)
class Card:
    title: str
    how_to_read: str
    pictures: Sequence[Picture] = ()
    tables: Sequence[Table] = ()
    key: Sequence[tuple[str, str]] = ()  # the colours of boxes, and what each means
    command: str = ""  # follows ``how_to_read``

    @property
    def is_wide(self) -> bool:
        return bool(self.tables) or len(self.pictures) > 1 or self.pictures[0].drawing.is_wide


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    introduction: str
    cards: Sequence[Card]


def command_line(*arguments: object) -> str:
    """Quoted for this system's shell. Paths are shortened, since a report is passed around."""
    words = ["teamdetr", *(_short(word) if isinstance(word, Path) else str(word) for word in arguments)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def _short(path: Path) -> str:
    """From the working folder if it lies there, or else just its name."""
    whole = path.resolve()
    here = Path.cwd().resolve()
    is_above_home = here in Path.home().parents or here == here.parent
    return str(whole.relative_to(here)) if whole.is_relative_to(here) and not is_above_home else whole.name


def number(value: float | None, form: str) -> str:
    return "–" if value is None or math.isnan(value) else format(value, form)


def points(share: float | None, sign: str = "") -> str:
    return number(None if share is None else 100 * share, f"{sign}.1f")


def percent(share: float | None) -> str:
    return number(share, ".0%")
