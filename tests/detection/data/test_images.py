import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from teamdetr.errors import InputError
from teamdetr.imaging.images import ImageTooLargeError, find_images, load_image, measure_image
from tests.detection.data.builders import put

COLOURS = np.array([[(255, 0, 0), (0, 204, 51), (0, 0, 255)], [(51, 51, 51), (255, 255, 0), (153, 102, 204)]])
CLEAN = COLOURS.astype(np.uint8).repeat(16, axis=0).repeat(16, axis=1)  # 48 wide, 32 high
GREY = CLEAN[..., 1]


def difference(image, pixels):
    assert image.mode == "RGB"
    return np.abs(np.asarray(image, int) - np.atleast_3d(pixels)).max()


@pytest.mark.parametrize(
    ("mode", "suffix", "tolerance"),
    [
        ("RGB", "bmp", 0),
        ("RGBA", "png", 0),
        ("P", "png", 0),
        ("P", "gif", 0),
        ("CMYK", "tif", 0),
        ("CMYK", "jpg", 3),
    ],
)
def test_colour_modes_look_like_the_clean_image(tmp_path, mode, suffix, tolerance):
    file = tmp_path / f"a.{suffix}"
    Image.fromarray(CLEAN).convert(mode, dither=Image.Dither.NONE).save(file)
    assert difference(load_image(file), CLEAN) <= tolerance


@pytest.mark.parametrize(
    ("pixels", "suffix"),
    [
        (GREY, "png"),
        (GREY.astype(np.uint16) * 257, "png"),
        (GREY.astype(np.uint16) * 257, "pgm"),
        ((GREY.astype(np.uint16) * 257).astype(">u2"), "tif"),
        (GREY.astype(np.int32), "tif"),
        (GREY.astype(np.float32) / 255, "tif"),
    ],
)
def test_deep_grey_images_are_scaled_and_not_clipped(tmp_path, pixels, suffix):
    Image.fromarray(pixels).save(tmp_path / f"a.{suffix}")
    assert difference(load_image(tmp_path / f"a.{suffix}"), GREY) == 0


def test_transparent_pixels_are_white_whatever_they_hide(tmp_path):
    rgba = np.array([[(9, 99, 199, 0), (0, 0, 0, 102), (9, 99, 199, 255)]], np.uint8)
    assert np.asarray(load_image(rgba)).tolist() == [[[255] * 3, [153] * 3, [9, 99, 199]]]
    palette = Image.new("P", (2, 1), (9, 99, 199))
    palette.putpixel((1, 0), (1, 2, 3))
    palette.save(tmp_path / "a.png", transparency=0)
    assert load_image(tmp_path / "a.png").getpixel((0, 0)) == (255, 255, 255)


# How a camera stores an upright picture under each EXIF orientation.
STORED = {
    1: CLEAN,
    2: CLEAN[:, ::-1],
    3: CLEAN[::-1, ::-1],
    4: CLEAN[::-1],
    5: CLEAN.swapaxes(0, 1),
    6: np.rot90(CLEAN),
    7: CLEAN[::-1, ::-1].swapaxes(0, 1),
    8: np.rot90(CLEAN, -1),
}


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_images_are_turned_upright_once(tmp_path, suffix, orientation):
    file = tmp_path / f"a.{suffix}"
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"jpg": {"subsampling": 0, "quality": 95}, "webp": {"lossless": True}}.get(suffix, {})
    Image.fromarray(STORED[orientation]).save(file, exif=exif, **options)
    with Image.open(file) as opened:
        for image in (load_image(file), load_image(opened), load_image(opened), load_image(load_image(file))):
            assert difference(image, CLEAN) <= 2
    assert measure_image(file)[:3] == (48, 32, orientation)


def test_a_draft_is_smaller_but_never_below_the_size_needed(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (800, 400), "red").save(tmp_path / "a.jpg", exif=exif)
    assert load_image(tmp_path / "a.jpg", at_least=(90, 190)).size == (100, 200)
    assert load_image(tmp_path / "a.jpg", at_least=(201, 10)).size == (400, 800)


