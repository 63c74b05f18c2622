"""The static site, from a host that knows few types and sends no special header."""

import base64
import io
import json
import shutil
import tarfile
import threading
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from PIL import Image

from teamdetr import Detector, InputError
from teamdetr.detection.export.exporting import export_predictor
from tests.browser import browser, page  # noqa: F401
from tests.detection.export.models import assert_no_local_path, assert_same_detections, predictor
from tests.detection.predicting.stand_ins import assert_refused, noise

needs_npm = pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
WITHIN = (1e-4, 0.02)  # of a score, and in pixels
PHOTO = noise((12, 9)).resize((320, 240), Image.Resampling.BICUBIC)
MASK = """(path) => [...Array(60).keys()].map((y) =>
  [...Array(80).keys()].map((x) => path.isPointInFill(new DOMPoint(4 * x + 0.5, 4 * y + 0.5))))"""


class PlainHost(SimpleHTTPRequestHandler):
    def guess_type(self, path):
        types = {"html": "text/html", "js": "text/javascript", "css": "text/css"}
        return types.get(path.rpartition(".")[2], "application/octet-stream")

    def log_message(self, *_): ...


@pytest.fixture(scope="module")
def site(tmp_path_factory, request):
    """The model, and the address of its site, which lies below the host's root."""
    root, model = tmp_path_factory.mktemp("host"), Detector(predictor(getattr(request, "param", "masks")))
    model.export(root / "my site", "web")
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), partial(PlainHost, directory=root)) as server,
        ExitStack() as stack,
    ):
        threading.Thread(target=server.serve_forever).start()
        stack.callback(server.shutdown)
        yield model, f"http://127.0.0.1:{server.server_port}/my%20site/"


def open_site(tab, url):
    tab.set_default_timeout(120_000)
    tab.goto(url)
    tab.locator("#model", has_text="team-nano · 4 classes").wait_for()
    tab.locator("#threshold").fill("0")


def shown(tab, name):
    tab.locator("#status", has_text=f"{name} · ").wait_for()
    return json.loads(tab.locator("#json").text_content())


@pytest.mark.slow
@needs_npm
def test_the_page_gives_predicts_boxes_and_masks_from_files(site, page, tmp_path):  # noqa: F811
    model, url = site
    open_site(page, url)
    glass = PHOTO.copy()
    glass.putalpha(Image.fromarray(np.uint8(255 * np.tri(240, 320))))
    glass.save(tmp_path / "glass.png")
    for suffix, orientation in [("jpg", 6), *(("webp", turn) for turn in range(1, 9))]:
        exif = Image.Exif()
        exif[0x0112] = orientation
        PHOTO.save(tmp_path / f"{orientation}.{suffix}", exif=exif, lossless=True)
    for size, orientation in [((2001, 1499), 1), ((4032, 3024), 6)]:  # decoded smaller
        exif[0x0112] = orientation
        noise((64, 48)).resize(size).save(tmp_path / f"large-{orientation}.jpg", exif=exif)
    PHOTO.save(tmp_path / "plain.png")

    for file in sorted(tmp_path.iterdir()):
        page.set_input_files("#file", file)
        wanted = model.predict(file, 0)
        assert_same_detections(shown(page, file.name), wanted.to_dict(), WITHIN)
    drawn = np.array(page.locator("#masks path").first.evaluate(MASK))
    assert (drawn != wanted.masks[0][::4, ::4]).sum() < 0.1 * drawn.sum()

    (tmp_path / "notes.jpg").write_text("notes")
    Image.new("I;16", (8, 8)).save(tmp_path / "deep.png")
    for name, words in [("notes.jpg", "It is damaged, or not a picture"), ("deep.png", "It has 16 bits")]:
        page.set_input_files("#file", tmp_path / name)
        page.locator("#status.error", has_text=f"{name}: {words}").wait_for()


