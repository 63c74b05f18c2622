"""The page of ``teamdetr review``, driven in Chromium. The dataset reader checks what it saves."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager

import httpx
import numpy as np
import pytest
from playwright.sync_api import expect

from teamdetr.detection.data.journal.objects import mask_of
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.labelling.findings import save_findings
from teamdetr.detection.labelling.review.finding import Filter, find
from tests.detection.labelling import reviewing
from tests.detection.labelling.reviewing import GREEN, RED, SIZE, edit_coco, film, labelled, labels_of, paint
from tests.web.review.driving import BOTH, TRIANGLE, User


def test_the_whole_loop_from_bare_images(tmp_path, server, page):
    paint(tmp_path)
    user = User(page, server.start(tmp_path))
    user.drag(*RED)
    user.answer("red")
    user.sees_boxes(1)
    user.press("c")
    user.answer("green")
    expect(page.locator("#classes [aria-current=true]")).to_contain_text("green")
    user.drag(GREEN[2], GREEN[3], GREEN[0], GREEN[1])
    user.press("Enter")
    user.sees("#accepted", "1 of 4")
    user.looks("2.png")
    assert user.saved(tmp_path) == {"0": BOTH}

    page.get_by_role("button", name="Train").click()
    user.sees("#job", "looked at 4 images")
    user.sees("#scores", "AP 61.2, AP50 90.0")
    (given,) = tmp_path.glob(".teamdetr/runs/*/given.json")
    assert json.loads(given.read_text()) == {"0": BOTH}
    user.sees_boxes(0, suggestions=1)
    page.locator("#threshold").fill("0.2")
    user.sees_boxes(0, suggestions=2)
    user.looks()
    user.press("Escape Enter")
    user.looks("1.png")
    user.sees_boxes(0, suggestions=2)
    user.press("Tab Delete")
    user.sees_boxes(0, suggestions=1)
    user.press("Enter")
    user.sees("#accepted", "3 of 4")
    assert user.saved(tmp_path) == {"0": BOTH, "1": BOTH[:1], "2": BOTH}

    user.press("Control+z")
    user.sees("#file", "1.png")
    user.sees_boxes(0, suggestions=1)
    user.sees("#accepted", "2 of 4")

    page.locator("#minutes").fill(str(reviewing.FOREVER))
    user.press("Enter t")
    user.sees("#job", "Training on 2 images")
    page.get_by_role("button", name="Stop").click()
    user.sees("#job", "Stopped")


def test_editing_with_the_pointer_and_the_keys(tmp_path, server, page):
    data = labelled(tmp_path, "yolo")
    user = User(page, server.start(data))
    user.drag(60, 50, 70, 55)  # the middle moves
    user.drag(160, 100, 250, 110)  # a corner resizes, as far as the border
    assert user.saved(data)["0"] == [["green", 130, 40, 200, 110], ["red", 30, 25, 110, 85]]

    page.mouse.move(*user.point(70, 55))
    page.mouse.wheel(0, -150)
    expect(page.locator("#zoom")).to_have_text(re.compile("[45]..%"))
    user.drag(70, 55, 80, 60, button="right")
    page.keyboard.down("Shift")
    user.drag(50, 40, 80, 60)  # on top of the red box
    page.keyboard.up("Shift")
    user.click_at(65, 50)
    user.press("2 Shift+ArrowRight ArrowUp Alt+ArrowDown Alt+Shift+ArrowLeft")
    assert user.saved(data)["0"][0] == ["green", 60, 39, 80, 60]

    user.press("Control+z " * 8)
    assert user.saved(data)["0"] == BOTH
    user.press("Control+y Control+Shift+z")
    assert user.saved(data)["0"] == [["green", 130, 40, 200, 110], ["red", 30, 25, 110, 85]]
    page.get_by_role("button", name="Restore").click()
    user.sees("#notice", "original")
    assert user.saved(data)["0"] == BOTH

    user.press("d")
    user.looks("1.png")
    user.sees_boxes(2)
    page.mouse.move(0, 0)
    user.press("n r")
    user.answer("lime")
    user.sees("#classes", "lime")
    assert user.saved(data)["1"] == [["lime", 90, 50, 110, 70], ["lime", *GREEN], ["red", *RED]]
    user.press("Control+z")
    user.sees("#classes", "green")
    page.reload()
    user.sees("#file", "1.png")
    user.sees_boxes(3)
    user.press("?")
    user.sees("#help[open]", "Accept and go on")


@pytest.mark.slow
def test_thumbnails_page_and_the_class_grid_corrects_many_at_once(tmp_path, server, page):
    data = labelled(tmp_path, "voc", count=45)
    user = User(page, server.start(data))
    page.get_by_label("Later thumbnails").click()
    user.sees("#thumbnail-page", "13–24 of 45")
    page.locator("#search").fill("44")
    user.sees("#file", "44.png")

    user.press("Escape g")
    crops = page.locator("#tiles .tile")
    expect(crops).to_have_count(40)
    user.counts("#tiles img", 40)
    crops.nth(0).click()
    user.press("ArrowRight Space 2 ArrowRight Space Delete")
    expect(page.locator("#tiles .changed")).to_have_text(["now green", "now green", "deleted"])
    labels = user.saved(data)
    assert labels["0"] == labels["1"] == [["green", *RED], ["green", *GREEN]]
    assert (labels["10"], labels["11"]) == (BOTH[:1], BOTH)

    user.press("d")
    user.counts("#tiles img", 5)
    crops.last.dblclick()
    user.sees("#file", "9.png")
    user.sees(".box.selected", "red")


def test_one_key_accepts_each_kind_of_fix_that_the_audit_proposes(tmp_path, server, page):
    data, moved = labelled(tmp_path), [25, 20, 100, 90]
    rows = [
        (0, "missing", [5, 90, 25, 110], "red", {"box": [5, 90, 25, 110], "label": "red"}),
        (1, "wrong_class", RED, "red", {"box": RED, "label": "green"}),
        (2, "misplaced", RED, "red", {"box": moved, "label": "red"}),
        (3, "spurious", GREEN, "green", None),
        (0, "spurious", RED, "red", None),
    ]
    findings = [
        {"file": f"images/train/{n}.png", "kind": kind, "box": box, "label": label, "score": 0.9, "fix": fix}
        for n, kind, box, label, fix in rows
    ]
    user = User(page, server.start(data))
    user.press("v")
    user.sees("#placeholder", "no findings")
    save_findings(data, findings)  # while the view is open
    user.sees("#finding-count", "5")
    for words, key in zip(
        ["missing", "looks like", "misplaced", "no “green”", "no “red”"], [*["Enter"] * 4, "x"], strict=True
    ):
        user.sees("#finding-text", words)
        user.looks()
        user.press(key)
    assert user.saved(data) == {
        "0": [["green", *GREEN], ["red", 5, 90, 25, 110], ["red", *RED]],
        "1": [["green", *RED], ["green", *GREEN]],
        "2": [["green", *GREEN], ["red", *moved]],
        "3": [["red", *RED]],
    }
    page.reload()
    user.sees("#finding-text", "You left this one")
    user.sees("#finding-advice", "90% certain")
    user.looks()
    user.press("Enter")  # it can still be fixed
    assert user.saved(data)["0"] == [["green", *GREEN], ["red", 5, 90, 25, 110]]


@pytest.mark.slow
def test_masks_are_shown_made_on_request_and_moved_with_their_box(tmp_path, server, page):
    data = labelled(tmp_path, count=1)
    edit_coco(
        data, lambda document: document["annotations"][1].update(segmentation=[[130, 40, 160, 40, 130, 100]])
    )
    user = User(page, server.start(data))
    expect(page.locator(".mask")).to_have_count(1)
    user.press("Tab o")
    expect(page.locator(".mask")).to_have_count(2)
    drawn = page.evaluate(
        """() => Array.from({length: 60}, (_, y) => Array.from({length: 80}, (_, x) =>
               document.querySelector(".mask").isPointInFill(new DOMPoint(x + 20.5, y + 20.5))))"""
    )
    assert (np.array(drawn) == TRIANGLE).all()

    user.press("Shift+ArrowDown")
    user.saved(data)
    red, green = read_dataset(data).splits["train"][0].objects.masks
    assert (red[30:90, 20:100] == TRIANGLE).all() and red.sum() == TRIANGLE.sum()
    assert green.sum() == pytest.approx(900, abs=30)


def test_clicks_outline_an_object_and_vertices_and_the_brush_correct_it(tmp_path, server, page):
    def mask():
        user.saved()
        (image,) = server.review.items
        (found,) = server.review.view(image)["objects"].values()
        return found["box"], mask_of(found["mask"]["segmentation"]).render((0, 0, *SIZE), SIZE)

    paint(tmp_path, 1)
    user = User(page, server.start(tmp_path))
    user.click("clickTool")
    user.sees("#tool-status", "Ready")
    user.click_at(50, 50)
    user.answer("thing")
    user.counts(".mask", 1)
    for size in ("200 × 120", "80 × 60"):
        user.click("otherShape")
        user.sees("#objects", size)
    user.click_at(140, 50)
    user.sees("#objects", "140 × 80")
    user.click_at(60, 60, button="right")
    user.sees("#objects", "30 × 60")
    user.press("Control+z Control+z")
    assert mask()[0] == RED and mask()[1].sum() == 80 * 60

    user.click("pointsTool")
    user.counts(".vertex", 4)
    user.click_at(100, 80, button="right")
    user.counts(".vertex", 3)
    user.drag(60, 20, 60, 10)
    user.counts(".vertex", 4)
    box, before = mask()
    assert box == pytest.approx([20, 10, 100, 80], abs=1) and before.sum() == pytest.approx(2800, rel=0.04)

    user.click("brushTool")
    user.drag(30, 100, 30, 130)  # over the border
    user.click("removing")
    user.drag(10, 40, 40, 40)
    box, after = mask()
    assert box[3] == 120 and after[100:, 30].all() and not after[40, :40].any()
    assert (after[50:90] != before[50:90]).sum() < 40

    user.click("boxTool", "copy", "remove", "paste")
    assert (mask()[1] == after).all()
    user.press("Delete p")
    for corner in ((10, 10), (50, 10), (10, 50), (10, 10)):
        user.click_at(*corner)
    assert mask()[1].sum() == pytest.approx(800, rel=0.05)


def test_an_object_is_carried_between_key_frames_and_the_sheet_accepts_them(tmp_path, server, page):
    video = film(tmp_path / "clip.mkv", [[20 + 4 * frame, 20, 60 + 4 * frame, 60] for frame in range(14)])
    user = User(page, server.start(video))
    user.drag(20, 20, 60, 60)
    user.answer("red")
    user.click("onTen")
    user.looks("clip-000010")
    user.counts(".box.ghost.selected", 1)
    user.drag(40, 40, 80, 40)
    user.saved()
    page.locator("#frame").fill("5")
    user.sees("#frame-number", "6 of 14")
    user.sees("#objects", "red #1carried")

    user.click("sheet")
    user.counts("#tiles rect", 11)
    page.locator("[name=boxes]").select_option("some")
    user.sees("#tiles-title", "11 images")
    user.click("choosePage", "acceptChosen")
    labels = user.saved(video)
    assert list(labels.values()) == [[["red", 20 + 4 * frame, 20, 60 + 4 * frame, 60]] for frame in range(11)]
    assert {(sample.group, sample.objects.ids.item()) for sample in read_dataset(video).samples} == {
        ("clip.mkv", 1)
    }


def test_bare_images_are_marked_empty_many_at_a_time_with_one_undo(tmp_path, server, page):
    paint(tmp_path / "day", 2)
    paint(tmp_path / "night", 26)
    user = User(page, server.start(tmp_path))
    user.click("sheet")
    page.locator("[name=folder]").select_option("night")
    user.sees("#tiles-page", "Page 1 of 2")
    user.click("chooseAll", "emptyChosen")
    user.sees("#question", "26 images")
    page.locator("#yes").click()
    user.sees("#accepted", "26 of 28")
    assert {item.path.parent.name for item in find(server.review, Filter(show="accepted"))} == {"night"}
    user.click("undo")
    expect(page.locator("#accepted")).to_have_text("0 of 28 images accepted")


def test_names_stay_text_and_an_unreadable_image_is_explained(tmp_path, server, page):
    markup = '<img src=x onerror="alert(1)">&amp; 猫'
    first, second, third = paint(tmp_path, 3)
    first.rename(tmp_path / f"0{markup}.png")
    second.rename(os.fsdecode(os.fsencode(tmp_path) + b"/1\xff.png"))
    third.write_text("not an image")
    user = User(page, server.start(tmp_path))
    user.drag(*RED)
    user.answer(markup)
    for selector in ("#file", "#classes", "#objects", "#boxes", "#thumbnails"):
        user.sees(selector, markup)
    assert page.locator("img[src=x]").count() == 0
    user.press("d")
    user.sees("#placeholder", "not an image in a known format")
    user.press("d")
    user.looks()
    user.drag(*GREEN)
    user.press("Enter")
    assert list(user.saved(tmp_path).values()) == [[[markup, *GREEN]]]


@contextmanager
def command(data, port=0):
    arguments = [sys.executable, "-m", "teamdetr", "review", str(data), "--port", str(port)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip()
        finally:
            process.kill()


@pytest.mark.slow
def test_nothing_is_lost_to_a_second_tab_or_a_killed_server(tmp_path, page):
    data = labelled(tmp_path)
    with command(data) as (server, url):
        assert url.startswith("http://127.0.0.1:")
        user, other = User(page, url), User(page.context.new_page(), url)
        user.drag(5, 90, 25, 110)
        other.press("Tab Delete")
        user.saved(data), other.saved(data)
        for tab in (user, other):
            expect(tab.page.locator("#objects .count")).to_have_text(["30 × 60", "20 × 20"])
        server.kill()
        server.wait()
        assert labels_of(data)["0"] == [["green", *GREEN], ["red", 5, 90, 25, 110]]
        user.press("ArrowRight")
        user.sees("#saved", "Not saved")

    with command(data, str(httpx.URL(url).port)) as (server, _):
        assert user.saved(data)["0"] == [["green", *GREEN], ["red", 6, 90, 26, 110]]
        server.send_signal(signal.SIGINT)
        assert "teamdetr data convert" in server.communicate(timeout=60)[1]
        assert server.returncode == 0


def test_other_accounts_other_sites_and_other_files_are_refused(tmp_path, server):
    data = labelled(tmp_path)
    with httpx.Client(base_url=server.start(data), trust_env=False) as client:
        image = f"/api/images/{client.get('/api/queue').json()[0]['id']}"
        step = {"key": "page-1", "edits": {image.split("/")[-1]: {"accepted": True}}}
        assert (
            client.post("/api/steps", json=step, headers={"Origin": "http://other.invalid"}).status_code
            == 403
        )
        for path in ("/", "/api/status", f"/{'0' * 32}/api/status"):
            assert client.get(client.base_url.copy_with(path=path)).status_code == 401
        assert client.get(f"{image}/picture", headers={"Host": "other.invalid"}).status_code == 403
        for path in (
            "/api/images/..%2Fpainted%2F0.png/picture",
            "/api/images/0.png/picture",
            "/static/%2e%2e/app.py",
        ):
            assert client.get(path).status_code in (400, 404)
        assert client.get(f"{image}/picture", params={"x1": "nan"}).status_code == 400
        assert client.post("/api/steps", json=step | {"edits": []}).status_code == 422
        assert client.post("/api/training", json={"minutes": 0}).status_code == 400
    assert not (data / "review.jsonl").exists()


def test_the_command_refuses_what_it_cannot_use(tmp_path, run_cli):
    (tmp_path / "empty").mkdir()
    for data in ("empty", "absent"):
        status, out, err = run_cli("review", tmp_path / data, "--port", "0")
        assert (status, out) == (2, "") and data in err
