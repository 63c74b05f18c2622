"""The page's four rules, against the slips of the hand and the mishaps that could break them."""

import shutil

import pytest
from playwright.sync_api import expect

from teamdetr.detection.labelling.findings import save_findings
from tests.detection.labelling import reviewing
from tests.detection.labelling.reviewing import GREEN, RED, edit_coco, labelled, labels_of, paint
from tests.web.review.driving import BOTH, User

# Rule 1: only what the user chose and saw is changed.


def test_in_a_crowd_of_small_boxes_each_is_selected_and_moved_by_its_middle(tmp_path, server, page):
    crowd = [[60, 40, 62, 42], [62, 40, 64, 42], [61.2, 41.2, 90, 70], [50, 30, 76, 54], [70, 50, 80, 61]]
    data = labelled(tmp_path, count=1)
    rows = [{"image_id": 1, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]} for x1, y1, x2, y2 in crowd]
    edit_coco(data, lambda document: document.update(annotations=rows))
    user = User(page, server.start(data))
    for x1, y1, x2, y2 in crowd:
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        user.click_at(x, y)
        user.drag(x, y, x + 10, y + 5)
        after = [[x1 + 10, y1 + 5, x2 + 10, y2 + 5], *(box for box in crowd if box != [x1, y1, x2, y2])]
        assert user.saved(data)["0"] == sorted(["red", *map(round, box)] for box in after)
        user.press("Control+z")
    user.press("Escape")
    user.drag(85, 66, 120, 100)  # it begins inside a box, but not in its middle
    assert user.saved(data)["0"] == sorted(["red", *map(round, box)] for box in [*crowd, [85, 66, 120, 100]])


# For every box of every image, at the screen pixel nearest to its middle: [boxes, not moved, not selected].
EVERY_MIDDLE = """async () => {
    const names = ["state", "queue", "seeing", "boxes", "box-tool", "view"];
    const page = Object.assign({}, ...await Promise.all(names.map((name) => import(`./static/${name}.js`))));
    const counts = [0, 0, 0];
    for (const place of page.places()) {
        page.open(place);
        while (!page.visibleImage()) await new Promise((resolve) => setTimeout(resolve, 5));
        for (const {key, box: [x1, y1, x2, y2]} of page.shownIn(page.visibleImage())) {
            const middle = page.toImage(page.toScreen([(x1 + x2) / 2, (y1 + y2) / 2]).map(Math.round));
            page.state.selected = key;
            const gesture = page.boxTool.press(middle, {});
            gesture.drag([middle[0] + 5, middle[1] + 5]);
            const [left, top, right, bottom] = gesture.changed.box;
            const wider = right - left - Math.max(x2 - x1, 1);
            const growth = Math.hypot(wider, bottom - top - Math.max(y2 - y1, 1));
            counts[0] += 1;
            counts[1] += gesture.changed.key !== key || growth > 0.05;
            counts[2] += page.boxesAt(middle)[0].key !== key;
        }
    }
    return counts;
}"""


@pytest.mark.slow
def test_every_selected_box_of_real_facades_is_moved_by_its_middle(tmp_path, server, page, shared):
    data = shutil.copytree(shared / "suite" / "facade_masks", tmp_path / "data")
    User(page, server.start(data) + "#filter.split=val").counts("#thumbnails .tile", 12)
    boxes, not_moved, not_selected = page.evaluate(EVERY_MIDDLE)
    assert boxes > 1000 and not_moved == 0 and not_selected < boxes / 100


def test_a_double_click_a_held_key_or_hidden_boxes_give_no_verdict_unseen(tmp_path, server, page):
    data = labelled(tmp_path)
    finding = {"kind": "spurious", "box": GREEN, "label": "green", "score": 0.9, "fix": None}
    save_findings(data, [finding | {"file": f"images/train/{number}.png"} for number in range(4)])
    user = User(page, server.start(data))
    user.button("accept").dblclick(delay=120)
    user.looks("1.png")
    user.press("h Enter")
    user.sees_boxes(2)
    user.saved()
    assert server.review.status()["accepted"] == 1

    user.press("v")
    user.looks("0.png")
    user.button("fix").dblclick(delay=120)
    user.looks("1.png")
    for _ in range(3):
        page.keyboard.down("x")
        user.looks("2.png")
    page.keyboard.up("x")
    assert user.saved(data) == {"0": BOTH[1:], "1": BOTH, "2": BOTH, "3": BOTH}
    expect(page.locator("#finding-count")).to_have_text("2")


def test_classes_change_only_as_asked(tmp_path, server, page):
    data = labelled(tmp_path, count=1)
    user = User(page, server.start(data))
    user.drag(5, 90, 25, 110)
    user.press("2")
    user.drag(35, 90, 55, 110)
    user.press("c")
    user.answer("re")  # a part of a name finds the class
    drawn = [["green", 35, 90, 55, 110], ["green", *GREEN], ["red", 5, 90, 25, 110], ["red", *RED]]
    assert user.saved(data)["0"] == drawn and server.review.classes == ["red", "green"]

    user.press("Tab Control+c Escape r")
    user.answer("dark red")
    user.press("Control+v")
    assert user.saved(data) and server.review.classes == ["dark red", "green"]

    user.press("Control+z 2 r")
    user.answer("dark  red")
    user.sees("#question", "already")
    page.locator("#yes").click()
    user.counts("#classes button", 1)
    user.press("Tab Tab ArrowRight Control+z Control+z Control+z")
    assert user.saved(data)["0"] == drawn

    user.press("Escape")
    user.click("addClass")
    user.answer("junk")
    user.click("deleteClass")
    page.locator("#yes").click()
    assert user.saved(data)["0"] == drawn and server.review.classes == ["red", "green"]


