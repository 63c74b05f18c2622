import csv
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from teamdetr import Detector, InputError
from teamdetr.detection.tracking.counting import Counts, to_line, to_zone
from teamdetr.detection.tracking.tracker import Tracker
from tests.detection.predicting.films import Outliner, film, lossless, use, watch
from tests.detection.predicting.stand_ins import ColourFinder, assert_refused, detections, json_lines, painted

trackers = pytest.importorskip("trackers")
sv = pytest.importorskip("supervision")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def street(frame):
    """Six boxes on known paths, 80 frames long, around a line at x = 120 from y = 0 to 125."""

    def box(name, x, y):
        return name, x - 15, y - 10, x + 15, y + 10

    rows = [
        box("red", 20 + 3 * frame, 15),  # in
        box("blue", 220 - 3 * frame, 18),  # out, and hides the red one on the line
        box("red", 60 + 3 * min(frame, 70 - frame), 45),  # in, turns, and out again
        box("green", 120 + 3 * (-1) ** frame, 105),  # waits on the line
        box("green", 20 + 3 * frame, 140),  # passes the line's end
    ]
    if not 28 <= frame < 40:  # unseen while it goes out
        rows.append(box("green", 220 - 3 * frame, 75))
    return painted(rows, (280, 160))


class Scripted(ColourFinder):
    """Whatever the pictures show, it finds the next of these (rows, scores)."""

    def __init__(self, script, threshold=0.5):
        super().__init__()
        self.info, self._script = replace(self.info, threshold=threshold), iter(script)

    def detect(self, images, at_least=0):
        for image in images:
            rows, scores = next(self._script)
            yield detections(rows, image.size, scores)


def blank(frames, size=(96, 64), rate=25):
    return lossless("blank.avi", [Image.new("RGB", size)] * frames, rate)


def walking(frame, name="red"):
    return name, 2 * frame, 20, 2 * frame + 20, 40


@pytest.mark.parametrize("every", [1, 2])
def test_counts_are_exact_through_occlusions_in_both_directions(run_cli, finder, every):
    path = lossless("street.avi", map(street, range(80)))
    lines = "--line", "120,0,120,125", "--line", "120,160,120,125"
    status, out, err = run_cli("track", "any", path, *lines, "--json", "--every", every)
    *frames, last = json_lines(out)
    assert (status, err, [frame["frame"] for frame in frames]) == (0, "", list(range(0, 80, every)))
    assert last["summary"] == {
        "objects": {"red": 2, "blue": 1, "green": 3},
        "lines": [
            {"in": {"red": 2}, "out": {"red": 1, "blue": 1, "green": 1}},
            {"in": {}, "out": {"green": 1}},
        ],
        "zones": [],
    }
    lanes = {(one["id"], one["label"], round(one["box"][3], -1)) for f in frames for one in f["detections"]}
    assert len({lane[0] for lane in lanes}) == len({lane[:2] for lane in lanes}) == 6
    assert list(Path().iterdir()) == [path]


