"""Saving figures that hold users' text."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from teamdetr.files import replacing

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator["Figure"]:
    """A figure of this size in inches, saved at the end of the block. A $ in its text stays a $."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context({"text.parse_math": False, "text.usetex": False, "font.size": 9}):
        figure = Figure(figsize=(width, height), dpi=110)
        yield figure
        with replacing(path) as partial:
            figure.savefig(partial, format=path.suffix[1:] or "png", bbox_inches="tight")


def picture_path(folder: Path, number: int, source: Path) -> Path:
    """Where the picture of the ``number``-th input goes. Inputs that share a name stay apart."""
    return folder / f"{number:03}-{source.stem[:100]}.png"
