"""The model and the settings that a run gets where the user chose none."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import timm
import torch

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.base import DataFacts, DetectionModel, ModelConfig
from teamdetr.detection.models.presets import PRESETS, preset
from teamdetr.detection.training.settings import DEFAULT_MODEL, DetectionSettings
from teamdetr.engine import processes
from teamdetr.errors import InputError
from teamdetr.pretrained.weights import read_weights
from teamdetr.runtime.cpu import has_fast_bfloat16
from teamdetr.settings import merge, override, to_dict

Source = tuple[DetectionModel, ModelInfo]  # the model that ``weights`` names

_SCALE_KEYS = {"scale", "cuts", "shares", "sides"}
_REFERENCE_PIXELS = 320 * 256
_CACHED_STEP = 0.08  # core-seconds
_CORES_PER_ACCELERATOR = {"cuda": 60, "mps": 12}
_USEFUL_THREADS = 8  # a batch of a few small images keeps no more than these busy
_SMALL_OBJECT_PIXELS = 22  # the side that the small objects should have in the input of a short run
_FOR_TINY_OBJECTS = 1.35  # the factor by which they may raise the usual limit of the side
_MAX_BATCH_PIXELS = 1_300_000  # in each process on a CPU, which then stays under 4 GB
_PREFERENCE_UNTIL = 0.5  # a paper's model needs hundreds of steps to get used to anchors that have moved


def starting_config(asked: DetectionSettings, source: Source | None) -> tuple[str, ModelConfig]:
    """The model's name and its config, before any fitting or override."""
    if source and (asked.model is None or (asked.model == source[1].name and asked.model not in PRESETS)):
        name, config = source[1].name, source[0].config
    else:
        name = asked.model or DEFAULT_MODEL
        config = preset(name, team=not asked.no_team)
        if source and source[1].name == name:  # the preset may have had another backbone in its day
            config = replace(config, backbone=source[0].config.backbone)
        elif _gives_resnet18_weights(asked, config):
            config = replace(config, backbone=replace(config.backbone, name="resnet18"))
    baseline = name.removeprefix("team-")
    return baseline if asked.no_team and baseline in PRESETS else name, config


def _gives_resnet18_weights(asked: DetectionSettings, config: ModelConfig) -> bool:
    """team-nano's backbone was ResNet-18 in version 0.1, whose users name its weights and not the network."""
    given = asked.architecture.get("backbone") or {}
    if (
        (asked.model or DEFAULT_MODEL) != "team-nano"
        or "name" in given
        or not isinstance(given.get("weights"), str)
    ):
        return False
    if file := replace(config.backbone, weights=given["weights"]).file:
        return "layer4.1.conv2.weight" in read_weights(file).tensors
    return [
        name
        for name in (config.backbone.name, "resnet18")
        if timm.list_pretrained(f"{name}.{given['weights']}")
    ] == ["resnet18"]


def chose_scales(asked: DetectionSettings) -> bool:
    """Whether the user said anything about the teams' scales, which are then not fitted to the data."""
    return bool(_SCALE_KEYS & (merge({"team": asked.team}, asked.architecture)["team"] or {}).keys())


def with_overrides(config: ModelConfig, asked: DetectionSettings) -> ModelConfig:
    if asked.architecture.get("masks") and not hasattr(config, "masks"):
        raise InputError(
            "The paper's models find boxes only. For masks, train team-nano, team-pico or team-small."
        )
    team = override(config.team, asked.team, section="team")
    config = override(config, {"team": to_dict(team)}, asked.architecture, section="architecture")
    return replace(config, team=config.team.off()) if asked.no_team else config


def final_config(
    config: ModelConfig, asked: DetectionSettings, slots: int, size: int | tuple[int, int]
) -> ModelConfig:
    config = replace(with_overrides(config, asked), num_classes=slots)
    team = config.team
    if team.scale == "absolute" and team.cuts is None:  # the default cuts presume the paper's image size
        factor = float(np.min(size)) / Preprocessing().short_side
        team = replace(team, cuts=tuple(cut * factor for cut in team.scale_cuts), sides=team.anchor_sides)
    return replace(config, team=team)


