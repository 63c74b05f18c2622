"""A pass over the validation images: their detections, and each query's preference."""

from collections.abc import Iterator, Sequence
from itertools import islice

import torch
from torch import Tensor

from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.evaluation.metrics import detection_cap
from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.inference.pytorch import batched, to_detections
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.teams import PreferenceTracker
from teamdetr.detection.training.feature_cache import feature_count
from teamdetr.engine import processes
from teamdetr.imaging.images import load_image

_MAX_BYTES = 300e6  # of stored features


class ValidationPass:
    """Runs a model over fixed images, each process over its share of them."""

    def __init__(self, samples: Sequence[Sample], info: ModelInfo, device: torch.device) -> None:
        self.samples, self._info, self._device = samples, info, device
        self._numbers = processes.shard(range(len(samples)))
        self._stored: list[tuple[list[Tensor], list[tuple[int, int]]]] = []

    def run(
        self, model: DetectionModel, tracker: PreferenceTracker | None, is_frozen: bool
    ) -> list[Detections]:
        """The detections of all processes' images, in order. ``is_frozen``: the backbone is unchanged."""
        keep = max(model.config.detections, detection_cap(self.samples))
        found: list[Detections] = []
        for inputs, sizes in self._inputs(model, is_frozen):
            outputs = model(inputs)
            found += to_detections(model.postprocess(outputs, keep), sizes, self._info)
            if tracker:
                tracker.update(model.confidence(outputs), outputs.boxes)
        if tracker:
            tracker.synchronize()
        shares = processes.gather(dict(zip(self._numbers, found, strict=True)))
        by_number = {number: detections for share in shares for number, detections in share.items()}
        return [by_number[number] for number in range(len(self.samples))]

    @torch.no_grad()
    def store_features(self, model: DetectionModel) -> None:
        """Ahead of the first pass, whose length the engine takes for that of all later ones."""
        for _ in islice(self._inputs(model.eval(), is_frozen=True), self._room(model)):
            pass

    def forget_features(self) -> None:
        self._stored.clear()

    def _room(self, model: DetectionModel) -> int:
        """For how many images features can be stored."""
        size = self._info.preprocessing.size
        if model.has_features and model.backbone.is_constant and size and self._device.type == "cpu":
            return int(_MAX_BYTES / (4 * feature_count(model, size)))
        return 0

    def _inputs(
        self, model: DetectionModel, is_frozen: bool
    ) -> Iterator[tuple[Tensor | list[Tensor], list[tuple[int, int]]]]:
        """Pixels or, as far as memory allows, a frozen backbone's features, which are computed only once."""
        room = self._room(model) if is_frozen else 0
        if not room:
            self.forget_features()
        yield from self._stored
        remaining = self._numbers[len(self._stored) :]  # a CPU's batches are single images
        images = (load_image(self.samples[number].path) for number in remaining)
        for pixels, sizes in batched(images, self._info.preprocessing, self._device):
            if len(self._stored) < room:
                self._stored.append((model.features(pixels), sizes))
                yield self._stored[-1]
            else:
                yield pixels, sizes
