"""The settings of the paper's detectors. The defaults are DAB-DETR-R50's; ``presets`` has the others."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal, get_args

from teamdetr.detection.models.backbones.backbone import BackboneConfig
from teamdetr.detection.models.base import ModelConfig, Recipe
from teamdetr.detection.models.matching import TermWeights
from teamdetr.detection.models.paper.denoising import DenoisingConfig
from teamdetr.detection.teams import TeamConfig
from teamdetr.errors import InputError, suggest

Family = Literal["detr", "conditional", "anchor", "dab", "dn", "dino"]
BOX_FAMILIES = ("dab", "dn", "dino")  # whose queries are anchor boxes, which teams need
# More is a slip or a damaged file, and building it would not end.
_LIMITS = {"encoder_layers": 100, "decoder_layers": 100, "num_queries": 20_000}


@dataclass(frozen=True, kw_only=True)
class DetrConfig(ModelConfig):
    family: Family = "dab"
    num_queries: int = 300
    detections: int = 300

    backbone: BackboneConfig = field(default_factory=BackboneConfig)
    stride: int = 32  # of the backbone's coarsest map; small images need a finer one
    width: int = 256
    heads: int = 8
    encoder_layers: int = 6
    frozen_encoder: bool = False  # neither it nor the backbone trains, so their output can be cached
    decoder_layers: int = 6
    ffn_width: int = 2048
    decoder_ffn_width: int | None = None  # if not ``ffn_width``: for a light decoder on a pretrained encoder
    decoder_width: int | None = None  # if not ``width``: likewise, with fewer heads, behind a projection
    activation: Literal["relu", "prelu", "gelu"] = "prelu"
    dropout: float = 0.0
    temperature: float = 20.0  # of the image's sine positions

    anchor_storage: Literal["logit", "box"] = "logit"  # what the optimiser trains; a box is unbounded
    patterns: int = 3  # Anchor DETR: queries per point
    points: int = 4  # DINO: sampling points per head and level
    denoising: DenoisingConfig = field(default_factory=DenoisingConfig)  # DN-DETR and DINO
    team: TeamConfig = field(default_factory=TeamConfig().off)

    cost_weights: TermWeights = field(default_factory=TermWeights)
    loss_weights: TermWeights = field(default_factory=lambda: TermWeights(label=1.0))
    logit_eps: float = 1e-3
    giou_eps: float = 1e-6

    def __post_init__(self) -> None:
        if self.family not in get_args(Family):
            raise InputError(f"There is no family '{self.family}'. {suggest(self.family, get_args(Family))}")
        self._check_counts("width heads decoder_layers ffn_width patterns points")
        if self.decoder_ffn_width is not None:
            self._check_counts("decoder_ffn_width")
        for name, limit in _LIMITS.items():
            if getattr(self, name) > limit:
                raise InputError(f"{name} can be at most {limit:,}; got {getattr(self, name):,}.")
        if self.width % self.heads or self.width % 4:
            raise InputError(f"width must be a multiple of 4 and of heads ({self.heads}); got {self.width}.")
        if self.decoder_width is not None:
            self._check_counts("decoder_width")
            step = math.lcm(self.width // self.heads, 4)
            if self.decoder_width % step or not self.frozen_encoder:
                raise InputError(f"decoder_width needs frozen_encoder, and is a multiple of {step}.")
        if not (self.encoder_layers >= 1 and 0 <= self.dropout < 1 and self.temperature > 0):
            raise InputError(
                "encoder_layers and temperature must be positive, and dropout from 0 to below 1."
            )
        if self.stride not in (8, 16, 32) or (self.family == "dino" and self.stride != 32):
            raise InputError(f"stride is 8, 16 or 32, and 32 for DINO; got {self.stride}.")
        if self.family == "anchor" and self.num_queries % self.patterns:
            raise InputError(
                f"Anchor DETR has {self.patterns} queries to a point (patterns), so num_queries must be a "
                f"multiple of that; got {self.num_queries}."
            )
        if self.frozen_encoder and (self.family in ("anchor", "dino") or self.backbone.norms != "frozen"):
            raise InputError("frozen_encoder needs a DETR, Conditional, DAB or DN model with frozen norms.")
        if self.team.enabled and self.family not in BOX_FAMILIES:
            raise InputError(
                f"Teams need queries that are anchor boxes, and the '{self.family}' family has none. "
                "Choose a DAB, DN or DINO model."
            )

    def for_decoder(self) -> "DetrConfig":
        """With the decoder's own width, and as many heads as keep their size."""
        if self.decoder_width is None:
            return self
        heads = self.heads * self.decoder_width // self.width
        return replace(self, width=self.decoder_width, heads=heads, decoder_width=None)

    def recipe(self) -> Recipe:
        train = {"lr": 1e-4, "weight_decay": 1e-4, "clip": 0.1, "validations": 6}
        batch_size = 12 if self.family == "dino" else 16
        return Recipe(
            prediction=0.45, thawed_step=1.5, backbone_lr=0.1, train=train, paper_batch_size=batch_size
        )
