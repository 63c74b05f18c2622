import csv
import tracemalloc
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from teamdetr import Detector, InputError
from teamdetr.detection.tracking.counting import Counts
from teamdetr.detection.tracking.shapes import contains, to_line, to_zone
from teamdetr.detection.tracking.tracker import Tracker
from tests.detection.predicting.films import Outliner, film, lossless, watch
from tests.detection.predicting.stand_ins import (
    ColourFinder,
    assert_refused,
    detections,
    json_lines,
    painted,
    stand_in,
)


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
    stand_in(monkeypatch, Outliner())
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
    jumping = Detector(
        Scripted(
            [([walking(12 * (0, 3, 1, 2, 0, 2)[n % 6], "red" if n % 2 else "blue")], None) for n in range(12)]
        )
    )
    assert jumping.track(blank(12)).finish()["objects"] == {}
    assert "Only 0 of 12 detections" in messages.text


def follow(frames, times=None, lines=(), size=(640, 480), max_age=None):
    """The summary for these rows of boxes in each frame, with no video."""
    tracker, counts = Tracker(0.5, 25, max_age), Counts([to_line(line) for line in lines], [])
    for number, rows in enumerate(frames):
        time = times[number] if times else number / 25
        found = detections(rows, size).clipped()
        tracked = tracker.update(found[(found.box_sizes > 0).all(axis=1)], time)
        counts.forget(tracker.horizon)
        counts.update(tracked, time, tracker.interval, tracker.origins)
    counts.finish()
    return counts.summary()


def ball(x, y, name="red", side=10):
    return name, x - side / 2, y - side / 2, x + side / 2, y + side / 2


@pytest.mark.parametrize("max_age", [None, 0.5])
@pytest.mark.parametrize("seconds", [1.5, 20])
def test_ids_are_given_however_slowly_a_live_sources_frames_come(seconds, max_age):
    times = [0, *(seconds * (n + 0.1 * (n % 2)) for n in range(1, 12))]
    frames = [[ball(300, 300), ball(20 * time / seconds + 9, 50, "blue")] for time in times]
    summary = follow(frames, times, ["100,0,100,99"], max_age=max_age)
    assert summary["objects"] == {"red": 1, "blue": 1}
    assert summary["lines"] == [{"in": {"blue": 1}, "out": {}}]


@pytest.mark.parametrize(("gap", "objects"), [(3, 1), (7200, 2)])
def test_ids_outlast_a_stall_but_not_a_pause(gap, objects):
    times = [n / 25 + gap * (n >= 10) for n in range(20)]
    assert follow([[ball(50, 50)]] * 20, times)["objects"] == {"red": objects}


@pytest.mark.parametrize("line", [10, 470])
def test_a_crossing_in_the_first_or_the_last_step_counts(line):
    frames = [[ball(300, y, side=40)] for y in range(-8, 500, 12)]
    assert follow(frames, lines=[(0, line, 640, line)])["lines"] == [{"in": {}, "out": {"red": 1}}]


def test_an_object_that_is_lost_just_past_a_line_has_crossed_it():
    frames = [[ball(x, 50, side=40)] for x in range(40, 106, 4)] + [[]] * 100
    assert follow(frames, lines=["100,0,100,99"])["lines"] == [{"in": {"red": 1}, "out": {}}]


@pytest.mark.parametrize("widths", [0.5, 0.9, 1.2, 4, 15])
def test_an_object_that_moves_more_than_its_width_is_counted(widths):
    frames = [[ball(8 + 10 * widths * n, 90), ball(150 + n, 130, side=60)] for n in range(60)]
    summary = follow(frames, lines=["200,0,200,99"])
    assert (summary["objects"], summary["lines"]) == ({"red": 2}, [{"in": {"red": 1}, "out": {}}])


@pytest.mark.parametrize("seed", range(3))
def test_parts_that_fall_together_and_gather_speed_are_each_counted(seed):
    random = np.random.default_rng(seed)
    parts = [(2 * n + random.uniform(0, 2), 200 + 40 * (n % 5) + random.uniform(0, 25)) for n in range(30)]

    def scene(frame):
        ages = [(frame - start, x) for start, x in parts if start < frame]
        return [ball(*random.normal((x, 25 * age + 2 * age**2), 0.5)) for age, x in ages]

    summary = follow(map(scene, range(75)), lines=["0,300,640,300"])
    assert (summary["objects"], summary["lines"]) == ({"red": 30}, [{"in": {}, "out": {"red": 30}}])


def test_a_ball_keeps_its_id_when_it_bounces():
    frames = [[ball(20 + 15 * n, 400 - abs(30 * (n % 20) - 300))] for n in range(40)]
    summary = follow(frames, lines=["0,250,640,250"])
    assert (summary["objects"], summary["lines"]) == ({"red": 1}, [{"in": {"red": 2}, "out": {"red": 2}}])


def test_false_detections_seldom_make_a_track():
    random = np.random.default_rng(0)
    frames = [
        [ball(*random.uniform(0, 480, 2), side=2 ** random.uniform(3, 5)) for _ in range(3)]
        for _ in range(300)
    ]
    assert follow(frames)["objects"].get("red", 0) < 0.05 * 900


def test_a_rider_and_a_bicycle_are_two_objects():
    def scene(n):
        rows = [("red", 4 * n, 10, 4 * n + 30, 60), ("blue", 4 * n, 20, 4 * n + 30, 62)]  # IoU 0.77
        return rows[n == 12 :]  # the rider is missed once

    summary = Detector(Scripted((scene(n), None) for n in range(17))).track(blank(17), lines=["25,0,25,64"])
    assert summary.finish()["lines"] == [{"in": {"red": 1, "blue": 1}, "out": {}}]
    assert summary.summary["objects"] == {"red": 1, "blue": 1}


