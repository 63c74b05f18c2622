"""Samples cut into the windows that tiled prediction will show the model, so that it can learn from them."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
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
from teamdetr.detection.data.dataset import Sample, sample_of
from teamdetr.detection.data.image_checks import cache_folder
from teamdetr.errors import TeamDetrError
from teamdetr.imaging.images import load_image
from teamdetr.progress import track

_MIN_VISIBLE = 0.3  # share of an object's box that a crop must show
_SPECK = 1 / 64  # of a wide window's side; smaller objects are left to the tiles
_THREADS = 4  # each holds one decoded image


class _Crop(NamedTuple):
    source: Sample
    window: Window
    sample: Sample


def cut_samples(
    samples: Sequence[Sample], tile: int, *, empty_share: float = 0.2, folder: Path | None = None
) -> list[Sample]:
    """Crops of at most ``tile`` pixels a side, as samples with files of their own. Always the same ones.

    Crops without objects make up at most ``empty_share`` of the result; 1 keeps them all. The wider windows
    are included, shrunk, where they show an object too large for the tiles. Files are written once, under
    ``folder``, by default the cache; several processes may ask for the same ones at once.
    """
    folder = folder or cache_folder() / "tiles"
    crops = [crop for sample in samples for crop in _plan(sample, tile, folder)]
    empty = [index for index, crop in enumerate(crops) if not len(crop.sample.objects)]
    if empty_share < 1 and len(empty) < len(crops):
        wanted = round((len(crops) - len(empty)) * empty_share / (1 - empty_share))
        unwanted = set(np.random.default_rng(0).permutation(empty)[wanted:].tolist())
        crops = [crop for index, crop in enumerate(crops) if index not in unwanted]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / ".lock"):
            _write_missing(crops, folder)
    except OSError as error:
        raise TeamDetrError(
            f"{folder}: the tiles cannot be written ({error.strerror}). Set TEAMDETR_CACHE to another folder."
        ) from error
    return [replace(crop.sample, image_id=number) for number, crop in enumerate(crops, 1)]


def _plan(source: Sample, tile: int, folder: Path) -> list[_Crop]:
    every = windows((source.width, source.height), tile)
    if len(every) == 1:
        return [_Crop(source, every[0], source)]
    digest = source.digest or hashlib.sha256(source.path.read_bytes()).hexdigest()[:32]
    longer_sides = source.objects.box_sizes.max(axis=1)
    crops = []
    for window in every:
        is_large = longer_sides > always_whole_below(window.level, tile)
        if window.level == 0 or (_visible(source.objects[is_large], window) > _MIN_VISIBLE).any():
            name = "-".join(map(str, (tile, *window.box)))
            sample = _cut(source, window, tile, folder / digest / f"{name}.jpg")
            crops.append(_Crop(source, window, replace(sample, digest=f"{digest}-{name}")))
    return crops


def _visible(objects: Instances, window: Window) -> NDArray[np.floating]:
    """The share of each box in the window; or, for a box larger than the window, of the window in the box."""
    most = np.minimum(objects.box_sizes, np.subtract(window.box[2:], window.box[:2]))
    return objects.clipped(window.box).box_areas / most.prod(axis=1).clip(min=1e-9)


def _cut(source: Sample, window: Window, tile: int, path: Path) -> Sample:
    """Slivers, specks and crowds are not learnt; in validation, finding them is not an error."""
    extent = np.subtract(window.box[2:], window.box[:2])
    size = np.maximum(1, np.round(extent * min(1, tile / extent.max()))).astype(int)
    regions = source.regions
    visible = _visible(regions, window)
    is_object = (visible > _MIN_VISIBLE) & (np.arange(len(regions)) < len(source.objects))
    if window.level:
        is_object &= regions.box_sizes.max(axis=1) >= _SPECK * extent.max()
    shown = visible > 0
    sample = sample_of(path, regions[shown].cropped(window.box).resized(size))
    return replace(
        sample,
        objects=sample.objects[is_object[shown]],
        truth=replace(sample.truth, is_crowd=~is_object[shown]),
    )


def _write_missing(crops: Sequence[_Crop], folder: Path) -> None:
    by_source: dict[Path, list[_Crop]] = {}
    for crop in {crop.sample.path: crop for crop in crops}.values():  # copies of an image share their crops
        if not crop.sample.path.is_file():
            by_source.setdefault(crop.source.path, []).append(crop)
    if not by_source:
        return
    log.info(f"Cutting {count_of(len(by_source), 'image')} into tiles, which are kept in {folder}")
    with ThreadPoolExecutor(_THREADS) as pool:
        written = pool.map(_write, by_source.values())
        try:
            for _ in track(list(by_source), "Cutting"):
                next(written)
        finally:
            pool.shutdown(cancel_futures=True)


def _write(crops: Sequence[_Crop]) -> None:
    image = load_image(crops[0].source.path)
    for _, window, sample in crops:
        crop = image.crop(window.box).resize((sample.width, sample.height), Image.Resampling.BILINEAR)
        with files.replacing(sample.path) as partial:
            crop.save(partial, "JPEG", quality=95, subsampling=0)
