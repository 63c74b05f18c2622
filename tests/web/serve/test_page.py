"""The pages, in a browser."""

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
FILLED = """(path) => [...Array(100).keys()].map((y) =>
  [...Array(200).keys()].map((x) => +path.isPointInFill(new DOMPoint(x + 0.5, y + 0.5))).join(""))"""


def test_a_dropped_picture_gets_its_boxes_and_masks_and_the_slider_filters_them(host, page):
    detector = Detector(ThreeBoxes(masks=True))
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


def test_the_page_asks_for_the_token_explains_a_bad_file_and_leads_to_the_reference(host, page):
    page.goto(host(create_app(Detector(ThreeBoxes()), token="s3cret")))

    page.get_by_label("needs its token").fill("s3cret")
    page.keyboard.press("Enter")
    expect(page.locator("#model")).to_contain_text("three · 2 classes")
    page.set_input_files("#file", {"name": "notes.png", "mimeType": "image/png", "buffer": b"notes"})
    expect(page.locator("#status")).to_contain_text("not an image")
    page.set_input_files(
        "#file", {"name": "a.tif", "mimeType": "image/tiff", "buffer": encoded(IMAGE, "TIFF")}
    )
    expect(page.locator("#status")).to_contain_text("cannot show the format")
    expect(page.locator("#count")).to_have_text("2 objects")

    page.get_by_role("link", name="HTTP interface").click()

    expect(page.locator("section").first).to_contain_text("POST /predict")
    assert "Retry-After" in page.inner_text("main") and "undefined" not in page.inner_text("main")
