"""The settings of Team DETR. The defaults are the paper's, which it chose for COCO."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from teamdetr.errors import InputError

_PAPER_CUTS = (0.2, 0.4)
_PAPER_SIDES = (0.1, 0.3, 0.6)
_NOMINAL_SIDE = 640  # pixels; relates absolute scales to anchors, which are shares of the image


@dataclass(frozen=True, kw_only=True)
class TeamConfig:
    """Which of the three parts are on, and their settings. Each field is explained beside it.

    Example:
        >>> TeamConfig(cuts=(0.1,), shares=(0.8, 0.2), preference=False).anchor_sides
        (0.05, 0.55)
    """

    grouping: bool = True  # each team of queries takes the objects of one range of scales
    position: bool = True  # a query pays for predicting far from its anchor
    preference: bool = True  # after validation, an anchor becomes the mean of its query's best boxes

    scale: Literal["relative", "absolute"] = "relative"  # sqrt(w·h), as a share of the image or in pixels
    cuts: tuple[float, ...] | None = None  # scales between teams; by default 0.2, 0.4 or 128, 256 pixels
    shares: tuple[float, ...] = (0.65, 0.20, 0.15)  # of the queries, per team, from small scales to large
    sides: tuple[float, ...] | None = None  # of each team's first anchors; by default from the cuts
    # Of matching an object to a query of the next team. In the paper, None, that is forbidden.
    overflow_cost: float | None = None

    position_radius: float = 0.25  # η: how far a predicted centre may lie from its anchor's at no cost
    position_weight: float = 5.0  # λ_pos

    tau: int = 300  # τ: how many of a query's most confident boxes make its new anchor
    late_tau: int = 100  # τ once the learning rate has dropped

    def __post_init__(self) -> None:
        if self.scale not in ("relative", "absolute"):
            raise InputError(f"scale is 'relative' or 'absolute'; got {self.scale!r}.")
        cuts, limit = self.scale_cuts, 1 if self.scale == "relative" else math.inf
        if not all(low < high for low, high in pairwise((0, *cuts, limit))):
            raise InputError(
                f"cuts must rise from above 0, and stay below 1 unless scale is 'absolute'; got {list(cuts)}."
            )
        if len(self.shares) != len(cuts) + 1:
            raise InputError(
                f"cuts {list(cuts)} make {len(cuts) + 1} teams, but shares has {len(self.shares)} entries. "
                "Set cuts and shares together."
            )
        if not (min(self.shares) > 0 and abs(sum(self.shares) - 1) < 1e-3):
            raise InputError(f"shares must be positive and sum to 1; got {list(self.shares)}.")
        if self.sides is not None and not (
            len(self.sides) == len(self.shares) and all(0 < side <= 1 for side in self.sides)
        ):
            raise InputError(f"sides needs one number in (0, 1] per team; got {list(self.sides)}.")
        if not (self.position_radius >= 0 and self.position_weight >= 0 and (self.overflow_cost or 0) >= 0):
            raise InputError("position_radius, position_weight and overflow_cost cannot be negative.")
        if min(self.tau, self.late_tau) < 1:
            raise InputError(f"tau and late_tau must be at least 1; got {self.tau} and {self.late_tau}.")

    @property
    def enabled(self) -> bool:
        """Whether any of the three parts is on."""
        return self.grouping or self.position or self.preference

    def off(self) -> "TeamConfig":
        """These settings with all three parts off."""
        return replace(self, grouping=False, position=False, preference=False)

    @property
    def scale_cuts(self) -> tuple[float, ...]:
        """``cuts``, with the default filled in."""
        if self.cuts is not None:
            return self.cuts
        return tuple(cut * self._full_scale for cut in _PAPER_CUTS)

    @property
    def anchor_sides(self) -> tuple[float, ...]:
        """``sides``, or the published ones for the paper's cuts, or the middle of each team's range."""
        if self.sides is not None:
            return self.sides
        cuts = tuple(min(cut / self._full_scale, 1) for cut in self.scale_cuts)
        if cuts == _PAPER_CUTS:
            return _PAPER_SIDES
        return tuple((low + high) / 2 for low, high in pairwise((0, *cuts, 1)))

    @property
    def _full_scale(self) -> int:
        return 1 if self.scale == "relative" else _NOMINAL_SIDE
