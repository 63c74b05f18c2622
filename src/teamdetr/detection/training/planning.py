"""From the user's settings and the data's facts to all of a run's settings. No file is read here."""

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import torch

from teamdetr.console import some_of
from teamdetr.detection.core.columns import COLUMNS, layouts_of, shape_columns
from teamdetr.detection.core.model_info import ModelInfo, Preprocessing
from teamdetr.detection.data.dataset import Dataset
from teamdetr.detection.models.base import DataFacts, DetectionModel, ModelConfig
from teamdetr.detection.models.nano.config import NanoConfig
from teamdetr.detection.models.presets import PRESETS, preset
from teamdetr.detection.training.recipes import default_recipe, paper_recipe
from teamdetr.detection.training.settings import DetectionSettings
from teamdetr.errors import InputError
from teamdetr.settings import Overrides, flatten, merge, override, to_dict

_SCALE_KEYS = {"scale", "cuts", "shares", "sides"}
_MAX_SLOTS_BY_ID = 1000
_MINUTES_FOR_SMALL = 30  # on a CPU
# With these and ``classifiers_only``, nothing changes that the earlier classes depend on.
_CLASSIFIERS_ONLY = {"thaw": 1.0, "preference_until": 0.0, "train": {"weight_decay": 0.0}}


@dataclass(frozen=True)
class Parent:
    """The model that ``weights`` names."""

    model: DetectionModel
    info: ModelInfo
    name: str  # short, with no path


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The model that the user asked for, before anything is fitted to the data."""

    name: str
    base: ModelConfig  # the preset's, or the parent's
    config: ModelConfig  # with the user's settings over it
    parent: Parent | None

    def carries_on(self, asked: DetectionSettings, dataset: Dataset) -> bool:
        """Whether it goes on with its parent's work, and so keeps what that has got used to."""
        if self.parent is None:
            return False
        return asked.classifiers_only or set(self.parent.info.classes) == set(dataset.classes)


@dataclass(frozen=True, kw_only=True)
class Plan:
    settings: DetectionSettings  # as config.yaml holds them
    config: ModelConfig
    info: ModelInfo


def default_model(asked: DetectionSettings, on_cpu: bool) -> str:
    """For boxes, the largest model that has the time, if the settings leave it its pretrained weights."""
    if asked.recipe == "paper":
        return "team-nano"
    has_time = not on_cpu or (asked.train.minutes or 0) >= _MINUTES_FOR_SMALL
    for name in ("team-small", "team-pico") if has_time else ("team-pico",):
        config = with_overrides(preset(name), asked)
        assert isinstance(config, NanoConfig)
        if config.head_file and not config.column_names:
            return name
    return "team-nano"


def choose_model(asked: DetectionSettings, parent: Parent | None, on_cpu: bool = True) -> Choice:
    """A wrong setting is refused here, before the data is read."""
    if parent and (asked.model is None or (asked.model == parent.info.name and asked.model not in PRESETS)):
        name = parent.info.name
        base = parent.model.config
    else:
        name = asked.model or default_model(asked, on_cpu)
        base = preset(name, team=not asked.no_team)
        if parent and parent.info.name == name:  # the preset may have had another shape in its day
            earlier = vars(parent.model.config)
            base = replace(base, **{key: earlier[key] for key in ("backbone", "width", "decoder_layers")})
    if asked.no_team and name.removeprefix("team-") in PRESETS:
        name = name.removeprefix("team-")
    return Choice(name=name, base=base, config=with_overrides(base, asked), parent=parent)


def with_overrides(config: ModelConfig, asked: DetectionSettings) -> ModelConfig:
    plurals = {"masks": "masks"} | {name: column.plural for name, column in shape_columns().items()}
    for name, plural in plurals.items():
        if asked.architecture.get(name) and not hasattr(config, name):
            raise InputError(
                f"The paper's models find boxes only. For {plural}, train team-nano, team-pico or team-small."
            )
    for key in asked.architecture.keys() - {field.name for field in fields(config)}:
        if owners := [name for name, other in PRESETS.items() if key in vars(other)]:
            raise InputError(
                f"'architecture.{key}' is a setting of other models: {some_of(owners, 3)}. Choose one with "
                "--model, or leave it out."
            )
    team = override(config.team, asked.team, section="team")
    config = override(config, {"team": to_dict(team)}, asked.architecture, section="architecture")
    return replace(config, team=config.team.off()) if asked.no_team else config


