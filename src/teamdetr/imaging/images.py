"""Images as the model sees them: upright, 8-bit RGB, whatever the file holds."""

import io
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime, timedelta
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pi_heif
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from teamdetr.errors import InputError
from teamdetr.files import walk
from teamdetr.imaging.intensity import IntensityRange, extent, own_range, shared_range, to_8_bits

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
THUMBNAIL_SIDE = 32
_TIFF_MARKS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_ANIMATED = ("GIF", "PNG", "WEBP", "AVIF")  # the further frames of other formats are previews or depth maps
_FITTED_FILES = 48  # a range is fitted to so many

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


class _Decoded(NamedTuple):
    """A page as the file stores it."""

    pixels: Image.Image | NDArray[Any]  # an 8-bit image, or an array (H, W, C) of any depth
    size: tuple[int, int]  # the full width and height, though a JPEG may be decoded smaller
    orientation: int = 1  # the turn that is still to be made
    is_tiff: bool = False


def is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def find_images(folder: str | PathLike[str]) -> list[Path]:
    """The image files in a folder and its subfolders, sorted, without hidden files and ``__MACOSX``."""
    return [path for path in walk(Path(folder)) if is_image(path)]


def load_image(
    source: ImageSource,
    *,
    at_least: tuple[int, int] | None = None,
    intensity_range: IntensityRange | None = None,
    max_pixels: int = MAX_IMAGE_PIXELS,
) -> Image.Image:
    """An upright 8-bit RGB image from a file, its bytes, a PIL image or an (H, W) or (H, W, C) RGB array.

    Args:
        at_least: the upright (width, height) that the caller will shrink the image to. A JPEG file is then
            decoded at a half, a quarter or an eighth of its size if that is as large: see ``full_size``.
        intensity_range: the values that are black and white in data of more than 8 bits. By default they
            are chosen for this image alone.
        max_pixels: a file of more is refused from its header.
    """
    if isinstance(source, np.ndarray):
        return _to_upright_rgb(_from_array(source), intensity_range)
    if isinstance(source, Image.Image):
        with _naming_failures(getattr(source, "filename", "") or "The image"):
            return _to_upright_rgb(_from_pillow(source), intensity_range)
    if not isinstance(source, str | PathLike | bytes):
        raise InputError(
            f"An image is a path, a file's bytes, a PIL image or a NumPy array; got {type(source).__name__}."
        )
    with _opened(source, max_pixels) as file:
        return _to_upright_rgb(next(_decode(file, at_least, max_pixels)), intensity_range)


def load_pages(
    source: str | PathLike[str], intensity_range: IntensityRange | None = None
) -> Iterator[Image.Image]:
    """As ``load_image``, each page of a TIFF file or each frame of an animation, one at a time."""
    with _opened(source) as file:
        for page in _decode(file, every_page=True):
            yield _to_upright_rgb(page, intensity_range)


def has_pages(source: str | PathLike[str]) -> bool:
    """Whether a file holds several pictures. ``load_image`` gives the first."""
    if _is_jpeg(source):
        return False
    with _opened(source) as file:
        if _is_tiff(file):
            from teamdetr.imaging.tiff import Tiff

            return Tiff(file).has_pages()
        image = Image.open(file, formats=_formats())
        return image.format in _ANIMATED and getattr(image, "is_animated", False)


def full_size(image: Image.Image) -> tuple[int, int]:
    """The upright width and height of the file that ``load_image`` made this image from."""
    decoded_at, size = image.info.get("teamdetr.sizes", (None, None))
    return size if decoded_at == image.size else image.size  # a crop or a resized copy keeps the note too


def measure_image(path: Path | bytes) -> tuple[int, int, int, bytes]:
    """A file's upright width and height, EXIF orientation and grey thumbnail, once all of it is decoded."""
    with _opened(path) as file:
        # A draft still reads every block of a JPEG, so it finds the same damage in less time.
        page = next(_decode(file, at_least=(64, 64)))
        orientation = page.orientation
        if page.is_tiff:  # Pillow turns these while loading them
            from teamdetr.imaging.tiff import Tiff

            orientation = Tiff(file).orientation(0)
        rgb = _to_rgb(page)
        shrink = round(page.size[0] / rgb.width)  # a draft's last pixels lie partly outside the image
        region = (0, 0, page.size[0] / shrink, page.size[1] / shrink)
        small = rgb.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BILINEAR, region)
        thumbnail = _turned(small, page.orientation).convert("L").tobytes()
        return *_upright_size(page), orientation if orientation in TO_UPRIGHT else 1, thumbnail


