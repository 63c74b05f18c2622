import gc
import sys
import threading
import weakref
from fractions import Fraction
from pathlib import Path
from random import Random
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from PIL import Image

from teamdetr import InputError
from teamdetr.detection.inference.batches import predict_files
from teamdetr.detection.inference.video import reading, writing
from tests.detection.predicting.films import av, box_at, film, watch
from tests.detection.predicting.stand_ins import (
    ColourFinder,
    assert_refused,
    json_lines,
    painted,
    rows_of,
    stand_in,
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("name", "codec", "rate"),
    [
        ("a.mp4", "libx264", Fraction(30000, 1001)),
        ("a.mkv", "libx264", Fraction(30)),
        ("a.avi", "mpeg4", Fraction(25, 2)),
        ("a.ts", "libx264", Fraction(25)),
        ("a.h264", "libx264", Fraction(25)),
        ("a.webm", "libvpx-vp9", Fraction(1, 2)),
        ("a.264", "libx264", Fraction(25)),
        ("a.asf", "wmv2", Fraction(25)),
        ("a.mxf", "mpeg2video", Fraction(25)),
        ("a.vob", "mpeg2video", Fraction(25)),
    ],
)
def test_a_video_gives_a_record_a_frame_and_a_video_of_the_same_rate(run_cli, finder, name, codec, rate):
    status, out, _ = run_cli("predict", "any", film(name, rate=rate, codec=codec), "--json", "--out", "out")
    records = json_lines(out)
    assert status == 0 and json_lines(Path("out/detections.jsonl").read_text()) == records
    assert [record["frame"] for record in records] == list(range(8))
    assert [record["time"] for record in records] == pytest.approx(np.arange(8) / float(rate), abs=1e-3)
    for index, record in enumerate(records):
        assert rows_of(record) == [("red", *(pytest.approx(side, abs=1) for side in box_at(index)))]

    written_rate, frames = watch("out/a.mp4")
    assert (written_rate, len(frames)) == (rate, 8)
    last = frames[-1].to_image()
    assert last.getpixel((90, 3)) == pytest.approx((220, 160, 40), abs=12)
    assert last.getpixel((box_at(7)[0] + 1, 45))[2] > 90  # the blue outline


@pytest.mark.skipif(not hasattr(av.VideoStream, "set_display_rotation"), reason="this PyAV cannot write one")
@pytest.mark.parametrize(
    ("degrees", "mirror"), [(90, False), (-90, False), (180, False), (0, True), (90, True)]
)
def test_a_turned_video_is_seen_and_written_upright(run_cli, finder, degrees, mirror):
    path = film("a.mp4", prepare=lambda stream: stream.set_display_rotation(degrees, hflip=mirror))
    shown = painted([("red", *box_at(0))]).rotate(degrees, expand=True)  # both turn anticlockwise
    shown = shown.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else shown

    first = json_lines(run_cli("predict", "any", path, "--json", "--out", "out")[1])[0]
    assert (first["width"], first["height"]) == shown.size
    assert first["detections"][0]["box"] == pytest.approx(shown.getbbox(), abs=1)
    frame = watch("out/a.mp4")[1][0]
    assert (frame.width, frame.height, frame.rotation) == (*shown.size, 0)


def test_uneven_timing_odd_sides_and_sound_are_kept(run_cli, finder):
    times = [Fraction(tick, 25) for tick in (0, 1, 2, 9, 10, 30)]
    status, out, _ = run_cli("predict", "any", film("a.mp4", times, size=(97, 65), sound="aac"), "--out", ".")
    assert (status, out) == (0, "a.mp4: 6 frames, with up to 1 red at once\n")
    frames = watch("a-2.mp4")[1]
    assert [frame.time for frame in frames] == pytest.approx([float(time) for time in times])
    assert (frames[0].width, frames[0].height) == (98, 66)

    def sound(name):
        with av.open(name) as container:
            return [(packet.pts, bytes(packet)) for packet in container.demux(audio=0) if packet.size]

    assert sound("a-2.mp4") == sound("a.mp4") != []


