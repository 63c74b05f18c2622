"""Long work on many images: each result is saved as it comes, and the time left is told."""

import hashlib
import json
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from teamdetr.console import count_of, log
from teamdetr.engine.display import duration
from teamdetr.files import writing

T = TypeVar("T")

_FORMAT_VERSION = 1
_FIRST_NEWS = 1.0  # seconds
_SECONDS_BETWEEN_NEWS = 15


def fingerprint(*parts: object) -> str:
    """A file name for work with these settings, so that no other work takes its results."""
    return hashlib.sha256(ascii((_FORMAT_VERSION, *parts)).encode()).hexdigest()[:32]


def stamp(path: Path) -> str:
    """A key for a file, which changes when the file does."""
    status = path.stat()
    return fingerprint(path.resolve(), status.st_size, status.st_mtime_ns)


class Journal:
    """JSON values by key, each on a line of a file that only grows. A kill costs at most the last one."""

    def __init__(self, file: Path) -> None:
        self.file = file
        self._values: dict[str, Any] = {}
        for line in file.read_bytes().splitlines() if file.is_file() else ():
            with suppress(ValueError, TypeError):  # cut short by a crash; that work is done again
                key, value = json.loads(line)
                self._values[key] = value

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def __getitem__(self, key: str) -> Any:
        return self._values[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self.update({key: value})

    def update(self, values: Mapping[str, Any]) -> None:
        with writing(self.file):
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with self.file.open("a", encoding="utf-8") as file:
                # The line feed ends what a crash left.
                file.writelines("\n" + json.dumps(pair) for pair in values.items())
        self._values |= values


def with_estimate(images: Iterable[T], doing: str, remaining: int, total: int) -> Iterator[T]:
    """Pass on the images that remain of ``total``. The time left is logged, so that a file gets it too."""
    if done := total - remaining:
        log.info(f"Resuming: {done:,} of {count_of(total, 'image')} were done before.")
    started, next_news = time.monotonic(), _FIRST_NEWS
    for number, image in enumerate(images, 1):
        yield image
        if (spent := time.monotonic() - started) >= next_news and number < remaining:
            next_news = spent + _SECONDS_BETWEEN_NEWS
            left = duration(spent / number * (remaining - number))
            log.info(f"{doing}: {done + number:,} of {total:,} images, about {left} left.")
