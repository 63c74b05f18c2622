"""Every detector by name, and the one factory that builds them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from teamdetr import settings
from teamdetr.detection.models.backbones.backbone import DEFAULT, PICO_BACKBONE, BackboneConfig
from teamdetr.detection.models.backbones.dinov2 import SMALL_BACKBONE
from teamdetr.detection.models.base import DetectionModel, ModelConfig
from teamdetr.detection.models.matching import TermWeights
from teamdetr.detection.models.nano.config import NanoConfig
from teamdetr.detection.models.nano.model import Nano
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.paper.denoising import DenoisingConfig
from teamdetr.detection.models.paper.detr import Detr
from teamdetr.detection.teams import TeamConfig
from teamdetr.errors import InputError, suggest

# The key is stored in model folders. Each architecture is a config class and the model built from it.
ARCHITECTURES: dict[str, tuple[type, type[DetectionModel]]] = {
    "detr": (DetrConfig, Detr),
    "nano": (NanoConfig, Nano),
}

_DAB = DetrConfig()
_CONDITIONAL = DetrConfig(
    family="conditional",
    detections=100,
    activation="relu",
    dropout=0.1,
    temperature=10000.0,
    loss_weights=TermWeights(label=2.0),
    logit_eps=1e-5,
    giou_eps=0.0,
)
_WITH_ANCHOR_BOXES = {
    "dab-detr-r50": _DAB,
    "dab-detr-r101": replace(_DAB, backbone=BackboneConfig(name="resnet101")),
    "dn-detr-r50": DetrConfig(
        family="dn", denoising=DenoisingConfig(contrastive=False, groups=5, label_noise=0.2, box_noise=0.4)
    ),
    "dino-4scale-1stage-r50": DetrConfig(
        family="dino", num_queries=900, activation="relu", anchor_storage="box"
    ),
}

PRESETS: dict[str, Any] = {  # each is the ``ModelConfig`` of its architecture
    "team-nano": NanoConfig(backbone=BackboneConfig(name="efficientnet_b0", weights=DEFAULT)),
    "team-pico": NanoConfig(backbone=PICO_BACKBONE),
    "team-small": NanoConfig(backbone=SMALL_BACKBONE),
    "detr-r50": replace(
        _CONDITIONAL,
        family="detr",
        num_queries=100,
        cost_weights=TermWeights(label=1.0),
        loss_weights=TermWeights(label=1.0),
    ),
    "conditional-detr-r50": _CONDITIONAL,
    "anchor-detr-r50": replace(_CONDITIONAL, family="anchor", num_queries=900, ffn_width=1024, dropout=0.0),
    **_WITH_ANCHOR_BOXES,
    **{
        f"team-{name}": replace(config, team=TeamConfig(), anchor_storage="box")
        for name, config in _WITH_ANCHOR_BOXES.items()
    },
}


def preset(name: str, *, team: bool = True) -> ModelConfig:
    """A named model's config; without ``team``, its baseline's."""
    if name not in PRESETS:
        raise InputError(f"There is no model '{name}'. {suggest(name, PRESETS)}")
    config = PRESETS[name]
    baseline = name.removeprefix("team-")
    return config if team else PRESETS.get(baseline, replace(config, team=config.team.off()))


def create_model(
    name: str,
    num_classes: int = 91,
    overrides: Mapping[str, Any] | None = None,
    *,
    team: bool = True,
    pretrained: bool = True,
) -> DetectionModel:
    """A named model, with overrides such as ``{"width": 64, "team.tau": 50}``.

    With ``pretrained``, the backbone gets the weights that its config names; otherwise nothing is fetched.
    """
    layers = (overrides or {}, {"num_classes": num_classes})
    return build_model(settings.override(preset(name, team=team), *layers), pretrained=pretrained)


def build_model(config: ModelConfig, *, pretrained: bool = False) -> DetectionModel:
    model = ARCHITECTURES[architecture_of(config)][1](config)
    if pretrained:
        model.load_pretrained()
    return model


def architecture_of(config: ModelConfig) -> str:
    return next(key for key, (kind, _) in ARCHITECTURES.items() if type(config) is kind)


def outline(config: Any) -> DetectionModel:
    """The model on the meta device: quick to build, and free of memory, whatever its config asks for."""
    with torch.device("meta"), _WithoutDraws():
        return build_model(config)


class _WithoutDraws(TorchFunctionMode):
    """Skips random initialisation, which on the meta device does nothing and takes most of the time."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__name__", "") in ("uniform_", "normal_", "kaiming_uniform_"):
            return args[0] if args else kwargs["tensor"]
        return func(*args, **(kwargs or {}))
