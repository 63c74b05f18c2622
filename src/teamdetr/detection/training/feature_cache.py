"""Training several times on the features of each view, while the backbone is frozen.

The backbone costs about twice as much as all the rest of a step, forward and back, so on a CPU the loader
runs it, beside the steps. Each place in the batch, a lane, has its own sequence of views. It starts a new one
every ``reuse`` steps and trains on a random one of its latest. So processes share no work, and what a step
sees does not depend on what is stored.
"""

import threading
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from teamdetr.detection.models.nano import Nano
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.training.views import AugmentedImages
from teamdetr.engine.task import BatchRequest
from teamdetr.runtime.devices import to_device

# A chunk of views passes through the backbone together; always the same ones, so resuming is exact.
_CHUNK_VIEWS = 4
_CHUNK_PIXELS = 600_000
_MAX_VIEWS = 256
_MAX_BYTES = 600e6
_REPLAY_STREAM = 3


@dataclass(frozen=True)
class CachedBatch:
    """A draw's views as they are stored, so that a queue of them takes no memory."""

    draw: BatchRequest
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


class FeatureCache:
    def __init__(
        self,
        model: Nano,
        views: AugmentedImages,
        size: tuple[int, int],
        lanes: int,
        reuse: int,
        capacity: int | None = None,
    ) -> None:
        self._model, self._views, self._lanes, self._reuse = model, views, lanes, reuse
        self._chunk = int(np.clip(_CHUNK_PIXELS // (size[0] * size[1]), 1, _CHUNK_VIEWS))
        stored_views = capacity or min(_MAX_VIEWS, _MAX_BYTES / (2 * model.feature_count(*size)))
        self._window = max(1, int(stored_views / lanes) - self._chunk)
        self._chunks: dict[tuple[int, int], tuple[list[Tensor], list[Targets]]] = {}
        self._lock = threading.Lock()

    def batch(self, draw: BatchRequest) -> CachedBatch:
        """On the model's device."""
        with self._lock:
            return CachedBatch(draw, [self._pick(draw.seed, position) for position in draw.samples])

    def clear(self) -> None:
        with self._lock:
            self._chunks.clear()

    def _pick(self, seed: int, position: int) -> tuple[list[Tensor], Targets]:
        step, lane = divmod(position, self._lanes)
        end = step // self._reuse + self._chunk
        start = max(0, end - self._window)
        chosen = int(np.random.default_rng([seed, _REPLAY_STREAM, position]).integers(start, end))
        for key in [key for key in self._chunks if key[0] == lane and key[1] < start // self._chunk]:
            del self._chunks[key]
        chunk, place = divmod(chosen, self._chunk)
        if (lane, chunk) not in self._chunks:
            self._chunks[lane, chunk] = self._compute(lane, chunk)
        maps, targets = self._chunks[lane, chunk]
        return [level[place] for level in maps], targets[place]

    @torch.no_grad()
    def _compute(self, lane: int, chunk: int) -> tuple[list[Tensor], list[Targets]]:
        numbers = [(chunk * self._chunk + place) * self._lanes + lane for place in range(self._chunk)]
        batch = to_device(self._views.batch(numbers), self._model.anchors.device)
        maps = self._model.features(batch.pixels)
        return [level.permute(0, 2, 3, 1).half().contiguous() for level in maps], batch.targets
