"""What an ablation compares: the paper's five settings or the user's own, and a run's result."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from teamdetr.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

    from teamdetr.detection.models.base import DetectionModel

_NAME = re.compile(r"\w([\w .+-]{0,38}\w)?")  # it names a folder
_NEXT_ASSIGNMENT = re.compile(r",(?=\s*[A-Za-z_][\w.]*\s*=)")  # the commas of a list are followed by no key


@dataclass(frozen=True)
class Variant:
    """One arm of an ablation.

    Args:
        name: of its folder, and its ``setting`` in results.csv.
        set: the settings that it changes, as ``{"train.lr": 1e-3}`` or ``["train.lr=1e-3"]``.
        model: takes the run's model once that is built, and returns the one to train: the same with a module
            swapped, say, or your own ``DetectionModel``.
        loss: takes the model, its outputs, the targets and the usual terms of the loss. It returns the terms
            to log, of which "loss" is minimised.

    Example:
        >>> def with_small_boxes(model, outputs, targets, terms):
        ...     return terms | {"loss": terms["loss"] + outputs.boxes[..., 2:].mean()}
        >>> teamdetr.Variant("small boxes", {"train.lr": 1e-3}, loss=with_small_boxes).name
        'small boxes'
    """

    name: str
    set: Mapping[str, Any] | Sequence[str] = field(default_factory=dict)
    _: KW_ONLY
    model: Callable[["DetectionModel"], "DetectionModel"] | None = None
    loss: Callable[..., Mapping[str, "Tensor"]] | None = None
    description: str = ""
    paper_ap: float | None = None  # of DAB-DETR-R50 on COCO after 12 epochs, from one run

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name) or self.name.lower().endswith((".md", ".csv", ".png", ".json")):
            raise InputError(
                f"'{self.name}' cannot name a variant's folder. Use up to 40 letters, digits and dashes."
            )

    @property
    def label(self) -> str:
        """For tables and plots."""
        return f"{self.name}: {self.description}" if self.description else self.name

    @property
    def has_code(self) -> bool:
        """Whether it brings its own model or loss."""
        return bool(self.model or self.loss)

    def adapt(self, model: "DetectionModel") -> "DetectionModel":
        """The model to train, with this variant's loss."""
        if self.model and (model := self.model(model)) is None:
            raise InputError(f"The variant {self.name}: its model function must return the model to train.")
        if self.loss:
            model.loss = partial(_own_loss, self.loss, model)  # type: ignore[method-assign]
        return model


def _own_loss(loss: Callable[..., Any], model: "DetectionModel", outputs: Any, targets: Any) -> Any:
    return loss(model, outputs, targets, type(model).loss(model, outputs, targets))


def parse_variant(text: str) -> Variant:
    """From NAME:KEY=VALUE,KEY=VALUE. A name with nothing after its colon changes nothing."""
    name, colon, changes = text.partition(":")
    assignments = [part.strip() for part in _NEXT_ASSIGNMENT.split(changes.strip(", ")) if part]
    if not colon or not all("=" in assignment for assignment in assignments):
        raise InputError(f'--variant {text}: write NAME:KEY=VALUE,KEY=VALUE, as in "slow:train.lr=1e-3".')
    return Variant(name.strip(), assignments)


@dataclass(frozen=True)
class Result:
    variant: Variant
    seed: int
    scores: Mapping[str, Any]
    curve: Sequence[tuple[int, float]] = ()  # the step and the AP of each validation
    roles: Mapping[str, float] | None = None  # see ``roles.measure``


_GROUPING = {"team.grouping": True, "team.position": False, "team.preference": False}
_ABSOLUTE = _GROUPING | {"team.scale": "absolute"}
_POSITION = _GROUPING | {"team.position": True}
_PREFERENCE = _POSITION | {"team.preference": True}

PAPER_SETTINGS = (
    Variant("S1", {"no_team": True}, description="baseline", paper_ap=33.7),
    Variant("S2", _ABSOLUTE, description="S1 + grouping by absolute scale", paper_ap=34.4),
    Variant("S3", _GROUPING, description="S1 + grouping by relative scale", paper_ap=34.9),
    Variant("S4", _POSITION, description="S3 + position constraint", paper_ap=35.1),
    Variant("S5", _PREFERENCE, description="S4 + preference extraction", paper_ap=35.3),
)
