"""Opening any source. A live one is kept up with and reconnected; a recording is read whole, and once."""

import queue
import tempfile
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain, islice
from numbers import Integral, Real
from pathlib import Path
from typing import Any

from teamdetr.console import log
from teamdetr.detection.inference.video.addresses import Source
from teamdetr.detection.inference.video.connecting import connect, download
from teamdetr.detection.inference.video.reading import (
    UNTIMED_FORMATS,
    Frame,
    Video,
    open_container,
    open_video,
)
from teamdetr.errors import InputError

RECONNECT_SECONDS = 60.0
_SECONDS_BETWEEN_TRIES = 0.5
_FASTEST_CAMERA = 120  # frames a second, assumed of a stream that has no time stamps
_PACE_SECONDS = 0.5  # over which a source's pace is measured
_LONGEST_BURST = 20  # seconds of video, which a live source may send at once to a new viewer
_LARGEST_BURST = 100_000_000  # bytes
_OPENING_PACKETS = 100  # by which a replay is known


def check_reading(every: Any, reconnect: Any) -> None:
    if not (isinstance(every, Integral) and int(every) >= 1):
        raise InputError(f"every is a whole number of frames, 1 or more; got {every!r}.")
    if not (isinstance(reconnect, Real) and float(reconnect) >= 0):
        raise InputError(f"reconnect is a number of seconds, 0 or more; got {reconnect!r}.")


@contextmanager
def open_source(
    source: Source, every: int = 1, reconnect: float = RECONNECT_SECONDS
) -> Iterator["Video | _LiveVideo"]:
    """A video file, a camera or a stream."""
    check_reading(every, reconnect)
    if isinstance(source, Path):
        if source.is_dir():
            raise InputError(f"{source}: is a folder. Name one video, a camera or a stream.")
        with open_video(source, every) as video:
            yield video
        return
    video = Video(source, connect(source), every)
    if video.container.format.name.startswith("mov") and not _has_packets(video):
        # Most MP4 files have their index at the end, and this server cannot go back to the pictures.
        video.close()
        with tempfile.TemporaryDirectory(prefix="teamdetr-") as folder:
            download(source, copy := Path(folder, "download"))
            with open_container(copy, source) as container, closing(Video(source, container, every)) as video:
                yield video
        return
    is_recording = isinstance(source.address, str) and _is_recording(video)
    with closing(video if is_recording else _LiveVideo(video, every, reconnect)) as opened:
        yield opened


def _has_packets(video: Video) -> bool:
    first = list(islice(video.packets, 1))
    video.packets = chain(first, video.packets)
    return bool(first)


def _is_recording(video: Video) -> bool:
    """Whether its server states a length, or sends it faster than it plays, as no camera can for long."""
    format = video.container.format.name
    if format == "rtsp":
        return video.seconds > 0
    if video.states_size:
        return True
    if format == "mpjpeg":  # each picture replaces the last, by definition
        return False
    rest = video.packets
    held: list[Any] = []
    size = 0
    played = played_before = 0.0
    checked = time.monotonic()
    slow_since = None
    for packet in rest:
        held.append(packet)
        size += packet.size
        if format in UNTIMED_FORMATS:
            played = len(held) / _FASTEST_CAMERA
        elif packet.pts is not None:
            played = float(packet.pts * video.time_base) - video.start
        if (now := time.monotonic()) - checked > _PACE_SECONDS:
            is_fast = played - played_before > 1.5 * (now - checked)
            slow_since = None if is_fast else slow_since or checked
            played_before = played
            checked = now
        is_live = slow_since is not None and now - slow_since > 2 * _PACE_SECONDS  # longer than a hiccup
        if is_live or played > _LONGEST_BURST or size > _LARGEST_BURST:
            break
    video.packets = chain(held, rest)
    return time.monotonic() - (slow_since or checked) < 2 * _PACE_SECONDS  # or else it is slow, or silent


