"""From a user's settings to a task that the engine can run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from teamdetr.console import log
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, save_split, with_validation
from teamdetr.detection.data.summary import short_summary, short_warnings
from teamdetr.detection.importers import open_model, transfer_weights
from teamdetr.detection.model_info import ModelInfo, Preprocessing
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.nano import Nano
from teamdetr.detection.models.presets import PRESETS, build_model, preset
from teamdetr.detection.scoring import note_cap, run_folder_of
from teamdetr.detection.training.recipes import DataFacts, default_recipe, fit_model, paper_recipe
from teamdetr.detection.training.settings import DEFAULT_MODEL, DetectionSettings
from teamdetr.detection.training.task import DetectionTask
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.detection.training.views import Views
from teamdetr.engine.launch import Setup
from teamdetr.errors import InputError
from teamdetr.settings import merge, override, to_dict

_Source = tuple[DetectionModel, ModelInfo]
_MAX_SLOTS_BY_ID = 1000
_CALIBRATION_VIEWS = 8
_SCALE_KEYS = {"scale", "cuts", "shares", "sides"}


def build_task(setup: Setup[DetectionSettings]) -> tuple[DetectionTask, DetectionSettings]:
    asked = setup.settings
    needs_source = not getattr(setup, "restored", False) or asked.model not in PRESETS
    source = open_model(asked.weights) if asked.weights and needs_source else None
    name, config = _starting_config(asked, source)
    _with_overrides(config, asked)  # a wrong setting is refused before the data is read
    dataset = _read(setup)
    train, val = dataset.splits["train"], dataset.splits["val"]

    if asked.recipe == "paper":
        recipe = paper_recipe(asked, config)
    else:
        facts = DataFacts.of(train, len(val))
        config = fit_model(config, facts, fit_scales=not _SCALE_KEYS & _team_overrides(asked).keys())
        recipe = default_recipe(
            replace(asked, image_size=_inherited_size(asked, source, dataset)), config, facts, setup.device
        )
    settings = override(asked, recipe, setup.overrides)
    if asked.recipe == "default":  # the user's one number has become a height and a width
        settings = replace(settings, image_size=recipe["image_size"])
    info = _describe(name, dataset, settings)
    config = replace(_with_overrides(config, asked), num_classes=len(info.classes))
    architecture = to_dict(config)
    settings = replace(settings, model=name, team=architecture.pop("team"), architecture=architecture)

    views = Views(train, dataset.classes, info, settings.augment, settings.train.seed)
    model = build_model(config)
    if not getattr(setup, "restored", False):
        _initialise(model, info, source, views)
    _advise(model, info, train, settings)

    val = _at_most(val, settings.validation_images, settings.train.seed)
    if len(val) < len(dataset.splits["val"]):
        log.info(f"To save time, validation uses {len(val)} of its images (the setting validation_images).")
    note_cap(val)
    validation = preference = ValidationPass(val, info, setup.device)
    if settings.preference_split == "train" and config.team.preference:
        preference = ValidationPass(_at_most(train, len(val), settings.train.seed), info, setup.device)
    if setup.is_first and not setup.resuming:
        save_split(dataset, setup.folder)
    task = DetectionTask(model, info, settings, views=views, validation=validation, preference=preference)
    return task, settings


def _starting_config(asked: DetectionSettings, source: _Source | None) -> tuple[str, Any]:
    if source and (asked.model is None or (asked.model == source[1].name and asked.model not in PRESETS)):
        return source[1].name, source[0].config
    name = asked.model or DEFAULT_MODEL
    config = preset(name, team=not asked.no_team)
    return name.removeprefix("team-") if asked.no_team and name.removeprefix(
        "team-"
    ) in PRESETS else name, config


def _team_overrides(asked: DetectionSettings) -> dict[str, Any]:
    return merge({"team": asked.team}, asked.architecture)["team"] or {}


def _with_overrides(config: Any, asked: DetectionSettings) -> Any:
    team = override(config.team, asked.team, section="team")
    config = override(config, {"team": to_dict(team)}, asked.architecture, section="architecture")
    return replace(config, team=config.team.off()) if asked.no_team else config


def _read(setup: Setup[DetectionSettings]) -> Dataset:
    asked = setup.settings
    assert asked.data is not None
    dataset = read_dataset(asked.data)
    log.info(short_summary(dataset))
    for warning in short_warnings(dataset):
        log.warning(warning)
    # A run that carries on from another must not validate on what that one trained on.
    if earlier := setup.folder if setup.resuming else asked.weights and run_folder_of(Path(asked.weights)):
        dataset = honour_split(dataset, earlier)
    dataset = with_validation(dataset, asked.train.seed)
    if not any(len(sample.labels) for sample in dataset.splits["train"]):
        raise InputError(
            f"{dataset.path}: the training images have no objects, so there is nothing to learn."
        )
    if not any(len(sample.labels) for sample in dataset.splits["val"]):
        log.warning("The validation images have no objects, so AP cannot be measured during training.")
    return dataset


def _inherited_size(
    asked: DetectionSettings, source: _Source | None, dataset: Dataset
) -> int | tuple[int, int] | None:
    """A model that carries on with the same classes keeps the image size that it knows."""
    if asked.image_size is None and source and source[1].classes == dataset.classes:
        return source[1].preprocessing.size
    return asked.image_size


def _describe(name: str, dataset: Dataset, settings: DetectionSettings) -> ModelInfo:
    ids, size = dataset.category_ids, settings.image_size
    if isinstance(size, tuple):
        preprocessing = Preprocessing(mode="stretch", size=size)
        return ModelInfo(name=name, classes=dataset.classes, category_ids=ids, preprocessing=preprocessing)
    assert size is not None
    paper = Preprocessing()
    preprocessing = Preprocessing(short_side=size, cap=round(size * paper.cap / paper.short_side))
    # In the paper, a class's slot is its category id: COCO's 80 classes take 91 slots.
    by_id = (
        dataset.format == "coco"
        and len(set(ids)) == len(ids)
        and 0 <= min(ids) <= max(ids) < _MAX_SLOTS_BY_ID
    )
    slots: Sequence[int] = range(max(ids) + 1) if by_id else ids
    names = dict(zip(ids, dataset.classes, strict=True))
    return ModelInfo(
        name=name,
        classes=tuple(names.get(slot) for slot in slots) if by_id else dataset.classes,
        category_ids=tuple(slot if slot in names else None for slot in slots),
        preprocessing=preprocessing,
    )


def _initialise(model: DetectionModel, info: ModelInfo, source: _Source | None, views: Views) -> None:
    if not (source and transfer_weights(*source, model, info.classes).has_backbone):
        model.backbone.load_pretrained()
    if isinstance(model, Nano):
        model.calibrate(views.batch(range(_CALIBRATION_VIEWS)).pixels)
    if source:  # again, so that what the source has wins over both
        log.info(str(transfer_weights(*source, model, info.classes)))


def _advise(
    model: DetectionModel, info: ModelInfo, train: Sequence[Sample], settings: DetectionSettings
) -> None:
    config, size = model.config, info.preprocessing.size
    seen = f"{size[1]} × {size[0]}" if size else f"short side {info.preprocessing.short_side}"
    teams = f" in teams of {', '.join(map(str, model.teams.sizes))}" if model.teams.cuts else ""
    log.info(f"{info.name}: {config.num_queries} queries{teams}; images at {seen}.")
    if crowded := sum(len(sample.labels) > config.num_queries for sample in train):
        most = max(len(sample.labels) for sample in train)
        log.warning(
            f"{crowded} training images have more objects (up to {most}) than the model has queries, "
            "and a query finds one object. Raise --set architecture.num_queries, or use --tile."
        )


def _at_most(samples: Sequence[Sample], count: int | None, seed: int) -> Sequence[Sample]:
    if count is None or count >= len(samples):
        return samples
    return [samples[index] for index in sorted(np.random.default_rng(seed).permutation(len(samples))[:count])]