def default_recipe(
    asked: DetectionSettings, config: ModelConfig, facts: DataFacts, device: torch.device
) -> dict[str, Any]:
    """Settings that suit the data, the model, the device and the length of the run."""
    traits, on_cpu = config.recipe(), device.type == "cpu"
    cores = processes.world_size() * _CORES_PER_ACCELERATOR.get(
        device.type, min(torch.get_num_threads(), _USEFUL_THREADS)
    )
    minutes, epochs = asked.train.minutes, asked.train.epochs
    if minutes is None and epochs is None:
        if on_cpu:
            minutes = float(np.clip(round(5 * math.sqrt(facts.images / 200)), 2, 60))
        else:
            epochs = int(np.clip(round(40_000 / facts.images), 12, 200))
    # What the run can spend, in core-seconds. A run of so many epochs is planned as if on cached features.
    budget = (
        60 * minutes * cores
        if minutes
        else (epochs or 0) * facts.images * _CACHED_STEP * (1 if on_cpu else 8)
    )
    height, width = size = _image_size(asked.image_size, facts, budget)
    cost = height * width / _REFERENCE_PIXELS

    length = {"minutes": minutes} if minutes else {"epochs": epochs}
    recipe: dict[str, Any] = {
        "image_size": size,
        "backbone_lr": traits.backbone_lr,
        "classifier_lr": traits.classifier_lr,
    }
    if asked.cached_views:
        recipe["thaw"] = 1.0
    if minutes:  # the last validation has to fit into the time as well
        affordable = max(
            math.ceil(50 / facts.tiles), int(0.08 * budget / (traits.prediction * cost * facts.tiles))
        )
        recipe["validation_images"] = affordable if affordable < facts.validation_images else None
    train = {**traits.train, **length}
    if traits.reuse is None:
        recipe["preference_until"] = _PREFERENCE_UNTIL
        return recipe | {"train": train | {"batch_size": 4 if on_cpu else 8}}
    batch_size = 4 if budget < 3000 else 8 if on_cpu else 16
    if on_cpu:
        batch_size = min(batch_size, _MAX_BATCH_PIXELS // (height * width) * processes.world_size())
    train["batch_size"] = max(batch_size, 2 * processes.world_size())
    affordable_samples = budget / (traits.thawed_step * cost)
    thaws = not asked.cached_views and (not on_cpu or affordable_samples > traits.thaw_samples)
    recipe["thaw"] = (traits.thaw if on_cpu else 0.1) if thaws else 1.0
    if on_cpu and traits.cpu_backbone:
        recipe["architecture"] = {"backbone": dict(traits.cpu_backbone)}
    # The more often a run sees each image, the longer it needs strong augmentation.
    passes = epochs or budget / traits.thawed_step / facts.images
    recipe["augment"] = {"mild": round(float(np.clip(0.75 / passes**0.25, 0.15, 0.75)), 2)}
    if on_cpu and minutes and has_fast_bfloat16():  # a run of so many epochs stays alike on all processors
        train["precision"] = "bfloat16"
    recipe["reuse"] = traits.reuse if on_cpu else 1
    return recipe | {"train": train}


def _image_size(asked: int | tuple[int, int] | None, facts: DataFacts, budget: float) -> tuple[int, int]:
    """A height and width of the data's shape: large enough for its small objects, if the time allows."""
    if isinstance(asked, tuple):
        return asked
    shape = np.array([1 / math.sqrt(facts.aspect), math.sqrt(facts.aspect)])
    if asked is not None:
        sides = np.where(shape == shape.max(), asked, 32 * np.round(asked * shape / shape.max() / 32))
    else:
        growth = max(budget / 600, 0.1) ** 0.25  # 1 for five minutes on two cores
        least, most = min(272 * growth**0.5, 512), min(416 * growth, 960)
        wanted = _SMALL_OBJECT_PIXELS * growth**0.5 / facts.small_scale
        if wanted > most:  # tiny objects are worth fewer steps: go half of the rest of the way, in ratio
            wanted = min(math.sqrt(wanted * most), _FOR_TINY_OBJECTS * most)
        side = min(max(wanted, least), max(facts.side, 128))
        sides = 32 * np.round(side * shape / 32)
    height, width = np.maximum(sides, 32).astype(int).tolist()
    return height, width


def paper_recipe(asked: DetectionSettings, config: ModelConfig) -> dict[str, Any]:
    """The published optimiser and schedule: 12 epochs with the drop after 8, or 50 with it after 40."""
    train = {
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
