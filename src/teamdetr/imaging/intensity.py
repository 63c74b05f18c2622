"""From deep pixels (16-bit, signed or floating-point) to 8 bits: which values are black and white."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

IntensityRange = tuple[float, float]  # the values that become 0 and 255

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_LEAST_USED = 0.25  # data that spans less of its usual range, as a thermal scene does, is stretched
_OVERSHOOT = 0.1  # resampling leaves floats a little outside their range
_MARGIN = 0.1  # share of the border that an untagged no-data value must cover
_SAMPLED_VALUES = 100_000


def to_8_bits(pixels: NDArray[Any], trained: IntensityRange | None = None) -> NDArray[np.uint8]:
    """Pixels (H, W, C) scaled by the range of a model's training data, or else by their own. NaN is black."""
    if pixels.dtype == np.uint8:
        return pixels
    black, white = trained if trained and _is_in_units_of(pixels, trained) else own_range(pixels)
    with np.errstate(over="ignore", invalid="ignore"):
        levels = (pixels.astype(np.float32) - np.float32(black)) * np.float32(255 / (white - black))
    return np.nan_to_num(levels, copy=False).clip(0, 255).round().astype(np.uint8)


def own_range(pixels: NDArray[Any]) -> IntensityRange:
    """The range for one image, with nothing known of others like it."""
    if white := _widened_white(pixels):
        return 0.0, white
    return _rounded_out(*extent(pixels), is_float=pixels.dtype.kind == "f")


def shared_range(images: Sequence[tuple[IntensityRange, IntensityRange]]) -> IntensityRange | None:
    """One range for a dataset, from each image's ``extent`` and ``own_range``.

    None if it would leave the typical image with few grey levels, as when cameras of two depths are mixed.
    """
    extents, ranges = np.array(images, np.float64).transpose(1, 0, 2)
    if (ranges == ranges[0]).all():
        return float(ranges[0, 0]), float(ranges[0, 1])
    low = float(np.quantile(extents[:, 0], 0.03, method="nearest"))
    high = float(np.quantile(extents[:, 1], 0.97, method="nearest"))
    black, white = _rounded_out(low, high, is_float=bool((extents % 1).any()))
    if np.quantile(extents[:, 1] - extents[:, 0], 0.5, method="lower") < (white - black) / 10:
        return None
    return black, white


def extent(pixels: NDArray[Any]) -> IntensityRange:
    """The darkest and the brightest value, leaving out hot and dead pixels and no-data margins."""
    values = pixels.astype(np.float32)
    values[~np.isfinite(values)] = np.nan
    for extreme in (np.fmin, np.fmax):
        value = extreme.reduce(values, axis=None)
        if _is_no_data(values, value):
            values[values == value] = np.nan
    sample = _sample(values)
    if not sample.size:
        return 0.0, 0.0
    # The medians of 3 × 3 blocks keep small objects, and the percentiles keep thin ones.
    rows, columns = values.shape[0] // 3, values.shape[1] // 3
    blocks = values[: 3 * rows, : 3 * columns].reshape(rows, 3, columns, 3, values.shape[2])
    blocks = blocks.transpose(0, 2, 4, 1, 3).reshape(-1, 9)
    medians = np.sort(blocks)[:, 4]
    steady = np.concatenate([medians, np.quantile(sample, [0.01, 0.99], method="nearest")])
    return float(np.nanmin(steady)), float(np.nanmax(steady))


def _sample(values: NDArray[Any]) -> NDArray[Any]:
    """Some of the finite values, from all over the image."""
    step = max(1, int((values.size / _SAMPLED_VALUES) ** 0.5))
    some = values[::step, ::step].ravel()
    return some[np.isfinite(some)]


def _is_no_data(values: NDArray[np.float32], extreme: float) -> bool:
    """Whether the lowest or highest value is a filler, such as -9999 or 65535: on the border, and far off."""
    border = np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])
    is_sentinel = extreme == -999 or extreme <= -9999 or extreme > 1e30  # these also fill holes
    if not is_sentinel and (border == extreme).mean() < _MARGIN:
        return False
    sample = _sample(values).astype(np.float64)
    rest = sample[sample != extreme]
    # A few objects on black are no such image, but a scene's corner in a map's tile is.
    may_be_objects = extreme == 0 and (border != 0).mean() < _MARGIN
    if rest.size < (0.25 * sample.size if may_be_objects else 1):
        return False
    low, high = np.quantile(rest, [0.01, 0.99])
    return bool(0 < (high - low) / 2 < max(low - extreme, extreme - high))


def _widened_white(pixels: NDArray[Any]) -> float | None:
    """The white of an 8-bit picture that was only converted to another type. It is restored exactly."""
    sample = _sample(pixels).astype(np.float64)
    is_measurement = (pixels.dtype.kind, pixels.itemsize) == ("i", 2)  # such as whole metres or degrees
    if is_measurement or not sample.size or sample.min() < 0:
        return None
    for white in (1, 255, 65535) if pixels.dtype.kind in "fb" else (255, 65535):
        levels = sample * (255 / white)
        if levels.max() <= 255.001 and np.allclose(levels, levels.round(), rtol=1e-6, atol=0):
            return float(white) if np.nanmax(pixels) <= white else None
    return None


def _rounded_out(low: float, high: float, is_float: bool) -> IntensityRange:
    """From 0 to the white of the data's bit depth, so that a photograph keeps its exposure; or as given."""
    for white in _USUAL_WHITES:
        slack = _OVERSHOOT * white if is_float and white <= 255 else 0
        if -slack <= low and high <= white + slack:
            if high - low >= _LEAST_USED * white or high == low:
                return 0.0, float(white)
            break
    return low, high if high > low else low + max(1.0, abs(low))


def _is_in_units_of(pixels: NDArray[Any], trained: IntensityRange) -> bool:
    """False for data that the range cannot be meant for, such as floats from 0 to 1 after 16-bit training."""
    sample = _sample(pixels).astype(np.float64)
    if not sample.size:
        return True
    black, white = trained
    span = white - black
    if pixels.dtype.kind in "fb" and span > 100 and 0 < np.abs(sample).max() <= 1 + _OVERSHOOT:
        return False
    return bool(((black - span <= sample) & (sample <= white + span)).mean() > 0.01)
