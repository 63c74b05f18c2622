"""What goes into a detection model and what comes out.

B: images, L: decoder layers, Q: queries, C: class slots, N: objects, S: denoising slots, P: matched pairs.
Boxes are (cx, cy, w, h) as shares of their own image's width and height, padding excluded.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from teamdetr.detection.core.boxes import to_xyxy
from teamdetr.detection.core.columns import COLUMNS


@dataclass(frozen=True, kw_only=True)
class Targets:
    """The objects of one image, after augmentation."""

    boxes: Tensor  # (N, 4)
    labels: Tensor  # (N,) class slots
    size: tuple[int, int]  # the image's height and width in pixels, for absolute scales
    columns: dict[str, Tensor] = field(default_factory=dict)  # (N, ...) each, from ``Column.to_targets``
    # (C,) False for a class whose objects here may have no label. For all of a batch's images, or for none.
    is_labelled: Tensor | None = None


def join_targets(targets: Sequence[Targets]) -> tuple[Tensor, Tensor]:
    """The boxes (N, 4) and labels (N,) of a whole batch, image after image."""
    return torch.cat([t.boxes for t in targets]).float(), torch.cat([t.labels for t in targets])


def labelled_classes(targets: Sequence[Targets]) -> Tensor | None:
    """(B, 1, C): where a prediction that answers for no object is to be taught as background. None: all."""
    masks = [t.is_labelled for t in targets if t.is_labelled is not None]
    return torch.stack(masks)[:, None] if masks else None


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """Pairs of a query and the object that it must predict. Every layer has equally many."""

    index: tuple[Tensor, Tensor, Tensor]  # layer, image, query: ``layer_boxes[index]`` is (L, P, 4)
    objects: Tensor  # (L, P) positions among the batch's joined objects
    boxes: Tensor  # (L, P, 4) of those objects
    labels: Tensor  # (L, P)
    surplus: int = 0  # objects for which no query was left

    @classmethod
    def of(cls, pairs: Tensor, targets: Sequence[Targets]) -> "Assignment":
        """From pairs (3, L, P): the image, the query and the position among the joined objects."""
        boxes, labels = join_targets(targets)
        images, queries, objects = pairs.to(boxes.device)
        layers = torch.arange(len(objects), device=boxes.device)[:, None].expand_as(objects)
        return cls(
            index=(layers, images, queries),
            objects=objects,
            boxes=boxes[objects],
            labels=labels[objects],
            surplus=max(0, len(labels) - objects.shape[1]),
        )


@dataclass(frozen=True, kw_only=True)
class Denoised:
    """Predictions of the training-only denoising queries."""

    layer_logits: Tensor  # (L, B, S, C)
    layer_boxes: Tensor  # (L, B, S, 4)
    matches: Assignment  # each positive slot with the object that it must restore
    is_used: Tensor  # (B, S) False on the slots that only pad an image with fewer objects
    groups: int


@dataclass(frozen=True, kw_only=True)
class AttentionTrace:
    """Where the queries of one decoder layer looked: K places each, the heads pooled."""

    points: Tensor  # (B, Q, K, 2) x and y, as shares of the padded batch's width and height
    weights: Tensor  # (B, Q, K), summing to 1 for each query
    grid: tuple[int, int] | None = None  # set if the places are all the cells of a map this high and wide


@dataclass(frozen=True, kw_only=True)
class Outputs:
    layer_logits: Tensor  # (L, B, Q, C)
    layer_boxes: Tensor  # (L, B, Q, 4)
    anchors: Tensor | None = None  # (Q, 4), of models whose queries are anchor boxes
    columns: dict[str, Tensor] = field(default_factory=dict)  # (B, Q, ...) each; not given in training
    denoised: Denoised | None = None
    traces: tuple[AttentionTrace, ...] = ()  # one per layer, if the model was called with ``trace=True``

    @property
    def logits(self) -> Tensor:
        """(B, Q, C), of the last layer."""
        return self.layer_logits[-1]

    @property
    def boxes(self) -> Tensor:
        """(B, Q, 4), of the last layer."""
        return self.layer_boxes[-1]


@dataclass(frozen=True, kw_only=True)
class Ranked:
    """The K best detections of each of B images, the most confident first."""

    scores: Tensor  # (B, K)
    labels: Tensor  # (B, K) class slots
    boxes_xyxy: Tensor  # (B, K, 4) shares of the image's width and height
    queries: Tensor  # (B, K) the query behind each
    columns: dict[str, Tensor] = field(default_factory=dict)  # (B, K, ...) each, for ``Column.from_output``


def rank(
    logits: Tensor,
    boxes: Tensor,
    keep: int,
    *,
    softmax: bool = False,
    columns: Mapping[str, Tensor] | None = None,
) -> Ranked:
    """The best (query, class) pairs of logits (B, Q, C), so a query may appear several times.

    Nothing is thresholded, clipped or suppressed.

    With ``softmax``, as in DETR, the last slot means "no object" and a query gives only its best class.
    """
    if softmax:
        scores, labels = logits.float().softmax(-1)[..., :-1].max(-1)
        scores, queries = scores.topk(min(keep, scores.shape[1]))
        labels = labels.gather(1, queries)
    else:
        num_queries, num_classes = logits.shape[1:]
        best, pairs = logits.float().flatten(1).topk(min(keep, num_queries * num_classes))
        scores, queries, labels = best.sigmoid(), pairs // num_classes, pairs % num_classes
    boxes_xyxy = torch.gather(to_xyxy(boxes.float()), 1, queries[..., None].expand(-1, -1, 4))
    images = torch.arange(len(queries), device=queries.device)[:, None]
    chosen = {name: values.float()[images, queries] for name, values in (columns or {}).items()}
    chosen |= {name: rows.sigmoid() for name, rows in chosen.items() if COLUMNS[name].is_logits}
    return Ranked(scores=scores, labels=labels, boxes_xyxy=boxes_xyxy, queries=queries, columns=chosen)
