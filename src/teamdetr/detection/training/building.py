"""A run's data and model are opened, its plan is made, and the task is built from that."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from teamdetr.console import log, some_of
from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.core.nms import fit_class_iou
from teamdetr.detection.core.windows import windows
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.tiles import cut_samples
from teamdetr.detection.evaluation.scoring import note_cap
from teamdetr.detection.models.base import DataFacts, DetectionModel
from teamdetr.detection.models.presets import PRESETS, build_model
from teamdetr.detection.storage.importers import open_model, transfer_weights
from teamdetr.detection.storage.kinds import resolve
from teamdetr.detection.training import planning
from teamdetr.detection.training.feature_cache import Batches, FeatureCache, FeatureStore, FixedViews
from teamdetr.detection.training.inputs import Inputs
from teamdetr.detection.training.planning import Parent, Plan
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.detection.training.shapes import check_columns, suited_settings, with_shapes
from teamdetr.detection.training.symmetry import suited_flips
from teamdetr.detection.training.task import DetectionTask
from teamdetr.detection.training.training_data import provenance_of, training_data, with_kept_classes
from teamdetr.detection.training.validation import ValidationPass
from teamdetr.detection.training.views import AugmentedImages
from teamdetr.engine.job import Setup
from teamdetr.errors import InputError
from teamdetr.imaging.images import fit_intensity_range
from teamdetr.runtime.devices import autocast_type

_CALIBRATION_VIEWS = 8


def build_task(setup: Setup[DetectionSettings], inputs: Inputs) -> tuple[DetectionTask, DetectionSettings]:
    asked = inputs.recorded_in(setup.settings, setup.resuming)
    needs_parent = not setup.restored or asked.model not in PRESETS
    parent = None
    if asked.weights and needs_parent:
        parent = Parent(*open_model(asked.weights), resolve(asked.weights).name)
    choice = planning.choose_model(asked, parent, on_cpu=setup.device.type == "cpu")
    if choice.name == "team-small" and not (asked.model or parent):
        log.info("This run has time for team-small. For much faster predictions, add --model team-pico.")
    if (asked.keep_classes or asked.earlier_data) and not setup.resuming:
        asked = with_kept_classes(asked, parent)
    dataset, seen = training_data(asked, inputs.dataset, parent, setup.folder if setup.resuming else None)
    learned = choice.config.column_names
    check_columns(dataset, learned)

    train = dataset.splits["train"]
    if not setup.restored:
        asked = planning.inherited(asked, choice, dataset, fit_intensity_range([s.source for s in train]))
    if asked.tile:
        train = cut_samples(train, asked.tile, intensity_range=asked.preprocessing.get("intensity_range"))
    if setup.restored:  # config.yaml holds every choice. A setting that is newer than the run stays neutral.
        plan = planning.plan_of(asked, choice, dataset)
    else:
        facts = _facts(setup, asked, train, dataset.splits["val"])
        facts = replace(facts, of_shapes=suited_settings(train, learned))
        plan = planning.new_plan(asked, setup.overrides, choice, dataset, facts, setup.device)

    info = replace(
        plan.info,
        class_iou=fit_class_iou(with_shapes(sample.objects, learned) for sample in dataset.splits["train"]),
        provenance=provenance_of(parent, dataset, seen, setup.folder),
    )
    if parent and asked.classifiers_only:  # validation lacks the kept classes, so it cannot choose these
        info = replace(info, threshold=parent.info.threshold, iou=parent.info.iou)
    return _build(replace(plan, info=info), dataset, train, parent, setup, inputs), plan.settings


def _facts(
    setup: Setup[DetectionSettings], asked: DetectionSettings, train: Sequence[Sample], val: Sequence[Sample]
) -> DataFacts:
    facts = DataFacts.of([sample.objects for sample in train], len(val))
    if asked.tile:
        facts = replace(facts, tiles=fmean(len(windows((s.width, s.height), asked.tile)) for s in val))
    if asked.recipe == "default" and not {"mirror", "flip"} <= setup.overrides.get("augment", {}).keys():
        facts = replace(facts, flips=suited_flips(train))
    return facts


def _build(
    plan: Plan,
    dataset: Dataset,
    train: Sequence[Sample],
    parent: Parent | None,
    setup: Setup[DetectionSettings],
    inputs: Inputs,
) -> DetectionTask:
    """``train`` holds the dataset's training images, or their tiles."""
    settings = plan.settings
    info = plan.info
    seed = settings.train.seed
    device = setup.device
    group_size = settings.train.batch_size if settings.group_by_aspect else 1
    view_seed = 0 if settings.cached_views else seed  # so that runs of all seeds share their stored features
    views = AugmentedImages(
        train, dataset.classes, info, settings.augment, view_seed, group_size, inputs.transform
    )
    model = build_model(plan.config)
    if not setup.restored:
        _initialise(model, info, parent, views)
        model.count_examples(_images_by_slot(dataset, info))
    if inputs.adapt:
        model = inputs.adapt(model)
    _advise(model, info, train)

    val = _at_most(dataset.splits["val"], settings.validation_images, seed)
    if len(val) < len(dataset.splits["val"]):
        log.info(f"To save time, validation uses {len(val)} of its images (the setting validation_images).")
    note_cap(val)
    dtype = autocast_type(settings.train.precision, device)
    store = FeatureStore(model, dtype) if settings.cached_views else None
    batches = _batches(model, views, store, info, settings, device)
    validation = preference = ValidationPass(val, info, device, store)
    if settings.train.minutes and settings.thaw == 1 and not setup.restored:
        validation.store_features(model)
    if settings.preference_split == "train" and plan.config.team.preference:
        watched = _at_most(dataset.splits["train"], len(val), view_seed)
        preference = ValidationPass(watched, info, device, store)
    return DetectionTask(
        model,
        info,
        settings,
        dataset=dataset,
        batches=batches,
        validation=validation,
        preference=preference,
        device=device,
    )


