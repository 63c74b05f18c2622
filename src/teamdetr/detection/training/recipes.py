"""The recipes: the settings and the model's config that a run gets where the user chose none."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from teamdetr.detection.data.dataset import Sample
from teamdetr.detection.models.backbones import dinov2
from teamdetr.detection.models.nano import NanoConfig
from teamdetr.detection.teams.fitting import fit_teams
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.engine import processes


@dataclass(frozen=True, kw_only=True)
class _Traits:
    """Of a kind of model. Times are core-seconds for one image of 320 × 256 pixels.

    They are nominal, not measured, so that a command means the same on a busy machine.
    """

    prediction: float
    thawed_step: float
    backbone_lr: float
    reuse: int = 1


_CONVOLUTIONAL = _Traits(prediction=0.12, thawed_step=0.4, backbone_lr=0.05, reuse=2)
_TRANSFORMER = _Traits(prediction=0.3, thawed_step=1.0, backbone_lr=0.005, reuse=4)
_PUBLISHED = _Traits(prediction=0.45, thawed_step=1.5, backbone_lr=0.1)
_REFERENCE_PIXELS = 320 * 256
_REPLAYED_STEP = 0.08
_CORES_PER_ACCELERATOR = {"cuda": 60, "mps": 12}
_USEFUL_THREADS = 8  # a batch of a few small images keeps no more than these busy
_SMALL_OBJECT_PIXELS = 22  # the side that the small objects should have in the input of a short run
_MAX_BATCH_PIXELS = 1_300_000  # in each process on a CPU, which then stays under 4 GB
_THAW_SAMPLES = 4000  # a run that cannot afford this many steps of the backbone does better without


@dataclass(frozen=True)
class DataFacts:
    """What the default recipe knows of the training images."""

    images: int
    validation_images: int
    side: float  # of the typical image: the root of its area, in pixels
    aspect: float  # its width over its height
    scales: NDArray[np.float64]  # of every object: sqrt(w·h) as a share of its image
    small_scale: float  # a fifth of the objects lie below it, if every class counts the same, as in AP
    crowded: int  # objects in the most crowded images

    @classmethod
    def of(cls, train: Sequence[Sample], validation_images: int) -> "DataFacts":
        sizes = np.array([(sample.width, sample.height) for sample in train], np.float64)
        counts = [len(sample.objects) for sample in train]
        boxes = np.concatenate([sample.objects.boxes_xyxy for sample in train])
        labels = np.concatenate([sample.objects.labels for sample in train])
        scales = np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) / np.repeat(sizes.prod(axis=1), counts))
        order = np.argsort(scales)
        weights = np.cumsum(1 / np.bincount(labels)[labels[order]])
        return cls(
            images=len(train),
            validation_images=validation_images,
            side=float(np.median(np.sqrt(sizes.prod(axis=1)))),
            aspect=float(np.median(sizes[:, 0] / sizes[:, 1]).clip(0.25, 4)),
            scales=scales,
            small_scale=float(scales[order][np.searchsorted(weights, 0.2 * weights[-1])]),
            crowded=math.ceil(np.quantile(counts, 0.995)),
        )


def fit_model(config: Any, facts: DataFacts, *, fit_scales: bool) -> Any:
    """The default recipe's version of a model. The paper's models keep their architecture; only τ changes."""
    fitted = fit_teams(config.team, facts.scales, facts.validation_images)
    if not (isinstance(config, NanoConfig) and fit_scales):
        fitted = replace(config.team, tau=fitted.tau, late_tau=fitted.late_tau)
    if isinstance(config, NanoConfig):
        queries = min(10 * math.ceil(1.5 * facts.crowded / 10) + 20, 900)
        rehearsals = int(np.clip(len(facts.scales) // facts.images + 12, 16, 64))
        config = replace(config, num_queries=queries, detections=max(queries, 100), rehearsals=rehearsals)
    return replace(config, team=fitted)


def default_recipe(
    asked: DetectionSettings, config: Any, facts: DataFacts, device: torch.device
) -> dict[str, Any]:
    """Settings that suit the data, the model, the device and the length of the run."""
    is_compact, on_cpu = isinstance(config, NanoConfig), device.type == "cpu"
    cores = processes.world_size() * _CORES_PER_ACCELERATOR.get(
        device.type, min(torch.get_num_threads(), _USEFUL_THREADS)
    )
    traits = _traits(config)
    minutes, epochs = asked.train.minutes, asked.train.epochs
    if minutes is None and epochs is None:
        if on_cpu:
            minutes = float(np.clip(round(5 * math.sqrt(facts.images / 200)), 2, 60))
        else:
            epochs = int(np.clip(round(40_000 / facts.images), 12, 200))
    # What the run can spend, in core-seconds. A run of so many epochs is planned as if it replayed features.
    budget = (
        60 * minutes * cores
        if minutes
        else (epochs or 0) * facts.images * _REPLAYED_STEP * (1 if on_cpu else 8)
    )
    height, width = size = _image_size(asked.image_size, facts, budget)
    cost = height * width / _REFERENCE_PIXELS

    length = {"minutes": minutes} if minutes else {"epochs": epochs}
    recipe: dict[str, Any] = {"image_size": size, "backbone_lr": traits.backbone_lr}
    if minutes:  # the last validation has to fit into the time as well
        affordable = max(50, int(0.08 * budget / (traits.prediction * cost)))
        recipe["validation_images"] = affordable if affordable < facts.validation_images else None
    if not is_compact:
        train: dict[str, Any] = {
            "batch_size": 4 if on_cpu else 8,
            "lr": 1e-4,
            "weight_decay": 1e-4,
            "clip": 0.1,
            "validations": 6,
        }
        return recipe | {"train": train | length}

    train = {"optimizer": "muon", "lr": 7e-3, "weight_decay": 0.05, "betas": (0.9, 0.99), "clip": 1.0}
    train |= {"warmup": 0.04, "decay": "linear", "decay_start": 0.4, "average": 0.08}
    batch_size = 4 if budget < 3000 else 8 if on_cpu else 16
    if on_cpu:
        batch_size = min(batch_size, _MAX_BATCH_PIXELS // (height * width) * processes.world_size())
    train["batch_size"] = max(batch_size, 2 * processes.world_size())
    thaws = not on_cpu or budget > _THAW_SAMPLES * traits.thawed_step * cost
    recipe["thaw"] = (0.25 if on_cpu else 0.1) if thaws else 1.0
    recipe["reuse"] = traits.reuse if on_cpu else 1
    return recipe | {"train": train | length}


def _traits(config: Any) -> _Traits:
    if not isinstance(config, NanoConfig):
        return _PUBLISHED
    return _TRANSFORMER if config.backbone.name in dinov2.NAMES else _CONVOLUTIONAL


def _image_size(asked: int | tuple[int, int] | None, facts: DataFacts, budget: float) -> tuple[int, int]:
    """A height and width of the data's shape: large enough for its small objects, if the time allows."""
    if isinstance(asked, tuple):
        return asked
    shape = np.array([1 / math.sqrt(facts.aspect), math.sqrt(facts.aspect)])
    if asked is not None:
        sides = np.where(shape == shape.max(), asked, 32 * np.round(asked * shape / shape.max() / 32))
    else:
        growth = max(budget / 600, 0.3) ** 0.25  # 1 for five minutes on two cores
        least, most = min(272 * growth**0.5, 512), min(416 * growth, 960)
        wanted = _SMALL_OBJECT_PIXELS * growth**0.5 / facts.small_scale
        side = min(np.clip(wanted, least, most), max(facts.side, 128))
        sides = 32 * np.round(side * shape / 32)
    height, width = np.maximum(sides, 32).astype(int).tolist()
    return height, width


def paper_recipe(asked: DetectionSettings, config: Any) -> dict[str, Any]:
    """The published optimiser and schedule: 12 epochs with the drop after 8, or 50 with it after 40."""
    train = {
        "batch_size": 12 if getattr(config, "family", None) == "dino" else 16,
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
