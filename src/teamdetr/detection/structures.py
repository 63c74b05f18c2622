"""What goes into a detection model and what comes out.

B: images, L: decoder layers, Q: queries, C: class slots, N: objects, S: denoising slots.
Boxes are (cx, cy, w, h) as shares of their own image's width and height, padding excluded.
"""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The objects of one image, after augmentation."""

    boxes: Tensor  # (N, 4)
    labels: Tensor  # (N,) class slots
    size: tuple[int, int]  # the image's height and width in pixels, for absolute scales


@dataclass(frozen=True, kw_only=True)
class Denoised:
    """Predictions of the training-only denoising queries."""

    layer_logits: Tensor  # (L, B, S, C)
    layer_boxes: Tensor  # (L, B, S, 4)
    objects: Tensor  # (B, S) the object that a slot must restore; -1 on negative and unused slots
    groups: int


@dataclass(frozen=True, kw_only=True)
class Outputs:
    layer_logits: Tensor  # (L, B, Q, C)
    layer_boxes: Tensor  # (L, B, Q, 4)
    anchors: Tensor | None = None  # (Q, 4), of models whose queries are anchor boxes
    denoised: Denoised | None = None

    @property
    def logits(self) -> Tensor:
        """(B, Q, C), of the last layer."""
        return self.layer_logits[-1]

    @property
    def boxes(self) -> Tensor:
        """(B, Q, 4), of the last layer."""
        return self.layer_boxes[-1]
