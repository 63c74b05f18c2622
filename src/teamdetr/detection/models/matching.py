"""One-to-one matching of queries to objects. The letters are those of ``structures``."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from teamdetr.detection.core.boxes import giou, to_xyxy
from teamdetr.detection.core.hungarian import assign, forbid
from teamdetr.detection.models.structures import Assignment, Targets, join_targets
from teamdetr.errors import InputError

FOCAL_ALPHA = 0.25


@dataclass(frozen=True, kw_only=True)
class TermWeights:
    """The weights of the three terms of a matching cost or of a loss."""

    label: float = 2.0
    l1: float = 5.0
    giou: float = 2.0

    def __post_init__(self) -> None:
        if not all(weight >= 0 for weight in (self.label, self.l1, self.giou)):
            raise InputError(f"Weights cannot be negative; got {self}.")


@torch.no_grad()
def matching_cost(
    layer_logits: Tensor,
    layer_boxes: Tensor,
    targets: Sequence[Targets],
    weights: TermWeights = TermWeights(),
    *,
    softmax: bool = False,
    giou_eps: float = 1e-6,
) -> Tensor:
    """(L, N, Q), in float32: each of the batch's objects against the queries of its own image only."""
    boxes, labels = join_targets(targets)
    images = torch.cat([torch.full_like(t.labels, image) for image, t in enumerate(targets)])
    logits = layer_logits.float().softmax(-1) if softmax else layer_logits
    chosen = logits.transpose(2, 3)[:, images, labels].float()
    if softmax:
        label_cost = -chosen
    else:
        p = chosen.sigmoid()  # the focal loss of calling it the object, less that of calling it background
        label_cost = (1 - FOCAL_ALPHA) * p.square() * (1 - p + 1e-8).log()
        label_cost -= FOCAL_ALPHA * (1 - p).square() * (p + 1e-8).log()
    predicted, boxes = layer_boxes.float(), boxes[:, None]
    l1 = (predicted[:, images] - boxes).abs().sum(-1)
    overlap = giou(to_xyxy(predicted)[:, images], to_xyxy(boxes), giou_eps)
    return weights.label * label_cost + weights.l1 * l1 - weights.giou * overlap


@torch.no_grad()
def match(cost: Tensor, targets: Sequence[Targets], allowed: Sequence[Tensor] | None = None) -> Assignment:
    """The cheapest assignment for each layer and image, from ``cost`` (L, N, Q).

    allowed has a (Q, objects) mask per image, True where a pair may be matched. With teams' masks this is
    one assignment per team. Objects for which no allowed query is left are counted in ``surplus``.
    """
    cost = forbid(cost, None if allowed is None else torch.cat(list(allowed), dim=1).T)
    bounds = np.cumsum([0, *(len(t.labels) for t in targets)])
    pairs = [_match_layer(layer, bounds) for layer in cost.cpu().numpy()]  # the step's one transfer
    on_host = torch.from_numpy(np.stack(pairs, axis=1)).long()
    return Assignment.of(on_host.to(cost.device, non_blocking=cost.is_cuda), targets)


def _match_layer(cost: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """(3, P): image, query and object. Image i has the rows from bounds[i] to bounds[i + 1]."""
    found = []
    for image, start in enumerate(bounds[:-1]):
        objects, queries = assign(cost[start : bounds[image + 1]])
        found.append(np.stack([np.full_like(queries, image), queries, start + objects]))
    return np.concatenate(found, axis=1)
