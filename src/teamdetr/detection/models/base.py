"""What every detector offers, so that training, prediction, reports and export need know no family."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from teamdetr.detection.core.instances import Instances
from teamdetr.detection.models.backbones.backbone import Backbone, BackboneConfig
from teamdetr.detection.models.structures import Outputs, Ranked, Targets, rank
from teamdetr.detection.teams import TeamConfig, Teams
from teamdetr.detection.teams.fitting import fit_teams
from teamdetr.errors import InputError


@dataclass(frozen=True)
class DataFacts:
    """What the default recipe knows of the training images."""

    images: int
    validation_images: int
    side: float  # of the typical image: the root of its area, in pixels
    aspect: float  # its width over its height
    scales: NDArray[np.float64]  # of every object: sqrt(w·h) as a share of its image
    small_scale: float  # a fifth of the objects lie below it, if every class counts the same, as in AP
    crowded: int  # objects in the most crowded images
    tiles: float = 1.0  # passes of the model that a validation image needs
    flips: Mapping[str, float] = field(default_factory=dict)  # where the data speaks against the defaults
    of_shapes: Mapping[str, Any] = field(default_factory=dict)  # the settings that suit the shapes to learn

    @classmethod
    def of(cls, train: Sequence[Instances], validation_images: int) -> "DataFacts":
        sizes = np.array([(objects.width, objects.height) for objects in train], np.float64)
        counts = [len(objects) for objects in train]
        labels = np.concatenate([objects.labels for objects in train])
        areas = np.concatenate([objects.box_areas for objects in train])
        scales = np.sqrt(areas / np.repeat(sizes.prod(axis=1), counts))
        order = np.argsort(scales)
        weights = np.cumsum(1 / np.bincount(labels)[labels[order]])
        return cls(
            images=len(train),
            validation_images=validation_images,
            side=float(np.median(np.sqrt(sizes.prod(axis=1)))),
            aspect=float(np.median(sizes[:, 0] / sizes[:, 1]).clip(0.25, 4)),
            scales=scales,
            small_scale=float(scales[order][np.searchsorted(weights, 0.2 * weights[-1])]),
            crowded=math.ceil(np.quantile(counts, 0.995)),
        )


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a model likes to be trained. Times are core-seconds for one image of 320 × 256 pixels.

    They are nominal, not measured, so that a command means the same on a busy machine.
    """

    prediction: float
    thawed_step: float
    backbone_lr: float  # as a multiple of the learning rate
    classifier_lr: float = 1.0  # likewise
    least_side: int = 272  # of the input, in five minutes on two cores
    thaw_samples: int = 4000  # on a CPU, a run that cannot afford so many thawed steps does better without
    thaw: float = 0.25  # share of such a run after which the backbone trains
    cpu_backbone: Mapping[str, Any] = field(default_factory=dict)  # of ``BackboneConfig``, for cheaper steps
    augment: Mapping[str, Any] = field(default_factory=dict)  # of ``AugmentConfig``
    reuse: int | None = None  # steps on each image's cached features; None if the backbone trains throughout
    train: Mapping[str, Any]  # of ``TrainConfig``
    paper_batch_size: int = 16


@dataclass(frozen=True, kw_only=True)
class ModelConfig(ABC):
    """What every architecture's config holds."""

    num_classes: int = 91  # class slots
    num_queries: int
    detections: int  # kept per image
    backbone: BackboneConfig
    team: TeamConfig

    @property
    def column_names(self) -> tuple[str, ...]:
        """Those of ``COLUMNS`` that it learns."""
        return ()

    @abstractmethod
    def recipe(self) -> Recipe: ...

    def fitted(self, facts: DataFacts, *, fit_scales: bool) -> "ModelConfig":
        """The default recipe's version for a dataset. τ is fitted to it and, if ``fit_scales``, the teams."""
        scales = facts.scales if fit_scales else ()
        return replace(self, team=fit_teams(self.team, scales, facts.validation_images))

    def _check_counts(self, names: str) -> None:
        for name in ("num_classes", "num_queries", "detections", *names.split()):
            if getattr(self, name) < 1:
                raise InputError(f"{name} must be at least 1; got {getattr(self, name)}.")


