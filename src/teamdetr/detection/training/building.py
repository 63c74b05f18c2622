"""From a user's settings to a task that the engine can run."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch

from teamdetr.console import log
from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.core.windows import windows
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.reading import read_dataset
from teamdetr.detection.data.splits import honour_split, save_split, with_validation
from teamdetr.detection.data.summary import check_masks, short_summary, short_warnings
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.evaluation.scoring import note_cap
from teamdetr.detection.models.base import DataFacts, DetectionModel, ModelConfig
from teamdetr.detection.models.presets import PRESETS, build_model
from teamdetr.detection.storage.importers import open_model, transfer_weights
from teamdetr.detection.storage.runs import run_folder_of
from teamdetr.detection.training import recipes
from teamdetr.detection.training.feature_cache import (
    Batches,
    FeatureCache,
    FeatureStore,
    FixedViews,
)
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.detection.training.symmetry import suited_flips
from teamdetr.detection.training.task import DetectionTask
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.detection.training.views import AugmentedImages
from teamdetr.engine.launch import Setup
from teamdetr.errors import InputError
from teamdetr.runtime.devices import autocast_type
from teamdetr.settings import override, to_dict

_CALIBRATION_VIEWS = 8
_MAX_SLOTS_BY_ID = 1000


def build_task(setup: Setup[DetectionSettings]) -> tuple[DetectionTask, DetectionSettings]:
    asked = setup.settings
    needs_source = not setup.restored or asked.model not in PRESETS
    source = open_model(asked.weights) if asked.weights and needs_source else None
    name, config = recipes.starting_config(asked, source)
    recipes.with_overrides(config, asked)  # a wrong setting is refused before the data is read
    dataset = _read(setup)
    train, val = dataset.splits["train"], dataset.splits["val"]
    if source and source[1].classes == dataset.classes:
        asked = _carrying_on(asked, source[1].preprocessing)
    if "masks" in recipes.with_overrides(config, asked).column_names:
        _check_masks(dataset)
    preprocessing = _preprocessing(asked, recipes.with_overrides(config, asked), source, setup.restored)
    whole_images = train
    if asked.tile:
        train = cut_samples(train, asked.tile, decoding=preprocessing.get("decoding", 1))

    if setup.restored:  # config.yaml holds every choice. A setting that is newer than the run stays neutral.
        recipe: dict[str, Any] = {"image_size": asked.image_size}
    elif asked.recipe == "paper":
        recipe = recipes.paper_recipe(asked, config)
    else:
        facts = DataFacts.of([sample.objects for sample in train], len(val))
        if asked.tile:
            facts = replace(facts, tiles=fmean(len(windows((s.width, s.height), asked.tile)) for s in val))
        if not (source and source[0].config is config and source[1].classes == dataset.classes):
            config = config.fitted(facts, fit_scales=not recipes.chose_scales(asked))
        recipe = recipes.default_recipe(asked, recipes.with_overrides(config, asked), facts, setup.device)
        if not {"mirror", "flip"} <= setup.overrides.get("augment", {}).keys():
            recipe["augment"] = recipe.get("augment", {}) | suited_flips(train)
    settings = replace(override(asked, recipe, setup.overrides), preprocessing=preprocessing)
    if asked.recipe == "default":  # the user's one number has become a height and a width
        settings = replace(settings, image_size=recipe["image_size"])
    assert settings.image_size is not None
    info = describe(name, dataset, settings.image_size, settings.tile or None)
    config = recipes.final_config(config, settings, len(info.classes), settings.image_size)
    seen = override(info.preprocessing, preprocessing, section="preprocessing")
    info = replace(info, preprocessing=seen, masks="masks" in config.column_names)
    architecture = to_dict(config)
    settings = replace(settings, model=name, team=architecture.pop("team"), architecture=architecture)

    group_size = settings.train.batch_size if settings.group_by_aspect else 1
    view_seed = 0 if settings.cached_views else settings.train.seed  # so that runs share their features
    views = AugmentedImages(train, dataset.classes, info, settings.augment, view_seed, group_size)
    model = build_model(config)
    if not setup.restored:
        _initialise(model, info, source, views)
    _advise(model, info, train, settings)

    if len(val) > (settings.validation_images or len(val)):
        val = _at_most(val, settings.validation_images, settings.train.seed)
        log.info(f"To save time, validation uses {len(val)} of its images (the setting validation_images).")
    note_cap(val)
    dtype = autocast_type(settings.train.precision, setup.device)
    store = FeatureStore(model, dtype) if settings.cached_views else None
    batches = _batches(model, views, store, info, settings, setup.device)
    validation = preference = ValidationPass(val, info, setup.device, store)
    if settings.train.minutes and settings.thaw == 1 and not setup.restored:
        validation.store_features(model)
    if settings.preference_split == "train" and config.team.preference:
        seed = 0 if store else settings.train.seed  # so that runs of all seeds share the stored features
        preference = ValidationPass(_at_most(whole_images, len(val), seed), info, setup.device, store)
    if setup.is_first and not setup.resuming:
        save_split(dataset, setup.folder)
    task = DetectionTask(
        model,
        info,
        settings,
        dataset=dataset,
        batches=batches,
        validation=validation,
        preference=preference,
        device=setup.device,
    )
    return task, settings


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
    if not any(len(sample.objects) for sample in dataset.splits["train"]):
        raise InputError(
            f"{dataset.path}: the training images have no objects, so there is nothing to learn."
        )
    if not any(len(sample.objects) for sample in dataset.splits["val"]):
        log.warning("The validation images have no objects, so AP cannot be measured during training.")
    return dataset


def _carrying_on(asked: DetectionSettings, known: Preprocessing) -> DetectionSettings:
    """A model that carries on with the same classes keeps the image size and the tiles that it knows."""
    size = asked.image_size or (known.size if asked.recipe == "default" else None)
    return replace(asked, image_size=size, tile=known.tile if asked.tile is None else asked.tile)


def _check_masks(dataset: Dataset) -> None:
    sound, warnings = check_masks(dataset)
    for warning in short_warnings(replace(dataset, warnings=tuple(warnings))):
        log.warning(warning)
    if not sound["train"]:
        raise InputError(
            f"{dataset.path}: the training images have boxes but no masks. To outline each box, run: "
            f"teamdetr data convert {dataset.path} --masks --format coco --out NEW-FOLDER"
        )


def _preprocessing(
    asked: DetectionSettings, config: ModelConfig, source: recipes.Source | None, restored: bool
) -> dict[str, Any]:
    """A backbone sees images as it did when it was last trained."""
    if restored:
        return asked.preprocessing
    known: Any = config.backbone
    if source and source[0].config.backbone.name == config.backbone.name:
        known = source[1].preprocessing
    return {"mean": list(known.mean), "std": list(known.std), "decoding": 2} | asked.preprocessing


def _initialise(
    model: DetectionModel, info: ModelInfo, source: recipes.Source | None, views: AugmentedImages
) -> None:
    if not (source and transfer_weights(*source, model, info.classes).has_backbone):
        model.load_pretrained()
    model.calibrate(views.batch(range(_CALIBRATION_VIEWS)).pixels)
    if source:  # again, so that what the source has wins over both
        log.info(str(transfer_weights(*source, model, info.classes)))


def describe(name: str, dataset: Dataset, size: int | tuple[int, int], tile: int | None = None) -> ModelInfo:
    """``size`` is a height and a width or, in the paper's recipe, a short side."""
    ids = dataset.category_ids
    if isinstance(size, tuple):
        preprocessing = Preprocessing(mode="stretch", size=size, tile=tile)
        return ModelInfo(name=name, classes=dataset.classes, category_ids=ids, preprocessing=preprocessing)
    paper = Preprocessing()
    preprocessing = Preprocessing(short_side=size, cap=round(size * paper.cap / paper.short_side), tile=tile)
    names = dict(zip(ids, dataset.classes, strict=True))
    if dataset.format != "coco" or len(names) < len(ids) or not 0 <= min(ids) <= max(ids) < _MAX_SLOTS_BY_ID:
        return ModelInfo(name=name, classes=dataset.classes, category_ids=ids, preprocessing=preprocessing)
    slots = range(max(ids) + 1)  # in the paper a class's slot is its category id: COCO's 80 take 91
    return ModelInfo(
        name=name,
        classes=tuple(names.get(slot) for slot in slots),
        category_ids=tuple(slot if slot in names else None for slot in slots),
        preprocessing=preprocessing,
    )