@pytest.mark.parametrize(
    "pixels", [CLEAN, CLEAN / 255, CLEAN.astype(np.float32), CLEAN.astype(int), CLEAN.astype(np.uint16) * 257]
)
def test_arrays_of_any_usual_type(pixels):
    assert difference(load_image(pixels), CLEAN) == 0
    assert difference(load_image(pixels[..., 1:2]), GREY) == 0


@pytest.mark.parametrize(
    "source", [CLEAN.transpose(2, 0, 1), CLEAN[None], CLEAN[:0], CLEAN.astype(str), None]
)
def test_what_is_no_image_is_refused(source):
    with pytest.raises(InputError, match="An image"):
        load_image(source)


def test_a_bad_file_is_named(tmp_path):
    Image.fromarray(CLEAN).save(tmp_path / "whole.jpg")
    put(tmp_path / "cut.jpg", (tmp_path / "whole.jpg").read_bytes()[:-40])
    put(tmp_path / "text.jpg", "%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n")
    for name, cause in {"cut": "damaged", "text": "not an image", "absent": "cannot be read"}.items():
        for read in (load_image, measure_image):
            with pytest.raises(InputError, match=rf"{name}\.jpg: .*{cause}"):
                read(tmp_path / f"{name}.jpg")


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, side):
    Image.new("L", (1, 1)).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    put(tmp_path / "a.png", png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(InputError, match="more than 160,000,000 pixels"):
        load_image(tmp_path / "a.png")


def test_finding_images(tmp_path):
    for name in ("b.JPG", "a.png", "sub/a.webp", "notes.txt", "._a.png", ".git/x.png", "__MACOSX/a.png"):
        put(tmp_path / name, "")
    assert find_images(tmp_path) == [tmp_path / name for name in ("a.png", "b.JPG", "sub/a.webp")]


def deep_colour_png(pixels):
    """Pillow cannot write 16-bit RGB."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_16_bit_data_that_uses_fewer_bits_is_dark_only_for_stored_models(tmp_path, bits):
    deep = np.rint(CLEAN * ((2**bits - 1) / 255)).astype(np.uint16)
    Image.fromarray(deep[..., 1]).save(tmp_path / "a.png")
    for source, clean, wide in [
        (tmp_path / "a.png", GREY, deep[..., 1]),
        (deep, CLEAN, deep),
        (deep_colour_png(deep), CLEAN, deep),
    ]:
        assert difference(load_image(source), clean) == 0
        assert difference(load_image(source, decoding=1), wide / 257) <= 1


def test_a_dark_image_that_was_widened_from_8_bits_stays_dark():
    dark = CLEAN // 5
    assert difference(load_image(deep_colour_png(dark.astype(np.uint16) * 257)), dark) == 0


def test_an_alpha_of_zero_everywhere_hides_the_image_only_from_stored_models():
    rgba = np.dstack([CLEAN, np.zeros_like(GREY)])
    assert difference(load_image(rgba), CLEAN) == difference(load_image(rgba, decoding=1), 255) == 0
    rgba[0, 0, 3] = 255
    assert difference(load_image(rgba, decoding=0), CLEAN) == 0


def test_a_phones_photograph_is_read_upright():
    """CLEAN, stored sideways with the turn that sets it upright."""
    file = Path(__file__).with_name("sideways.heic")
    assert measure_image(file)[:2] == (48, 32) and difference(load_image(file), CLEAN) <= 4


def test_bytes_are_read_as_their_file_is_and_a_large_image_brings_no_warning(tmp_path, monkeypatch, recwarn):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    Image.fromarray(CLEAN).save(tmp_path / "a.png")
    content = (tmp_path / "a.png").read_bytes()
    assert difference(load_image(content), CLEAN) == 0 and not recwarn.list
    with pytest.raises(ImageTooLargeError, match="more than 1,500 pixels"):
        load_image(content[:80], max_pixels=1500)
    with pytest.raises(InputError, match=r"TIFF.*bands"):
        load_image(b"II*\0" + bytes(40))
