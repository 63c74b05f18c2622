"""Where a step's batch comes from: augmented images or, while the backbone is frozen, their cached features.

The backbone costs more than all the rest of a step, so its features are trained on several times, and on a
CPU the loader computes them, beside the steps. What a step sees never depends on what is in the cache.
"""

import hashlib
import os
import threading
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from teamdetr import files
from teamdetr.detection.data.cache import cache_folder, prune
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.training.views import AugmentedImages, Batch
from teamdetr.engine.task import BatchRequest
from teamdetr.runtime.devices import autocast, to_device

# A chunk of views passes through the backbone together; always the same ones, so resuming is exact.
_CHUNK_VIEWS = 4
_CHUNK_PIXELS = 600_000
_MAX_VIEWS = 256
_MAX_BYTES = 600e6
_MAX_FIXED_BYTES = 2e9  # in memory; the rest is read from the disk again
_CACHE_STREAM = 3
_LOADER_SHARE = 0.5  # of a CPU's threads, while the loader runs the backbone


@dataclass(frozen=True)
class CachedBatch:
    """A batch's views as they are stored, so that a queue of them takes no memory."""

    request: BatchRequest
    views: list[tuple[list[Tensor], Targets]]

    def unpack(self) -> tuple[list[Tensor], list[Targets]]:
        """The batch's maps, and its targets."""
        maps = []
        for level in zip(*(levels for levels, _ in self.views), strict=True):
            stacked = level[0].new_empty((len(level), *level[0].shape), dtype=torch.float32)
            for place, cells in zip(stacked, level, strict=True):
                place.copy_(cells)
            maps.append(stacked.permute(0, 3, 1, 2))
        return maps, [targets for _, targets in self.views]


Loaded = Batch | CachedBatch | BatchRequest  # a bare request is left for the step to compute


class FeatureStore:
    """A frozen part's features on disk, found by hashes of its weights and of the pixels."""

    def __init__(self, model: DetectionModel, dtype: torch.dtype | None = None) -> None:
        """``dtype`` is the type to compute in, if not float32."""
        self._model, self._dtype = model, dtype

    @cached_property
    def _folder(self) -> Path:
        """The features of a fixed image stand for the weights, and for all else that decides them."""
        probe = torch.arange(3 * 64 * 64.0, device=_device_of(self._model)).sin().view(1, 3, 64, 64)
        folder = cache_folder() / "features" / _digest(self._compute(probe).values())
        with suppress(OSError):  # the first write reports a cache that cannot be written
            folder.mkdir(parents=True, exist_ok=True)
            os.utime(folder)  # marks it as in use
            prune(folder.parent)
        return folder

    def features(self, pixels: Tensor) -> list[Tensor]:
        """As the model's, rounded to half precision."""
        images = []
        for image in pixels.split(1):
            file = self._folder / f"{_digest([image])}.safetensors"
            try:
                levels = load(file.read_bytes())
            except (OSError, SafetensorError):
                files.write_bytes(file, save(levels := self._compute(image)))
            images.append([levels[str(level)].float() for level in range(len(levels))])
        return [torch.cat(level).to(pixels.device) for level in zip(*images, strict=True)]

    @torch.no_grad()
    def _compute(self, pixels: Tensor) -> dict[str, Tensor]:
        with autocast(self._dtype, pixels.device):
            maps = self._model.features(pixels)
        return {str(n): level.half().cpu().contiguous() for n, level in enumerate(maps)}


class FixedViews:
    """The same few views of each image for the whole run, in an order that the run's seed decides."""

    def __init__(
        self, store: FeatureStore, views: AugmentedImages, count: int, view_bytes: int, device: torch.device
    ) -> None:
        self._store, self._views, self._count, self._device = store, views, count * views.image_count, device
        self._view = lru_cache(int(_MAX_FIXED_BYTES / view_bytes))(self._load)
        self._order = lru_cache(2)(lambda *key: np.random.default_rng(key).permutation(self._count))

    def batch(self, request: BatchRequest) -> CachedBatch:
        places = (divmod(position, self._count) for position in request.samples)
        numbers = (self._order(request.seed, _CACHE_STREAM, turn)[place] for turn, place in places)
        return CachedBatch(request, [self._view(int(number)) for number in numbers])

    def clear(self) -> None:
        self._view.cache_clear()

    def _load(self, number: int) -> tuple[list[Tensor], Targets]:
        batch = to_device(self._views.batch([number]), self._device)
        maps = self._store.features(batch.pixels)
        return [level[0].permute(1, 2, 0).half().contiguous() for level in maps], batch.targets[0]


