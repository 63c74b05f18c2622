import signal
import threading
import traceback
from fractions import Fraction
from itertools import pairwise, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest

from teamdetr import InputError
from teamdetr.detection.inference.video import streams
from teamdetr.detection.inference.video.streams import Stream, open_source, to_source
from teamdetr.engine.interrupts import handling
from tests.detection.predicting.films import av, box_at, film, use, watch
from tests.detection.predicting.servers import download, mjpeg, rtp, serving
from tests.detection.predicting.stand_ins import ColourFinder, assert_refused, json_lines, painted

RED, BLUE = (painted([(name, *box_at(0))]) for name in ("red", "blue"))


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(streams, "_SECONDS_BETWEEN_TRIES", 0.02)


class StoppingAt(ColourFinder):
    """Sends the process a signal once it has seen so many blue objects."""

    def __init__(self, count, number):
        super().__init__()
        self._left, self._number = count, number

    def detect(self, images, at_least=0):
        for found in super().detect(images):
            if self._left == 0:
                with handling([signal.SIGINT], signal.default_int_handler):  # a background job ignores it
                    signal.raise_signal(self._number)
            self._left -= "blue" in found.labels
            yield found


@pytest.mark.parametrize(("command", "number"), [("track", signal.SIGINT), ("predict", signal.SIGTERM)])
def test_a_stream_is_reconnected_and_ends_whole_on_a_signal(run_cli, monkeypatch, command, number):
    use(monkeypatch, StoppingAt(5, number))
    with serving("http", mjpeg([RED] * 40), lambda socket: None, mjpeg(repeat(BLUE))) as (url, _):
        status, out, err = run_cli(command, "any", url, "--json", "--out", "out", "--csv", "out/a.csv")
    records = json_lines(out)
    assert status == 0 and "reconnect" in err
    assert next(Path("out").glob("*.jsonl")).read_text() == out
    if command == "track":
        assert records.pop()["summary"]["objects"]
    else:
        assert [records[n]["detections"][0]["label"] for n in (0, -1)] == ["red", "blue"]
    assert len(watch("out/stream.mp4")[1]) == len(records)
    assert all(a["frame"] < b["frame"] and a["time"] < b["time"] for a, b in pairwise(records))

    everything = [out, err, *(f"{file}{file.read_bytes()}" for file in Path("out").iterdir())]
    assert not any("s3cr" in text for text in everything)
    assert records[0]["file"].startswith("http://***@127.0.0.1:")


def test_a_slow_reader_gets_the_newest_frame():
    with (
        serving("http", mjpeg([RED] * 59 + [BLUE], pause=0)) as (url, _),
        open_source(to_source(url), reconnect=0) as video,
    ):
        next(thread for thread in threading.enumerate() if thread.name == "receiver").join()
        (frame,) = video.frames()
    assert frame.index == 59 and frame.image.getpixel((20, 40))[2] > 200


def test_rtsp_keeps_the_cameras_times_and_a_source_that_stays_away_ends_the_job(run_cli, finder):
    clip = film("a.ts", [Fraction(n, 25) for n in range(100)], codec="mpeg2video").read_bytes()
    with serving("rtsp", rtp(clip)) as (url, _):
        status, out, err = run_cli("predict", "any", url, "--json", "--reconnect", 0.1)
    records = json_lines(out)
    assert status == 2 and "not back after 0.1 s" in err and "s3cr" not in out + err
    assert records[-1]["frame"] > 90 and records[-1]["detections"][0]["label"] == "red"
    assert [record["time"] for record in records] == pytest.approx(
        [record["frame"] / 25 for record in records]
    )


def test_a_silent_source_counts_as_lost(monkeypatch):
    monkeypatch.setattr(streams, "_TIMEOUT", 2.0)
    is_over = threading.Event()

    def stalling(socket):
        mjpeg([RED] * 30, pause=0)(socket)
        is_over.wait()

    with serving("http", stalling, mjpeg(repeat(BLUE))) as (url, _), open_source(to_source(url)) as video:
        blue = next(frame for frame in video.frames() if frame.image.getpixel((20, 40))[2] > 200)
        is_over.set()
    assert blue.time >= 2