@pytest.mark.parametrize("name", ["a.mkv", "a.ts"])
def test_sound_from_other_containers_still_plays(run_cli, finder, name):
    assert run_cli("predict", "any", film(name, sound="aac"), "--out", "out")[0] == 0
    with av.open("out/a.mp4") as container:
        wave = np.hstack([frame.to_ndarray() for frame in container.decode(audio=0)])
    assert wave.size >= 2000 and abs(wave).max() > 0.5


def test_sound_that_mp4_cannot_hold_is_left_out(run_cli, finder):
    status, _, err = run_cli("predict", "any", film("a.mov", sound="pcm_s16le"), "--out", "out")
    assert (status, len(watch("out/a.mp4")[1])) == (0, 8) and "silent" in err


@pytest.mark.parametrize("hours", [2, 30])
def test_a_pause_keeps_its_length(run_cli, finder, hours):
    times = [Fraction(n, 25) + (3600 * hours if n >= 4 else 0) for n in range(8)]
    status, out, _ = run_cli("predict", "any", film("a.mkv", times), "--json", "--out", "out")
    assert status == 0
    assert [record["time"] for record in json_lines(out)] == pytest.approx(times, abs=1e-3)
    assert watch("out/a.mp4")[1][4].time == pytest.approx(3600 * min(hours, 8), abs=2)


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([0, 1, 900, 3, 4], [0, 1, 2, 3, 4]),  # one stray stamp
        ([0, 1, -900, 3, 4], [0, 1, 2, 3, 4]),
        ([0, 1, 2, 900], [0, 1, 2, 3]),
        ([0, 60, 120, 180, 181], [0, 60, 120, 180, 181]),  # a time-lapse
        ([0, 1, -900, -899, -800, -799], [0, 1, 2, 3, 102, 103]),  # the clock is set back, and then a pause
        ([None, None, None], [0, 1, 2]),
    ],
)
def test_time_stamps_that_the_next_frame_belies_are_mended(stamps, times):
    with reading.open_video(film("a.mp4", rate=1)) as video:
        assert [time for time, _ in video._timed(SimpleNamespace(time=stamp) for stamp in stamps)] == times


@pytest.mark.parametrize(
    ("curve", "levels"),
    [
        (16, (0.58, 0.38)),
        (18, (0.75, 0.38)),
    ],  # PQ and HLG: white paper and an 18% grey card, from ITU-R BT.2408
)
def test_hdr_video_looks_like_a_photograph(curve, levels):
    white, grey = levels
    red = {16: (0.533, 0.328, 0.221), 18: (0.709, 0.267, 0.130)}[curve]  # sRGB's own, at the level of white
    signal = np.array([[white] * 3, [grey] * 3, red]).repeat(32, axis=0)[None].repeat(64, axis=0)
    luma = signal @ (0.2627, 0.6780, 0.0593)
    chroma = (signal[..., 2] - luma) / 1.8814, (signal[..., 0] - luma) / 1.4746
    planes = [64 + 876 * luma, *(512 + 896 * plane for plane in chroma)]
    with av.open("a.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=96, height=64, pix_fmt="yuv444p10le")
        frame = av.VideoFrame(96, 64, "yuv444p10le")
        for plane, values in zip(frame.planes, planes, strict=True):
            plane.update(values.round().astype("<u2").tobytes())
        for tagged in (stream.codec_context, frame):
            tagged.color_trc, tagged.color_primaries, tagged.colorspace, tagged.color_range = curve, 9, 9, 1
        container.mux([*stream.encode(frame), *stream.encode(None)])
    with reading.open_video(Path("a.mkv")) as video:
        image = next(video.frames()).image
    assert image.getpixel((16, 9)) == pytest.approx((245,) * 3, abs=8)
    assert image.getpixel((48, 9)) == pytest.approx((105,) * 3, abs=12)
    assert image.getpixel((80, 9)) == pytest.approx((245, 10, 10), abs=22)


def test_a_video_is_known_by_its_content_whatever_its_name():
    painted([]).save("picture.rec", "JPEG")
    Path("notes.rec").write_text("no video")
    film("a.ts").rename("gate.rec")
    film("a.mp4").rename("yard.rec")
    assert {file.stem for file in Path().iterdir() if reading.holds_video(file)} == {"gate", "yard"}


def test_a_video_with_sound_plays_if_the_process_is_killed():
    path = film("a.mp4", [Fraction(n, 25) for n in range(100)], sound="aac")
    with reading.open_video(path) as video, writing.write_video(Path("out.mp4"), video) as writer:
        for frame in video.frames():
            writer.write(frame.image, frame.time)
        Path("killed.mp4").write_bytes(Path("out.mp4").read_bytes())  # all that the system has been given
    assert len(watch("killed.mp4")[1]) >= 50
    with av.open("killed.mp4") as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) >= 2 * 8000


