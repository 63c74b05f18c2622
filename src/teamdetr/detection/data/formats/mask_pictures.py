"""Pictures whose pixels are labels, and the connected pieces of each value in them."""

import hashlib
import io
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.detection.core.masks import Mask, Rle
from teamdetr.detection.data.cache import cache_folder
from teamdetr.errors import InputError, TeamDetrError
from teamdetr.files import read_json, write_json
from teamdetr.imaging.images import MAX_IMAGE_PIXELS
from teamdetr.progress import track

MAX_PIECES = 10_000  # of a picture

_FORMAT_VERSION = 1
_DATASETS_REMEMBERED = 16
_GREY = 0x010101


class Picture(NamedTuple):
    values: NDArray[Any]  # (H, W) grey levels, indices of a palette, or colours as 0xRRGGBB
    palette: list[int]  # of each index, if they are indices
    is_colour: bool = False


class Region(NamedTuple):
    """All the pixels of one value other than 0."""

    value: int
    colour: int  # 0xRRGGBB
    pieces: list[Rle]


class Regions(NamedTuple):
    width: int
    height: int
    has_zero: bool
    regions: list[Region]


def read_values(source: Path | bytes) -> Picture:
    """As stored, without scaling or colour management. Transparent pixels are 0."""
    name = source if isinstance(source, Path) else "The mask"
    formats = ("PNG", "BMP", "TIFF", "GIF", "WEBP", "JPEG")
    try:
        with Image.open(source if isinstance(source, Path) else io.BytesIO(source), formats=formats) as image:
            if image.width * image.height > MAX_IMAGE_PIXELS:
                raise ValueError(f"it has more than {MAX_IMAGE_PIXELS:,} pixels")
            if image.format == "JPEG":  # its noise leaves only black and white to go by
                return Picture(np.uint8(255) * (np.asarray(image.convert("L")) > 127), [])
            return _picture(image)
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files
        raise InputError(f"{name}: cannot be read as a mask ({error}).") from error


def _picture(image: Image.Image) -> Picture:
    if image.mode == "P":
        colours = np.reshape(image.getpalette() or (), (-1, 3)) @ (65536, 256, 1)
        indices = np.asarray(image)
        if (colours[np.unique(indices)] % _GREY).any() or not colours[0]:
            return Picture(indices, colours.astype(int).tolist())
        image = image.convert("L")  # an optimiser has put greys in a palette, in any order
    if image.mode in ("1", "L", "F") or image.mode.startswith("I"):
        values = np.asarray(image.convert("L") if image.mode == "1" else image)
        return Picture(np.rint(np.nan_to_num(values)).astype(np.int32) if image.mode == "F" else values, [])
    red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")), -1, 0)
    if not (red.any() or green.any() or blue.any()):  # painted only in its transparency
        return Picture(alpha * (alpha.min() == 0), [])
    is_shown = alpha > 127 if alpha.any() else True
    if (red == green).all() and (red == blue).all():
        return Picture(red * is_shown, [])
    return Picture((red.astype(np.int32) << 16 | green.astype(np.int32) << 8 | blue) * is_shown, [], True)


def is_flat(path: Path) -> bool:
    """Whether it is painted in areas of one value, as a mask is and a photograph is not."""
    with suppress(InputError):
        values = read_values(path).values
        if path.suffix.lower() in (".jpg", ".jpeg"):
            with Image.open(path, formats=("JPEG", "PNG")) as image:
                levels = np.asarray(image.convert("L"))
            return bool(((levels < 32) | (levels > 223)).mean() > 0.95)
        return bool((values[:, 1:] == values[:, :-1]).sum() > 0.7 * values.size)
    return False


def regions_of(paths: Sequence[Path], root: Path) -> dict[Path, Regions | InputError]:
    """They are remembered for files that do not change. ``root`` only names the cache file."""
    file = cache_folder() / "mask-pictures" / f"{hashlib.sha256(bytes(root)).hexdigest()[:32]}.json"
    remembered = {}
    with suppress(ValueError, LookupError, TypeError):
        for stamp, (width, height, has_zero, regions) in read_json(file)["files"].items():
            remembered[stamp] = Regions(width, height, has_zero, [Region(*region) for region in regions])
    stamps = {path: _stamp(path) for path in paths}
    results: dict[Path, Regions | InputError] = {}
    new = [path for path in paths if stamps[path] not in remembered]
    for path in track(new, "Reading masks") if new else ():
        try:
            remembered[stamps[path]] = _regions(path)
        except InputError as error:
            results[path] = InputError(str(error))
    sound = {path: remembered[stamp] for path, stamp in stamps.items() if stamp in remembered}
    if len(new) > len(results):
        with suppress(TeamDetrError, OSError):
            files = {stamps[path]: regions for path, regions in sound.items()}
            write_json(file, {"files": files}, indent=None)
            oldest_first = sorted(file.parent.glob("*.json"), key=lambda old: old.stat().st_mtime)
            for old in oldest_first[:-_DATASETS_REMEMBERED]:
                old.unlink()
    return results | sound


def _stamp(path: Path) -> str:
    status = path.stat()
    numbers = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    return f"{_FORMAT_VERSION} {numbers} {path}"


def _regions(path: Path) -> Regions:
    from scipy import ndimage  # it takes long to import, and few datasets need it

    picture = read_values(path)
    values = picture.values if picture.palette or picture.is_colour else _black_and_white(picture.values)
    height, width = values.shape
    distinct = np.union1d(values[:, 0], values[:, 1:][values[:, 1:] != values[:, :-1]])
    too_many = InputError(f"{path}: has more than {MAX_PIECES:,} separate pieces, so it is no mask.")
    if len(distinct) > MAX_PIECES:
        raise too_many
    regions = []
    count = 0
    windows = ndimage.find_objects(np.searchsorted(distinct, values) + 1)
    for value, window in zip(distinct.tolist(), windows, strict=True):
        if value == 0:
            continue
        numbered, found = ndimage.label(values[window] == value, np.ones((3, 3)))
        if (count := count + found) > MAX_PIECES:
            raise too_many
        pieces = []
        for number, (rows, columns) in enumerate(ndimage.find_objects(numbered), 1):
            left, top = window[1].start + columns.start, window[0].start + rows.start
            pieces.append(Mask.from_patch(numbered[rows, columns] == number, left, top).rle(width, height))
        colour = dict(enumerate(picture.palette)).get(value, value if picture.is_colour else value * _GREY)
        regions.append(Region(value, colour, pieces))
    return Regions(width, height, bool((distinct == 0).any()), regions)


def _black_and_white(levels: NDArray[Any]) -> NDArray[Any]:
    """A binary mask with soft edges gets hard ones, and one with a white ground a black one."""
    if levels.max() != 255:
        return levels
    is_grey = (levels > 0) & (levels < 255)
    inner = levels[1:-1, 1:-1]
    neighbours = (levels[:-2, 1:-1], levels[2:, 1:-1], levels[1:-1, :-2], levels[1:-1, 2:])
    is_inside = is_grey[1:-1, 1:-1] & np.logical_and.reduce([inner == each for each in neighbours])
    if is_inside.sum() > 0.02 * is_grey.sum():  # areas of grey are labels
        return levels
    is_white = levels > 127
    is_inverted = is_white[[0, -1]].all() and is_white[:, [0, -1]].all() and not is_white.all()
    return np.uint8(255) * (is_white != is_inverted)
