"""Samples cut into the windows that tiled prediction will show the model, so that it can learn from them."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock
from numpy.typing import NDArray
from PIL import Image

from teamdetr import files
from teamdetr.console import count_of, log
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.windows import Window, always_whole_below, windows
from teamdetr.detection.data.cache import cache_folder, prune
from teamdetr.detection.data.dataset import Sample, sample_of
from teamdetr.errors import TeamDetrError
from teamdetr.imaging.images import load_image
from teamdetr.imaging.intensity import IntensityRange
from teamdetr.progress import track
from teamdetr.runtime.cores import thread_count

_MIN_VISIBLE = 0.3  # share of an object's box that a crop must show
_SPECK = 1 / 64  # of a wide window's side; smaller objects are left to the tiles
_THREADS = 4  # each holds one decoded image


class _Crop(NamedTuple):
    source: Sample
    window: Window
    sample: Sample


def cut_samples(
    samples: Sequence[Sample],
    tile: int,
    *,
    empty_share: float = 0.2,
    folder: Path | None = None,
    intensity_range: IntensityRange | None = None,
) -> list[Sample]:
    """Crops of at most ``tile`` pixels a side, as samples with files of their own. Always the same ones.

    Crops without objects make up at most ``empty_share`` of the result; 1 keeps them all. The wider windows
    are included, shrunk, where they show an object too large for the tiles. Files are written once, under
    ``folder``, by default the cache; several processes may ask for the same ones at once.
    """
    is_cached, folder = folder is None, folder or cache_folder() / "tiles"
    crops = [crop for sample in samples for crop in _plan(sample, tile, folder, intensity_range)]
    empty = [index for index, crop in enumerate(crops) if not len(crop.sample.objects)]
    if empty_share < 1 and len(empty) < len(crops):
        wanted = round((len(crops) - len(empty)) * empty_share / (1 - empty_share))
        unwanted = set(np.random.default_rng(0).permutation(empty)[wanted:].tolist())
        crops = [crop for index, crop in enumerate(crops) if index not in unwanted]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            has_grown = _write_missing(crops, folder, intensity_range)
            for used in {crop.sample.path.parent for crop in crops if crop.sample is not crop.source}:
                os.utime(used)
            if has_grown and is_cached:
                prune(folder)
    except OSError as error:
        raise TeamDetrError(
            f"{folder}: the tiles cannot be written ({error.strerror}). Set TEAMDETR_CACHE to another folder."
        ) from error
    return [replace(crop.sample, image_id=number) for number, crop in enumerate(crops, 1)]


def _plan(source: Sample, tile: int, folder: Path, intensity_range: IntensityRange | None) -> list[_Crop]:
    every = windows((source.width, source.height), tile)
    if len(every) == 1:
        return [_Crop(source, every[0], source)]
    digest = source.digest or files.file_digest(source.source)
    longer_sides = source.objects.box_sizes.max(axis=1)
    home = folder / f"{digest}-{'-'.join(map(str, intensity_range)) if intensity_range else 'auto'}"
    regions, crops = source.regions, []
    for window in every:
        is_large = longer_sides > always_whole_below(window.level, tile)
        if window.level == 0 or (_visible(source.objects, window)[is_large] > _MIN_VISIBLE).any():
            name = "-".join(map(str, (tile, *window.box)))
            sample = _cut(regions, len(source.objects), window, tile, home / f"{name}.jpg")
            sample = replace(sample, digest=f"{digest}-{name}", unlabelled_classes=source.unlabelled_classes)
            crops.append(_Crop(source, window, sample))
    return crops


def _visible(objects: Instances, window: Window) -> NDArray[np.floating]:
    """The share of each box in the window; or, for a box larger than the window, of the window in the box."""
    most = np.minimum(objects.box_sizes, np.subtract(window.box[2:], window.box[:2]))
    return replace(objects, columns={}).clipped(window.box).box_areas / most.prod(axis=1).clip(min=1e-9)


def _cut(regions: Instances, objects: int, window: Window, tile: int, path: Path) -> Sample:
    """The regions after the first ``objects``, slivers and specks are neither learnt nor errors to find."""
    extent = np.subtract(window.box[2:], window.box[:2])
    size = np.maximum(1, np.round(extent * min(1, tile / extent.max()))).astype(int)
    visible = _visible(regions, window)
    is_object = (visible > _MIN_VISIBLE) & (np.arange(len(regions)) < objects)
    if window.level:
        is_object &= regions.box_sizes.max(axis=1) >= _SPECK * extent.max()
    shown = visible > 0
    return sample_of(path, regions[shown].cropped(window.box).resized(size), is_crowd=~is_object[shown])


def _write_missing(crops: Sequence[_Crop], folder: Path, intensity_range: IntensityRange | None) -> bool:
    by_source: dict[Sample, list[_Crop]] = {}
    for crop in {crop.sample.path: crop for crop in crops}.values():  # copies of an image share their crops
        if crop.sample is not crop.source and not crop.sample.path.is_file():
            by_source.setdefault(crop.source, []).append(crop)
    if not by_source:
        return False
    log.info(f"Cutting {count_of(len(by_source), 'image')} into tiles, which are kept in {folder}")
    with ThreadPoolExecutor(min(thread_count(), _THREADS)) as pool:
        written = pool.map(_write, by_source.values(), repeat(intensity_range))
        try:
            for _ in track(list(by_source), "Cutting"):
                next(written)
        finally:
            pool.shutdown(cancel_futures=True)
    return True


def _write(crops: Sequence[_Crop], intensity_range: IntensityRange | None) -> None:
    image = load_image(crops[0].source.source, intensity_range=intensity_range)
    for _, window, sample in crops:
        crop = image.crop(window.box).resize((sample.width, sample.height), Image.Resampling.BILINEAR)
        with files.replacing(sample.path) as partial:
            crop.save(partial, "JPEG", quality=95, subsampling=0)
