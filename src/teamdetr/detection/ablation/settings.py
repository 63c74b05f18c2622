"""The five settings, and a run's result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Setting:
    name: str
    description: str
    paper_ap: float  # of DAB-DETR-R50 on COCO after 12 epochs, from one run
    overrides: Mapping[str, Any]


@dataclass(frozen=True)
class Result:
    setting: Setting
    seed: int
    scores: Mapping[str, Any]
    curve: Sequence[tuple[int, float]] = ()  # the step and the AP of each validation
    roles: Mapping[str, float] | None = None  # see ``roles.measure``


_GROUPING_ONLY = {"team.grouping": True, "team.position": False, "team.preference": False}

SETTINGS = (
    Setting("S1", "baseline", 33.7, {"no_team": True}),
    Setting("S2", "S1 + grouping by absolute scale", 34.4, _GROUPING_ONLY | {"team.scale": "absolute"}),
    Setting("S3", "S1 + grouping by relative scale", 34.9, _GROUPING_ONLY),
    Setting("S4", "S3 + position constraint", 35.1, _GROUPING_ONLY | {"team.position": True}),
    Setting("S5", "S4 + preference extraction", 35.3, dict.fromkeys(_GROUPING_ONLY, True)),
)
