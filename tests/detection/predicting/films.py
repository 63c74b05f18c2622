"""Generated videos, and a model for the commands that needs no network of any kind."""

from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest

from teamdetr.detection.core.masks import Mask, Masks
from tests.detection.predicting.stand_ins import COLOURS, ColourFinder, painted

av = pytest.importorskip("av")


def box_at(index):
    return (8 + 2 * index, 24, 32 + 2 * index, 56)


def film(name, times=None, *, rate=25, codec="libx264", size=(96, 64), prepare=None, sound=None, **options):
    """A red box that moves to the right on grey, with a patch of orange at the top right."""
    times = [Fraction(index) / rate for index in range(8)] if times is None else times
    with av.open(name, "w", options=options) as container:
        stream = container.add_stream(codec, rate, width=size[0], height=size[1], bit_rate=2_000_000)
        stream.pix_fmt = "yuv444p" if size[0] % 2 else "yuv420p"
        stream.codec_context.time_base = tick = 1 / Fraction(rate)
        track = sound and container.add_stream(sound, 8000, layout="mono")
        if prepare:
            prepare(stream)
        for index, time in enumerate(times):
            image = painted([("red", *box_at(index % 20))], size)
            image.paste((220, 160, 40), (size[0] - 16, 0, size[0], 12))
            frame = av.VideoFrame.from_image(image)
            frame.pts, frame.time_base = round(time / tick), tick
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
        if track:
            wave = np.sin(np.arange(8000 * float(times[-1]), dtype=np.float32))[None]
            frame = av.AudioFrame.from_ndarray(wave, "fltp", "mono")
            frame.sample_rate, frame.pts = 8000, 0
            container.mux([*track.encode(frame), *track.encode(None)])
    return Path(name)


def watch(path):
    """The frame rate and the frames."""
    with av.open(str(path)) as container:
        return container.streams.video[0].average_rate, list(container.decode(video=0))


def lossless(name, images, rate=25):
    with av.open(str(name), "w") as container:
        stream = container.add_stream("png", rate, pix_fmt="rgb24")
        for index, image in enumerate(images):
            if not index:
                stream.width, stream.height = image.size
            container.mux(stream.encode(av.VideoFrame.from_image(image)))
        container.mux(stream.encode(None))
    return Path(name)


class Outliner(ColourFinder):
    """Each patch of colour comes with its exact mask."""

    def __init__(self):
        super().__init__()
        self.info = replace(self.info, columns=("masks",))

    def detect(self, images, at_least=0):
        for image in images:
            (found,) = super().detect([image])
            masks = [
                Mask.from_array((np.asarray(image) == COLOURS[name]).all(axis=2)) for name in found.labels
            ]
            yield replace(found, masks=Masks(tuple(masks), *image.size))
