"""Cameras and network streams. Only an address that the user gives is opened, never one that a file names."""

import os
import queue
import re
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from teamdetr.console import log
from teamdetr.detection.inference.video.reading import FILE_FORMATS, Frame, Video, open_video
from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.files import PathLike

RECONNECT_SECONDS = 60.0
_TIMEOUT = 10.0  # seconds of silence that count as a lost connection
_SECONDS_BETWEEN_TRIES = 0.5
_UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg invents their time stamps

# No playlist format is on these lists. FFmpeg studies a stream for 5 seconds unless it is told otherwise.
_HTTP = {
    "format_whitelist": ",".join([FILE_FORMATS, *_UNTIMED_FORMATS]),
    "protocol_whitelist": "http,https,httpproxy,tcp,tls",
    "analyzeduration": "500000",
}
_RTSP = _HTTP | {
    "format_whitelist": "rtsp",
    "protocol_whitelist": "tcp,tls,rtp,udp",
    "rtsp_flags": "prefer_tcp",
}
_OPTIONS_BY_SCHEME = {"http": _HTTP, "https": _HTTP, "rtsp": _RTSP, "rtsps": _RTSP}


@dataclass(frozen=True)
class Stream:
    """A camera's number or a URL. As text it shows no password."""

    address: int | str = field(repr=False)

    def __str__(self) -> str:
        return f"camera {self.address}" if isinstance(self.address, int) else _without_secrets(self.address)

    @property
    def stem(self) -> str:
        """For the names of output files."""
        return f"camera-{self.address}" if isinstance(self.address, int) else "stream"


Source = Path | Stream


def to_source(given: PathLike | int | Stream) -> Source:
    """A file or folder that exists; or else a camera's number or a URL."""
    if isinstance(given, Stream):
        return given
    if not isinstance(given, str | os.PathLike | Integral):
        raise InputError(f"A source is a path, a camera's number or a URL; got {type(given).__name__}.")
    text = str(given) if isinstance(given, Integral) else os.fspath(given)  # type: ignore[arg-type]
    if not isinstance(given, Integral) and os.path.exists(text):  # noqa: PTH110 (this one never raises)
        return Path(text)
    if re.fullmatch("[0-9]{1,3}", text) and not isinstance(given, os.PathLike):
        return Stream(int(text))
    scheme, separator, rest = text.strip().partition("://")
    if not separator:
        raise InputError(
            f"{_without_secrets(text) if ':' in text[2:] else text}: there is no such file or folder."
        )
    stream = Stream(f"{scheme.lower()}://{rest}")
    if scheme.lower() not in _OPTIONS_BY_SCHEME:
        raise InputError(f"{stream}: a stream's address begins with rtsp://, rtsps://, http:// or https://.")
    with suppress(ValueError):
        if (parts := urlsplit(text.strip())).hostname and parts.port != 0 and rest.isprintable():
            return stream
    raise InputError(
        f"{stream}: the address has no usable host and port. "
        "In a password, write / as %2F, ? as %3F, # as %23 and [ as %5B."
    )


def _without_secrets(url: str) -> str:
    """Cameras take passwords before an @, and in parameters of many names."""
    if login := re.fullmatch(r"(?s)(\w+:/+|(?!\w+:/))(.*:.*|[^/]*)@(.*)", url):
        is_parameter = re.search("=[^&]*$", login[2])  # perhaps, and then its value goes on after the @
        url = f"{login[1]}***@{re.sub('^[^&]+', '***', login[3]) if is_parameter else login[3]}"
    return re.sub(r"=[^&]*", "=***", url)


def check_reading(every: Any, reconnect: Any) -> None:
    if not (isinstance(every, Integral) and int(every) >= 1):
        raise InputError(f"every is a whole number of frames, 1 or more; got {every!r}.")
    if not (isinstance(reconnect, Real) and float(reconnect) >= 0):
        raise InputError(f"reconnect is a number of seconds, 0 or more; got {reconnect!r}.")


