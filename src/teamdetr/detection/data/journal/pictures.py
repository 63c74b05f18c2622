"""Which file holds the picture that a correction was made on: the one with its digest, then its path."""

import base64
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image

from teamdetr.detection.data.journal.corrections import Correction
from teamdetr.errors import InputError
from teamdetr.files import file_digest
from teamdetr.imaging.images import load_image

_THUMBNAIL = (16, 16)
_LEVELS_MOVED = 3  # of 255: the most by which saving a picture again changes a pixel of its thumbnail


def stamp_of(path: Path) -> str:
    """Begins with the file's size. It changes whenever the file is written, or another takes its name."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


def digest_of(path: Path) -> str:
    """As ``Sample.digest``, without decoding. Empty if the file cannot be read."""
    return _digest(path, stamp_of(path))


@lru_cache(2**18)
def _digest(path: Path, stamp: str) -> str:
    with suppress(OSError):
        if path.is_file():
            return file_digest(path)
    return ""


def thumbnail_of(path: Path) -> str:
    """Grey levels, in base 64."""
    small = load_image(path, at_least=(512, 512)).resize(_THUMBNAIL, Image.Resampling.BOX)
    return base64.b64encode(small.convert("L").tobytes()).decode()


def is_in_place(correction: Correction) -> bool:
    """Whether the picture is still where it was corrected. Version 1 can only ask whether any file is."""
    if not (stamp := stamp_of(correction.path)):
        return False
    is_untouched = not correction.digest or stamp == correction.stamp
    return is_untouched or digest_of(correction.path) == correction.digest


def place(
    corrections: Sequence[Correction], paths: Collection[Path]
) -> tuple[dict[Path, Correction], list[Correction]]:
    """The correction of each of ``paths`` that has one, and those whose pictures are nowhere to be seen."""
    placed: dict[Path, Correction] = {}
    moved = []
    for correction in sorted(corrections, key=lambda correction: (-correction.time, -correction.line)):
        if not is_in_place(correction):
            moved.append(correction)
        elif correction.path in paths:
            placed.setdefault(correction.path, correction)

    by_size = defaultdict(list)  # so that few files are read
    for path in paths if moved else ():
        by_size[stamp_of(path).partition(" ")[0]].append(path)
    by_digest = defaultdict(list)
    for size in {correction.stamp.partition(" ")[0] for correction in moved if correction.digest}:
        for path in by_size[size]:
            by_digest[digest_of(path)].append(path)

    unseen = []
    for correction in moved:
        copies = by_digest[correction.digest] if correction.digest else []
        namesakes = [path for path in copies if path.name == correction.path.name]
        if free := [path for path in namesakes + copies if _is_older(placed.get(path), correction)]:
            placed[free[0]] = correction
        elif not copies:
            unseen.append(correction)

    lost = []
    for correction in unseen:
        if correction.path in paths and correction.path not in placed and _was_saved_again(correction):
            placed[correction.path] = correction
        else:
            lost.append(correction)
    return placed, lost


def _is_older(rival: Correction | None, correction: Correction) -> bool:
    """Within one journal, two corrections of equal files are those of two copies."""
    return rival is None or (rival.journal is not correction.journal and rival.time < correction.time)


def _was_saved_again(correction: Correction) -> bool:
    """A neighbour that took the name may look much the same, but was not written since the correction."""
    try:
        texts = thumbnail_of(correction.path), correction.thumbnail
        now, then = (np.frombuffer(base64.b64decode(text), np.uint8).astype(int) for text in texts)
        is_newer = correction.path.stat().st_mtime > correction.time - 0.01  # files have a coarser clock
        return bool(abs(now - then).max() <= (_LEVELS_MOVED if is_newer else 0))
    except (InputError, OSError, ValueError):
        return False