def _batches(
    model: DetectionModel,
    views: AugmentedImages,
    store: FeatureStore | None,
    info: ModelInfo,
    settings: DetectionSettings,
    device: torch.device,
) -> Batches:
    size = info.preprocessing.size
    cache: FeatureCache | FixedViews | None = None
    if store and settings.cached_views:
        if not (model.has_constant_features and size and settings.thaw == 1):
            raise InputError(
                "cached_views needs the default recipe, thaw=1 and frozen norms; and for the paper's models, "
                "architecture.frozen_encoder=true."
            )
        cache = FixedViews(store, views, settings.cached_views, 2 * model.feature_count(*size), device)
    elif model.has_features and size and settings.reuse > 1:
        dtype = autocast_type(settings.train.precision, device)
        cache = FeatureCache(model, views, size, settings.train.batch_size, settings.reuse, dtype=dtype)
    # Batch norms that train would be changed by the loader, at times that no resumed run could repeat.
    return Batches(
        views, cache, model.has_constant_features and device.type == "cpu" and torch.get_num_threads() > 1
    )


def _advise(
    model: DetectionModel, info: ModelInfo, train: Sequence[Sample], settings: DetectionSettings
) -> None:
    config, size = model.config, info.preprocessing.size
    seen = f"{size[1]} × {size[0]}" if size else f"short side {info.preprocessing.short_side}"
    teams = f" in teams of {', '.join(map(str, model.teams.sizes))}" if model.teams.cuts else ""
    log.info(f"{info.name}: {config.num_queries} queries{teams}; images at {seen}.")
    if crowded := sum(len(sample.objects) > config.num_queries for sample in train):
        most = max(len(sample.objects) for sample in train)
        log.warning(
            f"{crowded} training images have more objects (up to {most}) than the model has queries, "
            "and a query finds one object. Raise --set architecture.num_queries, or use --tile."
        )
    elif not model.has_proposals and (overfull := sum(_fills_a_team(model, info, s) for s in train)):
        log.warning(
            f"{overfull} training images have more objects of one scale than its team has queries; the rest "
            "go unmatched ('surplus' in metrics.jsonl). Raise architecture.num_queries or change team.shares."
        )


def _fills_a_team(model: DetectionModel, info: ModelInfo, sample: Sample) -> bool:
    sizes = model.teams.sizes
    if len(sample.objects) <= min(sizes):
        return False
    boxes = to_cxcywh(torch.from_numpy(sample.objects.box_shares))
    teams = model.teams.of_objects(boxes, info.preprocessing.size_for(sample.height, sample.width))
    return bool((teams.bincount(minlength=len(sizes)) > torch.tensor(sizes)).any())


def _at_most(samples: Sequence[Sample], count: int | None, seed: int) -> Sequence[Sample]:
    if count is None or count >= len(samples):
        return samples
    return [samples[index] for index in sorted(np.random.default_rng(seed).permutation(len(samples))[:count])]