def capture_time(source: str | PathLike[str] | bytes) -> datetime | None:
    """When a photograph was taken, by the camera's own clock, if the EXIF data in its header says."""
    with suppress(InputError), _opened(source) as file:
        exif = Image.Image.getexif(Image.open(file, formats=_formats()))  # a PNG's own method would decode it
        details = exif.get_ifd(ExifTags.IFD.Exif)
        tags = ExifTags.Base
        taken = details.get(tags.DateTimeOriginal), details.get(tags.DateTimeDigitized)
        for text in (*taken, exif.get(tags.DateTime)):
            with suppress(ValueError, TypeError):  # an unset clock writes zeros or blanks
                time = datetime(*map(int, re.findall(r"\d+", str(text))[:6]))  # type: ignore[arg-type]
                fraction = re.sub(r"\D", "", str(details.get(tags.SubsecTimeOriginal, "")))
                return time + timedelta(seconds=float(f"0.{fraction}"))
    return None


def fit_intensity_range(paths: Sequence[Path | bytes]) -> IntensityRange | None:
    """The values that are black and white in a dataset's deep images. None if each is to be scaled alone.

    That is so if most of the images have 8 bits, or if one range would leave them with little contrast.
    """
    chosen = paths[:: -(-len(paths) // _FITTED_FILES) or 1]
    candidates = [path for path in chosen if not _is_jpeg(path)]
    deep: list[tuple[IntensityRange, IntensityRange]] = []
    for index, path in enumerate(candidates):
        if 2 * (len(deep) + len(candidates) - index) <= len(chosen):
            break  # they can no longer be the most
        with _opened(path) as file:
            pixels = next(_decode(file)).pixels
        if isinstance(pixels, np.ndarray) and pixels.dtype != np.uint8:
            colours, _ = _split_alpha(pixels)
            deep.append((extent(colours), own_range(colours)))
    return shared_range(deep) if 2 * len(deep) > len(chosen) else None


@contextmanager
def _opened(source: str | PathLike[str] | bytes, max_pixels: int = MAX_IMAGE_PIXELS) -> Iterator[BinaryIO]:
    """The file. Whatever goes wrong with it in the block becomes an ``InputError`` that names it."""
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_IMAGE_PIXELS stands in for it
    warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of damaged tags, which are not needed
    if isinstance(source, bytes):
        with _naming_failures("The image", max_pixels):
            yield io.BytesIO(source)
    else:
        with _naming_failures(source, max_pixels), Path(source).open("rb") as file:
            yield file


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


def _is_jpeg(source: str | PathLike[str] | bytes) -> bool:
    """A file by its name, which costs nothing."""
    if isinstance(source, bytes):
        return source.startswith(b"\xff\xd8")
    return Path(source).suffix.lower() in _SUFFIXES_BY_FORMAT["JPEG"]


def _is_tiff(file: BinaryIO) -> bool:
    file.seek(0)
    return file.read(4) in _TIFF_MARKS


def _decode(
    file: BinaryIO,
    at_least: tuple[int, int] | None = None,
    max_pixels: int = MAX_IMAGE_PIXELS,
    every_page: bool = False,
) -> Iterator[_Decoded]:
    if _is_tiff(file):
        yield from _decode_tiff(file, max_pixels, every_page)
        return
    image = Image.open(file, formats=_formats())
    size = image.size
    _check_size(*size, max_pixels)
    if at_least is not None and image.format in ("JPEG", "MPO"):
        width, height = at_least[::-1] if _orientation(image) in SIDEWAYS else at_least
        image.draft(None, (max(width, 1), max(height, 1)))
        yield _from_pillow(image)._replace(size=size)
        return
    yield _with_all_bits(file, image, 0)
    if every_page and image.format in _ANIMATED:
        for number in range(1, getattr(image, "n_frames", 1)):
            image.seek(number)
            yield _from_pillow(image)


def _decode_tiff(file: BinaryIO, max_pixels: int, every_page: bool) -> Iterator[_Decoded]:
    from teamdetr.imaging.tiff import Tiff

    tiff = Tiff(file)
    image = None
    for number in tiff.page_numbers(None if every_page else 1):
        pages: Iterable[_Decoded]
        if slices := tiff.bands(number, partial(_check_size, max_pixels=max_pixels)):
            turn = tiff.orientation(number)
            pages = (_Decoded(bands, (bands.shape[1], bands.shape[0]), turn) for bands in slices)
        else:
            image = image or Image.open(file, formats=["TIFF"])
            image.seek(number)
            _check_size(*image.size, max_pixels)
            pages = [_from_premultiplied(image) or _with_all_bits(file, image, number)]
        no_data = tiff.no_data(number)
        for page in pages:
            pixels = page.pixels
            if no_data is not None and isinstance(pixels, np.ndarray) and pixels.dtype != np.uint8:
                with np.errstate(over="ignore"):
                    pixels = np.where(pixels == no_data, np.float32("nan"), pixels)
            yield page._replace(pixels=pixels, is_tiff=True)


def _from_premultiplied(image: Any) -> _Decoded | None:
    """Pillow divides the colours by a band that is tagged as premultiplied alpha, even if it is infrared."""
    if not any(tile.args[0] == "RGBa" for tile in image.tile):
        return None
    image.tile = [tile._replace(args=("RGBA", *tile.args[1:])) for tile in image.tile]
    page = _from_pillow(image)
    if _is_transparency(image.getchannel("A"), is_tiff=True):
        return page._replace(pixels=Image.merge("RGBa", image.split()).convert("RGBA"))
    return page


def _with_all_bits(file: BinaryIO, image: Any, number: int) -> _Decoded:
    """Pillow keeps only the high byte of 16-bit colour. Told the other byte order, it keeps the low one."""

    def swapped(mode: str) -> str:
        return mode[:-1] + ("L" if mode.endswith("B") else "B")

    is_deep = any(re.search(r"RGB[AX]?;16[BLN]", str(tile[3])) for tile in getattr(image, "tile", ()))
    high = _from_pillow(image)
    if not is_deep:
        return high
    low: Any = Image.open(file, formats=_formats())
    low.seek(number)
    for index, tile in enumerate(low.tile):
        options = swapped(tile[3]) if isinstance(tile[3], str) else (swapped(tile[3][0]), *tile[3][1:])
        low.tile[index] = tile._replace(args=options)
    return high._replace(pixels=np.asarray(image, np.uint16) * 256 + np.asarray(low))


def _from_pillow(image: Image.Image) -> _Decoded:
    _check_size(*image.size)
    image.load()  # first, because Pillow itself turns a TIFF while loading it
    pixels = np.asarray(image)[..., None] if image.mode.startswith(("I", "F")) else image
    return _Decoded(pixels, full_size(image), _orientation(image), image.format == "TIFF")


def _from_array(pixels: NDArray[Any]) -> _Decoded:
    has_image_shape = pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)
    if not has_image_shape or pixels.size == 0 or pixels.dtype.kind not in "buif":
        raise InputError(
            "An image array holds numbers in the shape (height, width) or (height, width, 1 to 4 channels); "
            f"got {pixels.dtype} in the shape {pixels.shape}."
        )
    with _naming_failures("The array"):
        _check_size(pixels.shape[1], pixels.shape[0])
    return _Decoded(np.atleast_3d(pixels), (pixels.shape[1], pixels.shape[0]))


def _orientation(image: Image.Image) -> int:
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


def _upright_size(page: _Decoded) -> tuple[int, int]:
    return page.size[::-1] if page.orientation in SIDEWAYS else page.size


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(TO_UPRIGHT[orientation]) if orientation in TO_UPRIGHT else image


def _to_upright_rgb(page: _Decoded, intensity_range: IntensityRange | None) -> Image.Image:
    rgb = _turned(_to_rgb(page, intensity_range), page.orientation)
    rgb.info = {}  # or loading the result would turn it again
    if rgb.size != _upright_size(page):
        rgb.info["teamdetr.sizes"] = rgb.size, _upright_size(page)
    return rgb


def _to_rgb(page: _Decoded, intensity_range: IntensityRange | None = None) -> Image.Image:
    if isinstance(page.pixels, np.ndarray):
        colours, band = _split_alpha(page.pixels)
        levels = to_8_bits(colours, intensity_range)
        rgb = Image.fromarray(levels if levels.shape[2] == 3 else levels[..., 0]).convert("RGB")
        alpha = None if band is None else Image.fromarray(to_8_bits(band)[..., 0])
    elif page.pixels.has_transparency_data:
        rgba = page.pixels.convert("RGBA")
        rgb = rgba.convert("RGB")
        alpha = rgba.getchannel("A")
    else:
        return page.pixels.convert("RGB")
    if alpha is None or not _is_transparency(alpha, page.is_tiff):
        return rgb
    return Image.composite(rgb, Image.new("RGB", rgb.size, "white"), alpha)


def _split_alpha(pixels: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any] | None]:
    """The grey or RGB bands, and the band after them, if there is one."""
    return (pixels, None) if pixels.shape[2] % 2 else (pixels[..., :-1], pixels[..., -1:])


def _is_transparency(band: Image.Image, is_tiff: bool) -> bool:
    """Transparency is mostly all or nothing. A band that is not holds data, such as near infrared.

    Nor is one that is zero everywhere, as some programs leave it. A map's margin is zero in every band.
    """
    clear, *between, opaque = band.histogram()
    translucent = sum(between)
    return opaque + translucent > 0 and opaque + (0 if is_tiff else clear) >= translucent