def test_keys_work_on_cyrillic_and_azerty_layouts(tmp_path, server, page):
    def type_(key, code, **held):
        page.dispatch_event("body", "keydown", {"key": key, "code": code, **held})

    data = labelled(tmp_path, count=2)
    user = User(page, server.start(data))
    type_("в", "KeyD")
    user.looks("1.png")
    type_("a", "KeyQ")
    user.looks("0.png")
    for key, is_shifted in (("é", False), ("2", True)):
        user.press("Escape Tab")
        type_(key, "Digit2", shiftKey=is_shifted)
        assert user.saved(data)["0"] == [["green", *RED], ["green", *GREEN]]
        type_("я", "KeyZ", ctrlKey=True)
        assert user.saved(data)["0"] == BOTH


# Rule 2: every edit goes through one queue, and "Saved" is true.


def test_edits_wait_through_an_outage_and_through_another_dataset_on_the_port(tmp_path, server, page):
    data, other = tmp_path / "data", tmp_path / "other"
    paint(data, 2), paint(other, 2)
    user = User(page, server.start(data))
    server.stop()
    user.drag(*RED)
    user.answer("first")
    user.press("r")
    user.answer("red")
    user.press("c")
    user.answer("green")
    user.drag(*GREEN)
    user.press("Enter")
    user.sees("#saved", "Not saved")

    server.start(other)
    user.sees("#trouble", "Another dataset")
    user.sees("#saved", "Not saved")
    server.stop()
    server.start(data)
    assert user.saved(data) == {"0": BOTH} and not (other / "review.jsonl").exists()
    expect(page.locator("#trouble")).to_be_hidden()
    user.looks("1.png")


def test_a_slow_answer_puts_no_box_on_the_next_image_and_a_shortened_journal_is_noticed(
    tmp_path, server, page
):
    paint(tmp_path, 2)
    user = User(page, server.start(tmp_path))
    server.delay = lambda path: 0.3 if path.endswith("steps") else 0
    user.drag(*RED)
    user.answer("red")
    user.press("Enter")
    user.looks("1.png")
    assert user.saved(tmp_path) == {"0": [["red", *RED]]}
    user.sees_boxes(0)

    journal = tmp_path / "review.jsonl"
    journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:2]))
    user.drag(*GREEN)
    user.press("Enter")
    user.sees("#trouble", "no longer holds")
    user.sees("#saved", "Not saved")
    user.click("retry")
    assert user.saved(tmp_path) == {"0": [["red", *RED]], "1": [["red", *GREEN]]}


# Rule 3: the page shows the server's true state.


@pytest.mark.slow
def test_a_run_that_died_with_the_server_is_not_said_to_be_training(tmp_path, server, page):
    data = labelled(tmp_path)
    user = User(page, server.start(data))
    page.locator("#minutes").fill(str(reviewing.FOREVER))
    page.locator("#with-labelled").check()
    user.click("train")
    user.sees("#job", "Training on 4 images")
    server.stop()
    user.sees("#job", "Not known")
    server.start(data)
    user.sees("#job", "Train on the accepted images")
    expect(page.locator("#trouble")).to_be_hidden()


# Rule 4: the user keeps their place.


def test_the_grid_changes_only_selected_crops_and_keeps_its_page(tmp_path, server, page):
    data = labelled(tmp_path, count=42)
    user = User(page, server.start(data))
    user.press("g")
    user.counts("#tiles img", 40)
    user.press("Delete c")
    user.answer("blue")
    user.sees("#tiles", "no boxes yet")
    user.press("1")
    user.counts("#tiles img", 40)
    assert user.saved(data) == dict.fromkeys(map(str, range(42)), BOTH)

    page.locator("#tiles .tile").nth(1).click()
    server.stop()
    user.press("d")
    user.sees("#trouble", "does not answer")
    server.start(data)
    user.counts("#tiles img", 2)
    user.sees("#chosen", "1 on other pages")
    user.press("Delete")
    assert [stem for stem, labels in user.saved(data).items() if labels != BOTH] == ["1"]

    user.press("Enter")
    user.looks("8.png")
    user.press("g")
    user.sees("#tiles-page", "Page 2 of 2")
    user.press("l Control+z")
    user.sees("#tiles-page", "Page 2 of 2")
    expect(page.locator("#tiles")).to_be_visible()
    user.saved()
    assert labels_of(data)["1"] == BOTH


def test_a_reload_and_back_return_to_the_place_and_tab_stays_on_the_screen(tmp_path, server, page):
    user = User(page, server.start(labelled(tmp_path)))
    page.locator("#threshold").fill("0.35")
    user.click("names", "next")
    user.press("2")
    user.looks("1.png")
    page.reload()
    user.looks("1.png")
    user.sees("#classes [aria-current=true]", "green")
    user.sees("#threshold-value", "0.35")
    user.counts(".box text", 0)
    page.go_back()
    user.looks("0.png")

    user.press("Tab z + + + Tab")
    stage, selected = (page.locator(part).bounding_box() for part in ("#stage", ".selected .frame"))
    for start, extent in (("x", "width"), ("y", "height")):
        assert stage[start] <= selected[start] <= stage[start] + stage[extent] - selected[extent]