def test_wide_pixels_are_made_square(finder):
    path = film(
        "a.mp4", prepare=lambda stream: setattr(stream.codec_context, "sample_aspect_ratio", Fraction(2))
    )
    frame, found = next(finder.predict_video(path))
    assert frame.image.size == (192, 64)
    assert found.boxes_xyxy[0] == pytest.approx([16, 24, 64, 56], abs=2)


def test_an_ffmpeg_without_h264_writes_mpeg4(run_cli, finder, monkeypatch):
    path = film("a.mp4", rate=Fraction(30000, 1001))
    monkeypatch.setattr(av, "codecs_available", {"mpeg4"})
    assert run_cli("predict", "any", path, "--out", "out")[0] == 0
    rate, frames = watch("out/a.mp4")
    assert (rate, len(frames)) == (Fraction(30000, 1001), 8)


def test_frames_are_not_kept(finder):
    images, kept = [], []
    for frame, found in finder.predict_video(film("a.mp4", [Fraction(n, 25) for n in range(40)])):
        images.append(weakref.ref(frame.image))
        kept.append(found)
        assert sum(image() is not None for image in images) <= 2  # of those that were given out
    assert len(kept) == 40


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {})])
def test_a_video_that_is_cut_short_gives_what_it_has_and_says_so(run_cli, finder, name, options):
    path = film(name, [Fraction(n, 25) for n in range(100)], codec="mpeg4", **options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    painted([]).save("b.png")
    status, out, err = run_cli("predict", "any", path, "b.png", "--json", "--out", "out")
    *frames, image = json_lines(out)
    assert status == 2 and f"{name}: the video is damaged or cut short" in err
    assert 20 < len(frames) == len(watch("out/a.mp4")[1]) < 80
    assert image["file"] == "b.png"


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.sampled_from(["a.mp4", "a.mkv", "a.avi", "a.ts"]), st.integers(0, 10**6))
@example("a.mp4", 1500)  # a packet of sound whose length is days
def test_a_damaged_video_never_gives_a_traceback(run_cli, finder, name, seed):
    data = bytearray(film(name, sound="aac", codec="mpeg4").read_bytes())
    random = Random(seed)
    for _ in range(30):
        data[random.randrange(len(data))] = random.randrange(256)
    Path(name).write_bytes(data)
    status, out, err = run_cli("predict", "any", name, "--json", "--out", "out")
    assert (status == 0 and out) or (status == 2 and name in err)


def test_what_is_no_video_gives_one_message(run_cli, finder):
    Path("empty.mp4").touch()
    Path("list.mp4").write_text(f"ffconcat version 1.0\nfile {film('a.mp4')}\n")
    for name in ("empty.mp4", "list.mp4"):
        assert_refused(run_cli("predict", "any", name), name, "not a video")
    with pytest.raises(InputError, match="no such file"):
        next(finder.predict_video("absent.mp4"))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems forbid such file names")
