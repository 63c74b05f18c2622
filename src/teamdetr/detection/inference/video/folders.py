"""A folder of numbered images, read as a video."""

import configparser
import re
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

from PIL import Image

from teamdetr.console import log
from teamdetr.detection.inference.video.reading import HIGHEST_RATE, LOWEST_RATE, USUAL_RATE, Frame, is_video
from teamdetr.errors import InputError
from teamdetr.files import list_folder, read_text
from teamdetr.imaging.images import is_image

_SEQUENCE_FILE = "seqinfo.ini"  # of a MOTChallenge sequence, whose frames are in img1/


class FrameFolder:
    """Frames are in the order of the numbers in their names, so 9.png comes before 10.png."""

    start = 0.0
    time_base = Fraction(1, 1_000_000)

    def __init__(
        self, folder: Path, load: Callable[[Path], Image.Image], every: int = 1, fps: Fraction | None = None
    ) -> None:
        self.source = folder
        self._load = load
        self._every = every
        frames_folder = folder / "img1" if (folder / "img1").is_dir() else folder
        self._files = _in_order(frames_folder)
        self._fps = fps or _stated_rate(frames_folder)
        self.rate = max(self._fps / every, LOWEST_RATE)
        self.seconds = float(len(self._files) / self._fps)

    def frames(self) -> Iterator[Frame]:
        """As in a damaged video, a frame that cannot be read is passed over, and an error follows."""
        failures = []
        for index in range(0, len(self._files), self._every):
            try:
                image = self._load(self._files[index])
            except InputError as error:
                failures.append(str(error))
                continue
            yield Frame(index=index, time=float(index / self._fps), image=image)
        if failures:
            raise InputError(
                f"{self.source}: {len(failures):,} of the frames could not be read. {failures[0]}"
            )


def to_rate(fps: Any, name: str = "fps") -> Fraction:
    try:
        if LOWEST_RATE <= (rate := Fraction(str(fps))) <= HIGHEST_RATE:
            return rate
    except (ValueError, ZeroDivisionError):
        pass
    raise InputError(f"{name} is the frames a second, from 0.001 to {HIGHEST_RATE:,}; got {fps!r}.")


def _in_order(folder: Path) -> list[Path]:
    every_file = list_folder(folder)[0]
    files = [file for file in every_file if is_image(file)]
    if not files:
        advice = "Name one of its videos." if any(map(is_video, every_file)) else "Name the folder that does."
        raise InputError(f"{folder}: is a folder that holds no frames. {advice}")
    first_by_pattern: dict[tuple[str, ...], Path] = {}
    by_numbers: dict[tuple[int, ...], Path] = {}
    for file in files:
        stem = re.sub(r"[._]rf\.[0-9a-f]{32}$", "", file.stem)  # Roboflow appends a hash
        first_by_pattern.setdefault(tuple(re.split("[0-9]+", stem.casefold())), file)
        other = by_numbers.setdefault(_numbers_in(stem), file)
        if len(first_by_pattern) > 1 or other != file:
            other = files[0] if len(first_by_pattern) > 1 else other
            raise InputError(
                f"{folder}: the order of the frames is unclear, because {other.name} and {file.name} are "
                "not numbered in one series. Give each series a folder of its own."
            )
    return [by_numbers[numbers] for numbers in sorted(by_numbers)]


def _numbers_in(stem: str) -> tuple[Any, ...]:
    """A name with one decimal number holds seconds, in which 1.5 comes after 1.25."""
    if seconds := re.fullmatch(r"[^0-9]*([0-9]+\.[0-9]+)[^0-9]*", stem):
        return (Fraction(seconds[1]),)
    return tuple(map(int, re.findall("[0-9]+", stem)))


def _stated_rate(folder: Path) -> Fraction:
    file = folder.absolute().parent / _SEQUENCE_FILE
    if not file.is_file():
        log.info(f"{folder}: times are for {USUAL_RATE} frames a second. Give --fps if that is wrong.")
        return USUAL_RATE
    settings = configparser.ConfigParser(interpolation=None)
    try:
        settings.read_string(read_text(file))
        return to_rate(settings.get("Sequence", "frameRate"), f"{file}: frameRate")
    except configparser.Error as error:
        raise InputError(f"{file}: states no frameRate under [Sequence]. Give --fps.") from error
