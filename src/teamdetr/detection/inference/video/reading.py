"""A video file's frames, upright, one at a time."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from teamdetr.detection.data.listing import count_of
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
_STATES_ITS_LENGTH = ("mov", "matroska", "avi")  # for the others, FFmpeg guesses
_USUAL_RATE = Fraction(25)  # for a file that states no credible one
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
    index: int  # from 0
    time: float  # seconds from the start of the file
    image: Image.Image  # as a player shows it: upright, with square pixels


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


@contextmanager
def open_container(path: Path) -> Iterator[Any]:
    """Only plain video files are opened: a playlist under a video's name would make FFmpeg fetch others."""
    av = require("av", "video")
    options = {"format_whitelist": ",".join(_SUFFIXES_BY_FORMAT), "protocol_whitelist": "none"}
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
    """An open video file, whose frames can be read once."""

    def __init__(self, path: Path, container: Any) -> None:
        self.path, self._container = path, container
        self._av = require("av", "video")
        streams = [s for s in container.streams.video if not s.disposition & type(s.disposition).attached_pic]
        if not streams or streams[0].codec_context is None:
            raise InputError(f"{path}: holds no video that can be decoded.")
        self._stream = streams[0]
        self._stream.codec_context.options = {"max_pixels": str(MAX_IMAGE_PIXELS)}
        rates = self._stream.guessed_rate, self._stream.average_rate, _USUAL_RATE
        self.rate = next(Fraction(rate) for rate in rates if rate and 1 / 1000 <= rate <= 10_000)
        self.time_base = Fraction(self._stream.time_base)
        self.start = (container.start_time or 0) / self._av.time_base  # seconds, on the file's own clock
        self.seconds = (container.duration or 0) / self._av.time_base  # 0 if unknown
        self._bad_packets = 0
        self._reached = 0.0

    def frames(self) -> Iterator[Frame]:
        """Every frame that can be decoded; then an ``InputError``, if the file is damaged."""
        count, time = 0, -math.inf
        for frame in self._decode():
            stated = -math.inf if frame.time is None else frame.time - self.start
            is_credible = time < stated < max(time, 0) + LONGEST_PAUSE
            time = max(0.0, stated if is_credible else time + 1 / float(self.rate))
            yield Frame(index=count, time=time, image=self._as_shown(frame))
            count += 1
        if not count:
            raise InputError(f"{self.path}: has no frame that can be decoded.")
        states_length = self._container.format.name.startswith(_STATES_ITS_LENGTH)
        is_cut_short = states_length and self._reached < 0.95 * self.seconds - 2 / self.rate
        if self._bad_packets or is_cut_short:
            raise InputError(
                f"{self.path}: the video is damaged or cut short. {count_of(count, 'frame')} could be read, "
                f"up to {time:.1f} s."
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

    def _as_shown(self, frame: Any) -> Image.Image:
        stretch = float(self._stream.sample_aspect_ratio or 1)
        stretch = stretch if 0.25 <= stretch <= 4 else 1  # any other value is damage
        image = Image.fromarray(frame.to_ndarray(width=max(1, round(frame.width * stretch)), format="rgb24"))
        if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
            return image
        corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
        turn = _TURNS.get(tuple(np.round(corner / max(abs(corner).max(), 1)).astype(int).tolist()))  # type: ignore[arg-type]
        return image if turn is None else image.transpose(turn)


@contextmanager
def open_video(path: Path) -> Iterator[Video]:
    with open_container(path) as container:
        yield Video(path, container)