@pytest.mark.parametrize(("speed", "pillar"), [(3, 30), (4, 70), (7, 45), (9, 100)])
def test_a_line_behind_a_pillar_counts_those_who_come_out_on_the_other_side(finder, speed, pillar):
    def scene(frame):
        x, stopped = speed * frame, min(speed * frame, 115)
        rows = [
            ("red", x, 5, x + 30, 25),
            ("red", 240 - x, 35, 270 - x, 55),
            ("red", stopped, 65, stopped + 30, 85),
        ]
        image = painted(rows, (270, 90))
        image.paste("grey", (135 - pillar // 2, 0, 135 + pillar // 2, 90))
        return image

    summary = finder.track(
        lossless("a.avi", map(scene, range(240 // speed))), lines=["135,0,135,90"]
    ).finish()
    assert summary["lines"] == [{"in": {"red": 1}, "out": {"red": 1}}]


def test_the_folder_holds_the_video_and_three_tables_that_agree(run_cli, finder):
    path = lossless("a.avi", (painted([walking(frame)], (320, 240)) for frame in range(30)))
    status, out, _ = run_cli(
        "track", "any", path, "--line", "40,0,40,200", "--zone", "(21, 0) (61, 0) (61, 90) (21, 90)"
    )
    assert status == 0 and out.splitlines() == [
        "Objects: 1 red",
        "Line 1: in, 1 red; out, nothing",
        "Zone 1: 1 red; 0.8 s each on average; up to 1 at once",
    ]
    folder = Path("runs/track")
    *frames, last = json_lines((folder / "tracks.jsonl").read_text())
    assert last["summary"]["zones"] == [
        {"objects": {"red": 1}, "seconds": {"red": 0.8}, "present": {}, "most_at_once": 1}
    ]
    assert [frames[n]["zones"] for n in (5, 6, 25, 26)] == [[{}], [{"1": 0.04}], [{"1": 0.8}], [{}]]

    rows = list(csv.DictReader((folder / "tracks.csv").read_text().splitlines()))
    assert [(row["frame"], row["id"], float(row["x1"])) for row in rows] == [
        (str(n), "1", 2 * n) for n in range(1, 30)
    ]
    mot = np.loadtxt(folder / "tracks.txt", delimiter=",")
    assert mot.tolist() == [[n + 1, 1, 2 * n, 20, 20, 20, 0.9, -1, -1, -1] for n in range(1, 30)]

    pictures = watch(folder / "a.mp4")[1]
    last = np.asarray(pictures[-1].to_image().convert("L"))
    assert len(pictures) == 30
    assert (
        min(last[180, 38:43].max(), last[88:93, 50].max(), last[28:33, 30].max()) > 180
    )  # line, zone, trail


def test_masks_stay_with_their_tracks(run_cli, monkeypatch):
    use(monkeypatch, Outliner())
    path = lossless("a.avi", (painted([walking(n), ("blue", 60, 45, 70, 55)]) for n in range(4)))
    frames = json_lines(run_cli("track", "any", path, "--json", "--csv", "a.csv", "--out", "out")[1])
    assert [(one["label"], one["id"], one["area"]) for one in frames[3]["detections"]] == [
        ("red", 1, 400),
        ("blue", 2, 100),
    ]
    assert Path("a.csv").read_text().splitlines()[0].endswith("y2,id,area")


def test_a_weak_model_gets_ids_and_weak_detections_only_continue_tracks():
    clutter = "blue", 60, 44, 90, 60
    script = [([walking(n), clutter], [0.22 if n < 3 else 0.12, 0.12]) for n in range(8)]
    tracking = Detector(Scripted(script, threshold=0.2)).track(blank(8))
    assert [found.ids.tolist() for _, found in tracking] == [[]] + [[1]] * 7
    assert tracking.summary["objects"] == {"red": 1}


def test_an_object_counts_once_under_its_likeliest_class():
    script = [([walking(n, "green"), walking(n, "red")], [0.9, 0.6]) for n in range(3)]
    script += [([walking(n, "green" if n == 8 else "red")], [0.9]) for n in range(3, 12)]
    summary = Detector(Scripted(script)).track(blank(12), lines=[[(13, 0), (13, 64)]]).finish()
    assert (summary["objects"], summary["lines"]) == ({"red": 1}, [{"in": {"red": 1}, "out": {}}])


@pytest.mark.parametrize(("max_age", "objects"), [(None, 2), (3, 1)])
def test_max_age_is_how_long_an_object_may_hide(max_age, objects):
    script = [([walking(0)] * (not 3 <= n < 13), None) for n in range(16)]
    summary = Detector(Scripted(script)).track(blank(16, rate=5), max_age=max_age).finish()
    assert summary["objects"] == {"red": objects}


def test_a_time_lapse_is_tracked_and_objects_that_jump_get_a_warning(messages):
    slow = Detector(Scripted([([walking(n)], None) for n in range(12)]))
    assert slow.track(blank(12, rate=1), every=4).finish()["objects"] == {"red": 1}
    assert not messages.text
    jumping = Detector(Scripted([([walking(12 * (n % 3))], None) for n in range(12)]))
    assert jumping.track(blank(12)).finish()["objects"] == {}
    assert "Only 0 of 12 detections" in messages.text


def test_leaving_the_loop_completes_the_files(finder):
    for frame, _ in finder.track(film("a.mp4"), out="out"):
        if frame.index == 3:
            break
    *frames, last = json_lines(Path("out/tracks.jsonl").read_text())
    assert len(frames) == len(watch("out/a.mp4")[1]) == 4 and last["summary"]["objects"] == {"red": 1}


point = st.tuples(st.integers(0, 200), st.integers(0, 200))


@given(st.lists(point, min_size=2, max_size=2, unique=True), st.lists(point, min_size=2, max_size=8))
def test_directions_are_those_of_supervisions_line_zone(ends, stops):
    """On a path that cannot pass the ends of the line, and so neither can the library's counter."""
    start, end = np.array(ends, float)
    line = np.array([start + 400 * (start - end), end + 400 * (end - start)])
    theirs = sv.LineZone(*(sv.Point(*point) for point in line), triggering_anchors=[sv.Position.CENTER])
    ours = Counts([line], [])
    for time, stop in enumerate(np.add(stops, (0.3137, 0.7411))):
        found = detections([("red", *stop, *stop)], (200, 200), ids=np.array([1]))
        ours.update(found, time, 1)
        theirs.trigger(found.to_supervision())
    (crossed,) = ours.summary()["lines"]
    assert (crossed["in"].get("red", 0), crossed["out"].get("red", 0)) == (theirs.in_count, theirs.out_count)


def test_a_zone_may_be_concave_and_times_only_the_stays_in_it():
    counts = Counts([], [to_zone([0, 0, 90, 0, 90, 90, 60, 90, 60, 30, 30, 30, 30, 90, 0, 90])])
    for time, x in [
        (0, 10),
        (1, 20),
        (2, 45),
        (3, 70),
        (6, 80),
    ]:  # it crosses the gap, then hides for a while
        rows = [("red", x - 2, 58, x + 2, 62), ("blue", 40, 10, 50, 20)]
        counts.update(detections(rows, (100, 100), ids=np.array([1, 2])), time, 1)
    both = {"red": 1, "blue": 1}
    assert counts.summary()["zones"] == [
        {"objects": both, "seconds": {"red": 6, "blue": 7}, "present": both, "most_at_once": 2}
    ]


def test_tracks_that_have_ended_leave_only_their_sums():
    tracker, counts, sizes = Tracker(0.5, 5, 1), Counts([to_line("15,0,15,900")], []), []
    tracemalloc.start()
    for frame in range(200):  # an object every five frames, in one of 20 lanes
        x, y = 6 * (frame % 5) - 10, 40 * (frame // 5 % 20)
        found = detections([("red", x, y, x + 20, y + 20)], (100, 900))
        counts.update(tracker.update(found, frame / 5), frame / 5, 0.2)
        counts.forget(before=frame / 5 - 2)
        if frame % 100 == 99:
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert counts.summary()["lines"] == [{"in": {"red": 40}, "out": {}}]
    assert sizes[1] - sizes[0] < 20_000


@pytest.mark.parametrize("sequence", ["tud_campus_mot", "tud_stadtmitte_mot"])
def test_real_sequences_score_what_the_library_scores_alone(shared, sequence):
    from benchmarks.tracking_accuracy import library_alone, public_detections, scores, with_teamdetr

    folder = shared / "suite" / sequence
    frames = public_detections(folder)
    ours, theirs = scores(folder, with_teamdetr(frames, 0.7)), scores(folder, library_alone(frames, 0.7))
    assert ours == pytest.approx(theirs) and min(ours) > 0.5


def test_bad_input_gives_one_message(run_cli, finder):
    path = film("a.mp4")
    for line in ("1,2,3", "1,2,1,2", "1,2,3,4,5,6", "a,b,c,d", "1,2,3,nan", "1,2,3,1e400", ""):
        assert_refused(run_cli("track", "any", path, "--line", line), "X1,Y1,X2,Y2")
    for zone in ("1,2,3,4", "0,0,1,1,2,2", "0,0,9,0,9,9,0"):
        assert_refused(run_cli("track", "any", path, "--zone", zone), "three or more corners")
    assert_refused(run_cli("track", "any", path, "--line", 1, 2, 3, 4), "without spaces")
    assert_refused(run_cli("track", "any", path, "--threshold", 1.5), "from 0 to 1")
    assert_refused(run_cli("track", "any", path, "--max-age", 0), "max_age")
    assert_refused(run_cli("track", "any", path, "--out", path), "cannot be written")
    assert_refused(run_cli("track", "any", "absent.mp4"), "no such file")
    assert_refused(run_cli("track", "any", "."), "is a folder")
    painted([]).save("a.png")
    assert_refused(run_cli("track", "any", "a.png"), "not a video")
    assert not Path("runs").exists()
    with pytest.raises(InputError, match="A line is"):
        finder.track(path, lines=(1, 2, 3, 4))


@pytest.mark.parametrize("line", ["0.5,0,0.5,1", "500,0,500,60"])
def test_a_line_that_is_not_in_the_picture_gets_a_warning(run_cli, finder, line):
    status, _, err = run_cli("track", "any", film("a.mp4"), "--line", line, "--out", "out")
    assert status == 0 and "Line 1 can count nothing" in err and "96 wide" in err


@pytest.mark.parametrize(
    ("failure", "advice"),
    [
        ("libGL.so.1: cannot open shared object file: No such file or directory", "apt-get install libgl1"),
        ("No module named trackers", "[track]"),
    ],
)
def test_a_bare_server_is_told_what_to_install(run_cli, finder, monkeypatch, tmp_path, failure, advice):
    Path("trackers.py").write_text(f"raise ImportError({failure!r})")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "trackers")
    assert_refused(run_cli("track", "any", film("a.mp4")), advice)
