"""A review server that can be stopped and slowed down, and a user who works on its page."""

import threading
from contextlib import ExitStack

import anyio
import numpy as np
from playwright.sync_api import expect
from scipy import ndimage

from teamdetr.detection.core.masks import Mask
from teamdetr.detection.labelling.review.background import Background
from teamdetr.detection.labelling.review.outlining import Outlining
from teamdetr.detection.labelling.review.session import Review
from teamdetr.web.hosting import listen, new_server, url_of
from teamdetr.web.review.access import token_for
from teamdetr.web.review.routes import create_app
from tests.detection.labelling import reviewing
from tests.detection.labelling.reviewing import GREEN, RED, labels_of

expect.set_options(timeout=30_000)
BOTH = [["green", *GREEN], ["red", *RED]]
TRIANGLE = np.tri(60, 80, dtype=bool)


class PatchOutliner:
    """In SAM's place: a click takes the patch of one colour under it, and a box gets a triangle."""

    def __init__(self, device):
        pass

    def embed(self, image, window):
        return np.asarray(image)

    def segment(self, pixels, clicks, box, choice):
        if not clicks:
            return Mask.from_array(TRIANGLE, box)
        inside = np.zeros(pixels.shape[:2], bool)
        inside[:] = choice == 1  # its second guess is the whole image
        for x, y, is_inside in clicks:
            patches, _ = ndimage.label((pixels == pixels[int(y), int(x)]).all(axis=2))
            inside[patches == patches[int(y), int(x)]] = is_inside
        return Mask.from_rle(Mask.from_array(inside).rle(*inside.shape[::-1])) if inside.any() else None


class Server:
    """It keeps its port from one start to the next. ``delay(path)`` is the seconds that an answer waits."""

    def __init__(self):
        self.port = 0
        self.delay = lambda path: 0
        self.is_running = False
        self._stack = ExitStack()

    def start(self, data):
        self.review = self._stack.enter_context(Review(data).editing())
        background = Background(self.review, command=reviewing.WORKER)
        self._stack.callback(background.stop)
        token = token_for(self.review.root)
        app = create_app(self.review, background, Outlining(open_outliner=PatchOutliner), token)

        async def slowly(scope, receive, send):
            async def held_back(message):
                if message["type"] == "http.response.start":
                    await anyio.sleep(self.delay(scope["path"]))
                await send(message)

            await app(scope, receive, held_back)

        listener = listen("127.0.0.1", self.port)
        self.port = listener.getsockname()[1]
        self.url = f"{url_of(listener)}/{token}/"
        server = new_server(slowly)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(setattr, server, "should_exit", True)
        self.is_running = True
        return self.url

    def stop(self):
        self._stack.close()
        self.is_running = False


class User:
    def __init__(self, page, url):
        self.page = page
        page.goto(url)
        self.looks()

    def looks(self, file=""):
        """Until the image has been on the screen for long enough to be judged."""
        self.sees("#file", file)
        expect(self.page.locator("#editor")).to_have_attribute("aria-busy", "false")

    def point(self, x, y):
        return self.page.evaluate(
            """([x, y]) => {
                const picture = document.getElementById("picture");
                const {left, top, width} = picture.getBoundingClientRect();
                const scale = width / parseFloat(picture.style.width);
                return [left + x * scale, top + y * scale];
            }""",
            [x, y],
        )

    def drag(self, x1, y1, x2, y2, button="left"):
        start, end = self.point(x1, y1), self.point(x2, y2)
        self.page.mouse.move(*start)
        self.page.mouse.down(button=button)
        self.page.mouse.move(*end)
        self.page.mouse.up(button=button)

    def click_at(self, x, y, **options):
        self.page.mouse.click(*self.point(x, y), **options)

    def button(self, command):
        return self.page.locator(f"[data-do={command}]")

    def click(self, *commands):
        for command in commands:
            self.button(command).click()

    def press(self, keys):
        for key in keys.split():
            self.page.keyboard.press(key)

    def answer(self, text):
        self.page.locator("#answer").fill(text)
        self.press("Enter")

    def sees(self, selector, text):
        expect(self.page.locator(selector)).to_contain_text(text)

    def counts(self, selector, count):
        expect(self.page.locator(selector)).to_have_count(count)

    def sees_boxes(self, labels, suggestions=0):
        self.counts(".box:not(.suggestion)", labels)
        self.counts(".box.suggestion", suggestions)

    def saved(self, data=None):
        expect(self.page.locator("#saved")).to_have_text("Saved")
        return data and labels_of(data)
