"""What every detector offers, so that training, prediction, reports and export need know no family."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from teamdetr.detection.models.postprocess import Ranked, rank
from teamdetr.detection.models.structures import Outputs, Targets
from teamdetr.detection.teams import Teams


class DetectionModel(nn.Module, ABC):
    """A subclass is built from its config alone, with random weights and no download.

    The config is a frozen dataclass with at least ``num_classes``, ``num_queries``, ``detections`` (kept
    per image) and ``team``, a ``TeamConfig``.
    """

    backbone: Any  # a module with ``load_pretrained()``
    softmax = False  # whether the logits end with a "no object" slot, and compete, as in DETR
    typical_size = (800, 1066)  # the height and width at which its cost is quoted

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config
        self.teams = Teams(config.team, config.num_queries)

    @abstractmethod
    def forward(
        self,
        pixels: Tensor,
        padding: Tensor | None = None,
        targets: Sequence[Targets] | None = None,
        *,
        trace: bool = False,
    ) -> Outputs:
        """pixels is (B, 3, H, W), normalised; padding is (B, H, W), True on padding, or None for none.

        In training mode, targets feed the denoising queries. ``trace`` fills ``Outputs.looks``.
        """

    @abstractmethod
    def loss(self, outputs: Outputs, targets: Sequence[Targets]) -> dict[str, Tensor]:
        """Scalar terms to log; ``"loss"`` is the weighted total."""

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
        return rank(
            outputs.logits,
            outputs.boxes,
            keep or self.config.detections,
            softmax=self.softmax,
            masks=outputs.masks,
        )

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
