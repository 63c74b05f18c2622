"""What a user should know of a planned run before it starts."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from teamdetr.console import log
from teamdetr.detection.core.boxes import to_cxcywh
from teamdetr.detection.core.model_info import ModelInfo
from teamdetr.detection.data.dataset import Dataset, Sample
from teamdetr.detection.data.summary import check_masks, short_warnings
from teamdetr.detection.models.base import DetectionModel
from teamdetr.errors import InputError


def require_masks(dataset: Dataset) -> None:
    sound, warnings = check_masks(dataset)
    for warning in short_warnings(replace(dataset, warnings=tuple(warnings))):
        log.warning(warning)
    if not sound["train"]:
        raise InputError(
            f"{dataset.path}: the training images have boxes but no masks. To outline each box, run: "
            f"teamdetr data convert {dataset.path} --masks --format coco --out NEW-FOLDER"
        )


def advise(model: DetectionModel, info: ModelInfo, train: Sequence[Sample]) -> None:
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
