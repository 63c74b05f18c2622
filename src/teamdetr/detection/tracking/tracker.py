"""Ids for a model's detections, from ByteTrack (Zhang et al., 2022) in the ``trackers`` library."""

import math
from dataclasses import replace
from types import ModuleType

import numpy as np

from teamdetr.detection.core.nms import nms
from teamdetr.detection.inference.detections import Detections
from teamdetr.errors import InputError
from teamdetr.extras import require

WEAK_SHARE = 0.5  # of the threshold: from there, a detection may continue a track though not begin one
_SAME_OBJECT = 0.7  # the IoU of two detections, of any classes, that must not get a track each


def require_trackers() -> ModuleType:
    try:
        return require("trackers", "track")
    except InputError as error:
        if "cannot open shared object file" not in str(error.__cause__):
            raise
        raise InputError(
            f"Tracking needs OpenCV, which lacks a system library ({error.__cause__}). Install it (Debian, "
            "Ubuntu: apt-get install libgl1 libglib2.0-0), or use the OpenCV for servers: "
            "pip uninstall -y opencv-python && pip install --force-reinstall --no-deps opencv-python-headless"
        ) from error


class Tracker:
    """A track begins at a score of ``threshold``, and ends ``max_age`` seconds after it was last seen.

    Classes play no part, so an object keeps its id while the model wavers between two of them.
    """

    def __init__(self, threshold: float, rate: float, max_age: float) -> None:
        self._bytetrack = require_trackers().ByteTrackTracker(
            track_activation_threshold=threshold,
            high_conf_det_threshold=threshold,
            frame_rate=rate,
            lost_track_buffer=math.ceil(30 * max_age),  # the library counts in thirtieths of a second
        )

    def update(self, found: Detections, time: float) -> Detections:
        """The detections that belong to a track, with ids from 1. A track needs two frames in a row."""
        found = found[nms(replace(found, labels=np.full(len(found), "")), _SAME_OBJECT)]
        candidates = replace(found, columns={}).to_supervision()
        candidates.data = {"row": np.arange(len(found))}
        tracked = self._bytetrack.update(candidates, timestamp=time)
        ids = np.zeros(len(found), np.int64)
        if len(tracked):
            ids[tracked.data["row"]] = tracked.tracker_id + 1
        return found.with_columns(ids=ids)[ids > 0]
