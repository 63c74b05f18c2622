"""A decoded frame as a player shows it: upright, with square pixels, in the colours of a photograph."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from teamdetr.extras import require

# The first two rows and columns of a display matrix, as signs, and the turn that they ask for.
_TURNS: dict[tuple[int, ...], Image.Transpose] = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}

# FFmpeg's numbers for the two transfer curves of HDR (ITU-R BT.2100), and for its wide gamut.
_PQ = 16
_HLG = 18
_BT2020 = 9

_WHITE_NITS = 203  # a sheet of paper in HDR video (ITU-R BT.2408)
_KNEE = 0.6  # of that white: brighter colours are compressed, to leave room for lamps and the sky
_TABLE_SIDE = 52  # so that the table's points fall on every fifth 8-bit level
_BT2020_LUMINANCE = np.array([0.2627, 0.6780, 0.0593])
_BT2020_TO_SRGB = np.array(
    [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
)


class Display:
    """Converts the frames of one video stream."""

    def __init__(self, stream: Any) -> None:
        self._av = require("av", "video")
        self._converter = self._av.video.reformatter.VideoReformatter()  # a new one for each frame is slow
        stretch = float(stream.sample_aspect_ratio or 1)
        self._stretch = stretch if 0.25 <= stretch <= 4 else 1  # any other value is damage

    def show(self, frame: Any) -> Image.Image:
        size = max(1, round(frame.width * self._stretch)), frame.height
        # Pillow shares four-byte pixels without a copy, and converts them without holding up other threads.
        pixels = self._converter.reformat(frame, *size, "rgb0").planes[0]
        image = Image.frombuffer("RGBX", size, pixels, "raw", "RGBX", pixels.line_size, 1).convert("RGB")
        if frame.color_trc in (_PQ, _HLG):
            image = image.filter(_tone_mapping(frame.color_trc, frame.color_primaries == _BT2020))
        turn = self._turn_of(frame)
        return image if turn is None else image.transpose(turn)

    def _turn_of(self, frame: Any) -> Image.Transpose | None:
        # ``frame.side_data`` would tie the frame into a cycle, which stays until the garbage collector runs.
        matrix = self._av.sidedata.sidedata.SideDataContainer(frame).get("DISPLAYMATRIX")
        if matrix is None:
            return None
        corner = np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]].astype(float)
        signs = np.round(corner / max(abs(corner).max(), 1)).astype(int)
        return _TURNS.get(tuple(signs.tolist()))


@cache
def _tone_mapping(curve: int, is_wide_gamut: bool) -> ImageFilter.Color3DLUT:
    """From HDR's signal to sRGB. FFmpeg's own takes seconds to set up, and shows white paper as grey."""
    levels = np.linspace(0, 1, _TABLE_SIDE)
    blue, green, red = np.meshgrid(levels, levels, levels, indexing="ij")
    signal = np.stack([red, green, blue], axis=-1)
    light = (_pq_nits(signal) if curve == _PQ else _hlg_nits(signal)) / _WHITE_NITS
    if is_wide_gamut:
        light = (light @ _BT2020_TO_SRGB.T).clip(0)
    # The three channels are scaled alike, which keeps the hue.
    peak = light.max(axis=-1, keepdims=True).clip(_KNEE)
    light *= (_KNEE + (1 - _KNEE) * np.tanh((peak - _KNEE) / (1 - _KNEE))) / peak
    srgb = np.where(light <= 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    return ImageFilter.Color3DLUT(_TABLE_SIDE, srgb.astype(np.float32))


def _pq_nits(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """BT.2100, table 4."""
    root = signal ** (1 / 78.84375)
    return 10_000 * ((root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)


def _hlg_nits(signal: NDArray[np.float64]) -> NDArray[np.float64]:
    """BT.2100, table 5, on the reference display of 1,000 nits."""
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return 1000 * scene * (scene @ _BT2020_LUMINANCE)[..., None] ** 0.2
