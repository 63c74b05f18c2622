"""The settings that a run gets where the user chose none. Each rule of the default recipe is one function."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from teamdetr.detection.models.base import DataFacts, ModelConfig, Recipe
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine import processes
from teamdetr.runtime.cpu import has_fast_bfloat16
from teamdetr.settings import Overrides, merge

_REFERENCE_PIXELS = 320 * 256
_CACHED_STEP = 0.08  # core-seconds
_CORES_PER_ACCELERATOR = {"cuda": 60, "mps": 12}
_USEFUL_THREADS = 8  # a batch of a few small images keeps no more than these busy
_SMALL_OBJECT_PIXELS = 22  # the side that the small objects should have in the input of a short run
_FOR_TINY_OBJECTS = 1.35  # the factor by which they may raise the usual limit of the side
_MAX_BATCH_PIXELS = 1_300_000  # in each process on a CPU, which then stays under 4 GB
_OVERFLOW_COST = 1.0  # as much as half a point of GIoU
_EXTRACTION_KEYS = ("preference", "preference_until", "preference_split", "tau", "late_tau")
_PREFERENCE_UNTIL = 0.5  # a paper's model needs hundreds of steps to get used to anchors that have moved


@dataclass(frozen=True)
class Situation:
    """What the rules look at."""

    asked: DetectionSettings
    model: Recipe
    data: DataFacts
    device: torch.device
    given: Collection[str] = ()  # the keys that the user set

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def is_compact(self) -> bool:
        return self.model.reuse is not None

    @cached_property
    def minutes(self) -> float | None:
        train = self.asked.train
        if train.minutes or train.epochs or not self.on_cpu:
            return train.minutes
        return float(np.clip(round(5 * math.sqrt(self.data.images / 200)), 2, 60))

    @cached_property
    def epochs(self) -> float | None:
        if self.asked.train.epochs or self.minutes:
            return self.asked.train.epochs
        return int(np.clip(round(40_000 / self.data.images), 12, 200))

    @cached_property
    def budget(self) -> float:
        """What the run can spend, in core-seconds. So many epochs are planned as if on cached features."""
        if not self.minutes:
            return (self.epochs or 0) * self.data.images * _CACHED_STEP * (1 if self.on_cpu else 8)
        threads = min(torch.get_num_threads(), _USEFUL_THREADS)
        cores = processes.world_size() * _CORES_PER_ACCELERATOR.get(self.device.type, threads)
        return 60 * self.minutes * cores

    @cached_property
    def size(self) -> tuple[int, int]:
        """A height and width of the data's shape: large enough for its small objects, if the time allows."""
        asked = self.asked.image_size
        if isinstance(asked, tuple):
            return asked
        shape = np.array([1 / math.sqrt(self.data.aspect), math.sqrt(self.data.aspect)])
        if asked is None:
            sides = 32 * np.round(self._side() * shape / 32)
        else:
            sides = np.where(shape == shape.max(), asked, 32 * np.round(asked * shape / shape.max() / 32))
        height, width = np.maximum(sides, 32).astype(int).tolist()
        return height, width

    @property
    def cost(self) -> float:
        """Of an image of that size, as a multiple of the one that ``Recipe`` quotes its times for."""
        return math.prod(self.size) / _REFERENCE_PIXELS

    def _side(self) -> float:
        growth = max(self.budget / 600, 0.1) ** 0.25  # 1 for five minutes on two cores
        least = min(self.model.least_side * growth**0.5, 512)
        most = min(416 * growth, 960)
        wanted = _SMALL_OBJECT_PIXELS * growth**0.5 / self.data.small_scale
        if wanted > most:  # tiny objects are worth fewer steps: go half of the rest of the way, in ratio
            wanted = min(math.sqrt(wanted * most), _FOR_TINY_OBJECTS * most)
        return min(max(wanted, least), max(self.data.side, 128))


def _length_and_size(run: Situation) -> Overrides:
    length = {"minutes": run.minutes} if run.minutes else {"epochs": run.epochs}
    return {"image_size": run.size, "train": length}


def _optimizer(run: Situation) -> Overrides:
    model = run.model
    return {"backbone_lr": model.backbone_lr, "classifier_lr": model.classifier_lr, "train": model.train}


