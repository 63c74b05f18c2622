"""Ids for a model's detections: ByteTrack (Zhang et al., 2022), extended to objects that move fast."""

from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from teamdetr.detection.inference.detections import Detections
from teamdetr.detection.tracking import association, motion
from teamdetr.detection.tracking.association import Rows
from teamdetr.detection.tracking.motion import Array, Tracks

WEAK_SHARE = 0.5  # of the threshold: from there, a detection may continue a track though not begin one
_WEAK_IOU = 0.4  # that such a detection needs with the track
_SAME_OBJECT = 0.7  # the IoU of two detections of one class that must not get a track each
_HITS_ON_ANOTHER = 5  # that confirm a track on top of another one: a rider, and not a second guess at a class
_PAUSE_SECONDS = 10  # a gap is a pause if it is this long, and far longer than those before it


class Tracker:
    """A track begins at a score of ``threshold``, and ends ``max_age`` seconds after it was last seen.

    However slowly the frames come, a track is kept until it has been missed in one of them, or without
    ``max_age`` in three.
    """

    def __init__(self, threshold: float, rate: float, max_age: float | None = None) -> None:
        self.interval = 1 / rate  # seconds that the last frame stands for
        self.origins: dict[int, tuple[float, Array]] = {}  # of each new id: when and where it was first seen
        self._threshold = threshold
        self._max_age = max_age or 1.0
        self._max_misses = 1 if max_age else 3
        self._tracks: Tracks = np.zeros(0, motion.TRACK)
        self._strays: Tracks = np.zeros(0, motion.TRACK)  # seen two frames ago, and not since
        self._labels: dict[str, int] = {}
        self._last_id = 0
        self._last_time: float | None = None
        self._gaps: deque[float] = deque(maxlen=3)

    @property
    def horizon(self) -> float:
        """An object last seen before this time is gone for good. That is well after its track has ended."""
        max_age = max(self._max_age, self._max_misses * self.interval)
        return float(self._tracks["time"].min(initial=(self._last_time or 0) - 2 * max_age - 1))

    def update(self, found: Detections, time: float) -> Detections:
        """The detections that belong to a track, with ids from 1."""
        self._advance(time)
        found = found.suppressed(_SAME_OBJECT)
        labels = [self._labels.setdefault(name, len(self._labels)) for name in found.labels.tolist()]
        seen = motion.born(found.boxes_xyxy.astype(np.float64), np.array(labels, np.int64), time)
        is_strong = found.scores.astype(np.float64) >= self._threshold
        owners = self._associate(seen, is_strong, time, (found.width, found.height))

        tracks = self._tracks
        is_matched = owners >= 0
        updated = motion.corrected(tracks[owners[is_matched]], seen[is_matched])
        self._confirm(updated, time)
        missed = np.delete(tracks, owners[is_matched])
        missed["misses"] += 1
        self._strays = missed[missed["id"] == 0]
        self._tracks = np.concatenate([updated, missed[missed["id"] > 0], seen[is_strong & ~is_matched]])

        ids = np.zeros(len(found), np.int64)
        ids[is_matched] = updated["id"]
        return found.with_columns(ids=ids)[ids > 0]

    def _advance(self, time: float) -> None:
        """End the tracks that have been away too long. A pause in the recording ends them all."""
        tracks = self._tracks
        is_too_old = time - tracks["time"] > self._max_age + 1e-6
        if self._last_time is not None:
            gap = time - self._last_time
            if gap > max(_PAUSE_SECONDS, self._max_age, 10 * max(self._gaps, default=gap)):
                self._strays = self._strays[:0]
            else:
                self.interval = gap
                is_too_old &= tracks["misses"] >= self._max_misses
            self._gaps.append(gap)
        self._last_time = time
        self._tracks = tracks[~is_too_old]

    def _associate(
        self, seen: Tracks, is_strong: NDArray[np.bool_], time: float, picture: tuple[int, int]
    ) -> Rows:
        """For each detection, the row of its track, or -1. The best evidence chooses first."""
        tracks = self._tracks
        owners = np.full(len(seen), -1)
        is_free = np.ones(len(tracks), np.bool_)

        def match(
            which: NDArray[np.bool_], candidates: NDArray[np.bool_], pair: Callable[..., tuple[Rows, Rows]]
        ) -> None:
            rows = np.flatnonzero(which & is_free)
            columns = np.flatnonzero(candidates & (owners < 0))
            if len(rows) and len(columns):
                paired_rows, paired_columns = pair(tracks[rows], seen[columns], time)
                owners[columns[paired_columns]] = rows[paired_rows]
                is_free[rows[paired_rows]] = False

        def in_a_row(middles: Tracks, ends: Tracks, _: float) -> tuple[Rows, Rows]:
            starts, rows, columns = association.in_a_row(self._strays, middles, ends)
            tracks[np.flatnonzero(is_new & is_free)[rows]] = motion.corrected(
                self._strays[starts], middles[rows]
            )
            return rows, columns

        is_new = tracks["id"] == 0
        match(~is_new, is_strong, association.by_overlap)
        match(is_new, is_strong, association.by_overlap)
        match(is_free, ~is_strong, partial(association.by_overlap, least_iou=_WEAK_IOU))
        match(~is_new, is_strong, partial(association.by_distance, picture=picture))
        if len(self._strays):
            match(is_new, is_strong, in_a_row)
        return owners

    def _confirm(self, updated: Tracks, time: float) -> None:
        """Give ids to the tracks that have just been found again."""
        self.origins = {}
        new = np.flatnonzero(updated["id"] == 0)
        if not len(new):
            return
        waiting = association.are_on_another(updated, new, time) & (updated["hits"][new] < _HITS_ON_ANOTHER)
        for row in new[~waiting]:
            self._last_id += 1
            updated["id"][row] = self._last_id
            self.origins[self._last_id] = float(updated["first_time"][row]), updated["first_box"][row]
