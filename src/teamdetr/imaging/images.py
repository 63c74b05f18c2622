"""Images as the model sees them: upright, 8-bit RGB, whatever the file holds."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from teamdetr.errors import InputError
from teamdetr.files import walk

MAX_IMAGE_PIXELS = 160_000_000

ImageSource = str | PathLike[str] | bytes | Image.Image | NDArray[Any]

_SUFFIXES_BY_FORMAT = {
    "JPEG": (".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"),
    "PNG": (".png",),
    "BMP": (".bmp",),
    "WEBP": (".webp",),
    "TIFF": (".tif", ".tiff"),
    "GIF": (".gif",),
    "PPM": (".ppm", ".pgm", ".pbm", ".pnm"),
    "JPEG2000": (".jp2",),
    "AVIF": (".avif",),
    "HEIF": (".heic", ".heif"),
}
IMAGE_SUFFIXES = frozenset().union(*_SUFFIXES_BY_FORMAT.values())
THUMBNAIL_SIDE = 12

TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = frozenset({5, 6, 7, 8})  # the EXIF orientations that swap width and height


class ImageTooLargeError(InputError):
    """An image has too many pixels."""


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: str | PathLike[str]) -> list[Path]:
    """The image files in a folder and its subfolders, sorted, without hidden files and ``__MACOSX``."""
    return [path for path in walk(Path(folder)) if is_image(path)]


def load_image(
    source: ImageSource,
    *,
    at_least: tuple[int, int] | None = None,
    decoding: int = 2,
    max_pixels: int = MAX_IMAGE_PIXELS,
) -> Image.Image:
    """An upright 8-bit RGB image from a file, its bytes, a PIL image or an (H, W) or (H, W, C) RGB array.

    ``at_least`` is the upright (width, height) that the caller will shrink the image to. A JPEG file is then
    decoded at a half, a quarter or an eighth of its size if that is still as large, which is much faster.

    A stored model keeps the ``decoding`` that it was trained with. 0 ignores transparency. 1 lays the image
    over white. 2 does so unless that would hide all of it, and brightens 16-bit data that uses fewer bits.
    A file of more than ``max_pixels`` is refused from its header.
    """
    if isinstance(source, np.ndarray):
        return _to_upright_rgb(_from_array(source, decoding), decoding)
    if isinstance(source, Image.Image):
        with _naming_failures(getattr(source, "filename", "") or "The image"):
            return _to_upright_rgb(source, decoding)
    if not isinstance(source, str | PathLike | bytes):
        raise InputError(
            f"An image is a path, a file's bytes, a PIL image or a NumPy array; got {type(source).__name__}."
        )
    name = "The image" if isinstance(source, bytes) else source
    with _naming_failures(name, max_pixels), _open(source) as image:
        _check_size(*image.size, max_pixels)
        is_deep = decoding >= 2 and _has_16_bit_colour(image)
        if at_least is not None:
            width, height = at_least[::-1] if _orientation(image) in SIDEWAYS else at_least
            image.draft(None, (max(width, 1), max(height, 1)))
        rgb = _to_upright_rgb(image, decoding)
        if is_deep and (high := np.asarray(rgb, np.uint16)).max() < 64:
            return Image.fromarray(_to_8_bits(high * 256 + np.asarray(_low_bytes(source)), decoding))
        return rgb


def measure_image(path: Path) -> tuple[int, int, int, bytes]:
    """A file's upright width and height, EXIF orientation and grey thumbnail, once all of it is decoded."""
    with _naming_failures(path), _open(path) as image:
        _check_size(*image.size)
        size = image.size
        # A draft still reads every block of a JPEG, so it finds the same damage in less time.
        draft = image.draft(None, (64, 64))
        orientation = _orientation(image)
        rgb = _to_rgb(image, decoding=2)
        small = rgb.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR, draft and draft[1]).convert("L")
        width, height = size if draft else rgb.size
        if (turn := _orientation(image)) != 1:  # Pillow itself turns a TIFF while loading it
            small = small.transpose(TO_UPRIGHT[turn])
            width, height = (height, width) if turn in SIDEWAYS else (width, height)
        return width, height, orientation, small.tobytes()


@contextmanager
def _naming_failures(name: object, max_pixels: int = MAX_IMAGE_PIXELS) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise ImageTooLargeError(f"{name}: has more than {max_pixels:,} pixels. Shrink or cut it.") from error
    except UnidentifiedImageError as error:
        raise InputError(f"{name}: is not an image in a known format. Save it as JPEG or PNG.") from error
    except Exception as error:  # Pillow's decoders raise errors of many kinds on damaged files
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: cannot be read ({error.strerror}).") from error
        raise InputError(f"{name}: the image is damaged ({error}).") from error


