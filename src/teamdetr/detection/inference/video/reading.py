"""A video file's frames, upright, one at a time."""

import math
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from teamdetr.console import count_of
from teamdetr.errors import InputError
from teamdetr.extras import require
from teamdetr.imaging.images import MAX_IMAGE_PIXELS

_SUFFIXES_BY_FORMAT = {
    "mov": (".mp4", ".m4v", ".mov", ".3gp"),
    "matroska": (".mkv", ".webm"),
    "avi": (".avi",),
    "mpegts": (".ts", ".mts", ".m2ts"),
    "mpeg": (".mpg", ".mpeg"),
    "asf": (".wmv",),
    "flv": (".flv",),
    "ogg": (".ogv",),
    "h264": (".h264",),
    "hevc": (".h265", ".hevc"),
}
VIDEO_SUFFIXES = frozenset().union(*_SUFFIXES_BY_FORMAT.values())
FILE_FORMATS = ",".join(_SUFFIXES_BY_FORMAT)
_STATES_ITS_LENGTH = ("mov", "matroska", "avi")  # for the others, FFmpeg guesses
_USUAL_RATE = Fraction(25)  # for a file that states no credible one
_LOWEST_RATE = Fraction(1, 1000)
FRAMES_AHEAD = 2  # that one stage may be of the next
LONGEST_PAUSE = 3600  # seconds between frames; a longer one is a damaged time stamp

# The first two rows and columns of a display matrix, as signs, and the turn that they ask for.
_TURNS = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


@dataclass(frozen=True, kw_only=True, eq=False)
class Frame:
    index: int  # from 0; frames that were skipped or dropped count too
    time: float  # seconds from the start
    image: Image.Image  # as a player shows it: upright, with square pixels


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """Only plain video files are opened: a playlist under a video's name would make FFmpeg fetch others."""
    av = require("av", "video")
    options = {"format_whitelist": FILE_FORMATS, "protocol_whitelist": "none"}
    with ExitStack() as stack:
        try:
            file = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise InputError(f"{path}: cannot be read ({error.strerror}).") from error
        try:
            container = av.open(_Nameless(file), container_options=options, metadata_errors="replace")
        except (av.FFmpegError, OSError) as error:
            raise InputError(f"{path}: is not a video in a known format, or is damaged.") from error
        yield stack.enter_context(container)


class _Nameless:
    """A file without its name, which FFmpeg would have to encode and might read as an address."""

    def __init__(self, file: Any) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


class Video:
    """An open video, whose frames can be read once. ``rate`` is that of the frames that ``every`` leaves."""

    def __init__(self, source: Any, container: Any, every: int = 1) -> None:
        self.source, self._container, self._every = source, container, every
        self._av = require("av", "video")
        streams = [s for s in container.streams.video if not s.disposition & type(s.disposition).attached_pic]
        if not streams or streams[0].codec_context is None:
            raise InputError(f"{source}: holds no video that can be decoded.")
        self._stream = streams[0]
        self._stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
        rates = self._stream.guessed_rate, self._stream.average_rate, _USUAL_RATE
        self._own_rate = next(Fraction(rate) for rate in rates if rate and _LOWEST_RATE <= rate <= 10_000)
        self.rate = max(self._own_rate / every, _LOWEST_RATE)
        self.time_base = Fraction(self._stream.time_base)
        self.start = (container.start_time or 0) / self._av.time_base  # seconds, on the file's own clock
        self.seconds = (container.duration or 0) / self._av.time_base  # 0 if unknown
        self._stretch = float(self._stream.sample_aspect_ratio or 1)
        self._converter = self._av.video.reformatter.VideoReformatter()  # a new one for each frame is slow
        self._decoder = ThreadPoolExecutor(1, "decoder")
        self._bad_packets = 0
        self._reached = 0.0

    def frames(self) -> Iterator[Frame]:
        """Decoded in a thread while the caller works. An ``InputError`` follows, if the video is damaged."""
        frames = (
            Frame(index=index, time=time, image=self.as_shown(frame))
            for index, (time, frame) in enumerate(self.decoded())
            if index % self._every == 0
        )
        ahead = deque(self._decoder.submit(next, frames, None) for _ in range(FRAMES_AHEAD))
        while frame := ahead.popleft().result():
            ahead.append(self._decoder.submit(next, frames, None))
            yield frame

    def close(self) -> None:
        self._decoder.shutdown(cancel_futures=True)
        self._container.close()

    def decoded(self) -> Iterator[tuple[float, Any]]:
        """The time and PyAV's frame of every picture that can be decoded."""
        count, time = 0, -math.inf
        for frame in self._decode():
            stated = -math.inf if frame.time is None else frame.time - self.start
            is_credible = time < stated < max(time, 0) + LONGEST_PAUSE
            time = max(0.0, stated if is_credible else time + 1 / float(self._own_rate))
            yield time, frame
            count += 1
        if not count:
            raise InputError(f"{self.source}: has no frame that can be decoded.")
        states_length = self._container.format.name.startswith(_STATES_ITS_LENGTH)
        is_cut_short = states_length and self._reached < 0.95 * self.seconds - 2 / self._own_rate
        if self._bad_packets or is_cut_short:
            raise InputError(
                f"{self.source}: the video is damaged or cut short. {count_of(count, 'frame')} could be "
                f"read, up to {time:.1f} s."
            )

    def _decode(self) -> Iterator[Any]:
        try:
            for packet in self._container.demux():
                if (moment := packet.pts or packet.dts) is not None and packet.time_base:
                    end = float((moment + (packet.duration or 0)) * packet.time_base) - self.start
                    self._reached = max(self._reached, end)  # the sound may outlast the pictures
                if packet.size and packet.stream.index == self._stream.index:
                    yield from self._decode_packet(packet)
        except (self._av.FFmpegError, OSError):
            self._bad_packets += 1
        yield from self._decode_packet(None)  # the frames that the decoder still holds

    def _decode_packet(self, packet: Any) -> list[Any]:
        try:
            frames = self._stream.decode(packet)
        except self._av.FFmpegError:
            self._bad_packets += 1
            return []
        for frame in frames:
            frame.time_base = self.time_base
        return frames

    def as_shown(self, frame: Any) -> Image.Image:
        stretch = self._stretch if 0.25 <= self._stretch <= 4 else 1  # any other value is damage
        size = max(1, round(frame.width * stretch)), frame.height
        # Pillow shares four-byte pixels without a copy, and converts them without holding up other threads.
        pixels = self._converter.reformat(frame, *size, "rgb0").planes[0]
        image = Image.frombuffer("RGBX", size, pixels, "raw", "RGBX", pixels.line_size, 1).convert("RGB")
        # ``frame.side_data`` would tie the frame into a cycle, which stays until the garbage collector runs.
        if (matrix := self._av.sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")) is None:
            return image
        corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
        turn = _TURNS.get(tuple(np.round(corner / max(abs(corner).max(), 1)).astype(int).tolist()))  # type: ignore[arg-type]
        return image if turn is None else image.transpose(turn)


@contextmanager
def open_video(path: Path, every: int = 1) -> Iterator[Video]:
    with open_container(path) as container, closing(Video(path, container, every)) as video:
        yield video
