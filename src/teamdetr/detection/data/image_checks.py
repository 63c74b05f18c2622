"""Decoding every image once, in parallel, and remembering the result for files that do not change."""

import base64
import hashlib
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.data.cache import cache_folder
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import read_json, write_json
from teamdetr.imaging.images import THUMBNAIL_SIDE, measure_image
from teamdetr.progress import track
from teamdetr.runtime.cores import thread_count

_FORMAT_VERSION = 3
_DATASETS_REMEMBERED = 64
_FILES_PER_TASK = 32


class ImageFacts(NamedTuple):
    width: int  # upright
    height: int
    orientation: int  # EXIF
    digest: str  # of the file's bytes
    thumbnail: bytes  # grey levels
    time: float | None = None  # as in ``Sample``


def check_images(paths: Sequence[Path], root: Path) -> dict[Path, ImageFacts | InputError]:
    """The facts of each image, or what is wrong with it. ``root`` only names the cache file."""
    cache_file = cache_folder() / "image-checks" / f"{hashlib.sha256(bytes(root)).hexdigest()[:32]}.json"
    remembered = _load(cache_file)
    results: dict[Path, ImageFacts | InputError] = {}
    stamps = {}
    for path in paths:
        stamp = _stamp(path)
        match remembered.get(str(path)):
            case [old, int(width), int(height), int(turn), str(digest), str(levels), time] if old == stamp:
                results[path] = ImageFacts(width, height, turn, digest, base64.b64decode(levels), time)
            case _:
                stamps[path] = stamp
    if stamps:
        try:
            _check_in_parallel(list(stamps), results)
        finally:  # what was done before Ctrl-C need not be done again
            for path, stamp in stamps.items():
                if isinstance(facts := results.get(path), ImageFacts):
                    remembered[str(path)] = [
                        stamp,
                        *facts[:4],
                        base64.b64encode(facts.thumbnail).decode(),
                        facts.time,
                    ]
            _save(cache_file, remembered)
    return results


def look_alikes(some: Sequence[ImageFacts], others: Sequence[ImageFacts]) -> list[tuple[int, int]]:
    """The position of each of ``some`` that looks like one of ``others``, and the position of that one."""

    def levels(images: Sequence[ImageFacts]) -> NDArray[np.float32]:
        joined = b"".join(image.thumbnail for image in images)
        return np.frombuffer(joined, np.uint8).reshape(-1, THUMBNAIL_SIDE**2).astype(np.float32) - 128

    known = levels(others)
    order = known.mean(axis=1).argsort()
    known = known[order]
    means, squares = known.mean(axis=1), np.square(known).mean(axis=1)
    pairs = []
    for index, image in enumerate(levels(some)):
        # Saving again moves the levels by a small share of the contrast. Blank images never match.
        allowed = min(0.04 * image.std() + 0.4, 0.1 * image.std())
        low, high = np.searchsorted(means, image.mean() + np.array([-allowed, allowed], np.float32))
        if low < high:
            errors = squares[low:high] + (image @ image - 2 * (known[low:high] @ image)) / len(image)
            if errors.min() < allowed**2:
                pairs.append((index, int(order[low + errors.argmin()])))
    return pairs


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {THUMBNAIL_SIDE}"


def _check_in_parallel(paths: list[Path], results: dict[Path, ImageFacts | InputError]) -> None:
    """Threads suffice, because Pillow and hashlib release the interpreter lock."""
    tasks = [paths[start : start + _FILES_PER_TASK] for start in range(0, len(paths), _FILES_PER_TASK)]
    with warnings.catch_warnings(), ThreadPoolExecutor(min(thread_count(), 16)) as pool:
        warnings.simplefilter("ignore")  # Pillow's remarks on odd metadata
        checked = pool.map(lambda task: [check_image(path) for path in task], tasks)
        try:
            for task in track(tasks, "Checking images"):
                results.update(zip(task, next(checked), strict=True))
        finally:
            pool.shutdown(cancel_futures=True)


def check_image(path: Path) -> ImageFacts | InputError:
    digest = hashlib.sha256()
    try:
        if not path.is_file():
            return InputError(f"{path}: is not a file.")
        width, height, orientation, thumbnail = measure_image(path)
        with path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    except InputError as error:
        return InputError(str(error))  # a new one, since the traceback holds on to the decoded pixels
    except OSError as error:
        return InputError(f"{path}: cannot be read ({error.strerror}).")
    return ImageFacts(width, height, orientation, digest.hexdigest()[:32], thumbnail)


def _load(cache_file: Path) -> dict[str, Any]:
    """A cache that is absent, damaged or of another version only costs time."""
    with suppress(ValueError):
        match read_json(cache_file):
            case {"format_version": version, "files": dict(files)} if version == _FORMAT_VERSION:
                return files
    return {}


def _save(cache_file: Path, files: dict[str, Any]) -> None:
    with suppress(TeamDetrError, OSError):
        write_json(cache_file, {"format_version": _FORMAT_VERSION, "files": files}, indent=None)
        newest_first = sorted(cache_file.parent.glob("*.json"), key=lambda file: -file.stat().st_mtime)
        for file in newest_first[_DATASETS_REMEMBERED:]:
            file.unlink()
