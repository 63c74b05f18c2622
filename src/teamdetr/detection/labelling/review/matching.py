"""Finding an object near where interpolation puts it, by how it looks in the key frames on either side."""

from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from teamdetr.imaging.images import load_image

Box = tuple[float, ...]  # x1, y1, x2, y2

_CELLS = 20  # a side of the box, when it is compared
_MARGIN = 3  # cells round it, so that a plain object is known by its outline
_NEAR = 1  # cells; the guess stands if the object is found so near
_FURTHEST = 4  # box sizes from the guess
_FITS = 0.9  # the correlation from which the guess needs no search
_LEAST = 0.6  # that a place elsewhere must have
_GAIN = 0.5  # and the share of the way from the guess's to 1, since a look-alike may stand nearby
_COST = 0.03  # of each box size of distance


@lru_cache(2**14)
def matched(frame: Path, guess: Box, keys: tuple[tuple[Path, Box], ...]) -> Box:
    """The guess, or that box moved to where the ``keys``' boxes, each in its frame, fit clearly better."""
    templates = [_cells(path, box, _MARGIN) for path, box in keys]
    at_guess = _correlations(_cells(frame, guess, _MARGIN + _NEAR), templates).max()
    if at_guess > _FITS:
        return guess
    size = np.subtract(guess[2:], guess[:2])
    travelled = (np.ptp([box[:2] for _, box in keys], axis=0) / size).max()
    reach = round(_CELLS * min(1 + travelled, _FURTHEST))
    shifts = np.stack(np.meshgrid(*[np.arange(-reach, reach + 1) / _CELLS] * 2), axis=-1)  # in box sizes
    scores = _correlations(_cells(frame, guess, _MARGIN + reach), templates)
    scores -= _COST * np.linalg.norm(shifts, axis=-1)
    if scores.max() < max(_LEAST, at_guess + _GAIN * (1 - at_guess)):
        return guess
    shift = shifts.reshape(-1, 2)[scores.argmax()] * size
    return tuple((guess + np.tile(shift, 2)).tolist())


def _cells(frame: Path, box: Box, margin: int) -> NDArray[np.float32]:
    """(S, S, 3): the box as ``_CELLS`` a side, with ``margin`` cells round it; black beyond the frame."""
    size = np.subtract(box[2:], box[:2])
    window = box + np.concatenate([-size, size]) * margin / _CELLS
    left, top = np.floor(window[:2]).astype(int).tolist()
    part = _image(frame).crop((left, top, *np.ceil(window[2:]).astype(int).tolist()))
    inside = tuple((window - [left, top, left, top]).tolist())
    return np.asarray(part.resize((_CELLS + 2 * margin,) * 2, Image.Resampling.BOX, inside), np.float32)


def _correlations(area: NDArray[np.float32], templates: list[NDArray[np.float32]]) -> NDArray[np.float64]:
    """The templates' mean normalised cross-correlation, at every place where they lie wholly in the area."""
    from scipy.signal import fftconvolve

    def sums(values: NDArray[np.floating], kernel: NDArray[np.floating]) -> NDArray[np.float64]:
        return fftconvolve(values.astype(np.float64), kernel[::-1, ::-1], "valid", axes=(0, 1))

    ones = np.ones((*templates[0].shape[:2], 1))
    variation = (sums(area**2, ones) - sums(area, ones) ** 2 / ones.size).sum(axis=2)
    centred = [template - template.mean(axis=(0, 1)) for template in templates]
    kernel = np.mean([template / (np.linalg.norm(template) + 1) for template in centred], axis=0)
    return sums(area, kernel).sum(axis=2) / np.sqrt(variation.clip(min=0) + ones.size)


@lru_cache(4)
def _image(frame: Path) -> Image.Image:
    return load_image(frame)
