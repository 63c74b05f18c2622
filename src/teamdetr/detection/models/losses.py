"""The terms of the set loss. Each gives one float32 value per decoder layer, (L,), summed over the batch."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from teamdetr.detection.core.boxes import giou, to_xyxy
from teamdetr.detection.models.matching import FOCAL_ALPHA
from teamdetr.detection.models.structures import Assignment, Targets
from teamdetr.engine import processes

NO_OBJECT_WEIGHT = 0.1


def normaliser(targets: Sequence[Targets]) -> Tensor | float:
    """n: the objects in a process's batch, averaged over all processes, and at least 1.

    Averaging gradients over processes then gives those of one large batch. Every process must call it.
    """
    count = float(sum(len(t.labels) for t in targets))
    if processes.world_size() == 1:
        return max(count, 1.0)
    total = processes.total(torch.full((), count, device=targets[0].labels.device))
    return (total / processes.world_size()).clamp(min=1)


def focal_loss(
    layer_logits: Tensor,
    matches: Assignment,
    counted: Tensor | None = None,
    is_labelled: Tensor | None = None,
) -> Tensor:
    """Sigmoid focal loss, γ = 2, over all queries and class slots, or the queries True in counted (B, Q).

    ``is_labelled`` is what ``labelled_classes`` gives.
    """
    logits = layer_logits.float()
    background = (1 - FOCAL_ALPHA) * logits.sigmoid().square() * F.softplus(logits)  # -p² ln(1 - p)
    if is_labelled is not None:
        background = background * is_labelled
    hits = (*matches.index, matches.labels)
    matched = logits[hits]
    losses = background.index_put(hits, FOCAL_ALPHA * (-matched).sigmoid().square() * F.softplus(-matched))
    per_query = losses.sum(-1)
    return (per_query if counted is None else per_query * counted).sum((1, 2))


def softmax_loss(layer_logits: Tensor, matches: Assignment, is_labelled: Tensor | None = None) -> Tensor:
    """DETR's cross-entropy, whose last slot is "no object". A weighted mean, so it needs no normaliser."""
    no_object = layer_logits.shape[-1] - 1
    labels = matches.labels.new_full(layer_logits.shape[:-1], no_object)
    labels[matches.index] = matches.labels
    weights = torch.where(labels == no_object, NO_OBJECT_WEIGHT, 1.0)
    log_p = layer_logits.float().log_softmax(-1)
    losses = -log_p.gather(-1, labels[..., None]).squeeze(-1)
    if is_labelled is not None:  # an unmatched query may as well name a class that has no labels here
        is_wrong = F.pad(is_labelled, (0, 1), value=False)
        lenient = -log_p.masked_fill(is_wrong, -torch.inf).logsumexp(-1)
        losses = torch.where(labels == no_object, lenient, losses)
    return (weights * losses).sum((1, 2)) / weights.sum((1, 2))


def box_losses(layer_boxes: Tensor, matches: Assignment, giou_eps: float = 1e-6) -> tuple[Tensor, Tensor]:
    """The L1 distance and 1 - GIoU of the matched pairs."""
    predicted = layer_boxes[matches.index].float()
    l1 = (predicted - matches.boxes).abs().sum((1, 2))
    return l1, (1 - giou(to_xyxy(predicted), to_xyxy(matches.boxes), giou_eps)).sum(1)
