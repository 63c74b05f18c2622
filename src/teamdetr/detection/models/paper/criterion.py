"""The paper's objective: L = λ_cls L_cls + λ_l1 L_l1 + λ_giou L_giou + λ_pos L_pos, in every layer."""

from collections.abc import Sequence

import torch
from torch import Tensor

from teamdetr.detection.models.losses import box_losses, focal_loss, normaliser, softmax_loss
from teamdetr.detection.models.matching import match, matching_cost
from teamdetr.detection.models.paper.config import DetrConfig
from teamdetr.detection.models.structures import Assignment, Denoised, Outputs, Targets, labelled_classes
from teamdetr.detection.teams import Teams, position_loss


def match_layers(
    outputs: Outputs, targets: Sequence[Targets], config: DetrConfig, teams: Teams
) -> Assignment:
    cost = matching_cost(
        outputs.layer_logits,
        outputs.layer_boxes,
        targets,
        config.cost_weights,
        softmax=config.family == "detr",
        giou_eps=config.giou_eps,
    )
    if not teams.cuts:
        return match(cost, targets)
    if config.team.overflow_cost is not None:
        own_teams = torch.cat([teams.of_objects(t.boxes, t.size) for t in targets])
        return match(cost + config.team.overflow_cost * teams.apart(own_teams), targets)
    # Teams.allowed, without its check of the boxes, which would make a GPU wait.
    allowed = [teams.of_query[:, None] == teams.of_objects(t.boxes, t.size) for t in targets]
    return match(cost, targets, allowed)


def layer_terms(
    outputs: Outputs, targets: Sequence[Targets], matches: Assignment, config: DetrConfig
) -> dict[str, Tensor]:
    """Each unweighted term, per decoder layer: (L,)."""
    n = normaliser(targets)
    logits = outputs.layer_logits
    is_labelled = labelled_classes(targets)
    if config.family == "detr":
        label = softmax_loss(logits, matches, is_labelled)
    else:
        label = focal_loss(logits, matches, is_labelled=is_labelled) / n
    l1, giou = box_losses(outputs.layer_boxes, matches, config.giou_eps)
    terms = {"class": label, "l1": l1 / n, "giou": giou / n}
    if config.team.position and outputs.anchors is not None:
        terms["position"] = position_loss(outputs.layer_boxes, outputs.anchors, config.team.position_radius)
    if outputs.denoised is not None:
        terms |= _denoising_terms(outputs.denoised, n, config, is_labelled)
    return terms


def weighted_total(terms: dict[str, Tensor], config: DetrConfig) -> Tensor:
    weights = config.loss_weights
    by_name = {
        "class": weights.label,
        "l1": weights.l1,
        "giou": weights.giou,
        "position": config.team.position_weight,
    }
    return torch.stack([by_name[name.removeprefix("dn_")] * term for name, term in terms.items()]).sum()


def _denoising_terms(
    denoised: Denoised, n: Tensor | float, config: DetrConfig, is_labelled: Tensor | None
) -> dict[str, Tensor]:
    if config.denoising.contrastive:  # DINO: negative and unused slots are background
        counted, divisor = None, denoised.groups * n
    else:  # DN-DETR: the used slots only, and the objects of this process alone
        counted, divisor = denoised.is_used, max(denoised.matches.objects.shape[1], 1)
    label = focal_loss(denoised.layer_logits, denoised.matches, counted, is_labelled)
    l1, giou = box_losses(denoised.layer_boxes, denoised.matches, config.giou_eps)
    return {"dn_class": label / divisor, "dn_l1": l1 / divisor, "dn_giou": giou / divisor}