def test_a_recording_on_a_server_is_read_whole_and_once(run_cli, finder):
    with serving("http", download(film("a.mp4", movflags="faststart").read_bytes())) as (url, _):
        status, out, _ = run_cli("predict", "any", url, "--json", "--out", "out")
    assert (status, [record["frame"] for record in json_lines(out)]) == (0, list(range(8)))


def test_an_address_that_a_file_names_is_never_opened(run_cli, finder):
    with serving("http") as (named, asked):
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{named}.ts\n#EXT-X-ENDLIST\n"
        texts = {
            "a.m3u8": playlist,
            "a.mp4": playlist,
            "a.ts": f"ffconcat version 1.0\nfile '{named}'\n",
            "a.txt": named,
        }
        for name, text in texts.items():
            Path(name).write_text(text)
            for command in ("predict", "track"):
                assert_refused(run_cli(command, "any", name), name)
        with serving("http", download(playlist.encode(), "application/vnd.apple.mpegurl")) as (url, _):
            assert_refused(run_cli("predict", "any", url), "playlists")
    assert asked == []


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_a_wrong_password_is_named_and_never_shown(finder, scheme):
    with serving(scheme) as (url, _), pytest.raises(InputError, match="401") as caught:
        finder.track(url.replace("admin", "other")).finish()
    assert "s3cr" not in "".join(traceback.format_exception(caught.value))
    assert caught.value.__context__ is None


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("RTSP://me:s3cr@t@127.0.0.1:554/a", "rtsp://***@127.0.0.1:554/a"),
        ("http://s3cr@127.0.0.1/a@2x.mp4", "http://***@127.0.0.1/a@2x.mp4"),
        ("http://127.0.0.1/a.cgi?user=me&pwd=s3cr", "http://127.0.0.1/a.cgi?user=***&pwd=***"),
        ("http://127.0.0.1:81/a.cgi?pwd=x@s3cr", "http://***"),
        ("rtsp://127.0.0.1/user=me_password=s3cr_channel=1.sdp", "rtsp://127.0.0.1/user=***"),
        ("rtsp://me:s3cr/s3cr#@127.0.0.1/a", "%2F"),
        ("rtsp://me:s3cr=s3cr&s3cr@127.0.0.1/a", "rtsp://***@127.0.0.1/a"),
        ("rtsp:/me:s3cr@127.0.0.1/a", "no such file"),
        ("me:s3cr@127.0.0.1/a", "no such file"),
        ("ftp://me:s3cr@127.0.0.1/a", "begins with"),
        ("file:///a.mp4", "begins with"),
    ],
)
def test_no_spelling_of_an_address_shows_its_password(given, shown):
    try:
        text = f"{to_source(given)} {to_source(given)!r}"  # nothing is opened
    except InputError as error:
        text = str(error)
    assert shown in text and "s3cr" not in text


@pytest.mark.parametrize(
    ("platform", "device"),
    [
        ("linux", ("/dev/video1", "v4l2")),
        ("darwin", ("1:none", "avfoundation")),
        ("win32", ("video=back", "dshow")),
    ],
)
def test_a_number_is_a_camera_of_the_system(run_cli, finder, monkeypatch, platform, device):
    opened, real_open = [], av.open

    def test_card(target, mode, format, **_):
        opened.append((target, format))
        return real_open("color=red:size=64x48:duration=0.2", format="lavfi")

    kinds = {"front": "video", "microphone": "audio", "back": "video"}
    devices = [SimpleNamespace(name=name, media_types=[kind]) for name, kind in kinds.items()]
    monkeypatch.setattr(av, "open", test_card)
    monkeypatch.setattr(av, "enumerate_input_devices", lambda format: devices)
    monkeypatch.setattr(streams, "sys", SimpleNamespace(platform=platform))
    status, out, _ = run_cli("predict", "any", 1, "--json", "--reconnect", 0)
    last = json_lines(out)[-1]
    assert (status, opened) == (0, [device])
    assert (last["file"], last["frame"], last["detections"][0]["box"]) == ("camera 1", 4, [0, 0, 64, 48])


def test_a_folder_named_by_a_number_is_no_camera():
    Path("0").mkdir()
    assert (to_source("0"), to_source(0), to_source("1")) == (Path("0"), Stream(0), Stream(1))