@pytest.mark.slow
@needs_npm
@pytest.mark.parametrize("site", ["shapes"], indirect=True)
def test_the_page_gives_predicts_rotated_boxes_and_keypoints(site, page, tmp_path):  # noqa: F811
    model, url = site
    open_site(page, url)
    PHOTO.save(tmp_path / "plain.png")
    page.set_input_files("#file", tmp_path / "plain.png")
    wanted = model.predict(tmp_path / "plain.png", 0)
    assert_same_detections(shown(page, "plain.png"), wanted.to_dict(), (1e-4, 0.1))
    assert page.locator("#masks .dots").count() == len(wanted)
    assert page.locator("#masks .line").count() == 2 * len(wanted)


@pytest.mark.slow
@needs_npm
def test_the_page_gives_predicts_boxes_from_a_camera(site, browser, tmp_path):  # noqa: F811
    """The camera shows a grey picture, since a browser and Pillow would convert colours differently."""
    model, url = site
    grey = np.asarray(PHOTO.convert("L"))
    luma = (16 + grey / 255 * 219).round().astype(np.uint8)
    frame = b"FRAME\n" + luma.tobytes() + bytes([128]) * (luma.size // 2)
    (film := tmp_path / "camera.y4m").write_bytes(b"YUV4MPEG2 W320 H240 F5:1 Ip A1:1 C420jpeg\n" + 2 * frame)
    flags = [
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--use-fake-ui-for-media-stream",
        "--use-fake-device-for-media-stream",
        f"--use-file-for-fake-video-capture={film}",
    ]
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    with browser.browser_type.launch(executable_path=chromium, args=flags) as filming:
        tab = filming.new_page()
        open_site(tab, url)
        tab.get_by_role("button", name="Use the camera").click()
        shown(tab, "Camera")
        tab.get_by_role("button", name="Stop the camera").click()
        found = shown(tab, "Camera")
        encoded = tab.locator("#photo").evaluate("(canvas) => canvas.toDataURL()")

    seen = Image.open(io.BytesIO(base64.b64decode(encoded.partition(",")[2]))).convert("RGB")
    assert np.abs(np.asarray(seen, int) - grey[..., None]).max() <= 2
    assert_same_detections(found, model.predict(seen, 0).to_dict(), WITHIN)


def test_without_npm_the_site_is_made_from_a_package_file(onnx_export, run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")
    model, package = onnx_export("team-nano")[0], tmp_path / "runtime.tgz"
    command = "export", model, "--format", "web", "--out"
    assert_refused(run_cli(*command, tmp_path / "site"), "Install Node.js")
    assert_refused(run_cli(*command, tmp_path / "site.onnx"), "is a folder")
    assert_refused(run_cli(*command, model), "not an empty folder")
    package.write_text("notes")
    assert_refused(run_cli(*command, tmp_path / "site", "--web-runtime", package), "is not the file")
    assert list(tmp_path.iterdir()) == [package]

    with tarfile.open(package, "w:gz") as archive:
        for name in ("dist/ort.wasm.bundle.min.mjs", "dist/ort-wasm-simd-threaded.wasm", "package.json"):
            archive.addfile(tarfile.TarInfo(f"package/{name}"))
    assert run_cli(*command, tmp_path / "site", "--web-runtime", package)[0] == 0

    assert (tmp_path / "site" / "index.html").is_file()
    for file in (tmp_path / "site").rglob("*.*"):
        assert_no_local_path(file)
    found, wanted = (Detector.load(one).predict(PHOTO, 0).to_dict() for one in (tmp_path / "site", model))
    assert_same_detections(found, wanted)


def test_a_model_of_tiles_gets_no_page_that_would_show_other_boxes(tmp_path):
    tiled = predictor("team-nano")
    tiled.info = replace(tiled.info, preprocessing=replace(tiled.info.preprocessing, tile=64))
    with pytest.raises(InputError, match="cuts none"):
        export_predictor(tiled, tmp_path, "web")
