"""An MP4 file of new pictures, with the timing and the sound of the video that they came from."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from teamdetr.console import log
from teamdetr.detection.inference.video.reading import LONGEST_PAUSE, Video, open_container
from teamdetr.errors import TeamDetrError
from teamdetr.extras import require

_MP4_SOUND = ("aac", "mp3", "mp3float", "ac3", "eac3", "alac", "opus", "flac")
_BT709, _LIMITED_RANGE = 1, 1  # FFmpeg's numbers
_H264_OPTIONS = {"crf": "23", "preset": "ultrafast"}  # a slower one takes cores from the model
# Such a file plays even if the process is killed, and becomes a plain MP4 at the end. It would shift sound.
_IN_FRAGMENTS = {"movflags": "hybrid_fragmented", "frag_duration": "2000000", "flush_packets": "1"}
_FINEST_CLOCK = 60_000  # ticks a second; MPEG-4 allows no more than 65,535


class VideoWriter:
    """H.264, or MPEG-4 where FFmpeg was built without it. Frames keep their times, even uneven ones."""

    def __init__(self, container: Any, source: Video, original: Any) -> None:
        self._av = require("av", "video")
        self._container, self._source = container, source
        if "libx264" in self._av.codecs_available:
            self._stream = container.add_stream("libx264", source.rate, _H264_OPTIONS)
        else:
            self._stream = container.add_stream("mpeg4", source.rate, {"qmin": "2", "qmax": "4"})
        # A tick that divides the frame interval keeps an even frame rate exact.
        rate = source.rate.limit_denominator(1001)
        self._tick = 1 / (rate * max(1, _FINEST_CLOCK // rate.numerator) * rate.denominator)
        self._last_tick: int | None = None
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
            context.pix_fmt, context.time_base = "yuv420p", self._tick
            context.colorspace, context.color_range = _BT709, _LIMITED_RANGE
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
        frame.pts = self._last_tick = max(round(moment / self._tick), self._last_tick + 1)
        frame.time_base = self._tick
        self._mux(self._stream.encode(frame))
        self._sound.copy_until(time)

    def finish(self) -> None:
        if self._last_tick is not None:
            self._mux(self._stream.encode(None))
            self._sound.copy_until(float(self._last_tick * self._tick + 1 / self._source.rate))

    def _mux(self, packets: list[Any]) -> None:
        for packet in packets:
            packet.duration = round(1 / self._source.rate / packet.time_base)  # the last frame's counts
            self._container.mux(packet)


class _Sound:
    """Copies the first sound track as it is, if MP4 can hold it."""

    def __init__(self, container: Any, original: Any, source: Video) -> None:
        self._container, self._source = container, source
        self._packets: Iterator[Any] = iter(())
        self._reached = -float(LONGEST_PAUSE)  # seconds
        for track in original.streams.audio[:1] if original else ():
            if (codec := track.codec_context) and codec.name in _MP4_SOUND and codec.sample_rate:
                self._stream = container.add_stream_from_template(track)
                self._packets = (packet for packet in original.demux(track) if packet.dts is not None)
            else:
                log.info(f"{source.source}: MP4 cannot hold this kind of sound, so the result is silent.")

    def copy_until(self, time: float) -> None:
        if self._reached > time:
            return
        try:
            for packet in self._packets:
                packet.pts = packet.dts = packet.dts - round(self._source.start / packet.time_base)
                moment = float(packet.dts * packet.time_base)
                if packet.is_corrupt or not self._reached < moment < time + LONGEST_PAUSE:
                    continue  # the muxer would give up the whole file over it
                packet.stream, self._reached = self._stream, moment
                self._container.mux(packet)
                if moment >= time:
                    return
        except require("av", "video").FFmpegError:
            log.warning(f"{self._source.source}: the sound is damaged, and ends at {time:.1f} s.")
            self._packets = iter(())


@contextmanager
def write_video(path: Path, source: Video) -> Iterator[VideoWriter]:
    """However the block ends, the frames written so far make a file that plays."""
    av = require("av", "video")
    try:
        with ExitStack() as stack:
            is_file = isinstance(source.source, Path)
            original = stack.enter_context(open_container(source.source)) if is_file else None
            options = {} if original and original.streams.audio else _IN_FRAGMENTS
            container = stack.enter_context(av.open(f"file:{path}", "w", "mp4", options))
            writer = VideoWriter(container, source, original)
            stack.callback(writer.finish)
            yield writer
    except av.FFmpegError as error:
        raise TeamDetrError(f"{path}: cannot be written ({error.strerror}).") from error
