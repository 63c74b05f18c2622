"""What a head must offer, for a compact model to learn a column. The letters are those of ``structures``."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from torch import Tensor, nn

from teamdetr.detection.core.columns import COLUMNS
from teamdetr.detection.models.structures import Assignment, Outputs, Targets


@dataclass(frozen=True, kw_only=True)
class HeadInputs:
    content: Tensor  # (B, Q, D) each query, after the last decoder layer
    boxes: Tensor  # (B, Q, 4) in the padded batch's frame
    filled: Tensor  # (B, 1, 4) multiplies an image's own box into that frame
    features: Tensor  # (B, C, h, w) the backbone's finest map
    cells: Tensor  # (B, h·w, D) the pyramid's level of that size


class ColumnHead(nn.Module, ABC):
    """A subclass is built from the model's config and the channels of ``HeadInputs.features``.

    Its ``forward`` takes ``HeadInputs``, and gives whatever ``predict`` and ``loss`` need.
    """

    def predict(self, state: Any) -> Tensor:
        """(B, Q, ...), from the result of ``forward``."""
        return state

    @abstractmethod
    def loss(
        self, state: Any, outputs: Outputs, assignment: Assignment, targets: Sequence[Targets]
    ) -> Tensor:
        """Weighted, and summed over the last layer's matched pairs."""


def build_head(column: str, config: Any, channels: int) -> ColumnHead:
    return resolve_name(COLUMNS[column].head or "")(config, channels)


def head_name(column: str) -> str:
    """Its module's name in the model, and so in stored weights: "mask_head"."""
    return f"{COLUMNS[column].key}_head"
