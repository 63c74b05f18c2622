"""A camera trap's card: carrying on after a stop, and the outputs that suit many pictures."""

import csv
import os
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from teamdetr import Detector, InputError
from teamdetr.detection.inference.batches import predict_files
from tests.detection.predicting.films import film
from tests.detection.predicting.stand_ins import (
    ColourFinder,
    assert_refused,
    json_lines,
    noise,
    painted,
    rows_of,
    stand_in,
)
from tests.killing import killed_at

RED, BLUE = ("red", 8, 4, 30, 20), ("blue", 50, 30, 90, 60)
CARD = {"cam1/a.png": [RED, BLUE], "cam1/b.png": [], "cam2/a.png": [RED, ("red", 40, 4, 60, 20)]}


class Counting(ColourFinder):
    def __init__(self, batch_size=1):
        super().__init__()
        self.batch_size = batch_size
        self.batches = []

    def detect(self, images, at_least=0):
        images = list(images)
        self.batches += [len(images)] if images else []
        return super().detect(images)


@pytest.fixture(autouse=True)
def card(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    for name, rows in CARD.items():
        Path("card", name).parent.mkdir(parents=True, exist_ok=True)
        painted(rows, (320, 64)).save(Path("card", name))


def table(name):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def take_outputs():
    """Every file but the card's, hidden ones too. They are removed."""
    files = [file for file in Path().rglob("*") if file.is_file() and file.parts[0] != "card"]
    outputs = {file.as_posix(): file.read_bytes() for file in files}
    for file in files:
        file.unlink()
    return outputs


def stop_after(number, sources=("card",), **options):
    """As by Ctrl-C, when so many files are done."""
    records = predict_files(ColourFinder(), sources, **options)
    for _ in range(number + 1):
        next(records)
    with pytest.raises(KeyboardInterrupt):
        records.throw(KeyboardInterrupt())


def test_killed_twice_at_any_write_it_gives_what_an_unbroken_run_does(tmp_path):
    def run():
        places = {name: tmp_path / name for name in ("out", "csv", "per_image", "sort")}
        return list(predict_files(ColourFinder(), [tmp_path / "card"], crops=True, **places))

    records = run()
    unbroken = take_outputs()
    assert not any(Path(name).name.startswith(".") for name in unbroken)
    for moment in count(1, 3):
        with killed_at(moment, tmp_path) as kill:
            run()
        if not any(Path("out").glob(".*.jsonl")) and Path("csv").exists():
            break  # it had finished
        with killed_at(moment, tmp_path) as kill:
            assert run() == records
        if kill.happened and (any(Path("out").glob(".*.jsonl")) or not Path("csv").exists()):
            assert run() == records, moment
        outputs = {name: data for name, data in take_outputs().items() if not Path(name).name.startswith(".")}
        assert outputs == unbroken, moment
    assert moment > 60


def test_the_same_command_carries_on_in_its_default_folder(run_cli, monkeypatch):
    stand_in(monkeypatch, predictor := Counting())
    run_cli("predict", "any", "card/cam2")
    records = predict_files("any", ["card"], pictures=True)
    assert [next(records)["file"] for _ in range(3)][-1] == str(Path("card/cam2/a.png"))
    records.close()
    predictor.batches.clear()
    status, out, err = run_cli("predict", "any", "card")
    assert (status, out.count("\n"), predictor.batches) == (0, 3, [1]) and "2 of 3" in err
    written = {name.removeprefix("runs/predict-2/") for name in take_outputs() if "predict/" not in name}
    assert written == {"cam1/a.jpg", "cam1/b.jpg", "cam2/a.jpg", "detections.jsonl"}


def test_pictures_are_known_by_their_content_and_no_row_is_lost():
    stop_after(2, per_image=Path("t.csv"))
    Path("card/cam1/a.png").rename("card/cam1/z.png")
    Path("card/cam1/b.png").unlink()
    list(predict_files(predictor := Counting(), ["card"], per_image=Path("t.csv")))
    assert [(Path(row[0]).name, row[2]) for row in table("t.csv")[1:]] == [
        ("b.png", "0"),
        ("z.png", "1"),
        ("a.png", "2"),
    ]
    assert predictor.batches == [1]


def test_another_card_or_other_settings_take_nothing_over():
    stop_after(2, csv=Path("t.csv"))
    before = Path("t.csv").read_bytes()
    with pytest.raises(InputError, match="is there already"):
        list(predict_files(ColourFinder(), ["card"], 0.7, csv=Path("t.csv")))
    shutil.copytree("card", "first")
    for seed, name in enumerate(CARD):
        noise(seed=seed).save(Path("card", name))
    with pytest.raises(InputError, match="is there already"):
        list(predict_files(ColourFinder(), ["card"], csv=Path("t.csv")))
    assert Path("t.csv").read_bytes() == before
    list(predict_files(predictor := Counting(), ["first"], csv=Path("t.csv")))
    assert predictor.batches == [1] and len(table("t.csv")) == 5


def test_a_table_that_was_edited_meanwhile_is_kept():
    stop_after(1, csv=Path("t.csv"))
    Path("t.csv").write_text("my notes")
    list(predict_files(ColourFinder(), ["card"], csv=Path("t.csv")))
    assert Path("t-changed.csv").read_text() == "my notes" and len(table("t.csv")) == 5


def test_a_half_done_video_is_done_again_and_results_are_not_taken_for_sources():
    film("card/cam1/c.mp4")
    stop_after(5, out=Path("card/out"))
    records = list(predict_files(ColourFinder(), ["card"], out=Path("card/out")))
    assert len(records) == 3 + 8 and json_lines(Path("card/out/detections.jsonl").read_text()) == records
    assert sorted(file.name for file in Path("card/out/cam1").iterdir()) == ["a.jpg", "b.jpg", "c.mp4"]


def test_two_jobs_never_share_a_table_or_a_folder():
    for options, message in (({"csv": Path("t.csv")}, "t.csv"), ({"out": Path("out")}, "another command")):
        first = predict_files(ColourFinder(), ["card"], **options)
        next(first)
        with pytest.raises(InputError, match=message):
            next(predict_files(ColourFinder(), ["card"], **options))
        assert len(list(first)) == 2


def test_each_image_has_a_row_and_is_filed_by_class(run_cli, finder):
    exif = Image.Exif()
    exif.get_ifd(0x8769)[0x9003] = "2021:03:04 05:06:07"
    painted([]).save("card/cam2/c.jpg", exif=exif)
    film("card/d.mp4")
    assert run_cli("predict", "any", "card", "--per-image", "t.csv", "--sort", "by-class")[0] == 0
    assert {Path(row[0]).as_posix(): row[1:] for row in table("t.csv")} == {
        "file": ["time", "red", "green", "blue"],
        "card/cam1/a.png": ["", "1", "0", "1"],
        "card/cam1/b.png": ["", "0", "0", "0"],
        "card/cam2/a.png": ["", "2", "0", "0"],
        "card/cam2/c.jpg": ["2021-03-04T05:06:07", "0", "0", "0"],
        "card/d.mp4": ["", "1", "0", "0"],
    }
    filed = {name.removeprefix("by-class/"): data for name, data in take_outputs().items() if name != "t.csv"}
    wanted = [
        "red/cam1/a.png",
        "blue/cam1/a.png",
        "empty/cam1/b.png",
        "red/cam2/a.png",
        "empty/cam2/c.jpg",
        "red/d.mp4",
    ]
    assert filed == {name: Path("card", name.partition("/")[2]).read_bytes() for name in wanted}


def test_sorting_again_files_only_what_is_new(finder):
    assert finder.predict_files("card", sort="card/sorted") == {"red": 3, "blue": 1}
    painted([BLUE]).save("card/cam1/c.png")
    assert finder.predict_files("card", sort="card/sorted") == {"red": 3, "blue": 2}
    assert sorted(file.name for file in Path("card/sorted/blue").rglob("*.png")) == ["a.png", "c.png"]


def test_blurring_leaves_no_detail_in_a_box_and_touches_nothing_else(run_cli, finder):
    pixels = np.zeros((64, 96, 3), np.uint8)
    pixels[8:56, 16:64, 0] = 255
    pixels[8:56, 16:64:2, 1] = 120  # stripes that still count as red
    Image.fromarray(pixels).save("a.png")
    assert run_cli("predict", "any", "a.png", "--blur", "--sort", "by-class")[0] == 0
    seen = np.asarray(Image.open("runs/predict/a.jpg"), int)
    assert np.ptp(seen[8:56, 16:64, 1]) < 8 and seen[:, :16].max() < 8
    assert Path("by-class/red/a.jpg").read_bytes() == Path("runs/predict/a.jpg").read_bytes()
    assert_refused(run_cli("predict", "any", "a.png", "--blur", "--crops"), "Choose one")


def test_files_go_in_batches_though_one_is_bad_and_one_has_pages(messages):
    Path("card/cam1/aa.png").write_text("?")
    painted([]).save("card/cam1/c.tif", save_all=True, append_images=[painted([BLUE]), painted([])])
    detector = Detector(Counting(batch_size=4))
    found = detector.predict("card")
    assert detector.predictor.batches == [3, 3] and "aa.png" in messages.text
    assert [(one.source.name, one.page, len(one)) for one in found] == [
        ("a.png", 0, 2), ("b.png", 0, 0), ("c.tif", 0, 0), ("c.tif", 1, 1), ("c.tif", 2, 0), ("a.png", 0, 2)
    ]  # fmt: skip
    assert found[3].draw().getpixel((350, 225)) == (0, 0, 255)
    with pytest.raises(InputError, match="1 of 5"):
        detector.predict_files("card", csv="t.csv")
    assert [row[1:3] for row in table("t.csv") if "c.tif" in row[0]] == [["1", "blue"]]

    detector = Detector(Counting())
    assert rows_of(next(detector.predict_each("card"))) == [BLUE, RED] and detector.predictor.batches == [1]
