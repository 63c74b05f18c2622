"""Decoding every image once, in parallel, and remembering the result for files that do not change."""

import base64
import hashlib
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from teamdetr.detection.data.cache import cache_folder
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import file_digest, read_json, write_json
from teamdetr.imaging.images import capture_time, measure_image
from teamdetr.progress import track
from teamdetr.runtime.cores import thread_count

_FORMAT_VERSION = 4
_DATASETS_REMEMBERED = 64
_FILES_PER_TASK = 32
_EPOCH = datetime(1970, 1, 1)  # a camera's clock has no time zone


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
                    levels = base64.b64encode(facts.thumbnail).decode()
                    remembered[str(path)] = [stamp, *facts[:4], levels, facts.time]
            _save(cache_file, remembered)
    return results


def _stamp(path: Path) -> str:
    try:
        status = path.stat()
    except OSError:
        return ""
    # On Windows, ctime is when the name was first used, so only st_ino shows that another file has taken it.
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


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


def check_image(source: Path | bytes) -> ImageFacts | InputError:
    """Of a file, or of its bytes."""
    try:
        if isinstance(source, Path) and not source.is_file():
            return InputError(f"{source}: is not a file.")
        width, height, orientation, thumbnail = measure_image(source)
        digest = file_digest(source)
    except InputError as error:
        return InputError(str(error))  # a new one, since the traceback holds on to the decoded pixels
    except OSError as error:
        return InputError(f"{source!s}: cannot be read ({error.strerror}).")
    taken = capture_time(source)
    time = None if taken is None else (taken - _EPOCH).total_seconds()
    return ImageFacts(width, height, orientation, digest, thumbnail, time)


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
