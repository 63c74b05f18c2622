"""Augmented training images. View number v is a function of the seed and v, so any can be made again."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.core.instances import Instances
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.inference.pytorch import to_pixels
from teamdetr.detection.models.structures import Targets
from teamdetr.detection.training.augment import AugmentConfig, Scene, augment, paper_augment
from teamdetr.detection.training.image_store import ImageStore
from teamdetr.detection.training.own_transform import Transform, apply_transform

_CACHE_BYTES = 320e6  # of decoded images in memory
_CACHED_LABELS = 4096  # images; a mask takes time to prepare
_VIEW_STREAM, _ORDER_STREAM = 1, 2  # keep the random numbers of different purposes apart
# Of width over height. They part tall, nearly square and wide images, and lie between the common formats.
_ASPECT_CUTS = (1 / 1.9, 1 / 1.15, 1.15, 1.9)


@dataclass(frozen=True)
class Batch:
    pixels: Any  # (B, 3, H, W), or the list of their features
    padding: Tensor | None
    targets: list[Targets]


class AugmentedImages:
    """Consecutive views pass over the training images, which are shuffled anew for each pass."""

    def __init__(
        self,
        samples: Sequence[Sample],
        classes: Sequence[str],
        info: ModelInfo,
        config: AugmentConfig,
        seed: int,
        group_size: int = 1,
        transform: Transform | None = None,
    ) -> None:
        """``classes`` are the dataset's, which the samples' labels index.

        Where images keep their shape, each ``group_size`` consecutive views have a similar one.
        """
        self.config = config
        self.image_count = len(samples)
        self._samples = samples
        self._seed = seed
        self._group_size = group_size
        self._transform = transform
        self._slot_names = info.classes
        self._is_partly_labelled = any(sample.unlabelled_classes for sample in samples)
        self._slots = np.array([info.classes.index(name) for name in classes], np.int64)
        self._preprocessing = info.preprocessing
        self._columns = [COLUMNS[name] for name in info.columns]
        self._layouts = info.layouts
        height, width = info.preprocessing.size or (1, 1)
        self._largest = round(width * config.zoom), round(height * config.zoom)
        self._store = ImageStore(_CACHE_BYTES)
        self._objects = lru_cache(_CACHED_LABELS)(self._load_objects)
        self._order = lru_cache(8)(self._shuffle)

    def batch(self, numbers: Sequence[int], is_mild: bool = False) -> Batch:
        config = self.config.milder() if is_mild else self.config
        images = []
        targets = []
        for number in numbers:
            scene, shown = self._view(number, config)
            if self._transform:
                scene = Scene(*apply_transform(self._transform, scene.image, scene.objects))
            images.append(scene.image)
            targets.append(self._targets(scene.objects, shown))
        return Batch(*to_pixels(images, self._preprocessing), targets)

    def _targets(self, objects: Instances, shown: Sequence[int]) -> Targets:
        arrays: dict[str, NDArray[Any]] = {}
        for column in self._columns:
            arrays |= column.to_targets(objects.columns[column.name], (objects.width, objects.height))
        return Targets(
            boxes=to_cxcywh(torch.from_numpy(objects.box_shares)),
            labels=torch.from_numpy(self._slots[objects.labels]),
            size=(objects.height, objects.width),
            columns={key: torch.from_numpy(array) for key, array in arrays.items()},
            is_labelled=self._is_labelled(shown),
        )

    def _is_labelled(self, shown: Sequence[int]) -> Tensor | None:
        """In a mosaic, a class counts as labelled only if it is in every part."""
        if not self._is_partly_labelled:
            return None
        unlabelled = {name for index in shown for name in self._samples[index].unlabelled_classes}
        return torch.tensor([name not in unlabelled for name in self._slot_names])

    def _load_objects(self, index: int) -> Instances:
        """With just the columns that the model learns."""
        objects = self._samples[index].objects
        columns = {}
        for column in self._columns:
            given = column.of(objects.columns)
            values = objects.column(column.name) if given is None else given
            values = column.laid_out(values, self._layouts.get(column.name))
            columns[column.name] = column.for_training(values, objects.boxes_xyxy)
        return replace(objects, scores=None, columns=columns)

    def _view(self, number: int, config: AugmentConfig) -> tuple[Scene, list[int]]:
        """With the numbers of the images that it shows."""
        epoch, place = divmod(number, len(self._samples))
        index = int(self._order(epoch)[place])
        shown = [index]
        rng = np.random.default_rng([self._seed, _VIEW_STREAM, number])
        if size := self._preprocessing.size:

            def another() -> Scene:
                shown.append(int(rng.integers(len(self._samples))))
                return self._scene(shown[-1])

            return augment(self._scene(index), another, size, config, rng), shown
        whole = Scene(self._preprocessing.load(self._samples[index].source), self._objects(index))
        return paper_augment(whole, rng, self._preprocessing.short_side), shown

    def _shuffle(self, epoch: int) -> NDArray[np.int64]:
        order = np.random.default_rng([self._seed, _ORDER_STREAM, epoch]).permutation(len(self._samples))
        if self._preprocessing.size:
            return order
        aspects = np.array([sample.width / sample.height for sample in self._samples])
        return group_by_aspect(order, aspects, self._group_size, epoch)

    def _scene(self, index: int) -> Scene:
        """An image no larger than any view of it needs."""
        sample = self._samples[index]
        size = min(sample.width, self._largest[0]), min(sample.height, self._largest[1])

        def load() -> Image.Image:
            image = self._preprocessing.load(sample.source, at_least=size)
            return image.resize(size, Image.Resampling.BILINEAR)

        image = self._store.get(index, load, is_costly=size != (sample.width, sample.height))
        return Scene(image, self._objects(index).resized(size))


def group_by_aspect(
    order: NDArray[np.int64], aspects: NDArray[np.float64], batch_size: int, epoch: int
) -> NDArray[np.int64]:
    """An epoch's shuffled image numbers, rearranged so that a batch holds one kind of shape.

    ``aspects`` is each image's width over its height. Epochs follow each other with no gap, so this one's
    first images may complete a batch of the last. Those, and the images left over at the end, are mixed.
    """
    kinds = np.digitize(aspects, _ASPECT_CUTS).tolist()
    completing = -epoch * len(order) % batch_size
    grouped = order[:completing].tolist()
    waiting: dict[int, list[int]] = defaultdict(list)
    for image in order[completing:].tolist():
        waiting[kinds[image]].append(image)
        if len(waiting[kinds[image]]) == batch_size:
            grouped += waiting.pop(kinds[image])
    return np.array(grouped + [image for kind in sorted(waiting) for image in waiting[kind]], np.int64)