def test_a_crowd_of_a_thousand_is_counted_exactly():
    places = [(20 + 30 * column, 20 + 30 * row) for row in range(25) for column in range(40)]
    frames = ([ball(x + 3 * n, y, side=20) for x, y in places] for n in range(11))
    summary = follow(frames, lines=["605,0,605,900"], size=(1400, 900))
    assert (summary["objects"], summary["lines"]) == ({"red": 1000}, [{"in": {"red": 25}, "out": {}}])


def test_a_zone_whose_corners_are_given_row_by_row_is_the_rectangle():
    points = np.array([(15.0, 40), (50, 40), (85, 40), (50, 25), (5, 40), (50, 70)])
    assert contains(to_zone("10,20,90,20,10,60,90,60"), points).tolist() == [True] * 4 + [False] * 2


def test_lines_stay_in_place_when_the_picture_changes_size(finder):
    Path("frames").mkdir()
    for n in range(30):
        image = painted([walking(n)])
        (image if n < 10 else image.resize((48, 32))).save(f"frames/{n}.png")
    tracking = finder.track("frames", lines=["50,0,50,64"], out="out")
    assert {(*frame.image.size, found.width) for frame, found in tracking} == {(96, 64, 96)}
    assert tracking.summary == {"objects": {"red": 1}, "lines": [{"in": {"red": 1}, "out": {}}], "zones": []}


def test_a_folder_of_frames_is_a_video(run_cli, finder):
    (folder := Path("sequence/img1")).mkdir(parents=True)
    for n in range(12):
        painted([walking(n)]).save(folder / f"frame {n + 1}.png")

    def last_frame(*options):
        record = json_lines(run_cli("track", "any", *options, "--json")[1])[-2]
        return record["frame"], record["time"], record["detections"][0]["box"][0]

    assert last_frame(folder) == (11, 0.44, 22)
    assert last_frame(folder, "--fps", 5, "--every", 2, "--out", "out") == (10, 2, 20)
    assert watch("out/img1.mp4")[0] == 2.5
    Path("sequence/seqinfo.ini").write_text("[Sequence]\nframeRate=10\n")
    assert last_frame("sequence") == (11, 1.1, 22)

    (folder / "frame 5.png").write_bytes(b"")
    status, out, err = run_cli("track", "any", folder, "--json")
    assert (status, len(json_lines(out))) == (2, 12) and "frame 5.png" in err
    painted([]).save(folder / "other 1.png")
    assert_refused(run_cli("track", "any", folder), "one series", "other 1.png")


def test_a_recorders_raw_video_gets_its_times_from_fps(finder):
    times = [frame.time for frame, _ in finder.track(film("a.264"), fps=12.5)]
    assert times == pytest.approx(np.arange(8) / 12.5)


def test_two_jobs_never_write_into_one_table(run_cli, finder):
    path = film("a.mp4")
    first, second = (finder.track(path, out="out") for _ in range(2))
    frames = iter(first)
    next(frames)
    assert_refused(run_cli("track", "any", path, "--out", "out"), "another command")
    list(frames)
    second.finish()
    for name in ("tracks", "tracks-2"):
        records = json_lines(Path(f"out/{name}.jsonl").read_text())
        assert [record.get("frame") for record in records] == [*range(8), None]


def test_leaving_the_loop_completes_the_files(finder):
    for frame, _ in finder.track(film("a.mp4"), out="out"):
        if frame.index == 3:
            break
    *frames, last = json_lines(Path("out/tracks.jsonl").read_text())
    assert len(frames) == len(watch("out/a.mp4")[1]) == 4 and last["summary"]["objects"] == {"red": 1}


point = st.tuples(st.integers(0, 200), st.integers(0, 200))


@settings(deadline=None)
@given(st.lists(point, min_size=2, max_size=2, unique=True), st.lists(point, min_size=2, max_size=8))
def test_directions_are_those_of_supervisions_line_zone(ends, stops):
    """On a path that cannot pass the ends of the line, and so neither can the library's counter."""
    sv = pytest.importorskip("supervision")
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
def test_real_sequences_score_no_less_than_with_the_trackers_library(shared, sequence):
    from benchmarks.tracking_accuracy import library_alone, public_detections, scores, with_teamdetr

    folder = shared / "suite" / sequence
    frames = public_detections(folder)
    ours, theirs = scores(folder, with_teamdetr(frames, 0.7)), scores(folder, library_alone(frames, 0.7))
    assert all(np.greater_equal(ours, theirs)) and min(theirs) > 0.5


def test_bad_input_gives_one_message(run_cli, finder):
    path = film("a.mp4")
    for line in ("1,2,3", "1,2,1,2", "1,2,3,4,5,6", "a,b,c,d", "1,2,3,nan", "1,2,3,1e400", ""):
        assert_refused(run_cli("track", "any", path, "--line", line), "X1,Y1,X2,Y2")
    for zone in ("1,2,3,4", "0,0,1,1,2,2", "0,0,9,0,9,9,0"):
        assert_refused(run_cli("track", "any", path, "--zone", zone), "three or more corners")
    assert_refused(run_cli("track", "any", path, "--zone", "0,0,90,90,90,0,0,90,45,30"), "must not cross")
    assert_refused(run_cli("track", "any", path, "--fps", 5), "folder of frames")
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