def _validation_images(run: Situation) -> Overrides:
    """The last validation has to fit into the time as well."""
    if not run.minutes:
        return {}
    seconds_each = run.model.prediction * run.cost * run.data.tiles
    affordable = max(math.ceil(50 / run.data.tiles), int(0.08 * run.budget / seconds_each))
    return {"validation_images": affordable if affordable < run.data.validation_images else None}


def _batch_size(run: Situation) -> Overrides:
    """On a GPU, the engine splits a batch that is too large for the memory into passes."""
    if not run.is_compact:
        return {"train": {"batch_size": 4 if run.on_cpu else 8}}
    batch_size = 4 if run.budget < 3000 else 8 if run.on_cpu else 16
    if run.on_cpu:
        batch_size = min(batch_size, _MAX_BATCH_PIXELS // math.prod(run.size) * processes.world_size())
    return {"train": {"batch_size": max(batch_size, 2 * processes.world_size())}}


def _thaw(run: Situation) -> Overrides:
    """When the backbone starts to train, if ever."""
    if run.asked.cached_views:
        return {"thaw": 1.0}
    if not run.is_compact:
        return {}
    if not run.on_cpu:
        return {"thaw": 0.1}
    affordable_samples = run.budget / (run.model.thawed_step * run.cost)
    return {"thaw": run.model.thaw if affordable_samples > run.model.thaw_samples else 1.0}


def _cheaper_steps(run: Situation) -> Overrides:
    if not (run.is_compact and run.on_cpu):
        return {}
    if not run.model.cpu_backbone:
        return {"reuse": run.model.reuse}
    return {"reuse": run.model.reuse, "architecture": {"backbone": run.model.cpu_backbone}}


def _precision(run: Situation) -> Overrides:
    """Only by the clock: a run of so many epochs stays alike on all processors."""
    is_faster = run.is_compact and run.on_cpu and run.minutes and has_fast_bfloat16()
    return {"train": {"precision": "bfloat16"}} if is_faster else {}


def _augmentation(run: Situation) -> Overrides:
    return {"augment": {**run.model.augment, **run.data.flips}}


def _shapes(run: Situation) -> Overrides:
    return dict(run.data.of_shapes)


def _close_mosaic(run: Situation) -> Overrides:
    """The more often a run sees each image, the longer it needs strong augmentation."""
    if not run.is_compact:
        return {}
    epochs = run.epochs or run.budget / run.model.thawed_step / run.data.images
    return {"augment": {"mild": round(float(np.clip(0.75 / epochs**0.25, 0.15, 0.75)), 2)}}


def _paper_teams(run: Situation) -> Overrides:
    """On mixed data, a short run loses AP by preference extraction. Any setting of it turns it on."""
    if run.is_compact:
        return {}
    team: dict[str, Any] = {"overflow_cost": _OVERFLOW_COST}
    if not any(key.rpartition(".")[2] in _EXTRACTION_KEYS for key in run.given):
        team["preference"] = False
    return {"team": team, "preference_until": _PREFERENCE_UNTIL}


RULES: tuple[Callable[[Situation], Overrides], ...] = (
    _length_and_size,
    _optimizer,
    _validation_images,
    _batch_size,
    _thaw,
    _cheaper_steps,
    _precision,
    _augmentation,
    _shapes,
    _close_mosaic,
    _paper_teams,
)


def default_recipe(
    asked: DetectionSettings,
    config: ModelConfig,
    facts: DataFacts,
    device: torch.device,
    given: Collection[str] = (),
) -> Overrides:
    """Settings that suit the data, the model, the device and the length of the run."""
    run = Situation(asked, config.recipe(), facts, device, given)
    return merge(*(rule(run) for rule in RULES))


def paper_recipe(asked: DetectionSettings, config: ModelConfig) -> Overrides:
    """The published optimiser and schedule: 12 epochs with the drop after 8, or 50 with it after 40."""
    train: dict[str, Any] = {
        "batch_size": config.recipe().paper_batch_size,
        "lr": 1e-4,
        "weight_decay": 1e-4,
        "clip": 0.1,
        "warmup": 0.0,
        "decay": "step",
        "decay_start": 40 / 50 if (asked.train.epochs or 0) >= 50 else 8 / 12,
        "decay_to": 0.1,
        "average": None,
        "validations": "epoch",
        "precision": "float32",
        "seed": 42,
        "epochs": 12,
    }
    return {"image_size": 800, "backbone_lr": 0.1, "train": train}
