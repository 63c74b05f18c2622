"""A pass over the validation images: their detections, and each query's preference."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from itertools import islice

import torch
from PIL import Image
from torch import Tensor

from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.windows import Window, windows
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.evaluation.metrics import detection_cap
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.merging import merge
from teamdetr.detection.inference.pytorch import to_detections, to_pixels
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.matching import match, matching_cost
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.teams import PreferenceTracker
from teamdetr.detection.training.feature_cache import FeatureStore
from teamdetr.detection.training.image_store import ImageStore
from teamdetr.engine import processes
from teamdetr.runtime.cores import thread_count

_MAX_BYTES = 300e6  # of stored features
_IMAGE_BYTES = 100e6  # of decoded images in memory
# On one small image, half of a compact model's time goes to starting its operations.
_BATCH_IMAGES = 8
_CPU_BATCH_PIXELS = 600_000
_ACCELERATOR_BATCH_PIXELS = 2_000_000
_Size = tuple[int, int]


class ValidationPass:
    """Runs a model over fixed images as ``eval`` does, tiles included, each process over its share."""

    def __init__(
        self,
        samples: Sequence[Sample],
        info: ModelInfo,
        device: torch.device,
        store: FeatureStore | None = None,
    ) -> None:
        self.samples, self._info, self._device, self._store = samples, info, device, store
        self._windows = {
            number: self._windows_of(samples[number]) for number in processes.shard(range(len(samples)))
        }
        self._stored: list[tuple[list[Tensor], list[tuple[int, int]]]] = []
        self._images = ImageStore(_IMAGE_BYTES)
        self._batch_size = 1  # images that keep their shape differ in size, and padding changes the result
        if size := info.preprocessing.size:
            pixels = _CPU_BATCH_PIXELS if device.type == "cpu" else _ACCELERATOR_BATCH_PIXELS
            self._batch_size = min(_BATCH_IMAGES, max(1, pixels // (size[0] * size[1])))

    @property
    def passes(self) -> int:
        """Of the model, over all processes."""
        return sum(len(self._windows_of(sample)) for sample in self.samples)

    def run(
        self,
        model: DetectionModel,
        tracker: PreferenceTracker | None,
        is_frozen: bool,
        columns: Sequence[str] = (),
    ) -> list[Detections]:
        """The detections of all processes' images, in order. ``is_frozen``: the backbone is unchanged."""
        keep = max(model.config.detections, detection_cap(self.samples))

        def detect() -> Iterator[Detections]:
            for inputs, sizes in self._inputs(model, is_frozen):
                outputs = model(inputs)
                if tracker:
                    tracker.update(model.confidence(outputs), outputs.boxes)
                wanted = {name: outputs.columns[name] for name in columns}
                ranked = model.postprocess(replace(outputs, columns=wanted), keep)
                yield from to_detections(ranked, sizes, self._info)

        seen, own = detect(), {}
        for number, every in self._windows.items():
            parts = list(islice(seen, len(every)))
            if len(every) > 1 and (tile := self._info.preprocessing.tile):
                parts = [merge(every, [part[: model.config.detections] for part in parts], tile)]
            own[number] = parts[0]
        if tracker:
            tracker.synchronize()
        by_number = {number: found for share in processes.gather(own) for number, found in share.items()}
        return [by_number[number] for number in range(len(self.samples))]

    def assignments(self, model: DetectionModel, is_frozen: bool) -> dict[str, Tensor]:
        """The box of every object, and the query that fits it best, whatever its team: -1 if none is left."""
        own = {}
        outputs = (model(inputs) for inputs, _ in self._inputs(model, is_frozen))
        each = (pair for batch in outputs for pair in zip(batch.logits, batch.boxes, strict=True))
        for number, (logits, boxes) in zip(self._windows, each, strict=True):
            objects = self.samples[number].objects
            wanted = to_cxcywh(torch.from_numpy(objects.box_shares))
            target = Targets(boxes=wanted, labels=torch.zeros(len(wanted), dtype=torch.long), size=(1, 1))
            confidence = logits[:, : len(self._info.classes)].amax(-1, keepdim=True)
            cost = matching_cost(confidence[None, None].cpu(), boxes[None, None].cpu(), [target])
            pairs = match(cost, [target])
            queries = torch.full((len(wanted),), -1).index_put((pairs.objects[0],), pairs.index[2][0])
            own[number] = wanted, queries
        by_number = {number: pair for share in processes.gather(own) for number, pair in share.items()}
        all_boxes, all_queries = zip(*(by_number[number] for number in sorted(by_number)), strict=True)
        return {"object_boxes": torch.cat(all_boxes), "object_queries": torch.cat(all_queries)}

    @torch.no_grad()
    def store_features(self, model: DetectionModel) -> None:
        """Ahead of the first pass, whose length the engine takes for that of all later ones."""
        batches = self._inputs(model.eval(), is_frozen=True)
        for _ in islice(batches, self._room(model) // self._batch_size):
            pass

    def forget_features(self) -> None:
        self._stored.clear()

    def _windows_of(self, sample: Sample) -> list[Window]:
        if tile := self._info.preprocessing.tile:
            return windows((sample.width, sample.height), tile)
        return [Window((0, 0, sample.width, sample.height), 0)]

    def _room(self, model: DetectionModel) -> int:
        """For how many images features can be stored."""
        size = self._info.preprocessing.size
        if model.has_constant_features and size and self._device.type == "cpu":
            return int(_MAX_BYTES / (4 * model.feature_count(*size)))
        return 0

    def _parts(self, number: int) -> list[tuple[Image.Image, _Size]]:
        """An image or its tiles, as the model sees them, each with its own size."""
        sample = self.samples[number]
        preprocessing = self._info.preprocessing
        is_tiled = len(self._windows[number]) > 1
        whole = cache(partial(preprocessing.load if is_tiled else preprocessing.load_small, sample.source))

        def resized(window: Window) -> Image.Image:
            return preprocessing.resize(whole().crop(window.box) if is_tiled else whole())

        parts = []
        for window in self._windows[number]:
            left, top, right, bottom = window.box
            image = self._images.get((number, window.box), partial(resized, window), bool(preprocessing.size))
            parts.append((image, (right - left, bottom - top)))
        return parts

    def _batches(self, start: int) -> Iterator[tuple[Tensor, list[_Size]]]:
        """From that image or tile on. A GPU does not wait for the images to be decoded one at a time."""
        numbers = list(self._windows)
        first = 0
        while first < len(numbers) and start >= len(self._windows[numbers[first]]):
            start -= len(self._windows[numbers[first]])
            first += 1
        threads = thread_count()
        with ThreadPoolExecutor(threads) as pool:
            chunks = (numbers[low : low + threads] for low in range(first, len(numbers), threads))
            loaded = (part for chunk in chunks for parts in pool.map(self._parts, chunk) for part in parts)
            remaining = islice(loaded, start, None)
            while batch := list(islice(remaining, self._batch_size)):
                pixels, _ = to_pixels([image for image, _ in batch], self._info.preprocessing)
                yield pixels.to(self._device), [size for _, size in batch]

    def _inputs(
        self, model: DetectionModel, is_frozen: bool
    ) -> Iterator[tuple[Tensor | list[Tensor], list[tuple[int, int]]]]:
        """Pixels or, as far as memory allows, a frozen backbone's features, which are computed only once."""
        room = self._room(model) if is_frozen else 0
        if not room:
            self.forget_features()
        yield from self._stored
        stored = sum(len(sizes) for _, sizes in self._stored)
        for pixels, sizes in self._batches(stored):
            stored += len(sizes)  # counted even if not kept: what is kept must be the first images
            fits = stored <= room
            if not (self._store or fits):
                yield pixels, sizes
                continue
            maps = (self._store or model).features(pixels)
            if fits:
                self._stored.append((maps, sizes))
            yield maps, sizes
