"""The pages, in a browser."""

import json

import pytest
from PIL import Image
from pycocotools import mask as coco_mask

from teamdetr import Detector
from teamdetr.web.serve import create_app
from tests.web.serve.models import CLASSES, ThreeBoxes, encoded

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

IMAGE = Image.new("RGB", (200, 100), "grey")
DROP = """(bytes) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([new Uint8Array(bytes)], "<b>dropped.png"));
  document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""
WHITE_QUARTERS = """async (photo) => {
  await photo.decode();
  const context = new OffscreenCanvas(2, 2).getContext("2d");
  context.drawImage(photo, 0, 0, 2, 2);
  return [0, 4, 8, 12].map((at) => context.getImageData(0, 0, 2, 2).data[at] > 200);
}"""
FILLED = """(path) => [...Array(100).keys()].map((y) =>
  [...Array(200).keys()].map((x) => +path.isPointInFill(new DOMPoint(x + 0.5, y + 0.5))).join(""))"""


def test_a_dropped_picture_gets_its_boxes_and_masks_and_the_slider_filters_them(host, page):
    detector = Detector(ThreeBoxes(columns=("masks",)))
    page.goto(host(create_app(detector)))

    page.evaluate(DROP, list(encoded(IMAGE)))

    boxes = page.locator("#boxes > span")
    expect(boxes).to_have_text(["cat 0.60", "cat 0.90"])
    expect(page.locator("#status")).to_contain_text("<b>dropped.png · 200 × 100")
    photo, box = page.locator("#photo").bounding_box(), boxes.last.bounding_box()
    in_pixels = [box["x"] - photo["x"], box["y"] - photo["y"], box["width"], box["height"], photo["height"]]
    assert [200 * value / photo["width"] for value in in_pixels] == pytest.approx(
        [20, 20, 80, 40, 100], abs=0.5
    )

    page.locator("#threshold").fill("0.1")

    expect(page.locator("#classes li")).to_have_text(["cat2", f"{CLASSES[1]}1"])
    found = detector.predict(IMAGE, 0.1).to_dict()["detections"]
    wanted = [["".join(map(str, row)) for row in coco_mask.decode(one["mask"])] for one in found]
    assert [path.evaluate(FILLED) for path in page.locator("#masks path").all()] == wanted


def test_the_page_asks_for_the_token_and_names_each_bad_file(host, page):
    page.goto(host(create_app(Detector(ThreeBoxes()), token="s3cret", max_megabytes=0.1)))

    for token in ("guess", "sécret 猫", " s3cret "):
        page.get_by_label("needs its token").fill(token)
        page.keyboard.press("Enter")
        expect(page.locator("#status")).to_have_text("" if "3" in token else "That token is wrong.")
    expect(page.locator("#model")).to_contain_text("three · 2 classes")
    for name, content, words in [
        ("notes.png", b"notes", "notes.png is not an image"),
        ("empty.png", b"", "empty.png: The file is empty."),
        ("cut.png", encoded(IMAGE)[:100], "cut.png is damaged"),
        ("big.png", bytes(200_000), "big.png: The file has 0.2 MB, and this server takes up to 0.1 MB."),
    ]:
        page.set_input_files("#file", {"name": name, "mimeType": "image/png", "buffer": content})
        expect(page.locator("#status")).to_contain_text(words)


def test_every_format_is_drawn_upright(host, page):
    page.goto(host(create_app(Detector(ThreeBoxes()))))
    stored = IMAGE.copy()
    stored.paste("white", (0, 0, 100, 50))
    for format, orientation in [("WEBP", 6), ("WEBP", 3), ("TIFF", 2)]:
        exif = Image.Exif()
        exif[0x0112] = orientation
        content = encoded(stored, format, exif=exif)
        page.set_input_files("#file", {"name": f"{orientation}.x", "mimeType": "", "buffer": content})
        expect(page.locator("#status")).to_contain_text(f"{orientation}.x · ")
        quarters = page.locator("#photo").evaluate(WHITE_QUARTERS)
        assert quarters == [index == {6: 1, 3: 3, 2: 1}[orientation] for index in range(4)]


def test_the_reference_sends_requests_with_the_printed_token(host, page):
    page.goto(host(create_app(Detector(ThreeBoxes()), token="s3cret")) + "/#token=s3cret")
    expect(page.locator("#model")).to_contain_text("three")
    assert "s3cret" not in page.url

    page.get_by_role("link", name="HTTP interface").click()
    card = page.locator("section", has_text="POST /predict")
    card.get_by_label("file").set_input_files({"name": "a.png", "mimeType": "", "buffer": encoded(IMAGE)})
    card.get_by_label("threshold").fill("0.7")
    card.get_by_label("preview").check()
    card.get_by_role("button", name="Send").click()

    expect(card.locator("form pre")).to_contain_text("200 OK")
    answer = json.loads(card.locator("form pre").inner_text().partition("\n")[2])
    assert answer.pop("preview") and answer == Detector(ThreeBoxes()).predict(IMAGE, 0.7).to_dict()
    assert "Retry-After" in page.inner_text("main") and "undefined" not in page.inner_text("main")
    page.get_by_label("token").fill("other")
    card.get_by_role("button", name="Send").click()
    expect(card.locator("form pre")).to_contain_text("The token is wrong.")
