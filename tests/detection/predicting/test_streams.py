import errno
import shutil
import signal
import sys
import threading
import time
import traceback
from fractions import Fraction
from itertools import pairwise, repeat
from pathlib import Path
from types import SimpleNamespace

import pytest

from teamdetr import InputError
from teamdetr.detection.inference.video import connecting, streams
from teamdetr.detection.inference.video.addresses import Stream, to_source, told_apart
from teamdetr.detection.inference.video.streams import open_source
from teamdetr.engine.interrupts import handling
from tests.detection.predicting.films import av, box_at, film, lossless, watch
from tests.detection.predicting.servers import (
    download,
    mjpeg,
    redirect,
    rtp,
    self_signed,
    serving,
    without_length,
)
from tests.detection.predicting.stand_ins import (
    ColourFinder,
    assert_refused,
    json_lines,
    noise,
    painted,
    stand_in,
)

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
    stand_in(monkeypatch, StoppingAt(5, number))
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
    monkeypatch.setattr(connecting, "SILENCE_SECONDS", 2.0)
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


@pytest.mark.parametrize(
    ("name", "options"),
    [("a.ts", {}), ("a.mkv", {}), ("a.h264", {}), ("a.mp4", {"movflags": "frag_keyframe+empty_moov"})],
)
def test_so_is_one_whose_length_the_server_does_not_state(run_cli, finder, name, options):
    data = film(name, [Fraction(n, 25) for n in range(20)], **options).read_bytes()
    with serving("http", *[without_length(data)] * 3) as (url, _):
        status, out, _ = run_cli("track", "any", url, "--json", "--line", "40,0,40,64", "--reconnect", 0.1)
    *frames, last = json_lines(out)
    assert (status, [record["frame"] for record in frames]) == (0, list(range(20)))
    assert last["summary"]["lines"] == [{"in": {"red": 1}, "out": {}}]


@pytest.mark.parametrize("answer", [download, without_length])
def test_so_is_an_mp4_with_its_index_at_the_end_on_a_server_that_cannot_go_back(answer):
    noises = [noise((96, 64), seed) for seed in range(20)]
    data = lossless("a.mov", noises).read_bytes()
    with serving("http", *[answer(data)] * 2) as (url, _), open_source(to_source(url)) as video:
        assert [frame.image.tobytes() for frame in video.frames()] == [image.tobytes() for image in noises]


def test_a_recording_that_is_played_like_a_camera_ends_when_it_begins_again(run_cli, finder):
    pictures = [painted([("red", *box_at(n))]) for n in range(20)]
    with serving("http", *[mjpeg(pictures)] * 3) as (url, _):
        status, out, err = run_cli("predict", "any", url, "--json", "--reconnect", 0.1)
    assert (status, json_lines(out)[-1]["frame"]) == (0, 19) and "it is a recording" in err


def test_a_stream_that_comes_at_its_own_pace_is_live():
    data = film("a.ts", [Fraction(n, 25) for n in range(100)], codec="mpeg2video").read_bytes()
    with serving("http", without_length(data, 5, 100)) as (url, _), open_source(to_source(url)) as video:
        frames = video.frames()
        first = next(frames)
        time.sleep(0.5)
        assert next(frames).index > first.index + 1


def test_a_live_source_that_shows_a_still_picture_is_no_recording():
    answers = mjpeg([RED] * 20, 0), mjpeg([RED] * 30 + [BLUE], 0)
    with serving("http", *answers) as (url, _), open_source(to_source(url)) as video:
        assert next(f for f in video.frames() if f.image.getpixel((20, 40))[2] > 200).index == 50


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificates")
@pytest.mark.skipif(sys.platform == "win32", reason="Windows trusts its own store, and not SSL_CERT_FILE")
@pytest.mark.parametrize("scheme", ["https", "rtsps"])
def test_a_password_goes_only_to_a_server_whose_certificate_is_trusted(monkeypatch, tmp_path, scheme):
    clip = film("a.ts", [Fraction(n, 25) for n in range(50)], codec="mpeg2video").read_bytes()
    answer = download(clip) if scheme == "https" else rtp(clip)

    def is_opened(certificate):
        with serving(scheme, answer, certificate=certificate) as (url, asked):
            try:
                connecting.connect(to_source(url)).close()
            except InputError as error:
                assert asked == [] and "certificate" in str(error) and "s3cr" not in str(error)
                return False
        return True

    own = self_signed(tmp_path / "own.pem")
    misnamed = self_signed(tmp_path / "misnamed.pem", "DNS:camera.invalid")
    assert not is_opened(own)
    monkeypatch.setenv("SSL_CERT_FILE", str(own))
    assert is_opened(own)
    monkeypatch.setenv("SSL_CERT_FILE", str(misnamed))
    assert not is_opened(misnamed)
    monkeypatch.setenv("TEAMDETR_INSECURE_TLS", "1")
    assert is_opened(misnamed)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificates")
