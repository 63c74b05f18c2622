import struct
import zlib
from datetime import datetime
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from teamdetr.errors import InputError
from teamdetr.imaging.images import (
    ImageTooLargeError,
    capture_time,
    find_images,
    fit_intensity_range,
    full_size,
    has_pages,
    load_image,
    load_pages,
    measure_image,
)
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
    assert full_size(load_image(tmp_path / "a.jpg", at_least=(90, 190))) == (400, 800)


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
def test_16_bit_data_that_uses_fewer_bits_is_bright_though_a_pixel_is_hot(tmp_path, bits):
    deep = np.rint(CLEAN * ((2**bits - 1) / 255)).astype(np.uint16)
    clean = CLEAN.copy()
    deep[5, 5], clean[5, 5] = 65535, 255
    Image.fromarray(deep[..., 1]).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", deep)
    for source in (deep, deep_colour_png(deep), tmp_path / "a.tif"):
        assert difference(load_image(source), clean) == 0
        assert difference(load_image(source, intensity_range=(0, 65535)), deep / 257) <= 0.5
    assert difference(load_image(tmp_path / "a.png"), clean[..., 1]) == 0


RAMP = np.linspace(0, 1, 16).repeat(3)[None].repeat(30, axis=0)  # 48 wide


@pytest.mark.parametrize(
    ("low", "high", "kind"),
    [(-22, -4, "f4"), (273.2, 310.4, "f8"), (7400, 7910, "u2"), (-1024, 3071, "i2"), (0.001, 0.08, "f4")],
    ids=["decibels", "kelvin", "thermal", "CT", "reflectance"],
)
@pytest.mark.parametrize("filler", [None, "tagged", "untagged"])
def test_measurements_get_every_grey_level_whatever_fills_the_margin(tmp_path, low, high, kind, filler):
    values = (low + RAMP * (high - low)).astype(kind)
    fill = 65535 if kind == "u2" else -9999
    if filler:
        values[:12] = fill
    tags = [(42113, "s", 0, str(fill))] if filler == "tagged" else []
    tifffile.imwrite(tmp_path / "a.tif", values, extratags=tags, compression="zlib")
    image = load_image(tmp_path / "a.tif")
    assert difference(image.crop((0, 12, 48, 30)), 255 * RAMP[12:]) <= 1
    assert filler != "tagged" or image.getpixel((40, 0)) == (0, 0, 0)


def test_small_bright_objects_are_not_taken_for_hot_pixels():
    sky = np.random.default_rng(0).normal(500, 5, (300, 300)).astype(np.uint16)
    sky[50:55, 50:55], sky[200:205, 100:105] = 4000, 2000
    seen = np.asarray(load_image(sky))[..., 0]
    assert (seen[52, 52], seen[202, 102]) == (249, 125) and np.ptp(seen[:40]) < 5


@pytest.mark.parametrize("layout", ["alpha", "premultiplied", "planes", "seven", "floats"])
def test_further_bands_leave_the_colours_alone(tmp_path, layout):
    infrared = np.random.default_rng(0).integers(0, 200, GREY.shape, np.uint8)
    bands = np.dstack([CLEAN, *[infrared] * (4 if layout == "seven" else 1)])
    options = {
        "alpha": {"data": bands, "photometric": "rgb", "extrasamples": [2]},
        "premultiplied": {"data": bands, "photometric": "rgb", "extrasamples": [1], "compression": "zlib"},
        "planes": {"data": bands.transpose(2, 0, 1), "photometric": "minisblack", "planarconfig": "separate"},
        "seven": {"data": bands * np.uint16(257), "photometric": "minisblack", "planarconfig": "contig"},
        "floats": {"data": bands / np.float32(255), "photometric": "rgb"},
    }
    tifffile.imwrite(tmp_path / "a.tif", **options[layout])
    assert difference(load_image(tmp_path / "a.tif"), CLEAN) == 0
    assert measure_image(tmp_path / "a.tif")[:2] == (48, 32)


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_every_page_is_read(tmp_path, suffix):
    pages = [Image.fromarray(np.roll(CLEAN, 16 * n, axis=1)) for n in range(3)]
    pages[0].save(file := tmp_path / f"a.{suffix}", save_all=True, append_images=pages[1:])
    assert has_pages(file)
    assert [difference(got, page) for got, page in zip(load_pages(file), pages, strict=True)] == [0, 0, 0]


@pytest.mark.parametrize(
    "image", [Image.fromarray(GREY).convert("LA"), Image.fromarray(GREY / np.float32(255))]
)
def test_lzw_needs_no_further_package(tmp_path, image):
    image.save(tmp_path / "a.tif", compression="tiff_lzw")
    assert difference(load_image(tmp_path / "a.tif"), GREY) == 0


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "truncate": True, "byteorder": ">"}, {"volumetric": True, "photometric": "minisblack"}],
)
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257)])
def test_a_stack_in_one_directory_has_pages(tmp_path, options, scale):
    pages = np.stack([np.roll(GREY, 16 * n, axis=1) for n in range(2)])
    tifffile.imwrite(file := tmp_path / "a.tif", pages * scale, **options)
    assert has_pages(file)
    assert [difference(got, page) for got, page in zip(load_pages(file), pages, strict=True)] == [0, 0]


