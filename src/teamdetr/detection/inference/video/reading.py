"""A video's frames, one at a time, with their true times."""

import errno
import math
import time
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Protocol

from PIL import Image

from teamdetr.console import count_of
from teamdetr.detection.inference.video.display import Display
from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.files import reading
from teamdetr.imaging.images import MAX_IMAGE_PIXELS

_SUFFIXES_BY_FORMAT = {
    "mov": (".mp4", ".m4v", ".mov", ".qt", ".3gp", ".3g2", ".f4v"),
    "matroska": (".mkv", ".webm"),
    "avi": (".avi", ".divx"),
    "mpegts": (".ts", ".mts", ".m2ts", ".m2t", ".tod"),
    "mpeg": (".mpg", ".mpeg", ".mpe", ".vob", ".vro", ".mod"),
    "mpegvideo": (".m1v", ".m2v", ".mpv"),
    "m4v": (),
    "asf": (".wmv", ".asf"),
    "wtv": (".wtv",),
    "flv": (".flv",),
    "ogg": (".ogv", ".ogm"),
    "mxf": (".mxf",),
    "dv": (".dv",),
    "dhav": (".dav",),
    "rm": (".rm", ".rmvb"),
    "nut": (".nut",),
    "ivf": (".ivf",),
    "yuv4mpegpipe": (".y4m",),
    "h264": (".h264", ".264", ".avc"),
    "hevc": (".h265", ".265", ".hevc"),
    "mjpeg": (".mjpeg", ".mjpg"),
    "mpjpeg": (),
    "jpeg_pipe": (),
}
VIDEO_SUFFIXES = frozenset().union(*_SUFFIXES_BY_FORMAT.values())
FILE_FORMATS = ",".join(_SUFFIXES_BY_FORMAT)
UNTIMED_FORMATS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")  # FFmpeg invents their time stamps
USUAL_RATE = Fraction(25)  # for a source that states no credible one
LOWEST_RATE = Fraction(1, 1000)
HIGHEST_RATE = 10_000
FRAMES_AHEAD = 2  # that one stage may be of the next
SILENCE_SECONDS = 10.0  # after which a camera or a stream counts as lost
_STATES_ITS_LENGTH = ("mov", "matroska", "avi")  # for the others, FFmpeg guesses
_JUMP_SECONDS = 10  # a larger step between two time stamps is believed only if the next frame bears it out
_SECONDS_BETWEEN_POLLS = 0.005


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    index: int  # from 0; frames that were skipped or dropped count too
    time: float  # seconds from the start
    image: Image.Image  # as a player shows it: upright, with square pixels


class FrameSource(Protocol):
    """A video file, a stream or a folder of frames."""

    source: Any  # its path or address
    rate: Fraction  # frames a second, of those that are given
    seconds: float  # its length; 0 if unknown
    start: float  # the first moment, on the source's own clock
    time_base: Fraction  # the tick of that clock

    def frames(self) -> Iterator[Frame]:
        """They can be read once."""


def is_video(path: Path) -> bool:
    """By its name alone."""
    return path.suffix.lower() in VIDEO_SUFFIXES


def holds_video(path: Path) -> bool:
    """By its name or, since recorders invent suffixes of their own, by its content."""
    if is_video(path):
        return True
    try:
        with open_container(path) as container:
            has_several_frames = not container.format.name.startswith(("jpeg_pipe", "mov"))  # or is HEIF
            return bool(container.streams.video) and (has_several_frames or (container.duration or 0) > 1e5)
    except InputError:
        return False


