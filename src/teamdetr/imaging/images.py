"""Images as the model sees them: upright, 8-bit RGB, whatever the file holds."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from teamdetr.errors import InputError
from teamdetr.files import walk

MAX_IMAGE_PIXELS = 160_000_000

ImageSource = str | PathLike[str] | Image.Image | NDArray[Any]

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
}
# HEIC is listed although Pillow cannot decode it, so that phone photos are reported and not overlooked.
IMAGE_SUFFIXES = frozenset({".heic", ".heif"}.union(*_SUFFIXES_BY_FORMAT.values()))

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = frozenset({5, 6, 7, 8})  # the EXIF orientations that swap width and height


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: str | PathLike[str]) -> list[Path]:
    """The image files in a folder and its subfolders, sorted, without hidden files and ``__MACOSX``."""
    return [path for path in walk(Path(folder)) if is_image(path)]


def load_image(
    source: ImageSource, *, at_least: tuple[int, int] | None = None, decoding: int = 2
) -> Image.Image:
    """An upright 8-bit RGB image from a file, a PIL image or an (H, W) or (H, W, C) array in RGB order.

    ``at_least`` is the upright (width, height) that the caller will shrink the image to. A JPEG file is then
    decoded at a half, a quarter or an eighth of its size if that is still as large, which is much faster.
    """
    if isinstance(source, np.ndarray):
        return _to_upright_rgb(_from_array(source))
    if isinstance(source, Image.Image):
        with _naming_failures(getattr(source, "filename", "") or "The image"):
            return _to_upright_rgb(source)
    if not isinstance(source, str | PathLike):
        raise InputError(f"An image is a path, a PIL image or a NumPy array; got {type(source).__name__}.")
    with _naming_failures(source), _open(source) as image:
        if at_least is not None:
            width, height = at_least[::-1] if _orientation(image) in SIDEWAYS else at_least
            image.draft(None, (max(width, 1), max(height, 1)))
        return _to_upright_rgb(image)


def measure_image(path: Path) -> tuple[int, int, int]:
    """The upright width and height and the EXIF orientation of a file, once all of it has been decoded."""
    with _naming_failures(path), _open(path) as image:
        orientation = _orientation(image)
        width, height = image.size[::-1] if orientation in SIDEWAYS else image.size
        # A draft still reads every block of a JPEG, so it finds the same damage in less time.
        if image.draft(None, (1, 1)):
            image.load()
        else:
            width, height = _to_upright_rgb(image).size
        return width, height, orientation


@contextmanager
def _naming_failures(name: object) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{name}: has more than {MAX_IMAGE_PIXELS:,} pixels. Shrink or cut it.") from error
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
    return [name for name in _SUFFIXES_BY_FORMAT if name in Image.OPEN]


def _open(path: str | PathLike[str]) -> Image.Image:
    return Image.open(Path(path), formats=_formats())


def _orientation(image: Image.Image) -> int:
    _check_size(*image.size)  # a PNG is decoded in order to reach its EXIF data
    if image.format == "PNG":
        image.load()
    try:
        orientation = image.getexif().get(ExifTags.Base.Orientation)
    except Exception:  # viewers show a photo with damaged EXIF data as it is stored
        return 1
    return int(orientation) if orientation in _TO_UPRIGHT else 1


def _check_size(width: int, height: int) -> None:
    if width * height > MAX_IMAGE_PIXELS:
        raise Image.DecompressionBombError
    if width * height == 0:
        raise InputError("has no pixels.")


def _to_upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    image.load()  # first, because Pillow itself turns a TIFF while loading it
    orientation = _orientation(image)
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_to_8_bits(np.asarray(image)))
    if image.has_transparency_data:
        layer = image.convert("RGBA")
        rgb = Image.new("RGB", image.size, "white")
        rgb.paste(layer, mask=layer)
    else:
        rgb = image.convert("RGB")
    rgb.info = {}  # or loading the result would turn it again
    return rgb if orientation == 1 else rgb.transpose(_TO_UPRIGHT[orientation])


def _to_8_bits(pixels: NDArray[Any]) -> NDArray[np.uint8]:
    """uint16 spans 0 to 65535. Other types have no fixed range, so the brightest value tells it."""
    if pixels.dtype == np.uint8:
        return pixels
    values = np.nan_to_num(pixels.astype(np.float32), posinf=0, neginf=0)
    brightest = values.max()
    if (pixels.dtype.kind, pixels.itemsize) == ("u", 2) or brightest >= 512:
        values /= 257
    elif pixels.dtype.kind in "fb" and brightest < 2:  # resampling overshoots 1 and 255 a little
        values *= 255
    return values.round().clip(0, 255).astype(np.uint8)


def _from_array(pixels: NDArray[Any]) -> Image.Image:
    has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not has_image_shape or pixels.size == 0 or pixels.dtype.kind not in "buif":
        raise InputError(
            "An image array holds numbers in the shape (height, width) or (height, width, 1 to 4 channels); "
            f"got {pixels.dtype} in the shape {pixels.shape}."
        )
    with _naming_failures("The array"):
        _check_size(pixels.shape[1], pixels.shape[0])
    return Image.fromarray(_to_8_bits(pixels[:, :, 0] if pixels.shape[2:] == (1,) else pixels))
