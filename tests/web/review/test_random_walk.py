"""A seeded random walk over the page: what it shows is what is saved, and nothing unseen is changed."""

import random

import pytest

from teamdetr.detection.labelling.findings import save_findings
from teamdetr.detection.labelling.review.session import Review
from tests.detection.labelling.reviewing import GREEN, SIZE, edit_coco, labelled, labels_of
from tests.web.review.driving import User

KEYS = """Enter Enter Tab Tab Delete Delete ArrowRight Alt+ArrowDown a d d n k h u 1 2 3 x Escape Space + f
    Control+c Control+v Control+z Control+z Control+z Control+y Shift+U l l l l v g q"""
BUTTONS = "accept fix dismiss next previous undo redo remove paste choosePage acceptChosen clearChosen"

# Read from what is drawn, not from the page's state.
SCREEN = """() => {
    const picture = document.getElementById("picture");
    const {left, top, width} = picture.getBoundingClientRect();
    const stage = document.getElementById("stage").getBoundingClientRect();
    const scale = width / parseFloat(picture.style.width);
    const boxOf = (group) => {
        const [x, y, w, h] = ["x", "y", "width", "height"].map((key) => +group.children[1].getAttribute(key));
        const [x1, y1] = [(x + stage.left - left) / scale, (y + stage.top - top) / scale];
        return [x1, y1, x1 + w / scale, y1 + h / scale];
    };
    const names = [...document.querySelectorAll("#objects .grow")].map((name) => name.textContent);
    const boxes = [...document.querySelectorAll(".box:not(.proposal)")].map(boxOf);
    const tiles = width ? [] : [...document.querySelectorAll("#tiles img")].map((image) => image.title);
    return {
        mode: document.body.dataset.mode,
        file: document.getElementById("file").textContent,
        boxes: width && boxes.length === names.length ? boxes.map((box, row) => [names[row], ...box]) : null,
        seen: width ? [document.getElementById("file").textContent] : tiles,
    };
}"""


def is_same(shown, saved):
    """Each box of one is in the other, to the nearest pixel."""

    def covers(some, others):
        return all(any(row == pytest.approx(other, abs=0.52) for other in others) for row in some)

    return covers(shown, saved) and covers(saved, shown)


class Walk:
    def __init__(self, user, server, data, seed):
        self.user = user
        self.server = server
        self.data = data
        self.rng = random.Random(seed)
        self.seen = set()
        self.last_shown = {}
        self.screen = None

    def point(self):
        return self.rng.randrange(SIZE[0]), self.rng.randrange(SIZE[1])

    def key(self):
        self.user.press(self.rng.choice(KEYS.split()))

    def pointer(self):
        if self.screen["mode"] in ("grid", "sheet"):
            self.user.page.mouse.click(self.rng.randrange(300, 1000), self.rng.randrange(120, 650))
        elif self.screen["seen"] and self.rng.random() < 0.7:
            self.drag()
        elif self.screen["seen"]:
            self.user.page.mouse.click(*self.on_stage(), click_count=self.rng.choice([1, 2]))

    def on_stage(self):
        return self.rng.randrange(260, 1080), self.rng.randrange(160, 640)

    def drag(self):
        mouse = self.user.page.mouse
        mouse.move(*self.on_stage())
        mouse.down()
        mouse.move(*self.on_stage())
        mouse.up()

    def button(self):
        if frame := self.user.button(self.rng.choice(BUTTONS.split())).bounding_box():
            self.user.page.mouse.click(frame["x"] + 8, frame["y"] + 8, click_count=self.rng.choice([1, 2]))

    def name_class(self):
        self.user.press(self.rng.choice("rc"))
        self.user.answer(self.rng.choice(["red", "green", "blue", "dark  blue"]))

    def reload(self):
        if self.server.is_running:
            self.user.page.reload()
            self.user.sees("#name", "data")

    def stop_or_start(self):
        self.server.stop() if self.server.is_running else self.server.start(self.data)

    def slow_down(self):
        seconds = self.rng.choice([0, 0.05, 0.3])
        self.server.delay = lambda path: seconds if "/api/" in path else 0

    def pause(self):
        self.user.page.wait_for_timeout(250)

    def look(self):
        screen = self.screen = self.user.page.evaluate(SCREEN)
        self.seen.update(screen["seen"])
        if screen["mode"] in ("grid", "sheet") or not screen["file"]:
            self.last_shown.clear()
        else:
            self.last_shown[screen["file"]] = screen["boxes"]

    def check(self):
        """The screen is read before the edits have reached the server."""
        self.look()
        if not self.server.is_running:
            self.server.start(self.data)
        saved = {f"images/train/{stem}.png": rows for stem, rows in self.user.saved(self.data).items()}
        for file, shown in self.last_shown.items():
            if shown is not None:  # a class may have been renamed since, so only places are compared
                assert is_same([row[1:] for row in shown], [row[1:] for row in saved[file]]), file
        self.look()
        if self.screen["boxes"] is not None:
            assert is_same(self.screen["boxes"], saved[self.screen["file"]])
        review = Review(self.data)
        assert {
            item.name for item in review.items.values() if item.path in review.overlay.placed
        } <= self.seen

    def step(self):
        weights = {self.key: 40, self.pointer: 22, self.button: 14, self.pause: 10, self.name_class: 3}
        weights |= {self.reload: 1, self.stop_or_start: 2, self.slow_down: 2, self.check: 4}
        self.look()
        self.rng.choices(list(weights), list(weights.values()))[0]()
        if self.user.page.locator("#ask[open]").count():
            self.user.page.locator(self.rng.choice(["#yes", "#no"])).click()


@pytest.mark.parametrize(
    ("seed", "steps"), [(0, 70), *(pytest.param(seed, 200, marks=pytest.mark.slow) for seed in (1, 2, 3))]
)
def test_the_saved_labels_are_those_shown_and_no_unseen_image_changes(tmp_path, server, page, seed, steps):
    def scored(document):
        for annotation in document["annotations"]:
            annotation.update({"score": 0.8} if annotation["image_id"] % 2 else {})

    data = labelled(tmp_path, count=48)
    edit_coco(data, scored)
    finding = {"kind": "spurious", "box": GREEN, "label": "green", "score": 0.9, "fix": None}
    save_findings(data, [finding | {"file": f"images/train/{number}.png"} for number in range(47, 0, -4)])
    before = labels_of(data)
    page.on("dialog", lambda dialog: dialog.accept())  # leaving with edits on their way
    walk = Walk(User(page, server.start(data)), server, data, seed)
    for _ in range(steps):
        walk.step()
    walk.check()

    after = labels_of(data)
    assert after != before
    for stem in before:
        if f"images/train/{stem}.png" not in walk.seen:
            assert sorted(row[1:] for row in after[stem]) == sorted(row[1:] for row in before[stem])
