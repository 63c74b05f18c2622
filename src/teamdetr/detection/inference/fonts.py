"""Writing class names in any script, with whichever fonts the computer has for their letters."""

import os
import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from importlib.resources import files
from itertools import groupby
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from teamdetr.console import log

_LONGEST_NAME = 40  # characters
_UNPRINTABLE = ("Cc", "Cs")  # control characters and lone surrogates
_OWN_FILE = str(files("teamdetr") / "fonts" / "DejaVuSans.ttf")  # Latin, Greek, Cyrillic, Hebrew, Arabic
_NO_LETTER = "\U0010ffff"
_FONT_FOLDERS = (
    "/usr/share/fonts",
    "/usr/local/share/fonts",
    "~/.local/share/fonts",
    "~/.fonts",
    "/System/Library/Fonts",
    "/Library/Fonts",
    "~/Library/Fonts",
    "$WINDIR/Fonts",
    "$LOCALAPPDATA/Microsoft/Windows/Fonts",
)


@lru_cache(maxsize=4096)
def printable(name: str, stand_in: str) -> str:
    """The name on one line and not too long; or ``stand_in``, with a warning, if no font has its letters."""
    plain = "".join(" " if unicodedata.category(letter) in _UNPRINTABLE else letter for letter in name)
    text = " ".join(plain.split())
    text = text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 1] + "…"
    if all(map(_font_file, text)):
        return text or stand_in
    log.warning(
        f"No font on this computer has the letters of '{text}', so pictures show it as '{stand_in}'. "
        "Install one, such as Noto Sans for that script."
    )
    return stand_in


@lru_cache(maxsize=512)
def label(name: str, suffix: str, size: int, ink: str, paper: str) -> Image.Image:
    """A ``printable`` name and what follows it, on a plate. ``size`` is the font's. Do not draw on it."""
    whole = _font_file(name)  # one font, if possible: letters join and change direction only within a run
    by_font = [(whole, name)] if whole else [(file, "".join(run)) for file, run in groupby(name, _font_file)]
    runs = [(_font(file or _OWN_FILE, size), text) for file, text in [*by_font, (None, suffix)] if text]
    extents = [font.getbbox(text, anchor="ls") for font, text in runs]
    rise = max(round(0.8 * size), *(round(-extent[1]) for extent in extents))
    fall = max(round(0.22 * size), *(round(extent[3]) for extent in extents))
    lengths = [font.getlength(text) for font, text in runs]
    margin = max(1, size // 10)
    plate = Image.new("RGB", (round(sum(lengths)) + 4 * margin, rise + fall + 2 * margin), paper)
    canvas, x = ImageDraw.Draw(plate), 2.0 * margin
    for (font, text), length in zip(runs, lengths, strict=True):
        canvas.text((x, margin + rise), text, font=font, fill=ink, anchor="ls")
        x += length
    return plate


@lru_cache(maxsize=4096)
def _font_file(text: str) -> str | None:
    """A font that has all of these letters. Joiners and variation selectors need no glyph."""
    needed = {c for c in text if unicodedata.category(c) != "Cf" and not "\ufe00" <= c <= "\ufe0f"} - {" "}
    if _has(_OWN_FILE, needed):
        return _OWN_FILE
    return next((file for file in _system_files() if _has(file, needed)), None)


def _has(file: str, letters: set[str]) -> bool:
    """A font draws all the letters that it lacks alike."""
    with suppress(OSError):  # a damaged font has nothing, nor has one of bitmaps
        font = ImageFont.truetype(file, 23, layout_engine=ImageFont.Layout.BASIC)
        lacking = bytes(font.getmask(_NO_LETTER))
        return all(bytes(font.getmask(letter)) != lacking for letter in letters)
    return False


@cache
def _system_files() -> list[str]:
    """Plain sans-serif faces first. Last-resort fonts have a placeholder for every letter."""

    def rank(file: str) -> tuple[bool, bool, str]:
        name = file.lower()
        return "sans" not in name, any(word in name for word in ("bold", "italic", "oblique", "thin")), name

    folders = (Path(os.path.expanduser(os.path.expandvars(name))) for name in _FONT_FOLDERS)  # noqa: PTH111
    found = (str(file) for folder in folders for file in folder.rglob("*.[oOtT][tT][cCfF]"))
    return sorted((file for file in found if "lastresort" not in file.lower()), key=rank)


@lru_cache(maxsize=64)
def _font(file: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(file, size)
