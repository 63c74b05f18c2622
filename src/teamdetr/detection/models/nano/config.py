"""The settings of the compact detectors. ``presets`` gives each its backbone."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.models.backbones import dinov2
from teamdetr.detection.models.backbones.backbone import DETAIL, PICO_BACKBONE, Backbone, BackboneConfig
from teamdetr.detection.models.base import DataFacts, ModelConfig, Recipe
from teamdetr.detection.teams import TeamConfig
from teamdetr.errors import InputError, suggest
from teamdetr.pretrained.weights import read_weights

_HEADS = Path(__file__).with_name("heads")
_TRAIN = {"optimizer": "muon", "lr": 7e-3, "weight_decay": 0.05, "betas": (0.9, 0.99), "clip": 1.0}
_TRAIN |= {"warmup": 0.04, "decay": "linear", "decay_start": 0.4, "average": 0.08}
_CPU_BACKBONE = {"frozen_stride": 8, "frozen_depthwise": True}
# For a pretrained head, whose classifiers have the most to learn, and then what differs by its backbone.
_FINE_TUNING: dict[str, Any] = {
    "classifier_lr": 4.0,
    "train": _TRAIN | {"lr": 2.5e-3},
    "thaw_samples": 300,
    "thaw": 0.15,
    "cpu_backbone": _CPU_BACKBONE,
}
_OF_PICO: dict[str, Any] = {
    "backbone_lr": 0.08,
    "classifier_lr": 10.0,
    "train": _TRAIN | {"lr": 1e-3},
    "least_side": 340,
    "augment": {"degrade": 0.25, "shrink": 0.3},
}
_OF_SMALL = _OF_PICO | {
    "prediction": 0.15,
    "thawed_step": 0.3,
    "backbone_lr": 0.06,
    "least_side": 288,
    "thaw": 0.03,
    "reuse": 2,
    "cpu_backbone": _CPU_BACKBONE | {"frozen_blocks": 8},
}
_BY_BACKBONE: dict[str, dict[str, Any]] = {
    "efficientnet_b0": {"backbone_lr": 0.15},
    PICO_BACKBONE.name: _OF_PICO,
    dinov2.SMALL_BACKBONE.name: _OF_SMALL,
}


def head_of(backbone: BackboneConfig) -> Path:
    """Where the package would keep the pretrained head for this backbone."""
    weights = backbone.hub_name.partition(".")[2].replace("/", "--")
    return _HEADS / f"{backbone.name}.{weights}.safetensors"


def pico_weights(prefix: str) -> dict[str, torch.Tensor]:
    """The part of the pretrained team-pico whose keys start so, without that start."""
    stored = read_weights(head_of(PICO_BACKBONE)).tensors
    return {key.removeprefix(prefix): tensor for key, tensor in stored.items() if key.startswith(prefix)}


@dataclass(frozen=True, kw_only=True)
class NanoConfig(ModelConfig):
    """The shape of a compact detector. Each field is explained beside it, and in docs/team-nano.md."""

    num_queries: int = 100
    detections: int = 100

    backbone: BackboneConfig = BackboneConfig(name="resnet18", weights="a1_in1k")
    pretrained_head: bool = True  # start from the head that the package has for this backbone, if any
    width: int = 96
    pyramid_blocks: int = 2  # on each level
    decoder_layers: int = 2
    heads: int = 4
    points: int = 4  # read per head and level
    masks: bool = False  # whether each query also outlines its object
    mask_side: int = 20  # of the grid over its box on which it does so
    rotated: bool = False  # whether it also fits a rotated box to its object
    keypoints: bool = False  # whether it also places points on its object
    num_keypoints: int = 17  # training takes it from the data
    columns: tuple[str, ...] = ()  # other properties of objects to learn, by their names in COLUMNS

    prototypes: bool = False  # whether a box loses score if it looks like no training object of its class
    max_overlap: float = 0.55  # a proposal with more IoU than this with a better one is a duplicate
    positives: int = 6  # cells trained to propose each object
    denoising_queries: int = 16  # training-only queries per image: noisy copies of its best proposals

    # Here the radius is a share of the size of the query's proposal: at 0.5, a centre must stay inside it.
    team: TeamConfig = TeamConfig(position_radius=0.5, position_weight=0.1)

    def __post_init__(self) -> None:
        self._check_counts(
            "width pyramid_blocks decoder_layers heads points positives mask_side num_keypoints"
        )
        if self.width % self.heads:
            raise InputError(f"width must be a multiple of heads ({self.heads}); got {self.width}.")
        if self.denoising_queries < 0:
            raise InputError(f"denoising_queries cannot be negative; got {self.denoising_queries}.")
        learnable = [name for name, column in COLUMNS.items() if column.head]
        for name in self.columns:
            if name not in learnable:
                raise InputError(f"There is no column '{name}' to learn. {suggest(name, learnable)}")
        if not 0 < self.max_overlap <= 1:
            raise InputError(f"max_overlap is an IoU, above 0 and up to 1; got {self.max_overlap}.")

    @property
    def column_names(self) -> tuple[str, ...]:
        switched_on = [name for name in COLUMNS if getattr(self, name, False)]
        return tuple(dict.fromkeys((*switched_on, *self.columns)))

    @property
    def head_file(self) -> Path | None:
        """The pretrained head that fits this config, if there is one and it is wanted."""
        shapes = ("width", "heads", "points")
        fits = all(getattr(self, name) == getattr(NanoConfig, name) for name in shapes)
        if not (self.pretrained_head and fits):
            return None
        file = head_of(self.backbone)
        return file if file in _HEADS.iterdir() else None

    def build_backbone(self) -> Backbone:
        """With random weights."""
        kind = Backbone
        if self.backbone.timm_name in dinov2.NAMES:
            kind = dinov2.DetailedDinov2 if self.backbone.name.endswith(DETAIL) else dinov2.Dinov2
        return kind(self.backbone, (4, 8, 16, 32))

    def fitted(self, facts: DataFacts, *, fit_scales: bool) -> ModelConfig:
        """With queries for the most crowded images and, if ``fit_scales``, teams for the objects' scales."""
        queries = min(10 * math.ceil(1.5 * facts.crowded / 10) + 20, 900)
        copies = min(max(len(facts.scales) // facts.images + 12, 16), 64)
        team = super().fitted(facts, fit_scales=fit_scales).team
        sized = replace(self, num_queries=queries, detections=max(queries, 100), denoising_queries=copies)
        return replace(sized, team=team, prototypes=self.head_file is not None)

    def recipe(self) -> Recipe:
        """Muon, at times that follow from the backbone's cost."""
        with torch.random.fork_rng(devices=[]):
            backbone = self.build_backbone()
        cost = backbone.cost()
        recipe = Recipe(
            prediction=0.03 + 0.09 * cost,
            thawed_step=0.1 + 0.3 * cost,
            backbone_lr=0.005 if backbone.is_transformer else 0.05,
            reuse=4 if cost > 2 else 2,
            train=_TRAIN,
        )
        if not self.head_file:
            return recipe
        # A pretrained head soon has all that frozen features can give, so the time goes to the backbone.
        return replace(recipe, **(_FINE_TUNING | _BY_BACKBONE.get(self.backbone.name, {})))