def test_directories_in_a_ring_are_read_once(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", GREY)
    content = bytearray(file.read_bytes())
    struct.pack_into("<I", content, 10 + 12 * content[8], 8)  # the next directory is the first
    assert not has_pages(put(file, bytes(content)))
    assert len(list(load_pages(file))) == 1


def test_a_tiff_that_lacks_strips_is_damaged(tmp_path):
    tifffile.imwrite(file := tmp_path / "a.tif", RAMP, compression="zlib")
    with tifffile.TiffFile(file, mode="r+") as tiff:
        tiff.pages[0].tags["ImageLength"].overwrite(3000)
    with pytest.raises(InputError, match=r"damaged.*strips"):
        load_image(file)


def test_premultiplied_transparency_is_laid_over_white(tmp_path):
    pixels = np.array([[(9, 99, 199, 255), (9, 99, 199, 255), (51, 0, 0, 51)]], np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric="rgb", extrasamples=[1])
    assert load_image(tmp_path / "a.tif").getpixel((2, 0)) == (255, 204, 204)


def test_a_hole_of_no_data_takes_no_grey_levels():
    values = 10 + 4 * RAMP
    values[3:9, 9:20] = -999
    assert difference(load_image(values).crop((0, 12, 48, 30)), 255 * RAMP[12:]) <= 1


def test_a_margin_may_be_most_of_a_tile_but_black_around_an_object_is_no_margin():
    tile = np.zeros((300, 48))
    tile[-30:] = 293.2 + 7 * RAMP
    assert difference(load_image(tile).crop((0, 270, 48, 300)), 255 * RAMP) <= 1
    seen = np.asarray(load_image(np.pad(tile, 9)))[279:309, 9:57]
    assert np.ptp(seen) < 5 < seen.min()


def test_whole_degrees_are_not_taken_for_a_dark_photograph():
    assert difference(load_image((20 + 15 * RAMP).round().astype(np.int16)), 255 * RAMP) <= 1


def test_a_maps_overviews_are_no_pages(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as tiff:
        tiff.write(CLEAN)
        tiff.write(CLEAN[::2, ::2], subfiletype=1)
    assert not has_pages(tmp_path / "a.tif") and len(list(load_pages(tmp_path / "a.tif"))) == 1


def test_a_fitted_range_gives_one_value_one_grey_in_every_image(tmp_path):
    def saved(*arrays):
        for number, pixels in enumerate(arrays):
            Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        return [tmp_path / f"{number}.png" for number in range(len(arrays))]

    scenes = [(low + 300 * RAMP).astype(np.uint16) for low in (7000, 7100, 7210)]
    scenes[1][3, 3] = 16383
    fitted = fit_intensity_range(saved(*scenes))
    assert fitted == (7000, 7510) == fit_intensity_range([file.read_bytes() for file in saved(*scenes)])
    for scene in (scenes[0], np.full((9, 9), 7100, np.uint16)):
        assert difference(load_image(scene, intensity_range=fitted), (scene - 7000) / 2) <= 0.5
    for other_units in (CLEAN, CLEAN / 255, CLEAN * np.uint16(257)):
        assert difference(load_image(other_units, intensity_range=fitted), CLEAN) == 0
    assert fit_intensity_range(saved(CLEAN, CLEAN, scenes[0])) is None
    assert (
        fit_intensity_range(saved(*((RAMP * top).astype(np.uint16) for top in (1000, 1000, 65000)))) is None
    )


def test_the_time_of_a_photograph(tmp_path):
    exif = Image.Exif()
    exif.get_ifd(0x8769).update({0x9003: "2021:03:04 05:06:07", 0x9291: "25"})
    Image.fromarray(CLEAN).save(tmp_path / "a.jpg", exif=exif)
    exif.get_ifd(0x8769)[0x9003] = "0000:00:00 00:00:00"
    Image.fromarray(CLEAN).save(tmp_path / "unset.jpg", exif=exif)
    assert capture_time(tmp_path / "a.jpg") == datetime(2021, 3, 4, 5, 6, 7, 250_000)
    assert capture_time(tmp_path / "unset.jpg") is capture_time(b"no image") is None


def test_a_dark_image_that_was_widened_from_8_bits_stays_dark():
    dark = CLEAN // 5
    assert difference(load_image(deep_colour_png(dark.astype(np.uint16) * 257)), dark) == 0


def test_an_alpha_of_zero_everywhere_hides_nothing():
    assert difference(load_image(np.dstack([CLEAN, np.zeros_like(GREY)])), CLEAN) == 0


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
    with pytest.raises(InputError, match="damaged"):
        load_image(b"II*\0" + bytes(40))
