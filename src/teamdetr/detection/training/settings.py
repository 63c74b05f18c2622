"""Every setting of a detection run. What the user leaves out, the recipe fills in."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

from teamdetr.detection.core.windows import check_tile
from teamdetr.detection.training.augment import AugmentConfig
from teamdetr.engine.config import TrainConfig
from teamdetr.errors import InputError
from teamdetr.settings import flatten
from teamdetr.stored import Fields

_SIDES = range(32, 4097)


def _from_version_1(stored: Fields) -> Fields:
    """It said ``rehearsals`` for ``denoising_queries``, and chose a rule for deep images by ``decoding``."""
    flat = flatten(stored)
    if "architecture.rehearsals" in flat:
        flat["architecture.denoising_queries"] = flat.pop("architecture.rehearsals")
    if flat.pop("preprocessing.decoding", None) == 1:
        flat.setdefault("preprocessing.intensity_range", [0, 65535])
    return flat


@dataclass(frozen=True, kw_only=True)
class DetectionSettings:
    MIGRATIONS: ClassVar = (_from_version_1,)
    # What a run notes for its own resuming. A new run that takes its config.yaml works them out again.
    RECORDS: ClassVar = ("kept_classes", "classifiers_only", "python_inputs")

    data: str | None = None
    model: str | None = None  # a preset; by default that of ``weights``, or one that suits the run
    weights: str | None = None  # a model to start from
    keep_classes: bool = False  # also those of its classes that the data lacks
    earlier_data: tuple[str, ...] = ()  # that taught them, to be trained on again; by default its run's
    recipe: Literal["default", "paper"] = "default"
    no_team: bool = False  # train the model's baseline

    # The long side, or [height, width]. In the paper's recipe, the short side at evaluation.
    image_size: int | tuple[int, int] | None = None
    tile: int | None = None  # learn from, and later predict on, crops of this many pixels a side; 0: none
    architecture: dict[str, Any] = field(default_factory=dict)  # laid over the preset's config
    team: dict[str, Any] = field(default_factory=dict)  # laid over its TeamConfig
    preprocessing: dict[str, Any] = field(default_factory=dict)  # mean, std and intensity_range
    augment: AugmentConfig = field(default_factory=AugmentConfig)  # the paper's recipe has its own
    group_by_aspect: bool = True  # in the paper's recipe, batch images of like shape, which need less padding

    backbone_lr: float = 0.1  # as a multiple of train.lr
    classifier_lr: float = 1.0  # likewise, for the layers that have a row for each class, and the mask head
    thaw: float = 0.0  # share of the run after which the backbone trains; at 1 it never does
    reuse: int = 1  # until then, how often a compact model trains on each augmented image's features
    # In place of new augmented images, so many of each, whose features are kept on disk for later runs too.
    cached_views: int | None = None

    validation_images: int | None = None  # validate on at most this many, chosen by the seed
    preference_split: Literal["val", "train"] = "val"  # the images that preference extraction looks at
    preference_until: float = 1.0  # share of the run after which it moves no anchor
    log_assignments: bool = False  # at each validation, keep which query is matched to each object
    report: bool = True  # end by writing RUN/report

    kept_classes: tuple[str, ...] = ()
    classifiers_only: bool = False  # whether the rest is frozen, since the kept classes' data is gone
    python_inputs: tuple[str, ...] = ()  # what the caller gave besides settings

    train: TrainConfig = field(default_factory=TrainConfig)

    def __post_init__(self) -> None:
        sides = (self.image_size,) if isinstance(self.image_size, int) else self.image_size or ()
        if not all(side in _SIDES for side in sides):
            raise InputError(
                f"image_size must be from {_SIDES[0]} to {_SIDES[-1]} pixels; got {self.image_size}."
            )
        if self.recipe == "paper" and len(sides) > 1:
            raise InputError("image_size is one number, the short side, in the paper's recipe.")
        if self.tile:
            check_tile(self.tile)
        if self.tile and self.log_assignments:
            raise InputError(
                "log_assignments follows objects in whole images, so it cannot be used with tiles."
            )
        for name in ("thaw", "preference_until"):
            if not 0 <= getattr(self, name) <= 1:
                raise InputError(f"{name} is a share of the run, from 0 to 1; got {getattr(self, name)}.")
        for name in ("backbone_lr", "classifier_lr"):
            if not getattr(self, name) >= 0:
                raise InputError(f"{name} cannot be negative; got {getattr(self, name)}.")
        if unknown := self.preprocessing.keys() - {"mean", "std", "intensity_range"}:
            raise InputError(f"preprocessing takes mean, std and intensity_range; got {min(unknown)}.")
        for name in ("reuse", "cached_views", "validation_images"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise InputError(f"{name} must be at least 1; got {value}.")
