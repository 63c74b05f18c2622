"""Scale-wise grouping: which queries form a team, and which objects are that team's."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from teamdetr.detection.core.hungarian import assign, forbid
from teamdetr.detection.teams.config import TeamConfig
from teamdetr.errors import InputError

_LARGEST_SHARE = 2  # a box may cross the border, but one beyond this is in pixels


class Teams(nn.Module):
    """Q queries in consecutive teams, from the smallest scales to the largest.

    With grouping off there is one team, which takes every object. This is a module only so that its
    tensors follow a model to its device; it has no parameters and adds nothing to a state dict.

    Args:
        config: the scales between the teams, and each team's share of the queries.
        num_queries: Q.

    Example:
        >>> teams = Teams(TeamConfig(shares=(0.5, 0.25, 0.25)), num_queries=4)
        >>> large_objects = torch.tensor([[0.3, 0.3, 0.5, 0.5], [0.7, 0.7, 0.6, 0.6]])
        >>> teams.match(torch.tensor([[2.0, 1.0]] * 4), large_objects)  # their team has one query
        (tensor([3]), tensor([1]))
    """

    of_query: Tensor  # (Q,) the team of each query
    mask: Tensor | None  # (Q, Q) for self-attention, True between different teams; None for one team
    _area_cuts: Tensor

    def __init__(self, config: TeamConfig, num_queries: int) -> None:
        super().__init__()
        self.config = config
        self.cuts = config.scale_cuts if config.grouping else ()
        self.sizes = _apportion(num_queries, config.shares) if config.grouping else (num_queries,)
        of_query = torch.from_numpy(np.repeat(np.arange(len(self.sizes), dtype=np.int64), self.sizes))
        self.register_buffer("of_query", of_query, persistent=False)
        self.register_buffer("mask", of_query[:, None] != of_query if self.cuts else None, persistent=False)
        self.register_buffer("_area_cuts", _round_up(np.square(self.cuts)), persistent=False)

    def of_objects(self, boxes: Tensor, image_size: tuple[int, int] | None = None) -> Tensor:
        """The team (...) of each box (..., 4). A scale on a cut belongs to the larger team.

        Absolute scales need ``image_size``, the image's height and width in pixels.
        """
        areas = boxes[..., 2].float() * boxes[..., 3].float()
        if self.cuts and self.config.scale == "absolute":
            if image_size is None:
                raise ValueError("Absolute scales need the image's size in pixels.")
            areas = areas * (image_size[0] * image_size[1])
        return (areas[..., None] >= self._area_cuts.to(areas.device)).sum(-1)

    def allowed(self, boxes: Tensor, image_size: tuple[int, int] | None = None) -> Tensor:
        """(Q, N) for one image's objects (N, 4): True where the query may be matched to the object."""
        if (boxes > _LARGEST_SHARE).any():
            raise InputError(
                f"Boxes are (cx, cy, w, h) as shares of the image, from 0 to 1; got {float(boxes.max()):g}. "
                "Divide pixels by the image's width and height."
            )
        return self.of_query.to(boxes.device)[:, None] == self.of_objects(boxes, image_size)

    def apart(self, teams: Tensor) -> Tensor:
        """(N, Q): how many steps lie between each of these teams (N,) and each query's."""
        return (teams[:, None] - self.of_query.to(teams.device)).abs()

    def match(
        self, cost: Tensor, boxes: Tensor, image_size: tuple[int, int] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The queries and the objects of the cheapest pairs within teams, from one image's ``cost`` (Q, N).

        If a team has more objects (N, 4) than queries, the dearest stay unmatched, unless the config has an
        ``overflow_cost``.
        """
        allowed: Tensor | None = self.allowed(boxes, image_size).to(cost.device)
        if self.config.overflow_cost is not None:
            teams_apart = self.apart(self.of_objects(boxes, image_size)).T.to(cost.device)
            cost = cost + self.config.overflow_cost * teams_apart
            allowed = None
        queries, objects = assign(forbid(cost.detach(), allowed).cpu().numpy())
        return torch.as_tensor(queries, device=cost.device), torch.as_tensor(objects, device=cost.device)

    def initial_anchors(self) -> Tensor:
        """(Q, 4): random centres, and squares of each team's size (random sizes without grouping)."""
        centres = torch.rand(len(self.of_query), 2)
        if not self.config.grouping:
            return torch.cat([centres, torch.randn_like(centres).sigmoid()], dim=1)
        sides = torch.tensor(np.repeat(self.config.anchor_sides, self.sizes).tolist())
        return torch.cat([centres, sides[:, None].expand(-1, 2)], dim=1)

    def extra_repr(self) -> str:
        return f"sizes={self.sizes}, cuts={self.cuts}"


def _apportion(total: int, shares: Sequence[float]) -> tuple[int, ...]:
    """Round the shares down, then give what is left to the teams furthest below theirs. None stays empty."""
    if total < len(shares):
        raise InputError(f"{len(shares)} teams need at least as many queries; got {total}.")
    exact = np.array(shares) / sum(shares) * total
    sizes = np.maximum(np.floor(exact), 1)
    while sizes.sum() < total:
        sizes[np.argmax(exact - sizes)] += 1
    while sizes.sum() > total:
        sizes[np.argmax(sizes)] -= 1
    return tuple(int(size) for size in sizes)


def _round_up(exact: np.ndarray) -> Tensor:
    """The least float32 at or above each float64: comparing with it is exact on devices without float64."""
    single = exact.astype(np.float32)
    return torch.from_numpy(np.where(single < exact, np.nextafter(single, np.float32(np.inf)), single))