class _Replays:
    """Knows a recording that is sent at a camera's pace: each connection begins as the last one did."""

    def __init__(self) -> None:
        self._opening: list[int] = []  # checksums of the first packets of the last connection

    def is_replay(self, video: Video) -> bool:
        """Reads only as far as the two agree, which for a camera is one packet."""
        rest = video.packets
        held = []
        agreeing = 0
        for checksum, packet in zip(self._opening, rest, strict=False):
            held.append(packet)
            if zlib.crc32(packet) != checksum:
                break
            agreeing += 1
        if agreeing == len(self._opening) > 0:
            held += islice(rest, 1)
            has_ended = len(held) == agreeing
            if has_ended or len(set(self._opening)) > 1:  # a live source may show one still picture
                return True
        video.packets = self._noting(chain(held, rest))
        return False

    def _noting(self, packets: Iterator[Any]) -> Iterator[Any]:
        for number, packet in enumerate(packets):
            if number == 0:
                self._opening = []
            if number < _OPENING_PACKETS:
                self._opening.append(zlib.crc32(packet))
            yield packet


class _LiveVideo:
    """A thread keeps up with the source, and ``frames`` gives the newest that it has."""

    seconds = 0.0
    start = 0.0

    def __init__(self, first: Video, every: int, reconnect: float) -> None:
        self.source = first.source
        self.rate = first.rate
        self.time_base = first.time_base
        self._every = every
        self._reconnect = reconnect
        self._news: queue.SimpleQueue[Any] = queue.SimpleQueue()  # a frame; at the end, None or an error
        self._is_closed = threading.Event()
        self._receiver = threading.Thread(target=self._receive, args=(first,), name="receiver", daemon=True)
        self._receiver.start()

    def frames(self) -> Iterator[Frame]:
        while True:
            try:
                news = self._news.get(timeout=0.5)  # on Windows, an endless wait is deaf to Ctrl-C
            except queue.Empty:
                continue
            if news is None:
                return
            if isinstance(news, Exception):
                raise news
            index, (moment, video, frame) = news
            yield Frame(index=index, time=moment, image=video.as_shown(frame))

    def close(self) -> None:
        self._is_closed.set()
        self._receiver.join(1)  # one that waits for a silent source closes it later

    def _receive(self, first: Video) -> None:
        try:
            for index, timed in enumerate(self._across_connections(first)):
                if index % self._every == 0:
                    with suppress(queue.Empty):
                        self._news.get_nowait()  # nobody took it in time
                    self._news.put((index, timed))
            self._news.put(None)
        except Exception as error:
            self._news.put(error)

    def _across_connections(self, video: Video | None) -> Iterator[tuple[float, Video, Any]]:
        """Times count from the first frame, and run on while the source is away."""
        replays = _Replays()
        began = None
        moment = -1.0
        deadline = 0.0
        while True:
            offset = None
            try:
                video = video or Video(self.source, connect(self.source))
                with closing(video):
                    if isinstance(self.source.address, str) and replays.is_replay(video):
                        log.info(
                            f"{self.source}: begins again as before, so it is a recording and has ended."
                        )
                        return
                    is_timed = video.container.format.name not in UNTIMED_FORMATS
                    for stated, frame in video.decoded():
                        if self._is_closed.is_set():
                            return
                        now = time.monotonic()
                        began = began or now
                        if offset is None or not is_timed:
                            offset = max(now - began, moment + 1e-3) - stated
                        moment = stated + offset
                        yield moment, video, frame
            except InputError:
                if began is None:
                    raise
            video = None
            if not self._reconnect or self._is_closed.is_set():
                return
            if offset is not None:
                log.warning(f"{self.source}: was lost. Trying for {self._reconnect:g} s to reconnect.")
                deadline = time.monotonic() + self._reconnect
            elif time.monotonic() > deadline:
                raise InputError(f"{self.source}: was lost, and not back after {self._reconnect:g} s.")
            if self._is_closed.wait(_SECONDS_BETWEEN_TRIES):
                return