def _initialise(
    model: DetectionModel, info: ModelInfo, parent: Parent | None, views: AugmentedImages
) -> None:
    if not (parent and transfer_weights(parent.model, parent.info, model, info.classes).has_backbone):
        model.load_pretrained()
    model.calibrate(views.batch(range(_CALIBRATION_VIEWS)).pixels)
    if parent:  # again, so that what the parent has wins over both
        transfer = transfer_weights(parent.model, parent.info, model, info.classes)
        log.info(str(transfer))
        if transfer.dropped_classes:
            log.warning(
                f"The new model will no longer find {some_of(transfer.dropped_classes)}, which the data "
                "lacks. To add classes to the model, start again with --keep-classes."
            )


def _images_by_slot(dataset: Dataset, info: ModelInfo) -> torch.Tensor:
    held = (set(sample.objects.labels.tolist()) for sample in dataset.splits["train"])
    counts = Counter(dataset.classes[label] for labels in held for label in labels)
    return torch.tensor([counts[name] if name else 0 for name in info.classes])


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
    in_loader = model.has_constant_features and device.type == "cpu" and torch.get_num_threads() > 1
    return Batches(views, cache, in_loader)


def _at_most(samples: Sequence[Sample], count: int | None, seed: int) -> Sequence[Sample]:
    if count is None or count >= len(samples):
        return samples
    return [samples[index] for index in sorted(np.random.default_rng(seed).permutation(len(samples))[:count])]


def _advise(model: DetectionModel, info: ModelInfo, train: Sequence[Sample]) -> None:
    config = model.config
    size = info.preprocessing.size
    seen = f"{size[1]} × {size[0]}" if size else f"short side {info.preprocessing.short_side}"
    teams = f" in teams of {', '.join(map(str, model.teams.sizes))}" if model.teams.cuts else ""
    log.info(f"{info.name}: {config.num_queries} queries{teams}; images at {seen}.")
    if crowded := sum(len(sample.objects) > config.num_queries for sample in train):
        most = max(len(sample.objects) for sample in train)
        log.warning(
            f"{crowded} training images have more objects (up to {most}) than the model has queries, "
            "and a query finds one object. Raise --set architecture.num_queries, or use --tile."
        )
    elif model.has_proposals or config.team.overflow_cost is not None:
        return
    elif overfull := sum(_fills_a_team(model, info, s) for s in train):
        log.warning(
            f"{overfull} training images have more objects of one scale than its team has queries; the rest "
            "go unmatched ('surplus' in metrics.jsonl). Raise architecture.num_queries, or set "
            "team.overflow_cost."
        )


def _fills_a_team(model: DetectionModel, info: ModelInfo, sample: Sample) -> bool:
    sizes = model.teams.sizes
    if len(sample.objects) <= min(sizes):
        return False
    boxes = to_cxcywh(torch.from_numpy(sample.objects.box_shares))
    teams = model.teams.of_objects(boxes, info.preprocessing.size_for(sample.height, sample.width))
    return bool((teams.bincount(minlength=len(sizes)) > torch.tensor(sizes)).any())
