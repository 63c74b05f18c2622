"""The compact detectors' loss. N: the batch's objects, T: cells, R: denoising queries, L: decoder layers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from teamdetr.detection.core.boxes import giou, iou, to_xyxy
from teamdetr.detection.models.heads import ColumnHead
from teamdetr.detection.models.losses import normaliser
from teamdetr.detection.models.matching import TermWeights, match, matching_cost
from teamdetr.detection.models.nano.config import NanoConfig
from teamdetr.detection.models.nano.proposals import PRIOR_CELLS, Proposals
from teamdetr.detection.models.structures import Assignment, Outputs, Targets, join_targets, labelled_classes
from teamdetr.detection.teams import Teams, position_loss

_EPS = 1e-9  # a box of ten pixels in a thousand has an area of only 1e-4
_COST_WEIGHTS = TermWeights(label=1.0, l1=2.0, giou=4.0)
_OTHER_TEAM_COST = 0.2  # enough to settle a tie; a better query of a neighbouring team still wins
_MIN_MATCH_IOU = 0.2  # a query further than this from its object is not taught to reach for it
_MIN_DENOISING_IOU = 0.35  # below this a denoising query is background


@dataclass(frozen=True, kw_only=True)
class NanoOutputs(Outputs):
    proposals: Proposals
    starts: Tensor  # (B, Q, 4) the proposal that each query took
    denoised_logits: Tensor  # (L, B, R, C); R is 0 outside training
    denoised_boxes: Tensor  # (L, B, R, 4)
    head_states: dict[str, Any]  # what each column's head gave


@dataclass(frozen=True)
class _Objects:
    boxes: Tensor  # (N, 4)
    labels: Tensor  # (N,)
    images: Tensor  # (N,)
    is_labelled: Tensor | None  # (B, 1, C), from ``labelled_classes``


def nano_loss(
    outputs: NanoOutputs,
    targets: Sequence[Targets],
    config: NanoConfig,
    teams: Teams,
    heads: Mapping[str, ColumnHead],
) -> dict[str, Tensor]:
    images = torch.cat([torch.full_like(t.labels, image) for image, t in enumerate(targets)])
    objects = _Objects(*join_targets(targets), images, labelled_classes(targets))
    n = normaliser(targets)
    assignment = _assign_queries(outputs, targets, teams)
    pairs = assignment.index, assignment.labels, assignment.boxes
    answers = _pair_loss(
        outputs.layer_logits, outputs.layer_boxes, *pairs, objects.is_labelled, min_iou=_MIN_MATCH_IOU
    )
    terms = {
        "proposals": _proposal_loss(outputs.proposals, objects, config.positives) / (n * config.positives),
        "queries": answers / (n * config.decoder_layers),
    }
    if outputs.denoised_boxes.numel():
        terms["denoising"] = _denoising_loss(outputs, objects) / outputs.denoised_boxes.shape[:3].numel()
    for name, head in heads.items():
        terms[name] = head.loss(outputs.head_states[name], outputs, assignment, targets) / n
    total = torch.stack(list(terms.values())).sum()
    if config.team.position:
        # The paper's L_pos, with the query's proposal as the anchor and its size as the unit of length.
        # It is taken per image, so that it does not depend on how a batch is divided among processes.
        unit = outputs.starts[..., 2:].repeat(1, 1, 2)
        boxes, starts = (outputs.layer_boxes / unit)[:, :, None], (outputs.starts / unit)[:, None]
        terms["position"] = position_loss(boxes, starts, config.team.position_radius).mean()
        total = total + config.team.position_weight * terms["position"]
    return {"loss": total, **terms}


def _proposal_loss(proposals: Proposals, objects: _Objects, positives: int) -> Tensor:
    """Each object trains the few cells inside it whose proposals fit it best."""
    with torch.no_grad():
        priors = proposals.priors[objects.images]  # (N, T, 4)
        reach = (objects.boxes[:, None, 2:] / 2).maximum(priors[..., 2:] / (2 * PRIOR_CELLS))
        inside = ((priors[..., :2] - objects.boxes[:, None, :2]).abs() <= reach).all(dim=-1)
        overlap = iou(to_xyxy(proposals.boxes)[objects.images], to_xyxy(objects.boxes)[:, None], _EPS)
        score = proposals.logits.transpose(1, 2)[objects.images, objects.labels].sigmoid()
        fit, cells = ((overlap + 1e-3) * score.pow(0.15) * inside).topk(min(positives, inside.shape[1]))
        # A cell that two objects want goes to the one that it overlaps more.
        images = objects.images[:, None]
        key, overlap = images * inside.shape[1] + cells, overlap.gather(1, cells) * (fit > 0)
        best = overlap.new_zeros(proposals.logits.shape[:2].numel())
        wins = (fit > 0) & (overlap >= best.scatter_reduce(0, key.flatten(), overlap.flatten(), "amax")[key])
    wanted = objects.labels[:, None], objects.boxes[:, None]
    return _pair_loss(proposals.logits, proposals.boxes, (images, cells), *wanted, objects.is_labelled, wins)


def _assign_queries(outputs: Outputs, targets: Sequence[Targets], teams: Teams) -> Assignment:
    """One query for each object, from its own team unless another's is clearly better or its own is full."""
    logits, boxes = outputs.layer_logits, outputs.layer_boxes
    cost = matching_cost(logits, boxes, targets, _COST_WEIGHTS, giou_eps=_EPS)
    if teams.cuts:
        own_team = torch.cat([teams.of_objects(t.boxes, t.size) for t in targets])
        overflow_cost = teams.config.overflow_cost
        cost += (_OTHER_TEAM_COST if overflow_cost is None else overflow_cost) * teams.apart(own_team)
    return match(cost, targets)


