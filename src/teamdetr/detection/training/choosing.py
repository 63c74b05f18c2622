"""Which model a run trains: a preset or another model's config, with the user's changes."""

from dataclasses import replace
from typing import Any

from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.models.base import DetectionModel
from teamdetr.detection.models.presets import PRESETS, preset
from teamdetr.detection.training.settings import DEFAULT_MODEL, DetectionSettings
from teamdetr.settings import merge, override, to_dict

Source = tuple[DetectionModel, ModelInfo]  # the model that ``weights`` names

_MAX_SLOTS_BY_ID = 1000
_SCALE_KEYS = {"scale", "cuts", "shares", "sides"}


def starting_config(asked: DetectionSettings, source: Source | None) -> tuple[str, Any]:
    """The model's name and its config, before any fitting or override."""
    if source and (asked.model is None or (asked.model == source[1].name and asked.model not in PRESETS)):
        name, config = source[1].name, source[0].config
    else:
        name = asked.model or DEFAULT_MODEL
        config = preset(name, team=not asked.no_team)
    baseline = name.removeprefix("team-")
    return baseline if asked.no_team and baseline in PRESETS else name, config


def chose_scales(asked: DetectionSettings) -> bool:
    """Whether the user said anything about the teams' scales, which are then not fitted to the data."""
    return bool(_SCALE_KEYS & (merge({"team": asked.team}, asked.architecture)["team"] or {}).keys())


def with_overrides(config: Any, asked: DetectionSettings) -> Any:
    team = override(config.team, asked.team, section="team")
    config = override(config, {"team": to_dict(team)}, asked.architecture, section="architecture")
    return replace(config, team=config.team.off()) if asked.no_team else config


def final_config(config: Any, asked: DetectionSettings, info: ModelInfo) -> Any:
    config = replace(with_overrides(config, asked), num_classes=len(info.classes))
    team, seen = config.team, info.preprocessing
    if team.scale == "absolute" and team.cuts is None:  # the default cuts presume the paper's image size
        factor = min(seen.size or (seen.short_side,)) / Preprocessing().short_side
        team = replace(team, cuts=tuple(cut * factor for cut in team.scale_cuts), sides=team.anchor_sides)
    return replace(config, team=team)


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