@cache
def _formats() -> list[str]:
    """Only photo formats are tried: some others that Pillow knows start outside programs."""
    Image.init()
    if "HEIF" not in Image.OPEN:
        pi_heif.register_heif_opener()
    return [name for name in _SUFFIXES_BY_FORMAT if name in Image.OPEN]


@contextmanager
def _open(source: str | PathLike[str] | bytes) -> Iterator[Image.Image]:
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_IMAGE_PIXELS stands in for it
    file: BinaryIO = io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb")  # noqa: SIM115
    with file:
        is_tiff = file.read(4) in (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
        try:
            image = Image.open(file, formats=_formats())
        except UnidentifiedImageError as error:
            if not is_tiff:
                raise
            raise InputError(
                "is a TIFF file that is damaged, or has over four bands or several bands of floats or 32-bit "
                "values. Save its visible bands as 8-bit RGB."
            ) from error
        yield image


def _has_16_bit_colour(image: Any) -> bool:
    return any(re.search(r"RGB[AX]?;16[BLN]", str(tile[3])) for tile in getattr(image, "tile", ()))


def _low_bytes(source: str | PathLike[str] | bytes) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    image: Any
    with _open(source) as image:
        for index, tile in enumerate(image.tile):
            options = swapped(tile[3]) if isinstance(tile[3], str) else (swapped(tile[3][0]), *tile[3][1:])
            image.tile[index] = getattr(tile, "_make", tuple)((*tile[:3], options))
        return _to_upright_rgb(image, decoding=0)


def _orientation(image: Image.Image) -> int:
    _check_size(*image.size)  # a PNG is decoded in order to reach its EXIF data
    if image.format == "PNG":
        image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with damaged EXIF data as it is stored
        return 1
    return int(orientation) if orientation in TO_UPRIGHT else 1


def _check_size(width: int, height: int, max_pixels: int = MAX_IMAGE_PIXELS) -> None:
    if width * height > max_pixels:
        raise Image.DecompressionBombError
    if width * height == 0:
        raise InputError("has no pixels.")


def _to_upright_rgb(image: Image.Image, decoding: int) -> Image.Image:
    rgb = _to_rgb(image, decoding)  # first, because Pillow itself turns a TIFF while loading it
    orientation = _orientation(image)
    return rgb if orientation == 1 else rgb.transpose(TO_UPRIGHT[orientation])


def _to_rgb(image: Image.Image, decoding: int) -> Image.Image:
    _check_size(*image.size)
    image.load()
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image), decoding))
    if image.has_transparency_data:
        image = image.convert("RGBA")
    # Some programs leave the fourth channel at zero, without meaning the image to be invisible.
    if image.mode == "RGBA" and (decoding == 1 or (decoding >= 2 and image.getchannel("A").getbbox())):
        rgb = Image.new("RGB", image.size, "white")
        rgb.paste(image, mask=image)
    else:
        rgb = image.convert("RGB")
    rgb.info = {}  # or loading the result would turn it again
    return rgb


def _to_8_bits(pixels: NDArray[Any], decoding: int) -> NDArray[np.uint8]:
    """The brightest value tells the range, which no type but uint8 can be trusted to fill."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    brightest = values.max()
    if (pixels.dtype.kind, pixels.itemsize) == ("u", 2) or brightest >= 512:
        bits = next((bits for bits in (8, 10, 12, 14) if brightest < 2**bits), 16)
        is_widened = decoding < 2 or bits == 16 or not (values % 257).any()  # from 8 bits, however dark
        values /= 257 if is_widened else (2**bits - 1) / 255
    elif pixels.dtype.kind in "fb" and brightest < 2:  # resampling overshoots 1 and 255 a little
        values *= 255
    return values.round().clip(0, 255).astype(np.uint8)


def _from_array(pixels: NDArray[Any], decoding: int) -> Image.Image:
    has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not has_image_shape or pixels.size == 0 or pixels.dtype.kind not in "buif":
        raise InputError(
            "An image array holds numbers in the shape (height, width) or (height, width, 1 to 4 channels); "
            f"got {pixels.dtype} in the shape {pixels.shape}."
        )
    with _naming_failures("The array"):
        _check_size(pixels.shape[1], pixels.shape[0])
    return Image.fromarray(_to_8_bits(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels, decoding))