def _denoising_loss(outputs: NanoOutputs, objects: _Objects) -> Tensor:
    """Each denoising query answers for the object that it overlaps most. Several may share one."""
    logits, boxes = outputs.denoised_logits, outputs.denoised_boxes
    same_image = objects.images == torch.arange(boxes.shape[1], device=boxes.device)[:, None, None]
    overlaps = iou(to_xyxy(boxes.detach())[..., None, :], to_xyxy(objects.boxes), _EPS) * same_image
    overlap, nearest = F.pad(overlaps, (0, 1)).max(dim=-1)  # padded, for a batch with no objects
    labels, wanted = F.pad(objects.labels, (0, 1)), F.pad(objects.boxes, (0, 0, 0, 1), value=0.5)
    every, nearest = (torch.arange(nearest.numel(), device=boxes.device),), nearest.flatten()
    is_pair = overlap.flatten() > _MIN_DENOISING_IOU
    is_labelled = None if objects.is_labelled is None else objects.is_labelled.expand_as(logits).flatten(0, 2)
    pairs = every, labels[nearest], wanted[nearest]
    return _pair_loss(logits.flatten(0, 2), boxes.flatten(0, 2), *pairs, is_labelled, is_pair)


def _pair_loss(
    logits: Tensor,
    boxes: Tensor,
    index: tuple[Tensor, ...],
    labels: Tensor,
    wanted: Tensor,
    is_labelled: Tensor | None,
    is_pair: Tensor | bool = True,
    min_iou: float = 0,
) -> Tensor:
    """The summed loss when the predictions at ``index`` answer for these objects and all others for none.

    A score learns IoU^1.5, so that ranking by score puts well-placed boxes first (DEIM's matchability-aware
    loss, with the focal weight p² on the background). Boxes learn by GIoU and by the error of their edges
    as a share of the object's size. ``is_pair`` leaves entries out; selecting them would make a GPU wait.
    """
    found_xyxy, wanted_xyxy = to_xyxy(boxes[index]), to_xyxy(wanted)
    quality = iou(found_xyxy.detach(), wanted_xyxy, _EPS).nan_to_num()
    background = logits.detach().sigmoid().square() * F.softplus(logits)
    if is_labelled is not None:
        background = background * is_labelled
    hits = (*index, labels)
    entropy = F.binary_cross_entropy_with_logits(logits[hits], quality.pow(1.5), reduction="none")
    sides = torch.cat([wanted[..., 2:]] * 2, dim=-1)
    edges = ((found_xyxy - wanted_xyxy).abs() / sides.clamp(min=_EPS)).clamp(max=2)
    box_loss = 2 * (1 - giou(found_xyxy, wanted_xyxy, _EPS)) + 2 * edges.mean(dim=-1)
    return background.sum() + ((entropy - background[hits] + box_loss * (quality >= min_iou)) * is_pair).sum()
