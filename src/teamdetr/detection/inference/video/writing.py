"""An MP4 file of new pictures, with the timing and the sound of the video that they came from."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from teamdetr.console import log
from teamdetr.detection.inference.video.reading import FrameSource, open_container
from teamdetr.errors import TeamDetrError
from teamdetr.extras import require

_MP4_SOUND = ("aac", "mp3", "mp3float", "ac3", "eac3", "alac", "opus", "flac")
_BT709 = 1  # FFmpeg's number
_LIMITED_RANGE = 1  # likewise
_H264_OPTIONS = {"crf": "23", "preset": "ultrafast"}  # a slower one takes cores from the model
# Such a file plays even if the process is killed, and becomes a plain MP4 at the end. Its header waits for
# the first packets, so that the edit list can keep the sound in step.
_IN_FRAGMENTS = {
    "movflags": "hybrid_fragmented+delay_moov",
    "use_editlist": "1",
    "frag_duration": "1000000",  # microseconds
    "max_interleave_delta": "1000000",  # that pictures are held back for sound that may have ended
    "flush_packets": "1",
}
_LONGEST_PAUSE = 8 * 3600  # seconds; MP4 counts a frame's ticks in 31 bits, so a longer one is cut to this
_FINEST_CLOCK = 60_000  # ticks a second; MPEG-4 allows no more than 65,535


class VideoWriter:
    """H.264, or MPEG-4 where FFmpeg was built without it. Frames keep their times, even uneven ones."""

    def __init__(self, container: Any, source: FrameSource, original: Any) -> None:
        self._av = require("av", "video")
        self._container = container
        self._source = source
        if "libx264" in self._av.codecs_available:
            self._stream = container.add_stream("libx264", source.rate, _H264_OPTIONS)
        else:
            self._stream = container.add_stream("mpeg4", source.rate, {"qmin": "2", "qmax": "4"})
        # A tick that divides the frame interval keeps an even frame rate exact.
        rate = source.rate.limit_denominator(1001)
        self._tick = 1 / (rate * max(1, _FINEST_CLOCK // rate.numerator) * rate.denominator)
        self._last_tick: int | None = None
        self._last_time = 0.0
        self._cut = 0  # seconds that were taken out of pauses
        self._converter = self._av.video.reformatter.VideoReformatter()
        self._sound = _Sound(container, original, source)

    def write(self, image: Image.Image, time: float) -> None:
        """Players need even sides, so an odd one gets one more pixel. The first image sets the size."""
        pixels = np.frombuffer(image.tobytes("raw", "RGBX"), np.uint8).reshape(image.height, image.width, 4)
        if image.height % 2 or image.width % 2:
            pixels = np.pad(pixels, ((0, image.height % 2), (0, image.width % 2), (0, 0)), "edge")
        context = self._stream.codec_context
        if self._last_tick is None:
            context.height, context.width = pixels.shape[:2]
            context.pix_fmt = "yuv420p"
            context.time_base = self._tick
            context.colorspace = _BT709
            context.color_range = _LIMITED_RANGE
            self._last_tick = -1
        frame = self._converter.reformat(
            self._av.VideoFrame.from_numpy_buffer(pixels, "rgba"),
            *(context.width, context.height, "yuv420p"),
            dst_colorspace="ITU709",
            dst_color_range="MPEG",
        )
        # Some formats round times to milliseconds, which would make an even frame rate uneven.
        on_beat = round(time * self._source.rate) / self._source.rate
        moment = on_beat if abs(on_beat - time) <= min(float(self._source.time_base), 0.001) else time
        if time - self._last_time > _LONGEST_PAUSE:
            self._sound.copy_until(self._last_time + 1, self._cut)
            self._cut += int(time - self._last_time - _LONGEST_PAUSE)
        self._last_time = time
        frame.pts = self._last_tick = max(round((moment - self._cut) / self._tick), self._last_tick + 1)
        frame.time_base = self._tick
        self._mux(self._stream.encode(frame))
        self._sound.copy_until(time, self._cut)

    def finish(self) -> None:
        if self._last_tick is not None:
            self._mux(self._stream.encode(None))
            self._sound.copy_until(self._last_time + float(1 / self._source.rate), self._cut)

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(1 / self._source.rate / packet.time_base)  # the last frame's counts
            self._container.mux(packet)


class _Sound:
    """Copies the first sound track as it is, if MP4 can hold it."""

    def __init__(self, container: Any, original: Any, source: FrameSource) -> None:
        self._container = container
        self._source = source
        self._packets: Iterator[Any] = iter(())
        self._written = -math.inf  # seconds, in the new file
        for track in original.streams.audio[:1] if original else ():
            if (codec := track.codec_context) and codec.name in _MP4_SOUND and codec.sample_rate:
                self._stream = container.add_stream_from_template(track)
                self._packets = self._read(original, track)
            else:
                log.info(f"{source.source}: MP4 cannot hold this kind of sound, so the result is silent.")
        self._next = next(self._packets, None)

    def copy_until(self, time: float, cut: int) -> None:
        """``time`` is the source's, and the new file is ``cut`` seconds behind it."""
        while (packet := self._next) is not None:
            moment = float(packet.dts * packet.time_base) - self._source.start
            if moment > time:
                return
            if max(self._written, -1) < moment - cut < max(self._written, 0) + 1.1 * _LONGEST_PAUSE:
                self._written = moment - cut
                packet.pts = packet.dts = packet.dts - round((self._source.start + cut) / packet.time_base)
                # No packet of sound lasts over a second. The muxer refuses a damaged one that claims hours.
                packet.duration = min(packet.duration or 0, round(1 / packet.time_base))
                packet.stream = self._stream
                self._container.mux(packet)
            self._next = next(self._packets, None)

    def _read(self, original: Any, track: Any) -> Iterator[Any]:
        """Without damaged packets, over which the muxer would give up the whole file."""
        av = require("av", "video")
        packets = original.demux(track)
        if track.codec_context.name == "aac" and not track.codec_context.extradata:
            packets = _without_adts_headers(packets, track)
        before = None
        try:
            for packet in packets:
                if packet.dts is None or packet.is_corrupt:
                    continue
                if before is not None and before.dts < packet.dts:
                    yield before
                before = packet
        except (av.FFmpegError, OSError):
            log.warning(f"{self._source.source}: the sound is damaged, and ends early.")
        if before is not None:
            yield before


def _without_adts_headers(packets: Iterator[Any], track: Any) -> Iterator[Any]:
    """AAC from a transport stream, as MP4 holds it. FFmpeg does this by itself only in unfragmented files."""
    av = require("av", "video")
    stripper = av.BitStreamFilterContext("aac_adtstoasc", track)
    for packet in packets:
        time_base = packet.time_base
        with suppress(av.FFmpegError):
            for stripped in stripper.filter(packet) if packet.size else ():
                stripped.time_base = time_base
                yield stripped


@contextmanager
def write_video(path: Path, source: FrameSource) -> Iterator[VideoWriter]:
    """However the block ends, the frames written so far make a file that plays."""
    av = require("av", "video")
    try:
        with ExitStack() as stack:
            is_file = isinstance(source.source, Path) and source.source.is_file()
            original = stack.enter_context(open_container(source.source)) if is_file else None
            container = stack.enter_context(av.open(f"file:{path}", "w", "mp4", _IN_FRAGMENTS))
            writer = VideoWriter(container, source, original)
            stack.callback(writer.finish)
            yield writer
    except av.FFmpegError as error:
        raise TeamDetrError(f"{path}: cannot be written ({error.strerror}).") from error