class FeatureCache:
    """Each place in the batch, a lane, has its own sequence of views, so processes share no work.

    A lane starts a new view every ``reuse`` steps, and trains on a random one of its latest.
    """

    def __init__(
        self,
        model: DetectionModel,
        views: AugmentedImages,
        size: tuple[int, int],
        lanes: int,
        reuse: int,
        dtype: torch.dtype | None = None,
    ) -> None:
        """``dtype`` is the type to compute in, if not float32."""
        self._dtype = dtype
        self._model, self._views, self._lanes, self._reuse = model, views, lanes, reuse
        self._chunk = int(np.clip(_CHUNK_PIXELS // (size[0] * size[1]), 1, _CHUNK_VIEWS))
        stored_views = min(_MAX_VIEWS, _MAX_BYTES / (2 * model.feature_count(*size)))
        self._window = max(1, int(stored_views / lanes) - self._chunk)
        self._chunks: dict[tuple[int, int, bool], tuple[list[Tensor], list[Targets]]] = {}
        self._lock = threading.Lock()

    def batch(self, request: BatchRequest) -> CachedBatch:
        """On the model's device."""
        with self._lock:
            return CachedBatch(request, [self._pick(request, position) for position in request.samples])

    def clear(self) -> None:
        with self._lock:
            self._chunks.clear()

    def _pick(self, request: BatchRequest, position: int) -> tuple[list[Tensor], Targets]:
        step, lane = divmod(position, self._lanes)
        end = step // self._reuse + self._chunk
        start = max(0, end - self._window)
        chosen = int(np.random.default_rng([request.seed, _CACHE_STREAM, position]).integers(start, end))
        is_mild = self._views.config.is_mild_at(request.progress)
        for key in [key for key in self._chunks if key[0] == lane]:
            if key[1] < start // self._chunk or key[2] != is_mild:
                del self._chunks[key]
        chunk, place = divmod(chosen, self._chunk)
        if (key := (lane, chunk, is_mild)) not in self._chunks:
            self._chunks[key] = self._compute(*key)
        maps, targets = self._chunks[key]
        return [level[place] for level in maps], targets[place]

    @torch.no_grad()
    def _compute(self, lane: int, chunk: int, is_mild: bool) -> tuple[list[Tensor], list[Targets]]:
        numbers = [(chunk * self._chunk + place) * self._lanes + lane for place in range(self._chunk)]
        batch = to_device(self._views.batch(numbers, is_mild), _device_of(self._model))
        with autocast(self._dtype, batch.pixels.device):
            maps = self._model.features(batch.pixels)
        return [level.permute(0, 2, 3, 1).half().contiguous() for level in maps], batch.targets


class Batches:
    """Loads ahead what it can."""

    def __init__(
        self, images: AugmentedImages, cache: FeatureCache | FixedViews | None, in_loader: bool
    ) -> None:
        self.images, self._cache, self._in_loader = images, cache, in_loader
        self.loader_share = _LOADER_SHARE if cache and in_loader else 0.0

    def load(self, request: BatchRequest, is_frozen: bool) -> Loaded:
        if self._cache and is_frozen:
            return self._cache.batch(request) if self._in_loader else request
        return self._augmented(request)

    def complete(self, loaded: Loaded, is_frozen: bool, device: torch.device) -> Batch:
        if isinstance(loaded, Batch):
            return loaded
        if self._cache and is_frozen:
            cached = self._cache.batch(loaded) if isinstance(loaded, BatchRequest) else loaded
            maps, targets = cached.unpack()
            return Batch(maps, None, targets)
        # The clock reached the thaw sooner than the loader expected.
        request = loaded if isinstance(loaded, BatchRequest) else loaded.request
        return to_device(self._augmented(request), device)

    def _augmented(self, request: BatchRequest) -> Batch:
        return self.images.batch(request.samples, self.images.config.is_mild_at(request.progress))

    def drop_cache(self) -> None:
        if self._cache:
            self._cache.clear()


def _device_of(model: DetectionModel) -> torch.device:
    return next(model.parameters()).device


def _digest(tensors: Iterable[Tensor]) -> str:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(str(tensor.shape).encode() + tensor.cpu().numpy().tobytes())
    return digest.hexdigest()[:32]
