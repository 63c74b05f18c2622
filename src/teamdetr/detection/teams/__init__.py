"""The three parts of Team DETR, for any detector whose queries are anchor boxes.

Nothing here knows a model: it works on anchors, boxes and scores. Boxes are (cx, cy, w, h), as shares of
the image's width and height. ``examples/add_teams.py`` adds all three parts to a small detector.
"""

from teamdetr.detection.teams.config import TeamConfig
from teamdetr.detection.teams.fitting import fit_teams
from teamdetr.detection.teams.grouping import Teams
from teamdetr.detection.teams.position import position_loss
from teamdetr.detection.teams.preference import PreferenceTracker

__all__ = ["PreferenceTracker", "TeamConfig", "Teams", "fit_teams", "position_loss"]