def test_an_odd_name_is_only_a_name(run_cli, finder):
    path = film("a.mp4").rename("12:30 %d \udce9.mp4")
    assert run_cli("predict", "any", path, "--out", "at:é")[0] == 0
    assert len(list(Path("at:é").glob("12:30 %d*.mp4"))) == 1


def test_without_pyav_the_message_says_what_to_install(run_cli, finder, monkeypatch):
    path = film("a.mp4")
    monkeypatch.setitem(sys.modules, "av", None)
    assert_refused(run_cli("predict", "any", path), "pip install", "video")


def test_every_third_frame_keeps_its_number_and_its_time(run_cli, finder):
    status, out, err = run_cli(
        "predict", "any", film("a.mp4"), "--every", 3, "--json", "--out", "out", "--crops"
    )
    records = json_lines(out)
    assert status == 0 and "Warning" not in err
    assert [(record["frame"], record["time"]) for record in records] == [(0, 0), (3, 0.12), (6, 0.24)]
    assert records[2]["detections"][0]["box"] == pytest.approx(box_at(6), abs=1)
    rate, frames = watch("out/a.mp4")
    assert (rate, [frame.time for frame in frames]) == (Fraction(25, 3), pytest.approx([0, 0.12, 0.24]))
    assert sorted(file.name for file in Path("out/crops/red").iterdir()) == [
        f"a_{n}_0.jpg" for n in (0, 3, 6)
    ]
    assert_refused(run_cli("predict", "any", "a.mp4", "--every", 0), "1 or more")


def test_decoding_predicting_and_encoding_overlap(run_cli, monkeypatch):
    """The encoder of frame 1, the model on frame 2 and the decoder of frame 3 wait for each other."""
    together = threading.Barrier(3, timeout=60)

    def meeting_at(index, function):
        calls = iter(range(100))

        def wrapped(*arguments, **options):
            if next(calls) == index:
                together.wait()
            return function(*arguments, **options)

        return wrapped

    monkeypatch.setattr(writing.VideoWriter, "write", meeting_at(1, writing.VideoWriter.write))
    monkeypatch.setattr(reading.Video, "as_shown", meeting_at(3, reading.Video.as_shown))
    predictor, detect = ColourFinder(), meeting_at(2, ColourFinder().detect)
    predictor.detect = lambda images, at_least=0: (found for image in images for found in detect([image]))
    stand_in(monkeypatch, predictor)
    assert run_cli("predict", "any", film("a.mp4"), "--out", "out")[0] == 0
    assert len(watch("out/a.mp4")[1]) == 8


def test_no_frame_waits_for_the_garbage_collector():
    path = film("a.mp4", [Fraction(n, 25) for n in range(40)])
    gc.collect()
    gc.disable()
    try:
        before = sum(type(thing) is av.VideoFrame for thing in gc.get_objects())
        assert sum(1 for _ in predict_files(ColourFinder(), [path], out=Path("out"))) == 40
        assert sum(type(thing) is av.VideoFrame for thing in gc.get_objects()) - before < 3
    finally:
        gc.enable()


def test_an_interrupted_video_has_a_frame_for_each_record():
    records = predict_files(ColourFinder(), [film("a.mp4")], out=Path("out"))
    done = [next(records) for _ in range(5)]
    with pytest.raises(KeyboardInterrupt):
        records.throw(KeyboardInterrupt())
    assert json_lines(Path("out/detections.jsonl").read_text()) == done
    assert len(watch("out/a.mp4")[1]) == 5
    assert not [thread for thread in threading.enumerate() if thread.name.startswith(("decoder", "encoder"))]


def test_a_video_without_frames_leaves_nothing_behind(run_cli, finder):
    data = film("a.mp4", movflags="faststart").read_bytes()
    Path("a.mp4").write_bytes(data[: data.index(b"mdat") + 4])
    assert_refused(run_cli("predict", "any", "a.mp4"), "a.mp4")
    assert not Path("runs").exists()
