"""Images at the size that training needs, so that a large photograph is decoded only once in a run."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import IO

from PIL import Image

from teamdetr.detection.data.cache import cache_folder

_MAX_DISK_BYTES = 20e9
_DISK_SHARE = 0.25  # of the free space


class ImageStore:
    """The first images stay in memory, and the next in a file that goes with the process. Nothing is rounded.

    A run passes over its images in turn, so to put new ones in the place of old would gain nothing.
    """

    def __init__(self, memory_bytes: float) -> None:
        self._memory_left = memory_bytes
        self._in_memory: dict[Hashable, Image.Image] = {}
        self._on_disk: dict[Hashable, tuple[int, tuple[int, int]]] = {}  # the offset and the size
        self._disk_left: float | None = None  # not known until the file is needed
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], Image.Image], is_costly: bool) -> Image.Image:
        """``load`` gives an RGB image. Only a costly one is worth a place on the disk."""
        if key in self._in_memory:
            return self._in_memory[key]
        if key in self._on_disk:
            return self._read(*self._on_disk[key])
        image = load()
        with self._lock:
            if key not in self._in_memory and key not in self._on_disk:
                self._keep(key, image, is_costly)
        return image

    def _keep(self, key: Hashable, image: Image.Image, is_costly: bool) -> None:
        pixels = image.width * image.height
        if 4 * pixels <= self._memory_left:
            self._memory_left -= 4 * pixels
            self._in_memory[key] = image
        elif is_costly:
            try:
                self._write(key, image)
            except OSError:  # the images are decoded again instead
                self._disk_left = 0

    def _write(self, key: Hashable, image: Image.Image) -> None:
        if self._disk_left is None:
            folder = cache_folder()  # the folder for temporary files may be held in memory
            folder.mkdir(parents=True, exist_ok=True)
            self._disk_left = min(_MAX_DISK_BYTES, _DISK_SHARE * shutil.disk_usage(folder).free)
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lives as long as the store)
            weakref.finalize(self, _close, self._file)
        if self._file and 3 * image.width * image.height <= self._disk_left:
            offset = self._file.seek(0, 2)
            self._disk_left -= self._file.write(image.tobytes())
            self._file.flush()
            self._on_disk[key] = offset, image.size

    def _read(self, offset: int, size: tuple[int, int]) -> Image.Image:
        assert self._file is not None
        with self._lock:
            self._file.seek(offset)
            data = self._file.read(3 * size[0] * size[1])
        return Image.frombytes("RGB", size, data)


def _close(file: IO[bytes]) -> None:
    with suppress(OSError):  # a full disk refuses what is left in the buffer
        file.close()