def inherited(
    asked: DetectionSettings, choice: Choice, dataset: Dataset, intensity_range: tuple[float, float] | None
) -> DetectionSettings:
    """With how the images are to be seen: as the backbone saw them when it was last trained."""
    parent = choice.parent
    known: Any = choice.config.backbone
    if parent and parent.model.config.backbone.name == known.name:
        known = parent.info.preprocessing
    if parent and (choice.carries_on(asked, dataset) or set(parent.info.classes) <= set(dataset.classes)):
        seen = parent.info.preprocessing
        size = asked.image_size or (seen.size if asked.recipe == "default" else None)
        asked = replace(asked, image_size=size, tile=seen.tile if asked.tile is None else asked.tile)
        intensity_range = seen.intensity_range or intensity_range
    elif parent:
        intensity_range = intensity_range or parent.info.preprocessing.intensity_range
    preprocessing = to_dict({"mean": known.mean, "std": known.std, "intensity_range": intensity_range})
    return replace(asked, preprocessing=preprocessing | asked.preprocessing)


def new_plan(
    asked: DetectionSettings,
    overrides: Overrides,
    choice: Choice,
    dataset: Dataset,
    facts: DataFacts,
    device: torch.device,
) -> Plan:
    """``overrides`` are what the user set. They win over the recipe."""
    if asked.recipe == "paper":
        settings = override(asked, paper_recipe(asked, choice.config), overrides)
        return plan_of(replace(settings, preprocessing=asked.preprocessing), choice, dataset)
    is_parents = choice.parent is not None and choice.base is choice.parent.model.config
    if not (is_parents and choice.carries_on(asked, dataset)):
        choice = replace(choice, base=choice.base.fitted(facts, fit_scales=not _chose_scales(asked)))
    recipe = default_recipe(asked, choice.config, facts, device, flatten(overrides))
    settings = override(asked, recipe, _CLASSIFIERS_ONLY if asked.classifiers_only else {}, overrides)
    # The user's one number has become a height and a width.
    settings = replace(settings, image_size=recipe["image_size"], preprocessing=asked.preprocessing)
    return plan_of(settings, choice, dataset)


def plan_of(settings: DetectionSettings, choice: Choice, dataset: Dataset) -> Plan:
    """For settings that hold every choice already, as those of a resumed run do."""
    assert settings.image_size is not None
    info = describe(choice.name, dataset, settings.image_size, settings.tile or None)
    config = replace(with_overrides(choice.base, settings), num_classes=len(info.classes))
    team = config.team
    if team.scale == "absolute" and team.cuts is None:  # the default cuts presume the paper's image size
        factor = float(np.min(settings.image_size)) / Preprocessing().short_side
        team = replace(team, cuts=tuple(cut * factor for cut in team.scale_cuts), sides=team.anchor_sides)
        config = replace(config, team=team)
    preprocessing = override(info.preprocessing, settings.preprocessing, section="preprocessing")
    layouts = layouts_of(sample.objects.columns for sample in dataset.samples)
    layouts = {name: layout for name, layout in layouts.items() if name in config.column_names}
    for name, layout in layouts.items():
        config = replace(config, **COLUMNS[name].head_settings(layout))
    info = replace(info, preprocessing=preprocessing, columns=config.column_names, layouts=layouts)
    architecture = to_dict(config)
    settings = replace(settings, model=choice.name, team=architecture.pop("team"), architecture=architecture)
    return Plan(settings=settings, config=config, info=info)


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


def _chose_scales(asked: DetectionSettings) -> bool:
    """Whether the user said anything about the teams' scales, which are then not fitted to the data."""
    return bool(_SCALE_KEYS & (merge({"team": asked.team}, asked.architecture)["team"] or {}).keys())