@contextmanager
def open_source(source: Source, every: int = 1, reconnect: float = RECONNECT_SECONDS) -> Iterator[Video]:
    """Any video. A recording that a server holds is read whole, as a file is."""
    check_reading(every, reconnect)
    if isinstance(source, Path):
        if source.is_dir():
            raise InputError(f"{source}: is a folder. Name one video, a camera or a stream.")
        with open_video(source, every) as video:
            yield video
        return
    container = _connect(source)
    length = container.duration if container.format.name == "rtsp" else container.size
    is_live = (length or 0) <= 0
    video = _LiveVideo(source, container, every, reconnect) if is_live else Video(source, container, every)
    with closing(video):
        yield video


def _connect(stream: Stream) -> Any:
    av = require("av", "video")
    target, format = stream.address, None
    try:
        if isinstance(target, int):
            target, format, options = _camera(target)
        else:
            options = _OPTIONS_BY_SCHEME[urlsplit(target).scheme]
        return av.open(
            target, "r", format, container_options=options, timeout=_TIMEOUT, metadata_errors="replace"
        )
    except av.error.ExitError:
        reason = f"no answer in {_TIMEOUT:g} seconds"
    except (av.error.InvalidDataError, av.error.ArgumentError):
        reason = "it sends no video in a known format; playlists such as HLS are not read"
    except (av.FFmpegError, OSError) as error:
        reason = str(error.strerror)
    # Raised out here, so that it is not chained to PyAV's error, which holds the password.
    raise InputError(f"{stream}: cannot be opened ({reason}).")


def _camera(number: int) -> tuple[str, str, dict[str, str]]:
    """What this system calls the camera, FFmpeg's driver for it, and the driver's options."""
    if sys.platform == "darwin":
        return f"{number}:none", "avfoundation", {"framerate": "30"}  # few offer the default of 29.97
    if sys.platform != "win32":
        return f"/dev/video{number}", "v4l2", {}
    devices = require("av", "video").enumerate_input_devices("dshow")
    names = [device.name for device in devices if "video" in device.media_types]
    if number >= len(names):
        raise InputError(f"camera {number}: there is none. This computer has {len(names)}, numbered from 0.")
    return f"video={names[number]}", "dshow", {}


class _LiveVideo(Video):
    """A thread keeps up with the source, and ``frames`` gives the newest that it has."""

    def __init__(self, stream: Stream, container: Any, every: int, reconnect: float) -> None:
        super().__init__(stream, container, every)
        self.seconds = 0
        self._address, self._reconnect = stream, reconnect
        self._news: queue.SimpleQueue[Any] = queue.SimpleQueue()  # a frame; at the end, None or an error
        self._is_closed = threading.Event()
        self._receiver = threading.Thread(target=self._receive, name="receiver", daemon=True)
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
            index, moment, frame = news
            yield Frame(index=index, time=moment, image=self.as_shown(frame))

    def close(self) -> None:
        self._is_closed.set()
        self._receiver.join(1)  # one that waits for a silent source closes it later

    def _receive(self) -> None:
        try:
            for index, (moment, frame) in enumerate(self._across_connections()):
                if index % self._every == 0:
                    with suppress(queue.Empty):
                        self._news.get_nowait()  # nobody took it in time
                    self._news.put((index, moment, frame))
            self._news.put(None)
        except Exception as error:
            self._news.put(error)

    def _across_connections(self) -> Iterator[tuple[float, Any]]:
        """Times count from the first frame, and run on while the source is away."""
        container, began, moment, deadline = self._container, None, -1.0, 0.0
        while True:
            offset = None
            try:
                container = container or _connect(self._address)
                is_timed = container.format.name not in _UNTIMED_FORMATS
                with container:
                    for stated, frame in Video(self._address, container).decoded():
                        if self._is_closed.is_set():
                            return
                        now = time.monotonic()
                        began = began or now
                        if offset is None or not is_timed:
                            offset = max(now - began, moment + 1e-3) - stated
                        moment = stated + offset
                        yield moment, frame
            except InputError:
                if began is None:
                    raise
            container = None
            if not self._reconnect or self._is_closed.is_set():
                return
            if offset is not None:
                log.warning(f"{self._address}: was lost. Trying for {self._reconnect:g} s to reconnect.")
                deadline = time.monotonic() + self._reconnect
            elif time.monotonic() > deadline:
                raise InputError(f"{self._address}: was lost, and not back after {self._reconnect:g} s.")
            if self._is_closed.wait(_SECONDS_BETWEEN_TRIES):
                return