@contextmanager
def open_container(path: Path, name: object = None) -> Iterator[Any]:
    """Only plain video files are opened: a playlist under a video's name would make FFmpeg fetch others."""
    av = require("av", "video")
    options = {"format_whitelist": FILE_FORMATS, "protocol_whitelist": "none"}
    with ExitStack() as stack:
        with reading(path):
            file = stack.enter_context(path.open("rb"))
        # FFmpeg would have to encode the file's name, and might read it as an address.
        nameless = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
        try:
            container = av.open(nameless, container_options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{name or path}: is not a video in a known format, or is damaged.") from error
        yield stack.enter_context(container)


class Video:
    """An open video, whose frames can be read once. ``rate`` is that of the frames that ``every`` leaves.

    ``fps`` is the frame rate of a format that has no time stamps.
    """

    def __init__(self, source: Any, container: Any, every: int = 1, fps: Fraction | None = None) -> None:
        self.source = source
        self.container = container
        self._every = every
        self._av = require("av", "video")
        streams = [s for s in container.streams.video if not s.disposition & type(s.disposition).attached_pic]
        if not streams or streams[0].codec_context is None:
            raise InputError(f"{source}: holds no video that can be decoded.")
        self.stream = streams[0]
        self.stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
        if fps and container.format.name not in UNTIMED_FORMATS:
            raise InputError(f"{source}: has times of its own. fps is for a folder of frames or raw video.")
        self._has_stamps = fps is None
        rates = fps, self.stream.guessed_rate, self.stream.average_rate, USUAL_RATE
        self._own_rate = next(Fraction(r) for r in rates if r and LOWEST_RATE <= r <= HIGHEST_RATE)
        self.rate = max(self._own_rate / every, LOWEST_RATE)
        self.time_base = Fraction(self.stream.time_base)
        self.start = (container.start_time or 0) / self._av.time_base
        self.seconds = (container.duration or 0) / self._av.time_base
        self.states_size = (container.size or 0) > 0
        self.packets = self._demux()  # those of the pictures, still to be decoded
        self._display = Display(self.stream)
        self._decoder = ThreadPoolExecutor(1, "decoder")
        self._bad_packets = 0
        self._reached = 0.0

    def frames(self) -> Iterator[Frame]:
        """Decoded in a thread while the caller works. An ``InputError`` follows, if the video is damaged."""
        frames = (
            Frame(index=index, time=moment, image=self.as_shown(frame))
            for index, (moment, frame) in enumerate(self.decoded())
            if index % self._every == 0
        )
        ahead = deque(self._decoder.submit(next, frames, None) for _ in range(FRAMES_AHEAD))
        while frame := ahead.popleft().result():
            ahead.append(self._decoder.submit(next, frames, None))
            yield frame

    def close(self) -> None:
        self._decoder.shutdown(cancel_futures=True)
        self.container.close()

    def as_shown(self, frame: Any) -> Image.Image:
        return self._display.show(frame)

    def decoded(self) -> Iterator[tuple[float, Any]]:
        """The time and PyAV's frame of every picture that can be decoded."""
        count = 0
        moment = 0.0
        for moment, frame in self._timed(self._decode()):
            yield moment, frame
            count += 1
        if not count:
            raise InputError(f"{self.source}: has no frame that can be decoded.")
        states_length = self.container.format.name.startswith(_STATES_ITS_LENGTH)
        is_cut_short = states_length and self._reached < 0.95 * self.seconds - 2 / self._own_rate
        if self._bad_packets or is_cut_short:
            raise InputError(
                f"{self.source}: the video is damaged or cut short. {count_of(count, 'frame')} could be "
                f"read, up to {moment:.1f} s."
            )

    def _timed(self, frames: Iterable[Any]) -> Iterator[tuple[float, Any]]:
        """Times always rise. A pause keeps its length, but a stray stamp or a clock set back is mended."""
        interval = 1 / float(self._own_rate)
        origin = self.start
        last = -interval
        doubted = None
        for frame in frames:
            stamp = frame.time if self._has_stamps and frame.time is not None else math.nan
            if doubted is not None:
                is_borne_out = 0 < stamp - doubted.time < abs(stamp - origin - last)
                if is_borne_out and doubted.time - origin < last:
                    origin = doubted.time - last - interval
                last = doubted.time - origin if is_borne_out else last + interval
                yield last, doubted
                doubted = None
            if abs(stamp - origin - last) > _JUMP_SECONDS:
                doubted = frame
                continue
            last = max(0.0, stamp - origin if stamp - origin > last else last + interval)
            yield last, frame
        if doubted is not None:
            is_within_length = last < doubted.time - origin <= self.seconds
            yield (doubted.time - origin if is_within_length else last + interval), doubted

    def _demux(self) -> Iterator[Any]:
        heard = time.monotonic()
        while True:
            try:
                for packet in self.container.demux():
                    if (moment := packet.pts or packet.dts) is not None and packet.time_base:
                        end = float((moment + (packet.duration or 0)) * packet.time_base) - self.start
                        self._reached = max(self._reached, end)  # the sound may outlast the pictures
                    if packet.size and packet.stream.index == self.stream.index:
                        yield packet
                    heard = time.monotonic()
                return
            except (self._av.FFmpegError, OSError) as error:
                if error.errno == errno.EIO and not self.states_size:  # how HTTP ends without a stated length
                    return
                # A Mac's camera does not wait for its next frame: it answers "try again".
                if error.errno != errno.EAGAIN or time.monotonic() - heard > SILENCE_SECONDS:
                    self._bad_packets += 1
                    return
            time.sleep(_SECONDS_BETWEEN_POLLS)

    def _decode(self) -> Iterator[Any]:
        for packet in self.packets:
            yield from self.decode_packet(packet)
        yield from self.decode_packet(None)  # the frames that the decoder still holds

    def decode_packet(self, packet: Any) -> list[Any]:
        try:
            frames = self.stream.decode(packet)
        except self._av.FFmpegError:
            self._bad_packets += 1
            return []
        for frame in frames:
            frame.time_base = self.time_base
        return frames


@contextmanager
def open_video(path: Path, every: int = 1, fps: Fraction | None = None) -> Iterator[Video]:
    with open_container(path) as container, closing(Video(path, container, every, fps)) as video:
        yield video
