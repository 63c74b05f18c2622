import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image, ImageColor

from teamdetr.detection.inference import fonts
from teamdetr.detection.inference.drawing import PALETTE, draw
from tests.detection.predicting.stand_ins import detections

GREY = (128, 128, 128)


def drawn(rows, size=(640, 480), classes=("cat", "dog"), **options):
    return np.asarray(draw(Image.new("RGB", size, GREY), detections(rows, size), classes, **options))


def extent(mask):
    rows, columns = np.nonzero(mask)
    return columns.min(), rows.min(), columns.max(), rows.max()


@pytest.fixture
def installed_fonts(monkeypatch):
    """A list that stands for the computer's fonts."""
    files = []
    monkeypatch.setattr(fonts, "_system_files", lambda: files)
    yield files
    fonts.printable.cache_clear()
    fonts._font_file.cache_clear()


def test_a_box_has_its_classs_colour_and_the_original_is_untouched():
    image = Image.new("RGB", (640, 480), GREY)
    picture = np.asarray(draw(image, detections([("dog", 100, 200, 300, 400)], image.size), ("cat", "dog")))
    assert extent((picture[200:] == ImageColor.getrgb(PALETTE[1])).all(axis=2)) == (100, 0, 300, 200)
    assert (picture[210:390, 110:290] == GREY).all() and (np.asarray(image) == GREY).all()


@pytest.mark.parametrize("side", [40, 320, 1000, 4000])
def test_labels_are_legible_at_any_size(side):
    picture = drawn([("dog", side / 4, side / 4, side * 0.9, side * 0.45)], (side, side // 2))
    _, top, _, bottom = extent((picture < 60).all(axis=2))  # of the black letters
    assert max(9, picture.shape[1] / 80) <= bottom - top <= picture.shape[1] / 20


def test_labels_stay_in_the_picture_and_off_each_other():
    def ink(*boxes):
        return (drawn([("dog", *box) for box in boxes]) < 60).all(axis=2).sum()

    alone = ink((200, 200, 300, 300))
    assert ink((-30, -30, 100, 100)) == ink((630, 0, 700, 100)) == alone
    assert ink((200, 200, 300, 300), (203, 202, 303, 302), (198, 199, 298, 299)) == 3 * alone


@pytest.mark.parametrize("name", ["żółć", "кошка", "γάτα", "قطة", "חתול", "$x^2$ <b>"])
def test_many_scripts_need_no_installed_font(installed_fonts, name):
    assert fonts.printable(name, "class 0") == name


def test_a_name_is_made_one_short_line():
    assert fonts.printable(" a\n\x00b\udce9", "class 0") == "a b"
    assert fonts.printable("w" * 500, "class 0") == "w" * 39 + "…"


def test_letters_come_from_any_installed_font(installed_fonts, tmp_path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0))
    for corner in ((0, 700), (3000, 700), (3000, 0)):
        pen.lineTo(corner)
    pen.closePath()
    font = FontBuilder(1000)
    font.setupGlyphOrder([".notdef", "bar"])
    font.setupCharacterMap({ord("犬"): "bar"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "bar": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (500, 0), "bar": (3000, 0)})
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Bar", "styleName": "Regular"})
    font.setupPost()
    font.save(tmp_path / "bar.ttf")
    (tmp_path / "damaged.ttf").write_text("?")
    installed_fonts += [str(tmp_path / "damaged.ttf"), str(tmp_path / "bar.ttf")]

    assert fonts.printable("a犬", "class 0") == "a犬"
    is_ink = np.asarray(fonts.label("a犬", " 0.90", 20, "black", "white"))[..., 0] == 0
    assert np.lib.stride_tricks.sliding_window_view(is_ink, (12, 58)).all(axis=(2, 3)).any()


def test_a_name_that_no_font_has_is_shown_by_its_number(installed_fonts, messages):
    box = (100, 200, 300, 400)
    picture = drawn([("狐", *box)] * 2, classes=("cat", "狐"))
    assert (picture == drawn([("class 1", *box)] * 2, classes=("cat", "class 1"))).all()
    assert messages.text.count("No font on this computer has the letters of '狐'") == 1