class DetectionModel(nn.Module, ABC):
    """A subclass is built from its config alone, with random weights and no download."""

    backbone: Backbone
    # Whether queries start from each image's proposals. Their anchors are then only territories, which may
    # move at any time, a full team lends its objects to another, and the loss can stay level while AP climbs.
    has_proposals = False
    softmax = False  # whether the logits end with a "no object" slot, and compete, as in DETR
    typical_size = (800, 1066)  # the height and width at which its cost is quoted

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config = config
        self.teams = Teams(config.team, config.num_queries)

    @abstractmethod
    def forward(
        self,
        pixels: Tensor | Sequence[Tensor],
        padding: Tensor | None = None,
        targets: Sequence[Targets] | None = None,
        *,
        trace: bool = False,
    ) -> Outputs:
        """pixels is (B, 3, H, W), normalised; padding is (B, H, W), True on padding, or None for none.

        A model that ``has_features`` also takes those in place of pixels.
        In training mode, targets feed the denoising queries. ``trace`` fills ``Outputs.traces``.
        """

    @abstractmethod
    def loss(self, outputs: Outputs, targets: Sequence[Targets]) -> dict[str, Tensor]:
        """Scalar terms to log; ``"loss"`` is the weighted total."""

    @property
    def has_features(self) -> bool:
        """Whether its frozen part can be run on its own, so that training may cache the result."""
        return False

    @property
    def has_constant_features(self) -> bool:
        """Whether they stay as they are while the backbone is frozen. Batch norms that train change them."""
        return self.has_features and self.config.backbone.norms == "frozen"

    @torch.no_grad()
    def feature_count(self, height: int, width: int) -> int:
        """How many numbers the features of one image hold."""
        mode, side = self.training, 64
        maps = self.eval().features(torch.zeros(1, 3, side, side, device=next(self.parameters()).device))
        self.train(mode)
        return sum(level.numel() for level in maps) * height * width // side**2

    def features(self, pixels: Tensor) -> list[Tensor]:
        """Maps (B, C, h, w): all that the frozen part contributes."""
        raise NotImplementedError

    def load_pretrained(self) -> None:
        """Load the published weights that the config names."""
        self.backbone.load_pretrained()

    def calibrate(self, pixels: Tensor) -> None:
        """Fit to a few training images whatever is measured once rather than learned."""

    def count_examples(self, images: Tensor) -> None:
        """Before a new run: images (C,) says how many of its training images hold each class."""

    def get_anchors(self) -> Tensor | None:
        """A copy of the anchor boxes, (Q, 4), or None if the queries are not boxes."""
        return None

    def set_anchors(self, boxes: Tensor) -> None:
        """Overwrite the anchors, in place, with boxes (Q, 4)."""
        raise TypeError("This model's queries are not anchor boxes.")

    def confidence(self, outputs: Outputs) -> Tensor:
        """(B, Q): each query's best class logit, by which preference extraction ranks its boxes."""
        logits = outputs.logits.log_softmax(-1)[..., :-1] if self.softmax else outputs.logits
        return logits.amax(-1)

    def postprocess(self, outputs: Outputs, keep: int | None = None) -> Ranked:
        """The ``keep`` best detections of each image; by default ``config.detections``."""
        keep = keep or self.config.detections
        return rank(outputs.logits, outputs.boxes, keep, softmax=self.softmax, columns=outputs.columns)

    def class_keys(self) -> Sequence[str]:
        """State-dict keys with a row per class slot, perhaps followed by rows that are no class's."""
        return ()

    def query_keys(self) -> Sequence[str]:
        """State-dict keys with a row per query, other than the anchors."""
        return ()

    def anchor_key(self) -> str | None:
        """The state-dict key behind ``get_anchors`` and ``set_anchors``."""
        return None

    def inherit(self, source: "DetectionModel") -> tuple[str, ...]:
        """Get ready for ``source``'s weights. Returns the key prefixes that mean the same in both models."""
        return ("",) if type(source) is type(self) else ("backbone.",)
