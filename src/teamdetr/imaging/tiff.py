"""TIFF files as microscopes and map software write them: pages, many bands, deep values, no-data values."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray

from teamdetr.errors import InputError

_GDAL_NODATA = 42113
_ORIENTATION = 274
_OVERVIEW_OR_MASK = 0b101  # of the tag NewSubfileType
_PLAIN = (tifffile.PHOTOMETRIC.MINISBLACK, tifffile.PHOTOMETRIC.RGB)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what matters is raised


class Tiff:
    """An open file. Its pages leave out the overviews and masks that a map holds."""

    def __init__(self, file: BinaryIO) -> None:
        file.seek(0)
        self._file = tifffile.TiffFile(file)

    def page_numbers(self, most: int | None = None) -> list[int]:
        """Where each page lies among the file's directories."""
        numbers: list[int] = []
        offsets = set()
        page: Any
        for number, page in enumerate(self._file.pages):
            if page.offset in offsets:  # a damaged file's directories may form a ring
                break
            offsets.add(page.offset)
            if not page.subfiletype & _OVERVIEW_OR_MASK:
                numbers.append(number)
            if len(numbers) == most:
                break
        return numbers or [0]

    def has_pages(self) -> bool:
        numbers = self.page_numbers(most=2)
        return len(numbers) > 1 or self._page(numbers[0]).imagedepth > 1 or self._bare_pages() > 0

    def orientation(self, number: int) -> int:
        return int(self._page(number).tags.valueof(_ORIENTATION, 1))

    def no_data(self, number: int) -> float | None:
        with suppress(ValueError):
            return float(self._page(number).tags.valueof(_GDAL_NODATA, ""))
        return None

    def bands(self, number: int, check_size: Callable[[int, int], None]) -> Iterator[NDArray[Any]] | None:
        """The pixels (H, W, C) of a page that is deep or has bands of its own. None leaves it to Pillow.

        A volume gives each of its slices.
        Of more than four bands, the first three are taken as red, green and blue.
        """
        page = self._page(number)
        count = page.samplesperpixel
        is_photograph = page.bitspersample == 8 and page.photometric == _PLAIN[1] and count <= 4
        is_shallow = page.bitspersample <= 8 and page.sampleformat == 1
        is_grey = is_shallow and page.extrasamples in ((), (2,)) and count <= 2
        is_stack = page.imagedepth > 1 or self._bare_pages() > 0
        suits_pillow = page.photometric not in _PLAIN or is_photograph or is_grey or page.bitspersample == 12
        if suits_pillow and not is_stack:
            return None
        is_deep_rgb = (page.bitspersample, page.photometric, page.planarconfig) == (16, _PLAIN[1], 1)
        lacks_codec = page.compression not in tifffile.TIFF.DECOMPRESSORS or page.predictor == 3
        if lacks_codec and (count == 1 or (is_deep_rgb and count <= 4)):
            return None  # Pillow's libtiff has the codecs, for the layouts that Pillow knows
        check_size(page.imagewidth, page.imagelength * page.imagedepth * -(-count // 4))
        if not page.is_contiguous and len(page.dataoffsets) < math.prod(page.chunked):
            raise ValueError("strips or tiles are missing")  # tifffile would fill them with zeros
        try:
            pixels = page.asarray(squeeze=False, maxworkers=1)  # (planes, depth, H, W, samples)
        except (ValueError, ImportError, NotImplementedError) as error:
            if "imagecodecs" not in str(error):
                raise
            raise InputError(
                f"is a TIFF file whose {count} bands have a compression that needs a further package: "
                "pip install imagecodecs"
            ) from error
        return map(_to_bands, self._slices(page, pixels))

    def _slices(self, page: Any, pixels: NDArray[Any]) -> Iterator[NDArray[Any]]:
        yield from pixels.swapaxes(0, 1)
        for later in range(1, 1 + self._bare_pages()):
            self._file.filehandle.seek(page.dataoffsets[0] + later * pixels.nbytes)
            stored = pixels.dtype.newbyteorder(self._file.byteorder)
            yield np.frombuffer(self._file.filehandle.read(pixels.nbytes), stored).reshape(pixels[:, 0].shape)

    def _bare_pages(self) -> int:
        """Those that follow the first with no directory of their own, as in ImageJ's stacks of over 4 GB."""
        first = self._page(0)
        if not (first.is_imagej and first.is_final) or len(self.page_numbers(most=2)) > 1:
            return 0
        return int((self._file.imagej_metadata or {}).get("images", 1)) - 1

    def _page(self, number: int) -> Any:
        return self._file.pages[number]


def _to_bands(planes: NDArray[Any]) -> NDArray[Any]:
    """From (planes, H, W, samples)."""
    pixels = np.moveaxis(planes, 0, -1).reshape(*planes.shape[1:3], -1)
    if pixels.dtype.kind == "c":  # radar, before detection
        pixels = np.abs(pixels)
    return pixels[..., :3] if pixels.shape[2] > 4 else pixels
