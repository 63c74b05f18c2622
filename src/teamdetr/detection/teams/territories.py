"""Teams for detectors that pick their queries per image.

In the paper a query *is* its anchor. Where queries are picked from proposals, the anchor becomes the
query's territory instead: each proposal goes to the query whose scale and place suit it best.
"""

import torch
from torch import Tensor

from teamdetr.detection.teams.grouping import Teams

_SHAPE_WEIGHT = 0.25
_TEAM_WEIGHT = 4.0
_TAKEN = 1e3  # more than any distance
_ROUNDS = 6


def territory_distance(
    proposals: Tensor, anchors: Tensor, teams: Teams, image_size: tuple[int, int]
) -> Tensor:
    """(B, P, Q): how badly each proposal (B, P, 4) suits each query, whose anchors are (Q, 4).

    The team counts most, so a proposal passes to a neighbouring team only when its own is full. Then comes
    the place, if the position constraint is on, and the shape.
    """
    boxes = proposals[:, :, None]
    distance = _SHAPE_WEIGHT * (boxes[..., 2:].log() - anchors[:, 2:].log()).abs().mean(dim=-1)
    if teams.config.position:
        distance = distance + (boxes[..., :2] - anchors[:, :2]).square().sum(dim=-1).sqrt()
    if teams.cuts:
        teams_apart = teams.of_objects(boxes, image_size) - teams.of_query
        distance = distance + _TEAM_WEIGHT * teams_apart.to(distance.dtype).abs()  # LiteRT has no integer abs
    return distance


def claim(distance: Tensor) -> Tensor:
    """Give each of Q queries one of Q proposals; returns (B, Q), the proposal of each query.

    ``distance`` is (B, proposal, query), the proposals ordered best first. In that order each takes the
    nearest query still free. All choose at once, and for a fixed number of rounds, so that the step
    exports to a static graph: the first few rounds settle the best proposals and all that have no rival,
    and those still in dispute fill the idle queries in order. No proposal is lost.
    """
    index = torch.arange(distance.shape[-1], device=distance.device)
    ahead = torch.zeros_like(distance)  # how many better proposals want that query
    for _ in range(_ROUNDS):
        wish = (distance + _TAKEN * ahead.clamp(max=1)).argmin(dim=2)
        wanted = (wish[:, :, None] == index).to(distance.dtype)
        ahead = wanted.cumsum(dim=1) - wanted
    won = wanted * (ahead == 0)
    homeless, idle = 1 - won.sum(dim=2), 1 - won.sum(dim=1)
    same_turn = homeless.cumsum(dim=1)[:, :, None] == idle.cumsum(dim=1)[:, None, :]
    return (won + same_turn * homeless[:, :, None] * idle[:, None, :]).argmax(dim=1)