def test_a_redirect_leads_to_no_untrusted_server(tmp_path):
    with (
        serving("https", certificate=self_signed(tmp_path / "a.pem")) as (untrusted, asked),
        serving("http", redirect(untrusted)) as (url, first_asked),
        pytest.raises(InputError, match="cannot be opened"),
    ):
        connecting.connect(to_source(url))
    assert first_asked and not asked


def test_addresses_that_look_alike_are_numbered():
    given = [to_source(f"http://127.0.0.1/{name}.mp4") for name in ("a", "b")]
    assert list(map(str, told_apart(given))) == ["http://127.0.0.1/***", "http://127.0.0.1/*** (2)"]


def test_a_macs_camera_that_has_no_frame_yet_is_asked_again(monkeypatch):
    class Impatient:
        """As AVFoundation does, it answers EAGAIN between frames."""

        def __init__(self):
            self._card = av.open("color=red:size=64x48:duration=0.4", format="lavfi")
            self._packets = self._card.demux()

        def __getattr__(self, name):
            return getattr(self._card, name)

        def demux(self):
            for packet in self._packets:
                yield packet
                raise av.error.BlockingIOError(errno.EAGAIN, "Resource temporarily unavailable")

    monkeypatch.setattr(streams, "connect", lambda _: Impatient())
    with open_source(Stream(0), reconnect=0) as video:
        assert list(video.frames())[-1].index == 9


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
        ("RTSP://me:s3cr@t@127.0.0.1:554/live", "rtsp://***@127.0.0.1:554/live "),
        ("rtsp://127.0.0.1/Streaming/Channels/101", "rtsp://127.0.0.1/Streaming/Channels/101 "),
        ("http://s3cr@127.0.0.1/a@2x.mp4", "http://***"),
        ("http://127.0.0.1/video.cgi?user=me&pwd=s3cr", "http://127.0.0.1/video.cgi?*** "),
        ("rtsps://127.0.0.1:7441/s3cr?enableSrtp", "rtsps://127.0.0.1:7441/*** "),
        ("http://127.0.0.1/live/s3cr.flv", "http://127.0.0.1/live/*** "),
        ("http://127.0.0.1/lives3cr/video.mp4", "http://127.0.0.1/*** "),
        ("http://127.0.0.1?s3cr", "http://127.0.0.1?*** "),
        ("http://127.0.0.1/live#s3cr", "http://127.0.0.1/live#*** "),
        ("http://127.0.0.1:81/a.cgi?pwd=x@s3cr", "http://***"),
        ("rtsp://127.0.0.1/user=me_password=s3cr_channel=1.sdp", "rtsp://127.0.0.1/***"),
        ("rtsp://me:s3cr/s3cr#@127.0.0.1/a", "%2F"),
        ("rtsp://me:s3cr=s3cr&s3cr@127.0.0.1/a", "rtsp://***@127.0.0.1/***"),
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
    monkeypatch.setattr(connecting, "sys", SimpleNamespace(platform=platform))
    status, out, _ = run_cli("predict", "any", 1, "--json", "--reconnect", 0)
    last = json_lines(out)[-1]
    assert (status, opened) == (0, [device])
    assert (last["file"], last["frame"], last["detections"][0]["box"]) == ("camera 1", 4, [0, 0, 64, 48])


def test_a_folder_named_by_a_number_is_no_camera():
    Path("0").mkdir()
    assert (to_source("0"), to_source(0), to_source("1")) == (Path("0"), Stream(0), Stream(1))
